"""The verdict on a model, which every table, page and message repeats."""

from collections.abc import Mapping
from typing import Any

import numpy as np

ALPHA = 0.05
PREDICTS, ORDER_ONLY = "predicts", "order only"
NO_EVIDENCE, NOT_TESTED = "no evidence", "not tested"
VERDICT_COLUMNS = ["verdict", "verdict_p", "verdict_reason"]
# The first of these metrics that a row has shows whether subjects are ranked better than chance.
_CHANCE_LEVELS = {"c_index": 0.5, "auc": 0.5, "r": 0.0}
# The verdict is `ORDER_ONLY` if a row has one of these metrics and it is not positive.
_MISCALIBRATED = "The order is right, but the level or scale is off: the predictions are no more"
_REQUIRED_GAINS = {
    "r2": f"{_MISCALIBRATED} accurate than the mean.",
    "r2_added": f"{_MISCALIBRATED} accurate than those without images.",
    "c_index_added": "The risks are in order, but no more so than those without images.",
}


def decide_verdict(
    row: Mapping[str, Any], p_value: float, untested_reason: str = ""
) -> dict[str, Any]:
    """Return `VERDICT_COLUMNS` for a `row` of metrics, given the deciding `p_value` or NaN."""
    if np.isnan(p_value):
        verdict, reason = NOT_TESTED, untested_reason
    elif p_value > ALPHA:
        verdict, reason = NO_EVIDENCE, ""
    else:
        verdict, reason = _classify_accuracy(row)
    return dict(zip(VERDICT_COLUMNS, (verdict, p_value, reason), strict=True))


def _classify_accuracy(row: Mapping[str, Any]) -> tuple[str, str]:
    """Return the verdict and its reason. The test is adjusted, so a whole prediction may fail."""
    names = [name for name in _CHANCE_LEVELS if np.isfinite(row.get(name, np.nan))]
    if not names or row[names[0]] <= _CHANCE_LEVELS[names[0]]:
        return NO_EVIDENCE, (
            "The images' part of the prediction follows the outcome, but the whole prediction "
            "ranks subjects no better than chance."
        )
    for name, reason in _REQUIRED_GAINS.items():
        if row.get(name, np.nan) <= 0:
            return ORDER_ONLY, reason
    # R² within sites cannot see a shift of a frozen model, whose row has a calibration offset.
    if "offset" in row and row.get("r2_pooled", np.nan) <= 0:
        return ORDER_ONLY, _REQUIRED_GAINS["r2"]
    return PREDICTS, ""
