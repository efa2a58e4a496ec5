import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from neurodr import InputError, LocallyLinearEmbedding, SparseLLE
from neurodr.simulate.manifolds import simulate_swiss_roll
from neurodr.solvers.graph import Graph
from neurodr.solvers.lle import sparse_lle
from neurodr.solvers.lle.neighbors import Neighbourhood
from neurodr.solvers.spca.penalties import RelativePenalty
from neurodr.solvers.view import View

MASK = np.ones((60, 60), bool)


@pytest.fixture(scope="module")
def moving():
    """A faint bump that crosses part of a noisy slice: scans, positions, and the path."""
    rng = np.random.default_rng(0)
    position = rng.random(200)
    rows, columns = np.indices(MASK.shape).reshape(2, -1)
    squares = (rows - 30) ** 2 + (columns - 20 - 18 * position[:, None]) ** 2
    bumps = np.exp(-squares / (2 * 2.5**2))
    X = 1.6 * bumps + rng.standard_normal(bumps.shape)
    return X.astype(np.float32), position, bumps.max(axis=0) > 0.2


@pytest.fixture(scope="module")
def fitted(moving):
    return SparseLLE(mask=MASK).fit(moving[0])


def compute_rank_error(estimator, position):
    return 1 - abs(spearmanr(estimator.embedding_[:, 0], position)[0])


def test_fit_recovers_path_and_order_better_than_lle(moving, fitted):
    X, position, path = moving
    assert compute_rank_error(fitted, position) < 0.1
    assert compute_rank_error(LocallyLinearEmbedding().fit(X), position) > 3 * compute_rank_error(
        fitted, position
    )
    result = fitted.components_.any(axis=0)
    assert 2 * (result & path).sum() / (result.sum() + path.sum()) > 0.6


def test_screening_drops_noise_components(moving, fitted):
    assert fitted.details_["components_survived"] < fitted.details_["components_tried"]
    assert (np.sum(fitted.components_[:, moving[2]] ** 2, axis=1) > 0.7).all()


def test_alternation_converges_and_improves_on_baseline(moving, fitted):
    changes = fitted.details_["neighbors_changed"]
    assert fitted.details_["converged"]
    assert min(changes[:-1]) > sparse_lle.LINK_CHANGE_TOLERANCE >= changes[-1]
    start = fitted.get_baselines()["spca+lle"].fit(moving[0])
    assert start.details_["alternations"] == 0
    assert compute_rank_error(fitted, moving[1]) < compute_rank_error(start, moving[1])
    with pytest.warns(ConvergenceWarning):
        SparseLLE(mask=MASK, max_iter=1).fit(moving[0])


def test_eigenimages_have_unit_norm_and_canonical_order_and_sign(fitted):
    maps = fitted.components_
    np.testing.assert_allclose(np.linalg.norm(maps, axis=1), 1, rtol=1e-5)
    assert (np.diff(fitted.details_["distance_shares"]) < 0).all()
    assert (maps.max(axis=1) >= -maps.min(axis=1)).all()


def test_fit_is_invariant_to_scale_and_shift(moving):
    X = moving[0].astype(float)
    plain, moved = (SparseLLE(mask=MASK).fit(value) for value in (X, 1000 * X + 50))
    np.testing.assert_allclose(moved.components_, plain.components_, atol=1e-6)
    np.testing.assert_allclose(moved.embedding_, plain.embedding_, atol=1e-5)


@pytest.mark.parametrize("smoothing", ["quadratic", "none"])
@pytest.mark.filterwarnings("ignore:The neighbour graph")
def test_fit_recovers_order_with_other_smoothing(smoothing, moving):
    assert (
        compute_rank_error(SparseLLE(mask=MASK, smoothing=smoothing).fit(moving[0]), moving[1])
        < 0.25
    )


@pytest.mark.parametrize(("blur", "visits"), [(0, 1), (1.5, 1), (1.5, 3)])
def test_fit_warns_on_pure_noise(blur, visits):
    rng = np.random.default_rng(1)
    groups = np.repeat(np.arange(80), visits)
    noise = rng.standard_normal((80, 60, 60))[groups]
    noise += 0.3 * rng.standard_normal(noise.shape)
    X = gaussian_filter(noise, (0, blur, blur), mode="wrap").reshape(len(groups), -1)
    with pytest.warns(UserWarning, match="No sparse component stood out"):
        result = SparseLLE(mask=MASK).fit(X, groups=groups)
    assert result.details_["components_survived"] == 0
    assert np.isfinite(result.embedding_).all()


def test_screening_ignores_noise_of_duplicate_scans(moving, fitted):
    rows = np.r_[np.arange(200), np.arange(40), np.zeros(19, int)]
    repeated = SparseLLE(mask=MASK).fit(moving[0][rows])
    assert repeated.details_["distinct_scans"] == 200
    assert (np.sum(repeated.components_[:, moving[2]] ** 2, axis=1) > 0.7).all()
    assert abs(np.corrcoef(repeated.embedding_[:, 0], fitted.embedding_[rows, 0])[0, 1]) > 0.95


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"sparsity": 1}, "sparsity"),
        ({"smoothness": -1}, "smoothness"),
        ({"smoothing": "tv"}, "smoothing"),
        ({"smoothing": "none", "smoothness": 0.3}, "no effect"),
        ({"sparsity": None}, "one number"),
        ({"n_eigenimages": 0}, "n_eigenimages"),
        ({"max_iter": -1}, "max_iter"),
    ],
)
def test_invalid_parameter_error_includes_name(setting, message, moving):
    with pytest.raises(InputError, match=message):
        SparseLLE(**setting).fit(moving[0])


