import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from neurodr.inference.calibration import Calibration, fit_conformal_interval
from neurodr.inference.dataset import Dataset
from neurodr.outcomes.survival import ConversionOutcome, SurvivalOutcome
from neurodr.outcomes.targets import Target
from neurodr.solvers.view import Scans


def fit_calibration(target, observed, predicted, without_images=0.0, groups=None, outcome=None):
    count = len(observed)
    dataset = Dataset(
        Scans(np.zeros((count, 1))),
        np.arange(count) if groups is None else groups,
        [target],
        observed[:, None],
        np.ones((count, 1)),
        longitudinal_outcomes={0: outcome} if outcome else {},
    )
    return Calibration.fit(dataset, 0, predicted, np.full(count, without_images))


def compute_coverage(calibration, observed, predicted):
    low, high = calibration.build_columns(predicted).values()
    return np.mean((low <= observed) & (observed <= high))


def test_interval_covers_each_third_with_skewed_unequal_errors():
    rng, coverages = np.random.default_rng(0), []
    for _ in range(200):
        predicted = rng.uniform(0, 3, 1100)
        observed = predicted + (0.5 + predicted) * (rng.exponential(size=1100) - 1)
        calibration = fit_conformal_interval(observed[:100], predicted[:100], np.ones(100))
        thirds = (100 + np.flatnonzero(predicted[100:].astype(int) == k) for k in range(3))
        coverages.append([compute_coverage(calibration, observed[k], predicted[k]) for k in thirds])
    assert np.mean(coverages) == pytest.approx(0.95, abs=0.01)
    assert np.mean(coverages, axis=0).min() > 0.92


def test_interval_counts_each_subject_once():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(400), np.where(np.arange(400) < 200, 1, 10))
    predicted = rng.normal(size=400)
    observed = predicted + rng.normal(size=400) * np.where(np.arange(400) < 200, 3, 1)
    calibration = fit_calibration(Target("y", "y"), observed[groups], predicted[groups], 0, groups)
    assert compute_coverage(calibration, observed, predicted) == pytest.approx(0.95, abs=0.01)


@given(st.integers(0, 2**31), st.integers(19, 60), st.floats(1e-3, 1e3), st.integers(0, 2))
def test_interval_is_finite_and_equivariant_with_tied_predictions(seed, count, scale, decimals):
    observed, predicted = np.random.default_rng(seed).normal(size=(2, count)).round(decimals)
    widths = [
        fit_conformal_interval(factor * observed, factor * predicted, np.ones(count)).half_widths
        for factor in (1, 2.0 ** round(np.log2(scale)))
    ]
    assert np.isfinite(widths[0]).all()
    np.testing.assert_allclose(widths[1] / widths[1][0], widths[0] / widths[0][0])


def test_interval_is_absent_with_too_few_subjects():
    observed, predicted = np.random.default_rng(0).normal(size=(2, 18))
    assert fit_calibration(Target("y", "y"), observed, predicted).build_columns(predicted) == {}


def test_probability_calibration_recovers_true_log_odds():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=5000)
    observed = 1.0 * (rng.random(5000) < expit(-1 + signal))
    target = Target("dx", "dx", ["AD", "CN"], "AD")
    calibration = fit_calibration(target, observed, expit(logit(0.4) + 3 * signal), 0.4)
    assert calibration.slope == pytest.approx(1 / 3, abs=0.03)
    assert calibration.intercept + logit(0.4) == pytest.approx(-1, abs=0.08)


def test_risks_equal_analytic_cumulative_incidence_with_competing_event():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=8000)

    def compute_rates(values):
        return np.array([0.1 * np.exp(0.7 * values), 0.15 * np.exp(0.3 * values)])

    times = np.vstack([rng.exponential(1 / compute_rates(signal)), rng.uniform(0, 9, 8000)])
    cause = times.argmin(axis=0)
    outcome = SurvivalOutcome(times.min(axis=0), 1.0 * (cause == 0), 1.0 * (cause == 1))
    target = Target("event", "event", follow_up_kind="survival")
    calibration = fit_calibration(target, outcome.values, 2 * signal, outcome=outcome)
    new_signal = np.array([-1.0, 0, 1.5])
    actual, rates = calibration.build_columns(2 * new_signal), compute_rates(new_signal)
    assert list(actual) == ["risk_at_1", "risk_at_2", "risk_at_5"]
    for horizon, risks in zip((1, 2, 5), actual.values(), strict=True):
        expected = rates[0] / rates.sum(axis=0) * -np.expm1(-rates.sum(axis=0) * horizon)
        np.testing.assert_allclose(risks, expected, atol=0.025)


def test_risk_between_annual_visits_equals_true_incidence():
    rng = np.random.default_rng(0)
    times = rng.exponential(5, 4000)
    last_visits = np.minimum(np.ceil(times), 2)
    visit_times = np.where(np.arange(3) <= last_visits[:, None], np.arange(3), np.nan)
    outcome = ConversionOutcome(last_visits, 1.0 * (times <= 2), np.zeros(4000), visit_times)
    target = Target("event", "event", follow_up_kind="conversion")
    calibration = fit_calibration(target, last_visits, rng.normal(size=4000), outcome=outcome)
    risks = calibration.build_columns(np.zeros(1))
    assert list(risks) == ["risk_at_0.5", "risk_at_1", "risk_at_2"]
    expected = -np.expm1(-np.array([0.5, 1, 2]) / 5)
    np.testing.assert_allclose(np.ravel(list(risks.values())), expected, atol=0.015)


def test_interval_covers_error_of_offset_from_few_controls():
    rng = np.random.default_rng(0)
    observed = rng.normal(size=(6, 20_000))
    predicted = 0.8 * observed + 0.4 * rng.normal(size=observed.shape)
    calibration = fit_calibration(Target("y", "y"), observed[0], predicted[0])
    np.testing.assert_allclose(calibration.image_line, [0, 0.8], atol=0.01)
    shifted = predicted[0] + (0.8 * observed[1:] - predicted[1:]).mean(axis=0)
    low, high = calibration.build_columns(shifted, control_counts=5).values()
    assert compute_coverage(calibration, observed[0], shifted) < 0.94
    assert np.mean((low <= observed[0]) & (observed[0] <= high)) == pytest.approx(0.95, abs=0.005)
