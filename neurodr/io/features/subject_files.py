"""Combination of per-subject files, wide or long, into one table with a row per scan."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io import conventions
from neurodr.io.features.columns import (
    SAMPLE_ROW_COUNT,
    find_named_id_column,
    is_numeric,
    is_regional_name,
)
from neurodr.io.features.freesurfer_stats import RegionValue, find_stats_files, read_stats_file
from neurodr.io.tables.column_names import is_visit_column, normalize_column_name, strip_punctuation
from neurodr.io.tables.read import convert_frame, read_table
from neurodr.io.tables.table import Table
from neurodr.io.tables.values import is_number_text, parse_row
from neurodr.spaces.region_names import parse_region_name, split_file_hemisphere, split_hemisphere

STATS_SUFFIX = ".stats"
_DIRECTORY_TABLE_SUFFIXES = (".csv", ".tsv")
_HEMISPHERE_PREFIXES = {"L": "lh_", "R": "rh_", "": ""}


@dataclass(frozen=True, eq=False)
class RegionalTable:
    """A table with one row per scan, read from one file or combined from per-subject files."""

    table: Table
    optional_columns: Collection[str] = ()  # features only if --columns selects them
    has_listed_regions: bool = False  # its columns come from lists of regions


def list_directory_files(directory: Path) -> list[Path]:
    """List FreeSurfer's stats files in `directory`, or else its per-subject text tables."""
    try:
        if files := find_stats_files(directory):
            return files
    except OSError as error:
        raise InputError(f"{directory} cannot be listed: {error.strerror}.") from None
    files = sorted(
        path
        for path in directory.rglob("[!.]*")
        if path.suffix.lower() in _DIRECTORY_TABLE_SUFFIXES
        and path.name != "participants.tsv"
        and not path.name.endswith(("_sessions.tsv", "_scans.tsv"))
    )
    if not files:
        raise InputError(
            f"--features {directory} has neither FreeSurfer's SUBJECT/stats/ files nor CSV or TSV "
            "files. Give a table, or a quoted glob of per-subject tables."
        )
    if bids_files := [path for path in files if conventions.BIDS_SUBJECT.match(path.name)]:
        return bids_files
    for table in map(read_table, files):
        if len(table.line_numbers) > 1 and not _list_subject_values(table, None):
            raise InputError(
                f"--features {directory} holds {table.path.name}, which is not a per-subject "
                "table. Name the regional tables, or give a quoted glob."
            )
    return files


def read_regional_files(
    paths: Iterable[Path], requested_columns: Collection[str], id_column: str | None
) -> list[RegionalTable]:
    """Read each cohort table in `paths`, and combine the per-subject files into one more."""
    tables, subject_files = [], {}
    spellings: dict[str, str] = {}
    for path in paths:
        if path.suffix == STATS_SUFFIX:
            subject_files[path] = _parse_values(path, read_stats_file(path), False, spellings)
            continue
        table = read_table(path, requested_columns)
        if values := _list_subject_values(table, id_column):
            subject_files[path] = _parse_values(path, values, table.decimal_comma, spellings)
        else:
            tables.append(RegionalTable(table))
    return tables + ([_combine_files(subject_files, requested_columns)] if subject_files else [])


@dataclass(frozen=True)
class _SubjectFile:
    names: tuple[str, ...]
    values: Array
    optional_names: frozenset[str]
    repeatable_names: frozenset[str]  # FreeSurfer repeats its global measures in every file
    has_listed_regions: bool
    line_number: int


def _parse_values(
    path: Path, values: Iterable[RegionValue], decimal_comma: bool, spellings: dict[str, str]
) -> _SubjectFile:
    """Parse the `values` of the file `path`. A name may occur once, unless it is repeatable.

    `spellings` collects the first spelling of each normalised name, which all files then share.
    """
    by_name: dict[str, RegionValue] = {}
    is_stats = path.suffix == STATS_SUFFIX
    for value in values:
        name = spellings.setdefault(normalize_column_name(value.name), value.name)
        first = by_name.setdefault(name, value)
        if first is not value and not (is_stats and first.is_optional):
            raise InputError(
                f"{path} lists {value.name} twice, in rows {first.line_number} and "
                f"{value.line_number}. A per-subject table has one value for each region."
            )
        by_name[name] = value
    locations = (f"{path}, row {value.line_number}" for value in by_name.values())
    numbers = parse_row(
        by_name, [value.text for value in by_name.values()], decimal_comma, locations
    )
    optional_names = frozenset(name for name, value in by_name.items() if value.is_optional)
    line_number = min((v.line_number for v in by_name.values() if not v.is_optional), default=1)
    return _SubjectFile(
        tuple(by_name),
        numbers,
        optional_names,
        repeatable_names=optional_names if is_stats else frozenset(),
        has_listed_regions=all(value.is_listed for value in by_name.values()),
        line_number=line_number,
    )


