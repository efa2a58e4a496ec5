import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import polar

from neurodr.solvers.graph import Graph
from neurodr.solvers.spca.initialization import compute_principal_start, compute_varimax_rotation
from neurodr.solvers.spca.penalties import RelativePenalty, estimate_correlation_length
from neurodr.solvers.spca.reconstruction import Reconstruction, SupervisedReconstruction
from neurodr.solvers.spca.sparse_pca import solve_sparse_pca
from neurodr.solvers.view import View

MASK = np.random.default_rng(0).random((5, 4, 4)) < 0.8
GRAPH, N, P = Graph.from_grid(MASK), 30, MASK.sum()


def simulate_scans(seed):
    rng = np.random.default_rng(seed)
    maps = np.array([np.arange(P) < 15, np.arange(P) >= P - 12]) * [[2.0], [1.5]]
    X = rng.standard_normal((N, 2)) @ maps + rng.standard_normal((N, P))
    return X - X.mean(axis=0)


def run_solver(X, penalties, loss=None, count=2, **options):
    view = View.fit(X)
    start = compute_principal_start(view, view.compute_gram(), count)
    loss = loss or Reconstruction(view.compute_gram())
    return solve_sparse_pca(view, loss, start, GRAPH, penalties, **options), start


def build_supervised_loss(X, binary, weight=0.2, missing=False):
    values = X[:, 0] + np.random.default_rng(5).standard_normal(N)
    values = (values > 0) * 1.0 if binary else values
    values[: 4 * missing] = np.nan
    return SupervisedReconstruction(
        X @ X.T, values[:, None], np.full((N, 1), 0.1), np.array([binary]), weight
    )


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("quadratic", [False, True])
def test_solver_is_optimal_in_a_and_matches_cvxpy_in_b(quadratic, mixed):
    X = simulate_scans(1)
    W = sparse.csr_array(0.8 * np.eye(N) + 0.2 * np.roll(np.eye(N), 1, 0)) if mixed else None
    Z = W @ X if mixed else X
    penalties = RelativePenalty(0.1, 0.04, quadratic, ridge=0.5)
    solution, start = run_solver(X, penalties, mixing=W, tol=1e-12, max_iter=3000)
    B, ridge = solution.maps.T, 0.5 * np.linalg.norm(Z, 2) ** 2
    A, peaks = polar(X.T @ Z @ B)[0], np.abs(Z.T @ X @ polar(X.T @ start)[0]).max(axis=0)
    b = cp.Variable(B.shape)
    steps = b[GRAPH.edges[:, 0]] - b[GRAPH.edges[:, 1]]
    roughness = (
        50 * 0.04**2 * 3 * ridge * cp.sum_squares(steps)
        if quadratic
        else 2 * 0.04 * cp.sum(cp.abs(steps) @ peaks)
    )
    objective = cp.sum_squares(X @ A - Z @ b) + ridge * cp.sum_squares(b) + roughness
    objective += 2 * 0.1 * cp.sum(cp.abs(b) @ peaks)
    minimum = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    assert solution.converged
    np.testing.assert_allclose(B, b.value, atol=1e-4)
    assert solution.objectives[-1] == pytest.approx(minimum - np.sum((X @ A) ** 2), rel=1e-5)


@given(
    st.integers(0, 999),
    st.builds(
        RelativePenalty,
        st.floats(0, 0.6),
        st.floats(0, 0.2).map(lambda value: round(value, 3)),
        st.booleans(),
        st.booleans(),
        st.sampled_from([0.25, 1.0]),
        st.sampled_from([0.0, 1.0, 10.0]),
        st.booleans(),
    ),
    st.sampled_from([None, False, True]),
    st.booleans(),
)
def test_solver_objective_is_nonincreasing_and_constraints_hold(seed, penalties, binary, missing):
    X = simulate_scans(seed)
    loss = None if binary is None else build_supervised_loss(X, binary, missing=missing)
    solution, _ = run_solver(X, penalties, loss, count=4, tol=0.0, max_iter=15)
    assert (np.diff(solution.objectives) <= 1e-9 * np.sum(X**2)).all()
    assert (solution.maps != 0).mean(axis=1).max() <= penalties.max_fraction
    assert not penalties.nonnegative or solution.maps.min() >= 0


def test_supervised_loss_equals_reconstruction_of_augmented_matrix():
    X, y = simulate_scans(2), np.random.default_rng(3).standard_normal((N, 1))
    loss = SupervisedReconstruction(X @ X.T, y, 0 * y, np.array([False]), 0.3)
    both = np.hstack([X, y * np.sqrt(0.3 * np.sum(X**2) / np.sum(y**2))])
    scores = X[:, :3]
    A = polar(both.T @ scores)[0]  # The constraint that pins β is A'A = I here.
    targets, misfit = loss.compute_targets(scores)
    np.testing.assert_allclose(targets, both @ A)
    assert misfit == pytest.approx(np.sum((both - scores @ A.T) ** 2) - np.sum(both**2))


@pytest.mark.parametrize("halve_if_empty", [False, True])
def test_halve_if_empty_keeps_components_nonempty(halve_if_empty):
    solution, _ = run_solver(
        simulate_scans(0), RelativePenalty(0.8, 1.0, halve_if_empty=halve_if_empty)
    )
    assert solution.maps.any(axis=1).tolist() == [halve_if_empty] * 2


def test_solver_reports_nonconvergence_at_max_iter():
    solution, _ = run_solver(simulate_scans(0), RelativePenalty(), tol=1e-12, max_iter=2)
    assert (len(solution.objectives), solution.converged) == (2, False)
    assert solution.criterion > 1e-12


def test_varimax_recovers_simple_structure():
    simple = np.kron(np.eye(3), np.ones(5))
    rotated = np.linalg.qr(np.random.default_rng(0).standard_normal((3, 3)))[0] @ simple
    actual = np.abs(compute_varimax_rotation(rotated).T @ rotated)
    np.testing.assert_allclose(actual[np.argsort(actual.argmax(axis=1))], simple, atol=0.02)


def test_correlation_length_of_white_noise_is_voxel_size_over_root_two():
    view = View.fit(np.random.default_rng(0).standard_normal((400, P)))
    length = estimate_correlation_length(view, Graph.from_grid(MASK, (4, 4, 4)), np.zeros((400, 1)))
    assert length == pytest.approx(2 * np.sqrt(0.5), rel=0.03)
