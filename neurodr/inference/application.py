"""A frozen model's predictions for a new cohort, harmonised to its controls if it has any."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.cohort.reference import compute_site_offsets
from neurodr.errors import InputError
from neurodr.formatting import format_count, format_decimal, format_significant, join_with_and
from neurodr.inference.calibration import MIN_CONFORMAL_SUBJECTS
from neurodr.inference.dataset import Dataset
from neurodr.inference.design import Design
from neurodr.inference.fingerprints import Fingerprints, format_ratios
from neurodr.inference.frozen import FrozenModel
from neurodr.inference.harmonise import ComBat
from neurodr.messages import Message
from neurodr.methods.normative import NormativeModel
from neurodr.outcomes.base import MIN_SUBJECTS

_MAX_RMS_SHIFT = 0.5  # training standard deviations; Cohen's medium effect


class Application:
    """The predictions of `frozen` for `cohort`, and how far that cohort is from training.

    Subjects of the training set are marked `in_training`. With a reference, each site's controls
    harmonise its features, and then set the offset of its predicted scores.
    """

    def __init__(self, frozen: FrozenModel, cohort: Cohort, fingerprints: Fingerprints) -> None:
        self.cohort, self.dataset = cohort, Dataset.from_cohort(cohort, frozen.design)
        self.frozen = self._original = frozen
        training = frozen.fingerprints
        self.fingerprints = new = fingerprints
        matches = training.match_scans(new) | training.match_subjects(new)
        self.in_training = np.isin(cohort.people, cohort.people[matches])
        self.is_reference = np.zeros_like(self.in_training)
        self._sites = np.full(len(cohort.rows), "") if cohort.sites is None else cohort.sites
        if cohort.reference:
            self.is_reference = cohort.reference.compute_member_mask(cohort.people)
            self._harmonize_features()
        without_images, self.from_images = self.frozen.compute_linear_terms(cohort)
        linear = self.frozen.calibrate_linear_terms(without_images, self.from_images)
        self.site_offsets = np.zeros_like(linear)
        # (n, t) the controls that estimated each offset; infinite where there is no offset
        self.control_counts = np.full_like(linear, np.inf)
        for index, target in enumerate(self.dataset.targets):
            if cohort.reference and target.is_score:
                self._fit_site_offsets(index, linear[:, index], without_images[:, index])
        self.linear = linear + self.site_offsets
        self.predicted = frozen.convert_to_predictions(self.linear)
        self.predicted_without_images = frozen.convert_to_predictions(without_images)

    @property
    def is_harmonized(self) -> bool:
        """Whether the features were harmonised to the cohort's controls."""
        return self.frozen is not self._original

    @property
    def is_scored(self) -> Array:
        """(n,) whether a scan counts in metrics and tests: it is new, and no control."""
        return ~(self.in_training | self.is_reference)

    @cached_property
    def test_design(self) -> Design:
        """The coding that tests adjust for, which is fitted to the scored scans."""
        design, cohort, rows = self.frozen.design, self.cohort, self.is_scored
        if not (rows.any() and design.covariates):
            return design
        return design.refit_curves(cohort.covariates[rows], cohort.people[rows])

    @cached_property
    def test_dataset(self) -> Dataset:
        """The cohort, encoded by `test_design`."""
        return Dataset.from_cohort(self.cohort, self.test_design)

    def _harmonize_features(self) -> None:
        """Replace the model's site corrections by ones that are fitted to each site's controls."""
        frozen, dataset = self._original, self.dataset
        if dataset.targets and all(target.survival for target in dataset.targets):
            raise InputError("--reference needs a model of a score or a diagnosis.")
        if not frozen.distribution or frozen.space.focal:  # Controls have no lesions to scale by.
            if not any(target.is_score for target in dataset.targets):
                raise InputError("--reference needs a model of a score, or a newly fitted model.")
            return
        has_outcome = np.isfinite(dataset.values).any(axis=1) | (not dataset.targets)
        is_control = self.is_reference & ~self.in_training & has_outcome
        # This raises an error unless every site has enough controls.
        compute_site_offsets(np.zeros(len(is_control)), is_control, self._sites, dataset.groups)
        offsets = frozen.offsets
        if frozen.combat:
            offsets = offsets + frozen.combat.offsets[: len(offsets)]
        frozen = replace(frozen.without_clipping(), combat=None, offsets=offsets)
        distribution = frozen.distribution
        assert distribution
        if isinstance(model := frozen.model, NormativeModel):  # Its variance follows covariates.
            stds = model.compute_stds(dataset.covariates[is_control], model.log_variances)
            distribution = replace(distribution, variances=np.nan_to_num(stds**2).mean(axis=0))
        view, sites = frozen.build_view(self.cohort), np.unique(self._sites)
        corrections = [
            distribution.compute_moments(
                dataset, view, np.flatnonzero(is_control & (self._sites == site))
            ).fit_correction(list(frozen.space.blocks.values()))
            for site in sites
        ]
        site_offsets, scales = zip(*corrections, strict=True)
        combat = ComBat(
            np.array([None]) if dataset.sites is None else sites,
            np.vstack([offsets, *site_offsets], dtype=offsets.dtype),
            np.vstack([*scales, np.ones(view.shape[1])], dtype=offsets.dtype),
        )
        self.frozen = replace(frozen, combat=combat, offsets=np.zeros_like(offsets))

    def _fit_site_offsets(self, index: int, predicted: Array, without_images: Array) -> None:
        """Set the offsets of the score `index`, so that controls are predicted as in training.

        Predictions regress to the mean, so controls with high scores are underestimated at any
        site. Only their gap beyond that expected for their scores is an effect of the site.
        `predicted` and `without_images` are (n,); the latter may be shifted in place.
        """
        observed, groups = self.dataset.values[:, index], self.dataset.groups
        is_control = self.is_reference & ~self.in_training & ~np.isnan(observed)
        gap_bias, line = self.frozen.gap_bias, self.frozen.get_calibration(index).image_line

        def compute_offsets(errors: Array) -> Array:
            return compute_site_offsets(errors, is_control, self._sites, groups)

        if gap_bias is None and len(line):
            expected = without_images + line[0] + line[1] * (observed - without_images)
        else:  # The model was fitted to controls, or has no held-out predictions.
            intercept, slope = (0, 0) if gap_bias is None else gap_bias[:, index]
            expected = observed + intercept + slope * observed
            without_images += compute_offsets(observed - without_images)
        self.site_offsets[:, index] = compute_offsets(expected - predicted)
        counts = pd.Series(groups[is_control]).groupby(self._sites[is_control]).nunique()
        self.control_counts[:, index] = counts[self._sites]

    @cached_property
    def distances(self) -> Array:
        """(n,) from the expected scan, over the training median; NaN before model format 3."""
        if not self.frozen.distribution:
            return np.full(len(self.predicted), np.nan)
        return self.frozen.distribution.compute_distances(
            self.frozen.without_clipping().build_view(self.cohort)
        )

    @cached_property
    def is_atypical(self) -> Array:
        """(n,) whether a scan is far outside the training distribution."""
        if not self.frozen.distribution:
            return self.frozen.fingerprints.find_out_of_range_scans(self.fingerprints)
        return self.distances > self.frozen.distribution.max_distance

    @cached_property
    def shift(self) -> tuple[pd.DataFrame, Array]:
        """shift.csv and the (s, p) maps of its sites, before harmonisation; of controls if any.

        A site needs enough subjects for its shift to be distinguished from their own differences.
        """
        frozen, rows, maps = self._original.without_clipping(), [], []
        is_compared = self.is_reference if self.cohort.reference else True
        for site in np.unique(self._sites):
            site_rows = np.flatnonzero((self._sites == site) & is_compared)
            if frozen.distribution and len(set(self.dataset.groups[site_rows])) >= MIN_SUBJECTS:
                view = frozen.build_view(self.cohort)
                moments = frozen.distribution.compute_moments(self.dataset, view, site_rows)
                rows.append({"site": site, "n": len(site_rows), **moments.summarize_shift()})
                maps.append(moments.shifts)
        return pd.DataFrame(rows), np.array(maps)

    def iter_messages(self) -> Iterator[str]:
        """Yield notes on the overlap with training, on shifts, and on missing intervals."""
        training, new = self.frozen.fingerprints, self.fingerprints
        if self.in_training.any():
            yield (
                f"{self.in_training.sum()} of {len(self.in_training)} scans are of subjects in "
                "the training set. They get predictions, but count in no metric or test."
            )
        if collision_count := np.sum(np.isin(new.ids, training.ids) & ~self.in_training):
            yield (
                f"{collision_count} scans have IDs from the training set, but resemble those "
                "subjects no more than others do. They count as new subjects."
            )
        ratios = training.find_out_of_range_measures(new)
        if (ratio := training.compute_intensity_ratio(new)) != 1 and len(new.measures) == 1:
            ratios = {"": ratio}
        if ratios:
            yield f"Outside the training range (anatomy, or other units): {format_ratios(ratios)}."
        if atypical_count := self.is_atypical.sum():
            yield (
                f"Far outside the training distribution: {format_count(atypical_count, 'scan')}. "
                "Their predictions are extrapolations."
            )
        yield from self.iter_site_messages()
        yield from self._iter_interval_messages()

    def iter_site_messages(self) -> Iterator[str]:
        """Yield notes on the sites' corrections, and on the size and direction of any shift."""
        if (combat := self.frozen.combat) and not self.is_harmonized:
            is_known = np.isin(self._sites, combat.sites)
            if unseen_count := int(np.sum(~is_known)):
                yield (
                    "Not corrected for site, because the model has not seen theirs: "
                    f"{format_count(unseen_count, 'scan')}."
                )
            if known_count := int(is_known.sum()):
                yield (
                    "Harmonised as the training site of the same name: "
                    f"{format_count(known_count, 'scan')}. If it is another, add --new-sites."
                )
        if len(table := self.shift[0]):
            row = table.loc[table["rms_shift"].idxmax()]
            where = f" most at site {row['site']}," if len(table) > 1 else ""
            text = (
                f"The features are shifted from training{where} by "
                f"{format_decimal(row['rms_shift'])} standard deviations (root mean square), and "
                f"are on average {format_decimal(abs(row['mean_shift']))} "
                f"{'higher' if row['mean_shift'] > 0 else 'lower'}."
            )
            if self.is_harmonized:
                yield f"{text} Each site's controls were used to harmonise them."
            elif row["rms_shift"] > _MAX_RMS_SHIFT:
                yield (
                    f"{text} If the scanner or pipeline differs, the predictions and intervals "
                    "are biased: harmonise with --reference."
                )
            else:
                yield Message.info(text)
        if self.cohort.reference:
            yield from self._describe_control_offsets()

    def _describe_control_offsets(self) -> Iterator[str]:
        """Yield the mean change that the controls made to each predicted score."""
        changes = np.mean(self.predicted - self._original.predict(self.cohort).to_numpy(), axis=0)
        for target, change in zip(self.dataset.targets, changes, strict=True):
            if target.is_score:
                yield (
                    f"The controls {'raised' if change > 0 else 'lowered'} the predicted "
                    f"{target.name} by {format_significant(abs(change))} on average."
                )

    def _iter_interval_messages(self) -> Iterator[str]:
        names_by_reason: dict[str, list[str]] = {}
        for index, target in enumerate(self.dataset.targets):
            if reason := get_uncalibrated_reason(self.frozen, index):
                names_by_reason.setdefault(reason, []).append(target.name)
        for reason, names in names_by_reason.items():
            yield f"There is no interval or calibrated risk for {join_with_and(names)}: {reason}."


def get_uncalibrated_reason(frozen: FrozenModel, target_index: int) -> str:
    """Return why a target of `frozen` has no interval or calibrated risk, or an empty string."""
    calibration = frozen.get_calibration(target_index)
    if not frozen.calibrations:
        return "the model comes from an earlier neurodr, so fit it again"
    if not len(calibration.percentiles):
        return "the model was fitted with --folds 0, and has no held-out errors"
    if frozen.design.targets[target_index].is_score and not len(calibration.half_widths):
        return f"the model was fitted to fewer than {MIN_CONFORMAL_SUBJECTS} subjects"
    return ""
