"""The quality control that every command applies to the scans that it has read."""

from dataclasses import replace

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.quality.outliers import find_outliers, make_corrupt_exclusion
from neurodr.cohort.quality.tables import remove_impossible_values
from neurodr.errors import InputError
from neurodr.io.scan_matrix import ScanMatrix
from neurodr.io.similarity import CountSketch, find_component_representatives, find_near_duplicates

_MAX_CORRUPT_FRACTION = 0.2


def screen_scans(
    images: ScanMatrix,
    *,
    keep_outliers: bool = False,
    has_model_space: bool = False,
) -> ScanMatrix:
    """Remove impossible values and corrupt scans from `images`, and link near-duplicates.

    If `has_model_space`, the limits on a table's values are those that the model stores.
    """
    images = remove_impossible_values(images, has_model_space, keep_outliers)
    images = _exclude_corrupt_scans(images, keep_outliers)
    return replace(images, duplicates=_find_duplicate_scans(images))


def _exclude_corrupt_scans(images: ScanMatrix, keep_outliers: bool) -> ScanMatrix:
    scans = np.flatnonzero(images.rows >= 0)
    corrupt, anomalies = (
        {int(scans[index]): text for index, text in findings.items()}
        for findings in find_outliers(images.matrix, images.rows[scans], images.space)
    )
    if keep_outliers:
        corrupt, anomalies = {}, anomalies | corrupt
    elif len(corrupt) > max(2, _MAX_CORRUPT_FRACTION * len(scans)):
        raise InputError(
            f"{len(corrupt):,} of the {len(scans):,} scans look corrupt beside the rest, which is "
            f"too many to exclude. In the first, {corrupt[min(corrupt)]}. Process them all "
            "alike, or give --keep-outliers to use them as they are; `neurodr check "
            "--keep-outliers` names them."
        )
    exclusions = {scan: make_corrupt_exclusion(text) for scan, text in corrupt.items()}
    return replace(images.exclude_scans(exclusions), anomalies=dict(sorted(anomalies.items())))


def _find_duplicate_scans(images: ScanMatrix) -> Array:
    """Return the (N,) first scan in `images` that each one is identical to, or nearly so."""
    scans = np.flatnonzero(images.rows >= 0)
    if not len(scans):
        return images.duplicates
    matrix, rows, is_focal = images.matrix, images.rows[scans], images.space.focal
    sketches = CountSketch.fit(matrix, rows, is_focal).transform(matrix, rows)
    pairs = np.vstack(
        [scans[find_near_duplicates(sketches, is_focal)], [*enumerate(images.duplicates)]]
    )
    return find_component_representatives(pairs, len(images.rows))
