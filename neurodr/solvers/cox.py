"""Proportional hazards models, for exact and for interval-censored event times."""

from abc import ABC, abstractmethod
from typing import override

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.glm import SEPARATION_RIDGE, minimize_loss
from neurodr.solvers.splines import choose_curve_count, fit_spline_basis


def standardize_columns(design: Array) -> tuple[Array, Array]:
    """Return the z-scores of (n, q) `design` and its (q,) scales; infinite for a constant."""
    centred = design - design.mean(axis=0)
    std = centred.std(axis=0)
    scale = np.where(std > 1e-10 * np.abs(design).max(axis=0), std, np.inf)
    return centred / scale, scale


class HazardModel(ABC):
    """A likelihood of n subjects. Its first q coefficients are those of the (n, q) columns."""

    coefficient_count: int

    @abstractmethod
    def compute_loss(self, coefficients: Array) -> float:
        """Return the negative log-likelihood."""

    @abstractmethod
    def compute_residuals(self, coefficients: Array) -> Array:
        """Return the (n,) martingale residuals: the score for each subject's log hazard."""

    @abstractmethod
    def compute_scores(self, coefficients: Array) -> Array:
        """Return each subject's (n, coefficient_count) score residuals."""

    @abstractmethod
    def compute_derivatives(self, coefficients: Array) -> tuple[Array, Array]:
        """Return the total score and the observed information."""

    def fit(self) -> Array:
        """Return the maximum likelihood estimate of the coefficients."""
        return minimize_loss(
            lambda b: self.compute_loss(b) + SEPARATION_RIDGE * float(b @ b) / 2,
            self._compute_penalized_derivatives,
            self.coefficient_count,
        )

    def compute_covariance(self, coefficients: Array) -> Array:
        """Return the inverse of the information at `coefficients`."""
        return np.linalg.inv(self._compute_penalized_derivatives(coefficients)[1])

    def _compute_penalized_derivatives(self, coefficients: Array) -> tuple[Array, Array]:
        score, information = self.compute_derivatives(coefficients)
        ridge = SEPARATION_RIDGE * np.eye(len(coefficients))
        return score - ridge @ coefficients, information + ridge


