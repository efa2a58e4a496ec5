"""Steps that earlier releases stored as sentences."""

from neurodr.report.steps.base import StepText


def _render_sentence(text: str) -> StepText:
    return StepText(details=text)


RENDERERS = {"sentence": _render_sentence}
