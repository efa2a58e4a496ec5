"""The default shared components, on planted networks and on a real cortex."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import orth
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from scipy.stats import zscore

from neurodr import SmoothSparsePCA, load_cohort
from neurodr.solvers.linalg import normalize_rows
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.spca.partition import fit_spherical_kmeans

MASK = np.ones((40, 40), bool)
COORDINATES = np.argwhere(MASK)
CENTERS = np.array([[(7, 7), (7, 32)], [(20, 7), (20, 32)], [(33, 7), (33, 32)]])
NETWORKS = (np.linalg.norm(COORDINATES - CENTERS[:, :, None], axis=-1) < 5).any(axis=1)


def simulate_networks(scan_count=150, seed=0):
    """Return scans in which each of three bilateral networks has its own factor."""
    rng = np.random.default_rng(seed)
    noise = 2 * gaussian_filter(rng.standard_normal((scan_count, *MASK.shape)), (0, 0.6, 0.6))
    return 0.6 * rng.standard_normal((scan_count, 3)) @ NETWORKS + noise.reshape(scan_count, -1)


def fit_components(X, component_count=3, mask=MASK):
    return SmoothSparsePCA(component_count, mask=mask).fit(X).components_


def match_cosines(first, second):
    cosines = normalize_rows(first * 1.0) @ normalize_rows(second * 1.0).T
    return cosines[linear_sum_assignment(cosines, maximize=True)]


def test_components_recover_networks_and_exclude_unexplained_voxels():
    components = fit_components(simulate_networks())
    assert components.min() == 0
    assert match_cosines(components, NETWORKS).min() > 0.95
    assert components[:, ~NETWORKS.any(axis=0)].any(axis=0).mean() < 0.1


def test_components_on_supervoxels_match_those_on_voxels(monkeypatch):
    X = simulate_networks()
    is_constant = (COORDINATES == (7, 7)).all(axis=1)
    X[:, is_constant] = 1
    expected = fit_components(X)
    monkeypatch.setattr("neurodr.solvers.spca.supervoxels.MAX_SUPERVOXELS", 500)
    monkeypatch.setattr("neurodr.methods.spca.nonnegative._MAX_VOXELS", 1000)
    model = SmoothSparsePCA(3, mask=MASK).fit(X)
    assert model.details_["component_cells"] <= 500
    assert model.components_.min() == 0 and not model.components_[:, is_constant].any()
    assert match_cosines(model.components_, expected).min() > 0.9
    np.testing.assert_allclose(model.transform(X), (X - X.mean(axis=0)) @ model.components_.T)
    capped = SmoothSparsePCA(3, mask=MASK, max_fraction=0.05).fit(X).components_
    assert 0.04 < (capped != 0).mean(axis=1).min() <= (capped != 0).mean(axis=1).max() <= 0.05
    # A large cohort projects the voxels, instead of holding its supervoxels.
    monkeypatch.setattr("neurodr.methods.spca.preparation.Preparation.pooled_scans", None)
    np.testing.assert_allclose(fit_components(X), model.components_, atol=1e-6)


def test_components_ignore_noisy_edge_voxels():
    X, edge = simulate_networks(), COORDINATES[:, 1] == 20
    X[:, edge] *= 8
    assert match_cosines(fit_components(X), NETWORKS).min() > 0.9


def test_components_group_table_columns_whatever_their_units():
    rng, blocks = np.random.default_rng(0), np.kron(np.eye(4), np.ones(6))
    X = rng.standard_normal((200, 4)) @ blocks + rng.standard_normal((200, 24))
    X += rng.standard_normal((200, 1))
    components = fit_components(X * rng.lognormal(0, 3, 24), 4, None)
    np.testing.assert_allclose(match_cosines(components != 0, blocks), 1)


def test_components_are_nonempty_and_distinct_when_fifty_are_requested():
    components = fit_components(simulate_networks(), 50)
    assert len(components) == 50 and components.any(axis=1).all()
    assert np.triu(components @ components.T, 1).max() < 0.9


@settings(max_examples=20)
@given(st.integers(2, 12), st.integers(1, 9), st.integers(1, 6), st.integers(0, 99))
def test_components_are_nonnegative_unit_vectors_for_any_shape(
    scan_count, feature_count, component_count, seed
):
    X = np.random.default_rng(seed).standard_normal((scan_count, feature_count))
    components = fit_components(X, component_count, None)
    norms = np.linalg.norm(components, axis=1)
    assert len(components) == min(component_count, scan_count - 1, feature_count)
    assert components.min() >= 0 and norms.any()
    np.testing.assert_allclose(norms[norms > 0], 1)


def test_spherical_kmeans_recovers_planted_directions():
    rng = np.random.default_rng(0)
    expected = normalize_rows(rng.standard_normal((5, 20)))
    directions = expected[rng.integers(5, size=600)] + 0.15 * rng.standard_normal((600, 20))
    centroids = fit_spherical_kmeans(normalize_rows(directions), 5)
    assert match_cosines(centroids, expected).min() > 0.99


def test_components_of_real_cortex_replicate_and_explain_held_out_variance(reference_data):
    directory = reference_data / "spreng_thickness"
    cohort = load_cohort(directory / "thickness", table=directory / "participants.tsv")
    first, second = (fit_components(cohort.X[half::2], 10, cohort.space) for half in (0, 1))
    assert match_cosines(first, second).mean() > 0.62
    assert (first > 0).mean(axis=1).min() > 0.02
    smoothed = HeatKernel(cohort.space.graph, cohort.X.shape[1]).smooth(zscore(cohort.X), 10)
    training, held_out = (rows - rows.mean(axis=0) for rows in (smoothed[::2], smoothed[1::2]))
    principal = np.linalg.eigh(training @ training.T)[1][:, -10:].T @ training
    actual, best = (np.sum((held_out @ orth(maps.T)) ** 2) for maps in (first, principal))
    assert actual / best > 0.88
