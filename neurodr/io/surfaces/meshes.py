"""The mesh under each hemisphere's maps: from `--mesh`, or that of a FreeSurfer template."""

import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.image_files import GIFTI_SUFFIXES, has_suffix
from neurodr.io.package_data import get_nilearn_data_path
from neurodr.io.surfaces.file_names import (
    RESAMPLE_HINT,
    has_joined_hemispheres,
    make_unknown_hemisphere_error,
    parse_path_hemisphere,
    parse_template,
)
from neurodr.io.surfaces.formats import prefix_surface_errors, read_gifti_hemisphere
from neurodr.spaces.mesh import FSAVERAGE, Mesh
from neurodr.spaces.surface import HEMISPHERES

FSAVERAGE5_VERTEX_COUNT = 10_242


def read_meshes(path: Path) -> dict[str, Mesh]:
    """Read the FreeSurfer or GIFTI surface at `path`, by hemisphere; "" if it states none."""
    with prefix_surface_errors(path):
        if has_suffix(path, GIFTI_SUFFIXES):
            image: Any = nib.load(path)
            hemisphere = read_gifti_hemisphere(image, path)
            points, faces = image.agg_data(("pointset", "triangle"))
        else:
            hemisphere, (points, faces) = parse_path_hemisphere(path), _read_freesurfer_mesh(path)
        if np.shape(points)[1:] != (3,) or np.shape(faces)[1:] != (3,):
            raise InputError("holds no triangles. Give a surface, such as lh.white or a .surf.gii.")
        if not has_joined_hemispheres(path):
            return {hemisphere: _build_mesh(points, faces)}
        size = len(points) // 2
        is_left = faces[:, 0] < size
        return {
            "L": _build_mesh(points[:size], faces[is_left]),
            "R": _build_mesh(points[size:], faces[~is_left] - size),
        }


def select_user_meshes(
    paths: Sequence[Path], sizes: Mapping[str, int], scan: Path
) -> dict[str, Mesh]:
    """Select the meshes in `paths` for the file `scan`, with these `sizes` by hemisphere.

    `paths` may also hold the meshes of other measures.
    """
    entries = [(path, *item) for path in dict.fromkeys(paths) for item in read_meshes(path).items()]
    meshes = {}
    for hemisphere, size in sizes.items():
        # Only a single mesh can be used without a hemisphere in both names.
        candidates = [
            (path, key, mesh)
            for path, key, mesh in entries
            if key == hemisphere or (len(entries) == 1 and "" in (hemisphere, key))
        ]
        matches = [(key, mesh) for _, key, mesh in candidates if len(mesh) == size]
        if candidates and not matches:
            path, _, mesh = candidates[0]
            raise InputError(
                f"The mesh {path} has {len(mesh):,} vertices, but {scan} has {size:,}. Give the "
                "mesh of the template that the maps were resampled to."
            )
        if not (resolved := hemisphere or (matches[0][0] if matches else "")):
            raise make_unknown_hemisphere_error(scan)
        if len(matches) != 1 or len(sizes) > len(entries):
            raise InputError(
                "Give --mesh once for each hemisphere, with lh or rh in each file's name: "
                f"{scan} needs {' and '.join(HEMISPHERES[key or resolved] for key in sizes)}."
            )
        meshes[resolved] = matches[0][1]
    return meshes


def load_template_mesh(hemisphere: str, size: int, scan: Path) -> tuple[Mesh, Array]:
    """Load the white surface of the template of `scan`, which has `size` vertices.

    Also return the mask of its cortex label, or of all vertices if there is no label. The vertex
    count identifies an fsaverage template only if the name of `scan` states no other.
    """
    if not hemisphere:
        raise make_unknown_hemisphere_error(scan)
    prefix, template = f"{hemisphere.lower()}h", parse_template(scan)
    is_fsaverage = size in FSAVERAGE and bool(re.fullmatch(r"(fsaverage\d?)?", template))
    names = [template or scan.stem.rpartition(".")[2], *([FSAVERAGE[size]] if is_fsaverage else [])]
    for directory in _list_template_directories(names, scan):
        if (path := directory / "surf" / f"{prefix}.white").is_file():
            (mesh,) = read_meshes(path).values()
            if len(mesh) == size:
                label = directory / "label" / f"{prefix}.cortex.label"
                return mesh, read_label(label, size) if label.is_file() else np.ones(size, bool)
    if is_fsaverage and size == FSAVERAGE5_VERTEX_COUNT:
        return load_fsaverage5(hemisphere), np.ones(size, bool)
    if is_fsaverage:
        raise InputError(
            f"{scan} lies on {FSAVERAGE[size]}, whose mesh was not found. Set SUBJECTS_DIR or "
            f"FREESURFER_HOME, or give --mesh {FSAVERAGE[size]}/surf/lh.white and the same for rh."
        )
    raise InputError(
        f"{scan} has {size:,} vertices on the {HEMISPHERES[hemisphere]}. If all the maps share one "
        f"mesh, such as {template or 'fs_LR'}, give its white or midthickness surface with --mesh, "
        f"once for each hemisphere. Otherwise they are in native space. {RESAMPLE_HINT}"
    )


def load_fsaverage5(hemisphere: str) -> Mesh:
    """Load the white surface of one `hemisphere` of fsaverage5, which is installed with nilearn."""
    path = get_nilearn_data_path(f"fsaverage5/white_{HEMISPHERES[hemisphere]}.gii.gz")
    (mesh,) = read_meshes(path).values()
    return mesh


def read_label(path: Path, size: int) -> Array:
    """Read the FreeSurfer label at `path` as a mask of `size` vertices."""
    with prefix_surface_errors(path):
        vertices = np.atleast_1d(nib.freesurfer.read_label(path))
        if vertices.max() >= size:
            raise InputError(f"lists vertex {vertices.max():,}, but the maps have only {size:,}.")
        return np.bincount(vertices, minlength=size) > 0


def _build_mesh(points: Array, faces: Array) -> Mesh:
    if not (np.isfinite(points).all() and faces.min() >= 0 and faces.max() + 1 == len(points)):
        raise ValueError("its triangles do not fit its vertices")
    return Mesh(points.astype(np.float32), faces.astype(np.int32))


def _read_freesurfer_mesh(path: Path) -> tuple[Array, Array]:
    """Read the points and faces at `path`; both are empty if it is not a triangle file."""
    with path.open("rb") as stream:
        if stream.read(3) != b"\xff\xff\xfe":
            return np.empty(0), np.empty(0)
        stream.readline(), stream.readline()  # the creation stamp
        if 12 * sum(struct.unpack(">2I", stream.read(8))) > path.stat().st_size:
            raise EOFError
    points, faces = nib.freesurfer.read_geometry(path)
    return points, faces


def _list_template_directories(names: Sequence[str], scan: Path) -> Iterator[Path]:
    """Yield the possible directories of the templates `names`, first those beside `scan`."""
    home = os.environ.get("FREESURFER_HOME")
    roots = [*scan.parents[2:3], os.environ.get("SUBJECTS_DIR"), home and Path(home, "subjects")]
    yield from (Path(root, name) for name in names if name for root in roots if root)
