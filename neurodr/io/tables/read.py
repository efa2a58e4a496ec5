"""Reading of files and DataFrames as tables."""

import glob
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import pandas as pd

from neurodr.errors import ErrorCollector, InputError
from neurodr.io import conventions
from neurodr.io.tables.column_names import (
    is_date_column,
    is_elapsed_time_column,
    is_family_column,
    is_id_column,
    is_site_column,
    is_visit_column,
    normalize_column_name,
    strip_punctuation,
)
from neurodr.io.tables.limits import HEAD_ROW_COUNT, require_within_limit
from neurodr.io.tables.rows import Row, detect_delimiter, read_rows
from neurodr.io.tables.table import AMBIGUOUS_THOUSANDS, Table, format_series, normalize_cell
from neurodr.io.tables.workbooks import WORKBOOK_SUFFIXES

type TableSource = Path | pd.DataFrame

# Of a wider table, only the leading, requested and standard columns are held as text.
_MAX_HELD_COLUMNS = 200
_LEADING_COLUMN_COUNT = 20

_DIGITS = re.compile(r"\s*-?[\d.,]+\s*")
_COMMA_DECIMAL = re.compile(r"[-+]?\d*,\d+")
_POINT_DECIMAL = re.compile(r"[-+]?\d*\.\d+")


def expand_table_sources(sources: Iterable[object]) -> list[TableSource]:
    """Expand the globs among `sources`, and list each file once. DataFrames pass through."""
    expanded: dict[object, TableSource] = {}
    for source in sources:
        if isinstance(source, pd.DataFrame):
            expanded[id(source)] = source
        elif isinstance(source, str | PathLike):
            name = str(Path(source).expanduser())
            matches = [] if Path(name).exists() else glob.glob(name, recursive=True)  # noqa: PTH207
            expanded |= {Path(match): Path(match) for match in sorted(matches) or [name]}
        else:
            raise InputError(
                f"A table must be a path or a pandas DataFrame, got {type(source).__name__}."
            )
    return list(expanded.values())


def compute_source_digest(sources: Iterable[TableSource]) -> str:
    """Return one SHA-256 digest of the contents of `sources`."""
    combined = hashlib.sha256()
    for source in sources:
        if isinstance(source, Path):
            with source.open("rb") as file:
                combined.update(hashlib.file_digest(file, "sha256").digest())
        else:
            combined.update(repr([*source.index.names, *source.columns]).encode())
            # Cells of dtype object may be unhashable, as lists are.
            columns = [x.astype(str) if x.dtype == object else x for _, x in source.items()]
            for values in [source.index, *columns]:
                hashes = pd.util.hash_pandas_object(values, index=False)
                combined.update(hashes.to_numpy().tobytes())
    return combined.hexdigest()


def read_tables(sources: Iterable[object], requested_columns: Collection[str]) -> list[Table]:
    """Read paths, globs and DataFrames, which errors call `table[index]`.

    BIDS `sub-*_sessions.tsv` files, whose names hold the ID, are combined into one table.
    """
    tables, errors = [], ErrorCollector()
    for index, source in enumerate(expand_table_sources(sources)):
        with errors.collect_errors():
            if isinstance(source, Path):
                tables.append(read_table(source, requested_columns))
            else:
                tables.append(convert_frame(source, f"table[{index}]", requested_columns))
    errors.raise_if_any()
    sessions = [t for t in tables if conventions.BIDS_SESSIONS_FILE.fullmatch(t.path.name)]
    if not sessions:
        return tables
    return [table for table in tables if table not in sessions] + [_combine_sessions(sessions)]


def read_table(path: str | Path, requested_columns: Iterable[str] = ()) -> Table:
    """Read the file `path`. `requested_columns` help to find its sheet and its header row."""
    path, names = Path(path), set(map(normalize_column_name, requested_columns))
    rows = read_rows(path, names, split_on_spaces=True)
    head = list(islice(rows, HEAD_ROW_COUNT))
    if all(cells == head[0][1] for _, cells in head):
        raise InputError(f"{path} has no rows under a header. Is it the right file?")
    header_index = _find_header_index(head, names)
    header_cells = head[header_index][1]
    header = [" ".join(cell.split()) for cell in header_cells]
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    delimiter = "" if is_workbook else detect_delimiter(path, split_on_spaces=True)
    body = (row for row in chain(head[header_index + 1 :], rows) if row[1] != header_cells)
    columns, line_numbers = _collect_columns(path, body, header, names, delimiter)
    if not line_numbers:
        raise InputError(f"{path} has no rows under a header. Is it the right file?")
    decimal_comma = _has_decimal_commas(columns, delimiter)
    return Table(path, header, columns, line_numbers, decimal_comma, names, source=path)


