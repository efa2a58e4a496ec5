"""Reading of a delimited text file or a workbook as numbered rows of text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from neurodr.errors import InputError
from neurodr.io.tables.limits import HEAD_ROW_COUNT, require_within_limit
from neurodr.io.tables.workbooks import WORKBOOK_SUFFIXES, read_sheet

Row = tuple[int, list[str]]  # the row number that an editor or spreadsheet shows, and the cells

_HEAD_CHARACTER_COUNT = 2**22
_DELIMITERS = "\t;,|"  # in order of preference, because decimal commas also split every row
_UNSUPPORTED_SUFFIXES = {".sav", ".dta", ".rds", ".rda", ".rdata", ".sas7bdat", ".gz"}


def read_rows(
    path: Path, requested_columns: Collection[str] = (), split_on_spaces: bool = False
) -> Iterator[Row]:
    """Yield the non-empty rows of `path`. `requested_columns` select the sheet of a workbook.

    With `split_on_spaces`, spaces delimit the cells of a text file that has no other delimiter.
    """
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: {suffix} tables are not supported. Save it as CSV or xlsx.")
    try:
        require_within_limit(path, path.stat().st_size, "bytes")
        rows: Iterator[Row]
        if suffix in WORKBOOK_SUFFIXES:
            rows = enumerate(read_sheet(path, requested_columns), start=1)
        else:
            rows = _read_text_rows(path, detect_delimiter(path, split_on_spaces))
        for line_number, cells in rows:
            require_within_limit(path, line_number, "rows")
            require_within_limit(path, len(cells), "columns")
            if any(map(str.strip, cells)):
                yield line_number, cells
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or xlsx.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def detect_delimiter(path: Path, split_on_spaces: bool = False) -> str:
    """Return the delimiter that splits the first lines of `path` most consistently."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = file.read(_HEAD_CHARACTER_COUNT).splitlines(keepends=True)[:HEAD_ROW_COUNT]

    head = "".join(lines)

    def score_delimiter(delimiter: str) -> int:
        if delimiter not in head:
            return 0
        try:
            widths = Counter(len(row[1]) for row in _parse_lines(path, lines, delimiter, False))
        except InputError:  # Under a wrong delimiter, a wide line exceeds csv's field size limit.
            return 0
        line_counts = [count for width, count in widths.items() if width > 1]
        return sum(line_counts) + max(line_counts, default=0)

    if split_on_spaces and score_delimiter(" ") > len(lines):
        unquoted = re.sub(r'"[^"]*"|(?<=\d),(?=\d)|#.*', "", head)
        if set(unquoted).isdisjoint(_DELIMITERS):
            return " "
    return max(_DELIMITERS, key=score_delimiter)


def _read_text_rows(path: Path, delimiter: str) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        is_quoted = file.read(1) == '"'
        file.seek(0)
        lines = (line.strip() + "\n" for line in file) if delimiter == " " else file
        rows = _parse_lines(path, lines, delimiter, strict=True)
        head = list(islice(rows, 2))
        if is_quoted and delimiter.isspace() and len(head[0][1]) + 1 == len(head[-1][1]):
            head[0][1].insert(0, "")  # R's write.table gives the row names no heading.
        yield from chain(head, rows)


def _parse_lines(path: Path, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {line_number}: {error}. Check its quotation marks."
        ) from None
