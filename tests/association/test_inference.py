"""Resampling p-values against enumeration and nilearn, and their error rates."""

import tracemalloc
from itertools import permutations, product

import numpy as np
import pytest
from scipy import stats

from neurodr.association.inference import compute_associations, count_exceedances


def run_test(context, count, seed=0):
    return compute_associations([context], count, seed)[0]


def test_p_values_match_nilearn_for_exchangeable_data(build_context):
    from nilearn.mass_univariate import permuted_ols

    rng = np.random.default_rng(1)
    x = rng.standard_normal(100)
    X = rng.standard_normal((100, 30)) + np.outer(x, np.linspace(-0.4, 0.4, 30))
    actual = run_test(build_context(X, "x", "x", {"x": x}), 5000)
    expected = permuted_ols(x[:, None], X, n_perm=2000, random_state=0)
    np.testing.assert_allclose(actual.statistic, expected["t"][0], atol=1e-4)
    np.testing.assert_allclose(actual.corrected["fwe"], 10 ** -expected["logp_max_t"][0], atol=0.05)
    parametric = stats.false_discovery_control(2 * stats.t.sf(np.abs(actual.statistic), 98))
    np.testing.assert_allclose(actual.corrected["fdr"], parametric, atol=0.03)
    is_above = np.abs(actual.statistic) > actual.threshold
    np.testing.assert_array_equal(is_above, actual.find_significant("fwe"))


def test_lesion_p_values_match_all_permutations_with_ties(build_context):
    x = np.array([0.1, 0.1, 0.2, 0.3, 0.7, 9.1, 9.1])
    lesions = np.eye(7)[:, [5, 6, 0]] + np.eye(7)[:, [6, 4, 0]]
    null = np.abs(stats.zscore(list(permutations(x)), axis=1) @ stats.zscore(lesions))
    expected = np.mean(null.max(axis=1)[:, None] >= null[0] - 1e-9, axis=0)
    actual = run_test(build_context(lesions, "x", "x", {"x": x}, lesions=True), 5000)
    np.testing.assert_allclose(actual.corrected["fwe"], expected, atol=0.02)


