"""Pooling of scans into supervoxels, which makes the cost independent of the resolution."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.graph import Graph
from neurodr.solvers.jit import compile_kernel
from neurodr.solvers.smoothing import STD_FLOOR, HeatKernel
from neurodr.solvers.view import Scans, View

COARSE_WIDTHS = (8.0, 16.0)  # FWHM in mm
_COARSE_SUPERVOXEL_COUNT = 4096  # resolves a brain at COARSE_WIDTHS


@lru_cache(maxsize=1)  # All folds share one graph.
def build_supervoxels(graph: Graph, n_voxels: int, max_count: int) -> tuple[Array, HeatKernel]:
    """Return (p,) labels of about `max_count` supervoxels at most, and their heat kernel."""
    return HeatKernel(graph, n_voxels).coarsen(max_count)


def compute_supervoxel_means(view: View, labels: Array) -> Array:
    """Return the (n, m) mean of each scan in each supervoxel of `labels`.

    The result is float64: float32 rounding differs between BLAS libraries and can swap neighbours.
    """
    sizes = np.bincount(labels)
    sums = np.zeros((view.shape[0], len(sizes)))
    for columns, block in view.iterate_blocks():
        _add_columns(sums, block, labels[columns])
    sums /= sizes
    return sums


def compute_standardizing_scales(centred: Array) -> Array:
    """Return 1 / (SD + floor) for each column of the (n, m) matrix `centred`."""
    stds = np.sqrt(np.einsum("nm,nm->m", centred, centred) / len(centred))
    return 1 / (stds + (STD_FLOOR * stds.mean() or 1.0))


@dataclass(frozen=True)
class CoarseFeatures:
    """Concatenated smoothed and standardised copies of a scan."""

    labels: Array  # (p,) supervoxel of each voxel
    heat: HeatKernel  # on the m supervoxels
    widths: Array  # (w,)
    scales: Array  # (w, m)

    @classmethod
    def fit(cls, view: View, graph: Graph, sum_of_squares: float) -> tuple[Self, Array]:
        """Scale each copy to `sum_of_squares`; return the transformer and training features."""
        labels, heat = build_supervoxels(graph, view.shape[1], _COARSE_SUPERVOXEL_COUNT)
        widths = np.array(COARSE_WIDTHS)
        copies = _compute_smoothed_means(view, labels, heat, widths)
        scales = np.array([compute_standardizing_scales(copy) for copy in copies])
        scales *= np.sqrt(np.bincount(labels))
        for copy_scales, copy in zip(scales, copies, strict=True):
            copy_scales *= np.sqrt(sum_of_squares) / (np.linalg.norm(copy * copy_scales) or 1)
        return cls(labels, heat, widths, scales), np.hstack(copies) * scales.ravel()

    def transform(self, view: View) -> Array:
        """Return the (n, w * m) features of `view`."""
        return (
            np.hstack(_compute_smoothed_means(view, self.labels, self.heat, self.widths))
            * self.scales.ravel()
        )


def _compute_smoothed_means(
    view: View, labels: Array, heat: HeatKernel, widths: Array
) -> list[Array]:
    """Return the (n, m) supervoxel means of `view`, smoothed to each of `widths`.

    Smoothing is linear, so all folds share the smoothed scans and smooth only their offsets.
    """

    def smooth_rows(matrix: Scans | Array) -> list[Array]:
        means = compute_supervoxel_means(View.from_offsets(matrix), labels)
        return [heat.smooth(means, width) for width in widths]

    copies = view.scans.compute_once("smoothed means", heat, lambda: smooth_rows(view.scans))
    pairs = zip(copies, smooth_rows(view.offsets), strict=True)
    return [copy[view.rows] - view.design @ offsets for copy, offsets in pairs]


@compile_kernel
def _add_columns(sums: Array, block: Array, labels: Array) -> None:
    for row in range(len(block)):
        for column in range(len(labels)):
            sums[row, labels[column]] += block[row, column]
