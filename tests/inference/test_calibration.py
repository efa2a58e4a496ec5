"""Every p-value holds its level in every null scenario, and detects a real effect."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from scipy.stats import binom
from sklearn.metrics import r2_score

from benchmarks.null_scenarios import SCENARIOS, build_cohort, draw_smooth_noise
from benchmarks.null_tests import (
    COHORT_COUNT,
    GROUPS,
    MAX_RATE,
    SPCA_PARAMETERS,
    TESTS,
    Trial,
    find_rejections,
    list_tests,
    measure_rates,
)
from neurodr.cohort.follow_up.record import FollowUp
from neurodr.cohort.follow_up.specs import OutcomeSpec
from neurodr.inference.significance import HeldOutTest, compute_p_value
from neurodr.inference.steps import iter_evaluation_steps
from neurodr.inference.verdict import ALPHA
from neurodr.outcomes.survival import SurvivalOutcome

SPCA = "spca", SPCA_PARAMETERS
# A test that errs in 15% has a bias of 0.61 in z, which 30 times the subjects raise to 3.3 or more.
SUBJECT_FACTOR, MIN_P_VALUE = 30, 0.002
# These rarely detect the usual effect; `test_every_test_detects_strong_effect` covers them.
LOW_POWER_TESTS = "mean", "over baseline", "difference", "spls mode"
LOW_POWER_TESTS_BY_SCENARIO = {
    "rare diagnosis": ("focus", "own component"),
    "unreliable trait": ("selected region", "related region", "own component"),
    "repeated task": ("focus", "selected region", "related region"),
    "diagnosis by site": ("drop",),
    "diagnosis by site, ComBat": ("own component",),
    "later score, 2 visits": ("related region",),
}


def compute_p_values(trial, tests):
    return {test: TESTS[test].compute_p_value(trial) for test in tests}


def assert_nominal_level(rows):
    rejections = find_rejections(pd.DataFrame(rows))
    print(rejections.agg(["sum", "count", "mean"]).T)
    assert (rejections.count() > 0.9 * len(rejections)).all()
    assert (rejections.sum() <= binom.ppf(0.99, rejections.count(), 0.05)).all()


def is_group_applicable(group, name):
    """`--reference` needs a plain score, and permutations one that varies between subjects."""
    if group == "gap":
        first = Trial(name, 0).first
        return first.dataset.targets[0].is_score and not first.cohort.follow_up.specs
    return group != "permutation" or name not in ("unreliable trait", "repeated task")


def test_fit_tests_hold_level_over_pooled_scenarios():
    """An error in a variance does not grow with the cohort, but affects many scenarios."""
    trials = (Trial(name, seed, folds=3) for name in SCENARIOS for seed in range(3))
    assert_nominal_level([compute_p_values(trial, list_tests("fit")) for trial in trials])


@pytest.mark.parametrize("name", [name for name in SCENARIOS if "small site" not in name])
def test_fit_tests_are_unbiased_in_large_null_cohort(name):
    subject_count = SUBJECT_FACTOR * SCENARIOS[name].subject_count
    trial = Trial(name, 0, subject_count=subject_count, folds=2)
    p_values = compute_p_values(trial, ["ridge", "pca", "mean", "shared components"])
    assert all(p_value > MIN_P_VALUE for p_value in p_values.values()), p_values
    t_values = trial.first.association.statistic
    assert np.abs(t_values).max() < -ndtri(MIN_P_VALUE / (2 * len(t_values)))


@pytest.mark.parametrize("test", TESTS)
def test_every_test_detects_strong_effect(test):
    trial = Trial("normal", 0, is_null=False, effect=0.8, subject_count=100, folds=3)
    assert TESTS[test].compute_p_value(trial) <= 0.05


@pytest.mark.parametrize("name", ["noisier scanners", "scan change, dropout"])
def test_non_linear_terms_ignore_noise_from_design(name):
    assert Trial(name, 0, subject_count=400, folds=3).first.spca.validation.z["spca"][0] < 3


def test_age_effect_that_differs_by_site_adds_no_accuracy_and_no_finding():
    trial = Trial("age by site", 0, subject_count=600, folds=3)
    assert trial.first.ridge.build_metrics_table()["r2_added"][0] < 0.005
    p_values = compute_p_values(trial, ["apply", "replication", "pattern", "related region"])
    assert min(p_values.values()) > 0.01, p_values


def test_age_effect_that_differs_between_35_small_sites_is_no_finding():
    trials = (Trial("age by small site", seed, subject_count=525, folds=3) for seed in range(3))
    assert np.mean([trial.first.ridge.validation.z["ridge"][0] for trial in trials]) < 1


def test_r2_added_excludes_age_effect_that_differs_by_site(study):
    """The scans show the sum of that effect and the signal, which both have variance 1.

    The model therefore predicts half of the signal, and explains 0.75 of its variance.
    """
    rng, sites = np.random.default_rng(0), np.arange(2000) % 2
    age, signal, noise = rng.standard_normal((3, 2000))
    factor = signal + age * (1 + 2 * sites)
    X, y = draw_smooth_noise(rng, 2000) + 3 * factor[:, None], factor + noise
    row = (
        study(build_cohort(X, {"y": y}, {"age": age}, sites), folds=3).build_metrics_table().iloc[0]
    )
    assert row["r2_added"] == pytest.approx(0.75 / y.var(), rel=0.15)


def test_maps_regions_and_modes_ignore_level_if_visits_cannot_estimate_error():
    trial = Trial("slope, serial errors, 3 visits", 0, subject_count=1200)
    p_values = compute_p_values(trial, ["pattern", "related region", "spls mode"])
    assert min(p_values.values()) > 0.05, p_values


@pytest.mark.parametrize("method", ["ridge", "spca"])
def test_diagnosis_in_small_sites_has_power_of_linear_model(method):
    """A subject that is held out shifts its site's mean, which must not cancel the prediction."""
    trial = Trial("diagnosis, small sites", 0, False, effect=0.6, subject_count=180, folds=3)
    validation = getattr(trial.first, method).validation
    assert validation.z[method][0] > 0.8 * validation.z["pca"][0] > 2


