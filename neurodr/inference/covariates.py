"""The frozen coding of covariates: splines, indicators and pairwise interactions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import isqrt
from typing import Any

import numpy as np
import pandas as pd
import scipy
from pandas.api.types import is_numeric_dtype
from scipy.linalg import orth

from neurodr.arrays import Array
from neurodr.formatting import format_significant
from neurodr.outcomes.base import MIN_SUBJECTS
from neurodr.outcomes.targets import (
    convert_to_numbers,
    count_subjects_by_level,
    format_unknown_values,
    require_known_values,
)
from neurodr.solvers.linalg import residualize_on_basis
from neurodr.solvers.splines import choose_knots, fit_curve_terms

# The fitted effect of a smaller group would be little more than its members' own images.
MIN_GROUP_SIZE = 3
# A number with at most this many distinct values is a code, such as sex or a count of alleles.
_MAX_CODE_COUNT = 4
# Evidence of another unit: a shift of the median in standard deviations, or a ratio of the values.
_MAX_MEDIAN_SHIFT, _MAX_RATIO = 4, 50
# Each term costs about 1 / n of the unexplained variance, so interactions cost at most 2%.
_SUBJECTS_PER_INTERACTION = 50
_COVARIATE_KEYS = "column", "centre", "scale", "levels", "compared", "codes", "knots", "curves"
_INTERACTION_KEYS = "covariates", "indices", "main_effects", "limits"


@dataclass(frozen=True)
class Covariate:
    """A standardised number with any curve terms, or categories against the most frequent."""

    column: str
    centre: float = 0.0
    scale: float = 1.0
    levels: Sequence[str] = ()
    compared: Sequence[str] = ()  # the levels that have an indicator
    codes: Sequence[float] = ()  # a number's distinct values, if there are few
    knots: Sequence[float] = ()  # from a number's minimum to its maximum
    curves: Sequence[Sequence[float]] = ()  # each curve term's values at the knots

    @classmethod
    def fit(cls, column: pd.Series, groups: Array, curve_count: int) -> Covariate:
        """Learn the coding of `column`, with at most `curve_count` non-linear terms."""
        name = str(column.name)
        if not is_numeric_dtype(column):
            counts = count_subjects_by_level(column.to_numpy(), groups)
            compared = counts[counts >= MIN_GROUP_SIZE].drop(counts.idxmax(), errors="ignore")
            return cls(name, levels=list(counts.index), compared=list(compared.index))
        values = column.to_numpy(float)
        centre, scale, distinct = float(column.mean()), float(column.std()), np.unique(values)
        knots = choose_knots(values, curve_count)
        curves = fit_curve_terms((values - centre) / (scale or 1), (knots - centre) / (scale or 1))
        codes = distinct.tolist() if len(distinct) <= _MAX_CODE_COUNT else []
        return cls(name, centre, scale, codes=codes, knots=knots.tolist(), curves=curves.tolist())

    @property
    def terms(self) -> list[str]:
        """The names of the columns of `encode`, except the curve terms, which come last."""
        if not self.levels:
            return [self.column]
        return [f"{self.column}={level}" for level in self.compared]

    @property
    def is_discrete(self) -> bool:
        return bool(self.levels or self.codes)

    def encode(self, column: pd.Series) -> Array:
        """Return the (n, k) terms. Beyond the training range, the curve terms are constant."""
        if self.levels:
            require_known_values(column, self.levels)
            return encode_indicators(column.to_numpy(), self.compared)
        values = convert_to_numbers(column)
        line = ((values - self.centre) / self.scale)[:, None]
        if not self.curves:
            return line
        spline = scipy.interpolate.CubicSpline(
            self.knots, np.transpose(self.curves), bc_type="natural"
        )
        return np.hstack([line, spline(values.clip(self.knots[0], self.knots[-1]))])

    def describe_mismatch(self, column: pd.Series) -> str | None:
        """Return why another cohort's `column` seems to be in other codes or units, if it does."""
        if self.levels:
            return None
        values = convert_to_numbers(column)
        if self.codes:
            unknown = sorted(set(values.tolist()) - set(self.codes))
            return format_unknown_values(self.column, unknown, self.codes) if unknown else None
        median, limits = np.median(values), self.knots or [self.centre]
        is_shifted = abs(median - self.centre) > _MAX_MEDIAN_SHIFT * self.scale
        ratio = np.abs(values).max() / max(np.abs(limits).max(), self.scale)
        is_small = 0 < ratio < 1 / _MAX_RATIO and len(values) >= MIN_SUBJECTS
        if (is_shifted and not limits[0] <= median <= limits[-1]) or is_small or ratio > _MAX_RATIO:
            low, high, mean, std = map(
                format_significant, (values.min(), values.max(), self.centre, self.scale)
            )
            return (
                f"{self.column!r} seems to be in other units: it runs from {low} to {high} here, "
                f"but in training its mean was {mean} (SD {std}). Convert it."
            )
        return None

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _COVARIATE_KEYS}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Covariate:
        return cls(*(stored[key] for key in _COVARIATE_KEYS))