class CoxModel(HazardModel):
    """Cox's partial likelihood of (n,) `times` and `event` flags, with Efron's method for ties.

    Each of the e events has a risk set, from which its ties are withdrawn in equal steps. With
    (n,) integer `strata`, a risk set holds only its own stratum.
    """

    def __init__(self, times: Array, event: Array, columns: Array, strata: Array | int = 0) -> None:
        self.coefficient_count = columns.shape[1]
        self._event, self._columns = event[:, None], columns
        ranks = np.unique(times, return_inverse=True)[1]
        keys, self._time_index = np.unique(strata * len(times) + ranks, return_inverse=True)
        self._stratum_starts = 1 + np.flatnonzero(np.diff(keys // len(times)))
        self._event_index = index = np.sort(self._time_index[event == 1])
        self._tie_counts = np.bincount(index)[index, None]
        earlier_ties = np.arange(len(index)) - np.searchsorted(index, index)
        self._withdrawn_fraction = earlier_ties[:, None] / self._tie_counts

    @override
    def compute_loss(self, coefficients: Array) -> float:
        hazards, totals = self._compute_hazards(coefficients)
        return float(np.log(totals).sum() - np.sum(self._event * np.log(hazards)))

    @override
    def compute_residuals(self, coefficients: Array) -> Array:
        hazards, totals = self._compute_hazards(coefficients)
        return (self._event - hazards * self._sum_while_at_risk(1 / totals))[:, 0]

    @override
    def compute_scores(self, coefficients: Array) -> Array:
        hazards, totals = self._compute_hazards(coefficients)
        means = self._sum_over_risk_sets(hazards * self._columns) / totals
        at_event = self._sum_by_time(self._event_index, means / self._tie_counts)[self._time_index]
        centring = self._event * at_event - hazards * self._sum_while_at_risk(means / totals)
        return self.compute_residuals(coefficients)[:, None] * self._columns - centring

    @override
    def compute_derivatives(self, coefficients: Array) -> tuple[Array, Array]:
        hazards, totals = self._compute_hazards(coefficients)
        means = self._sum_over_risk_sets(hazards * self._columns) / totals
        expected = hazards * self._sum_while_at_risk(1 / totals)
        score = np.sum(self._columns * (self._event - expected), axis=0)
        return score, (self._columns * expected).T @ self._columns - means.T @ means

    def _compute_hazards(self, coefficients: Array) -> tuple[Array, Array]:
        """Return the (n, 1) relative hazards, and their (e, 1) total over each risk set."""
        linear = self._columns @ coefficients
        hazards = np.exp(np.maximum(linear - linear.max(), -500))[:, None]
        return hazards, self._sum_over_risk_sets(hazards)

    def _sum_by_time(self, time_index: Array, values: Array) -> Array:
        sums = np.zeros((self._time_index.max() + 1, values.shape[1]))
        np.add.at(sums, time_index, values)
        return sums

    def _accumulate_sums(self, sums: Array, direction: int) -> Array:
        """Accumulate `sums` within each stratum, forwards (1) or backwards (-1) in time."""
        parts = np.split(sums, self._stratum_starts)
        return np.vstack([part[::direction].cumsum(axis=0)[::direction] for part in parts])

    def _sum_over_risk_sets(self, values: Array) -> Array:
        """Sum the (n, k) `values` of subjects to (e, k)."""
        remaining = self._accumulate_sums(self._sum_by_time(self._time_index, values), -1)
        tied = self._sum_by_time(self._time_index, values * self._event)
        return remaining[self._event_index] - self._withdrawn_fraction * tied[self._event_index]

    def _sum_while_at_risk(self, values: Array) -> Array:
        """Sum the (e, k) `values` of events to (n, k): the adjoint of `_sum_over_risk_sets`."""
        cumulative = self._accumulate_sums(self._sum_by_time(self._event_index, values), 1)
        tied = self._sum_by_time(self._event_index, self._withdrawn_fraction * values)
        return cumulative[self._time_index] - self._event * tied[self._time_index]


class IntervalCensoredModel(HazardModel):
    """Complementary log-log regression of the intervals between visits (Carstensen, 1996).

    `visit_times` is (n, m), from 0 and padded with NaN. Where the (n,) `event` is 1, it occurred in
    the last interval. The baseline hazard is a spline in time, and the logarithm of an interval's
    length has a free coefficient, so that frequent visits do not read as risk.
    """

    def __init__(self, visit_times: Array, event: Array, columns: Array) -> None:
        self._subject, visit = np.nonzero(np.isfinite(visit_times[:, 1:]))
        start, end = visit_times[self._subject, visit], visit_times[self._subject, visit + 1]
        self._subject_count = len(event)
        self._has_event = np.append(visit[1:] == 0, True) & (event[self._subject] == 1)
        midpoints = (start + end) / 2
        time_terms = fit_spline_basis(midpoints, choose_curve_count(int(event.sum()) + 1))
        baseline = standardize_columns(np.c_[time_terms(midpoints), np.log(end - start)])[0]
        self._design = np.c_[columns[self._subject], baseline, np.ones(len(end))]
        self.coefficient_count = self._design.shape[1]

    @override
    def compute_loss(self, coefficients: Array) -> float:
        hazards = self._compute_hazards(coefficients)
        return float(np.where(self._has_event, -np.log(-np.expm1(-hazards)), hazards).sum())

    @override
    def compute_residuals(self, coefficients: Array) -> Array:
        return np.bincount(
            self._subject, self._compute_interval_scores(coefficients), self._subject_count
        )

    @override
    def compute_scores(self, coefficients: Array) -> Array:
        scores = np.zeros((self._subject_count, self.coefficient_count))
        interval_scores = self._compute_interval_scores(coefficients)[:, None] * self._design
        np.add.at(scores, self._subject, interval_scores)
        return scores

    @override
    def compute_derivatives(self, coefficients: Array) -> tuple[Array, Array]:
        hazards = self._compute_hazards(coefficients)
        scores = self._compute_interval_scores(coefficients)
        weights = np.where(self._has_event, scores * (scores + hazards - 1), hazards)
        return scores @ self._design, (self._design.T * weights) @ self._design

    def _compute_hazards(self, coefficients: Array) -> Array:
        """Return each interval's cumulative hazard, clipped so that its exponential is finite."""
        return np.exp((self._design @ coefficients).clip(-100, 6))

    def _compute_interval_scores(self, coefficients: Array) -> Array:
        hazards = self._compute_hazards(coefficients)
        return np.where(self._has_event, hazards / np.expm1(hazards), -hazards)
