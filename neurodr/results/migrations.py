"""Conversion of models and runs of earlier releases to the current formats, at load time."""

import json
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from neurodr.arrays import Arrays
from neurodr.inference.verdict import VERDICT_COLUMNS, decide_verdict
from neurodr.provenance import make_step


def migrate_model(arrays: Arrays) -> Arrays:
    """Convert the `arrays` of a model.npz of any earlier format. Predictions do not change."""
    arrays, design = dict(arrays), json.loads(str(arrays["design"]))
    version = int(arrays["format_version"])
    for migrate_format in _MODEL_MIGRATIONS[version - 1 :]:
        migrate_format(arrays, design)
    return arrays | {"design": np.array(json.dumps(design))}


def _migrate_from_format_1(arrays: Arrays, design: dict[str, Any]) -> None:
    """Convert `arrays` and the parsed `design` from format 1 to format 2, in place."""
    arrays["space.kind"] = np.array("volume")
    arrays.setdefault("space.binary", np.array(False))
    design |= {"requests": {}, "scan_change": False, "baselines": {}}
    for covariate in design["covariates"]:
        covariate |= {"codes": [], "knots": [], "curves": []}
    for target, intercept in zip(design["targets"], arrays["covariate_effects"][0], strict=True):
        prevalence = None if target["positive"] is None else float(expit(intercept))
        target |= {"prevalence": prevalence, "course": None}
    if "model.coordinates" in arrays:  # An embedding had one set of neighbours.
        fitted_values = arrays["model.coordinates"] @ arrays.pop("model.coefficients").T
        arrays["model.fitted_values"] = fitted_values[None]
        arrays |= {"model.wide_neighbors": np.array(0), "model.wide_regs": np.zeros(0)}
    if "model.basis_scores" in arrays:  # Distances were measured in the eigenimages' span.
        from neurodr.solvers.lle.sparse_lle import compute_orthonormalizer  # a slow import

        eigenimages = arrays["model.eigenimages"]
        arrays["model.metric"] = compute_orthonormalizer(eigenimages)
        arrays["model.points"] = arrays.pop("model.basis_scores") @ arrays["model.metric"]
        arrays["model.nuisance_maps"] = eigenimages[:0]


def _migrate_from_format_2(arrays: Arrays, design: dict[str, Any]) -> None:
    """Convert `arrays` and the parsed `design` from format 2 to format 3, in place."""
    design.setdefault("baselines", {})
    design.setdefault("interactions", [])
    if "model.curves" in arrays:  # The predictor of spca did not use the component scores.
        target_count = len(arrays["model.weights"])
        arrays.setdefault("model.score_centers", np.empty(0))
        arrays.setdefault("model.score_scales", np.empty(0))
        arrays.setdefault("model.score_coefficients", np.empty((target_count, 3, 0)))


_MODEL_MIGRATIONS = _migrate_from_format_1, _migrate_from_format_2


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Convert the run.json `record` of an earlier release; a current one is unchanged."""
    record = _wrap_step_sentences(record)
    if isinstance(record.get("details"), dict):
        record["details"] = _wrap_step_sentences(record["details"])
    if "n_voxels" in record and "space" not in record:  # Release 0.1 had only volumes.
        record |= {"space": "volume", "narrow_intervals": record.get("kind") == "fit"}
    return record


def _wrap_step_sentences(section: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `section` in which each sentence among the `steps` is a step record."""
    if "steps" not in section:
        return dict(section)
    steps = [
        make_step("legacy.sentence", text=step) if isinstance(step, str) else step
        for step in section["steps"]
    ]
    return section | {"steps": steps}


def migrate_metrics(metrics: pd.DataFrame) -> pd.DataFrame:
    """Add the verdict columns to the `metrics` of release 0.1."""
    if "verdict" in metrics:
        return metrics
    rows = metrics[metrics["model"] != "covariates"]
    verdicts = [decide_verdict(row.dropna(), row["p_value"]) for _, row in rows.iterrows()]
    return metrics.join(pd.DataFrame(verdicts, rows.index, VERDICT_COLUMNS))
