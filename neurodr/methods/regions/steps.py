"""Provenance records of the steps of a region fit. report/steps/regions.py renders them."""

from collections.abc import Iterator, Mapping
from typing import Any

from neurodr.provenance import Step, make_step
from neurodr.solvers.regions.average import STEP_SIZE
from neurodr.solvers.regions.stability import FALSE_DISCOVERY_RATE, STABILITY_THRESHOLD


def generate_fit_steps(
    search: Step, parameters: Mapping[str, Any], details: Mapping[str, Any], n_halves: int
) -> Iterator[Step]:
    """Yield the steps of a fit with the estimator's `parameters` that produced `details`."""
    n_components = (
        0 if parameters.get("regional_model") == "mean" else details["most_dimensions"] - 1
    )
    yield search
    yield make_step(
        "regions.model",
        n_regions=details["regions_searched"],
        n_components=n_components,
        max_regions=int(parameters["max_regions"]),
        whole_brain=details["whole_brain"],
        prunes_suppressors=not parameters["keep_suppressors"]
        and parameters.get("criterion") != "cv",
    )
    if parameters["average"]:
        regions_per_half = {
            name: target["averaged_regions"]
            for name, target in details["targets"].items()
            if target["averaged"]
        }
        yield make_step(
            "regions.subagging",
            n_halves=n_halves,
            step_size=STEP_SIZE,
            regions_per_half=regions_per_half,
        )


def generate_evidence_steps(details: Mapping[str, Any], n_halves: int) -> Iterator[Step]:
    """Yield the steps of stability selection on `n_halves` half-samples, and the marginal tests."""
    targets = details["targets"].items()
    yield make_step(
        "regions.stability",
        n_halves=n_halves,
        threshold=STABILITY_THRESHOLD,
        false_selections={name: target["false_selections"] for name, target in targets},
    )
    yield make_step("regions.brain_wide", false_discovery_rate=FALSE_DISCOVERY_RATE)
