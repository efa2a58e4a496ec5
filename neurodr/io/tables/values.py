"""Conversion of cells to numbers or classes, with missing codes, censoring and decimal commas."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations, repeat
from shlex import quote
from typing import Any

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io.conventions import R_MISSING_INTEGER
from neurodr.io.tables.column_names import strip_punctuation
from neurodr.io.tables.missing_codes import (
    find_instrument_range,
    find_out_of_range_values,
    find_outlier_values,
    find_suspected_codes,
)
from neurodr.io.tables.table import AMBIGUOUS_THOUSANDS, Table
from neurodr.messages import Message

Cell = tuple[Table, int]  # a table and a row index; the column is given by the context
Value = float | str

_MISSING = {"", "n/a", "#n/a", "nan", "null", "<na>", "."}
_MISSING_NUMBER = {"na", "n.a.", "none", "missing", "-", "--", "–", "—", "?"}
_MISSING_CLASS = {"NA", "?", "missing", "Missing", "MISSING", "-1", "-4"}
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
_PLAIN_OR_CENSORED = re.compile(rf"(?P<below>[<>]=?|[≤≥])?\s*(?P<number>{_NUMBER})\s*(?P<up>\+)?")
GROUPED_NUMBER = re.compile(r"[-+]?\d{1,3}([.,]\d{3})+([.,]\d+)?")  # 3,517.4, which is an error
_UNAMBIGUOUS_GROUPING = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")  # 12 000
_MAX_CLASS_COUNT = 20  # if classes average fewer than two rows
_NO_OTHER_CODE = "none"


@dataclass(frozen=True)
class MissingCodes:
    """The parsed `--missing` values of one column."""

    codes: Collection[str] = ()
    is_exhaustive: bool = False  # every other value is real

    @classmethod
    def parse(cls, codes: Iterable[str]) -> MissingCodes:
        parsed = {code.strip().casefold() for listed in codes for code in listed.split(",")}
        return cls(parsed - {_NO_OTHER_CODE}, _NO_OTHER_CODE in parsed)


@dataclass
class Column:
    """The non-missing values of a column by cell, with counts of the cells that were recoded."""

    values: dict[Cell, Value]
    coded: Counter[str] = field(default_factory=Counter)  # read as missing
    censored: Counter[str] = field(default_factory=Counter)  # read at their bound
    respelled_count: int = 0
    remark: str = ""  # a note on whether the numbers were read as a score or as classes

    def describe_cells(self, name: str) -> list[str]:
        notes = [self.remark] if self.remark else []
        if self.coded:
            notes.append(
                Message.info(
                    f"{name}: codes were read as missing: {_format_cell_counts(self.coded)}."
                )
            )
        if self.censored:
            example = quote(f"{name}={min(self.censored)}")
            notes.append(
                f"{name}: censored values were read at their bound: "
                f"{_format_cell_counts(self.censored)}. "
                f"To treat them as missing, add --missing {example}."
            )
        if self.respelled_count:
            cells = format_count(self.respelled_count, "cell")
            notes.append(Message.info(f"{name}: {cells} joined a class spelled almost the same."))
        return notes


@lru_cache(maxsize=2**16)  # Reading a column parses each cell several times.
def parse_number(cell: str) -> float | None:
    """Return the number in `cell`, or the bound of a censored value such as `89+`, or None."""
    match = _PLAIN_OR_CENSORED.fullmatch(_UNAMBIGUOUS_GROUPING.sub("", cell).replace("−", "-"))
    number = float(match["number"].replace(",", ".")) if match else math.nan
    return number if math.isfinite(number) else None


def normalize_label(cell: str) -> str:
    """Return `cell` as a site or family label: `1.0` becomes `1`, and a missing value ""."""
    return "" if cell.casefold() in _MISSING else re.sub(r"^(-?\d+)\.0$", r"\1", cell)


def read_column(
    name: str,
    rows: Iterable[Cell],
    codes: MissingCodes,
    *,
    categorical: bool = False,
    site: bool = False,
    modelled: bool = False,
) -> Column:
    """Read the column `name` at `rows`: as numbers if most cells are, and otherwise as classes.

    `site` keeps every cell as text. `categorical` converts numbers to classes after removing
    missing codes. `modelled` makes an outlying value an error.
    """
    rows = dict.fromkeys(rows)
    texts = {table: table.get_cells(name) for table in dict.fromkeys(table for table, _ in rows)}
    cells = {(table, row): texts[table][row] for table, row in rows}
    cells = {row: cell for row, cell in cells.items() if cell.casefold() not in _MISSING}
    column = Column({})
    _drop_coded_cells(column, cells, _match_user_codes(cells.values(), codes))
    if site:
        cells = {row: normalize_label(cell) for row, cell in cells.items()}
    if site or not _is_numeric(cells.values(), require_all=categorical):
        _read_text(column, cells, keep_na=site or codes.is_exhaustive or _is_location_column(name))
        if not (site or categorical):
            _require_classes(name, column)
        return column
    cells = {row: cell for row, cell in cells.items() if cell.casefold() not in _MISSING_NUMBER}
    numbers = _parse_cells(name, cells)
    if not codes.is_exhaustive:
        # Codes are detected in the whole column, so that they do not depend on the selected rows.
        all_numbers = _parse_uncoded_numbers(
            [cell for table_cells in texts.values() for cell in table_cells], codes
        )
        for row in _find_coded_rows(name, numbers, all_numbers, modelled and not categorical):
            column.coded[cells.pop(row)] += 1
    if categorical:
        column.values = {row: _format_class(cell, numbers[row]) for row, cell in cells.items()}
    else:
        column.values = {row: numbers[row] for row in cells}
        column.censored.update(filter(_is_censored, cells.values()))
    return column


def read_numbers(table: Table, names: Sequence[str]) -> Array:
    """Read the columns `names` as (rows, names) floats, with NaN where missing."""
    numbers = np.full((len(table.line_numbers), len(names)), np.nan)
    for row, cells in enumerate(table.iter_cells(names)):
        locations = repeat(table.format_row_location(row))
        numbers[row] = parse_row(names, cells, table.decimal_comma, locations)
    return numbers


def parse_row(
    names: Iterable[str], cells: Sequence[Any], decimal_comma: bool, locations: Iterable[str]
) -> Array:
    """Parse `cells` as floats. `names` and `locations` identify each cell in an error."""
    with suppress(ValueError):
        numbers = _convert_plain_cells(cells)
        if not (decimal_comma or np.isinf(numbers).any()):
            return numbers
    items = zip(names, cells, locations, strict=False)
    return np.array([_parse_cell(name, str(cell), decimal_comma, x) for name, cell, x in items])


def is_number_text(cell: str) -> bool:
    """Return whether `cell` is a number, even one with thousands separators."""
    return parse_number(cell) is not None or bool(GROUPED_NUMBER.fullmatch(cell))


def is_missing_number(cell: str) -> bool:
    return cell.casefold() in _MISSING or cell.casefold() in _MISSING_NUMBER


def _convert_plain_cells(cells: Sequence[Any]) -> Array:
    """Convert `cells` at once. Raise ValueError unless each is a plain number or is missing."""
    try:
        return np.array(cells, float)
    except ValueError:
        return np.array(["nan" if is_missing_number(cell) else cell for cell in cells], float)


def _parse_cell(name: str, text: str, decimal_comma: bool, location: str) -> float:
    """Parse `text`, a cell of the column `name` at `location`. Return NaN if it is missing."""
    text = text.strip()
    if is_missing_number(text):
        return math.nan
    if (number := parse_number(text)) is None:
        is_grouped = GROUPED_NUMBER.fullmatch(text)
        hint = " without thousands separators" if is_grouped else ", or leave it empty"
        raise InputError(f"{location}: {name} is {text!r}. Write a number{hint}.")
    other_mark = "." if decimal_comma else ","
    if other_mark in text and AMBIGUOUS_THOUSANDS.fullmatch(text):
        raise InputError(
            f"{location}: {name} is {text!r}, which may be {number:g} or "
            f"{text.replace(other_mark, '')}. Save the table without thousands separators, "
            "and with one decimal mark throughout."
        )
    return number


def _format_location(rows: Sequence[Cell]) -> str:
    first = rows[0][0]
    return first.format_row_location(*sorted(row for table, row in rows if table is first))


def _format_cell_counts(counts: Counter[str]) -> str:
    return format_truncated_list(
        (f"{cell} in {format_count(count, 'row')}" for cell, count in sorted(counts.items())), 8
    )


def _drop_coded_cells(column: Column, cells: dict[Cell, str], codes: Collection[str]) -> None:
    for row in [row for row, cell in cells.items() if cell in codes]:
        column.coded[cells.pop(row)] += 1


def _is_censored(cell: str) -> bool:
    return cell[0] in "<>≤≥" or cell[-1] == "+"


def _match_user_codes(cells: Iterable[str], codes: MissingCodes) -> set[str]:
    """Return the `cells` that equal one of `codes`: `-1.0` equals -1, but `89` is not `89+`."""
    numbers = {parse_number(code) for code in codes.codes if code and not _is_censored(code)}
    numbers = numbers - {None} | {R_MISSING_INTEGER}
    return {
        cell
        for cell in set(cells)
        if cell.casefold() in codes.codes
        or (not _is_censored(cell) and parse_number(cell) in numbers)
    }


def _is_numeric(cells: Iterable[str], require_all: bool) -> bool:
    """Return whether most `cells` are numbers; with `require_all`, whether all are."""
    present = (cell for cell in cells if cell.casefold() not in _MISSING_NUMBER)
    counts = Counter(cell for cell in present if cell not in _MISSING_CLASS)
    numbers = [count for cell, count in counts.items() if parse_number(cell) is not None]
    if require_all:
        return len(numbers) == len(counts)
    return 2 * len(numbers) >= len(counts) or 2 * sum(numbers) > counts.total()


def _is_location_column(name: str) -> bool:
    """Return whether `NA` in the column `name` may mean North America or Namibia."""
    return bool(re.search("site|cent(er|re)|region|country", strip_punctuation(name)))


def _read_text(column: Column, cells: dict[Cell, str], keep_na: bool) -> None:
    """Set `column.values` from `cells`, merging variants of a class under its modal spelling."""
    if not keep_na:
        _drop_coded_cells(column, cells, _MISSING_CLASS)
    counts = Counter(cells.values())
    keys = {cell: "".join(cell.casefold().split()).rstrip(".") for cell in counts}
    modal_spellings = {
        keys[cell]: cell for cell in sorted(counts, key=lambda cell: (counts[cell], cell))
    }
    column.values = {row: modal_spellings[keys[cell]] for row, cell in cells.items()}
    column.respelled_count = sum(column.values[row] != cell for row, cell in cells.items())


def _require_classes(name: str, column: Column) -> None:
    """Raise InputError if the text in `column` is not a consistent set of classes."""
    by_table = defaultdict(set)
    for (table, _), value in column.values.items():
        by_table[table.path].add(str(value))
    classes, hint = sorted(set().union(*by_table.values())), f"add --categorical {quote(name)}"
    unit_count = sum(bool(re.match(r"\W?\s*[-+]?\d[\d.,]*\s*[^\d\s-]*$", text)) for text in classes)
    if len(classes) > max(_MAX_CLASS_COUNT, len(column.values) / 2) or unit_count > 5:
        raise InputError(
            f"{format_truncated_list(by_table)}: {name} holds {len(classes)} different texts, such "
            f"as {format_truncated_list(map(repr, classes[:3]))}. Write them as plain numbers, "
            f"without units, or {hint} if they are classes."
        )
    for (first_path, first), (second_path, second) in combinations(by_table.items(), 2):
        if min(len(first), len(second)) > 1 and first.isdisjoint(second):
            raise InputError(
                f"{name} is {format_truncated_list(sorted(first))} in {first_path}, but "
                f"{format_truncated_list(sorted(second))} in {second_path}. "
                f"Spell each class in one way, or {hint} if they all differ."
            )


def _parse_cells(name: str, cells: dict[Cell, str]) -> dict[Cell, float]:
    texts = [text for text in dict.fromkeys(cells.values()) if parse_number(text) is None]
    if texts:
        text_rows = [row for row, cell in cells.items() if parse_number(cell) is None]
        raise InputError(
            f"{_format_location(text_rows)}: {name} holds numbers, but also "
            f"{format_truncated_list(map(repr, texts))}. "
            f"Correct the cells, add --missing {quote(f'{name}={texts[0]}')} if that means "
            f"missing, or add --categorical {quote(name)} if the values are classes."
        )
    return {
        (table, row): _parse_cell(name, cell, table.decimal_comma, table.format_row_location(row))
        for (table, row), cell in cells.items()
    }


def _parse_uncoded_numbers(cells: list[str], codes: MissingCodes) -> Array:
    distinct = set(filter(None, cells))
    parsed = {cell: parse_number(cell) for cell in distinct - _match_user_codes(distinct, codes)}
    return np.array([number for cell in cells if (number := parsed.get(cell)) is not None])


def _find_coded_rows(
    name: str, numbers: dict[Cell, float], all_numbers: Array, modelled: bool
) -> list[Cell]:
    """Return the cells of `numbers` that hold a missing code of the instrument `name`.

    Raise InputError for any other value that may be a code or, if `modelled`, a typing error.
    """
    if bounds := find_instrument_range(name, all_numbers):
        codes, suspects = find_out_of_range_values(all_numbers, *bounds)
        suspects, range_text = suspects if modelled else set(), "should run"
    else:
        codes, suspects, range_text = set(), find_suspected_codes(all_numbers), "otherwise runs"
        if modelled:
            suspects |= find_outlier_values(all_numbers[~np.isin(all_numbers, list(suspects))])
    if rows := [row for row, number in numbers.items() if number in suspects]:
        low, high = bounds or np.quantile(all_numbers[~np.isin(all_numbers, [*suspects])], [0, 1])
        listed = [f"{number:.15g}" for number in sorted(suspects)]
        raise InputError(
            f"{_format_location(rows)}: {name} holds {format_truncated_list(listed, 8)}, but "
            f"{range_text} from {low:g} to {high:g}. If that is a typing error, correct it. If it "
            f"means missing, add --missing {quote(name + '=' + ','.join(listed[:20]))}. If it is "
            f"valid, add --missing {quote(f'{name}={_NO_OTHER_CODE}')}."
        )
    return [row for row, number in numbers.items() if number in codes]


def _format_class(cell: str, value: Value) -> str:
    """Return the class label of a numeric `cell`: `1.0` becomes `1`; `007` and `3+` stay."""
    return cell if cell.isdigit() or _is_censored(cell) else f"{value:.15g}"
