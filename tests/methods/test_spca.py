import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from neurodr import InputError, SmoothSparsePCA
from neurodr.methods.model import Outcome
from neurodr.solvers.view import View

MASK = np.ones((12, 10, 8), bool)
COORDINATES = np.argwhere(MASK)
FOCUS, OTHER, NETWORK = (
    np.linalg.norm(COORDINATES - centre, axis=1) < radius
    for centre, radius in [((3, 3, 3), 2.3), ((9, 2, 5), 2.3), ((8, 7, 3), 3)]
)
MODES = [{}, {"supervision": 0.1}, {"nonnegative": True}, {"signed": True, "supervision": 0}]


def simulate_cohort(n=100, seed=0):
    """Two foci under a stronger network and a whole-brain factor; each drives an outcome."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, 4))
    maps = np.array([-0.7 * FOCUS, 0.7 * OTHER, 1.5 * NETWORK, np.full(MASK.size, 0.5)])
    X = factors @ maps + rng.standard_normal((n, MASK.size))
    return X, factors[:, :2] + 0.4 * rng.standard_normal((n, 2))


X, Y = simulate_cohort()
NEW_X, NEW_Y = simulate_cohort(300, seed=1)


def fit_spca(X=X, y=Y[:, 0], n_components=4, **parameters):
    return SmoothSparsePCA(n_components, mask=MASK, **parameters).fit(X, y)


def compute_dice(values, truth):
    return 2 * np.sum((values != 0) & truth) / (np.count_nonzero(values) + truth.sum())


@pytest.mark.slow  # Its regressor and classifier are checked in the quick tests.
@parametrize_with_checks([SmoothSparsePCA(2)])
def test_spca_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_components_match_pca_when_sparsity_is_zero():
    model, pca = fit_spca(y=None, n_components=4, sparsity=0), PCA(4, svd_solver="full").fit(X)
    np.testing.assert_allclose(model.components_, pca.components_, atol=1e-8)
    np.testing.assert_allclose(model.explained_variance_ratio_, pca.explained_variance_ratio_)


def test_components_match_zou_loadings_on_pitprops(reference_data):
    directory = reference_data / "pitprops"
    gram = pd.read_csv(directory / "correlation.csv", index_col=0).to_numpy()
    loadings = pd.read_csv(directory / "loadings_R_converged.csv", index_col=0).to_numpy().T
    expected = json.loads((directory / "expected.json").read_text())
    values, vectors = (item[..., ::-1] for item in np.linalg.eigh(gram))
    half = np.sqrt(values / 2)[:, None] * vectors.T
    peaks = np.abs(gram @ vectors[:, :6]).max(axis=0)
    model = SmoothSparsePCA(
        6,
        sparsity=np.array(expected["lambda1"]) / 2 / peaks,
        ridge=1e-6 / values[0],
        max_fraction=1,
        rotate=False,
        tol=1e-13,
        max_iter=20_000,
    ).fit(np.vstack([half, -half]))
    actual = model.components_[np.abs(loadings @ model.components_.T).argmax(axis=1)]
    actual *= np.sign(np.sum(actual * loadings, axis=1))[:, None]
    np.testing.assert_allclose(actual, loadings, atol=1e-3)
    assert np.count_nonzero(actual, axis=1).tolist() == [7, 4, 4, 1, 1, 1]
    assert model.explained_variance_ratio_[0] == pytest.approx(0.280, abs=1e-3)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"smoothing": "quadratic"},
        {"smoothing": "none"},
        {"nonnegative": True},
        {"sparsity": 0.35},
    ],
    ids=str,
)
def test_outcome_maps_recover_their_foci(parameters):
    model = fit_spca(y=Y, **parameters)
    assert compute_dice(model.components_[4], FOCUS) > 0.75
    assert compute_dice(model.components_[5], OTHER) > 0.75
    assert model.score(NEW_X, NEW_Y) > 0.72
    assert model.model_.fitted_to.tolist() == [[False] * 2] * 4 + [[True, False], [False, True]]
    assert model.model_.coefficients[0, 5] == model.model_.coefficients[1, 4] == 0
    assert (model.components_ != 0).mean(axis=1).max() <= 0.25
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert model.components_.min() >= 0 or not model.nonnegative


def test_components_and_predictors_are_independent_of_other_outcomes():
    both, unsupervised = fit_spca(y=Y), fit_spca(y=None)
    np.testing.assert_array_equal(both.components_[:4], unsupervised.components_)
    np.testing.assert_array_equal(fit_spca(supervision=0).components_, unsupervised.components_)
    np.testing.assert_allclose(both.coef_[1], fit_spca(y=Y[:, 1]).coef_, atol=1e-12)


@pytest.mark.parametrize("supervision", [None, 0.1])
def test_predict_proba_is_calibrated(supervision):
    model = fit_spca(y=np.where(Y[:, 0] > 0.3, "ill", "well"), supervision=supervision)
    probabilities, ill = model.predict_proba(NEW_X)[:, 0], NEW_Y[:, 0] > 0.3
    assert roc_auc_score(ill, probabilities) > 0.88
    assert np.polyfit(probabilities, ill, 1)[0] == pytest.approx(1, abs=0.2)


def test_joint_fit_recovers_focus():
    joint = fit_spca(n_components=3, supervision=0.1)
    assert max(compute_dice(item, FOCUS) for item in joint.components_) > 0.7
    assert joint.model_.fitted_to.all()
    unsupervised = fit_spca(n_components=2, supervision=0)
    assert joint.score(NEW_X, NEW_Y[:, 0]) > 0.65 > unsupervised.score(NEW_X, NEW_Y[:, 0])


@pytest.mark.parametrize("supervision", [None, 0.5])
def test_predictions_have_low_variance_for_noise_outcomes(supervision):
    noise = np.random.default_rng(2).standard_normal((4, len(X)))
    assert (
        np.mean([fit_spca(y=y, supervision=supervision).predict(NEW_X).var() for y in noise]) < 0.1
    )


def test_predictions_have_low_variance_for_noise_in_small_cohort():
    noise = np.random.default_rng(5).standard_normal((8, 32))
    stds = [fit_spca(X[:32], y, n_components=10).predict(NEW_X).var() for y in noise]
    assert np.mean(stds) < 0.1


@pytest.mark.parametrize("parameters", MODES, ids=str)
def test_fit_is_invariant_to_units_and_sign(parameters):
    plain, changed = fit_spca(**parameters), fit_spca(1000 * X + 50, 3 - 7 * Y[:, 0], **parameters)
    expected = plain.components_.copy()
    expected[4:] *= 1 if plain.nonnegative else -1  # Positive goes with a higher outcome.
    np.testing.assert_allclose(changed.components_, expected, atol=1e-7)
    expected = 3 - 7 * plain.predict(NEW_X)
    np.testing.assert_allclose(changed.predict(1000 * NEW_X + 50), expected, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_fit_in_float32_matches_float64(scale):
    single = fit_spca((scale * X).astype(np.float32))
    assert single.components_.dtype == np.float32
    np.testing.assert_array_equal(single.components_ != 0, fit_spca().components_ != 0)
    np.testing.assert_allclose(single.predict(scale * NEW_X), fit_spca().predict(NEW_X), atol=1e-4)


def test_voxel_fraction_sets_all_support_sizes():
    fractions = (fit_spca(voxel_fraction=0.1).components_ != 0).mean(axis=1)
    np.testing.assert_allclose(fractions, 0.1, atol=0.01)


@pytest.mark.parametrize("parameters", MODES, ids=str)
def test_predict_held_out_matches_separate_fits(parameters):
    method, view = SmoothSparsePCA(4, mask=MASK, **parameters), View.fit(X, np.arange(80))
    prepared, held_out = (
        method.prepare(view, np.arange(80)),
        view.select_held_out(np.arange(80, 100)),
    )
    incomplete = np.where(np.arange(80) % 7, Y[:80, 0], np.nan)
    relabellings = [
        [
            Outcome.from_values("a", incomplete[order], False),
            Outcome.from_values("b", (Y[order, 1] > 0) * 1.0, True),
        ]
        for order in (np.arange(80), np.arange(80)[::-1])
    ]
    separate = [method.solve(prepared, item).model.predict(held_out) for item in relabellings]
    together = method.predict_held_out(prepared, relabellings, held_out)
    np.testing.assert_allclose(together, separate, atol=1e-9)
    assert np.corrcoef(together[0, :, 0], Y[80:, 0])[0, 1] > 0.7


def simulate_diffuse_effect(n, seed):
    """Every voxel carries a little of the score, and some are far noisier than others."""
    rng, anatomy = np.random.default_rng(seed), np.random.default_rng(99)
    score, stds = rng.standard_normal(n), anatomy.lognormal(0, 0.5, MASK.size)
    scans = np.outer(score, 0.06 * stds * anatomy.choice([-1, 1], MASK.size))
    return scans + stds * rng.standard_normal((n, MASK.size)), score


def test_background_predicts_diffuse_effect_as_well_as_ridge():
    training, new = simulate_diffuse_effect(200, 0), simulate_diffuse_effect(1000, 1)
    model, ridge = fit_spca(*training), RidgeCV(np.logspace(0, 5, 20)).fit(*training)
    assert model.details_["targets"]["y0"]["kind"] == "pattern"
    assert model.maps_["logp"].max() < -np.log10(0.05)
    assert np.count_nonzero(model.components_[-1]) == MASK.size // 4
    assert model.score(*new) > ridge.score(*new) - 0.01


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_pattern_is_invariant_to_extreme_units_in_float32(scale):
    scans, score = simulate_diffuse_effect(200, 0)
    unscaled, scaled = (
        fit_spca(np.float32(item * scans), score).components_[-1] for item in (1, scale)
    )
    np.testing.assert_allclose(scaled, unscaled, atol=1e-4)


@pytest.mark.parametrize("parameters", MODES, ids=str)
def test_fit_raises_input_error_for_constant_scans(parameters):
    with pytest.raises(InputError, match="zero variance"):
        fit_spca(np.zeros_like(X), **parameters)


def test_predictions_have_low_variance_for_noise_with_repeated_scans():
    rows = np.repeat(np.arange(50), 3)
    for noise in np.random.default_rng(3).standard_normal((3, 50)):
        model = SmoothSparsePCA(2, mask=MASK).fit(X[rows], noise[rows], groups=rows)
        assert model.predict(NEW_X).var() < 0.15
        assert model.details_["targets"]["y0"]["kind"] == "pattern"


def test_predictions_have_low_variance_for_noise_with_small_sites():
    design = np.column_stack([np.ones(100), np.eye(25)[np.arange(100) // 4, 1:]])
    method, view = SmoothSparsePCA(2, mask=MASK), View.fit(X, design=design)
    prepared = method.prepare(view, np.arange(100))
    for noise in np.random.default_rng(4).standard_normal((3, 100)):
        model = method.solve(prepared, [Outcome.from_values("y", noise, False)]).model
        assert model.predict(view).var() < 0.3


def test_notes_name_empty_components():
    model = fit_spca(sparsity=0.95, smoothness=3)
    assert not model.components_[:4].any()
    assert "no voxel in c1, c2, c3, c4" in model.notes_[0]
    assert "component of y0 is empty" in fit_spca(y=np.full(len(X), 3.0)).notes_[0]


@pytest.mark.parametrize("parameters", MODES, ids=str)
def test_fit_reduces_component_count_for_few_scans(parameters):
    model = fit_spca(X[:5], Y[:5, 0], n_components=10, **parameters)
    assert "only 4 dimensions" in model.notes_[0]
    assert np.isfinite(model.predict(NEW_X)).all()


def test_components_exclude_constant_voxels():
    lesions = (X > 2.5) * (COORDINATES[:, 0] < 11).astype(np.float32)
    model = fit_spca(lesions, lesions[:, NETWORK].sum(axis=1))
    assert not model.components_[:, COORDINATES[:, 0] == 11].any()
    assert model.score(lesions, lesions[:, NETWORK].sum(axis=1)) > 0.9


def test_fit_warns_and_records_nonconvergence():
    with pytest.warns(ConvergenceWarning):
        details = fit_spca(max_iter=1).details_
    assert (details["iterations"], details["converged"]) == (1, False)
    assert json.loads(json.dumps(details)) == details


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 0}, "n_components must be"),
        ({"sparsity": 1.0}, "sparsity must be"),
        ({"sparsity": np.nan}, "sparsity must be"),
        ({"smoothness": -1}, "smoothness must be"),
        ({"smoothing": "tv"}, "one of fused"),
        ({"voxel_fraction": 0}, "voxel_fraction must be"),
        ({"supervision": -1}, "supervision must be"),
        ({"sparsity": 0.1, "voxel_fraction": 0.1}, "give one"),
        ({"smoothing": "none", "smoothness": 0.1}, "no effect"),
        ({"signed": True, "nonnegative": True}, "contradict"),
        ({"X": X[:, 1:]}, "mask has 960 voxels, but X has 959"),
        ({"X": np.ones_like(X)}, "zero variance"),
    ],
)
def test_fit_raises_input_error_for_invalid_parameter(parameters, message):
    with pytest.raises(InputError, match=message):
        fit_spca(**parameters)


def test_pipeline_with_nifti_masker_matches_array_fit(tmp_path):
    from nilearn.maskers import NiftiMasker

    affine = np.diag([2.0, 2, 2, 1])
    nib.save(nib.Nifti1Image(MASK.astype(np.uint8), affine), path := tmp_path / "mask.nii.gz")
    images = nib.Nifti1Image(X.T.reshape(*MASK.shape, -1), affine)
    pipeline = make_pipeline(
        NiftiMasker(path, standardize=None), SmoothSparsePCA(4, mask=path)
    ).fit(images, Y[:, 0])
    np.testing.assert_allclose(pipeline.predict(images), fit_spca().predict(X), atol=1e-3)
