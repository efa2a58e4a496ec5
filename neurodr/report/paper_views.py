"""The ways in which `neurodr plot` draws a map: slices, a glass brain, a surface or a chart."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from nibabel.affines import apply_affine

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import format_integer, join_with_and
from neurodr.report.figures import Chart
from neurodr.report.maps import BrainMap
from neurodr.report.paper import MapPanel
from neurodr.report.renderers.brain import BrainRenderer, Renderer
from neurodr.report.renderers.features import FeatureRenderer
from neurodr.report.renderers.overlays import LIGHT, N_LEVELS, build_overlay
from neurodr.report.renderers.surface import (
    Hemisphere,
    build_surface_tiles,
    load_inflated_fsaverage5,
)
from neurodr.report.renderers.tiles import Tile, render_tile
from neurodr.report.renderers.volume import VolumeRenderer
from neurodr.spaces.surface import HEMISPHERES

Cuts = Sequence[tuple[int, float]]  # (axis, mm) of each slice

_MAX_FEATURES = 20
_TILE_PIXELS = 600


def build_map_panels(
    brain: BrainRenderer, brain_map: BrainMap, view: str | None, cuts: Cuts | None, slice_count: int
) -> list[MapPanel | Chart]:
    """Return one panel for each measure of `brain_map` that `view` can show.

    Without `view`, each measure has its default. Without `cuts`, `slice_count` are chosen.
    """
    choices = [
        _list_views(renderer, part, cuts, slice_count)
        for renderer, part in brain.split_map(brain_map)
    ]
    if cuts and (view not in (None, "slices") or not any("slices" in views for views in choices)):
        raise InputError("--cuts applies only to slices of a volume.")
    panels = [views[view or next(iter(views))]() for views in choices if not view or view in views]
    if not panels:
        available = join_with_and(dict.fromkeys(name for views in choices for name in views))
        raise InputError(
            f"--view {view} cannot show this map, which can be drawn as {available}. "
            "A glass brain or a surface suits a volume only if it is in MNI space."
        )
    return panels


def _list_views(
    renderer: Renderer, brain_map: BrainMap, cuts: Cuts | None, slice_count: int
) -> dict[str, Callable[[], MapPanel | Chart]]:
    """Return a factory for each view that `renderer` supports, the default first."""
    if isinstance(renderer, FeatureRenderer):
        return {"chart": partial(renderer.build_chart, brain_map, _MAX_FEATURES)}
    if not isinstance(renderer, VolumeRenderer):
        tiles = renderer.select_tiles(brain_map.values, slice_count)
        return {"surface": partial(_build_tile_panel, brain_map, tiles, (4, 2))}
    views: dict[str, Callable[[], MapPanel | Chart]] = {
        "slices": partial(_build_slice_panel, renderer, brain_map, cuts, slice_count)
    }
    if renderer.in_mni_space:
        views["glass"] = lambda: MapPanel(
            brain_map, [partial(_draw_glass_brain, renderer, brain_map)], 0.3, (1,)
        )
        views["surface"] = partial(_build_projected_panel, renderer, brain_map)
    return views


def _build_tile_panel(
    brain_map: BrainMap, tiles: Sequence[Tile], column_counts: Sequence[int]
) -> MapPanel:
    overlay = build_overlay(brain_map, LIGHT)
    width, height = np.max([tile.size for tile in tiles], axis=0)

    def draw_tile(tile: Tile, axes: Any) -> None:
        image = render_tile(tile, overlay, None, _TILE_PIXELS / max(width, height), LIGHT)
        x, y = np.array(tile.size) / 2
        axes.imshow(image, extent=(-x, x, -y, y))
        axes.set(xlim=(-width / 2, width / 2), ylim=(-height / 2, height / 2))
        axes.set_axis_off()
        for position, text in zip((0.06, 0.5, 0.94), tile.labels, strict=True):
            axes.text(position, -0.02, text, ha="center", va="top", transform=axes.transAxes)

    views = [partial(draw_tile, tile) for tile in tiles]
    return MapPanel(brain_map, views, height / width, column_counts)


def _build_slice_panel(
    renderer: VolumeRenderer, brain_map: BrainMap, cuts: Cuts | None, slice_count: int
) -> MapPanel:
    if cuts is None:
        tiles = renderer.select_tiles(build_overlay(brain_map).slice_weights, slice_count)
    else:
        tiles = [_get_tile_at(renderer, axis, coordinate) for axis, coordinate in cuts]
    return _build_tile_panel(brain_map, tiles, (6, 3))


def _get_tile_at(renderer: VolumeRenderer, axis: int, coordinate: float) -> Tile:
    """Return the slice along `axis` whose voxels contain `coordinate`, in mm."""
    extent = apply_affine(renderer.affine, renderer.voxels)[:, axis]
    low, high, margin = extent.min(), extent.max(), renderer.voxel_sizes_mm[axis] / 2
    name = "xyz"[axis]
    if not low - margin <= coordinate <= high + margin:
        raise InputError(
            f"--cuts {name}={coordinate:g} is outside the map, which reaches from "
            f"{name} = {format_integer(low)} to {format_integer(high)}."
        )
    plane = min(
        np.unique(renderer.voxels[:, axis]),
        key=lambda index: abs(renderer.get_slice_coordinate(axis, index) - coordinate),
    )
    tile = renderer.get_tile(axis, plane)
    left, _, right = tile.labels
    return replace(tile, labels=(left, f"{name} = {format_integer(coordinate)}", right))


def _draw_glass_brain(renderer: VolumeRenderer, brain_map: BrainMap, axes: Any) -> None:
    """Project the supported voxels over the faded ones, so that those cannot hide them."""
    from nilearn.plotting import plot_glass_brain

    overlay = build_overlay(brain_map, LIGHT)
    display = plot_glass_brain(
        None, display_mode="lyrz", axes=axes, figure=axes.figure, plot_abs=False, annotate=False
    )
    supported = (
        np.ones(len(overlay.codes), bool) if overlay.supported is None else overlay.supported
    )
    for palette, mask in (overlay.faded_palette, ~supported), (overlay.palette, supported):
        if (codes := overlay.codes * mask).any():
            display.add_overlay(
                renderer.space.image(codes.astype(np.float32)),
                threshold=0.5,
                cmap=ListedColormap(palette[np.arange(-N_LEVELS, N_LEVELS + 1)] / 255),
                vmin=-N_LEVELS,
                vmax=N_LEVELS,
            )
    if overlay.supported is not None and supported.any():
        image = renderer.space.image(supported.astype(np.float32))
        display.add_contours(image, levels=[0.5], colors="black", linewidths=0.5)
    display.annotate(size=7)


def _build_projected_panel(renderer: VolumeRenderer, brain_map: BrainMap) -> MapPanel:
    """Sample a volume in the middle of fsaverage5's cortex. Deeper voxels do not show."""
    from nilearn.datasets import load_fsaverage

    meshes, hemispheres = load_fsaverage(), []
    to_voxels = np.linalg.inv(renderer.affine)
    for side in HEMISPHERES.values():
        pial, white = (meshes[name].parts[side].coordinates for name in ("pial", "white_matter"))
        voxels: Array = apply_affine(to_voxels, (pial + white) / 2).round().astype(int)
        # The renderer's grid has a border of voxels outside the mask.
        voxels = voxels.clip(0, np.array(renderer.columns.shape) - 1)
        columns = renderer.columns[tuple(voxels.T)]
        hemispheres.append(Hemisphere(side, *load_inflated_fsaverage5(side), columns))
    return _build_tile_panel(brain_map, build_surface_tiles(hemispheres), (4, 2))
