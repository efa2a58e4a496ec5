"""The renderers that a space needs: one for each measure and each way of showing it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from neurodr.arrays import Array
from neurodr.report.document import Picture
from neurodr.report.figures import FigureWriter
from neurodr.report.maps import BrainMap
from neurodr.report.renderers.features import FeatureRenderer
from neurodr.report.renderers.montage import STRIP, MontageRenderer
from neurodr.report.renderers.surface import SurfaceRenderer
from neurodr.report.renderers.underlay import MNI_CODE
from neurodr.report.renderers.volume import VolumeRenderer
from neurodr.results.files import MEAN
from neurodr.results.run import Run
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.base import Space
from neurodr.spaces.features import FeatureSpace, Parcellation
from neurodr.spaces.stacked import get_measure_spaces, make_measure_stem
from neurodr.spaces.surface import VOXELS, SurfaceSpace
from neurodr.spaces.volume import VolumeSpace

Renderer = MontageRenderer | FeatureRenderer
# Given a measure's values, return the index of the value at each of a renderer's columns, or -1.
ColumnIndexer = Callable[[Array], Array]

_FEATURES_PER_VIEW = 3


def _index_all_columns(values: Array) -> Array:
    return np.arange(len(values))


@dataclass(frozen=True, eq=False)
class Panel:
    measure: str
    block: slice  # the measure's columns
    view: str  # distinguishes a measure's panels; empty for its own space
    renderer: Renderer
    index_columns: ColumnIndexer = _index_all_columns

    @property
    def prefix(self) -> str:
        return f"{self.measure}: " if self.measure else ""

    def build_stem(self, stem: str) -> str:
        return "_".join(filter(None, [make_measure_stem(stem, self.measure), self.view]))

    def extract_map(self, brain_map: BrainMap) -> BrainMap:
        """Return the part of the (p,) `brain_map` that this panel shows, in its own columns."""
        indices = self.index_columns(brain_map.values[self.block])

        def extract_array(array: Any) -> Any:
            return None if array is None else array[self.block][indices] * (indices >= 0)

        return replace(
            brain_map,
            values=extract_array(brain_map.values),
            slice_weights=extract_array(brain_map.slice_weights),
            supported=extract_array(brain_map.supported),
            stem=self.build_stem(brain_map.stem),
            unit=self.prefix + brain_map.unit,
            caption=self.prefix + brain_map.caption,
        )


class BrainRenderer:
    """Draws (p,) maps of any space.

    Parameters
    ----------
    space : Space
    mean : array or None
        The unmasked 3-D mean image of a single volume measure, or else a (p,) mean map.
    atlas : Atlas or None
        Its borders are drawn.
    underlay : path-like or None
        The user's anatomical image.
    """

    def __init__(
        self, space: Space, mean: Array | None, atlas: Atlas | None, underlay: str | Path | None
    ) -> None:
        self.atlas = atlas
        self.panels: list[Panel] = []
        for measure, measure_space in get_measure_spaces(space).items():
            block = space.blocks[measure]
            labels = atlas.labels[block] if atlas else None
            measure_mean = mean if mean is None or mean.ndim > 1 else mean[block]
            views = _build_views(measure_space, measure_mean, labels, underlay)
            self.panels += [Panel(measure, block, *view) for view in views]

    @classmethod
    def from_run(cls, run: Run, underlay: str | Path | None = None) -> BrainRenderer:
        if isinstance(run.space, VolumeSpace):
            image: Any = nib.load(run.directory / run.space.list_map_files(MEAN)[0])
            mean = image.get_fdata(dtype=np.float32).reshape(run.space.mask.shape)
        else:
            mean = next(run.iter_maps(MEAN), None)
        recorded = run.record.get("underlay")  # It may not have moved with the run.
        underlay = underlay or (recorded if recorded and Path(recorded).exists() else None)
        return cls(run.space, mean, run.atlas, underlay)

    def split_map(self, brain_map: BrainMap) -> list[tuple[Renderer, BrainMap]]:
        """Return each panel's renderer with its part of `brain_map`, omitting empty parts."""
        parts = [(panel.renderer, panel.extract_map(brain_map)) for panel in self.panels]
        return [(renderer, part) for renderer, part in parts if not part.is_empty]

    def render_pictures(
        self, brain_map: BrainMap, view_count: int, figures: FigureWriter, charts: bool = True
    ) -> Iterator[Picture]:
        """Save a figure of `brain_map` for each panel; for a table's columns, only if `charts`."""
        parts = self.split_map(brain_map)
        for renderer, part in parts:
            if isinstance(renderer, MontageRenderer):
                borders = ", with the atlas's borders" if renderer.labels is not None else ""
                caption = f"{part.caption} On {renderer.underlay_name}{borders}."
                image = renderer.render_montage(part, STRIP if len(parts) > 1 else view_count)
                yield figures.save_montage(part.stem, caption, image)
            elif charts and part.scale != "regions":
                chart = renderer.build_chart(part, _FEATURES_PER_VIEW * view_count)
                yield figures.save_chart(chart)

    def render_galleries(
        self, maps: Sequence[BrainMap], stem: str, unit: str, caption: str, figures: FigureWriter
    ) -> Iterator[Picture]:
        """Save one figure of all `maps` for each measure; of a table, on the cortex if possible."""
        on_cortex = {panel.measure for panel in self.panels if panel.view == "cortex"}
        for panel in self.panels if maps else []:
            parts = [panel.extract_map(brain_map) for brain_map in maps]
            names = panel.build_stem(stem), panel.prefix + caption
            if isinstance(panel.renderer, MontageRenderer):
                yield figures.save_montage(*names, panel.renderer.render_gallery(parts, unit))
            elif panel.measure not in on_cortex:
                yield figures.save_chart(panel.renderer.build_gallery_chart(parts, *names))


