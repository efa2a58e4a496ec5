import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from neurodr.solvers import linalg, view
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.glm import fit_glm
from neurodr.solvers.lanczos import Lanczos
from neurodr.solvers.linalg import (
    FactoredGram,
    compute_adjusted_variance,
    compute_leading_eigenpairs,
)
from neurodr.solvers.ridge import PENALTIES, CrossValidatedRidge, KernelRidge
from neurodr.solvers.view import View

seeds = st.integers(0, 10_000)


def solve_primal(X, design, y, penalty):
    both = np.hstack([design, X])
    ridge = np.r_[np.zeros(design.shape[1]), np.full(X.shape[1], penalty)]
    return np.linalg.solve(both.T @ both + np.diag(ridge), both.T @ y)


@given(seeds, st.integers(2, 60), st.floats(0.01, 100), st.booleans())
def test_kernel_ridge_held_out_residuals_match_refits(seed, p, penalty, factored):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((24, p)), rng.standard_normal(24)
    design = np.column_stack([np.ones(24), rng.standard_normal(24)])
    groups, penalties = rng.integers(10, size=24), np.array([penalty, 1.0])
    kernel, out = KernelRidge(FactoredGram(X) if factored else X @ X.T, design), groups == groups[0]
    weights, left = (
        X.T @ kernel.compute_duals(y, penalties),
        kernel.build_held_out_solver(penalties, groups)(y),
    )
    for index, item in enumerate(penalties):
        np.testing.assert_allclose(
            weights[:, index], solve_primal(X, design, y, item)[2:], atol=1e-7
        )
        refit = solve_primal(X[~out], design[~out], y[~out], item)
        expected = y[out] - np.hstack([design, X])[out] @ refit
        np.testing.assert_allclose(left[out, index], expected, atol=1e-5)


@given(seeds, st.integers(1, 12), st.integers(0, 3))
def test_tall_view_matches_gram_matrix_in_ridge_and_eigenpairs(seed, p, copies):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((40, p)), rng.standard_normal(40)
    X = np.column_stack([X, np.ones(40), *[X[:, 0]] * copies])
    scans = View.fit(X, design=np.column_stack([np.ones(40), rng.standard_normal(40)]))
    assert isinstance(scans.build_gram_operator(), FactoredGram)
    grams = scans.build_gram_operator(), scans.compute_gram()
    tall, square = (CrossValidatedRidge(g, scans.design, np.arange(40) // 3).fit(y) for g in grams)
    np.testing.assert_allclose(tall.errors, square.errors, rtol=1e-6)
    np.testing.assert_allclose(tall.duals, square.duals, atol=1e-6)
    values, vectors = compute_leading_eigenpairs(grams[0], 30)
    np.testing.assert_allclose(vectors * values @ vectors.T, grams[1], atol=1e-8)


@pytest.fixture
def smooth_cohort():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 300)) / np.arange(1, 301) ** 0.5
    design = np.column_stack([np.ones(500), rng.standard_normal(500)])
    y = X @ rng.standard_normal(300) + 2 * rng.standard_normal(500)
    return X, design, y - y.mean(), np.arange(500) // 2


def test_cross_validated_ridge_by_products_matches_closed_form(smooth_cohort, monkeypatch):
    X, design, y, people = smooth_cohort
    scans = View.fit(X, design=design)
    exact = CrossValidatedRidge(scans.build_gram_operator(), design, people).fit(y)
    monkeypatch.setattr(view, "MAX_DENSE_SIZE", 100)
    assert not isinstance(scans.build_gram_operator(), np.ndarray | FactoredGram)
    large = CrossValidatedRidge(scans.build_gram_operator(), design, people).fit(y)
    assert large.converged
    assert large.best_index == exact.best_index
    np.testing.assert_allclose(large.duals, exact.duals, atol=0.01 * np.abs(exact.duals).max())
    out = assign_group_folds(people, 5, 0) == 0
    penalty = PENALTIES[large.best_index] * np.trace(scans.compute_gram()) / 500
    refit = solve_primal(X[~out], design[~out], y[~out], penalty)
    np.testing.assert_allclose(large.held_out[out], np.hstack([design, X])[out] @ refit, atol=0.02)


@pytest.mark.parametrize("max_dense_size", [10, 100])
def test_design_held_out_is_mean_of_other_subjects_at_site(max_dense_size, monkeypatch):
    monkeypatch.setattr("neurodr.solvers.ridge.MAX_DENSE_SIZE", max_dense_size)
    rng, sites, subjects = np.random.default_rng(0), np.arange(60) // 10, np.arange(60)
    X, y = rng.standard_normal((60, 80)), rng.standard_normal(60)
    fit = CrossValidatedRidge(X @ X.T, np.eye(6)[sites], subjects).fit(y)
    folds = assign_group_folds(subjects, 5, 0) if fit.by_folds else subjects
    expected = [y[(sites == sites[row]) & (folds != folds[row])].mean() for row in subjects]
    np.testing.assert_allclose(fit.design_held_out, expected, atol=1e-6)


