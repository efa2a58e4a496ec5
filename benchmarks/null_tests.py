"""Every test of significance in the product, as a function of one simulated trial.

A new test is one row of `TESTS`. It is then run in every scenario of `null_scenarios.py`.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.null_scenarios import SCENARIOS, SIGNAL_PIXELS, run_method
from neurodr.association.analysis import AnalysisPlan, run_analysis
from neurodr.cohort.reference import Reference
from neurodr.inference.anatomy import ContrastMaps, compute_replication_p_value
from neurodr.inference.dataset import Dataset
from neurodr.inference.design import Design
from neurodr.inference.differences import compute_accuracy_drop, compute_baseline_p_values
from neurodr.inference.folds import TrainingSet
from neurodr.inference.gaps import Gaps, select_reference_subjects
from neurodr.inference.modes import build_mode_table
from neurodr.inference.resampling import run_permutations
from neurodr.inference.significance import adjust_holm, compute_frozen_p_value, compute_p_value
from neurodr.inference.tables import build_accuracy_rows, build_coefficient_rows
from neurodr.inference.verdict import ALPHA
from neurodr.methods.baselines import PrincipalComponents
from neurodr.methods.regions import GreedyRegions
from neurodr.methods.spca import SmoothSparsePCA
from neurodr.options import AssociationOptions
from neurodr.parallel.tasks import Runner
from neurodr.parallel.threads import limit_threads
from neurodr.solvers.glm import apply_inverse_link
from neurodr.solvers.regions.stability import find_associated_regions

COHORT_COUNT, EFFECT_COHORT_COUNT, MAX_RATE = 400, 20, 0.07
SPCA_PARAMETERS = {"n_components": 3}
# Each count repeats the permutations of the last, so most null cohorts are decided early.
_PERMUTATION_COUNTS = 3, 19
_DISJOINT_PIXELS = slice(48, 72)  # adjacent to `SIGNAL_PIXELS`, so their noise is correlated


class Sample:
    """One cohort of a scenario. Each analysis is run when a test first needs it."""

    def __init__(self, scenario, seed, effect, **options):
        self.cohort = scenario.draw_cohort(seed, effect, **options)
        self.run_method = partial(run_method, combat=scenario.combat, folds=scenario.folds)
        self._combat = scenario.combat

    @cached_property
    def dataset(self):
        return Dataset.from_cohort(self.cohort, Design.from_cohort(self.cohort), self._combat)

    @cached_property
    def training(self):
        return TrainingSet(self.dataset, np.arange(len(self.cohort.rows)))

    @cached_property
    def ridge(self):
        return self.run_method(self.cohort)

    @cached_property
    def spca(self):
        return self.run_method(self.cohort, "spca", SPCA_PARAMETERS)

    @cached_property
    def spca_maps(self):
        method = SmoothSparsePCA(mask=self.cohort.space, **SPCA_PARAMETERS)
        fitter = method.prepare(self.training.view, self.training.groups).map_fitter
        return fitter.analyze(self.training.outcomes[0]).compute_statistic_maps()

    @cached_property
    def region_counts(self):
        """Skip the half-samples, which change neither the selected nor the related regions."""
        method, outcomes = (
            GreedyRegions(self.cohort.atlas.labels, average=False),
            self.training.outcomes,
        )
        prepared = method.prepare(self.training.view, self.training.groups)
        _, is_related = find_associated_regions(method._build_problem(prepared, outcomes[0]))
        selected = method.solve(prepared, outcomes).details["selected"]["y"]
        return {"selected": len(selected), "related": is_related.sum()}

    @cached_property
    def association(self):
        plan = AnalysisPlan.from_cohort(self.cohort, AssociationOptions(permutations=99))
        return run_analysis(plan).results[0]


class Trial:
    """The cohorts of one `seed`. A test's null hypothesis holds for them if `is_null`."""

    def __init__(self, name, seed, is_null=True, **scenario_fields):
        self.scenario = replace(SCENARIOS[name], **scenario_fields)
        self.seed, self.is_null = [seed, *name.encode()], is_null

    def draw_sample(self, relative_effect, cohort_index=0, **options):
        effect = self.scenario.effect * relative_effect
        return Sample(self.scenario, [*self.seed, cohort_index], effect, **options)

    @cached_property
    def first(self):
        """A cohort whose scans show the outcome's signal, unless the trial is null."""
        return self.draw_sample(not self.is_null)

    @cached_property
    def second(self):
        """An independent cohort with the effect of `first`."""
        scenario = self.scenario
        scenario = replace(scenario, simulate=scenario.simulate_second or scenario.simulate)
        return Sample(scenario, [*self.seed, 1], scenario.effect * (not self.is_null))

    @cached_property
    def predictable(self):
        """A cohort whose scans show the signal, for the null hypotheses of equal accuracy."""
        return self.draw_sample(True) if self.is_null else self.first