def _list_subject_values(table: Table, user_id_column: str | None) -> list[RegionValue]:
    """Return the values of a per-subject `table`, or an empty list for a cohort's table."""
    is_bids = conventions.BIDS_SUBJECT.match(table.path.name)
    id_column = find_named_id_column(table, user_id_column)
    texts = [
        name for name, cells in table.columns.items() if not is_numeric(cells[:SAMPLE_ROW_COUNT])
    ]
    row_count = len(table.line_numbers)
    # In a cohort's table, a column such as a lesion's location may also hold region names.
    is_wide = not is_bids and sum(map(is_regional_name, table.header[:SAMPLE_ROW_COUNT])) > 1
    name_columns = (x for x in texts if not is_wide and _is_region_list(table, x, id_column))
    if name_column := next(name_columns, None):
        values = list(_iter_long_values(table, name_column, id_column))
    elif row_count > 1 and is_bids and not id_column:
        raise _build_matrix_error(table)
    elif row_count > 1 or (not is_bids and (id_column or table.header[0] in texts)):
        return []
    else:
        keys = {id_column, *(name for name in texts if not is_regional_name(name))}
        names = [name for name in table.header if name not in keys and not is_visit_column(name)]
        cells = next(table.iter_cells(names), ())
        values = [
            RegionValue(name, cell, table.line_numbers[0], is_listed=bool(is_bids))
            for name, cell in zip(names, cells, strict=True)
        ]
    hemisphere = split_file_hemisphere(table.path.name)[0]
    if any(split_hemisphere(value.name)[0] for value in values):
        return values
    return [value._replace(name=_HEMISPHERE_PREFIXES[hemisphere] + value.name) for value in values]


def _is_region_list(table: Table, column: str, id_column: str | None) -> bool:
    """Return whether `table` has one row per region, which the text `column` names."""
    cells, key = table.columns[column], strip_punctuation(column)
    if _is_headerless(table):
        return True
    if conventions.HEMISPHERE_COLUMN.fullmatch(key) or column == id_column or len(cells) < 2:
        return False
    has_regional_cells = 2 * sum(map(is_regional_name, cells[:SAMPLE_ROW_COUNT])) > len(
        cells[:SAMPLE_ROW_COUNT]
    )
    if id_column and len(set(table.columns[id_column])) > 1:  # Its IDs may number the regions.
        is_label_index = conventions.REGION_INDEX_COLUMN.fullmatch(strip_punctuation(id_column))
        return bool(is_label_index) and has_regional_cells and len(set(cells)) == len(cells)
    # In a wider table without a subject in its file name, `name` may hold the subjects' IDs.
    is_per_subject = conventions.BIDS_SUBJECT.match(table.path.name) or len(table.header) == 2
    is_generic_list = bool(is_per_subject) and key in conventions.GENERIC_NAME_COLUMNS
    return (
        has_regional_cells or is_generic_list or bool(conventions.REGION_NAME_COLUMN.fullmatch(key))
    )


def _is_headerless(table: Table) -> bool:
    """Return whether the first row of `table` is already a region and its value."""
    header = table.header
    return len(header) == 2 and is_number_text(header[1]) and is_regional_name(header[0])


def _build_matrix_error(table: Table) -> InputError:
    return InputError(
        f"{table.path} is a matrix, such as a time series or connectivity. A per-subject table "
        "has one value for each region: in one row, or beside a column of region names."
    )


def _iter_long_values(
    table: Table, name_column: str, id_column: str | None
) -> Iterator[RegionValue]:
    """Yield the values of a `table` with one row per region, named in `name_column`."""
    regions = table.columns[name_column]
    if not set(regions).isdisjoint(table.header):
        raise _build_matrix_error(table)
    if _is_headerless(table):
        yield RegionValue(name_column, table.header[1], 1)
    value_columns = []
    for column, cells in table.columns.items():
        key = strip_punctuation(column)
        is_key = column == id_column or is_visit_column(column)
        if conventions.HEMISPHERE_COLUMN.fullmatch(key):
            regions = [f"{cell}_{region}" for cell, region in zip(cells, regions, strict=True)]
        elif not (is_key or conventions.REGION_INDEX_COLUMN.fullmatch(key)) and is_numeric(cells):
            value_columns.append(column)
    for column in value_columns:
        suffix = f"_{column}" if len(value_columns) > 1 else ""
        # Beside a measure, a column of another name may be a statistic or the subject's score.
        is_optional = bool(suffix) and parse_region_name(column).region not in ("", "value")
        rows = zip(regions, table.columns[column], table.line_numbers, strict=True)
        for region, cell, line_number in rows:
            if not conventions.FREESURFER_ID_HEADING.fullmatch(region):
                yield RegionValue(region + suffix, cell, line_number, is_optional)


