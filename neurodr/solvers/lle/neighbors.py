"""Nearest-neighbour graphs of scans, stored as sparse (m, n) boolean matrices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from neurodr.arrays import Array, make_batch_slices
from neurodr.errors import InputError

# Above this many dimensions a tree visits most points, and inner products are quicker.
MAX_TREE_DIMENSIONS = 10
# Scans this close to the last neighbour are tied with it. Taking them all keeps the graph
# independent of the order of the rows, and of rounding.
_TIE_FACTOR = 1 + 1e-9
# A link is a shortcut if its two scans share less than this fraction of the median number of
# neighbours, counted in neighbourhoods that are wider than the graph's by the factor below.
MIN_SHARED_FRACTION = 0.7
_SHARED_NEIGHBOUR_FACTOR = 3
_ROUNDING_STEPS = 16
_BATCH_VALUES = 2**16

# (n, n) inner products: an array, or `PointProducts`.
Products = Any
# Maps m row indices to the (m, n) supervised term that is added to their distances.
Separation = Callable[[Array], Array]


@dataclass(frozen=True)
class Neighbourhood:
    """Parameters that select a scan's neighbours and regularise their weights."""

    n_neighbors: int
    radius: float  # 0 selects by n_neighbors
    reg: float

    def count_neighbors(self, distances: Array) -> Array:
        """Return the neighbour count of each row of (m, n) `distances`, skipping infinities."""
        if self.radius:
            return np.maximum((distances <= self.radius).sum(axis=1), 1)
        return np.minimum(np.isfinite(distances).sum(axis=1), self.n_neighbors)


@dataclass(frozen=True)
class PointProducts:
    """Lazy Gram matrix of low-dimensional (n, d) points, evaluated on indexing."""

    points: Array

    def __getitem__(self, index: Any) -> Array:
        if isinstance(index, tuple):
            return np.einsum("...d,...d->...", *(self.points[rows] for rows in index))
        return self.points[index] @ self.points.T

    @cached_property
    def _norms(self) -> Array:
        return np.einsum("nd,nd->n", self.points, self.points)

    def diagonal(self) -> Array:
        return self._norms


def compute_local_products(gram: Products, neighbors: Array) -> Array:
    """Return the (m, k, k) Gram matrices of the (m, k) index sets `neighbors`."""
    if isinstance(gram, PointProducts):
        points = gram.points[neighbors]
        return points @ points.swapaxes(1, 2)
    return gram[neighbors[:, :, None], neighbors[:, None]]


