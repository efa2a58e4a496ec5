"""The style of charts, and their rendering by matplotlib."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from PIL import Image

from neurodr.report.figures import DPI, LINE_INCHES, Chart, encode_png, wrap_paragraphs

_STYLE = {
    "svg.hashsalt": "neurodr",  # makes the output reproducible
    "pdf.fonttype": 42,  # journals reject the default, Type 3
    "font.size": 7.5,
    "text.parse_math": False,  # users' names may contain dollar signs
    "text.hinting": "no_hinting",  # slow, and of no use at this resolution
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # automatic placement measures every tick label again
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 7,
}


@contextmanager
def apply_journal_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The caption still gives a name whose glyphs the font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def render_chart(chart: Chart, with_png: bool) -> dict[str, bytes]:
    """Return the contents of the files of `chart`, by suffix: an SVG, and a PNG if `with_png`."""
    with apply_journal_style():
        figure = _build_figure(chart)
        return {"svg": _render_svg(figure)} | ({"png": _render_png(figure)} if with_png else {})


def _build_figure(chart: Chart) -> Figure:
    width = chart.total_width
    note_lines = wrap_paragraphs([" ".join(chart.notes)], width)
    note_height = LINE_INCHES * len(note_lines)
    height = chart.height + note_height
    figure = Figure((width, height), dpi=72, layout="constrained")
    FigureCanvasSVG(figure)
    chart.draw(*figure.subplots(1, chart.panels, squeeze=False)[0])
    figure.text(0.04 / width, 0.04 / height, "\n".join(note_lines), va="bottom", size=7)
    # With an active layout engine, savefig would traverse the figure twice.
    engine: Any = figure.get_layout_engine()
    engine.set(rect=(0, note_height / height, 1, chart.height / height))
    engine.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _render_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=DPI, metadata={"Date": None})
    return buffer.getvalue()


def _render_png(figure: Figure) -> bytes:
    figure.set_dpi(DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    return encode_png(Image.frombytes("RGB", size, pixels, "raw", "RGBX"))
