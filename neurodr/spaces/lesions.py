"""The one rule that distinguishes lesion maps from maps of tissue."""

import numpy as np

from neurodr.arrays import Array

# Slightly above a tenth, so that the values of integer images never tie with the threshold.
SIGNAL_FRACTION = 0.10001
MIN_LESION_COVERAGE = 0.1  # of the highest number of scans that have signal in one voxel

_INTENSITY_QUANTILE = 0.98
_MAX_LESION_FILL = 1 / 3


def estimate_intensity(values: Array) -> float:
    """Return a high quantile of the non-zero magnitudes in `values`, or 0 if there are none."""
    magnitudes = np.abs(values[values != 0])
    if not len(magnitudes):
        return 0.0
    rank = int(_INTENSITY_QUANTILE * len(magnitudes))
    return float(np.partition(magnitudes, rank)[rank])


def compute_signal_mask(values: Array) -> Array:
    """Return where the magnitude of one scan's (p,) `values` exceeds a tenth of its intensity."""
    return np.abs(values) > np.float32(SIGNAL_FRACTION * estimate_intensity(values))


def has_sparse_signal(counts_by_scan: Array, counts_by_voxel: Array) -> bool:
    """Return whether the median scan fills little of the territory that the cohort covers.

    `counts_by_scan` is the (n,) number of voxels with signal in each scan, and `counts_by_voxel`
    the (p,) number of scans with signal in each voxel.
    """
    sizes = counts_by_scan[counts_by_scan > 0]
    territory = np.count_nonzero(counts_by_voxel >= MIN_LESION_COVERAGE * counts_by_voxel.max())
    return bool(len(sizes) and np.median(sizes) < _MAX_LESION_FILL * territory)


def detect_lesions(X: Array) -> bool:
    """Return whether the rows of the (n, p) matrix `X` are lesion maps.

    This serves arrays that have no `Space`. Loading applies the same rule before masking, and
    stores the result as `Space.focal`.
    """
    counts_by_scan, counts_by_voxel = np.zeros(len(X), int), np.zeros(X.shape[1], int)
    for index, values in enumerate(X):
        signal = compute_signal_mask(values)
        counts_by_scan[index] = np.count_nonzero(signal)
        counts_by_voxel += signal
    return has_sparse_signal(counts_by_scan, counts_by_voxel)
