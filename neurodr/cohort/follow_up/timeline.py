"""A subject's rows in all tables, with their times relative to one of the subject's scans."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from neurodr.cohort.matching.variables import describe_conflict
from neurodr.cohort.matching.visit_times import VisitTimeResolver
from neurodr.errors import InputError
from neurodr.io.exclusions import CONFLICTING_ROWS
from neurodr.io.tables.values import Cell, Value
from neurodr.io.visit_codes import (
    is_screening,
    normalize_visit,
    parse_visit_number,
    parse_visit_years,
)


class _Row(NamedTuple):
    cell: Cell
    visit: str  # normalised; empty if the table has none
    is_screening: bool
    time: float  # in years; NaN if the row has none


class SubjectRows:
    """The rows of one subject in every table, which the timelines of its scans share."""

    def __init__(self, resolver: VisitTimeResolver, scan: int) -> None:
        tables = [list(_iter_rows(resolver, index, scan)) for index in range(len(resolver.joins))]
        # A table with one row per subject is the weakest evidence of a scan's time.
        self.rows = [row for rows in sorted(tables, key=lambda x: len(x) < 2) for row in rows]
        self.index_by_cell = {row.cell: index for index, row in enumerate(self.rows)}
        self.indices_by_visit: dict[str, list[int]] = defaultdict(list)
        for index, row in enumerate(self.rows):
            self.indices_by_visit[row.visit].append(index)
        self.timed_rows = sorted(
            (row for row in self.rows if math.isfinite(row.time)), key=lambda row: row.is_screening
        )
        by_visit = defaultdict(list)
        for row in self.timed_rows:
            by_visit[row.visit].append(row)
        # The forms of one visit may be dated days apart, and take the first one's time.
        self._visit_times = {
            visit: first.time
            for visit, (first, *others) in by_visit.items()
            if visit and not any(_is_recurring_label(first, other) for other in others)
        }

    def get_time(self, row: _Row) -> float:
        return self._visit_times.get(row.visit, row.time)


class Timeline:
    """Times in years since one scan's visit or, without a source of time, in visits."""

    def __init__(self, resolver: VisitTimeResolver, scan: int, subject: SubjectRows) -> None:
        self._record = record = resolver.records[scan]
        self._subject, self._exclude_conflicts = subject, resolver.columns.options.exclude_conflicts
        self._parse_visit = parse_visit_years if resolver.source else parse_visit_number
        scan_rows = [subject.rows[index] for index in sorted(self._find_scan_rows(resolver))]
        self._scan_cells = {row.cell for row in scan_rows}
        visits = (row.visit for row in scan_rows if row.visit)
        self._visit = next(visits, record.normalized_visit or "")
        timed_rows = [row for row in scan_rows if math.isfinite(row.time)]
        if timed_rows:
            self._origin = subject.get_time(min(timed_rows, key=lambda row: row.is_screening))
        else:
            self._origin = record.date if resolver.is_dated else math.nan
        is_unlocated = math.isnan(self._origin) and not (self._visit or record.exclusion)
        if is_unlocated and len(subject.timed_rows) > 1:
            table, row = subject.timed_rows[0].cell
            raise InputError(
                f"{table.format_row_location(row)}: {record.id} has rows at several times, and it "
                "is not known which is the scan's. Put the date or the visit in each scan's name, "
                "or select that row with --where, as --where days=0."
            )

    def _find_scan_rows(self, resolver: VisitTimeResolver) -> set[int]:
        """Return the indices of the subject's rows that are at the scan's visit."""
        record, subject, visit = self._record, self._subject, self._record.normalized_visit
        indices = set(subject.indices_by_visit.get(visit, ())) if visit else set()
        for table_index, join in enumerate(resolver.joins):
            rows = record.rows[table_index] or record.visit_rows[table_index]
            times = resolver.years[table_index]
            if not join.visits and len(rows) > 1 and np.ptp(np.nan_to_num(times[rows])) > 0:
                continue  # These are all of the subject's visits.
            for row in rows:
                index = subject.index_by_cell.get((join.table, row))
                if index is not None and not (visit and subject.rows[index].visit):
                    indices.add(index)
        return indices

    def list_rows(self) -> list[Cell]:
        return [row.cell for row in self._subject.rows]

    def compute_time_until(self, other: Timeline) -> float:
        """Return the time from this scan to the `other` scan of the same subject, or NaN."""
        interval = other._record.date - self._record.date
        if math.isnan(interval):
            interval = other._origin - self._origin
        return self._resolve_interval(interval, other._visit)

    def build_history(self, name: str, values: Mapping[Cell, Value]) -> dict[float, Value]:
        """Return the `values` of the column `name` by time, in order.

        Screening only fills blanks at baseline. Two values at one time raise InputError or, with
        --exclude-conflicts, exclude the scan.
        """
        rows_by_time = defaultdict(list)
        for row in self._subject.rows:
            if row.cell in values and math.isfinite(elapsed := self._compute_elapsed_time(row)):
                rows_by_time[elapsed].append(row)
                if elapsed > 0:
                    self._record.follow_up_rows.add(row.cell)
        history = {}
        for elapsed, rows in sorted(rows_by_time.items()):
            preferred = [row for row in rows if not row.is_screening] or rows
            distinct = {values[row.cell]: row.cell for row in preferred}
            if len(distinct) > 1:
                if self._exclude_conflicts:
                    self._record.exclude(CONFLICTING_ROWS)
                    return {}
                raise InputError(
                    f"{describe_conflict(name, self._record, distinct)}, at the same time. Correct "
                    "the table, name the column of times with --time, or exclude such scans with "
                    "--exclude-conflicts."
                )
            [history[elapsed]] = distinct
        return history

    def find_visit_time(self, visit: str) -> float:
        """Return the time of `visit`, or NaN if the subject lacks it or its time is unknown."""
        indices = self._subject.indices_by_visit.get(normalize_visit(visit))
        return self._compute_elapsed_time(self._subject.rows[indices[0]]) if indices else math.nan

    def find_untimed_rows(self, values: Mapping[Cell, Value]) -> list[Cell]:
        """Return the subject's cells in `values` whose time is unknown."""
        rows = (row for row in self._subject.rows if row.cell in values)
        return [row.cell for row in rows if math.isnan(self._compute_elapsed_time(row))]

    def _compute_elapsed_time(self, row: _Row) -> float:
        if row.cell in self._scan_cells:
            return 0.0
        return self._resolve_interval(self._subject.get_time(row) - self._origin, row.visit)

    def _resolve_interval(self, interval: float, visit: str) -> float:
        """Return `interval` or, if it is NaN, the nominal time until `visit`."""
        if math.isnan(interval):
            interval = self._parse_visit(visit) - self._parse_visit(self._visit)
        return round(float(interval), 9)  # Rounding preserves ties.


