"""Atlases and masks on a surface: .annot, .label, GIFTI and CIFTI files."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.io.atlases import build_atlas
from neurodr.io.image_files import GIFTI_SUFFIXES, has_suffix
from neurodr.io.surfaces.annotations import read_annotation
from neurodr.io.surfaces.cifti import read_cifti_label_names
from neurodr.io.surfaces.file_names import make_unknown_hemisphere_error, parse_path_hemisphere
from neurodr.io.surfaces.formats import is_surface_file, open_surface, prefix_surface_errors
from neurodr.io.surfaces.meshes import read_label
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.region_names import parse_region_name, split_hemisphere
from neurodr.spaces.surface import HEMISPHERES, VOXELS, SurfaceSpace
from neurodr.spaces.volume import compute_nonzero_mask

_NON_REGION = re.compile(r"unknown|background|corpuscallosum|.*medialwall.*")


class StructureLabels(NamedTuple):
    """The part of an atlas or a mask that covers one hemisphere, or the subcortical voxels."""

    path: Path
    values: Array
    names: dict[int, str]
    note: str = ""


def is_surface_mask(path: Path) -> bool:
    """Return whether the mask or atlas at `path` is for surfaces."""
    return has_suffix(path, (".annot", ".label")) or bool(is_surface_file(path))


def read_surface_mask(paths: Sequence[Path], space: SurfaceSpace) -> Array:
    """Read the flat mask of `space` in `paths`. Voxels that the files do not cover are outside."""

    def read_file(path: Path) -> dict[str, StructureLabels]:
        if not has_suffix(path, (".label",)):
            return _read_first_map(path, space, {})
        hemisphere = parse_path_hemisphere(path)
        if not (mesh := space.meshes.get(hemisphere or min(space.meshes))):
            return {}
        return {hemisphere: StructureLabels(path, read_label(path, len(mesh)), {})}

    parts = _read_by_structure(paths, read_file, space, "--mask")
    return np.concatenate(
        [
            compute_nonzero_mask(parts[key].values if key in parts else np.zeros(len(structure)))
            for key, structure in space.structures.items()
        ]
    )


def load_surface_atlas(
    paths: Sequence[Path], space: SurfaceSpace, vertex_count: int | None = None
) -> tuple[Atlas, list[str]]:
    """Load the atlas of `space` in `paths`, with regions numbered from 1 and the left first.

    If `vertex_count` is given, only the first vertices of each hemisphere are used. If the atlas
    has no voxels, those of `space` are named by their CIFTI structures.
    """

    def read_file(path: Path) -> dict[str, StructureLabels]:
        parts = read_parcellation(path, space)
        return {
            key: part._replace(values=part.values[:vertex_count]) for key, part in parts.items()
        }

    parts = _read_by_structure(paths, read_file, space, "--atlas")
    if space.subcortex and VOXELS not in parts:
        structures, codes = np.unique(space.subcortex.structures, return_inverse=True)
        short_names = [
            name.removeprefix("CIFTI_STRUCTURE_").lower() for name in structures.tolist()
        ]
        parts[VOXELS] = StructureLabels(paths[0], codes, dict(enumerate(short_names)))
    flat_labels, names = np.zeros(len(space.mask), int), []
    for structure, span in space.spans.items():
        values, table = parts[structure].values, parts[structure].names
        for key in np.unique(values[np.isfinite(values)]).astype(int).tolist():
            name = table.get(key, f"Region {key}" if key > 0 else "").strip()
            if _is_region(name):
                names.append(name if structure == VOXELS else _add_hemisphere(name, structure))
                flat_labels[span][values == key] = len(names)
    labels = flat_labels[space.mask]
    if not labels.any():
        raise InputError(f"The atlas {paths[0]} labels no vertex of the analysis.")
    hemispheres = space.locate_columns(np.arange(len(labels)))["hemisphere"]
    left_signs = (hemispheres == "left").to_numpy(int) - (hemispheres == "right").to_numpy(int)
    atlas, notes = build_atlas(labels, dict(enumerate(names, 1)), left_signs, paths[0])
    return atlas, [*notes, *dict.fromkeys(part.note for part in parts.values() if part.note)]


def read_parcellation(path: Path, space: SurfaceSpace | None = None) -> dict[str, StructureLabels]:
    """Read the first atlas in the file at `path` by structure, with its voxels as in `space`."""
    with prefix_surface_errors(path):
        if has_suffix(path, (".annot",)):
            values, names = read_annotation(path)
            count = np.count_nonzero(values < 0)
            note = f"{path.name}: vertices in no region, as their colour is unlisted: {count:,}."
            labels = StructureLabels(path, values, names, note if count else "")
            return {parse_path_hemisphere(path): labels}
        if has_suffix(path, GIFTI_SUFFIXES):
            image: Any = nib.load(path)
            names = {label.key: label.label or "" for label in image.labeltable.labels}
        elif has_suffix(path, (".dlabel.nii",)):
            names = read_cifti_label_names(path)
        else:
            raise InputError("is no atlas of a surface. Give .annot, .label.gii or .dlabel.nii.")
    parts = _read_first_map(path, space, names)
    if any((np.nan_to_num(part.values) % 1).any() for part in parts.values()):
        raise InputError(f"{path} holds graded values, not labels. Give a .label.gii file.")
    return parts


def _read_first_map(
    path: Path, space: SurfaceSpace | None, names: dict[int, str]
) -> dict[str, StructureLabels]:
    """Read the first map at `path`, with its voxels in the order of `space`, and attach `names`."""
    file = open_surface(path, space.mesh_sizes if space else {})
    parts = next(file.read_maps())
    voxel_values = parts.pop(VOXELS, None)
    if voxel_values is not None and file.layout.subcortex and space and space.subcortex:
        if difference := file.layout.subcortex.grid.describe_difference(space.subcortex.grid):
            raise InputError(
                f"The voxels of {path} are not on the grid of the scans: it {difference}. Resample "
                "it with `wb_command -cifti-resample`."
            )
        indices = space.subcortex.match_voxels(file.layout.subcortex)
        parts[VOXELS] = np.where(indices >= 0, voxel_values[indices], np.nan)
    note = f"{path.name} holds {file.n_maps} atlases, and the first is used." * (file.n_maps > 1)
    return {key: StructureLabels(path, values, names, note) for key, values in parts.items()}


def _read_by_structure(
    paths: Sequence[Path],
    read_file: Callable[[Path], dict[str, StructureLabels]],
    space: SurfaceSpace,
    option: str,
) -> dict[str, StructureLabels]:
    """Read the `paths` of `option`, which must cover each hemisphere of `space` exactly once."""
    parts: dict[str, StructureLabels] = {}
    for path in paths:
        for key, part in read_file(path).items():
            if not key and len(space.meshes) > 1:
                raise make_unknown_hemisphere_error(path)
            if (other := parts.setdefault(key or min(space.meshes), part)) is not part:
                raise InputError(
                    f"{other.path} and {path} cover one hemisphere. Give one {option}."
                )
    for hemisphere, mesh in space.meshes.items():
        if hemisphere not in parts:
            raise InputError(
                f"{option} {format_truncated_list(paths)} lacks the {HEMISPHERES[hemisphere]} "
                f"hemisphere. Repeat {option} with its file."
            )
        if (size := len(parts[hemisphere].values)) != len(mesh):
            raise InputError(
                f"{option} {parts[hemisphere].path} has {size:,} vertices, but the maps have "
                f"{len(mesh):,}. Give the one that belongs to the maps' template."
            )
    return parts


def _is_region(name: str) -> bool:
    """Return whether `name` is a region's, and not blank or a placeholder such as `???`."""
    is_placeholder = "???" in name or not any(map(str.isalnum, name))
    return not (is_placeholder or _NON_REGION.fullmatch(parse_region_name(name).region))


def _add_hemisphere(name: str, hemisphere: str) -> str:
    return name if split_hemisphere(name)[0] else f"{hemisphere.lower()}h_{name}"
