"""The maps from which `compare` tests whether the tests of `associate` replicate."""

import numpy as np

from neurodr.association.analysis import AnalysisPlan
from neurodr.inference.anatomy import (
    NULL_MAP_COUNT,
    ContrastMaps,
    compute_covariance_maps,
    compute_measure_totals,
    draw_null_outcomes,
    remove_projection,
)


def compute_contrast_maps(plan: AnalysisPlan) -> ContrastMaps:
    """Return the maps of the tests of `plan`. An F test has no sign, so its maps are zero.

    Each test of a formula has its own nuisance terms, and therefore its own null maps.
    """
    if plan.options.formula is None:
        return ContrastMaps.from_dataset(plan.dataset, plan.options.seed)
    scans, totals = compute_measure_totals(plan.dataset)
    residuals = np.zeros((len(totals), len(plan.models), 1 + NULL_MAP_COUNT))
    for index, model in enumerate(plan.models):
        if model.rank == 1:
            rows, adjustment = model.hypothesis.rows, model.adjustment
            # Within subjects, an outcome that is constant in each would be absorbed.
            groups = rows if model.within else plan.dataset.groups[rows]
            noise = draw_null_outcomes(groups, plan.options.seed)
            adjusted = adjustment.compute_residuals(np.hstack([model.hypothesis.regressors, noise]))
            adjusted = remove_projection(adjusted, adjustment.compute_residuals(totals[rows]))
            residuals[rows, index] = adjustment.root_weights[:, None] * adjusted
    maps = compute_covariance_maps(scans, residuals.reshape(len(totals), -1))
    maps = maps.reshape(*residuals.shape[1:], -1)
    return ContrastMaps(maps[:, 0], maps[:, 1:])
