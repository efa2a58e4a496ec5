import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cross_decomposition import PLSSVD
from sklearn.utils.estimator_checks import check_estimator

from neurodr import InputError, SparsePLS
from neurodr.methods.spls.battery import standardize_battery

MASK = np.ones((24, 24), bool)


def simulate_dissociation(seed=0, n_scans=200):
    rng = np.random.default_rng(seed)
    regions = np.zeros((2, *MASK.shape))
    regions[0, 2:8, 2:8] = regions[1, 14:20, 12:18] = 1
    factors = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], n_scans)
    X = rng.standard_normal((n_scans, MASK.size)) + 0.8 * factors @ regions.reshape(2, -1)
    Y = np.repeat(factors, 2, axis=1) + 0.5 * rng.standard_normal((n_scans, 4))
    return X, Y, regions.reshape(2, -1) > 0


def test_spls_without_penalty_matches_sklearn():
    X, Y, _ = simulate_dissociation()
    X *= np.random.default_rng(1).uniform(0.1, 10, X.shape[1])
    actual, expected = SparsePLS(3, sparsity=0).fit(X, Y), PLSSVD(3).fit(X, Y)
    np.testing.assert_allclose(
        np.abs(actual.y_loadings_ @ expected.y_weights_), np.eye(3), atol=1e-6
    )
    correlations = np.corrcoef(actual.transform(X).T, expected.transform(X).T).diagonal(3)
    np.testing.assert_allclose(np.abs(correlations), 1, atol=1e-8)


def test_second_mode_contrasts_scores_and_regions():
    X, Y, regions = simulate_dissociation()
    Y[np.random.default_rng(1).random(Y.shape) < 0.15] = np.nan
    model = SparsePLS(2, MASK).fit(X, Y)
    first, second = np.sign(model.y_loadings_)
    assert first.tolist() == [1, 1, 1, 1]
    assert (second * second[0]).tolist() == [1, 1, -1, -1]
    assert model.components_[1, regions[0]].mean() * second[0] > 0
    assert model.components_[1, regions[1]].mean() * second[0] < 0
    assert np.sum(model.components_[:, regions.any(axis=0)] ** 2) > 0.9 * 2


@given(st.integers(0, 1000), st.floats(1e-3, 1e3))
def test_loadings_are_orthonormal_and_independent_of_units(seed, unit):
    rng = np.random.default_rng(seed)
    X, Y = rng.standard_normal((30, 12)), rng.standard_normal((30, 3))
    model, rescaled = (
        SparsePLS(sparsity=0.3).fit(X, Y),
        SparsePLS(sparsity=0.3).fit(X * unit, Y / unit),
    )
    np.testing.assert_allclose(model.y_loadings_ @ model.y_loadings_.T, np.eye(3), atol=1e-8)
    np.testing.assert_allclose(rescaled.components_, model.components_, atol=1e-6)


def test_missing_score_is_imputed_from_correlated_score():
    rng = np.random.default_rng(0)
    complete = rng.standard_normal((500, 1)) + 0.3 * rng.standard_normal((500, 2))
    scores = complete.copy()
    scores[:50, 1] = np.nan
    assert np.corrcoef(standardize_battery(scores)[:50, 1], complete[:50, 1])[0, 1] > 0.85


def test_score_that_everyone_lacks_raises_input_error():
    X, Y, _ = simulate_dissociation(n_scans=20)
    Y[:, 0] = np.nan
    with pytest.raises(InputError, match="NaN"):
        SparsePLS().fit(X, Y)


@pytest.mark.filterwarnings("ignore")
def test_spls_passes_sklearn_checks():
    check_estimator(SparsePLS(), on_skip=None)


@pytest.mark.parametrize("weights", [(-2, 0), (1, 1)], ids=["duplicate", "total"])
def test_dependent_score_adds_no_mode(weights):
    X, Y, _ = simulate_dissociation()
    scores = np.column_stack([Y[:, 1:3], Y[:, 1:3] @ weights])
    assert SparsePLS(3).fit(X, scores).y_loadings_.shape == (2, 3)


def test_sparsity_list_raises_input_error():
    X, Y, _ = simulate_dissociation(n_scans=20)
    with pytest.raises(InputError, match="sparsity must be one number"):
        SparsePLS(sparsity=[0.2, 0.3]).fit(X, Y)
