"""The normative model: the distribution of every column, region and eigenimage score.

A view has already subtracted the mean that the covariates predict. This model holds what turns
those residuals into z scores.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse

from neurodr.arrays import Array, Arrays
from neurodr.methods.model import Model
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.smoothing import build_membership_matrix
from neurodr.solvers.sparse_products import multiply_maps
from neurodr.solvers.variance_model import VariancePrior
from neurodr.solvers.view import View, split_columns

_PRIOR_COLUMN_COUNT = 2000


@dataclass(frozen=True)
class Summaries:
    """Weighted sums of the columns that are modelled too: regional means, then eigenimages."""

    eigenimages: Array  # (k, p)
    region_names: Array  # (r,) text
    region_indices: Array  # (p,) into `region_names`; r outside every region
    region_weights: Array  # (p,)

    def compute_values(self, block: Array, columns: slice = slice(None)) -> Array:
        """Return what the (n, columns) `block` adds to the (n, r + k) summaries."""
        scores = (self.eigenimages[:, columns] @ block.T).T
        if not len(self.region_names):
            return scores.astype(float)
        indices = self.region_indices[columns]
        membership = sparse.csr_array(
            (self.region_weights[columns], (indices, np.arange(len(indices)))),
            (len(self.region_names) + 1, len(indices)),
        )
        return np.hstack([multiply_maps(membership, block)[:, :-1], scores], dtype=float)

    def find_missing(self, is_missing: Array) -> Array:
        """Return the (n, r + k) mask of the regional means that include a missing value."""
        is_affected = self.compute_values(is_missing.astype(np.float32)) != 0
        is_affected[:, len(self.region_names) :] = False
        return is_affected


@dataclass(frozen=True)
class NormativeModel(Model):
    """Gaussian predictive distributions whose variance is log-linear in the covariates."""

    region_names: Array  # these three, with `eigenimages`, are the `Summaries`
    region_indices: Array
    region_weights: Array
    log_variances: Array  # (q, p) coefficients on the covariates; NaN for a constant column
    summary_log_variances: Array  # (q, r + k)
    covariate_range: Array  # (2, q) in the reference; the variance is not extrapolated beyond it
    effect_covariance: Array  # (q, q) of the covariates' effects, over the residual variance
    degrees_of_freedom: Array  # a scalar
    site_errors: Array  # (s,) what the estimated offset of each site adds to the leverage

    @classmethod
    def fit(
        cls,
        view: View,
        covariate_count: int,
        groups: Array,
        site_counts: Array,
        summaries: Summaries,
        summary_factors: Array,
        is_missing: Array | None,
    ) -> Self:
        """Fit to the reference scans in `view`, whose first `covariate_count` terms are kept.

        The other terms of its design are sites, with `site_counts` subjects. The scans of one of
        the (n,) `groups` count as one observation. The (n, r + k) `summary_factors` multiply the
        residuals of the summaries. `is_missing` marks (n, p) imputed values.
        """
        covariates = view.design[:, :covariate_count]
        inverse = np.linalg.pinv(view.design, rcond=1e-10)
        # With a subject's scans perfectly correlated, the design enters by its sums over them.
        membership = build_membership_matrix(np.unique(groups, return_inverse=True)[1])
        influences = membership @ inverse.T
        subject_count, term_count = influences.shape
        leverages = np.sum(view.design * (membership.T @ influences), axis=1)
        fitted_variances = np.sum(view.design @ (influences.T @ influences) * view.design, axis=1)
        residual_variances = np.maximum(1 - 2 * leverages + fitted_variances, 1e-6)
        factors = (1 / residual_variances).astype(view.dtype)[:, None]

        def compute_squares(residuals: Array, columns: slice | Array) -> Array:
            mask = None if is_missing is None else is_missing[:, columns]
            squares = np.square(residuals)
            squares *= factors
            return _fill_with_column_means(squares, mask)

        sample = np.arange(0, view.shape[1], -(-view.shape[1] // _PRIOR_COLUMN_COUNT))
        prior = VariancePrior.fit(covariates, compute_squares(view.read_block(sample), sample))

        def fit_block(columns: slice) -> tuple[Array, Array]:
            residuals = view.read_block(columns)
            log_variances = prior.fit_log_variances(compute_squares(residuals, columns))
            return log_variances, summaries.compute_values(residuals, columns)

        blocks, parts = zip(*map_in_threads(fit_block, split_columns(*view.shape)), strict=True)
        summary_mask = None if is_missing is None else summaries.find_missing(is_missing)
        squares = _fill_with_column_means(
            (sum(parts) * summary_factors) ** 2 * factors, summary_mask
        )
        summary_prior = VariancePrior.fit(covariates, squares) if squares.any() else prior
        return cls(
            **vars(summaries),
            fitted_to=np.zeros((len(summaries.eigenimages), 0), bool),
            log_variances=np.hstack(blocks, dtype=view.dtype),
            summary_log_variances=summary_prior.fit_log_variances(squares),
            covariate_range=np.array([covariates.min(axis=0), covariates.max(axis=0)]),
            effect_covariance=(influences.T @ influences)[:covariate_count, :covariate_count],
            degrees_of_freedom=np.array(float(subject_count - term_count)),
            site_errors=1 / site_counts - 1 / subject_count,
        )

    @property
    def summaries(self) -> Summaries:
        return Summaries(*(getattr(self, field.name) for field in fields(Summaries)))

    def compute_scores(self, view: View) -> Array:
        return view.project(self.eigenimages)

    def predict(self, view: View) -> Array:
        return np.empty((view.shape[0], 0))

    def compute_stds(
        self, covariates: Array, log_variances: Array, site_errors: Array | float = 0.0
    ) -> Array:
        """Return (n, m) predictive standard deviations, which include the error of the mean.

        `site_errors` are the (n,) variances of the sites' offsets, over the residual variance.
        """
        leverages = np.sum(covariates @ self.effect_covariance * covariates, axis=1) + site_errors
        clipped = np.clip(covariates, *self.covariate_range).astype(log_variances.dtype)
        factors = np.sqrt(1 + leverages).astype(clipped.dtype)[:, None]
        return np.exp(clipped @ log_variances / 2) * factors

    def write_z_scores(self, view: View, z_scores: Array, rows: Array, site_errors: Array) -> Array:
        """Write the z scores of `view` to `z_scores[rows]`, and return those of its summaries."""
        covariates, summaries = view.design[:, : len(self.log_variances)], self.summaries

        def score_block(columns: slice) -> Array:
            residuals = view.read_block(columns)
            stds = self.compute_stds(covariates, self.log_variances[:, columns], site_errors)
            z_scores[rows, columns] = self._convert_t_to_z(residuals / stds)
            return summaries.compute_values(residuals, columns)

        residuals = sum(map_in_threads(score_block, split_columns(*view.shape)))
        stds = self.compute_stds(covariates, self.summary_log_variances, site_errors)
        return self._convert_t_to_z(residuals / stds)

    def _convert_t_to_z(self, t: Array) -> Array:
        """Return the normal quantiles of Student's `t`, by Wallace's (1959) approximation."""
        df = float(self.degrees_of_freedom)
        return np.copysign(np.sqrt((df - 0.5) * np.log1p(t * t / df)), t)

    def to_arrays(self) -> Arrays:
        return {key: getattr(self, key) for key in _STORED_KEYS}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> NormativeModel:
        return cls(**{key: arrays[key] for key in _STORED_KEYS})


def _fill_with_column_means(values: Array, is_missing: Array | None) -> Array:
    if is_missing is None:
        return values
    means = np.ma.masked_array(values, is_missing).mean(axis=0).filled(0)
    return np.where(is_missing, means, values)


_STORED_KEYS = (
    "eigenimages",
    "fitted_to",
    "region_names",
    "region_indices",
    "region_weights",
    "log_variances",
    "summary_log_variances",
    "covariate_range",
    "effect_covariance",
    "degrees_of_freedom",
    "site_errors",
)
