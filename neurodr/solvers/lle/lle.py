"""Locally linear embedding (Roweis and Saul), from inner products alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, splu

from neurodr.arrays import Array
from neurodr.solvers.linalg import compute_peak_signs
from neurodr.solvers.lle.neighbors import (
    Neighbourhood,
    Products,
    compute_local_products,
    compute_pairwise_distances,
    select_nearest,
)

_BATCH_VALUES = 2**17
_MAX_DENSE_SCANS, _DENSE_SCANS_PER_VECTOR = 500, 40
_LANCZOS_RESTARTS = 60
_LANCZOS_VECTORS = 40
_MIN_LANCZOS_EIGENVALUE = 1e-4
_MAX_BANDWIDTH_FRACTION = 1 / 8  # of the scans
_SHIFT = 1e-12  # makes the cost matrix positive definite without changing eigenvectors


def compute_barycentric_weights(
    links: csr_array,
    gram: Products,
    regs: Sequence[float] | Array,
    new_scans: NewScans | None = None,
) -> list[csr_array]:
    """Compute (m, n) reconstruction weights on `links`, one matrix per value of `regs`.

    The weights solve (G + reg·trace(G)·I) w = 1 and are normalised to sum to 1, where G is the
    Gram matrix of a scan's differences from its neighbours. The m rows are `new_scans`, or the n
    training scans of `gram` if that is None.
    """
    products, norms = (
        (new_scans.products, new_scans.norms) if new_scans else (gram, gram.diagonal())
    )
    counts, values = np.diff(links.indptr), np.empty((len(regs), links.nnz))
    for count in np.unique(counts):
        matching_rows = np.flatnonzero(counts == count)
        for rows in np.array_split(
            matching_rows,
            min(len(matching_rows), 1 + len(matching_rows) * count**2 // _BATCH_VALUES),
        ):
            entries = links.indptr[rows, None] + np.arange(count)
            neighbors = links.indices[entries]
            neighbor_products = products[rows[:, None], neighbors]
            local_gram = compute_local_products(gram, neighbors) + norms[rows, None, None]
            local_gram -= neighbor_products[:, None] + neighbor_products[:, :, None]
            trace = np.trace(local_gram, axis1=1, axis2=2)[:, None, None]
            # A zero trace (coincident neighbours) gives equal weights.
            local_gram /= np.where(trace > 0, trace, np.inf)
            for reg_weights, reg in zip(values, regs, strict=True):
                solved = np.linalg.solve(
                    local_gram + reg * np.eye(count), np.ones((len(rows), count, 1))
                )
                reg_weights[entries] = solved[..., 0] / solved.sum(axis=1)
    return [
        csr_array((reg_weights, links.indices, links.indptr), links.shape) for reg_weights in values
    ]


@dataclass(frozen=True)
class NewScans:
    """Inner products of m new scans with n training scans."""

    products: Array  # (m, n)
    norms: Array  # (m,) squared
    gram: Products  # of the training scans
    eps: float  # the precision of the products

    def compute_weights(self, rule: Neighbourhood) -> csr_array:
        """Compute (m, n) weights; a copy of a training scan gets weight 1 on that scan."""
        distances = self._compute_distances()
        counts = np.where(distances.min(axis=1) == 0, 1, rule.count_neighbors(distances))
        return compute_barycentric_weights(
            select_nearest(distances, counts), self.gram, [rule.reg], self
        )[0]

    def compute_wide_weights(self, count: int, regs: Sequence[float] | Array) -> list[csr_array]:
        """Compute (m, n) weights on the `count` nearest training scans, per value of `regs`."""
        links = select_nearest(self._compute_distances(), np.full(len(self.norms), count))
        return compute_barycentric_weights(links, self.gram, regs, self)

    def _compute_distances(self) -> Array:
        return compute_pairwise_distances(self.products, self.norms, self.gram.diagonal(), self.eps)


def compute_embedding(weights: csr_array, n_components: int, seed: int) -> Array:
    """Compute the (n, n_components) LLE coordinates: centred, uncorrelated, unit variance."""
    n = weights.shape[0]
    residual = eye_array(n, format="csr") - weights
    if n <= max(_MAX_DENSE_SCANS, _DENSE_SCANS_PER_VECTOR * n_components):
        cost = (residual.T @ residual).toarray()
        # Shift the constant eigenvector from eigenvalue 0 to the top of the spectrum.
        constant_shift = np.abs(cost).sum(axis=1).max() * 2 / n
        vectors = eigh(cost + constant_shift, subset_by_index=(0, n_components - 1))[1]
    else:
        vectors = _compute_sparse_eigenvectors(residual, n_components, seed)
    return vectors * compute_peak_signs(vectors.T) * np.sqrt(n)


def _compute_sparse_eigenvectors(residual: csr_array, count: int, seed: int) -> Array:
    """Compute the `count` centred eigenvectors of residual' residual with least eigenvalue.

    Noisy scans give a wide-band graph with eigenvalues well above zero, which suits Lanczos
    iteration. A clean manifold gives the reverse, and is solved by shift-invert with sparse LU.
    """
    n = residual.shape[0]
    start = np.random.default_rng(seed).standard_normal(n)
    transposed = residual.T.tocsr()
    if _compute_bandwidth(residual) > _MAX_BANDWIDTH_FRACTION * n:
        deflated_cost = LinearOperator(
            (n, n), lambda v: transposed @ (residual @ v) + 2 * v.mean(), dtype=float
        )
        size = min(n, 2 * count + _LANCZOS_VECTORS)
        with suppress(ArpackNoConvergence):
            values, vectors = eigsh(
                deflated_cost,
                count,
                which="SA",
                v0=start,
                ncv=size,
                maxiter=_LANCZOS_RESTARTS,
                tol=1e-10,
            )
            if values[0] > _MIN_LANCZOS_EIGENVALUE:
                return vectors
    cost = (transposed @ residual + _SHIFT * eye_array(n)).tocsc()
    factors = splu(cost, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def apply_inverse(vector: Array) -> Array:
        solution = factors.solve(vector - vector.mean())
        return solution - solution.mean()

    return eigsh(LinearOperator((n, n), apply_inverse, dtype=float), count, v0=start)[1][:, ::-1]


def _compute_bandwidth(matrix: csr_array) -> int:
    """Return the bandwidth after Cuthill-McKee ordering, which bounds the LU fill-in."""
    rank = np.argsort(reverse_cuthill_mckee(matrix))
    rows, columns = matrix.nonzero()
    return int(np.abs(rank[rows] - rank[columns]).max())
