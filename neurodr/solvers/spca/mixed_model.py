"""A linear mixed model with one random effect: y ~ N(design, σ² Σ), Σ = I + h K, K = F F'."""

from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from neurodr.arrays import Array
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.linalg import residualize_on_basis
from neurodr.solvers.view import split_columns

VARIANCE_RATIOS = np.logspace(-3, 3, 31)  # candidates for h, with K scaled to unit mean eigenvalue
_NEGLIGIBLE_VARIANCE = 1e-3  # beside the noise's


class MixedModel:
    """The eigendecomposition of K, from which the likelihood of any h follows.

    Parameters
    ----------
    columns : ndarray of shape (k, m)
        The features F whose weights are random. With m = 0 there is no random effect.
    design : ndarray of shape (k, q)
        The fixed effects, with orthonormal columns.
    weights : ndarray of shape (m,), default=None
        Factors of the columns.
    """

    def __init__(self, columns: Array, design: Array, weights: Array | None = None) -> None:
        self._design, self.rank = design, len(design) - design.shape[1]
        if columns.shape[1] < len(columns):
            columns = residualize_on_basis(design, columns) * (1 if weights is None else weights)
            values, vectors = np.linalg.eigh(columns.T @ columns)
            is_nonzero = values > 1e-10 * values.max(initial=0)
            values = values[is_nonzero]
            self._vectors = columns @ vectors[:, is_nonzero] / np.sqrt(values)
        else:
            gram = residualize_on_basis(design, _compute_kernel(columns, weights))
            gram = residualize_on_basis(design, gram.T)
            # The design's directions sort first, so that the others span all that it leaves.
            values, vectors = np.linalg.eigh(gram - (gram.trace() or 1) * design @ design.T)
            values, self._vectors = values[design.shape[1] :].clip(0), vectors[:, design.shape[1] :]
        self._variances = 1 + np.outer(VARIANCE_RATIOS, values * self.rank / (values.sum() or 1))

    def square_kernel(self, max_variance_ratio: float) -> Self:
        """Return the model with Σ = I + (h K)², for h up to `max_variance_ratio`.

        It keeps only the eigenvectors of this model that matter there, which are few.
        """
        squared, variances = copy(self), (self._variances - 1) ** 2
        is_kept = variances[_find_ratio_index(max_variance_ratio)] > _NEGLIGIBLE_VARIANCE
        squared._vectors, squared._variances = self._vectors[:, is_kept], 1 + variances[:, is_kept]
        return squared

    def maximize_likelihood(self, outcome: Array) -> tuple[float, float]:
        """Return the maximum restricted log-likelihood of the (k,) `outcome`, and its h."""
        coordinates = outcome @ self._vectors
        remainder = residualize_on_basis(self._design, outcome) - self._vectors @ coordinates
        squares = np.sum(coordinates**2 / self._variances, axis=1) + remainder @ remainder
        deviances = np.log(self._variances).sum(axis=1) + self.rank * np.log(squares + 1e-300)
        return -deviances.min() / 2, float(VARIANCE_RATIOS[deviances.argmin()])

    def whiten_outcome(self, outcome: Array, variance_ratio: float) -> Whitening:
        """Whiten the (k,) `outcome` at the entry of `VARIANCE_RATIOS` nearest `variance_ratio`."""
        index = _find_ratio_index(variance_ratio)
        residuals = self.apply_whitening(outcome, index)
        residuals *= np.sqrt(self.rank) / (np.linalg.norm(residuals) or np.inf)
        return Whitening(self, index, residuals)

    def apply_whitening(self, values: Array, ratio_index: int) -> Array:
        """Multiply (k,) or (d, k) `values` by Σ^(-1/2), and project out the design."""
        shrinkage = 1 - 1 / np.sqrt(self._variances[ratio_index])
        removed = values @ self._vectors * shrinkage @ self._vectors.T
        return residualize_on_basis(self._design, values.T).T - removed

    def compute_squared_norms(self, columns: Array) -> Array:
        """Return F' Σ⁻¹ F of the (k, m) `columns`, with a row for each of `VARIANCE_RATIOS`.

        It is 0 for a column that the design explains.
        """
        basis = np.hstack([self._design, self._vectors]).astype(columns.dtype)
        precisions, term_count = (1 / self._variances).astype(columns.dtype), self._design.shape[1]

        def compute_block(block: slice) -> Array:
            coordinates = basis.T @ columns[:, block]
            remainder_squares = 0
            if basis.shape[1] < len(basis):
                remainder = np.dot(basis, coordinates)
                remainder -= columns[:, block]
                remainder_squares = np.einsum("km,km->m", remainder, remainder)
            coordinates *= coordinates
            squares = precisions @ coordinates[term_count:] + remainder_squares
            squares[:, squares[0] <= 1e-10 * coordinates[:term_count].sum(axis=0)] = 0
            return squares

        return np.hstack(list(map_in_threads(compute_block, split_columns(*columns.shape))))


def _compute_kernel(columns: Array, weights: Array | None) -> Array:
    """Return F F' for F = `columns` times the (m,) `weights`, which is never formed whole."""

    def compute_block(block: slice) -> Array:
        values = columns[:, block]
        values = values if weights is None else values * weights[block].astype(values.dtype)
        return values @ values.T

    blocks = map_in_threads(compute_block, split_columns(*columns.shape))
    return sum(blocks, np.zeros((len(columns),) * 2))


def _find_ratio_index(variance_ratio: float) -> int:
    return int(np.abs(np.log(VARIANCE_RATIOS / variance_ratio)).argmin())


@dataclass(frozen=True)
class Whitening:
    """An outcome y under the covariance Σ of `model` at one variance ratio."""

    model: MixedModel
    ratio_index: int  # in VARIANCE_RATIOS
    residuals: Array  # (k,) Σ^(-1/2) y, at unit variance

    @property
    def variance_ratio(self) -> float:
        return float(VARIANCE_RATIOS[self.ratio_index])

    @property
    def weights(self) -> Array:
        """(k,) Σ⁻¹ y, on the scale of `residuals`."""
        return self.transform(self.residuals)

    def transform(self, values: Array) -> Array:
        """Multiply (k,) or (d, k) `values` by Σ^(-1/2)."""
        return self.model.apply_whitening(values, self.ratio_index)
