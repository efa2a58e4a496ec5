"""Values in a regional table that cannot be measurements. Every other value is used unchanged."""

from collections.abc import Sequence

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.quality.robust import (
    MAX_DISEASE_FACTOR,
    compute_mad,
    compute_quantile,
    mask_zeros,
)
from neurodr.spaces.features import ValueLimits
from neurodr.spaces.region_names import parse_region_name

_BLOCK_COLUMNS = 256
_SIZE_MEASURES = ("thickness", "area", "volume", "gray_matter_volume")
_MIN_DISTINCT_VALUES = 10  # fewer suggest a count or a flag, or are too few to estimate a spread
_MAX_POSITIVE_RATIO = 2.4  # of the upper to the lower decile, in a feature that cannot be zero
_MAX_ROBUST_Z = 15.0  # on a logarithmic scale; volumes of ventricles and lesions have long tails
_MAX_THICKNESS_FACTOR = 3.0  # replaces MAX_DISEASE_FACTOR: a cortical parcel is 1 to 5 mm thick
_MAX_ISOLATED_FACTOR = 2.0  # replaces it for an increase that no other region of the row shares
_MIN_NONZERO = float(np.finfo(np.float32).tiny)


def estimate_limits(values: Array, names: Sequence[str], keep_outliers: bool) -> ValueLimits:
    """Estimate the magnitudes that each column of the (n, p) `values`, with `names`, can have.

    If `keep_outliers`, the only limit is that a thickness is not zero.
    """
    is_thickness = np.array([parse_region_name(name).measure == "thickness" for name in names])
    bounds = np.repeat([[0], [np.inf], [np.inf]], len(names), axis=1)
    for start in range(0, len(names), _BLOCK_COLUMNS):
        columns = slice(start, start + _BLOCK_COLUMNS)
        nonzero = mask_zeros(np.asfortranarray(values[:, columns], float))
        # Negative values mark z-scores or rates of change, whatever the name says.
        is_thickness[columns] &= ~(compute_quantile(nonzero, 0.1) < 0)
        if not keep_outliers:
            bounds[:, columns] = _estimate_bounds(nonzero, is_thickness[columns])
    return ValueLimits(np.maximum(bounds[0], is_thickness * _MIN_NONZERO), bounds[1], bounds[2])


def find_impossible_cells(values: Array, names: Sequence[str], limits: ValueLimits) -> Array:
    """Return the mask of the (n, p) `values`, with these `names`, that are outside `limits`."""
    magnitudes, excludes_zero = np.abs(values), limits.min_magnitudes > 0
    is_outside = (magnitudes < limits.min_magnitudes) | (magnitudes > limits.max_magnitudes)
    if len(names) > 1:
        ratios = np.nan_to_num(magnitudes / limits.max_isolated_magnitudes)
        second_largest = np.partition(ratios, -2, axis=1)[:, [-2]]
        is_outside |= ratios > np.maximum(1, _MAX_ISOLATED_FACTOR * second_largest)
    is_impossible = is_outside & (values != 0)
    # A column that is mostly outside a model's limits is in other units, which `apply` reports.
    # One or two rows cannot show that, unless most of their cells are outside.
    is_impossible &= is_impossible.mean(axis=0 if len(values) > 2 else None) <= 0.5
    is_impossible |= excludes_zero & (values == 0)
    for column in np.flatnonzero(excludes_zero & (values < 0).any(axis=0)).tolist():
        if parse_region_name(names[column]).measure in _SIZE_MEASURES:
            is_impossible[:, column] |= values[:, column] < 0
    return is_impossible


def _estimate_bounds(nonzero: Array, is_thickness: Array) -> list[Array]:
    """Return the fields of `ValueLimits` for `nonzero`, beyond both its spread and any disease."""
    lower_deciles, medians, upper_deciles = compute_quantile(np.abs(nonzero), [0.1, 0.5, 0.9])
    is_continuous = _is_continuous(nonzero)
    log_mads = np.where(is_continuous, compute_mad(np.log(np.abs(nonzero))), 1)
    spread_factors = np.exp(np.minimum(_MAX_ROBUST_Z * log_mads, 100))
    factors = np.where(is_thickness, _MAX_THICKNESS_FACTOR, MAX_DISEASE_FACTOR)
    minima = np.minimum(medians / spread_factors, lower_deciles / factors)
    maxima = np.maximum(medians * spread_factors, upper_deciles * factors)
    isolated_maxima = np.maximum(medians * spread_factors, upper_deciles * _MAX_ISOLATED_FACTOR)
    low, high, highest = compute_quantile(nonzero, [0.1, 0.9, 1])
    # Around zero a logarithmic spread is vast, so the factor is squared, as for signed maps.
    maxima = np.where(is_continuous & (low < 0) & (high > 0), upper_deciles * factors**2, maxima)
    # Ties at the maximum mark a bounded fraction, such as spared tissue, which can also be zero.
    is_far_from_zero = (
        is_continuous & (low > 0) & (_MAX_POSITIVE_RATIO * low > high) & (high < highest)
    )
    return [
        np.where(is_far_from_zero, minima, 0),
        np.where(np.isnan(maxima), np.inf, maxima),
        np.where(is_far_from_zero, isolated_maxima, np.inf),
    ]


def _is_continuous(nonzero: Array) -> Array:
    """Return whether each column of `nonzero` is mostly observed, with several distinct values."""
    distinct_counts = 1 + np.sum(np.diff(np.sort(nonzero, axis=0), axis=0) > 0, axis=0)
    observed_counts = np.sum(~np.isnan(nonzero), axis=0)
    return (distinct_counts >= _MIN_DISTINCT_VALUES) & (2 * observed_counts >= len(nonzero))
