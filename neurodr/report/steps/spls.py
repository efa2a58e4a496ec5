"""The sentences for the steps of sparse partial least squares."""

from neurodr.formatting import format_count
from neurodr.methods.spls.bootstrap import RESAMPLE_COUNT
from neurodr.report.steps.base import StepText


def render_modes(mode_count: int, smoothing: str, is_tuned: bool, is_imputed: bool) -> StepText:
    penalty = "an L1 penalty" if smoothing == "none" else f"L1 and {smoothing} penalties"
    details = [
        "Each mode's loadings were orthogonal to those of the earlier modes.",
        "The scans were standardised, and their covariances with the scores were smoothed."
        * (smoothing != "none"),
        "Each mode's sparsity was chosen by cross-validation within the training scans." * is_tuned,
        "A missing score was imputed by regression on the subject's other scores." * is_imputed,
    ]
    return StepText(
        f"We fitted {format_count(mode_count, 'mode')} of sparse partial least squares between the "
        f"scans and the standardised scores, with {penalty} (Witten et al., 2009).",
        " ".join(filter(None, details)),
    )


def render_tests() -> StepText:
    return StepText(
        "Where subjects were held out, each mode was tested in order for adding a dimension to the "
        "covariance between scans and scores.",
        "The statistic of mode k was the determinant of the cross-covariance of the first k pairs "
        "of held-out mode scores, with the targets as normal scores. The loadings' intervals come "
        f"from {RESAMPLE_COUNT} bootstrap resamples of subjects.",
    )


RENDERERS = {"modes": render_modes, "tests": render_tests}
