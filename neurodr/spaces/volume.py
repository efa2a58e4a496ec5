"""Volumes: voxel grids, and a mask on one as the columns of a matrix."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from neurodr.arrays import Array, Arrays
from neurodr.solvers.graph import Graph
from neurodr.spaces.base import Space

_MASK_FILE = "mask.nii.gz"
ALIGNED = 2  # NIfTI's code for coordinates shared with other images

# What rounding can explain, in voxels.
_STEP_TOLERANCE = 1e-3
_SHIFT_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Grid:
    """The shape and placement of a 3-D array of voxels."""

    shape: tuple[int, ...]  # three axis lengths
    affine: Array  # voxel indices to mm

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def spacing(self) -> Array:
        return voxel_sizes(self.affine)

    @cached_property
    def key(self) -> tuple[float, ...]:
        """Equal for identical grids, and sortable."""
        return (*self.shape, *self.affine.ravel().tolist())

    def __str__(self) -> str:
        spacing = "×".join(f"{size:.4g}" for size in self.spacing)
        return f"{'×'.join(map(str, self.shape))} voxels of {spacing} mm"

    def compute_orientation_to(self, other: Grid) -> Array:
        """Return the flips and swaps of axes that give this grid the storage order of `other`."""
        return io_orientation(np.linalg.solve(other.affine, self.affine))

    def has_same_orientation(self, other: Grid) -> bool:
        return bool((self.compute_orientation_to(other) == [[0, 1], [1, 1], [2, 1]]).all())

    def apply_orientation(self, orientation: Array) -> Grid:
        shape = tuple(self.shape[axis] for axis in np.argsort(orientation[:, 0]))
        return Grid(shape, self.affine @ inv_ornt_aff(orientation, self.shape))

    def describe_difference(self, other: Grid) -> str | None:
        """Describe how this grid differs from `other`, apart from storage order and rounding."""
        reoriented = self.apply_orientation(self.compute_orientation_to(other))
        voxel_size = other.spacing.min()
        if reoriented.shape != other.shape or (
            np.abs(reoriented.spacing - other.spacing).max() > 2 * _STEP_TOLERANCE * voxel_size
        ):
            return f"has {self}, not {other}"
        corners = list(product(*((0, length - 1) for length in other.shape)))
        offsets = apply_affine(reoriented.affine, corners) - apply_affine(other.affine, corners)
        distances = np.linalg.norm(offsets, axis=1)
        if np.abs(reoriented.affine - other.affine)[:3, :3].max() > _STEP_TOLERANCE * voxel_size:
            return f"is rotated or stretched, by up to {distances.max():.3g} mm"
        # Rounded steps add up away from the file's origin, which may be any of the corners.
        if distances.min() > _SHIFT_TOLERANCE * voxel_size:
            return f"is shifted by {distances.min():.3g} mm"
        return None


def reorient_volume(volume: Array, source: Grid, target: Grid) -> Array:
    """Return a view of `volume`, on `source`, in the storage order of the same grid `target`."""
    if source.key == target.key:
        return volume
    return apply_orientation(volume, source.compute_orientation_to(target))


def compute_nonzero_mask(values: Any) -> Array:
    """Return where `values` are finite and non-zero. SPM writes NaN for the background."""
    values = np.asarray(values)
    return np.isfinite(values) & (values != 0)


def read_image_mask(image: Any) -> Array:
    """Return the 3-D mask of the finite, non-zero voxels of the nibabel `image`."""
    return compute_nonzero_mask(image.dataobj).reshape((*image.shape, 1, 1)[:3])


def save_image(image: nib.Nifti1Image, path: Path) -> None:
    # No time stamp, so that the same result is the same bytes.
    with igzip.IGzipFile(path, "wb", mtime=0) as stream:
        image.to_stream(stream)


def make_flat_index_volume(shape: tuple[int, ...]) -> Array:
    """Return each voxel's index in a volume of this `shape` that is flattened with x first."""
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape, order="F")


def build_nifti_image(volume: Array, affine: Array, code: int = ALIGNED) -> nib.Nifti1Image:
    """Build an image of `volume` under a new header, with `affine` as its sform and qform."""
    image = nib.Nifti1Image(volume, affine)
    image.header.set_xyzt_units("mm")
    image.header.set_sform(affine, code)
    # A qform cannot hold a shear, so it is then marked as unset.
    exact = np.allclose(image.header.get_qform(), affine, atol=1e-3)
    image.header.set_qform(affine, code if exact else 0)
    return image