def convert_frame(frame: pd.DataFrame, label: str, requested_columns: Iterable[str]) -> Table:
    """Convert `frame` to a table named `label`, with rows numbered by position from 0.

    The index becomes a column, unless it is unnamed and numeric or repeats a column.
    """
    if frame.empty:
        raise InputError(f"{label} is an empty DataFrame, of shape {frame.shape}.")
    source = frame
    if frame.index.names == [None] and not any(is_id_column(str(name)) for name in frame.columns):
        frame = frame.rename_axis(None if frame.index.dtype.kind in "iuf" else "id")
    levels = [
        level
        for level, name in enumerate(frame.index.names)
        if name not in frame.columns
        and (name is not None or frame.index.get_level_values(level).dtype.kind not in "iuf")
    ]
    frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame
    parts = (name if isinstance(name, tuple) else [name] for name in frame.columns)
    header = [" ".join(" ".join(map(str, name_parts)).split()) for name_parts in parts]
    held = _select_held_columns(header, set(map(normalize_column_name, requested_columns)))
    columns = {name: format_series(frame.iloc[:, index]) for name, index in held.items()}
    return Table(
        Path(label), header, columns, list(range(len(frame))), False, frame=frame, source=source
    )


def _combine_sessions(tables: Sequence[Table]) -> Table:
    header = {normalize_column_name(name): name for table in tables for name in table.columns}
    columns = {
        name: [cell for table in tables for cell in table.get_cells(name)]
        for name in header.values()
    }
    files = [table.path for table in tables for _ in table.line_numbers]
    columns["participant_id"] = [path.name.partition("_")[0] for path in files]
    return replace(
        tables[0],
        path=Path("sub-*_sessions.tsv"),
        header=list(columns),
        columns=columns,
        line_numbers=[number for table in tables for number in table.line_numbers],
        decimal_comma=_has_decimal_commas(columns, "\t"),
        files=files,
        source=None,
    )


def _find_header_index(head: list[Row], requested_names: Collection[str]) -> int:
    """Return the index in `head` of the first full-width row with most `requested_names`."""

    def count_known_names(cells: list[str]) -> int:
        names = set(map(normalize_column_name, cells))
        return sum(name in requested_names or is_id_column(name) for name in names)

    widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
    modal_width = Counter(widths).most_common(1)[0][0]
    # A row index has no heading, so the header may be one cell short.
    is_wide = [width >= max(min(modal_width, 2), modal_width - 1) for width in widths]
    # Below the start of the data, a cell such as `patient` or `MMSE` is a value.
    is_numeric = [
        width >= modal_width and any(map(_DIGITS.fullmatch, cells))
        for width, (_, cells) in zip(widths, head, strict=True)
    ]
    data_rows = (
        row for row in range(1, len(head)) if any(is_wide[:row]) and all(is_numeric[row : row + 3])
    )
    candidates = range(next(data_rows, len(head)))
    return max(candidates, key=lambda row: (count_known_names(head[row][1]), is_wide[row]))


def _select_held_columns(header: list[str], requested_names: Collection[str]) -> dict[str, int]:
    """Return the index in `header` of each column that is held in memory as text."""
    predicates = (
        *(is_id_column, is_visit_column, is_site_column, is_family_column),
        *(is_date_column, is_elapsed_time_column),
    )
    return {
        name: index
        for index, name in enumerate(header)
        if len(header) <= _MAX_HELD_COLUMNS
        or index < _LEADING_COLUMN_COUNT
        or normalize_column_name(name) in requested_names
        or strip_punctuation(name) in conventions.NACC_DATE_COLUMNS
        or any(predicate(name) for predicate in predicates)
    }


def _collect_columns(
    path: Path,
    body: Iterable[Row],
    header: list[str],
    requested_names: Collection[str],
    delimiter: str,
) -> tuple[dict[str, list[str]], list[int]]:
    """Return the held columns of the rows in `body`, and their line numbers."""
    held = _select_held_columns(header, requested_names)
    columns: dict[str, list[str]] = {name: [] for name in held}
    line_numbers: list[int] = []
    for line_number, cells in body:
        # With spaces as the delimiter, an empty cell cannot be located.
        is_shifted = delimiter == " " and len(cells) < len(header)
        if is_shifted or any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"{path}, row {line_number} has {len(cells)} cells, but the header has "
                f"{len(header)}. Name every column, write NA in an empty cell, and quote any "
                "cell that contains the delimiter."
            )
        require_within_limit(path, len(line_numbers) * len(held), "cells")
        cells += [""] * (len(header) - len(cells))
        line_numbers.append(line_number)
        for name, index in held.items():
            columns[name].append(normalize_cell(cells[index]))
    return columns, line_numbers


def _has_decimal_commas(columns: dict[str, list[str]], delimiter: str) -> bool:
    """Infer the decimal mark from unambiguous numbers, or else from a semicolon `delimiter`."""
    cells = {cell for column in columns.values() for cell in column[:500]}
    points = list(filter(_POINT_DECIMAL.fullmatch, cells))
    commas = list(filter(_COMMA_DECIMAL.fullmatch, cells))
    point_count, comma_count = (
        sum(not AMBIGUOUS_THOUSANDS.fullmatch(cell) for cell in group) for group in (points, commas)
    )
    if point_count or comma_count:
        return comma_count > point_count
    return bool(commas) and delimiter == ";"
