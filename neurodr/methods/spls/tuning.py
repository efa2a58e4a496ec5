"""The choice of each mode's smoothing and sparsity, by cross-validation in the training scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.linalg import normalize_rows
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.sparse_pls import (
    compute_leading_loadings,
    deflate_cross_covariance,
    solve_lasso_mode,
)
from neurodr.solvers.spca.supervoxels import compute_inverse_stds
from neurodr.solvers.view import View

SPARSITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8)
FWHMS = (8.0, 16.0)  # mm


@dataclass(frozen=True)
class ModeSetting:
    fwhm: float
    sparsity: float


@dataclass(frozen=True)
class StandardizedScans:
    """The training scans, and all that sparse PLS needs of them before it sees a target."""

    view: View
    heat: HeatKernel
    scales: Array  # (p,) inverse standard deviations
    fold_masks: Array  # (inner folds, n) booleans

    @classmethod
    def from_view(cls, view: View, heat: HeatKernel, folds: Array) -> Self:
        scales = compute_inverse_stds(view, heat).astype(view.dtype)
        return cls(view, heat, scales, folds == np.unique(folds)[:, None])

    def compute_products(self, battery: Array, row_weights: Array) -> Array:
        """Return (k t, p) products with the (n, t) `battery`, for each of (k, n) `row_weights`."""
        columns = np.hstack([battery * weights[:, None] for weights in row_weights])
        return self.view.tdot(columns) * self.scales


class CrossCovariances:
    """The products of `scans` with the (n, t) `battery`, in each inner fold and at each FWHM."""

    def __init__(self, scans: StandardizedScans, battery: Array, fwhms: Sequence[float]) -> None:
        self.scans, self.battery, self.fwhms = scans, battery, fwhms
        products = scans.compute_products(battery, scans.fold_masks)
        shape = len(scans.fold_masks), battery.shape[1], -1
        self._by_fold = {fwhm: scans.heat.smooth(products, fwhm).reshape(shape) for fwhm in fwhms}
        self._totals = {fwhm: parts.sum(axis=0) for fwhm, parts in self._by_fold.items()}

    def get_total(self, fwhm: float) -> Array:
        """Return the (t, p) products over all rows, smoothed to `fwhm`."""
        return self._totals[fwhm]

    def compute_training_part(self, fwhm: float, fold: int) -> Array:
        """Return the (t, p) products over the rows outside `fold`, smoothed to `fwhm`."""
        return self._totals[fwhm] - self._by_fold[fwhm][fold]


def choose_mode_settings(
    covariances: CrossCovariances, sparsities: Sequence[float], mode_count: int
) -> list[ModeSetting]:
    """Return, for each mode in turn, the setting with the highest held-out correlation."""
    candidates = [ModeSetting(*values) for values in product(covariances.fwhms, sparsities)]
    if len(candidates) == 1:
        return candidates * mode_count
    fold_count, target_count = len(covariances.scans.fold_masks), covariances.battery.shape[1]
    earlier_loadings, settings = np.empty((fold_count, 0, target_count)), []
    for _ in range(mode_count):
        results = [
            _score_candidates(covariances, sparsities, fold, earlier_loadings[fold])
            for fold in range(fold_count)
        ]
        correlations, loadings = map(np.array, zip(*results, strict=True))
        best_index = correlations.mean(axis=0).argmax()
        settings.append(candidates[best_index])
        earlier_loadings = np.hstack([earlier_loadings, loadings[:, best_index, None]])
    return settings


def _score_candidates(
    covariances: CrossCovariances, sparsities: Sequence[float], fold: int, earlier_loadings: Array
) -> tuple[Array, Array]:
    """Fit the next mode without `fold`; return each candidate's correlation in it, and loadings."""
    modes = []
    for fwhm in covariances.fwhms:
        training_part = covariances.compute_training_part(fwhm, fold)
        deflated = deflate_cross_covariance(training_part, earlier_loadings)
        start = compute_leading_loadings(deflated)
        modes += [solve_lasso_mode(deflated, sparsity, start) for sparsity in sparsities]
    scans, loadings = covariances.scans, np.array([mode.loadings for mode in modes])
    is_held_out = scans.fold_masks[fold]
    held_out = scans.view.take(np.flatnonzero(is_held_out))
    brain_scores = held_out.project(np.array([mode.weights for mode in modes]) * scans.scales)
    battery_scores = loadings @ covariances.battery[is_held_out].T
    cosines = normalize_rows(brain_scores.T) * normalize_rows(battery_scores)
    return cosines.sum(axis=1), loadings
