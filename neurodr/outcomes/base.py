"""The protocol of all kinds of outcome: a null model, a working response and metrics."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.outcomes.metrics import Predictions, WeightedMetric, estimate_metrics
from neurodr.provenance import Step
from neurodr.solvers.glm import fit_glm
from neurodr.solvers.robust_regression import fit_robust_regression

MIN_SUBJECTS = 10
Row = dict[str, Any]


@dataclass(frozen=True)
class ObservedOutcome(ABC):
    """One outcome of n rows. Every field is an array with n rows.

    A kind of outcome overrides what differs from a plain score. Methods other than `take` require
    that every row has a value. `covariates` are (n, q) and start with the intercept; `nuisance`
    extends them by the sites.
    """

    kind: ClassVar[str | None] = None  # stored with a model, for an outcome made from follow-up
    is_binary: ClassVar[bool] = False  # whether methods use the logistic link
    headline_metric: ClassVar[str] = "r2"

    values: Array  # (n,), NaN where missing

    def take(self, rows: Array) -> Self:
        """Return the outcome of `rows`."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def baseline_score(self) -> Array | None:
        """The (n,) score at the scan, if the model without images uses one."""
        return None

    @property
    def is_constant(self) -> bool:
        """Whether there is nothing to learn from these rows."""
        return len(np.unique(self.values)) < 2

    def describe_shortage(self, groups: Array) -> str:
        """Return why these rows are too few to fit or score the outcome, or "" if they suffice."""
        count = len(np.unique(groups))
        return f"it needs {MIN_SUBJECTS} subjects, but has {count}" if count < MIN_SUBJECTS else ""

    def fit_null_model(self, covariates: Array) -> Array:
        """Return the coefficients of the `covariates`, then of any `baseline_score`."""
        return fit_glm(covariates, self.values, self.is_binary)

    def compute_working_response(self, nuisance: Array) -> Array:
        """Return the (n,) values that a method is to explain beyond `nuisance`."""
        return self.values

    def compute_variants(self, nuisance: Array) -> list[Array]:
        """Return the working response under each null model that the data cannot exclude.

        There are none if the null model is certain. A test must hold for every variant.
        """
        return []

    def compute_test_responses(self, nuisance: Array) -> Array:
        """Return the (k, n) variants, or else the working response."""
        return np.array(
            self.compute_variants(nuisance) or [self.compute_working_response(nuisance)]
        )

    def compute_weights(self, covariates: Array) -> Array:
        """Return the (n,) relative precision of the values, with a mean of 1."""
        return np.ones(len(self.values))

    def prepare_scoring(self, covariates: Array, reference: Array) -> ObservedOutcome:
        """Return what predictions are scored against, given the (n,) predictions without images."""
        return self

    @abstractmethod
    def build_stratified_metrics(self, predictions: Predictions) -> dict[str, WeightedMetric]:
        """Return the metrics of `predictions`, within sites if they have any."""

    def build_metrics(self, predictions: Predictions) -> dict[str, WeightedMetric]:
        """Return those metrics and, with sites, the main ones across sites as NAME_pooled."""
        metrics = self.build_stratified_metrics(predictions)
        if predictions.sites is not None:
            pooled = self.build_stratified_metrics(predictions.pool_sites())
            names = [name for name in ("r2", self.headline_metric) if name in pooled]
            metrics |= {f"{name}_pooled": pooled[name] for name in names}
        return metrics

    def compute_metrics(self, predictions: Predictions, threshold: float = np.nan) -> Row:
        """Return the cells of metrics.csv. `threshold` classifies a frozen model's predictions."""
        return dict(estimate_metrics(self.build_metrics(predictions), predictions))

    def compute_offset(self, predicted: Array) -> float:
        """Return the mean of the values minus the (n,) `predicted`; NaN if their units differ."""
        return np.nan

    def fit_calibration_line(self, covariates: Array, predicted: Array, groups: Array) -> Row:
        """Return the cells of `apply` that compare the values with `predicted`, if in one unit."""
        return {}

    def adjust_for_site_slopes(
        self, nuisance: Array, scores: Array, slopes: Array
    ) -> tuple[Array, Array]:
        """Return the arguments of `fit_regression` that account for the orthonormal `slopes`."""
        return np.hstack([nuisance, slopes]), scores

    def fit_regression(
        self, nuisance: Array, scores: Array, groups: Array, sites: Array | None = None
    ) -> pd.DataFrame:
        """Return a row of regression.csv for each column of `nuisance`, then of `scores`.

        `nuisance` has terms for any (n,) `sites`, which are all that a linear model needs.
        """
        design = np.hstack([nuisance, scores])
        table = fit_robust_regression(design, self.compute_working_response(nuisance), groups)
        return table.assign(test="HC3" if len(set(groups)) == len(groups) else "HC3 by person")

    def compute_effect_columns(self, estimate: float, std_error: float) -> Row:
        """Return further cells of regression.csv for one coefficient of `fit_regression`."""
        return {}

    def summarize_prediction_effect(self, nuisance: Array, predictions: Predictions) -> Row:
        """Return those cells for one standard deviation of `predictions`, given `nuisance`."""
        return {}

    def build_prediction_columns(self, covariates: Array) -> dict[str, Array]:
        """Return the further (n,) columns of predictions.csv."""
        return {}

    def estimate_curves(self) -> pd.DataFrame:
        """Return rows of kaplan_meier.csv; none unless the outcome is a time to an event."""
        return pd.DataFrame()

    def list_steps(self, label: str, column: str) -> list[Step]:
        """Record the null model of the outcome `label`, which was derived from `column`."""
        return []
