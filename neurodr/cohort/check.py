"""The result of `neurodr check`. Each field is set if loading reached its step."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import nibabel as nib
import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort, compute_column_means
from neurodr.cohort.load import CohortLoader
from neurodr.cohort.matching.join import JoinedTables
from neurodr.cohort.scan_columns import count_lesioned_subjects
from neurodr.cohort.subject_groups import compute_group_codes
from neurodr.io.discovery import ScanList
from neurodr.io.scan_matrix import ScanMatrix
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.base import Space


@dataclass(frozen=True, eq=False)
class Distribution:
    """The values of one target, covariate or site in the included scans."""

    name: str
    role: str  # target, covariate or site
    values: pd.Series  # floats or text, with missing values
    codes: dict[str, int]  # cells read as missing, and how often
    censored: dict[str, int]  # cells read at their bound, and how often

    def format_summary(self) -> str:
        present = self.values.dropna()
        head = f"{len(present):,} values, {len(self.values) - len(present):,} missing"
        if present.empty:
            return head
        if self.values.dtype == object or present.nunique() <= 2:
            sizes = Counter(f"{x:g}" if isinstance(x, float) else x for x in present)
            return f"{head}; " + ", ".join(f"{x} ({n:,})" for x, n in sizes.most_common(12))
        low, lower, median, upper, high = present.quantile([0, 0.25, 0.5, 0.75, 1])
        return (
            f"{head}; median {median:.4g}, quartiles {lower:.4g} and {upper:.4g}, "
            f"range {low:.4g} to {high:.4g}{_describe_shape(present)}"
        )


@dataclass(eq=False)
class CheckResult:
    problems: list[str]  # the errors that `fit` would raise
    notes: list[str] = field(default_factory=list)  # never an ID
    n_found: int = 0  # scans in IMAGES
    n_used: int = 0
    n_people: int | None = None
    inclusion: pd.DataFrame | None = None  # as cohort.csv
    routine_reasons: set[str] = field(default_factory=set)  # its reasons that suggest no mistake
    distributions: list[Distribution] = field(default_factory=list)
    rescans: list[list[str]] = field(default_factory=list)  # different IDs that share a fold
    scans: pd.DataFrame | None = None  # image, intensity, correlation, flag ("" if ordinary)
    mean_image: nib.Nifti1Image | None = None
    space: Space | None = None
    overlap: Array | None = None  # (p,) count of lesioned subjects, for focal maps
    atlas: Atlas | None = None
    memory_bytes: int | None = None  # what a fit will need


def build_check_result(loader: CohortLoader, cohort: Cohort | None) -> CheckResult:
    """Summarise the state of `loader`, and `cohort` if one could be built."""
    scans, joined_tables, images = loader.scans, loader.joined_tables, loader.images
    result = CheckResult(list(loader.errors), loader.collect_notes(), atlas=loader.atlas)
    result.n_found, result.n_used = len(scans or ()), len(loader.used_scans)
    if joined_tables:
        result.inclusion = loader.inclusion
        result.routine_reasons = {
            str(row.exclusion)
            for row in loader.inclusion_rows
            if row.exclusion and row.exclusion.reason.is_routine
        }
        result.distributions = _build_distributions(joined_tables, loader.used_scans)
    if scans and images:
        result.mean_image, result.space = images.mean_image, images.space
        result.scans = _compute_scan_similarity(scans, images)
    if cohort and joined_tables and images:
        # With --scan-change, the cohort has a row for each subject's first scan.
        used = (
            sorted(loader.baseline_selector.series if loader.baseline_selector else ())
            or loader.used_scans
        )
        subject_codes = compute_group_codes(
            joined_tables.records, images.duplicates, used, include_relatives=False
        )
        result.n_people, result.rescans = (
            len(set(subject_codes)),
            _list_rescan_ids(subject_codes, cohort.ids),
        )
        if cohort.space.focal:
            result.overlap = count_lesioned_subjects(cohort.matrix, cohort.rows, subject_codes)
    return result


def _describe_shape(values: pd.Series) -> str:
    """Describe any ceiling, floor or skew in `values`, which a linear model fits poorly."""
    ends = {"maximum": values.max(), "minimum": values.min()}
    fractions = {end: (values == value).mean() for end, value in ends.items()}
    remarks = [
        f"{fraction:.0%} at the {end}" for end, fraction in fractions.items() if fraction >= 0.15
    ]
    if abs(values.skew()) > 1:
        remarks.append(f"skewness {values.skew():.1f}")
    return "".join(f"; {remark}" for remark in remarks)


def _build_distributions(joined_tables: JoinedTables, used: list[int]) -> list[Distribution]:
    return [
        Distribution(
            v.name, v.role, v.to_series()[used], dict(v.column.coded), dict(v.column.censored)
        )
        for v in joined_tables.variables
    ]


def _list_rescan_ids(subject_codes: Array, ids: Array) -> list[list[str]]:
    names = defaultdict(set)
    for code, name in zip(subject_codes, ids.tolist(), strict=True):
        names[code].add(name)
    return sorted(sorted(group_ids) for group_ids in names.values() if len(group_ids) > 1)


def _compute_scan_similarity(scans: ScanList, images: ScanMatrix) -> pd.DataFrame:
    """Tabulate each scan's mean, and its correlation with the mean of the unflagged scans."""
    read_scans = np.flatnonzero(images.rows >= 0).tolist()
    unflagged = [scan for scan in read_scans if scan not in images.anomalies]
    mean = compute_column_means(images.matrix, images.rows[unflagged])
    rows = []
    for scan in read_scans:
        values = np.asarray(images.matrix[images.rows[scan]], float)
        is_finite = np.isfinite(values)
        with np.errstate(invalid="ignore", divide="ignore"):  # An empty scan has no correlation.
            centered, centered_mean = (x[is_finite] - x[is_finite].mean() for x in (values, mean))
            correlation = (
                centered
                @ centered_mean
                / (np.linalg.norm(centered) * np.linalg.norm(centered_mean))
            )
        flag = images.anomalies.get(scan, "")
        rows.append((scans.describe_scan(scan), values[is_finite].mean(), correlation, flag))
    return pd.DataFrame(rows, columns=["image", "intensity", "correlation", "flag"])
