"""The model within a region, with its rank and shrinkage selected by BIC.

In a region's basis each model is a filter: it fits Σ s_i z_i q_i, where z = Q' r. This lowers the
squared error by Σ (2 s_i - s_i²) z_i² for Σ s_i degrees of freedom, so cumulative sums evaluate
every rank of every region at once. The region's mean is never shrunk.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.regions.refit import RegionFit, RegionProblem, Term

# Ridge penalties, as multiples of the variance of a region's first component.
_RIDGE_PENALTIES = np.array([0.01, 0.1, 0.3, 1.0])
_PLS_PENALTY = 0.01
_PLS_COMPONENTS = 3


@dataclass(frozen=True)
class ColumnStatistics:
    """(R, m) statistics of each basis column of R candidate regions, given a fit."""

    products: Array  # z: its square is the fall in deviance if the column joins
    variances: Array  # as a fraction of the first component's, and 0 for the mean
    is_varying: Array  # 1 where the column varies, else 0
    penalized_dfs: Array  # the degrees of freedom that BIC counts for the column


@dataclass(frozen=True)
class CandidateFits:
    """L settings of a model at each of m ranks in R regions. The arrays are (R, L, m)."""

    gain: Array
    df: Array
    penalized_df: Array
    build_features: Callable[
        [int, int, int], tuple[Array, Array]
    ]  # (row, setting, rank) to features, ridge


RegionalModel = Callable[[ColumnStatistics], CandidateFits]


@dataclass(frozen=True)
class CandidateTerms:
    """The best term of each of R regions. A `Term` is built only on request."""

    regions: Array  # (R,)
    fits: CandidateFits
    bics: Array  # (R, L, m) approximate; infinite where a region has no term

    def __iter__(self) -> Iterator[Term]:
        """Yield the terms by rising BIC."""
        min_bics = self.bics.min(axis=(1, 2))
        rows = np.argsort(min_bics, kind="stable")[: np.isfinite(min_bics).sum()]
        return map(self.build_term, rows)

    def compute_ranks(self) -> Array:
        """Return the (R,) ranks of the terms; 0 where a region has none."""
        bics = self.bics.reshape(len(self.bics), self.bics.shape[1] * self.bics.shape[2])
        return (bics.argmin(axis=1) % self.bics.shape[2] + 1) * np.isfinite(bics.min(axis=1))

    def build_term(self, row: int) -> Term:
        """Return the term of `regions[row]`."""
        setting, rank_index = divmod(int(self.bics[row].argmin()), self.bics.shape[2])
        features, ridge = self.fits.build_features(row, setting, rank_index + 1)
        used, index = features.any(axis=0), (row, setting, rank_index)
        dfs = float(self.fits.df[index]), float(self.fits.penalized_df[index])
        return Term(int(self.regions[row]), features[:, used], ridge[used], *dfs)


def evaluate_candidate_terms(
    problem: RegionProblem,
    fit: RegionFit,
    model: RegionalModel,
    excluded_regions: Sequence[int] = (),
) -> CandidateTerms:
    """Evaluate `model` in each region outside `fit` and `excluded_regions`."""
    candidate_mask = np.ones(len(problem.bases.columns), bool)
    candidate_mask[[*fit.regions, *excluded_regions]] = False
    return _evaluate_regions(problem, fit, model, np.flatnonzero(candidate_mask))


def reselect_term(
    problem: RegionProblem, fit: RegionFit, term_index: int, model: RegionalModel
) -> Term:
    """Select the rank and shrinkage of term `term_index` again, given the other terms of `fit`."""
    term, reduced_fit = fit.terms[term_index], problem.fit_terms(fit.drop_term(term_index))
    return next(iter(_evaluate_regions(problem, reduced_fit, model, np.array([term.region]))), term)


def _evaluate_regions(
    problem: RegionProblem, fit: RegionFit, model: RegionalModel, regions: Array
) -> CandidateTerms:
    """Approximate the BIC of `fit` plus each of `regions`, at every setting and rank of `model`."""
    fits = model(_compute_column_statistics(problem, fit, regions))
    # Overlap with the fit is corrected per column, so the gain can be overestimated.
    loss = np.maximum(fit.deviance - fits.gain, 0.05 * fit.deviance)
    df, penalized_df = fit.df + fits.df, fit.penalized_df + fits.penalized_df
    bics = problem.compute_bic(loss, df, penalized_df, len(fit.terms) + 1)
    return CandidateTerms(regions, fits, np.where(fits.df > 0, bics, np.inf))


def _compute_column_statistics(
    problem: RegionProblem, fit: RegionFit, regions: Array
) -> ColumnStatistics:
    """Compute the statistics of the columns of `regions` against the residual of `fit`."""
    bases, residual = problem.bases, problem.compute_residual(fit.linear)
    root_weights = np.sqrt(bases.weights)[:, None]
    fitted_basis = np.linalg.qr(root_weights * fit.contributions)[0] * root_weights
    # Only the part of a column that is orthogonal to the fitted terms can lower the deviance.
    products, residual_variances, overlaps = bases.compute_correlations(
        residual, fitted_basis, regions
    )
    products /= np.sqrt(problem.compute_information(fit.linear) * np.maximum(1 - overlaps, 0.05))
    variances = bases.variances[regions]
    is_varying = (variances > 0).astype(float)
    variances[:, 0] = 0
    max_variances = variances.max(axis=1, keepdims=True)
    # Takeuchi's degrees of freedom. Lesions are rare and scores are skewed, so one patient can
    # make a column fit; its df are scaled by the residual variance of its high-leverage scans.
    variance_ratios = (
        1.0 if problem.binary else residual_variances * problem.n_subjects / (fit.deviance or 1.0)
    )
    penalized_dfs = is_varying * np.maximum(variance_ratios, 1)
    return ColumnStatistics(
        products,
        variances / np.where(max_variances > 0, max_variances, 1),
        is_varying,
        penalized_dfs,
    )


def _accumulate_filters(statistics: ColumnStatistics, filters: Array) -> tuple[Array, Array, Array]:
    """Return the gain, df and penalised df by rank, for rank-independent (R, L, m) `filters`."""
    gain = (2 - filters) * filters * statistics.products[:, None] ** 2
    penalized_df = filters * statistics.penalized_dfs[:, None]
    return gain.cumsum(axis=2), filters.cumsum(axis=2), penalized_df.cumsum(axis=2)


def evaluate_least_squares(statistics: ColumnStatistics) -> CandidateFits:
    """Evaluate least squares on the first k columns, which are the groups of LARS and the lasso."""

    def build_features(row: int, _: int, rank: int) -> tuple[Array, Array]:
        return np.diag(statistics.is_varying[row, :rank]), np.zeros(rank)

    return CandidateFits(
        *_accumulate_filters(statistics, statistics.is_varying[:, None]), build_features
    )


def evaluate_region_mean(statistics: ColumnStatistics) -> CandidateFits:
    """Evaluate one coefficient for all voxels of each region."""
    all_ranks = evaluate_least_squares(statistics)
    return CandidateFits(
        all_ranks.gain[..., :1],
        all_ranks.df[..., :1],
        all_ranks.penalized_df[..., :1],
        all_ranks.build_features,
    )


def evaluate_region_ridge(statistics: ColumnStatistics) -> CandidateFits:
    """Evaluate ridge regression that shrinks a region's voxel weights towards a common value."""
    variances = statistics.variances[:, None]
    filters = variances / (variances + _RIDGE_PENALTIES[:, None])
    filters[:, :, 0] = statistics.is_varying[:, :1]

    def build_features(row: int, setting: int, rank: int) -> tuple[Array, Array]:
        shrinkage = filters[row, setting, :rank]
        return np.diag(statistics.is_varying[row, :rank]), 1 / np.where(
            shrinkage > 0, shrinkage, 1
        ) - 1

    return CandidateFits(*_accumulate_filters(statistics, filters), build_features)


