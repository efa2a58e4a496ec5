"""Sentences for the steps that map an outcome in `spca`."""

from neurodr.report.steps.base import StepText


def _render_focus_test(
    *,
    fwhm: float,
    multiscale_offset: float,
    supervoxel_count: int | None,
    std_floor: float,
    winsor_limit: float,
    draw_count: int,
    alpha: float,
) -> StepText:
    scaling = f"Each feature was divided by {1 + std_floor:g} times its standard deviation"
    widths = kernels = ""
    if fwhm:
        scaling = (
            f"Each feature was divided by its standard deviation plus {std_floor:g} times the mean "
            "standard deviation"
        )
        widths = (
            f", both smoothed to {fwhm:.3g} mm FWHM and unsmoothed (with {multiscale_offset:.2f} "
            "subtracted from |z|; Dümbgen and Spokoiny, 2001)"
        )
        kernels = (
            " Its weights were independent on the raw, standardised or smoothed features, "
            "whichever had the highest likelihood."
        )
    pooling = f", and pooled into {supervoxel_count:,} supervoxels" if supervoxel_count else ""
    return StepText(
        "Foci were tested against a brain-wide random effect in a linear mixed model (Kang et al., "
        "2010).",
        f"{scaling}{pooling}. The focus test used each subject's mean scan{widths}. The random "
        "effect was fitted by restricted maximum likelihood to the outcome, winsorised at "
        f"{winsor_limit:g} SD.{kernels} The family-wise p-value was the larger of those from "
        f"{draw_count} permutations and {draw_count} sign flips of the whitened residuals (fewer "
        "if no feature could become significant). A focus "
        f"had p ≤ {alpha:g} and a plain correlation of the same sign.",
    )


def _render_contrasts(target: str, count: int) -> StepText:
    return StepText(
        details=f"The maps of {target} used {count:,} orthonormal contrasts of all subjects, which "
        "span the smoothed scans."
    )


def _render_tissue(
    target: str, min_isolation: float | None, alpha: float, denoising: str | None, is_outlined: bool
) -> StepText:
    details = (
        f"For {target}, the random effect was refitted without the foci and any features that then "
        f"passed a false discovery rate of {alpha:g}, and each feature's slope on the outcome was "
        "estimated against it."
    )
    if denoising:
        details += (
            f" The slopes were denoised by a {denoising} penalty equal to the standard deviation "
            "of their noise times its correlation length."
        )
    if is_outlined:
        details += " The clusters at the foci were thresholded at half of their mean."
    if min_isolation is None:
        return StepText(f"The map of {target} shows its foci.", details)
    return StepText(
        f"The map of {target} shows a compact pattern.",
        f"The plain |z| of {target} had peaks above both {min_isolation:g} times its upper "
        f"quartile and the universal threshold, which were outlined as foci are. {details}",
    )


def _render_lesions(
    target: str,
    max_spheres: int,
    min_radius: float,
    max_radius: float,
    likelihood_power: float,
    step_count: int,
) -> StepText:
    return StepText(
        f"The map of {target} came from Bayesian selection of lesioned spheres (George and "
        "McCulloch, 1993).",
        f"For that map, {target} was modelled by the damage in up to {max_spheres} spheres of "
        f"radius {min_radius:.3g} to {max_radius:.3g} mm, with slopes of one sign under a g-prior "
        f"and the likelihood raised to the power {likelihood_power:g}, by {step_count} steps of "
        "Gibbs sampling. The outline maximised the expected Dice coefficient under the posterior "
        "inclusion probabilities.",
    )


def _render_pattern(
    *,
    target: str,
    fwhm: float,
    variance_ratio: float,
    sparsity: float,
    max_fraction: float,
) -> StepText:
    smoothing = ""
    if fwhm:
        smoothing = (
            f" It was smoothed to {fwhm:.3g} mm FWHM, and multiplied by the square root of the "
            "whitened scans' standard deviation."
        )
    threshold = f", above {sparsity:.2g} of the peak" if sparsity else ""
    return StepText(
        f"The map of {target} shows its diffuse pattern.",
        f"The pattern of {target} was the z map of a mixed model with covariance I + "
        f"({variance_ratio:g} K)², where K is the scans' Gram matrix at unit mean eigenvalue."
        f"{smoothing} It was kept where the plain correlation had the same "
        f"sign{threshold}, in at most {100 * max_fraction:g}% of the features.",
    )


def _render_marginal_test(target: str, fwhm: float, draw_count: int) -> StepText:
    smoothing = f", smoothed to {fwhm:.3g} mm FWHM" if fwhm else ""
    return StepText(
        details=f"No focus of {target} was significant. Its clusters were given the smallest "
        f"family-wise p-value of their features' correlations with the outcome{smoothing}: the "
        f"larger of those from the maxima of {draw_count} permutations and of {draw_count} sign "
        "flips by subject (fewer if no feature could become significant)."
    )


def _render_user_penalties() -> StepText:
    return StepText(details="The specified penalties also applied to the outcomes' maps.")


RENDERERS = {
    "focus_test": _render_focus_test,
    "contrasts": _render_contrasts,
    "tissue": _render_tissue,
    "lesions": _render_lesions,
    "pattern": _render_pattern,
    "marginal_test": _render_marginal_test,
    "user_penalties": _render_user_penalties,
}