@dataclass(frozen=True)
class Interaction:
    """The product of two main terms, minus its regression on all the main terms.

    The coefficients of the main terms therefore remain average effects.
    """

    covariates: Sequence[str]
    indices: Sequence[int]  # of the two factors among the main terms
    main_effects: Sequence[float]
    limits: Sequence[float]  # the training range, beyond which the term is constant

    def compute_term(self, main_terms: Array) -> Array:
        """Return the (n,) term, given the (n, q) `main_terms`."""
        term = main_terms[:, self.indices].prod(axis=1) - main_terms @ self.main_effects
        return term.clip(*self.limits)

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _INTERACTION_KEYS}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Interaction:
        return cls(*(stored[key] for key in _INTERACTION_KEYS))


def fit_interactions(
    covariates: Sequence[tuple[Covariate, range]], main_terms: Array, groups: Array
) -> list[Interaction]:
    """Return as many pairwise interactions as the number of `groups` allows.

    Each of `covariates` comes with its columns in the (n, q) `main_terms`. A product is omitted if
    earlier terms determine it, or if it depends on fewer than `MIN_GROUP_SIZE` groups.
    """
    group_count = len(np.unique(groups))
    max_count = min(group_count // _SUBJECTS_PER_INTERACTION, isqrt(group_count))
    if len(covariates) < 2:
        return []
    interactions: list[Interaction] = []
    basis, inverse = orth(main_terms), np.linalg.pinv(main_terms, rcond=1e-10)
    for names, indices in _iter_candidate_products(covariates):
        if len(interactions) == max_count:
            break
        values = main_terms[:, indices].prod(axis=1)
        residuals = residualize_on_basis(basis, values)
        squares = np.bincount(groups, residuals**2)
        if squares.sum() > max(1e-8 * values @ values, MIN_GROUP_SIZE * squares.max()):
            basis = np.column_stack([basis, residuals / np.linalg.norm(residuals)])
            term = values - main_terms @ (effects := inverse @ values)
            limits = [float(term.min()), float(term.max())]
            interactions.append(Interaction(names, indices, effects.tolist(), limits))
    return interactions


def _iter_candidate_products(
    covariates: Sequence[tuple[Covariate, range]],
) -> Iterator[tuple[list[str], list[int]]]:
    """Yield the names and column indices of each product, most important first.

    Products of linear terms come first, led by a number with a discrete covariate such as sex. Then
    come the curve terms of those numbers. The order of `covariates` has no effect.
    """
    by_name = sorted(covariates, key=lambda item: item[0].column.casefold())
    blocks = []
    for pair in combinations(by_name, 2):
        (first, first_columns), (second, second_columns) = sorted(
            pair, key=lambda item: item[0].is_discrete
        )
        names, is_mixed = [first.column, second.column], first.is_discrete != second.is_discrete
        factors = second_columns[: len(second.terms)]
        lines = list(product(first_columns[: len(first.terms)], factors))
        blocks.append(((False, len(lines), not is_mixed), names, lines))
        if is_mixed:
            blocks.append(
                ((True, len(factors), False), names, list(product(first_columns[1:], factors)))
            )
    for _, names, products in sorted(blocks, key=lambda block: block[0]):
        yield from ((names, list(indices)) for indices in products)


def encode_indicators(values: Array, levels: Sequence[str] | Array) -> Array:
    """Return the (n, len(levels)) indicators of the (n,) `values`."""
    return (values[:, None] == np.asarray(levels, object)).astype(float)
