"""Group LARS and the group lasso against published paths, CVXPY and the KKT conditions."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit

from neurodr.solvers.regions.group_paths import (
    Groups,
    compute_group_lars_path,
    compute_group_lasso_path,
    solve_group_lasso,
    solve_null_model,
)


def build_groups(blocks, weights=None):
    weights = np.ones(len(blocks[0])) if weights is None else weights
    root = np.sqrt(weights)[:, None]
    centred = [block - weights @ block / weights.sum() for block in blocks]
    bases = [(np.linalg.qr(root * block)[0] / root).T for block in centred]
    fixed = np.full((len(weights), 1), weights.sum() ** -0.5)
    return Groups(np.vstack(bases), np.cumsum([0, *map(len, bases)]), fixed, weights)


def convert_to_column_coefficients(X, groups, coefficients):
    return np.linalg.lstsq(X - X.mean(axis=0), coefficients @ groups.columns, rcond=None)[0]


def simulate_problem(seed, n=40):
    rng = np.random.default_rng(seed)
    shared = rng.standard_normal((n, 1))
    blocks = [shared + rng.standard_normal((n, size)) for size in rng.integers(1, 5, 6)]
    signal = blocks[0].sum(axis=1) - blocks[1][:, 0]
    groups = build_groups(blocks, 1 / rng.integers(1, 3, n))
    return groups, signal + 2 * rng.standard_normal(n), 0.3 * rng.standard_normal(n)


@pytest.fixture(scope="module")
def birthwt(reference_data):
    directory = reference_data / "birthwt"
    design, members = pd.read_csv(directory / "design.csv"), pd.read_csv(directory / "groups.csv")
    names = list(members["group"].unique())
    blocks = [design[members["column"][members["group"] == name]].to_numpy() for name in names]
    return (
        directory,
        names,
        np.hstack(blocks),
        build_groups(blocks),
        design["bwt_kg"].to_numpy(copy=True),
    )


def test_group_lars_matches_lar_for_single_column_groups(reference_data):
    data = pd.read_csv(reference_data / "diabetes/data.csv")
    expected = pd.read_csv(reference_data / "diabetes/lar_path.csv")
    X, y = data.drop(columns="y").to_numpy(), data["y"].to_numpy(float)
    groups = build_groups(np.hsplit(X, 10))
    knots = list(compute_group_lars_path(groups, y))
    assert [group + 1 for group in knots[-1].active] == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    np.testing.assert_allclose([knot.penalty for knot in knots], expected["lambda"], atol=1e-6)
    path = [convert_to_column_coefficients(X, groups, knot.coefficients) for knot in knots]
    np.testing.assert_allclose(path, expected[data.columns[:-1]], atol=1e-6)


def test_group_lars_knots_match_reference(birthwt):
    directory, names, X, groups, y = birthwt
    expected = pd.read_csv(directory / "group_lars_path.csv")
    knots = list(compute_group_lars_path(groups, y))
    assert [names[group] for group in knots[-1].active] == list(expected["next_group"][:-1])
    np.testing.assert_allclose([knot.penalty for knot in knots], expected["score"], atol=1e-6)
    path = [convert_to_column_coefficients(X, groups, knot.coefficients) for knot in knots]
    np.testing.assert_allclose(path, expected.iloc[:, -16:], atol=1e-6)


def test_group_lasso_path_matches_grpreg(birthwt):
    directory, _, X, groups, y = birthwt
    expected = pd.read_csv(directory / "group_lasso_path_grpreg.csv").to_numpy()
    solution = solve_null_model(groups, y, np.zeros(len(y)), False)
    for penalty, _, *coefficients in expected:
        solution = solve_group_lasso(groups, y, False, penalty * len(y) ** 0.5, solution, 1e-9)
        actual = convert_to_column_coefficients(X, groups, solution.coefficients)
        np.testing.assert_allclose(actual, coefficients, atol=1e-6)


def test_group_lasso_entry_penalties_match_reference(birthwt):
    directory, names, _, groups, y = birthwt
    expected = json.loads((directory / "expected.json").read_text())[
        "group_lasso_entry_lambda_yuanlin"
    ]
    start = solve_null_model(groups, y, np.zeros(len(y)), False)

    def compute_activity_sign(penalty, group):
        coefficients = solve_group_lasso(groups, y, False, penalty, start, 1e-10).coefficients
        return (groups.sum_by_group(coefficients**2)[group] > 0) - 0.5

    for name, penalty in expected.items():
        entry = brentq(compute_activity_sign, 0.1, 4, args=(names.index(name),), xtol=1e-9)
        assert entry == pytest.approx(penalty, abs=1e-6)
    knots = list(compute_group_lasso_path(groups, y, np.zeros(len(y)), False))
    assert [len(knot.active) for knot in knots] == list(range(9))
    assert [names[group] for group in knots[-1].active] == list(expected)


@pytest.mark.parametrize("share", [0.6, 0.15])
def test_logistic_group_lasso_agrees_with_cvxpy(share):
    import cvxpy as cp

    groups, values, offset = simulate_problem(0, n=80)
    y = (values > 0) * 1.0
    start = solve_null_model(groups, y, offset, True)
    actual = solve_group_lasso(groups, y, True, share * start.penalty, start, 1e-10)
    theta = cp.Variable(len(groups.columns))
    linear = offset + cp.Variable() + groups.columns.T @ theta
    loss = groups.weights @ (cp.logistic(linear) - cp.multiply(y, linear))
    spans = zip(groups.bounds[:-1], groups.bounds[1:], strict=True)
    norms = sum((stop - first) ** 0.5 * cp.norm(theta[first:stop]) for first, stop in spans)
    tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
    cp.Problem(cp.Minimize(loss + actual.penalty * norms)).solve(cp.CLARABEL, **tight)
    assert actual.converged and actual.coefficients.any()
    np.testing.assert_allclose(actual.coefficients, theta.value, atol=1e-4)


@given(st.integers(0, 10**6))
def test_active_groups_share_the_highest_score_along_lars(seed):
    groups, y, _ = simulate_problem(seed)
    for knot in compute_group_lars_path(groups, y):
        scores = (
            groups.sum_by_group(
                groups.compute_correlations(y - knot.coefficients @ groups.columns) ** 2
            )
            ** 0.5
        )
        np.testing.assert_allclose(scores[list(knot.active)], knot.penalty, atol=1e-7)
        assert scores.max() == pytest.approx(knot.penalty, abs=1e-7)


@given(st.integers(0, 10**6), st.booleans(), st.floats(0.1, 1.2))
def test_lasso_solutions_meet_the_optimality_conditions(seed, binary, share):
    groups, y, offset = simulate_problem(seed)
    y = (y > np.median(y)) * 1.0 if binary else y
    start = solve_null_model(groups, y, offset, binary)
    actual = solve_group_lasso(groups, y, binary, share * start.penalty, start, 1e-9)
    residual = y - (expit(actual.linear) if binary else actual.linear)
    gradient = groups.compute_correlations(residual) / actual.penalty
    norms = np.repeat(groups.sum_by_group(actual.coefficients**2) ** 0.5, groups.sizes)
    active = norms > 0
    np.testing.assert_allclose(
        gradient[active], actual.coefficients[active] / norms[active], atol=1e-6
    )
    assert groups.sum_by_group(gradient**2).max() <= 1 + 1e-6
    assert groups.weights @ residual == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "path",
    [compute_group_lars_path, lambda groups, y: compute_group_lasso_path(groups, y, 0 * y, False)],
)
def test_path_ends_before_column_count_reaches_n(path):
    rng = np.random.default_rng(0)
    groups = build_groups(list(rng.standard_normal((20, 14, 3))))
    *_, last = path(groups, rng.standard_normal(14))
    assert len(last.active) == 4


def test_group_lasso_adds_group_missed_by_strong_rule():
    groups, y, offset = simulate_problem(0)
    start = solve_null_model(groups, y, offset, False)
    zero_scores = replace(start, scores=0 * start.scores)
    expected, actual = (
        solve_group_lasso(groups, y, False, 0.6 * start.penalty, initial, 1e-10)
        for initial in (start, zero_scores)
    )
    assert expected.coefficients.any()
    np.testing.assert_allclose(actual.coefficients, expected.coefficients, atol=1e-8)