@pytest.mark.parametrize(
    ("tail", "orient"), [("both", abs), ("positive", np.positive), ("negative", np.negative)]
)
def test_paired_p_values_match_all_sign_flips(build_context, tail, orient):
    X = np.random.default_rng(0).standard_normal((16, 6))
    X[1::2] += np.linspace(-2, 2, 6)
    columns = {"subject": np.arange(16) // 2, "visit": np.arange(16) % 2}
    signs = np.array(list(product([1, -1], repeat=8)))[:, :, None]
    null = orient(stats.ttest_1samp(signs * (X[1::2] - X[::2]), 0, axis=1).statistic)
    expected = np.mean(null.max(axis=1)[:, None] >= null[0] - 1e-9, axis=0)
    actual = run_test(build_context(X, "visit", "visit", columns, tail=tail), 4000)
    np.testing.assert_allclose(
        actual.corrected["fwe"], np.where(null[0] > 0, expected, 1), atol=0.025
    )


def test_f_p_values_match_parametric_for_normal_errors(build_context):
    X = np.random.default_rng(0).standard_normal((90, 20))
    result = run_test(build_context(X, "dx", "dx", {"dx": np.resize(["a", "b", "c"], 90)}), 3000)
    np.testing.assert_allclose(result.uncorrected, stats.f.sf(result.statistic, 2, 87), atol=0.03)


def test_fdr_detects_single_feature_among_many(build_context):
    X = np.random.default_rng(3).standard_normal((30, 2000))
    result = run_test(build_context(X, "x", "x", {"x": X[:, 7] + X[:, 8] / 9}), 99)
    assert np.flatnonzero(result.find_significant("fdr")).tolist() == [7]


def test_p_values_are_invariant_to_copies_of_scans(build_context):
    rng = np.random.default_rng(2)
    X, x = rng.standard_normal((30, 8)), rng.exponential(size=30)
    rows = np.repeat(np.arange(30), rng.integers(1, 5, 30))
    expected = run_test(build_context(X, "x", "x", {"x": x}), 200)
    actual = run_test(build_context(X[rows], "x", "x", {"x": x[rows], "subject": rows}), 200)
    np.testing.assert_allclose(actual.statistic, expected.statistic, atol=1e-5)
    np.testing.assert_array_equal(actual.corrected["fwe"], expected.corrected["fwe"])


def test_correction_across_tests_is_sidak_if_independent_and_none_if_identical(build_context):
    rng = np.random.default_rng(0)
    X, scores = rng.standard_normal((200, 40)), rng.standard_normal((4, 200))
    X += np.outer(scores[0], np.linspace(0, 0.25, 40))
    contexts = [build_context(X, "x", "x", {"x": x}) for x in scores]
    result = compute_associations(contexts, 3000, 0)[0]
    expected = 1 - (1 - result.single_test["fwe"]) ** 4
    np.testing.assert_allclose(result.corrected["fwe"], expected, atol=0.07)
    repeated = compute_associations(contexts[:1] * 3, 3000, 0)[0]
    np.testing.assert_array_equal(repeated.corrected["fwe"], result.single_test["fwe"])


def test_error_rate_is_controlled_if_small_group_is_more_variable(build_context):
    """Permuting the same statistic rejects in most of these cohorts."""
    rng, is_case = np.random.default_rng(0), np.arange(125) < 25
    X = rng.standard_normal((125, 60, 68)) * np.where(is_case, 2, 1)[:, None, None]
    contexts = (build_context(X[:, seed], "dx", "dx", {"dx": 1 * is_case}) for seed in range(60))
    rejections = [
        run_test(context, 39, seed).find_significant("fwe").any()
        for seed, context in enumerate(contexts)
    ]
    assert sum(rejections) <= 8


def test_dropout_that_depends_on_level_is_not_taken_for_change(build_context):
    rng = np.random.default_rng(0)
    levels = rng.standard_normal(200)
    subject = np.repeat(np.arange(200), rng.geometric(np.where(levels > 0, 0.25, 0.8)))
    time = np.arange(len(subject)) - np.searchsorted(subject, subject)
    X = levels[subject, None] + 0.3 * rng.standard_normal((len(subject), 5))
    context = build_context(X, "time", "time", {"subject": subject, "time": time})
    assert stats.pearsonr(time, X[:, 0]).pvalue < 1e-6
    assert run_test(context, 199).corrected["fwe"].min() > 0.05


def test_peak_memory_does_not_grow_with_resamples(build_context):
    rng, peaks = np.random.default_rng(0), []
    context = build_context(rng.standard_normal((20, 5000)), "x", "x", {"x": rng.random(20)})
    run_test(context, 1)  # Compiles the kernel.
    for count in (200, 2000):
        tracemalloc.start()
        run_test(context, count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.05 * peaks[0]


@pytest.mark.slow
@pytest.mark.usefixtures("reference_data")
def test_family_wise_error_is_near_alpha_on_real_scans():
    from benchmarks.bench_associate_error import DESIGNS, estimate_error_rates

    for design in DESIGNS:
        rates = estimate_error_rates(design, 300)
        assert max(rates.values()) <= 0.094, design  # The 99.9th centile for a true 5%.
        assert rates["fwe"] >= 0.01, design


@pytest.mark.parametrize("size", [1, 15, 16, 17, 1000])
@pytest.mark.parametrize("threshold_count", [30, 10_001])
def test_count_exceedances_includes_ties(size, threshold_count):
    rng = np.random.default_rng(size)
    counts = size, threshold_count
    null, thresholds = (rng.integers(0, 40, count).astype(np.float32) for count in counts)
    expected = (null >= thresholds[:, None]).sum(axis=1)
    np.testing.assert_array_equal(count_exceedances(null, thresholds), expected)


def count_rejections(contexts):
    return sum(
        run_test(context, 39, seed).find_significant("fwe").any()
        for seed, context in enumerate(contexts)
    )


def test_one_sample_error_rate_is_controlled_for_skewed_errors(build_context):
    """Sign flips reject in most of these cohorts."""
    cohorts = np.random.default_rng(0).exponential(size=(30, 30, 300)) - 1
    assert count_rejections(build_context(X, "1", "Intercept", {}) for X in cohorts) <= 4


def test_sign_flips_are_kept_for_symmetric_heavy_tails(build_context):
    cohorts = 1 + np.random.default_rng(0).standard_t(3, size=(30, 20, 70))
    names = [build_context(X, "1", "Intercept", {}).resampler.name for X in cohorts]
    assert names.count("sign_flips") >= 28


def test_paired_bootstrap_matches_t_tests_of_resampled_differences(build_context):
    rng = np.random.default_rng(0)
    X, counts = rng.exponential(size=(40, 5)), rng.multinomial(20, np.full(20, 0.05), 3)
    columns = {"subject": np.arange(40) // 2, "visit": np.arange(40) % 2}
    test, differences = build_context(X, "visit", "visit", columns).test, X[1::2] - X[::2]
    expected = [
        stats.ttest_1samp(differences.repeat(row, axis=0), differences.mean(axis=0)[None]).statistic
        for row in counts
    ]
    actual = test.compute_statistic(test.compute_bootstrap_maps(counts.repeat(2, axis=1)))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_error_rate_is_controlled_with_outlying_score(build_context):
    """The full model's residuals reject in most of these cohorts."""
    rng = np.random.default_rng(0)
    x = np.r_[15, rng.standard_normal(59)]
    cohorts = rng.standard_normal((40, 60, 100)) * np.r_[2, np.ones(59)][:, None]
    assert count_rejections(build_context(X, "x", "x", {"x": x}) for X in cohorts) <= 6
