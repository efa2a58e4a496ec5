"""Conversion of a regional table's values to a scan matrix, without sparse rows and columns."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import format_count, format_truncated_list
from neurodr.io.exclusions import Exclusion, ExclusionReason
from neurodr.io.scan_matrix import ScanMatrix
from neurodr.io.scan_statistics import find_duplicates
from neurodr.io.similarity import MIN_NONZERO_VALUES
from neurodr.spaces.features import MAX_MISSING_FRACTION, FeatureSpace

_INCOMPLETE = Exclusion(
    ExclusionReason.INCOMPLETE_SCAN, f"over {MAX_MISSING_FRACTION:.0%} of its features are missing"
)


def build_feature_matrix(
    values: Array,
    names: Sequence[str],
    keep: Array,
    model_space: FeatureSpace | None,
    exclusions: Mapping[int, Exclusion],
    notes: Sequence[str],
) -> ScanMatrix:
    """Build the matrix of the scans in the (N,) mask `keep` from (N, p) `values`.

    Without a `model_space`, all N scans decide which columns are used.
    """
    space, notes = model_space, list(notes)
    if not space:
        name_array = np.array(names, object)
        is_usable = _select_usable_columns(values, name_array, notes)
        space = FeatureSpace(tuple(name_array[is_usable]))
        values = values if is_usable.all() else values[:, is_usable]
    missing_counts = np.isnan(values).sum(axis=1)
    is_incomplete = missing_counts > MAX_MISSING_FRACTION * space.n_features
    exclusions = {
        **dict.fromkeys(np.flatnonzero(is_incomplete).tolist(), _INCOMPLETE),
        **exclusions,
    }
    is_used = keep.copy()
    is_used[list(exclusions)] = False
    if cell_count := int(missing_counts[is_used].sum()):
        rows = format_count(int(np.count_nonzero(missing_counts[is_used])), "row")
        cells = format_count(cell_count, "missing value")
        notes.append(f"{cells} in {rows}. Models impute the feature's training mean.")
    digests = [hashlib.sha256(row.tobytes()).hexdigest()[:32] for row in values]
    nonzero_counts = np.count_nonzero(values, axis=1) - missing_counts
    duplicates = find_duplicates(digests, ~is_incomplete & (nonzero_counts >= MIN_NONZERO_VALUES))
    return ScanMatrix(
        space,
        None,
        exclusions,
        {},
        duplicates,
        digests,
        notes,
        matrix=np.ascontiguousarray(values),
        rows=np.where(is_used, np.arange(len(is_used)), -1),
    )


def _select_usable_columns(values: Array, names: Array, notes: list[str]) -> Array:
    """Return a (p,) mask of the columns that vary and are mostly present; append to `notes`."""
    is_missing = np.isnan(values)
    row_fractions = is_missing.mean(axis=1)
    # Rows that lack most features do not show which features are usually present.
    is_typical_row = row_fractions <= np.median(row_fractions) + MAX_MISSING_FRACTION
    is_sparse = is_missing[is_typical_row].mean(axis=0) > MAX_MISSING_FRACTION
    is_constant = ~is_sparse & ~(np.fmax.reduce(values) > np.fmin.reduce(values))
    if (is_sparse | is_constant).all():
        raise InputError("No feature varies and has a value in most rows. Check --columns.")
    sparse_label = f"over {MAX_MISSING_FRACTION:.0%} missing"
    for mask, label in (is_sparse, sparse_label), (is_constant, "constant"):
        if mask.any():
            notes.append(f"Features dropped as {label}: {format_truncated_list(names[mask], 8)}.")
    return ~(is_sparse | is_constant)
