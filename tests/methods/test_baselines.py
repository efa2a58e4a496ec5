import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from neurodr.errors import InputError
from neurodr.methods.estimators import PrincipalComponents, VoxelRidge
from neurodr.report.steps.base import render_step


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((90, 200)) / np.sqrt(np.arange(1, 201)) + 3
    return X, X[:, :3].sum(axis=1) + 0.5 * rng.standard_normal(90)


@pytest.mark.parametrize("estimator", [PrincipalComponents(2), VoxelRidge()])
def test_estimator_contract(estimator):
    check_estimator(estimator)


def test_pca_matches_scikit_learn_principal_component_regression(data):
    X, y = data
    actual = PrincipalComponents(5).fit(X[:60], y[:60])
    expected = make_pipeline(PCA(5, svd_solver="full"), LinearRegression()).fit(X[:60], y[:60])
    np.testing.assert_allclose(actual.components_, expected[0].components_, atol=1e-8)
    np.testing.assert_allclose(actual.predict(X[60:]), expected.predict(X[60:]))
    np.testing.assert_allclose(X @ actual.coef_ + actual.intercept_, actual.predict(X))


def test_ridge_matches_scikit_learn_leave_one_out_ridge(data):
    X, y = data
    actual = VoxelRidge().fit(X, y)
    penalties = actual.tables_["tuning"]["value"].to_numpy() * X.var(axis=0, ddof=1).sum()
    np.testing.assert_allclose(actual.coef_, RidgeCV(penalties).fit(X, y).coef_, atol=1e-8)


def test_predict_returns_labels_and_probabilities_for_classes(data):
    X, y = data
    diagnosis = np.where(y > np.median(y), "patient", "control")
    assert cross_val_score(VoxelRidge(), X, diagnosis, scoring="roc_auc").mean() > 0.8
    classes = np.array(["low", "mid", "high"])[np.digitize(y, np.quantile(y, [0.33, 0.67]))]
    fitted = VoxelRidge().fit(X[:60], classes[:60])
    np.testing.assert_allclose(fitted.predict_proba(X).sum(axis=1), 1)
    assert fitted.score(X[60:], classes[60:]) > 0.45


@pytest.mark.parametrize("missing", [np.nan, None])
@pytest.mark.parametrize("holder", [list, pd.Series])
def test_fit_raises_input_error_for_missing_class(data, holder, missing):
    with pytest.raises(InputError, match="NaN"):
        VoxelRidge().fit(data[0], holder(["patient", "control"] * 44 + [missing] * 2))


@pytest.mark.parametrize(("largest", "words"), [(90, "leave-one-subject-out"), (89, "five-fold")])
def test_ridge_step_names_the_inner_validation(data, monkeypatch, largest, words):
    monkeypatch.setattr("neurodr.solvers.view.MAX_GRAM_SIZE", largest)
    assert words in render_step(VoxelRidge().fit(*data).details_["steps"][0]).details
