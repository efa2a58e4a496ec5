import numpy as np
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from neurodr.solvers.robust_regression import fit_robust_regression


@given(st.integers(0, 10_000))
def test_robust_regression_matches_statsmodels_hc3(seed):
    rng = np.random.default_rng(seed)
    design = sm.add_constant(rng.uniform(size=(40, 3)) * [1, 1e5, 1e-5])
    y = design[:, 1] * rng.standard_normal(40)
    fit = sm.OLS(y, design).fit(cov_type="HC3", use_t=True)
    expected = np.column_stack([fit.params, fit.bse, fit.conf_int(), fit.pvalues])
    actual = fit_robust_regression(design, y, np.arange(40))
    np.testing.assert_allclose(actual[1:], expected[1:], rtol=1e-5)


def test_robust_regression_errors_equal_jackknife_over_groups():
    rng = np.random.default_rng(0)
    groups = rng.integers(30, size=80)
    design, y = sm.add_constant(rng.uniform(size=80)), rng.standard_normal(30)[groups]
    estimate = sm.OLS(y, design).fit().params
    deleted = [sm.OLS(y[groups != k], design[groups != k]).fit().params for k in set(groups)]
    expected = np.sqrt(np.sum((deleted - estimate) ** 2, axis=0))
    np.testing.assert_allclose(
        fit_robust_regression(design, y, groups)["std_error"], expected, 1e-6
    )


def test_robust_regression_row_is_empty_for_redundant_term():
    x, y = np.random.default_rng(0).standard_normal((2, 30))
    table = fit_robust_regression(np.column_stack([np.ones(30), 0 * x, x, 2 * x]), y, np.arange(30))
    assert table.isna().all(axis=1).tolist() == [False, True, False, True]


def test_robust_regression_p_value_is_never_zero():
    x = np.linspace(0, 1, 5000)
    y = x + 1e-4 * np.random.default_rng(0).standard_normal(5000)
    assert (fit_robust_regression(sm.add_constant(x), y, np.arange(5000))["p_value"] > 0).all()


def test_robust_regression_holds_level_for_rare_term_at_ceiling():
    """Plain HC3 rejects whenever all six subjects are controls, in 38% of these cohorts."""
    design = np.column_stack([np.ones(200), np.arange(200) < 6])
    outcomes = (np.random.default_rng(0).random((150, 200)) < 0.15) * 1.0
    p_values = [fit_robust_regression(design, y, np.arange(200))["p_value"][1] for y in outcomes]
    assert np.mean(np.array(p_values) < 0.05) < 0.05
