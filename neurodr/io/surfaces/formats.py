"""One file of values at vertices: curv, MGH, NIfTI, GIFTI or CIFTI."""

import math
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.image_files import (
    CIFTI_SUFFIXES,
    GIFTI_SUFFIXES,
    MGH_SUFFIXES,
    NIFTI_SUFFIXES,
    decode_values,
    has_suffix,
    iterate_frames,
    prefix_errors_with_path,
    read_mgh_header,
)
from neurodr.io.surfaces.cifti import read_cifti
from neurodr.io.surfaces.file_names import has_joined_hemispheres, parse_path_hemisphere
from neurodr.io.surfaces.layout import VertexLayout, check_vertex_count
from neurodr.spaces.mesh import FSAVERAGE
from neurodr.spaces.surface import CORTEX_STRUCTURES, HEMISPHERES

prefix_surface_errors = partial(prefix_errors_with_path, kind="a surface file")

NON_SCAN_SUFFIXES = (".surf.gii", ".label.gii", ".dlabel.nii")

_CURV_MAGIC = b"\xff\xff\xff"
_INTENTS = nib.nifti1.intent_codes.code
_NON_MAP_INTENTS = {_INTENTS[name] for name in ("pointset", "triangle", "vector", "node index")}


@dataclass(frozen=True, eq=False)
class SurfaceFile:
    """An opened file of maps. A stack in MGH or NIfTI format is read one map at a time, once."""

    path: Path
    layout: VertexLayout
    n_maps: int
    frames: Iterable[Array]  # each map's values in the order of the file
    has_mesh: bool = False

    def read_maps(self) -> Iterator[dict[str, Array]]:
        """Yield each map as float32 values by structure."""
        with prefix_surface_errors(self.path):
            for frame in self.frames:
                yield self.layout.split_values(frame.astype(np.float32, copy=False))


def is_curv(path: Path) -> bool:
    """Return whether `path` is in FreeSurfer's curv format, which has no suffix."""
    if not parse_path_hemisphere(path) or not os.path.isfile(path):  # noqa: PTH113 (any text)
        return False
    with prefix_surface_errors(path), path.open("rb") as stream:
        return stream.read(3) == _CURV_MAGIC


def is_surface_file(path: Path) -> bool | None:
    """Return whether the image at `path` holds vertices, not voxels; None if it is unreadable."""
    try:
        if has_suffix(path, GIFTI_SUFFIXES + CIFTI_SUFFIXES):
            return True
        if has_suffix(path, MGH_SUFFIXES) or (
            has_suffix(path, NIFTI_SUFFIXES) and parse_path_hemisphere(path)
        ):
            return _is_vertex_shape(_read_proxy(path).shape)
        return is_curv(path)
    except Exception:  # The reader reports the fault later.
        return None


def open_surface(path: Path, mesh_sizes: Mapping[str, int]) -> SurfaceFile:
    """Open the maps at `path`.

    `mesh_sizes` has any known vertex counts by hemisphere, which a sparse GIFTI file omits.
    """
    with prefix_surface_errors(path):
        if has_suffix(path, CIFTI_SUFFIXES):
            maps, layout = read_cifti(path)
            _resolve_hemisphere(path, layout.sizes.keys() & HEMISPHERES.keys())
            return SurfaceFile(path, layout, len(maps), maps)
        if has_suffix(path, GIFTI_SUFFIXES):
            return _open_gifti(path, mesh_sizes)
        if has_suffix(path, MGH_SUFFIXES + NIFTI_SUFFIXES):
            return _open_frames(path)
        values = _read_curv(path)
        layout = _build_layout(path, parse_path_hemisphere(path), len(values))
        return SurfaceFile(path, layout, 1, [values])


def read_gifti_hemisphere(image: Any, path: Path) -> str:
    """Return the hemisphere that the GIFTI `image` or its `path` states, or ""."""
    structures = {part.meta.get("AnatomicalStructurePrimary") for part in (image, *image.darrays)}
    hemispheres = {key for key, structure in CORTEX_STRUCTURES.items() if structure in structures}
    return _resolve_hemisphere(path, hemispheres)


