"""The data of the page's viewer (templates/viewer.js).

All maps share one background, and take one byte for each voxel of the mask before compression.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from isal import isal_zlib

from neurodr.arrays import Array
from neurodr.report.maps import BrainMap
from neurodr.report.renderers.overlays import build_overlay
from neurodr.report.renderers.volume import VolumeRenderer

_MAX_MAP_CHARACTERS = 1_500_000  # for all the maps together


def build_viewer_data(
    renderer: VolumeRenderer, region_names: Mapping[int, str], brain_maps: Sequence[BrainMap]
) -> dict[str, Any]:
    """Serialise the anatomy, and the leading `brain_maps` that fit `_MAX_MAP_CHARACTERS`."""
    mask = renderer.columns >= 0
    order, shape = renderer.columns[mask], np.array(mask.shape)
    upsampling = renderer.compute_upsampling(finest_mm=2)
    labels = np.zeros(len(order), int) if renderer.labels is None else renderer.labels
    unique_labels, regions = np.unique(labels, return_inverse=True)
    serialised: list[dict[str, Any]] = []
    for brain_map in brain_maps:
        if sum(len(entry["codes"]) for entry in serialised) < _MAX_MAP_CHARACTERS:
            serialised.append(_encode_map(renderer, brain_map, order))
    return {
        "shape": mask.shape,
        "upsampling": upsampling.tolist(),
        "voxelSizes": renderer.voxel_sizes_mm.tolist(),
        "affine": renderer.affine[:3].tolist(),
        "inverse": np.linalg.inv(renderer.affine)[:3].tolist(),
        "axes": [0, 1, 2] if renderer.flat_axis is None else [renderer.flat_axis],
        "background": _compress_array(renderer.sample_underlay(0 * shape, shape, upsampling)),
        "mask": _compress_array(mask),
        "regions": _compress_array(regions[order].astype("<u4")),
        "names": [region_names.get(label, "") for label in unique_labels],
        "maps": serialised,
    }


def _encode_map(renderer: VolumeRenderer, brain_map: BrainMap, order: Array) -> dict[str, Any]:
    """Serialise `brain_map`, with its columns in the viewer's voxel `order`."""
    overlay, magnitudes = build_overlay(brain_map), np.abs(brain_map.values)
    supported = np.ones(len(order), bool) if overlay.supported is None else overlay.supported
    peak = (magnitudes * supported if supported.any() else magnitudes).argmax()
    return {
        "title": brain_map.title,
        "codes": _compress_array(overlay.codes[order]),
        "supported": _compress_array(supported[order]),
        "palettes": _compress_array(np.stack([overlay.faded_palette, overlay.palette])),
        "colourBar": _compress_array(overlay.colour_bar),
        "limit": overlay.limit,
        "ticks": overlay.ticks,
        "directionLabels": brain_map.direction_labels,
        "notes": " ".join(brain_map.notes),
        "peak": renderer.voxels[peak].tolist(),
    }


def _compress_array(array: Array) -> str:
    return base64.b64encode(isal_zlib.compress(array.tobytes())).decode()
