"""A normative model's fit to the reference subjects, and every scan's held-out z scores."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.inference.application import Application
from neurodr.inference.covariates import encode_indicators
from neurodr.inference.dataset import Dataset
from neurodr.inference.design import Design
from neurodr.inference.feature_distribution import FeatureDistribution
from neurodr.inference.fingerprints import Fingerprints
from neurodr.inference.folds import TrainingSet
from neurodr.inference.frozen import FrozenModel, make_component_names
from neurodr.inference.harmonise import ComBat
from neurodr.methods.base import Method
from neurodr.methods.normative import NormativeModel, Summaries
from neurodr.methods.registry import NORMATIVE
from neurodr.options import StudyOptions
from neurodr.outcomes.base import MIN_SUBJECTS
from neurodr.outcomes.targets import count_subjects_by_level
from neurodr.progress import track_progress, track_step
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.view import Scans

MIN_REFERENCE_SUBJECTS = 20
CURVE_CENTILES = (2.5, 16, 50, 84, 97.5)
_CURVE_POINT_COUNT = 40


@dataclass(frozen=True)
class Deviations:
    """Each scan's z scores; NaN where a value is missing, or constant in the reference."""

    z_scores: Array  # (n, p)
    summary_z_scores: pd.DataFrame  # a column for each region and eigenimage


def fit_normative_model(
    cohort: Cohort, is_reference: Array, components: Method, options: StudyOptions
) -> tuple[FrozenModel, TrainingSet, Deviations]:
    """Fit to the scans of `cohort` that `is_reference` marks, and score all scans.

    A reference scan is scored by a model of the other folds. `components` supplies the
    eigenimages, which are fitted once.
    """
    reference = cohort.take(np.flatnonzero(is_reference))
    _validate_reference(reference, options.folds)
    _require_reference_at_every_site(cohort, is_reference)
    design = Design.from_cohort(reference, options.transform, combat=reference.sites is not None)
    dataset = Dataset.from_cohort(reference, design, combat=True)
    folds = assign_group_folds(dataset.groups, int(options.folds), options.seed, dataset.sites)
    _require_degrees_of_freedom(dataset, folds)
    is_missing = _find_missing_values(reference)
    with track_step("Fit to the reference"):
        training = _build_training_set(dataset, np.arange(len(folds)), is_missing)
        eigenimages, score_factors = _fit_eigenimages(components, training, options.seed)
        model = _fit_model(reference, training, eigenimages, score_factors, is_missing)
    frozen = FrozenModel(
        method=NORMATIVE,
        model=model,
        space=cohort.space,
        design=design,
        site=cohort.site_column if training.combat else None,
        combat=training.combat,
        offsets=training.offsets,
        covariate_effects=np.empty((len(training.offsets), 0)),
        fingerprints=Fingerprints.from_cohort(reference),
        scaling=training.scaling,
        distribution=FeatureDistribution.fit(dataset, training.view),
    )
    z_scores = np.empty((len(is_reference), cohort.space.n_features), np.float32)
    summary_z = np.empty((len(is_reference), model.summary_log_variances.shape[1]))
    if len(rows := np.flatnonzero(~is_reference)):
        view = frozen.build_view(cohort).take(rows)
        site_errors = _get_site_errors(model, frozen.combat, cohort)[rows]
        summary_z[rows] = model.write_z_scores(view, z_scores, rows, site_errors)
    for fold in track_progress(range(folds.max() + 1), "Folds", folds.max() + 1):
        fold_training = _build_training_set(dataset, np.flatnonzero(folds != fold), is_missing)
        held_out = fold_training.build_held_out_view(np.flatnonzero(folds == fold))
        rows = np.flatnonzero(is_reference)[folds == fold]
        fold_model = _fit_model(reference, fold_training, eigenimages, score_factors, is_missing)
        site_errors = _get_site_errors(fold_model, fold_training.combat, cohort)[rows]
        summary_z[rows] = fold_model.write_z_scores(held_out, z_scores, rows, site_errors)
    summary_z[is_reference, len(model.region_names) :] *= score_factors
    return frozen, training, _build_deviations(model, cohort, z_scores, summary_z)


