"""The record of the steps that a fit of `spca` ran."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurodr.methods.model import Outcome
from neurodr.methods.spca.map_steps import record_map_steps
from neurodr.methods.spca.preparation import Preparation
from neurodr.methods.spca.regression import JOINT_FOLD_COUNT
from neurodr.provenance import Step, make_step


def build_steps(
    details: dict[str, Any], prepared: Preparation, outcomes: Sequence[Outcome]
) -> list[Step]:
    """Return the steps that a fit of `outcomes` with these `details` ran."""
    settings, scales = prepared.settings, np.array(details["penalty_scales"])
    smoothness_scales = scales if details["smoothing"] == "fused" else 1
    steps: list[Step] = [
        make_step(
            "spca.components",
            count=len(scales),
            nonnegative=details["nonnegative"],
            supervision=float(settings.supervision or 0) * bool(outcomes),
            rank=details.get("rank"),
            supervoxel_count=details.get("component_cells"),
            sparsity=(scales * details["sparsity"]).tolist(),
            smoothing=details["smoothing"],
            smoothness=(smoothness_scales * np.array(details["smoothness"])).tolist(),
            support_fraction=float(settings.support_fraction),
            is_fixed_size=settings.voxel_fraction is not None,
        )
    ]
    if outcomes and settings.supervision is not None:
        fold_count = JOINT_FOLD_COUNT if settings.supervision else None
        steps.append(make_step("spca.regression", fold_count=fold_count))
    elif outcomes:
        steps += record_map_steps(details, settings.build_map_settings())
        steps.append(
            make_step(
                "spca.outcome_model",
                widths=prepared.local_means[0].averager.widths.tolist(),
                nonlinear=bool(settings.nonlinear),
                background=bool(settings.background),
                has_binary=any(outcome.binary for outcome in outcomes),
            )
        )
    return steps
