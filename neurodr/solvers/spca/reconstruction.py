"""The loss of sparse PCA, and its exact step in A, in the space of scans alone.

With K = X X' and scores T, the best orthonormal A gives X A = K T (T' K T)^(-1/2).
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from neurodr.arrays import Array
from neurodr.solvers.glm import apply_inverse_link, compute_deviance
from neurodr.solvers.linalg import Gram, compute_inverse_root


class Reconstruction:
    """||X - T A'||², with A'A = I."""

    def __init__(self, gram: Gram) -> None:
        self.gram = gram

    def compute_targets(self, scores: Array) -> tuple[Array, float]:
        """Return the (n, r) targets X A for T = `scores`, and the loss minus that at T = 0."""
        products = self.gram @ scores
        targets = products @ compute_inverse_root(scores.T @ products)
        return targets, float(np.sum(scores * (scores - 2 * targets)))


class SupervisedReconstruction(Reconstruction):
    """||X - T A'||² + Σ λ3 loss(y, offset + T β), with A'A + λ3 β β' = I to pin the scale of β.

    The outcomes join X as further columns. A diagnosis or a missing value enters as the working
    response of a quadratic bound on its loss, renewed at each step, so the objective still falls.
    """

    def __init__(
        self, gram: Gram, values: Array, offsets: Array, binary: Array, weight: float
    ) -> None:
        """`values` and `offsets` are (n, t). Together the outcomes weigh `weight` times ||X||²."""
        super().__init__(gram)
        self._values, self._offsets, self._binary = values, offsets, binary
        # The logistic loss curves at most a quarter as much as squared error.
        self._slopes = np.where(binary, 4.0, 1.0)
        self._linear = np.zeros(values.shape)
        sizes = np.sum(self._compute_working_response() ** 2, axis=0)
        sizes[sizes == 0] = np.inf
        self._weights = weight * gram.trace() / len(binary) / sizes
        self._null = self._compute_outcome_loss()

    def build_joint_gram(self) -> Gram:
        """Return K + λ3 Y Y', whose principal components start the fit."""
        working = self._compute_working_response()
        weighted = working * self._weights
        if isinstance(self.gram, np.ndarray):
            return self.gram + weighted @ working.T

        def apply_gram(columns: Array) -> Array:
            return self.gram @ columns + weighted @ (working.T @ columns)

        return LinearOperator(self.gram.shape, apply_gram, matmat=apply_gram, dtype=float)

    def compute_targets(self, scores: Array) -> tuple[Array, float]:
        working = self._compute_working_response()
        cross_products = working.T @ scores
        images = self.gram @ scores
        products = images + (working * self._weights) @ cross_products
        root = compute_inverse_root(scores.T @ products)
        self._linear = scores @ (cross_products @ root).T
        squared_norm = np.sum(scores**2) - np.sum(self._weights * self._linear**2)
        misfit = squared_norm - 2 * np.sum(scores * (images @ root))
        return products @ root, float(misfit + self._compute_outcome_loss() - self._null)

    def _compute_working_response(self) -> Array:
        linear = self._offsets + self._linear
        expected = np.where(self._binary, apply_inverse_link(linear, True), linear)
        return self._linear + self._slopes * np.nan_to_num(self._values - expected)

    def _compute_outcome_loss(self) -> float:
        linear = self._offsets + self._linear
        losses = [
            np.nansum(compute_deviance(values, column, binary))
            for values, column, binary in zip(self._values.T, linear.T, self._binary, strict=True)
        ]
        return float(self._weights * self._slopes @ losses)