def _build_views(
    space: Space, mean: Array | None, labels: Array | None, underlay: str | Path | None
) -> Iterator[tuple[str, Renderer, ColumnIndexer]]:
    """Yield the name, renderer and column indexer of each way to show one measure."""
    if isinstance(space, VolumeSpace):
        yield "", VolumeRenderer(space, mean, labels, underlay), _index_all_columns
    elif isinstance(space, SurfaceSpace):
        yield "", SurfaceRenderer(space, labels), _index_all_columns
        if space.subcortex:
            yield "subcortex", *_build_subcortex_view(space, labels, underlay)
    elif isinstance(space, FeatureSpace):
        if cortex := space.cortex:
            renderer = SurfaceRenderer(cortex.surface, cortex.vertex_labels)
            yield "cortex", renderer, partial(_index_strongest_features, cortex)
        yield "", FeatureRenderer(space), _index_all_columns


def _index_strongest_features(cortex: Parcellation, values: Array) -> Array:
    """Return, at each vertex, the index of its parcel's feature of largest |value|, or -1."""
    order = np.argsort(np.abs(values), kind="stable")
    ranks = cortex.project_to_vertices(order.argsort() + 1).astype(int)
    return np.append(order, -1)[ranks - 1]


def _build_subcortex_view(
    space: SurfaceSpace, labels: Array | None, underlay: str | Path | None
) -> tuple[VolumeRenderer, ColumnIndexer]:
    """Return the renderer and column indexer of CIFTI's voxels, which are in MNI space."""
    assert space.subcortex
    grid = space.subcortex.grid
    columns = np.full(grid.shape, -1)
    voxel_columns = space.unmask(np.arange(space.n_features), -1)[VOXELS]
    columns[tuple(space.subcortex.indices.T)] = voxel_columns
    volume = VolumeSpace(columns >= 0, grid.affine, grid.shape, grid.affine, xform_code=MNI_CODE)
    indices = columns[columns >= 0]
    voxel_labels = None if labels is None else labels[indices]
    return VolumeRenderer(volume, None, voxel_labels, underlay), lambda _: indices
