"""Summaries of the scans that serve as table columns or as maps."""

from collections.abc import Collection

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.scan_matrix import ScanMatrix
from neurodr.spaces.lesions import compute_signal_mask


def compute_scan_columns(images: ScanMatrix, names: Collection[str]) -> dict[str, Array]:
    """Compute the (N,) `scan_volume` and `scan_mean`, if in `names`; NaN for scans not read."""
    is_read, columns = images.rows >= 0, {}
    if "scan_volume" in names:
        if images.totals is None:
            raise InputError(
                "scan_volume needs one volume image for each scan. If the scans are in a pack "
                "from an earlier neurodr, run `neurodr pack` again."
            )
        columns["scan_volume"] = np.where(is_read, images.totals, np.nan)
    if "scan_mean" in names:
        if len(images.space.blocks) > 1:
            raise InputError("scan_mean needs a single measure, but there are several.")
        columns["scan_mean"] = np.full(len(is_read), np.nan)
        columns["scan_mean"][is_read] = [
            np.nanmean(images.matrix[row], dtype=float) for row in images.rows[is_read]
        ]
    return columns


def count_lesioned_subjects(matrix: Array, rows: Array, subjects: Array) -> Array:
    """Count for each column of `matrix` the `subjects` with a lesion in any of their `rows`."""
    counts = np.zeros(matrix.shape[1], int)
    order = np.argsort(subjects, kind="stable")
    for subject_rows in np.split(rows[order], np.flatnonzero(np.diff(subjects[order])) + 1):
        counts += np.any([compute_signal_mask(matrix[row]) for row in subject_rows], axis=0)
    return counts