def get_held_out_p(trial, method, model):
    return compute_p_value(getattr(trial.first, method).validation.z[model][0])


def get_outcome_component_p(trial, method):
    return compute_p_value(getattr(trial.first, method).validation.outcome_component_z[0])


def compute_shared_components_p(trial):
    study, method = trial.first.ridge, PrincipalComponents(3)
    scores = pd.DataFrame(method.prepare(study.training.view, study.training.groups).scores)
    dataset, rows = study.cross_validation.dataset, study.training.rows
    table = build_coefficient_rows(dataset, study.design, 0, rows, scores)
    return adjust_holm(np.array([row["p_value"] for row in table if row["family"]])).min()


def apply_ridge(training, new):
    """Return the dataset of `new`, its rows, and the terms of the covariates and of the images."""
    model = training.ridge.freeze_model(None)
    design = model.design.refit_curves(new.cohort.covariates, new.cohort.people)
    dataset = Dataset.from_cohort(new.cohort, design)
    return dataset, dataset.find_observed_rows(0), *model.compute_linear_terms(new.cohort)


def compute_apply_p(trial):
    dataset, rows, _, from_images = apply_ridge(trial.first, trial.second)
    responses, nuisance = dataset.build_test_inputs(0, rows)
    return compute_frozen_p_value(responses, nuisance, from_images[:, 0], dataset.groups)


def get_associate_p(trial, correction):
    return trial.first.association.corrected[correction].min()


def compute_permutation_p(trial):
    """Return the p-value of 19 permutations, or a larger one once it must exceed `ALPHA`."""
    for count in _PERMUTATION_COUNTS:
        p_value = run_permutations(trial.first.ridge.cross_validation, count, Runner()).p_values[0]
        if not p_value <= 1 / (count + 1):
            break
    return p_value


def compute_anatomy_p(trial):
    return _compare_maps(trial.first, trial.second)


def compute_disjoint_anatomy_p(trial):
    """Both cohorts show an effect. Under the null, no pixel shows it in both."""
    pixels = _DISJOINT_PIXELS if trial.is_null else SIGNAL_PIXELS
    return _compare_maps(trial.predictable, trial.draw_sample(True, 1, pixels=pixels))


def _compare_maps(first, second):
    columns = np.arange(first.cohort.space.n_features)
    maps = (ContrastMaps.from_dataset(sample.dataset, 0) for sample in (first, second))
    return compute_replication_p_value(*(item.select_maps(0, columns) for item in maps))


def compute_drop_p(trial):
    """Under the null the second cohort shows the same effect as the first, and otherwise none."""
    study = trial.predictable.ridge
    plan, held_out = study.cross_validation, study.validation.predicted
    held_out = {name: held_out[name] for name in ("ridge", "covariates")}
    training, _ = build_accuracy_rows(plan.dataset, 0, study.training.rows, held_out, plan.folds)
    second = trial.draw_sample(trial.is_null, 1)
    dataset, rows, offset, from_images = apply_ridge(trial.predictable, second)
    predicted = apply_inverse_link(np.array([offset + from_images, offset]), dataset.binary)
    new, _ = build_accuracy_rows(dataset, 0, rows, dict(zip(held_out, predicted, strict=True)))
    metric = dataset.get_outcome(0, rows).headline_metric
    return compute_accuracy_drop(training, new, metric)["p_drop"]


