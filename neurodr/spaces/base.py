"""The interface between the analysis and the kinds of brain map."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import pandas as pd

from neurodr.arrays import Array, Arrays
from neurodr.solvers.graph import Graph

_SPACE_FILE = "space.npz"


class Space(Protocol):
    """The meaning of the p columns of a matrix: voxels, vertices or regional measures.

    Each kind inherits from this protocol, for the members that have a default.
    """

    @property
    def kind(self) -> str:
        """Its name in models, packs and run.json."""

    @property
    def nouns(self) -> tuple[str, str]:
        """The singular and plural noun for a column."""

    @property
    def n_features(self) -> int: ...

    @property
    def blocks(self) -> dict[str, slice]:
        """The columns of each measure, which share a unit."""
        return {"": slice(0, self.n_features)}

    @property
    def graph(self) -> Graph:
        """Which columns are neighbours."""

    @property
    def sizes(self) -> Array:
        """(p,) each column's volume or area, in `size_unit`; 1 where it has none."""

    @property
    def size_unit(self) -> str:
        """mm3, mm2, or empty."""

    @property
    def extents(self) -> dict[str, Array]:
        """(p,) `volume_mm3`, `area_mm2`, both or neither; 0 at columns of the other sort."""

    @property
    def focal(self) -> bool:
        """Whether the scans are lesion maps, as detected when they were loaded."""

    @property
    def fwhm(self) -> float | None: ...

    @property
    def voxel_size(self) -> float | None: ...

    def locate_columns(self, columns: Array) -> pd.DataFrame:
        """Return a row for each of `columns`: x, y and z in mm; hemisphere and vertex; or name."""

    def match_columns(self, other: Space) -> Array:
        """Return the (p,) index of each column in `other`, or -1."""

    def list_map_files(self, stem: str) -> list[str]:
        """List the names of the files that `save_maps` writes for `stem`."""

    def save_maps(self, maps: Array, directory: Path, stem: str) -> None:
        """Write (p,) or (k, p) `maps` to `directory`, in the format of the scans."""

    def load_maps(self, directory: Path, stem: str) -> Iterator[Array]:
        """Yield the (p,) maps that `save_maps` wrote to `directory` under `stem`."""

    def write(self, directory: Path) -> None:
        """Write to the run's `directory` everything that `read` needs."""
        np.savez(directory / _SPACE_FILE, allow_pickle=False, **self.to_arrays())

    @classmethod
    def read(cls, directory: Path) -> Self:
        with np.load(directory / _SPACE_FILE, allow_pickle=False) as arrays:
            return cls.from_arrays(dict(arrays))

    def to_arrays(self) -> Arrays: ...

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self: ...


def build_slices(lengths: Mapping[str, int]) -> dict[str, slice]:
    """Return the slice of each named block when blocks of these `lengths` are concatenated."""
    ends = accumulate(lengths.values())
    return {name: slice(end - lengths[name], end) for name, end in zip(lengths, ends, strict=True)}


def join_graphs(graphs: Iterable[tuple[Graph, int]]) -> Graph:
    """Return the disjoint union of `graphs`, each given with its node count."""
    edges, weights, start = [], [], 0
    for graph, size in graphs:
        edges.append(graph.edges + np.uint32(start))
        weights.append(graph.weights)
        start += size
    return Graph(np.vstack(edges), np.concatenate(weights))


def make_map_names(maps: Array, single_name: str) -> list[str]:
    """Name each of (k, p) `maps` c1, c2 and so on, or one (p,) map `single_name`."""
    return [single_name] if maps.ndim == 1 else [f"c{number + 1}" for number in range(len(maps))]


def prefix_keys(name: str, arrays: Arrays) -> Arrays:
    """Prefix each key of `arrays` with `name` and a dot."""
    return {f"{name}.{key}": array for key, array in arrays.items()}


def select_prefixed(name: str, arrays: Arrays) -> Arrays:
    """Invert `prefix_keys`: select the `arrays` under `name`, without the prefix."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
