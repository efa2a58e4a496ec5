"""Reading of a volume atlas on any grid, as one label for each column of the matrix."""

from pathlib import Path

import numpy as np
import scipy

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.atlases import build_atlas, parse_hemisphere_sign
from neurodr.io.masking import MIN_OVERLAP_FRACTION
from neurodr.io.volumes.label_tables import read_label_table
from neurodr.io.volumes.nifti import read_volume
from neurodr.io.volumes.resample import resample_nearest
from neurodr.messages import Message
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.volume import Grid, VolumeSpace

MAX_REGIONS = 20_000
MAX_LABEL = 2**24  # float32 holds every whole number below this

_ROUNDING_TOLERANCE = 0.01
_MAX_TISSUE_CLASSES = 7  # tissue classes are nested and fragmented without interpolation
_RESAMPLE_HINT = "Use the original atlas, on any grid, or resample it by nearest neighbour."


def load_atlas(path: Path, labels: Path | None, space: VolumeSpace) -> tuple[Atlas, list[str]]:
    """Resample the atlas at `path` to `space`, name it from `labels`, and return notes too."""
    volume, file = read_volume(path, "an atlas of labels (not of probabilities)")
    grid = file.grid
    volume, image_labels = _round_labels(path, volume)
    table = read_label_table(labels, set(image_labels)) if labels else {}
    names = {label: table.get(label, f"Region {label}") for label in image_labels}
    columns = resample_nearest(volume, grid, space.grid)[space.mask].astype(int)
    _check_overlap(path, columns, np.count_nonzero(volume) * grid.spacing.prod(), space)
    x = np.argwhere(space.mask) @ space.affine[0, :3] + space.affine[0, 3]
    left_signs = np.nan_to_num(np.sign(_estimate_midline(volume, grid, names) - x))
    atlas, notes = build_atlas(columns, names, left_signs, path)
    if grid.describe_difference(space.grid):
        notes.append(Message.info(f"The atlas was resampled by nearest neighbour from {grid}."))
    if not file.xform_code:
        notes.append("The atlas records no orientation. Check its left and right.")
    if len(image_labels) > _MAX_TISSUE_CLASSES and _is_interpolated(volume):
        notes.append(
            "The atlas looks interpolated and then rounded: many labels are scattered along "
            f"the borders of others, which would get wrong names. {_RESAMPLE_HINT}"
        )
    if labels and (unnamed := [label for label in atlas.names if label not in table]):
        notes.append(f"Labels that the label table does not name: {', '.join(map(str, unnamed))}.")
    if absent_count := len(table.keys() - names.keys()):
        notes.append(
            Message.info(
                f"Labels in the table but not in the image: {absent_count:,}. Unless it is a "
                "general colour table, check that it belongs to this version of the atlas."
            )
        )
    return atlas, notes


def _estimate_midline(volume: Array, grid: Grid, names: dict[int, str]) -> float:
    """Estimate the x coordinate in mm of the midline of the atlas `volume`; NaN if unknown."""
    signs = {label: parse_hemisphere_sign(name) for label, name in names.items()}
    groups = [[label for label in signs if signs[label] == sign] for sign in (1, -1)]
    if all(groups):
        centres = [np.argwhere(np.isin(volume, group)).mean(axis=0) for group in groups]
        return float(grid.affine[0] @ [*np.mean(centres, axis=0), 1])
    middle = grid.affine[0] @ [*(np.array(grid.shape) - 1) / 2, 1]
    return 0.0 if abs(middle) <= 2 * grid.spacing.max() else np.nan


def _round_labels(path: str | Path, volume: Array) -> tuple[Array, list[int]]:
    """Return `volume` as integers, with NaN as background, and its distinct non-zero labels."""
    volume = np.where(np.isnan(volume), np.float32(0), volume)
    values = np.unique(volume[volume != 0])
    if len(values) and not -_ROUNDING_TOLERANCE <= values[0] <= values[-1] < MAX_LABEL:
        raise InputError(
            f"The atlas {path} has values from {values[0]:g} to {values[-1]:g}. Labels must be "
            f"whole numbers from 1 to {MAX_LABEL - 1:,}, and the background 0."
        )
    errors = np.abs(values - values.round())
    if (errors > _ROUNDING_TOLERANCE).any():
        raise InputError(
            f"The atlas {path} has values such as {values[errors.argmax()]:g} between its labels: "
            f"it was interpolated, or holds probabilities. {_RESAMPLE_HINT}"
        )
    labels = sorted({*values.round().astype(int).tolist()} - {0})
    if not 0 < len(labels) <= MAX_REGIONS:
        raise InputError(
            f"The atlas {path} has {len(labels):,} regions; the limits are 1 to {MAX_REGIONS:,}."
        )
    return volume.round().astype(np.int32), labels


def _is_interpolated(volume: Array) -> bool:
    """Whether borders pass through the labels that are numerically in between.

    In a true atlas, a voxel that differs from both its neighbours along an axis is rare, and lies
    between them in value about a third of the time.
    """
    ramps = spikes = steps = 0
    for axis in range(3):
        signs = np.sign(np.diff(np.moveaxis(volume, axis, 0), axis=0)).astype(np.int8)
        turns = signs[1:] * signs[:-1]
        ramps += int(np.count_nonzero(turns > 0))
        spikes += int(np.count_nonzero(turns < 0))
        steps += int(np.count_nonzero(signs))
    return ramps > 0.15 * steps and ramps > 1.5 * spikes and _is_fragmented(volume)


def _is_fragmented(volume: Array) -> bool:
    """Return whether the median label of `volume` has many connected components."""
    boxes = [(label, box) for label, box in enumerate(scipy.ndimage.find_objects(volume), 1) if box]
    connectivity = np.ones((3, 3, 3))
    sample = boxes[:: 1 + len(boxes) // 50]
    component_counts = [
        scipy.ndimage.label(volume[box] == label, connectivity)[1] for label, box in sample
    ]
    return bool(np.median(component_counts) > 4)


def _check_overlap(path: str | Path, columns: Array, atlas_mm3: float, space: VolumeSpace) -> None:
    """Require that the atlas and the mask overlap in a large fraction of either one."""
    shared_count = np.count_nonzero(columns)
    mask_fraction, atlas_fraction = (
        shared_count / len(columns),
        shared_count * space.grid.spacing.prod() / atlas_mm3,
    )
    if max(mask_fraction, atlas_fraction) < MIN_OVERLAP_FRACTION:
        raise InputError(
            f"The atlas {path} hardly overlaps the mask: they share {mask_fraction:.0%} of the "
            f"mask and {atlas_fraction:.0%} of the atlas. Give one in the scans' template space."
        )
