"""The blocks of a page, and their rendering as one self-contained HTML file."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jinja2
import pandas as pd

from neurodr import __version__
from neurodr.formatting import format_significant, format_with_interval
from neurodr.spaces.csv_files import write_table

MAX_TABLE_ROWS = 15  # so that no table exceeds one A4 page
_MEDIA_TYPES = {"png": "image/png", "jpeg": "image/jpeg", "svg": "image/svg+xml", "csv": "text/csv"}

Tone = Literal["good", "bad", "neutral"]


@dataclass(frozen=True)
class Picture:
    get_uri: Callable[[], str]  # returns a data URI, once the picture is drawn
    caption: str
    inches: float  # the printed width
    links: Mapping[str, str]  # URI by file name; empty if the page derives it from the picture


@dataclass(frozen=True)
class Verdict:
    """A headline with its evidence, caveats and figures."""

    tone: Tone
    headline: str
    sentences: Sequence[str | Bullets] = ()
    caveats: Sequence[str] = ()
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class ViewerLink:
    """A table cell that moves the viewer's cursor to `millimetres` in the map named `title`."""

    text: str
    title: str
    millimetres: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class TableBlock:
    stem: str  # of the downloadable CSV file
    caption: str
    columns: Mapping[str, Sequence[str | ViewerLink]]  # formatted cells by header
    source: pd.DataFrame | None = None  # the CSV's contents; by default, the cells

    @property
    def n_rows(self) -> int:
        return max(map(len, self.columns.values()))

    @property
    def visible_columns(self) -> dict[str, Sequence[str | ViewerLink]]:
        """The first `MAX_TABLE_ROWS` cells of each column that is not blank."""
        truncated = {header: cells[:MAX_TABLE_ROWS] for header, cells in self.columns.items()}
        return {header: cells for header, cells in truncated.items() if any(cells)}

    @property
    def links(self) -> dict[str, str]:
        columns = {header: cells for header, cells in self.columns.items() if any(cells)}
        buffer = io.StringIO()
        write_table(pd.DataFrame(columns) if self.source is None else self.source, buffer)
        # Spreadsheets detect UTF-8 from the byte order mark.
        return {f"{self.stem}.csv": encode_data_uri("csv", buffer.getvalue().encode("utf-8-sig"))}


@dataclass(frozen=True)
class Collapsible:
    summary: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class FigureRow:
    pictures: Sequence[Picture]


@dataclass(frozen=True)
class Viewer:
    data: Mapping[str, Any]


@dataclass(frozen=True)
class Quotation:
    """Text that one click selects for copying."""

    text: str


Block = (
    str
    | Verdict
    | Heading
    | Bullets
    | Picture
    | FigureRow
    | TableBlock
    | Collapsible
    | Viewer
    | Quotation
)


def format_column(
    table: pd.DataFrame, name: str, formatter: Callable[[Any], str] = str
) -> list[str]:
    """Format the column `name` of `table`; a missing value or column gives empty cells."""
    values = table.get(name, [None] * len(table))
    return ["" if pd.isna(value) else formatter(value) for value in values]


def format_range_column(table: pd.DataFrame, low: str, high: str) -> list[str]:
    """Format the columns `low` and `high` of `table` as "a to b"."""
    starts, ends = (format_column(table, name, format_significant) for name in (low, high))
    return [f"{start} to {end}" if start else "" for start, end in zip(starts, ends, strict=True)]


def format_interval_column(table: pd.DataFrame, name: str) -> list[str]:
    """Format the column `name` of `table` with the interval in `name`_low and `name`_high."""
    return [format_with_interval(row, name) for _, row in table.iterrows()]


def encode_data_uri(suffix: str, content: bytes) -> str:
    return f"data:{_MEDIA_TYPES[suffix]};base64,{base64.b64encode(content).decode()}"


def write_page(
    path: Path, title: str, subtitle: str, sections: Mapping[str, Iterable[Block]]
) -> None:
    """Write an HTML page to `path`. `sections` is keyed by heading; empty ones are omitted."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("neurodr.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.tests["numeric"] = _is_numeric
    contents = {name: blocks for name, section in sections.items() if (blocks := list(section))}
    viewer_titles = [
        brain_map["title"]
        for blocks in contents.values()
        for block in blocks
        if isinstance(block, Viewer)
        for brain_map in block.data["maps"]
    ]
    html = environment.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        sections=contents,
        viewer_titles=viewer_titles,
        version=__version__,
    )
    path.write_text(html, encoding="utf-8")


def _is_numeric(cells: Sequence[str | ViewerLink]) -> bool:
    """Return whether every cell starts with a number and is too short to be a name."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    return all(text[:1] in "0123456789−<" and len(text) < 32 for text in texts)
