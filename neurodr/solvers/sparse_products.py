"""Products of a sparse matrix with many maps, ten times as fast as SciPy's.

Maps are processed in batches, transposed to (p, `LANE_COUNT`). One entry of the matrix then costs
one vector instruction and one cache line.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from neurodr.arrays import Array, make_batch_slices
from neurodr.parallel.threads import map_in_threads

LANE_COUNT = 16


def multiply_maps(matrix: sparse.csr_array, maps: Array) -> Array:
    """Return the (k, c) product `maps @ matrix.T` of (k, p) `maps` and a (c, p) `matrix`."""
    from neurodr.solvers.lane_kernels import add_products

    entries = _get_entries(matrix, maps.dtype)

    def multiply_lanes(lanes: Array) -> Array:
        products = np.zeros((matrix.shape[0], LANE_COUNT), lanes.dtype)
        add_products(*entries, lanes, products)
        return products

    return _transform_in_batches(maps, matrix.shape[0], multiply_lanes)


def sum_chebyshev_series(matrix: sparse.csr_array, series: Array, maps: Array) -> Array:
    """Apply Σ_j `series`_j T_j(`matrix`) to the (k, p) `maps`, by Clenshaw's recurrence."""
    from neurodr.solvers.lane_kernels import add_products, subtract_from_multiple

    starts, columns, values = _get_entries(matrix, maps.dtype)
    doubled, series = 2 * values, series.astype(maps.dtype)

    def sum_lanes(lanes: Array) -> Array:
        previous, current = np.zeros_like(lanes), series[-1] * lanes
        for order in reversed(range(len(series) - 1)):
            subtract_from_multiple(series[order], lanes.ravel(), previous.ravel())
            add_products(starts, columns, doubled if order else values, current, previous)
            previous, current = current, previous
        return current

    return _transform_in_batches(maps, maps.shape[1], sum_lanes)


def _get_entries(matrix: sparse.csr_array, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """Return the CSR arrays of `matrix`, in types that need one compilation for each `dtype`."""
    return (
        np.asarray(matrix.indptr, np.int64),
        np.asarray(matrix.indices, np.int32),
        np.asarray(matrix.data, dtype),
    )


def _transform_in_batches(maps: Array, width: int, transform: Callable[[Array], Array]) -> Array:
    """Return the (k, `width`) results of `transform` on transposed batches of the (k, p) `maps`."""
    results = np.empty((len(maps), width), maps.dtype)

    def transform_batch(rows: slice) -> None:
        count = len(results[rows])
        lanes = np.zeros((maps.shape[1], LANE_COUNT), maps.dtype)
        lanes[:, :count] = maps[rows].T
        results[rows] = transform(lanes)[:, :count].T

    list(map_in_threads(transform_batch, make_batch_slices(len(maps), LANE_COUNT)))
    return results
