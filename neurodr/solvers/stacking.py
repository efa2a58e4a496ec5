"""Stacked ridge regressions (Breiman 1996): one for each feature set, then an average."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from neurodr.arrays import Array
from neurodr.solvers.linalg import Gram
from neurodr.solvers.ridge import CrossValidatedRidge

# The precision of the weights' Gaussian prior: that of a uniform distribution on [0, 1].
_PRIOR_PRECISION = 12.0


@dataclass(frozen=True)
class StackFit:
    """One outcome's fit on n scans by k ridge regressions."""

    duals: Array  # (k, n) dual coefficients, multiplied by `weights`
    slope: float  # on the unpenalised score
    held_out: Array  # (n,) what the regressions and the score add to held-out predictions
    weights: Array  # (k,) non-negative, with sum 1
    converged: bool


class StackedRidge:
    """Ridge regressions on k (n, n) `grams` beside an (n, q) `design`, shared by many outcomes.

    Rows with equal `groups` are held out together. Each regression has one of `min_penalties`.
    """

    def __init__(
        self, grams: Sequence[Gram], design: Array, groups: Array, min_penalties: Sequence[float]
    ) -> None:
        self._grams, self._design, self._groups = grams, design, groups
        self._min_penalties = min_penalties

    def _build_ridges(self, design: Array) -> list[CrossValidatedRidge]:
        return [
            CrossValidatedRidge(gram, design, self._groups, min_penalty)
            for gram, min_penalty in zip(self._grams, self._min_penalties, strict=True)
        ]

    @cached_property
    def _ridges(self) -> list[CrossValidatedRidge]:
        return self._build_ridges(self._design)

    def fit(self, values: Array, score: Array | None = None) -> StackFit:
        """Fit the (n,) `values`. An (n,) `score` that varies is added to the design."""
        score_std = 0.0 if score is None else score.std()
        if score is not None and score_std:
            design = np.column_stack([self._design, score / score_std])
            fits = [ridge.fit(values) for ridge in self._build_ridges(design)]
        else:
            fits = [ridge.fit(values) for ridge in self._ridges]
        predictions = np.column_stack([fit.held_out for fit in fits])
        weights = compute_stacking_weights(predictions, values)
        duals, slope = weights[:, None] * [fit.duals for fit in fits], 0.0
        if score_std:
            fitted = sum(gram @ dual for gram, dual in zip(self._grams, duals, strict=True))
            slope = np.linalg.lstsq(design, values - fitted, rcond=1e-10)[0][-1] / score_std
        converged = all(fit.converged for fit in fits)
        without_score = self._ridges[0].fit(values) if score_std else fits[0]
        held_out = predictions @ weights - without_score.design_held_out
        return StackFit(duals, slope, held_out, weights, converged)


def compute_stacking_weights(predictions: Array, values: Array) -> Array:
    """Return the (k,) convex weights of (n, k) held-out `predictions` of `values`.

    They minimise the squared error plus a prior centred on equal weights, whose influence falls
    as 1 / n.
    """
    errors = predictions - values[:, None]
    variance = np.mean(errors**2, axis=0).min()
    errors = np.vstack([errors, np.sqrt(_PRIOR_PRECISION * variance) * np.eye(errors.shape[1])])
    system = np.vstack([errors / (np.linalg.norm(errors) or 1), np.ones(errors.shape[1])])
    weights = nnls(system, np.append(np.zeros(len(errors)), 1))[0]
    return weights / weights.sum()
