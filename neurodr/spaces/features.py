"""Regional measures: the named columns of a table, which have no neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from neurodr.arrays import Array, Arrays
from neurodr.solvers.graph import Graph
from neurodr.spaces.base import Space, make_map_names, prefix_keys, select_prefixed
from neurodr.spaces.csv_files import read_table, write_table
from neurodr.spaces.region_names import match_region_names
from neurodr.spaces.surface import SurfaceSpace

MAX_MISSING_FRACTION = 0.2  # of a feature or a row; beyond it, imputation would dominate


@dataclass(frozen=True, eq=False)
class ValueLimits:
    """The values that each of p features can have, as estimated from the training rows."""

    min_magnitudes: Array  # (p,) positive if zero is impossible
    max_magnitudes: Array  # (p,)
    max_isolated_magnitudes: Array  # (p,) for a value whose row is otherwise typical


@dataclass(frozen=True, eq=False)
class Parcellation:
    """The cortical location of each feature."""

    surface: SurfaceSpace
    vertex_labels: Array  # one for each of the surface's columns
    feature_labels: Array  # (p,) 0 for a feature that the atlas does not name

    def project_to_vertices(self, values: Array) -> Array:
        """Map (p,) `values` to vertices. Of a region's features, the largest in size is used."""
        by_label = np.zeros(max(self.vertex_labels.max(), self.feature_labels.max()) + 1)
        order = np.argsort(np.abs(values))
        by_label[self.feature_labels[order]] = values[order]
        by_label[0] = 0
        return by_label[self.vertex_labels]


@dataclass(frozen=True, eq=False)
class FeatureSpace(Space):
    """The named columns of a regional table."""

    names: tuple[str, ...]
    cortex: Parcellation | None = None
    limits: ValueLimits | None = None

    kind = "features"
    nouns = ("feature", "features")
    size_unit = ""
    focal = False
    fwhm = None
    voxel_size = None

    @property
    def n_features(self) -> int:
        return len(self.names)

    @property
    def graph(self) -> Graph:
        return Graph.create_empty()

    @property
    def sizes(self) -> Array:
        return np.ones(self.n_features)

    @property
    def extents(self) -> dict[str, Array]:
        return {}

    def locate_columns(self, columns: Array) -> pd.DataFrame:
        return pd.DataFrame({"name": np.array(self.names, object)[columns]})

    def match_columns(self, other: Space) -> Array:
        other_names = other.names if isinstance(other, FeatureSpace) else ()
        return np.array(match_region_names(self.names, other_names))

    def select_features(self, mask: Array) -> FeatureSpace:
        """Return the space of the features in the (p,) `mask`."""
        cortex, limits = self.cortex, self.limits
        return FeatureSpace(
            tuple(compress(self.names, mask)),
            cortex and replace(cortex, feature_labels=cortex.feature_labels[mask]),
            limits and ValueLimits(*(bounds[mask] for bounds in vars(limits).values())),
        )

    def list_map_files(self, stem: str) -> list[str]:
        return ["atlas_features.csv" if stem == "atlas" else f"{stem}.csv"]  # atlas.csv has names

    def save_maps(self, maps: Array, directory: Path, stem: str) -> None:
        table = pd.DataFrame(np.atleast_2d(maps).T, columns=make_map_names(maps, "value"))
        table.insert(0, "name", self.names)
        write_table(table, directory / self.list_map_files(stem)[0])

    def load_maps(self, directory: Path, stem: str) -> Iterator[Array]:
        yield from (
            read_table(directory / self.list_map_files(stem)[0]).iloc[:, 1:].to_numpy(np.float32).T
        )

    def to_arrays(self) -> Arrays:
        arrays = {"names": np.array(self.names)}
        if cortex := self.cortex:
            arrays |= {"vertex_labels": cortex.vertex_labels, "labels": cortex.feature_labels}
            arrays |= prefix_keys("surface", cortex.surface.to_arrays())
        if self.limits:
            arrays |= prefix_keys("limits", vars(self.limits))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> FeatureSpace:
        cortex = None
        if surface := select_prefixed("surface", arrays):
            labels = arrays["vertex_labels"], arrays["labels"]
            cortex = Parcellation(SurfaceSpace.from_arrays(surface), *labels)
        bounds = select_prefixed("limits", arrays)
        limits = ValueLimits(**bounds) if bounds else None
        return cls(tuple(arrays["names"].tolist()), cortex, limits)
