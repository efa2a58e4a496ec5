"""Eigendecomposition of Gram matrices, and the normalisation and explained variance of maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from neurodr.arrays import Array

# Above this many scans nothing is decomposed whole, since that costs n³.
MAX_DENSE_SIZE = 2000
_OVERSAMPLING, _KRYLOV_BLOCKS = 20, 8
_KRYLOV_TOLERANCE = 1e-4  # the relative change of every eigenvalue at which blocks stop

# Inner products of scans: an array, or anything with its `shape`, `@` and `trace`.
Gram = Any


@runtime_checkable
class TallGram(Protocol):
    """F F', for an (n, p) factor of fewer columns than rows. It decomposes in n p², not n³."""

    def compute_column_products(self) -> Array:
        """Return the (p, p) matrix F' F."""

    def compute_scores(self, directions: Array) -> Array:
        """Return F times the (p, k) `directions`."""


@dataclass(frozen=True)
class FactoredGram:
    """A `TallGram` that holds its factor."""

    factor: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.factor), len(self.factor)

    def __matmul__(self, weights: Array) -> Array:
        return self.factor @ (self.factor.T @ weights)

    def trace(self) -> float:
        return float(np.vdot(self.factor, self.factor))

    def compute_column_products(self) -> Array:
        return self.factor.T @ self.factor

    def compute_scores(self, directions: Array) -> Array:
        return self.factor @ directions


def compute_leading_eigenpairs(gram: Gram, count: int) -> tuple[Array, Array]:
    """Return the `count` largest eigenvalues of `gram`, descending, and their (n, count) vectors.

    A `TallGram` gives at most p.
    """
    if isinstance(gram, TallGram):
        values, vectors = compute_leading_eigenpairs(gram.compute_column_products(), count)
        return values, normalize_rows(gram.compute_scores(vectors).T).T
    n = gram.shape[0]
    count = min(count, n)
    is_dense = n <= MAX_DENSE_SIZE or (count + _OVERSAMPLING) * _KRYLOV_BLOCKS > n
    if not is_dense:
        values, vectors = _compute_block_krylov_pairs(gram, count)
    elif not isinstance(gram, np.ndarray):
        return compute_leading_eigenpairs(gram @ np.eye(n), count)
    else:  # SciPy could compute fewer pairs, but holds the GIL.
        values, vectors = np.linalg.eigh(gram)
    return np.maximum(values[::-1][:count], 0), np.ascontiguousarray(vectors[:, ::-1][:, :count])


def _compute_block_krylov_pairs(gram: Gram, count: int) -> tuple[Array, Array]:
    """Return `count` Ritz pairs of `gram`, ascending, by block Krylov (Musco and Musco 2015)."""
    n, width, previous = gram.shape[0], count + _OVERSAMPLING, np.zeros(count)
    basis = np.empty((n, _KRYLOV_BLOCKS * width), order="F")
    projected = np.zeros((basis.shape[1],) * 2)
    block = np.random.default_rng(0).standard_normal((n, width))
    for start in range(0, basis.shape[1], width):
        end = start + width
        # Householder's QR stays orthogonal where low rank leaves a new block only rounding.
        block = np.linalg.qr(np.hstack([basis[:, :start], block]))[0][:, start:]
        basis[:, start:end] = block
        block = gram @ block
        projected[start:end, :end] = block.T @ basis[:, :end]
        values, vectors = np.linalg.eigh(projected[:end, :end])
        if np.allclose(values[-count:], previous, _KRYLOV_TOLERANCE, 1e-10 * values[-1]):
            break
        previous = values[-count:]
    return values[-count:], basis[:, :end] @ vectors[:, -count:]


def is_above_rounding(eigenvalues: Array, dtype: Any) -> Array:
    """Mark the descending `eigenvalues` of a Gram matrix that are nonzero at precision `dtype`."""
    return eigenvalues > 100 * np.finfo(dtype).eps * eigenvalues[0]


def normalize_rows(maps: Array) -> Array:
    """Scale each row of the (k, p) `maps` to unit norm. A zero row stays zero."""
    norms = np.linalg.norm(maps, axis=1, keepdims=True)
    return maps / np.where(norms > 0, norms, 1)


def invert_positive(values: Array) -> Array:
    """Return 1 / `values` where they are positive, and 0 elsewhere."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def compute_inverse_root(products: Array, tolerance: float = 1e-14) -> Array:
    """Return the pseudo-inverse square root of the symmetric `products`.

    Eigenvalues below `tolerance` times the largest count as zero.
    """
    values, vectors = np.linalg.eigh(products)
    is_nonzero = values > tolerance * values.max(initial=0)
    return vectors[:, is_nonzero] / np.sqrt(values[is_nonzero]) @ vectors[:, is_nonzero].T


def compute_peak_signs(maps: Array) -> Array:
    """Return the (k,) signs that make the largest absolute value of each of `maps` positive."""
    return np.where(maps.max(axis=1) >= -maps.min(axis=1), 1, -1).astype(maps.dtype)


def compute_adjusted_variance(scores: Array, total: float) -> Array:
    """Return each score's fraction of `total`, adjusted for earlier scores (Zou et al. 2006).

    The (n, r) `scores` are those of unit-norm maps on centred scans with sum of squares `total`.
    """
    fractions = np.zeros(scores.shape[1])
    residuals = scores.astype(float)
    for index, column in enumerate(residuals.T):
        square = column @ column
        # Unlike QR, this gives an empty or redundant component no direction to take from others.
        if square > 1e-12 * total:
            fractions[index] = square / total
            residuals[:, index + 1 :] -= np.outer(
                column, column @ residuals[:, index + 1 :] / square
            )
    return fractions


def residualize(values: Array, design: Array) -> Array:
    """Return the least-squares residuals of (n,) or (n, k) `values` on the (n, q) `design`."""
    return values - design @ np.linalg.lstsq(design, values, rcond=1e-10)[0]


def regress_subsets(values: Array, subsets: Sequence[Array], design: Array) -> Array:
    """Return the (q, k) coefficients of each of k columns of `values` in its subset of rows."""
    pairs = zip(values.T, subsets, strict=True)
    return np.column_stack(
        [np.linalg.lstsq(design[rows], column[rows], rcond=1e-10)[0] for column, rows in pairs]
    )


def residualize_on_basis(basis: Array, values: Array) -> Array:
    """Return (n, ...) `values` minus their projection on the orthonormal (n, q) `basis`."""
    return values - basis @ (basis.T @ values)
