"""Wilkinson formulas: parsing, validation, and the design matrix.

formulaic evaluates a formula's factors as Python. A formula may come from a config file, so each
factor is first checked against a small grammar that has no attribute access and no other function.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Term, Token
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from pandas.api.types import is_numeric_dtype

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.tables.column_names import normalize_column_name

_FUNCTIONS = ("C", "I", "bs", "cr", "poly", "center", "scale", "log", "log10", "exp", "sqrt")
_CODINGS = ("contr.treatment", "contr.sum", "Treatment", "Sum")
_CALLABLES = {*_FUNCTIONS, *_CODINGS, "np.log", "np.log10", "np.exp", "np.sqrt"}
_ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow


@dataclass(frozen=True)
class DesignTerm:
    name: str
    variables: dict[str, str]  # by column of the table, the factor that uses it
    columns: list[int]  # of the design matrix


@dataclass(frozen=True)
class FormulaDesign:
    matrix: Array  # (n, q) of full rank
    coefficient_names: list[str]
    terms: list[DesignTerm]
    variables: pd.DataFrame  # (n rows) under the names that the formula uses


@dataclass(frozen=True)
class ModelFormula:
    """The validated right side of a formula."""

    text: str
    terms: SimpleFormula

    @classmethod
    def parse(cls, text: str) -> ModelFormula:
        """Parse `text` without evaluating it. Raise `InputError` unless it is in the grammar."""
        try:
            terms = Formula(text)
            if not isinstance(terms, SimpleFormula):
                raise InputError(
                    f"--formula {text!r} must be the right side alone, without ~ or |: each voxel "
                    "is the response, and repeated scans of a subject need no random-effect term."
                )
            _require_effective_tokens(text, set(chain(*map(_map_variables, terms))))
        except InputError:
            raise
        except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
            raise InputError(f"--formula {text!r} cannot be read: {get_reason(error)}") from error
        return cls(text, terms)

    @property
    def variables(self) -> list[str]:
        """The names of the table's columns that the formula uses."""
        return list(dict.fromkeys(name for term in self.terms for name in _map_variables(term)))

    def build_design(self, table: pd.DataFrame, cases: Mapping[str, str]) -> FormulaDesign:
        """Evaluate the formula on `table`. `cases` gives, by column, the level to sort last."""
        factors = {
            name
            for term in self.terms
            for name, factor in _map_variables(term).items()
            if re.match(rf"C\(`?{re.escape(name)}`?[,)]", factor)
        }
        variables = _select_variables(table, self.variables, factors, cases)
        context = {"sqrt": np.sqrt, "cr": _build_natural_spline}
        try:
            with (
                np.errstate(all="ignore"),
                # formulaic would code a category that `levels` omits as the reference.
                warnings.catch_warnings(action="error", category=DataMismatchWarning),
            ):
                frame = self.terms.get_model_matrix(variables, context, na_action="ignore")
            matrix = frame.to_numpy(float)
        except DataMismatchWarning as error:
            raise InputError(
                f"--formula {self.text!r}: `levels` must list every category of its column. To "
                "exclude one, use --where."
            ) from error
        except (FormulaicError, ValueError, TypeError) as error:
            raise InputError(
                f"--formula {self.text!r} cannot be evaluated: {get_reason(error)}"
            ) from error
        terms = [
            DesignTerm("Intercept" if term == "1" else str(term), _map_variables(term), columns)
            for term, columns in frame.model_spec.term_indices.items()
        ]
        variables = variables.astype(dict.fromkeys(factors, "category"))
        design = FormulaDesign(matrix, list(frame.columns), terms, variables)
        _require_full_rank(design)
        return design


def get_reason(error: BaseException) -> str:
    """Return the first line of the message of `error`; formulaic adds terminal colour codes."""
    return str(error).strip().partition("\n")[0]


def _require_effective_tokens(text: str, variables: set[str]) -> None:
    """Raise `InputError` if a part of `text` has no effect on a formula that uses `variables`."""
    for token, following in pairwise([*tokenize(text), Token()]):
        if following.token in ("**", "^") and token.token != ")":
            raise InputError(
                f"--formula: {token}{following} crosses terms, and is not a power. Write "
                f"I({token}**2) or poly({token}, 2)."
            )
        if token.kind == Token.Kind.NAME and token.token not in variables:
            raise InputError(
                f"--formula {text!r} subtracts the term {token.token!r}. Write a difference as "
                "I(a - b), and put a column name that has a hyphen between backticks."
            )


def _map_variables(term: Term) -> dict[str, str]:
    """Return, for each column that `term` uses, the text of the factor that uses it."""
    return {name: factor.expr for factor in term.factors for name in _find_variables(factor)}


