"""Sentences for the steps of the region methods."""

from collections.abc import Mapping

from neurodr.formatting import format_count, join_with_and
from neurodr.report.steps.base import StepText

_BIC = "the extended Bayesian information criterion (BIC; Chen and Chen, 2008)"
_REGIONAL_MODELS = {
    "ridge": "ridge regression",
    "pls": "ridge-regularised partial least squares",
    "mean": "least squares on its mean",
}
_PATH_ALGORITHMS = {"group-lars": "group least angle regression", "group-lasso": "the group lasso"}


def _render_greedy(regional_model: str) -> StepText:
    return StepText(
        f"Regions were added one at a time, and refitted together, while {_BIC} fell.",
        f"Each region was fitted by {_REGIONAL_MODELS[regional_model]}.",
    )


def _render_path(algorithm: str, criterion: str, n_folds: int) -> StepText:
    stopping_rules = {
        "bic": f"the step that minimised {_BIC}",
        "cv": f"the first step within one standard error of the lowest {n_folds}-fold "
        "cross-validated error",
    }
    return StepText(
        f"Regions were ordered by {_PATH_ALGORITHMS[algorithm]} (Yuan and Lin, 2006), and refitted "
        f"together at {stopping_rules[criterion]}."
    )


def _render_model(
    n_regions: int, n_components: int, max_regions: int, whole_brain: bool, prunes_suppressors: bool
) -> StepText:
    representation = "one value"
    if n_components:
        representation = (
            f"its mean and up to {format_count(n_components, 'principal component')}. BIC chose "
            "their number, and a selected region's other components were added last, under a ridge "
            "penalty chosen by marginal likelihood"
        )
    suppressors = ", and suppressor regions were excluded" if prunes_suppressors else ""
    return StepText(
        "The whole-brain mean was in every model." if whole_brain else "",
        f"Each of {format_count(n_regions, 'region')} was represented by {representation}. At most "
        f"{format_count(max_regions, 'region')} could enter{suppressors}.",
    )


def _render_subagging(
    n_halves: int, step_size: float, regions_per_half: Mapping[str, int]
) -> StepText:
    summary, targets = "", "no outcome"
    if regions_per_half:
        summary = (
            f"Predictions of {join_with_and(regions_per_half)} were averaged over selections in "
            f"{n_halves} random half-samples (Bühlmann and Yu, 2002)."
        )
        targets = join_with_and(
            f"{name} ({format_count(count, 'region')} per half-sample)"
            for name, count in regions_per_half.items()
        )
    return StepText(
        summary,
        f"For prediction, each of {n_halves} random half-samples selected regions by forward "
        f"stagewise selection (step size {step_size}) and fitted them by ridge regression. The "
        "average of these fits, tuned on out-of-bag subjects, replaced the selected regions' fit "
        "wherever it had the lower Akaike information criterion; in the whole cohort this held for "
        f"{targets}.",
    )


def _render_stability(
    n_halves: int, threshold: float, false_selections: Mapping[str, float]
) -> StepText:
    bounds = join_with_and(f"{bound:.2g} for {name}" for name, bound in false_selections.items())
    return StepText(
        f"A selected region was called stable if it was among the first to enter in at least "
        f"{threshold:.0%} of {n_halves} random half-samples (Meinshausen and Bühlmann, 2010).",
        "If unrelated regions are exchangeable, the expected number of them that reach the "
        f"stability threshold is at most {bounds}.",
    )


def _render_brain_wide(false_discovery_rate: float) -> StepText:
    return StepText(
        details="An effect was called brain-wide if the means of most regions correlated with the "
        f"outcome in one direction at a false discovery rate of {false_discovery_rate:.0%} "
        "(Benjamini and Hochberg, 1995)."
    )


RENDERERS = {
    "greedy": _render_greedy,
    "path": _render_path,
    "model": _render_model,
    "subagging": _render_subagging,
    "stability": _render_stability,
    "brain_wide": _render_brain_wide,
}
