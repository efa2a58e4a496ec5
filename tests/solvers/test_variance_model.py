import numpy as np
import statsmodels.api as sm

from neurodr.solvers.variance_model import VariancePrior


def draw_squares(slopes, n_rows=600):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(n_rows), rng.uniform(0, 2, n_rows)])
    return design, rng.chisquare(1, (n_rows, len(slopes))) * np.exp(0.5 + design[:, 1:] * slopes)


def test_single_column_matches_gamma_regression():
    design, squares = draw_squares(np.array([1.2]))
    expected = (
        sm.GLM(squares[:, 0], design, sm.families.Gamma(sm.families.links.Log())).fit().params
    )
    actual = VariancePrior.fit(design, squares).fit_log_variances(squares)[:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_shared_slope_is_pooled_over_columns():
    design, squares = draw_squares(np.full(300, 0.8))
    slopes = VariancePrior.fit(design, squares).fit_log_variances(squares)[1]
    np.testing.assert_allclose(slopes, 0.8, atol=0.05)


def test_different_slopes_are_recovered():
    expected = np.linspace(-0.6, 0.6, 300)
    design, squares = draw_squares(expected)
    slopes = VariancePrior.fit(design, squares).fit_log_variances(squares)[1]
    assert np.sqrt(np.mean((slopes - expected) ** 2)) < 0.12
