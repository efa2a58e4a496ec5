"""One view of the brain, and the compositing of a map over it."""

from dataclasses import dataclass

import numpy as np
import scipy
from PIL import Image

from neurodr.arrays import Array
from neurodr.report.renderers.overlays import DARK, Overlay, Theme

MIN_VISIBLE_GREY = 28


@dataclass(frozen=True, eq=False)
class Tile:
    """A slice or a side of a surface. Its two images cover one field at different resolutions."""

    grey: Array  # the anatomy, uint8
    columns: Array  # the column of the space at each pixel, or -1
    size: tuple[float, float]  # width and height in mm
    labels: tuple[str, str, str]  # below its left edge, centre and right edge


def render_tile(
    tile: Tile, overlay: Overlay, labels: Array | None, scale: float, theme: Theme = DARK
) -> Image.Image:
    """Composite `overlay` and the borders of (p,) atlas `labels` at `scale` pixels a mm.

    Only the anatomy is interpolated, so the overlay shows exactly the map's columns.
    """
    columns = resize_columns(tile, scale)
    size = columns.shape[::-1]
    image = Image.fromarray(tile.grey).resize(size, Image.Resampling.BICUBIC)
    grey, image = np.asarray(image), image.convert("RGB")
    if theme is not DARK:
        head = scipy.ndimage.binary_fill_holes(grey > MIN_VISIBLE_GREY)
        image.paste(theme.background, mask=Image.fromarray(~head))
    colours = Image.fromarray(overlay.get_colours(columns))
    image.paste(colours, mask=colours)
    if labels is not None:
        borders = find_label_edges(np.append(labels, -1)[columns])
        image.paste("black", mask=Image.fromarray(borders * np.uint8(70)))
    if overlay.supported is not None:
        # The outline lies outside the supported pixels, so that it hides no small cluster.
        inside = np.append(overlay.supported, False)[columns]
        outline = scipy.ndimage.binary_dilation(inside, iterations=2) & ~inside
        image.paste(theme.foreground, mask=Image.fromarray(outline))
    return image


def resize_columns(tile: Tile, scale: float) -> Array:
    """Resample `tile.columns` to `scale` pixels a mm, by nearest neighbour."""
    width, height = (max(1, round(scale * side)) for side in tile.size)
    image = Image.fromarray(tile.columns.astype(np.int32))
    return np.asarray(image.resize((width, height), Image.Resampling.NEAREST))


def find_label_edges(labels: Array) -> Array:
    """Mark the pixels on either side of a border in 2-D `labels`; negative labels have none."""
    edges = np.zeros(labels.shape, bool)
    for marks, image in ((edges, labels), (edges.T, labels.T)):
        differs = (image[1:] != image[:-1]) & (np.minimum(image[1:], image[:-1]) >= 0)
        marks[1:] |= differs
        marks[:-1] |= differs
    return edges
