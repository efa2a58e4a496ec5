import numpy as np
import pytest
from scipy.stats import norm, ttest_rel
from sklearn.metrics import r2_score

from neurodr.inference.differences import compute_accuracy_drop, estimate_paired_difference
from neurodr.outcomes.continuous import ContinuousOutcome
from neurodr.outcomes.metrics import Predictions


def make_row(estimate, std_error, name="r2"):
    low, high = norm.interval(0.95, estimate, std_error)
    return {name: estimate, f"{name}_low": low, f"{name}_high": high}


def test_paired_difference_matches_corrected_paired_t_test():
    observed, first_noise, second_noise = np.random.default_rng(0).normal(size=(3, 400))
    first, second, rows = (
        observed + 0.5 * first_noise,
        observed + 0.6 * second_noise,
        np.arange(400),
    )
    predictions = Predictions.from_values(first, second, rows, rows % 5)
    actual = estimate_paired_difference(ContinuousOutcome(observed), predictions)
    assert actual["r2_difference"] == pytest.approx(
        r2_score(observed, first) - r2_score(observed, second)
    )
    statistic = ttest_rel((observed - second) ** 2, (observed - first) ** 2).statistic
    assert norm.isf(actual["p_difference"] / 2) == pytest.approx(
        statistic / (1 + 1.25**0.5), rel=0.1
    )


def test_accuracy_drop_equals_two_sample_z_test_for_symmetric_intervals():
    actual = compute_accuracy_drop(make_row(0.6, 0.03), make_row(0.5, 0.04), "r2")
    assert actual["p_drop"] == pytest.approx(norm.sf(2))
    assert (actual["drop_low"], actual["drop_high"]) == pytest.approx(
        norm.interval(0.95, 0.1, 0.05)
    )


def test_accuracy_drop_uses_within_site_accuracy_where_present():
    training = make_row(0.9, 0.03) | make_row(0.5, 0.03, "r2_within_sites")
    new = make_row(0.5, 0.04) | {"r2_within_sites": np.nan}
    assert compute_accuracy_drop(training, new, "r2")["p_drop"] == pytest.approx(0.5)