def score_deviations(application: Application) -> Deviations:
    """Return the z scores of the cohort of `application` under its normative model."""
    frozen, cohort = application.frozen, application.cohort
    model, view = frozen.model, frozen.build_view(cohort)
    assert isinstance(model, NormativeModel)
    z_scores = np.empty(view.shape, np.float32)
    if application.is_harmonized:
        is_control = application.is_reference & ~application.in_training
        # A control is part of its site's mean, so its residual is smaller rather than larger.
        site_errors = np.where(is_control, -1, 1) / _count_site_subjects(cohort, is_control)
    else:
        site_errors = _get_site_errors(model, frozen.combat, cohort)
    summary_z = model.write_z_scores(view, z_scores, np.arange(len(z_scores)), site_errors)
    return _build_deviations(model, cohort, z_scores, summary_z)


def _get_site_errors(model: NormativeModel, combat: ComBat | None, cohort: Cohort) -> Array:
    """Return the (n,) `model.site_errors` of the scans of `cohort`; 0 at an unknown site."""
    if combat is None or cohort.sites is None:
        return np.zeros(len(cohort.rows))
    return encode_indicators(cohort.sites, combat.sites) @ model.site_errors


def _count_site_subjects(cohort: Cohort, is_counted: Array) -> Array:
    """Return (n,) how many subjects that `is_counted` marks are at the site of each scan."""
    sites = np.zeros(len(is_counted)) if cohort.sites is None else cohort.sites
    subjects = pd.Series(cohort.people).where(is_counted)
    return subjects.groupby(sites).transform("nunique").to_numpy()


def _require_reference_at_every_site(cohort: Cohort, is_reference: Array) -> None:
    """Reject a site whose scanner could not be told from the deviations of its subjects."""
    is_small = _count_site_subjects(cohort, is_reference) < MIN_SUBJECTS
    if cohort.sites is not None and is_small.any():
        names = format_truncated_list(sorted(set(cohort.sites[is_small].tolist())))
        raise InputError(
            f"A normative model needs {MIN_SUBJECTS} reference subjects at each site, and "
            f"there are fewer where {cohort.site_column} is {names}. Exclude those sites with "
            "--where, or pool all with --site none."
        )


def _require_degrees_of_freedom(dataset: Dataset, folds: Array) -> None:
    term_count = dataset.build_nuisance(np.arange(len(folds))).shape[1]
    subject_count = min(len(set(dataset.groups[folds != fold])) for fold in np.unique(folds))
    if 2 * term_count > subject_count:
        raise InputError(
            f"The covariates and sites make {term_count} terms, more than one for every two of the "
            f"{subject_count} reference subjects that train a fold. Use fewer, or more --folds."
        )


def _validate_reference(reference: Cohort, folds: int | str) -> None:
    subject_count = len(set(reference.people))
    if reference.space.focal:
        raise InputError("A normative model needs continuous maps, but these are lesion masks.")
    if subject_count < MIN_REFERENCE_SUBJECTS:
        raise InputError(
            f"A normative model needs {MIN_REFERENCE_SUBJECTS} reference subjects, "
            f"but there are {subject_count}."
        )
    if isinstance(folds, str) or not 2 <= folds <= subject_count:
        raise InputError(
            f"--folds must be from 2 to the {subject_count} reference subjects, got {folds!r}."
        )


def _find_missing_values(cohort: Cohort) -> Array | None:
    """Return the (n, p) mask of missing values, which only tables can have; None if empty."""
    if cohort.space.kind in ("volume", "surface"):
        return None
    is_missing = np.isnan(cohort.X)
    return is_missing if is_missing.any() else None


def _build_training_set(dataset: Dataset, rows: Array, is_missing: Array | None) -> TrainingSet:
    """Impute by regression first, so that each column's mean is that of its observed rows."""
    if is_missing is None:
        return TrainingSet(dataset, rows, clips=False)
    matrix = dataset.scans.read_block(slice(None), slice(None))
    design = dataset.build_nuisance(np.arange(len(matrix)), rows)
    for column in np.flatnonzero(is_missing.any(axis=0)):
        observed = rows[~is_missing[rows, column]]
        effects = np.linalg.lstsq(design[observed], matrix[observed, column], rcond=1e-10)[0]
        matrix[is_missing[:, column], column] = design[is_missing[:, column]] @ effects
    return TrainingSet(replace(dataset, scans=Scans(matrix)), rows, clips=False)


