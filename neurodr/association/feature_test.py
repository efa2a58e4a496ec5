"""The observed and resampled statistics of one test at every feature.

Resampling acts on the regressors, never on the scans, so a null map costs one matrix product per
regressor. Maps are compared on the scale z = ±sqrt(Bartlett's χ²), which is monotonic in t or F
and does not depend on the degrees of freedom.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurodr.arrays import Array
from neurodr.association.contrast_model import (
    RANK_TOLERANCE,
    ContrastModel,
    iterate_missing_patterns,
)
from neurodr.errors import InputError
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.view import Scans, split_columns

_MIN_UNEXPLAINED_FRACTION = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class FeatureTest:
    """The fit of `model` to each of p features. Every statistic of a constant feature is 0."""

    model: ContrastModel
    scans: Scans
    # The correlation with the regressors along the error basis; unsigned for an F test.
    correlations: Array  # (p,)
    partial_correlations: Array  # (p,) over all scans
    reduced_scales: Array  # (p,) 1 / sqrt(error sum of squares) without the regressors
    full_scales: Array  # (p,) the same with the regressors
    incomplete_columns: Array  # (c,) the features with missing values
    incomplete_residuals: Array  # (m, c)

    @classmethod
    def from_model(cls, model: ContrastModel, scans: Scans) -> FeatureTest:
        """Fit `model` in one pass over `scans`, in which NaN marks a missing value."""
        blocks = map_in_threads(
            lambda columns: _fit_block(model, scans.read_block(slice(None), columns)),
            split_columns(*scans.shape),
        )
        statistics, is_incomplete, residuals = map(np.hstack, zip(*blocks, strict=True))
        correlations, partial_correlations, reduced, full = statistics.astype(scans.dtype)
        incomplete = np.flatnonzero(is_incomplete), residuals
        return cls(model, scans, correlations, partial_correlations, reduced, full, *incomplete)

    @property
    def z(self) -> Array:
        """(p,) the observed map."""
        return _convert_to_z(self.correlations.copy(), self.model.df, self.model.rank)

    @cached_property
    def estimates(self) -> Array:
        """(2, p) t or F and the effect size, each from the scans that have the feature."""
        estimates = np.array([self.compute_statistic(self.z), self._compute_effect_sizes()])
        for columns, test in self.iterate_complete_case_tests():
            estimates[:, columns] = test.estimates
        return estimates

    def iterate_complete_case_tests(self) -> Iterator[tuple[Array, FeatureTest]]:
        """Yield the indices of incomplete features, with their test on the observed scans alone.

        Resampling keeps every scan, with a residual of 0 where a value is missing. That gives valid
        p-values, but attenuated estimates.
        """
        if not len(self.incomplete_columns):
            return
        values = self.scans.read_block(slice(None), self.incomplete_columns)
        for is_observed, indices in iterate_missing_patterns(values[self.model.hypothesis.rows]):
            if not is_observed.any():
                continue
            try:
                model = self.model.select_rows(is_observed)
            except InputError:
                continue
            scans = Scans(np.nan_to_num(values[:, indices]))
            yield self.incomplete_columns[indices], FeatureTest.from_model(model, scans)

    def compute_bootstrap_maps(self, counts: Array) -> Array:
        """Return (b, p) z maps of the full model's residuals, drawn (b, m) `counts` times each."""
        model, dtype = self.model, self.scans.dtype
        basis = model.error_basis
        # Each column of the error basis lies in one block, whose scans have the same count.
        error_counts = (counts @ basis.power(2)).astype(dtype)
        norms = np.sqrt(counts @ np.sum(model.regressors**2, axis=1) / model.rank)
        weights = counts * model.regressors.T[:, None] / np.where(norms, norms, 1)[:, None]
        weights = weights.astype(dtype)
        correlations = np.empty((len(counts), self.scans.shape[1]), dtype)
        for columns in split_columns(*self.scans.shape):
            errors = self.compute_errors(columns).astype(dtype)
            scores = weights @ errors
            scores = scores[0] if model.rank == 1 else np.linalg.norm(scores, axis=0)
            squares = error_counts @ np.square(basis.T @ errors, dtype=dtype)
            correlations[:, columns] = scores / np.sqrt(np.where(squares, squares, np.inf))
        return _convert_to_z(correlations, model.df, model.rank)

    def compute_errors(self, columns: slice) -> Array:
        """Return the full model's (m, c) residuals at `columns`, and 0 for a constant feature."""
        model = self.model
        errors = compute_feature_residuals(model, self.scans.read_block(slice(None), columns))
        errors -= model.regressors @ (model.regressors.T @ errors)
        return errors * (self.reduced_scales[columns] > 0)

    def compute_null_maps(self, regressors: Array, is_restricted: bool) -> Array:
        """Return (b, p) z maps for (b, m, k) orthonormal resampled `regressors`.

        With `is_restricted` the reduced model's residuals are resampled. Otherwise `regressors`
        are orthogonal to the observed ones, and act on the full model's residuals.
        """
        model = self.model
        scores = self._project_features(regressors[:, :, 0].T)
        if model.rank > 1:
            np.square(scores, out=scores)
            for index in range(1, model.rank):
                scores += self._project_features(regressors[:, :, index].T) ** 2
            np.sqrt(scores, out=scores)
        scores *= self.reduced_scales if is_restricted else self.full_scales
        return _convert_to_z(scores, model.df - (0 if is_restricted else model.rank), model.rank)

    def compute_statistic(self, z: Array | float) -> Array:
        """Convert `z` to t, or to F if several regressors are tested."""
        df, rank = self.model.df, self.model.rank
        f = df / rank * np.expm1(np.square(z, dtype=float) / _compute_bartlett_factor(df, rank))
        return f if rank > 1 else np.sign(z) * np.sqrt(f)

    def _compute_effect_sizes(self) -> Array:
        """Return (p,) values of `model.effect_size_name`. d uses the adjusted pooled SD."""
        model, r = self.model, self.partial_correlations
        if model.effect_size_name == "r":
            return r
        adjustment = model.adjustment
        regressor_norm = np.linalg.norm(adjustment.compute_residuals(model.hypothesis.regressors))
        residual_df = (adjustment.root_weights**2).sum() - adjustment.basis.shape[1] - 1
        unexplained = np.maximum(1 - r**2, _MIN_UNEXPLAINED_FRACTION)
        return r * np.sqrt(max(residual_df, model.df) / unexplained) / regressor_norm

    def _project_features(self, regressors: Array) -> Array:
        """Return the (b, p) products of (m, b) adjusted `regressors` with the features."""
        weights = np.zeros((self.scans.shape[0], regressors.shape[1]), self.scans.dtype)
        root_weights = self.model.adjustment.root_weights
        weights[self.model.hypothesis.rows] = root_weights[:, None] * regressors
        products = self.scans.tdot(weights)
        products[:, self.incomplete_columns] = regressors.T @ self.incomplete_residuals
        return products


