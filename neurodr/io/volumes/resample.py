"""Smoothing, averaging into larger voxels, and resampling by nearest neighbour."""

import math
from collections.abc import Iterator

import numpy as np
import scipy
from numpy.typing import ArrayLike

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.preprocessing import MAX_WIDTH_MM
from neurodr.spaces.volume import Grid

_SIZE_TOLERANCE = 1.002  # voxel sizes within this ratio differ only by rounding
_TILE_ROWS = (16, 12, 12)  # BLAS works along x in whole vector registers


class VolumeFilter:
    """Gaussian smoothing, then averaging into larger voxels. Either may be absent."""

    def __init__(self, source: Grid, fwhm: float | None, voxel_size: float | None) -> None:
        self.source, self.fwhm, self.voxel_size = source, fwhm or None, voxel_size
        _check_sizes(source, fwhm, voxel_size)
        to_source = np.eye(4)
        self._boxes, self._weights = [], []
        for axis, (axis_length, spacing) in enumerate(
            zip(source.shape, source.spacing, strict=True)
        ):
            ratio = _compute_size_ratio(axis_length, spacing, voxel_size)
            direction = source.affine[:3, axis]
            box, first_centre = _build_box_weights(
                axis_length, ratio, direction[np.abs(direction).argmax()] < 0
            )
            to_source[axis, [axis, 3]] = ratio, first_centre
            self._boxes.append(_BandedMatrix(box))
            if fwhm:
                # With reflected edges the Gaussian is symmetric, so it can act on the box's rows.
                box = scipy.ndimage.gaussian_filter1d(
                    box, fwhm / math.sqrt(8 * math.log(2)) / spacing, axis=1
                )
            self._weights.append(_BandedMatrix(box))
        self.grid = Grid(tuple(len(band.matrix) for band in self._boxes), source.affine @ to_source)
        self.resamples = self.grid.key != source.key

    def __call__(self, volume: Array, finite: Array | None) -> Array:
        """Filter `volume` using only the voxels in the mask `finite` (None for all).

        An output voxel that consists mostly of other voxels is NaN. `volume` may be overwritten.
        """
        if not (self.fwhm or self.resamples):
            return volume
        if finite is None:
            return _multiply_along_axes(self._weights, volume)
        sums = _multiply_along_axes(self._weights, np.where(finite, volume, np.float32(0)))
        weights = _multiply_along_axes(self._weights, finite.astype(np.float32))
        return np.divide(
            sums, weights, out=np.full_like(sums, np.nan), where=self.downsample_mask(finite)
        )

    def downsample_mask(self, mask: Array) -> Array:
        """Return the output voxels that `mask`, on the source grid, fills by half or more."""
        return (
            _multiply_along_axes(self._boxes, mask.astype(np.float32)) > 0.499
            if self.resamples
            else mask
        )


def _check_sizes(source: Grid, fwhm: float | None, voxel_size: float | None) -> None:
    if fwhm and fwhm > MAX_WIDTH_MM * source.spacing.min() * 10:
        raise InputError(f"--fwhm {fwhm:g} spans over a thousand voxels: the scans have {source}.")
    finest = source.spacing.min()
    if voxel_size is not None and not finest / _SIZE_TOLERANCE <= voxel_size <= MAX_WIDTH_MM:
        raise InputError(
            f"--voxel-size must be from {finest:.4g} to {MAX_WIDTH_MM:g} mm, not {voxel_size:g}: "
            f"the scans have {source}, and smaller voxels would add nothing."
        )


def _compute_size_ratio(axis_length: int, spacing: float, voxel_size: float | None) -> float:
    """Return the source voxels per output voxel; 1 for a single slice or a coarser axis."""
    if not voxel_size or axis_length == 1:
        return 1.0
    ratio = max(1.0, voxel_size / spacing)
    return round(ratio) if abs(ratio / round(ratio) - 1) < _SIZE_TOLERANCE - 1 else ratio


