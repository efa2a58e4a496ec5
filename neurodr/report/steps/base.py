"""Look-up of the renderer of a recorded step."""

from dataclasses import dataclass
from importlib import import_module

from neurodr.provenance import Step


@dataclass(frozen=True)
class StepText:
    """The description of one step. Works are cited in the text, as "(Holm, 1979)"."""

    summary: str = ""  # for the main methods paragraph
    details: str = ""  # for the second paragraph


def render_step(step: Step) -> StepText:
    """Call `RENDERERS[name]` of the module `area` with the parameters of the step `area.name`."""
    area, name = step["identifier"].split(".")
    return import_module(f"neurodr.report.steps.{area}").RENDERERS[name](**step["parameters"])
