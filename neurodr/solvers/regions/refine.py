"""A ridge fit, after selection, on the basis columns that BIC excluded from selected regions.

BIC's penalty per dimension suits selection but is too high for prediction: many weak dimensions
of a selected region can together improve accuracy.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from neurodr.arrays import Array
from neurodr.solvers.glm import apply_inverse_link
from neurodr.solvers.regions.refit import RegionFit, RegionProblem, Term

_MAX_TOTAL_COLUMNS = 1000  # over all the selected regions
_PENALTIES = np.logspace(-4, 2, 25)  # as fractions of a region's excluded variance


def refine_fit(problem: RegionProblem, fit: RegionFit) -> RegionFit:
    """Add the excluded columns of the regions of `fit`, at the penalty of highest evidence.

    For a binary outcome their coefficients are one Newton step from `fit`. `bic` is unchanged.
    """
    selectors = [
        _select_excluded_columns(problem, term, _MAX_TOTAL_COLUMNS // len(fit.terms))
        for term in fit.terms
    ]
    if not any(selector.size for selector in selectors):
        return fit
    columns = problem.bases.columns
    blocks = [
        columns[region].T @ selector
        for region, selector in zip(fit.regions, selectors, strict=True)
    ]
    ends = np.cumsum([block.shape[1] for block in blocks])[:-1]
    ridge_coefficients, column_dfs = (
        np.split(values, ends) for values in _fit_marginal_ridge(problem, fit, np.hstack(blocks))
    )
    added = np.column_stack(
        [
            block @ ridge_coefficient
            for block, ridge_coefficient in zip(blocks, ridge_coefficients, strict=True)
        ]
    )
    refit = replace(problem, offset=problem.offset + added.sum(axis=1)).fit_terms(fit.terms)
    coefficients = [
        selector @ ridge_coefficient
        for selector, ridge_coefficient in zip(selectors, ridge_coefficients, strict=True)
    ]
    for combined, leading in zip(coefficients, refit.coefficients, strict=True):
        combined[: len(leading)] += leading
    terms = zip(fit.terms, column_dfs, strict=True)
    return replace(
        fit,
        terms=tuple(replace(term, df=term.df + column_df.sum()) for term, column_df in terms),
        coefficients=coefficients,
        contributions=refit.contributions + added,
        linear=refit.linear,
    )


def _select_excluded_columns(problem: RegionProblem, term: Term, max_count: int) -> Array:
    """Return an (m, c) matrix that selects up to `max_count` columns beyond the rank of `term`.

    The columns keep their relative voxel-space scales, normalised to a total variance of 1.
    """
    variances = problem.bases.variances[term.region]
    indices = len(term.features) + np.flatnonzero(variances[len(term.features) :])[:max_count]
    return np.eye(len(variances))[:, indices] * np.sqrt(
        variances[indices] / variances[indices].sum()
    )


def _fit_marginal_ridge(
    problem: RegionProblem, fit: RegionFit, extra: Array
) -> tuple[Array, Array]:
    """Return the ridge coefficients and degrees of freedom of (n, c) `extra`, added to `fit`."""
    probabilities = apply_inverse_link(fit.linear, problem.binary)
    curvature = np.maximum(probabilities * (1 - probabilities), 1e-6) if problem.binary else 1.0
    root_weights = np.sqrt(problem.bases.weights * curvature)[:, None]
    fitted_basis = np.hstack([problem.bases.fixed, *map(problem.compute_term_columns, fit.terms)])
    fitted_basis = orth(root_weights * fitted_basis / np.linalg.norm(fitted_basis, axis=0))
    scaled = root_weights * np.column_stack(
        [problem.compute_residual(fit.linear) / curvature, extra]
    )
    scaled -= fitted_basis @ (fitted_basis.T @ scaled)
    target, extra = scaled[:, 0], scaled[:, 1:]
    values, vectors = np.linalg.eigh(extra.T @ extra)
    values, products = np.maximum(values, 0), target @ extra @ vectors

    penalties = np.append(np.inf, _PENALTIES)[:, None] * problem.compute_information(fit.linear)
    explained = (products**2 / (values + penalties)).sum(axis=1)
    misfit = -explained
    if not problem.binary:
        unexplained = np.maximum(1 - explained / (target @ target or 1.0), 1e-12)
        misfit = (problem.n_subjects - problem.n_covariates - fitted_basis.shape[1]) * np.log(
            unexplained
        )
    inverse = 1 / (values + penalties[np.argmin(misfit + np.log1p(values / penalties).sum(axis=1))])
    return vectors @ (inverse * products), vectors**2 @ (inverse * values)
