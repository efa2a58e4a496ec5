"""Mapping of a table's features to the regions of a cortical atlas, by name."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurodr.io.surfaces.labels import load_surface_atlas, read_parcellation
from neurodr.io.surfaces.meshes import (
    FSAVERAGE5_VERTEX_COUNT,
    load_fsaverage5,
    load_template_mesh,
    select_user_meshes,
)
from neurodr.messages import Message
from neurodr.spaces.features import Parcellation
from neurodr.spaces.mesh import FSAVERAGE
from neurodr.spaces.region_names import parse_region_name
from neurodr.spaces.surface import SurfaceSpace


def map_features_to_cortex(
    features: Sequence[str], atlases: Sequence[Path], meshes: Sequence[Path]
) -> tuple[Parcellation | None, list[str]]:
    """Map `features` to the regions of `atlases`, and return notes.

    Without `meshes`, an atlas of any fsaverage resolution is drawn on fsaverage5.
    """
    parcellations = {
        hemisphere: parcellation
        for path in atlases
        for hemisphere, parcellation in read_parcellation(path).items()
    }
    sizes = {
        hemisphere: len(parcellations[hemisphere].values) for hemisphere in sorted(parcellations)
    }
    use_fsaverage5 = not meshes and all(
        hemisphere and size in FSAVERAGE and parcellations[hemisphere].path.suffix == ".annot"
        for hemisphere, size in sizes.items()
    )
    if use_fsaverage5:
        surfaces = {hemisphere: load_fsaverage5(hemisphere) for hemisphere in sizes}
    elif meshes:
        surfaces = select_user_meshes(meshes, sizes, atlases[0])
    else:
        surfaces = {
            hemisphere: load_template_mesh(
                hemisphere, sizes[hemisphere], parcellations[hemisphere].path
            )[0]
            for hemisphere in sizes
        }
    surface = SurfaceSpace(surfaces, np.ones(sum(map(len, surfaces.values())), bool))
    atlas, _ = load_surface_atlas(
        atlases, surface, FSAVERAGE5_VERTEX_COUNT if use_fsaverage5 else None
    )
    label_by_region = {parse_region_name(name)[:2]: label for label, name in atlas.names.items()}
    # A measure that the parser does not know may follow the region: lh_insula_myelin.
    labels = np.array(
        [
            label_by_region.get(parse_region_name(name)[:2])
            or label_by_region.get(parse_region_name(name.rpartition("_")[0])[:2], 0)
            for name in features
        ]
    )
    if not labels.any():
        example = next(iter(atlas.names.values()))
        return None, [f"The atlas names no feature, so none is drawn on it. It has {example}."]
    note = f"The atlas names {np.count_nonzero(labels):,} of the {len(labels):,} features."
    return Parcellation(surface, atlas.labels, labels), [Message.info(note)]