def compute_difference_p(trial):
    """Compare ridge on two scans of each subject. Under the null, both show the same effect."""
    study = trial.predictable.ridge
    other = trial.draw_sample(trial.is_null, is_rescan=True).ridge.validation.predicted["ridge"]
    return _compare_with_model(study, other)


def compute_baseline_p(trial):
    """Test for a gain over the covariates. A model of noise is truly, if slightly, worse."""
    study = trial.first.ridge
    plan, predicted = study.cross_validation, study.validation.predicted
    rows, (values, reference) = study.training.rows, (predicted[x] for x in ("ridge", "covariates"))
    gains = plan.dataset.score_predictions(0, rows, values.T, reference[:, 0], plan.folds)
    gain = gains[f"{plan.dataset.get_outcome(0, rows).headline_metric}_added"].item()
    return _compare_with_model(study, reference) if gain > 0 else 1.0


def _compare_with_model(study, other):
    plan, predicted = study.cross_validation, study.validation.predicted
    models = {"ridge": predicted["ridge"], "covariates": predicted["covariates"], "other": other}
    return compute_baseline_p_values(plan.dataset, plan.folds, models, "ridge")["y", "other"]


def compute_focus_p(trial):
    """The usual effect is too wide to be a focus, so power is for a stronger one in 4 pixels."""
    sample = trial.first if trial.is_null else trial.draw_sample(3, pixels=[14, 15, 26, 27])
    return 10 ** -sample.spca_maps["logp"].max()


def get_pattern_p(trial):
    return 10 ** -trial.first.spca_maps["logp_pattern"].max()


def get_region_p(trial, kind):
    """Return 0 if there is any region of `kind`, which is a decision and has no p-value."""
    return float(not trial.first.region_counts[kind])


def compute_mode_p(trial):
    """The battery is the outcome and a score of noise."""
    sample, rng = trial.first, np.random.default_rng([*trial.seed, 2])
    targets = sample.cohort.targets.assign(noise=rng.standard_normal(len(sample.cohort.rows)))
    study = sample.run_method(replace(sample.cohort, targets=targets), "spls", {"n_components": 1})
    plan, validation = study.cross_validation, study.validation
    loadings = [details["loadings"] for details in validation.details]
    modes = build_mode_table(plan.dataset, validation.component_scores, plan.folds, loadings)
    return modes["p_value"].min()


def compute_gap_p(trial):
    """Patients have higher scores. Unless the trial is null, their scans suggest yet higher ones.

    With several scans of a subject, patients are drawn at random: one score would reveal the next.
    """
    sample, rng = trial.draw_sample(True), np.random.default_rng([*trial.seed, 3])
    cohort, scores = sample.cohort, sample.cohort.targets["y"]
    if not sample.dataset.targets[0].is_score or cohort.follow_up.specs:
        return np.nan
    liability = rng.standard_normal(len(scores))[cohort.people]
    if len(set(cohort.people)) == len(scores):
        liability += scores.rank(pct=True).to_numpy()
    is_patient = liability > np.quantile(liability, 0.6)
    cohort.matrix[is_patient, SIGNAL_PIXELS] += 2 * trial.scenario.effect * (not trial.is_null)
    reference = Reference(["DX=CN"], ~is_patient, np.where(is_patient, "AD", ""))
    cohort = replace(cohort, reference=reference)
    study = sample.run_method(select_reference_subjects(cohort, 5))
    held_out, fold_count = study.validation.predicted["ridge"], study.cross_validation.n_folds
    gaps = Gaps.from_fit(cohort, study.freeze_model(None), held_out, fold_count)
    return gaps.compare_groups()["p_value"].iloc[1]


@dataclass(frozen=True)
class NullTest:
    group: str  # Tests of one group share their studies.
    compute_p_value: Callable[[Trial], float]  # NaN where the product gives no test


