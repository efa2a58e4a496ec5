"""The anatomy under a volume's maps: the user's image, the MNI template, or the cohort mean."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import scipy
from nibabel.affines import apply_affine
from nibabel.filebasedimages import ImageFileError

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.package_data import get_nilearn_data_path
from neurodr.report.renderers.tiles import MIN_VISIBLE_GREY
from neurodr.spaces.volume import VolumeSpace

_MAX_GREY = 190  # short of white, so that the strongest overlay stands out
_MIN_MEDIAN_BRIGHTNESS = 0.4

MNI_CODE = 4
_TEMPLATE_FILE = "mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
_MNI_BOUNDS = np.array([[-72, -107, -72], [72, 73, 82]])  # mm
_MAX_MARGIN = 45  # mm between that box and the edge of any usual MNI grid
_MIN_SIGNAL_IN_BRAIN = 0.85


@dataclass(frozen=True, eq=False)
class Underlay:
    grey: Array  # 3-D uint8
    affine: Array
    name: str  # for captions

    @cached_property
    def corners(self) -> Array:
        """(8, 3) corners, in mm, of the bounding box of the visible anatomy."""
        is_visible = self.grey > MIN_VISIBLE_GREY
        indices = (np.flatnonzero(is_visible.any(axes)) for axes in ((1, 2), (0, 2), (0, 1)))
        bounds = [axis[[0, -1]] if len(axis) else (0, 0) for axis in indices]
        return apply_affine(self.affine, list(product(*bounds)))

    def resample_to_grid(self, affine: Array, shape: Array) -> Array:
        """Interpolate the grey levels on the grid with `affine` and `shape`."""
        transform = np.linalg.solve(self.affine, affine).round(6)
        # Reversed axes follow a NIfTI array's order in memory.
        matrix, offset = transform[2::-1, 2::-1], transform[2::-1, 3]
        if np.array_equal(matrix, np.diag(matrix.diagonal())):
            matrix = matrix.diagonal()  # This selects a faster algorithm.
        return scipy.ndimage.affine_transform(
            self.grey.T, matrix, offset, tuple(shape[::-1]), order=1, mode="grid-constant"
        ).T

    def compute_coverage(self, space: VolumeSpace, weights: Array) -> float:
        """Return the fraction of (p,) `weights` in `space` that lies on the anatomy."""
        voxels = apply_affine(np.linalg.solve(self.affine, space.affine), np.argwhere(space.mask))
        visible = (
            scipy.ndimage.map_coordinates(self.grey, voxels.T, order=1, mode="grid-constant") > 0
        )
        return float(weights @ visible / (weights.sum() or 1))


def choose_underlay(space: VolumeSpace, mean: Array, path: str | Path | None) -> Underlay:
    """Return the image at `path`, else the template in MNI space, else the 3-D `mean`."""
    if path:
        return read_underlay(path, space)
    if is_in_mni_space(space, mean):
        return _load_template()
    return Underlay(_compute_grey_levels(mean, space.mask), space.affine, "the cohort's mean image")


def read_underlay(path: str | Path, space: VolumeSpace) -> Underlay:
    try:
        image: Any = nib.load(path)
        volume = np.asarray(image.dataobj, np.float32).reshape((*image.shape, 1)[:3])
        affine = image.affine
    except (ImageFileError, OSError, ValueError, EOFError, AttributeError) as error:
        raise InputError(f"--underlay: {path} cannot be read as one 3-D image.") from error
    underlay = Underlay(
        _compute_grey_levels(volume, np.nan_to_num(volume) != 0), affine, "the underlay"
    )
    if underlay.compute_coverage(space, np.ones(space.n_features)) < 0.5:
        raise InputError(
            f"--underlay: {path} covers less than half of the mask. "
            "Give an anatomical image in the scans' space."
        )
    return underlay


def is_in_mni_space(space: VolumeSpace, mean: Array) -> bool:
    """Check the header, or else the field of view and that `mean` lies inside the template.

    SPM and many other tools mark MNI coordinates only as "aligned".
    """
    if space.xform_code == MNI_CODE:
        return True
    corners = apply_affine(space.affine, list(product(*((0, n - 1) for n in space.mask.shape))))
    if np.abs([corners.min(axis=0), corners.max(axis=0)] - _MNI_BOUNDS).max() > _MAX_MARGIN:
        return False
    return (
        _load_template().compute_coverage(space, np.abs(mean[space.mask])) >= _MIN_SIGNAL_IN_BRAIN
    )


@cache
def _load_template() -> Underlay:
    image: Any = nib.load(get_nilearn_data_path(_TEMPLATE_FILE))
    volume = image.dataobj.get_unscaled()  # uint8
    # Squaring spreads the template's narrow range of greys, so that the gyri show.
    lookup = ((np.arange(256) / volume.max()).clip(max=1) ** 2 * 230).astype(np.uint8)
    return Underlay(lookup[volume], image.affine, "the MNI152 template")


def _compute_grey_levels(volume: Array, mask: Array) -> Array:
    volume = np.nan_to_num(volume, nan=0, posinf=0, neginf=0)
    low = min(np.percentile(volume, 1), 0)
    high = np.percentile(volume[mask], 99.5) if mask.any() else low
    if high <= low:
        return (mask * _MIN_MEDIAN_BRIGHTNESS * _MAX_GREY).astype(np.uint8)
    brightness = np.clip((volume - low) / (high - low), 0, 1)
    # A mean of lesion maps is nearly all dark: apply a gamma that makes the mask visible.
    median = np.median(brightness[mask])
    if 0 < median < _MIN_MEDIAN_BRIGHTNESS:
        brightness **= np.log(_MIN_MEDIAN_BRIGHTNESS) / np.log(median)
    return (brightness * _MAX_GREY).astype(np.uint8)