def test_large_cohort_reports_errors_only_of_solved_penalties(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 5)) @ rng.standard_normal((5, 40)) + rng.normal(size=(300, 40))
    design, y, subjects = np.ones((300, 1)), rng.standard_normal(300), np.arange(300)
    scans = View.fit(X)
    monkeypatch.setattr("neurodr.solvers.ridge.MAX_DENSE_SIZE", 100)
    fit = CrossValidatedRidge(scans.build_gram_operator(), design, subjects).fit(y)
    folds = assign_group_folds(subjects, 5, 0)
    assert np.isfinite(fit.errors[fit.best_index - 1 :]).all()
    for index in np.flatnonzero(np.isfinite(fit.errors)):
        penalty, squares = PENALTIES[index] * np.trace(scans.compute_gram()) / 300, 0
        for out in folds == np.arange(5)[:, None]:
            refit = solve_primal(X[~out], design[~out], y[~out], penalty)
            squares += np.sum((y[out] - np.hstack([design, X])[out] @ refit) ** 2)
        assert fit.errors[index] == pytest.approx(squares / (y @ y), rel=0.01)


@pytest.mark.parametrize(("rank", "largest"), [(3, 2), (300, 2), (300, 300)])
def test_leading_eigenpairs_of_operator_match_dense_matrix(
    smooth_cohort, monkeypatch, rank, largest
):
    monkeypatch.setattr(linalg, "MAX_DENSE_SIZE", max(largest, 100))
    monkeypatch.setattr(view, "MAX_DENSE_SIZE", largest)
    monkeypatch.setattr(view, "_PASS_ROWS", 128)
    scans = View.fit(smooth_cohort[0][:, :rank])
    values, vectors = compute_leading_eigenpairs(scans.build_gram_operator(), 5)
    np.testing.assert_allclose(
        values, np.linalg.eigvalsh(scans.compute_gram())[::-1][:5], atol=1e-5
    )
    np.testing.assert_allclose(scans.compute_gram() @ vectors, vectors * values, atol=1e-3)


@given(seeds, st.integers(1, 30), st.floats(0.01, 100))
def test_lanczos_solves_match_dense_algebra(seed, rank, shift):
    factor = np.random.default_rng(seed).standard_normal((20, rank))
    matrix = factor @ factor.T
    lanczos = Lanczos(matrix.__matmul__, np.eye(20))
    for _ in range(22):
        lanczos.extend_basis()
    shifted = matrix + shift * np.eye(20)
    np.testing.assert_allclose(shifted @ lanczos.solve(shift), np.eye(20), atol=2e-3)


@pytest.mark.parametrize("binary", [False, True])
def test_fit_glm_matches_statsmodels(binary):
    rng = np.random.default_rng(0)
    design = sm.add_constant(rng.standard_normal((300, 3)) * [1, 1e4, 1e-4])
    offset, weights = rng.standard_normal(300), rng.uniform(0.2, 1, 300)
    y = (design[:, 1] + offset + rng.logistic(size=300) > 0) * 1.0
    family = sm.families.Binomial() if binary else sm.families.Gaussian()
    expected = sm.GLM(y, design, family, offset=offset, var_weights=weights).fit().params
    actual = fit_glm(design, y, binary, offset, weights=weights)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_fit_glm_returns_finite_coefficients_for_separated_classes():
    x = np.linspace(-1, 1, 20)
    assert 5 < fit_glm(x[:, None], (x > 0) * 1.0, binary=True)[0] < 100


@given(seeds)
def test_adjusted_variance_matches_qr_and_ignores_redundant_components(seed):
    scores = np.random.default_rng(seed).standard_normal((20, 3))
    expected = np.diag(np.linalg.qr(scores)[1]) ** 2 / 100
    padded = np.column_stack([np.zeros(20), scores[:, [0, 0, 1, 2]]])
    np.testing.assert_allclose(
        compute_adjusted_variance(padded, 100), [0, expected[0], 0, *expected[1:]]
    )


def test_ridge_returns_zero_weights_for_saturated_design():
    rng = np.random.default_rng(0)
    X, design, y = (rng.standard_normal((4, columns)) for columns in (9, 4, 1))
    np.testing.assert_allclose(
        KernelRidge(X @ X.T, design).compute_duals(y[:, 0], np.ones(1)), 0, atol=1e-12
    )
