"""The gap between a predicted and a true score, such as age, and its test between groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.cohort.reference import REFERENCE_GROUP
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.inference.covariates import MIN_GROUP_SIZE, Covariate, encode_indicators
from neurodr.inference.dataset import Dataset
from neurodr.inference.frozen import FrozenModel
from neurodr.inference.significance import adjust_holm
from neurodr.outcomes.base import MIN_SUBJECTS
from neurodr.outcomes.targets import count_subjects_by_level
from neurodr.solvers.robust_regression import fit_robust_regression

_TEST_COLUMNS = {
    "estimate": "difference",
    "ci_low": "ci_low",
    "ci_high": "ci_high",
    "p_value": "p_value",
}
_SCORE_CURVE_COUNT = 2


@dataclass(frozen=True)
class Gaps:
    """Predicted minus observed scores, for every scan of a cohort."""

    cohort: Cohort
    dataset: Dataset
    predicted: Array  # (n, t)
    bias: Array | None  # (2, t) the gap that is expected at a score of 0, and its slope
    variance_factor: float = 1.0

    @classmethod
    def from_fit(
        cls, cohort: Cohort, frozen: FrozenModel, held_out: Array, fold_count: int
    ) -> Gaps:
        """Combine the reference's (m, t) `held_out` predictions with `frozen`'s of the others.

        The folds' models differ from `frozen` by chance, which the scans' spread does not show.
        The variance therefore has the factor of Nadeau and Bengio (2003), 1 + test / training size.
        """
        assert cohort.reference
        predicted = frozen.predict(cohort).to_numpy(copy=True)
        predicted[cohort.reference.compute_member_mask(cohort.people)] = held_out
        dataset = Dataset.from_cohort(cohort, frozen.design)
        return cls(cohort, dataset, predicted, frozen.gap_bias, fold_count / (fold_count - 1))

    @property
    def groups(self) -> Array:
        """(n,) each scan's group name; empty if it is in no group."""
        reference, subjects = self.cohort.reference, self.cohort.people
        return reference.assign_groups(subjects) if reference else np.full(len(subjects), "")

    def build_prediction_columns(self) -> pd.DataFrame:
        """Return the further columns of predictions.csv, with a row for each target and scan."""
        scores = [target.is_score for target in self.dataset.targets]
        gaps = np.where(scores, self.predicted - self.dataset.values, np.nan)
        bias = np.zeros((2, 1)) if self.bias is None else self.bias
        groups = np.tile(self.groups, len(scores))
        table = pd.DataFrame({"in_reference": groups == REFERENCE_GROUP, "group": groups})
        table["gap"] = gaps.T.ravel()
        corrected = gaps - bias[0] - bias[1] * self.dataset.values
        return table if self.bias is None else table.assign(gap_corrected=corrected.T.ravel())

    def compare_groups(self, counted: Array | bool = True) -> pd.DataFrame:
        """Return gaps.csv: each group against the reference, among the (n,) scans `counted`."""
        columns, n_scans = self.build_prediction_columns(), len(self.predicted)
        parts = [
            self._compare_target(
                index, columns[index * n_scans :][:n_scans].reset_index(drop=True), counted
            )
            for index, target in enumerate(self.dataset.targets)
            if target.is_score
        ]
        table = pd.concat(parts, ignore_index=True)
        return table.assign(p_adjusted=adjust_holm(table["p_value"].to_numpy(float)))

    def _compare_target(
        self, index: int, columns: pd.DataFrame, counted: Array | bool
    ) -> pd.DataFrame:
        """Return the rows of gaps.csv for the target `index`, given its prediction `columns`."""
        columns = columns[counted & columns["gap"].notna() & (columns["group"] != "")]
        rows, groups = columns.index.to_numpy(), columns["group"].to_numpy()
        subjects, table = (
            self.dataset.groups[rows],
            columns.filter(regex="gap").groupby(groups).mean(),
        )
        table.insert(0, "n", columns["group"].value_counts())
        sizes = count_subjects_by_level(groups, subjects).drop(REFERENCE_GROUP, errors="ignore")
        tested = list(sizes.index[(sizes >= MIN_GROUP_SIZE) & (REFERENCE_GROUP in table.index)])
        tests = pd.DataFrame(np.nan, tested, list(_TEST_COLUMNS))
        for group in tested:
            # As the last column, a group has no estimate if it shares no site with the reference.
            members = encode_indicators(groups, [*sizes.index.drop(group), group])
            design = np.hstack([self._build_nuisance(index, rows), members])
            terms = fit_robust_regression(
                design, columns["gap"].to_numpy(), subjects, self.variance_factor
            )
            tests.loc[group] = terms.iloc[-1][list(_TEST_COLUMNS)]
        table = table.join(tests.rename(columns=_TEST_COLUMNS)).sort_index(
            key=lambda x: x != REFERENCE_GROUP
        )
        table = table.rename_axis("group").reset_index()
        table.insert(0, "target", self.dataset.targets[index].name)
        return table

    def _build_nuisance(self, index: int, rows: Array) -> Array:
        """Return the nuisance of `rows`, and a spline in the score of the target `index`."""
        score = pd.Series(self.dataset.values[rows, index])
        curve = Covariate.fit(score, self.dataset.groups[rows], _SCORE_CURVE_COUNT).encode(score)
        return np.hstack([self.dataset.build_nuisance(rows), curve])


def select_reference_subjects(cohort: Cohort, folds: int | str) -> Cohort:
    """Return the scans of `cohort` that a model is fitted to: the reference, or else all."""
    if not cohort.reference:
        return cohort
    if folds == 0 or cohort.targets.columns.empty:
        raise InputError("--reference needs a --target, and --folds other than 0.")
    scores = cohort.targets.select_dtypes("number").nunique() > 2
    if cohort.follow_up.specs or scores.sum() < cohort.targets.shape[1]:
        raise InputError(
            "--reference finds the gap from a score, such as age. Give only scores as --target."
        )
    members = cohort.reference.compute_member_mask(cohort.people)
    if (count := len(set(cohort.people[members]))) < MIN_SUBJECTS:
        raise InputError(
            f"--reference needs {MIN_SUBJECTS} subjects, but only {count} meet it at every scan, "
            "as their relatives do too. Widen it, or choose one visit with --visit."
        )
    for name, column in cohort.covariates.select_dtypes(exclude="number").items():
        if unknown := sorted(set(column) - set(column[members])):
            raise InputError(
                f"No one in the reference has {name} = {format_truncated_list(unknown)}, so the "
                f"model cannot learn its effect. Remove --covariate {name}, or exclude those "
                "subjects with --where."
            )
    return cohort.take(np.flatnonzero(members))


def iter_reference_notes(cohort: Cohort) -> Iterator[str]:
    """Yield notes on how many scans of `cohort` are in the reference, if it has one."""
    if not (reference := cohort.reference):
        return
    members = reference.compute_member_mask(cohort.people)
    yield f"The reference has {members.sum():,} of the {len(members):,} scans."
    if unassigned_count := np.sum(reference.meets_conditions & ~members):
        yield (
            f"{unassigned_count:,} scans meet --reference, but another of their subject or family "
            "does not. They are predicted, and are in no group."
        )