def evaluate_region_pls(statistics: ColumnStatistics) -> CandidateFits:
    """Evaluate the mean plus ridge-regularised PLS with one to three components.

    With c components the filter is a polynomial of degree c in the variances. Its degrees of
    freedom are the sum of the filter, as for ridge, plus c - 1.
    """
    squares = statistics.products**2
    powers = np.cumprod(np.repeat(statistics.variances[..., None], 2 * _PLS_COMPONENTS, 2), axis=2)
    moments = np.cumsum(powers * squares[..., None], axis=1)  # Σ dᵃ z² for a = 1, 2, ...
    polynomials, gains = zip(
        *(_solve_pls_polynomials(moments, count + 1) for count in range(_PLS_COMPONENTS)),
        strict=True,
    )

    def count_degrees_of_freedom(per_column: Array) -> Array:
        sums = np.cumsum(powers * per_column[..., None], axis=1)
        filters = [
            (polynomial * sums[..., : polynomial.shape[2]]).sum(axis=2)
            for polynomial in polynomials
        ]
        df = np.maximum(np.stack(filters, axis=1), 1) + np.arange(_PLS_COMPONENTS)[:, None]
        return per_column[:, None, :1] + df * (moments[:, None, :, 0] > 0)

    def build_features(row: int, setting: int, rank: int) -> tuple[Array, Array]:
        filters = powers[row, :rank, : setting + 1] @ polynomials[setting][row, rank - 1]
        features = np.zeros((rank, 2))
        features[0, 0] = statistics.is_varying[row, 0]
        features[:, 1] = filters * statistics.products[row, :rank]
        variances = np.where(filters != 0, statistics.variances[row, :rank], 1)
        return features, np.array([0, _PLS_PENALTY * np.sum(features[:, 1] ** 2 / variances)])

    gain = squares[:, None, :1] + np.stack(gains, axis=1)
    return CandidateFits(
        gain,
        count_degrees_of_freedom(statistics.is_varying),
        count_degrees_of_freedom(statistics.penalized_dfs),
        build_features,
    )


def _solve_pls_polynomials(moments: Array, count: int) -> tuple[Array, Array]:
    """Return (R, m, `count`) ridge coefficients on K r, K² r, ..., and their (R, m) gains."""
    order = np.add.outer(np.arange(count), np.arange(count))
    gram, right_side = moments[..., order + 1], moments[..., :count]
    normal = gram + _PLS_PENALTY * moments[..., order]
    # The jitter handles ranks that have fewer dimensions than components.
    normal += (1e-10 * moments[..., :1, None] + np.finfo(float).tiny) * np.eye(count)
    polynomial = np.linalg.solve(normal, right_side[..., None])[..., 0]
    fitted = np.einsum("...a,...ab,...b->...", polynomial, gram, polynomial)
    return polynomial, 2 * (polynomial * right_side).sum(axis=2) - fitted


REGIONAL_MODELS = {
    "pls": evaluate_region_pls,
    "ridge": evaluate_region_ridge,
    "mean": evaluate_region_mean,
}
