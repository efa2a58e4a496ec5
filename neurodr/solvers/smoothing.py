"""Gaussian smoothing on any graph, and the coarsening of a graph into supervoxels."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import ive

from neurodr.arrays import Array
from neurodr.solvers.graph import UNIT_LENGTH_MM, Graph
from neurodr.solvers.jit import compile_kernel
from neurodr.solvers.sparse_products import sum_chebyshev_series

STD_FLOOR = 0.1  # of the mean SD, added so that a nearly constant voxel is not amplified
_TRUNCATION = 1e-4  # the smallest term of the Chebyshev series
_PROBE_COUNT, _PROBE_FWHM = 16, 16.0


class HeatKernel:
    """exp(-t L) for a graph's Laplacian L: a Gaussian filter that keeps inside the mask.

    It is symmetric and leaves a constant as it is. Its Chebyshev series needs a number of terms
    that grows with the width, where steps of diffusion would grow with its square.
    """

    def __init__(self, graph: Graph, n_nodes: int) -> None:
        self.graph, self.n_nodes = graph, n_nodes
        conductances = (graph.weights.astype(float) / UNIT_LENGTH_MM) ** 2
        upper = sparse.csr_array((conductances, tuple(graph.edges.T)), (n_nodes, n_nodes))
        self.adjacency = (upper + upper.T).tocsr()
        self._degrees = self.adjacency.sum(axis=1)
        self._resel_counts: dict[float, float] = {}

    @cached_property
    def _walk(self) -> sparse.csr_array:
        """I - L / (largest degree), whose eigenvalues lie in [-1, 1]."""
        max_degree = self._degrees.max()
        return (
            sparse.diags_array(1 - self._degrees / max_degree) + self.adjacency / max_degree
        ).tocsr()

    def smooth(self, maps: Array, fwhm: float) -> Array:
        """Smooth one (p,) map or (k, p) `maps` with a kernel of `fwhm` mm."""
        if not fwhm or not len(self.graph.edges):
            return maps
        return diffuse(maps, self._walk, self._degrees.max(), fwhm)

    def estimate_resel_count(self, fwhm: float) -> float:
        """Estimate the trace of the filter at `fwhm`, which is about the number of resels."""
        if fwhm not in self._resel_counts:
            probes = self._draw_probes()
            total = np.sum(probes * self.smooth(probes, fwhm), dtype=float)
            self._resel_counts[fwhm] = float(total / _PROBE_COUNT)
        return self._resel_counts[fwhm]

    def _draw_probes(self) -> Array:
        signs = np.array([-1, 1], np.float32)
        return np.random.default_rng(0).choice(signs, (_PROBE_COUNT, self.n_nodes))

    def label_clusters(self, inside: Array) -> Array:
        """Label the connected components of the (p,) mask `inside` from 1; 0 is outside."""
        nodes, labels = np.flatnonzero(inside), np.zeros(self.n_nodes, np.intp)
        labels[nodes] = 1 + connected_components(self.adjacency[nodes][:, nodes], directed=False)[1]
        return labels

    @cached_property
    def structure_labels(self) -> Array:
        """(p,) the index of each node's connected component."""
        return connected_components(self.adjacency, directed=False)[1]

    def compute_structure_means(self, values: Array) -> Array:
        """Return the (p,) mean of `values` over each node's connected component."""
        labels = self.structure_labels
        return (np.bincount(labels, values) / np.bincount(labels))[labels]

    def compute_roughness(self, values: Array) -> float:
        """Return the Rayleigh quotient of L at the (p,) `values`."""
        return float(
            values @ (self._degrees * values - self.adjacency @ values) / (values @ values)
        )

    def coarsen(self, max_nodes: int) -> tuple[Array, HeatKernel]:
        """Return each node's supervoxel, and the kernel on about `max_nodes` of them.

        Neighbours are paired along their heaviest edges (Karypis and Kumar 1998). Edges are then
        scaled to preserve the roughness of a smooth map, so that widths in mm stay valid.
        """
        labels, links = np.arange(self.n_nodes), self.adjacency
        while np.count_nonzero(np.diff(links.indptr)) > max_nodes:
            pairs = _match_neighbours(links.indptr, links.indices, links.data)
            labels, merge = pairs[labels], build_membership_matrix(pairs)
            upper = sparse.triu(merge @ links @ merge.T, 1)
            links = (upper + upper.T).tocsr()
        if links is self.adjacency:
            return labels, self
        edges = np.column_stack([upper.row, upper.col]).astype(np.uint32)
        weights, count = UNIT_LENGTH_MM * np.sqrt(upper.data), links.shape[0]
        noise = np.random.default_rng(0).standard_normal(self.n_nodes).astype(np.float32)
        probe = self.smooth(noise, _PROBE_FWHM).astype(float)
        probe[self._degrees == 0] = 0
        pooled = np.bincount(labels, probe) / np.bincount(labels)
        coarse = HeatKernel(Graph(edges, weights), count).compute_roughness(pooled)
        weights *= np.sqrt(self.compute_roughness(probe) / (coarse or 1.0))
        return labels, HeatKernel(Graph(edges, weights.astype(np.float32)), count)


def diffuse(maps: Array, walk: sparse.csr_array, radius: float, fwhm: float) -> Array:
    """Smooth `maps` to `fwhm` by a Laplacian L in mm⁻², given `walk` = I - L / `radius`."""
    rate = fwhm**2 / (16 * np.log(2)) * radius
    series = 2 * ive(np.arange(10 + 5 * np.sqrt(rate)), rate)
    series[0] /= 2
    series = series[: max(2, np.sum(series > _TRUNCATION))]
    smoothed = sum_chebyshev_series(walk, series / series.sum(), np.atleast_2d(maps))
    return smoothed.reshape(maps.shape)


def build_membership_matrix(labels: Array) -> sparse.csr_array:
    """Return the sparse (groups, items) indicator matrix of `labels`, which count from 0."""
    return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))


@compile_kernel
def _match_neighbours(starts: Array, columns: Array, weights: Array) -> Array:
    """Label pairs of neighbours from 0. A node with no free neighbour joins the closest's pair."""
    pairs, count = np.full(len(starts) - 1, -1), 0
    for node in range(len(pairs)):
        if pairs[node] >= 0:
            continue
        best, best_rank = node, (False, 0.0)
        for entry in range(starts[node], starts[node + 1]):
            rank = (pairs[columns[entry]] < 0, weights[entry])
            if rank > best_rank:
                best, best_rank = columns[entry], rank
        if pairs[best] < 0:
            pairs[best] = count
            count += 1
        pairs[node] = pairs[best]
    return pairs
