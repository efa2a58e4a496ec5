"""anatomy.csv: whether two runs found the same locations, with the same sign."""

from typing import Any

import numpy as np

from neurodr.arrays import Array
from neurodr.inference.anatomy import compute_replication_p_value, compute_signed_kappa
from neurodr.inference.verdict import ALPHA, NO_EVIDENCE, NOT_TESTED
from neurodr.workflows.target_result import TargetResult

ANATOMY_COLUMNS = [
    *("target", "run_a", "run_b", "dice", "weight_correlation", "pattern_correlation"),
    *("shared_regions", "regions_a", "regions_b", "shared_ids", "same_people"),
    *("contained", "kappa", "agreement", "p_replication", "reason"),
]
# Above these, Landis and Koch (1977) call a kappa moderate and fair.
_MIN_KAPPAS = {"agree": 0.4, "partly agree": 0.2, "differ": -np.inf}


def compare_anatomy(first: TargetResult, second: TargetResult) -> dict[str, Any]:
    """Return the row of anatomy.csv for two results, over the features that both runs used."""
    row: dict[str, Any] = {"run_a": first.name, "run_b": second.name, "agreement": NOT_TESTED}
    row |= _compare_subjects(first, second)
    if first.run.atlas and second.run.atlas:
        row |= _compare_regions(first, second)
    indices = first.run.space.match_columns(second.run.space)
    columns = np.flatnonzero(indices >= 0), indices[indices >= 0]
    if not len(columns[0]):
        return row | {"reason": f"{first.name} and {second.name} are on different grids."}
    for kind, name in ("weights", "weight_correlation"), ("pattern", "pattern_correlation"):
        if kind in first.maps and kind in second.maps:
            x, y = first.maps[kind][columns[0]], second.maps[kind][columns[1]]
            row[name] = np.corrcoef(x, y)[0, 1] if np.ptp(x) and np.ptp(y) else np.nan
    results = first, second
    findings = first.maps["selected"][columns[0]], second.maps["selected"][columns[1]]
    row |= _compute_overlap(*findings)
    for result, finding in zip(results, findings, strict=True):
        if reason := _get_untested_reason(result, finding, row["same_people"]):
            return row | {"reason": reason}
    agreement = next(label for label, minimum in _MIN_KAPPAS.items() if row["kappa"] > minimum)
    # Kappa is near 0 for maps that both fill most of the brain, however well they match.
    if np.mean(np.sign(findings[0]) * np.sign(findings[1]) > 0) > 0.5:
        agreement = "agree"
    if row["same_people"]:  # The runs share their noise, so there is nothing to test.
        return row | {"agreement": agreement}
    maps = [
        result.run.contrasts.select_maps(result.run.targets.index(result.target), indices)
        for result, indices in zip(results, columns, strict=True)
        if result.run.contrasts
    ]
    p_value = compute_replication_p_value(*maps)
    if p_value > ALPHA and agreement != "differ":
        agreement = NO_EVIDENCE
    return row | {"agreement": agreement, "p_replication": p_value}


def _get_untested_reason(result: TargetResult, finding: Array, same_subjects: bool) -> str:
    """Return why the (p,) `finding` of `result` cannot be compared, or an empty string."""
    subject = f"For {result.target.name}, {result.name}"
    if not finding.any():
        return f"{subject} selected no region or location, so it has no anatomy to compare."
    if result.run.get_method_metrics(result.target)["verdict"] == NO_EVIDENCE:
        return f"{subject} shows no evidence of predicting, so its map may be noise."
    if same_subjects:
        return ""
    if not (contrasts := result.run.contrasts):
        return f"{subject} has no contrasts.npz for the test of replication. Rerun it."
    if not contrasts.observed[result.run.targets.index(result.target)].any():
        return f"{subject} has an F test, which has no sign to replicate. Use --contrast."
    return ""


def _compute_overlap(first: Array, second: Array) -> dict[str, float]:
    """Return `dice`, `contained` and `kappa` of two (p,) maps that are zero where unselected."""
    sizes, products = np.count_nonzero([first, second], axis=1), np.sign(first) * np.sign(second)
    if not sizes.any():
        return {}
    return {
        "dice": 2 * np.count_nonzero(products) / sizes.sum(),
        "contained": np.count_nonzero(products > 0) / max(sizes.min(), 1),
        "kappa": compute_signed_kappa(first, second),
    }


def _compare_subjects(first: TargetResult, second: TargetResult) -> dict[str, Any]:
    """Count the shared IDs. They denote the same subjects unless their outcomes show otherwise."""
    a, b = first.outcomes.align(second.outcomes, join="inner")
    is_unknown = a.hasnans or b.hasnans
    same = len(a) > 0 and (
        is_unknown or a.equals(b) or (len(a) > 2 and abs(a.rank().corr(b.rank())) > 0.9)
    )
    return {"shared_ids": len(a), "same_people": bool(same)}


def _compare_regions(first: TargetResult, second: TargetResult) -> dict[str, Any]:
    """List regions. One is unique to a map if the other omits it and covers under a quarter."""
    a, b = first.regions, second.regions
    listed_a, listed_b = a.index[a["is_listed"]], b.index[b["is_listed"]]
    names = listed_a.append(listed_b).unique()
    in_a, in_b = (table["fraction"].reindex(names, fill_value=0) for table in (a, b))
    only_a = (in_b < in_a / 4) & ~names.isin(listed_b)
    only_b = (in_a < in_b / 4) & ~names.isin(listed_a)
    masks = {"shared_regions": ~only_a & ~only_b, "regions_a": only_a, "regions_b": only_b}
    return {column: "; ".join(names[mask]) for column, mask in masks.items()}
