"""Whole scans that are corrupt, or only atypical, compared with the median scan.

Disease is graded, spares some tissue, and moves values in one direction. A scan is corrupt only if
it is far from its cohort in a way that lacks these properties. No outcome is used.
"""

from collections.abc import Iterator

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.quality.robust import (
    MAX_DISEASE_FACTOR,
    compute_mad,
    compute_quantile,
    compute_robust_z,
    mask_zeros,
)
from neurodr.formatting import format_significant
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.similarity import iterate_sampled_blocks, sample_reference_block
from neurodr.spaces.base import Space
from neurodr.spaces.stacked import get_measure_spaces

Findings = Iterator[tuple[int, str]]  # an index into the rows, and a description

_MIN_SCANS = 3  # two cannot show which is the outlier
_MAX_ROBUST_Z = 6.0
_MAX_UNIFORM_FACTOR = 2.0  # for a scaling that leaves the scan's contrast unchanged
_MIN_CORRELATION_DROP = 0.02
_MIN_ANATOMY_RATIO = 0.5  # of the spread within the median scan to the spread between scans
_MIN_SIGN_FRACTION = 0.1  # of the rarer sign, for values or deviations to count as two-sided


def make_corrupt_exclusion(detail: str) -> Exclusion:
    """Build the exclusion of a corrupt scan, with its finding as `detail`."""
    summary = "the scan is corrupt (--keep-outliers would use it)"
    return Exclusion(ExclusionReason.CORRUPT_SCAN, summary, detail)


def find_outliers(matrix: Array, rows: Array, space: Space) -> tuple[dict[int, str], ...]:
    """Describe the corrupt and the atypical scans among `rows` of `matrix`, by index in `rows`."""
    corrupt: dict[int, str] = {}
    atypical: dict[int, str] = {}
    if len(rows) < _MIN_SCANS:
        return corrupt, atypical
    for measure, part in get_measure_spaces(space).items():
        values, prefix = matrix[:, space.blocks[measure]], f"in {measure}, " if measure else ""
        if part.focal:
            spikes = _find_spikes(values, rows, is_focal=True)
            corrupt |= {index: prefix + text for index, text in spikes}
            continue
        comparison = _MedianComparison(values, rows, is_table=not part.size_unit)
        corrupt |= {index: prefix + text for index, text in comparison.find_corrupt()}
        atypical |= {index: prefix + text for index, text in comparison.find_atypical()}
    return corrupt, {index: text for index, text in atypical.items() if index not in corrupt}


