"""Detection of a table's ID column, and of the rows that each scan matches in it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from pathlib import PurePosixPath

from neurodr.errors import InputError
from neurodr.io.conventions import ROW_INDEX_COLUMNS, VISIT_COLUMNS
from neurodr.io.discovery import ScanList, strip_image_suffix
from neurodr.io.filenames import Slot, Span, compute_id_pattern, normalize_id, strip_leading_zeros
from neurodr.io.tables.column_names import (
    is_id_column,
    is_site_column,
    is_subject_column,
    strip_punctuation,
)
from neurodr.io.tables.table import Table

# Another slot is a candidate for the ID if it has this fraction of the best slot's count of
# distinct values, or this count.
_MIN_DISTINCT_FRACTION = 0.75
_MIN_DISTINCT_COUNT = 10

_SAMPLE_ROW_COUNT = 200  # rows from which a column's type is inferred
_MEASUREMENT = re.compile(r"-\d+|[-+]?\d*[.,]\d*[1-9]\d*|\d{4}-\d\d-\d\d.*|\d\d?/\d\d?/\d{2,4}")
_FLAGS = {"", "0", "1", "y", "n", "yes", "no", "true", "false"}
_MAX_ROWS_PER_SUBJECT = 12  # on average; above it, a column named `patient` holds classes
_MIN_COVERAGE = 0.9

_SlotKey = tuple[Slot, str]


@dataclass(frozen=True)
class IdMatch:
    """The rows that each scan matches in one column."""

    column: str
    rows: dict[int, list[int]]  # by scan; only the scans that match
    spans: dict[int, Span] = field(default_factory=dict)  # empty for a column of paths
    repadded_count: int = 0  # scans whose ID differs from the table's in leading zeros
    ambiguous_spans: dict[int, list[Span]] = field(default_factory=dict)  # by scan

    @property
    def distinct_id_count(self) -> int:
        """The number of distinct IDs that were matched."""
        return len({rows[0] for rows in self.rows.values()})

    @property
    def has_numeric_keys(self) -> bool:
        return any(span.key.isdigit() for span in self.spans.values())

    def is_consistent_with(self, other: IdMatch) -> bool:
        shared = self.rows.keys() & other.rows.keys()
        return all(set(self.rows[scan]).intersection(other.rows[scan]) for scan in shared)

    def is_inside(self, other: IdMatch) -> bool:
        """Return whether every span is a proper substring of the scan's span in `other`."""
        shared = self.spans.keys() & other.spans.keys()
        return bool(shared) and all(
            _is_nested(self.spans[scan], other.spans[scan]) for scan in shared
        )


def group_rows_by_id(cells: Sequence[str]) -> dict[str, list[int]]:
    """Return the row indices of `cells`, keyed by normalised ID."""
    keys = {
        cell: normalize_id(cell) for cell in set(cells) if cell.casefold() not in ("n/a", "nan")
    }
    rows = defaultdict(list)
    for row, cell in enumerate(cells):
        if key := keys.get(cell):
            rows[key].append(row)
    return dict(rows)


def match_ids(column: str, rows: dict[str, list[int]], spans: Sequence[list[Span]]) -> IdMatch:
    """Match the `rows` of `column`, keyed by normalised ID, to each scan's candidate `spans`."""
    id_patterns = set(map(compute_id_pattern, rows))
    candidates = [
        _remove_nested_spans(
            [span for span in scan_spans if compute_id_pattern(span.key) in id_patterns]
        )
        for scan_spans in spans
    ]
    keys = _map_to_table_keys(
        {(span.slot, span.key) for scan_spans in candidates for span in scan_spans}, rows
    )
    selected, ambiguous = _select_id_spans(candidates, keys)
    table_keys = {scan: keys[span.slot, span.key] for scan, span in selected.items()}
    repadded_count = sum(table_keys[scan] != span.key for scan, span in selected.items())
    return IdMatch(
        column, {s: rows[key] for s, key in table_keys.items()}, selected, repadded_count, ambiguous
    )


def contains_paths(cells: Iterable[str]) -> bool:
    return any(strip_image_suffix(cell) != cell for cell in islice(filter(None, cells), 20))


def match_paths(column: str, cells: Sequence[str], scans: ScanList) -> IdMatch:
    """Match `cells` to `scans`: a cell is a suffix of a scan's path, or ends with its name."""
    by_name, by_suffix = defaultdict(list), defaultdict(list)
    for scan, (name, path) in enumerate(zip(scans.names, scans.paths, strict=True)):
        by_name[_split_path(name)].append(scan)
        parts = _split_path(name if scans.ids else path.as_posix())
        for start in range(len(parts)):
            by_suffix[parts[start:]].append(scan)
    rows = defaultdict(list)
    for row, parts in enumerate(map(_split_path, cells)):
        name_matches = (
            by_name[parts[start:]] for start in range(len(parts)) if parts[start:] in by_name
        )
        for scan in by_suffix.get(parts) or next(name_matches, []):
            rows[scan].append(row)
    return IdMatch(column, dict(rows))


