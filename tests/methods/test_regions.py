"""Tests that apply to all three region methods."""

import tracemalloc
from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from neurodr import GreedyRegions, GroupLars, GroupLasso
from neurodr.errors import InputError
from neurodr.methods.model import Outcome
from neurodr.methods.regions import base
from neurodr.solvers.glm import fit_glm
from neurodr.solvers.view import View

BIC_METHODS = {
    "ridge": GreedyRegions,
    "pls": partial(GreedyRegions, regional_model="pls"),
    "lars": GroupLars,
    "lasso": GroupLasso,
}
ALL_METHODS = BIC_METHODS | {"lars-cv": partial(GroupLars, criterion="cv")}
parametrize_bic_methods = pytest.mark.parametrize("method", BIC_METHODS.values(), ids=BIC_METHODS)
parametrize_all_methods = pytest.mark.parametrize("method", ALL_METHODS.values(), ids=ALL_METHODS)
LABELS = np.repeat(np.arange(13) * 10, [5, 20, 30, 40, *[25] * 9])


@pytest.fixture(autouse=True)
def reduce_half_sample_counts(monkeypatch):
    """Use few half-samples for speed. test_regions_subsampling.py tests their results."""
    monkeypatch.setattr(base, "STABILITY_HALVES", 2)
    monkeypatch.setattr(base, "_AVERAGED_HALVES", 4)


def simulate_cohort(n=200, seed=0):
    """The score rises with all of region 10, falls with part of 20, and has both signs in 30."""
    rng = np.random.default_rng(seed)
    maps = np.zeros((3, len(LABELS)))
    maps[0, LABELS == 10] = 1
    maps[1, LABELS == 20] = -1.0 * (np.arange(30) < 10)
    maps[2, LABELS == 30] = np.tile([1, -1], 20)
    factors = rng.standard_normal((n, 3))
    X = 3 + factors @ maps + rng.standard_normal((n, len(LABELS))) + rng.standard_normal((n, 1))
    return X, factors @ [1.6, 1.2, 0.9] + 0.8 * rng.standard_normal(n)


def get_selected_labels(estimator):
    return estimator.tables_["regions"]["label"].dropna().tolist()


def select_for_outcomes(estimator, X, outcomes, groups=None, design=None):
    """Return the labels selected for each of `outcomes`, from one decomposition of `X`."""
    groups = np.arange(len(X)) if groups is None else groups
    prepared = estimator.set_params(average=False).prepare(View.fit(X, design=design), groups)
    return [estimator.solve(prepared, [item]).details["selected"]["y"] for item in outcomes]


@parametrize_bic_methods
def test_fit_selects_whole_partial_and_two_signed_effects(method):
    X, y = simulate_cohort()
    fitted = method(LABELS, region_names={10: "Left", 20: "Right"}).fit(X, y)
    table = fitted.tables_["regions"]
    assert table["label"].tolist() == [pd.NA, 10, 20, 30]
    assert table["name"].tolist() == ["Whole-brain mean", "Left", "Right", "Region 30"]
    assert table["direction"].tolist()[1:] == ["positive", "negative", "mixed"]
    assert table["n_voxels"].tolist() == [len(LABELS), 20, 30, 40]
    assert table["criterion"].is_monotonic_decreasing
    assert fitted.score(*simulate_cohort(1000, seed=1)) > 0.76
    path = fitted.tables_["path"]
    assert path[path["chosen"] & path["kept"]]["label"].tolist() == [10, 20, 30]


