"""A censored time to an event, which a competing event may preclude."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, override

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from neurodr.arrays import Array
from neurodr.outcomes.base import ObservedOutcome, Row
from neurodr.outcomes.metrics import (
    Predictions,
    WeightedMetric,
    build_concordance_metrics,
    compute_variance_inflation,
    split_strata,
)
from neurodr.provenance import Step, make_step
from neurodr.solvers.cox import CoxModel, HazardModel, IntervalCensoredModel, standardize_columns
from neurodr.solvers.linalg import compute_adjusted_variance, residualize_on_basis
from neurodr.solvers.robust_regression import COEFFICIENT_COLUMNS, MIN_P_VALUE

MIN_EVENTS = 10
HAZARD_RATIO_COLUMNS = ["hazard_ratio", "hazard_ratio_low", "hazard_ratio_high"]
_PAIR_BATCH_SIZE = 2**22
_Z = ndtri(0.975)


@dataclass(frozen=True)
class SurvivalOutcome(ObservedOutcome):
    """`values` are exact times. The hazard is cause-specific: a competing event censors it."""

    kind: ClassVar[str] = "survival"
    headline_metric: ClassVar[str] = "c_index"
    model_name: ClassVar[str] = "Cox"

    event: Array  # (n,) 1 or 0
    competing: Array  # (n,) 1 where follow-up ended in a competing event

    @property
    def last_event_free(self) -> Array:
        """The (n,) latest times at which the event is known not to have occurred."""
        return np.where(self.event == 1, np.nextafter(self.values, 0), self.values)

    def build_model(self, columns: Array) -> HazardModel:
        """Return the likelihood of the (n, q) standardised `columns`."""
        return CoxModel(self.values, self.event, columns)

    def build_stratified_model(self, columns: Array, strata: Array) -> HazardModel:
        """Return the likelihood of `columns` that are centred within the (n,) integer `strata`."""
        return CoxModel(self.values, self.event, columns, strata)

    @property
    @override
    def is_constant(self) -> bool:
        return not self.event.any() or (all(self.event) and super().is_constant)

    @override
    def describe_shortage(self, groups: Array) -> str:
        if (count := self.event.sum()) < MIN_EVENTS:
            return f"it needs {MIN_EVENTS} events after the scans, but has {count:.0f}"
        return super().describe_shortage(groups)

    @override
    def fit_null_model(self, covariates: Array) -> Array:
        """The coefficients are log hazard ratios, and the intercept centres the risks."""
        columns, scale = standardize_columns(covariates)
        effects = self.build_model(columns).fit()[: len(scale)] / scale
        effects[0] = -np.mean(covariates @ effects)
        return effects

    @override
    def compute_working_response(self, nuisance: Array) -> Array:
        """This is the log hazard, plus the martingale residuals over the mean information.

        Regressing it on further columns is one scoring step of the model that includes them. The
        residuals have mean zero for any length of follow-up, which no transform of them has.
        """
        columns = standardize_columns(nuisance)[0]
        model = self.build_model(columns)
        coefficients = model.fit()
        residuals = model.compute_residuals(coefficients) / (self.event.mean() or 1)
        return columns @ coefficients[: columns.shape[1]] + residuals

    @override
    def build_stratified_metrics(self, predictions: Predictions) -> dict[str, WeightedMetric]:
        count_pairs = partial(self._count_pairs, strata=predictions.strata)
        return build_concordance_metrics("c_index", count_pairs, predictions)

    @override
    def compute_metrics(self, predictions: Predictions, threshold: float = np.nan) -> Row:
        counts = {"n_events": self.event, "n_competing_events": self.competing}
        row = super().compute_metrics(predictions)
        return row | {name: int(flags.sum()) for name, flags in counts.items()}

    @override
    def adjust_for_site_slopes(
        self, nuisance: Array, scores: Array, slopes: Array
    ) -> tuple[Array, Array]:
        """They are regressed out of `scores`: so many coefficients would inflate hazard ratios."""
        return nuisance, residualize_on_basis(slopes, scores)

    @override
    def fit_regression(
        self, nuisance: Array, scores: Array, groups: Array, sites: Array | None = None
    ) -> pd.DataFrame:
        """The variance is the larger of the model's and Lin and Wei's, clustered by `groups`.

        Effects are estimated within `sites`. A coefficient for each small site would inflate them.
        """
        columns, scale = standardize_columns(np.hstack([nuisance, scores]))
        strata = np.zeros(len(columns), int) if sites is None else pd.factorize(sites)[0]
        columns -= pd.DataFrame(columns).groupby(strata).transform("mean").to_numpy()
        is_estimable = compute_adjusted_variance(columns / np.sqrt(len(columns)), 1.0) > 1e-9
        model = self.build_stratified_model(columns[:, is_estimable], strata)
        estimate = model.fit()
        covariance = model.compute_covariance(estimate)
        influence = pd.DataFrame(model.compute_scores(estimate) @ covariance).groupby(groups).sum()
        error = np.sqrt(np.maximum(covariance.diagonal(), np.sum(influence.to_numpy() ** 2, 0)))
        estimate, error = np.array([estimate, error])[:, : is_estimable.sum()] / scale[is_estimable]
        p_values = np.maximum(2 * ndtr(-np.abs(estimate) / error), MIN_P_VALUE)
        table = pd.DataFrame(np.nan, range(len(scale)), COEFFICIENT_COLUMNS)
        table.loc[is_estimable] = np.column_stack(
            [estimate, error, estimate - _Z * error, estimate + _Z * error, p_values]
        )
        return table.assign(test=self.model_name)

    @override
    def compute_effect_columns(self, estimate: float, std_error: float) -> Row:
        with np.errstate(over="ignore"):
            ratios = np.exp(estimate + np.array([0, -_Z, _Z]) * std_error)
        return dict(zip(HAZARD_RATIO_COLUMNS, ratios, strict=True))

    @override
    def summarize_prediction_effect(self, nuisance: Array, predictions: Predictions) -> Row:
        scores = np.empty((len(nuisance), 1))
        for rows in split_strata(predictions.folds, len(nuisance)):
            scores[rows] = standardize_columns(predictions.values[rows, None])[0]
        term = self.fit_regression(nuisance, scores, predictions.groups, predictions.sites).iloc[-1]
        std_error = term["std_error"] * np.sqrt(compute_variance_inflation(predictions.folds))
        return self.compute_effect_columns(term["estimate"], std_error)

    @override
    def build_prediction_columns(self, covariates: Array) -> dict[str, Array]:
        return {"event": self.event} | (
            {"competing": self.competing} if any(self.competing) else {}
        )

    @override
    def estimate_curves(self) -> pd.DataFrame:
        """This is the Aalen-Johansen estimate, with log-log limits from the delta method.

        Without competing events, it equals Kaplan and Meier's with Greenwood's variance.
        """
        times, time_index = np.unique(np.append(self.values, 0), return_inverse=True)
        exits, events, competing = (
            np.bincount(time_index[:-1], flags, len(times)).astype(int)
            for flags in (None, self.event, self.competing)
        )
        at_risk = exits[::-1].cumsum()[::-1]
        incidence, variance = _estimate_incidence(at_risk, events, competing)
        survival = (1 - incidence).round(12)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_log_error = np.sqrt(variance) / survival / np.log(survival)
            low, high = survival ** np.exp(np.nan_to_num(np.outer([-_Z, _Z], log_log_error)))
        return pd.DataFrame(
            {"time": times, "survival": survival, "survival_low": low, "survival_high": high}
            | {"at_risk": at_risk, "events": events, "competing_events": competing}
            | {"incidence": incidence, "incidence_low": 1 - high, "incidence_high": 1 - low}
        )

    @override
    def list_steps(self, label: str, column: str) -> list[Step]:
        parameters = {"model": self.model_name, "has_competing": bool(self.competing.any())}
        return [make_step("follow_up.hazard_model", **parameters)]

    def _count_pairs(self, ranks: Array, strata: Array | None) -> tuple[Array, Array]:
        """Count each row's concordant and comparable pairs within its stratum (Harrell's C).

        A pair is comparable if one subject was known to be event-free at the other's event.
        """
        concordant, comparable = np.zeros(ranks.shape), np.zeros(len(self.values))
        event_free = self.last_event_free
        for rows in split_strata(strata, len(self.values)):
            events = rows[self.event[rows] == 1]
            for batch in np.array_split(events, len(events) * len(rows) // _PAIR_BATCH_SIZE + 1):
                is_comparable = event_free[rows] >= self.values[batch, None]
                comparable[batch] += is_comparable.sum(axis=1)
                comparable[rows] += is_comparable.sum(axis=0)
                for risk, totals in zip(*map(np.atleast_2d, (ranks, concordant)), strict=True):
                    higher, tied = risk[batch, None] > risk[rows], risk[batch, None] == risk[rows]
                    wins = is_comparable * (higher + np.float32(0.5) * tied)
                    totals[batch] += wins.sum(axis=1)
                    totals[rows] += wins.sum(axis=0)
        return concordant, comparable


@dataclass(frozen=True)
class ConversionOutcome(SurvivalOutcome):
    """An event that is known only to lie between two visits. `values` are the last visits."""

    model_name: ClassVar[str] = "interval-censored"

    visit_times: Array  # (n, m) from 0 to `values`, padded with NaN

    @property
    @override
    def last_event_free(self) -> Array:
        earlier = np.where(self.visit_times < self.values[:, None], self.visit_times, 0)
        return np.where(self.event == 1, earlier.max(axis=1), self.values)

    @override
    def build_model(self, columns: Array) -> HazardModel:
        return IntervalCensoredModel(self.visit_times, self.event, columns)

    @override
    def build_stratified_model(self, columns: Array, strata: Array) -> HazardModel:
        """A baseline cannot be conditioned out, so only strata with enough events get their own."""
        large_strata = np.flatnonzero(np.bincount(strata, self.event) >= MIN_EVENTS)
        indicators = standardize_columns(1.0 * (strata[:, None] == large_strata))[0]
        return self.build_model(np.hstack([columns, indicators]))

    @override
    def build_prediction_columns(self, covariates: Array) -> dict[str, Array]:
        columns = super().build_prediction_columns(covariates)
        return columns | {"last_event_free": self.last_event_free}


def _estimate_incidence(at_risk: Array, events: Array, competing: Array) -> tuple[Array, Array]:
    """Return the cumulative incidence and its variance, from the counts at each distinct time."""
    failures = events + competing
    event_free = np.append(1, np.cumprod(1 - failures / at_risk)[:-1])  # just before each time
    incidence = np.cumsum(event_free * events / at_risk)
    greenwood = failures / at_risk / np.maximum(at_risk - failures, 1)
    cross = event_free * events / at_risk**2
    variance = np.cumsum(event_free * cross * (at_risk - events) / at_risk)
    # Σ greenwood_j (F - F_j)² - 2 Σ cross_j (F - F_j), expanded into cumulative sums.
    variance += incidence**2 * greenwood.cumsum()
    variance -= 2 * incidence * np.cumsum(greenwood * incidence + cross)
    variance += np.cumsum(greenwood * incidence**2 + 2 * cross * incidence)
    return incidence, np.maximum(variance, 0)
