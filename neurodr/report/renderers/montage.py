"""Montages of brain views, one journal column wide, so that they are legible on a phone too.

They are composed with Pillow: one matplotlib Axes for each view would dominate the report's time.
"""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import batched

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from neurodr.arrays import Array
from neurodr.formatting import truncate_middle
from neurodr.io.package_data import get_font_path
from neurodr.report.charts import CATEGORY_COLOURS
from neurodr.report.maps import BrainMap
from neurodr.report.renderers.overlays import DARK, Overlay, build_overlay
from neurodr.report.renderers.tiles import Tile, render_tile, resize_columns

FULL, STRIP = 6, 3  # numbers of slices

# Pixels at 300 dpi.
WIDTH = 1050
_GALLERY_CELL_WIDTH, _GALLERY_COLUMNS = 700, 3
_MAX_TILE_HEIGHT = 640
_FONT_SIZE, _CHARACTER_WIDTH, _LINE_HEIGHT = 32, 17.5, 42
_MARGIN = 16
_SECONDARY_COLOUR = "#b0b0b0"
_RELATIVE_TICKS = {"signed": ("−", "0", "+"), "positive": ("0", "maximum")}


class MontageRenderer(ABC):
    """Draws maps over tiles, with the borders of an atlas's regions."""

    labels: Array | None  # (p,) atlas labels
    underlay_name: str  # for captions
    tiles_per_row: int

    @abstractmethod
    def select_tiles(self, weights: Array, count: int) -> list[Tile]:
        """Select about `count` views that show the most of (p,) `weights`."""

    def render_montage(self, brain_map: BrainMap, view_count: int) -> Image.Image:
        """Draw `view_count` views of `brain_map` above its colour bar or legend, and its notes."""
        overlay = build_overlay(brain_map)
        tiles = self.select_tiles(overlay.slice_weights, view_count)
        is_numbered = len(brain_map.legend) > len(CATEGORY_COLOURS)
        parts = [self._render_tiles(tiles, overlay, WIDTH, is_numbered)]
        if overlay.ticks:
            parts.append(_render_colour_bar(overlay, overlay.ticks, brain_map.unit))
            parts.append(_render_direction_labels(brain_map.direction_labels))
        else:
            parts.append(_render_legend(overlay, brain_map.legend))
        return _stack_images([*parts, _render_paragraph(" ".join(brain_map.notes), WIDTH)])

    def render_gallery(self, brain_maps: Sequence[BrainMap], unit: str) -> Image.Image:
        """Draw a grid of `brain_maps`, each under its title and on its own scale."""
        rows, width = [], _GALLERY_CELL_WIDTH
        for row_maps in batched(brain_maps, _GALLERY_COLUMNS, strict=False):
            titles = [_render_paragraph(brain_map.title, width, 3) for brain_map in row_maps]
            overlays = [build_overlay(brain_map) for brain_map in row_maps]
            views = [
                self._render_tiles(self.select_tiles(overlay.slice_weights, STRIP), overlay, width)
                for overlay in overlays
            ]
            rows += [_concatenate_images(titles), _concatenate_images(views)]
        example = max(brain_maps, key=lambda brain_map: brain_map.scale == "signed")
        overlay = build_overlay(example)
        ticks = _RELATIVE_TICKS.get(example.scale, overlay.ticks)
        return _stack_images([*rows, _render_colour_bar(overlay, ticks, unit)])

    def _render_tiles(
        self, tiles: Sequence[Tile], overlay: Overlay, width: int, is_numbered: bool = False
    ) -> Image.Image:
        """Draw a labelled grid of `tiles` that is `width` pixels wide."""
        column_count = min(len(tiles), self.tiles_per_row)
        cell_width = (width - 2 * _MARGIN) // column_count
        max_width, max_height = np.max([tile.size for tile in tiles], axis=0)
        scale = min((cell_width - _MARGIN) / max_width, _MAX_TILE_HEIGHT / max_height)
        rows = []
        for row_tiles in batched(tiles, column_count, strict=False):
            height = round(scale * max(tile.size[1] for tile in row_tiles))
            row = Image.new("RGB", (width, height + _LINE_HEIGHT + _MARGIN // 2))
            for index, tile in enumerate(row_tiles):
                centre = _MARGIN + index * cell_width + cell_width // 2
                image = render_tile(tile, overlay, self.labels, scale)
                if is_numbered:
                    _draw_region_numbers(
                        image, np.append(overlay.codes, 0)[resize_columns(tile, scale)]
                    )
                row.paste(image, (centre - image.width // 2, (height - image.height) // 2))
                for side, text in enumerate(tile.labels, start=-1):
                    position = centre + side * 0.44 * scale * max_width, height + _LINE_HEIGHT / 2
                    colour = _SECONDARY_COLOUR if side else DARK.foreground
                    draw_text(row, position, text, "mm", colour)
            rows.append(row)
        return _stack_images(rows, margin=0)


def draw_text(
    image: Image.Image,
    position: tuple[float, float],
    text: str,
    anchor: str,
    colour: str = DARK.foreground,
) -> None:
    """Draw one line of `text` at `position`, with a Pillow `anchor` such as "mm"."""
    if text:
        mask, left, top = _rasterize_text(text, anchor)
        image.paste(colour, (round(position[0]) + left, round(position[1]) + top), mask)


@lru_cache(maxsize=512)  # Labels recur in every montage, and FreeType is slow.
def _rasterize_text(text: str, anchor: str) -> tuple[Image.Image, int, int]:
    """Return the coverage mask of `text`, and its offset from the anchor."""
    left, top, right, bottom = map(int, _load_font().getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, _load_font(), anchor)
    return mask, left, top


@cache
def _load_font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(get_font_path("DejaVuSans"), _FONT_SIZE)


def _stack_images(images: Sequence[Image.Image], margin: int = _MARGIN) -> Image.Image:
    """Stack `images` from top to bottom, left-aligned, with `margin` pixels above and below."""
    width, top = max(image.width for image in images), margin
    stack = Image.new("RGB", (width, sum(image.height for image in images) + 2 * margin))
    for image in images:
        stack.paste(image, (0, top))
        top += image.height
    return stack


def _concatenate_images(images: Sequence[Image.Image]) -> Image.Image:
    """Join `images` of equal width from left to right, aligned at the bottom."""
    width, height = images[0].width, max(image.height for image in images)
    row = Image.new("RGB", (width * len(images), height))
    for index, image in enumerate(images):
        row.paste(image, (index * width, height - image.height))
    return row


def _wrap_text(text: str, width: float, max_lines: int | None = None) -> list[str]:
    return textwrap.wrap(text, int(width / _CHARACTER_WIDTH), max_lines=max_lines, placeholder="…")


def _render_paragraph(text: str, width: int, max_lines: int | None = None) -> Image.Image:
    lines = _wrap_text(text, width - 3 * _MARGIN, max_lines)
    image = Image.new("RGB", (width, len(lines) * _LINE_HEIGHT + _MARGIN * bool(lines)))
    for index, line in enumerate(lines):
        draw_text(image, (1.5 * _MARGIN, _MARGIN + index * _LINE_HEIGHT), line, "la")
    return image


def _render_colour_bar(overlay: Overlay, ticks: Sequence[str], unit: str) -> Image.Image:
    image = Image.new("RGB", (WIDTH, 3 * _LINE_HEIGHT + _MARGIN // 2))
    left, right, top = WIDTH // 7, WIDTH - WIDTH // 7, _LINE_HEIGHT + _MARGIN // 2
    bottom = top + _FONT_SIZE
    colours = Image.fromarray(overlay.colour_bar[None])
    colours = colours.resize((right - left, bottom - top), Image.Resampling.NEAREST)
    image.paste("#707070", (left, top, right, bottom))
    image.paste(colours, (left, top), colours)
    for fraction in overlay.threshold_positions:
        x = round(left + fraction * (right - left))
        image.paste(DARK.foreground, (x - 2, top - 5, x + 2, bottom + 5))
    title = truncate_middle(unit, int(WIDTH / _CHARACTER_WIDTH))
    draw_text(image, (WIDTH / 2, top - 8), title, "md")
    for tick_x, text in zip(np.linspace(left, right, len(ticks)), ticks, strict=True):
        draw_text(image, (tick_x, bottom + 6), text, "ma")
    return image


def _render_direction_labels(labels: Sequence[str]) -> Image.Image:
    """Draw the meaning of negative values on the left, and of positive ones on the right."""
    columns = [_wrap_text(label, WIDTH / 2 - 3 * _MARGIN, 4) for label in labels]
    image = Image.new("RGB", (WIDTH, max(map(len, columns)) * _LINE_HEIGHT))
    sides = (1.5 * _MARGIN, "la", "#8fd3ff"), (WIDTH - 1.5 * _MARGIN, "ra", "#ffb366")
    for lines, (x, anchor, colour) in zip(columns, sides, strict=True):
        for index, line in enumerate(lines):
            draw_text(image, (x, index * _LINE_HEIGHT), line, anchor, colour)
    return image


def _render_legend(overlay: Overlay, legend: Sequence[str]) -> Image.Image:
    entry_width = max(map(_load_font().getlength, legend), default=0) + 2 * _LINE_HEIGHT
    column_count = max(1, int(WIDTH / entry_width))
    image = Image.new("RGB", (WIDTH, -(-len(legend) // column_count) * _LINE_HEIGHT))
    for index, name in enumerate(legend):
        row, column = divmod(index, column_count)
        x, y = 2 * _MARGIN + column * (WIDTH // column_count), row * _LINE_HEIGHT
        image.paste(tuple(overlay.palette[index + 1, :3]), (x, y, x + _FONT_SIZE, y + _FONT_SIZE))
        text = truncate_middle(name, int(WIDTH / _CHARACTER_WIDTH) - 6)
        draw_text(image, (x + _LINE_HEIGHT, y + _FONT_SIZE // 2), text, "lm")
    return image


def _draw_region_numbers(image: Image.Image, codes: Array) -> None:
    """Write each positive code at its pixel nearest to its centroid, because colours repeat."""
    for code in np.unique(codes[codes > 0]):
        pixels = np.argwhere(codes == code)
        y, x = pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()]
        ImageDraw.Draw(image).text(
            (x, y), str(code), "white", _load_font(), "mm", stroke_width=2, stroke_fill="black"
        )