@pytest.mark.parametrize(("slope", "whole_brain"), [(0, "none"), (1, "positive")])
def test_direction_follows_association_when_weights_differ(slope, whole_brain):
    """Region 2 has both signs, but its weights are negative, to cancel a network in region 1."""
    rng = np.random.default_rng(0)
    signal, both, network, size = rng.standard_normal((4, 400, 1))
    X = size + 0.3 * rng.standard_normal((400, 800))
    X[:, :10] += signal + 2 * network
    X[:, 10:20] += both * np.repeat([1, -1], 5) + network
    y = (signal + both + slope * size)[:, 0] + 0.3 * rng.standard_normal(400)
    fitted = GreedyRegions(np.arange(800) // 10 + 1, keep_suppressors=True).fit(X, y)
    directions = fitted.tables_["regions"].fillna({"label": 0}).set_index("label")["direction"]
    assert directions.to_dict() == {
        0: whole_brain,
        1: "positive",
        2: "positive" if slope else "mixed",
    }
    assert (fitted.coef_[10:20] < 0).all()


def test_direction_is_marginal_when_whole_brain_term_reverses_weight():
    """Every region thins with age. Region 1 thins least, so its weight is positive."""
    rng = np.random.default_rng(0)
    age, thickness = rng.standard_normal((2, 500, 1))
    X = thickness - age * np.r_[0.4, np.ones(29)] + 0.3 * rng.standard_normal((500, 30))
    fitted = GreedyRegions(keep_suppressors=True, average=False).fit(X, age[:, 0])
    region = fitted.tables_["regions"].query("label == 1").iloc[0]
    assert fitted.coef_[0] > 0
    assert region["direction"] == "negative"
    assert region["r"] == pytest.approx(np.corrcoef(X[:, 0], age[:, 0])[0, 1])


def test_estimate_task_bytes_bounds_measured_peak():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((300, 20_000), np.float32), rng.standard_normal(300)
    estimator = GroupLars(np.arange(20_000) // 80 + 1)
    tracemalloc.start()
    estimator.fit(X, y + X[:, :80].sum(axis=1))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < estimator.estimate_task_bytes(*X.shape) < 4 * peak_bytes


def test_mean_model_misses_two_signed_effect():
    assert get_selected_labels(
        GreedyRegions(LABELS, regional_model="mean").fit(*simulate_cohort())
    ) == [10, 20]


@parametrize_all_methods
def test_coef_equals_components_plus_whole_brain_term(method):
    X, y = simulate_cohort()
    fitted = method(LABELS).fit(X, y)
    np.testing.assert_allclose(np.linalg.norm(fitted.components_, axis=1), 1)
    for label, eigenimage in zip(get_selected_labels(fitted), fitted.components_, strict=True):
        np.testing.assert_array_equal(eigenimage != 0, label == LABELS)
    rest = fitted.coef_ - fitted.model_.coefficients[0] @ fitted.components_
    np.testing.assert_allclose(rest, rest[0])
    residual = y - fitted.predict(X)
    assert residual.mean() == pytest.approx(0, abs=1e-9)
    assert residual @ X.mean(axis=1) == pytest.approx(0, abs=1e-7)


@parametrize_all_methods
def test_predict_proba_is_calibrated(method):
    (X, y), (new, truth) = simulate_cohort(300), simulate_cohort(2000, seed=1)
    fitted = method(LABELS).fit(X, y > 1)
    probabilities = fitted.predict_proba(new)[:, 1]
    assert get_selected_labels(fitted)[:3] == [10, 20, 30]
    assert roc_auc_score(truth > 1, probabilities) > 0.93
    slope = fit_glm(
        np.column_stack([np.ones(2000), np.log(probabilities / (1 - probabilities))]),
        truth > 1,
        True,
    )
    assert 0.6 < slope[1] < 1.5


@parametrize_all_methods
def test_fit_is_invariant_to_scale_sign_dtype_and_order(method):
    X, y = simulate_cohort()
    rows, columns = (np.random.default_rng(0).permutation(size) for size in X.shape)
    first = method(LABELS).fit(X, y)
    moved = (1000 * X[rows][:, columns]).astype(np.float32)
    second = method(LABELS[columns]).fit(moved, -1e-4 * y[rows], groups=rows)
    assert get_selected_labels(first) == get_selected_labels(second)
    np.testing.assert_allclose(-1e7 * second.coef_, first.coef_[columns], atol=1e-4)


@parametrize_bic_methods
def test_fit_selects_high_rank_for_multidimensional_effect(method):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((600, 20))
    patterns = np.linalg.qr(rng.standard_normal((60, 20)))[0].T * np.linspace(12, 5, 20)[:, None]
    X = 0.3 * rng.standard_normal((600, 240))
    X[:, :60] += factors @ patterns
    y = factors.sum(axis=1) + rng.standard_normal(600)
    fitted = method(np.repeat([1, 2, 3, 4], 60)).fit(X[:400], y[:400])
    assert get_selected_labels(fitted) == [1]
    assert fitted.score(X[400:], y[400:]) > 0.8


@parametrize_all_methods
def test_fit_handles_large_single_duplicate_and_constant_regions(method):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((60, 3))
    huge = factors[:, :1] * rng.standard_normal(3000) + rng.standard_normal((60, 3000))
    duplicate = factors[:, 1:2] + 0.3 * rng.standard_normal((60, 4))
    blocks = [
        huge,
        factors[:, 2:],
        duplicate,
        duplicate,
        np.full((60, 7), 0.1),
        rng.random((60, 900)),
    ]
    labels = np.repeat(np.arange(1, 7), [block.shape[1] for block in blocks])
    y = factors.sum(axis=1) + 0.3 * rng.standard_normal(60)
    fitted = method(labels).fit(np.hstack(blocks).astype(np.float32), y)
    assert sorted(get_selected_labels(fitted)) in ([1, 2, 3], [1, 2, 4])
    assert np.isfinite(fitted.coef_).all()


@parametrize_all_methods
@pytest.mark.parametrize("constant", ["scans", "outcome"])
def test_fit_selects_no_region_for_constant_input(method, constant):
    X, y = simulate_cohort(40)
    X, y = (np.ones_like(X), y) if constant == "scans" else (X, np.full(40, 0.7))
    fitted = method(LABELS).fit(X, y)
    assert fitted.components_.shape == (0, len(LABELS))
    assert fitted.notes_[0].startswith("No region was selected")
    np.testing.assert_allclose(fitted.predict(X), y.mean())


@parametrize_bic_methods
def test_search_stops_after_perfect_fit(method):
    X, _ = simulate_cohort()
    assert get_selected_labels(method(LABELS).fit(X, X[:, LABELS == 50].mean(axis=1))) == [50]


@parametrize_bic_methods
def test_fit_excludes_and_reports_suppressor(method):
    rng = np.random.default_rng(0)
    signal, network = rng.standard_normal((2, 400))
    X = np.column_stack([signal + network, network, rng.standard_normal((400, 8))])
    y = signal + 0.5 * rng.standard_normal(400)
    fitted = method(whole_brain=False).fit(X, y)
    assert get_selected_labels(fitted) == [1]
    assert any("suppressors" in note and note.endswith("Region 2.") for note in fitted.notes_)
    assert get_selected_labels(method(whole_brain=False, keep_suppressors=True).fit(X, y)) == [1, 2]


@parametrize_all_methods
def test_fit_is_invariant_to_repeated_scans(method):
    X, y = simulate_cohort(120)
    X = X[:, ::3]  # Few enough voxels that no region is cut short.
    rows = np.concatenate([np.arange(120), np.random.default_rng(0).integers(0, 60, 200)])
    once = method(LABELS[::3]).fit(X, y)
    repeated = method(LABELS[::3]).fit(X[rows], y[rows], groups=rows)
    np.testing.assert_allclose(repeated.predict(X), once.predict(X), atol=1e-6)
    np.testing.assert_allclose(
        repeated.tables_["regions"]["df"], once.tables_["regions"]["df"], atol=1e-6
    )


@parametrize_bic_methods
def test_solve_excludes_missing_values_per_outcome(method):
    X, y = simulate_cohort(260)
    X, observed_rows = X[:, ::3], y < 2
    other = X[:, LABELS[::3] == 70].mean(axis=1)
    outcomes = [
        Outcome.from_values("a", np.where(observed_rows, y, np.nan), False),
        Outcome.from_values("b", other, False),
    ]
    estimator, view = method(LABELS[::3]), View.fit(X)
    fit = estimator.solve(estimator.prepare(view, np.arange(260)), outcomes)
    single_fit = method(LABELS[::3]).fit(X[observed_rows], y[observed_rows])
    predicted = outcomes[0].offset + fit.model.predict(view)[:, 0]
    np.testing.assert_allclose(predicted, single_fit.predict(X), atol=1e-6)
    assert fit.details["selected"] == {"a": get_selected_labels(single_fit), "b": [70]}
    assert fit.model.fitted_to[-1].tolist() == [False, True]
    assert fit.tables["regions"]["component"].iloc[-1] == f"c{len(fit.model.eigenimages)}"


@parametrize_all_methods
def test_predict_held_out_matches_fitted_models(method):
    X, y = simulate_cohort()
    view = View.fit(X, np.arange(150))
    held_out, estimator = view.select_held_out(np.arange(150, 200)), method(LABELS)
    prepared = estimator.prepare(view, np.arange(150))
    relabellings = [
        [
            Outcome.from_values("a", values, False),
            Outcome.from_values("b", (values > 0) * 1.0, True),
        ]
        for values in (y[:150], y[50:])
    ]
    expected = [estimator.solve(prepared, item).model.predict(held_out) for item in relabellings]
    actual = estimator.predict_held_out(prepared, relabellings, held_out)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def simulate_null_cohort(kind, rng):
    """Return scans, labels, groups and a function that draws an independent outcome."""
    n = 30 if kind == "small" else 100
    labels = np.repeat(np.arange(1, 21), [3, 150] * 10)
    X = rng.standard_normal((n, len(labels))) + rng.standard_normal((n, 1))
    groups = np.arange(n)
    if kind == "lesions":
        X = (rng.random((n, 20)) < 0.04)[:, labels - 1] * (rng.random(X.shape) < 0.7) * 1.0
    if kind == "visits":
        groups = rng.integers(0, 40, n)
        X = X[groups] + 0.2 * rng.standard_normal(X.shape)

    def draw_outcome():
        noise = rng.standard_normal(n)[groups]
        values = {"lesions": np.exp(noise), "diagnosis": (noise > 0.5) * 1.0}.get(kind, noise)
        return Outcome.from_values("y", values, kind == "diagnosis")

    return X, labels, groups, draw_outcome


@pytest.mark.parametrize("kind", ["normal", "small", "lesions", "visits", "diagnosis"])
def test_greedy_rarely_selects_under_null(kind):
    X, labels, groups, draw_outcome = simulate_null_cohort(kind, np.random.default_rng(0))
    outcomes = [draw_outcome() for _ in range(150)]
    selections = select_for_outcomes(GreedyRegions(labels), X, outcomes, groups)
    assert np.mean([bool(item) for item in selections]) <= 0.05


@pytest.mark.slow
@parametrize_bic_methods
@pytest.mark.parametrize("kind", ["normal", "small", "lesions", "visits", "diagnosis"])
def test_selection_rate_is_below_alpha_over_null_cohorts(method, kind):
    selections = []
    for seed in range(20):
        X, labels, groups, draw_outcome = simulate_null_cohort(kind, np.random.default_rng(seed))
        selections += select_for_outcomes(
            method(labels), X, [draw_outcome() for _ in range(50)], groups
        )
    assert np.mean([bool(item) for item in selections]) <= 0.05


@parametrize_bic_methods
def test_first_selection_is_not_biased_to_large_regions(method):
    X, labels, groups, draw_outcome = simulate_null_cohort("normal", np.random.default_rng(0))
    estimator = method(labels, max_regions=1, average=False)
    prepared = estimator.prepare(View.fit(X), groups)
    path = estimator.solve(prepared, [draw_outcome() for _ in range(200)]).tables["path"]
    first = path[path["step"] == 1]["label"]
    assert len(first) > 190
    assert (first % 2 == 0).mean() < 0.6  # Even labels have 50 times the voxels.


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_selection_has_no_leakage_with_many_sites(criterion):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(60), np.eye(12)[np.arange(60) % 12]])
    X = simulate_cohort(60)[0] + design @ rng.standard_normal((13, len(LABELS)))
    draws = rng.standard_normal((30, 60)) + rng.standard_normal((30, 13)) @ design.T
    outcomes = [Outcome("y", y, False, design @ fit_glm(design, y, False)) for y in draws]
    selections = select_for_outcomes(
        GroupLars(LABELS, criterion=criterion, max_regions=5), X, outcomes, None, design
    )
    assert sum(map(bool, selections)) <= (2 if criterion == "bic" else 6)