def _combine_files(
    files: Mapping[Path, _SubjectFile], requested_columns: Collection[str]
) -> RegionalTable:
    """Combine `files` into one table, with NaN where a scan lacks a region."""
    paths_by_scan = defaultdict(list)
    for path, scan in zip(files, _identify_scans(list(files)), strict=True):
        paths_by_scan[scan].append(path)
    layouts = {(_get_file_kind(path), file.names): path for path, file in files.items()}
    optional_names = frozenset[str]().union(*(file.optional_names for file in files.values()))
    first_by_name: dict[str, tuple[str, Path]] = {}
    for (kind, names), path in layouts.items():
        for name in names:
            first_kind, first_path = first_by_name.setdefault(name, (kind, path))
            if first_kind != kind and name not in files[path].repeatable_names:
                raise _build_overlap_error(first_path, path, name)
    column_by_name = {name: column for column, name in enumerate(first_by_name)}
    matrix = np.full((len(paths_by_scan), len(column_by_name)), np.nan)
    for row, paths in zip(matrix, paths_by_scan.values(), strict=True):
        path_by_name: dict[str, Path] = {}
        for path in paths:
            for name in set(files[path].names) - files[path].repeatable_names:
                if path_by_name.setdefault(name, path) != path:
                    raise _build_overlap_error(path_by_name[name], path, name)
            row[[column_by_name[name] for name in files[path].names]] = files[path].values
    index = pd.MultiIndex.from_tuples(list(paths_by_scan), names=["participant_id", "session_id"])
    frame = pd.DataFrame(matrix, index, list(column_by_name))
    first_paths = [paths[0] for paths in paths_by_scan.values()]
    table = replace(
        convert_frame(frame, "the table of per-subject files", requested_columns),
        line_numbers=[files[path].line_number for path in first_paths],
        files=first_paths,
    )
    has_listed_regions = all(file.has_listed_regions for file in files.values())
    return RegionalTable(table, optional_names, has_listed_regions)


def _build_overlap_error(first: Path, second: Path, name: str) -> InputError:
    return InputError(
        f"{first} and {second} both hold {name}, but are different measures or runs. Select one "
        "kind of file with a quoted glob, or give each kind as --measure NAME=GLOB."
    )


def _get_file_kind(path: Path) -> str:
    """Return the part of a stats or BIDS file name that states its atlas and measure, or ""."""
    if not conventions.BIDS_SUBJECT.match(path.name):
        return path.name if path.suffix == STATS_SUFFIX else ""
    name = conventions.BIDS_SESSION.sub("", conventions.BIDS_SUBJECT.sub("", path.stem))
    return strip_punctuation(conventions.BIDS_ACQUISITION_ENTITY.sub("", name))


def _identify_scans(paths: Sequence[Path]) -> list[tuple[str, str]]:
    """Return the ID and visit of each of `paths`: its BIDS labels, or its distinctive part."""
    if all(conventions.BIDS_SUBJECT.match(path.name) for path in paths):
        return [_parse_bids_labels(path) for path in paths]
    locations = [_get_scan_location(path.absolute()) for path in paths]
    is_stats = all(path.suffix == STATS_SUFFIX for path in paths)
    distinct = set(locations)
    has_unique_names = len({location.name for location in distinct}) == len(distinct)
    if has_unique_names and (is_stats or len(distinct) > 1):
        return [(location.name, "") for location in locations]
    if not is_stats and len(distinct) > 1:  # The file names repeat in each subject's directory.
        locations = [location.parent for location in locations]
    root = Path(os.path.commonpath([location.parent for location in locations]))
    root = root.parent if len(distinct) == 1 else root
    return [(location.relative_to(root).as_posix(), "") for location in locations]


def _parse_bids_labels(path: Path) -> tuple[str, str]:
    subject = conventions.BIDS_SUBJECT.findall(path.name)[0]
    sessions = conventions.BIDS_SESSION.findall(path.name)
    return f"sub-{subject}", sessions[0] if sessions else ""


def _get_scan_location(path: Path) -> Path:
    """Return the subject directory of a stats file, or else `path` without suffix or hemisphere."""
    if path.suffix == STATS_SUFFIX and path.parent.name == "stats":
        return path.parents[1]
    stem = re.sub(r"[\W_]?\*|^\*[\W_]", "", split_file_hemisphere(path.stem)[1]).strip("._-")
    return path.parent / stem
