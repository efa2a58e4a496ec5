"""Records of the processing steps that ran, from which the methods paragraph is rendered."""

from typing import Any, TypedDict


class Step(TypedDict):
    """One processing step, stored as JSON in run.json and in packs."""

    identifier: str  # "area.name": the module of report/steps/, and a key of its RENDERERS
    parameters: dict[str, Any]


def make_step(identifier: str, /, **parameters: Any) -> Step:
    """Record that the step `identifier` ran with these JSON-serialisable `parameters`."""
    return {"identifier": identifier, "parameters": parameters}
