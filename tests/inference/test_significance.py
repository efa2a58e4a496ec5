"""The tests of significance and the verdict, each against an independent implementation."""

from unittest.mock import patch

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, zscore
from scipy.stats import t as student
from statsmodels.stats.multitest import multipletests

from neurodr.inference.significance import (
    HeldOutTest,
    adjust_holm,
    compute_frozen_p_value,
    compute_p_value,
)
from neurodr.inference.verdict import decide_verdict


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_adjust_holm_matches_statsmodels(p_values):
    adjusted = adjust_holm(np.array([np.nan, *p_values]))
    assert np.isnan(adjusted[0])
    with patch("gc.collect"):  # statsmodels collects at every call, which takes a second.
        expected = multipletests(p_values, method="holm")[1]
    np.testing.assert_allclose(adjusted[1:], expected)


@given(st.integers(0, 10_000))
def test_held_out_test_equals_hc3_with_doubled_variance(seed):
    rng = np.random.default_rng(seed)
    folds, groups = np.arange(300) // 100, np.arange(300)
    x = zscore(rng.uniform(size=(3, 100)), axis=1).ravel()
    y = (0.15 * x + rng.standard_normal(300)) * (1 + abs(x))
    t = sm.OLS(y, np.c_[x, np.eye(3)[folds]]).fit(cov_type="HC3").tvalues[0]
    test = HeldOutTest(y, np.ones((300, 1)), groups, folds)
    assert test.compute_z(x) == pytest.approx(norm.isf(student.sf(t / 2**0.5, 297 / 2)), rel=0.01)
    # Each fold's model may have its own level and scale.
    assert test.compute_z(x * (1 + folds) + folds) == pytest.approx(test.compute_z(x))
    assert test.compute_z(folds * 0.1) == test.compute_z(2 * x + 1, x[:, None]) == 0


def test_held_out_test_is_not_significant_for_one_extreme_subject():
    x, y = np.random.default_rng(0).standard_normal((2, 60))
    x[0], y[0] = 12, 12
    z = HeldOutTest(y, np.ones((60, 1)), np.arange(60), np.zeros(60, int)).compute_z(x)
    hc1, hc3 = (sm.OLS(y, sm.add_constant(x)).fit(cov_type=kind) for kind in ("HC1", "HC3"))
    assert hc1.tvalues[1] > 3
    assert z == pytest.approx(np.sqrt(58 / 2 * np.log1p(hc3.tvalues[1] ** 2 / 58)), rel=0.02)
    assert norm.sf(z) > 0.05


def test_tests_use_least_significant_of_several_responses():
    x, *noise = np.random.default_rng(0).standard_normal((3, 100))
    responses, groups, nuisance = np.outer([1, 0.2], x) + noise, np.arange(100), np.ones((100, 1))
    strong, weak, both = (
        HeldOutTest(y, nuisance, groups, groups % 5).compute_z(x) for y in (*responses, responses)
    )
    assert strong > weak == pytest.approx(both)
    fit = sm.OLS(responses[1], sm.add_constant(x)).fit(cov_type="HC3")
    expected = student.sf(fit.tvalues[1], 98)
    assert compute_frozen_p_value(responses, nuisance, x, groups) == pytest.approx(expected, 1e-4)


def test_compute_p_value_is_never_zero():
    assert compute_p_value(100.0) > 0


@pytest.mark.parametrize(
    ("changes", "p_value", "expected"),
    [
        ({}, 0.01, "predicts"),
        ({}, 0.06, "no evidence"),
        ({}, np.nan, "not tested"),
        ({"r2": -2.73}, 0.01, "order only"),
        ({"r2_added": -0.01}, 0.01, "order only"),
        ({"r": -0.2, "r2": -1}, 0.01, "no evidence"),
        ({"auc": 0.7, "auc_pooled": 0.4, "r2_pooled": -1}, 0.01, "predicts"),
        ({"auc": 0.5, "auc_pooled": 0.8}, 0.01, "no evidence"),
        ({"r2_pooled": -3, "offset": 6}, 0.01, "order only"),
        ({"c_index": 0.7, "c_index_added": -0.01}, 0.01, "order only"),
        ({"c_index": 0.49, "c_index_added": 0.01}, 0.01, "no evidence"),
    ],
)
def test_decide_verdict_follows_p_value_and_accuracy(changes, p_value, expected):
    row = {"r": 0.5, "r2": 0.2, "r2_added": 0.2} | changes
    assert decide_verdict(row, p_value)["verdict"] == expected
