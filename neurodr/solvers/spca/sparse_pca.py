"""Smooth sparse PCA, by alternating an exact step in A with a proximal gradient step in B.

    minimise  ||X - Z B A'||² + λ0 ||B||² + penalties(B),   A'A = I

The predictors Z are X, or W X for a sparse W. Neither A nor W X is formed: see `Reconstruction`.
An iteration is two passes over X and one proximal step per component.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh

from neurodr.arrays import Array
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.graph import Graph
from neurodr.solvers.linalg import Gram
from neurodr.solvers.prox import Prox
from neurodr.solvers.spca.penalties import RelativePenalty
from neurodr.solvers.spca.reconstruction import Reconstruction
from neurodr.solvers.view import View

CRITERION = "the last fall in the objective, plus the duality gaps, over its whole fall"
_MAX_ROUNDS = 20  # of one proximal step
_FIRST_GAP = 0.05  # the relative duality gap at which the first steps stop
_MAX_HALVINGS = 3
_RESCALE_THRESHOLD = 0.85  # of the peak that a component's penalties were scaled to


@dataclass(frozen=True)
class SparsePCASolution:
    """A solution, in the order of its start. Maps keep their scale, and may be all zero."""

    maps: Array  # (r, p): B'
    scores: Array  # (n, r): Z B
    objectives: Array  # after each iteration, minus the objective at B = 0
    criterion: float  # see CRITERION
    converged: bool
    scales: Array  # (r,) the final penalties over the initial ones


def solve_sparse_pca(
    view: View,
    loss: Reconstruction,
    start: Array,
    graph: Graph,
    penalties: RelativePenalty,
    *,
    mixing: Any = None,
    supports: Array | None = None,
    tol: float = 1e-3,
    max_iter: int = 100,
) -> SparsePCASolution:
    """Minimise the objective from the (n, r) scores `start`.

    `mixing` is W, a sparse (n, n) matrix. Each map is zero outside its row of the (r, p) boolean
    `supports`, which replace `penalties.max_fraction`. The descent stops when `CRITERION` is at
    most `tol`, or after `max_iter` iterations.
    """
    predictors = _Predictors(view, mixing)
    eigenvalue = predictors.compute_largest_eigenvalue(loss.gram)
    ridge, curvature = penalties.ridge * eigenvalue, (1 + penalties.ridge) * eigenvalue
    points = predictors.tdot(loss.compute_targets(start)[0] / curvature)
    maps = np.zeros_like(points)
    components = [
        _Component(row, index, graph, penalties, None if supports is None else supports[index])
        for index, row in enumerate(maps)
    ]
    initial_scales = penalties.compute_initial_scales(
        points if supports is None else points * supports
    )
    for component, (peak, ranking) in zip(components, initial_scales, strict=True):
        component.rescale(peak, ranking)
    initial_peaks, objectives = np.array([component.peak for component in components]), [0.0]
    max_gap = _FIRST_GAP
    while True:
        pairs = zip(components, points, strict=True)
        gap = sum(map_in_threads(partial(_descend, max_gap, tol), pairs))
        scores = predictors.dot(maps)
        targets, misfit = loss.compute_targets(scores)
        costs = (ridge * part.squared_norm + 2 * curvature * part.cost for part in components)
        objectives.append(misfit + sum(costs))
        decrease, total_decrease = objectives[-2] - objectives[-1], abs(objectives[-1]) or 1.0
        criterion = float((decrease + 2 * curvature * gap) / total_decrease)
        # A step need be no more exact than the progress that it makes.
        max_gap = min(max_gap, max(decrease / total_decrease, tol) / 2)
        if criterion <= tol or len(objectives) > max_iter:
            peaks = np.array([component.peak for component in components])
            scales = peaks / np.where(initial_peaks > 0, initial_peaks, 1)
            return SparsePCASolution(
                maps, scores, np.array(objectives[1:]), criterion, criterion <= tol, scales
            )
        points = predictors.tdot((targets - scores) / curvature)
        points += maps * view.dtype.type(eigenvalue / curvature)


def _descend(max_gap: float, tol: float, pair: tuple[_Component, Array]) -> float:
    return pair[0].descend(pair[1], max_gap, tol)


class _Component:
    """One row of B, updated in place whenever an inexact proximal step lowers the objective."""

    def __init__(
        self,
        values: Array,
        index: int,
        graph: Graph,
        penalties: RelativePenalty,
        support: Array | None,
    ) -> None:
        self._values, self._index, self._graph, self._penalties = values, index, graph, penalties
        self._support = support
        self.squared_norm = 0.0

    def rescale(self, peak: float, ranking: Array) -> None:
        """Scale the penalties to `peak`. Without a fixed support, (p,) `ranking` selects one."""
        allowed = self._support
        if allowed is None:
            allowed = self._penalties.select_allowed_voxels(ranking, keep=self._values != 0)
        penalty = self._penalties.scale_to_peak(peak, allowed, self._index)
        self._prox = Prox(self._graph, penalty, len(ranking), ranking.dtype)
        self.peak, self.cost = peak, self._prox.compute_cost(self._values)

    def descend(self, point: Array, max_gap: float, tol: float) -> float:
        """Take a proximal step at `point`; return a bound on its excess over the exact step."""
        if self._support is not None:
            point = point * self._support
        self._relax_penalties(point)
        gap = self._take_step(point, max_gap)
        if not self._values.any():  # Possibly only because the step was inexact.
            gap = self._take_step(point, tol / 4)
        for _ in range(_MAX_HALVINGS if self._penalties.halve_if_empty else 0):
            if not self._values.any():
                self.rescale(self.peak / 2, point)
                gap = self._take_step(point, tol / 4)
        return gap

    def _take_step(self, point: Array, max_gap: float) -> float:
        trial = self._prox.solve(point, max_gap, _MAX_ROUNDS)
        change = trial.values - self._values
        increase = np.sum(change * (self._values + change / 2 - point), dtype=float)
        increase += trial.cost - self.cost
        if increase > 0:
            return trial.gap + increase
        self._values[:] = trial.values
        self.cost, self.squared_norm = trial.cost, float(np.sum(trial.values**2, dtype=float))
        return trial.gap

    def _relax_penalties(self, point: Array) -> None:
        """Lower the penalties if the peak of `point` is well below the one they were scaled to.

        A component that loses variance to others would otherwise fall below its threshold and
        become empty. Penalties only decrease and the support stays allowed, so the objective
        cannot increase.
        """
        allowed = self._prox.penalty.allowed
        allowed_peak = self._penalties.compute_peak(point if allowed is None else point * allowed)
        if allowed_peak < _RESCALE_THRESHOLD * self.peak:
            self.rescale(min(self.peak, self._penalties.compute_peak(point)), point)


@dataclass(frozen=True)
class _Predictors:
    """Products with Z = W X."""

    view: View
    mixing: Any

    def dot(self, maps: Array) -> Array:
        scores = self.view.dot(maps)
        return scores if self.mixing is None else self.mixing @ scores

    def tdot(self, weights: Array) -> Array:
        return self.view.tdot(weights if self.mixing is None else self.mixing.T @ weights)

    def compute_largest_eigenvalue(self, gram: Gram) -> float:
        """Return the largest eigenvalue of Z Z' by Lanczos iteration, given `gram` = X X'."""
        products = LinearOperator(gram.shape, gram.__matmul__, dtype=float)
        if self.mixing is not None:
            products = aslinearoperator(self.mixing) @ products @ aslinearoperator(self.mixing.T)
        initial = products @ np.random.default_rng(0).standard_normal(gram.shape[0])
        if not initial.any():
            return 1.0
        if len(initial) == 1:  # ARPACK needs two dimensions.
            return float((products @ np.ones(1))[0])
        return float(eigsh(products, 1, v0=initial, return_eigenvectors=False)[0])
