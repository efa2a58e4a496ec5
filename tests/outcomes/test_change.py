"""Slopes and later scores, against statsmodels and against simulated truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from neurodr.outcomes.change import ChangeOutcome, compute_slope_weights
from neurodr.solvers.measurement_error import CORRELATIONS, estimate_error_variances


def build_slopes(times, scores):
    return ChangeOutcome.from_visits(times, scores, list(map(compute_slope_weights, times)))


def estimate_errors(outcome):
    arrays = outcome.residual_products, outcome.log_determinants, outcome.residual_df
    indices, variances, _ = estimate_error_variances(*(array.sum(axis=0) for array in arrays))
    return CORRELATIONS[indices], variances


def simulate_visits(subject_count, compute_rate=lambda level: 0.2 * level):
    """Return levels, rates, and 2 to 5 uneven visits with an error variance of 0.36."""
    rng = np.random.default_rng(0)
    level = rng.standard_normal(subject_count)
    rate = compute_rate(level) + 0.3 * rng.standard_normal(subject_count)
    times = [np.r_[0, np.cumsum(rng.uniform(0.4, 1.5, rng.integers(1, 5)))] for _ in level]
    lines = zip(level, rate, times, strict=True)
    return level, rate, times, [a + b * t + rng.normal(0, 0.6, len(t)) for a, b, t in lines]


def test_variances_and_mean_slope_match_statsmodels_mixed_model():
    _, _, times, scores = simulate_visits(200)
    subjects = np.repeat(np.arange(200), list(map(len, times)))
    table = pd.DataFrame({"t": np.concatenate(times), "y": np.concatenate(scores)})
    fit = sm.MixedLM.from_formula("y ~ t", table, groups=subjects, re_formula="~t").fit()
    outcome = build_slopes(times, scores)
    assert estimate_errors(outcome)[1][0] == pytest.approx(fit.scale, rel=0.05)
    expected = 1 / (fit.cov_re.loc["t", "t"] + fit.scale * outcome.error_variances[:, 0])
    weights = outcome.compute_weights(np.ones((200, 1)))
    np.testing.assert_allclose(weights, expected / expected.mean(), rtol=0.15)
    assert weights @ outcome.values / 200 == pytest.approx(fit.params["t"], abs=fit.bse["t"] / 2)


@pytest.mark.parametrize("correlation", [0.0, 0.4])
def test_error_model_recovers_serial_correlation_despite_common_curve(correlation):
    rng, times = np.random.default_rng(0), np.arange(5.0)
    errors = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=(3000, 25)))
    scores = rng.normal(size=(3000, 2)) @ [times**0, times] - times**2 + errors[:, -5:]
    correlations, variances = estimate_errors(build_slopes([times] * 3000, list(scores)))
    assert correlations[0] == correlation and len(correlations) <= 2
    assert variances[0] == pytest.approx(1, rel=0.06)


@pytest.mark.parametrize("visit_count", [2, 3])
def test_error_model_excludes_no_correlation_with_few_visits(visit_count):
    scores = np.random.default_rng(0).normal(size=(100, visit_count))
    outcome = build_slopes([np.arange(1.0 * visit_count)] * 100, list(scores))
    np.testing.assert_array_equal(estimate_errors(outcome)[0], CORRELATIONS)
    assert outcome.identifies_error == (visit_count == 3)


@pytest.mark.parametrize("option", ["slope", "later"])
def test_working_response_removes_most_dependence_on_true_level(option):
    level, _, times, scores = simulate_visits(5000, lambda level: 0.8 * np.minimum(level, 0))
    outcome = build_slopes(times, scores)
    if option == "later":
        outcome = ChangeOutcome.from_visits(times, scores, [1.0 * (t == t[1]) for t in times])
    naive = sm.OLS(outcome.values, sm.add_constant(outcome.baseline)).fit().resid
    response = outcome.compute_working_response(np.ones((5000, 1)))
    biased, corrected = (
        np.abs(np.corrcoef([values, level, np.abs(level)])[0, 1:]) for values in (naive, response)
    )
    assert (biased > 0.15).all() and (corrected < biased / 4).all()


def test_null_model_and_r2_refer_to_true_rate():
    _, rate, times, scores = simulate_visits(3000)
    outcome, intercept = build_slopes(times, scores), np.ones((3000, 1))
    assert outcome.fit_null_model(intercept)[-1] == pytest.approx(0.2 / 1.36, abs=0.025)
    scored = outcome.prepare_scoring(intercept, 2 * outcome.baseline)
    expected = 2 * outcome.baseline * (outcome.values - rate) @ scored.precision
    assert scored.shared_error @ scored.precision == pytest.approx(expected, rel=0.15)


@given(st.floats(1e-3, 1e4), st.floats(1e-2, 1e2), st.floats(-1e3, 1e3))
def test_responses_do_not_depend_on_units(score_unit, time_unit, offset):
    _, _, times, scores = simulate_visits(60)
    converted = [time_unit * t for t in times], [score_unit * (y + offset) for y in scores]
    expected, actual = (
        build_slopes(*visits).compute_test_responses(np.ones((60, 1)))
        for visits in ((times, scores), converted)
    )
    np.testing.assert_allclose(actual * time_unit / score_unit, expected, atol=1e-5)


@pytest.mark.parametrize("scores", [np.arange(4.0), np.r_[30.0, 29, 27, 28]])
def test_responses_are_finite_with_constant_baseline(scores):
    series = [scores[0] + k * (scores - scores[0]) for k in range(1, 21)]
    outcome, intercept = build_slopes([np.arange(4.0)] * 20, series), np.ones((20, 1))
    assert np.isfinite(outcome.compute_test_responses(intercept)).all()
    np.testing.assert_allclose(outcome.fit_null_model(intercept), [outcome.values.mean(), 0])


def test_regression_rejects_rate_but_not_level_with_three_visits_and_serial_errors():
    rng, times = np.random.default_rng(0), np.arange(3.0)
    level, rate = rng.normal(size=(2, 3000))
    errors = 0.5 * lfilter([0.84**0.5], [1, -0.4], rng.normal(size=(3000, 20)))[:, -3:]
    outcome = build_slopes(
        [times] * 3000, list(level[:, None] + np.outer(0.3 * rate, times) + errors)
    )
    intercept, scores = np.ones((3000, 1)), np.c_[level, rate]
    naive = sm.OLS(outcome.compute_working_response(intercept), np.c_[intercept, scores]).fit()
    table = outcome.fit_regression(intercept, scores, np.arange(3000))
    assert naive.pvalues[1] < 0.001 and table["ci_low"][1] < 0 < table["ci_high"][1]
    assert table["p_value"][1] > 0.05 and table["p_value"][2] < 1e-6


@pytest.mark.parametrize("rate", [0.0, 1.0])
def test_equal_slopes_are_constant_despite_rounding_error(rate):
    level, _, times, scores = simulate_visits(50)
    lines = [25 + start + rate * t for start, t in zip(level, times, strict=True)]
    outcome = build_slopes(times, lines)
    assert np.ptp(outcome.values) > 0 and outcome.is_constant
    assert not build_slopes(times, scores).is_constant


def test_later_score_leaves_nothing_to_test_when_baseline_is_carried_forward():
    baseline, times = np.random.default_rng(0).normal(25, 3, 60), np.arange(3.0)
    scores = [np.full(3, score) for score in baseline]
    outcome = ChangeOutcome.from_visits([times] * 60, scores, [1.0 * (times == 2)] * 60)
    assert not np.ptp(outcome.compute_test_responses(np.ones((60, 1))), axis=1).any()
