"""Tests of differences in accuracy: between models on shared folds, and between cohorts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from neurodr.arrays import Array
from neurodr.inference.dataset import Dataset
from neurodr.inference.significance import adjust_holm
from neurodr.outcomes.base import ObservedOutcome
from neurodr.outcomes.metrics import Predictions, estimate_metrics

DROP_COLUMNS = ["training_accuracy", "drop", "drop_low", "drop_high", "p_drop"]
_Z = ndtri(0.975)


def estimate_paired_difference(
    outcome: ObservedOutcome, predictions: Predictions
) -> dict[str, float]:
    """Compare `predictions` of `outcome` with their reference, a second model on the same folds.

    Returns METRIC_difference with its limits, for R² and the headline metric, and the two-sided
    `p_difference` of the latter, which agrees with its interval.

    If an effect is weak, the subjects who by chance show it both improve the model and score well
    under it. The variance is therefore that of fully correlated influences.
    """
    metrics, headline = outcome.build_stratified_metrics(predictions), outcome.headline_metric
    gains = {
        f"{name}_difference": metrics[f"{name}_added"]
        for name in ("r2", headline)
        if f"{name}_added" in metrics
    }
    row = estimate_metrics(gains, predictions, influence_correlation=1)
    difference, low, high = (row[f"{headline}_difference{end}"] for end in ("", "_low", "_high"))
    # Equal predictions have no interval.
    p_value = 2 * ndtr(-abs(difference) * 2 * _Z / (high - low)) if difference else 1.0
    return row | {"p_difference": float(p_value)}


def compute_baseline_p_values(
    dataset: Dataset, folds: Array, predicted: Mapping[str, Array], method: str
) -> dict[tuple[str, str], float]:
    """Test `method` against each other model of the (n, t) held-out `predicted`.

    Returns p-values by (target, model), corrected by Holm's method within each target.
    """
    p_values: dict[tuple[str, str], float] = {}
    for index, target in enumerate(dataset.targets):
        rows = dataset.find_observed_rows(index)
        by_model = {name: values[rows, index] for name, values in predicted.items()}
        outcome = dataset.get_outcome(index, rows)
        outcome = outcome.prepare_scoring(dataset.covariates[rows], by_model["covariates"])
        values = by_model.pop(method)
        pairs = (dataset.build_predictions(rows, values, x, folds) for x in by_model.values())
        raw = [estimate_paired_difference(outcome, pair)["p_difference"] for pair in pairs]
        keys = [(target.name, name) for name in by_model]
        p_values |= dict(zip(keys, adjust_holm(np.array(raw)), strict=True))
    return p_values


def compute_accuracy_drop(
    training: Mapping[str, Any], new: Mapping[str, Any], metric: str
) -> dict[str, float]:
    """Return `DROP_COLUMNS` for `metric`, from the `training` and `new` rows of metrics.csv.

    The cohorts are independent, so their asymmetric intervals are combined by recovering a
    variance from each limit (Zou and Donner 2008). `p_drop` is one-sided. Accuracy within sites is
    used where a row has it.
    """

    def get_margins(row: Mapping[str, Any]) -> tuple[float, float, float]:
        name = f"{metric}_within_sites"
        name = metric if np.isnan(row.get(name, np.nan)) else name
        estimate, low, high = (row.get(name + end, np.nan) for end in ("", "_low", "_high"))
        return estimate, estimate - low, high - estimate

    training_accuracy, training_below, training_above = get_margins(training)
    accuracy, below, above = get_margins(new)
    drop = training_accuracy - accuracy
    low_margin, high_margin = np.hypot(training_below, above), np.hypot(training_above, below)
    interval = drop - low_margin, drop + high_margin
    values = training_accuracy, drop, *interval, ndtr(-drop * _Z / low_margin)
    return dict(zip(DROP_COLUMNS, map(float, values), strict=True))
