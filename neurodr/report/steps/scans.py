"""Sentences for the filtering, masking and quality control of scans."""

from neurodr.formatting import format_count, join_with_and
from neurodr.report.steps.base import StepText


def _render_smoothing(fwhm: float, kind: str, measure: str = "") -> StepText:
    method = "along the surface to" if kind == "surface" else "with a Gaussian of"
    return StepText(f"{_format_subject(measure)} were smoothed {method} {fwhm:g} mm FWHM.")


def _render_resampling(voxel_size: float, measure: str = "") -> StepText:
    return StepText(f"{_format_subject(measure)} were averaged into voxels of {voxel_size:g} mm.")


def _render_mask(
    *,
    noun: str,
    has_user_mask: bool,
    has_cortex_label: bool,
    min_signal_coverage: float | None,
    min_nonzero_coverage: float | None,
    removes_rim: bool,
    min_mean: float | None,
    min_overlap: int | None,
    measure: str = "",
) -> StepText:
    conditions = []
    if has_user_mask:
        conditions.append("lay in a given mask")
    if has_cortex_label:
        conditions.append("lay in the template's cortex label")
    for state, coverage in (
        ("had signal", min_signal_coverage),
        ("were non-zero", min_nonzero_coverage),
    ):
        if coverage:
            conditions.append(
                f"{state} in at least {coverage:.0%} as many scans as the best-covered one"
            )
        elif coverage is not None:
            conditions.append(f"{state} in any scan")
    if removes_rim:
        conditions.append("were not in the outer rim, below half the mean image's median")
    if min_mean is not None:
        conditions.append(f"had a mean of at least {min_mean:g}")
    if min_overlap is not None:
        conditions.append(f"had signal in at least {format_count(min_overlap, 'scan')}")
    conditions = conditions or ["lay in neurodr's automatic mask"]
    subject = f"The {noun} of {measure}" if measure else f"The {noun}"
    return StepText(details=f"{subject} were those that {join_with_and(conditions)}.")


def _render_impossible_values(value_count: int) -> StepText:
    return StepText(
        details=f"We treated as missing {format_count(value_count, 'regional value')} that could "
        "not be a measurement."
    )


def _format_subject(measure: str) -> str:
    return f"Images of {measure}" if measure else "Images"


RENDERERS = {
    "smoothing": _render_smoothing,
    "resampling": _render_resampling,
    "mask": _render_mask,
    "impossible_values": _render_impossible_values,
}
