"""The outcome model of `spca`, alone and within the estimator."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize
from sklearn.metrics import r2_score

from neurodr import SmoothSparsePCA
from neurodr.methods.model import Outcome
from neurodr.methods.spca.model import BackgroundModel
from neurodr.methods.spca.predictor import OutcomeModelFitter
from neurodr.solvers.graph import Graph
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.spca.features import LocalMeans
from neurodr.solvers.spca.supervoxels import Supervoxels
from neurodr.solvers.stacking import compute_stacking_weights
from neurodr.solvers.view import Scans, View

MASK = np.ones((32, 32), bool)
GRAPH = Graph.from_grid(MASK)
RNG = np.random.default_rng(0)
X = 2 * gaussian_filter(RNG.standard_normal((500, 32, 32)), (0, 0.6, 0.6)).reshape(500, -1)
X += 0.5 * RNG.standard_normal((500, 1))
NOISE = RNG.standard_normal(500)
ONE_SIDED = np.minimum(X.mean(axis=1), 0) + 0.05 * NOISE
TRAIN, TEST = slice(150), slice(150, None)


def fit_spca(y=ONE_SIDED, **parameters):
    return SmoothSparsePCA(2, mask=MASK, **parameters).fit(X[TRAIN], y[TRAIN])


def fit_local_means(view):
    return LocalMeans.fit_transform(view, Supervoxels.fit(view, HeatKernel(GRAPH, MASK.size)))


def fit_outcome_model(view, eigenimages, y):
    fitter = OutcomeModelFitter(
        view, np.arange(len(y)), eigenimages, view.dot(eigenimages), fit_local_means(view)
    )
    return fitter.build_model([fitter.fit_predictor(Outcome.from_values("y", y, False))])


def test_outcome_model_predicts_from_informative_eigenimage():
    informative, uninformative = np.random.default_rng(1).normal(0, 1 / 32, (2, 1, MASK.size))
    y, view = X @ informative[0] + 0.3 * NOISE, View.fit(X, np.arange(150))
    held_out, scores = view.select_held_out(np.arange(150, 500)), []
    for eigenimages in informative, uninformative:
        predicted = fit_outcome_model(view, eigenimages, y[TRAIN]).predict(held_out)[:, 0]
        scores.append(r2_score(y[TEST], predicted + y[TRAIN].mean()))
    assert scores[0] > scores[1] + 0.25


def test_nonlinear_terms_fit_one_sided_effect_and_coef_is_mean_slope():
    model, alone = fit_spca(), fit_spca(background=False)
    assert model.score(X[TEST], ONE_SIDED[TEST]) > 0.85 > alone.score(X[TEST], ONE_SIDED[TEST])
    step = 1e-7 * X[0]
    change = np.mean(model.predict(X[TRAIN] + step) - model.predict(X[TRAIN]))
    assert change == pytest.approx(step @ model.coef_, rel=1e-3)
    parts = model.model_.predict_parts(View.from_offsets(X, model.mean_[None]))
    expected = alone.predict(X)
    np.testing.assert_allclose(parts["eigenimages"][:, 0] + ONE_SIDED[TRAIN].mean(), expected)


@pytest.mark.parametrize("parameters", [{"nonlinear": False}, {"background": False}], ids=str)
def test_coef_reproduces_predictions_of_linear_model(parameters):
    model = fit_spca(**parameters)
    np.testing.assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_, atol=1e-10)


def test_stored_model_has_no_scans_and_predicts_single_scan_as_in_batch():
    model = fit_spca()
    arrays = model.model_.to_arrays()
    assert arrays["curves"].any() and arrays["score_coefficients"].any()
    assert not any(150 in array.shape for array in arrays.values())
    expected, model.model_ = model.predict(X), BackgroundModel.from_arrays(arrays)
    np.testing.assert_allclose(model.predict(X[5:6]), expected[5:6], atol=1e-12)


@pytest.fixture(scope="module")
def adjusted_fit():
    """A view that is adjusted for a covariate, and a model of it."""
    design = np.column_stack([np.ones(150), X[TRAIN, :300].mean(axis=1)])
    view, y = View.fit(X[TRAIN], design=design), ONE_SIDED[TRAIN]
    return view, fit_outcome_model(view, np.kron(np.eye(2), np.ones(512)) / 512**0.5, y)


def test_predictions_are_orthogonal_to_covariates(adjusted_fit):
    view, model = adjusted_fit
    predicted = model.predict(view)[:, 0]
    assert predicted.std() > 0.05
    np.testing.assert_allclose(predicted @ view.design, 0, atol=1e-8)


def test_decompose_prediction_sums_to_prediction_and_matches_integrated_gradients(adjusted_fit):
    view, model = adjusted_fit
    contributions, baselines = model.decompose_prediction(view, 0)
    np.testing.assert_allclose(contributions.sum(axis=1) + baselines, model.predict(view)[:, 0])
    expected_scan, voxel = view.design[0] @ view.offsets, 700
    change = X[0] - expected_scan
    path = expected_scan + np.linspace(0, 1, 1001)[:, None] * change
    design, step = np.tile(view.design[0], (len(path), 1)), 1e-4 * (np.arange(MASK.size) == voxel)
    upper, lower = (
        model.predict(View.from_offsets(path + shift, view.offsets, design)) for shift in (step, 0)
    )
    expected = change[voxel] * np.mean(upper - lower) / 1e-4
    assert contributions[0, voxel] == pytest.approx(expected, rel=0.01)


def test_cached_local_means_do_not_depend_on_held_out_scans():
    perturbed = X.copy()
    perturbed[TEST] += 100
    views = [View.fit(Scans(matrix), np.arange(150)) for matrix in (X, perturbed)]
    (features, expected), (_, actual) = map(fit_local_means, views)
    np.testing.assert_array_equal(actual, expected)
    uncached = View.from_offsets(X[TRAIN], views[0].offsets)
    np.testing.assert_allclose(features.transform(uncached), expected, atol=1e-10)


def test_stacking_weights_match_constrained_optimizer():
    rng = np.random.default_rng(2)
    values = rng.standard_normal(80)
    predictions = values[:, None] * [0.7, 0.4, 0] + 0.5 * rng.standard_normal((80, 3))
    variance = np.mean((predictions - values[:, None]) ** 2, axis=0).min()
    expected = minimize(
        lambda w: (
            np.sum((predictions @ w - values) ** 2) / variance + 12 * np.sum((w - 1 / 3) ** 2)
        ),
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    ).x
    np.testing.assert_allclose(compute_stacking_weights(predictions, values), expected, atol=1e-5)


def test_noise_outcomes_get_small_predictions_when_terms_nearly_equal_scans():
    view, rng = View.fit(X, np.arange(32)), np.random.default_rng(3)
    eigenimages = np.eye(10)[np.arange(MASK.size) * 10 // MASK.size].T / 10
    fitter = OutcomeModelFitter(
        view, np.arange(32), eigenimages, view.dot(eigenimages), fit_local_means(view)
    )
    outcomes = [Outcome.from_values("y", y, False) for y in rng.standard_normal((100, 32))]
    model = fitter.build_model(list(map(fitter.fit_predictor, outcomes)))
    variances = model.predict(view.select_held_out(np.arange(150, 500))).var(axis=0)
    assert variances.mean() < 0.06 and variances.max() < 0.7
