"""The design of one test, weighted and adjusted, for independent or repeated scans.

A block is a set of scans that may be correlated: a subject's visits, or a family. Blocks are
independent, and every subject has the same total weight whatever its number of scans.

The error variance is estimated from each block's residuals along that block's own regressors. The
statistic is therefore the least-squares t or F for independent scans, the t test of subject means
for a between-subject term, and the t test of subject slopes for a balanced within-subject term.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.linalg import pinv
from scipy.sparse import csr_array

from neurodr.arrays import Array
from neurodr.association.hypothesis import Hypothesis
from neurodr.errors import InputError
from neurodr.inference.significance import normalize_columns

MIN_BLOCKS = 6  # with fewer, no two-sided sign-flipping test can reach p = 0.05
RANK_TOLERANCE = 1e-10  # of a sum of squares
_MIN_WITHIN_TO_BETWEEN_VARIANCE = 2.0
# Intercepts per subject must leave this fraction of the regressors' sum of squares.
_MIN_WITHIN_INFORMATION = 0.1
# A block's direction with less of its regressors' sum of squares is not a degree of freedom.
_MIN_DIRECTION_FRACTION = 0.01


@dataclass(frozen=True)
class Grouping:
    """Which of a cohort's n scans are related. All codes start at 0."""

    subjects: Array  # (n,)
    blocks: Array  # (n,) each contains whole subjects
    sites: Array  # (n,)

    @classmethod
    def from_labels(cls, subjects: Array, blocks: Array, sites: Array | None = None) -> Grouping:
        """Encode the (n,) labels of `subjects`, `blocks` and optional `sites`."""
        site_codes = np.zeros(len(blocks), int) if sites is None else _encode_labels(sites)
        return cls(_encode_labels(subjects), _encode_labels(blocks), site_codes)


def _encode_labels(labels: Array) -> Array:
    return np.unique(labels, return_inverse=True)[1]


def build_indicators(codes: Array, values: Array) -> csr_array:
    """Return the sparse matrix with `values[i]` in row i and column `codes[i]`."""
    return csr_array((values, (np.arange(len(codes)), codes)))


@dataclass(frozen=True)
class Adjustment:
    """The weighted least-squares projection of m rows off the nuisance terms."""

    root_weights: Array  # (m,)
    units: Array | None  # (m,) codes of the subjects or families that each have an intercept
    intercepts: csr_array  # (m, units) orthonormal
    basis: Array  # (m, q) orthonormal, and orthogonal to `intercepts`

    @classmethod
    def from_design(cls, nuisance: Array, root_weights: Array, units: Array | None) -> Adjustment:
        """Orthonormalise the (m, q) `nuisance`, which may be rank-deficient."""
        intercepts = csr_array((len(nuisance), 0))
        if units is not None:
            norms = np.sqrt(np.bincount(units, root_weights**2))
            intercepts = build_indicators(units, root_weights / np.where(norms, norms, 1)[units])
        design = normalize_columns(root_weights[:, None] * nuisance)
        design -= intercepts @ (intercepts.T @ design)
        basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
        return cls(root_weights, units, intercepts, basis[:, singular_values > 1e-8])

    def residualize_weighted(self, weighted: Array) -> Array:
        """Overwrite the (m, c) `weighted` values with their residuals, and return them."""
        weighted -= self.basis @ (self.basis.T @ weighted)
        if self.units is not None:
            weighted -= self.intercepts @ (self.intercepts.T @ weighted)
        return weighted

    def compute_residuals(self, values: Array) -> Array:
        """Weight the (m, c) `values`, and return their residuals."""
        return self.residualize_weighted(self.root_weights[:, None] * values)


