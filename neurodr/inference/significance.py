"""Tests of held-out and of frozen predictions, and the correction for multiple tests."""

from typing import override

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from neurodr.arrays import Array
from neurodr.solvers.linalg import normalize_rows, residualize_on_basis
from neurodr.solvers.robust_regression import MIN_P_VALUE, fit_robust_regression

# Relative to a column's norm, so that rounding in single precision does not count as a prediction.
_TOLERANCE = 1e-5


class HeldOutTest:
    """A test that held-out predictions of one outcome add to the (n, q) `nuisance`.

    `responses` are (n,), or (k, n) under k null models. `groups` and `folds` are (n,).

    The nuisance is fitted to all rows, so a site costs one degree of freedom, not one in each fold.
    That leaks nothing: a model learns from the residuals of its training rows, which are
    uncorrelated with the residuals of the held-out rows from the fit to all rows.
    """

    def __init__(self, responses: Array, nuisance: Array, groups: Array, folds: Array) -> None:
        self._groups = groups
        self._folds = folds[np.unique(groups, return_index=True)[1]]
        self._basis = compute_column_basis(normalize_columns(compute_group_means(nuisance, groups)))
        columns = np.atleast_2d(responses).T
        centred = compute_group_means(columns - columns[0], groups)
        self._residuals = residualize_on_basis(self._basis, normalize_columns(centred))

    @property
    def outcome_varies(self) -> bool:
        """Whether the nuisance leaves anything to predict."""
        return bool(np.linalg.norm(self._residuals, axis=0).min() > _TOLERANCE)

    def compute_z(self, predicted: Array, scores: Array | None = None) -> float:
        """Return the least of `compute_z_values`, which is valid under all the null models."""
        return float(self.compute_z_values(predicted, scores).min())

    def compute_z_values(self, predicted: Array, scores: Array | None = None) -> Array:
        """Return (k,) statistics of the (n,) `predicted`; NaN without degrees of freedom.

        The (n, r) `scores` are further covariates, with separate coefficients in each fold.
        """
        scores = np.empty((len(predicted), 0)) if scores is None else scores
        columns = np.column_stack([np.ones(len(predicted)), scores, predicted])
        direction, fold_basis = self._pool_folds(compute_group_means(columns, self._groups))
        basis = np.hstack([self._basis, fold_basis])
        df = len(basis) - basis.shape[1]
        if df < 2 or not self.outcome_varies:
            return np.full(self._residuals.shape[1], np.nan)
        y = residualize_on_basis(fold_basis, self._residuals)
        if not direction.any() or np.linalg.norm(y, axis=0).min() < _TOLERANCE:
            return np.zeros(y.shape[1])
        x = direction / np.linalg.norm(direction)
        residuals = y - np.outer(x, x @ y)
        # HC3: an extreme prediction has high leverage, which shrinks its own residual.
        leverage = x**2 / np.maximum(1 - np.sum(self._basis**2, axis=1), _TOLERANCE)
        variance = (x / np.maximum(1 - leverage, _TOLERANCE)) ** 2 @ residuals**2
        # Restore, on average, the variance that the other terms remove from the residuals.
        variance *= df / np.sum((1 - np.sum(basis**2, axis=1)) ** 2)
        # The robust variance can be far too small by chance, so the ordinary one is its floor.
        variance = np.maximum(variance, np.sum(residuals**2, axis=0) / df)
        t = x @ self._residuals / np.sqrt(np.maximum(variance, _TOLERANCE**4))
        return _convert_to_z(t, df)

    def _pool_folds(self, columns: Array) -> tuple[Array, Array]:
        """Adjust the last of `columns` for the others and standardise it, in each fold.

        Returns the sum over the folds, and an orthonormal basis of all that was adjusted for.
        """
        direction, bases = np.zeros(len(columns)), []
        for fold in np.unique(self._folds):
            in_fold = self._folds == fold
            fold_columns = normalize_columns(columns * in_fold[:, None])
            adjusted = residualize_on_basis(self._basis, fold_columns)
            bases.append(compute_column_basis(adjusted[:, :-1]))
            residual = residualize_on_basis(bases[-1], adjusted[:, -1])
            if (norm := np.linalg.norm(residual)) > _TOLERANCE:
                direction += residual / norm * np.sqrt(in_fold.sum())
        return direction, compute_column_basis(np.hstack(bases))


