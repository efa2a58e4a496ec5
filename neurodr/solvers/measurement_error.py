"""Serially correlated errors of repeated scores, and regression on a score that has such error.

Errors have variance σ² and correlation ρ^k between visits that are k apart. Arrays of visits are
(n, m) and padded with NaN. Results have an axis of length r for the values of `CORRELATIONS`.
"""

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import chdtri, ndtr

from neurodr.arrays import Array
from neurodr.solvers.splines import choose_curve_count, fit_spline_basis

CORRELATIONS = np.arange(7) / 10
# The largest fraction of the baseline's variance, given the design, that is taken to be error.
_MAX_ERROR_FRACTION = 0.6


def build_correlation_matrices(visit_count: int) -> Array:
    """Return the (r, visit_count, visit_count) correlation matrices of the errors."""
    return CORRELATIONS[:, None, None] ** toeplitz(np.arange(visit_count))


def compute_residual_products(times: Array, scores: Array) -> tuple[Array, Array]:
    """Return each subject's sufficient statistics for σ² and ρ, given their own line.

    The first is (n, r, c, c): the generalised cross products of a common spline in time and, last,
    of `scores`. The second is (n, r): the log-determinants of the restricted likelihood.
    """
    is_used = np.isfinite(times) & (np.isfinite(times).sum(axis=1, keepdims=True) > 2)
    spline = fit_spline_basis(times[is_used], max(times.shape[1] - 2, 0))
    times, scores = np.where(is_used, times, 0), np.where(is_used, scores - scores[:, :1], 0)
    columns = np.dstack([np.ones_like(times), times, spline(times), scores])
    factors = np.linalg.cholesky(build_correlation_matrices(times.shape[1]))
    whitened = np.linalg.inv(factors) @ columns[:, None] * is_used[:, None, :, None]
    products = whitened.mT @ whitened
    line, cross = products[..., :2, :2], products[..., :2, 2:]
    line[~is_used[:, 0]] = np.eye(2)
    log_determinants = is_used @ np.log(factors.diagonal(0, 1, 2).T ** 2)
    residual_products = products[..., 2:, 2:] - cross.mT @ np.linalg.solve(line, cross)
    return residual_products, log_determinants + np.linalg.slogdet(line)[1]


def estimate_error_variances(
    products: Array, log_determinants: Array, df: int
) -> tuple[Array, Array, Array]:
    """Estimate σ² from the sums over subjects of `compute_residual_products`, which have `df`.

    Returns the indices of the `CORRELATIONS` within one standard error of the most likely, and for
    each the estimate of σ² and its upper limit. Both are infinite if no degree of freedom is left.
    """
    curve, cross = products[:, :-1, :-1], products[:, :-1, -1:]
    eigenvalues, axes = np.linalg.eigh(curve)
    is_estimable = eigenvalues > 1e-9 * df
    explained = (axes.mT @ cross)[..., 0] ** 2 / np.where(is_estimable, eigenvalues, np.inf)
    residual_df = df - is_estimable[0].sum()
    if residual_df < 1:
        unknown = np.full(len(CORRELATIONS), np.inf)
        return np.arange(len(CORRELATIONS)), unknown, unknown
    squares = np.maximum(products[:, -1, -1] - explained.sum(axis=1), 1e-300)
    deviances = df * np.log(squares) + log_determinants
    indices = np.flatnonzero(deviances <= deviances.min() + 1)
    return indices, squares[indices] / residual_df, squares[indices] / chdtri(residual_df, ndtr(1))


class ErrorsInVariables:
    """Weighted regression of `values` on an exact `design` and on a `baseline` that has error.

    `values`, `baseline` and `weights` (of mean 1) are (n,), and `design` is (n, q). The baseline
    enters as a natural spline, fitted by the corrected score (Nakamura, 1990) to first order in σ².
    For a line, that is exactly the method of moments of Fuller (1987).
    """

    def __init__(self, values: Array, baseline: Array, design: Array, weights: Array) -> None:
        spline = fit_spline_basis(baseline, choose_curve_count(len(values)))
        columns = np.column_stack([baseline, values, spline(baseline)])
        root = np.sqrt(weights)[:, None]
        coefficients, _, rank, _ = np.linalg.lstsq(design * root, columns * root, rcond=1e-10)
        residuals = columns - design @ coefficients
        covariance = (residuals.T * weights) @ residuals / max(len(values) - rank, 1)
        eigenvalues, axes = np.linalg.eigh(covariance[2:, 2:])
        whitening = axes[:, eigenvalues > 1e-10] / np.sqrt(eigenvalues[eigenvalues > 1e-10])
        self.covariance = covariance[:2, :2]  # of the baseline and the values, given the design
        self._adjusted_values = residuals[:, 1]
        self._terms = np.array([columns[:, 2:], residuals[:, 2:]]) @ whitening
        self._products = covariance[1, 2:] @ whitening
        slopes = spline(baseline, 1) @ whitening
        weights = weights * _compute_uncensored_fractions(baseline)
        self.uncensored_fraction = float(weights.mean())
        self._weighted_slopes = slopes.T * weights / len(values)
        self._slope_products = self._weighted_slopes @ slopes

    def compute_max_error_variance(self, covariances: Array, variances: Array) -> Array:
        """Return the largest σ² that leaves the true baseline and values a valid covariance.

        `covariances` and `variances` are the mean covariance of a value's error with the
        baseline's, and the mean variance of a value's error, both in units of σ².
        """
        (baseline_variance, covariance), (_, value_variance) = self.covariance
        determinant = max(baseline_variance * value_variance - covariance**2, 0)
        trace = baseline_variance * variances + value_variance - 2 * covariance * covariances
        discriminant = np.maximum(trace**2 - 4 * (variances - covariances**2) * determinant, 0)
        roots = 2 * determinant / np.maximum(trace + np.sqrt(discriminant), 1e-300)
        return np.minimum(roots, _MAX_ERROR_FRACTION * baseline_variance)

    def fit_baseline(self, error_variance: float, error_covariances: Array) -> tuple[Array, Array]:
        """Return the baseline's (n,) effect, and residuals of mean zero at every true baseline.

        `error_covariances` are those of each value's error with the baseline's, in units of σ².
        """
        error_fractions, axes = np.linalg.eigh(error_variance * self._slope_products)
        # A term that varies faster than the error has a first-order fraction above 1, and carries
        # little of the true baseline. Its correction is tapered, or it would only amplify noise.
        tapers = 1 / np.maximum(error_fractions / _MAX_ERROR_FRACTION, 1) / error_fractions.clip(1)
        error_products = error_variance * (self._weighted_slopes @ error_covariances) @ axes
        products = self._products @ axes - tapers * error_products
        effect, adjusted_effect = self._terms @ (axes @ (products / (1 - tapers * error_fractions)))
        return effect, self._adjusted_values - adjusted_effect


def _compute_uncensored_fractions(scores: Array) -> Array:
    """Return the probability that a small error would move each of the (n,) `scores`.

    It is 1, except at the floor and the ceiling. There only the scores that were rounded to the
    limit can move, and those are half as many as the scores at the adjacent value.
    """
    _, codes, counts = np.unique(scores, return_inverse=True, return_counts=True)
    fractions = np.ones(len(counts))
    if len(counts) > 1:
        fractions[[0, -1]] = np.minimum(counts[[1, -2]] / counts[[0, -1]] / 2, 1)
    return fractions[codes]
