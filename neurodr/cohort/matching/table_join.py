"""The join of each table to the scans, which gives every scan its subject's rows."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from shlex import quote

from neurodr.cohort.matching import ids as id_columns
from neurodr.cohort.matching.ids import (
    IdMatch,
    contains_paths,
    group_rows_by_id,
    match_ids,
    match_paths,
)
from neurodr.errors import ErrorCollector, InputError
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io.conventions import ADNI_ROSTER_COLUMN
from neurodr.io.discovery import ScanList
from neurodr.io.filenames import (
    Span,
    build_full_span,
    compute_id_pattern,
    find_id_spans,
    normalize_id,
    strip_leading_zeros,
)
from neurodr.io.tables.column_names import is_elapsed_time_column, is_id_column, strip_punctuation
from neurodr.io.tables.table import KeyColumns, Table
from neurodr.io.visit_codes import normalize_visit
from neurodr.messages import Message


@dataclass(frozen=True)
class TableJoin:
    """One table, and the rows that each scan matches in it."""

    table: Table
    id_match: IdMatch
    id_column: str
    visit_column: str | None
    is_direct: bool  # matched by the scans' names, and not through another table

    @property
    def per_scan(self) -> bool:
        """Whether rows identify a scan, and not only its subject."""
        return self.id_match.column != self.id_column

    @cached_property
    def visits(self) -> list[str]:
        """The visit of each row; empty if the table has no visit column."""
        return self.table.read_visits(self.visit_column, self.id_column)

    def get_subject_rows(self, scan: int) -> list[int]:
        """Return all rows of the subject of `scan`, regardless of visit and `--where`."""
        rows = self._rows_by_subject.get(normalize_id(self.get_cell(self.id_column, scan)))
        return rows if rows and self.per_scan else self.id_match.rows.get(scan, [])

    @cached_property
    def _rows_by_subject(self) -> dict[str, list[int]]:
        return group_rows_by_id(self.table.columns[self.id_column])

    def get_cell(self, column: str, scan: int) -> str:
        cells = self.table.columns[column]
        return min(
            filter(None, (cells[row] for row in self.id_match.rows.get(scan, ()))), default=""
        )

    def describe_join(self) -> list[str]:
        visit = f" and {self.visit_column}" if self.visit_column and not self.per_scan else ""
        matched = (
            f"{self.table.path.name} was matched to the scans by {self.id_match.column}{visit}."
        )
        notes: list[str] = [Message.info(matched)]
        is_roster_id = strip_punctuation(self.id_match.column) == ADNI_ROSTER_COLUMN
        if self.id_match.repadded_count and not is_roster_id:
            scans = format_count(self.id_match.repadded_count, "scan")
            notes.append(f"{self.table.path.name}: {scans} matched apart from leading zeros.")
        return notes


def collect_table_visits(joins: Sequence[TableJoin]) -> set[str]:
    """Return the normalised visits of all `joins`."""
    return {normalize_visit(visit) for join in joins for visit in set(join.visits)}


@dataclass(frozen=True)
class TableMatcher:
    """Matches tables to the scans by ID."""

    scans: ScanList
    keys: KeyColumns
    design_columns: Sequence[str]  # never an ID column
    pattern_ids: list[str] | None  # each scan's ID according to --id-pattern

    def match_tables(self, tables: Sequence[Table]) -> list[TableJoin]:
        """Join each of `tables` to the scans' names, or else to the IDs of a joined table."""
        joins: list[TableJoin] = []
        errors, unmatched = ErrorCollector(), []
        for table in sorted(tables, key=lambda table: not self._find_path_columns(table)):
            with errors.collect_errors():
                # If rows name the files, numbers in the file names may not be subject IDs.
                per_scan_joins = (
                    [] if self._find_path_columns(table) else [x for x in joins if x.per_scan]
                )
                if join := self._match_through_joins(
                    table, per_scan_joins
                ) or self._match_scan_names(table):
                    joins.append(join)
                else:
                    unmatched.append(table)
        errors.raise_if_any()
        for table in unmatched:
            with errors.collect_errors():
                if not (join := self._match_through_joins(table, joins)):
                    raise self._build_no_match_error(table)
                joins.append(join)
        errors.raise_if_any()
        return sorted(joins, key=lambda join: tables.index(join.table))

    def _find_path_columns(self, table: Table) -> list[str]:
        if column := table.find_column(self.keys.image):
            return [column]
        return [column for column, cells in table.columns.items() if contains_paths(cells)]

    def _match_scan_names(self, table: Table) -> TableJoin | None:
        names, columns = self.pattern_ids or self.scans.names, self._find_path_columns(table)
        path_matches = [
            match_paths(column, table.columns[column], self.scans) for column in columns
        ]
        if not table.find_column(self.keys.image):
            return self._search_id_columns(table, names, path_matches, is_direct=True)
        matches = (
            path_matches
            if path_matches[0].rows
            else _match_columns(table, columns, names, bool(self.pattern_ids))
        )
        return (
            self._build_join(table, matches, is_direct=True)
            if matches and matches[0].rows
            else None
        )

    def _match_through_joins(self, table: Table, joins: Sequence[TableJoin]) -> TableJoin | None:
        for other in joins:
            for column in dict.fromkeys(
                [other.id_column, *id_columns.find_subject_columns(other.table)]
            ):
                ids = [other.get_cell(column, scan) for scan in range(len(self.scans))]
                if join := self._search_id_columns(table, ids, [], is_direct=False):
                    return join
        return None

    def _search_id_columns(
        self, table: Table, names: list[str], path_matches: list[IdMatch], is_direct: bool
    ) -> TableJoin | None:
        """Join `table` by the columns that match `names`, one per scan, or return None."""
        user_column = table.find_column(self.keys.id)
        excluded_columns = [table.find_column(name) for name in self.design_columns]
        excluded_columns += [name for name in table.columns if is_elapsed_time_column(name)]
        likely, texts = id_columns.find_candidate_columns(
            table, table.find_visit_column(self.keys.visit), excluded_columns
        )
        for columns in [[user_column, *likely]] if user_column else [likely, texts]:
            matches = [
                match
                for match in _match_columns(
                    table, columns, names, is_full_name=is_direct and bool(self.pattern_ids)
                )
                if match.column == user_column
                or id_columns.is_credible_match(table, match, len(names))
            ]
            if candidates := id_columns.filter_candidate_matches(
                path_matches + matches, user_column
            ):
                return self._build_join(table, candidates, is_direct)
        return None

    def _build_join(self, table: Table, matches: list[IdMatch], is_direct: bool) -> TableJoin:
        id_columns.require_consistent_matches(table, matches, self.scans)
        best = id_columns.select_preferred_match(matches)
        for scan, spans in best.ambiguous_spans.items():
            name = self.scans.names[scan]
            patterns = " or ".join(
                f"--id-pattern {quote(_build_id_regex(name, span))}" for span in spans
            )
            ids = " or ".join(repr(span.key) for span in spans)
            raise InputError(
                f"The ID in {self.scans.describe_scan(scan)} is ambiguous: it could be {ids} in "
                f"{best.column} of {table.path}. Locate the ID{f' with {patterns}' * is_direct}."
            )
        is_path_column = best.column in self._find_path_columns(table)
        column = table.find_column(self.keys.id)
        column = column or id_columns.select_id_column(table, matches, best, is_path_column)
        return TableJoin(table, best, column, table.find_visit_column(self.keys.visit), is_direct)

    def _build_no_match_error(self, table: Table) -> InputError:
        user_column = table.find_column(self.keys.image) or table.find_column(self.keys.id)
        column = user_column or next(filter(is_id_column, table.columns), next(iter(table.columns)))
        problem = f"{user_column} does not name" if user_column else "no column names"
        names = format_truncated_list((self.pattern_ids or self.scans.names)[:2])
        return InputError(
            f"{table.path}: {problem} any of the scans. They have names such as {names}, and "
            f"{column} has values such as {format_truncated_list(table.columns[column][:2])}. "
            "Check the table, or define the match with --id-column, --id-pattern or --image-column."
        )


