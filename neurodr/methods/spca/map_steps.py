"""The provenance steps and notes of the outcome maps of `spca`."""

from collections.abc import Iterator, Mapping
from typing import Any

from neurodr.messages import Message
from neurodr.provenance import Step, make_step
from neurodr.solvers.smoothing import STD_FLOOR
from neurodr.solvers.spca import lesions
from neurodr.solvers.spca.foci import ALPHA, DRAW_COUNT
from neurodr.solvers.spca.outcome_map import PATTERN_SPARSITY, MapSettings
from neurodr.solvers.spca.subjects import LEADING_VARIANCE_RATIO, WINSOR_LIMIT
from neurodr.solvers.spca.tissue import MIN_ISOLATION


def record_map_steps(details: Mapping[str, Any], settings: MapSettings) -> Iterator[Step]:
    """Yield the steps of the focus test and of the map of each of `details["targets"]`."""
    fwhm = details["fwhm"]
    yield make_step(
        "maps.focus_test",
        fwhm=fwhm,
        multiscale_offset=details["multiscale_offset"],
        supervoxel_count=details["cells"],
        std_floor=STD_FLOOR,
        winsor_limit=WINSOR_LIMIT,
        draw_count=DRAW_COUNT,
        alpha=ALPHA,
    )
    for name, target in details["targets"].items():
        if target["contrasts"]:
            yield make_step("maps.contrasts", target=name, count=target["contrasts"])
        yield _record_map_step(name, target, fwhm, settings)
        if target["kind"] == "pattern":
            yield make_step("maps.marginal_test", target=name, fwhm=fwhm, draw_count=DRAW_COUNT)
    if settings.sparsity or settings.smoothness:
        yield make_step("maps.user_penalties")


def _record_map_step(
    name: str, target: Mapping[str, Any], fwhm: float, settings: MapSettings
) -> Step:
    """Return the step that produced the map of the outcome `name`, whose details are `target`."""
    if target["outline"] == "tissue":
        penalty = "quadratic" if settings.quadratic else "fused"
        return make_step(
            "maps.tissue",
            target=name,
            min_isolation=MIN_ISOLATION if target["kind"] == "pattern" else None,
            alpha=ALPHA,
            denoising=penalty if fwhm and settings.smoothness is None else None,
            is_outlined=not settings.has_explicit_size,
        )
    if target["outline"] == "lesions":
        return make_step(
            "maps.lesions",
            target=name,
            max_spheres=lesions.MAX_SPHERES,
            min_radius=float(fwhm * lesions.RADIUS_FACTORS[0]),
            max_radius=float(fwhm * lesions.RADIUS_FACTORS[-1]),
            likelihood_power=lesions.LIKELIHOOD_POWER,
            step_count=lesions.CHAIN_COUNT * lesions.SWEEP_COUNT * lesions.MAX_SPHERES,
        )
    return make_step(
        "maps.pattern",
        target=name,
        fwhm=target["pattern_fwhm"],
        variance_ratio=LEADING_VARIANCE_RATIO,
        sparsity=float(settings.sparsity or 0 if settings.has_explicit_size else PATTERN_SPARSITY),
        max_fraction=float(settings.max_fraction),
    )


def build_map_notes(name: str, target: Mapping[str, Any], is_empty: bool) -> Iterator[str]:
    """Yield the notes on the map of the outcome `name`, whose details are `target`."""
    if is_empty:
        yield f"The component of {name} is empty: no feature within the constraints varies with it."
    elif target["outline"] == "lesions":
        yield Message.info(
            f"The component of {name} is the most probable outline of the damage that matters. "
            "The inclusion map shows its uncertainty."
        )
    elif target["kind"] == "foci":
        yield Message.info(
            f"The component of {name} shows foci that stand out from the background."
        )
    else:
        yield Message.info(
            f"No focus of {name} stands out from the background, so its component shows the "
            "pattern: where the scans are most strongly associated with it."
        )
    if target["flipped"]:
        yield f"The component of {name} is non-negative as asked, and goes with a LOWER {name}."
