"""Consistency checks of the visit times in a table, against its visit codes and their order."""

from collections.abc import Iterator
from shlex import quote

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.matching.table_join import TableJoin
from neurodr.errors import InputError
from neurodr.formatting import format_count
from neurodr.io.visit_codes import has_timed_codes, normalize_visit, parse_visit_years

_MAX_SCALE_FACTOR = 3.0  # between a cohort's times and its visit codes; weeks to months is 4.3
_MIN_DEVIATION_YEARS = 0.75  # a mistyped year shifts a visit by at least 1
_MAX_MEDIAN_MULTIPLE = 8  # of absolute deviations, about five standard deviations
_MIN_SUSPECT_INTERVAL_YEARS = 8
_MAX_FOLLOW_UP_YEARS = 30
_MAX_MEDIAN_INTERVAL_YEARS = 5  # if the unit is only assumed; six months would give 6

_Check = tuple[pd.DataFrame, str]  # failing pairs of rows, and what is wrong with them


def check_visit_times(
    join: TableJoin, years: Array, columns: list[str], is_unit_assumed: bool
) -> None:
    """Raise InputError if the (rows,) `years`, read from `columns`, are implausible.

    Only subjects with a scan are checked. With `is_unit_assumed`, so is the typical interval.
    """
    scan_by_first_row = {rows[0]: scan for scan, rows in join.id_match.rows.items()}
    subjects = {rows[0]: rows for rows in map(join.get_subject_rows, scan_by_first_row.values())}
    entries = [
        (subject, row, years[row], normalize_visit(join.visits[row]) if join.visits else "")
        for subject, rows in subjects.items()
        for row in rows
        if np.isfinite(years[row])
    ]
    if not entries:
        return
    visits = pd.DataFrame(entries, columns=["subject", "row", "time", "visit"])
    for pairs, problem in _iter_checks(visits, is_unit_assumed):
        if len(pairs):
            raise _build_error(join, columns, pairs, problem)


def _iter_checks(visits: pd.DataFrame, is_unit_assumed: bool) -> Iterator[_Check]:
    """Yield the result of each check on `visits`, which has a subject, row, time and visit."""
    labels = set(visits["visit"])
    if is_timed := has_timed_codes(labels):
        positions = {label: parse_visit_years(label) for label in labels}
    else:
        positions = {label: float(label) for label in labels if label.isdecimal()}
    visits = visits.assign(position=visits["visit"].map(positions).astype(float))
    # Screening and baseline share a position, of which the latest row is used.
    ordered = visits.dropna().sort_values(["subject", "position", "time"])
    pairs = _pair_consecutive_rows(ordered.drop_duplicates(["subject", "position"], keep="last"))
    yield pairs[pairs["time"] < pairs["previous_time"]], "the later visit has the earlier time"
    if is_timed and len(pairs):
        intervals = pairs["time"] - pairs["previous_time"]
        nominal = pairs["position"] - pairs["previous_position"]
        scale = (intervals / nominal).median()
        if not 1 / _MAX_SCALE_FACTOR < scale < _MAX_SCALE_FACTOR:
            yield pairs, f"times run at {scale:.3g} times the rate of the visit codes"
        deviations = (intervals - scale * nominal).abs()
        limit = _compute_outlier_limit(deviations, _MIN_DEVIATION_YEARS)
        yield pairs[deviations > limit], "the visit codes state another interval"
        # A late visit shortens the next interval, but no delay puts a visit ahead of schedule.
        advances = (scale * nominal - intervals).groupby(pairs["subject"]).cumsum()
        limit = _compute_outlier_limit(advances.clip(lower=0), _MIN_DEVIATION_YEARS)
        yield pairs[advances > limit], "the visit codes put the second visit much later"

    def compute_unexplained_years(pairs: pd.DataFrame) -> pd.Series:
        """Return the interval of each of `pairs`, minus any that its visit codes state."""
        nominal = (pairs["position"] - pairs["previous_position"]).fillna(0) if is_timed else 0
        return pairs["time"] - pairs["previous_time"] - nominal

    pairs = _pair_consecutive_rows(visits.sort_values(["subject", "time"]))
    intervals = pairs["time"] - pairs["previous_time"]
    if (intervals > 0).any():
        limit = _compute_outlier_limit(intervals[intervals > 0], _MIN_SUSPECT_INTERVAL_YEARS)
        yield pairs[compute_unexplained_years(pairs) > limit], "no other visit lies between them"
        median = intervals[intervals > 0].median()
        if is_unit_assumed and median > _MAX_MEDIAN_INTERVAL_YEARS:
            yield pairs[intervals >= median], "the unit may be months"
    by_subject = visits.sort_values("time").groupby("subject")
    pairs = _pair_consecutive_rows(
        pd.concat([by_subject.head(1), by_subject.tail(1)], ignore_index=True)
    )
    is_too_long = compute_unexplained_years(pairs) > _MAX_FOLLOW_UP_YEARS
    yield pairs[is_too_long], f"follow-up rarely exceeds {_MAX_FOLLOW_UP_YEARS} years"


def _compute_outlier_limit(years: pd.Series, minimum: float) -> float:
    """Return the limit, at least `minimum`, above which one of `years` is an outlier.

    Late and missed visits form a long tail that the median does not reflect, so the limit is also
    at least twice the largest value within `minimum`.
    """
    tail = np.max(years.to_numpy(), where=years.to_numpy() <= minimum, initial=0)
    return float(max(minimum, _MAX_MEDIAN_MULTIPLE * years.median(), 2 * tail))


def _pair_consecutive_rows(visits: pd.DataFrame) -> pd.DataFrame:
    """Join each row of sorted `visits` to its subject's preceding row, prefixed `previous_`."""
    previous = visits.groupby("subject")[["row", "time", "position"]].shift()
    return visits.join(previous.add_prefix("previous_")).dropna(subset="previous_row")


def _build_error(
    join: TableJoin, columns: list[str], pairs: pd.DataFrame, problem: str
) -> InputError:
    pair, table, name = pairs.iloc[0], join.table, columns[0]
    rows = int(pair["previous_row"]), int(pair["row"])
    first, second = (
        "-".join(table.get_cells(column)[row] for column in columns)
        + (f" at visit {join.visits[row]}" if join.visits and join.visits[row] else "")
        for row in rows
    )
    return InputError(
        f"{table.format_row_location(*rows)}: {name} is {first} and {second}, "
        f"{abs(pair['time'] - pair['previous_time']):.1f} years apart, but {problem} "
        f"({format_count(pairs['subject'].nunique(), 'subject')} like this). Correct the table; "
        f"state the unit or date order with --time {quote(name)}=...; mark a placeholder with "
        f"--missing {quote(name)}=VALUE; or accept all times with --missing "
        f"{quote(f'{name}=none')}."
    )
