"""A table as named columns of text, in which each row keeps its location in the source."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.io import conventions
from neurodr.io.tables.column_names import normalize_column_name, strip_punctuation
from neurodr.io.tables.rows import read_rows
from neurodr.io.tables.workbooks import format_cell

AMBIGUOUS_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,344 may be 1.344 or 1344


class KeyColumns(NamedTuple):
    """The values of --id-column, --image-column and --visit-column."""

    id: str | None = None
    image: str | None = None
    visit: str | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """A table read from a file or built from a DataFrame."""

    path: Path  # or a label, for a DataFrame or a combination of files
    header: list[str]
    columns: dict[str, list[str]]  # stripped cells; of a wide table, only some columns
    line_numbers: list[int]  # by row
    decimal_comma: bool
    requested_columns: Collection[str] = ()  # the names by which its sheet was selected
    files: list[Path] = field(default_factory=list)  # by row, for a combination of files
    frame: pd.DataFrame | None = None  # all columns, if they cannot be read again from `path`
    source: Path | pd.DataFrame | None = None  # what the caller passed

    def is_read_from(self, source: Path | pd.DataFrame | None) -> bool:
        """Return whether `source` is the file or the DataFrame that this table was read from."""
        if isinstance(source, Path) and isinstance(self.source, Path):
            return source.resolve() == self.source.resolve()
        return source is not None and source is self.source

    def find_column(self, name: str | None) -> str | None:
        """Return the column `name`, or one that differs only in case and spacing, or None."""
        if not name:
            return None
        candidates = self._columns_by_normalized_name.get(normalize_column_name(name), [])
        matches = [column for column in candidates if column == name.strip()] or candidates
        if len(matches) > 1:
            raise InputError(
                f"{self.path} has {len(matches)} columns named {name!r}. Rename all but one."
            )
        return next(iter(matches), None)

    @cached_property
    def _columns_by_normalized_name(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column in self.header:
            columns.setdefault(normalize_column_name(column), []).append(column)
        return columns

    def get_cells(self, name: str) -> list[str]:
        """Return the cells of the column `name`, which are all empty if it does not exist."""
        column = self.find_column(name)
        return self.columns[column] if column else [""] * len(self.line_numbers)

    def iter_cells(self, names: Sequence[str]) -> Iterator[Sequence[Any]]:
        """Yield each row's cells in the columns `names`, as text or floats; blanks are NaN.

        Columns that are not held in memory are streamed from the file.
        """
        index_by_name = {name: index for index, name in enumerate(self.header)}
        indices = [index_by_name[name] for name in names]
        rows: Iterator[Sequence[str]]
        if self.frame is not None:
            frame = self.frame.iloc[:, indices]
            if all(dtype.kind in "iuf" for dtype in frame.dtypes):
                yield from frame.to_numpy(float, na_value=np.nan)
                return
            rows = zip(*(format_series(series) for _, series in frame.items()), strict=True)
        elif all(name in self.columns for name in names):
            rows = zip(*(self.columns[name] for name in names), strict=True)
        else:
            rows = ([cells[index] for index in indices] for cells in self._read_padded_rows())
        for cells in rows:
            yield cells if all(cells) else [cell or "nan" for cell in cells]

    def _read_padded_rows(self) -> Iterator[list[str]]:
        line_numbers = set(self.line_numbers)
        for number, cells in read_rows(self.path, self.requested_columns, split_on_spaces=True):
            if number in line_numbers:
                yield cells + [""] * (len(self.header) - len(cells))

    def find_visit_column(self, user_column: str | None) -> str | None:
        """Return `user_column`, or else a standard visit column, unless it is empty."""
        present = {strip_punctuation(column): column for column in self.columns}
        standard_columns = filter(None, map(present.get, conventions.VISIT_COLUMNS))
        column = self.find_column(user_column) or next(standard_columns, None)
        fallback = column and self.find_column(conventions.ADNI_VISIT_COLUMN)
        return next((name for name in (column, fallback) if name and any(self.columns[name])), None)

    def read_visits(self, column: str | None, id_column: str) -> list[str]:
        """Return each row's visit label from `column`, or an empty list if `column` is None."""
        labels = self.columns[column] if column else []
        if not strip_punctuation(column or "").startswith(conventions.ADNI_VISIT_COLUMN):
            return labels
        # ADNI4 counts months from entry to that phase, so a rollover's 4_m12 is not m12.
        codes = self.get_cells(conventions.ADNI_VISIT_COLUMN)
        rows = list(zip(self.columns[id_column], codes, labels, strict=True))
        rollovers = {id_ for id_, code, _ in rows if code == conventions.ADNI4_ROLLOVER_VISIT}
        prefix = conventions.ADNI4_VISIT_PREFIX
        return [
            f"rollover {code}"
            if id_ in rollovers and code.startswith(prefix) and label in ("", code)
            else label or code
            for id_, code, label in rows
        ]

    def read_ids_and_visits(
        self, id_column: str, user_visit_column: str | None
    ) -> tuple[list[str], list[str]]:
        """Return the IDs and visit labels of a table in which every row is a scan."""
        ids = self.columns[id_column]
        if "" in ids:
            location = self.format_row_location(ids.index(""))
            raise InputError(f"{location} has no ID in {id_column!r}. Every scan needs one.")
        visits = self.read_visits(self.find_visit_column(user_visit_column), id_column)
        return ids, visits or [""] * len(ids)

    def is_record_number_column(self, column: str) -> bool:
        """Return whether `column` is ADNI's `ID`, which occurs beside `RID` or `PTID`."""
        return strip_punctuation(column) == "id" and not conventions.ADNI_ID_COLUMNS.isdisjoint(
            map(strip_punctuation, self.columns)
        )

    def get_row_path(self, row: int) -> Path:
        return self.files[row] if self.files else self.path

    def format_row_location(self, *rows: int) -> str:
        """Format the file of the first of `rows`, and the line numbers of those in that file."""
        path = self.get_row_path(rows[0])
        numbers = [self.line_numbers[row] for row in rows if self.get_row_path(row) == path]
        return f"{path}, row{'s' * (len(numbers) > 1)} {format_truncated_list(numbers)}"


def require_column(tables: Sequence[Table], name: str, flag: str) -> str:
    """Return the column `name` as the first of `tables` spells it. `flag` is for the error."""
    if columns := [column for table in tables if (column := table.find_column(name))]:
        return columns[0]
    if not tables:
        raise InputError(f"{flag} {name} names a column, so it needs a --table.")
    by_key = {strip_punctuation(column): column for t in tables for column in t.header if column}
    if close_keys := difflib.get_close_matches(strip_punctuation(name), by_key, n=3):
        hint = f"Did you mean {' or '.join(repr(by_key[key]) for key in close_keys)}?"
    else:
        hint = f"The columns are {format_truncated_list(by_key.values(), 15)}."
    paths = format_truncated_list(table.path for table in tables)
    raise InputError(f"{flag} {name}: there is no such column in {paths}. {hint}")


def normalize_cell(cell: str) -> str:
    """Strip `cell`, and normalise its accents and digits."""
    return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell)).strip(" \t\r\n\0")


def format_series(series: pd.Series) -> list[str]:
    """Format a DataFrame's column as text cells, which are empty where missing."""
    pairs = zip(series.array, series.isna(), strict=True)
    return ["" if is_missing else normalize_cell(format_cell(value)) for value, is_missing in pairs]
