"""The text of the steps that derive and model outcomes from follow-up."""

from neurodr.formatting import join_with_and
from neurodr.report.steps.base import StepText


def describe_baseline_scan(time_source: str) -> StepText:
    source = f" Time was taken from {time_source}." if time_source else ""
    return StepText(details=f"Each subject was followed from their first usable scan.{source}")


def describe_scan_change() -> StepText:
    return StepText(
        "Each subject's scans were reduced to one map of change per year.",
        "Maps of change were least-squares slopes. Learning and tests were adjusted for a spline "
        "in their noise variance, which follows from the times of the scans.",
    )


def describe_slope(label: str, column: str) -> StepText:
    return StepText(
        details=f"The {label} was each subject's least-squares slope over the scan's visit and all "
        "later ones."
    )


def describe_conversion(label: str, column: str) -> StepText:
    return StepText(
        details=f"The {label} ran from the scan's visit, and was censored at the last visit that "
        f"recorded {column}. Subjects who had reached it by the scan were excluded."
    )


def describe_change_model(label: str, column: str, is_weighted: bool, identified: bool) -> StepText:
    details = [
        f"The null model of the {label} had a common spline in time, and a spline in {column} at "
        "the scan that was corrected for measurement error (Nakamura, 1990).",
        "The errors' variance and first-order autocorrelation were estimated by restricted maximum "
        "likelihood from each subject's first visits."
        if identified
        else "Too few subjects had three visits to estimate that error, so it was only bounded.",
        "A test of prediction had to be significant for every size of error that the visits "
        "allowed (Berger and Boos, 1994).",
    ]
    if is_weighted:
        details.append("Slopes, and their measures of accuracy, were weighted by precision.")
    return StepText(f"The {label} was adjusted for {column} at the scan.", " ".join(details))


def describe_hazard_model(model: str, has_competing: bool) -> StepText:
    regression = (
        "Cox regression (Cox, 1972) with Efron's method for ties"
        if model == "Cox"
        else "proportional hazards regression for interval-censored times (Carstensen, 1996)"
    )
    competing = (
        " Hazards were cause-specific, and cumulative incidence accounted for the competing event "
        "(Aalen and Johansen, 1978)."
    )
    return StepText(
        details=f"Time to the event was modelled by {regression}. The scans were related to the "
        "martingale residuals (Therneau et al., 1990) of the model without images, and judged by "
        "concordance (Harrell et al., 1982)." + competing * has_competing
    )


def describe_gap(conditions: list[str], fitted: bool) -> StepText:
    test = (
        "Each group's gap was compared with the reference's by regression with robust errors, "
        "adjusted for the covariates, the sites and a natural cubic spline in the score."
    )
    if not fitted:
        return StepText(
            f"Each site's predictions were shifted by the mean gap of its controls "
            f"({join_with_and(conditions)}), who then counted in no measure of accuracy.",
            test,
        )
    return StepText(
        f"The model was fitted to the reference subjects ({join_with_and(conditions)}).",
        "Reference subjects were predicted held out, and all others by the frozen model. The gap, "
        "predicted minus observed, was corrected by its regression on the observed score in the "
        f"reference. {test}",
    )


RENDERERS = {
    "baseline_scan": describe_baseline_scan,
    "scan_change": describe_scan_change,
    "slope": describe_slope,
    "conversion": describe_conversion,
    "change_model": describe_change_model,
    "hazard_model": describe_hazard_model,
    "gap": describe_gap,
}
