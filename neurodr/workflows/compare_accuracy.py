"""comparison.csv: each run's accuracy, against a run on the same folds or against its training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurodr.inference.differences import (
    DROP_COLUMNS,
    compute_accuracy_drop,
    estimate_paired_difference,
)
from neurodr.inference.significance import adjust_holm
from neurodr.outcomes.base import ObservedOutcome
from neurodr.outcomes.binary import BinaryOutcome
from neurodr.outcomes.continuous import ContinuousOutcome, WeightedOutcome
from neurodr.outcomes.metrics import Predictions
from neurodr.outcomes.survival import ConversionOutcome, SurvivalOutcome
from neurodr.workflows.target_result import TargetResult

_ENDS = "", "_low", "_high"
COMPARISON_COLUMNS = [
    *("run", "method", "kind", "target", "n", "r2", "r2_low", "r2_high", "r2_added", "mae", "r"),
    *("auc", "p_value", "shared_folds", *(f"r2_difference{end}" for end in _ENDS), "reference"),
    *("auc_low", "auc_high", "c_index", "c_index_low", "c_index_high", "verdict", "verdict_p"),
    *(f"{name}_difference{end}" for name in ("auc", "c_index") for end in _ENDS),
    *("p_difference", *DROP_COLUMNS),
]


def compare_accuracy(results: Sequence[TargetResult]) -> list[dict[str, Any]]:
    """Return a row for each of `results`, which share a target.

    A difference is from the first result with the same subjects and folds. Its p-value is corrected
    by Holm's method over the differences.
    """
    rows = []
    for result in results:
        run, target = result.run, result.target
        row = run.get_method_metrics(target).to_dict()
        peers = [other for other in results if _has_same_folds(result, other)]
        row |= {"run": result.name, "method": run.method, "kind": run.kind}
        row |= {"shared_folds": len(peers) > 1, "p_difference": np.nan}
        if peers and peers[0] is not result:
            row |= _compute_paired_difference(result, peers[0])
        if run.method in (training := run.get_metrics(target, "training_metrics")).index:
            row |= compute_accuracy_drop(training.loc[run.method].to_dict(), row, target.measure)
        rows.append(row)
    adjusted = adjust_holm(np.array([row["p_difference"] for row in rows]))
    return [row | {"p_difference": p} for row, p in zip(rows, adjusted, strict=True)]


def _has_same_folds(first: TargetResult, second: TargetResult) -> bool:
    keys = ["id", "visit", "fold", "observed"]
    a, b = first.predictions.filter(keys), second.predictions.filter(keys)
    return len(a) > 0 and a.equals(b)


def _compute_paired_difference(result: TargetResult, reference: TargetResult) -> dict[str, Any]:
    """Return the gain of `result` over `reference`, with its interval and uncorrected p-value."""
    table = result.predictions
    predictions = Predictions.from_values(
        table["predicted"].to_numpy(),
        reference.predictions["predicted"].to_numpy(),
        table["family" if "family" in table else "id"].to_numpy(),
        table["fold"].fillna(0).to_numpy(),
        table["site"].to_numpy() if "site" in table else None,
    )
    row = estimate_paired_difference(_restore_outcome(result), predictions)
    return {**row, "reference": reference.name}


def _restore_outcome(result: TargetResult) -> ObservedOutcome:
    """Rebuild, from predictions.csv, as much of the outcome as a paired difference depends on."""
    table = result.predictions
    values, zeros = table["observed"].to_numpy(float), np.zeros(len(table))
    if result.target.survival:
        competing = table["competing"].fillna(0).to_numpy(float) if "competing" in table else zeros
        event = table["event"].to_numpy(float)
        if table.filter(["last_event_free"]).count().any():
            visit_times = np.column_stack([zeros, table["last_event_free"], values])
            return ConversionOutcome(values, event, competing, visit_times)
        return SurvivalOutcome(values, event, competing)
    if result.run.has_precision_weights(result.target):
        return WeightedOutcome(values, table["weight"].to_numpy(float), zeros)
    return BinaryOutcome(values) if result.target.binary else ContinuousOutcome(values)