class Timelines:
    """Builds each scan's timeline when it is first requested."""

    def __init__(self, resolver: VisitTimeResolver) -> None:
        self._resolver = resolver
        self._subjects: dict[tuple[int, ...], SubjectRows] = {}
        self._timelines: dict[int, Timeline] = {}

    def __call__(self, scan: int) -> Timeline:
        if scan not in self._timelines:
            row_lists = (join.get_subject_rows(scan) for join in self._resolver.joins)
            key = tuple(rows[0] if rows else -1 for rows in row_lists)
            if key not in self._subjects:
                self._subjects[key] = SubjectRows(self._resolver, scan)
            self._timelines[scan] = Timeline(self._resolver, scan, self._subjects[key])
        return self._timelines[scan]


def _iter_rows(resolver: VisitTimeResolver, table_index: int, scan: int) -> Iterator[_Row]:
    join, years = resolver.joins[table_index], resolver.years[table_index]
    for row in join.get_subject_rows(scan):
        label = join.visits[row] if join.visits else ""
        yield _Row((join.table, row), normalize_visit(label), is_screening(label), years[row])


def _is_recurring_label(first: _Row, other: _Row) -> bool:
    """Return whether two rows of one table share an untimed label, as unscheduled visits do."""
    is_same_form = first.cell[0] is other.cell[0] and first.is_screening == other.is_screening
    return is_same_form and first.time != other.time and math.isnan(parse_visit_years(first.visit))
