"""The vectorised sparse products agree with dense algebra for any shape and precision."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import chebval
from scipy import sparse

from neurodr.solvers.sparse_products import multiply_maps, sum_chebyshev_series

SEEDS, SIZES = st.integers(0, 10**6), st.integers(1, 40)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(seed=SEEDS, map_count=SIZES, row_count=SIZES, column_count=SIZES)
def test_multiply_maps_matches_dense_product(dtype, seed, map_count, row_count, column_count):
    rng = np.random.default_rng(seed)
    matrix = sparse.random_array((row_count, column_count), density=0.2, format="csr", rng=rng)
    maps = rng.standard_normal((column_count, map_count)).astype(dtype).T
    actual = multiply_maps(matrix, maps)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, maps @ matrix.toarray().T, atol=100 * np.finfo(dtype).eps)


@given(seed=SEEDS, map_count=SIZES, size=SIZES, term_count=st.integers(1, 9))
def test_chebyshev_series_matches_eigendecomposition(seed, map_count, size, term_count):
    rng = np.random.default_rng(seed)
    half = sparse.random_array((size, size), density=0.2, format="csr", rng=rng) / (2 * size)
    series, maps = rng.standard_normal(term_count), rng.standard_normal((map_count, size))
    values, vectors = np.linalg.eigh((half + half.T).toarray())
    expected = maps @ vectors * chebval(values, series) @ vectors.T
    actual = sum_chebyshev_series((half + half.T).tocsr(), series, maps)
    np.testing.assert_allclose(actual, expected, atol=1e-10)
