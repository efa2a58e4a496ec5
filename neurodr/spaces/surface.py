"""Surfaces: the vertices of one or two hemispheres, and CIFTI's voxels, as a matrix's columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from nibabel.cifti2.cifti2_axes import BrainModelAxis, ScalarAxis
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData

from neurodr.arrays import Array, Arrays
from neurodr.solvers.graph import Graph
from neurodr.spaces.base import (
    Space,
    build_slices,
    join_graphs,
    make_map_names,
    prefix_keys,
    select_prefixed,
)
from neurodr.spaces.mesh import Mesh
from neurodr.spaces.volume import Grid, reorient_volume

HEMISPHERES = {"L": "left", "R": "right"}
CORTEX_STRUCTURES = {"L": "CortexLeft", "R": "CortexRight"}  # as GIFTI and CIFTI name them
VOXELS = "voxels"


@dataclass(frozen=True, eq=False)
class Subcortex:
    """The voxels of a CIFTI file, in its order."""

    grid: Grid
    indices: Array  # (m, 3)
    structures: Array  # (m,) CIFTI's names

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def points(self) -> Array:
        return apply_affine(self.grid.affine, self.indices)

    @property
    def graph(self) -> Graph:
        """Voxels are neighbours only within a structure, as in Workbench."""
        indices = self._build_index_volume()
        grid = Graph.from_grid(indices >= 0, self.grid.spacing.tolist())
        edges = indices[indices >= 0][grid.edges]
        within = np.equal(*np.unique(self.structures, return_inverse=True)[1][edges.T])
        return Graph(edges[within].astype(np.uint32), grid.weights[within])

    def match_voxels(self, other: Subcortex) -> Array:
        """Return the (m,) index of each voxel in `other`, in any storage order, or -1."""
        if self.grid.describe_difference(other.grid):
            return np.full(len(self), -1)
        index_volume = reorient_volume(other._build_index_volume(), other.grid, self.grid)
        return index_volume[tuple(self.indices.T)]

    def _build_index_volume(self) -> Array:
        indices = np.full(self.grid.shape, -1)
        indices[tuple(self.indices.T)] = np.arange(len(self))
        return indices


class MapKind(NamedTuple):
    """What the names of surface files state about their values; "" where they state nothing."""

    measure: str = ""
    smoothing: str = ""  # applied before the files were written

    def describe_conflict(self, model_kind: MapKind) -> str | None:
        """Describe a field that this and `model_kind` both state, differently; else None."""
        for field, actual, expected in zip(self._fields, self, model_kind, strict=True):
            if actual and expected and actual != expected:
                return f"states the {field} {actual}, but the model's files stated {expected}"
        return None


@dataclass(frozen=True, eq=False)
class SurfaceSpace(Space):
    """A flat map is the left vertices, the right ones, then any voxels. Columns: `flat[mask]`."""

    meshes: dict[str, Mesh]  # by hemisphere: L, R or both, in that order
    mask: Array  # flat booleans
    subcortex: Subcortex | None = None
    grayordinates: Array | None = None  # flat booleans: what the files list, if they are CIFTI
    fwhm: float | None = None
    focal: bool = False
    map_kind: MapKind = MapKind()  # noqa: RUF009 (immutable)

    kind = "surface"
    nouns = ("vertex", "vertices")
    size_unit = "mm2"
    voxel_size = None

    @cached_property
    def n_features(self) -> int:
        return int(self.mask.sum())

    @property
    def structures(self) -> dict[str, Mesh | Subcortex]:
        return {**self.meshes, **({VOXELS: self.subcortex} if self.subcortex else {})}

    @property
    def mesh_sizes(self) -> dict[str, int]:
        return {hemisphere: len(mesh) for hemisphere, mesh in self.meshes.items()}

    @property
    def spans(self) -> dict[str, slice]:
        """The slice of each of L, R and the voxels in a flat map."""
        return build_slices({name: len(structure) for name, structure in self.structures.items()})

    @cached_property
    def graph(self) -> Graph:
        full_graph = join_graphs(
            (structure.graph, len(structure)) for structure in self.structures.values()
        )
        inside = self.mask[full_graph.edges].all(axis=1)
        columns = (np.cumsum(self.mask) - 1).astype(np.uint32)
        return Graph(columns[full_graph.edges[inside]], full_graph.weights[inside])

    @cached_property
    def sizes(self) -> Array:
        """A voxel counts as one of its faces, which weighs it much as a vertex."""
        sizes = [mesh.vertex_areas for mesh in self.meshes.values()]
        if self.subcortex:
            sizes.append(
                np.full(len(self.subcortex), self.subcortex.grid.spacing.prod() ** (2 / 3))
            )
        return np.concatenate(sizes)[self.mask]

    @property
    def extents(self) -> dict[str, Array]:
        if not self.subcortex:
            return {"area_mm2": self.sizes}
        voxel = np.flatnonzero(self.mask) >= self.spans[VOXELS].start
        return {"volume_mm3": voxel * self.sizes**1.5, "area_mm2": ~voxel * self.sizes}

    def unmask(self, maps: Array, fill: float = 0) -> dict[str, Array]:
        """Expand (p,) or (k, p) `maps` to all of each structure, with `fill` outside the mask."""
        flat = self._expand_columns(maps, fill)
        return {name: flat[..., span] for name, span in self.spans.items()}

    def locate_columns(self, columns: Array) -> pd.DataFrame:
        indices, structures = np.flatnonzero(self.mask)[columns], self.structures.values()
        starts = np.array([span.start for span in self.spans.values()])
        structure = np.searchsorted(starts, indices, "right") - 1
        hemispheres = np.array([HEMISPHERES.get(name) for name in self.structures])[structure]
        vertices = pd.Series(indices - starts[structure], dtype="Int64").where(
            pd.notna(hemispheres)
        )
        x, y, z = np.vstack([part.points for part in structures])[indices].astype(float).round(2).T
        if self.subcortex:
            names = self.subcortex.structures[np.maximum(indices - starts[-1], 0)]
            for hemisphere in HEMISPHERES.values():
                hemispheres[vertices.isna() & np.char.endswith(names, hemisphere.upper())] = (
                    hemisphere
                )
        return pd.DataFrame({"hemisphere": hemispheres, "vertex": vertices, "x": x, "y": y, "z": z})

    def match_columns(self, other: Space) -> Array:
        indices = np.full(len(self.mask), -1)
        if isinstance(other, SurfaceSpace):
            other_indices = other.unmask(np.arange(other.n_features), -1)
            for hemisphere in self.meshes.keys() & other.meshes.keys():
                if len(self.meshes[hemisphere]) == len(other.meshes[hemisphere]):
                    indices[self.spans[hemisphere]] = other_indices[hemisphere]
            if self.subcortex and other.subcortex:
                matches = self.subcortex.match_voxels(other.subcortex)
                indices[self.spans[VOXELS]] = np.where(
                    matches >= 0, other_indices[VOXELS][matches], -1
                )
        return indices[self.mask]

    def list_map_files(self, stem: str) -> list[str]:
        if self.grayordinates is not None:
            return [f"{stem}.dscalar.nii"]
        return [f"{stem}_hemi-{hemisphere}.func.gii" for hemisphere in self.meshes]

    def save_maps(self, maps: Array, directory: Path, stem: str) -> None:
        names, files = make_map_names(maps, stem), self.list_map_files(stem)
        rows = np.atleast_2d(maps).astype(np.float32, copy=False)
        if self.grayordinates is not None:
            self._build_cifti(rows, names).to_filename(directory / files[0])
            return
        for file, (hemisphere, values) in zip(files, self.unmask(rows).items(), strict=True):
            arrays = [
                GiftiDataArray(row, meta={"Name": name})
                for row, name in zip(values, names, strict=True)
            ]
            GiftiImage(darrays=arrays, meta=_build_structure_metadata(hemisphere)).to_filename(
                directory / file
            )

    def load_maps(self, directory: Path, stem: str) -> Iterator[Array]:
        images: list[Any] = [nib.load(directory / file) for file in self.list_map_files(stem)]
        if self.grayordinates is not None:
            yield from np.asarray(images[0].dataobj)[:, self.mask[self.grayordinates]]
            return
        for arrays in zip(*(image.darrays for image in images), strict=True):
            yield np.concatenate([array.data for array in arrays])[self.mask]

    def write(self, directory: Path) -> None:
        super().write(directory)
        self.save_maps(np.ones(self.n_features), directory, "mask")
        for hemisphere, mesh in self.meshes.items():
            save_mesh(mesh, hemisphere, directory / f"mesh_hemi-{hemisphere}.surf.gii")

    def to_arrays(self) -> Arrays:
        arrays = {
            "mask": self.mask,
            "fwhm": np.array(self.fwhm or 0, float),
            "focal": np.array(self.focal),
        }
        for hemisphere, mesh in self.meshes.items():
            arrays |= prefix_keys(hemisphere, {"points": mesh.points, "faces": mesh.faces})
        if any(self.map_kind):
            arrays["map_kind"] = np.array(self.map_kind)
        if self.grayordinates is not None:
            arrays["grayordinates"] = self.grayordinates
        if voxels := self.subcortex:
            names, codes = np.unique(voxels.structures, return_inverse=True)
            grid_arrays = {"shape": np.array(voxels.grid.shape), "affine": voxels.grid.affine}
            voxel_arrays = {"indices": voxels.indices, "structures": names, "codes": codes}
            arrays |= prefix_keys(VOXELS, grid_arrays | voxel_arrays)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> SurfaceSpace:
        mesh_arrays = {
            hemisphere: select_prefixed(hemisphere, arrays) for hemisphere in HEMISPHERES
        }
        subcortex = None
        if voxels := select_prefixed(VOXELS, arrays):
            grid = Grid(tuple(voxels["shape"].tolist()), voxels["affine"])
            subcortex = Subcortex(grid, voxels["indices"], voxels["structures"][voxels["codes"]])
        return cls(
            {
                hemisphere: Mesh(stored["points"], stored["faces"])
                for hemisphere, stored in mesh_arrays.items()
                if stored
            },
            arrays["mask"],
            subcortex,
            arrays.get("grayordinates"),
            float(arrays["fwhm"]) or None,
            bool(arrays["focal"]),
            MapKind(*map(str, arrays.get("map_kind", ()))),
        )

    def _expand_columns(self, maps: Array, fill: float = 0) -> Array:
        flat = np.full((*maps.shape[:-1], len(self.mask)), fill, np.result_type(maps, fill))
        flat[..., self.mask] = maps
        return flat

    def _build_cifti(self, rows: Array, names: list[str]) -> nib.Cifti2Image:
        """Build a dscalar image of (k, p) `rows`, with the grayordinates of the scans."""
        assert self.grayordinates is not None
        models = [
            BrainModelAxis.from_mask(
                self.grayordinates[self.spans[hemisphere]], CORTEX_STRUCTURES[hemisphere]
            )
            for hemisphere in self.meshes
        ]
        if voxels := self.subcortex:
            grid = {"affine": voxels.grid.affine, "volume_shape": voxels.grid.shape}
            models.append(BrainModelAxis(voxels.structures, voxels.indices, **grid))
        axes = ScalarAxis(names), sum(models[1:], models[0])
        image = nib.Cifti2Image(self._expand_columns(rows)[:, self.grayordinates], axes)
        image.nifti_header.set_intent("ConnDenseScalar", name="ConnDenseScalar")
        return image


def save_mesh(mesh: Mesh, hemisphere: str, path: Path) -> None:
    shape = {"GeometricType": "Spherical" if mesh.is_sphere else "Anatomical"}
    metadata = {**_build_structure_metadata(hemisphere), **shape}
    # Compression would take a second for fsaverage, and only halve the file.
    points = GiftiDataArray(mesh.points, "pointset", encoding="B64BIN", meta=metadata)
    faces = GiftiDataArray(mesh.faces, "triangle", encoding="B64BIN")
    GiftiImage(darrays=[points, faces]).to_filename(path)


def _build_structure_metadata(hemisphere: str) -> GiftiMetaData:
    return GiftiMetaData(AnatomicalStructurePrimary=CORTEX_STRUCTURES[hemisphere])
