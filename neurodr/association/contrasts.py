"""The hypotheses that `--test` and `--contrast` define on a formula's design."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints
from pandas.api.types import is_numeric_dtype
from scipy.linalg import null_space

from neurodr.arrays import Array
from neurodr.association.formula import DesignTerm, FormulaDesign, get_reason
from neurodr.association.hypothesis import Effect, Hypothesis
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list, join_with_and

_MIN_SUBJECTS_PER_LEVEL = 5
_MAX_LISTED_NAMES = 20
_SIGNS = ("higher", "lower")


@dataclass(frozen=True)
class Contrast:
    """The hypothesis that `weights` @ coefficients = 0 in `design`."""

    name: str
    weights: Array  # (k, q) of full rank
    design: FormulaDesign

    @cached_property
    def terms(self) -> list[DesignTerm]:
        """The terms that have a non-zero weight."""
        return [term for term in self.design.terms if self.weights[:, term.columns].any()]

    @cached_property
    def variables(self) -> pd.DataFrame:
        """The columns of the table that `terms` use."""
        names = dict.fromkeys(name for term in self.terms for name in term.variables)
        return self.design.variables[list(names)]

    @property
    def variable_columns(self) -> list[int]:
        """The design's columns that depend on nothing but `variables`, including the intercept."""
        terms = (term for term in self.design.terms if term.variables.keys() <= set(self.variables))
        return [index for term in terms for index in term.columns]

    def build_hypothesis(self, extra_nuisance: Array, subjects: Array) -> Hypothesis:
        """Split the design into regressors and nuisance, and append (n, c) `extra_nuisance`."""
        for term in self.terms:
            _require_subjects_per_level(self.name, self.variables[list(term.variables)], subjects)
        matrix, columns = self.design.matrix, self.variable_columns
        effect, scale = _describe_effect(self)
        # Centred terms leave the formula's intercept as the mean over the scans.
        extra_nuisance = extra_nuisance - extra_nuisance.mean(axis=0)
        return Hypothesis(
            self.name,
            np.arange(len(matrix)),
            scale * matrix @ np.linalg.pinv(self.weights),
            np.hstack([matrix @ null_space(self.weights), extra_nuisance]),
            matrix[:, columns],
            np.hstack([np.delete(matrix, columns, axis=1), extra_nuisance]),
            self.variables,
            effect,
        )

    def generate_notes(self) -> Iterator[str]:
        """Warn if a tested term is part of a higher one, and so is tested at that term's origin."""
        tested = set(self.variables)
        moderators = dict.fromkeys(
            factor
            for term in self.design.terms
            if tested < term.variables.keys()
            for name, factor in term.variables.items()
            if name not in tested and not re.match(r"(center|scale)\(|C\(.*[sS]um", factor)
        )
        if moderators:
            yield (
                f"{self.name} is tested with {join_with_and(moderators)} at 0 or at the reference "
                "level. For the average effect, write center(COLUMN) for a number, and "
                "C(COLUMN, contr.sum) for a category."
            )


def parse_contrasts(
    design: FormulaDesign, term_names: Sequence[str], definitions: Sequence[str]
) -> list[Contrast]:
    """Return a contrast for each of `term_names`, then for each NAME=EXPRESSION definition."""
    identity = np.eye(design.matrix.shape[1])
    contrasts = [
        Contrast(name, identity[_find_term(design, name).columns], design) for name in term_names
    ]
    contrasts += [_parse_definition(design, definition) for definition in definitions]
    names = pd.Index([contrast.name for contrast in contrasts])
    if names.has_duplicates:
        raise InputError(f"Two tests are named {names[names.duplicated()][0]!r}. Remove one.")
    return contrasts


def _find_term(design: FormulaDesign, name: str) -> DesignTerm:
    """Find a term by its factors in any order or, if that is unambiguous, by its columns."""

    def split_factors(text: str) -> set[str]:
        return set(re.sub(r"[\s`'\"]", "", text).casefold().split(":"))

    factors = split_factors("Intercept" if name == "1" else name)
    matches = [term for term in design.terms if split_factors(term.name) == factors] or [
        term for term in design.terms if split_factors(":".join(term.variables)) == factors
    ]
    if len(matches) != 1 or not matches[0].columns:
        terms = format_truncated_list((term.name for term in design.terms), _MAX_LISTED_NAMES)
        raise InputError(f"--test {name}: give one of the terms of --formula: {terms}.")
    return matches[0]


def _parse_definition(design: FormulaDesign, definition: str) -> Contrast:
    """Parse NAME=EXPRESSION. Several expressions, separated by commas, make an F test."""
    name, _, expression = (part.strip() for part in definition.partition("="))
    if not (name and expression):
        raise InputError(f"--contrast {definition!r} is not of the form NAME=EXPRESSION.")
    # formulaic would read the punctuation inside a coefficient's name as operators.
    names = design.coefficient_names
    aliases = {coefficient: f"b{index}_" for index, coefficient in enumerate(names)}
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"`?(?<!\w)({alternatives})(?!\w)`?"
    aliased = re.sub(pattern, lambda match: f" {aliases[match[1]]} ", expression)
    try:
        constraints = LinearConstraints.from_spec(aliased, list(aliases.values()))
    except (FormulaicError, LookupError, RuntimeError, ValueError, ArithmeticError) as error:
        reason = f"{error} is unknown." if isinstance(error, KeyError) else get_reason(error)
        raise InputError(
            f"--contrast {name}: {reason} Give a linear combination of the coefficients "
            f"{format_truncated_list(names, _MAX_LISTED_NAMES)}."
        ) from error
    weights = np.asarray(constraints.constraint_matrix, float)
    if np.any(constraints.constraint_values):
        raise InputError(f"--contrast {name}: {expression!r} must have no constant term.")
    if not np.isfinite(weights).all() or np.linalg.matrix_rank(weights) < max(len(weights), 1):
        raise InputError(f"--contrast {name}: {expression!r} is zero, or has a redundant part.")
    return Contrast(name, weights, design)


