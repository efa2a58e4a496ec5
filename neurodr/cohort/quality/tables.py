"""Application of the rules for single values to the regional tables in a scan matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurodr.arrays import Array
from neurodr.cohort.quality.cells import estimate_limits, find_impossible_cells
from neurodr.cohort.quality.outliers import make_corrupt_exclusion
from neurodr.errors import InputError
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.scan_matrix import ScanMatrix
from neurodr.provenance import make_step
from neurodr.spaces.features import MAX_MISSING_FRACTION, FeatureSpace
from neurodr.spaces.stacked import get_measure_spaces, replace_measure_space


def remove_impossible_values(
    images: ScanMatrix, has_model_space: bool, keep_outliers: bool
) -> ScanMatrix:
    """Replace impossible cells in `images` by NaN, and exclude what is then too incomplete.

    If `has_model_space`, the model's limits apply and no feature is removed. Otherwise the limits
    are estimated, and stored in the space.
    """
    for measure, space in _list_tables(images):
        scans, values = _read_values(images, measure)
        if not len(scans):
            break
        limits = space.limits if has_model_space and not keep_outliers else None
        limits = limits or estimate_limits(values, space.names, keep_outliers)
        if not has_model_space:
            space = replace(space, limits=limits)
            images = replace(images, space=replace_measure_space(images.space, measure, space))
        is_impossible = find_impossible_cells(values, space.names, limits)
        if not is_impossible.any():
            continue
        is_missing = is_impossible | np.isnan(values)
        is_sparse = np.zeros(space.n_features, bool)
        if not has_model_space:
            is_sparse = _find_sparse_columns(is_missing) & is_impossible.any(axis=0)
        is_excluded = is_missing[:, ~is_sparse].mean(axis=1) > MAX_MISSING_FRACTION
        images = images.exclude_scans(
            {
                int(scans[row]): _build_exclusion(values[row, is_impossible[row]], measure)
                for row in np.flatnonzero(is_excluded)
            }
        )
        rows, columns = np.nonzero(is_impossible & ~is_excluded[:, None] & ~is_sparse)
        if len(rows):
            note = (
                f"Treated as missing, being zero, negative, or too small or large to be measured: "
                f"{format_count(len(rows), 'value')}, in {_list_features(space.names, columns)}."
            )
            step = make_step("scans.impossible_values", value_count=len(rows))
            images = _mark_cells_missing(images, measure, scans[rows], columns)
            images = replace(images, notes=[*images.notes, note], steps=[*images.steps, step])
        if is_sparse.any():
            images = _remove_columns(images, measure, space, is_sparse)
    return images


def _list_tables(images: ScanMatrix) -> list[tuple[str, FeatureSpace]]:
    """List the measures of `images` that are regional tables, with their spaces."""
    parts = get_measure_spaces(images.space).items()
    return [(measure, space) for measure, space in parts if isinstance(space, FeatureSpace)]


def _read_values(images: ScanMatrix, measure: str) -> tuple[Array, Array]:
    """Return the (n,) scans that `images` uses, and a copy of their values of `measure`."""
    scans = np.flatnonzero(images.rows >= 0)
    return scans, np.asarray(images.matrix[images.rows[scans], images.space.blocks[measure]])


def _find_sparse_columns(is_missing: Array) -> Array:
    """Find the columns of `is_missing` with too many missing cells in the typical rows."""
    row_fractions = is_missing.mean(axis=1)
    typical_rows = is_missing[row_fractions <= np.median(row_fractions) + MAX_MISSING_FRACTION]
    is_sparse = typical_rows.mean(axis=0) > MAX_MISSING_FRACTION
    if is_sparse.all():
        raise InputError(
            f"Every feature is zero or missing in over {MAX_MISSING_FRACTION:.0%} of the rows. "
            "Remove the rows that could not be measured."
        )
    return is_sparse


def _build_exclusion(impossible_values: Array, measure: str) -> Exclusion:
    """Build the exclusion of a row of `measure` that has these `impossible_values`."""
    count = format_count(len(impossible_values), "value")
    location = f" in {measure}" if measure else ""
    if not impossible_values.any():
        summary = "too many of its features are zero, and so were not measured"
        return Exclusion(ExclusionReason.INCOMPLETE_SCAN, summary, f"{count}{location}")
    return make_corrupt_exclusion(f"it has {count}{location} that no measurement can have")


def _mark_cells_missing(
    images: ScanMatrix, measure: str, scans: Array, columns: Array
) -> ScanMatrix:
    """Return `images` with NaN at these `scans` and `columns` of `measure`."""
    matrix = images.matrix if images.matrix.flags.writeable else np.array(images.matrix)
    matrix[images.rows[scans], images.space.blocks[measure].start + columns] = np.nan
    return replace(images, matrix=matrix)


def _remove_columns(
    images: ScanMatrix, measure: str, space: FeatureSpace, is_removed: Array
) -> ScanMatrix:
    """Return `images` without the columns in the mask `is_removed` of one `measure`'s `space`."""
    columns = np.flatnonzero(is_removed)
    note = (
        f"Excluded, being zero or missing in over {MAX_MISSING_FRACTION:.0%} of the rows: "
        f"{_list_features(space.names, columns)}."
    )
    return replace(
        images,
        matrix=np.delete(
            np.asarray(images.matrix), images.space.blocks[measure].start + columns, 1
        ),
        space=replace_measure_space(images.space, measure, space.select_features(~is_removed)),
        notes=[*images.notes, note],
    )


def _list_features(names: Sequence[str], columns: Array) -> str:
    return format_truncated_list(names[column] for column in np.unique(columns))