@dataclass(frozen=True)
class ContrastModel:
    """A hypothesis over m scans, reduced to k orthonormal regressors."""

    hypothesis: Hypothesis
    grouping: Grouping
    within: str | None  # "subject" or "family", if each has its own intercept
    adjustment: Adjustment
    regressors: Array  # (m, k) weighted, adjusted and orthonormal
    error_basis: csr_array  # (m, M) orthonormal; each column lies in one block
    df: float  # of the error

    @classmethod
    def from_hypothesis(cls, hypothesis: Hypothesis, grouping: Grouping) -> ContrastModel:
        """Build the model, or raise `InputError` if `hypothesis` cannot be tested."""
        return cls._from_level(hypothesis, grouping, _select_level(hypothesis, grouping))

    def select_rows(self, mask: Array) -> ContrastModel:
        """Return the same test on the scans in the (m,) `mask`, or raise `InputError`."""
        return self._from_level(_select_rows(self.hypothesis, mask), self.grouping, self.within)

    @classmethod
    def _from_level(
        cls, hypothesis: Hypothesis, grouping: Grouping, within: str | None
    ) -> ContrastModel:
        hypothesis, adjustment = _build_adjustment(hypothesis, grouping, within)
        regressors = adjustment.compute_residuals(hypothesis.regressors)
        weighted = adjustment.root_weights[:, None] * hypothesis.regressors
        if not _has_information(regressors, weighted, RANK_TOLERANCE):
            raise InputError(
                f"{hypothesis.name!r} cannot be tested, because the other terms, the covariates "
                "and the sites determine it. Remove one of those, or add --site none."
            )
        regressors = orthonormalize_columns(regressors)
        blocks = _encode_labels(grouping.blocks[hypothesis.rows])
        error_basis, block_count = _build_error_basis(regressors, blocks)
        leverage = np.sum((error_basis.T @ np.hstack([adjustment.basis, regressors])) ** 2)
        df = round(float(error_basis.shape[1] - leverage), 6)
        if block_count < MIN_BLOCKS or df < regressors.shape[1] + 2:
            raise InputError(
                f"{hypothesis.name!r} cannot be tested: {block_count} independent subjects or "
                f"families leave {max(df, 0):.0f} degrees of freedom, and it needs {MIN_BLOCKS} "
                f"and {regressors.shape[1] + 2}. Use fewer terms, or more subjects."
            )
        return cls(hypothesis, grouping, within, adjustment, regressors, error_basis, df)

    @property
    def rank(self) -> int:
        """The number of tested regressors: 1 for a t test."""
        return self.regressors.shape[1]

    @property
    def blocks(self) -> Array:
        """(m,) each scan's block, as coded in the whole cohort."""
        return self.grouping.blocks[self.hypothesis.rows]

    @property
    def block_count(self) -> int:
        return len(np.unique(self.blocks))

    @property
    def effect_size_name(self) -> str:
        """Cohen's "d" between two groups of subjects, and otherwise the partial correlation "r"."""
        return "d" if self.hypothesis.effect.kind == "difference" and not self.within else "r"

    def compute_observed_residuals(self, values: Array) -> Array:
        """Return residuals of (m, c) `values` fitted on non-NaN rows alone, and 0 at the others."""
        residuals, adjustment = np.empty(values.shape), self.adjustment
        for is_observed, columns in iterate_missing_patterns(values):
            observed = Adjustment.from_design(
                self.hypothesis.nuisance, adjustment.root_weights * is_observed, adjustment.units
            )
            residuals[:, columns] = observed.compute_residuals(np.nan_to_num(values[:, columns]))
        return residuals

    def compute_adjusted_values(self, values: Array) -> Array:
        """Remove the other variables' fitted effects from (m, c) `values`, keeping their means."""
        hypothesis, adjusted = self.hypothesis, np.empty(values.shape)
        other_terms = np.column_stack([np.ones(len(values)), hypothesis.other_terms])
        terms = hypothesis.variable_terms / np.linalg.norm(hypothesis.variable_terms, axis=0)
        for is_observed, columns in iterate_missing_patterns(values):
            root_weights = self.adjustment.root_weights * is_observed
            adjustment = Adjustment.from_design(other_terms, root_weights, self.adjustment.units)
            residuals = adjustment.compute_residuals(np.nan_to_num(values[:, columns]))
            design = adjustment.compute_residuals(terms)
            coefficients = pinv(design, atol=1e-8) @ residuals
            errors = (residuals - design @ coefficients) / self.adjustment.root_weights[:, None]
            adjusted[:, columns] = terms @ coefficients + errors
        adjusted[np.isnan(values)] = np.nan
        return adjusted + np.nanmean(values - adjusted, axis=0)


