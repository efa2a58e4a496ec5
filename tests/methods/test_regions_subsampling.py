"""Tests of stability selection and subagging."""

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import log_loss

from neurodr import GreedyRegions, GroupLars, GroupLasso
from neurodr.methods.model import LinearModel, Outcome
from neurodr.report.steps.base import render_step
from neurodr.solvers.regions import average
from neurodr.solvers.regions.stability import draw_complementary_halves
from neurodr.solvers.view import View

LABELS = np.repeat(np.arange(1, 41), 5)


def simulate_cohort(loadings, n=2150, seed=0):
    """Simulate 40 regions with independent factors, and a disease with these `loadings`."""
    rng = np.random.default_rng(seed)
    disease = rng.standard_normal(n)
    regions = rng.standard_normal((n, 40)) + np.outer(disease, loadings)
    X = regions[:, LABELS - 1] + rng.standard_normal((n, len(LABELS)))
    return X, disease + 0.5 * rng.standard_normal(n)


@pytest.mark.parametrize("method", [GreedyRegions, GroupLars, GroupLasso])
def test_true_regions_are_stable_and_not_averaged(method):
    X, y = simulate_cohort(1.5 * (np.arange(40) < 2), 200)
    fitted = method(LABELS, whole_brain=False).fit(X, y)
    table, details = fitted.tables_["region_stability"], fitted.details_["targets"]["y0"]
    assert table.query("stable")["label"].tolist() == [1, 2]
    assert table["probability"].sum() == pytest.approx(details["regions_per_half"]) == 4
    assert details["false_selections"] == pytest.approx(4**2 / (0.5 * 40))
    assert not details["brain_wide"] and not details["averaged"] and not fitted.notes_
    assert not fitted.coef_[LABELS > 2].any()
    text = " ".join(render_step(step).summary for step in fitted.details_["steps"])
    assert "75% of 50 random half-samples" in text
    assert "averaged" not in text and "whole-brain" not in text


def test_average_matches_ridge_for_diffuse_effect():
    X, y = simulate_cohort(np.tile([0.25, -0.25], 20))
    fitted = GreedyRegions(LABELS).fit(X[:150], y[:150])
    ridge = RidgeCV(np.logspace(0, 5, 20)).fit(X[:150], y[:150]).score(X[150:], y[150:])
    unaveraged = GreedyRegions(LABELS, average=False).fit(X[:150], y[:150])
    assert fitted.score(X[150:], y[150:]) > ridge - 0.03 > unaveraged.score(X[150:], y[150:]) + 0.1
    assert fitted.details_["targets"]["y0"]["averaged_regions"] <= 20
    assert any("were averaged" in render_step(step).summary for step in fitted.details_["steps"])
    assert fitted.details_["selected"] == unaveraged.details_["selected"]

    view = View.from_offsets(X, fitted.mean_[None])
    stored = fitted.model_type.from_arrays(fitted.model_.to_arrays())
    np.testing.assert_allclose(
        stored.predict_parts(view)["selected"], unaveraged.model_.predict(view), atol=1e-9
    )
    assert type(fitted.model_type.from_arrays(unaveraged.model_.to_arrays())) is LinearModel


def test_average_is_calibrated_for_binary_outcome():
    X, y = simulate_cohort(np.tile([0.3, -0.3], 20))
    fitted = GroupLars(LABELS).fit(X[:200], y[:200] > 0.5)
    probabilities, truth = fitted.predict_proba(X[200:])[:, 1], y[200:] > 0.5
    assert fitted.details_["targets"]["True"]["averaged"]
    assert log_loss(truth, probabilities) < 0.5
    assert truth[probabilities > 0.7].mean() == pytest.approx(
        probabilities[probabilities > 0.7].mean(), abs=0.08
    )


def test_notes_report_brain_wide_effect_and_strongest_region():
    loadings = np.full(40, -0.5)
    loadings[6] = -1.2
    X, y = simulate_cohort(loadings, 200)
    fitted = GreedyRegions(LABELS, region_names={7: "Entorhinal"}).fit(X, y)
    r = pearsonr(X[:, LABELS == 7].mean(axis=1), y).statistic
    assert fitted.tables_["region_stability"].loc[6, "r"] == pytest.approx(r, abs=0.005)
    assert fitted.details_["targets"]["y0"]["brain_wide"]
    assert fitted.notes_[0].startswith("The effect on y0 is brain-wide. Taken one at a time, 40 of")
    assert "most strongly Entorhinal" in fitted.notes_[0]


def test_false_selection_bound_holds_under_null():
    X, _ = simulate_cohort(np.zeros(40), 80)
    estimator, rng = GreedyRegions(LABELS, average=False), np.random.default_rng(1)
    prepared = estimator.prepare(View.fit(X), np.arange(80))
    outcomes = [Outcome.from_values(str(k), rng.standard_normal(80), False) for k in range(4)]
    fit = estimator.infer(prepared, outcomes, estimator.solve(prepared, outcomes))
    table = fit.tables["region_stability"]
    assert (table["probability"] >= 0.75).sum() <= 4 * 0.8
    assert not table["stable"].any() and table["related"].sum() <= 1


def test_false_selection_bound_rises_with_selected_count():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 20))
    y = X[:, :6].sum(axis=1) + rng.standard_normal(300)
    fitted = GroupLars(whole_brain=False).fit(X, y)
    assert fitted.tables_["regions"]["stable"].tolist() == [True] * 6
    assert fitted.details_["targets"]["y0"]["false_selections"] == pytest.approx(3.6)


def test_draw_complementary_halves_partitions_groups():
    rng = np.random.default_rng(0)
    groups, observed_rows = rng.integers(0, 31, 90), rng.random(90) < 0.8
    halves = draw_complementary_halves(groups, observed_rows, 6, seed=0)
    for first, second in halves.reshape(3, 2, -1):
        np.testing.assert_array_equal(first ^ second, observed_rows)
        assert not set(groups[first]) & set(groups[second])
    assert len(np.unique(halves, axis=0)) == 6


def test_average_selections_matches_sklearn_ridge_per_half(monkeypatch):
    monkeypatch.setattr(average, "_PENALTIES", np.array([0.1]))
    X, y = simulate_cohort(np.tile([0.4, -0.4], 20), 120)
    X = X[:, :80:5]
    estimator, outcome = GreedyRegions(whole_brain=False), Outcome.from_values("y", y, False)
    prepared = estimator.prepare(View.fit(X), np.arange(120))
    problem = estimator._build_problem(prepared, outcome)
    halves = draw_complementary_halves(np.arange(120), np.ones(120, bool), 6, seed=0)
    actual = average.average_selections(problem, prepared.design, halves, 50, 1)

    weights, out_of_bag = np.zeros(16), np.zeros(120)
    for rows, active_regions in zip(
        halves, actual.entry_steps < actual.regions_per_half, strict=True
    ):
        ridge = Ridge(0.1 * 120 * X.var(axis=0).mean()).fit(X[rows][:, active_regions], y[rows])
        weights[active_regions] += ridge.coef_ / 6
        out_of_bag[~rows] += (ridge.predict(X[~rows][:, active_regions]) - y[rows].mean()) / 3
    expected = np.polyfit(out_of_bag, y, 1)[0] * weights
    on_voxels = actual.coefficients[:, 0] * problem.bases.rotations[:, 0, 0]
    np.testing.assert_allclose(on_voxels, expected, atol=1e-5)
