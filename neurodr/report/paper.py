"""The figure of `neurodr plot`: panels of maps above charts, on white."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurodr.arrays import Array
from neurodr.formatting import truncate_middle
from neurodr.report.canvas import apply_journal_style
from neurodr.report.figures import DPI, LINE_INCHES, Chart, wrap_paragraphs
from neurodr.report.maps import BrainMap
from neurodr.report.renderers.overlays import LIGHT, build_overlay

# Inches.
_MIN_VIEW_WIDTH, _MAX_VIEW_HEIGHT = 0.95, 2.6
_LABEL_HEIGHT, _BAR_HEIGHT, _MARGIN = 0.18, 0.46, 0.06
_MIN_CHART_WIDTH = 2.9
_UNDATED = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}  # for reproducible files


@dataclass(frozen=True)
class MapPanel:
    """A grid of views of one map, between its heading and its colour bar."""

    brain_map: BrainMap
    views: Sequence[Callable[[Any], None]]  # each draws on the Axes that it is given
    aspect: float  # a view's height over its width
    column_counts: Sequence[int]  # the permitted numbers of views in a row, largest first
    heading: str = ""  # may have several lines

    def compute_height(self, width: float) -> float:
        """Return the height in inches at `width` inches."""
        row_count, _, view_height = self._compute_grid(width)
        heading, labels, notes = self._wrap_texts(width)
        line_count = len(heading) + max(map(len, labels)) + len(notes)
        text_height = LINE_INCHES * line_count + 3 * _MARGIN
        return row_count * (view_height + _LABEL_HEIGHT) + _BAR_HEIGHT + text_height

    def count_heading_lines(self, width: float) -> int:
        return len(self._wrap_texts(width)[0])

    def draw_panel(self, figure: Figure, left: float, top: float, width: float) -> None:
        """Draw at `left` and `top`, in inches from the bottom left of `figure`."""
        scale = np.tile(figure.get_size_inches(), 2)

        def write_lines(lines: list[str], x: float, y: float, **style: Any) -> None:
            style |= {"va": "top", "linespacing": 1.15}
            figure.text(x / scale[0], y / scale[1], "\n".join(lines), **style)

        row_count, column_count, view_height = self._compute_grid(width)
        heading, labels, notes = self._wrap_texts(width)
        write_lines(heading, left + 0.22, top - _MARGIN)
        top -= _MARGIN + LINE_INCHES * len(heading)
        view_width = view_height / self.aspect
        for index, draw_view in enumerate(self.views):
            row, column = divmod(index, column_count)
            x = left + width / 2 + (column - column_count / 2 + 0.03) * view_width
            y = top - row * (view_height + _LABEL_HEIGHT) - view_height
            draw_view(figure.add_axes(tuple((x, y, 0.94 * view_width, view_height) / scale)))
        top -= row_count * (view_height + _LABEL_HEIGHT) + _BAR_HEIGHT
        bar_width = min(2.2, 0.7 * width)
        box = left + (width - bar_width) / 2, top + 0.18, bar_width, 0.1
        _draw_colour_bar(figure.add_axes(tuple(box / scale)), self.brain_map)
        for lines, offset, side in zip(labels, (-0.1, 0.1), ("right", "left"), strict=True):
            colour = (LIGHT.negative_ramp if offset < 0 else LIGHT.positive_ramp)[-1]
            write_lines(lines, left + width / 2 + offset, top, ha=side, color=colour)
        top -= LINE_INCHES * max(map(len, labels)) + _MARGIN
        write_lines(notes, left + width / 2, top, ha="center", size=7)

    def _compute_grid(self, width: float) -> tuple[int, int, float]:
        """Return the numbers of rows and columns, and the height of a view in inches."""
        fitting = (count for count in self.column_counts if count * _MIN_VIEW_WIDTH <= width)
        column_count = min(next(fitting, self.column_counts[-1]), len(self.views))
        view_height = min(self.aspect * width / column_count, _MAX_VIEW_HEIGHT)
        return -(-len(self.views) // column_count), column_count, view_height

    def _wrap_texts(self, width: float) -> tuple[list[str], list[list[str]], list[str]]:
        """Return the lines of the heading, of both direction labels, and of the notes."""
        labels = self.brain_map.direction_labels
        return (
            wrap_paragraphs(self.heading.splitlines(), width - 0.3) or [""],
            [wrap_paragraphs([label], width / 2 - 0.2) for label in labels],
            wrap_paragraphs([" ".join(self.brain_map.notes)], width - 0.1),
        )


def save_figure(
    panels: Sequence[MapPanel], charts: Sequence[Chart], width: float, columns: int, path: Path
) -> None:
    """Save `panels`, `columns` in a row, above `charts`, in a figure `width` inches wide."""
    panel_rows = list(batched(panels, columns, strict=False))
    charts_per_row = 2 if width >= 2 * _MIN_CHART_WIDTH else 1
    remainder = len(charts) % charts_per_row  # A chart of the map comes first, and gets the row.
    chart_rows = [charts[:remainder]] if remainder else []
    chart_rows += batched(charts[remainder:], charts_per_row, strict=True)
    panel_width = width / columns
    row_offsets = [_compute_top_offsets(row, panel_width) for row in panel_rows]
    panel_heights = [
        (offsets + [panel.compute_height(panel_width) for panel in row]).max()
        for row, offsets in zip(panel_rows, row_offsets, strict=True)
    ]
    chart_heights = [max(chart.height for chart in row) for row in chart_rows]
    letters = list(ascii_lowercase) if len(panels) + len(charts) > 1 else []
    footnotes = wrap_paragraphs(_list_footnotes(panels, charts, letters), width)
    bottom = LINE_INCHES * len(footnotes) + _MARGIN
    top = height = sum(panel_heights) + sum(chart_heights) + bottom
    corners = []
    with apply_journal_style():
        figure = Figure((width, height))
        for panel_row, offsets, row_height in zip(
            panel_rows, row_offsets, panel_heights, strict=True
        ):
            for index, panel in enumerate(panel_row):
                panel.draw_panel(figure, index * panel_width, top - offsets[index], panel_width)
                corners.append((index / columns, top - offsets[index]))
            top -= row_height
        if charts:  # Only the charts' area is laid out automatically.
            area = 0, bottom / height, 1, (top - bottom) / height
            figure.set_layout_engine("constrained", rect=area)
            grid = figure.add_gridspec(len(chart_rows), height_ratios=chart_heights)
        for row_index, chart_row in enumerate(chart_rows):
            cells = grid[row_index].subgridspec(1, len(chart_row), wspace=0.08)
            for index, chart in enumerate(chart_row):
                chart.draw(figure.add_subplot(cells[index]))
                corners.append((index / len(chart_row), top))
            top -= chart_heights[row_index]
        for letter, (x, y) in zip(letters, corners, strict=False):
            figure.text(x + 0.005, (y - 0.03) / height, letter, va="top", weight="bold", size=10)
        figure.text(0.005, _MARGIN / height, "\n".join(footnotes), va="bottom", size=7)
        figure.savefig(path, dpi=DPI, metadata=_UNDATED.get(path.suffix.lower()))


def _compute_top_offsets(panels: Sequence[MapPanel], width: float) -> Array:
    """Return the inches by which to lower each of a row's `panels`, so that their views align."""
    line_counts = np.array([panel.count_heading_lines(width) for panel in panels])
    return LINE_INCHES * (line_counts.max() - line_counts)


