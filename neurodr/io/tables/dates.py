"""Parsing of a column of dates, as years since 1970."""

import re
from collections.abc import Sequence
from shlex import quote

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.tables.table import Table
from neurodr.io.tables.values import MissingCodes, is_missing_number, normalize_label, parse_number
from neurodr.io.visit_codes import DAYS_PER_YEAR

FORMATS_BY_ORDER = {
    "day-first": ("%d-%m-%Y", "%d-%m-%y"),
    "month-first": ("%m-%d-%Y", "%m-%d-%y"),
    "year-first": ("%y-%m-%d",),
}
_UNAMBIGUOUS_FORMATS = (
    *("%Y-%m-%d", "%Y-%b-%d", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%d%b%y", "%d-%B-%Y"),
    *("%b-%d-%Y", "%B-%d-%Y", "%A-%B-%d-%Y", "%A-%d-%B-%Y", "%d-%B-%y"),
    *("%Y-%m", "%m-%Y", "%b-%Y", "%B-%Y", "%b-%y"),
)
_TIME_OF_DAY = re.compile(r"[T :]\d\d?:\d\d.*")
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)")
_MISSING_DATE = {"nat", "-1", "-4", "-9"}
# Spreadsheets count days from 1899-12-30. The range covers 1954 to 2064.
_SERIAL_NUMBER_OF_1970 = 25569
_MIN_SERIAL_NUMBER, _MAX_SERIAL_NUMBER = 20_000, 60_000


def parse_dates(texts: Sequence[str], date_format: str) -> Array:
    """Parse `texts` with `date_format` as years since 1970, with NaN where that fails."""
    dates = pd.to_datetime(pd.Series(texts, dtype=object), format=date_format, errors="coerce")
    elapsed = dates.to_numpy().astype("datetime64[D]") - np.datetime64(0, "D")
    return elapsed / np.timedelta64(1, "D") / DAYS_PER_YEAR


def format_date(years: float) -> str:
    """Format `years` since 1970 as an ISO date."""
    return str(np.datetime64(round(years * DAYS_PER_YEAR), "D"))


def is_numeric_time(cells: Sequence[str]) -> bool:
    """Return whether most distinct `cells` are plain numbers, and not dates such as 20201231."""
    labels = {label for label in map(normalize_label, set(cells)) if not _is_missing(label)}
    numbers = [x for x in labels if parse_number(x) is not None and not _COMPACT_DATE.fullmatch(x)]
    return 2 * len(numbers) > len(labels)


def read_dates(table: Table, column: str, codes: MissingCodes, order: str = "") -> Array:
    """Read `column` as (rows,) years since 1970, with NaN where it is blank or one of `codes`.

    Exactly one format must fit the whole column. `order` is a key of `FORMATS_BY_ORDER`.
    """
    cells = table.get_cells(column)
    indices, distinct = pd.factorize(np.array(cells, object))
    labels = [
        "" if cell.casefold() in codes.codes or _is_missing(label) else label
        for cell, label in zip(distinct, map(normalize_label, distinct), strict=True)
    ]
    is_present = np.array(labels, object) != ""

    def describe_first_cell(mask: Array) -> str:
        row = int(mask[indices].argmax())
        return f"{table.format_row_location(row)}: {column} is {cells[row]!r}"

    if is_numeric_time(labels):
        candidates = [("", _parse_serial_numbers(labels))]
        hint = (
            "a spreadsheet date. Write dates as 2020-12-31 or, if the numbers are elapsed days, "
            f"add --time {quote(f'{column}=days')}"
        )
    else:
        texts = list(map(_normalize_date, labels))
        formats = [("", date_format) for date_format in _UNAMBIGUOUS_FORMATS]
        for name in [order] if order else FORMATS_BY_ORDER:
            formats += [(name, date_format) for date_format in FORMATS_BY_ORDER[name]]
        candidates = [(name, parse_dates(texts, date_format)) for name, date_format in formats]
        is_any_parsed = any(np.isfinite(years).any() for _, years in candidates)
        form = "the same form as the others" if is_any_parsed else "a supported form"
        hint = f"a date of {form}. Write dates as 2020-12-31"
    best = max((years for _, years in candidates), key=lambda x: np.isfinite(x[indices]).sum())
    if (is_invalid := is_present & np.isnan(best)).any():
        rule = quote(f"{column}={distinct[is_invalid.argmax()]}")
        raise InputError(
            f"{describe_first_cell(is_invalid)}, which is not {hint}. If it means missing, add "
            f"--missing {rule}."
        )
    complete = {name: years for name, years in candidates if np.isfinite(years[is_present]).all()}
    if (is_ambiguous := is_present & (np.array([*complete.values()]) != best).any(axis=0)).any():
        options = " or ".join(f"--time {quote(f'{column}={name}')}" for name in complete)
        raise InputError(
            f"{describe_first_cell(is_ambiguous)}, in which the order of day, month and year is "
            f"ambiguous. State it with {options}."
        )
    return best[indices]


def _is_missing(label: str) -> bool:
    return is_missing_number(label) or label.casefold() in _MISSING_DATE


def _parse_serial_numbers(labels: Sequence[str]) -> Array:
    """Parse spreadsheet serial numbers as years since 1970, with NaN for other `labels`."""
    numbers = np.array([parse_number(label) for label in labels], float)
    is_valid = (numbers >= _MIN_SERIAL_NUMBER) & (numbers <= _MAX_SERIAL_NUMBER)
    return np.where(is_valid, np.floor(numbers) - _SERIAL_NUMBER_OF_1970, np.nan) / DAYS_PER_YEAR


def _normalize_date(label: str) -> str:
    """Remove any time of day from `label`, and separate its fields by hyphens."""
    text = _TIME_OF_DAY.sub("", label)
    if compact := _COMPACT_DATE.fullmatch(text):
        return "-".join(compact.groups())
    return re.sub(r"[\s/.,-]+", "-", text)