def _resolve_hemisphere(path: Path, declared_hemispheres: set[str]) -> str:
    """Return the hemisphere in the name of `path`, which must agree with its metadata."""
    hemisphere = parse_path_hemisphere(path)
    if len(declared_hemispheres) != 1:
        return hemisphere
    (declared,) = declared_hemispheres
    if hemisphere not in ("", declared):
        raise InputError(
            f"is named as the other hemisphere, but its metadata say "
            f"{CORTEX_STRUCTURES[declared]}. Rename it, or correct its structure with `wb_command`."
        )
    return declared


def _build_layout(path: Path, hemisphere: str, value_count: int) -> VertexLayout:
    """Build the layout of `value_count` values that cover every vertex in order."""
    check_vertex_count(value_count)
    if not has_joined_hemispheres(path):
        return VertexLayout({hemisphere: value_count}, {hemisphere: slice(None)})
    size, remainder = divmod(value_count, 2)
    if remainder:
        raise InputError(f"is named as both hemispheres, but has an odd {value_count:,} values.")
    return VertexLayout({"L": size, "R": size}, {"L": slice(size), "R": slice(size, None)})


def _is_vertex_shape(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is a vector, or FreeSurfer's folding of one, as (27307, 1, 6)."""
    length, height, depth = (*map(int, shape), 1, 1)[:3]
    return height == 1 and (depth == 1 or length * depth in FSAVERAGE)


def _read_proxy(path: Path) -> Any:
    """Read the shape, type, offset and scaling of the MGH or NIfTI file at `path`."""
    if has_suffix(path, MGH_SUFFIXES):
        return ArrayProxy("", read_mgh_header(path))
    image: Any = nib.load(path)
    return image.dataobj


def _open_frames(path: Path) -> SurfaceFile:
    proxy = _read_proxy(path)
    shape = tuple(map(int, proxy.shape))
    if not _is_vertex_shape(shape):
        raise InputError(
            f"is a volume of shape {shape}, but the scans are surfaces. Give a file with one value "
            "for each vertex."
        )
    size, n_maps = math.prod(shape[:3]), math.prod(shape[3:])
    layout = _build_layout(path, parse_path_hemisphere(path), size)
    contents = iterate_frames(path, proxy.offset, size * proxy.dtype.itemsize, n_maps)
    frames = (decode_values(content, proxy) for content in contents)
    return SurfaceFile(path, layout, n_maps, frames)


def _open_gifti(path: Path, mesh_sizes: Mapping[str, int]) -> SurfaceFile:
    image: Any = nib.load(path, mmap=False)
    hemisphere = read_gifti_hemisphere(image, path)
    # CAT12 stores a map as a row, and other programs as a column.
    arrays = [
        np.squeeze(array.data) for array in image.darrays if array.intent not in _NON_MAP_INTENTS
    ]
    maps = [column for array in arrays for column in np.atleast_2d(array.T)]
    if len({len(values) for values in maps}) != 1:
        raise InputError("is not a map of values. If it is a mesh, give it as --mesh.")
    if index_arrays := image.get_arrays_from_intent("node index"):
        vertices = np.ravel(index_arrays[0].data).astype(int)
        if len(vertices) != len(maps[0]):
            raise ValueError(f"it lists {len(vertices):,} vertices for {len(maps[0]):,} values")
        size = max(int(vertices.max()) + 1, mesh_sizes.get(hemisphere, 0))
        check_vertex_count(size)
        layout = VertexLayout({hemisphere: size}, {hemisphere: slice(None)}, {hemisphere: vertices})
    else:
        layout = _build_layout(path, hemisphere, len(maps[0]))
    has_mesh = all(map(image.get_arrays_from_intent, ("pointset", "triangle")))
    return SurfaceFile(path, layout, len(maps), maps, has_mesh)


def _read_curv(path: Path) -> Array:
    with path.open("rb") as stream:
        magic, size = struct.unpack(">3si", stream.read(7))
    if magic != _CURV_MAGIC:
        raise InputError("is not a curv, MGH, GIFTI or CIFTI file.")
    check_vertex_count(size)
    values = nib.freesurfer.read_morph_data(path)
    if len(values) < size:
        raise EOFError
    return values
