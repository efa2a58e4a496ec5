"""Reading of one sheet of an Excel or OpenDocument workbook as rows of text."""

import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import python_calamine as calamine

from neurodr.errors import InputError
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.io.tables.limits import HEAD_ROW_COUNT, require_within_limit

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_Sheet = list[list[Any]]


def read_sheet(path: Path, requested_columns: Collection[str]) -> Iterator[list[str]]:
    """Yield every row of the sheet that has most of the normalised `requested_columns`."""
    _check_archive(path)
    has_merge_ranges = path.suffix.lower() != ".ods"
    sheets, visible_names = {}, set()
    try:
        with calamine.load_workbook(path) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.typ != calamine.SheetTypeEnum.WorkSheet:
                    continue
                name = metadata.name
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merge_ranges)
                sheets[name] = sheet.to_python(skip_empty_area=False)
                for start, end in sheet.merged_cell_ranges if has_merge_ranges else ():
                    _fill_merged_range(sheets[name], start, end)
                if metadata.visible == calamine.SheetVisibleEnum.Visible:
                    visible_names.add(name)
    except calamine.CalamineError:
        raise InputError(f"{path} is not a readable workbook. Save it again as xlsx.") from None

    def score_sheet(name: str) -> tuple[int, bool, bool]:
        head = sheets[name][:HEAD_ROW_COUNT]
        texts = {normalize_column_name(format_cell(cell)) for row in head for cell in row} - {""}
        return len(texts.intersection(requested_columns)), bool(texts), name in visible_names

    best = sorted(sheets, key=score_sheet, reverse=True)[:2]
    if len(best) > 1 and score_sheet(best[0]) == score_sheet(best[1]) and score_sheet(best[0])[0]:
        raise InputError(
            f"{path}: the sheets {best[0]!r} and {best[1]!r} both have the requested columns. "
            "Save the intended sheet as a separate file."
        )
    for values in sheets[best[0]] if best else ():
        yield list(map(format_cell, values))


def format_cell(value: object) -> str:
    """Format a typed cell as text, without the `.0` of an integer or the midnight of a date."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).removesuffix(" 00:00:00")


def _fill_merged_range(sheet: _Sheet, start: tuple[int, int], end: tuple[int, int]) -> None:
    """Copy the value at (row, column) `start` to the non-empty rows of the range up to `end`.

    Text is not copied across columns, where it is a title or the heading of a group.
    """
    (top, left), (bottom, right) = start, end
    if top >= len(sheet) or left >= len(sheet[top]):
        return
    value = sheet[top][left]
    stop = left + 1 if isinstance(value, str) else min(right + 1, len(sheet[top]))
    for row in sheet[top : bottom + 1]:
        if any(cell != "" for cell in row):
            row[left:stop] = [value] * (stop - left)


def _check_archive(path: Path) -> None:
    """Raise InputError for a workbook that calamine would exhaust memory on, or misread.

    It allocates a sheet's bounding rectangle, and reports no merged cells for OpenDocument.
    """
    with suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(path) as archive:
        require_within_limit(path, sum(item.file_size for item in archive.infolist()), "bytes")
        for name in filter(re.compile("xl/worksheets/.*xml").fullmatch, archive.namelist()):
            if cells := re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', archive.read(name)):
                last = max({letters for letters, _ in cells}, key=lambda x: (len(x), x))
                width = sum((letter - 64) * 26**power for power, letter in enumerate(last[::-1]))
                require_within_limit(path, width * int(cells[-1][1]), "cells")
        content = archive.read("content.xml") if "content.xml" in archive.namelist() else b""
        if re.search(rb'number-rows-spanned="(?!1")', content):
            raise InputError(f"{path} has cells merged across rows. Save it as xlsx.")
