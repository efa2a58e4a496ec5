"""Detection of missing-value codes and typing errors in a numeric column."""

import re
from collections.abc import Set

import numpy as np

from neurodr.arrays import Array
from neurodr.io.conventions import INSTRUMENT_RANGES
from neurodr.io.tables.column_names import strip_punctuation

_CODE = re.compile(r"-\d|[89]|-?(77|88|9[5-9]|([5-9])\2{2,}|([789])\3+\d|88+\.8+|99+\.9+)")
# Distances beyond an instrument's range, as fractions of its maximum.
_SMOOTH_TAIL_DISTANCE, _MAX_TAIL_DISTANCE = 0.1, 0.5
_MIN_VALUE_COUNT = 10  # to estimate a distribution's shape
_MIN_NEGATIVE_LOG_PROBABILITY = 5  # of valid values tying at a code
_MIN_OUTLIER_GAP = 1.5  # in ranges of the other values
_MIN_OUTLIER_RATIO = 3


def is_missing_code(number: float) -> bool:
    """Return whether `number` is a common code, such as -1, 9, 88, 97, 995, -9999 or 888.8."""
    return bool(_CODE.fullmatch(f"{number:.10g}"))


def find_instrument_range(column: str, numbers: Array) -> tuple[int, int] | None:
    """Return the range of the instrument `column`, or None if `numbers` are on another scale."""
    name = strip_punctuation(column).removesuffix("bl")
    bounds = next(
        (limits for names, limits in INSTRUMENT_RANGES.items() if re.fullmatch(names, name)), None
    )
    valid_values = _remove_codes(numbers)
    if not bounds or ((valid_values < 0) & (valid_values % 1 != 0)).any():
        return None
    return (
        bounds
        if 2 * ((valid_values < 0) | (valid_values > bounds[1])).sum() <= len(valid_values)
        else None
    )


def find_out_of_range_values(numbers: Array, low: int, high: int) -> tuple[set[float], set[float]]:
    """Return the missing-value codes and the errors among `numbers` outside [`low`, `high`].

    Adjusted, imputed or averaged scores cross the bounds smoothly, and get a wide margin.
    """
    distances = {
        x: max(low - x, x - high) / high for x in set(numbers.tolist()) if not low <= x <= high
    }
    codes = {x for x in distances if x == 0 or is_missing_code(x)}
    others = distances.keys() - codes
    has_smooth_tail = any(distances[x] <= _SMOOTH_TAIL_DISTANCE or x % 1 for x in others)
    return codes, {x for x in others if not has_smooth_tail or distances[x] > _MAX_TAIL_DISTANCE}


def find_suspected_codes(numbers: Array) -> set[float]:
    """Return the common missing-value codes that are separated from the other `numbers`."""
    distinct, valid_values = set(numbers.tolist()), _remove_codes(numbers)
    if not len(valid_values) or distinct in ({-1, 1}, {-1, 0}):  # a diagnosis may be coded so
        return set()
    codes = set(filter(is_missing_code, distinct))
    return _find_low_codes(codes, valid_values.min(), valid_values.max()) | _find_high_codes(
        codes, numbers, valid_values
    )


def _remove_codes(numbers: Array) -> Array:
    return numbers[~np.isin(numbers, list(filter(is_missing_code, np.unique(numbers))))]


def _find_low_codes(codes: Set[float], low: float, high: float) -> set[float]:
    """Return the negative `codes`; on a signed scale, only those far below [`low`, `high`]."""
    small = {code for code in codes if -10 < code < 0}
    is_consecutive = {-1, -2} <= small or len(small) > 3
    if low < 0 or (low <= 1 and is_consecutive and high <= 4 * len(small)):
        low = min(low, -len(small))
        return {code for code in codes if code < min(low, -2) - max(high - low, 4)}
    return {code for code in codes if code < 0}


def _find_high_codes(codes: Set[float], numbers: Array, valid_values: Array) -> set[float]:
    """Return the `codes` from the first that is distant from, or too frequent for, the upper tail.

    In an exponential tail, k values all cross a gap with probability exp(-k gap / scale).
    """
    maximum, quartile = valid_values.max(), np.quantile(valid_values, 0.75)
    steps = np.diff(np.unique(valid_values[valid_values >= np.median(valid_values)]))
    step = np.median(steps) if len(steps) else 1
    scale = max((valid_values[valid_values >= quartile] - quartile).mean(), step)
    for code in sorted(code for code in codes if code > maximum):
        tied_count = ((code <= numbers) & (numbers < code + 5)).sum()
        negative_log_probability = tied_count * (code - maximum - step) / scale
        is_too_frequent = (
            code > 9
            and len(valid_values) >= _MIN_VALUE_COUNT
            and negative_log_probability > _MIN_NEGATIVE_LOG_PROBABILITY
        )
        if is_too_frequent or code > max(2 * maximum - valid_values.min(), 1.5 * maximum):
            return {other for other in codes if other >= code}
        maximum = code
    return set()


def find_outlier_values(numbers: Array) -> set[float]:
    """Return the `numbers` beyond a gap that is implausible on both linear and log scales."""
    if len(numbers) < _MIN_VALUE_COUNT:
        return set()
    return _find_upper_outliers(numbers) | {-value for value in _find_upper_outliers(-numbers)}


def _find_upper_outliers(numbers: Array) -> set[float]:
    values = np.unique(numbers)
    gaps, start = np.diff(values), np.quantile(numbers, 0.75, method="lower")
    spans, steps = values[:-1] - values[0], np.minimum.accumulate(gaps)
    for index in np.flatnonzero(
        (values[:-1] >= start) & (gaps > _MIN_OUTLIER_GAP * spans + 3 * steps)
    ):
        valid_values = np.abs(numbers[(numbers <= values[index]) & (numbers != 0)])
        if len(valid_values) < 3 * (numbers > values[index]).sum():  # most of the column is zero
            continue
        median, decile = np.quantile(valid_values, [0.5, 0.9])
        nearer, farther = sorted(np.abs(values[index : index + 2]))
        ratio = max(
            _MIN_OUTLIER_RATIO, (decile / median) ** 2
        )  # volumes and counts have long tails
        if farther > ratio * nearer or values[index] * values[index + 1] < 0:
            return set(values[index + 1 :].tolist())
    return set()
