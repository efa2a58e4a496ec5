"""Times to an event, against statsmodels, SciPy and enumeration."""

from itertools import permutations

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import CensoredData, ecdf
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight

from neurodr.outcomes.change import stack_visits
from neurodr.outcomes.metrics import Predictions
from neurodr.outcomes.survival import ConversionOutcome, SurvivalOutcome


def simulate_times(seed, subject_count=120, step=0.5):
    rng = np.random.default_rng(seed)
    age, sex = rng.normal(70, 8, subject_count), rng.random(subject_count) < 0.5
    onset = rng.exponential(4 * np.exp(-0.08 * (age - 70) + 0.5 * sex))
    onset, end = np.ceil(np.array([onset, rng.uniform(0, 8, subject_count)]) / step) * step
    outcome = SurvivalOutcome(np.minimum(onset, end), (onset <= end) * 1.0, 0 * end)
    return outcome, np.column_stack([np.ones(subject_count), age, sex])


def convert_to_intervals(outcome, steps):
    times = [
        np.arange(0, end + 1e-9, step) for end, step in zip(outcome.values, steps, strict=True)
    ]
    return ConversionOutcome(outcome.values, outcome.event, outcome.competing, stack_visits(times))


def build_concordance(outcome, risk):
    predictions = Predictions.from_values(risk, risk, np.arange(len(risk)))
    return outcome.build_metrics(predictions)["c_index"]


def compute_concordance(outcome, risk):
    return build_concordance(outcome, risk)(np.ones((1, len(risk)))).item()


@pytest.mark.parametrize("step", [1e-6, 1.0])
def test_cox_model_matches_statsmodels(step):
    outcome, design = simulate_times(0, step=step)
    expected = PHReg(outcome.values, design[:, 1:], outcome.event, ties="efron").fit().params
    np.testing.assert_allclose(outcome.fit_null_model(design)[1:], expected, rtol=2e-4)
    table = outcome.fit_regression(design[:, :1], design[:, 1:], np.arange(len(design)))
    np.testing.assert_allclose(table["estimate"][1:], expected, rtol=2e-4)


@pytest.mark.parametrize("step", [1e-6, 1.0])
def test_cox_model_with_sites_matches_stratified_statsmodels(step):
    outcome, design = simulate_times(0, step=step)
    sites = np.arange(120) % 30
    assert not np.bincount(sites, outcome.event).all()
    expected = PHReg(outcome.values, design[:, 1:], outcome.event, strata=sites, ties="efron").fit()
    table = outcome.fit_regression(np.eye(30)[sites], design[:, 1:], np.arange(120), sites)
    assert table["estimate"][:30].isna().all()
    np.testing.assert_allclose(table["estimate"][30:], expected.params, rtol=1e-3)
    np.testing.assert_allclose(table["std_error"][30:], expected.bse, rtol=0.25)


@pytest.mark.parametrize("site_count", [2, 100])
def test_interval_censored_model_recovers_effect_in_sites_of_any_size(site_count):
    def estimate_effect(seed):
        outcome, design = simulate_times(seed, 400, step=1.0)
        outcome, sites = convert_to_intervals(outcome, np.ones(400)), np.arange(400) % site_count
        nuisance = np.eye(site_count)[sites]
        table = outcome.fit_regression(nuisance, design[:, 1:], np.arange(400), sites)
        return table["estimate"][site_count]

    assert np.mean([estimate_effect(seed) for seed in range(8)]) == pytest.approx(0.08, rel=0.12)


def test_interval_censored_model_matches_cloglog_regression():
    """With three annual visits, the spline in time is saturated."""
    outcome, design = simulate_times(0, 400, step=1.0)
    times, event = np.minimum(outcome.values, 3), outcome.event * (outcome.values <= 3)
    outcome = convert_to_intervals(SurvivalOutcome(times, event, 0 * event), np.ones(400))
    subject, year = np.nonzero(times[:, None] > np.arange(3))
    columns = np.c_[design[subject, 1:], np.eye(3)[year]]
    family = sm.families.Binomial(sm.families.links.CLogLog())
    expected = sm.GLM(event[subject] * (year + 1 == times[subject]), columns, family).fit()
    table = outcome.fit_regression(design[:, :1], design[:, 1:], np.arange(400))[1:]
    np.testing.assert_allclose(table["estimate"], expected.params[:2], rtol=1e-3)
    np.testing.assert_allclose(table["std_error"], expected.bse[:2], rtol=0.1)


