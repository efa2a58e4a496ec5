"""Reading of an atlas's label table, in any common layout, as names keyed by label value."""

import csv
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

from neurodr.errors import InputError
from neurodr.io.tables.read import Row, read_rows

MAX_BYTES = 2**24
MAX_LINE = 2000

Entry = tuple[list[int], str]  # numbers that might be the region's value in the image; its name

_MAX_UNNAMED_FRACTION = 0.1
# Headings in order of preference, in lower case and without spaces or punctuation.
_VALUE_HEADINGS = ("roivalue", "labelvalue", "index", "value", "labelid", "roiid", "id", "label")
_NAME_HEADINGS = ("name", "roiname", "labelname", "regionname", "region", "structure", "label")
_INTEGER = re.compile(r"[+-]?\d{1,12}([.,]0{0,2})?")
_BACKGROUND = re.compile(
    r"background|un(known|class|label|assign|defin)|clear label|medial.?wall|outside"
    r"|^(none|null|bg|air|empty|no.?label|n/?a|not .*|[\W\d]*)$",
    re.IGNORECASE,
)

# The formats that have no header, in the order in which they are tried. A space stands for any
# separator. `code` is a second number, which some atlases hold in place of `value`.
_VALUE, _CODE, _NUMBER = r"(?P<value>\d{1,12})(?:[.,]0+)?", r"(?P<code>\d{1,12})", r"-?[\d.]+"
_HAS_LETTER = r"(?=[^\t|]*[^\W\d_]|\?)"
_NAME, _WORD = rf"(?P<name>{_HAS_LETTER}[^\t|]+?)", rf"(?P<name>{_HAS_LETTER}[^\s|]+)"
_FORMATS = {
    "ITK-SNAP": rf'{_VALUE}(?: {_NUMBER}){{6}} "(?P<name>.*)"',
    "FreeSurfer": rf"{_VALUE} {_WORD}(?: \d+){{4,5}}",
    "FSLeyes": rf"{_VALUE}(?: {_NUMBER}){{3,4}} {_NAME}",
    "RGBA": rf"{_VALUE} {_NAME}(?: {_NUMBER}){{4}}",
    "RGB": rf"{_VALUE} {_NAME}(?:(?: {_NUMBER}){{3}}| #[\da-fA-F]{{6,8}})",
    "NiiStat": rf"{_VALUE}\|(?:[^|]*\|)?{_NAME}(?:\|{_NUMBER})*\|?",
    "MRIcron": rf"{_VALUE} {_NAME} {_CODE}",
    "AAL3": rf"{_VALUE} {_WORD}(?: (?P=value))?",
    "AAL": rf"[^\d\s]\S* {_WORD} {_VALUE}",
    "plain": rf"{_VALUE} (?!.*(?:\s{_NUMBER}){{3}}$){_NAME}",
    "name first": rf"{_NAME}\t{_VALUE}",
}


def read_label_table(path: Path, image_labels: set[int]) -> dict[int, str]:
    """Read names by label from `path`, and check them against the non-zero `image_labels`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it has more than {MAX_BYTES:,} bytes")
        entries = _read_entries(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the label table as UTF-8.") from None
    except (ValueError, LookupError, ElementTree.ParseError) as error:
        raise InputError(f"{path} cannot be read as a label table: {error}.") from None
    if not entries:
        raise InputError(
            f"{path} is in none of the known formats of label table. Names are never matched by "
            "position, nor their column guessed: write a table with the columns `index` and `name`."
        )
    names = _index_names(path, entries, image_labels)
    _check_coverage(path, names, image_labels)
    return {value: name for value, name in names.items() if value > 0}


def _read_entries(path: Path) -> list[Entry]:
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return _parse_xml(ElementTree.fromstring(path.read_bytes().lstrip()))
    if suffix in (".csv", ".tsv", ".xlsx"):
        rows = _normalize_rows(read_rows(path))
        return _parse_with_header(rows) or _parse_without_header(_join_cells(rows))
    return _parse_text(path.read_text("utf-8-sig"))


def _parse_xml(root: ElementTree.Element) -> list[Entry]:
    # FSL numbers a probabilistic atlas's volumes from 0, and some of its files misspell the type.
    offset = int(root.findtext("header/type", "").strip().lower().startswith("probab"))
    entries = []
    for label in (*root.iter("label"), *root.iterfind(".//Structure[@grayvalue]")):
        if "grayvalue" in label.attrib:  # Julich-Brain
            value, name = int(label.attrib["grayvalue"]), label.text or ""
        elif "index" in label.attrib:
            value, name = int(label.attrib["index"]) + offset, label.text or ""
        else:
            value, name = int(label.findtext("index", "")), label.findtext("name", "")
        entries.append(([value], " ".join(name.split())))
    return entries


def _parse_text(text: str) -> list[Entry]:
    lines = {}
    for number, line in enumerate(text.splitlines(), start=1):
        if len(line) > MAX_LINE:
            raise ValueError(f"line {number} has more than {MAX_LINE:,} characters")
        if line.strip() and not line.lstrip().startswith("#"):
            lines[number] = line
    cells = _split_delimited(lines)
    spaced = [re.sub(r" ?\| ?", "|", " ".join(line.split())) for line in lines.values()]
    if cells and "|" not in spaced[-1]:
        return _parse_with_header(cells) or _parse_without_header(_join_cells(cells))
    return _parse_with_header(cells) or _parse_workbench(spaced) or _parse_without_header(spaced)


def _split_delimited(lines: dict[int, str]) -> list[Row]:
    """Split `lines` at a delimiter that separates an integer in most of them; or return []."""
    for delimiter in "|\t;,":
        rows = _normalize_rows(
            (n, next(csv.reader([line], delimiter=delimiter))) for n, line in lines.items()
        )
        if 2 * sum(_is_entry(cells) for _, cells in rows) >= len(rows):
            return rows
    return []


def _join_cells(rows: list[Row]) -> list[str]:
    return ["\t".join(filter(None, cells)) for _, cells in rows]


def _parse_without_header(lines: list[str]) -> list[Entry]:
    """Parse `lines` with the first of `_FORMATS` that fits all of them below any title."""
    lines = [re.sub(r"\s#(?![\da-fA-F]{6}).*", "", line) for line in lines]
    # If tabs separate the fields, a space belongs to a name, unless the tabs are only padding.
    for separator, layout in product((r"\t", r"\s"), _FORMATS.values()):
        pattern = re.compile(layout.replace(" ", separator))
        matches = [pattern.fullmatch(line) for line in lines]
        first = next((index for index, match in enumerate(matches) if match), len(lines))
        if not all(matches[first:]) or any(line[0].isdigit() for line in lines[:first]):
            continue
        numbers = [group for group in ("value", "code") if group in pattern.groupindex]
        entries = [([int(m[n]) for n in numbers], m["name"].strip('"')) for m in matches if m]
        # In `1 Area 4`, `2 Area 6` the last number belongs to the name.
        has_repeated_names = len({name for _, name in entries}) < len(entries)
        if entries and not (has_repeated_names and "code" in numbers and separator == r"\s"):
            return entries
    return []


def _parse_workbench(lines: list[str]) -> list[Entry]:
    """Parse Connectome Workbench's `lines`: a name, then a line with its value and colour."""
    values = [re.fullmatch(r"(\d{1,12})(?: \d+){4}", line) for line in lines[1::2]]
    if len(lines) % 2 or not all(values):
        return []
    return [([int(m[1])], name) for m, name in zip(values, lines[::2], strict=True) if m]


