"""Summaries that identify the training scans and their units, but cannot reconstruct them."""

import hashlib
import re
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from neurodr.arrays import Array, Arrays
from neurodr.cohort.cohort import Cohort
from neurodr.formatting import format_truncated_list
from neurodr.io.scan_statistics import compute_content_digest
from neurodr.io.similarity import (
    SKETCH_SIZE,
    CountSketch,
    find_near_duplicates,
    generate_fixed_bytes,
    subsample_evenly,
    whiten_sketches,
)
from neurodr.spaces.stacked import get_measure_spaces

_FORMAT_1_SKETCH_SIZE = 32
_MIN_COHORT_SIZE = 10  # for a median over scans to describe a cohort rather than a patient
_MAX_COMPARED_SCANS = 2000
_MAX_MEDIAN_RANK = 0.1
_UNIT_RATIO = 2.0
_PATIENT_RATIO_LIMITS = 5.0, 100.0


@dataclass(frozen=True)
class Fingerprints:
    """Hashes, intensity levels and random projections of n scans."""

    ids: Array  # (n,) hashes
    levels: Array  # (n,) the mean absolute non-zero value
    sketches: Array  # (n, k) random projections
    digests: Array | None = None  # (n,) of the values; None in format 1
    projection: CountSketch | None = None  # None in format 1, whose sketches are plain sums
    ranges: Array | None = None  # (m, 3) the minimum, median and maximum level of each measure
    measures: tuple[str, ...] = ()  # not stored: it comes from the new cohort's space
    focal: bool = False  # likewise

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Fingerprints:
        """Fit a projection to `cohort`, and compute its fingerprints."""
        projection = CountSketch.fit(cohort.matrix, cohort.rows, cohort.space.focal)
        return cls._from_projection(projection, cohort)

    def project_cohort(self, cohort: Cohort) -> Fingerprints:
        """Compute the fingerprints of `cohort` with the stored projection."""
        return self._from_projection(self.projection, cohort)

    @classmethod
    def _from_projection(cls, projection: CountSketch | None, cohort: Cohort) -> Fingerprints:
        matrix, rows = cohort.matrix, cohort.rows
        if projection:
            # With as many sums as columns, a table's rows could be solved for.
            size = min(SKETCH_SIZE, max(1, matrix.shape[1] // 2))
            sketches = projection.transform(matrix, rows, size)
        else:
            sketches = _format_1_sketches(matrix, rows)
        levels = np.array([_compute_level(matrix[row]) for row in rows])
        by_measure = _compute_measure_levels(cohort) or {"": levels}
        return cls(
            np.array([_hash_id(scan_id) for scan_id in cohort.ids]),
            levels,
            sketches,
            np.array([compute_content_digest(matrix[row]) for row in rows]),
            projection,
            np.array([_compute_range(values) for values in by_measure.values()]),
            tuple(by_measure),
            cohort.space.focal,
        )

    def to_arrays(self) -> Arrays:
        arrays = {"ids": self.ids, "levels": self.levels, "sketches": self.sketches}
        if self.projection and self.digests is not None and self.ranges is not None:
            arrays |= {
                "digests": self.digests,
                "ranges": self.ranges,
                "means": self.projection.means,
                "scales": self.projection.scales,
            }
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Fingerprints:
        """Restore `to_arrays`. Format 1's sketches cannot be converted without the scans."""
        format_1 = cls(arrays["ids"], arrays["levels"], arrays["sketches"])
        if "digests" not in arrays:
            return format_1
        projection = CountSketch(arrays["means"], arrays["scales"])
        return replace(
            format_1, digests=arrays["digests"], projection=projection, ranges=arrays["ranges"]
        )

    def match_scans(self, new: Fingerprints) -> Array:
        """Return the (n,) mask of non-empty `new` scans that equal a training scan."""
        if self.digests is not None and new.digests is not None:
            return np.isin(new.digests, self.digests) & (new.levels > 0)
        distance, _ = KDTree(self.sketches).query(new.sketches)
        return (distance <= 1e-4 * np.linalg.norm(self.sketches.std(axis=0))) & (new.levels > 0)

    def match_subjects(self, new: Fingerprints) -> Array:
        """Return the (n,) mask of `new` scans of training subjects, by similarity or by ID."""
        training_count = len(self.ids)
        later, earlier = find_near_duplicates(
            np.vstack([self.sketches, new.sketches]), new.focal, training_count
        ).T
        matches = np.isin(new.ids, self.ids) & (not self._has_id_collisions(new))
        matches[later[earlier < training_count] - training_count] = True
        return matches

    def _has_id_collisions(self, new: Fingerprints) -> bool:
        """Return whether `new` reuses training IDs, such as sub-001, for other subjects.

        If the IDs denote the same subjects, the median new scan has its own ID among its most
        similar training scans. A shared site or diagnosis does not raise the rank that far.
        """
        shared, *indices = np.intersect1d(self.ids, new.ids, return_indices=True)
        if len(shared) < _MIN_COHORT_SIZE:
            return False
        sketches = [
            fingerprints.sketches[subsample_evenly(rows, _MAX_COMPARED_SCANS)]
            for fingerprints, rows in zip((self, new), indices, strict=True)
        ]
        # Centring each cohort separately removes a change of scanner.
        centred = np.vstack([block - block.mean(axis=0) for block in sketches])
        training_vectors, new_vectors = np.split(whiten_sketches(centred), 2)
        cosines = new_vectors @ training_vectors.T
        ranks = (cosines > cosines.diagonal()[:, None]).mean(axis=1)
        return bool(np.median(ranks) > _MAX_MEDIAN_RANK)

    def compute_intensity_ratio(self, new: Fingerprints) -> float:
        """Return the median level of `new` over that of training; 1 inside the training range."""
        training, levels = self.levels[self.levels > 0], new.levels[new.levels > 0]
        if not len(training) or not len(levels):
            return 1.0
        median = np.median(levels)
        return 1.0 if training.min() <= median <= training.max() else median / np.median(training)

    def find_out_of_range_measures(
        self, new: Fingerprints, tolerance: Array | float = _UNIT_RATIO
    ) -> dict[str, float]:
        """Find the measures whose median in `new` is `tolerance` times beyond the training range.

        Returns the ratio of the new median to the training median, by measure or table column.
        """
        if self.ranges is None or new.ranges is None:
            return {}
        (minima, medians, maxima), new_medians = self.ranges.T, new.ranges[:, 1]
        outside = (new_medians < minima / tolerance) | (new_medians > maxima * tolerance)
        return {new.measures[k]: new_medians[k] / medians[k] for k in np.flatnonzero(outside)}

    def describe_unit_mismatch(self, new: Fingerprints) -> str | None:
        """Return an error message if `new`, or one of its measures, seems to be in other units.

        A patient's lesion load or ventricles can be many times the training maximum. With few
        scans, the tolerance is therefore three times the training range, on a logarithmic scale.
        """
        has_few_scans = len(new.ids) < _MIN_COHORT_SIZE
        if self.ranges is None or len(new.measures) == 1:
            tolerance = _UNIT_RATIO
            if has_few_scans and len(levels := self.levels[self.levels > 0]):
                width = levels.max() / levels.min()
                tolerance = np.clip(width**3, _UNIT_RATIO, _PATIENT_RATIO_LIMITS[1])
            ratio = self.compute_intensity_ratio(new)
            ratios = {} if 1 / tolerance < ratio < tolerance else {"": ratio}
        else:
            widths = self.ranges[:, 2] / self.ranges[:, 0]
            ratios = self.find_out_of_range_measures(
                new, np.clip(widths**3, *_PATIENT_RATIO_LIMITS) if has_few_scans else _UNIT_RATIO
            )
        if not ratios:
            return None
        return (
            f"These scans seem to be in other units: {format_ratios(ratios)}. "
            "Process them as the training scans were."
        )

    def find_out_of_range_scans(self, new: Fingerprints) -> Array:
        """Return the (n,) mask of `new` scans whose level is far outside the training range."""
        low, high = self.levels.min() / _UNIT_RATIO, self.levels.max() * _UNIT_RATIO
        return (new.levels < low) | (new.levels > high)


def format_ratios(ratios: dict[str, float]) -> str:
    """Format `ratios` of new to training medians, by measure; the empty name is the whole scan."""
    clauses = (
        f"{f'the values of {name}' if name else 'their intensities'} are {ratio:.3g} times"
        for name, ratio in ratios.items()
    )
    return f"{format_truncated_list(clauses, 3)} the training median"


def _hash_id(scan_id: str) -> str:
    """Hash `scan_id` so that `sub-123S5678` and `123_s_5678` are equal."""
    normalized = re.sub(r"^sub-|[\W_]", "", scan_id.casefold())
    return hashlib.sha256(normalized.encode()).hexdigest()[:16]


def _compute_level(values: Array) -> float:
    """Return the mean absolute value of the non-zero, non-missing `values`."""
    magnitudes = np.fmax(np.abs(values), 0)
    return float(magnitudes.sum(dtype=float) / max(np.count_nonzero(magnitudes), 1))


def _compute_measure_levels(cohort: Cohort) -> dict[str, Array]:
    """Return the (n,) levels of each table column, and of each image measure if several."""
    levels: dict[str, Array] = {}
    spaces = get_measure_spaces(cohort.space)
    for measure, space in spaces.items():
        values = cohort.matrix[:, cohort.space.blocks[measure]]
        if not space.size_unit:
            names = space.locate_columns(np.arange(space.n_features))["name"]
            columns = zip(names, np.abs(values[cohort.rows]).T, strict=True)
            levels |= {f"{measure} {name}".strip(): column for name, column in columns}
        elif len(spaces) > 1:
            levels[measure] = np.array([_compute_level(values[row]) for row in cohort.rows])
    return levels


def _compute_range(levels: Array) -> Array:
    """Return the minimum, median and maximum of the positive `levels`; NaN if most are zero."""
    positive = levels[levels > 0]
    if 2 * len(positive) <= len(levels):
        return np.full(3, np.nan)
    return np.quantile(positive, [0, 0.5, 1])


def _format_1_sketches(matrix: Array, rows: Array) -> Array:
    """Return the (n, 32) signed sums by which a model of format 1 identifies `rows`."""
    noise = generate_fixed_bytes(matrix.shape[1])
    signs, bins = np.where(noise % 2, 1.0, -1.0), noise // 2 % _FORMAT_1_SKETCH_SIZE
    return np.array([np.bincount(bins, signs * matrix[row], _FORMAT_1_SKETCH_SIZE) for row in rows])
