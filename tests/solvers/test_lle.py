import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eigh, subspace_angles
from scipy.optimize import minimize
from scipy.sparse import csr_array, eye_array
from sklearn.datasets import make_swiss_roll
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

from neurodr.solvers.lle import lle
from neurodr.solvers.lle.lle import compute_barycentric_weights, compute_embedding
from neurodr.solvers.lle.neighbors import DistinctScans, Neighbourhood, find_closed_components
from neurodr.solvers.lle.regression import fit_embedding_regression

RULE = Neighbourhood(12, 0.0, 1e-3)


def build_scans(points):
    return DistinctScans.from_points(points, np.arange(len(points)))


def compute_weights(scans, rule=RULE):
    return compute_barycentric_weights(
        scans.connect_components(scans.find_neighbors(rule)), scans.gram, [rule.reg]
    )[0]


@pytest.mark.parametrize("dimensions", [3, 30])
def test_find_neighbors_matches_scikit_learn(dimensions):
    points = np.random.default_rng(0).random((300, dimensions))
    scans, radius = build_scans(points), 0.45 * np.sqrt(dimensions)
    assert (scans.find_neighbors(RULE).toarray() == kneighbors_graph(points, 12).toarray()).all()
    by_radius = scans.find_neighbors(Neighbourhood(12, radius, 1e-3)).toarray()
    assert (by_radius == radius_neighbors_graph(points, radius).toarray()).all()


@given(seed=st.integers(0, 10**6), visits=st.integers(1, 5), count=st.integers(1, 40))
def test_tree_matches_gram_with_ties_duplicates_and_visits(seed, visits, count):
    points = np.random.default_rng(seed).integers(-2, 3, (40, 3)).astype(float)
    groups, rule = np.arange(40) // visits, Neighbourhood(count, 0.0, 0.1)
    tree = DistinctScans.from_points(points, groups)
    direct = DistinctScans.from_gram(points @ points.T, groups, 1e-16)
    assert (tree.scan_indices == direct.scan_indices).all()
    np.testing.assert_allclose(
        *(compute_weights(scans, rule).toarray() for scans in (tree, direct))
    )


@pytest.mark.parametrize("dimensions", [2, 30])
def test_weights_match_constrained_minimizer(dimensions):
    points = np.random.default_rng(0).standard_normal((40, dimensions))
    row = compute_weights(build_scans(points), Neighbourhood(6, 0.0, 0.05)).toarray()[0]
    differences = points[row != 0] - points[0]
    direct = minimize(
        lambda w: np.sum((w @ differences) ** 2) + 0.05 * np.sum(differences**2) * w @ w,
        np.full(6, 1 / 6),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-13,
    )
    np.testing.assert_allclose(row[row != 0], direct.x, atol=1e-5)


@given(seed=st.integers(0, 10**6), visits=st.integers(1, 4), count=st.integers(1, 15))
def test_weights_sum_to_one_and_exclude_same_subject(seed, visits, count):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(12), visits)
    points = rng.standard_normal((12, 3))[groups] + 0.01 * rng.standard_normal((len(groups), 3))
    weights = compute_weights(
        DistinctScans.from_points(points, groups), Neighbourhood(count, 0.0, 0.1)
    )
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert not weights.toarray()[groups[:, None] == groups].any()
    assert len(find_closed_components(weights != 0)) == 1


def test_closed_components_remain_separate_with_intermediate_scan():
    rng = np.random.default_rng(0)
    cluster = rng.standard_normal((20, 2))
    scans = build_scans(np.vstack([cluster - 50, [[0, 0]], 50 - cluster]))
    links = scans.find_neighbors(RULE)
    assert links.toarray()[20, :20].any()
    assert links.toarray()[20, 21:].any()
    assert [len(group) for group in find_closed_components(links)] == [20, 20]
    assert (scans.connect_components(links) != links).sum() == 2


@pytest.mark.parametrize("kind", ["roll", "noise"])
def test_sparse_eigensolver_matches_dense_eigensolver(kind, monkeypatch):
    rng = np.random.default_rng(0)
    points = make_swiss_roll(600, random_state=0)[0] if kind == "roll" else rng.random((600, 200))
    weights = compute_weights(build_scans(points))
    residual = np.eye(600) - weights.toarray()
    expected = eigh(residual.T @ residual, subset_by_index=(1, 3))[1]
    monkeypatch.delattr(lle, "eigh")
    if kind == "noise":
        monkeypatch.delattr(lle, "splu")
    actual = compute_embedding(weights, 3, seed=0)
    assert subspace_angles(actual, expected).max() < 1e-4
    np.testing.assert_allclose(np.abs(actual.T @ expected), np.sqrt(600) * np.eye(3), atol=0.01)


def test_weights_are_equal_for_coincident_neighbors():
    links = csr_array(~np.eye(3, dtype=bool))
    assert set(compute_barycentric_weights(links, np.ones((3, 3)), [1e-3])[0].data) == {0.5}


def test_regression_selects_dimension_and_matches_least_squares():
    rng = np.random.default_rng(0)
    coordinates, rows = rng.standard_normal((400, 20)), np.arange(400)
    target = coordinates[:, :5].sum(axis=1) + 0.3 * rng.standard_normal(400)
    fitted = fit_embedding_regression(
        coordinates, [eye_array(400, format="csr")], rows, rows, target
    )
    assert fitted.model_weights[0].argmax() == 4
    design = np.column_stack([np.ones(400), coordinates[:, :5]])
    expected = design @ np.linalg.lstsq(design, target)[0] - target.mean()
    assert np.std(fitted.values[0] - expected) < 0.03 * expected.std()


def test_regression_holds_out_all_visits_of_subject():
    rng = np.random.default_rng(0)
    groups, rows = np.repeat(np.arange(40), 5), np.arange(200)
    coordinates = rng.standard_normal((40, 20))[groups] + 0.01 * rng.standard_normal((200, 20))
    target, identity = rng.standard_normal(40)[groups], [eye_array(200, format="csr")]
    assert fit_embedding_regression(coordinates, identity, rows, rows, target).held_out.var() > 0.2
    assert (
        fit_embedding_regression(coordinates, identity, rows, groups, target).held_out.var() < 0.05
    )


def test_remove_shortcuts_drops_links_between_ends_of_noisy_arc():
    rng = np.random.default_rng(0)
    position = np.sort(rng.random(400))
    signal = np.exp(-(((position[:, None] - np.linspace(0, 1, 8)) / 0.13) ** 2))
    scans = build_scans(signal + 0.2 * rng.standard_normal(signal.shape))
    links = scans.find_neighbors(RULE)
    pruned = scans.remove_shortcuts(links)
    before, after = (
        np.ptp(position[np.array(graph.nonzero())], axis=0) for graph in (links, pruned)
    )
    assert np.sum(after > 0.3) < np.sum(before > 0.3) / 3
    assert np.sum(after < 0.1) > 0.9 * np.sum(before < 0.1)
    assert (pruned > links).nnz == 0 and np.diff(pruned.indptr).min() >= 1
