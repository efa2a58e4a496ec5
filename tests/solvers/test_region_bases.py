"""The shared decomposition, the regional models and forward selection."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cross_decomposition import PLSRegression

from neurodr.solvers import linalg
from neurodr.solvers.regions import bases as region_scores
from neurodr.solvers.regions import models as regional_models
from neurodr.solvers.regions.bases import (
    compute_subject_weights,
    decompose_regions,
    orthonormalize_regions,
)
from neurodr.solvers.regions.models import (
    CandidateFits,
    ColumnStatistics,
    evaluate_region_pls,
    evaluate_region_ridge,
)
from neurodr.solvers.regions.refine import refine_fit
from neurodr.solvers.regions.refit import RegionProblem, Term
from neurodr.solvers.regions.selection import solve_greedy
from neurodr.solvers.view import View


def residualize_values(values, on):
    return values - on @ np.linalg.lstsq(on, values, rcond=None)[0]


@given(st.integers(0, 10**6), st.lists(st.integers(1, 60), min_size=2, max_size=4))
def test_basis_is_mean_then_residual_principal_components(seed, sizes):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = 5 + rng.standard_normal((30, len(labels))) + rng.standard_normal((30, 1))
    source = decompose_regions(View.fit(X), labels)
    bases = orthonormalize_regions(source, np.ones(30))
    for region, label in enumerate(source.labels):
        block = X[:, labels == label]
        nuisance = np.column_stack([np.ones(30), X.mean(axis=1), block.mean(axis=1)])
        vectors, values, _ = np.linalg.svd(residualize_values(block, nuisance), full_matrices=False)
        mean = residualize_values(nuisance[:, 2], nuisance[:, :2])
        rank = min(block.shape[1], 16)
        expected = np.column_stack([mean / np.linalg.norm(mean), vectors[:, : rank - 1]])
        actual = bases.columns[region, :rank].T
        np.testing.assert_allclose(np.abs(actual.T @ expected), np.eye(rank), atol=1e-6)
        np.testing.assert_allclose(bases.variances[region, 1:rank], values[: rank - 1] ** 2)
        assert not bases.columns[region, rank:].any()


def test_bases_are_orthonormal_and_ignore_unused_rows():
    rng = np.random.default_rng(0)
    groups, used = rng.integers(0, 40, 80), rng.random(80) < 0.8
    weights = compute_subject_weights(groups, used)
    assert weights.sum() == pytest.approx(len(set(groups[used])))
    X = rng.standard_normal((80, 12))
    X[used, :4] = 1
    bases = orthonormalize_regions(decompose_regions(View.fit(X), np.repeat([1, 2, 3], 4)), weights)
    assert not bases.columns[0].any()
    together = np.hstack([bases.fixed, bases.columns[1].T])
    np.testing.assert_allclose((together.T * weights) @ together, np.eye(6), atol=1e-10)


def test_decompose_regions_reads_large_region_in_chunks(monkeypatch):
    X = np.random.default_rng(0).standard_normal((200, 30_000), np.float32)
    view, labels = View.fit(X), np.ones(X.shape[1], int)
    whole = decompose_regions(view, labels, whole_brain=False)
    monkeypatch.setattr(region_scores, "_CHUNK_VALUES", 2**17)
    tracemalloc.start()
    chunked = decompose_regions(view, labels, whole_brain=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * X.nbytes
    np.testing.assert_allclose(chunked.project_region(view, 0), chunked.scores[0], atol=2e-3)
    np.testing.assert_allclose(*(np.square(item.scores).sum(1) for item in (chunked, whole)), 1e-4)


@pytest.mark.parametrize("shape", [(300, 400), (400, 300)])
def test_decompose_regions_matches_dense_without_gram_matrix(shape, monkeypatch):
    rng = np.random.default_rng(0)
    maps = rng.standard_normal((40, shape[1])) / np.arange(1, 41)[:, None]
    X = rng.standard_normal((shape[0], 40)) @ maps + 0.05 * rng.standard_normal(shape)
    view, labels = View.fit(X.astype(np.float32)), np.arange(shape[1]) > 0
    monkeypatch.setattr(region_scores, "_MAX_DIMENSIONS", 16)
    dense = decompose_regions(view, labels)
    monkeypatch.setattr(region_scores, "_CHUNK_VALUES", 2**15)
    for module in (region_scores, linalg):
        monkeypatch.setattr(module, "MAX_DENSE_SIZE", 100)
    by_products = decompose_regions(view, labels)
    np.testing.assert_allclose(np.abs(by_products.scores), np.abs(dense.scores), atol=5e-3)
    np.testing.assert_allclose(
        by_products.project_region(view, 0), by_products.scores[0], atol=2e-3
    )


def test_decompose_regions_omits_constant_whole_brain_mean():
    X = np.random.default_rng(0).uniform(1, 2, (20, 500)).astype(np.float32)
    labels = np.arange(500) % 3
    assert decompose_regions(View.fit(X), labels).fixed.shape[1] == 2
    X /= X.mean(axis=1, keepdims=True)
    assert decompose_regions(View.fit(X), labels).fixed.shape[1] == 1


@pytest.fixture
def one_region():
    """A region's voxels adjusted for its mean, an outcome, the basis and its statistics."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 8)) * np.arange(1, 9)
    bases = orthonormalize_regions(decompose_regions(View.fit(X), np.ones(8), False), np.ones(50))
    nuisance = np.column_stack([np.ones(50), X.mean(axis=1)])
    y = residualize_values(X[:, 7] - X[:, 5] + 5 * rng.standard_normal(50), nuisance)
    top, ones = bases.variances[0, 1], np.ones((1, 8))
    variances = bases.variances * (np.arange(8) > 0) / top
    statistics = ColumnStatistics(bases.columns @ y, variances, ones, ones)
    return residualize_values(X, nuisance) / top**0.5, y, bases.columns[0].T, statistics