@pytest.mark.parametrize("step", [1e-6, 1.0])
def test_concordance_matches_enumeration(step):
    outcome, design = simulate_times(0, step=step)
    risk = design[:, 1].round()
    pairs = permutations(zip(outcome.values, outcome.event == 0, risk, strict=True), 2)
    signs = [np.sign(a[2] - b[2]) for a, b in pairs if not a[1] and a[:2] < b[:2]]
    assert compute_concordance(outcome, risk) == pytest.approx((1 + np.mean(signs)) / 2)


def test_standard_errors_match_jackknife():
    outcome, design = simulate_times(1, 80)
    groups = np.arange(80)
    subsets = [np.delete(groups, subject) for subject in groups]
    effects = [outcome.take(rows).fit_null_model(design[rows])[1] for rows in subsets]
    error = outcome.fit_regression(design, design[:, :0], groups)["std_error"][1]
    assert error == pytest.approx(np.std(effects) * np.sqrt(79), rel=0.15)
    indices = [compute_concordance(outcome.take(rows), design[rows, 1]) for rows in subsets]
    linearised = build_concordance(outcome, design[:, 1])(1 - np.eye(80))
    assert np.std(linearised) == pytest.approx(np.std(indices), rel=0.05)
    twice = np.tile(groups, 2)
    table = outcome.take(twice).fit_regression(design[twice], design[twice, :0], twice)
    assert table["std_error"][1] > 0.8 * error


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
def test_curves_equal_kaplan_meier_without_competing_events():
    outcome, _ = simulate_times(0)
    expected = ecdf(CensoredData.right_censored(outcome.values, outcome.event == 0)).sf
    limits = expected.confidence_interval(method="log-log")
    columns = [expected.quantiles, *(x.probabilities for x in (expected, limits.low, limits.high))]
    np.testing.assert_allclose(
        outcome.estimate_curves().iloc[1:-1, :4].T, np.array(columns)[:, :-1]
    )


def test_incidence_and_its_limits_match_statsmodels_with_competing_events():
    outcome, _ = simulate_times(0, 300)
    competing = (1 - outcome.event) * (np.arange(300) % 2)
    curves = SurvivalOutcome(outcome.values, outcome.event, competing).estimate_curves()[1:-1]
    expected = CumIncidenceRight(outcome.values, outcome.event + 2 * competing)
    np.testing.assert_allclose(curves["incidence"], expected.cinc[0][:-1])
    survival = 1 - expected.cinc[0][:-1]
    exponent = np.exp(1.959964 * expected.cinc_se[0][:-1] / survival / np.log(survival))
    np.testing.assert_allclose(curves["incidence_low"], 1 - survival**exponent, rtol=1e-4)


def test_working_response_is_independent_of_follow_up_length():
    rng = np.random.default_rng(0)
    onset, end = rng.exponential(4, 5000), rng.uniform(0, 8, 5000)
    outcome = SurvivalOutcome(np.minimum(onset, end), (onset <= end) * 1.0, 0 * end)
    assert np.corrcoef(outcome.event, end)[0, 1] > 0.4
    assert abs(np.corrcoef(outcome.compute_working_response(np.ones((5000, 1))), end)[0, 1]) < 0.04


def test_conversion_does_not_read_visit_frequency_as_risk():
    rng, intercept = np.random.default_rng(0), np.ones((3000, 1))
    steps, onset = rng.choice([0.5, 2.0], 3000), rng.exponential(3, 3000)
    times = np.minimum(np.ceil(onset / steps) * steps, 6)
    dated = SurvivalOutcome(times, (onset <= 6) * 1.0, 0 * times)
    for outcome, is_biased in (dated, True), (convert_to_intervals(dated, steps), False):
        correlation = np.corrcoef(outcome.compute_working_response(intercept), steps)[0, 1]
        assert (abs(correlation) > 0.04) == is_biased
        assert (abs(compute_concordance(outcome, -steps) - 0.5) > 0.02) == is_biased
