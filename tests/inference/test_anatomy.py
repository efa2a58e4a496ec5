import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from sklearn.metrics import cohen_kappa_score

from neurodr.inference.anatomy import (
    ContrastMaps,
    compute_replication_p_value,
    compute_signed_kappa,
)
from neurodr.inference.dataset import Dataset
from neurodr.outcomes.targets import Target
from neurodr.solvers.view import Scans
from neurodr.spaces.features import FeatureSpace

FEATURE_COUNT = 40
SPACE = FeatureSpace(tuple(f"roi{index}" for index in range(FEATURE_COUNT)))
LOADINGS = np.random.default_rng(0).uniform(0.5, 1.5, FEATURE_COUNT)
LOBES = np.kron(np.eye(4), np.ones(FEATURE_COUNT // 4))


def simulate_maps(rng, weights, subject_count=150):
    """Simulate scans with a global factor and four lobes, and an outcome of `weights` on them."""
    features = rng.normal(size=(subject_count, 1)) * LOADINGS
    features += 0.5 * rng.normal(size=(subject_count, 4)) @ LOBES
    features += 0.7 * rng.normal(size=features.shape)
    signal = features @ weights
    outcome = signal / (signal.std() or 1) + rng.normal(size=subject_count)
    dataset = Dataset(
        Scans(features.astype(np.float32)),
        np.arange(subject_count),
        [Target("y", "y")],
        outcome[:, None],
        np.ones((subject_count, 1)),
        space=SPACE,
    )
    maps = ContrastMaps.from_dataset(dataset, int(rng.integers(2**31)))
    return maps.select_maps(0, np.arange(FEATURE_COUNT))


def count_rejections(first_weights, second_weights, pair_count):
    rng = np.random.default_rng(0)
    return sum(
        compute_replication_p_value(
            simulate_maps(rng, first_weights), simulate_maps(rng, second_weights)
        )
        <= 0.05
        for _ in range(pair_count)
    )


@pytest.mark.parametrize(
    ("first_weights", "second_weights"),
    [(0 * LOBES[0], 0 * LOBES[0]), (LOBES[0], 0 * LOBES[0]), LOBES[:2], (LOBES[0], -LOBES[0])],
    ids=["noise", "one effect", "disjoint lobes", "opposite signs"],
)
def test_replication_test_controls_type_one_error(first_weights, second_weights):
    assert count_rejections(first_weights, second_weights, 100) <= binom.ppf(0.99, 100, 0.05)


def test_replication_test_detects_same_lobe():
    assert count_rejections(LOBES[0], LOBES[0], 20) >= 16


@given(st.integers(0, 2**31))
def test_signed_kappa_equals_quadratic_cohen_kappa(seed):
    first, second = np.random.default_rng(seed).choice([-1, 0, 0, 1], (2, 200))
    second[:80] = first[:80]
    expected = cohen_kappa_score(first, second, weights="quadratic")
    assert compute_signed_kappa(0.3 * first, 2 * second) == pytest.approx(expected)
