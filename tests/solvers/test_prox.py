import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurodr.solvers.graph import Graph
from neurodr.solvers.prox import AbsolutePenalty, Prox

SIDES = (2.0, 1.0, 4.0)
MASK = np.random.default_rng(0).random((6, 5, 4)) < 0.75
GRAPH, P = Graph.from_grid(MASK, SIDES), MASK.sum()


def solve_prox(point, penalty, graph=GRAPH):
    return Prox(graph, penalty, len(point), point.dtype).solve(point, 1e-13, 5000)


def build_cvxpy_penalty(b, penalty):
    """Written from the grid itself, not from the graph."""
    coordinates = np.argwhere(MASK)
    apart = coordinates[None] - coordinates[:, None]
    i, j = np.nonzero((np.abs(apart).sum(axis=2) == 1) & (apart.sum(axis=2) == 1))
    slopes = cp.multiply(2 / (apart[i, j] @ SIDES), b[i] - b[j])
    roughness = cp.sum_squares(slopes) / 2 if penalty.quadratic else cp.norm1(slopes)
    return penalty.l1 * cp.norm1(b) + penalty.smooth * roughness


@pytest.mark.parametrize("allowed", [None, np.arange(P) % 3 > 0], ids=["free", "confined"])
@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize(("smooth", "quadratic"), [(0, False), (0.2, False), (0.7, True)])
def test_prox_matches_cvxpy_on_masked_grid(smooth, quadratic, nonnegative, allowed):
    point = np.random.default_rng(1).normal(0.3, 1.5, P)
    penalty = AbsolutePenalty(0.3, smooth, quadratic, nonnegative, allowed)
    b = cp.Variable(P, nonneg=nonnegative)
    cost = build_cvxpy_penalty(b, penalty)
    confined = [] if allowed is None else [b[~allowed] == 0]
    cp.Problem(cp.Minimize(cp.sum_squares(b - point) / 2 + cost), confined).solve("CLARABEL")
    step = solve_prox(point, penalty)
    np.testing.assert_allclose(step.values, b.value, atol=5e-4)
    assert step.cost == pytest.approx(cost.value, rel=1e-3)
    assert 0 < np.count_nonzero(step.values) < P


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0.01, 1))
def test_fused_prox_equals_smoothing_then_soft_threshold(seed, l1, smooth):
    point = np.random.default_rng(seed).normal(0.5, 2, P)
    smoothed = solve_prox(point, AbsolutePenalty(0.0, smooth)).values
    expected = smoothed - np.clip(smoothed, -l1, l1)
    np.testing.assert_allclose(
        solve_prox(point, AbsolutePenalty(l1, smooth)).values, expected, atol=1e-5
    )


@given(st.integers(0, 999), st.booleans(), st.integers(0, 2))
def test_duality_gap_bounds_suboptimality_after_early_stop(seed, quadratic, rounds):
    point, penalty = (
        np.random.default_rng(seed).normal(0, 2, P),
        AbsolutePenalty(0.2, 0.5, quadratic),
    )
    early = Prox(GRAPH, penalty, P, point.dtype).solve(point, 0.0, rounds)
    best, reached = (
        np.sum((step.values - point) ** 2) / 2 + step.cost
        for step in (solve_prox(point, penalty), early)
    )
    assert best - 1e-6 <= reached <= best + early.gap + 1e-6


def test_fused_prox_shrinks_sphere_equally_at_all_voxel_sizes():
    def compute_height(side):
        coordinates = (np.indices((int(24 / side),) * 3) + 0.5) * side - 12
        ball = (np.linalg.norm(coordinates, axis=0) < 8).ravel() * 1.0
        graph = Graph.from_grid(np.ones(coordinates.shape[1:], bool), (side,) * 3)
        return (
            Prox(graph, AbsolutePenalty(0.2, 0.2), len(ball), ball.dtype)
            .solve(ball, 1e-5, 200)
            .values.max()
        )

    assert compute_height(1.0) == pytest.approx(compute_height(2.0), abs=0.02)
    assert compute_height(1.0) < 0.65
