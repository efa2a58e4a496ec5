"""Sparse partial least squares, as a penalised SVD of the (t, p) cross-covariance C.

    maximise  v' C w - ½ ||w||² - penalty(w),   ||v|| = 1,   v ⟂ the earlier modes' v

This is the penalised matrix decomposition of Witten et al. (2009), with the deflation on the side
of the scores. Without a penalty the modes are the singular vectors of C.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.graph import Graph
from neurodr.solvers.linalg import normalize_rows
from neurodr.solvers.prox import Prox
from neurodr.solvers.spca.penalties import RelativePenalty

_TOLERANCE = 1e-4  # on 1 - the cosine of successive v, and on the relative duality gap
_MAX_ITERATIONS = 200
_MAX_PROX_ROUNDS = 40


@dataclass(frozen=True)
class Mode:
    weights: Array  # (p,) w, of unit norm or all zero
    loadings: Array  # (t,) v, of unit norm
    converged: bool


def deflate_cross_covariance(cross_covariance: Array, loadings: Array) -> Array:
    """Project the (k, t) orthonormal `loadings` out of the rows of `cross_covariance`."""
    loadings = loadings.astype(cross_covariance.dtype)
    return cross_covariance - loadings.T @ (loadings @ cross_covariance)


def compute_leading_loadings(cross_covariance: Array) -> Array:
    """Return the (t,) leading left singular vector of `cross_covariance`."""
    return np.linalg.eigh((cross_covariance @ cross_covariance.T).astype(float))[1][:, -1]


def solve_lasso_mode(cross_covariance: Array, sparsity: float, start: Array) -> Mode:
    """Fit one mode under an L1 penalty of `sparsity` times the peak of the map of `start`."""
    peak = np.abs(start.astype(cross_covariance.dtype) @ cross_covariance).max()
    return _alternate(cross_covariance, partial(_apply_soft_threshold, sparsity * peak), start)


def solve_fused_mode(
    cross_covariance: Array, graph: Graph, penalty: RelativePenalty, start: Array
) -> Mode:
    """Fit one mode under `penalty` on `graph`, relative to the peak of the map of `start`."""
    initial_map = start.astype(cross_covariance.dtype) @ cross_covariance
    absolute_penalty = penalty.scale_to_peak(
        penalty.compute_peak(initial_map), penalty.select_allowed_voxels(initial_map)
    )
    prox = Prox(graph, absolute_penalty, len(initial_map), initial_map.dtype)
    return _alternate(
        cross_covariance,
        lambda point: prox.solve(point, _TOLERANCE, _MAX_PROX_ROUNDS).values,
        start,
    )


def _apply_soft_threshold(threshold: float, values: Array) -> Array:
    return values - np.clip(values, -threshold, threshold)


def _alternate(cross_covariance: Array, shrink: Callable[[Array], Array], loadings: Array) -> Mode:
    """Alternate the exact steps w = shrink(C' v) and v ∝ C w, from v = `loadings`."""
    for _ in range(_MAX_ITERATIONS):
        weights = shrink(loadings.astype(cross_covariance.dtype) @ cross_covariance)
        covariances = (cross_covariance @ weights).astype(float)
        if not covariances.any():
            return Mode(weights, loadings, True)
        previous, loadings = loadings, covariances / np.linalg.norm(covariances)
        if converged := bool(1 - previous @ loadings < _TOLERANCE):
            break
    return Mode(normalize_rows(weights[None])[0], loadings, converged)
