"""The default shared components: non-negative sparse PCA of the standardised scans.

The scans are projected once onto the leading principal scores of their local means. All later
work is on that small matrix, so its cost does not depend on the number of scans. On a fine grid
it is on supervoxels too, because the proximal step takes more sweeps the smaller the voxels are.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neurodr.arrays import Array
from neurodr.methods.spca.components import (
    SparseComponents,
    build_components,
    check_variation,
    solve_components,
)
from neurodr.methods.spca.settings import Settings
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.graph import Graph
from neurodr.solvers.linalg import compute_leading_eigenpairs, is_above_rounding, normalize_rows
from neurodr.solvers.prox import Prox
from neurodr.solvers.smoothing import STD_FLOOR, HeatKernel
from neurodr.solvers.spca.partition import compute_affinities
from neurodr.solvers.spca.penalties import RelativePenalty, estimate_correlation_length
from neurodr.solvers.spca.reconstruction import Reconstruction
from neurodr.solvers.spca.supervoxels import MAX_SUPERVOXELS, Supervoxels
from neurodr.solvers.view import View

_MIN_RANK = 60
_MIN_RESELS_PER_CLUSTER = 25
_MAX_VOXELS = 2 * MAX_SUPERVOXELS  # Above this, a supervoxel has about four voxels or more.
_INTERPOLATION_FACTOR = 1 / 3  # times `Supervoxels.fwhm`: 4 mm, about a supervoxel's width
# The standard error of a standardised voxel's product with a score of unit norm.
_STANDARD_ERROR = 1 / (1 + STD_FLOOR)
# The default penalties, in standard errors, and their upper limits as fractions of the peak.
_SPARSITY, _MAX_SPARSITY = 0.25, 0.2
_SMOOTHNESS, _MAX_SMOOTHNESS = 1.25, 0.3
_SCREENING_THRESHOLD = 1.25  # standard errors
_PILOT_TOLERANCE, _PILOT_ROUNDS = 1e-3, 3


def fit_nonnegative_components(
    view: View,
    heat: HeatKernel,
    supervoxels: Supervoxels,
    get_pooled_scans: Callable[[], Array | None],
    local_means: Array,
    settings: Settings,
) -> SparseComponents:
    """Fit the shared components of `view`, given the (n, m) standardised `local_means` of it.

    `get_pooled_scans` returns the result of `supervoxels.read_scans`, if it is available.
    """
    check_variation(supervoxels.scales)
    basis = _compute_principal_scores(view, local_means, max(_MIN_RANK, 2 * settings.n_components))
    is_pooled = _is_fine_grid(heat, supervoxels, settings)
    if is_pooled and (pooled_scans := get_pooled_scans()) is not None:
        profiles = basis.T.astype(view.dtype) @ pooled_scans  # `basis` is orthogonal to the design.
    else:
        reduced = view.tdot(basis)
        reduced *= supervoxels.scales
        profiles = supervoxels.average_voxels(reduced)
    count = min(settings.n_components, len(profiles))
    affinities = _cluster_supervoxels(profiles, supervoxels, count, settings.is_smoothed)
    if is_pooled:
        reduced, graph = profiles, supervoxels.heat.graph
    else:
        affinities, graph = affinities[:, supervoxels.labels], heat.graph
    affinities *= reduced.any(axis=0)
    loss = Reconstruction((reduced @ reduced.T).astype(float))
    start = (reduced @ affinities.T).astype(float)
    targets = normalize_rows(loss.compute_targets(start)[0].T)
    length = estimate_correlation_length(view, heat.graph, basis @ start)
    supports = None
    loadings = targets.astype(view.dtype) @ reduced
    if not settings.voxel_fraction:
        cap = RelativePenalty(max_fraction=settings.max_fraction)
        for loading, affinity in zip(loadings, affinities, strict=True):
            allowed = affinity > 0
            if allowed.mean() > settings.max_fraction:
                allowed = cap.select_allowed_voxels(affinity)
            loading *= allowed
        supports = loadings != 0
    peaks = loadings.max(axis=1).astype(float)
    noise_over_peak = _STANDARD_ERROR / np.where(peaks > 0, peaks, np.inf)
    penalties = settings.build_component_penalties(
        np.minimum(_SPARSITY * noise_over_peak, _MAX_SPARSITY),
        np.minimum(_SMOOTHNESS * noise_over_peak, _MAX_SMOOTHNESS),
        length,
    )
    if supports is not None and settings.sparsity is None:
        supports = _screen_voxels(loadings, graph, penalties)
    solution = solve_components(
        View.from_offsets(reduced), loss, start, graph, penalties, settings, supports
    )
    details = {"rank": len(reduced), "component_cells": reduced.shape[1] if is_pooled else None}
    if is_pooled:
        maps = _interpolate_maps(solution.maps, heat, supervoxels, settings.max_fraction)
        solution = replace(solution, maps=maps)
    components = build_components(view, solution, penalties, settings, length)
    return replace(components, details=components.details | details)


def _is_fine_grid(heat: HeatKernel, supervoxels: Supervoxels, settings: Settings) -> bool:
    """Return whether to fit `supervoxels` instead of the voxels, whose kernel is `heat`."""
    is_fine = heat.n_nodes > _MAX_VOXELS and supervoxels.heat is not heat
    return is_fine and settings.is_smoothed and not settings.voxel_fraction


def _interpolate_maps(
    maps: Array, heat: HeatKernel, supervoxels: Supervoxels, max_fraction: float
) -> Array:
    """Smooth the non-negative (r, m) `maps` on the voxels, without enlarging their supports."""
    steps = maps[:, supervoxels.labels] * (supervoxels.scales > 0)
    smoothed = heat.smooth(steps, _INTERPOLATION_FACTOR * supervoxels.fwhm)
    smoothed *= supervoxels.scales > 0
    max_count = max(1, int(max_fraction * heat.n_nodes))
    for row, count in zip(smoothed, np.count_nonzero(steps, axis=1), strict=True):
        positive = np.flatnonzero(row > 0)
        excess_count = max(len(positive) - min(count, max_count), 0)
        if excess_count:
            row[positive[np.argpartition(row[positive], excess_count - 1)[:excess_count]]] = 0
    return smoothed.clip(min=0)


def _compute_principal_scores(view: View, local_means: Array, max_rank: int) -> Array:
    """Return up to `max_rank` orthonormal principal scores of the adjusted `local_means`."""
    gram = View.fit(local_means, design=view.design).build_gram_operator()
    values, vectors = compute_leading_eigenpairs(gram, max_rank)
    return vectors[:, is_above_rounding(values, view.dtype)]


def _cluster_supervoxels(
    profiles: Array, supervoxels: Supervoxels, count: int, is_smoothed: bool
) -> Array:
    """Cluster the columns of the (d, m) `profiles`; return their (count, m) affinities."""
    if is_smoothed:
        profiles = supervoxels.heat.smooth(profiles, _choose_cluster_fwhm(supervoxels, count))
    return compute_affinities(profiles, count)


def _choose_cluster_fwhm(supervoxels: Supervoxels, count: int) -> float:
    """Return the widest of 1, √2 and 2 times the default FWHM that resolves `count` clusters."""
    fwhm = supervoxels.fwhm
    for candidate in fwhm * np.sqrt([2, 4]):
        if supervoxels.heat.estimate_resel_count(candidate) < _MIN_RESELS_PER_CLUSTER * count:
            break
        fwhm = float(candidate)
    return fwhm


def _screen_voxels(loadings: Array, graph: Graph, penalties: RelativePenalty) -> Array:
    """Mark the voxels at which the denoised (r, p) `loadings` exceed the noise.

    This removes those that no component explains. The limit is at most half of a map's peak.
    """

    def screen_component(index: int) -> Array:
        loading = loadings[index]
        penalty = penalties.scale_to_peak(float(loading.max()), loading != 0, index)
        prox = Prox(graph, penalty, len(loading), loading.dtype)
        denoised = prox.solve(loading, _PILOT_TOLERANCE, _PILOT_ROUNDS).values
        return (denoised >= min(_SCREENING_THRESHOLD * _STANDARD_ERROR, denoised.max() / 2)) & (
            loading != 0
        )

    return np.array(list(map_in_threads(screen_component, range(len(loadings)))))
