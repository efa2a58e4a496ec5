"""The metrics of scores and diagnoses, each against an independent implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap, pearsonr
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from neurodr.outcomes.binary import BinaryOutcome
from neurodr.outcomes.continuous import ContinuousOutcome
from neurodr.outcomes.metrics import Predictions


def score_predictions(outcome, predicted, reference=None, groups=None, threshold=0.5, **strata):
    reference = 0 * predicted if reference is None else reference
    groups = np.arange(len(predicted)) if groups is None else groups
    predictions = Predictions.from_values(predicted, reference, groups, **strata)
    return outcome.compute_metrics(predictions, threshold)


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    predicted, reference = rng.random((2, 200)).round(1)
    y = (rng.random(200) < predicted) * 1.0
    actual = score_predictions(BinaryOutcome(y), predicted, reference)
    expected = {
        "r2": metrics.r2_score(y, predicted),
        "r2_added": metrics.r2_score(y, predicted) - metrics.r2_score(y, reference),
        "mae": metrics.mean_absolute_error(y, predicted),
        "r": pearsonr(y, predicted)[0],
        "auc": metrics.roc_auc_score(y, predicted),
        "auc_added": metrics.roc_auc_score(y, predicted) - metrics.roc_auc_score(y, reference),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted > 0.5),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    fisher = pearsonr(y, predicted).confidence_interval()
    assert (actual["r_low"], actual["r_high"]) == pytest.approx(tuple(fisher), abs=0.02)
    options = {"paired": True, "n_resamples": 300, "method": "percentile", "rng": 0}
    limits = bootstrap((y, predicted), metrics.roc_auc_score, **options).confidence_interval
    assert (actual["auc_low"], actual["auc_high"]) == pytest.approx(tuple(limits), abs=0.015)


def test_intervals_do_not_depend_on_batch_size(monkeypatch):
    y, predicted = np.random.default_rng(0).standard_normal((2, 50))
    expected = score_predictions(ContinuousOutcome(y), predicted)
    monkeypatch.setattr("neurodr.outcomes.metrics._WEIGHT_BATCH_SIZE", 50 * 600)
    assert score_predictions(ContinuousOutcome(y), predicted) == pytest.approx(expected)


def test_intervals_do_not_narrow_with_repeated_scans():
    predicted, y = np.random.default_rng(0).random(50), np.arange(50) % 2.0
    rows = np.repeat(np.arange(50), 4)
    repeated = score_predictions(BinaryOutcome(y[rows]), predicted[rows], groups=rows)
    expected = score_predictions(BinaryOutcome(y), predicted) | {"n_cases": 100}
    assert repeated == pytest.approx(expected)


@given(st.integers(0, 10_000))
def test_auc_compares_only_subjects_of_one_fold(seed):
    rng = np.random.default_rng(seed)
    folds, y, predicted = rng.integers(3, size=40), np.arange(40) % 2.0, rng.random(40).round(1)
    pairs = (folds[:, None] == folds) & (y[:, None] > y)
    expected = np.mean(np.sign(predicted[:, None] - predicted)[pairs] + 1) / 2
    actual = score_predictions(BinaryOutcome(y), predicted + 5 * folds, folds=folds)
    assert actual["auc"] == pytest.approx(expected)
    assert 0 <= actual["auc_low"] < expected < actual["auc_high"] <= 1


def test_metrics_of_several_models_equal_those_of_each():
    rng, groups = np.random.default_rng(0), np.arange(60)
    predicted, outcome = rng.random((3, 60)), BinaryOutcome(groups % 2.0)

    def evaluate_metrics(values):
        predictions = Predictions.from_values(values, predicted[0], groups, groups % 5, groups % 3)
        return [metric(np.ones((1, 60))) for metric in outcome.build_metrics(predictions).values()]

    expected = np.stack([evaluate_metrics(values) for values in predicted], axis=1)
    np.testing.assert_allclose(evaluate_metrics(predicted), expected, atol=1e-12)


def test_r2_gives_no_credit_for_site_means():
    sites, (signal, noise) = np.arange(400) % 4, np.random.default_rng(0).standard_normal((2, 400))
    outcome = ContinuousOutcome(9 * sites + signal + noise)
    from_site, from_signal = (
        score_predictions(outcome, x, sites=sites) for x in (9.0 * sites, signal)
    )
    assert from_site["r2_pooled"] > 0.95 and from_site["r2"] == pytest.approx(0)
    assert from_signal["r2_pooled"] < 0 and from_signal["r2"] == pytest.approx(0.5, abs=0.06)


def test_classification_metrics_give_no_credit_for_site_prevalence():
    rng, sites = np.random.default_rng(0), np.arange(2000) % 2
    y = (rng.random(2000) < 0.25 + 0.5 * sites) * 1.0
    actual = score_predictions(BinaryOutcome(y), 0.6 * sites + 0.4 * rng.random(2000), sites=sites)
    assert actual["auc_pooled"] > 0.7 and actual["auc"] == pytest.approx(0.5, abs=0.04)
    assert actual["balanced_accuracy"] == pytest.approx(0.5)


def test_sensitivity_and_specificity_have_wilson_intervals():
    actual = score_predictions(BinaryOutcome((np.arange(50) < 8) * 1.0), (np.arange(50) < 20) * 1.0)
    for name, correct, size in ("sensitivity", 8, 8), ("specificity", 30, 42):
        expected = correct / size, *proportion_confint(correct, size, method="wilson")
        assert [actual[name + end] for end in ("", "_low", "_high")] == pytest.approx(expected)


def test_perfect_auc_has_wide_interval_with_five_cases():
    y = (np.arange(50) < 5) * 1.0
    assert score_predictions(BinaryOutcome(y), y)["auc_low"] < 0.8


def test_auc_has_no_interval_for_constant_prediction():
    actual = score_predictions(BinaryOutcome(np.arange(40) % 2.0), np.full(40, 0.5))
    assert actual["auc"] == 0.5 and np.isnan([actual["auc_low"], actual["auc_high"]]).all()


def test_gain_interval_ends_at_1_in_tiny_cohort():
    y = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1, 1.0])
    reference = 0.5 + 0.01 * np.array([1, 2, 5, 8, 10, 3, 4, 6, 7, 9])
    row = score_predictions(BinaryOutcome(y), y, reference, folds=np.arange(10) % 2)
    assert row["auc_added"] < row["auc_added_high"] <= 1
    row = score_predictions(ContinuousOutcome(y + reference), y + reference, 0 * y + 1.055)
    assert row["r2_added_high"] == pytest.approx(1)
