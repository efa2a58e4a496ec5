"""The cohort: scans joined to their table rows, which is the input of every method."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.follow_up.record import FollowUp
from neurodr.cohort.reference import Reference
from neurodr.provenance import Step
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.base import Space


@dataclass(frozen=True, eq=False)
class Cohort:
    """The n included scans, in the order of their files."""

    matrix: Array  # (N, p) float32, NaN only at a table's missing cells; may hold unused scans
    rows: Array  # (n,) the rows of `matrix` that are used
    space: Space
    mean_image: nib.Nifti1Image | None  # of volumes: unmasked, on the grid of the analysis
    ids: Array  # (n,) text
    visits: Array | None  # (n,) text, if any subject has several
    people: Array  # (n,) codes from 0, shared by a subject's scans, duplicates and relatives
    targets: pd.DataFrame  # n rows; float columns or text columns, with missing values
    covariates: pd.DataFrame  # n rows; float columns or text columns, complete
    sites: Array | None  # (n,) text
    atlas: Atlas | None
    inclusion: pd.DataFrame  # cohort.csv: id, visit, image, table, row, used, reason
    digests: dict[str, str]  # by kind of input; they change when any content does
    notes: list[str] = field(default_factory=list)  # sentences for the user; never an ID
    pack: Path | None = None
    site_column: str | None = None  # from --site, or auto-detected
    group_columns: list[str] = field(default_factory=list)  # those that link relatives
    follow_up: FollowUp = field(default_factory=FollowUp)  # such as which times are censored
    reference: Reference | None = None
    exclusion_counts: dict[str, int] = field(default_factory=dict)  # scans, by ExclusionReason
    scan_steps: list[Step] = field(default_factory=list)  # the preprocessing of the scans

    def take(self, rows: Array) -> Cohort:
        """Return the cohort of the scans at `rows`. The matrix is not copied."""
        return replace(
            self,
            rows=self.rows[rows],
            ids=self.ids[rows],
            visits=None if self.visits is None else self.visits[rows],
            people=np.unique(self.people[rows], return_inverse=True)[1],
            targets=self.targets.iloc[rows].reset_index(drop=True),
            covariates=self.covariates.iloc[rows].reset_index(drop=True),
            sites=None if self.sites is None else self.sites[rows],
            follow_up=self.follow_up.take(rows),
            reference=self.reference and self.reference.take(rows),
        )

    @property
    def X(self) -> Array:
        """The (n, p) scans, for an estimator."""
        uses_all_rows = (
            len(self.rows) == len(self.matrix) and (self.rows[1:] > self.rows[:-1]).all()
        )
        return self.matrix if uses_all_rows else self.matrix[self.rows]


def compute_column_means(matrix: Array, rows: Array) -> Array:
    """Return the (p,) means of `matrix[rows]`, ignoring NaN, without copying the rows."""
    totals, counts = np.zeros((2, matrix.shape[1]))
    for row in rows:
        present = ~np.isnan(matrix[row])
        np.add(totals, matrix[row], out=totals, where=present)
        counts += present
    return totals / np.maximum(counts, 1)
