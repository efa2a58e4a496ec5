"""Robust statistics along the first axis that skip NaN, and the bound on the effect of disease."""

import numpy as np

from neurodr.arrays import Array

# No disease multiplies a value by this much beyond the rest of its cohort. Tau PET, the most
# extreme common case, reaches about six times the uptake of controls.
MAX_DISEASE_FACTOR = 8.0


def compute_quantile(values: Array, fraction: float | list[float] = 0.5) -> Array:
    """Return the lower `fraction` quantile of `values`, which is never between two clusters."""
    last_ranks = np.maximum(np.sum(~np.isnan(values), axis=0) - 1, 0)
    ranks = np.multiply.outer(np.atleast_1d(fraction), last_ranks).astype(int)
    quantiles = np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)
    return quantiles if np.ndim(fraction) else quantiles[0]


def compute_mad(values: Array) -> Array:
    """Return the median absolute deviation of `values`, scaled to a Gaussian's deviation."""
    return 1.4826 * compute_quantile(np.abs(values - compute_quantile(values)))


def compute_robust_z(values: Array) -> Array:
    """Return the distance of `values` from their median, in scaled median absolute deviations."""
    return (values - compute_quantile(values)) / np.fmax(compute_mad(values), 1e-6)


def mask_zeros(values: Array) -> Array:
    """Return a copy of `values` with NaN for zero."""
    return np.where(values != 0, values, np.nan)