@dataclass(frozen=True, eq=False)
class VolumeSpace(Space):
    """Columns are `volume[mask]`, the order of nilearn's `NiftiMasker`."""

    mask: Array  # 3-D booleans, on the grid of the analysis
    affine: Array
    source_shape: tuple[int, ...]  # the grid of the files, before --voxel-size
    source_affine: Array
    fwhm: float | None = None
    voxel_size: float | None = None
    xform_code: int = ALIGNED  # NIfTI's name for the coordinates; 4 is MNI
    focal: bool = False  # each scan fills little of the mask, as lesions do, and may be empty
    binary: bool = False  # masks that were stored as 0 and 255 were read as 0 and 1

    kind = "volume"
    nouns = ("voxel", "voxels")
    size_unit = "mm3"

    @cached_property
    def n_features(self) -> int:
        return int(self.mask.sum())

    @cached_property
    def graph(self) -> Graph:
        return Graph.from_grid(self.mask, self.grid.spacing.tolist())

    @property
    def sizes(self) -> Array:
        return np.broadcast_to(abs(np.linalg.det(self.affine)), self.n_features)

    @property
    def extents(self) -> dict[str, Array]:
        return {"volume_mm3": self.sizes}

    @property
    def grid(self) -> Grid:
        return Grid(self.mask.shape, self.affine)

    @property
    def source_grid(self) -> Grid:
        return Grid(self.source_shape, self.source_affine)

    def image(self, maps: Array) -> nib.Nifti1Image:
        """Convert (p,) `maps` to a 3-D float32 image, or (k, p) `maps` to a 4-D one."""
        volume = np.zeros(self.mask.shape + maps.shape[:-1], np.float32, order="F")
        volume[self.mask] = maps.T
        return build_nifti_image(volume, self.affine, self.xform_code)

    def build_mask_image(self) -> nib.Nifti1Image:
        return build_nifti_image(self.mask.astype(np.uint8), self.affine, self.xform_code)

    def locate_columns(self, columns: Array) -> pd.DataFrame:
        points = apply_affine(self.affine, np.argwhere(self.mask)[columns])
        return pd.DataFrame(points.round(2), columns=["x", "y", "z"])

    def match_columns(self, other: Space) -> Array:
        if not isinstance(other, VolumeSpace) or other.grid.describe_difference(self.grid):
            return np.full(self.n_features, -1)
        indices = np.full(other.mask.shape, -1)
        indices[other.mask] = np.arange(other.n_features)
        return reorient_volume(indices, other.grid, self.grid)[self.mask]

    def list_map_files(self, stem: str) -> list[str]:
        return [f"{stem}.nii.gz"]

    def save_maps(self, maps: Array, directory: Path, stem: str) -> None:
        save_image(self.image(maps), directory / self.list_map_files(stem)[0])

    def load_maps(self, directory: Path, stem: str) -> Iterator[Array]:
        # One open stream: given a path, nibabel would unzip from the start for each volume.
        with igzip.open(directory / self.list_map_files(stem)[0]) as stream:
            image: Any = nib.Nifti1Image.from_stream(stream)
            volumes = image.dataobj.reshape((*self.mask.shape, -1))
            flat_indices = make_flat_index_volume(self.mask.shape)[self.mask]
            for index in range(volumes.shape[3]):
                yield volumes[..., index].ravel(order="F")[flat_indices]

    def write(self, directory: Path) -> None:
        save_image(self.build_mask_image(), directory / _MASK_FILE)

    @classmethod
    def read(cls, directory: Path) -> VolumeSpace:
        """Read the mask and its affine from `directory`; the preprocessing is in run.json."""
        image: Any = nib.load(directory / _MASK_FILE)
        mask, code = compute_nonzero_mask(image.dataobj), int(image.header["sform_code"])
        return cls(mask, image.affine, mask.shape, image.affine, xform_code=code)

    def to_arrays(self) -> Arrays:
        return {
            "mask": self.mask,
            "affine": self.affine,
            "source_shape": np.array(self.source_shape),
            "source_affine": self.source_affine,
            "fwhm": np.array(self.fwhm or 0, float),
            "voxel_size": np.array(self.voxel_size or 0, float),
            "xform_code": np.array(self.xform_code),
            "focal": np.array(self.focal),
            "binary": np.array(self.binary),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> VolumeSpace:
        return cls(
            arrays["mask"],
            arrays["affine"],
            tuple(arrays["source_shape"].tolist()),
            arrays["source_affine"],
            float(arrays["fwhm"]) or None,
            float(arrays["voxel_size"]) or None,
            int(arrays["xform_code"]),
            bool(arrays["focal"]),
            bool(arrays["binary"]),
        )