def iterate_missing_patterns(values: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each (m,) mask of non-NaN rows in `values`, with the indices of its columns."""
    is_observed = ~np.isnan(values)
    patterns = pd.Series([column.tobytes() for column in np.packbits(is_observed, axis=0).T])
    for columns in patterns.groupby(patterns).indices.values():
        yield is_observed[:, columns[0]], np.asarray(columns)


def orthonormalize_columns(columns: Array) -> Array:
    """Orthonormalise each (m, k) matrix of `columns`, keeping the sign of a single column."""
    left, _, right = np.linalg.svd(columns, full_matrices=False)
    return left @ right


def _has_information(adjusted: Array, original: Array, min_fraction: float) -> bool:
    """Return whether `adjusted` keeps `min_fraction` of each combination of `original` columns."""
    _, singular_values, axes = np.linalg.svd(original, full_matrices=False)
    if (
        len(singular_values) < original.shape[1]
        or singular_values[-1] <= 1e-12 * singular_values[0]
    ):
        return False
    return bool(np.linalg.svdvals(adjusted @ axes.T / singular_values)[-1] ** 2 > min_fraction)


def _get_units(hypothesis: Hypothesis, grouping: Grouping, level: str) -> Array:
    """Return the (m,) codes of each scan's "subject" or "family", according to `level`."""
    return (grouping.subjects if level == "subject" else grouping.blocks)[hypothesis.rows]


def _build_adjustment(
    hypothesis: Hypothesis, grouping: Grouping, within: str | None
) -> tuple[Hypothesis, Adjustment]:
    """Return `hypothesis` on the scans that inform a test at level `within`, and its adjustment."""
    subjects = _get_units(hypothesis, grouping, "subject")
    root_weights = np.bincount(subjects)[subjects] ** -0.5
    if within is None:
        return hypothesis, Adjustment.from_design(hypothesis.nuisance, root_weights, None)
    units = _get_units(hypothesis, grouping, within)
    is_repeated = np.bincount(units)[units] > 1
    if not is_repeated.any():
        raise InputError(f"{hypothesis.name!r} cannot be tested: no {within} has two scans.")
    subset = _select_rows(hypothesis, is_repeated)
    return subset, Adjustment.from_design(
        subset.nuisance, root_weights[is_repeated], _encode_labels(units[is_repeated])
    )


def _select_level(hypothesis: Hypothesis, grouping: Grouping) -> str | None:
    """Decide whether `hypothesis` is tested within subjects, within families, or across all scans.

    Intercepts per subject remove the variance between subjects, and the bias of a dropout that
    depends on a subject's level. They also remove all information between subjects, so they are
    used only if a tested variable has little.
    """
    for level in ("subject", "family"):
        units = _get_units(hypothesis, grouping, level)
        is_repeated = np.bincount(units)[units] > 1
        # A subject with one scan does not show whether a variable changes between visits.
        has_repeats = level == "subject" and len(np.unique(units[is_repeated])) >= MIN_BLOCKS
        mask = is_repeated | (not has_repeats)
        if not is_repeated.any() or not any(
            _is_within_variable(variable, units[mask], level == "subject")
            for _, variable in hypothesis.variables[mask].items()
        ):
            continue
        subset, adjustment = _build_adjustment(hypothesis, grouping, level)
        _, pooled = _build_adjustment(hypothesis, grouping, None)
        if _has_information(
            adjustment.compute_residuals(subset.regressors),
            pooled.compute_residuals(hypothesis.regressors),
            _MIN_WITHIN_INFORMATION,
        ):
            return level
    return None


def _is_within_variable(variable: pd.Series, units: Array, has_baseline: bool) -> bool:
    """Return whether `variable` varies mostly within the (m,) `units`.

    With `has_baseline`, units may instead be compared at a common baseline, which is the minimum of
    a number or the commonest category: visit times differ between subjects only through dropout.
    """
    by_unit = pd.get_dummies(variable.to_frame()).astype(float).groupby(units)
    between = by_unit.mean().var(ddof=0).sum()
    if has_baseline and is_numeric_dtype(variable):
        between = min(between, by_unit.min().var(ddof=0).sum())
    elif has_baseline:
        fraction = by_unit.max().mean().max()
        between = min(between, 2 * fraction * (1 - fraction))
    return bool(by_unit.var(ddof=0).mean().sum() > _MIN_WITHIN_TO_BETWEEN_VARIANCE * between)


def _select_rows(hypothesis: Hypothesis, mask: Array) -> Hypothesis:
    return replace(
        hypothesis,
        rows=hypothesis.rows[mask],
        regressors=hypothesis.regressors[mask],
        nuisance=hypothesis.nuisance[mask],
        variable_terms=hypothesis.variable_terms[mask],
        other_terms=hypothesis.other_terms[mask],
        variables=hypothesis.variables[mask],
        variants=None if hypothesis.variants is None else hypothesis.variants[mask],
    )


def _build_error_basis(regressors: Array, blocks: Array) -> tuple[csr_array, int]:
    """Return an orthonormal basis of the (m, k) `regressors` in each block, and the block count.

    A block whose regressors are zero is not counted, unless it is a single scan.
    """
    m, k = regressors.shape
    is_single = np.bincount(blocks)[blocks] == 1
    regressors = np.where(is_single[:, None], np.eye(k)[0], regressors)
    products = (regressors[:, :, None] * regressors[:, None, :]).reshape(m, -1)
    grams = (build_indicators(blocks, np.ones(m)).T @ products).reshape(-1, k, k)
    squares, axes = np.linalg.eigh(grams)
    is_kept = squares > np.maximum(_MIN_DIRECTION_FRACTION * squares[:, -1:], RANK_TOLERANCE / m)
    axes /= np.sqrt(np.where(is_kept, squares, np.inf))[:, None, :]
    values = np.einsum("ij,ijk->ik", regressors, axes[blocks])
    indices = np.repeat(np.arange(m), k), (k * blocks[:, None] + np.arange(k)).ravel()
    basis = csr_array((values.ravel(), indices))[:, np.flatnonzero(is_kept)]
    return basis, int(is_kept.any(axis=1).sum())
