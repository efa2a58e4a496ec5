"""Standardisation of the scans, and their pooling into supervoxels if the voxels are many."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from neurodr.arrays import Array, make_batch_slices
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.jit import compile_kernel
from neurodr.solvers.linalg import MAX_DENSE_SIZE, invert_positive
from neurodr.solvers.smoothing import STD_FLOOR, HeatKernel
from neurodr.solvers.sparse_products import LANE_COUNT
from neurodr.solvers.view import View

FWHM = 12.0  # mm
_MIN_RESELS = 50  # so that smoothing does not average a whole small mask
MAX_SUPERVOXELS, MAX_VALUES = 2**15, 2**25


@dataclass(frozen=True)
class Supervoxels:
    """A supervoxel is one voxel or, on a fine grid or mesh, the mean of a few adjacent ones."""

    scales: Array  # (p,) one over each voxel's floored SD; 0 where it is constant
    labels: Array  # (p,) each voxel's supervoxel
    heat: HeatKernel  # on the supervoxels

    @classmethod
    def fit(cls, view: View, voxels: HeatKernel) -> Self:
        """Fit the scales to `view`, and coarsen the kernel `voxels` once for all folds."""
        scales = compute_inverse_stds(view, voxels)
        max_count = min(MAX_SUPERVOXELS, MAX_VALUES // min(view.scans.shape[0], MAX_DENSE_SIZE))
        coarse = view.scans.source.compute_once(
            "supervoxels", voxels, lambda: voxels.coarsen(max_count)
        )
        return cls(scales, *coarse)

    @cached_property
    def _sizes(self) -> Array:
        """(p,) the number of voxels in each voxel's supervoxel."""
        return np.bincount(self.labels)[self.labels]

    @cached_property
    def weights(self) -> Array:
        """(p,) each voxel's weight in its supervoxel."""
        return self.scales / self._sizes

    @cached_property
    def relative_stds(self) -> Array:
        """Each supervoxel's standard deviation, relative to the largest."""
        scales = np.bincount(self.labels, self.weights)
        stds = invert_positive(scales)
        return stds / stds.max()

    @cached_property
    def fwhm(self) -> float:
        """The smoothing width in mm: narrower in a small mask, and 0 without edges."""
        for width in FWHM / np.sqrt(2) ** np.arange(16):
            if self.heat.estimate_resel_count(width) >= _MIN_RESELS:
                return float(width) if len(self.heat.graph.edges) else 0.0
        return 0.0

    @cached_property
    def multiscale_offset(self) -> float:
        """How much higher the largest |z| of noise is expected to be without smoothing."""
        sharp, smooth = np.sqrt(
            2 * np.log([self.heat.n_nodes, self.heat.estimate_resel_count(self.fwhm)])
        )
        return float(sharp - smooth)

    def sample_evenly(self, max_count: int) -> Array:
        """Return the indices of at most `max_count` evenly spaced supervoxels."""
        return np.arange(0, self.heat.n_nodes, -(-self.heat.n_nodes // max_count))

    def average_voxels(self, maps: Array, weights: Array | float = 1.0) -> Array:
        """Return the (k, m) means of the (k, p) `maps` times `weights` within each supervoxel."""
        if self.heat.n_nodes == len(self.labels):
            return maps * np.asarray(weights, maps.dtype)
        factors = (weights / self._sizes).astype(maps.dtype)
        return _pool_voxels(maps, factors, self.labels.astype(np.uint32), self.heat.n_nodes)

    def read_scans(self, view: View, transform: Callable[[Array], Array] = np.asarray) -> Array:
        """Return `transform` of the pooled rows of `view`, applied in batches of rows.

        The scans are centred, but keep the covariates' effects: a nonlinear function of adjusted
        scans would depend on the covariates themselves.
        """

        def read_batch(rows: slice) -> Array:
            block = view.scans.read_block(view.rows[rows], slice(None))
            block -= view.offsets[0].astype(block.dtype)
            return transform(self.average_voxels(block, self.scales))

        batches = make_batch_slices(view.shape[0], LANE_COUNT)
        return np.vstack(list(map_in_threads(read_batch, batches)))


def compute_inverse_stds(view: View, heat: HeatKernel) -> Array:
    """Return (p,) factors that standardise `view`, with a floor; 0 for a constant column."""
    stds = compute_standard_deviations(view)
    floors = STD_FLOOR * heat.compute_structure_means(stds)
    return np.divide(1, stds + floors, out=np.zeros_like(stds), where=stds > 0)


def compute_standard_deviations(view: View) -> Array:
    """Return the (p,) standard deviations of `view`; exactly 0 where only rounding remains."""
    stds = np.sqrt(view.compute_sums_of_squares() / view.shape[0])
    return stds * (stds > 10 * np.finfo(view.dtype).eps * np.abs(view.offsets[0]))


@compile_kernel
def _pool_voxels(block: Array, weights: Array, labels: Array, supervoxel_count: int) -> Array:
    pooled = np.zeros((len(block), supervoxel_count), block.dtype)
    for row in range(len(block)):
        for voxel in range(len(labels)):
            pooled[row, labels[voxel]] += weights[voxel] * block[row, voxel]
    return pooled