def _fit_eigenimages(components: Method, training: TrainingSet, seed: int) -> tuple[Array, Array]:
    """Return (k, p) eigenimages of half the subjects, and (n, k) factors for their scores.

    Scores vary more in the scans that an eigenimage was fitted to than in new scans. The factors
    give that half the variance of the other.
    """
    is_fitted = assign_group_folds(training.groups, 2, seed) == 0
    view = training.view.refit(np.flatnonzero(is_fitted))
    fit = components.solve(components.prepare(view, training.groups[is_fitted]), [])
    squares = training.view.dot(fit.model.eigenimages) ** 2
    fitted_variances, variances = squares[is_fitted].mean(axis=0), squares[~is_fitted].mean(axis=0)
    ratios = variances / np.where(fitted_variances > 0, fitted_variances, np.inf)
    return fit.model.eigenimages, np.where(is_fitted[:, None], np.sqrt(ratios), 1)


def _fit_model(
    cohort: Cohort,
    training: TrainingSet,
    eigenimages: Array,
    score_factors: Array,
    is_missing: Array | None,
) -> NormativeModel:
    names = cohort.atlas.names if cohort.atlas else {}
    labels = cohort.atlas.labels if cohort.atlas else np.zeros(cohort.space.n_features, int)
    present = pd.Index(sorted(names.keys() & set(np.unique(labels))))
    indices = present.get_indexer(labels) % (len(present) + 1)
    weights = cohort.space.sizes / np.bincount(indices, cohort.space.sizes)[indices]
    if training.scaling:  # Regional means stay in the user's units.
        weights /= np.where(training.scaling.scales > 0, training.scaling.scales, np.inf)
    region_names = np.array([names[label] for label in present], dtype=str)
    site_counts = np.empty(0)
    if training.combat and cohort.sites is not None:
        counts = count_subjects_by_level(cohort.sites[training.rows], training.groups)
        site_counts = counts[training.combat.sites].to_numpy()
    return NormativeModel.fit(
        training.view,
        len(training.offsets),
        training.groups,
        site_counts,
        Summaries(eigenimages, region_names, indices, weights),
        np.hstack([np.ones((len(training.rows), len(present))), score_factors[training.rows]]),
        None if is_missing is None else is_missing[training.rows],
    )


def _build_deviations(
    model: NormativeModel, cohort: Cohort, z_scores: Array, summary_z: Array
) -> Deviations:
    """Blank the z scores of imputed values, and name the summaries."""
    if (is_missing := _find_missing_values(cohort)) is not None:
        z_scores[is_missing] = np.nan
        summary_z[model.summaries.find_missing(is_missing)] = np.nan
    return Deviations(z_scores, pd.DataFrame(summary_z, columns=_list_summary_names(model)))


def _list_summary_names(model: NormativeModel) -> list[str]:
    regions, components = model.region_names.tolist(), make_component_names(len(model.eigenimages))
    return [*regions, *(f"{name} (eigenimage)" if name in regions else name for name in components)]


def build_centile_curves(frozen: FrozenModel, covariates: pd.DataFrame) -> pd.DataFrame:
    """Return each summary's centiles along the first continuous column of `covariates`.

    The other covariates are held at their medians or modes, and the site at the average one. The
    table is empty without a continuous covariate.
    """
    model = frozen.model
    assert isinstance(model, NormativeModel)
    continuous = [
        item.column for item in frozen.design.covariates if not (item.levels or item.codes)
    ]
    if not continuous:
        return pd.DataFrame()
    typical = {
        name: values.median() if name in continuous else values.mode()[0]
        for name, values in covariates.items()
    }
    axis = covariates[continuous[0]]
    points = np.linspace(axis.min(), axis.max(), _CURVE_POINT_COUNT)
    design = frozen.design.build_covariate_matrix(pd.DataFrame(typical | {axis.name: points}))
    effects = frozen.offsets + (
        frozen.combat.offsets[: len(frozen.offsets)] if frozen.combat else 0
    )
    means = design @ model.summaries.compute_values(effects)
    stds = model.compute_stds(design, model.summary_log_variances)
    quantiles = stdtrit(model.degrees_of_freedom, np.array(CURVE_CENTILES) / 100)
    return pd.DataFrame(
        {
            "feature": np.repeat(_list_summary_names(model), len(points)),
            "covariate": axis.name,
            "value": np.tile(points, means.shape[1]),
        }
        | {
            f"centile_{centile:g}": (means + quantile * stds).T.ravel()
            for centile, quantile in zip(CURVE_CENTILES, quantiles, strict=True)
        }
    )
