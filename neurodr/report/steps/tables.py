"""Descriptions of the steps that apply to regions and regional tables."""

from neurodr.report.steps.base import StepText


def render_bilateral() -> StepText:
    return StepText("Left and right homologues were merged into one region.")


RENDERERS = {"bilateral": render_bilateral}
