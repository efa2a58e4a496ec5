"""Storage of scans before the mask is known, in little more memory than the final matrix.

The automatic mask needs every scan, and reading them twice would double the cost of loading. So a
sample predicts the mask, and each scan is stored at the predicted voxels, with its other non-zero
values if those are few. A scan is read again only if that misses part of the true mask. The
prediction affects time and memory, never a value.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import scipy

from neurodr.arrays import Array
from neurodr.io.masking import choose_automatic_rule, compute_automatic_mask
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.scan_statistics import ScanValues, VoxelStatistics

_PILOT_SCANS = 8
_FOCAL_PILOT_SCANS = 100
_WIDTH_FACTOR = 1.2  # the reserved width of a row, over the predicted size of the mask
_MIN_NEIGHBOUR_FRACTION = 0.25
_MAX_EXTRA_FRACTION = 0.05  # of the mask; an extra voxel takes the memory of two values


@dataclass(frozen=True, eq=False)
class PredictedMask:
    """The voxels to store for every scan, and the memory to reserve."""

    voxels: Array  # flat indices
    width: int  # values to reserve for each row
    max_extras: int  # other non-zero voxels that may be stored for one scan

    @classmethod
    def from_columns(cls, columns: Array) -> PredictedMask:
        return cls(columns, len(columns), 0)


ScanSampler = Callable[[int], Iterable[ScanValues]]  # reads a number of scans
RowReader = Callable[[list[int]], Iterable[Array]]  # reads scans by index, as matrix rows


def predict_mask(
    sample_scans: ScanSampler, shape: tuple[int, ...], settings: Preprocessing
) -> PredictedMask:
    """Predict the automatic mask on a grid of this `shape` from a sample of scans."""
    size = math.prod(shape)
    pilot, strength = VoxelStatistics(size, _PILOT_SCANS), np.zeros(size, np.float32)
    nonzero_count = 0
    for scan in sample_scans(_PILOT_SCANS):
        pilot.add_scan(scan)
        nonzero_count += int(np.count_nonzero(scan.values))
        strength += np.abs(scan.values) / np.float32(scan.summary.intensity or 1)
    # A few large lesions may not be detected as such, but their indices and values still take
    # less memory than dense rows.
    is_sparse = 2 * nonzero_count < len(pilot.summaries) * np.count_nonzero(strength)
    if is_sparse or pilot.detect_lesions():
        # A few lesions do not predict where the others lie, but each is small enough to store.
        return PredictedMask(np.empty(0, np.intp), 0, int(np.count_nonzero(pilot.signal_counts)))
    rule = choose_automatic_rule(pilot, False, Preprocessing(min_mean=settings.min_mean), True)
    mask = compute_automatic_mask(pilot, rule, shape)
    # In a small sample, isolated background voxels exceed the signal threshold by chance.
    has_neighbours = _compute_local_mean(mask, shape) > _MIN_NEIGHBOUR_FRACTION
    voxel_count = int(np.count_nonzero(mask & has_neighbours))
    width = int(_WIDTH_FACTOR * voxel_count)
    voxels = np.flatnonzero(strength > 0)
    if len(voxels) > width:
        # Enclosed voxels, such as the ventricles', are in the mask however low their values.
        scores = strength + 3 * _compute_local_mean(strength, shape) + _PILOT_SCANS * mask
        voxels = np.sort(voxels[np.argpartition(-scores[voxels], width)[:width]])
    return PredictedMask(voxels, width, int(_MAX_EXTRA_FRACTION * voxel_count))


def _compute_local_mean(flat_values: Array, shape: tuple[int, ...]) -> Array:
    return scipy.ndimage.uniform_filter(flat_values.reshape(shape[::-1]), 3, np.float32).ravel()


def estimate_voxel_count(sample_scans: ScanSampler, shape: tuple[int, ...]) -> int:
    """Estimate the size of the automatic mask. Lesion maps need a larger sample."""
    for count in _PILOT_SCANS, _FOCAL_PILOT_SCANS:
        pilot = VoxelStatistics(math.prod(shape), count)
        for scan in sample_scans(count):
            pilot.add_scan(scan)
        if not (is_focal := pilot.detect_lesions()):
            break
    rule = choose_automatic_rule(pilot, is_focal, Preprocessing(), is_volume=True)
    return int(np.count_nonzero(compute_automatic_mask(pilot, rule, shape)))


class RowBuffer:
    """The values of the requested `scans`, in the buffer that becomes the matrix."""

    def __init__(self, scans: Array, predicted: PredictedMask, size: int) -> None:
        self._rows = {scan: row for row, scan in enumerate(scans.tolist())}
        self._voxels, self._max_extras = predicted.voxels, predicted.max_extras
        self._unstored_mask = np.ones(size, bool)
        self._unstored_mask[self._voxels] = False
        self._buffer = np.empty(len(scans) * predicted.width, np.float32)
        self._extras: dict[int, tuple[Array, Array]] = {}

    def store_scan(self, scan: int, values: Array) -> None:
        """Store the flat `values` of `scan`, if it was requested. This is thread-safe."""
        if scan not in self._rows:
            return
        values.take(
            self._voxels, out=self._get_stored_row(scan), mode="wrap"
        )  # "raise" would buffer.
        self._extras.pop(scan, None)  # From an earlier pass.
        if self._max_extras:
            extra_mask = values != 0
            extra_mask &= self._unstored_mask
            if np.count_nonzero(extra_mask) <= self._max_extras:
                indices = np.flatnonzero(extra_mask)
                self._extras[scan] = indices.astype(np.int32), values[indices]

    def build_matrix(self, scans: list[int], columns: Array, read_rows: RowReader) -> Array:
        """Convert the buffer into the matrix of `scans` at the flat voxels `columns`.

        `read_rows` supplies the scans that were not stored completely. The buffer is consumed.
        """
        shape = len(scans), len(columns)
        is_covered = not self._unstored_mask[columns].any()
        stored_scans = {scan for scan in scans if is_covered or scan in self._extras}
        if shape[0] * shape[1] <= len(self._buffer):
            self._reorder_rows(scans, columns, stored_scans)
            self._buffer.resize(shape, refcheck=False)  # No view of it is alive.
            matrix = self._buffer
        else:
            if len(self._voxels):  # The buffer is too small: free it, and read again.
                stored_scans, self._buffer = set(), np.empty(0, np.float32)
            matrix = np.empty(shape, np.float32)
            self._unpack_rows(
                ((s, matrix[row]) for row, s in enumerate(scans) if s in stored_scans), columns
            )
        missing_rows = {scan: row for row, scan in enumerate(scans) if scan not in stored_scans}
        if missing_rows:
            for row, values in zip(missing_rows.values(), read_rows([*missing_rows]), strict=True):
                matrix[row] = values
        return matrix

    def _get_stored_row(self, scan: int) -> Array:
        start = self._rows[scan] * len(self._voxels)
        return self._buffer[start : start + len(self._voxels)]

    def _reorder_rows(self, scans: list[int], columns: Array, stored_scans: set[int]) -> None:
        """Move each row to its final position, in an order that overwrites nothing unread."""
        if len(scans) == len(self._rows) and np.array_equal(columns, self._voxels):
            return
        for row, scan in enumerate(scans):  # Remove the rows of excluded scans.
            if self._rows[scan] != row:
                values = self._get_stored_row(scan)
                self._rows[scan] = row
                self._get_stored_row(scan)[:] = values
        matrix = self._buffer[: len(scans) * len(columns)].reshape(len(scans), len(columns))
        targets = [(scan, matrix[row]) for row, scan in enumerate(scans) if scan in stored_scans]
        self._unpack_rows(targets if len(columns) <= len(self._voxels) else targets[::-1], columns)

    def _unpack_rows(self, targets: Iterable[tuple[int, Array]], columns: Array) -> None:
        """Write each scan's values at `columns` into its target row."""
        size, stored_count = len(self._unstored_mask), len(self._voxels)
        source_by_voxel = np.full(size, stored_count, np.int32)  # the index of a padding zero
        source_by_voxel[self._voxels] = np.arange(stored_count)
        sources = source_by_voxel[columns].astype(np.intp)
        column_by_voxel = np.full(size, -1, np.int32)
        column_by_voxel[columns] = np.arange(len(columns))
        padded = np.zeros(stored_count + 1, np.float32)
        for scan, target in targets:
            padded[:-1] = self._get_stored_row(scan)
            padded.take(sources, out=target, mode="wrap")
            if scan in self._extras:
                indices, values = self._extras.pop(scan)
                indices = column_by_voxel[indices]
                target[indices[indices >= 0]] = values[indices >= 0]
