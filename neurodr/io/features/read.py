"""Reading of regional tables as one matrix, with a row per subject and visit."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from shlex import quote

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import format_count
from neurodr.io import conventions
from neurodr.io.exclusions import CONFLICTING_ROWS, Exclusion, ExclusionReason
from neurodr.io.features.columns import ColumnSelection, find_id_column, matches_pattern
from neurodr.io.features.matrix import build_feature_matrix
from neurodr.io.features.selection import FeatureColumns, match_model_columns, select_features
from neurodr.io.features.subject_files import (
    RegionalTable,
    list_directory_files,
    read_regional_files,
)
from neurodr.io.filenames import format_scan_name, normalize_id
from neurodr.io.scan_matrix import ScanMatrix
from neurodr.io.tables.conditions import Condition
from neurodr.io.tables.missing_codes import find_suspected_codes, is_missing_code
from neurodr.io.tables.read import TableSource, convert_frame, expand_table_sources
from neurodr.io.tables.table import KeyColumns, Table
from neurodr.io.tables.values import MissingCodes, parse_number, read_numbers
from neurodr.io.visit_codes import normalize_visit
from neurodr.spaces.features import FeatureSpace

_NO_SELECTED_ROW = Exclusion(ExclusionReason.CONDITION, "none of its regional rows meets --where")

_ScanKey = tuple[str, str]  # normalised subject and visit
_ScanRows = dict[int, tuple[_ScanKey, str]]  # by row: its scan's key and name


@dataclass(frozen=True)
class FeatureOptions:
    """The options that apply to reading regional tables."""

    selection: ColumnSelection
    keys: KeyColumns
    requested_columns: Collection[str] = ()
    conditions: Sequence[Condition] = ()
    missing: Sequence[str] = ()  # --missing rules, as PATTERN=CODES

    def get_missing_codes(self, column: str) -> MissingCodes:
        rules = (text.partition("=") for text in self.missing)
        return MissingCodes.parse(
            codes for name, _, codes in rules if matches_pattern(column, name)
        )


@dataclass(eq=False)
class FeatureTable:
    """The N scans and p features of one or more tables, joined by subject and visit."""

    tables: list[Table]
    names: list[str]
    ids: list[str]  # (N,) scan names, which include any visit
    origins: list[tuple[Path, int]]  # (N,) each scan's first file and line number
    values: Array  # (N, p) float32, NaN where missing
    notes: list[str] = field(default_factory=list)
    exclusions: dict[int, Exclusion] = field(default_factory=dict)
    conflicts: dict[int, str] = field(default_factory=dict)  # error messages, by scan

    def build_matrix(
        self, keep: Array, model_space: FeatureSpace | None, exclude_conflicts: bool
    ) -> ScanMatrix:
        """Return the scans in the (N,) mask `keep`. Only conflicts among these are errors."""
        conflicts = [scan for scan in self.conflicts if keep[scan] and scan not in self.exclusions]
        if conflicts and not exclude_conflicts:
            raise InputError(
                f"Rows conflict for {format_count(len(conflicts), 'scan')}: "
                f"{self.conflicts[conflicts[0]]} To exclude such scans, add --exclude-conflicts."
            )
        exclusions = dict.fromkeys(self.conflicts, CONFLICTING_ROWS) | self.exclusions
        return build_feature_matrix(
            self.values, self.names, keep, model_space, exclusions, self.notes
        )


def expand_feature_sources(sources: Iterable[object]) -> list[TableSource]:
    """Expand the globs and directories among `sources`."""
    expanded: list[TableSource] = []
    for source in expand_table_sources(sources):
        is_directory = isinstance(source, Path) and source.is_dir()
        expanded += list_directory_files(Path(source)) if is_directory else [source]
    return expanded


def read_features(
    sources: Sequence[TableSource], options: FeatureOptions, model_space: FeatureSpace | None
) -> FeatureTable:
    """Read `sources`, and select their features, or find those of `model_space` by name."""
    paths = dict.fromkeys(source for source in sources if isinstance(source, Path))
    regional_tables = read_regional_files(paths, options.requested_columns, options.keys.id)
    regional_tables += [
        RegionalTable(convert_frame(source, f"features[{index}]", options.requested_columns))
        for index, source in enumerate(sources)
        if not isinstance(source, Path)
    ]
    if model_space:
        columns = match_model_columns(regional_tables, model_space.names, options.selection)
    else:
        columns = select_features(regional_tables, options.selection, options.keys.id)
    return _join_tables([regional.table for regional in regional_tables], columns, options)


def _join_tables(
    tables: list[Table], columns: FeatureColumns, options: FeatureOptions
) -> FeatureTable:
    """Join the `columns` of `tables`. Scans are sorted by key, so row order has no effect."""
    rows_by_table, unselected = zip(*(_index_rows(t, options) for t in tables), strict=True)
    _require_joinable(tables, rows_by_table)
    first_rows: dict[_ScanKey, tuple[str, tuple[Path, int]]] = {}
    for table, rows in zip(tables, rows_by_table, strict=True):
        is_file = bool(table.files) or table.frame is None
        for row, (key, name) in rows.items():
            path = table.get_row_path(row)
            origin = path.absolute() if is_file else path, table.line_numbers[row]
            first_rows.setdefault(key, (name, origin))
    scan_by_key = {key: scan for scan, key in enumerate(sorted(first_rows))}
    features = FeatureTable(
        tables,
        columns.names,
        ids=[first_rows[key][0] for key in scan_by_key],
        origins=[first_rows[key][1] for key in scan_by_key],
        values=np.full((len(scan_by_key), len(columns.names)), np.nan, np.float32),
        notes=list(columns.notes),
        exclusions={scan_by_key[key]: _NO_SELECTED_ROW for key in chain(*unselected)},
    )
    for table, index_by_column, rows in zip(tables, columns.indices, rows_by_table, strict=True):
        if not (names := list(index_by_column)):
            continue
        numbers = _read_values(table, names, options, features.notes)
        indices = np.array(list(index_by_column.values()))
        for row, (key, _) in rows.items():
            scan = scan_by_key[key]
            if (column := _merge_row(features.values[scan], indices, numbers[row])) is not None:
                message = _describe_conflict(table, row, names[column], features, scan)
                features.conflicts.setdefault(scan, message)
    return features


def _index_rows(table: Table, options: FeatureOptions) -> tuple[_ScanRows, set[_ScanKey]]:
    """Return the rows that --where selects, and the scans with several rows but none selected."""
    id_column = find_id_column(table, options.keys.id)
    ids, visits = table.read_ids_and_visits(id_column, options.keys.visit)
    keys = list(zip(map(normalize_id, ids), map(normalize_visit, visits), strict=True))
    selected = _select_rows(table, options)
    # A scan with no selected row keeps one, so that cohort.csv accounts for it.
    last_rows = {keys[row]: row for row in [*range(len(keys)), *selected]}
    unselected = {
        key
        for row, key in enumerate(keys)
        if row != last_rows[key] and last_rows[key] not in selected
    }
    rows = sorted(selected.union(last_rows.values()))
    return {row: (keys[row], format_scan_name(ids[row], visits[row])) for row in rows}, unselected


def _select_rows(table: Table, options: FeatureOptions) -> set[int]:
    """Return the rows that satisfy every condition on a column of `table`."""
    rows = set(range(len(table.line_numbers)))
    for condition in options.conditions:
        if name := table.find_column(condition.column):
            cells = [(table, row) for row in range(len(table.line_numbers))]
            values = condition.read_column(name, cells, options.get_missing_codes(name)).values
            rows &= {row for (_, row), value in values.items() if condition.is_satisfied_by(value)}
    return rows


def _require_joinable(tables: Sequence[Table], rows_by_table: Sequence[_ScanRows]) -> None:
    """Raise InputError for a table that shares neither columns nor scans with the first."""
    first_keys = {key for key, _ in rows_by_table[0].values()}
    first_columns = set(tables[0].header)
    for table, rows in zip(tables[1:], rows_by_table[1:], strict=True):
        has_same_columns = 2 * len(first_columns.intersection(table.header)) > len(table.header)
        if not has_same_columns and first_keys.isdisjoint(key for key, _ in rows.values()):
            first_name, name = (next(iter(x.values()))[1] for x in (rows_by_table[0], rows))
            raise InputError(
                f"{tables[0].path} and {table.path} have no subject and visit in common: one has "
                f"{first_name}, and the other {name}. Spell IDs and visits alike in both."
            )


def _read_values(
    table: Table, names: list[str], options: FeatureOptions, notes: list[str]
) -> Array:
    """Read (rows, names) numbers with missing codes as NaN, and append their count to `notes`."""
    for name in names:
        table.find_column(name)  # Raises InputError if two columns share the name.
    numbers, coded_count = read_numbers(table, names), 0
    bounds = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    for name, column, *extremes in zip(names, numbers.T, *bounds, strict=True):
        user_codes = options.get_missing_codes(name)
        codes = [code for code in map(parse_number, user_codes.codes) if code is not None]
        if conventions.UCSF_MEASURE.fullmatch(name.casefold()):
            codes += conventions.ADNI_MISSING_CODES
        if codes:
            is_coded = np.isin(column, codes)
            column[is_coded], coded_count = np.nan, coded_count + int(is_coded.sum())
        if not user_codes.is_exhaustive and any(map(is_missing_code, extremes)):
            _require_no_codes(table, name, column)
    if coded_count:
        cells = format_count(coded_count, "cell")
        notes.append(f"{table.path.name}: {cells} held a code for missing.")
    return numbers


def _require_no_codes(table: Table, name: str, column: Array) -> None:
    # A small structure's volume can be 8 or 9 where it is mostly 0.
    if suspects := find_suspected_codes(column[~np.isnan(column)]) - {8, 9}:
        listed = ",".join(f"{code:g}" for code in sorted(suspects))
        rows = np.flatnonzero(np.isin(column, list(suspects)))
        raise InputError(
            f"{table.format_row_location(*rows)}: {name} holds {listed}, far from its other "
            f"values. If that means missing, add --missing {quote(f'*={listed}')}, or name the "
            f"column instead of *. If it is valid, add --missing {quote(f'{name}=none')}."
        )


def _merge_row(scan_values: Array, indices: Array, numbers: Array) -> int | None:
    """Fill NaNs of `scan_values[indices]` from `numbers`. Return the first conflicting index."""
    previous, new = scan_values[indices], numbers.astype(np.float32)
    conflicts = np.flatnonzero(np.abs(previous - new) > 0)
    scan_values[indices] = np.where(np.isnan(previous), new, previous)
    return int(conflicts[0]) if len(conflicts) else None


def _describe_conflict(
    table: Table, row: int, column: str, features: FeatureTable, scan: int
) -> str:
    first_path, first_line = features.origins[scan]
    hint = (
        "A table needs one row per scan: select rows with --where, give --visit-column if they "
        "are different visits, or pivot a long table to one column per region."
        if first_path.absolute() == table.get_row_path(row).absolute()
        else "Give the columns of the two files different names, or give each as a --measure."
    )
    return (
        f"{table.format_row_location(row)} and {first_path}, row {first_line} differ in {column} "
        f"of {features.ids[scan]}. {hint}"
    )
