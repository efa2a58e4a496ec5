"""The mean of each region: its association with each outcome, and its accuracy as a predictor."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from neurodr.arrays import Array
from neurodr.association.contrast_model import ContrastModel, Grouping, build_indicators
from neurodr.association.feature_test import FeatureTest, compute_feature_residuals
from neurodr.association.hypothesis import build_target_hypotheses
from neurodr.association.inference import Association, ResamplingContext, compute_associations
from neurodr.association.resampling import select_resampler
from neurodr.cohort.cohort import Cohort
from neurodr.errors import InputError
from neurodr.inference.dataset import Dataset
from neurodr.inference.folds import TrainingSet
from neurodr.inference.significance import normalize_columns
from neurodr.methods.model import regress_outcomes
from neurodr.solvers.glm import apply_inverse_link
from neurodr.solvers.view import Scans, split_columns

_EFFECT_COLUMNS = ["r", "r_low", "r_high", "t", "p_value", "p_fwe", "p_fwe_single", "effect_size"]


@dataclass(frozen=True)
class RegionMeans:
    regions: pd.DataFrame  # label, name and n_voxels of R regions
    values: Array  # (n, R); NaN where a table has a missing value

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> RegionMeans | None:
        """Average `cohort` in each region, or return None without an atlas."""
        if cohort.atlas is None:
            return None
        labels, counts = np.unique(cohort.atlas.labels[cohort.atlas.labels > 0], return_counts=True)
        regions = pd.DataFrame({"label": labels, "n_voxels": counts})
        regions.insert(1, "name", regions["label"].map(cohort.atlas.names))
        return cls(regions, compute_label_means(cohort, cohort.atlas.labels))


def compute_label_means(cohort: Cohort, labels: Array) -> Array:
    """Return each scan's mean over each positive value of (p,) `labels`, weighted by extent."""
    columns = np.flatnonzero(labels > 0)
    unique_labels, codes = np.unique(labels[columns], return_inverse=True)
    sizes = cohort.space.sizes[columns]
    weights = sizes / np.bincount(codes, sizes)[codes]
    means = np.empty((len(cohort.rows), len(unique_labels)), cohort.matrix.dtype)
    for scan_means, row in zip(means, cohort.rows, strict=True):
        scan_means[:] = np.bincount(codes, cohort.matrix[row, columns] * weights)
    return means


def compute_lesion_volumes(cohort: Cohort) -> Array | None:
    """Return each scan's (n,) lesion load, or None if `cohort` does not hold lesion maps."""
    if not cohort.space.focal:
        return None
    return Scans(cohort.matrix, cohort.rows).dot(np.ones((1, cohort.space.n_features), "f4"))[:, 0]


def compute_region_effects(
    means: RegionMeans, contexts: Sequence[ResamplingContext], n_resamples: int, seed: int
) -> dict[str, pd.DataFrame]:
    """Apply the tests of `contexts` to `means`. Return a table by test, strongest first."""
    scans = Scans(means.values)
    contexts = [
        replace(context, test=FeatureTest.from_model(context.test.model, scans), tfce=None)
        for context in contexts
    ]
    return _build_effect_tables(means, contexts, n_resamples, seed)


def compute_target_region_effects(
    means: RegionMeans, cohort: Cohort, dataset: Dataset, n_resamples: int, seed: int
) -> list[pd.DataFrame]:
    """Test `means` against each target of `dataset`. An untestable target has empty cells."""
    grouping = Grouping.from_labels(cohort.ids, cohort.people, cohort.sites)
    volumes, contexts = compute_lesion_volumes(cohort), []
    for hypothesis in build_target_hypotheses(dataset):
        with suppress(InputError):
            model = ContrastModel.from_hypothesis(hypothesis, grouping)
            test = FeatureTest.from_model(model, Scans(means.values))
            contexts.append(ResamplingContext(test, select_resampler(test, volumes)))
    tables = _build_effect_tables(means, contexts, n_resamples, seed) if contexts else {}
    empty = means.regions.reindex(columns=[*means.regions, "n_people", *_EFFECT_COLUMNS])
    return [tables.get(target.name, empty) for target in dataset.targets]


def _build_effect_tables(
    means: RegionMeans, contexts: Sequence[ResamplingContext], n_resamples: int, seed: int
) -> dict[str, pd.DataFrame]:
    results = compute_associations(contexts, n_resamples, seed)
    return {
        context.test.model.hypothesis.name: _build_effect_table(means, context.test, result)
        for context, result in zip(contexts, results, strict=True)
    }


