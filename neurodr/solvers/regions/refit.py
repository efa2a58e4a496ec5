"""The joint fit of a set of regions to one outcome, and its information criteria."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.glm import apply_inverse_link, compute_deviance, fit_glm
from neurodr.solvers.regions.bases import RegionBases

# A normal prior on the log odds per standard deviation of a column, for classes that separate.
_LOG_ODDS_SD = 2.5
# The minimum G in the search penalty, because log n alone admits noise when n is small.
_MIN_SEARCH_SIZE = 20


@dataclass(frozen=True)
class Term:
    """One region as it enters a fit: c features made of the first k columns of its basis."""

    region: int
    features: Array  # (k, c)
    ridge: Array  # (c,) penalties
    df: float
    penalized_df: float  # used by BIC; exceeds `df` if the term depends on a few outliers


@dataclass(frozen=True)
class RegionFit:
    """The joint fit of `terms`."""

    terms: tuple[Term, ...]
    coefficients: list[Array]  # (k,) for each term, on the columns of its basis
    contributions: Array  # (n, terms) what each adds to the linear predictor
    linear: Array  # (n,) the offset, the fixed columns and the contributions
    deviance: float
    df: float
    penalized_df: float
    bic: float

    @property
    def regions(self) -> list[int]:
        return [term.region for term in self.terms]

    def drop_term(self, term_index: int) -> tuple[Term, ...]:
        """Return `terms` without the one at `term_index`."""
        return self.terms[:term_index] + self.terms[term_index + 1 :]


@dataclass(frozen=True)
class RegionProblem:
    """An outcome over the bases' rows. Its values must be finite even where the weight is 0."""

    bases: RegionBases
    values: Array
    offset: Array
    binary: bool
    n_covariates: int = 0  # coefficients fitted in `offset`, excluding the intercept
    keep_suppressors: bool = False
    variants: Sequence[Array] = ()  # (n,) other plausible residuals, for the marginal tests

    @cached_property
    def n_subjects(self) -> float:
        return float(self.bases.weights.sum())

    @cached_property
    def null_fit(self) -> RegionFit:
        """The fit without any region."""
        return self.fit_terms([])

    def compute_residual(self, linear: Array) -> Array:
        """Return the (n,) response residuals of the linear predictor `linear`."""
        return self.values - apply_inverse_link(linear, self.binary)

    def refit_offset(self, design: Array) -> RegionProblem:
        """Return the problem with `offset` refitted to the (n, q) `design` on the weighted rows.

        An offset fitted on all rows makes each site's residuals sum to zero, which leaks the
        outcomes of held-out rows.
        """
        effects = fit_glm(design, self.values, self.binary, self.offset, weights=self.bases.weights)
        return replace(self, offset=self.offset + design @ effects, n_covariates=0)

    def fit_columns(self, columns: Array, ridge: Array) -> tuple[Array, Array]:
        """Fit the fixed columns and (n, c) `columns`, with (c,) penalties `ridge` on the latter.

        Returns all coefficients and the (n,) linear predictor.
        """
        fixed, weights = self.bases.fixed, self.bases.weights
        design, ridge = np.hstack([fixed, columns]), np.append(np.zeros(fixed.shape[1]), ridge)
        if self.binary:
            ridge *= self._null_information
            ridge[1:] += weights @ design[:, 1:] ** 2 / self.n_subjects / _LOG_ODDS_SD**2
        solution = fit_glm(design, self.values, self.binary, self.offset, ridge, weights=weights)
        return solution, self.offset + design @ solution

    def fit_terms(self, terms: Sequence[Term]) -> RegionFit:
        """Fit `terms` jointly with the fixed columns."""
        fixed = self.bases.fixed
        blocks = [self.compute_term_columns(term) for term in terms]
        ridge = np.concatenate([[], *(term.ridge for term in terms)])
        solution, linear = self.fit_columns(np.hstack([fixed[:, :0], *blocks]), ridge)
        ends = accumulate((block.shape[1] for block in blocks), initial=fixed.shape[1])
        term_coefficients = [solution[start:end] for start, end in pairwise(ends)]
        contributions = np.array(
            [
                block @ coefficient
                for block, coefficient in zip(blocks, term_coefficients, strict=True)
            ]
        )
        loss = self._compute_deviance(linear)
        df = fixed.shape[1] + sum(term.df for term in terms)
        penalized_df = fixed.shape[1] + sum(term.penalized_df for term in terms)
        return RegionFit(
            terms=tuple(terms),
            coefficients=[
                term.features @ coefficient
                for term, coefficient in zip(terms, term_coefficients, strict=True)
            ],
            contributions=contributions.reshape(len(terms), len(linear)).T,
            linear=linear,
            deviance=loss,
            df=df,
            penalized_df=penalized_df,
            bic=float(self.compute_bic(loss, df, penalized_df, len(terms))),
        )

    def estimate_bic(self, fit: RegionFit, term: Term) -> float:
        """Approximate the BIC of `fit` plus `term`, only rescaling the fitted terms."""
        columns = np.hstack([fit.contributions, self.compute_term_columns(term)])
        linear = self.fit_columns(columns, np.append(np.zeros(len(fit.terms)), term.ridge))[1]
        df, penalized_df = fit.df + term.df, fit.penalized_df + term.penalized_df
        return float(
            self.compute_bic(self._compute_deviance(linear), df, penalized_df, len(fit.terms) + 1)
        )

    def compute_voxel_contributions(self, fit: RegionFit) -> Array:
        """Return the (n, terms) contributions of `fit`, not adjusted for the fixed columns."""
        contributions, scores = np.empty_like(fit.contributions), self.bases.source.scores
        for contribution, region, coefficients in zip(
            contributions.T, fit.regions, fit.coefficients, strict=True
        ):
            contribution[:] = scores[region] @ self.bases.rotate_coefficients(
                region, coefficients
            ).astype(scores.dtype)
        return contributions

    def get_term_basis(self, term: Term) -> Array:
        """Return the (n, k) basis columns of `term`."""
        return self.bases.columns[term.region, : len(term.features)].T

    def compute_term_columns(self, term: Term) -> Array:
        """Return the (n, c) features of `term`, column-major so that stacking is a plain copy."""
        return (term.features.T @ self.get_term_basis(term).T).T

    def compute_bic(
        self, loss: Array | float, df: Array | float, penalized_df: Array | float, n_regions: int
    ) -> Array:
        """Return -2 log-likelihood of the deviance `loss`, plus the model's penalty."""
        return self._compute_misfit(loss) + self.compute_penalty(df, penalized_df, n_regions)

    def compute_aic(self, linear: Array, df: float, n_regions: float) -> float:
        """Return the corrected AIC of `linear`, which estimates the error on new subjects.

        Each of `n_regions` selected from G regions adds 2 log G to the `df` degrees of freedom.
        """
        penalty = self._apply_small_sample_correction(
            2 * (df + n_regions * self._search_penalty), df
        )
        return float(self._compute_misfit(self._compute_deviance(linear)) + penalty)

    def compute_penalty(
        self, df: Array | float, penalized_df: Array | float, n_regions: int
    ) -> Array:
        """Return log n per `penalized_df`, plus 2 log G for each of `n_regions` selected from G."""
        return self._apply_small_sample_correction(
            penalized_df * np.log(self.n_subjects) + n_regions * self._search_penalty, df
        )

    def _apply_small_sample_correction(self, penalty: Array | float, df: Array | float) -> Array:
        """Inflate `penalty` as in the corrected AIC; infinite if `df` leaves no residual df."""
        residual_df = self.n_subjects - self.n_covariates - df - 1
        return np.where(
            residual_df > 0, penalty * self.n_subjects / np.maximum(residual_df, 1e-9), np.inf
        )

    def _compute_deviance(self, linear: Array) -> float:
        return float(self.bases.weights @ compute_deviance(self.values, linear, self.binary))

    def _compute_misfit(self, loss: Array | float) -> Array | float:
        """Convert the deviance `loss` to -2 log-likelihood, up to a constant."""
        n = self.n_subjects
        return loss if self.binary else n * np.log(np.maximum(loss, self._min_deviance) / n)

    @cached_property
    def _search_penalty(self) -> float:
        return 2 * np.log(max(int(self.bases.varying.sum()), _MIN_SEARCH_SIZE))

    @cached_property
    def _min_deviance(self) -> float:
        """The deviance below which a better fit only explains rounding error."""
        squares = 1e-10 * (self.values - self.offset) ** 2 + 1e-24 * self.values**2
        return float(self.bases.weights @ squares) or 1.0

    @cached_property
    def _null_information(self) -> float:
        return self.compute_information(self.offset)

    def compute_information(self, linear: Array) -> float:
        """Return the mean curvature of the loss at `linear`, relative to squared error."""
        if not self.binary:
            return 1.0
        probabilities = apply_inverse_link(linear, True)
        return (
            float(self.bases.weights @ (probabilities * (1 - probabilities))) / self.n_subjects
            + 1e-12
        )
