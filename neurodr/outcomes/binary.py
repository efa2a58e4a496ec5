"""A diagnosis: cases are 1 and controls are 0."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, override

import numpy as np
import pandas as pd
from scipy.special import ndtri

from neurodr.arrays import Array
from neurodr.outcomes.base import Row
from neurodr.outcomes.continuous import ContinuousOutcome
from neurodr.outcomes.metrics import (
    Predictions,
    WeightedMetric,
    build_concordance_metrics,
    compute_variance_inflation,
    list_interval_columns,
    split_strata,
)
from neurodr.solvers.order_statistics import compute_ranks

MIN_CLASS_SIZE = 5
CLASSIFICATION_COLUMNS = ["sensitivity", "specificity", "balanced_accuracy"]


@dataclass(frozen=True)
class BinaryOutcome(ContinuousOutcome):
    """Predictions are probabilities, so R² is the Brier skill score."""

    is_binary: ClassVar[bool] = True
    headline_metric: ClassVar[str] = "auc"

    @override
    def describe_shortage(self, groups: Array) -> str:
        case_count, control_count = self._count_groups(groups)
        if min(case_count, control_count) >= MIN_CLASS_SIZE:
            return super().describe_shortage(groups)
        return (
            f"each class needs {MIN_CLASS_SIZE} subjects, but there are {case_count} cases and "
            f"{control_count} others"
        )

    @override
    def build_stratified_metrics(self, predictions: Predictions) -> dict[str, WeightedMetric]:
        count_pairs = partial(self._count_pairs, strata=predictions.strata)
        auc = build_concordance_metrics("auc", count_pairs, predictions)
        return super().build_stratified_metrics(predictions) | auc

    @override
    def compute_metrics(self, predictions: Predictions, threshold: float = np.nan) -> Row:
        """In cross-validation, the threshold is the prevalence in the training folds."""
        row, folds = super().compute_metrics(predictions), predictions.folds
        sizes = self._count_groups(predictions.groups) / compute_variance_inflation(folds)
        for name in "auc", "auc_pooled":
            if row.get(name) in (0, 1):  # All resamples agree, but the smaller class is finite.
                row[f"{name}_low"], row[f"{name}_high"] = _compute_wilson(row[name], sizes.min())
        thresholds = np.full(len(self.values), threshold)
        if folds is not None:
            training_cases = self.values.sum() - np.bincount(folds, self.values)
            thresholds = (training_cases / np.maximum(len(folds) - np.bincount(folds), 1))[folds]
        row |= {"n_cases": int(self.values.sum()), "threshold": thresholds.mean()}
        return row | self._classify_rows(predictions.values > thresholds, predictions.sites, sizes)

    @override
    def fit_regression(
        self, nuisance: Array, scores: Array, groups: Array, sites: Array | None = None
    ) -> pd.DataFrame:
        table = super().fit_regression(nuisance, scores, groups)
        return table.assign(test=table["test"] + ", linear probability")

    def _count_groups(self, groups: Array) -> Array:
        """Return the numbers of distinct `groups` among the cases and among the controls."""
        return np.array([len(set(groups[self.values == value])) for value in (1, 0)])

    def _count_pairs(self, ranks: Array, strata: Array | None) -> tuple[Array, Array]:
        """Count each row's concordant and comparable case-control pairs within its stratum."""
        concordant, comparable = np.zeros(ranks.shape), np.zeros(len(self.values))
        for rows in split_strata(strata, len(self.values)):
            concordant[..., rows] = compute_ranks(ranks[..., rows])
            cases, controls = rows[self.values[rows] == 1], rows[self.values[rows] == 0]
            for members in cases, controls:
                concordant[..., members] -= compute_ranks(ranks[..., members])
            concordant[..., controls] = len(cases) - concordant[..., controls]
            comparable[cases], comparable[controls] = len(controls), len(cases)
        return concordant, comparable

    def _classify_rows(self, is_positive: Array, sites: Array | None, sizes: Array) -> Row:
        """Return `CLASSIFICATION_COLUMNS` with Wilson's intervals, for classes of these `sizes`.

        Mantel-Haenszel weights give both classes the same distribution over `sites`, so a site's
        offset earns nothing. The two intervals are combined as by Newcombe (1998).
        """
        weights = np.empty(len(self.values))
        for rows in split_strata(sites, len(self.values)):
            weights[rows] = np.abs(self.values[rows] - self.values[rows].mean())
        if not weights.any():
            return {}
        by_class = weights * np.array([self.values, 1 - self.values])
        rates = by_class @ (is_positive == self.values) / by_class.sum(axis=1)
        row_counts = np.array([self.values.sum(), np.sum(1 - self.values)])
        efficiency = by_class.sum(axis=1) ** 2 / np.sum(by_class**2, axis=1) / row_counts
        low, high = _compute_wilson(rates, sizes * efficiency)
        balanced = rates.mean()
        limits = [
            *np.column_stack([low, high]).flat,
            balanced - np.hypot(*(rates - low)) / 2,
            balanced + np.hypot(*(high - rates)) / 2,
        ]
        names = CLASSIFICATION_COLUMNS + list_interval_columns(CLASSIFICATION_COLUMNS)
        return dict(zip(names, [*rates, balanced, *limits], strict=True))


def _compute_wilson(rate: Array | float, size: Array | float) -> Array:
    """Return the limits of Wilson's 95% interval for a `rate` among `size` subjects."""
    prior = ndtri(0.975) ** 2 / size
    margin = np.sqrt(prior * rate * (1 - rate) + prior**2 / 4)
    return np.clip((rate + prior / 2 + np.array([-margin, margin])) / (1 + prior), 0, 1)
