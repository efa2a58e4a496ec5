"""The selection of site-specific slopes, against the F test of statsmodels."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.linear_model import OLS

from neurodr.inference.site_slopes import SELECTION_ALPHA, select_site_slopes


def draw_inputs(seed, site_count, site_size, slope_std=0.0):
    """Return the arguments of `select_site_slopes`, for one covariate."""
    rng, sites = np.random.default_rng(seed), np.repeat(np.arange(site_count), site_size)
    age, noise = rng.standard_normal((2, len(sites)))
    response = age * rng.normal(1, slope_std, site_count)[sites] + noise
    nuisance = np.column_stack([pd.get_dummies(sites).to_numpy(float), age])
    return age[:, None], sites, response, nuisance, np.arange(len(sites))


@pytest.mark.parametrize("site_count, site_size", [(2, 40), (12, 5)])
def test_slopes_are_selected_by_f_test(site_count, site_size):
    decisions = set()
    for seed in range(20):
        inputs = draw_inputs(seed, site_count, site_size, 0.2)
        age, _, response, nuisance, _ = inputs
        full = OLS(response, np.hstack([nuisance, nuisance[:, 1:-1] * age])).fit()
        reduced = OLS(response, nuisance).fit()
        cost = (site_count - 1) / reduced.df_resid
        is_selected = full.compare_f_test(reduced)[1] < SELECTION_ALPHA * (1 - 2 * cost)
        slopes = select_site_slopes(*inputs)
        assert slopes.shape[1] == (site_count - 1) * is_selected
        np.testing.assert_allclose(slopes.T @ nuisance, 0, atol=1e-9)
        decisions.add(is_selected)
    assert decisions == {False, True}


def test_repeated_scans_do_not_change_selection():
    for seed in range(10):
        inputs = draw_inputs(seed, 12, 5)
        repeated = (np.repeat(array, 4, axis=0) for array in inputs)
        assert select_site_slopes(*repeated).shape[1] == select_site_slopes(*inputs).shape[1]


def test_slopes_take_at_most_half_of_degrees_of_freedom():
    """Each covariate's slopes would take 19 of 73."""

    def count_terms(seed):
        _, sites, response, nuisance, groups = draw_inputs(seed, 20, 5)
        columns = np.random.default_rng([seed, 1]).standard_normal((100, 6))
        slopes = select_site_slopes(columns, sites, response, np.c_[nuisance, columns], groups)
        return slopes.shape[1]

    assert {count_terms(seed) for seed in range(30)} == {0, 19}


@pytest.mark.parametrize("site_size", [1, 2])
def test_slopes_never_take_last_degree_of_freedom(site_size):
    assert not select_site_slopes(*draw_inputs(0, 20, site_size, 5.0)).size
