from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurodr.solvers.view import Correction, Scans, View


@given(st.integers(0, 10_000), st.booleans(), st.booleans())
def test_view_products_match_adjusted_copy(seed, corrected, subset):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((30, 17)) + 5
    stored = rng.permutation(30)[:25] if subset else np.arange(30)
    n, X, fix = len(stored), matrix[stored], None
    if corrected:
        parts = (
            rng.random((n, 2)),
            rng.random((2, 17)),
            rng.integers(3, size=n),
            rng.random((3, 17)),
        )
        fix = Correction(*parts)
        X = (X - fix.design @ fix.offsets) * fix.scales[fix.batch]
    design = np.column_stack([np.ones(n), rng.standard_normal(n)])
    train, test = rng.integers(18, size=20), np.arange(18, n)
    adjusted = X - design @ np.linalg.lstsq(design[train], X[train], rcond=None)[0]

    scans = Scans(matrix, stored, fix)
    training = View.fit(scans, train, design[train])
    frozen = View.from_offsets(scans, training.offsets, design).take(test)
    for view, rows in (
        (training, train),
        (training.select_held_out(test, design[test]), test),
        (frozen, test),
    ):
        A, maps, weights = adjusted[rows], rng.random((3, 17)), rng.random((len(rows), 2))
        for actual, expected in [
            (view.read_block(slice(None)), A),
            (view.read_block(np.array([9, 2])), A[:, [9, 2]]),
            (view.dot(maps), A @ maps.T),
            (view.project(maps), A @ maps.T),
            (view.tdot(weights), weights.T @ A),
            (view.compute_gram(), A @ A.T),
            (view.compute_gram(training), A @ adjusted[train].T),
        ]:
            np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_view_keeps_float32_accuracy_with_large_mean():
    X = (np.random.default_rng(0).standard_normal((40, 60_000)) + 1000).astype(np.float32)
    X[:, 0] = 1234.567
    view = View.fit(X)
    centred = X - X.mean(axis=0, dtype=float)
    assert not view.read_block(np.array([0])).any()
    assert view.compute_gram() == pytest.approx(centred @ centred.T, abs=0.1)


def test_compute_once_recomputes_only_when_key_changes():
    scans, calls, first_key, second_key = Scans(np.eye(2)), [], object(), object()
    for key in first_key, first_key, second_key, second_key:
        assert scans.compute_once("name", key, partial(calls.append, key)) is None
    assert calls == [first_key, second_key]
