"""The neighbourhood of voxels or vertices, as a weighted edge list."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.jit import compile_kernel

# An edge of this length has weight 1. Weights fall as 1 / length, so that a penalty measures
# a gradient in mm and means the same at every voxel size.
UNIT_LENGTH_MM = 2.0


@dataclass(frozen=True, eq=False)
class Graph:
    edges: Array  # (m, 2) uint32 columns of the matrix
    weights: Array  # (m,) float32

    @classmethod
    @cache  # One instance, since work that depends on a graph is cached by its identity.
    def create_empty(cls) -> Graph:
        return cls(np.empty((0, 2), np.uint32), np.empty(0, np.float32))

    @classmethod
    def from_grid(cls, mask: Array, voxel_sizes: Sequence[float] | None = None) -> Graph:
        """Connect the voxels of `volume[mask]` that share a face. `voxel_sizes` are in mm."""
        column = np.full(mask.shape, -1, np.int32)
        column[mask] = np.arange(mask.sum())
        edges, weights = [], []
        for axis in range(mask.ndim):
            weight = 1.0 if voxel_sizes is None else UNIT_LENGTH_MM / voxel_sizes[axis]
            # Even planes, then odd ones: successive edges share no voxel, so updates overlap.
            for first in (0, 1):
                planes = np.arange(first, mask.shape[axis] - 1, 2)
                low, high = column.take(planes, axis), column.take(planes + 1, axis)
                inside = (low >= 0) & (high >= 0)
                edges.append(np.column_stack([low[inside], high[inside]]))
                weights.append(np.full(inside.sum(), weight, np.float32))
        return cls(np.vstack(edges).astype(np.uint32), np.concatenate(weights))

    def select_incident_edges(self, voxels: Array) -> Graph:
        """Return the edges with an end among `voxels`, which are (p,) booleans."""
        if not len(self.edges):
            return self
        return Graph(*_select_incident_edges(self.edges, self.weights, voxels))


@compile_kernel
def _select_incident_edges(edges: Array, weights: Array, voxels: Array) -> tuple[Array, Array]:
    kept_edges, kept_weights, count = np.empty_like(edges), np.empty_like(weights), 0
    for edge in range(len(edges)):
        i, j = edges[edge, 0], edges[edge, 1]
        kept_edges[count, 0], kept_edges[count, 1], kept_weights[count] = i, j, weights[edge]
        count += voxels[i] | voxels[j]
    return kept_edges[:count].copy(), kept_weights[:count].copy()
