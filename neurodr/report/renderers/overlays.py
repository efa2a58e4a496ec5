"""Maps quantised to one byte a column, with the palettes that figures and the viewer share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import ImageColor

from neurodr.arrays import Array
from neurodr.formatting import format_integer, format_significant
from neurodr.report.charts import CATEGORY_COLOURS
from neurodr.report.maps import BrainMap, is_dense

N_LEVELS = 127
_FADED_OPACITY = 0.35


@dataclass(frozen=True)
class Theme:
    background: str
    foreground: str  # of text and of the outlines of supported columns
    positive_ramp: tuple[str, ...]  # from weak to strong
    negative_ramp: tuple[str, ...]


DARK = Theme(
    "black", "#f2f2f2", ("#b8330f", "#f5821f", "#fff27a"), ("#2346c4", "#2b95f0", "#b0f4ff")
)
LIGHT = Theme(
    "white", "black", ("#f9b18f", "#de503c", "#86081f"), ("#a3cfe6", "#3a8ac4", "#0b3f7d")
)


@dataclass(frozen=True, eq=False)
class Overlay:
    codes: Array  # (p,) int8 rows of the palettes, negative from the end; 0 is transparent
    palette: Array  # (256, 4) uint8 RGBA
    faded_palette: Array  # for the columns outside `supported`
    slice_weights: Array  # (p,) what the chosen views should show most of
    supported: Array | None = None  # (p,) bool
    limit: float = N_LEVELS  # the value of the last code
    ticks: tuple[str, ...] = ()  # evenly spaced along the colour bar; none with a legend
    signed: bool = False
    threshold: float | None = None

    @property
    def colour_bar(self) -> Array:
        """(k, 4) colours from the lowest value to the highest, faded below the threshold."""
        codes = np.arange(-N_LEVELS * self.signed, N_LEVELS + 1)
        is_faded = np.abs(codes) * self.limit < (self.threshold or 0) * N_LEVELS
        is_faded |= self.supported is not None and not self.supported.any()
        return np.where(is_faded[:, None], self.faded_palette[codes], self.palette[codes])

    @property
    def threshold_positions(self) -> list[float]:
        """Where the threshold lies along the colour bar, from 0 to 1."""
        if self.threshold is None:
            return []
        fraction = min(self.threshold / self.limit, 1)
        return [0.5 - fraction / 2, 0.5 + fraction / 2] if self.signed else [fraction]

    def get_colours(self, columns: Array) -> Array:
        """Look up the RGBA colour at each of `columns`, where -1 is outside the mask."""
        return self._column_colours.take(columns, axis=0)

    @cached_property
    def _column_colours(self) -> Array:
        """(p + 1, 4) colours; the last is transparent."""
        colours = self.palette.take(self.codes, axis=0)
        if self.supported is not None:
            faded = self.faded_palette.take(self.codes, axis=0)
            colours = np.where(self.supported[:, None], colours, faded)
        return np.vstack([colours, np.zeros(4, np.uint8)])


def build_overlay(brain_map: BrainMap, theme: Theme = DARK) -> Overlay:
    """Quantise `brain_map`. Its supported columns, if any, set the scale and choose the views."""
    if brain_map.scale == "regions":
        return _build_categorical_overlay(brain_map)
    magnitudes, supported = np.abs(brain_map.values), brain_map.supported
    leading = magnitudes * supported if supported is not None and supported.any() else magnitudes
    limit, ticks = _choose_scale(brain_map.scale, leading if leading.any() else magnitudes)
    fractions = np.minimum(magnitudes / limit, 1)
    codes = (np.sign(brain_map.values) * np.ceil(fractions * N_LEVELS)).astype(np.int8)
    levels = np.arange(1, N_LEVELS + 1) / N_LEVELS
    opacity = solid = np.minimum(0.6 + levels, 1)
    if is_unthresholded(magnitudes) or brain_map.scale == "fraction":
        opacity = np.minimum((1.5 * levels) ** 1.5, 1)
    weights = fractions**2
    if supported is not None:
        # Unsupported columns choose only the views that the supported ones leave free.
        weights = supported * (0.1 + weights) + 1e-3 * weights / (weights.sum() or 1)
    return Overlay(
        codes,
        _build_palette(theme, opacity if supported is None else solid),
        _build_palette(theme, _FADED_OPACITY * opacity),
        weights if brain_map.slice_weights is None else brain_map.slice_weights,
        supported,
        limit,
        ticks,
        brain_map.scale in ("signed", "sign"),
        brain_map.threshold,
    )


def is_unthresholded(values: Array) -> bool:
    """Return whether `values` are dense and reach down to a small fraction of their maximum."""
    magnitudes = np.abs(values[values != 0])
    return is_dense(values) and bool(magnitudes.min() < 0.05 * magnitudes.max())


def _choose_scale(scale: str, magnitudes: Array) -> tuple[float, tuple[str, ...]]:
    """Return the value at the end of the colour bar, and the tick labels."""
    if scale in ("fraction", "sign"):
        return 1, ("0", "50%", "100%") if scale == "fraction" else ("−1", "0", "1")
    if scale == "positive":
        limit = float(magnitudes.max()) or 1
        return limit, ("0", format_significant(limit) if limit % 1 else format_integer(limit))
    limit = float(np.percentile(magnitudes[magnitudes > 0], 99.5)) if magnitudes.any() else 1
    return limit, (f"≤ −{format_significant(limit)}", "0", f"≥ {format_significant(limit)}")


def _build_categorical_overlay(brain_map: BrainMap) -> Overlay:
    """Values run from 1. Each category has equal weight in the choice of views."""
    codes = brain_map.values.astype(int)
    colours = np.insert(_parse_colours(CATEGORY_COLOURS), 3, 0.8 if brain_map.legend else 0.35, 1)
    palette = _convert_to_bytes(colours[np.arange(-1, 255) % len(CATEGORY_COLOURS)])
    palette[0] = 0
    return Overlay(codes.astype(np.int8), palette, palette, (codes > 0) / np.bincount(codes)[codes])


def _build_palette(theme: Theme, opacity: Array) -> Array:
    """Return (256, 4) RGBA bytes, given the (N_LEVELS,) `opacity` of each absolute code."""
    colours, levels = np.zeros((256, 4)), np.arange(1, N_LEVELS + 1)
    for sign, ramp in (1, theme.positive_ramp), (-1, theme.negative_ramp):
        stops = np.linspace(0, N_LEVELS, len(ramp))
        channels = [np.interp(levels, stops, channel) for channel in _parse_colours(ramp).T]
        colours[sign * levels] = np.column_stack([*channels, opacity])
    return _convert_to_bytes(colours)


def _parse_colours(colours: Sequence[str]) -> Array:
    """Return the (k, 3) RGB fractions of `colours`."""
    return np.array([ImageColor.getrgb(colour) for colour in colours]) / 255


def _convert_to_bytes(colours: Array) -> Array:
    return (255 * colours).round().astype(np.uint8)
