from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict

from neurodr.cohort.follow_up.record import FollowUp
from neurodr.errors import InputError
from neurodr.inference.resampling import (
    Permutations,
    build_exchangeability_blocks,
    match_components,
    permute_rows,
)
from neurodr.inference.study import run_study
from neurodr.methods.registry import METHODS
from neurodr.options import StudyOptions

SLOW_EXCEPT_RIDGE = [pytest.param(x, marks=[pytest.mark.slow] * (x != "ridge")) for x in METHODS]


@pytest.mark.parametrize("method", SLOW_EXCEPT_RIDGE)
@pytest.mark.parametrize("scenario", ["visits", "sites", "age"])
def test_study_finds_nothing_where_naive_analysis_does(draw_cohort, study, scenario, method):
    cohort = draw_cohort(scenario, 1, n=60 if scenario == "visits" else 120)
    y, folds = cohort.targets["y"], KFold(5, shuffle=True, random_state=0)
    naive = cross_val_predict(RidgeCV(np.logspace(0, 4, 5)), cohort.X, y, cv=folds)
    assert r2_score(y, naive) > 0.3
    row = study(cohort, method).build_metrics_table().iloc[0]
    assert row["r2_added"] < 0.05
    assert scenario == "age" or row["r2"] < 0.05


@pytest.mark.parametrize("method", METHODS)
def test_fold_model_is_independent_of_held_out_subjects(draw_cohort, study, method):
    cohort = draw_cohort("sites", 0, effect=1.0, n=90)
    cohort.covariates["age"] = np.random.default_rng(0).uniform(60, 90, 90)
    before = study(cohort, method, folds=3)
    first, *others = np.flatnonzero(before.cross_validation.folds == 0)
    cohort.targets.loc[[first, *others], "y"] *= -3
    cohort.matrix[others] = 2 * cohort.matrix[others][::-1]
    after = study(cohort, method, folds=3)
    for name, predicted in before.validation.predicted.items():
        assert after.validation.predicted[name][first] == pytest.approx(predicted[first], abs=2e-3)


def test_folds_keep_subjects_and_sites_together(draw_cohort, study):
    assert (
        np.ptp(study(draw_cohort("visits", 0)).cross_validation.folds.reshape(-1, 3), axis=1) == 0
    ).all()
    result = study(draw_cohort("sites", 0), folds="site")
    assert result.cross_validation.folds.tolist() == [0, 1, 2, 3, 4, 5] * 10
    assert any("no correction" in note for note in result.iter_notes())


def test_scan_without_one_target_is_used_for_others(draw_cohort, study):
    cohort = draw_cohort("normal", 0, effect=1.0)
    alone = study(cohort).build_metrics_table().iloc[0]
    cohort.targets["partial"] = cohort.targets["y"].where(np.arange(60) >= 20)
    both = study(cohort).build_metrics_table().query("model == 'ridge'")
    assert both["n"].tolist() == [60, 40]
    assert both["r2"].iloc[0] == pytest.approx(alone["r2"], abs=1e-5)
    assert both["r2"].iloc[1] > 0.5


@pytest.mark.parametrize(
    ("method", "parameters", "options"),
    [("spca", {"supervision": 0.2}, {}), ("greedy", {}, {}), ("ridge", {}, {"folds": 0})],
)
def test_supervised_components_get_no_ordinary_test(
    draw_cohort, study, method, parameters, options
):
    table = study(
        draw_cohort("normal", 0, effect=1.0), method, parameters, **options
    ).build_regression_table()
    components = table[table["term"] != "images"]
    assert len(components) and components["estimate"].notna().all()
    assert components[["std_error", "ci_low", "ci_high", "p_value"]].isna().all(axis=None)


def test_covariate_estimate_is_in_original_units(draw_cohort, study):
    row = (
        study(draw_cohort("age", 0, n=300), folds=0)
        .build_regression_table()
        .set_index("term")
        .loc["age"]
    )
    assert row["ci_low"] < -1 / 7 < row["ci_high"] < -0.12


def test_p_value_is_empty_for_folds_of_one_subject(draw_cohort, study):
    result = study(draw_cohort("normal", 0, n=12), folds=12)
    assert result.build_metrics_table()["p_value"].isna().all()
    assert any("too few subjects" in note for note in result.iter_notes())


def test_permutations_swap_whole_exchangeable_subjects(draw_cohort, study):
    cohort = draw_cohort("visits", 0)
    cohort = replace(cohort, sites=np.array(["a", "b"], object)[cohort.people % 2])
    cohort.targets["partial"] = cohort.targets["y"].where(np.arange(180) % 7 > 0)
    dataset = study(cohort, folds=0).cross_validation.dataset
    order = permute_rows(build_exchangeability_blocks(dataset), seed=0, number=1)
    assert sorted(order) == list(range(180)) and np.mean(order != np.arange(180)) > 0.5
    assert (dataset.sites[order] == dataset.sites).all()
    assert (np.isnan(dataset.values[order]) == np.isnan(dataset.values)).all()
    assert (np.ptp(dataset.groups[order].reshape(-1, 3), axis=1) == 0).all()


