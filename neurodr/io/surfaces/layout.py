"""The positions of a file's values on the meshes and voxels."""

from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.spaces.surface import Subcortex

MAX_VERTICES = 2**22  # in a hemisphere; a 0.5 mm reconstruction has a quarter as many


@dataclass(frozen=True, eq=False)
class VertexLayout:
    """A mapping from the values of one map to its structures.

    A structure is "L", "R", "voxels", or "" for a hemisphere that the file does not identify.
    """

    sizes: dict[str, int]  # the vertices or voxels in each structure
    positions: dict[str, Array | slice]  # of each structure's values in the file
    vertices: dict[str, Array] | None = None  # that those values belong to; None for all, in order
    subcortex: Subcortex | None = None

    def __post_init__(self) -> None:
        for structure, vertices in (self.vertices or {}).items():
            size = self.sizes[structure]
            if vertices.min() < 0 or vertices.max() >= size or np.bincount(vertices).max() > 1:
                raise ValueError(f"its vertex indices are repeated, or outside 0 to {size - 1:,}")

    def split_values(self, values: Array) -> dict[str, Array]:
        """Distribute one map's `values` over the structures, with NaN at unlisted vertices."""
        parts = {structure: values[positions] for structure, positions in self.positions.items()}
        for structure, vertices in (self.vertices or {}).items():
            expanded = np.full(self.sizes[structure], np.nan, np.float32)
            expanded[vertices] = parts[structure]
            parts[structure] = expanded
        return parts

    def compute_listed_mask(self, structure: str) -> Array:
        """Return the mask of the vertices or voxels of `structure` that have a value."""
        mask = np.zeros(self.sizes[structure], bool)
        mask[(self.vertices or {}).get(structure, slice(None))] = True
        return mask


def check_vertex_count(vertex_count: int) -> None:
    """Reject a `vertex_count` from a header before anything is allocated for it."""
    if not 0 < vertex_count <= MAX_VERTICES:
        raise InputError(f"claims {vertex_count:,} vertices; the limits are 1 to {MAX_VERTICES:,}.")