def test_null_diagnosis_in_mostly_pure_sites_keeps_moderate_probabilities(study):
    rng, sites = np.random.default_rng(0), np.arange(160) // 8
    is_case = rng.normal(0, 4, 20)[sites] + rng.logistic(size=160) > 0
    cohort = build_cohort(draw_smooth_noise(rng, 160), {"y": 1.0 * is_case}, sites=sites)
    predicted = study(cohort, combat=False).validation.predicted
    assert max(predicted[name].std() for name in ("ridge", "pca")) < 0.2


def test_hazard_ratio_is_not_inflated_by_small_sites_with_own_slopes(study):
    def estimate_effect(seed):
        rng, sites = np.random.default_rng(seed), np.arange(600) // 6
        age, site_effects = rng.standard_normal(600), rng.normal(0, 0.5, (2, 100))[:, sites]
        times = rng.exponential(np.exp(-(0.7 + site_effects[0]) * age - site_effects[1]))
        outcome = SurvivalOutcome(times, np.ones(600), np.zeros(600))
        follow_up = FollowUp({"y": OutcomeSpec("survival", "score")}, {"y": outcome})
        X = draw_smooth_noise(rng, 600)
        cohort = build_cohort(X, {"y": times}, {"age": age}, sites, follow_up=follow_up)
        table = study(cohort, "pca", {"n_components": 1}, folds=0).build_regression_table()
        return table.set_index("term")["estimate"]["age"]

    assert np.mean([estimate_effect(seed) for seed in range(3)]) == pytest.approx(0.7, abs=0.12)


def test_verdict_detects_trait_whose_scores_vary_mostly_within_subjects(study):
    cohort = SCENARIOS["unreliable trait"].draw_cohort(0, effect=0.8, subject_count=100)
    assert study(cohort, folds=3).build_metrics_table()["verdict"][0] == "predicts"


