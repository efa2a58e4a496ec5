"""Threshold-free cluster enhancement (Smith and Nichols, 2009) on any graph, integrated exactly.

A feature's score is the integral, over heights h from zero to its own, of h² times a power of the
extent of its cluster at h. Clusters change only at the map's own values, so the integral is a sum
along their merge tree.
"""

from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.graph import Graph
from neurodr.solvers.jit import compile_kernel
from neurodr.spaces.base import Space


@dataclass(frozen=True)
class TFCE:
    edges: Array  # (m, 2) without edges, scores are monotonic in |value|
    sizes: Array  # (p,) extents, relative to each measure's mean
    extent_power: float

    @classmethod
    def from_space(cls, space: Space, graph: Graph | None = None) -> TFCE:
        """Use the edges of `graph`, and the standard E: 1 if `space` has a surface, else 0.5."""
        sizes = np.array(space.sizes, np.float32)
        for block in space.blocks.values():
            sizes[block] /= sizes[block].mean(dtype=float)
        return cls((graph or space.graph).edges, sizes, 1.0 if "area_mm2" in space.extents else 0.5)

    def __call__(self, values: Array) -> Array:
        """Return the (p,) unsigned scores of `values`. Each sign forms its own clusters."""
        heights = np.abs(values, dtype=np.float32)
        # Positive floats sort as their bits do, and sorting packed pairs is faster than argsort.
        keys = heights.view(np.uint32).astype(np.uint64) << 32
        keys |= np.arange(len(keys), dtype=np.uint64)
        keys.sort()
        order = keys[::-1].astype(np.uint32)
        edge_keys = _pack_edges(order, values < 0, self.edges)
        edge_keys.sort()
        parents, extents = _merge_clusters(edge_keys, self.sizes[order])
        return _integrate_scores(order, heights, parents, extents**self.extent_power)


@compile_kernel
def _pack_edges(order: Array, negative: Array, edges: Array) -> Array:
    """Pack each same-sign edge as its two ranks in `order`, the larger rank in the high bits."""
    ranks = np.empty(len(order), np.uint32)
    for rank in range(len(order)):
        ranks[order[rank]] = rank
    edge_keys, count = np.empty(len(edges), np.int64), 0
    for edge in range(len(edges)):
        i, j = edges[edge, 0], edges[edge, 1]
        edge_keys[count] = np.int64(max(ranks[i], ranks[j])) << 32 | min(ranks[i], ranks[j])
        count += negative[i] == negative[j]
    return edge_keys[:count]


@compile_kernel
def _merge_clusters(edge_keys: Array, sizes: Array) -> tuple[Array, Array]:
    """Merge clusters by union-find along the sorted `edge_keys`, given `sizes` by rank.

    Returns, for each rank, the next rank that extends its cluster (p if none), and the extent.
    """
    p = len(sizes)
    parents, extents = np.full(p, p, np.uint32), sizes.astype(np.float64)
    roots, latest = np.arange(p, dtype=np.uint32), np.arange(p, dtype=np.uint32)
    for edge_key in edge_keys:
        rank = np.uint32(edge_key >> 32)
        root, other = roots[rank], roots[np.uint32(edge_key)]
        while roots[other] != other:
            roots[other] = roots[roots[other]]
            other = roots[other]
        if other != root:
            parents[latest[other]] = rank
            extents[rank] += extents[latest[other]]
            # A cluster's root is its peak, since the older cluster is usually the larger.
            peak = min(root, other)
            roots[root] = roots[other] = roots[rank] = peak
            latest[peak] = rank
    return parents, extents


@compile_kernel
def _integrate_scores(order: Array, heights: Array, parents: Array, supports: Array) -> Array:
    """Sum `supports` × Δh³ / 3 from the root of the merge tree `parents` to each feature."""
    p = len(order)
    cubes, sums, scores = np.zeros(p + 1), np.zeros(p + 1), np.empty(p, np.float32)
    for rank in range(p - 1, -1, -1):
        parent = parents[rank]
        cubes[rank] = np.float64(heights[order[rank]]) ** 3 / 3
        sums[rank] = sums[parent] + supports[rank] * (cubes[rank] - cubes[parent])
        scores[order[rank]] = sums[rank]
    return scores
