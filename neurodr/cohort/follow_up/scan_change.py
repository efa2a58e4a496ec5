"""Each subject's scans as one map of change per year."""

from collections.abc import Mapping, Sequence

import numpy as np

from neurodr.arrays import Array
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.outcomes.change import compute_slope_weights

ScanTimes = dict[int, float]  # one subject's scans, and the years from the first to each

# A fraction of the median span. A map's noise is inversely proportional to its span, so one short
# span could outweigh all the others.
_MIN_SPAN = 0.25


def exclude_for_follow_up(detail: str) -> Exclusion:
    """Return the exclusion of a scan that has too little follow-up."""
    return Exclusion(ExclusionReason.INSUFFICIENT_FOLLOW_UP, "too little follow-up", detail)


def find_short_follow_ups(subjects: Mapping[int, ScanTimes]) -> dict[int, Exclusion]:
    """Return an exclusion for each of `subjects` whose scans give no usable rate."""
    spans = {subject: max(times.values(), default=0) for subject, times in subjects.items()}
    median_span = np.median([span for span in spans.values() if span > 0] or [1])
    details = "no later scan", "its person's scans span under a quarter of the usual time"
    return {
        subject: exclude_for_follow_up(details[bool(span)])
        for subject, span in spans.items()
        if span < _MIN_SPAN * median_span
    }


def compute_annual_change(matrix: Array, subjects: Sequence[ScanTimes]) -> Array:
    """Return (len(subjects), p) least-squares slopes of the rows of `matrix`, skipping NaN."""
    rates = np.empty((len(subjects), matrix.shape[1]), np.float32)
    for rate, times in zip(rates, subjects, strict=True):
        scans, years = matrix[list(times)], np.array(list(times.values()))
        rate[:] = compute_slope_weights(years) @ scans
        for column in np.flatnonzero(np.isnan(rate)):
            is_observed = ~np.isnan(scans[:, column])
            if len(set(years[is_observed])) > 1:
                rate[column] = (
                    compute_slope_weights(years[is_observed]) @ scans[is_observed, column]
                )
    return rates


def compute_rate_variances(subjects: Sequence[ScanTimes]) -> Array:
    """Return the noise variance of each subject's slope, relative to that of one scan."""
    return np.array([1 / (len(times) * np.var(list(times.values()))) for times in subjects])