TESTS = {
    "ridge": NullTest("fit", partial(get_held_out_p, method="ridge", model="ridge")),
    "pca": NullTest("fit", partial(get_held_out_p, method="ridge", model="pca")),
    "mean": NullTest("fit", partial(get_held_out_p, method="ridge", model="mean")),
    "shared components": NullTest("fit", compute_shared_components_p),
    "over baseline": NullTest("fit", compute_baseline_p),
    "apply": NullTest("fit", compute_apply_p),
    "TFCE": NullTest("fit", partial(get_associate_p, correction="tfce")),
    "max t": NullTest("fit", partial(get_associate_p, correction="fwe")),
    "FDR": NullTest("fit", partial(get_associate_p, correction="fdr")),
    "replication": NullTest("fit", compute_anatomy_p),
    "disjoint anatomy": NullTest("disjoint", compute_disjoint_anatomy_p),
    "drop": NullTest("accuracy", compute_drop_p),
    "difference": NullTest("accuracy", compute_difference_p),
    "focus": NullTest("anatomy", compute_focus_p),
    "pattern": NullTest("anatomy", get_pattern_p),
    "selected region": NullTest("anatomy", partial(get_region_p, kind="selected")),
    "related region": NullTest("anatomy", partial(get_region_p, kind="related")),
    "gap": NullTest("gap", compute_gap_p),
    "permutation": NullTest("permutation", compute_permutation_p),
    "spls mode": NullTest("spls", compute_mode_p),
    "spca": NullTest("spca", partial(get_held_out_p, method="spca", model="spca")),
    "own component": NullTest("spca", partial(get_outcome_component_p, method="spca")),
}
GROUPS = tuple(dict.fromkeys(test.group for test in TESTS.values()))


def list_tests(*groups):
    return [name for name, test in TESTS.items() if test.group in groups]


def measure_p_values(name, tests, cohort_count, is_null=True):
    """Return the p-values of `tests` in the scenario `name`, with a row for each seed from 0.

    If `NEURODR_CALIBRATION_DIRECTORY` is set, results are appended to files there and reused.
    They are not keyed by the code, so empty the directory after changing it.
    """
    directory = os.environ.get("NEURODR_CALIBRATION_DIRECTORY")
    path = directory and Path(directory, f"{name}, {'null' if is_null else 'effect'}.jsonl")
    rows = defaultdict(dict)
    if path and path.exists():
        for seed, p_values in map(json.loads, path.read_text().splitlines()):
            rows[seed] |= p_values
    with limit_threads(1):
        for seed in range(cohort_count):
            trial, pending = Trial(name, seed, is_null), (x for x in tests if x not in rows[seed])
            p_values = {test: float(TESTS[test].compute_p_value(trial)) for test in pending}
            rows[seed] |= p_values
            if path and p_values:
                with path.open("a") as file:
                    print(json.dumps([seed, p_values]), file=file)
    return pd.DataFrame([rows[seed] for seed in range(cohort_count)], columns=tests)


def find_rejections(p_values):
    """Return 1 or 0 for each cell of the table `p_values`; an untested cell stays NaN."""
    return (p_values <= ALPHA).astype(float).where(p_values.notna())


def measure_rates(name, group, cohort_count=COHORT_COUNT, effect_count=EFFECT_COHORT_COUNT):
    """Return a row for each test of `group`: its rate under the null, and its power.

    An exact test exceeds `MAX_RATE` in 3% of sets of 400 cohorts. Such a test is therefore rerun,
    and `final_rate` is that of four times the cohorts. Untested cohorts count in no rate.
    """
    tests = list_tests(group)
    null = find_rejections(measure_p_values(name, tests, cohort_count))
    power = find_rejections(measure_p_values(name, tests, effect_count, False)).mean()
    table = pd.DataFrame({"tested": null.count(), "rate": null.mean(), "power": power})
    table["final_rate"] = table["rate"]
    if high := list(table.index[table["rate"] > MAX_RATE]):
        rerun = find_rejections(measure_p_values(name, high, 4 * cohort_count))
        table.loc[high, "final_rate"] = rerun.mean()
    return table
