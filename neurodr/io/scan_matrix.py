"""The result of reading scans of any kind: a matrix, and a record of every scan."""

import hashlib
from dataclasses import dataclass, field, fields, replace

import nibabel as nib
import numpy as np

from neurodr.arrays import Array
from neurodr.formatting import format_count
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.scan_statistics import VoxelStatistics, find_duplicates
from neurodr.provenance import Step
from neurodr.spaces.base import Space


@dataclass(frozen=True, eq=False)
class ScanMetadata:
    """Everything that reading N scans establishes, except their values. Keys are scan indices."""

    space: Space
    mean_image: nib.Nifti1Image | None  # of all N scans, unmasked; only a single volume has one
    exclusions: dict[int, Exclusion]
    anomalies: dict[int, str]  # descriptions of scans that are atypical but usable
    duplicates: Array  # (N,) the first scan that is identical or, after screening, nearly so
    digests: list[str]
    notes: list[str]
    totals: Array | None = field(default=None, kw_only=True)  # (N,) each whole volume's sum in mL
    steps: list[Step] = field(default_factory=list, kw_only=True)

    @staticmethod
    def from_statistics(
        statistics: VoxelStatistics,
        space: Space,
        nonfinite_counts: Array,
        notes: list[str],
        steps: list[Step],
    ) -> ScanMetadata:
        """Build the record of volumes or surfaces from one pass over them.

        Scans are excluded if they are empty, or if their (N,) `nonfinite_counts` are positive.
        """
        summaries, exclusions = statistics.summaries, {}
        for scan, summary in enumerate(summaries):
            if count := nonfinite_counts[scan]:
                exclusions[scan] = Exclusion(
                    ExclusionReason.INCOMPLETE_SCAN,
                    "the image is NaN or infinite inside the mask",
                    format_count(count, "value"),
                )
            elif not summary.intensity and not space.focal:
                exclusions[scan] = Exclusion(ExclusionReason.EMPTY_SCAN, "the image is empty")
        digests = [summary.digest for summary in summaries]
        duplicates = find_duplicates(digests, [summary.intensity for summary in summaries])
        return ScanMetadata(space, None, exclusions, {}, duplicates, digests, notes, steps=steps)

    @property
    def digest(self) -> str:
        """A hash that changes with any scan, their order, the mask or the preprocessing."""
        digest = hashlib.sha256("".join(self.digests).encode())
        for array in self.space.to_arrays().values():
            digest.update(array.tobytes())
        return digest.hexdigest()

    def select_usable_scans(self, keep: Array) -> list[int]:
        """Return the indices of the scans in the (N,) mask `keep` that are not excluded."""
        return [scan for scan in np.flatnonzero(keep).tolist() if scan not in self.exclusions]

    def attach_matrix(self, scans: list[int], matrix: Array) -> ScanMatrix:
        """Combine this record with `matrix`, which has one row for each index in `scans`."""
        rows = np.full(len(self.digests), -1)
        rows[scans] = np.arange(len(scans))
        metadata = {entry.name: getattr(self, entry.name) for entry in fields(ScanMetadata)}
        return ScanMatrix(**metadata, matrix=matrix, rows=rows)


@dataclass(frozen=True, eq=False)
class ScanMatrix(ScanMetadata):
    """The values of the scans, with their record."""

    matrix: Array  # float32; NaN only at the missing cells of a regional table
    rows: Array  # (N,) each scan's row in `matrix`; -1 if it is not requested, or is excluded

    def exclude_scans(self, exclusions: dict[int, Exclusion]) -> ScanMatrix:
        """Return a copy in which the scans in `exclusions` have no row."""
        rows = self.rows.copy()
        rows[list(exclusions)] = -1
        return replace(self, rows=rows, exclusions=self.exclusions | exclusions)