@dataclass(frozen=True)
class DistinctScans:
    """The n distinct scans among N rows; duplicates would dominate each other's weights."""

    rows: Array  # (n,) row index of each distinct scan
    scan_indices: Array  # (N,) distinct-scan index of each row
    groups: Array  # (n,)
    gram: Products

    def __post_init__(self) -> None:
        if len(np.unique(self.groups)) < 2:
            raise InputError("An embedding needs scans that differ, from at least 2 subjects.")

    @classmethod
    def from_gram(cls, gram: Array, groups: Array, eps: float) -> DistinctScans:
        """Deduplicate scans from their (N, N) `gram`, computed with relative precision `eps`."""
        norms = gram.diagonal()
        batches = (
            compute_pairwise_distances(gram[rows], norms[rows], norms, eps)
            for rows in _iterate_row_batches(norms)
        )
        first = np.concatenate([(distances == 0).argmax(axis=1) for distances in batches])
        while (first != first[first]).any():  # Equality within rounding is not transitive.
            first = first[first]
        rows, scan_indices = np.unique(first, return_inverse=True)
        distinct = gram if len(rows) == len(gram) else gram[np.ix_(rows, rows)]
        return cls(rows, scan_indices, groups[rows], distinct)

    @classmethod
    def from_points(cls, points: Array, groups: Array) -> DistinctScans:
        """Deduplicate (N, d) `points` that are equal up to rounding."""
        resolution = np.sqrt(np.finfo(points.dtype).eps) * (points.std() or 1)
        _, first, duplicate_labels = np.unique(
            np.round(points / resolution), axis=0, return_index=True, return_inverse=True
        )
        rows, scan_indices = np.unique(first[duplicate_labels.ravel()], return_inverse=True)
        return cls(rows, scan_indices, groups[rows], PointProducts(points[rows].astype(float)))

    def compute_distances(self, rows: Array) -> Array:
        """Return (m, n) distances from `rows` to all scans; infinite within a group."""
        norms = self.gram.diagonal()
        squares = norms[rows, None] + norms - 2 * self.gram[rows]
        squares[self.groups[rows, None] == self.groups] = np.inf
        return np.sqrt(np.maximum(squares, 0))

    def compute_diameter(self) -> float:
        """Return the largest distance between scans of different groups."""
        batches = map(self.compute_distances, _iterate_row_batches(self.rows))
        return max(
            float(distances.max(where=np.isfinite(distances), initial=0)) for distances in batches
        )

    def compute_nearest_distances(self) -> Array:
        """Return the (n,) distances to the nearest scan of another group."""
        return np.concatenate(
            [self.compute_distances(rows).min(axis=1) for rows in _iterate_row_batches(self.rows)]
        )

    def find_neighbors(
        self, rule: Neighbourhood, separation: Separation | None = None
    ) -> csr_array:
        """Return the (n, n) graph. `separation` changes the ranking, not the neighbour count."""
        dimensions = self.gram.points.shape[1] if isinstance(self.gram, PointProducts) else np.inf
        if dimensions <= MAX_TREE_DIMENSIONS and not (rule.radius or separation):
            return self._query_tree(rule.n_neighbors)
        batches = []
        for rows in _iterate_row_batches(self.rows):
            distances = self.compute_distances(rows)
            ranked = distances + separation(rows) if separation else distances
            batches.append(select_nearest(ranked, rule.count_neighbors(distances)))
        return vstack(batches, format="csr")

    def _query_tree(self, count: int) -> csr_array:
        """Return the (n, n) graph of `count` nearest neighbours from a k-d tree."""
        points, n = self.gram.points, len(self.rows)
        tree, max_visits = KDTree(points), np.unique(self.groups, return_counts=True)[1].max()
        query_size = min(count + int(max_visits) + 1, n)
        while True:
            distances, columns = tree.query(points, query_size)
            furthest = distances[:, -1].copy()
            distances[self.groups[:, None] == self.groups[columns]] = np.inf
            counts = np.minimum(np.isfinite(distances).sum(axis=1), count)
            if query_size == n or (furthest > _compute_cutoff_distances(distances, counts)).all():
                break
            query_size = min(2 * query_size, n)  # Ties may extend beyond the query.
        rows, ranks = select_nearest(distances, counts).nonzero()
        return csr_array((np.ones(len(rows), bool), (rows, columns[rows, ranks])), (n, n))

    def remove_shortcuts(self, links: csr_array) -> csr_array:
        """Drop the `links` whose scans share few neighbours (Jarvis and Patrick 1973).

        Noise links a few scans from distant parts of a manifold, and a few such links fold the
        embedding. Every scan keeps at least its link with the most shared neighbours.
        """
        count = _SHARED_NEIGHBOUR_FACTOR * int(np.median(np.diff(links.indptr)))
        wide = self.find_neighbors(Neighbourhood(count, 0.0, 0.0))
        wide = wide + eye_array(len(self.rows), format="csr", dtype=np.float32)
        sources, targets = links.nonzero()
        shared = (wide @ wide.T)[sources, targets]
        row_maxima = np.maximum.reduceat(shared, links.indptr[:-1])
        kept = shared >= np.minimum(MIN_SHARED_FRACTION * np.median(shared), row_maxima[sources])
        return csr_array((kept[kept], (sources[kept], targets[kept])), links.shape)

    def connect_components(
        self, links: csr_array, separation: Separation | None = None
    ) -> csr_array:
        """Add shortest edges to `links` until only one closed component remains."""
        while len(components := find_closed_components(links)) > 1:
            members, bridges = np.concatenate(components), []
            for component in components:
                others = np.setdiff1d(members, component)
                distances = (
                    self.compute_distances(component) + (separation(component) if separation else 0)
                )[:, others]
                inside, outside = np.unravel_index(distances.argmin(), distances.shape)
                bridges.append((component[inside], others[outside]))
            ends = tuple(np.transpose(bridges))
            links = links + csr_array((np.ones(len(bridges), bool), ends), links.shape)
        return links


def _iterate_row_batches(scans: Array) -> Iterator[Array]:
    """Yield batches of row indices whose distances to all `scans` fit in the CPU cache."""
    rows = np.arange(len(scans))
    return (rows[batch] for batch in make_batch_slices(len(rows), 1 + _BATCH_VALUES // len(rows)))


def compute_pairwise_distances(
    products: Array, row_norms: Array, column_norms: Array, eps: float
) -> Array:
    """Return (m, n) distances from `products` and squared norms; 0 within rounding `eps`."""
    total = row_norms[:, None] + column_norms
    squares = total - 2 * products
    # The median norm bounds the rounding error of scans near the mean.
    squares[squares <= _ROUNDING_STEPS * eps * (total + np.median(column_norms))] = 0
    return np.sqrt(squares)


def select_nearest(distances: Array, counts: Array) -> csr_array:
    """Link each row of (m, n) `distances` to its `counts` nearest columns, with ties."""
    return csr_array(distances <= _compute_cutoff_distances(distances, counts)[:, None])


def _compute_cutoff_distances(distances: Array, counts: Array) -> Array:
    """Return each row's distance to its last neighbour, widened to include ties."""
    last = counts - 1
    ranked = np.partition(distances, np.unique(last), axis=1)
    return _TIE_FACTOR * ranked[np.arange(len(last)), last]


def find_closed_components(links: csr_array) -> list[Array]:
    """Return the indices of each strongly connected component with no outgoing edge.

    A constant reconstructs such a component exactly, so with two or more the first coordinate is
    only a component label, even if another scan has neighbours in both.
    """
    _, labels = connected_components(links, connection="strong")
    sources, targets = (labels[ends] for ends in links.nonzero())
    closed = np.setdiff1d(labels, sources[sources != targets])
    return [np.flatnonzero(labels == label) for label in closed]
