"""Several measures of each subject, as the concatenated columns of their spaces."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from neurodr.arrays import Array, Arrays
from neurodr.solvers.graph import Graph
from neurodr.spaces.base import Space, build_slices, join_graphs, prefix_keys, select_prefixed
from neurodr.spaces.features import FeatureSpace
from neurodr.spaces.surface import SurfaceSpace
from neurodr.spaces.volume import VolumeSpace

MEASURE_SPACES: dict[str, type[Space]] = {
    "volume": VolumeSpace,
    "surface": SurfaceSpace,
    "features": FeatureSpace,
}


@dataclass(frozen=True, eq=False)
class StackedSpace(Space):
    parts: dict[str, Space]  # by measure, whose name is safe in a file's name

    kind = "stacked"
    voxel_size = None

    @property
    def nouns(self) -> tuple[str, str]:
        nouns = {part.nouns for part in self.parts.values()}
        return nouns.pop() if len(nouns) == 1 else FeatureSpace.nouns

    @property
    def size_unit(self) -> str:
        units = {part.size_unit for part in self.parts.values()}
        return units.pop() if len(units) == 1 else ""

    @property
    def focal(self) -> bool:
        return all(part.focal for part in self.parts.values())

    @property
    def fwhm(self) -> float | None:
        widths = {part.fwhm for part in self.parts.values() if part.size_unit}
        return widths.pop() if len(widths) == 1 else None

    @property
    def n_features(self) -> int:
        return sum(part.n_features for part in self.parts.values())

    @property
    def blocks(self) -> dict[str, slice]:
        return build_slices({name: part.n_features for name, part in self.parts.items()})

    @cached_property
    def graph(self) -> Graph:
        return join_graphs((part.graph, part.n_features) for part in self.parts.values())

    @cached_property
    def sizes(self) -> Array:
        """Each in its own measure's unit."""
        return np.concatenate([part.sizes for part in self.parts.values()])

    @property
    def extents(self) -> dict[str, Array]:
        extents: dict[str, Array] = {}
        for name, block in self.blocks.items():
            for unit, sizes in self.parts[name].extents.items():
                extents.setdefault(unit, np.zeros(self.n_features))[block] = sizes
        return extents

    def locate_columns(self, columns: Array) -> pd.DataFrame:
        columns, tables = np.asarray(columns, int), []
        for name, block in self.blocks.items():
            positions = np.flatnonzero((block.start <= columns) & (columns < block.stop))
            table = (
                self.parts[name]
                .locate_columns(columns[positions] - block.start)
                .set_axis(positions)
            )
            table.insert(0, "measure", name)
            tables.append(table)
        return pd.concat(tables).sort_index()

    def match_columns(self, other: Space) -> Array:
        """Return the (p,) index of each column in `other`, pairing measures by name."""
        indices = np.full(self.n_features, -1)
        other_spaces = get_measure_spaces(other)
        for name, block in self.blocks.items():
            if name in other_spaces:
                matches = self.parts[name].match_columns(other_spaces[name])
                indices[block] = np.where(matches >= 0, matches + other.blocks[name].start, -1)
        return indices

    def list_map_files(self, stem: str) -> list[str]:
        parts = self.parts.items()
        return [
            file
            for name, part in parts
            for file in part.list_map_files(make_measure_stem(stem, name))
        ]

    def save_maps(self, maps: Array, directory: Path, stem: str) -> None:
        for name, block in self.blocks.items():
            self.parts[name].save_maps(maps[..., block], directory, make_measure_stem(stem, name))

    def load_maps(self, directory: Path, stem: str) -> Iterator[Array]:
        maps = (
            part.load_maps(directory, make_measure_stem(stem, name))
            for name, part in self.parts.items()
        )
        return map(np.concatenate, zip(*maps, strict=True))

    def write(self, directory: Path) -> None:
        super().write(directory)
        self.save_maps(np.ones(self.n_features), directory, "mask")

    def to_arrays(self) -> Arrays:
        kinds = [part.kind for part in self.parts.values()]
        arrays = {"measures": np.array(list(self.parts)), "kinds": np.array(kinds)}
        for name, part in self.parts.items():
            arrays |= prefix_keys(name, part.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> StackedSpace:
        kinds = zip(arrays["measures"].tolist(), arrays["kinds"].tolist(), strict=True)
        return cls(
            {
                name: MEASURE_SPACES[kind].from_arrays(select_prefixed(name, arrays))
                for name, kind in kinds
            }
        )


def get_measure_spaces(space: Space) -> dict[str, Space]:
    """Return the space of each measure in `space`, under the keys of `space.blocks`."""
    return space.parts if isinstance(space, StackedSpace) else {"": space}


def replace_measure_space(space: Space, measure: str, part: Space) -> Space:
    """Return `space` with `part` as the space of `measure`."""
    return StackedSpace(space.parts | {measure: part}) if isinstance(space, StackedSpace) else part


def make_measure_stem(stem: str, measure: str) -> str:
    """Return the stem of the files that hold the part of the map `stem` for one `measure`."""
    return f"{stem}_measure-{measure}" if measure else stem
