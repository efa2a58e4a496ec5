"""Passes over many blocks and tiles: right, and the same on any number of threads."""

import pickle

import numpy as np
import pytest

from neurodr.errors import InputError
from neurodr.parallel.threads import limit_threads
from neurodr.solvers import view as module
from neurodr.solvers.view import Scans, View

rng = np.random.default_rng(0)
MATRIX = (5 + rng.standard_normal((41, 333))).astype(np.float32)
MAPS = rng.standard_normal((3, 333))
WEIGHTS = rng.standard_normal((30, 3))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(module, "_BLOCK_VALUES", 1)
    monkeypatch.setattr(module, "_MIN_BLOCK_COLUMNS", 50)
    monkeypatch.setattr(module, "_GRAM_TILE", 16)
    monkeypatch.setattr(module, "_PASS_ROWS", 20)


def run_passes(scans, threads):
    with limit_threads(threads):
        view = View.fit(scans, np.arange(30))
        frozen = View.from_offsets(MATRIX[30:], view.offsets)
        products = view.dot(MAPS), view.project(MAPS), view.tdot(WEIGHTS)
        return *products, view.compute_gram(), frozen.compute_gram(view)


def test_view_passes_match_dense_algebra():
    X = MATRIX - MATRIX[:30].mean(axis=0, dtype=float)
    X, new = X[:30], X[30:]
    expected = X @ MAPS.T, X @ MAPS.T, WEIGHTS.T @ X, X @ X.T, new @ X.T
    for actual, reference in zip(run_passes(Scans(MATRIX), 3), expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=2e-4)


def test_view_passes_are_bitwise_equal_across_threads_and_storage():
    stored = Scans(np.vstack([MATRIX[::-1], MATRIX[:2]]), np.arange(41)[::-1])
    for one, other in zip(run_passes(Scans(MATRIX), 1), run_passes(stored, 4), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("replacement", [MATRIX[::-1], MATRIX[:5]])
def test_unpickling_scans_raises_input_error_if_file_was_replaced(tmp_path, replacement):
    path = tmp_path / "matrix"
    MATRIX.tofile(path)
    sent = pickle.dumps(Scans(np.memmap(path, np.float32, "r", shape=MATRIX.shape)))
    assert len(sent) < MATRIX.nbytes / 4
    np.testing.assert_array_equal(pickle.loads(sent).matrix, MATRIX)
    replacement.tofile(path)
    with pytest.raises(InputError, match="was replaced"):
        pickle.loads(sent)
