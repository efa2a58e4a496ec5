"""Least squares with standard errors that are robust to unequal variances and to clustering."""

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from neurodr.arrays import Array
from neurodr.solvers.linalg import compute_adjusted_variance, residualize_on_basis
from neurodr.solvers.ridge import group_rows_by_size

COEFFICIENT_COLUMNS = ["estimate", "std_error", "ci_low", "ci_high", "p_value"]
MIN_P_VALUE = 1e-300
# A normal regressor has a kurtosis of 3. Above this value, a few subjects determine the term.
_MAX_KURTOSIS = 4.5


def fit_robust_regression(
    design: Array, values: Array, groups: Array, variance_factor: float = 1.0
) -> pd.DataFrame:
    """Return `COEFFICIENT_COLUMNS` for each column of the (n, q) `design`.

    The row of a column that earlier columns determine is empty. Standard errors come from the
    jackknife over the (n,) `groups`, which is HC3 when each group has one row. Their squares are
    multiplied by `variance_factor`.
    """
    scale = np.linalg.norm(design, axis=0)
    scaled = design / np.where(scale > 0, scale, 1)
    is_estimable = compute_adjusted_variance(scaled, 1.0) > 1e-9
    basis, triangle = np.linalg.qr(scaled[:, is_estimable])
    weights = np.linalg.solve(triangle, basis.T).T / scale[is_estimable]
    table = np.full((design.shape[1], len(COEFFICIENT_COLUMNS)), np.nan)
    table[is_estimable, 0] = estimate = weights.T @ values
    df = len(np.unique(groups)) - is_estimable.sum()
    residuals = residualize_on_basis(basis, values)
    if df >= 2 and residuals @ residuals > 1e-20 * (values @ values):
        variances = _compute_variances(weights, basis, residuals, group_rows_by_size(groups))
        error = np.sqrt(variance_factor * variances)
        margin = stdtrit(df, 0.975) * error
        p_values = np.maximum(2 * stdtr(df, -np.abs(estimate) / error), MIN_P_VALUE)
        columns = error, estimate - margin, estimate + margin, p_values
        table[is_estimable, 1:] = np.column_stack(columns)
    return pd.DataFrame(table, columns=COEFFICIENT_COLUMNS)


def _compute_variances(
    weights: Array, basis: Array, residuals: Array, group_rows: list[Array]
) -> Array:
    """Return the jackknife variances of `weights.T @ values`.

    For a term that few subjects determine, the pooled variance is a floor. The jackknife uses only
    their residuals, and is near zero if those are equal, as at the ceiling of a score.
    """
    jackknife, pooled = np.zeros((2, weights.shape[1]))
    mean_square = residuals @ residuals / (len(residuals) - basis.shape[1])
    covariance = _compute_within_group_covariance(residuals, group_rows)
    for rows in group_rows:
        leverage = basis[rows] @ basis[rows].swapaxes(1, 2)
        inverse = np.linalg.pinv(np.eye(rows.shape[1]) * (1 + 1e-9) - leverage, hermitian=True)
        deleted_residuals = inverse @ residuals[rows][..., None]
        jackknife += np.sum(np.sum(weights[rows] * deleted_residuals, axis=1) ** 2, axis=0)
        pooled += covariance * np.sum(weights[rows].sum(axis=1) ** 2, axis=0)
    pooled += max(mean_square - covariance, 0) * np.sum(weights**2, axis=0)
    kurtosis = np.mean(weights**4, axis=0) / np.mean(weights**2, axis=0) ** 2
    return np.where(kurtosis > _MAX_KURTOSIS, np.maximum(jackknife, pooled), jackknife)


def _compute_within_group_covariance(residuals: Array, group_rows: list[Array]) -> float:
    """Return the mean product of the `residuals` of two different rows of one group."""
    products = sum(np.sum(residuals[rows].sum(axis=1) ** 2) for rows in group_rows)
    pair_count = sum(rows.size * (rows.shape[1] - 1) for rows in group_rows)
    return max((products - residuals @ residuals) / pair_count, 0.0) if pair_count else 0.0
