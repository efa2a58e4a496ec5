"""Conversion of packs from earlier versions, when they are opened."""

from typing import Any

import numpy as np

from neurodr.io.exclusions import ExclusionReason
from neurodr.io.masking import MIN_CORTEX_COVERAGE, MIN_TISSUE_COVERAGE, MaskRule, record_steps
from neurodr.provenance import Step, make_step
from neurodr.spaces.base import Space, prefix_keys
from neurodr.spaces.lesions import MIN_LESION_COVERAGE
from neurodr.spaces.stacked import get_measure_spaces


def count_array_bytes(version: int, size_field: int) -> int:
    """Convert the header's `size_field` to bytes. Format 1 counts voxels of a mask and a mean."""
    return 5 * size_field if version == 1 else size_field


def upgrade_format_1(record: dict[str, Any], content: bytes) -> tuple[dict[str, Any], bytes]:
    """Convert the JSON `record` and the arrays' `content` of a format 1 pack to format 2."""
    space = {name: np.array(value) for name, value in ({"binary": False} | record["space"]).items()}
    arrays = prefix_keys("space", space) | {"duplicates": np.array(record["twins"])}
    layout = {"space.mask": ["?", record["shape"]], "mean": ["<f4", record["shape"]]}
    layout |= {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    added_keys: dict[str, Any] = {
        "kind": "volume",
        "lines": None,
        "routine": [],
        "settings": {"fwhm": record["space"]["fwhm"] or 0},
        "arrays": layout,
    }
    return record | added_keys, content + b"".join(map(np.ndarray.tobytes, arrays.values()))


def add_missing_keys(record: dict[str, Any], space: Space) -> dict[str, Any]:
    """Derive the keys that early packs of `space` lack from the rest of their `record`."""
    if "steps" in record:
        return record
    reasons = {scan: _classify_exclusion(text) for scan, text in record["left_out"].items()}
    return record | {"exclusion_reasons": reasons, "steps": _derive_steps(record, space)}


def _classify_exclusion(text: str) -> ExclusionReason:
    if text.endswith("the image is empty"):
        return ExclusionReason.EMPTY_SCAN
    if text.endswith("there is no scan"):
        return ExclusionReason.MISSING_MEASURE
    return ExclusionReason.INCOMPLETE_SCAN


def _derive_steps(record: dict[str, Any], space: Space) -> list[Step]:
    """Reconstruct the steps from the settings in `record`, omitting whatever they do not show."""
    settings, steps = record["settings"], []
    has_user_mask = bool(settings.get("mask") or record["mask_digest"])
    parts = {name: part for name, part in get_measure_spaces(space).items() if part.size_unit}
    # With volumes and surfaces together, the settings do not say which of them had the mask.
    is_rule_known = not has_user_mask or len({part.kind for part in parts.values()}) == 1
    for name, part in parts.items():
        is_cortex = part.kind == "surface" and not part.focal
        is_automatic = not (has_user_mask or is_cortex or "min-overlap" in settings)
        # Whether the rim was removed depends on the signs of the values, which were not recorded.
        is_rim_known = part.focal or "min-mean" in settings
        coverage = MIN_LESION_COVERAGE if part.focal else MIN_TISSUE_COVERAGE
        rule = MaskRule(
            has_user_mask=has_user_mask,
            min_signal_coverage=coverage if is_automatic and is_rim_known else None,
            min_nonzero_coverage=MIN_CORTEX_COVERAGE if is_cortex else None,
            min_mean=settings.get("min-mean"),
            min_overlap=settings.get("min-overlap"),
        )
        steps += [
            make_step(step["identifier"], **step["parameters"], measure=name)
            for step in record_steps(part, rule if is_rule_known else None)
        ]
    return steps