def _find_variables(factor: Factor) -> list[str]:
    if factor.eval_method == Factor.EvalMethod.LITERAL:
        return []
    if factor.eval_method == Factor.EvalMethod.LOOKUP:
        return [factor.expr]
    aliases: dict[str, str] = {}
    # The alias of a name in backticks must differ from every plain name.
    plain_names = dict.fromkeys(re.findall(r"\w+", re.sub("`.*?`", " ", factor.expr)))
    code = sanitize_variable_names(factor.expr, plain_names, aliases)
    expression = ast.parse(code, mode="eval").body
    return [aliases.get(name, name) for name in _iterate_names(expression, is_argument=False)]


def _iterate_names(node: ast.expr, is_argument: bool) -> Iterator[str]:
    """Yield the column names in `node`. Text and lists are allowed only if it `is_argument`."""
    match node:
        case ast.Name() | ast.Attribute() if ast.unparse(node) in _CODINGS and is_argument:
            pass
        case ast.Name(id=name):
            yield name
        case ast.Constant(value=value) if is_argument or isinstance(value, int | float):
            pass
        case ast.List(elts=items) | ast.Tuple(elts=items) if is_argument:
            for item in items:
                yield from _iterate_names(item, is_argument=True)
        case ast.Compare(left=left, comparators=[right]):
            for operand in (left, right):
                yield from _iterate_names(operand, is_argument=True)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
            yield from _iterate_names(operand, is_argument=False)
        case ast.BinOp(left=left, op=operator, right=right) if isinstance(operator, _ARITHMETIC):
            names = [*_iterate_names(left, False), *_iterate_names(right, False)]
            if isinstance(operator, ast.Pow) and not names:  # 9**9**9 would not finish.
                raise InputError(f"--formula: write {ast.unparse(node)} as a number.")
            yield from names
        case ast.Call(func=function) if ast.unparse(function) in _CALLABLES:
            for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
                yield from _iterate_names(argument, is_argument=True)
        case _:
            raise InputError(
                f"--formula cannot contain {ast.unparse(node)!r}. It may use columns, arithmetic, "
                f"comparisons and the functions {', '.join(_FUNCTIONS)}. Put a column name that "
                "has spaces or punctuation between backticks."
            )


def _build_natural_spline(values: pd.Series, *arguments: Any, **options: Any) -> Array:
    """Return formulaic's `cr` basis. Unconstrained, it spans the intercept, so drop a column."""
    basis = np.column_stack(list(TRANSFORMS["cr"](values, *arguments, **options).values()))
    return basis[:, 1:] if options.get("constraints") is None else basis


def _select_variables(
    table: pd.DataFrame, names: list[str], factors: set[str], cases: Mapping[str, str]
) -> pd.DataFrame:
    """Return the columns `names` of `table`, with text as categories in sorted order.

    `factors` are the columns inside C(). Other numbers stay floats, whose powers cannot overflow.
    """
    columns = {normalize_column_name(str(name)): column for name, column in table.items()}
    unused_cases = {normalize_column_name(name): case for name, case in cases.items()}
    variables = pd.DataFrame(index=table.index)
    for name in names:
        column = columns[normalize_column_name(name)]
        if column.nunique() < 2:
            raise InputError(f"{name!r} is the same for every scan. Remove it from --formula.")
        if is_numeric_dtype(column):
            # Integers name the levels of C(column) as the table does: 1, not 1.0.
            has_levels = name in factors or column.nunique() == 2
            is_code = has_levels and (column % 1 == 0).all() and column.abs().max() < 2**15
            variables[name] = column.astype(int) if is_code else column.astype(float)
            continue
        levels = sorted(set(column))
        if (case := unused_cases.pop(normalize_column_name(name), None)) is not None:
            if case not in levels:
                raise InputError(f"--case {name}={case}: give one of {', '.join(levels)}.")
            levels.sort(key=case.__eq__)
        variables[name] = pd.Categorical(column, levels)
    if unused_cases:
        raise InputError(f"--case {min(unused_cases)}: give a categorical column of --formula.")
    return variables


def _require_full_rank(design: FormulaDesign) -> None:
    """Raise `InputError`, naming the first term that is not finite or not linearly independent."""
    is_finite = np.isfinite(design.matrix).all(axis=0)
    matrix = np.where(is_finite, design.matrix, 0)
    # Each pivot is the distance of a column from the span of the columns before it.
    pivots = np.abs(np.diag(np.linalg.qr(matrix, "r")))
    pivots = np.pad(pivots, (0, matrix.shape[1] - len(pivots)))
    is_independent = pivots > 1e-8 * np.linalg.norm(matrix, axis=0)
    for term in design.terms:
        if not is_finite[term.columns].all():
            raise InputError(
                f"The term {term.name!r} of --formula is infinite or undefined for some scans."
            )
        if dependent := [index for index in term.columns if not is_independent[index]]:
            raise InputError(
                f"--formula is rank-deficient at the term {term.name!r}: its coefficient "
                f"{design.coefficient_names[dependent[0]]!r} has no scans, or follows from the "
                "coefficients before it. Remove a term, or merge categories."
            )