def test_verdict_detects_shared_conditions_despite_permutations(study):
    rng, level = np.random.default_rng(0), np.arange(120) % 6
    X = draw_smooth_noise(rng, 120) + 0.3 * level[:, None]
    cohort = build_cohort(X, {"y": 1.0 * level}, people=np.arange(120) // 6)
    result = study(cohort, folds=3, permutations=99)
    row = result.build_metrics_table().iloc[0]
    assert row[["verdict", "verdict_test"]].tolist() == ["predicts", "held-out"]
    assert np.isnan(row["p_permutation"])
    assert "permutations" not in str(
        list(iter_evaluation_steps(result, result.build_regression_table()))
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("group", GROUPS)
def test_all_tests_reject_at_most_7_percent(group, name):
    table = measure_rates(name, group)
    print(table)
    if not is_group_applicable(group, name):
        assert not table["tested"].any()
        return
    # A constant prediction of a diagnosis has no interval, so its drop in accuracy has no test.
    assert (table["tested"] > np.where(table.index == "drop", 0.5, 0.9) * COHORT_COUNT).all()
    assert (table["final_rate"] <= MAX_RATE).all()
    exempt = [*LOW_POWER_TESTS, *LOW_POWER_TESTS_BY_SCENARIO.get(name, ())]
    assert (table["power"].drop(exempt, errors="ignore") > ALPHA).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["greedy", "group-lars", "group-lasso", "lle", "sparse-lle"])
def test_other_methods_hold_level_over_pooled_scenarios(method):
    samples = (Trial(name, seed).first for name in SCENARIOS for seed in range(5))
    studies = (sample.run_method(sample.cohort, method) for sample in samples)
    assert_nominal_level([{method: compute_p_value(x.validation.z[method][0])} for x in studies])


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["equal", "a quarter noisier", "log-normal"])
def test_held_out_test_holds_level_closely_with_unequal_noise(smooth_noise, noise):
    """Ridge with a heavy penalty is cheap enough for the cohorts that distinguish 6% from 5%."""
    rng, groups, cohort_count = np.random.default_rng(0), np.arange(60), 10_000
    folds, rejection_count = groups % 5, 0
    for _ in range(cohort_count):
        std = {
            "equal": np.ones(60),
            "a quarter noisier": np.where(groups % 4, 1, 2.5),
            "log-normal": rng.lognormal(0, 0.6, 60),
        }[noise]
        X, y = smooth_noise(rng, 60) * std[:, None], rng.standard_normal(60) * std
        predicted = (X @ X.T * (folds[:, None] != folds)) @ y
        z = HeldOutTest(y, np.ones((60, 1)), groups, folds).compute_z(predicted)
        rejection_count += compute_p_value(z) <= 0.05
    print(f"Rejected {rejection_count / cohort_count:.1%} of {cohort_count} cohorts.")
    assert 0.025 * cohort_count < rejection_count <= binom.ppf(0.99, cohort_count, 0.05)


@pytest.mark.slow
def test_held_out_test_has_power_of_permutations():
    names = "normal", "diagnosis", "twins", "curved age", "small sites"
    trials = (Trial(name, seed, False, effect=0.3) for name in names for seed in range(12))
    studies = (x.first.run_method(x.first.cohort, *SPCA, permutations=39) for x in trials)
    p_values = [
        (compute_p_value(x.validation.z["spca"][0]), x.permutations.p_values[0]) for x in studies
    ]
    held_out_count, permutation_count = find_rejections(pd.DataFrame(p_values)).sum()
    print(held_out_count, permutation_count)
    assert held_out_count >= 0.9 * permutation_count > 10


@pytest.mark.slow
def test_interval_covers_true_r2_of_saved_model(draw_cohort, study):
    cohort_count = 400
    effects, is_covered = [0, 0.2, 0.35, 0.6], []
    populations = [draw_cohort("normal", [0, 1], effect, n=5000) for effect in effects]
    for seed in range(cohort_count):
        result = study(draw_cohort("normal", seed, effects[seed % 4], n=80), *SPCA)
        population, row = populations[seed % 4], result.build_metrics_table().iloc[0]
        true_r2 = r2_score(population.targets, result.freeze_model(None).predict(population.X))
        is_covered.append(row["r2_low"] <= true_r2 <= row["r2_high"])
    print(f"Covered in {np.mean(is_covered):.1%} of {cohort_count} cohorts.")
    assert np.mean(is_covered) >= 0.92


@pytest.mark.parametrize("name", list(SCENARIOS)[1::2])
def test_held_out_test_detects_real_effect(study, name):
    scenario = SCENARIOS[name]
    cohort = scenario.draw_cohort(0, 2 * scenario.effect, 2 * scenario.subject_count)
    assert study(cohort, folds=3, combat=scenario.combat).validation.z["ridge"][0] > 2.33