def _normalize_rows(rows: Iterable[Row]) -> list[Row]:
    """Remove padding, empty rows and comments from `rows`."""
    stripped_rows = ((line, [" ".join(cell.split()) for cell in cells]) for line, cells in rows)
    return [
        (line, cells)
        for line, cells in stripped_rows
        if any(cells) and not cells[0].startswith("#")
    ]


def _is_entry(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(_INTEGER.fullmatch, cells))


def _parse_with_header(rows: list[Row]) -> list[Entry]:
    """Parse the `rows` below a header that names a value and a name column; or return []."""
    for index, (_, cells) in enumerate(rows):
        if _is_entry(cells):
            break
        headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        values = [headings.index(heading) for heading in _VALUE_HEADINGS if heading in headings]
        names = [headings.index(heading) for heading in _NAME_HEADINGS if heading in headings]
        if pair := next(((v, n) for v in values for n in names if v != n), None):
            return [_parse_entry(line, cells, *pair) for line, cells in rows[index + 1 :]]
    return []


def _parse_entry(line: int, cells: list[str], value_index: int, name_index: int) -> Entry:
    padded = cells + [""] * max(value_index, name_index)
    if not _INTEGER.fullmatch(padded[value_index]):
        raise ValueError(f"line {line} has no whole number for its label")
    return [int(re.split("[.,]", padded[value_index])[0])], padded[name_index]


def _index_names(path: Path, entries: list[Entry], image_labels: set[int]) -> dict[int, str]:
    """Key the names in `entries` by the numeric column that best matches `image_labels`."""
    columns = list(zip(*(numbers for numbers, _ in entries), strict=True))
    fits = [(len(image_labels.intersection(column)), len(set(column))) for column in columns]
    best = {column for column, fit in zip(columns, fits, strict=True) if fit == max(fits)}
    if len(best) > 1 and max(fits)[0]:
        raise InputError(
            f"{path} has two columns of numbers that fit the atlas equally. Keep one of them."
        )
    names: dict[int, str] = {}
    for value, (_, name) in zip(min(best), entries, strict=True):
        if name and names.setdefault(value, name) != name and value in image_labels:
            raise InputError(f"{path} calls label {value} both {names[value]} and {name}.")
    return names


def _check_coverage(path: Path, names: dict[int, str], image_labels: set[int]) -> None:
    """Reject `names` that are offset by one from `image_labels`, or omit too many."""
    unnamed = image_labels - names.keys()
    shifted = image_labels - {value + 1 for value in names}
    if 0 in names and len(shifted) <= len(unnamed) and not _BACKGROUND.search(names[0]):
        raise InputError(
            f"{path} calls label 0 {names[0]}, but 0 is the atlas's background. If the table "
            "counts its regions from 0, every name would fall on its neighbour: add 1 to its "
            "values. If label 0 is indeed the background, delete its line."
        )
    if unnamed == image_labels or len(unnamed) > max(1, _MAX_UNNAMED_FRACTION * len(image_labels)):
        raise InputError(
            f"{path} names only {len(image_labels) - len(unnamed)} of the atlas's "
            f"{len(image_labels)} labels; it lacks {min(unnamed)}, for one. Give the table that "
            "came with the image."
        )