class _MedianComparison:
    """Statistics that compare each of `rows` of one measure's `matrix` with the median scan."""

    def __init__(self, matrix: Array, rows: Array, is_table: bool) -> None:
        self._matrix, self._rows, self._is_table = matrix, rows, is_table
        reference = sample_reference_block(matrix, rows)
        self._median, mads = compute_quantile(reference), compute_mad(reference)
        self._magnitudes = mask_zeros(compute_quantile(np.abs(reference)))
        self._units = mask_zeros(mads) if is_table else 1  # Each column may have its own unit.
        self._is_signed = min(np.mean(reference > 0), np.mean(reference < 0)) > _MIN_SIGN_FRACTION
        # Where zero is normal, as in z-scores, disease itself multiplies the values.
        self._exponent = 2 if self._is_signed else 1
        # In a flat median map, the only pattern is that of the cohort's disease.
        is_flat = compute_mad(self._median) <= _MIN_ANATOMY_RATIO * compute_quantile(mads)
        self._has_anatomy = not (self._is_signed or is_flat)
        blocks = [self._compare_block(block) for block in iterate_sampled_blocks(matrix, rows)]
        statistics = np.concatenate(blocks, axis=1)
        self._log_gains = statistics[:3] - compute_quantile(statistics[:3].T)[:, None]
        self._distances, self._correlations, self._is_two_sided, self._is_negated = statistics[3:]

    def find_corrupt(self) -> Findings:
        """Yield the corrupt scans. Of two findings for one scan, the later is the more specific."""
        if not self._is_table:
            yield from _find_spikes(self._matrix, self._rows, exponent=self._exponent)
        is_uncorrelated = self._correlations < compute_quantile(self._correlations) / 5
        lacks_anatomy = self._find_misshapen() & is_uncorrelated & self._has_anatomy
        for index in np.flatnonzero(lacks_anatomy & (self._is_two_sided > 0)).tolist():
            yield index, "it shows none of the median scan's anatomy"
        for index in np.flatnonzero(self._is_negated * (not self._is_signed)).tolist():
            yield index, "its values have the opposite sign to the other scans'"
        for index in np.flatnonzero(self._find_rescaled()).tolist():
            ratio = format_significant(np.exp(self._log_gains[1, index]))
            yield index, f"its values are {ratio} times the median scan's, as in other units"

    def find_atypical(self) -> Findings:
        """Yield the scans that are far from the median scan, for whatever cause."""
        log_distances = np.log(mask_zeros(self._distances))
        ratios = np.exp(log_distances - compute_quantile(log_distances))
        is_distant = (ratios**2 > 2) & (compute_robust_z(log_distances) > _MAX_ROBUST_Z)
        fault = "wrongly measured" if self._is_table else "misregistered"
        for index in np.flatnonzero(is_distant | self._find_misshapen()).tolist():
            distance = f"it is {ratios[index]:.1f} times as far from the median scan as is usual"
            yield index, f"{distance}: it may be {fault}, or truly abnormal"

    def _find_rescaled(self) -> Array:
        """Find the scans in which even the least changed decile is on another scale."""
        low, middle, high = self._log_gains
        least_gains = np.clip(0, np.minimum(low, high), np.maximum(low, high))
        is_uniform = np.abs(compute_robust_z(high - low)) < _MAX_ROBUST_Z
        # Amyloid can double a flat map or a table of cortical regions, but preserves no anatomy.
        is_uniform &= not self._is_table and (self._has_anatomy or self._is_signed)
        limits = self._exponent * np.log(
            np.where(is_uniform, _MAX_UNIFORM_FACTOR, MAX_DISEASE_FACTOR)
        )
        # The severity of a disease is a continuum, so no wide gap separates it from the rest.
        is_isolated = (np.abs(least_gains) > limits) & (
            _measure_isolation(least_gains) > limits / 2
        )
        return is_isolated & (np.abs(compute_robust_z(middle)) > _MAX_ROBUST_Z)

    def _find_misshapen(self) -> Array:
        """Find the maps that correlate far less with the median map than the others do."""
        typical, mad = compute_quantile(self._correlations), compute_mad(self._correlations)
        min_drop = max(_MAX_ROBUST_Z * mad, 1 - typical, _MIN_CORRELATION_DROP)
        return (typical - self._correlations > min_drop) & (not self._is_table)

    def _compare_block(self, block: Array) -> Array:
        """Compute the (7, k) statistics of the k scans in `block`."""
        ratios = mask_zeros(np.abs(block) / self._magnitudes)
        log_gains = np.log(compute_quantile(ratios.T, [0.1, 0.5, 0.9]))
        deviations = np.nan_to_num((block - self._median) / self._units)
        above, below = (np.sum(np.maximum(sign * deviations, 0) ** 2, axis=1) for sign in (1, -1))
        is_two_sided = np.minimum(above, below) > _MIN_SIGN_FRACTION * np.maximum(above, below)
        is_constant = np.ptp(block, axis=1) == 0
        # Clipping keeps a lesion from dominating the correlation.
        clipped = np.clip(block, self._median.min(), self._median.max())
        correlations = (
            _standardize_rows(np.array([block, clipped])) @ _standardize_rows(self._median)
        ).max(0)
        signs = np.sign(block * self._median)
        is_negated = np.sum(signs > 0, axis=1) < _MIN_SIGN_FRACTION * np.sum(signs < 0, axis=1)
        distances = np.sqrt(above + below)
        return np.array(
            [*log_gains, distances, correlations, is_two_sided | is_constant, is_negated]
        )


def _find_spikes(matrix: Array, rows: Array, is_focal: bool = False, exponent: int = 1) -> Findings:
    """Yield the `rows` of `matrix` whose peak exceeds the others' by more than disease can."""
    peaks = np.array([max(matrix[row].max(), -matrix[row].min()) for row in rows], float)
    # Smoothing lowers the peaks of small lesions, but raises none above 1.
    log_peaks = np.log(np.maximum(peaks, 1) if is_focal else mask_zeros(peaks))
    log_ratios = log_peaks - compute_quantile(log_peaks)
    is_isolated = _measure_isolation(log_ratios) > exponent * np.log(MAX_DISEASE_FACTOR)
    for index in np.flatnonzero(
        is_isolated & (compute_robust_z(log_peaks) > _MAX_ROBUST_Z)
    ).tolist():
        ratio = format_significant(np.exp(log_ratios[index]))
        yield index, f"it has a value {ratio} times the median scan's largest"


def _measure_isolation(values: Array) -> Array:
    """Return the widest interval without `values` between each of them and zero; 0 for NaN."""
    isolation = np.zeros(len(values))
    for sign in 1, -1:
        indices = np.flatnonzero(sign * values > 0)
        indices = indices[np.argsort(sign * values[indices])]
        isolation[indices] = np.maximum.accumulate(np.diff(sign * values[indices], prepend=0))
    return isolation


def _standardize_rows(values: Array) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-300)
