"""The outline of foci in tissue: the voxels whose values change with the outcome.

The z map is blurred, and the background has absorbed part of each focus. The background is
therefore refitted to the other supervoxels, as negative controls (Gagnon-Bartsch and Speed 2012),
before each voxel's slope on the outcome is estimated.
"""

import numpy as np
from scipy.special import ndtr

from neurodr.arrays import Array
from neurodr.solvers.order_statistics import adjust_fdr
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.spca.foci import ALPHA, FocusTest, ZMap
from neurodr.solvers.spca.mixed_model import MixedModel, Whitening

MIN_ISOLATION = 3.0  # peak |z| of a compact pattern, over the upper quartile
_REFIT_COUNT, _MAX_THRESHOLD_ITERATIONS = 2, 20


def find_isolated_peaks(test: FocusTest) -> tuple[ZMap, float] | None:
    """Return the plain correlations' z map and a threshold, if a compact pattern exceeds it.

    A region whose voxels vary together dominates the random effect, so it can fail the focus test
    however strongly it predicts. Its plain |z| then far exceeds that of the rest of the mask.
    """
    whitening = test.subjects.no_background.whiten_outcome(test.outcome, 1.0)
    z_map = test.select_z_map(whitening)
    universal = np.sqrt(2 * np.log(len(z_map.z)))
    threshold = max(MIN_ISOLATION * np.quantile(np.abs(z_map.z), 0.75), universal)
    return (z_map, threshold) if z_map.statistic.max() > threshold else None


def refit_background(
    test: FocusTest, z_map: ZMap, threshold: float
) -> tuple[Whitening, Array, Array]:
    """Refit the background of `test` without the peaks of `z_map`, to reveal weaker ones.

    Returns the whitened outcome, the (m,) signs of the peaks (above `threshold`), and the (m,)
    signs of the seeds (peaks, and supervoxels that pass the false discovery rate).
    """
    subjects = test.subjects
    peaks = seeds = z_map.threshold_signs(threshold)
    for _ in range(_REFIT_COUNT):
        controls = MixedModel(subjects.scans, subjects.design, seeds == 0)
        # The controls hardly predict the outcome, so its likelihood alone would not use them.
        variance_ratio = max(controls.maximize_likelihood(test.outcome)[1], 1.0)
        whitening = controls.whiten_outcome(test.outcome, variance_ratio)
        z_map = test.compute_z_map(whitening, z_map.scale)
        peaks = np.where(z_map.statistic > threshold, np.sign(z_map.z), peaks)
        is_discovery = adjust_fdr(2 * ndtr(-np.abs(z_map.z))) <= ALPHA
        seeds = np.where(is_discovery & (peaks == 0), z_map.threshold_signs(0.0), peaks)
    return whitening, peaks, seeds


def compute_outline(values: Array, peaks: Array, seeds: Array, heat: HeatKernel) -> Array:
    """Return the (p,) mask of the clusters of `values` that contain `seeds`.

    The strongest of `peaks` sets the threshold. A peak that this misses sets its own threshold,
    within the seeds that are not yet in the mask.
    """
    outline, available = np.zeros(len(values), bool), np.ones(len(values), bool)
    while (remaining := available & (peaks != 0)).any():
        strongest = np.where(remaining, np.abs(values), -1).argmax()
        start = _select_seeded_clusters(remaining, strongest, heat)
        outline |= _threshold_at_half_mean(values * available, start, seeds, heat)
        available &= (seeds != 0) & ~_select_seeded_clusters(seeds != 0, outline | start, heat)
    return outline


def _threshold_at_half_mean(values: Array, support: Array, seeds: Array, heat: HeatKernel) -> Array:
    """Iterate the threshold of Ridler and Calvard (1978) from the boolean mask `support`.

    The mean is weighted by magnitude, so that a wide, weak margin cannot lower the threshold.
    """
    for _ in range(_MAX_THRESHOLD_ITERATIONS):
        magnitudes, previous = np.abs(values[support]), support
        threshold = magnitudes @ magnitudes / (magnitudes.sum() or 1) / 2
        positive, negative = (
            _select_seeded_clusters(sign * values > threshold, sign * seeds > 0, heat)
            for sign in (1, -1)
        )
        support = positive | negative
        if not support.any() or np.array_equal(support, previous):
            break
    return support


def _select_seeded_clusters(mask: Array, seeds: Array | np.intp, heat: HeatKernel) -> Array:
    """Return the connected components of the boolean `mask` that contain a node of `seeds`."""
    labels = heat.label_clusters(mask)
    return mask & np.isin(labels, labels[seeds])
