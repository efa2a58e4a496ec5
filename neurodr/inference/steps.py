"""Records of how a run modelled its outcomes and evaluated its fit, for the methods paragraph."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from neurodr.cohort.cohort import Cohort
from neurodr.inference.design import Design
from neurodr.inference.site_slopes import SELECTION_ALPHA
from neurodr.inference.study import Study
from neurodr.provenance import Step, make_step
from neurodr.spaces.stacked import get_measure_spaces


def iter_design_steps(
    cohort: Cohort, design: Design, fitted: bool = True, combat: bool = False
) -> Iterator[Step]:
    """Yield the steps of the outcomes and the adjustment, of a model `fitted` here or frozen."""
    follow_up = cohort.follow_up
    yield from follow_up.steps
    if design.targets:
        labels = [
            spec.label if (spec := design.specs.get(target.name)) else target.name
            for target in design.targets
        ]
        transforms = {x.name: x.transform for x in design.targets if x.transform}
        cases = {x.name: x.case for x in design.targets if x.binary}
        yield make_step("inference.outcomes", labels=labels, transforms=transforms, cases=cases)
    for name, outcome in follow_up.outcomes.items():
        if len(rows := np.flatnonzero(cohort.targets[name].notna())):
            spec = follow_up.specs[name]
            yield from outcome.take(rows).list_steps(spec.label, spec.column)
    if combat and cohort.site_column:
        yield make_step("inference.combat", site=cohort.site_column)
    if design.covariates or cohort.site_column:
        yield make_step(
            "inference.adjustment",
            covariates=[covariate.column for covariate in design.covariates],
            site=cohort.site_column,
            splines=[covariate.column for covariate in design.covariates if covariate.curves],
            interactions=design.interacting_pairs,
            site_slopes=bool(design.targets and design.covariates and cohort.site_column),
            site_slope_alpha=SELECTION_ALPHA,
        )
    if cohort.reference:
        yield make_step(
            "follow_up.gap", conditions=list(cohort.reference.conditions), fitted=fitted
        )


def iter_evaluation_steps(study: Study, regression: pd.DataFrame) -> Iterator[Step]:
    """Yield the steps that evaluated `study`, whose regression.csv is `regression`."""
    cohort, options, dataset = study.cohort, study.options, study.cross_validation.dataset
    kinds = [part.kind for part in get_measure_spaces(cohort.space).values()]
    if study.training.scaling:
        yield make_step("inference.scaling", has_table="features" in kinds, count=len(kinds))
    has_sites = dataset.sites is not None and len(set(dataset.sites)) > 1
    if study.validation:
        yield make_step(
            "inference.cross_validation",
            folds=options.folds,
            seed=options.seed,
            groups=cohort.group_columns,
            within_sites=has_sites,
            has_diagnosis=bool(dataset.binary.any()),
            baselines=list(study.validation.z)[1:],
        )
        yield make_step("inference.held_out_test", target_count=len(dataset.targets))
    tested = regression.dropna(subset="p_value")
    if tests := list(dict.fromkeys(tested["test"][tested["term"] != "images"])):
        yield make_step("inference.regression", tests=tests)
    if study.permutations and np.isfinite(study.permutations.p_values).any():
        parameters = {"within_sites": has_sites, "target_count": len(dataset.targets)}
        yield make_step("inference.permutations", count=options.permutations, **parameters)
    if options.bootstraps:
        yield make_step("inference.bootstrap", count=options.bootstraps)
    if dataset.targets:
        yield make_step("inference.maps", has_regions=cohort.atlas is not None)
