"""Statistics by scan and by voxel, accumulated in one pass over volumes or surfaces."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from isal import isal_zlib

from neurodr.arrays import Array
from neurodr.spaces.lesions import SIGNAL_FRACTION, estimate_intensity, has_sparse_signal

_MIN_NONZERO_PROBES = 200


@dataclass(frozen=True, eq=False)
class ScanSummary:
    """The statistics that are retained for one scan."""

    digest: str
    intensity: float  # the magnitude of its high values; 0 if it is empty
    signal_count: int  # voxels above a tenth of `intensity`
    is_signed: bool  # whether it has signal of both signs
    packed_nonfinite_mask: bytes | None

    def unpack_nonfinite_mask(self, size: int) -> Array:
        """Return the (size,) mask of the scan's NaN and infinite values."""
        if self.packed_nonfinite_mask is None:
            return np.zeros(size, bool)
        return decompress_mask(self.packed_nonfinite_mask, size)


@dataclass(frozen=True, eq=False)
class ScanValues:
    """One flattened scan."""

    values: Array  # zero at `nonfinite_mask`; those zeros must not reach the matrix
    signal_mask: Array
    nonfinite_mask: Array | None
    summary: ScanSummary


def summarize_scan(
    values: Array,
    probe_indices: Array | None = None,
    digest: str | None = None,
    is_finite: bool = False,
    is_nonnegative: bool = False,
) -> ScanValues:
    """Compute the signal mask and the summary of the flat float32 scan `values`.

    The intensity is estimated at `probe_indices` if enough of them are non-zero. `digest`,
    `is_finite` and `is_nonnegative` pass on results that the caller already has.
    """
    digest = digest or compute_content_digest(values)
    nonfinite_mask = packed_mask = None
    if not is_finite and not np.isfinite(values).all():
        nonfinite_mask = ~np.isfinite(values)
        values = np.where(nonfinite_mask, np.float32(0), values)
        packed_mask = compress_mask(nonfinite_mask)
    sample = values if probe_indices is None else values[probe_indices]
    if sample is not values and np.count_nonzero(sample) < _MIN_NONZERO_PROBES:
        sample = values
    intensity = estimate_intensity(sample)
    threshold = np.float32(SIGNAL_FRACTION * intensity)
    signal_mask, is_signed = values > threshold, False
    if not is_nonnegative and values.min() < -threshold:
        negative_mask = values < -threshold
        counts = np.count_nonzero(signal_mask), np.count_nonzero(negative_mask)
        signal_mask |= negative_mask
        is_signed = bool(min(counts) > SIGNAL_FRACTION * max(counts))
    signal_count = int(np.count_nonzero(signal_mask))
    summary = ScanSummary(digest, intensity, signal_count, is_signed, packed_mask)
    return ScanValues(values, signal_mask, nonfinite_mask, summary)


def compress_mask(mask: Array) -> bytes:
    """Compress the flat boolean `mask`."""
    return isal_zlib.compress(np.packbits(mask).tobytes())


def decompress_mask(content: bytes, size: int) -> Array:
    """Restore the (size,) mask from the `content` that `compress_mask` returned."""
    bits = np.frombuffer(isal_zlib.decompress(content), np.uint8)
    return np.unpackbits(bits, count=size).view(bool)


def compute_content_digest(values: Array) -> str:
    """Hash the checksums of 16 parts of `values`; hashing every byte would double reading time."""
    values, (size, remainder) = np.ascontiguousarray(values), divmod(len(values), 16)
    ends = [part * size + min(part, remainder) for part in range(17)]  # as np.array_split
    checksums = [isal_zlib.crc32(values[start:stop]) for start, stop in pairwise(ends)]
    return hashlib.sha256(np.array(checksums, "<u4").tobytes()).hexdigest()[:32]


def find_duplicates(digests: Sequence[str], is_comparable: Sequence[object] | Array) -> Array:
    """Return the (N,) index of the first scan with each of `digests`.

    A scan for which `is_comparable` is false, such as an empty lesion map, matches only itself.
    """
    first_indices: dict[str, int] = {}
    return np.array(
        [
            first_indices.setdefault(digest, index) if is_comparable[index] else index
            for index, digest in enumerate(digests)
        ]
    )


class VoxelStatistics:
    """Each scan's summary, and totals by flat voxel. Counts do not depend on the scans' order."""

    def __init__(self, size: int, max_scans: int = 2**31) -> None:
        self.summaries: list[ScanSummary] = []
        # Addition is limited by memory bandwidth, so the counts use the narrowest type.
        self.signal_counts = np.zeros(size, np.min_scalar_type(max_scans))
        self.nonfinite_counts = np.zeros_like(self.signal_counts)
        self._unused_signal_counts = np.zeros_like(self.signal_counts)
        self._sums, self._summed_count = np.zeros(size, np.float32), 0

    def add_scan(self, scan: ScanValues, in_overlap: bool = True, in_mean: bool = True) -> None:
        """Accumulate `scan`; the flags say whether it enters the overlap map and the mean."""
        self.summaries.append(scan.summary)
        self.signal_counts += scan.signal_mask.view(np.uint8)
        if scan.nonfinite_mask is not None:
            self.nonfinite_counts += scan.nonfinite_mask.view(np.uint8)
        if not in_overlap:
            self._unused_signal_counts += scan.signal_mask.view(np.uint8)
        if in_mean:
            with np.errstate(over="ignore"):
                self._sums += scan.values
            self._summed_count += 1

    def compute_overlap(self) -> Array:
        """Count the scans with signal at each voxel, among those added with `in_overlap`."""
        return self.signal_counts - self._unused_signal_counts

    def compute_mean(self) -> Array:
        """Compute the mean of each voxel's finite values."""
        finite_counts = self._summed_count - self.nonfinite_counts.astype(np.float32)
        return self._sums / np.maximum(finite_counts, 1)

    def detect_lesions(self) -> bool:
        """Return whether the scans added so far are lesion maps."""
        counts_by_scan = np.array([summary.signal_count for summary in self.summaries])
        return has_sparse_signal(counts_by_scan, self.signal_counts)

    def count_nonfinite(self, mask: Array) -> Array:
        """Return the (N,) number of non-finite voxels of each scan within the flat `mask`."""
        if not self.nonfinite_counts[mask].any():
            return np.zeros(len(self.summaries), int)
        masks = (summary.unpack_nonfinite_mask(len(mask)) for summary in self.summaries)
        return np.array([np.count_nonzero(nonfinite_mask & mask) for nonfinite_mask in masks])
