"""R², the AUC and their kin as functions of row weights, and their bootstrap intervals."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from neurodr.arrays import Array
from neurodr.solvers.linalg import residualize_on_basis
from neurodr.solvers.order_statistics import compute_ranks

_RESAMPLE_COUNT = 1000
_WEIGHT_BATCH_SIZE = 2**20
_BOUNDS = {"r2": (-np.inf, 1), "mae": (0, np.inf), "r": (-1, 1), "auc": (0, 1), "c_index": (0, 1)}

# Maps (b, n) row weights, such as bootstrap counts, to (b,) values; to (m, b) for m predictions.
WeightedMetric = Callable[[Array], Array]


@dataclass(frozen=True)
class Predictions:
    """Predictions of one outcome on n rows, with all that scoring them depends on."""

    values: Array  # (n,), or (m, n) for m models at once
    reference: Array  # (n,) those of the model without images
    ranks: Array  # of `values` within each fold, from 0 to 1
    reference_ranks: Array
    groups: Array  # (n,) the units that are resampled
    folds: Array | None = None  # (n,), if the predictions come from cross-validation
    sites: Array | None = None  # (n,), if there are several
    gain_basis: Array | None = None  # (n, k) orthonormal terms whose effect is no gain in R²

    @classmethod
    def from_values(
        cls,
        values: Array,
        reference: Array,
        groups: Array,
        folds: Array | None = None,
        sites: Array | None = None,
    ) -> Self:
        """Rank `values` and `reference`. A single site counts as no site."""
        ranks, reference_ranks = (compute_fold_ranks(array, folds) for array in (values, reference))
        sites = sites if sites is not None and len(set(sites)) > 1 else None
        return cls(values, reference, ranks, reference_ranks, groups, folds, sites)

    def select_site(self, rows: Array) -> Self:
        """Return the `rows` of one site, for which the folds' models are held fixed."""
        arrays = self.values, self.reference, self.ranks, self.reference_ranks, self.groups
        return type(self)(*(array[..., rows] for array in arrays))

    def pool_sites(self) -> Self:
        """Return the same predictions, to be scored without regard to site."""
        return replace(self, sites=None)

    @property
    def strata(self) -> Array | None:
        """Only pairs of rows from one stratum are compared: a site, or else a fold."""
        return self.folds if self.sites is None else self.sites


def list_interval_columns(metrics: Sequence[str]) -> list[str]:
    """Return the column names of the lower and upper limits of each of `metrics`."""
    return [f"{metric}_{end}" for metric in metrics for end in ("low", "high")]


def split_strata(strata: Array | None, row_count: int) -> list[Array]:
    """Return the row indices of each stratum. If `strata` is None, all rows form one."""
    if strata is None:
        return [np.arange(row_count)]
    codes = pd.factorize(strata)[0]
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def compute_fold_ranks(predicted: Array, folds: Array | None) -> Array:
    """Return the rank of each of the (..., n) `predicted` within its fold, from 0 to 1."""
    ranks = np.empty(predicted.shape)
    for rows in split_strata(folds, predicted.shape[-1]):
        ranks[..., rows] = (compute_ranks(predicted[..., rows]) - 0.5) / len(rows)
    return ranks


def compute_variance_inflation(folds: Array | None, influence_correlation: float = 0) -> float:
    """Return the factor by which the overlap of the training sets of `folds` raises a variance.

    A subject influences accuracy both when held out and in training. If the two influences have an
    `influence_correlation` of 0, the factor is Nadeau and Bengio's (2003).
    """
    fold_count = 1 if folds is None else len(np.unique(folds))
    training_variance = fold_count / (fold_count - 1) if fold_count > 1 else 0.0
    return 1 + training_variance + 2 * influence_correlation * np.sqrt(training_variance)


def build_regression_metrics(
    observed: Array,
    predictions: Predictions,
    precision: Array | float = 1.0,
    shared_error: Array | float = 0.0,
) -> dict[str, WeightedMetric]:
    """Return `r2`, `r2_added`, `r` and `mae` for the (n,) `observed`.

    With sites, the first three are computed after subtracting each site's means. Rows are weighted
    by `precision`. R² and r are corrected for `shared_error`, the covariance that one measurement
    error induces between an outcome and its prediction. `r2_added` is the smaller of the plain
    gain over the reference, and the gain once `gain_basis` is regressed out of both errors.
    """
    precision = precision * np.ones(len(observed))
    y, x, reference = (
        _center_by_site(values - observed.mean(), predictions.sites, precision)
        for values in (observed, predictions.values, predictions.reference)
    )
    min_variance = 1e-12 * observed.var() + 1e-300
    centred_x = x - x.mean(axis=-1, keepdims=True)

    def compute_mean(values: Array, weights: Array) -> Array:
        return (values * precision) @ weights.T / (weights @ precision)

    def compute_variance(values: Array, weights: Array) -> Array:
        variance = compute_mean(values**2, weights) - compute_mean(values, weights) ** 2
        return np.where(variance > min_variance, variance, np.nan)

    def compute_correlation(weights: Array) -> Array:
        covariance = compute_mean(centred_x * y - shared_error, weights)
        covariance -= compute_mean(centred_x, weights) * compute_mean(y, weights)
        variances = compute_variance(centred_x, weights) * compute_variance(y, weights)
        return covariance / np.sqrt(variances)

    basis = np.empty((len(y), 0)) if predictions.gain_basis is None else predictions.gain_basis
    errors, reference_errors = (
        residualize_on_basis(basis, (y - z).T).T ** 2 for z in (x, reference)
    )
    gains = reference_errors - errors, (y - reference) ** 2 - (y - x) ** 2
    losses = (y - x) ** 2 + 2 * shared_error

    def compute_gain(weights: Array) -> Array:
        gain = np.minimum(*(compute_mean(values, weights) for values in gains))
        return gain / compute_variance(y, weights)

    return {
        "r2": lambda w: 1 - compute_mean(losses, w) / compute_variance(y, w),
        "r2_added": compute_gain,
        "mae": lambda w: compute_mean(np.abs(observed - predictions.values), w),
        "r": compute_correlation,
    }


