"""Subagging: prediction from an average of region selections on half-samples of the subjects.

If many regions carry the same signal, BIC retains only the one or two that fit best. Different
half-samples retain different regions, so their average uses more of the signal. All half-samples
are fitted together, and share each pass over the basis columns.
"""

from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.lanczos import Lanczos
from neurodr.solvers.regions.bases import RegionBases, orthonormalize_fixed
from neurodr.solvers.regions.refit import RegionFit, RegionProblem

STEP_SIZE = 0.25  # the fraction of a region's fit that is subtracted from the residual
_MAX_TOTAL_COLUMNS = 2000  # over all regions
_PATH_FRACTIONS = np.array([1 / 9, 1 / 3, 1])  # path lengths at which a half-sample is refitted
_PENALTIES = np.logspace(-3, 1, 7)  # as multiples of the mean region's variance
_LANCZOS_STEPS = 12
_TUNING_DF = 2  # degrees of freedom: the scale of the average, and its choice among candidates


@dataclass(frozen=True)
class SubaggedFit:
    """The average of B half-sample fits over G regions of m basis columns."""

    coefficients: Array  # (G, m) on the leading columns of each basis
    fixed_part: Array  # (n,) the offset and the fixed columns
    regions_per_half: int  # the number of regions in each half-sample's model
    aic: float  # of the out-of-bag predictions
    entry_steps: Array  # (B, G) the step at which each region entered; inf if it did not


@dataclass(frozen=True)
class _Candidate:
    """The average for one path length and one ridge penalty."""

    region_count: int
    coefficients: Array  # (G, m)
    out_of_bag: Array  # (n,)
    explained: float  # the outcome's component along `out_of_bag`


@dataclass(frozen=True)
class _HalfSamples:
    """The row weights of B half-samples. Each fits `design` separately, to prevent leakage."""

    weights: Array  # (B, n)
    design: Array  # (n, q)
    normal_inverses: Array  # (B, q, q)

    @classmethod
    def from_weights(cls, weights: Array, design: Array) -> _HalfSamples:
        """Precompute the normal equations of the (n, q) `design` for each row of `weights`."""
        normals = np.array([(design.T * row) @ design for row in weights])
        return cls(weights, design, np.linalg.pinv(normals, 1e-10))

    def residualize_values(self, values: Array) -> Array:
        """Return the residuals of (..., B, n) `values` on `design` in each half-sample."""
        effects = self.normal_inverses @ ((values * self.weights) @ self.design)[..., None]
        return values - effects[..., 0] @ self.design.T

    def average_out_of_bag(self, values: Array) -> Array:
        """Average (..., B, n) `values` over the half-samples that exclude each row."""
        is_out_of_bag = self.weights == 0
        return np.einsum("...bn,bn->...n", values, is_out_of_bag / is_out_of_bag.sum(axis=0))


