"""Reading of validated volume files into one masked float32 matrix."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from nibabel.orientations import apply_orientation, io_orientation

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.masking import (
    MaskRule,
    MaskSelection,
    choose_automatic_rule,
    compute_automatic_mask,
    record_steps,
    refine_mask,
)
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.scan_matrix import ScanMatrix, ScanMetadata
from neurodr.io.scan_statistics import (
    ScanValues,
    VoxelStatistics,
    compute_content_digest,
    summarize_scan,
)
from neurodr.io.volumes.headers import VolumeSource
from neurodr.io.volumes.mask import read_mask
from neurodr.io.volumes.resample import VolumeFilter
from neurodr.io.volumes.row_buffer import (
    PredictedMask,
    RowBuffer,
    estimate_voxel_count,
    predict_mask,
)
from neurodr.messages import Message
from neurodr.progress import track_progress
from neurodr.spaces.volume import Grid, VolumeSpace, build_nifti_image, make_flat_index_volume

ScanCallback = Callable[[int, Array], None]  # gets a scan's index and values, on its reader thread

_PROBE_COUNT = 4096
_MAX_INTENSITY_RATIO = 3.0  # to the median scan's; a brighter scan would distort the mean


@dataclass(frozen=True)
class _RawSummary:
    """Statistics of a volume before filtering."""

    total: float  # the sum of its finite values, after any rescaling of a binary mask
    peak: float  # before that rescaling
    is_rescaled: bool
    has_nonfinite: bool


class VolumePreprocessor:
    """Transforms each volume of `source` to the grid of the analysis."""

    def __init__(self, source: VolumeSource, volume_filter: VolumeFilter, is_binary: bool) -> None:
        self.source, self.filter = source, volume_filter
        self.is_binary = is_binary  # whether a mask of 0 and 255, or the like, is read as 0 and 1
        self._probe_indices = _choose_probe_indices(volume_filter.grid)

    def __call__(self, volume: Array) -> tuple[ScanValues, _RawSummary]:
        volume = np.asfortranarray(volume)
        total, finite_mask = _compute_sum(volume), None
        if not np.isfinite(total):
            finite_mask = np.isfinite(volume)
            total = float(volume.sum(dtype=float, where=finite_mask))
        peak, is_nonnegative = _find_peak(volume)
        if is_rescaled := self.is_binary and peak > 1 and _is_mask(volume, peak):
            volume, total = volume / np.float32(peak), total / peak
        digest = compute_content_digest(volume.ravel(order="F"))
        values = self.filter(volume, finite_mask).ravel(order="F")
        is_finite = finite_mask is None
        scan = summarize_scan(values, self._probe_indices, digest, is_finite, is_nonnegative)
        return scan, _RawSummary(total, peak, is_rescaled, not is_finite)

    def sample_scans(self, count: int) -> Iterator[ScanValues]:
        """Read up to `count` scans. Damaged files are skipped; the full pass reports them all."""
        indices = self.source.sample_indices(count)
        with suppress(InputError):
            yield from self.source.map_volumes(lambda _, volume: self(volume)[0], indices)


class VolumeMasker:
    """Converts the volumes of `source` to rows, as `settings` or a `model_space` specifies."""

    def __init__(
        self, source: VolumeSource, settings: Preprocessing, model_space: VolumeSpace | None = None
    ) -> None:
        widths = model_space or settings
        self.source = source
        self.filter = VolumeFilter(source.grid, widths.fwhm, widths.voxel_size)
        is_binary = model_space.binary if model_space else True
        self.preprocessor = VolumePreprocessor(source, self.filter, is_binary)
        self.mask = model_space.mask if model_space else None
        self._settings, self._model_space, self._notes = settings, model_space, list(source.notes)
        self._flat_indices = np.empty(0, np.intp)  # of the columns, set by `fit`
        if settings.masks and not model_space:
            self.mask, notes = read_mask(settings.masks[0], self.filter)
            self._notes += notes

    @property
    def n_scans(self) -> int:
        return len(self.source)

    def estimate_column_count(self) -> int:
        """Return the size of the mask: exact if it is given, otherwise estimated from a sample."""
        if self.mask is None:
            return estimate_voxel_count(self.preprocessor.sample_scans, self.filter.grid.shape)
        return int(self.mask.sum())

    def read(self, keep: Array) -> ScanMatrix:
        """Read the scans in the (N,) mask `keep`. All N scans determine the automatic mask."""
        grid = self.filter.grid
        if self.mask is None:
            predicted = predict_mask(self.preprocessor.sample_scans, grid.shape, self._settings)
        else:
            predicted = PredictedMask.from_columns(compute_flat_indices(self.mask))
        buffer = RowBuffer(np.flatnonzero(keep), predicted, grid.size)
        metadata = self.fit(keep, buffer.store_scan)
        scans = metadata.select_usable_scans(keep)
        matrix = buffer.build_matrix(scans, self._flat_indices, self.read_rows)
        return metadata.attach_matrix(scans, matrix)

    def read_rows(self, scans: list[int]) -> Iterator[Array]:
        """Read the `scans` again as masked rows. `fit` must have been called."""
        rows = self.source.map_volumes(
            lambda _, volume: self.preprocessor(volume)[0].values[self._flat_indices], scans
        )
        return track_progress(rows, "Masking images", len(scans))

    def fit(self, keep: Array | None = None, callback: ScanCallback | None = None) -> ScanMetadata:
        """Read every scan, pass it to `callback`, and determine the mask.

        Only the scans in the (N,) mask `keep` count towards `--min-overlap`.
        """
        statistics, raw_summaries, is_focal = self._collect_statistics(callback, keep)
        notes = self._notes + self._describe_preprocessing(raw_summaries)
        if space := self._model_space:
            rule, nonfinite_counts = None, statistics.count_nonfinite(space.mask.ravel(order="F"))
        else:
            rule, (mask, nonfinite_counts, mask_notes) = self._select_mask(statistics, is_focal)
            space = self._build_space(mask, is_focal)
            notes += [Message.info(f"The analysis is on a grid of {space.grid}."), *mask_notes]
        self._flat_indices = compute_flat_indices(space.mask)
        mean = statistics.compute_mean().reshape(space.mask.shape, order="F")
        voxel_millilitres = abs(np.linalg.det(self.filter.source.affine)) / 1000
        steps = record_steps(space, rule)
        return replace(
            ScanMetadata.from_statistics(statistics, space, nonfinite_counts, notes, steps),
            mean_image=build_nifti_image(mean, space.affine, space.xform_code),
            totals=voxel_millilitres * np.array([summary.total for summary in raw_summaries]),
        )

    def _collect_statistics(
        self, callback: ScanCallback | None, keep: Array | None
    ) -> tuple[VoxelStatistics, list[_RawSummary], bool]:
        """Read all scans, and return their statistics and whether they are lesion maps.

        A second pass is made only if the first rescaled a scan wrongly, or averaged in an outlier.
        """
        statistics, raw_summaries = self._read_all(callback, keep)
        if self._model_space:
            return statistics, raw_summaries, self._model_space.focal
        intensities = np.array([summary.intensity for summary in statistics.summaries])
        if not intensities.any():
            return statistics, raw_summaries, False
        is_focal = statistics.detect_lesions()
        peaks = [raw.peak for raw in raw_summaries if raw.is_rescaled or raw.peak == 1]
        # Whole-brain maps that each have a different single value are measurements, not masks.
        is_binary = 2 * len(peaks) >= np.count_nonzero(intensities) and (
            is_focal or len({1, *peaks}) <= 2
        )
        self.preprocessor.is_binary = bool(is_binary)
        max_intensity = _MAX_INTENSITY_RATIO * np.quantile(
            intensities[intensities > 0], 0.5, method="lower"
        )
        outliers = set() if is_focal else set(np.flatnonzero(intensities > max_intensity).tolist())
        if outliers or (not is_binary and any(raw.is_rescaled for raw in raw_summaries)):
            statistics, raw_summaries = self._read_all(callback, keep, outliers)
        return statistics, raw_summaries, is_focal

    def _read_all(
        self, callback: ScanCallback | None, keep: Array | None, outliers: Collection[int] = ()
    ) -> tuple[VoxelStatistics, list[_RawSummary]]:
        """Make one pass over the scans. Those in `outliers` do not enter the mean."""

        def preprocess_volume(scan: int, volume: Array) -> tuple[ScanValues, _RawSummary]:
            result = self.preprocessor(volume)
            if callback:
                callback(scan, result[0].values)
            return result

        statistics, raw_summaries = VoxelStatistics(self.filter.grid.size, self.n_scans), []
        results = self.source.map_volumes(preprocess_volume, range(self.n_scans))
        results = track_progress(results, "Reading images", self.n_scans)
        for scan, (values, raw_summary) in enumerate(results):
            statistics.add_scan(values, keep is None or keep[scan], scan not in outliers)
            raw_summaries.append(raw_summary)
        return statistics, raw_summaries

    def _select_mask(
        self, statistics: VoxelStatistics, is_focal: bool
    ) -> tuple[MaskRule, MaskSelection]:
        settings = self._settings
        if self.mask is None:
            rule = choose_automatic_rule(statistics, is_focal, settings, is_volume=True)
            mask = compute_automatic_mask(statistics, rule, self.filter.grid.shape)
        else:
            rule = MaskRule(
                has_user_mask=True, min_mean=settings.min_mean, min_overlap=settings.min_overlap
            )
            mask = self.mask.ravel(order="F")
        return rule, refine_mask(mask, statistics, rule, "voxels")

    def _build_space(self, flat_mask: Array, is_focal: bool) -> VolumeSpace:
        grid, source_grid = self.filter.grid, self.filter.source
        return VolumeSpace(
            np.ascontiguousarray(flat_mask.reshape(grid.shape, order="F")),
            grid.affine,
            source_grid.shape,
            source_grid.affine,
            self.filter.fwhm,
            self.filter.voxel_size,
            self.source.xform_code,
            is_focal,
            self.preprocessor.is_binary,
        )

    def _describe_preprocessing(self, raw_summaries: list[_RawSummary]) -> list[str]:
        notes: list[str] = []
        if fwhm := self.filter.fwhm:
            notes.append(Message.info(f"Images were smoothed with a {fwhm:g} mm FWHM Gaussian."))
        if self.filter.resamples:
            grids = f"from {self.filter.source} to {self.filter.grid}"
            notes.append(Message.info(f"Images were averaged {grids}."))
        if notes and (count := sum(raw.has_nonfinite for raw in raw_summaries)):
            notes.append(f"Scans whose NaN or infinite values these averages skip: {count:,}.")
        if count := sum(raw.is_rescaled for raw in raw_summaries):
            notes.append(f"Binary masks in other units, such as 0/255, read as 0/1: {count:,}.")
        return notes


def compute_flat_indices(mask: Array) -> Array:
    """Return the index in a flattened volume of each column of a matrix with this 3-D `mask`."""
    return make_flat_index_volume(mask.shape)[mask].astype(np.intp)


def _choose_probe_indices(grid: Grid) -> Array:
    """Choose flat voxels that cover `grid` evenly, at the same locations in any storage order."""
    indices = apply_orientation(make_flat_index_volume(grid.shape), io_orientation(grid.affine))
    if grid.size <= _PROBE_COUNT:
        return indices.ravel()
    # Multiples of irrational steps are equidistributed, and never alias with the axis lengths.
    fractions = np.outer(np.sqrt([2, 3, 5]), np.arange(_PROBE_COUNT)) % 1
    return indices[tuple((fractions * np.array(indices.shape)[:, None]).astype(int))]


def _compute_sum(volume: Array) -> float:
    """Sum `volume`, in float32 along its first axis. Any non-finite value propagates."""
    lines = volume.reshape(len(volume), -1, order="F")
    with np.errstate(over="ignore", invalid="ignore"):
        return float((np.ones(len(lines), np.float32) @ lines).sum(dtype=float))


def _find_peak(volume: Array) -> tuple[float, bool]:
    """Return the maximum of `volume`, and whether all values are known to be non-negative."""
    # As unsigned integers, floats sort in the order: positive, infinite, NaN, negative.
    last = volume.view(np.uint32).max().view(np.float32)
    return (float(last), True) if last > 0 else (float(np.fmax.reduce(volume, axis=None)), False)


def _is_mask(volume: Array, peak: float) -> bool:
    """Return whether `peak` is an integer, and the only non-zero value in `volume`."""
    return peak.is_integer() and not ((volume != peak) & (np.abs(volume) > 0)).any()
