"""Assignment of each scan's visit, and of the table rows at that visit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from shlex import quote

from neurodr.cohort.matching.subjects import ScanRecord
from neurodr.cohort.matching.table_join import TableJoin
from neurodr.errors import InputError
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io.discovery import ScanList
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.tables.conditions import RowExclusions
from neurodr.io.visit_codes import VisitSelection, is_screening, normalize_visit
from neurodr.messages import Message

NO_ROW = Exclusion(ExclusionReason.NO_ROW, "no row in the table")
NO_ROW_AT_VISIT = Exclusion(ExclusionReason.NO_ROW_AT_VISIT, "no row for this visit")
OTHER_VISIT = Exclusion(ExclusionReason.OTHER_VISIT, "not the visit asked for")

_Visits = dict[str, str]  # a subject's visit labels in one table, by normalised visit


@dataclass(frozen=True)
class VisitMatcher:
    scans: ScanList
    joins: Sequence[TableJoin]
    selection: VisitSelection
    row_exclusions: Sequence[RowExclusions]  # for each table
    targets: Sequence[str]

    @cached_property
    def _is_screening_only(self) -> list[bool]:
        """By table: whether it has only screening rows and no outcome, to use at any visit."""
        return [
            not (join.per_scan or any(map(join.table.find_column, self.targets)))
            and bool(join.visits)
            and all(
                is_screening(join.visits[r])
                for subject_rows in join.id_match.rows.values()
                for r in subject_rows
            )
            for join in self.joins
        ]

    def _get_row_visits(self, table_index: int) -> list[str]:
        return [] if self._is_screening_only[table_index] else self.joins[table_index].visits

    def assign_visits(self, records: list[ScanRecord]) -> list[str]:
        """Set the visit, rows and exclusion of each of `records`, and return notes."""
        tables = range(len(self.joins))
        by_table = [
            [self._collect_subject_visits(table_index, scan) for table_index in tables]
            for scan in range(len(records))
        ]
        # A table with one visit per subject gives the visit of a scan whose name has none.
        has_one_visit = [
            all(len(subject_rows[table_index]) <= 1 for subject_rows in by_table)
            for table_index in tables
        ]
        unnamed = [scan for scan, record in enumerate(records) if not record.visit]
        included = [scan for scan, record in enumerate(records) if not record.exclusion]
        if ambiguous_scans := [
            s for s in included if not self._infer_visit(records[s], by_table[s], has_one_visit)
        ]:
            raise self._build_ambiguous_visit_error(ambiguous_scans, by_table[ambiguous_scans[0]])
        for record in records:
            record.rows = record.visit_rows = [[] for _ in tables]
        for scan in included:
            self._assign_rows(scan, records[scan])
        self._require_shared_visits(records)
        if any(join.per_scan for join in self.joins):
            self._label_unnamed_visits(records)
            return []
        return _describe_inferred_visits([records[scan] for scan in unnamed])

    def _collect_subject_visits(self, table_index: int, scan: int) -> _Visits:
        join = self.joins[table_index]
        rows = join.id_match.rows.get(scan, []) if join.visits else []
        if self._is_screening_only[table_index] and "bl" not in self.selection.by_image.values():
            return {}
        if not join.per_scan:
            rows = self._filter_rows_by_visit(
                table_index,
                [r for r in rows if r not in self.row_exclusions[table_index].by_visit],
                None,
            )
        return {normalize_visit(label): label for label in sorted(join.visits[row] for row in rows)}

    def _infer_visit(
        self, record: ScanRecord, by_table: list[_Visits], has_one_visit: list[bool]
    ) -> bool:
        """Set the visit from the scan's row, name or subject. Return False if it is ambiguous."""
        per_scan_visits = [
            visits for join, visits in zip(self.joins, by_table, strict=True) if join.per_scan
        ]
        row_visit = next((visits for visits in per_scan_visits if len(visits) == 1), None)
        if record.visit and not row_visit:
            record.normalized_visit = self.selection.map_image_visit(record.visit)
            return True
        merged = {visit: label for visits in by_table for visit, label in visits.items()}
        single_visits = (
            visits
            for visits, is_single in zip(by_table, has_one_visit, strict=True)
            if visits and is_single
        )
        candidates = row_visit or next(single_visits, merged)
        if len(candidates) == 1:
            [(record.normalized_visit, record.visit)] = candidates.items()
        return len(candidates) <= 1

    def _assign_rows(self, scan: int, record: ScanRecord) -> None:
        subject_rows = [join.id_match.rows.get(scan, []) for join in self.joins]
        record.visit_rows = visit_rows = [
            record.dated_rows.get(
                table_index, self._filter_rows_by_visit(table_index, rows, record.normalized_visit)
            )
            for table_index, rows in enumerate(subject_rows)
        ]
        record.rows = [
            [row for row in rows if row not in excluded.reasons]
            for rows, excluded in zip(visit_rows, self.row_exclusions, strict=True)
        ]
        labels = [
            self._get_row_visits(table_index)[row]
            for table_index, rows in enumerate(record.rows)
            if self._get_row_visits(table_index)
            for row in rows
        ]
        record.visit = min(labels, key=lambda x: (is_screening(x), x), default=record.visit)
        record.exclusion = self._find_exclusion(record, subject_rows, visit_rows)

    def _filter_rows_by_visit(
        self, table_index: int, rows: list[int], visit: str | None
    ) -> list[int]:
        """Return the `rows` at `visit` or, if it is None, at any visit that `--visit` selects."""
        if not (labels := self._get_row_visits(table_index)):
            return rows
        if visit is None:
            return [
                row for row in rows if self.selection.includes_visit(normalize_visit(labels[row]))
            ]
        return [row for row in rows if normalize_visit(labels[row]) == visit]

    def _find_exclusion(
        self, record: ScanRecord, subject_rows: list[list[int]], visit_rows: list[list[int]]
    ) -> Exclusion | None:
        visit = record.normalized_visit
        if visit is not None and not self.selection.includes_visit(visit):
            return OTHER_VISIT
        if self.joins and not any(visit_rows):
            return NO_ROW_AT_VISIT if any(subject_rows) else NO_ROW
        for excluded, rows, kept in zip(self.row_exclusions, visit_rows, record.rows, strict=True):
            if rows and not kept:
                return excluded.reasons[rows[0]]
        return OTHER_VISIT if visit is None and self.selection.by_image else None

    def _label_unnamed_visits(self, records: list[ScanRecord]) -> None:
        """Use the scan's name as its visit where a subject's scans would share one label."""
        pairs = Counter((record.id, record.visit) for record in records if not record.exclusion)
        for record, name in zip(records, self.scans.names, strict=True):
            if pairs[record.id, record.visit] > 1:
                record.visit = name

    def _build_ambiguous_visit_error(
        self, ambiguous_scans: list[int], by_table: list[_Visits]
    ) -> InputError:
        labels = sorted({label for visits in by_table for label in visits.values()})
        paths = [
            join.table.path for join, visits in zip(self.joins, by_table, strict=True) if visits
        ]
        return InputError(
            f"{self.scans.describe_scan(ambiguous_scans[0])} has no visit in its name, and "
            f"{format_truncated_list(paths)} has several for that subject: "
            f"{format_truncated_list(map(repr, labels))} "
            f"({format_count(len(ambiguous_scans), 'scan')} like this). Select one with --visit, "
            f"as --visit {quote(labels[0])}, or name each row's scan with --image-column."
        )

    def _require_shared_visits(self, records: list[ScanRecord]) -> None:
        """Raise InputError if no scan is at a selected visit, or at any visit of a table."""
        scan_visits = (
            format_truncated_list(sorted({record.visit for record in records if record.visit}), 8)
            or "no known visit"
        )
        if all(record.exclusion == OTHER_VISIT for record in records):
            requested = format_truncated_list(self.selection.by_image)
            raise InputError(f"No scan is at --visit {requested}. The scans are at {scan_visits}.")
        labelled_joins = [
            (table_index, join)
            for table_index, join in enumerate(self.joins)
            if self._get_row_visits(table_index)
        ]
        matched_rows = (
            self._filter_rows_by_visit(table_index, rows, records[scan].normalized_visit)
            for table_index, join in labelled_joins
            for scan, rows in join.id_match.rows.items()
        )
        if (
            labelled_joins
            and not any(matched_rows)
            and not any(record.dated_rows for record in records)
        ):
            join = labelled_joins[0][1]
            raise InputError(
                f"{join.table.path} has no row at any scan's visit: {join.visit_column} holds "
                f"{format_truncated_list(sorted(set(join.visits)), 8)}, and the scans are at "
                f"{scan_visits}. Check --visit; if these are two spellings, pair them with "
                "--visit NAME=LABEL."
            )


def _describe_inferred_visits(unnamed: list[ScanRecord]) -> list[str]:
    visits = Counter(record.visit for record in unnamed if record.visit and not record.exclusion)
    scans = format_count(visits.total(), "scan")
    return (
        [Message.info(f"With no visit in their names, {scans} took their subject's only visit.")]
        if visits
        else []
    )
