"""A score."""

from dataclasses import dataclass
from typing import override

import numpy as np

from neurodr.arrays import Array
from neurodr.outcomes.base import ObservedOutcome, Row
from neurodr.outcomes.metrics import Predictions, WeightedMetric, build_regression_metrics
from neurodr.solvers.robust_regression import fit_robust_regression

CALIBRATION_COLUMNS = [
    f"{name}{end}" for name in ("slope", "offset") for end in ("", "_low", "_high")
]


@dataclass(frozen=True)
class ContinuousOutcome(ObservedOutcome):
    """A score whose rows count equally."""

    @override
    def build_stratified_metrics(self, predictions: Predictions) -> dict[str, WeightedMetric]:
        return build_regression_metrics(self.values, predictions)

    @override
    def compute_offset(self, predicted: Array) -> float:
        return float(np.mean(self.values - predicted))

    @override
    def fit_calibration_line(self, covariates: Array, predicted: Array, groups: Array) -> Row:
        """They are the slope of observed on predicted, and the mean of their difference."""
        root = np.sqrt(self.compute_weights(covariates))
        design = np.column_stack([root, root * predicted])
        slope = fit_robust_regression(design, root * self.values, groups).iloc[1]
        offset = fit_robust_regression(
            design[:, :1], root * (self.values - predicted), groups
        ).iloc[0]
        columns = ["estimate", "ci_low", "ci_high"]
        return dict(zip(CALIBRATION_COLUMNS, [*slope[columns], *offset[columns]], strict=True))


@dataclass(frozen=True)
class WeightedOutcome(ObservedOutcome):
    """A score whose rows differ in precision, and may share an error with their predictions."""

    precision: Array  # (n,)
    shared_error: Array  # (n,) the covariance of a value's error with its prediction's

    @override
    def build_stratified_metrics(self, predictions: Predictions) -> dict[str, WeightedMetric]:
        return build_regression_metrics(self.values, predictions, self.precision, self.shared_error)

    @override
    def compute_offset(self, predicted: Array) -> float:
        return float(np.average(self.values - predicted, weights=self.precision))