def average_selections(
    problem: RegionProblem, design: Array, halves: Array, max_regions: int, max_rank: int
) -> SubaggedFit | None:
    """Return the best average over the (B, n) boolean `halves`, or None if none predicts.

    Each half-sample refits the (n, q) `design`, and selects at most `max_regions` regions and at
    most half of all regions. A region contributes its first `max_rank` basis columns.
    """
    bases = problem.bases
    nuisance = orthonormalize_fixed(np.hstack([design, bases.source.fixed]), bases.weights)
    max_path_length = min(max_regions, int(bases.varying.sum()) // 2)
    if not max_path_length or problem.n_subjects // 2 <= nuisance.shape[1] + _TUNING_DF:
        return None
    rank = min(max_rank, max(_MAX_TOTAL_COLUMNS // len(bases.variances), 1))
    path_lengths = np.unique(np.ceil(max_path_length * _PATH_FRACTIONS).astype(int))
    columns, scales = _scale_columns(bases, rank)
    half_samples = _HalfSamples.from_weights(halves * bases.weights, nuisance)
    residuals = half_samples.residualize_values(problem.compute_residual(problem.offset))
    entry_steps = _compute_entry_steps(columns, scales**2, half_samples, residuals, max_path_length)
    best = _select_candidate(columns, half_samples, residuals, entry_steps, path_lengths)
    if best.explained <= 0:
        return None
    # Rescale: half-samples are shrunk too much, and a binary outcome needs log odds.
    solution, linear = problem.fit_columns(best.out_of_bag[:, None], np.zeros(1))
    fixed_part = linear - solution[-1] * best.out_of_bag
    aic = problem.compute_aic(linear, bases.fixed.shape[1] + _TUNING_DF, 0)
    return SubaggedFit(
        solution[-1] * best.coefficients * scales, fixed_part, best.region_count, aic, entry_steps
    )


def is_average_better(
    problem: RegionProblem, average: SubaggedFit, selected_fit: RegionFit
) -> bool:
    """Return whether `average` has a lower AIC than `selected_fit`.

    A selected region incurs the search penalty in proportion to the half-samples in which it enters
    later than in `selected_fit`.
    """
    df = problem.bases.fixed.shape[1] + sum(term.df for term in selected_fit.terms)
    enters_late = average.entry_steps[:, selected_fit.regions] >= len(selected_fit.terms)
    return average.aic < problem.compute_aic(
        selected_fit.linear, df, enters_late.mean(axis=0).sum()
    )


def _select_candidate(
    columns: Array, halves: _HalfSamples, residuals: Array, entry_steps: Array, path_lengths: Array
) -> _Candidate:
    """Return the averaged ridge fit that predicts best, over `path_lengths` and the penalties.

    `columns` is (G, m, n), `residuals` is (B, n) and `entry_steps` is (B, G). Every solution
    combines the same Lanczos vectors, so its predictions combine theirs.
    """
    flat_columns = columns.reshape(-1, columns.shape[2])
    shape = len(path_lengths), len(residuals), -1
    is_active = np.repeat(entry_steps < path_lengths[:, None, None], columns.shape[1], axis=2)
    vectors, fitted_values = [], []

    def multiply_transposed(values: Array) -> Array:
        weighted = (values * halves.weights).astype(columns.dtype).reshape(-1, columns.shape[2])
        products = (weighted @ flat_columns.T).reshape(-1, *is_active.shape[1:]) * is_active
        return products.reshape(-1, len(flat_columns)).T

    def multiply_gram(coefficients: Array) -> Array:
        vectors.append(coefficients.T.astype(columns.dtype))
        fitted_values.append(halves.residualize_values((vectors[-1] @ flat_columns).reshape(shape)))
        return multiply_transposed(fitted_values[-1])

    lanczos = Lanczos(multiply_gram, multiply_transposed(residuals))
    for _ in range(_LANCZOS_STEPS):
        lanczos.extend_basis()
    # (penalties, path lengths, B, steps)
    coordinates = lanczos.compute_coordinates(_PENALTIES).T.reshape(len(_PENALTIES), *shape)
    fitted = coordinates.transpose(1, 2, 0, 3) @ np.stack(fitted_values, axis=2)
    predictions = halves.average_out_of_bag(fitted.transpose(2, 0, 1, 3))
    weights, target = halves.weights.max(axis=0), halves.average_out_of_bag(residuals)
    norms = np.sqrt(predictions**2 @ weights)
    explained = predictions @ (weights * target) / np.where(norms > 0, norms, 1)
    best = np.unravel_index(explained.argmax(), explained.shape)
    total = sum(
        step_coordinates @ vector.reshape(shape)[best[1]]
        for step_coordinates, vector in zip(coordinates[best].T, vectors, strict=True)
    )
    coefficients = np.reshape(total, columns.shape[:2]) / len(residuals)
    return _Candidate(int(path_lengths[best[1]]), coefficients, predictions[best], explained[best])


def _scale_columns(bases: RegionBases, rank: int) -> tuple[Array, Array]:
    """Return the first `rank` basis columns at their voxel-space scale, and the (G, m) scales."""
    variances = bases.variances[:, :rank]
    scales = np.sqrt(variances * bases.varying.sum() / variances.sum())
    return bases.columns[:, :rank] * scales[..., None].astype(bases.columns.dtype), scales


def _compute_entry_steps(
    columns: Array, variances: Array, halves: _HalfSamples, residuals: Array, step_count: int
) -> Array:
    """Run `step_count` steps of forward stagewise selection in each half-sample.

    Each step adds the region whose ridge fit to `residuals` has the highest gain per degree of
    freedom. Returns the (B, G) step at which each region entered, or inf if it did not.
    """
    entry_steps = np.full((len(residuals), len(columns)), np.inf)
    penalized_variances = variances + variances.max(axis=1, keepdims=True)
    penalized_variances[penalized_variances == 0] = np.inf
    # 0.5 is the minimum for a non-constant region.
    df = np.maximum((variances / penalized_variances).sum(axis=1, keepdims=True), 0.5)
    # On these columns, a region's gain is the sum of its squared products with the residual.
    columns = columns * ((penalized_variances * df) ** -0.5).astype(columns.dtype)[..., None]
    flat_columns, half_indices = columns.reshape(variances.size, -1), np.arange(len(residuals))
    residuals = residuals / (np.abs(residuals).max() or 1.0)  # Squares could overflow in float32.
    for step in range(step_count):
        weighted = residuals * halves.weights
        products = weighted.astype(columns.dtype) @ flat_columns.T
        products = products.reshape(-1, *variances.shape)
        gains = np.einsum("bgm,bgm->bg", products, products)
        best = np.where(np.isinf(entry_steps), gains, -1).argmax(axis=1)
        entry_steps[half_indices, best] = step
        updates = halves.residualize_values(np.vecmat(products[half_indices, best], columns[best]))
        squares = np.vecdot(updates * halves.weights, updates)
        slopes = np.vecdot(updates, weighted) / np.where(squares > 0, squares, 1)
        residuals -= STEP_SIZE * slopes[:, None] * updates
    return entry_steps
