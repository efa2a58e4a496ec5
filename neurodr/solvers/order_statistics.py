"""Ranks, the median absolute deviation and false discovery rates.

`scipy.stats` has all three, but importing it takes longer than a small fit.
"""

import numpy as np
from scipy.special import ndtri

from neurodr.arrays import Array


def compute_ranks(values: Array) -> Array:
    """Rank `values` from 1 along the last axis, averaging ties. A row with NaN is all NaN."""
    order = np.argsort(values, axis=-1)
    ascending = np.take_along_axis(values, order, axis=-1)
    starts_tie = np.ones(values.shape, bool)
    starts_tie[..., 1:] = ascending[..., 1:] != ascending[..., :-1]
    starts = np.flatnonzero(starts_tie)
    sizes = np.diff(starts, append=values.size)
    mean_ranks = starts % values.shape[-1] + (sizes + 1) / 2
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, np.repeat(mean_ranks, sizes).reshape(values.shape), axis=-1)
    return np.where(np.isnan(ascending[..., -1:]), np.nan, ranks)


def estimate_robust_std(values: Array) -> float:
    """Return the median absolute deviation of `values`, scaled to a Gaussian's deviation."""
    return float(np.median(np.abs(values - np.median(values))) / ndtri(0.75))


def adjust_fdr(p_values: Array) -> Array:
    """Return the Benjamini-Hochberg adjustment of `p_values` along the last axis."""
    if not np.all((p_values >= 0) & (p_values <= 1)):
        raise ValueError("p_values must be between 0 and 1.")
    count = p_values.shape[-1]
    descending = np.argsort(p_values, axis=-1)[..., ::-1]
    scaled = np.take_along_axis(p_values, descending, axis=-1) * (count / np.arange(count, 0, -1))
    adjusted = np.empty_like(scaled)
    np.put_along_axis(adjusted, descending, np.minimum.accumulate(scaled, axis=-1), axis=-1)
    return adjusted
