"""Ranks, the robust deviation and false discovery rates, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from neurodr.solvers.order_statistics import adjust_fdr, compute_ranks, estimate_robust_std

SHAPES = [(1,), (2,), (57,), (4, 1), (3, 40), (2, 3, 9)]


@pytest.mark.parametrize("shape", [*SHAPES, (0,), (3, 0)])
@pytest.mark.parametrize("decimals", [0, 8])
def test_compute_ranks_matches_scipy_with_ties(shape, decimals):
    values = np.random.default_rng(0).standard_normal(shape).round(decimals)
    np.testing.assert_array_equal(compute_ranks(values), stats.rankdata(values, axis=-1))


def test_compute_ranks_propagates_nan_within_its_row():
    values = np.array([[3.0, np.nan, 1.0], [np.inf, 2.0, np.inf]])
    np.testing.assert_array_equal(compute_ranks(values), stats.rankdata(values, axis=-1))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("decimals", [1, 8])
def test_adjust_fdr_matches_scipy_with_ties(shape, decimals):
    p_values = (np.random.default_rng(0).random(shape) ** 3).round(decimals)
    expected = stats.false_discovery_control(p_values, axis=-1)
    np.testing.assert_allclose(adjust_fdr(p_values), expected, rtol=1e-14)


def test_adjust_fdr_rejects_nan():
    with pytest.raises(ValueError, match="between 0 and 1"):
        adjust_fdr(np.array([0.1, np.nan]))


@pytest.mark.parametrize("count", [1, 10, 11])
def test_estimate_robust_std_matches_scipy(count):
    values = np.random.default_rng(0).standard_cauchy(count)
    expected = stats.median_abs_deviation(values, scale="normal")
    assert estimate_robust_std(values) == pytest.approx(expected, rel=1e-14)