def test_region_ridge_matches_voxel_ridge(one_region):
    X, y, basis, statistics = one_region
    hat = X @ np.linalg.solve(X.T @ X + 0.3 * np.eye(8), X.T)
    fits = evaluate_region_ridge(statistics)
    assert fits.df[0, 2, -1] == pytest.approx(1 + np.trace(hat))
    assert fits.gain[0, 2, -1] == pytest.approx(y @ y - np.sum((y - hat @ y) ** 2))
    features, ridge = fits.build_features(0, 2, 8)
    np.testing.assert_allclose(basis @ features @ (y @ basis / (1 + ridge)), hat @ y, atol=1e-9)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_region_pls_matches_sklearn_without_penalty(one_region, count, monkeypatch):
    monkeypatch.setattr(regional_models, "_PLS_PENALTY", 0.0)
    X, y, basis, statistics = one_region
    pls = PLSRegression(count, scale=False).fit(X, y)
    fits = evaluate_region_pls(statistics)
    fitted = basis @ fits.build_features(0, count - 1, 8)[0][:, 1]
    np.testing.assert_allclose(fitted, pls.predict(X), atol=1e-4)
    assert fits.gain[0, count - 1, -1] == pytest.approx(y @ y * pls.score(X, y))
    assert fits.df[0, count - 1, -1] > 1.5 + count


def test_refine_fit_matches_ridge_of_highest_marginal_likelihood():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 25))
    y = X @ (1 + 0.2 * rng.standard_normal(25)) + rng.standard_normal(120)
    bases = orthonormalize_regions(decompose_regions(View.fit(X), np.ones(25), False), np.ones(120))
    problem = RegionProblem(bases, y, np.zeros(120), False)
    fit = refine_fit(problem, problem.fit_terms([Term(0, np.eye(1), np.zeros(1), 1, 1)]))

    nuisance = np.column_stack([np.ones(120), X.mean(axis=1)])
    residuals, target = residualize_values(X, nuisance), residualize_values(y, nuisance)
    kernel = residuals @ residuals.T / np.sum(residuals**2)
    covariances = [np.eye(120) + kernel / penalty for penalty in np.logspace(-4, 2, 25)]
    best = min(
        covariances,
        key=lambda item: (
            118 * np.log(target @ np.linalg.solve(item, target)) + np.linalg.slogdet(item)[1]
        ),
    )
    np.testing.assert_allclose(y - fit.linear, np.linalg.solve(best, target), atol=1e-9)
    assert fit.terms[0].df == pytest.approx(1 + 120 - np.trace(np.linalg.inv(best)))
    assert 5 < fit.terms[0].df < 24


class TextbookProblem(RegionProblem):
    def compute_penalty(self, df, penalized_df, n_regions):
        return df * np.log(self.n_subjects)


def evaluate_all_columns(statistics):
    size = statistics.is_varying.sum(axis=1)[:, None, None]
    gain = np.square(statistics.products).sum(axis=1)[:, None, None]
    return CandidateFits(
        gain, size, size, lambda row, *_: (np.diag(statistics.is_varying[row]), np.zeros(3))
    )


def test_greedy_bic_matches_reference_on_birthwt(reference_data):
    directory = reference_data / "birthwt"
    data = pd.read_csv(directory / "design.csv").to_numpy()
    codes, names = pd.factorize(pd.read_csv(directory / "groups.csv")["group"])
    expected = dict(json.loads((directory / "expected.json").read_text())["forward_bic"])
    source = decompose_regions(View.fit(data[:, :-1]), codes + 1, whole_brain=False)
    bases = orthonormalize_regions(source, np.ones(len(data)))
    problem = TextbookProblem(bases, data[:, -1], np.zeros(len(data)), False, keep_suppressors=True)
    selection = solve_greedy(problem, evaluate_all_columns, max_regions=8)
    assert ["none", *names[selection.fit.regions]] == list(expected)
    np.testing.assert_allclose(selection.criteria[:-1], list(expected.values()), atol=1e-6)
    assert selection.criteria[-1] > selection.criteria[-2]