def build_concordance_metrics(
    name: str, count_pairs: Callable[[Array], tuple[Array, Array]], predictions: Predictions
) -> dict[str, WeightedMetric]:
    """Return `name`, the fraction of comparable pairs that are ranked correctly, and its gain.

    `count_pairs` maps (..., n) ranks to each row's numbers of concordant and of comparable pairs.
    The metrics are linear in the weights: the infinitesimal jackknife, as in DeLong's method.
    """

    def build_metric(ranks: Array) -> WeightedMetric:
        concordant, comparable = count_pairs(ranks)
        total = comparable.sum() or np.nan
        estimate = concordant.sum(axis=-1, keepdims=True) / total
        influence = 2 * (concordant - estimate * comparable) / total
        return lambda weights: estimate + influence @ (weights - 1).T

    metric, reference_metric = map(build_metric, (predictions.ranks, predictions.reference_ranks))
    return {name: metric, f"{name}_added": lambda w: metric(w) - reference_metric(w)}


def iter_bootstrap_weights(groups: Array) -> Iterator[Array]:
    """Yield (b, n) batches of row counts from resampling the (n,) `groups`, with a fixed seed."""
    codes, distinct = pd.factorize(groups)
    rng = np.random.default_rng(0)
    batch_size = max(1, _WEIGHT_BATCH_SIZE // len(groups))
    for start in range(0, _RESAMPLE_COUNT, batch_size):
        shape = min(batch_size, _RESAMPLE_COUNT - start), len(distinct)
        draws = rng.integers(len(distinct), size=shape) + np.arange(shape[0])[:, None] * shape[1]
        yield np.bincount(draws.ravel(), minlength=draws.size).reshape(shape)[:, codes] * 1.0


def estimate_metrics(
    metrics: Mapping[str, WeightedMetric],
    predictions: Predictions,
    influence_correlation: float = 0,
) -> dict[str, float]:
    """Return each of `metrics` with its 95% interval, from resampling the groups.

    `influence_correlation` is that of `compute_variance_inflation`.
    """
    batches = [
        pd.DataFrame({name: metric(weights) for name, metric in metrics.items()})
        for weights in iter_bootstrap_weights(predictions.groups)
    ]
    low, high = pd.concat(batches).quantile([0.025, 0.975]).to_numpy()
    inflation = compute_variance_inflation(predictions.folds, influence_correlation)
    margins = (high - low) / 2 * np.sqrt(inflation)
    row = {}
    for (name, metric), margin in zip(metrics.items(), margins, strict=True):
        row[name] = estimate = metric(np.ones((1, len(predictions.groups)))).item()
        bounds = _BOUNDS.get(name.removesuffix("_pooled"), (-np.inf, np.inf))
        row[f"{name}_low"], row[f"{name}_high"] = compute_bounded_interval(
            estimate, margin, *bounds
        )
        if (base := name.removesuffix("_added")) != name:
            # A gain exceeds 1 only if the reference is worse than the mean, and only by as much.
            max_gain = np.fmax(1, estimate + 1 - row[base])
            row[f"{name}_high"] = np.minimum(row[f"{name}_high"], max_gain)
    return row


@np.errstate(over="ignore")  # With very few subjects, one limit may be infinite.
def compute_bounded_interval(estimate: float, margin: float, lower: float, upper: float) -> Array:
    """Return an interval that is symmetric on a scale without the bounds `lower` and `upper`.

    That scale is the logarithm for one finite bound and the logit for two (delta method). A zero
    `margin`, as from a constant prediction, does not imply certainty, and gives NaN.
    """
    steps, above, below = np.array([-margin, margin]), estimate - lower, upper - estimate
    if not (margin > 0 and min(above, below) > 0):
        return np.full(2, np.nan)
    steps *= (1 / above + 1 / below) or 1
    if np.isinf(above):
        return estimate + steps if np.isinf(below) else upper - below * np.exp(-steps)
    if np.isinf(below):
        return lower + above * np.exp(steps)
    return lower + (upper - lower) * expit(logit(above / (upper - lower)) + steps)


def _center_by_site(values: Array, sites: Array | None, weights: Array) -> Array:
    """Subtract each site's weighted mean from a copy of the (..., n) `values`."""
    centred = values.astype(float)
    for rows in () if sites is None else split_strata(sites, len(sites)):
        centred[..., rows] -= np.average(values[..., rows], -1, weights[rows], keepdims=True)
    return centred
