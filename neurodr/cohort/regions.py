"""The regions of any space: from --atlas, or a regional table's own columns."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.io.features.cortex import map_features_to_cortex
from neurodr.io.surfaces.labels import is_surface_mask, load_surface_atlas
from neurodr.io.volumes.atlas import load_atlas
from neurodr.messages import to_message
from neurodr.options import CohortOptions, to_path_list
from neurodr.spaces.atlas import Atlas, merge_hemispheres
from neurodr.spaces.base import Space
from neurodr.spaces.features import FeatureSpace
from neurodr.spaces.stacked import StackedSpace, get_measure_spaces
from neurodr.spaces.surface import SurfaceSpace
from neurodr.spaces.volume import VolumeSpace


def load_regions(space: Space, options: CohortOptions) -> tuple[Space, Atlas | None, list[str]]:
    """Return `space` with any features mapped to the cortex, its atlas, and notes."""
    parts, atlases, notes = dict(get_measure_spaces(space)), {}, []
    volumes, surfaces = _split_atlas_files(options, {part.kind for part in parts.values()})
    for name, part in parts.items():
        part_notes: list[str] = []
        if isinstance(part, VolumeSpace) and volumes:
            labels = next(iter(to_path_list(options.labels)), None)
            atlases[name], part_notes = load_atlas(volumes[0], labels, part)
        elif isinstance(part, SurfaceSpace) and surfaces:
            atlases[name], part_notes = load_surface_atlas(surfaces, part)
        elif isinstance(part, FeatureSpace):
            atlases[name] = Atlas(np.arange(part.n_features) + 1, dict(enumerate(part.names, 1)))
            if surfaces:
                cortex, part_notes = map_features_to_cortex(
                    part.names, surfaces, to_path_list(options.mesh)
                )
                parts[name] = replace(part, cortex=cortex)
        notes += [to_message(x).add_prefix(f"{name}: ") if name else x for x in part_notes]
    if options.bilateral:
        atlases = _merge_bilateral_regions(atlases)
    if "" in parts:
        return parts[""], atlases.get(""), notes
    return StackedSpace(parts), _stack_atlases(atlases, space) if atlases else None, notes


def _split_atlas_files(options: CohortOptions, kinds: set[str]) -> tuple[list[Path], list[Path]]:
    """Return the volume and the surface atlas files, checked against the scans' `kinds`."""
    files = to_path_list(options.atlas)
    surfaces = list(filter(is_surface_mask, files))
    volumes = [path for path in files if path not in surfaces]
    if volumes and "volume" not in kinds:
        raise InputError(
            f"The atlas {volumes[0]} is a volume, but the scans are not. Give an atlas of the "
            "surface: a .annot or .label.gii file for each hemisphere, or a .dlabel.nii file."
        )
    if surfaces and kinds == {"volume"}:
        raise InputError(
            f"The atlas {surfaces[0]} is for surfaces, but the scans are volumes. Give a NIfTI "
            "image of labels in their space."
        )
    if len(volumes) > 1 or len(to_path_list(options.labels)) > 1:
        raise InputError(
            f"Volumes take one --atlas and one --labels, not {format_truncated_list(volumes)}."
        )
    if options.labels and not volumes:
        hint = "A surface's atlas holds its own names." if surfaces else "Give the --atlas too."
        raise InputError(f"--labels names the regions of an atlas. {hint}")
    if options.bilateral and not files and "features" not in kinds:
        raise InputError("--bilateral joins the regions of an atlas. Give the --atlas too.")
    return volumes, surfaces


def _merge_bilateral_regions(atlases: dict[str, Atlas]) -> dict[str, Atlas]:
    """Merge left and right regions in `atlases`; raise InputError if there is no such pair."""
    merged = {name: merge_hemispheres(atlas) for name, atlas in atlases.items()}
    if all(len(merged[name].names) == len(atlas.names) for name, atlas in atlases.items()):
        names = (name for atlas in atlases.values() for name in atlas.names.values())
        raise InputError(
            f"--bilateral finds no left and right pair among {format_truncated_list(names)}. Give "
            "both hemispheres, with names such as lh_insula and rh_insula, or omit --bilateral."
        )
    return merged


def _stack_atlases(atlases: dict[str, Atlas], space: Space) -> Atlas:
    """Combine the measures' `atlases` over `space`, keeping their regions separate."""
    labels = np.zeros(space.n_features, int)
    names: dict[int, str] = {}
    for measure, atlas in atlases.items():
        start = labels.max()
        labels[space.blocks[measure]] = np.where(atlas.labels > 0, atlas.labels + start, 0)
        names |= {int(start + key): f"{measure}: {name}" for key, name in atlas.names.items()}
    return Atlas(labels, names)
