"""A fitted model with all that it learnt about its cohort, for use on other scans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.cohort.follow_up.record import FollowUp
from neurodr.errors import InputError
from neurodr.inference.calibration import Calibration
from neurodr.inference.design import Design
from neurodr.inference.feature_distribution import FeatureDistribution
from neurodr.inference.fingerprints import Fingerprints
from neurodr.inference.harmonise import ComBat, apply_scaling
from neurodr.methods.model import Model
from neurodr.parallel.threads import limit_threads
from neurodr.solvers.glm import apply_inverse_link
from neurodr.solvers.view import Scaling, Scans, View
from neurodr.spaces.base import Space
from neurodr.spaces.stacked import get_measure_spaces

_RELOAD_HINT = "Load them with load_cohort(..., space=model.space)."


@dataclass(frozen=True)
class FrozenModel:
    """A model that estimates nothing again: a scan's results are equal alone and in any cohort.

    `scans` is a cohort loaded with `space=model.space`, or an (n, p) array of masked voxels.
    """

    method: str
    model: Model
    space: Space
    design: Design
    site: str | None  # the column that ComBat was given
    combat: ComBat | None
    offsets: Array  # (q, p) the training mean and the covariates' effects on the scans
    covariate_effects: Array  # (q + k, t) the model that predicts without images
    fingerprints: Fingerprints
    scaling: Scaling | None = None  # of a table's columns, or of several measures
    gap_bias: Array | None = None  # (2, t) the reference subjects' lines of the gap on the score
    calibrations: Sequence[Calibration] = ()  # by target; none before format 3
    distribution: FeatureDistribution | None = None  # none before format 3

    @property
    def thresholds(self) -> Array:
        """(t,) the probability above which a diagnosis is predicted: its training prevalence."""
        return np.array([target.prevalence for target in self.design.targets], float)

    def get_calibration(self, target_index: int) -> Calibration:
        """Return the calibration of a target; the identity if the model has none."""
        return self.calibrations[target_index] if self.calibrations else Calibration()

    def without_clipping(self) -> FrozenModel:
        """Return this model with no bounds on a table's values, to measure how far they lie."""
        return replace(self, scaling=self.scaling and replace(self.scaling, bounds=None))

    def transform(self, scans: Cohort | Array) -> pd.DataFrame:
        """Return the component scores of `scans`, in columns c1, c2, ..."""
        with limit_threads(None):
            scores = self.model.compute_scores(self.build_view(scans))
        return pd.DataFrame(scores, columns=make_component_names(scores.shape[1]))

    def predict(self, scans: Cohort | Array) -> pd.DataFrame:
        """Return a column per target: the transformed score, a probability, or a log hazard."""
        linear = self.calibrate_linear_terms(*self.compute_linear_terms(scans))
        predicted = self.convert_to_predictions(linear)
        return pd.DataFrame(predicted, columns=[target.name for target in self.design.targets])

    def predict_interval(self, scans: Cohort | Array) -> dict[str, pd.DataFrame]:
        """Return, by target, `predicted` with any 95% interval or risks, as in predictions.csv."""
        tables = {}
        for index, (name, column) in enumerate(self.predict(scans).items()):
            columns = self.get_calibration(index).build_columns(column.to_numpy())
            tables[name] = pd.DataFrame({"predicted": column, **columns})
        return tables

    def compute_linear_terms(self, scans: Cohort | Array) -> tuple[Array, Array]:
        """Return the (n, t) linear predictor without images, and what the images add to it."""
        view = self.build_view(scans)
        follow_up = scans.follow_up if isinstance(scans, Cohort) else FollowUp()
        baselines = self.design.build_baseline_matrix(follow_up, len(view.design))
        with limit_threads(None):
            without_images = np.hstack([view.design, baselines]) @ self.covariate_effects
            return without_images, self.model.predict(view)

    def calibrate_linear_terms(self, without_images: Array, from_images: Array) -> Array:
        """Combine the (n, t) results of `compute_linear_terms` into the linear predictor."""
        linear = without_images.copy()
        for index, column in enumerate(linear.T):
            calibration = self.get_calibration(index)
            column += calibration.intercept + calibration.slope * from_images[:, index]
        return linear

    def convert_to_predictions(self, linear: Array) -> Array:
        """Apply the inverse link to the (n, t) `linear`, and clip to each instrument's range."""
        predicted = apply_inverse_link(linear, self.design.binary)
        for column, calibration in zip(predicted.T, self.calibrations, strict=False):
            column.clip(calibration.lower, calibration.upper, out=column)
        return predicted

    def build_view(self, scans: Cohort | Array) -> View:
        """Return `scans` scaled, harmonised and adjusted for covariates as in training."""
        if isinstance(scans, Cohort):
            self._require_same_preprocessing(scans)
            values, table, sites = Scans(scans.matrix, scans.rows), scans.covariates, scans.sites
        else:
            values, sites = Scans(np.atleast_2d(np.asarray(scans, np.float32))), None
            table = pd.DataFrame(index=values.rows)
            if values.shape[1] != self.space.n_features:
                raise InputError(self._format_mask_error(values.shape[1]))
        covariates = self.design.build_covariate_matrix(table)
        values = apply_scaling(values, self.scaling)
        if self.combat:
            sites = np.full(len(table), None) if sites is None else sites
            values = self.combat.correct_scans(values, covariates, sites)
        return View.from_offsets(values, self.offsets, covariates)

    def _require_same_preprocessing(self, cohort: Cohort) -> None:
        """Raise `InputError` unless `cohort` was loaded as the training scans were."""
        if cohort.follow_up.scan_change != (scan_change := self.design.scan_change):
            raise InputError(
                f"The model was fitted to {'maps of change' if scan_change else 'single scans'}. "
                f"Load the cohort with load_cohort(..., scan_change={scan_change})."
            )
        if not np.array_equal(cohort.space.match_columns(self.space), range(self.space.n_features)):
            raise InputError(self._format_mask_error(cohort.space.n_features))
        spaces = get_measure_spaces(cohort.space)
        for measure, model_space in get_measure_spaces(self.space).items():
            for name in "fwhm", "voxel_size", "binary":
                actual, expected = (getattr(x, name, None) for x in (spaces[measure], model_space))
                if actual != expected:
                    raise InputError(
                        f"The scans were preprocessed with {name}={actual}, but the model's with "
                        f"{name}={expected}. {_RELOAD_HINT}"
                    )

    def _format_mask_error(self, feature_count: int) -> str:
        return (
            f"The mask of the scans ({feature_count:,} features) differs from the model's "
            f"({self.space.n_features:,} features). {_RELOAD_HINT}"
        )


def make_component_names(count: int, prefix: str = "c") -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]
