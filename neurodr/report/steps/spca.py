"""The methods text of the shared components and the outcome model of `spca`."""

from neurodr.formatting import format_count, join_with_and
from neurodr.report.steps.base import StepText

_PENALTIES = {
    "fused": "a fused penalty (Tibshirani et al., 2005) on absolute",
    "quadratic": "a quadratic penalty on squared",
}


def describe_components(
    count: int,
    nonnegative: bool,
    supervision: float,
    rank: int | None,
    sparsity: list[float],
    smoothing: str,
    smoothness: list[float],
    support_fraction: float,
    is_fixed_size: bool,
    supervoxel_count: int | None = None,
) -> StepText:
    """Describe sparse PCA. `rank` is None unless it started from clusters of standardised scans."""
    noun = "non-negative eigenimage" if nonnegative else "eigenimage"
    manner = "without reference to any outcome"
    if supervision:
        manner = f"jointly with the outcomes, weighted {supervision:g} times the images"
    penalties = f"an L1 penalty of {_format_range(sparsity)}"
    if smoothing != "none":
        penalties += (
            f" and {_PENALTIES[smoothing]} differences of neighbours of {_format_range(smoothness)}"
        )
    details = [f"The eigenimages had {penalties}, relative to each one's initial peak."]
    if rank is not None:
        details.append(
            f"They were fitted to the standardised features, projected onto {rank} principal "
            "scores, starting from spherical k-means of the features (Dhillon and Modha, 2001)."
        )
    if supervoxel_count:
        details.append(
            f"For this, neighbouring features were averaged into {supervoxel_count:,} supervoxels, "
            "and the loadings were interpolated."
        )
    if support_fraction < 1:
        bound = "was held to" if is_fixed_size else "could fill at most"
        details.append(f"Each eigenimage {bound} {100 * support_fraction:g}% of the features.")
    return StepText(
        f"Sparse principal component analysis (Zou et al., 2006) gave {format_count(count, noun)}, "
        f"fitted {manner}.",
        " ".join(details),
    )


def describe_regression(fold_count: int | None) -> StepText:
    """Describe the regression on the scores, cross-fitted over `fold_count` folds if given."""
    cross_fitting = f", cross-fitted over {fold_count} folds" if fold_count else ""
    return StepText(f"Each outcome was regressed on the eigenimages' scores{cross_fitting}.")


def describe_outcome_model(
    widths: list[float], nonlinear: bool, background: bool, has_binary: bool
) -> StepText:
    """Describe the stack of ridge regressions, whose local means have the FWHM `widths` in mm."""
    local = "the standardised features"
    if any(widths):
        local = f"local means ({join_with_and(f'{width:.3g}' for width in widths)} mm FWHM)"
    details = [
        "Ridge regressions on the eigenimages' scores, on "
        f"{local} and on all features were stacked (Breiman, 1996), with penalties and weights "
        "chosen on held-out subjects; the score of any foci entered without a penalty."
    ]
    if nonlinear:
        details.append("The first two also took each predictor's tanh and its absolute value.")
    if has_binary:
        details.append(
            "Binary outcomes were fitted by least squares, then calibrated by logistic regression."
        )
    details.append(
        "The coefficients of the eigenimages alone were fitted to the stack's held-out predictions."
    )
    model = "eigenimages plus a brain-wide background" if background else "eigenimages alone"
    return StepText(f"Each outcome was predicted from the {model}.", " ".join(details))


def describe_component_effects(permutations: int) -> StepText:
    """Describe the tests in component_effects.csv, each with `permutations` permutations."""
    return StepText(
        details="Each shared eigenimage's score was tested against each outcome, adjusted for the "
        f"covariates alone, by {permutations:,} permutations (Freedman and Lane, 1983), with "
        "family-wise correction over the eigenimages and outcomes."
    )


def _format_range(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.2g}" for value in (min(values), max(values))))


RENDERERS = {
    "components": describe_components,
    "component_effects": describe_component_effects,
    "regression": describe_regression,
    "outcome_model": describe_outcome_model,
}
