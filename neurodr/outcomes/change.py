"""A slope or a later score, given the score at the scan, which is measured with error.

A scan that shows a subject's true level reveals the error of their baseline score, and so
"predicts" its regression to the mean (Glymour et al., 2005). The null model is a linear mixed model
in two stages. Each subject has a line and serially correlated errors. Their slope or later score
depends on the covariates, on a common spline in time, and on a spline in the true baseline.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, override

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.outcomes.base import ObservedOutcome
from neurodr.outcomes.continuous import ContinuousOutcome, WeightedOutcome
from neurodr.provenance import Step, make_step
from neurodr.solvers.glm import fit_glm
from neurodr.solvers.measurement_error import (
    ErrorsInVariables,
    build_correlation_matrices,
    compute_residual_products,
    estimate_error_variances,
)
from neurodr.solvers.robust_regression import fit_robust_regression
from neurodr.solvers.splines import fit_spline_basis

# The errors are estimated from the first visits, over which a subject's course is nearly linear.
_EARLY_VISIT_COUNT = 5
_TIME_CURVE_COUNT = 2
_SUBJECTS_PER_SCHEDULE_TERM = 10
_RELATIVE_TOLERANCE = 1e-10
_VARIANCE_RATIOS = np.logspace(-3, 3, 61)


def compute_slope_weights(times: Array) -> Array:
    """Return the weights that turn values at `times` into their least-squares slope."""
    centred = times - times.mean()
    return centred / (centred @ centred)


def stack_visits(series: Sequence[Array]) -> Array:
    """Return one row for each of the 1-D `series`, padded with NaN."""
    lengths = np.array(list(map(len, series)))
    stacked = np.full((len(series), lengths.max()), np.nan)
    stacked[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(series)
    return stacked


@dataclass(frozen=True)
class _NullModel:
    """The regression on the baseline, and the error models that the visits cannot exclude."""

    regression: ErrorsInVariables
    weights: Array  # (n,)
    error_variance: float  # the estimate of σ²; 0 if the visits do not identify it
    error_covariances: Array  # (n,) at the estimate of ρ, in units of σ²
    upper_limits: list[tuple[float, Array]]  # the same two, with σ² at its limit for each ρ


@dataclass(frozen=True)
class ChangeOutcome(ContinuousOutcome):
    """A linear contrast of each subject's scores. Errors have variance σ² and r values of ρ."""

    kind: ClassVar[str] = "change"

    baseline: Array  # (n,) the score at the scan
    schedule_terms: Array  # (n, k) the contrast of a common curve in time, by falling variance
    error_covariances: Array  # (n, r) of a value's error with the baseline's, in units of σ²
    error_variances: Array  # (n, r) of a value's error, in units of σ²
    residual_products: Array  # see `compute_residual_products`
    log_determinants: Array
    residual_df: Array  # (n,) of the early visits about the subject's line

    @classmethod
    def from_visits(
        cls, times: Sequence[Array], scores: Sequence[Array], contrasts: Sequence[Array]
    ) -> Self:
        """Summarise each subject's `scores` at `times` from 0. A NaN contrast has no outcome."""
        visit_times, visit_scores, weights = map(stack_visits, (times, scores, contrasts))
        is_observed, is_visit = np.isfinite(weights[:, 0]), np.isfinite(visit_times)
        weights = np.nan_to_num(weights)
        correlations = build_correlation_matrices(weights.shape[1])
        early = np.s_[:, :_EARLY_VISIT_COUNT]
        return cls(
            np.where(is_observed, np.nansum(weights * visit_scores, axis=1), np.nan),
            visit_scores[:, 0],
            _build_schedule_terms(visit_times, weights, is_observed),
            weights @ correlations[:, 0].T,
            np.sum(weights @ correlations * weights, axis=2).T,
            *compute_residual_products(visit_times[early], visit_scores[early]),
            np.maximum(is_visit[early].sum(axis=1) - 2, 0),
        )

    @property
    @override
    def baseline_score(self) -> Array:
        return self.baseline

    @property
    @override
    def is_constant(self) -> bool:
        """Slopes that are equal may differ by rounding error."""
        return super().is_constant or bool(np.ptp(self.values) <= self._rounding_error)

    @property
    def _rounding_error(self) -> float:
        return _RELATIVE_TOLERANCE * float(np.abs(self.baseline).max())

    @property
    def identifies_error(self) -> bool:
        """Whether most subjects have the three visits that separate error from change."""
        return bool(np.mean(self.residual_df > 0) > 0.5)

    @override
    def compute_weights(self, covariates: Array) -> Array:
        """Weights are 1 / (τ² + error variance), where τ² is that of the true values, by ML."""
        variances = self.error_variances[:, 0]
        median = np.median(variances)
        if np.ptp(variances) <= 1e-9 * median:
            return np.ones(len(variances))
        rough = fit_glm(covariates, self.values, False, weights=1 / (median + variances))
        totals = median * _VARIANCE_RATIOS[:, None] + variances
        squares = np.sum((self.values - covariates @ rough) ** 2 / totals, axis=1)
        squares += max(self.residual_products[:, 0, -1, -1].sum(), 1e-300)
        deviances = (self.residual_df.sum() + len(variances)) * np.log(squares)
        weights = 1 / totals[np.argmin(deviances + np.log(totals).sum(axis=1))]
        return weights / weights.mean()

    @override
    def fit_null_model(self, covariates: Array) -> Array:
        """Predict the true value, which does not regress to the mean, by a line in the baseline."""
        model = self._fit_model(covariates)
        line = ErrorsInVariables(self.values, self.baseline, covariates, model.weights)
        (variance, covariance), _ = line.covariance
        covariance -= model.error_variance * np.mean(model.weights * model.error_covariances)
        effect = covariance / variance if variance > 1e-12 * np.mean(self.baseline**2) else 0.0
        offset = effect * self.baseline
        return np.append(
            fit_glm(covariates, self.values, False, offset, weights=model.weights), effect
        )

    @override
    def compute_working_response(self, nuisance: Array) -> Array:
        """If the visits do not identify the error, it is taken to be half of its upper limit."""
        model = self._fit_model(nuisance)
        variance = model.error_variance if self.identifies_error else model.upper_limits[0][0] / 2
        return self._compute_response(model, nuisance, variance, model.error_covariances)

    @override
    def compute_variants(self, nuisance: Array) -> list[Array]:
        """They range from no error to the most that the visits allow (Berger and Boos, 1994)."""
        model = self._fit_model(nuisance)
        error_models = [(0.0, model.error_covariances), *model.upper_limits]
        return [self._compute_response(model, nuisance, *pair) for pair in error_models]

    @override
    def fit_regression(
        self, nuisance: Array, scores: Array, groups: Array, sites: Array | None = None
    ) -> pd.DataFrame:
        """Intervals and p-values hold for every error model of `compute_variants`."""
        table, design = (
            super().fit_regression(nuisance, scores, groups),
            np.hstack([nuisance, scores]),
        )
        responses = self.compute_variants(nuisance)
        fits = [table, *(fit_robust_regression(design, values, groups) for values in responses)]
        by_term = pd.concat(fits).groupby(level=0)
        low, high = by_term.min(numeric_only=True), by_term.max(numeric_only=True)
        p_values = high["p_value"].mask(low["estimate"] * high["estimate"] < 0, 1.0)
        return table.assign(ci_low=low["ci_low"], ci_high=high["ci_high"], p_value=p_values)

    @override
    def prepare_scoring(self, covariates: Array, reference: Array) -> ObservedOutcome:
        model = self._fit_model(covariates)
        effect = fit_glm(np.column_stack([covariates, self.baseline]), reference, False)[-1]
        shared_error = effect * model.error_variance * model.error_covariances
        return WeightedOutcome(self.values, model.weights, shared_error)

    @override
    def build_prediction_columns(self, covariates: Array) -> dict[str, Array]:
        weights = self.compute_weights(covariates)
        return {"weight": weights} if np.ptp(weights) else {}

    @override
    def list_steps(self, label: str, column: str) -> list[Step]:
        is_weighted = bool(np.ptp(self.compute_weights(np.ones((len(self.values), 1)))))
        parameters = {"is_weighted": is_weighted, "identified": self.identifies_error}
        return [make_step("follow_up.change_model", label=label, column=column, **parameters)]

    def _fit_model(self, design: Array) -> _NullModel:
        weights = self.compute_weights(design)
        schedule = self.schedule_terms[:, : len(weights) // _SUBJECTS_PER_SCHEDULE_TERM]
        regression = ErrorsInVariables(
            self.values, self.baseline, np.hstack([design, schedule]), weights
        )
        indices, estimates, limits = estimate_error_variances(
            self.residual_products.sum(axis=0),
            self.log_determinants.sum(axis=0),
            self.residual_df.sum(),
        )
        covariances, variances = (
            self.error_covariances[:, indices],
            self.error_variances[:, indices],
        )
        max_variances = regression.compute_max_error_variance(
            weights @ covariances / len(weights), weights @ variances / len(weights)
        )
        # The estimate is that of the weakest serial correlation that the visits allow.
        estimate = min(estimates[0], max_variances[0]) if self.identifies_error else 0.0
        # Scores at a floor or ceiling show no error, and so dilute the estimate.
        limits = np.minimum(limits, max_variances) / regression.uncensored_fraction
        upper_limits = list(zip(limits, covariances.T, strict=True))
        return _NullModel(regression, weights, estimate, covariances[:, 0], upper_limits)

    def _compute_response(
        self, model: _NullModel, nuisance: Array, error_variance: float, error_covariances: Array
    ) -> Array:
        """Return the fit of `nuisance` given the baseline, plus the weighted residuals."""
        effect, residuals = model.regression.fit_baseline(error_variance, error_covariances)
        residuals = residuals * (np.abs(residuals).max() > self._rounding_error)
        coefficients = fit_glm(nuisance, self.values, False, effect, weights=model.weights)
        return nuisance @ coefficients + model.weights * residuals


def _build_schedule_terms(times: Array, contrasts: Array, is_observed: Array) -> Array:
    """Return what a common spline in time, and a practice effect, add to each subject's value.

    `times` and `contrasts` are (n, m). The (n, k) terms are principal components over the subjects
    in `is_observed`, so there are none if all have the same visits.
    """
    if not is_observed.any():
        return np.empty((len(times), 0))
    spline = fit_spline_basis(times[np.isfinite(times) & is_observed[:, None]], _TIME_CURVE_COUNT)
    curves = np.dstack([spline(np.nan_to_num(times)), times > 0])
    terms = np.einsum("nm,nmk->nk", contrasts, curves)
    centred = terms - terms[is_observed].mean(axis=0)
    _, singular_values, axes = np.linalg.svd(centred[is_observed], full_matrices=False)
    return centred @ axes[singular_values > 1e-6 * np.linalg.norm(terms)].T