@pytest.mark.parametrize("seed", [529, 1445])
def test_eigenimages_are_nonempty_with_six_scans(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((6, 30))
    X[:, :3] += 5 * rng.standard_normal((6, 1))
    with pytest.warns(UserWarning, match="too few scans|stood out"):
        fitted = SparseLLE(2, mask=np.ones((6, 5), bool)).fit(X)
    assert fitted.components_.any(axis=1).all()
    assert np.isfinite(fitted.embedding_).all()


def test_fit_raises_input_error_with_too_few_subjects(moving):
    with pytest.raises(InputError, match=r"at least 5 subjects .* got 4"):
        SparseLLE().fit(moving[0][:8], groups=np.arange(8) // 2)
    with pytest.raises(InputError, match="scans that differ"):
        SparseLLE().fit(np.ones((20, 5)))


def test_supervoxels_preserve_embedding(moving, fitted, monkeypatch):
    X = moving[0]
    finer = X.reshape(-1, 60, 60).repeat(2, axis=1).repeat(2, axis=2).reshape(len(X), -1)
    monkeypatch.setattr(sparse_lle, "MAX_SUPERVOXELS", 3600)
    pooled = SparseLLE(mask=np.ones((120, 120), bool)).fit(finer)
    assert pooled.details_["cells"] == 3600
    assert abs(np.corrcoef(pooled.embedding_[:, 0], fitted.embedding_[:, 0])[0, 1]) > 0.99
    np.testing.assert_allclose(pooled.transform(finer[:20]), pooled.embedding_[:20], atol=1e-5)


def test_fit_is_stable_under_rounding_error(moving, fitted, monkeypatch):
    rng, dot = np.random.default_rng(0), View.dot

    def compute_perturbed_dot(view, maps):
        scores = dot(view, maps)
        return scores * (1 + 10 * np.finfo(view.dtype).eps * rng.standard_normal(scores.shape))

    monkeypatch.setattr(View, "dot", compute_perturbed_dot)
    again = SparseLLE(mask=MASK).fit(moving[0])
    np.testing.assert_allclose(again.components_, fitted.components_, atol=1e-7)
    np.testing.assert_allclose(again.embedding_, fitted.embedding_, atol=1e-6)


def test_fit_regresses_out_strong_linear_components(moving):
    X, position, _ = moving
    rng, (rows, columns) = np.random.default_rng(1), np.indices(MASK.shape).reshape(2, -1)
    networks = np.array([rows < 8, rows > 50, (columns < 30) & (abs(rows - 30) < 10)])
    X = X + rng.standard_normal((200, 3)) @ networks
    result = SparseLLE(mask=MASK).fit(X[:160])
    assert result.details_["components_removed"] >= 3
    assert compute_rank_error(result, position[:160]) < 0.15
    assert abs(spearmanr(result.transform(X[160:])[:, 0], position[160:])[0]) > 0.8


def test_curvature_z_is_standard_normal_only_for_gaussian_scans(moving):
    def compute_curvature(X, weights, visits=1):
        groups, rule = np.arange(len(X)) // visits, Neighbourhood(12, 0.0, 0.0)
        problem = sparse_lle.SparseProblem(
            View.fit(X), groups, Graph.create_empty(), RelativePenalty(), rule
        )
        return problem.compute_curvature_z(weights[None])[0]

    rng, null = np.random.default_rng(0), []
    for _ in range(100):
        groups = rng.standard_normal((60, 40)) + rng.standard_normal((60, 1))
        X = groups.repeat(3, axis=0) + 0.3 * rng.standard_normal((180, 40))
        null.append(compute_curvature(X, np.ones(40), visits=3))
    assert abs(np.mean(null)) < 0.4
    assert 0.7 < np.std(null) < 1.3
    X, position, path = moving
    assert compute_curvature(X, path * ((position - 0.5) @ X)) > 2 * sparse_lle.SIGNIFICANT_Z


def test_weighted_basis_is_selected_for_outcome_off_manifold(moving):
    X, position, _ = moving
    y, corner = np.random.default_rng(1).standard_normal(200), np.arange(3600) < 300
    X = X + np.outer(y, corner)
    on, off = (SparseLLE(mask=MASK).fit(X[:150], value[:150]) for value in (position, y))
    assert (on.details_["basis"], off.details_["basis"]) == ("manifold", "weighted")
    assert off.score(X[150:], y[150:]) > 0.9
    assert np.sum(off.components_[0, corner] ** 2) > 0.9
    assert off.model_.fitted_to.all()


@pytest.mark.filterwarnings("ignore:No sparse component")
def test_eigenimage_support_is_at_most_quarter_of_mask():
    rng = np.random.default_rng(0)
    X = 3 * rng.standard_normal((60, 1)) + rng.standard_normal((60, 400))
    result = SparseLLE(mask=np.ones((20, 20), bool), n_eigenimages=8).fit(X)
    assert np.count_nonzero(result.components_, axis=1).max() <= 100


def test_screening_is_cached_only_for_equal_parameters(moving, monkeypatch):
    calls, screen = [], sparse_lle.SparseProblem.screen_components
    monkeypatch.setattr(
        sparse_lle.SparseProblem,
        "screen_components",
        lambda *arguments: calls.append(1) or screen(*arguments),
    )
    space, view = simulate_swiss_roll(10).space, View.fit(moving[0][:, 1500:2076])
    method = SparseLLE(mask=space, n_eigenimages=6)
    for value in method, method.get_baselines()["spca+lle"], clone(method).set_params(sparsity=0.3):
        value.prepare(view, np.arange(200))
    assert len(calls) == 2
