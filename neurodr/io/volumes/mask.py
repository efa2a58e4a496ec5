"""Reading of a volume that is given as `--mask`."""

from pathlib import Path

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.volumes.nifti import read_volume
from neurodr.io.volumes.resample import VolumeFilter, resample_nearest
from neurodr.spaces.volume import compute_nonzero_mask, reorient_volume


def read_mask(path: Path, volume_filter: VolumeFilter) -> tuple[Array, list[str]]:
    """Read the mask at `path`, on any grid, as booleans on the output grid of `volume_filter`."""
    volume, file = read_volume(path, "a mask")
    grid, source_grid, target_grid = file.grid, volume_filter.source, volume_filter.grid
    if not file.xform_code and not grid.has_same_orientation(source_grid):
        raise InputError(
            f"The mask {path} does not record which side is left, and may be a mirror image of "
            "the scans. Save it as NIfTI with a qform or sform."
        )
    mask = compute_nonzero_mask(volume)
    notes = _check_values(path, np.unique(volume[mask]))
    if not grid.describe_difference(target_grid):
        mask = reorient_volume(mask, grid, target_grid)
    elif not grid.describe_difference(source_grid):
        mask = volume_filter.downsample_mask(reorient_volume(mask, grid, source_grid))
    else:
        mask = volume_filter.downsample_mask(resample_nearest(mask, grid, source_grid))
        notes.append(f"The mask was resampled by nearest neighbour from {grid}.")
    if not mask.any():
        raise InputError(f"The mask {path} holds no voxel of the analysis ({target_grid}).")
    return mask, notes


def _check_values(path: Path, values: Array) -> list[str]:
    """Reject a mask whose distinct non-zero `values` are graded; return a note for labels."""
    if len(values) <= 1:
        return []
    if np.abs(values - values.round()).max() > 1e-3:
        raise InputError(
            f"The mask {path} has graded values, from {values[0]:.3g} to {values[-1]:.3g}. "
            "Threshold it, so that it is 1 inside and 0 outside."
        )
    return [f"The mask has {len(values):,} different non-zero values; all count as inside."]