def has_levels(variable: pd.Series) -> bool:
    """Return whether `variable` divides the scans into groups: it is text, or has two values."""
    return not is_numeric_dtype(variable) or variable.nunique() == 2


def _require_subjects_per_level(name: str, variables: pd.DataFrame, subjects: Array) -> None:
    """Raise `InputError` if a combination of the levels of `variables` has too few `subjects`."""
    labels = [
        f"{column} = " + variable.astype(str)
        for column, variable in variables.items()
        if has_levels(variable)
    ]
    if not labels:
        return
    cells = np.array([" with ".join(levels) for levels in zip(*labels, strict=True)])
    counts = pd.Series(subjects).groupby(cells).nunique()
    if counts.min() < _MIN_SUBJECTS_PER_LEVEL:
        raise InputError(
            f"{name!r} cannot be tested: {counts.idxmin()} has {counts.min()} subjects, and a "
            f"level needs {_MIN_SUBJECTS_PER_LEVEL}. Merge it with another, or exclude it with "
            "--where."
        )


def _describe_effect(contrast: Contrast) -> tuple[Effect, float]:
    """Classify `contrast`. Also return its value per unit of a difference between two levels."""
    terms, variables, name = contrast.terms, contrast.variables, contrast.name
    if len(contrast.weights) > 1:
        return Effect("omnibus"), 1.0
    if variables.shape[1] == 1 and (difference := _match_difference(contrast)):
        return difference
    weights = contrast.weights[0]
    if len(terms) == len(terms[0].columns) == 1 and weights.sum() > 0:
        if variables.shape[1] == 0:
            return Effect("mean", "above zero", "below zero"), 1.0
        if variables.shape[1] == 1 and terms[0].name == name:
            return Effect("slope"), 1.0
        if variables.shape[1] == 1:
            return Effect("contrast", *(f"{x} at a higher {terms[0].name}" for x in _SIGNS)), 1.0
        if variables.shape[1] == 2 and (effect := _describe_interaction(contrast)):
            return effect, 1.0
    return Effect("contrast", f"positive for {name}", f"negative for {name}"), 1.0


def _match_difference(contrast: Contrast) -> tuple[Effect, float] | None:
    """Find two levels of the contrast's only variable whose difference the contrast estimates."""
    design, weights = contrast.design, contrast.weights[0]
    [(column, variable)] = contrast.variables.items()
    if not has_levels(variable):
        return None
    is_used = np.isin(np.arange(len(weights)), contrast.variable_columns)
    rows = {
        level: design.matrix[row] * is_used for row, level in variable.drop_duplicates().items()
    }
    for case, reference in permutations(rows, 2):
        difference = rows[case] - rows[reference]
        scale = weights @ difference / (difference @ difference or 1.0)
        if scale > 0 and np.allclose(weights, scale * difference):
            higher, lower = (f"{sign} in {column} = {case} than in {reference}" for sign in _SIGNS)
            return Effect("difference", higher, lower, str(case), str(reference)), scale
    return None


def _describe_interaction(contrast: Contrast) -> Effect | None:
    """Describe the product of two variables, or return None if its column is not close to one."""
    moderator, predictor = sorted(
        (variable for _, variable in contrast.variables.items()), key=has_levels, reverse=True
    )
    if any(has_levels(variable) and variable.nunique() > 2 for variable in (moderator, predictor)):
        return None
    values = [
        pd.Categorical(variable).codes if has_levels(variable) else variable
        for variable in (moderator, predictor)
    ]
    first, second = np.array(values, float)
    main_effects = np.column_stack([np.ones(len(first)), first, second])
    products = np.column_stack([first * second, contrast.design.matrix @ contrast.weights[0]])
    products -= main_effects @ np.linalg.lstsq(main_effects, products)[0]
    if not np.isclose(abs(correlation := np.corrcoef(products.T)[0, 1]), 1):
        return None
    effect, condition = f"slope on {predictor.name}", f"at a higher {moderator.name}"
    if has_levels(moderator):
        reference, case = pd.Categorical(moderator).categories
        condition = f"in {moderator.name} = {case} than in {reference}"
    if has_levels(predictor):
        reference, case = pd.Categorical(predictor).categories
        effect = f"difference ({predictor.name} = {case} minus {reference})"
    signs = ("positive", "negative")[:: 1 if correlation > 0 else -1]
    positive, negative = (f"linked with a more {sign} {effect} {condition}" for sign in signs)
    return Effect("interaction", positive, negative)
