"""The value of one column for each scan, combined over all tables that have the column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from neurodr.cohort.matching.requested_columns import RequestedColumns
from neurodr.cohort.matching.subjects import ScanRecord
from neurodr.cohort.matching.table_join import TableJoin
from neurodr.errors import InputError
from neurodr.formatting import format_count
from neurodr.io.exclusions import CONFLICTING_ROWS
from neurodr.io.tables.values import Cell, Column, Value
from neurodr.io.visit_codes import is_screening

DistinctValues = dict[Value, Cell]  # each distinct value, with a cell that holds it


@dataclass(frozen=True)
class Variable:
    name: str  # as the table spells it
    role: str  # target, covariate or site
    values: list[Value | None]  # by scan
    column: Column  # with the counts of missing codes and censored values

    def to_series(self) -> pd.Series:
        is_text = any(isinstance(value, str) for value in self.values)
        return pd.Series(self.values, dtype=object if is_text else float, name=self.name)


def collect_variable(
    requested: RequestedColumns,
    name: str,
    joins: Sequence[TableJoin],
    records: Sequence[ScanRecord],
    read: Callable[[str, Sequence[Cell]], Column] | None = None,
) -> Variable:
    """Collect the column `name` for each included scan, parsed by `read` if that is given.

    A scan's rows fill each other's blanks, and screening fills those of baseline. Rows that
    conflict raise InputError or, with --exclude-conflicts, exclude the scan.
    """
    sources = [(index, join) for index, join in enumerate(joins) if join.table.find_column(name)]
    scan_rows = [
        [] if record.exclusion else [(j, row) for index, j in sources for row in record.rows[index]]
        for record in records
    ]
    cells = [(join.table, row) for rows in scan_rows for join, row in rows]
    column = (read or requested.read_variable)(name, cells)
    distinct = [_collect_distinct_values(rows, column) for rows in scan_rows]
    role = "" if read else requested.roles.get(name, "site")
    conflicts = [scan for scan, values in enumerate(distinct) if len(values) > 1]
    if conflicts and not requested.options.exclude_conflicts:
        conflict = describe_conflict(name, records[conflicts[0]], distinct[conflicts[0]])
        site_hint = " To ignore sites, add --site none." * (role == "site")
        raise InputError(
            f"Rows conflict for {format_count(len(conflicts), 'scan')}: {conflict}. Correct the "
            "table, select rows with --where, give --visit-column if they are different visits, "
            f"or exclude such scans with --exclude-conflicts.{site_hint}"
        )
    for scan in conflicts:
        records[scan].exclude(CONFLICTING_ROWS)
        distinct[scan].clear()
    return Variable(name, role, [next(iter(values), None) for values in distinct], column)


def describe_conflict(name: str, record: ScanRecord, values: DistinctValues) -> str:
    """Describe the first two `values` of the column `name` for `record`, with their rows."""
    first, second, *_ = (
        f"{value!r} in {table.format_row_location(row)}" for value, (table, row) in values.items()
    )
    return f"{name} of {record.id} is {first} but {second}"


def _collect_distinct_values(rows: list[tuple[TableJoin, int]], column: Column) -> DistinctValues:
    """Return the values of `column` in `rows`, using screening rows only if no other has one."""
    regular: DistinctValues = {}
    screening: DistinctValues = {}
    for join, row in rows:
        if (cell := (join.table, row)) in column.values:
            values = screening if join.visits and is_screening(join.visits[row]) else regular
            values[column.values[cell]] = cell
    return regular or screening
