"""The coding of a cohort's columns as numbers, which is learnt once and frozen with the model."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.cohort.follow_up.record import FollowUp
from neurodr.cohort.follow_up.specs import OutcomeSpec
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list, join_with_and
from neurodr.inference.covariates import (
    MIN_GROUP_SIZE,
    Covariate,
    Interaction,
    encode_indicators,
    fit_interactions,
)
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.messages import Message
from neurodr.options import parse_pairs
from neurodr.outcomes.targets import Target, build_targets, iter_target_errors
from neurodr.solvers.splines import choose_curve_count


@dataclass(frozen=True)
class Design:
    """The targets and covariates of a model."""

    targets: Sequence[Target]
    covariates: Sequence[Covariate]
    specs: Mapping[str, OutcomeSpec] = field(default_factory=dict)  # by derived column
    scan_change: bool = False
    # By target, the score at the scan. It is kept only to check another cohort's units.
    baselines: Mapping[str, Covariate] = field(default_factory=dict)
    interactions: Sequence[Interaction] = ()

    @classmethod
    def from_cohort(
        cls,
        cohort: Cohort,
        transform: Sequence[str] = (),
        case: Sequence[str] = (),
        combat: bool = False,
    ) -> Design:
        """Learn the coding of `cohort`, given the `StudyOptions` of the same names.

        Raises one InputError that lists all the columns that cannot be modelled.
        """
        transforms = _parse_transforms(transform, cohort)
        cases = _parse_column_option(case, "--case", list(cohort.targets))
        if errors := list(_iter_column_errors(cohort, transforms, cases)):
            raise InputError(*errors)
        follow_up, groups, targets = cohort.follow_up, cohort.people, list[Target]()
        for name, column in cohort.targets.items():
            if outcome := follow_up.outcomes.get(name):
                targets.append(Target(name, name, follow_up_kind=outcome.kind))
            else:
                targets += build_targets(column, transforms.get(name), cases.get(name))
        baselines = {
            name: replace(Covariate.fit(scores, groups, 0), codes=())
            for name, scores in _collect_baseline_scores(follow_up).items()
        }
        covariates = _fit_covariates(cohort.covariates, groups, transforms)
        design = cls(targets, covariates, follow_up.specs, follow_up.scan_change, baselines)
        design.build_outcome_matrix(cohort.targets)
        design._require_identifiable(cohort, cohort.sites if combat else None)
        return design._fit_interactions(cohort.covariates, groups, transforms)

    def refit_curves(self, table: pd.DataFrame, groups: Array) -> Design:
        """Return the design with the splines and interactions that suit another cohort's `table`.

        The frozen terms are constant beyond the training range, and their number follows the
        training size, so they cannot adjust a test elsewhere. Lines and categories are unchanged.
        """
        linear = [x.column for x in self.covariates if not (x.curves or x.is_discrete)]
        fitted = _fit_covariates(table[[x.column for x in self.covariates]], groups, linear)
        covariates = [
            replace(old, knots=new.knots, curves=new.curves) if old.curves else old
            for old, new in zip(self.covariates, fitted, strict=True)
        ]
        design = replace(self, covariates=covariates, interactions=())
        return design._fit_interactions(table, groups, linear)

    @property
    def binary(self) -> Array:
        """(t,) whether each outcome is a diagnosis."""
        return np.array([target.binary for target in self.targets], bool)

    @property
    def text_columns(self) -> list[str]:
        targets = [target.column for target in self.targets if isinstance(target.positive, str)]
        return [*dict.fromkeys(targets), *(item.column for item in self.covariates if item.levels)]

    @property
    def interacting_pairs(self) -> list[str]:
        """The pairs of covariates that have an interaction term, as `AGE × SEX`."""
        return list(dict.fromkeys(" × ".join(item.covariates) for item in self.interactions))

    def build_outcome_matrix(self, table: pd.DataFrame) -> Array:
        """Return the (n, t) outcomes of `table`; NaN where a value or a column is missing."""
        values = np.full((len(table), len(self.targets)), np.nan)
        for column, target in zip(values.T, self.targets, strict=True):
            if target.column in table:
                column[:] = target.encode(table[target.column])
        return values

    def build_covariate_matrix(self, table: pd.DataFrame) -> Array:
        """Return (n, q) terms of `table`: the intercept, each covariate's, and the interactions."""
        if missing := [item.column for item in self.covariates if item.column not in table]:
            raise InputError(
                f"The model needs the covariates {join_with_and(missing)}: "
                "give a --table with them."
            )
        blocks = (item.encode(table[item.column]) for item in self.covariates)
        main_terms = np.hstack([np.ones((len(table), 1)), *blocks])
        return np.column_stack(
            [main_terms, *(x.compute_term(main_terms) for x in self.interactions)]
        )

    def list_term_labels(self) -> list[str]:
        """Return the covariate, or pair of them, behind each column of `build_covariate_matrix`."""
        labels = [item.column for item, columns in self._iter_columns() for _ in columns]
        return ["intercept", *labels, *(" × ".join(item.covariates) for item in self.interactions)]

    def build_baseline_matrix(self, follow_up: FollowUp, scan_count: int) -> Array:
        """Return the (scan_count, k) scores at the scan, of the k slopes and later scores."""
        columns = [np.empty((scan_count, 0))]
        for target in self.targets:
            if target.has_baseline:
                outcome, spec = follow_up.outcomes.get(target.column), self.specs[target.column]
                if outcome is None or outcome.baseline_score is None:
                    raise InputError(
                        f"The model needs {spec.column} at each scan, as a number: give a "
                        f"--table with it or, in Python, load_cohort(..., {spec.kind}=...)."
                    )
                columns.append(outcome.baseline_score)
        return np.column_stack(columns)

    def iter_mismatches(self, cohort: Cohort) -> Iterator[str]:
        """Yield why columns of another `cohort` seem to be in other codes or units."""
        scores = _collect_baseline_scores(cohort.follow_up)
        pairs = [(item, cohort.covariates[item.column]) for item in self.covariates]
        pairs += [(item, scores[name]) for name, item in self.baselines.items() if name in scores]
        return filter(None, (covariate.describe_mismatch(column) for covariate, column in pairs))

    def find_extrapolated_values(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return, for each numeric covariate of `table`, the rows beyond the training range."""
        is_outside = {
            item.column: ~table[item.column].between(item.knots[0], item.knots[-1])
            for item in self.covariates
            if item.knots
        }
        return pd.DataFrame(is_outside, table.index)

    def iter_reported_terms(self) -> Iterator[tuple[str, int, float]]:
        """Yield the name, index in `build_covariate_matrix` and scale of each line or category."""
        for covariate, columns in self._iter_columns():
            for term, index in zip(covariate.terms, columns, strict=False):
                yield term, index, covariate.scale

    def iter_notes(self) -> Iterator[str]:
        """Yield the choices of coding that the user should know of."""
        for target in self.targets:
            if len(target.classes) == 2:
                yield f"{target.name} is a diagnosis, and {target.case} counts as the case."
        if curved := [item.column for item in self.covariates if item.curves]:
            yield Message.info(f"The adjustment for {join_with_and(curved)} is by cubic splines.")
        if pairs := self.interacting_pairs:
            yield Message.info(f"The adjustment includes the interactions {join_with_and(pairs)}.")
        for covariate in self.covariates:
            if rare_count := max(len(covariate.levels) - len(covariate.compared) - 1, 0):
                yield (
                    f"Categories of {covariate.column} with under {MIN_GROUP_SIZE} subjects, which "
                    f"are pooled with its most frequent: {rare_count}."
                )

    def to_json(self) -> str:
        return json.dumps(
            {
                "targets": [target.to_dict() for target in self.targets],
                "covariates": [covariate.to_dict() for covariate in self.covariates],
                "baselines": {name: item.to_dict() for name, item in self.baselines.items()},
                "requests": {name: [spec.kind, spec.text] for name, spec in self.specs.items()},
                "scan_change": self.scan_change,
                "interactions": [interaction.to_dict() for interaction in self.interactions],
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Design:
        stored = json.loads(text)
        return cls(
            list(map(Target.from_dict, stored["targets"])),
            list(map(Covariate.from_dict, stored["covariates"])),
            {name: OutcomeSpec.parse(*item) for name, item in stored["requests"].items()},
            stored["scan_change"],
            {name: Covariate.from_dict(item) for name, item in stored["baselines"].items()},
            list(map(Interaction.from_dict, stored["interactions"])),
        )

    def _iter_columns(self) -> Iterator[tuple[Covariate, range]]:
        """Yield each covariate with the indices of its terms in `build_covariate_matrix`."""
        end = 1
        for covariate in self.covariates:
            start, end = end, end + len(covariate.terms) + len(covariate.curves)
            yield covariate, range(start, end)

    def _fit_interactions(
        self, table: pd.DataFrame, groups: Array, linear: Collection[str]
    ) -> Design:
        """Return the design with interactions of the covariates that are not among `linear`."""
        flexible = [item for item in self._iter_columns() if item[0].column not in linear]
        main_terms = self.build_covariate_matrix(table)
        return replace(self, interactions=fit_interactions(flexible, main_terms, groups))

    def _require_identifiable(self, cohort: Cohort, combat_sites: Array | None) -> None:
        """Reject collinear lines or categories. Curves may overlap, as for age and its square."""
        columns = np.ones((len(cohort.people), 1))
        if combat_sites is not None:
            columns = encode_indicators(combat_sites, np.unique(combat_sites))
        for covariate in self.covariates:
            terms = replace(covariate, curves=()).encode(cohort.covariates[covariate.column])
            columns = np.hstack([columns, terms])
            if np.linalg.matrix_rank(columns) < columns.shape[1]:
                raise InputError(
                    f"The covariate {covariate.column!r} follows from the site or from the "
                    "covariates before it. Remove it."
                )
        term_count = 1 + len(list(self.iter_reported_terms()))
        if self.targets and 2 * term_count > len(np.unique(cohort.people)):
            raise InputError(
                f"The covariates make {term_count} terms, more than one for every two subjects. "
                "Use fewer, or merge categories."
            )


def _fit_covariates(table: pd.DataFrame, groups: Array, linear: Collection[str]) -> list[Covariate]:
    """Give each numeric column of `table` a spline, unless it is among `linear`."""
    numbers = table.select_dtypes("number")
    distinct_counts = numbers.drop(columns=list(linear), errors="ignore").nunique()
    curve_count = choose_curve_count(len(np.unique(groups)), (distinct_counts > 2).sum())
    return [
        Covariate.fit(column, groups, 0 if name in linear else curve_count)
        for name, column in table.items()
    ]


def _collect_baseline_scores(follow_up: FollowUp) -> dict[str, pd.Series]:
    """Return the scores at the scan of each slope or later score, by target."""
    return {
        name: pd.Series(scores, name=follow_up.specs[name].column).dropna()
        for name, outcome in follow_up.outcomes.items()
        if (scores := outcome.baseline_score) is not None and np.isfinite(scores).any()
    }


def _parse_column_option(texts: Sequence[str], flag: str, columns: list[str]) -> dict[str, str]:
    """Parse `texts` of the form COLUMN=VALUE, keyed by the spelling in `columns`."""
    spellings, values = {normalize_column_name(name): name for name in columns}, {}
    for name, value in parse_pairs(texts, flag).items():
        if normalize_column_name(name) not in spellings:
            expected = format_truncated_list(columns, 12)
            raise InputError(f"{flag} {name}={value}: expected one of the columns {expected}.")
        values[spellings[normalize_column_name(name)]] = value
    return values


def _parse_transforms(texts: Sequence[str], cohort: Cohort) -> dict[str, str]:
    transforms = _parse_column_option(texts, "--transform", [*cohort.targets, *cohort.covariates])
    for name, kind in transforms.items():
        if kind not in (("log", "rank") if name in cohort.targets else ("linear",)):
            raise InputError(
                f"--transform {name}={kind}: a target takes log or rank, and a covariate linear."
            )
    return transforms


def _iter_column_errors(
    cohort: Cohort, transforms: Mapping[str, str], cases: Mapping[str, str]
) -> Iterator[str]:
    outcomes = cohort.follow_up.outcomes
    for name, column in [*cohort.targets.items(), *cohort.covariates.items()]:
        rows = np.flatnonzero(column.notna())
        if name not in outcomes:
            is_constant, shortage = column.nunique() < 2, ""
        else:
            outcome = outcomes[name].take(rows)
            is_constant, shortage = (
                outcome.is_constant,
                outcome.describe_shortage(cohort.people[rows]),
            )
        if shortage:
            yield f"{name!r} has too little follow-up: {shortage}."
        elif is_constant:
            yield f"{name!r} is the same for every scan that is used. Remove it."
    for name, column in cohort.targets.items():
        if name in cohort.covariates:
            yield f"{name!r} is both a target and a covariate. Choose one."
        if name not in outcomes:
            yield from iter_target_errors(
                column, cohort.people, transforms.get(name), cases.get(name)
            )
        elif name in transforms or name in cases:
            yield f"{name!r} is derived from follow-up, and takes no --transform or --case."
