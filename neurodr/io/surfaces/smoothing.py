"""Smoothing along a surface, by heat diffusion inside the mask."""

import numpy as np
from scipy import sparse

from neurodr.arrays import Array
from neurodr.solvers.graph import UNIT_LENGTH_MM
from neurodr.solvers.smoothing import diffuse
from neurodr.spaces.mesh import Mesh
from neurodr.spaces.surface import VOXELS, Subcortex, SurfaceSpace

_MAX_RATE_RATIO = 8.0  # over the median vertex's; a few slivers would otherwise set the cost


class SurfaceFilter:
    """Diffusion in `space` for the time that spreads a point into a Gaussian of width `fwhm`."""

    def __init__(self, space: SurfaceSpace, fwhm: float) -> None:
        parts = [
            _build_mesh_laplacian(mesh, space.mask[space.spans[hemisphere]])
            for hemisphere, mesh in space.meshes.items()
        ]
        if space.subcortex:
            parts.append(_build_voxel_laplacian(space.subcortex, space.mask[space.spans[VOXELS]]))
        laplacian = sparse.block_diag(parts, "csr")[space.mask][:, space.mask]
        self._radius = abs(laplacian).sum(axis=1).max() / 2 or 1  # Gershgorin's bound
        self._walk = sparse.csr_array(sparse.eye_array(space.n_features) - laplacian / self._radius)
        self._fwhm = fwhm

    def __call__(self, maps: Array) -> Array:
        """Smooth the (k, p) `maps`."""
        return diffuse(maps, self._walk, self._radius, self._fwhm)


def _build_mesh_laplacian(mesh: Mesh, mask: Array) -> sparse.csr_array:
    """Build the cotangent Laplace-Beltrami operator of the triangles of `mesh` within `mask`."""
    face_mask = mask[mesh.faces].all(axis=1) & (mesh.face_areas > 1e-6 * mesh.face_areas.mean())
    faces, areas = mesh.faces[face_mask], mesh.face_areas[face_mask]
    previous_corners, next_corners = np.roll(faces, 1, axis=1), np.roll(faces, -1, axis=1)
    corners = mesh.points[faces]
    products = np.sum(
        (mesh.points[previous_corners] - corners) * (mesh.points[next_corners] - corners), axis=2
    )
    stiffness = _assemble_laplacian(
        previous_corners, next_corners, products / (4 * areas[:, None]), len(mesh)
    )
    masses = np.bincount(faces.ravel(), np.repeat(areas / 3, 3), len(mesh))
    if face_mask.any():
        loads = abs(stiffness).sum(axis=1)
        median_rate = np.median(loads[masses > 0] / masses[masses > 0])
        masses = np.maximum(masses, loads / (_MAX_RATE_RATIO * median_rate))
    return sparse.diags_array(1 / np.where(masses > 0, masses, 1)) @ stiffness


def _build_voxel_laplacian(subcortex: Subcortex, mask: Array) -> sparse.csr_array:
    graph = subcortex.graph
    weights = (graph.weights / UNIT_LENGTH_MM) ** 2 * mask[graph.edges].all(axis=1)
    return _assemble_laplacian(graph.edges[:, 0], graph.edges[:, 1], weights, len(subcortex))


def _assemble_laplacian(first: Array, second: Array, weights: Array, size: int) -> sparse.csr_array:
    adjacency = sparse.csr_array((weights.ravel(), (first.ravel(), second.ravel())), (size, size))
    adjacency += adjacency.T
    return sparse.diags_array(adjacency.sum(axis=1)) - adjacency
