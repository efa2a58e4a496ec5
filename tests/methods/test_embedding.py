"""What both embeddings promise."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial import ConvexHull
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

from neurodr import InputError, LocallyLinearEmbedding, SparseLLE
from neurodr.methods.lle_base import build_separation
from neurodr.methods.model import Outcome
from neurodr.solvers.view import View

LINE = np.ones(80, bool)
parametrize_estimators = pytest.mark.parametrize(
    "estimator_type", [LocallyLinearEmbedding, SparseLLE]
)


@pytest.fixture(scope="module")
def curve():
    """A bump that moves along a line of pixels, and its position."""
    rng = np.random.default_rng(0)
    position = rng.random(160)
    bumps = np.exp(-(((np.linspace(0, 1, 80) - position[:, None]) / 0.2) ** 2))
    return (bumps + 0.2 * rng.standard_normal(bumps.shape)).astype(np.float32), position


@parametrize_estimators
@pytest.mark.slow  # Its regressor and classifier are checked in the quick tests.
@pytest.mark.filterwarnings("ignore")
def test_estimator_passes_scikit_learn_checks(estimator_type):
    check_estimator(estimator_type())


@parametrize_estimators
@pytest.mark.parametrize("supervision", [0, 0.1, 1])
def test_predict_is_accurate_for_score_and_diagnosis(estimator_type, supervision, curve):
    X, position = curve
    for y in (position, position > 0.5):
        fitted = estimator_type(supervision=supervision).fit(X[:120], y[:120])
        assert fitted.score(X[120:], y[120:]) > 0.85
        assert (fitted.model_.fitted_to == (supervision > 0)).all()


@parametrize_estimators
def test_zero_supervision_matches_unsupervised_embedding(estimator_type, curve):
    X, position = curve
    unsupervised = estimator_type().fit(X).embedding_
    blind = estimator_type(supervision=0).fit(X, position).embedding_
    np.testing.assert_allclose(blind, unsupervised, atol=1e-5)
    assert not np.allclose(
        estimator_type(supervision=0.1).fit(X, position).embedding_, unsupervised, atol=0.01
    )


@parametrize_estimators
def test_held_out_auc_is_chance_for_shuffled_labels(estimator_type, curve):
    X, position = curve
    rng = np.random.default_rng(0)
    areas = []
    for _ in range(3):
        y = rng.permutation(position > 0.5)
        clean = roc_auc_score(y, estimator_type(supervision=1).fit(X, y).embedding_[:, 0])
        assert abs(clean - 0.5) > 0.49
        held_out = cross_val_predict(
            estimator_type(supervision=1), X, y, cv=3, method="predict_proba"
        )
        areas.append(roc_auc_score(y, held_out[:, 1]))
        assert np.mean((held_out[:, 1] - y) ** 2) < 0.3, "the predictor is overconfident"
    assert abs(np.mean(areas) - 0.5) < 0.07


@parametrize_estimators
def test_saved_model_matches_validation_predictions(estimator_type, curve):
    X, position = curve
    training = View.fit(X, np.arange(120))
    values = np.where(np.arange(120) % 7, position[:120], np.nan)
    outcomes = [Outcome.from_values("position", values, False)]
    prepared = estimator_type(mask=LINE).prepare(training, np.arange(120) // 2)
    model, held_out = (
        estimator_type().solve(prepared, outcomes).model,
        training.select_held_out(np.arange(120, 160)),
    )
    arrays = model.to_arrays()
    assert all(value.dtype != object for value in arrays.values())
    images = {key for key, value in arrays.items() if value.shape == training.shape}
    assert images == ({"training_scans"} if estimator_type is LocallyLinearEmbedding else set())
    saved = estimator_type.model_type.from_arrays(arrays)
    together = saved.predict(View.from_offsets(X[120:], training.offsets))
    alone = [saved.predict(View.from_offsets(scan[None], training.offsets))[0] for scan in X[120:]]
    np.testing.assert_allclose(alone, together, atol=1e-9)
    np.testing.assert_allclose(model.predict(held_out), together, atol=1e-4)
    shared = estimator_type().predict_held_out(prepared, [outcomes], held_out)
    np.testing.assert_allclose(shared[0], model.predict(held_out))


@parametrize_estimators
def test_transform_matches_embedding_for_training_scans(estimator_type, curve):
    fitted = estimator_type(mask=LINE).fit(*curve)
    np.testing.assert_allclose(fitted.transform(curve[0]), fitted.embedding_, atol=1e-5)


@parametrize_estimators
def test_fit_is_invariant_to_outcome_sign_and_units(estimator_type, curve):
    X, position = curve
    plain, moved = (
        estimator_type(supervision=0.1).fit(X, y) for y in (position, 5 - 30 * position)
    )
    np.testing.assert_allclose(moved.embedding_, plain.embedding_, atol=1e-8)
    np.testing.assert_allclose(moved.predict(X), 5 - 30 * plain.predict(X), atol=1e-6)


def test_separation_is_equal_between_classes_and_average_for_missing_label():
    labels = np.array([0, 0, 1, 2])
    classes = [Outcome.from_values("class", (labels == value) * 1.0, True) for value in range(3)]
    assert (
        build_separation(classes, np.arange(4), 1.0)(np.arange(4)) == (labels[:, None] != labels)
    ).all()
    partial = Outcome.from_values("diagnosis", np.array([0, 1, np.nan]), True)
    assert (build_separation([partial], np.arange(3), 1.0)(np.array([2])) == 0.5).all()


@parametrize_estimators
@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_neighbors": 2.5}, "n_neighbors"),
        ({"radius": -1}, "radius"),
        ({"reg": 0}, "reg"),
        ({"supervision": np.nan}, "supervision"),
    ],
)
def test_invalid_parameter_error_includes_name(estimator_type, setting, name, curve):
    with pytest.raises(InputError, match=name):
        estimator_type(**setting).fit(curve[0])


@parametrize_estimators
def test_predict_is_unchanged_after_overwriting_training_scans(estimator_type, curve):
    X, position = curve
    training = X[:120].copy()
    fitted = estimator_type().fit(training, position[:120])
    before = fitted.predict(X[120:])
    training[:] = 0
    np.testing.assert_array_equal(fitted.predict(X[120:]), before)


@parametrize_estimators
def test_fit_raises_input_error_above_max_scans(estimator_type):
    with pytest.raises(InputError, match="at most 10,000 scans, and there are 10,001"):
        estimator_type().fit(np.zeros((10_001, 2)))


@parametrize_estimators
def test_r2_is_close_to_ridge_on_regional_table(estimator_type):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((500, 6))
    X = factors @ (rng.random((6, 60)) < 0.3) + rng.standard_normal((500, 60))
    y = factors[:, 0] - factors[:, 3] + rng.standard_normal(500)
    actual, ridge = (
        value.fit(X[:250], y[:250]).score(X[250:], y[250:])
        for value in (estimator_type(), RidgeCV(np.logspace(0, 4, 9)))
    )
    assert actual > ridge - 0.04


@parametrize_estimators
def test_predict_is_accurate_with_mesh_adjacency(estimator_type):
    rng = np.random.default_rng(0)
    vertices = rng.standard_normal((1500, 3))
    vertices /= np.linalg.norm(vertices, axis=1, keepdims=True)
    faces = ConvexHull(vertices).simplices
    mesh = csr_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, axis=1).ravel())))
    y = rng.standard_normal(200)
    X = 0.4 * np.outer(y, vertices[:, 0] > 0.85) + rng.standard_normal((200, 1500))
    assert estimator_type(mask=mesh).fit(X[:120], y[:120]).score(X[120:], y[120:]) > 0.7


@parametrize_estimators
@pytest.mark.filterwarnings("ignore")
def test_predictions_are_bounded_with_few_observed_outcomes(estimator_type, curve):
    X, position = curve
    view, values = View.fit(X), np.where(np.arange(160) < 3, position, np.nan)
    fit = estimator_type().solve(
        estimator_type().prepare(view, np.arange(160)), [Outcome.from_values("y", values, False)]
    )
    assert np.abs(fit.model.predict(view)).max() < 10