class RepeatedMeasuresTest(HeldOutTest):
    """The stronger of two tests, with Šidák's correction: between groups, and within them.

    An outcome that varies mostly within groups may be a repeated task, or a trait that is measured
    unreliably. The second test centres every column in each group, and tests the groups'
    covariances against zero.
    """

    def __init__(self, responses: Array, nuisance: Array, groups: Array, folds: Array) -> None:
        self._between_test = HeldOutTest(responses, nuisance, groups, folds)
        self._groups, self._folds = np.unique(groups, return_inverse=True)[1], folds
        self._basis = compute_column_basis(self._center_columns(nuisance))
        centred = self._center_columns(np.atleast_2d(responses).T)
        self._residuals = residualize_on_basis(self._basis, centred)

    @override
    def compute_z_values(self, predicted: Array, scores: Array | None = None) -> Array:
        between = self._between_test.compute_z_values(predicted, scores)
        within = self._compute_within_z_values(predicted, scores)
        test_count = np.isfinite([between, within]).sum(axis=0)
        return ndtri_exp(test_count * log_ndtr(np.fmax(between, within)))

    def _compute_within_z_values(self, predicted: Array, scores: Array | None) -> Array:
        columns = np.column_stack([predicted] if scores is None else [scores, predicted])
        direction, _ = self._pool_folds(self._center_columns(columns))
        products = np.zeros((self._groups.max() + 1, self._residuals.shape[1]))
        np.add.at(products, self._groups, direction[:, None] * self._residuals)
        products = products[np.bincount(self._groups) > 1]
        if len(products) < 3 or not self.outcome_varies:
            return np.full(products.shape[1], np.nan)
        std_error = np.maximum(products.std(axis=0, ddof=1), _TOLERANCE) / np.sqrt(len(products))
        return _convert_to_z(products.mean(axis=0) / std_error, len(products) - 1)

    def _center_columns(self, columns: Array) -> Array:
        """Scale the (n, k) `columns` to unit norm, and subtract each group's means."""
        columns = normalize_columns(columns - columns[0])
        return columns - compute_group_means(columns, self._groups)[self._groups]


def select_held_out_test(values: Array, groups: Array) -> type[HeldOutTest]:
    """Return `RepeatedMeasuresTest` if the (n,) `values` vary mostly within `groups`."""
    codes = np.unique(groups, return_inverse=True)[1]
    between = compute_group_means(values[:, None], codes)[codes].var()
    return RepeatedMeasuresTest if values.var() > 2 * between else HeldOutTest


def _convert_to_z(t: Array, df: int) -> Array:
    """Return the signed root of the likelihood ratio of `t`, with half of `df`.

    A pair of subjects in different folds enters `t` twice, once with each held out.
    """
    return np.sign(t) * np.sqrt(df / 2 * np.log1p(t**2 / df))


def normalize_columns(columns: Array) -> Array:
    """Scale each of the (n, k) `columns` to unit norm. A zero column stays zero."""
    return normalize_rows(columns.T).T


def compute_column_basis(columns: Array) -> Array:
    """Return an orthonormal basis of `columns`, whose norms were 1 before any adjustment."""
    basis, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, singular_values > _TOLERANCE]


def compute_p_value(z: Array | float) -> Array:
    """Return the one-sided p-value of `z`: only a positive correlation is prediction."""
    return np.maximum(ndtr(-z), MIN_P_VALUE)


def compute_frozen_p_value(
    responses: Array, nuisance: Array, predicted: Array, groups: Array
) -> float:
    """Test, one-sided, that a frozen model's (n,) `predicted` add to the (n, q) `nuisance`.

    The result is the largest p-value over the (k, n) `responses`.
    """
    p_values = []
    for response in responses:
        table = fit_robust_regression(np.column_stack([nuisance, predicted]), response, groups)
        estimate, p_value = table["estimate"].iat[-1], table["p_value"].iat[-1]
        if np.isnan(estimate) and table["p_value"].notna().any():
            return 0.5  # As in a fit, a prediction that adds only a constant has a statistic of 0.
        p_values.append(p_value / 2 if estimate > 0 else 1 - p_value / 2)
    return float(np.max(p_values))


def compute_group_means(values: Array, groups: Array) -> Array:
    """Average the (n, k) `values` within each of the sorted distinct `groups`."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), values.shape[1]))
    np.add.at(sums, codes, values)
    return sums / counts[:, None]


def adjust_holm(p_values: Array) -> Array:
    """Return Holm's adjusted `p_values`. Missing values stay missing and are not counted."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
