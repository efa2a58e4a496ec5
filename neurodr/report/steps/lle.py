"""Sentences for the steps of `lle` and `sparse-lle`."""

from collections.abc import Sequence

from neurodr.formatting import join_with_and
from neurodr.report.steps.base import StepText


def _render_multiscale(widths: Sequence[float], std_floor: float) -> StepText:
    return StepText(
        details="Squared distances between scans were summed, in equal parts, over the whole image "
        f"and copies smoothed to {join_with_and(f'{width:g}' for width in widths)} mm FWHM, in "
        f"which each feature was divided by its standard deviation plus {std_floor:g} times the "
        "mean standard deviation."
    )


def _render_screening(
    *,
    supervoxel_count: int,
    std_floor: float,
    sparsity: float,
    smoothing: str,
    smoothness: float,
    max_fraction: float,
    fold_count: int,
    min_variance_ratio: float,
    min_z: float,
    component_count: int,
    above_noise_count: int,
    curved_count: int,
    removed_count: int,
) -> StepText:
    smoothing_text = f"{smoothing} smoothing of {smoothness:.3g}" if smoothness else "no smoothing"
    return StepText(
        "Distances between scans were measured in a basis derived from sparse principal "
        "components (Zou et al., 2006).",
        f"Each of {supervoxel_count:,} features or supervoxels was divided by its standard "
        f"deviation plus {std_floor:g} times the mean standard deviation. Sparse PCA (sparsity "
        f"{sparsity:g}; {smoothing_text}; at most {max_fraction:.0%} of the mask in a component) "
        f"gave {component_count} components, with one subject in {fold_count} held out. In those "
        f"subjects, {above_noise_count} had over {min_variance_ratio:g} times the median variance. "
        f"Of these, {curved_count} were curved (their features depended on the squared score, "
        f"z > {min_z:g}), and {removed_count} with more variance than any curved one were "
        "regressed out. The initial basis was the curved components, else those above that "
        "variance, else all.",
    )


def _render_alternation(
    iteration_count: int, min_z: float, spare_dimensions: int, tolerance: float
) -> StepText:
    return StepText(
        details="The reconstruction weights and the basis were then updated alternately. Features "
        "that covaried with the reconstructed scores were selected under the same penalties, and "
        "the basis became the smooth principal components of the reconstructed scans there: as "
        f"many as the neighbours predicted (z > {min_z:g}), and at least {spare_dimensions} more "
        f"than initially. This ran {iteration_count} times, with a tolerance of {tolerance:.0%} of "
        "the neighbours changed."
    )


def _render_weighting(basis: str, max_variance_ratio: float) -> StepText:
    return StepText(
        details="That manifold basis was compared, by held-out error, with a weighted basis: all "
        "sparse components, orthonormalised, with variances capped at "
        f"{max_variance_ratio:g} times the median, and scaled by their largest absolute "
        f"correlation with an outcome plus one standard error. The {basis} basis was kept."
    )


def _render_embedding(dimensions: int, n_neighbors: int, radius: float, reg: float) -> StepText:
    neighbors = (
        f"neighbours within a distance of {radius:g}"
        if radius
        else f"{n_neighbors} nearest neighbours"
    )
    return StepText(
        f"The scans were embedded in {dimensions} dimensions by locally linear embedding (Roweis "
        f"and Saul, 2000), from each scan's {neighbors}.",
        "Neighbours were scans of other subjects, and their weights had a ridge of "
        f"{reg:.3g} times the trace of the local Gram matrix.",
    )


def _render_shortcuts(min_fraction: float) -> StepText:
    return StepText(
        details=f"Neighbours that shared under {min_fraction:g} times the median number of "
        "neighbours (Jarvis and Patrick, 1973) were unlinked before embedding."
    )


def _render_supervision(fraction: float) -> StepText:
    return StepText(
        f"In choosing neighbours, up to {fraction:g} times the largest distance was added between "
        "scans whose outcomes differed (de Ridder et al., 2003)."
    )


def _render_predictor(dimensions: int, wide_neighbors: int, wide_regs: Sequence[float]) -> StepText:
    return StepText(
        "Each outcome was regressed on the leading coordinates.",
        "A scan's prediction was interpolated from its neighbours' fitted values by reconstruction "
        "weights computed without its outcome. Predictions were averaged by their held-out "
        f"likelihood over 1 to {dimensions} coordinates, and over those weights and others on "
        f"{wide_neighbors} neighbours (ridges of {join_with_and(map(str, wide_regs))}), then "
        "rescaled by regressing the outcome on the held-out predictions.",
    )


RENDERERS = {
    "multiscale": _render_multiscale,
    "screening": _render_screening,
    "alternation": _render_alternation,
    "weighting": _render_weighting,
    "embedding": _render_embedding,
    "shortcuts": _render_shortcuts,
    "supervision": _render_supervision,
    "predictor": _render_predictor,
}