@parametrize_bic_methods
def test_fit_converges_for_separable_classes(method):
    X, _ = simulate_cohort(80)
    fitted = method(LABELS).fit(X, X[:, LABELS == 10].mean(axis=1) > X.mean(axis=1))
    assert get_selected_labels(fitted) == [10]
    assert fitted.details_["converged"] and np.abs(fitted.coef_).max() < 2


def test_solve_uses_offset_for_binary_outcome():
    X, y = simulate_cohort(500)
    rng = np.random.default_rng(0)
    offset = 2 * rng.standard_normal(500)
    values = (rng.random(500) < expit(offset + y)) * 1.0
    estimator, view = GroupLasso(LABELS), View.fit(X)
    fit = estimator.solve(
        estimator.prepare(view, np.arange(500)), [Outcome("y", values, True, offset)]
    )
    assert fit.details["selected"]["y"] == [10, 20, 30]
    assert np.mean(values - expit(offset + fit.model.predict(view)[:, 0])) == pytest.approx(
        0, abs=1e-4
    )


@parametrize_all_methods
def test_max_regions_is_enforced_and_reported(method):
    fitted = method(LABELS, max_regions=2).fit(*simulate_cohort())
    assert get_selected_labels(fitted) == [10, 20]
    assert "limit of 2" in fitted.notes_[0]