def _split_path(path: str) -> tuple[str, ...]:
    parts = PurePosixPath(strip_image_suffix(path).replace("\\", "/")).parts
    return tuple(part for part in parts if part != "..")


def _is_nested(inner: Span, outer: Span) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end and inner.key != outer.key


def _remove_nested_spans(spans: list[Span]) -> list[Span]:
    """Remove each span that is nested in another, unless they differ only in prefix length."""

    def is_superseding_span(outer: Span, span: Span) -> bool:
        after_prefix = outer.slot[2] and span.slot[2] and outer.end == span.end
        return _is_nested(span, outer) and not after_prefix

    if len(spans) < 2:
        return spans
    return [span for span in spans if not any(is_superseding_span(other, span) for other in spans)]


def _map_to_table_keys(slot_keys: set[_SlotKey], rows: Collection[str]) -> dict[_SlotKey, str]:
    """Map each of `slot_keys` to a key of `rows`, ignoring leading zeros if unambiguous."""
    exact = {(slot, key): key for slot, key in slot_keys if key in rows}
    if any(strip_leading_zeros(key) != key for key in exact.values()):  # the table keeps its zeros
        return exact
    table_keys = defaultdict(list)
    for key in rows:
        table_keys[strip_leading_zeros(key)].append(key)
    name_counts = Counter((slot, strip_leading_zeros(key)) for slot, key in slot_keys)
    return {
        (slot, key): table_keys[unpadded][0]
        for slot, key in slot_keys
        if name_counts[slot, unpadded := strip_leading_zeros(key)] == len(table_keys[unpadded]) == 1
    } | exact


def _select_id_spans(
    candidates: list[list[Span]], keys: Collection[_SlotKey]
) -> tuple[dict[int, Span], dict[int, list[Span]]]:
    """Return each scan's span in the slot with most distinct values, and the ambiguous spans.

    A site or run number can equal another subject's ID. So a number counts only in a slot with
    many distinct values, and other text only in a slot that contradicts no scan's ID.
    """
    slots = {slot for slot, _ in keys}
    candidates = [[span for span in scan_spans if span.slot in slots] for scan_spans in candidates]
    distinct_counts = Counter(
        slot for slot, _ in {(s.slot, s.key) for scan_spans in candidates for s in scan_spans}
    )
    max_count = max(distinct_counts.values(), default=0)
    varied_slots = {
        slot
        for slot in slots
        if distinct_counts[slot] >= min(_MIN_DISTINCT_FRACTION * max_count, _MIN_DISTINCT_COUNT)
    }
    selected, ambiguous = {}, {}
    conflicting_slots: set[Slot] = set()
    for scan, scan_spans in enumerate(candidates):
        if scan_spans:
            first, *others = sorted(
                scan_spans, key=lambda span: (-distinct_counts[span.slot], span.slot)
            )
            others = [
                span
                for span in others
                if strip_leading_zeros(span.key) != strip_leading_zeros(first.key)
            ]
            conflicting_slots.update(span.slot for span in others)
            alternatives = [
                first,
                *(span for span in others if span.slot in varied_slots and not span.is_ambiguous),
            ]
            if matched := [span for span in alternatives if (span.slot, span.key) in keys]:
                selected[scan] = matched[0]
                ambiguous[scan] = (
                    alternatives if len(alternatives) > 1 or first.is_ambiguous else []
                )
    accepted = {
        scan: span
        for scan, span in selected.items()
        if ambiguous[scan]
        or distinct_counts[span.slot] == max_count
        or (
            span.slot not in conflicting_slots
            and (span.slot in varied_slots or not span.key.isdigit())
        )
    }
    return accepted, {scan: spans for scan, spans in ambiguous.items() if spans}


def find_candidate_columns(
    table: Table, visit: str | None, excluded_columns: Collection[str | None]
) -> list[list[str]]:
    """Return two lists of candidate ID columns: the likely ones, and all text columns."""
    excluded_columns = {*excluded_columns, visit, *_find_record_number_columns(table)}
    columns = [
        column
        for column, cells in table.columns.items()
        if column not in excluded_columns and _can_hold_ids(column, cells)
    ]
    likely = [name for name in columns if is_id_column(name) or _is_unique(table, name, visit)]
    return [likely, [name for name in columns if not _is_mostly_integers(table.columns[name])]]


def find_subject_columns(table: Table) -> list[str]:
    """Return the columns whose name and number of distinct values suit subject IDs."""
    return [
        column
        for column, cells in table.columns.items()
        if is_subject_column(column)
        and not _is_flag(cells)
        and len(set(cells)) > len(cells) / _MAX_ROWS_PER_SUBJECT
    ]


def is_credible_match(table: Table, match: IdMatch, scan_count: int) -> bool:
    """Return whether `match` covers too many scans to be a chance match of numbers."""
    cells = table.columns[match.column]
    if is_id_column(match.column) or not _is_mostly_integers(cells):
        return True
    return 2 * len(match.rows) >= min(scan_count, len(set(cells)))


