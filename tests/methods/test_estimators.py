"""The regressors and classifiers behave as scikit-learn's own do."""

import doctest

import numpy as np
import pandas as pd
import pytest
from numpydoc.validate import validate
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs, make_regression
from sklearn.ensemble import VotingRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import neurodr

REGRESSORS = [name for name in neurodr.__all__ if name.endswith("Regressor")]
CLASSIFIERS = [name for name in neurodr.__all__ if name.endswith("Classifier")]
# Layout, See Also and the extended summary are matters of taste.
OPTIONAL_IN_NUMPYDOC = {"GL01", "GL02", "GL03", "ES01", "SA01"}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", REGRESSORS + CLASSIFIERS)
def test_estimator_passes_sklearn_checks(name, monkeypatch):
    monkeypatch.setattr("neurodr.methods.regions.base.STABILITY_HALVES", 2)
    estimator = getattr(neurodr, name)()
    assert (is_regressor if name in REGRESSORS else is_classifier)(estimator)
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_integer_classes_in_sorted_order_are_stratified_and_calibrated(name):
    X, y = make_blobs(90, n_features=8, cluster_std=3, shuffle=False, random_state=0)
    estimator = getattr(neurodr, name)()
    assert cross_val_score(estimator, X, y, cv=3).min() > 0.8
    assert CalibratedClassifierCV(estimator, cv=2).fit(X, y).score(X, y) > 0.8


def test_regressors_vote_and_are_tuned():
    X, y = make_regression(80, n_features=4, random_state=0)
    voters = VotingRegressor([(name, getattr(neurodr, name)()) for name in REGRESSORS])
    assert voters.fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.7
    search = GridSearchCV(
        neurodr.GreedyRegionsRegressor([1, 2, 3, 4]), {"max_regions": [1, 4]}, cv=2
    )
    assert search.fit(X, y).best_params_ == {"max_regions": 4}


def test_regressor_treats_two_valued_target_as_continuous():
    X = np.random.default_rng(0).standard_normal((60, 4))
    fitted = neurodr.SmoothSparsePCARegressor(2).fit(X, pd.Series(5 * (X[:, 0] > 0), name="CDR"))
    assert len(np.unique(fitted.predict(X))) == 60
    assert list(fitted.details_["targets"]) == ["CDR"]


@pytest.mark.parametrize("name", neurodr.__all__)
def test_public_docstrings_are_valid_and_their_examples_run(name, checkout):
    errors = validate(f"neurodr.{name}")["errors"]
    assert [error for error in errors if error[0] not in OPTIONAL_IN_NUMPYDOC] == []
    public = getattr(neurodr, name)
    example = doctest.DocTestParser().get_doctest(public.__doc__, {name: public}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