def compute_feature_residuals(model: ContrastModel, values: Array) -> Array:
    """Return the reduced model's (m, c) residuals of the (n, c) `values`, which may hold NaN."""
    values = values[model.hypothesis.rows]
    residuals = model.adjustment.compute_residuals(values)
    is_incomplete = np.isnan(residuals).any(axis=0)
    if is_incomplete.any():
        residuals[:, is_incomplete] = model.compute_observed_residuals(values[:, is_incomplete])
    return residuals


def _fit_block(model: ContrastModel, values: Array) -> tuple[Array, Array, Array]:
    """Return the four statistics of (n, c) `values`, which are incomplete, and their residuals."""
    residuals = compute_feature_residuals(model, values)
    coefficients = model.regressors.T @ residuals
    explained, total = _sum_squares(coefficients), _sum_squares(residuals)
    errors = model.error_basis.T @ residuals
    errors -= (model.error_basis.T @ model.regressors) @ coefficients
    unexplained = np.maximum(_sum_squares(errors), _MIN_UNEXPLAINED_FRACTION * explained)
    raw_squares, is_incomplete = _sum_squares(values), np.isnan(values).any(axis=0)
    raw_squares[is_incomplete] = np.nansum(values[:, is_incomplete] ** 2, axis=0)
    varies = explained + unexplained > RANK_TOLERANCE * raw_squares
    reduced, full, overall = np.where(varies, [explained + unexplained, unexplained, total], np.inf)
    scores = coefficients[0] if model.rank == 1 else np.sqrt(explained)
    if model.hypothesis.variants is not None:
        variants = model.adjustment.compute_residuals(model.hypothesis.variants)
        variant_scores = (variants / np.linalg.norm(variants, axis=0)).T @ residuals
        scores = np.clip(0, variant_scores.min(axis=0), variant_scores.max(axis=0))
    statistics = [scores / np.sqrt(reduced), scores / np.sqrt(overall), reduced**-0.5, full**-0.5]
    return np.array(statistics), is_incomplete, residuals[:, is_incomplete]


def _sum_squares(values: Array) -> Array:
    return np.einsum("ij,ij->j", values, values)


def _compute_bartlett_factor(df: float, rank: int) -> float:
    return df + rank / 2 - 1


def _convert_to_z(correlations: Array, df: float, rank: int) -> Array:
    """Overwrite `correlations`, of `rank` regressors with `df` error df, with z."""
    for row in np.atleast_2d(correlations):  # One map at a time stays in the CPU cache.
        z = np.log1p(-np.minimum(row * row, 1 - _MIN_UNEXPLAINED_FRACTION))
        z *= -_compute_bartlett_factor(df, rank)
        np.copysign(np.sqrt(z, out=z), row, out=row)
    return correlations
