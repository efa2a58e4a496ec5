"""The rows of cohort.csv: whether each scan and each table row was used, and why not."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from neurodr.cohort.matching.join import JoinedTables
from neurodr.formatting import format_count
from neurodr.io.discovery import ScanList
from neurodr.io.exclusions import Exclusion, ExclusionReason, format_exclusion_counts
from neurodr.messages import Message

_NO_ID = Exclusion(ExclusionReason.NO_ID, "no ID")
_NO_SCAN = Exclusion(ExclusionReason.NO_SCAN, "no scan")
_NO_SCAN_AT_VISIT = Exclusion(ExclusionReason.NO_SCAN_AT_VISIT, "no scan at this visit")
_DUPLICATE_ROW = Exclusion(ExclusionReason.DUPLICATE_ROW, "repeats another row")


class InclusionRow(NamedTuple):
    id: str
    visit: str
    image: str  # empty for a table row that is listed without a scan
    table: str
    row: int | None
    exclusion: Exclusion | None


def list_inclusion_rows(scans: ScanList, joined: JoinedTables) -> list[InclusionRow]:
    """List each scan with its first table row, then skipped files, then all other table rows."""
    rows, listed = [], set()
    for scan, record in enumerate(joined.records):
        file_name, line_number = "", None
        if first := next(((index, x[0]) for index, x in enumerate(record.rows) if x), None):
            table, row = joined.joins[first[0]].table, first[1]
            file_name, line_number = table.get_row_path(row).name, table.line_numbers[row]
            listed.add(first)
        image, visit = scans.describe_scan(scan), record.visit or ""
        rows.append(InclusionRow(record.id, visit, image, file_name, line_number, record.exclusion))
    for path, detail in scans.skipped.items():
        exclusion = Exclusion(ExclusionReason.NOT_A_SUBJECT, "not a subject", detail)
        rows.append(InclusionRow("", "", str(path), "", None, exclusion))
    for table_index in range(len(joined.joins)):
        rows += _iter_unlisted_rows(joined, table_index, listed)
    return rows


def build_inclusion_table(rows: Sequence[InclusionRow]) -> pd.DataFrame:
    """Convert `rows` to the columns of cohort.csv."""
    values = [(*row[:-1], not row.exclusion, str(row.exclusion or "")) for row in rows]
    columns = [*InclusionRow._fields[:-1], "used", "reason"]
    return pd.DataFrame(values, columns=columns).astype({"row": "Int64", "used": bool})


def describe_exclusions(rows: Sequence[InclusionRow], scan_noun: str) -> Iterator[str]:
    """Yield a note that counts the excluded scans by reason, and one for the table rows."""
    for is_scan, noun in (True, scan_noun), (False, "table row"):
        if exclusions := [x.exclusion for x in rows if x.exclusion and bool(x.image) == is_scan]:
            counts = format_exclusion_counts(exclusions)
            note = f"Excluded {format_count(len(exclusions), noun)}: {counts}."
            yield note if is_scan else Message.info(note)


def _iter_unlisted_rows(
    joined: JoinedTables, table_index: int, listed: set[tuple[int, int]]
) -> Iterator[InclusionRow]:
    join = joined.joins[table_index]
    table, exclusions = join.table, _find_row_exclusions(joined, table_index)
    ids = table.columns[join.id_column]
    visits = join.visits or [""] * len(ids)
    for row, line_number in enumerate(table.line_numbers):
        if (table_index, row) not in listed:
            exclusion = exclusions.get(row, _NO_SCAN if ids[row] else _NO_ID)
            file_name = table.get_row_path(row).name
            yield InclusionRow(ids[row], visits[row], "", file_name, line_number, exclusion)


def _find_row_exclusions(joined: JoinedTables, table_index: int) -> dict[int, Exclusion | None]:
    """Return the exclusion, or None if it is used, of each row whose subject has a scan."""
    join = joined.joins[table_index]
    exclusions: dict[int, Exclusion | None] = {
        row: _NO_SCAN_AT_VISIT for rows in join.id_match.rows.values() for row in rows
    }
    exclusions |= joined.row_exclusions[table_index].reasons
    names = [join.visit_column, *(join.table.find_column(v.name) for v in joined.variables)]
    columns = [join.table.columns[name] for name in names if name]
    # Included scans come last, so that a row that any of them uses counts as used.
    for record in sorted(joined.records, key=lambda record: not record.exclusion):
        seen = set()
        for row in record.rows[table_index]:
            cells = tuple(column[row] for column in columns)
            exclusions[row] = _DUPLICATE_ROW if cells in seen else record.exclusion
            seen.add(cells)
    follow_up = (cell for x in joined.records if not x.exclusion for cell in x.follow_up_rows)
    return exclusions | {row: None for table, row in follow_up if table is join.table}