def test_cv_criterion_writes_tuning_table():
    fitted = GroupLasso(LABELS, criterion="cv").fit(*simulate_cohort())
    curve = fitted.tables_["tuning"]
    assert get_selected_labels(fitted) == [10, 20, 30]
    assert curve[curve["chosen"]]["value"].tolist() == [3]
    assert curve["error"][0] > 0.9 and 0.1 < curve["error"][3] < 0.3


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (GreedyRegions(LABELS[1:]), "one label for each voxel"),
        (GreedyRegions(LABELS + 0.5), "must hold integers"),
        (GreedyRegions(LABELS.astype(str)), "must hold integers"),
        (GreedyRegions(0 * LABELS), "every label is 0"),
        (GreedyRegions(regional_model="median"), "pls, ridge, mean"),
        (GroupLars(criterion="aic"), "bic or cv"),
        (GroupLasso(max_regions=0), "max_regions must be an integer >= 1"),
    ],
)
def test_fit_raises_input_error_for_invalid_parameters(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(*simulate_cohort(20))


def test_estimator_works_in_pipeline_after_masker():
    from nilearn.maskers import NiftiMasker

    X, y = simulate_cohort()
    images = nib.Nifti1Image(X.T.reshape(8, 8, 5, -1), np.eye(4))
    masker = NiftiMasker(nib.Nifti1Image(np.ones((8, 8, 5), np.uint8), np.eye(4)), standardize=None)
    pipeline = make_pipeline(masker, GroupLars(LABELS)).fit(images, y)
    assert get_selected_labels(pipeline[-1]) == [10, 20, 30]
    assert pipeline.score(images, y) > 0.8
