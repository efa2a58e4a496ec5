"""Lateral and medial views of each hemisphere.

A hemisphere is rasterised once into the vertex at each pixel, so drawing a map is a look-up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import nibabel as nib
import numpy as np
from scipy import sparse

from neurodr.arrays import Array
from neurodr.io.package_data import get_nilearn_data_path
from neurodr.report.renderers.montage import MontageRenderer
from neurodr.report.renderers.tiles import Tile
from neurodr.spaces.mesh import Mesh
from neurodr.spaces.surface import HEMISPHERES, SurfaceSpace

_RASTER_PIXELS = 500  # along a hemisphere's longer side
_VERTICES_PER_INFLATION_STEP, _MAX_INFLATION_STEPS = 200, 160


@dataclass(frozen=True, eq=False)
class Hemisphere:
    side: str  # "left" or "right"
    mesh: Mesh  # inflated
    sulci: Array  # (v,) bool
    columns: Array  # (v,) each vertex's column of the space, or -1


class SurfaceRenderer(MontageRenderer):
    underlay_name = "the inflated surface"
    tiles_per_row = 2

    def __init__(self, space: SurfaceSpace, labels: Array | None) -> None:
        self.space, self.labels = space, labels

    def select_tiles(self, weights: Array, count: int) -> list[Tile]:
        return self._tiles

    @cached_property
    def _tiles(self) -> list[Tile]:
        # All-positive coordinates are voxel indices, whose anterior direction is unknown.
        is_oriented = any(mesh.points.min() < 0 for mesh in self.space.meshes.values())
        return build_surface_tiles(_build_hemispheres(self.space), is_oriented)


def build_surface_tiles(hemispheres: Sequence[Hemisphere], is_oriented: bool = True) -> list[Tile]:
    """Return the lateral view of each of `hemispheres`, and then the medial ones."""
    views = [_render_views(hemisphere, is_oriented) for hemisphere in hemispheres]
    return [tiles[view] for view in ("lateral", "medial") for tiles in views]


@cache
def load_inflated_fsaverage5(side: str) -> tuple[Mesh, Array]:
    """Load the inflated fsaverage5 mesh of `side`, and its (v,) mask of sulci."""
    inflated: Any = nib.load(get_nilearn_data_path(f"fsaverage5/infl_{side}.gii.gz"))
    depth: Any = nib.load(get_nilearn_data_path(f"fsaverage5/sulc_{side}.gii.gz"))
    return Mesh(*inflated.agg_data(("pointset", "triangle"))), depth.agg_data() > 0


def _build_hemispheres(space: SurfaceSpace) -> list[Hemisphere]:
    columns = space.unmask(np.arange(space.n_features), -1)
    first_x, last_x = (list(space.meshes.values())[index].points[:, 0] for index in (0, -1))
    # Meshes in voxel coordinates may have the left at the higher x, which would swap the views.
    mirror = [-1 if np.median(first_x) > last_x.max() else 1, 1, 1]
    hemispheres = []
    for key, mesh in space.meshes.items():
        side = HEMISPHERES[key]
        if mesh.is_fsaverage:
            inflated, sulci = load_inflated_fsaverage5(side)
        else:
            inflated, sulci = _inflate_mesh(Mesh(mesh.points * mirror, mesh.faces))
        hemispheres.append(Hemisphere(side, inflated, sulci, columns[key][: len(inflated)]))
    return hemispheres


def _inflate_mesh(mesh: Mesh) -> tuple[Mesh, Array]:
    """Apply Laplacian smoothing; return the mesh, and the vertices that moved outwards (sulci)."""
    adjacency = sparse.coo_array((np.ones(len(mesh.edges)), mesh.edges.T), (len(mesh),) * 2)
    adjacency = (adjacency + adjacency.T + sparse.eye_array(len(mesh))).tocsr()
    average = sparse.diags_array(1 / adjacency.sum(axis=1)) @ adjacency
    points = original = mesh.points - mesh.points.mean(axis=0)
    for _ in range(min(len(mesh) // _VERTICES_PER_INFLATION_STEP, _MAX_INFLATION_STEPS)):
        points = average @ points
    return Mesh(points, mesh.faces), np.sum((points - original) * points, axis=1) > 0


def _render_views(hemisphere: Hemisphere, is_oriented: bool) -> dict[str, Tile]:
    """Project `hemisphere` along x, and keep the nearest surface from each side (a z-buffer)."""
    points, faces = hemisphere.mesh.points, hemisphere.mesh.faces
    plane = (points[:, 1:] - points[:, 1:].min(axis=0)).astype(np.float32)
    extent = plane.max(axis=0)
    plane *= (_RASTER_PIXELS - 1) / extent.max()
    width, height = plane.max(axis=0).astype(int) + 1
    face_indices, y, z, barycentric = _rasterize_triangles(plane[faces])
    corners, pixels = faces[face_indices], (height - 1 - z) * width + y
    x = np.einsum("ij,ij->i", points[corners, 0], barycentric)
    vertex_grey = _compute_vertex_shading(hemisphere)
    tiles = {}
    for sign in -1, 1:  # the side of the viewer on the x axis
        nearest = np.full(width * height, -np.inf, x.dtype)
        np.maximum.at(nearest, pixels, sign * x)
        visible = np.flatnonzero(nearest[pixels] == sign * x)
        vertices, weights = corners[visible], barycentric[visible]
        grey, columns = np.zeros(width * height, np.uint8), np.full(width * height, -1)
        grey[pixels[visible]] = np.einsum("ij,ij->i", vertex_grey[vertices], weights)
        nearest_vertices = vertices[np.arange(len(visible)), weights.argmax(axis=1)]
        columns[pixels[visible]] = hemisphere.columns[nearest_vertices]
        grey, columns = (image.reshape(height, width)[:, ::sign] for image in (grey, columns))
        view = "lateral" if (hemisphere.side == "right") == (sign > 0) else "medial"
        left, right = ("P", "A")[::sign] if is_oriented else ("", "")
        labels = left, f"{hemisphere.side.capitalize()} {view}", right
        tiles[view] = Tile(grey, columns, (extent[0], extent[1]), labels)
    return tiles


def _rasterize_triangles(triangles: Array) -> tuple[Array, Array, Array, Array]:
    """Find the k integer points inside (f, 3, 2) `triangles`.

    Returns each point's triangle, its two coordinates, and its (k, 3) barycentric weights.
    """
    low = np.ceil(triangles.min(axis=1)).astype(np.int32)
    box = np.floor(triangles.max(axis=1)).astype(np.int32) - low + 1
    (u_x, u_y), (v_x, v_y) = np.moveaxis(triangles[:, 1:] - triangles[:, :1], 0, -1)
    area = u_x * v_y - u_y * v_x
    counts = box.prod(axis=1) * (area != 0)
    face = np.repeat(np.arange(len(triangles)), counts)
    offsets = np.arange(len(face)) - np.repeat(counts.cumsum() - counts, counts)
    rows, columns = np.divmod(offsets.astype(np.int32), box[face, 0])
    x, y = low[face, 0] + columns, low[face, 1] + rows
    d_x, d_y = (axis.astype(np.float32) - triangles[face, 0, i] for i, axis in enumerate((x, y)))
    second = (d_x * v_y[face] - d_y * v_x[face]) / area[face]
    third = (d_y * u_x[face] - d_x * u_y[face]) / area[face]
    first = 1 - second - third
    inside = np.minimum(np.minimum(first, second), third) >= -1e-4
    weights = np.column_stack([first[inside], second[inside], third[inside]])
    return face[inside], x[inside], y[inside], weights


def _compute_vertex_shading(hemisphere: Hemisphere) -> Array:
    """Return (v,) grey levels: darker in sulci, and where the surface turns from the viewer."""
    mesh = hemisphere.mesh
    first, second, third = mesh.points[mesh.faces.T]
    normals = np.cross(second - first, third - first)
    facing, area = (
        np.bincount(mesh.faces.ravel(), np.repeat(values, 3), len(mesh))
        for values in (np.abs(normals[:, 0]), np.linalg.norm(normals, axis=1))
    )
    return np.where(hemisphere.sulci, 150, 200) * (0.45 + 0.55 * facing / np.maximum(area, 1e-12))