def _list_footnotes(
    panels: Sequence[MapPanel], charts: Sequence[Chart], letters: Sequence[str]
) -> list[str]:
    """Return each note of `charts` once, after their letters, unless a map panel prints it."""
    printed = {note for panel in panels for note in panel.brain_map.notes}
    notes_by_prefix: dict[str, list[str]] = {}
    for note in dict.fromkeys(note for chart in charts for note in chart.notes):
        lettered = zip(letters[len(panels) :], charts, strict=False)
        prefix = ", ".join(letter for letter, chart in lettered if note in chart.notes)
        if note not in printed:
            notes_by_prefix.setdefault(prefix and f"{prefix}: ", []).append(note)
    return [prefix + " ".join(notes) for prefix, notes in notes_by_prefix.items()]


def _draw_colour_bar(axes: Any, brain_map: BrainMap) -> None:
    overlay = build_overlay(brain_map, LIGHT)
    axes.imshow(overlay.colour_bar[None], extent=(0, 1, 0, 1), aspect="auto")
    axes.vlines(overlay.threshold_positions, -0.2, 1.2, "black", clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), yticks=[])
    axes.set_xticks(np.linspace(0, 1, len(overlay.ticks)), overlay.ticks, size=6.5)
    axes.tick_params(length=2, pad=1.5)
    axes.spines[:].set_visible(True)
    axes.set_title(truncate_middle(brain_map.unit, 60), loc="center", pad=3, size=7.5)
