"""The methods text of PCA regression and ridge regression."""

from neurodr.report.steps.base import StepText


def describe_reduction(component_count: int | None, has_outcomes: bool) -> StepText:
    """Describe PCA with `component_count` components, or the whole-brain mean if that is None."""
    summary = "mean" if component_count is None else f"first {component_count} principal components"
    regression = " Each outcome was regressed on the resulting scores." * has_outcomes
    return StepText(f"The scans were reduced to their {summary}.{regression}")


def describe_ridge(penalty_count: int, by_folds: list[bool], has_binary: bool) -> StepText:
    """Describe ridge regression. `by_folds` lists which kinds of inner validation were used."""
    kinds = " or ".join("five-fold" if flag else "leave-one-subject-out" for flag in by_folds)
    calibration = (
        " Binary outcomes were fitted by least squares, and calibrated by logistic regression on "
        "the held-out predictions."
    )
    return StepText(
        "Each outcome was fitted by ridge regression on all features.",
        f"The ridge penalty was chosen from {penalty_count} values by {kinds} cross-validation."
        + calibration * has_binary,
    )


RENDERERS = {"reduction": describe_reduction, "ridge": describe_ridge}