def _build_effect_table(means: RegionMeans, test: FeatureTest, result: Association) -> pd.DataFrame:
    """Return a row for each region. A constant region has empty cells, as an F test has for r."""
    table = _compute_effects(test)
    for columns, complete_case_test in test.iterate_complete_case_tests():
        table.iloc[columns] = _compute_effects(complete_case_test)
    counts = table.pop("n_people")
    table["p_value"] = result.uncorrected
    table["p_fwe"], table["p_fwe_single"] = result.corrected["fwe"], result.single_test["fwe"]
    table = table.reindex(columns=list(dict.fromkeys([*_EFFECT_COLUMNS, *table])))
    table = means.regions.assign(n_people=counts.astype(int)).join(table[test.reduced_scales > 0])
    return table.sort_values("effect_size", key=lambda size: -size.abs(), kind="stable")


def _compute_effects(test: FeatureTest) -> pd.DataFrame:
    """Return the sample size, statistic and effect size of each feature, and r for a t test."""
    statistic, effect_size = test.estimates
    effects = {"n_people": test.model.block_count, "effect_size": effect_size}
    if test.model.rank > 1:
        return pd.DataFrame(effects | {"f": statistic}, dtype=float)
    low, high = np.hstack(
        [_compute_interval(test, columns) for columns in split_columns(*test.scans.shape)]
    )
    r = test.partial_correlations
    return pd.DataFrame(
        effects | {"r": r, "r_low": low, "r_high": high, "t": statistic}, dtype=float
    )


def _compute_interval(test: FeatureTest, columns: slice) -> tuple[Array, Array]:
    """Return 95% limits of r at `columns`, by the larger of the normal and sandwich variances."""
    model = test.model
    residuals = compute_feature_residuals(model, test.scans.read_block(slice(None), columns))
    residuals = normalize_columns(residuals)
    r = test.partial_correlations[columns].astype(float).clip(-1 + 1e-9, 1 - 1e-9)
    influence = residuals * model.regressors - r * (residuals**2 + model.regressors**2) / 2
    influence = build_indicators(model.blocks, np.ones(len(influence))).T @ influence
    sandwich = np.sum(influence**2, axis=0) / (1 - r**2) ** 2 * model.block_count / model.df
    # Within subjects, r pools every scan's deviation from its subject's mean.
    adjustment = model.adjustment
    scan_df = len(residuals) - adjustment.intercepts.shape[1] - adjustment.basis.shape[1] - 1
    normal_variance = 1 / (max(scan_df, model.df) if model.within else model.df)
    margin = stdtrit(model.df, 0.975) * np.sqrt(np.maximum(sandwich, normal_variance))
    return np.tanh(np.arctanh(r) - margin), np.tanh(np.arctanh(r) + margin)


def compute_region_accuracy(
    means: RegionMeans, dataset: Dataset, folds: Array
) -> list[pd.DataFrame]:
    """Return, for each target, the held-out accuracy of the covariates plus each region's mean."""
    parts = []
    for columns in split_columns(*means.values.shape):
        values = pd.DataFrame(means.values[:, columns])
        scans = Scans(values.fillna(values.mean()).fillna(0).to_numpy(means.values.dtype))
        parts.append(_cross_validate_regions(replace(dataset, scans=scans, space=None), folds))
    return [pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True)]


def _cross_validate_regions(dataset: Dataset, folds: Array) -> list[pd.DataFrame]:
    """Score each column of the scans of `dataset` as the only image predictor, by target."""
    n_regions = dataset.scans.shape[1]
    # The last prediction of each target is from the covariates alone.
    linear = np.zeros((n_regions + 1, *dataset.values.shape))
    for fold in range(folds.max() + 1):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        training = TrainingSet(dataset, train)
        training_values, test_values = (
            view.read_block(slice(None))
            for view in (training.view, training.build_held_out_view(test))
        )
        outcomes = dataset.build_outcomes(train)
        linear[:, test] = dataset.predict_without_images(train, test)
        for region in range(n_regions):
            intercepts, slopes = regress_outcomes(outcomes, training_values[:, [region]]).T
            linear[region, test] += intercepts + test_values[:, [region]] * slopes
    predicted = apply_inverse_link(linear, np.array([target.binary for target in dataset.targets]))
    tables = []
    for index in range(len(dataset.targets)):
        rows = dataset.find_observed_rows(index)
        table = dataset.score_predictions(
            index, rows, predicted[:-1, rows, index], predicted[-1, rows, index], folds
        )
        tables.append(table.filter(regex="^(r2|auc|c_index)(_added)?$"))
    return tables
