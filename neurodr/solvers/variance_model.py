"""Log-linear models of many columns' residual variances (Harvey 1976), with empirical Bayes.

    log Var(residual[i, j]) = intercept[j] + covariates[i] @ slopes[:, j]

One column's slopes are noisy, so they are shrunk towards the mean over columns by as much as their
spread allows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from neurodr.arrays import Array

_SCORING_ITERATIONS = 10


@dataclass(frozen=True)
class VariancePrior:
    """The distribution of the slopes over columns, on whitened covariates."""

    design: Array  # (n, q), the intercept first
    whitening: Array  # (q, d): `design @ whitening` has centred, uncorrelated, unit columns
    mean_slopes: Array  # (d,)
    reliabilities: Array  # (d,) the weight of a column's own estimate

    @classmethod
    def fit(cls, design: Array, squares: Array) -> Self:
        """Estimate the prior from the (n, m) squared residuals of a sample of columns."""
        whitening = np.linalg.pinv(np.linalg.qr(design, mode="r"))[:, 1:] * np.sqrt(len(design))
        covariates = design @ whitening
        squares = squares[:, squares.any(axis=0)]
        mean_slopes = np.zeros(covariates.shape[1])
        for _ in range(_SCORING_ITERATIONS):
            ratios = _normalize_squares(squares, covariates @ mean_slopes)
            steps = covariates.T @ ratios / len(ratios)
            mean_slopes += np.tanh(steps.mean(axis=1))  # Bounded, since scoring can overshoot.
        noise_variances = (covariates**2).T @ np.mean((ratios - 1) ** 2, axis=1) / len(ratios) ** 2
        reliabilities = 1 - noise_variances / np.maximum(steps.var(axis=1), noise_variances)
        return cls(design, whitening, mean_slopes, reliabilities)

    def fit_log_variances(self, squares: Array) -> Array:
        """Return (q, m) coefficients on `design` for (n, m) `squares`; NaN for a zero column."""
        covariates = (self.design @ self.whitening).astype(squares.dtype)
        # One scoring step from the mean slopes, as in `fit`, with one pass over `squares`.
        precisions = np.exp(-covariates @ self.mean_slopes).astype(squares.dtype)
        sums = np.vstack([precisions, covariates.T * precisions]) @ squares
        steps = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
        slopes = self.mean_slopes[:, None] + self.reliabilities[:, None] * steps
        exponents = np.dot(covariates, -slopes.astype(squares.dtype))
        scales = np.einsum("ij,ij->j", squares, np.exp(exponents, out=exponents)) / len(squares)
        coefficients = self.whitening @ slopes
        coefficients[0] += np.log(np.where(scales > 0, scales, np.nan))
        return coefficients


def _normalize_squares(squares: Array, log_variances: Array) -> Array:
    """Divide each row of `squares` by its variance, then each column by its mean."""
    ratios = squares * np.exp(-log_variances).astype(squares.dtype)[:, None]
    means = ratios.mean(axis=0)
    ratios /= np.where(means > 0, means, 1)
    return ratios