def filter_candidate_matches(matches: list[IdMatch], user_column: str | None) -> list[IdMatch]:
    """Return the `matches` that must agree. `user_column` overrides ID columns that do not."""
    matches = [match for match in matches if match.rows]
    selected = next((match for match in matches if match.column == user_column), None)
    if selected:
        matches = [
            other for other in matches if not other.spans or other.is_consistent_with(selected)
        ]
    elif user_column:  # Another column names the scans; numbers may match by chance.
        matches = [match for match in matches if not match.has_numeric_keys]
    best = max((match.distinct_id_count for match in matches), default=0)
    matches = [
        match
        for match in matches
        if 2 * match.distinct_id_count >= best
        or match is selected
        or is_subject_column(match.column)
    ]
    return [
        first for first in matches if not any(_is_superseded(first, other) for other in matches)
    ]


def select_preferred_match(matches: list[IdMatch]) -> IdMatch:
    """Prefer a path column; else the match with fewest rows per scan and nearly full coverage."""
    max_scan_count = max(len(match.rows) for match in matches)
    path_matches = [match for match in matches if not match.spans]
    covering_matches = [
        match for match in matches if len(match.rows) >= _MIN_COVERAGE * max_scan_count
    ]

    def get_sort_key(match: IdMatch) -> tuple[float, int, bool, bool]:
        rows, name = sum(map(len, match.rows.values())) / len(match.rows), match.column
        return rows, -len(match.rows), not is_subject_column(name), not is_id_column(name)

    return min(path_matches or covering_matches, key=get_sort_key)


def select_id_column(
    table: Table, matches: list[IdMatch], best: IdMatch, is_path_column: bool
) -> str:
    """Return the column of subject IDs, given the `best` match of scans to rows."""
    if is_id_column(best.column) and not is_path_column:
        return best.column
    columns = [match.column for match in matches if is_id_column(match.column)]
    columns += find_subject_columns(table)
    if is_path_column:
        columns += [
            name for name in table.columns if is_id_column(name) and not is_subject_column(name)
        ]
        columns = [name for name in columns if name not in _find_record_number_columns(table)]
    return min(columns, key=lambda column: not is_subject_column(column), default=best.column)


def require_consistent_matches(table: Table, matches: list[IdMatch], scans: ScanList) -> None:
    """Raise InputError if two of `matches` assign a scan to different rows."""
    for first, other in combinations(matches, 2):
        for scan in sorted(first.rows.keys() & other.rows.keys()):
            if set(first.rows[scan]).isdisjoint(other.rows[scan]):
                lines = [table.line_numbers[match.rows[scan][0]] for match in (first, other)]
                raise InputError(
                    f"{table.path}: both {first.column!r} and {other.column!r} name the scans, and "
                    f"they disagree: {scans.describe_scan(scan)} is row {lines[0]} by one and row "
                    f"{lines[1]} by the other. Which is right? Say so with --id-column, or with "
                    "--image-column for a column of files."
                )


def _is_superseded(first: IdMatch, other: IdMatch) -> bool:
    """Return whether `first` is a chance match of numbers within the names that `other` matches."""
    if first.is_inside(other) and first.has_numeric_keys and first.rows.keys() - other.rows.keys():
        return True  # The same number denotes another subject at another site.
    weaker = first.is_inside(other) or (first.has_numeric_keys and not other.spans)
    return weaker and not first.is_consistent_with(other)


def _can_hold_ids(column: str, cells: Sequence[str]) -> bool:
    if is_id_column(column):
        return not contains_paths(cells) and not _is_flag(cells)
    if (
        strip_punctuation(column) in (*VISIT_COLUMNS, "age")
        or is_site_column(column)
        or contains_paths(cells)
    ):
        return False
    return not any(map(_MEASUREMENT.fullmatch, cells[:_SAMPLE_ROW_COUNT]))


def _find_record_number_columns(table: Table) -> list[str]:
    """Return ADNI's `ID` beside `RID`, and the row index that pandas and R write."""
    has_id_column = any(map(is_id_column, table.columns))
    return [
        column
        for column, cells in table.columns.items()
        if table.is_record_number_column(column)
        or (
            has_id_column
            and strip_punctuation(column) in ROW_INDEX_COLUMNS
            and _is_mostly_integers(cells)
        )
    ]


def _is_flag(cells: Sequence[str]) -> bool:
    return len(cells) > 4 and {cell.casefold() for cell in cells} <= _FLAGS


def _is_mostly_integers(cells: Sequence[str]) -> bool:
    head = [cell for cell in cells[:_SAMPLE_ROW_COUNT] if cell]
    return 2 * sum(cell.removesuffix(".0").isdigit() for cell in head) > len(head)


def _is_unique(table: Table, column: str, visit: str | None) -> bool:
    cells = table.columns[column]
    pairs = [pair for pair in zip(cells, table.columns[visit or column], strict=True) if pair[0]]
    return len(set(pairs)) > _MIN_COVERAGE * len(pairs)
