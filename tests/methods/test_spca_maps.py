"""The outcome maps of `spca`: foci, patterns and lesions, and their p-values."""

from itertools import product

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space, orth
from scipy.ndimage import gaussian_filter
from scipy.stats import multivariate_normal

from neurodr import SmoothSparsePCA
from neurodr.report.steps.base import render_step
from neurodr.solvers import linalg, view
from neurodr.solvers.graph import Graph
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.spca import supervoxels
from neurodr.solvers.spca.foci import FocusTest, MarginalTest
from neurodr.solvers.spca.lesions import (
    MAX_SPHERES,
    SLOT_PROBABILITY,
    maximize_expected_dice,
    run_gibbs_sampler,
)
from neurodr.solvers.spca.mixed_model import VARIANCE_RATIOS, MixedModel
from neurodr.solvers.spca.pattern import fit_pattern
from neurodr.solvers.spca.subjects import SubjectMeans
from neurodr.solvers.spca.tissue import compute_outline
from neurodr.solvers.view import View
from neurodr.spaces.coordinates import compute_coordinates
from neurodr.spaces.stacked import StackedSpace
from neurodr.spaces.volume import VolumeSpace

MASK = np.ones((32, 32), bool)
PIXELS = np.argwhere(MASK)
FOCUS = np.linalg.norm(PIXELS - (10, 20), axis=1) < 3.5
QUADRANT = (PIXELS < 16).all(axis=1)
SIGNIFICANT_LOGP = -np.log10(0.05)


def simulate_tissue(n, seed=0, effect=0.0):
    rng = np.random.default_rng(seed)
    noise = 2 * gaussian_filter(rng.standard_normal((n, *MASK.shape)), (0, 0.6, 0.6))
    score = rng.standard_normal(n)
    X = noise.reshape(n, -1) + 0.5 * rng.standard_normal((n, 1)) - effect * np.outer(score, FOCUS)
    return X, score


def simulate_lesions(n, seed=0):
    rng = np.random.default_rng(seed)
    distances = np.linalg.norm(PIXELS - rng.uniform(0, 32, (n, 1, 2)), axis=2)
    return (distances < rng.lognormal(1.4, 0.4, (n, 1))).astype(float)


def build_subject_means(X, design=None):
    scans = View.fit(X, design=design)
    graph = Graph.from_grid(MASK) if X.shape[1] == MASK.size else Graph.create_empty()
    pooled = supervoxels.Supervoxels.fit(scans, HeatKernel(graph, X.shape[1]))
    return SubjectMeans(scans, np.arange(len(X)), pooled)


def build_space(focal):
    mask, affine = MASK[..., None], np.diag([2.0, 2, 2, 1])
    return VolumeSpace(mask, affine, mask.shape, affine, focal=focal)


def fit_model(X, y, groups=None, mask=MASK, **parameters):
    return SmoothSparsePCA(2, mask=mask, **parameters).fit(np.float32(X), y, groups)


def get_details(model):
    return model.details_["targets"]["y0"]


def render_methods(model):
    texts = map(render_step, model.details_["steps"])
    return " ".join(f"{text.summary} {text.details}" for text in texts)


def compute_dice(values, truth=FOCUS):
    return 2 * np.sum((values != 0) & truth) / (np.count_nonzero(values) + truth.sum())


def test_focus_z_matches_generalized_least_squares():
    rng = np.random.default_rng(0)
    X, design = rng.standard_normal((50, 30)), np.c_[np.ones(50), rng.standard_normal(50)]
    y = X @ rng.normal(0, 0.2, 30) + 3 * design[:, 1] + rng.standard_normal(50)
    X /= np.linalg.norm(X - design @ np.linalg.lstsq(design, X, rcond=None)[0], axis=0)
    test = FocusTest(build_subject_means(X, design), y)
    contrasts = null_space(design.T).T
    F, y = contrasts @ X, contrasts @ test.outcome

    def compute_covariance(ratio):
        sigma = np.eye(48) + ratio * 48 / 30 * F @ F.T
        return sigma * (y @ np.linalg.solve(sigma, y)) / 48

    covariances = [compute_covariance(test.whitening.variance_ratio * k) for k in (0.5, 1, 2)]
    assert np.argmax([multivariate_normal(cov=sigma).logpdf(y) for sigma in covariances]) == 1
    solved = np.linalg.solve(covariances[1], F)
    expected = y @ solved / np.sqrt(np.sum(F * solved, axis=0))
    np.testing.assert_allclose(test.z_map.z, expected, atol=1e-6)


