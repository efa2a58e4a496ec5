"""Reading of dense CIFTI-2 files."""

import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.cifti2.cifti2_axes import BrainModelAxis
from nibabel.cifti2.parse_cifti2 import Cifti2Parser

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.image_files import decode_values, iterate_frames
from neurodr.io.surfaces.layout import VertexLayout, check_vertex_count
from neurodr.spaces.surface import CORTEX_STRUCTURES, VOXELS, Subcortex
from neurodr.spaces.volume import Grid

MAX_GRID_VOXELS = 2**25  # of the grid that the subcortex lies on

_BRAIN_MODELS = re.compile(
    rb"<MatrixIndicesMap[^>]*CIFTI_INDEX_TYPE_BRAIN_MODELS.*</BrainModel>.*?</MatrixIndicesMap>",
    re.DOTALL,
)
_HEMISPHERES = {
    BrainModelAxis.to_cifti_brain_structure_name(structure): hemisphere
    for hemisphere, structure in CORTEX_STRUCTURES.items()
}


def read_cifti(path: Path) -> tuple[Array, VertexLayout]:
    """Read the (k, n) maps in the file at `path`, and the layout of their n grayordinates."""
    header, xml = _read_header(path)
    if not (match := _BRAIN_MODELS.search(xml)):
        raise InputError("lists no vertices. Give dense scalars, as a .dscalar.nii file has.")
    layout, value_count = _parse_brain_models(match[0])
    proxy: Any = ArrayProxy("", header)
    if proxy.shape[-1] != value_count:
        raise ValueError(f"it lists {value_count:,} grayordinates for {proxy.shape[-1]:,} values")
    byte_count = math.prod(proxy.shape) * proxy.dtype.itemsize
    if byte_count > path.stat().st_size:
        raise EOFError
    (content,) = iterate_frames(path, proxy.offset, byte_count, 1)
    return decode_values(content, proxy).reshape((-1, value_count), order="F"), layout


def read_cifti_label_names(path: Path) -> dict[int, str]:
    """Read the names of the labels in the first map of the dlabel file at `path`."""
    table = ElementTree.fromstring(_read_header(path)[1].rstrip(b"\0")).find(".//LabelTable")
    if table is None:
        raise InputError("has no label table. Give a .dlabel.nii file.")
    return {int(label.attrib["Key"]): label.text or "" for label in table}


def _read_header(path: Path) -> tuple[Any, bytes]:
    """Read the NIfTI-2 header of `path` and its XML, without checks of unused fields."""
    with path.open("rb") as stream:
        header: Any = nib.Nifti2Header.from_fileobj(stream, check=False)
    if header["magic"] != b"n+2":
        raise ValueError("it has no NIfTI-2 header")
    return header, b"".join(extension.content for extension in header.extensions)


@lru_cache(maxsize=4)  # Every scan of a cohort repeats this XML.
def _parse_brain_models(xml: bytes) -> tuple[VertexLayout, int]:
    """Parse the brain models in `xml`, and return their layout and total length."""
    parser = Cifti2Parser()
    parser.parse(string=b'<CIFTI Version="2"><Matrix>' + xml + b"</Matrix></CIFTI>")
    mapping = parser.header.matrix[0]
    axis = BrainModelAxis.from_index_mapping(mapping)
    if not axis.nvertices or axis.nvertices.keys() - _HEMISPHERES.keys():
        raise InputError(
            f"has the surfaces {', '.join(axis.nvertices) or '(none)'}, but CORTEX_LEFT or "
            "CORTEX_RIGHT is needed, and no other. Extract them with `wb_command -cifti-separate`."
        )
    sizes, positions, vertices = {}, {}, {}
    for name, hemisphere in _HEMISPHERES.items():
        if name in axis.nvertices:
            check_vertex_count(axis.nvertices[name])
            sizes[hemisphere] = axis.nvertices[name]
            positions[hemisphere] = np.flatnonzero(axis.name == name)
            vertices[hemisphere] = axis.vertex[positions[hemisphere]]
    subcortex = None
    if len(voxel_positions := np.flatnonzero(axis.volume_mask)):
        affine = np.array(axis.affine, float)
        transform = mapping.volume.transformation_matrix_voxel_indices_ijk_to_xyz
        affine[:3] *= 10.0 ** (transform.meter_exponent + 3)
        grid, voxels = Grid(tuple(axis.volume_shape), affine), axis.voxel[voxel_positions]
        if grid.size > MAX_GRID_VOXELS or (voxels >= grid.shape).any():
            raise ValueError("its voxels lie on an impossible grid")
        subcortex = Subcortex(grid, voxels, axis.name[voxel_positions])
        sizes[VOXELS], positions[VOXELS] = len(voxels), voxel_positions
    return VertexLayout(sizes, {**positions}, vertices, subcortex), len(axis)