def _build_id_regex(name: str, span: Span) -> str:
    """Build an `--id-pattern` that captures `span` in names like `name`."""
    start = name.rfind("/", 0, span.start) + 1
    before, id_text = re.escape(name[start : span.start]), re.escape(name[span.start : span.end])
    prefix = re.sub(r"\d+(?=\D)", r"\\d+", before)  # a last digit is a tissue's
    group = re.sub(r"\d+", r"\\d+", id_text)
    return rf"/{prefix}({group})[^/]*" + "/[^/]*" * span.slot[0] + "$"


def _match_columns(
    table: Table, columns: Collection[str], names: list[str], is_full_name: bool
) -> list[IdMatch]:
    rows_by_column = {column: group_rows_by_id(table.columns[column]) for column in columns}
    id_patterns = {compute_id_pattern(key) for rows in rows_by_column.values() for key in rows}
    spans = (
        [[build_full_span(name)] for name in names]
        if is_full_name
        else list(find_id_spans(names, id_patterns))
    )
    span_keys = {strip_leading_zeros(span.key) for scan_spans in spans for span in scan_spans}
    return [
        match_ids(column, rows, spans)
        for column, rows in rows_by_column.items()
        if not span_keys.isdisjoint(map(strip_leading_zeros, rows))
    ]
