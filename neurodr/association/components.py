"""Each shared eigenimage against each outcome, adjusted for the covariates alone.

The scores are correlated, so their joint coefficients can have either sign. These marginal tests
are those of region means, with the scores as the regions.
"""

from collections.abc import Iterator

import pandas as pd

from neurodr.association.regions import RegionMeans, compute_target_region_effects
from neurodr.cohort.cohort import Cohort
from neurodr.inference.dataset import Dataset
from neurodr.inference.study import Study
from neurodr.options import AssociationOptions
from neurodr.provenance import Step, make_step

_COLUMNS = ["component", "r", "r_low", "r_high", "p_value", "p_fwe"]


def find_tested_components(study: Study) -> list[str]:
    """Return the names of the shared components if `study` is `spca` with targets, or else []."""
    fitted_to = study.fit.model.fitted_to
    if study.cross_validation.name != "spca" or not fitted_to.size:
        return []
    return list(study.scores.columns[~fitted_to.any(axis=1)])


def iter_component_effect_steps(study: Study) -> Iterator[Step]:
    """Yield the record of the tests, if `study` has components to test."""
    if find_tested_components(study):
        yield make_step("spca.component_effects", permutations=AssociationOptions.permutations)


def compute_component_effects(
    scores: pd.DataFrame, cohort: Cohort, dataset: Dataset, permutations: int, seed: int
) -> dict[str, pd.DataFrame]:
    """Test each column of the (n, r) `scores` against each target of `dataset`.

    Returns a table for each target's name, with a row for each component in the order of `scores`.
    `p_fwe` is corrected over components and targets. No score may be fitted to an outcome.
    """
    columns = RegionMeans(pd.DataFrame({"component": scores.columns}), scores.to_numpy(float))
    tables = compute_target_region_effects(columns, cohort, dataset, permutations, seed)
    return {
        target.name: table.sort_index()[_COLUMNS]
        for target, table in zip(dataset.targets, tables, strict=True)
    }
