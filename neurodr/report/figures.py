"""The storage of figures under figures/ and in the page."""

import io
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from neurodr.report.chart_workers import submit_job
from neurodr.report.document import Picture, encode_data_uri

DPI = 300
COLUMN_INCHES = 3.45
LINE_INCHES = 0.13
_CHARACTERS_PER_INCH = 17
_MAX_EMBEDDED_BYTES = 4_500_000  # of full-resolution images in one page


@dataclass(frozen=True)
class Chart:
    stem: str
    caption: str
    draw: Callable[..., None]  # takes one Axes for each panel; must be picklable
    height: float = 2.8  # inches, without the notes
    width: float = COLUMN_INCHES  # of one panel
    panels: int = 1
    notes: tuple[str, ...] = ()  # printed inside the figure

    @property
    def total_width(self) -> float:
        return self.width * min(self.panels, 2)


def wrap_paragraphs(paragraphs: Iterable[str], inches: float) -> list[str]:
    """Wrap each of `paragraphs` into lines that fit a width of `inches` at the default size."""
    width = int(inches * _CHARACTERS_PER_INCH)
    return [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, width)]


class FigureWriter:
    """Saves figures under `output_directory`/figures, or only in the page if that is None.

    Once a page holds `_MAX_EMBEDDED_BYTES` of images, it gets previews that link to the files.
    """

    def __init__(self, output_directory: Path | None) -> None:
        self.output_directory = output_directory
        self._embedded_bytes = 0
        self._pending_charts: dict[str, Callable[[], dict[str, bytes]]] = {}

    def save_montage(self, stem: str, caption: str, image: Image.Image) -> Picture:
        filename, inches = f"{stem}.png", image.width / DPI
        content = encode_png(image)
        self._write_file(filename, content)
        self._embedded_bytes += len(content)
        if self.output_directory and self._embedded_bytes > _MAX_EMBEDDED_BYTES:
            preview = partial(encode_data_uri, "jpeg", _encode_image(image, "jpeg", quality=70))
            return Picture(preview, caption, inches, {filename: f"figures/{filename}"})
        return Picture(partial(encode_data_uri, "png", content), caption, inches, {filename: ""})

    def save_chart(self, chart: Chart) -> Picture:
        """Start to draw `chart`. The page embeds its SVG, and rasterises it on demand."""
        get_files = submit_job(partial(_render_chart, chart, with_png=bool(self.output_directory)))
        self._pending_charts[chart.stem] = get_files
        return Picture(
            lambda: encode_data_uri("svg", get_files()["svg"]),
            chart.caption,
            chart.total_width,
            {f"{chart.stem}.{suffix}": "" for suffix in ("png", "svg")},
        )

    def write_charts(self) -> None:
        """Wait for the charts, and write each as PNG and SVG."""
        for stem, get_files in self._pending_charts.items():
            for suffix, content in get_files().items():
                self._write_file(f"{stem}.{suffix}", content)

    def _write_file(self, filename: str, content: bytes) -> None:
        if self.output_directory:
            (self.output_directory / "figures").mkdir(exist_ok=True)
            (self.output_directory / "figures" / filename).write_bytes(content)


def _render_chart(chart: Chart, with_png: bool) -> dict[str, bytes]:
    from neurodr.report.canvas import render_chart  # Only the drawing process imports matplotlib.

    return render_chart(chart, with_png)


def encode_png(image: Image.Image) -> bytes:
    return _encode_image(image, "png", dpi=(DPI, DPI), compress_level=2)


def _encode_image(image: Image.Image, file_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()
