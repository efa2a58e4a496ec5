"""Slices of a volume, with the subject's left on the left."""

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.orientations import inv_ornt_aff, io_orientation

from neurodr.arrays import Array
from neurodr.formatting import format_integer
from neurodr.report.renderers.montage import MontageRenderer
from neurodr.report.renderers.tiles import Tile
from neurodr.report.renderers.underlay import choose_underlay, is_in_mni_space
from neurodr.spaces.volume import VolumeSpace

_EDGE_LABELS = {0: "PA", 1: "LR", 2: "LR"}  # by the slice's axis


class VolumeRenderer(MontageRenderer):
    """Draws on the space's grid, reoriented to RAS and cropped or padded to the head.

    `mean` is the cohort's mean, as a 3-D image or a (p,) map. `underlay_path` is the user's
    anatomical image.
    """

    tiles_per_row = 3

    def __init__(
        self,
        space: VolumeSpace,
        mean: Array | None,
        labels: Array | None,
        underlay_path: str | Path | None,
    ) -> None:
        if mean is None or mean.ndim == 1:
            mean = space.image(np.ones(space.n_features) if mean is None else mean).get_fdata()
        self.space, self.labels, self._mean = space, labels, mean
        self.underlay = underlay = choose_underlay(space, mean, underlay_path)
        self.underlay_name = underlay.name
        orientation = io_orientation(space.affine)
        to_stored = inv_ornt_aff(orientation, space.mask.shape)
        affine = space.affine @ to_stored
        voxels = apply_affine(np.linalg.inv(to_stored), np.argwhere(space.mask)).round()
        extent = np.vstack([voxels, apply_affine(np.linalg.inv(affine), underlay.corners).round()])
        low, high = extent.min(axis=0) - 1, extent.max(axis=0) + 1
        # The axis normal to a 2-D image, or None.
        flat_axes = orientation[np.equal(space.mask.shape, 1), 0]
        self.flat_axis = next((int(axis) for axis in flat_axes), None)
        if self.flat_axis is not None:
            low[self.flat_axis] = high[self.flat_axis] = 0
        self.affine = affine @ from_matvec(np.eye(3), low)
        self.voxel_sizes_mm = voxel_sizes(self.affine)
        self.voxels = (voxels - low).astype(int)  # (p, 3)
        self.columns = np.full((high - low + 1).astype(int), -1, np.int32)
        self.columns[tuple(self.voxels.T)] = np.arange(len(voxels))
        self._tiles: dict[tuple[int, int], Tile] = {}

    @property
    def in_mni_space(self) -> bool:
        return self.flat_axis is None and is_in_mni_space(self.space, self._mean)

    def select_tiles(self, weights: Array, count: int) -> list[Tile]:
        return [self.get_tile(axis, plane) for axis, plane in self.select_planes(weights, count)]

    def select_planes(self, weights: Array, count: int) -> list[tuple[int, int]]:
        """Return (axis, index) of a sagittal, a coronal and `count` - 2 axial slices."""
        counts = {0: 1, 1: 1, 2: count - 2} if self.flat_axis is None else {self.flat_axis: 1}
        return [
            (axis, plane)
            for axis, plane_count in counts.items()
            for plane in self._select_heaviest_planes(weights, axis, plane_count)
        ]

    def get_slice_coordinate(self, axis: int, plane: int) -> float:
        """Return the coordinate along `axis`, in mm, of the centre of the slice `plane`."""
        voxel = (np.array(self.columns.shape) - 1) / 2
        voxel[axis] = plane
        return float(apply_affine(self.affine, voxel)[axis])

    def sample_underlay(self, start: Array, shape: Array, upsampling: Array) -> Array:
        """Sample the underlay on a box of the grid, at (3,) `upsampling` samples a voxel side."""
        to_grid = from_matvec(np.diag(1 / upsampling), start - 0.5 + 0.5 / upsampling)
        return self.underlay.resample_to_grid(self.affine @ to_grid, shape * upsampling)

    def compute_upsampling(self, finest_mm: float) -> Array:
        """Return (3,) samples a voxel side that resolve the underlay, down to `finest_mm`."""
        spacing = max(finest_mm, voxel_sizes(self.underlay.affine).min())
        upsampling = np.maximum(1, (self.voxel_sizes_mm / spacing).round()).astype(int)
        return np.where(np.equal(self.columns.shape, 1), 1, upsampling)

    def get_tile(self, axis: int, plane: int) -> Tile:
        """Return the slice at index `plane` along `axis`, which is cached."""
        if (axis, plane) not in self._tiles:
            is_normal = np.arange(3) == axis
            upsampling = self.compute_upsampling(finest_mm=1)
            shape, upsampling = np.where(is_normal, 1, [self.columns.shape, upsampling])
            grey = self.sample_underlay(is_normal * plane, shape, upsampling).squeeze(axis)
            width, height = (shape * self.voxel_sizes_mm)[~is_normal]
            title = f"{'xyz'[axis]} = {format_integer(self.get_slice_coordinate(axis, plane))}"
            left, right = tuple(_EDGE_LABELS[axis])
            labels = left, title if self.flat_axis is None else "", right
            columns = np.rot90(self.columns.take(plane, axis))
            self._tiles[axis, plane] = Tile(np.rot90(grey), columns, (width, height), labels)
        return self._tiles[axis, plane]

    def _select_heaviest_planes(self, weights: Array, axis: int, count: int) -> list[int]:
        """Greedily select `count` planes by their total weight, suppressing their neighbours."""
        size = self.columns.shape[axis]
        # A small uniform weight spreads the remaining slices over the mask.
        floor = 1e-9 * (weights.mean() or 1)
        mass = np.bincount(self.voxels[:, axis], weights + floor, size)
        planes = []
        for _ in range(min(count, int(np.count_nonzero(mass)))):
            planes.append(int(mass.argmax()))
            distance = (np.arange(size) - planes[-1]) / (0.6 * size / count)
            mass *= 1 - np.exp(-(distance**2))
        return sorted(planes)