def _build_box_weights(axis_length: int, ratio: float, descending: bool) -> tuple[Array, float]:
    """Return the (new, old) averaging weights, and the first new centre as an old index.

    Boxes start at the lowest world coordinate, so they do not depend on the storage order.
    """
    count = math.ceil(axis_length / ratio - 1e-6)
    edges = ratio * np.arange(count + 1) + (axis_length - ratio * count if descending else 0)
    starts = np.arange(axis_length)
    overlap = np.minimum(edges[1:, None], starts + 1) - np.maximum(edges[:-1, None], starts)
    overlap[overlap < 1e-6] = 0
    return overlap / overlap.sum(axis=1, keepdims=True), edges[0] + (ratio - 1) / 2


class _BandedMatrix:
    """A (new, old) matrix whose non-zero weights form one run per row, in increasing order."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = np.asfortranarray(matrix, np.float32)
        self._runs = [_find_bounding_slice(row != 0) for row in self.matrix]

    def find_affected_rows(self, old: slice) -> slice:
        """Return the rows that have a non-zero weight in the columns `old`."""
        return _find_bounding_slice(self.matrix[:, old].any(axis=1))

    def iterate_tiles(
        self, new: slice, old: slice, size: int
    ) -> Iterator[tuple[slice, slice, Array]]:
        """Yield the block [new, old] as dense tiles of `size` rows, with their positions."""
        block, runs = self.matrix[new, old], self._runs[new]
        for start in range(0, len(block), size):
            rows = slice(start, start + size)
            columns = slice(max(runs[start].start - old.start, 0), runs[rows][-1].stop - old.start)
            yield rows, columns, block[rows, columns]


def _multiply_along_axes(bands: list[_BandedMatrix], volume: Array) -> Array:
    """Multiply `volume` by `bands` along x, y and z, within its non-zero bounding box."""
    shape = tuple(len(band.matrix) for band in bands)
    can_overwrite = volume.shape == shape and volume.flags.writeable and volume.flags.f_contiguous
    result = volume if can_overwrite else np.zeros(shape, np.float32, order="F")
    nonzero_mask = volume != 0
    plane = nonzero_mask.any(axis=2)
    if not plane.any():
        return result
    old = tuple(
        map(
            _find_bounding_slice,
            (plane.any(axis=1), plane.any(axis=0), nonzero_mask.any(axis=(0, 1))),
        )
    )
    new = tuple(map(_BandedMatrix.find_affected_rows, bands, old, strict=True))
    along_x, along_y, along_z = (
        list(tiles)
        for tiles in map(_BandedMatrix.iterate_tiles, bands, new, old, _TILE_ROWS, strict=True)
    )
    block, box = volume[old].T, result[new].T  # z, y, x
    slices = block.copy().reshape(len(block), -1)
    for (
        output_slices,
        input_slices,
        weights,
    ) in along_z:  # A slab at a time, so that it stays in cache.
        slab = (weights @ slices[input_slices]).reshape(-1, block.shape[2])
        lines = np.empty((len(weights), block.shape[1], box.shape[2]), np.float32)
        for rows, columns, tile in along_x:
            np.matmul(slab[:, columns], tile.T, out=lines.reshape(len(slab), -1)[:, rows])
        for rows, columns, tile in along_y:
            np.matmul(tile, lines[:, columns], out=box[output_slices, rows])
    return result


def _find_bounding_slice(mask: ArrayLike) -> slice:
    indices = np.flatnonzero(mask)
    return slice(int(indices[0]), int(indices[-1]) + 1)


def resample_nearest(volume: Array, grid: Grid, target: Grid) -> Array:
    """Sample `volume`, on `grid`, at the voxel centres of `target`; 0 outside the volume."""
    # A centre often lies exactly between two voxels. A small shift in world coordinates breaks
    # the tie in the same way for every storage order.
    shifted_affine = target.affine.astype(float)
    shifted_affine[:3, 3] += 1e-3 * grid.spacing.min()
    to_source = np.linalg.solve(grid.affine, shifted_affine)
    return scipy.ndimage.affine_transform(
        volume, to_source, 0, target.shape, order=0, mode="grid-constant"
    )
