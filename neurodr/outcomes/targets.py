"""The coding of outcome columns as numbers: scores and their transforms, and diagnoses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.special import ndtri

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.outcomes.base import MIN_SUBJECTS, ObservedOutcome
from neurodr.outcomes.binary import MIN_CLASS_SIZE, BinaryOutcome
from neurodr.outcomes.case_class import find_class, format_class, infer_case
from neurodr.outcomes.change import ChangeOutcome
from neurodr.outcomes.continuous import ContinuousOutcome
from neurodr.outcomes.survival import SurvivalOutcome

MAX_CLASSES = 12
# The key of each field in a stored model.
_STORED_KEYS = {
    "name": "name",
    "column": "column",
    "classes": "classes",
    "positive": "positive",
    "transform": "transform",
    "ranks": "ranks",
    "prevalence": "prevalence",
    "follow_up_kind": "course",
}


@dataclass(frozen=True)
class Target:
    """The frozen coding of one outcome: a score, or one class of a column against the others."""

    name: str
    column: str
    classes: Sequence[str] | Sequence[float] = ()
    positive: str | float | None = None
    transform: str | None = None
    ranks: Sequence[Sequence[float]] = ()  # the distinct values, and their normal scores
    prevalence: float | None = None  # the fraction of cases in training
    follow_up_kind: str | None = None  # `ObservedOutcome.kind`

    @property
    def binary(self) -> bool:
        return self.positive is not None

    @property
    def case(self) -> str:
        """The case class for a message: a quoted name, or a numeric code."""
        return (
            repr(self.positive) if isinstance(self.positive, str) else format_class(self.positive)
        )

    @property
    def survival(self) -> bool:
        """Whether the values are censored times, and the predictions log hazards."""
        return self.follow_up_kind == SurvivalOutcome.kind

    @property
    def has_baseline(self) -> bool:
        """Whether a prediction needs the score at the scan."""
        return self.follow_up_kind == ChangeOutcome.kind

    @property
    def is_score(self) -> bool:
        return not (self.binary or self.survival)

    def build_outcome(self, values: Array) -> ObservedOutcome:
        """Return the outcome of the (n,) encoded `values`, for a target without follow-up."""
        return BinaryOutcome(values) if self.binary else ContinuousOutcome(values)

    def encode(self, column: pd.Series) -> Array:
        """Return the (n,) values of `column`: transformed scores or case flags; NaN if missing."""
        if self.binary:
            require_known_values(column, self.classes)
            return np.where(column.isna(), np.nan, column.isin([self.positive]))
        values = convert_to_numbers(column)
        if self.transform == "rank":
            # Beyond the training range the average slope continues, which preserves the order.
            knots, scores = self.ranks
            excess = values - values.clip(knots[0], knots[-1])
            return np.interp(values, knots, scores) + excess * np.ptp(scores) / np.ptp(knots)
        if self.transform == "log" and (values <= 0).any():
            raise InputError(
                f"{column.name!r} has values of 0 or less, which have no logarithm. "
                f"Use --transform {column.name}=rank."
            )
        return np.log(values) if self.transform == "log" else values

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, field) for field, key in _STORED_KEYS.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Target:
        return cls(**{field: stored[key] for field, key in _STORED_KEYS.items()})


def build_targets(column: pd.Series, transform: str | None, case: str | None) -> list[Target]:
    """Return one target for a score, two classes or a named `case`, and else one for each class."""
    name, values = str(column.name), column.dropna()
    if _is_score(column):
        ranks = _compute_normal_scores(values.to_numpy()) if transform == "rank" else ()
        return [Target(name, name, transform=transform, ranks=ranks)]
    classes = cases = sorted(set(values))
    if case is not None:
        cases = [find_class(case, classes, name)]
    elif len(classes) == 2:
        cases = [infer_case(classes, name)]
    return [
        Target(
            name if len(classes) == 2 else f"{name}={positive}",
            name,
            classes,
            positive,
            prevalence=float(np.mean(values == positive)),
        )
        for positive in cases
    ]


def iter_target_errors(
    column: pd.Series, groups: Array, transform: str | None, case: str | None
) -> Iterator[str]:
    """Yield why `column` cannot be a target with the options `transform` and `case`."""
    name, counts = column.name, count_subjects_by_level(column.to_numpy(), groups)
    if (count := len(np.unique(groups[column.notna()]))) < MIN_SUBJECTS:
        yield f"Only {count} subjects have {name!r}; a target needs {MIN_SUBJECTS}."
    elif _is_score(column):
        if case is not None:
            yield f"--case: {name!r} is a score. If it holds classes, add --categorical {name}."
    elif transform:
        yield f"{name!r} holds classes, which --transform cannot change."
    elif len(counts) > MAX_CLASSES:
        yield (
            f"{name!r} is text with {len(counts)} values, such as {counts.index[0]!r}; "
            f"a target may have {MAX_CLASSES} classes."
        )
    elif rare := [f"{format_class(x)} has {n}" for x, n in counts.items() if n < MIN_CLASS_SIZE]:
        yield (
            f"Each class of {name!r} needs {MIN_CLASS_SIZE} subjects, but "
            f"{format_truncated_list(rare)}. Merge classes, or exclude them with --where."
        )


def count_subjects_by_level(values: Array, groups: Array) -> pd.Series:
    """Count the distinct `groups` that have each of the sorted distinct `values`."""
    return pd.Series(groups).groupby(values).nunique()


def convert_to_numbers(column: pd.Series) -> Array:
    """Return `column` as floats; raise InputError if it holds text."""
    if not is_numeric_dtype(column):
        raise InputError(f"{column.name!r} holds text, where the model expects numbers.")
    return column.to_numpy(float)


def require_known_values(column: pd.Series, expected: Sequence[object]) -> None:
    """Raise InputError if `column` has a value that is not among `expected`."""
    if unknown := sorted(set(column.dropna()) - set(expected)):
        raise InputError(format_unknown_values(str(column.name), unknown, expected))


def format_unknown_values(
    column: str, unknown: Sequence[object], expected: Sequence[object]
) -> str:
    """Return the error message for the `unknown` values of `column`."""
    actual_text, expected_text = (
        format_truncated_list(map(format_class, values), MAX_CLASSES)
        for values in (unknown, expected)
    )
    recode = quote(f"{column}:{format_class(unknown[0])}={format_class(expected[0])}")
    return (
        f"{column!r} has the values {actual_text}, but the model knows only {expected_text}. "
        f"Translate them, as in --recode {recode}, or exclude those rows with --where."
    )


def _is_score(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and column.nunique() > 2


def _compute_normal_scores(values: Array) -> list[list[float]]:
    """Return the distinct `values` and their Blom scores. Ties have their mean rank."""
    distinct, counts = np.unique(values, return_counts=True)
    ranks = counts.cumsum() - (counts - 1) / 2
    return [distinct.tolist(), ndtri((ranks - 3 / 8) / (len(values) + 1 / 4)).tolist()]
