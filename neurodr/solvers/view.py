"""The solvers' access to the data: selected rows, adjusted for covariates lazily, without a copy.

Every pass is split by shape alone and summed in order, so no result depends on the thread count.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import combinations_with_replacement
from operator import iadd
from typing import Any

import numpy as np

from neurodr.arrays import Array, make_batch_slices
from neurodr.errors import InputError
from neurodr.parallel.once import Futures, compute_once
from neurodr.parallel.threads import map_in_threads, wait_for_result
from neurodr.solvers.jit import compile_kernel
from neurodr.solvers.linalg import MAX_DENSE_SIZE, FactoredGram, Gram, regress_subsets

Columns = slice | Array
_BLOCK_VALUES, _MAX_BLOCK_VALUES = 2**20, 2**21
_MIN_BLOCK_COLUMNS = 1024
_GRAM_TILE = 1024
_PASS_ROWS = 512  # Wide tiles read a memory map in long runs.
# Above this many scans, solvers pass over the scans rather than hold their inner products.
MAX_GRAM_SIZE = 4000
_CHECKED_ROW_COUNT = 32  # rows, and as many columns


def split_columns(n_rows: int, n_columns: int) -> list[slice]:
    """Return slices of `n_columns` whose blocks of `n_rows` rows fit in the processor's cache."""
    n_rows = max(n_rows, 1)
    min_columns = min(_MIN_BLOCK_COLUMNS, _MAX_BLOCK_VALUES // n_rows + 1)
    return make_batch_slices(n_columns, max(min_columns, _BLOCK_VALUES // n_rows))


def _fill_blocks(out: Array, n_rows: int, compute: Callable[[slice], Any]) -> Array:
    """Fill the (k, p) `out` with `compute(columns)` for each block of columns, in parallel."""

    def fill_block(columns: slice) -> None:
        out[:, columns] = compute(columns)

    list(map_in_threads(fill_block, split_columns(n_rows, out.shape[1])))
    return out


@dataclass(frozen=True)
class Correction:
    """A voxelwise correction of N scans: `(x - design @ offsets) * scales[batch]`."""

    design: Array  # (N, q)
    offsets: Array  # (q, p)
    batch: Array  # (N,)
    scales: Array  # (batches, p)


@dataclass(frozen=True)
class Scaling:
    """The imputation and scaling of columns with different units, applied before any correction."""

    fills: Array  # (p,) what stands for NaN
    scales: Array  # (p,)
    bounds: Array | None = None  # (2, p) to which values are clipped before they are scaled


class Scans:
    """N scans by p voxels: rows of an array or a memory map, and their shared Gram matrix."""

    def __init__(
        self,
        matrix: Array,
        rows: Array | None = None,
        correction: Correction | None = None,
        scaling: Scaling | None = None,
        source: Scans | None = None,
    ) -> None:
        self._source = source
        self.matrix = matrix
        self.rows = np.arange(len(matrix)) if rows is None else rows
        self.correction, self.scaling = correction, scaling
        self.shape = (len(self.rows), matrix.shape[1])
        self.dtype = matrix.dtype
        in_order = np.array_equal(self.rows, np.arange(len(matrix)))
        self._direct = in_order and not (correction or scaling)
        self._cache: Futures = {}

    @property
    def source(self) -> Scans:
        """The scans that these were scaled or corrected from, whose cache all folds share."""
        return self._source.source if self._source else self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a memory map as its file name, and not as its contents."""
        matrix = self.matrix
        if not isinstance(matrix, np.memmap):
            return Scans, (matrix, self.rows, self.correction, self.scaling)
        layout = (matrix.filename, matrix.dtype, "r", matrix.offset, matrix.shape)
        return _reopen_scans, (
            layout,
            _sample_bytes(matrix),
            self.rows,
            self.correction,
            self.scaling,
        )

    def read_block(self, rows: Columns, columns: Columns) -> Array:
        """Return a copy of `rows` and `columns`, with any scaling and correction applied."""
        stored = self.rows[rows]
        if isinstance(columns, slice):
            block = np.asarray(self.matrix)[stored, columns]
        else:
            block = np.empty((len(stored), len(columns)), self.dtype)
            _gather_block(np.asarray(self.matrix), stored, columns, block)
        if scaling := self.scaling:
            np.copyto(block, scaling.fills[columns], where=np.isnan(block))
            if scaling.bounds is not None:
                block.clip(*scaling.bounds[:, columns], out=block)
            block *= scaling.scales[columns]
        if correction := self.correction:
            block -= correction.design[rows].astype(self.dtype) @ correction.offsets[:, columns]
            block *= correction.scales[:, columns][correction.batch[rows]]
        return block

    def _map_tiles(
        self, columns: slice, compute: Callable[[slice, Array], Array]
    ) -> Iterator[Array]:
        """Yield `compute(rows, tile)` for each batch of rows of `columns`, in parallel."""

        matrix, direct = np.asarray(self.matrix), self._direct

        def read(rows: slice) -> Array:
            return compute(
                rows, matrix[rows, columns] if direct else self.read_block(rows, columns)
            )

        return map_in_threads(read, make_batch_slices(self.shape[0], _PASS_ROWS))

    def _split_tile_columns(self) -> list[slice]:
        return split_columns(min(self.shape[0], _PASS_ROWS), self.shape[1])

    def dot(self, maps: Array) -> Array:
        """Return the (N, k) scores of the (k, p) `maps`."""
        parts = map_in_threads(
            lambda c: np.hstack([*self._map_tiles(c, lambda _, tile: maps[:, c] @ tile.T)]),
            (columns for columns in self._split_tile_columns() if maps[:, columns].any()),
        )
        return sum(parts, np.zeros((len(maps), self.shape[0]))).T

    def tdot(self, weights: Array) -> Array:
        """Return the (k, p) sums of the scans under the (N, k) `weights`."""
        left = np.ascontiguousarray(weights.T, dtype=self.dtype)
        maps = np.empty((len(left), self.shape[1]), self.dtype)
        return _fill_blocks(
            maps,
            min(self.shape[0], _PASS_ROWS),
            lambda c: reduce(iadd, self._map_tiles(c, lambda rows, tile: left[:, rows] @ tile)),
        )

    def compute_gram(self) -> Array:
        """Return the cached (N, N) inner products about the mean scan. Views re-centre them."""
        return self.compute_once("gram", None, self._compute_centred_gram)

    def compute_once[T](self, name: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `name` and `key`.

        All folds share the result, so it must not carry one scan's values into another's fit.
        """
        return compute_once(self._cache, (name, key), compute)

    def get_cached(self, name: str, key: Hashable) -> Any:
        """Return the result of `compute_once` for `name` and `key`, or None."""
        future = self._cache.get((name, key))
        return wait_for_result(future) if future else None

    def _compute_centred_gram(self) -> Array:
        """Compute the Gram matrix by tiles, so that no thread holds an (N, N) array."""
        n, p = self.shape
        mean = self.tdot(np.full((n, 1), 1 / n))

        def read_centred(rows: slice, columns: slice) -> Array:
            block = self.read_block(rows, columns)
            block -= mean[:, columns]
            return block

        def compute_tile(rows: slice, others: slice) -> Array:
            def compute_product(columns: slice) -> Array:
                block = read_centred(rows, columns)
                return block @ (block if others == rows else read_centred(others, columns)).T

            total = np.zeros(gram[rows, others].shape)
            for part in map_in_threads(compute_product, split_columns(min(n, _GRAM_TILE // 2), p)):
                total += part
            return total

        gram = np.empty((n, n))
        for rows, others in combinations_with_replacement(make_batch_slices(n, _GRAM_TILE), 2):
            gram[rows, others] = compute_tile(rows, others)
            gram[others, rows] = gram[rows, others].T
        return gram


class _ColumnSubset(Scans):
    def __init__(self, parent: Scans, columns: Array) -> None:
        super().__init__(parent.matrix, parent.rows)
        self._whole, self._columns, self._direct = parent, columns, False
        self.shape = (parent.shape[0], len(columns))

    def read_block(self, rows: Columns, columns: Columns) -> Array:
        selected = self._columns[columns]
        if len(selected) and (np.diff(selected) == 1).all():
            return self._whole.read_block(rows, slice(selected[0], selected[-1] + 1))
        return self._whole.read_block(rows, selected)


class View:
    """n scans by p voxels, adjusted for a design: `scans[rows] - design @ offsets`.

    `View.fit` learns the offsets, and is centred. `select_held_out` carries them to other rows.
    Rows may repeat. Maps are always (k, p) in the scans' precision; the rest is float64.
    """

    def __init__(
        self, scans: Scans, rows: Array, design: Array, offsets: Array, hat: Array | None = None
    ) -> None:
        self.scans = scans
        self.rows = rows
        self.design = design  # (n, q); the first column is the intercept
        self.offsets = offsets  # (q, p)
        self._hat = hat  # (q, N), with offsets = hat @ scans, when they came from these scans
        self.shape = (len(rows), scans.shape[1])
        self.dtype = scans.dtype

    @classmethod
    def fit(
        cls, scans: Scans | Array, rows: Array | None = None, design: Array | None = None
    ) -> View:
        """Regress the (n, q) `design`, by default an intercept, out of `rows` of `scans`."""
        scans = scans if isinstance(scans, Scans) else Scans(scans)
        rows = np.arange(scans.shape[0]) if rows is None else rows
        design = np.ones((len(rows), 1)) if design is None else design
        inverse = np.linalg.pinv(design, rcond=1e-10)
        offsets = np.empty((design.shape[1], scans.shape[1]), scans.dtype)
        # In float64, so that a constant voxel comes out as exact zeros.
        _fill_blocks(
            offsets, len(rows), lambda c: inverse @ scans.read_block(rows, c).astype(float)
        )
        return cls(scans, rows, design, offsets, _scatter_rows(inverse.T, rows, scans.shape[0]).T)

    @classmethod
    def from_offsets(
        cls, scans: Scans | Array, offsets: Array | None = None, design: Array | None = None
    ) -> View:
        """View all `scans` under (q, p) `offsets` that were fitted elsewhere; by default zero."""
        scans = scans if isinstance(scans, Scans) else Scans(scans)
        offsets = np.zeros((1, scans.shape[1]), scans.dtype) if offsets is None else offsets
        design = np.ones((scans.shape[0], 1)) if design is None else design
        return cls(scans, np.arange(scans.shape[0]), design, offsets)

    def select_held_out(self, rows: Array, design: Array | None = None) -> View:
        """View other `rows` of the same scans, with their `design`, under this view's offsets."""
        design = np.ones((len(rows), 1)) if design is None else design
        return View(self.scans, rows, design, self.offsets, self._hat)

    def take(self, indices: Array) -> View:
        """View the rows at `indices` of this view, under its offsets."""
        if np.array_equal(indices, np.arange(self.shape[0])):
            return self  # With its cached sums of squares.
        return self.select_held_out(self.rows[indices], self.design[indices])

    def select_columns(self, columns: Array) -> View:
        """View `columns` of this view, under its offsets."""
        scans = _ColumnSubset(self.scans, columns)
        return View(scans, self.rows, self.design, self.offsets[:, columns], self._hat)

    def refit(self, indices: Array) -> View:
        """View the rows at `indices` under offsets fitted to them alone: an inner training fold."""
        return View.fit(self.scans, self.rows[indices], self.design[indices])

    def read_block(self, columns: Columns) -> Array:
        """Return a copy of the adjusted values of `columns`, for all n rows."""
        block = self.scans.read_block(self.rows, columns)
        offsets = self.offsets[:, columns].astype(self.dtype, copy=False)
        block -= offsets if len(offsets) == 1 else self.design.astype(self.dtype) @ offsets
        return block

    def iterate_blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield each slice of columns with its adjusted values."""
        return ((columns, self.read_block(columns)) for columns in split_columns(*self.shape))

    def dot(self, maps: Array) -> Array:
        """Return the (n, k) scores of the (k, p) `maps`, computed in the scans' precision."""
        maps = maps.astype(self.dtype, copy=False)
        return self.scans.dot(maps)[self.rows] - self.design @ (self.offsets @ maps.T)

    def regress_scores(self, maps: Array, subsets: Sequence[Array], design: Array) -> Array:
        """Regress the score of each of the (k, p) `maps` on `design`, in its own subset of rows.

        Returns (q, k) coefficients. `design` must lie in the span of the one that this view was
        fitted to, so that they are zero for complete rows, with no pass over the scans.
        """
        if all(len(rows) == self.shape[0] for rows in subsets):
            return np.zeros((design.shape[1], len(maps)))
        return regress_subsets(self.dot(maps), subsets, design)

    def tdot(self, weights: Array) -> Array:
        """Return the (k, p) sums of the adjusted rows under the (n, k) `weights`."""
        scattered = _scatter_rows(weights, self.rows, self.scans.shape[0])
        explained = self.design.T @ weights
        if self._hat is not None:
            return self.scans.tdot(scattered - self._hat.T @ explained)
        sums = self.scans.tdot(scattered)
        if self.offsets.any():
            sums -= explained.T @ self.offsets
        return sums

    def project(self, maps: Array) -> Array:
        """Return `dot(maps)` in float64, so that a row's scores do not depend on the other rows."""
        used = (columns for columns in split_columns(*self.shape) if maps[:, columns].any())
        parts = map_in_threads(lambda c: self.read_block(c).astype(float) @ maps[:, c].T, used)
        return sum(parts, np.zeros((self.shape[0], len(maps))))

    def compute_sums_of_squares(self) -> Array:
        """Return the (p,) sum of squares of each adjusted column."""
        return self._sums_of_squares.copy()

    @cached_property
    def _sums_of_squares(self) -> Array:
        def sum_squares(columns: slice) -> Array:
            block = self.read_block(columns)
            return np.einsum("ij,ij->j", block, block)

        return _fill_blocks(np.empty((1, self.shape[1])), self.shape[0], sum_squares)[0]

    def build_gram_operator(self) -> Gram:
        """Return the Gram matrix, or an operator for it if n is large or exceeds p."""
        n, p = self.shape
        if p < n and n * p <= MAX_DENSE_SIZE**2:
            return FactoredGram(self.read_block(slice(None)).astype(float))
        if p < n and p <= MAX_DENSE_SIZE:
            return _TallGramProducts(self)
        is_small = n <= p and self.scans.shape[0] <= MAX_GRAM_SIZE
        return self.compute_gram() if is_small else _GramProducts(self)

    def compute_gram(self, other: View | None = None) -> Array:
        """Return a new (n, m) array of inner products with the rows of `other`, or of this view."""
        other = other or self
        if self._hat is None or other._hat is None or self.scans is not other.scans:
            return self._compute_gram_from_voxels(other)
        shared = self.scans.compute_gram()
        row_values, other_values = self._hat @ shared, other._hat @ shared
        products = shared[np.ix_(self.rows, other.rows)]
        left = np.hstack(
            [self.design, other_values[:, self.rows].T - self.design @ row_values @ other._hat.T]
        )
        right = np.vstack([row_values[:, other.rows], other.design.T])
        for rows in make_batch_slices(len(products), _GRAM_TILE):  # No second array of this size.
            products[rows] -= left[rows] @ right
        return products

    def _compute_gram_from_voxels(self, other: View) -> Array:
        products = np.zeros((self.shape[0], other.shape[0]))

        def add_products(row_values: Array, other_values: Array, rows: slice) -> None:
            products[rows] += row_values[rows] @ other_values.T

        for columns in split_columns(max(products.shape), self.shape[1]):
            row_values, other_values = (
                view.read_block(columns).astype(float) for view in (self, other)
            )
            list(
                map_in_threads(
                    partial(add_products, row_values, other_values),
                    make_batch_slices(len(products), _GRAM_TILE // 8),
                )
            )
        return products


@dataclass(frozen=True)
class _GramProducts:
    view: View

    @property
    def shape(self) -> tuple[int, int]:
        return self.view.shape[0], self.view.shape[0]

    def __matmul__(self, weights: Array) -> Array:
        columns = weights.reshape(len(weights), -1)
        return self.view.dot(self.view.tdot(columns)).reshape(weights.shape)

    def trace(self) -> float:
        return float(self.view.compute_sums_of_squares().sum())


class _TallGramProducts(_GramProducts):
    def compute_column_products(self) -> Array:
        def compute_product(rows: slice) -> Array:
            block = self.view.take(np.arange(n)[rows]).read_block(slice(None))
            return block.T @ block

        n, p = self.view.shape
        return sum(
            map_in_threads(compute_product, make_batch_slices(n, _PASS_ROWS)), np.zeros((p, p))
        )

    def compute_scores(self, directions: Array) -> Array:
        return self.view.dot(directions.T)


@compile_kernel
def _gather_block(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """Copy `rows` and `columns` of `matrix` to `out`, faster than `np.ix_`.

    NumPy allocates `out`, since numba would not request huge pages.
    """
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            out[i, j] = matrix[row, column]


def _sample_bytes(matrix: Array) -> bytes:
    rows, columns = (max(1, size // _CHECKED_ROW_COUNT) for size in matrix.shape)
    return matrix[::rows, ::columns].tobytes()


def _reopen_scans(layout: tuple[Any, ...], sampled_bytes: bytes, *settings: Any) -> Scans:
    """Open the memory map `layout` in a worker, and check that it still has `sampled_bytes`."""
    with suppress(ValueError):  # The file is now too short.
        matrix = np.memmap(*layout)
        if _sample_bytes(matrix) == sampled_bytes:
            return Scans(matrix, *settings)
    raise InputError(f"{layout[0]} was replaced while the run was using it. Run it again.")


def _scatter_rows(values: Array, rows: Array, n_rows: int) -> Array:
    """Sum the (n, k) `values` into their `rows` of an (`n_rows`, k) array."""
    scattered = np.zeros((n_rows, values.shape[1]))
    np.add.at(scattered, rows, values)
    return scattered
