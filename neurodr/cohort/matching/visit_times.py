"""The time of each table row in years, from dates, from numbers with a unit, or from codes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from shlex import quote

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.matching.requested_columns import RequestedColumns
from neurodr.cohort.matching.subjects import ScanRecord
from neurodr.cohort.matching.table_join import TableJoin, collect_table_visits
from neurodr.cohort.matching.time_checks import check_visit_times
from neurodr.errors import InputError
from neurodr.formatting import join_with_and
from neurodr.io.conventions import NACC_DATE_COLUMNS, TIME_UNITS_BY_COLUMN
from neurodr.io.tables.column_names import is_date_column, is_elapsed_time_column, strip_punctuation
from neurodr.io.tables.dates import FORMATS_BY_ORDER, is_numeric_time, parse_dates, read_dates
from neurodr.io.tables.table import Table, require_column
from neurodr.io.tables.values import normalize_label
from neurodr.io.visit_codes import YEARS_PER_UNIT, has_timed_codes

_UNIT_PATTERNS = {"days": "day", "weeks": "week", "months": "month", "years": "year|yrs"}
_AGE_NAME = re.compile(r"(?<![a-z])age|Age|(?<![A-Z])AGE")
_MAX_AGE_YEARS = 125
_DATE_CELL = re.compile(r"\d{1,4}([-/.])\w+\1\d{2,4}")
_CODE_SOURCE = "the visit codes"


def parse_time_unit(name: str) -> str | None:
    """Return the unit that the column `name` states, or None if it states none or several."""
    units = [unit for unit, pattern in _UNIT_PATTERNS.items() if re.search(pattern, name, re.I)]
    return units[0] if len(units) == 1 else TIME_UNITS_BY_COLUMN.get(strip_punctuation(name))


@dataclass(frozen=True)
class VisitTimeResolver:
    """Finds the source of visit times, and reads each table's times when first needed."""

    joins: Sequence[TableJoin]
    columns: RequestedColumns
    records: Sequence[ScanRecord]  # whose names may hold visit codes or dates
    time_option: str | None  # --time, as COLUMN or COLUMN=FORM

    @cached_property
    def _user_column(self) -> str:
        name = (self.time_option or "").partition("=")[0].strip()
        return name and require_column(self.columns.tables, name, "--time")

    @cached_property
    def _user_form(self) -> str:
        """The unit or date order in `--time`, or ""."""
        form = (self.time_option or "").partition("=")[2].strip()
        forms = [*YEARS_PER_UNIT, *FORMATS_BY_ORDER]
        if form and form not in forms:
            raise InputError(
                f"--time {self.time_option}: after the column comes one of {join_with_and(forms)}."
            )
        return form

    @cached_property
    def _numeric_column(self) -> str | None:
        """The column of elapsed time or age that gives the times, unless dates do."""
        if name := self._user_column:
            cells = [cell for join in self.joins for cell in join.table.get_cells(name)]
            is_numeric = not is_date_column(name) and is_numeric_time(cells)
            return name if self._user_form in YEARS_PER_UNIT or is_numeric else None
        if any(map(self.has_visit_dates, range(len(self.joins)))):
            return None
        candidates = (
            column
            for join in self.joins
            for column in filter(is_elapsed_time_column, join.table.columns)
            if _count_later_times(join, [column])
        )
        return next(candidates, None)

    @cached_property
    def date_columns(self) -> list[list[str]]:
        """By table: its date column, or its year, month and day columns, or an empty list."""
        return list(map(self._find_date_columns, self.joins))

    def _find_date_columns(self, join: TableJoin) -> list[str]:
        table = join.table
        user_column = table.find_column(self._user_column)
        if user_column and not self._numeric_column and any(table.columns[user_column]):
            return [user_column]
        names = [name for name in table.columns if is_date_column(name) and name != user_column]
        by_key = {strip_punctuation(column): column for column in table.columns}
        candidates = [[name] for name in names if any(table.columns[name])]
        if by_key.keys() >= set(NACC_DATE_COLUMNS):
            candidates.append([by_key[key] for key in NACC_DATE_COLUMNS])

        def rank_candidate(names: list[str]) -> tuple[bool, int]:
            """Rank text before serial numbers, and then by the number of visits that are dated."""
            is_numeric = len(names) == 1 and is_numeric_time(table.columns[names[0]])
            return is_numeric, 0 if join.per_scan else -_count_later_times(join, names)

        return min(candidates, key=rank_candidate, default=[])

    def has_visit_dates(self, table_index: int) -> bool:
        """Return whether any subject has several dates in the table at `table_index`."""
        return _count_later_times(self.joins[table_index], self.date_columns[table_index]) > 0

    @cached_property
    def dates(self) -> list[Array]:
        """By table: (rows,) years since 1970, with NaN where a row has no date."""
        tables = (join.table for join in self.joins)
        return list(map(self._read_dates, tables, self.date_columns, strict=True))

    def _read_dates(self, table: Table, columns: list[str]) -> Array:
        if len(columns) == 1:
            order = self._user_form if self._user_form in FORMATS_BY_ORDER else ""
            return read_dates(table, columns[0], self.columns.get_missing_codes(columns[0]), order)
        rows = zip(*map(table.get_cells, columns or [""]), strict=True)
        return parse_dates(["-".join(map(normalize_label, parts)) for parts in rows], "%Y-%m-%d")

    @cached_property
    def is_dated(self) -> bool:
        """Whether visit times come from dates."""
        has_visit_dates = any(map(self.has_visit_dates, range(len(self.joins))))
        return not self._numeric_column and (has_visit_dates or bool(self._user_column))

    @cached_property
    def years(self) -> list[Array]:
        """By table: (rows,) checked times on one scale, with NaN where a row has none."""
        if self.is_dated:
            years, names = self.dates, self.date_columns
        elif name := self._numeric_column:
            years = [self._read_numeric_times(join.table, name) for join in self.joins]
            names = [[name]] * len(self.joins)
        else:
            return [np.full(len(join.table.line_numbers), np.nan) for join in self.joins]
        is_unit_assumed = not (self.is_dated or self._stated_unit)
        for join, table_years, columns in zip(self.joins, years, names, strict=True):
            if columns and not self.columns.get_missing_codes(columns[0]).is_exhaustive:
                check_visit_times(join, table_years, columns, is_unit_assumed)
        return years

    @property
    def _stated_unit(self) -> str | None:
        """The unit of `_numeric_column`, from `--time` or from its name."""
        return self._user_form or parse_time_unit(self._numeric_column or "")

    def _read_numeric_times(self, table: Table, name: str) -> Array:
        numbers = np.full(len(table.line_numbers), np.nan)
        cells = [(table, row) for row in range(len(numbers))] if table.find_column(name) else []
        for (_, row), number in self.columns.read_numbers(name, cells).values.items():
            numbers[row] = number
        unit = self._stated_unit
        if not unit and _AGE_NAME.search(name) and not (numbers > _MAX_AGE_YEARS).any():
            unit = "years"
        if unit not in YEARS_PER_UNIT:
            raise InputError(
                f"{name} holds numbers whose unit is unknown. State it, as --time "
                f"{quote(f'{name}=months')}. The units are {join_with_and(YEARS_PER_UNIT)}."
            )
        return numbers * YEARS_PER_UNIT[unit]

    @cached_property
    def source(self) -> str:
        """A phrase for the source of the times; empty if visits have at most an order."""
        if self.is_dated:
            names = dict.fromkeys(column for columns in self.date_columns for column in columns)
            return f"the dates in {join_with_and(names)}"
        if self._numeric_column:
            return f"the column {self._numeric_column}"
        scan_visits = {record.normalized_visit or "" for record in self.records}
        if has_timed_codes(collect_table_visits(self.joins) | scan_visits):
            return _CODE_SOURCE
        has_scan_dates = any(np.isfinite(record.date) for record in self.records)
        return "the scans' dates" if has_scan_dates else ""

    def describe_unused_times(self) -> list[str]:
        """Return a note if nominal times are used although a column may hold the actual ones."""
        names = [
            name
            for join in (self.joins if self.source == _CODE_SOURCE else ())
            for name, cells in join.table.columns.items()
            if any(map(_DATE_CELL.match, cells)) and _count_later_times(join, [name])
        ]
        if not names:
            return []
        return [
            f"Visit times are nominal, from the visit codes. If {names[0]} holds the dates of the "
            f"visits, add --time {quote(names[0])}."
        ]


def _count_later_times(join: TableJoin, columns: Sequence[str]) -> int:
    """Count the distinct, non-empty values of `columns` beyond each subject's first."""
    ids = join.table.columns[join.id_column]
    rows = {row for row in zip(ids, *map(join.table.get_cells, columns), strict=True) if all(row)}
    return len(rows) - len({row[0] for row in rows})
