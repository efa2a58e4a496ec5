"""One hemisphere's triangles, and their geometry."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from neurodr.arrays import Array
from neurodr.solvers.graph import UNIT_LENGTH_MM, Graph

# FreeSurfer's templates by their number of vertices. Each begins with the next one's vertices.
FSAVERAGE = {163_842: "fsaverage", 40_962: "fsaverage6", 10_242: "fsaverage5"}


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangulated surface."""

    points: Array  # (v, 3) float32 mm
    faces: Array  # (f, 3) int32

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def edges(self) -> Array:
        """(m, 2) each edge once, its lower vertex first."""
        ends = self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()
        adjacency = sparse.csr_array(
            (np.ones(self.faces.size, bool), (np.minimum(*ends), np.maximum(*ends)))
        )
        return np.column_stack(adjacency.nonzero())

    @cached_property
    def face_areas(self) -> Array:
        first, second, third = self.points[self.faces.T]
        return np.linalg.norm(np.cross(second - first, third - first), axis=1).astype(float) / 2

    @property
    def vertex_areas(self) -> Array:
        """A third of each triangle goes to each of its corners."""
        return np.bincount(self.faces.ravel(), np.repeat(self.face_areas / 3, 3), len(self))

    @property
    def graph(self) -> Graph:
        """Even weights, so that a few very short edges do not set the pace of diffusion.

        Six edges of length h give the Laplacian with a weight of 2 / (3 h²) each.
        """
        steps = self.points[self.edges[:, 0]] - self.points[self.edges[:, 1]]
        mean_square = np.square(steps).sum(axis=1).mean(dtype=float)
        weight = UNIT_LENGTH_MM * np.sqrt(2 / (3 * mean_square))
        # Successive edges seldom share a vertex in this order, so that their updates overlap.
        edges = np.vstack(
            [self.edges[first::7] for first in range(7)], dtype=np.uint32, casting="unsafe"
        )
        return Graph(edges, np.full(len(steps), weight, np.float32))

    @property
    def is_fsaverage(self) -> bool:
        """Whether its first 10,242 vertices are fsaverage5's, as subdivision leaves them."""
        return len(self) in FSAVERAGE and bool(self.edges[:, 1].min() >= (len(self) + 6) // 4)

    @property
    def is_sphere(self) -> bool:
        radii = np.linalg.norm(self.points - self.points.mean(axis=0), axis=1)
        return bool(radii.std() < 0.02 * radii.mean())
