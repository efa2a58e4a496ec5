"""The Lanczos process, which solves for all ridge penalties from matrix products alone."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh_tridiagonal

from neurodr.arrays import Array

_BREAKDOWN = 1e-6  # a new direction this much shorter than its product is rounding


class Lanczos:
    """k separate recurrences that share each product, and so each pass over the scans.

    `product` maps (n, k) to (n, k), by a positive semi-definite A that may differ by column.
    A Krylov space is the same for A + shift I whatever the shift, so one run serves all
    (Frommer and Maass 1999). The bases take 4 n k bytes a step.
    """

    def __init__(self, product: Callable[[Array], Array], starts: Array) -> None:
        self._product = product
        self._norms = np.linalg.norm(starts, axis=0)
        self._bases = [(starts / np.where(self._norms > 0, self._norms, 1)).T.astype(np.float32)]
        self._diagonal: list[Array] = []
        self._below: list[Array] = []

    @property
    def step_count(self) -> int:
        return len(self._diagonal)

    def extend_basis(self) -> None:
        """Add one vector to each of the k bases, at the cost of one call of `product`."""
        current_vectors = self._bases[-1]
        next_vectors = np.array(self._product(current_vectors.T.astype(float)).T, order="C")
        length = np.linalg.norm(next_vectors, axis=1)
        self._diagonal.append(np.einsum("kn,kn->k", current_vectors, next_vectors))
        # Against every earlier direction: otherwise the largest eigenvalues keep coming back.
        for basis in reversed(self._bases):
            next_vectors -= np.einsum("kn,kn->k", basis, next_vectors)[:, None] * basis
        norms = np.linalg.norm(next_vectors, axis=1)
        is_active = norms > _BREAKDOWN * length
        self._below.append(norms * is_active)
        self._bases.append(
            (next_vectors / np.where(is_active, norms, np.inf)[:, None]).astype(np.float32)
        )

    def _compute_ritz_pairs(self) -> tuple[Array, Array]:
        """Return the (k, steps) Ritz values and their (k, steps, steps) vectors."""
        pairs = zip(np.transpose(self._diagonal), np.transpose(self._below), strict=True)
        values, vectors = zip(*(eigh_tridiagonal(d, e[:-1]) for d, e in pairs), strict=True)
        return np.maximum(values, 0), np.array(vectors)

    def compute_coordinates(self, shifts: Array) -> Array:
        """Return (A + shift I)⁻¹ starts in the Lanczos basis, as (steps, k, len(`shifts`))."""
        values, vectors = self._compute_ritz_pairs()
        coordinates = (self._norms[:, None] * vectors[:, 0])[..., None] / (
            values[..., None] + shifts
        )
        return (vectors @ coordinates).swapaxes(0, 1)

    def solve(self, shift: float) -> Array:
        """Return the (n, k) solutions (A + `shift` I)⁻¹ starts."""
        bases = np.stack(self._bases[: self.step_count], axis=1)
        [weights] = self.compute_coordinates(np.array([shift])).T.astype(np.float32)
        return (weights[:, None] @ bases)[:, 0].T.astype(float)

    def compute_residuals(self, shifts: Array) -> Array:
        """Return the largest relative residual of `solve` at each of `shifts`."""
        last = self.compute_coordinates(shifts)[-1].T
        return np.max(np.abs(last) * self._below[-1] / np.maximum(self._norms, 1e-300), axis=1)