def test_permutation_p_values_count_the_observed_and_correct_across_outcomes():
    result = Permutations(np.array([[2.0, 0.0], [1.0, 3.0], [2.0, -1.0], [0.0, -1.0]]))
    assert result.p_values.tolist() == [2 / 4, 2 / 4]
    assert result.adjusted_p_values.tolist() == [3 / 4, 1]


@pytest.mark.parametrize("method", SLOW_EXCEPT_RIDGE)
def test_permutations_repeat_the_whole_fit(draw_cohort, study, method):
    cohort = draw_cohort("normal", 0, effect=0.6)
    result = study(cohort, method, folds=3, permutations=1)
    order = permute_rows(
        build_exchangeability_blocks(result.cross_validation.dataset), seed=0, number=1
    )
    refit = study(replace(cohort, targets=cohort.targets.iloc[order]), method, folds=3)
    expected = [item.validation.z[method] for item in (result, refit)]
    np.testing.assert_allclose(result.permutations.statistics, expected, atol=2e-3)


def test_components_are_matched_in_order_and_sign_within_their_role():
    reference, roles = np.eye(3), np.array([[False], [False], [True]])
    maps = np.array([[0, -1, 0.1], [1, 0, 0], [0.9, 0, -0.1]])
    expected = [[1, 0, 0], [0, 1, -0.1], [-0.9, 0, 0.1]]
    np.testing.assert_allclose(match_components(reference, roles, maps, roles), expected)


def test_bootstraps_select_the_true_region_most(draw_cohort, study):
    stability = study(
        draw_cohort("normal", 0, 1.0, n=120), "greedy", folds=0, bootstraps=10
    ).stability
    assert stability.frequency[0, 24:48].min() == 1 and not stability.frequency[0, 48:].any()
    assert np.sum(stability.regions[:, 1] == 2) == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": "site"}, "needs --site"),
        ({"folds": 61}, "60 subjects"),
        ({"folds": 0, "permutations": 9}, "--permutations needs"),
    ],
)
def test_study_raises_input_error_for_invalid_options(draw_cohort, study, options, message):
    with pytest.raises(InputError, match=message):
        study(draw_cohort("normal", 0), **options)


def test_folds_raise_input_error_if_training_set_is_degenerate(smooth_noise, make_cohort, study):
    rng = np.random.default_rng(0)
    X, sites, y = smooth_noise(rng, 24), np.repeat([0, 1], [21, 3]), rng.standard_normal(24)
    covariates = {"age": rng.normal(70, 8, 24), "education": rng.normal(14, 3, 24)}
    with pytest.raises(InputError, match="fold 1 is held out, 3 scans have 'y'"):
        study(make_cohort(X, {"y": y}, covariates, sites), folds="site")
    with pytest.raises(InputError, match="'y' does not vary once fold 1"):
        study(make_cohort(X, {"y": np.where(sites, 0, y)}, sites=sites), folds="site")


@pytest.mark.parametrize("n_patterns", [2, 3])
def test_notes_flag_map_that_differs_from_most_folds(draw_cohort, study, n_patterns):
    result = study(draw_cohort("normal", 0, effect=3), "spca", {"n_components": 2, "sparsity": 0.3})
    fits = [result.fit.details, *result.validation.details]
    for index, details in enumerate(reversed(fits)):
        details["targets"]["y"]["kind"] = "pattern" if index < n_patterns else "foci"
    flagged = "shows foci, but 3 of 5 folds showed a pattern" in " ".join(result.iter_notes())
    assert flagged == (n_patterns == 3)


@pytest.mark.parametrize("cause", ["another visit", "other times between scans"])
def test_checkpoints_are_not_reused_for_other_maps_of_same_files(
    draw_cohort, smooth_noise, tmp_path, cause
):
    timed = cause != "another visit"
    first = draw_cohort("diagnosis", 0, effect=1.5)
    first = replace(
        first,
        inclusion=pd.DataFrame({"used": [True, timed]}),
        follow_up=FollowUp(scan_change=timed),
    )
    second = replace(
        first,
        matrix=smooth_noise(np.random.default_rng(1), 60).astype(np.float32),
        inclusion=pd.DataFrame({"used": [timed, True]}),
    )
    method = METHODS["ridge"].load_estimator_class()()
    runs = (run_study(item, "ridge", method, StudyOptions(), tmp_path) for item in (first, second))
    significant_auc, null = (item.build_metrics_table()["auc"][0] for item in runs)
    assert significant_auc > 0.85 and null < 0.7


def test_condition_that_every_subject_has_is_tested_within_subjects(
    smooth_noise, make_cohort, study
):
    rng, groups, dose = np.random.default_rng(0), np.arange(120) // 6, np.arange(120) % 6.0
    X = smooth_noise(rng, 120) + smooth_noise(rng, 20)[groups]
    X[:, :24] += dose[:, None]
    row = study(make_cohort(X, {"y": dose}, people=groups)).build_metrics_table().iloc[0]
    assert row["verdict"] == "predicts" and row["p_value"] < 1e-4