def test_focus_p_values_are_unchanged_when_threads_share_test(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((50, 30)), rng.standard_normal(50)
    subjects = build_subject_means(X, np.ones((50, 1)))
    expected = FocusTest(subjects, y).compute_p_values()
    test = FocusTest(subjects, y)

    def draw_after_other_thread(batch_index, flips_signs):
        monkeypatch.undo()
        next(test._iterate_null_maxima(flips_signs))  # Another thread finishes this batch first.
        return test._draw_weights(batch_index, flips_signs)

    monkeypatch.setattr(test, "_draw_weights", draw_after_other_thread)
    np.testing.assert_array_equal(test.compute_p_values(), expected)


@pytest.mark.parametrize("is_squared", [False, True])
@given(seed=st.integers(0, 10**6), feature_count=st.integers(1, 30), index=st.integers(0, 30))
def test_mixed_model_norms_match_dense_inverse(is_squared, seed, feature_count, index):
    rng = np.random.default_rng(seed)
    design, F, columns = (rng.standard_normal((15, count)) for count in (2, feature_count, 4))
    contrasts = null_space(design.T).T
    kernel, adjusted = contrasts @ F @ F.T @ contrasts.T, contrasts @ columns
    kernel *= VARIANCE_RATIOS[index] * 13 / kernel.trace()
    sigma = np.eye(13) + (kernel @ kernel if is_squared else kernel)
    expected = np.sum(adjusted * np.linalg.solve(sigma, adjusted), axis=0)
    model = MixedModel(F, orth(design))
    model = model.square_kernel(VARIANCE_RATIOS[index]) if is_squared else model
    actual = model.compute_squared_norms(np.c_[columns, design[:, 0]])[index]
    np.testing.assert_allclose(actual, [*expected, 0], rtol=1e-3 if is_squared else 1e-6)


@pytest.mark.parametrize("X", [simulate_tissue(80)[0], simulate_lesions(80)])
def test_focus_test_controls_false_positives_under_background(X):
    rng, subjects = np.random.default_rng(1), build_subject_means(X.astype(np.float32))
    mixtures = rng.standard_normal((80, MASK.size)) @ (X - X.mean(axis=0)).T
    outcomes = 2 * mixtures / mixtures.std() + rng.exponential(size=mixtures.shape)
    outcomes[::2] = np.exp(outcomes[::2] / 2)
    assert sum(FocusTest(subjects, y).compute_threshold() is not None for y in outcomes) <= 6


def test_early_stopping_agrees_with_full_p_values():
    X, y = simulate_tissue(60, effect=0.6)
    X = X.astype(np.float32)
    subjects, noise = build_subject_means(X), np.random.default_rng(1).standard_normal((10, 60))
    tests = [FocusTest(subjects, y + 1.2 * row) for row in noise]
    expected = [test.compute_p_values().min() <= 0.05 for test in tests]
    assert 0 < sum(expected) < 10
    assert [test.compute_threshold() is not None for test in tests] == expected


def test_sequential_p_values_keep_decisions_of_all_draws(monkeypatch):
    X, y = simulate_tissue(60, effect=0.6)
    subjects, noise = build_subject_means(X), np.random.default_rng(1).standard_normal((6, 60))
    tests = [FocusTest(subjects, y + 1.2 * row) for row in noise]
    actual = np.array([test.compute_p_values() for test in tests])
    monkeypatch.setattr("neurodr.solvers.spca.foci._MAX_EXCEEDANCES", np.inf)
    expected = np.array([test.compute_p_values() for test in tests])
    assert (actual != expected).any() and (expected <= 0.05).any()
    np.testing.assert_array_equal(actual <= 0.05, expected <= 0.05)
    np.testing.assert_allclose(actual, expected, rtol=0.3)


@pytest.mark.parametrize("case", ["skewed lesions", "repeated scans", "unequal variances"])
def test_marginal_test_controls_false_positives(case):
    rng, groups, X = np.random.default_rng(2), np.arange(90), simulate_tissue(90)[0]
    outcomes = rng.standard_normal((100, 90))
    if case == "skewed lesions":
        X, outcomes = simulate_lesions(90), np.exp(outcomes)
    elif case == "repeated scans":
        groups //= 3
        X, outcomes = X[groups] + 0.3 * X[::-1], outcomes[:, groups]
    else:
        stds = np.where(groups < 20, 3, 1)
        X, outcomes = X * stds[:, None], outcomes * stds
    scans = build_subject_means(X.astype(np.float32))
    thresholds = [MarginalTest(scans, y, groups).compute_threshold() for y in outcomes]
    assert sum(threshold is not None for threshold in thresholds) <= 10


def test_subject_means_match_when_averaged_from_smoothed_scans():
    scans, groups = build_subject_means(simulate_tissue(30)[0]), np.arange(30) % 11
    expected, actual = (
        SubjectMeans(scans.view, groups, scans.supervoxels, *shared)
        for shared in ((), (scans.scans, scans.smoothed))
    )
    np.testing.assert_allclose(actual.scans, expected.scans, atol=1e-6)
    np.testing.assert_allclose(actual.smoothed, expected.smoothed, atol=1e-6)


def test_focus_is_outlined_signed_and_significant():
    model = fit_model(*simulate_tissue(150, effect=0.45))
    assert get_details(model)["kind"] == "foci"
    assert compute_dice(model.components_[-1]) > 0.85 and model.components_[-1].max() <= 0
    significant = model.maps_["logp"][0] >= SIGNIFICANT_LOGP
    assert FOCUS[significant].mean() > 0.9 and model.maps_["z"][0, significant].max() < 0
    assert "inclusion" not in model.maps_
    for phrase in "mixed model", "999 sign flips", "half of their mean":
        assert phrase in render_methods(model)


def test_outline_ignores_isolated_seed_and_keeps_weak_peak():
    effects, heat = np.where(FOCUS, 8.0, 0.1), HeatKernel(Graph.from_grid(MASK), MASK.size)
    both = FOCUS | (np.arange(MASK.size) == 0)
    assert np.array_equal(compute_outline(effects, FOCUS * 1.0, both * 1.0, heat), FOCUS)
    assert np.array_equal(compute_outline(effects, both * 1.0, both * 1.0, heat), both)


def test_outline_includes_foci_of_opposite_signs_and_unequal_strengths():
    X, y = simulate_tissue(300, effect=1.0)
    second = np.linalg.norm(PIXELS - (24, 8), axis=1) < 3.5
    values = fit_model(X + 0.35 * np.outer(y, second), y).components_[-1]
    assert np.mean(values[FOCUS] < 0) > 0.9 and np.mean(values[second] > 0) > 0.9
    assert np.count_nonzero(values[~FOCUS & ~second]) < 8


def test_map_is_compact_for_region_that_dominates_variance():
    X, y = simulate_tissue(100)
    region = (PIXELS[:, 0] < 8) & (PIXELS[:, 1] < 20)
    assert compute_dice(fit_model(X + 2 * np.outer(y, region), y).components_[-1], region) > 0.95


def test_pattern_follows_outcome_rather_than_leading_component():
    rng = np.random.default_rng(0)
    fields = gaussian_filter(rng.standard_normal((150, *MASK.shape)), (0, 2, 2), mode="wrap")
    gradient = 0.5 + PIXELS[:, 0] / 32
    X = 7 * fields.reshape(150, -1) + np.outer(rng.standard_normal(150), gradient)
    scans, overlaps = build_subject_means(X), []
    for truth in QUADRANT, QUADRANT[::-1]:  # The leading component peaks in the second only.
        y = X[:, truth].mean(axis=1) + 0.5 * rng.standard_normal(150)
        maps = fit_pattern(scans, y).values, np.corrcoef(y, scans.smoothed.T)[0, 1:]
        overlaps.append([compute_dice(row > np.quantile(row, 0.75), truth) for row in maps])
    pattern_dice, correlation_dice = np.min(overlaps, axis=0)
    assert pattern_dice > 0.7 and correlation_dice < 0.6


def test_pattern_prefers_larger_change_at_equal_correlation():
    X, y = simulate_tissue(150)
    X += 0.3 * y[:, None]
    values = fit_pattern(build_subject_means(X * np.where(QUADRANT, 4, 1)), y).values
    assert values[QUADRANT].mean() / values[~QUADRANT].mean() == pytest.approx(2, rel=0.2)


def test_pattern_of_table_is_independent_of_column_units():
    X, noise = simulate_tissue(80)
    X, units = X[:, ::40], np.geomspace(1e-2, 1e2, 26)
    y = X[:, :5].mean(axis=1) + 0.5 * noise
    expected, actual = (fit_pattern(build_subject_means(data), y).values for data in (X, X * units))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_pattern_p_value_is_significant_for_global_effect_without_focus():
    X, noise = simulate_tissue(120)
    model = fit_model(X, 0.8 * noise - X.mean(axis=1))
    values = model.components_[-1]
    assert get_details(model)["kind"] == "pattern" and values.min() < 0 and values.max() == 0
    assert model.maps_["logp_pattern"][0, values != 0].max() == pytest.approx(3)
    assert f"smoothed to {get_details(model)['pattern_fwhm']:.3g} mm" in render_methods(model)


def test_pattern_is_significant_for_outcome_that_varies_only_within_subjects():
    groups, y = np.arange(120) // 4, np.tile([-1.5, -0.5, 0.5, 1.5], 30)
    model = fit_model(simulate_tissue(120)[0] + 0.4 * np.outer(y, QUADRANT), y, groups)
    assert compute_dice(model.components_[-1], QUADRANT) > 0.8
    assert model.maps_["logp"].max() == 0
    assert model.maps_["logp_pattern"][0, QUADRANT].max() > SIGNIFICANT_LOGP


@pytest.mark.parametrize("parameters", [{}, {"nonnegative": True}, {"smoothing": "none"}], ids=str)
def test_map_is_nonempty_for_noise(parameters):
    assert fit_model(*simulate_tissue(40), **parameters).components_[-1].any()


def test_maps_are_independent_of_random_state():
    first, second = (fit_model(*simulate_tissue(60), random_state=seed) for seed in (0, 1))
    np.testing.assert_array_equal(first.components_[-1], second.components_[-1])
    np.testing.assert_array_equal(first.maps_["logp"], second.maps_["logp"])


@pytest.mark.parametrize("truth", [FOCUS, np.linalg.norm(PIXELS - (14, 17), axis=1) < 8])
def test_lesion_outline_matches_small_and_large_truth(truth):
    X, noise = simulate_lesions(300), np.random.default_rng(2).standard_normal(300)
    damage = X[:, truth].mean(axis=1)
    model = fit_model(X, 0.5 * noise - damage / damage.std())
    values, inclusion = model.components_[-1], model.maps_["inclusion"][0]
    assert get_details(model)["outline"] == "lesions" and "Gibbs" in render_methods(model)
    assert compute_dice(values, truth) > 0.6 and values.max() == 0
    assert inclusion.min() >= 0 and inclusion.max() <= 1
    assert inclusion[truth].mean() > 0.6 and inclusion[~truth].mean() < 0.1


def test_lesion_inclusion_is_low_for_noise():
    y = np.random.default_rng(3).standard_normal(200)
    assert fit_model(simulate_lesions(200), y).maps_["inclusion"].max() < 0.5


@pytest.mark.parametrize("focal", [False, True])
def test_lesion_model_follows_space_rather_than_values(focal):
    X, y = simulate_tissue(60) if focal else (simulate_lesions(60), simulate_tissue(60)[1])
    assert ("inclusion" in fit_model(X, y, mask=build_space(focal)).maps_) == focal


def test_coordinates_agree_between_mask_types_and_separate_measures():
    space = build_space(True)
    image = nib.Nifti1Image(space.mask.astype(np.uint8), space.affine)
    for mask in space, image, space.mask:
        np.testing.assert_array_equal(compute_coordinates(mask)[:, :2], 2 * PIXELS)
    first, second = np.split(compute_coordinates(StackedSpace({"a": space, "b": space})), 2)
    assert second[:, 0].min() - first[:, 0].max() > 40


def test_gibbs_sampler_matches_enumerated_posterior():
    rng, prior = np.random.default_rng(0), np.array([0.5, 0.3, 0.2])
    columns = orth(rng.standard_normal((60, 3)))
    y = columns @ [3.0, 2.5, 2.0] + rng.standard_normal(60) @ (np.eye(60) - columns @ columns.T)
    correlations = y @ columns / np.linalg.norm(y)
    total, expected = 0.0, np.zeros(3)
    for slots in product(range(-1, 3), repeat=MAX_SPHERES):
        used = [index for index in slots if index >= 0]
        if len(set(used)) == len(used):
            r2 = np.sum(correlations[used] ** 2)
            bayes_factor = 61 ** ((60 - len(used)) / 2) / (1 + 60 * (1 - r2)) ** 30
            weight = bayes_factor * np.prod(prior[used] * SLOT_PROBABILITY / (1 - SLOT_PROBABILITY))
            total, expected = total + weight, expected + weight * np.bincount(used, minlength=3)
    steps = list(run_gibbs_sampler(columns.T, correlations, prior, 60, sweep_count=300))
    actual = np.mean([np.bincount(step.others, minlength=3) > 0 for step in steps], axis=0)
    np.testing.assert_allclose(
        actual * MAX_SPHERES / (MAX_SPHERES - 1), expected / total, atol=0.04
    )


def test_expected_dice_outline_keeps_only_probable_voxels():
    inclusion = np.array([0.05, 0.9, 0.0, 0.45, 0.8, 0.1])
    assert np.flatnonzero(maximize_expected_dice(inclusion)).tolist() == [1, 3, 4]


@pytest.mark.parametrize(
    "limits",
    [
        [(supervoxels, "MAX_SUPERVOXELS", 300)],
        [(linalg, "MAX_DENSE_SIZE", 240), (view, "MAX_GRAM_SIZE", 240)],
    ],
    ids=["many voxels", "many subjects"],
)
@pytest.mark.parametrize(
    "kind",
    ["foci", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("pattern", "lesions"))],
)
def test_large_input_approximations_preserve_map(limits, kind, monkeypatch):
    X, y = simulate_tissue(300, effect=0.35 * (kind == "foci"))
    if kind == "pattern":
        y = 0.5 * y + X[:, QUADRANT].mean(axis=1)
    elif kind == "lesions":
        X = simulate_lesions(300)
        y = 0.05 * y + X[:, FOCUS].mean(axis=1)
    exact = fit_model(X, y)
    for limit in limits:
        monkeypatch.setattr(*limit)
    approximate = fit_model(X, y)
    assert approximate.details_["cells"] or get_details(approximate)["contrasts"]
    assert get_details(approximate)["outline"] == get_details(exact)["outline"]
    assert compute_dice(approximate.components_[-1], exact.components_[-1] != 0) > 0.7
