"""Steps of `apply`."""

from neurodr.report.steps.base import StepText


def _render_frozen_model(training_scan_count: int, tested_drop: bool) -> StepText:
    excluded = " Subjects of the training set were not scored." * bool(training_scan_count)
    drop = (
        " The drop from the cross-validated training accuracy was tested, one-sided, by combining "
        "the two confidence intervals."
    )
    return StepText(
        f"The frozen model was applied without refitting.{excluded}",
        "The images' part of the prediction was tested, one-sided, by regression with robust "
        "errors, adjusted for any covariates and sites, with splines and interactions fitted to "
        f"the new cohort.{drop * tested_drop}",
    )


def _render_harmonization() -> StepText:
    return StepText(
        "Each site's features were harmonised to the training cohort by empirical Bayes (Johnson "
        "et al., 2007), from that site's controls."
    )


RENDERERS = {"frozen_model": _render_frozen_model, "harmonization": _render_harmonization}
