"""The outcome-independent decomposition of each region, and orthonormal bases derived from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from neurodr.arrays import Array, make_batch_slices
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.jit import compile_kernel
from neurodr.solvers.linalg import MAX_DENSE_SIZE, Gram, compute_leading_eigenpairs
from neurodr.solvers.view import View, split_columns

# Memory bounds: basis columns over all regions, and score values over all scans.
_DIMENSION_BUDGET, _SCORE_BUDGET = 20_000, 2**26
MIN_DIMENSIONS, _MAX_DIMENSIONS = 16, 200
_CHUNK_VALUES = 2**24
_MAX_FULL_EIGH_SIZE = 800  # for a larger Gram matrix a partial solver is faster
_BATCH_VALUES = 2**18


@dataclass(frozen=True)
class RegionScores:
    """G regions of n scans, each reduced to at most m orthonormal directions in its voxels."""

    labels: Array  # (G,)
    columns: list[Array]  # each region's p_j columns
    directions: list[Array]  # (p_j, m_j) each; the first is uniform
    scores: Array  # (G, n, m): the scans along the directions, padded with zeros
    tolerances: Array  # (G,) sums of squares up to this are rounding error
    fixed: Array  # (n, 1 or 2): the intercept, and the whole-brain mean if it is in the model
    n_voxels: int

    @property
    def has_whole_brain(self) -> bool:
        return self.fixed.shape[1] > 1

    def compute_fixed_excluding(self, regions: list[int]) -> Array:
        """Return `fixed` with the voxels of `regions` removed from the whole-brain mean."""
        root_sizes = np.sqrt([len(self.columns[region]) for region in regions])
        fixed = self.fixed.copy()
        fixed[:, 1:] -= (root_sizes @ self.scores[regions, :, 0] / self.n_voxels)[:, None]
        return fixed

    def take_rows(self, rows: Array, rank: int) -> RegionScores:
        """Keep the (n,) mask `rows` of the scores, and each region's first `rank` directions."""
        scores = self.scores[..., :rank].compress(rows, axis=1)
        return replace(self, scores=scores, fixed=self.fixed[rows])

    def project_region(self, view: View, region: int) -> Array:
        """Project the scans of `view` onto the m_j directions of `region`."""
        columns, directions = self.columns[region], self.directions[region]
        scores = np.zeros((view.shape[0], directions.shape[1]))
        for chunk in split_columns(view.shape[0], len(columns)):
            scores += view.read_block(columns[chunk]).astype(float) @ directions[chunk]
        return scores


def decompose_regions(view: View, regions: Array, whole_brain: bool = True) -> RegionScores:
    """Decompose each region of the (p,) labels `regions`, in which 0 means no region.

    With `whole_brain`, the principal components are adjusted for each scan's mean over all voxels.
    """
    n = view.shape[0]
    labels, columns = _group_columns_by_label(regions)
    max_rank = min(_compute_max_rank(n, len(labels)), max(map(len, columns)))
    # A voxel's rounding error is proportional to the offset that the view subtracts.
    offset_squares = np.square(np.linalg.qr(view.design, "r") @ view.offsets).sum(axis=0)
    fixed = _build_fixed_columns(view, offset_squares) if whole_brain else np.ones((n, 1))
    scores = np.zeros((len(labels), n, max_rank), view.dtype)
    tolerances = np.empty(len(labels))
    eps = float(np.finfo(view.dtype).eps)

    def decompose_region(region: int) -> Array:
        matrix = _RegionMatrix(view.select_columns(columns[region]))
        tolerances[region] = eps**0.75 * matrix.sum_of_squares
        tolerances[region] += (4 * eps) ** 2 * offset_squares[columns[region]].sum()
        directions, region_scores = matrix.compute_components(fixed, max_rank, tolerances[region])
        scores[region, :, : region_scores.shape[1]] = region_scores
        return directions

    directions = list(map_in_threads(decompose_region, range(len(labels))))
    return RegionScores(labels, columns, directions, scores, tolerances, fixed, view.shape[1])


def _group_columns_by_label(regions: Array) -> tuple[Array, list[Array]]:
    """Return the non-zero labels in `regions`, and the column indices of each."""
    labelled_columns = np.flatnonzero(regions)
    order = labelled_columns[np.argsort(regions[labelled_columns], kind="stable")]
    labels, starts = np.unique(regions[order], return_index=True)
    return labels, np.split(order, starts[1:])


def _compute_max_rank(n_scans: int, n_regions: int) -> int:
    """Return the number of directions to keep per region, within both memory budgets."""
    rank_by_dimensions = min(n_scans // 4, _DIMENSION_BUDGET // n_regions, _MAX_DIMENSIONS)
    rank_by_memory = max(_SCORE_BUDGET // (n_scans * n_regions), 1)
    return min(max(rank_by_dimensions, MIN_DIMENSIONS), rank_by_memory, n_scans)


def estimate_decomposition_size(n_scans: int, n_features: int) -> tuple[int, int]:
    """Return approximate upper bounds, over atlases, on the number of scores and on the rank."""
    score_count = min(n_scans * min(n_features, _DIMENSION_BUDGET), _SCORE_BUDGET)
    return score_count, min(_compute_max_rank(n_scans, 1), n_features)


def _build_fixed_columns(view: View, offset_squares: Array) -> Array:
    """Return the intercept and, unless it is constant across scans, the whole-brain mean.

    `offset_squares` is the (p,) sum of squares that `view` subtracts, which scales rounding error.
    """
    n, p = view.shape
    mean, squares = np.zeros(n), offset_squares.sum()
    for _, block in view.iterate_blocks():
        mean += block.sum(axis=1, dtype=float) / p
        squares += float(np.vdot(block, block))
    varies = n * mean.var() > (4 * float(np.finfo(np.float32).eps)) ** 2 * squares / p
    return np.column_stack([np.ones(n), mean] if varies else [np.ones(n)])


class _RegionMatrix:
    """One region's values as a matrix M, oriented to have no more rows than columns.

    A large M is read in column chunks, and M M' is applied as an operator without being formed.
    """

    def __init__(self, view: View) -> None:
        n, self.size = view.shape
        self.dtype, self.is_wide = view.dtype, self.size > n
        short_side, long_side = sorted(view.shape)
        self._chunks = make_batch_slices(long_side, max(_CHUNK_VALUES // short_side, 1))
        # No reference to self, or each region's values would stay until a garbage collection.
        self._read = lru_cache(maxsize=1)(partial(_read_chunk, view, self._chunks))
        self.uniform = np.full((self.size, 1), self.size**-0.5, self.dtype)
        mean = (self._multiply_vectors if self.is_wide else self._multiply_transposed)(self.uniform)
        self.mean = mean[:, 0].astype(float)
        self._dense_gram: Any = None
        if short_side <= MAX_DENSE_SIZE:
            self._dense_gram = sum(
                (block @ block.T).astype(float) for block in self._iterate_blocks()
            )
            self.sum_of_squares = float(np.trace(self._dense_gram))
        else:
            self.sum_of_squares = float(view.compute_sums_of_squares().sum())
        self._shape = short_side, short_side

    @property
    def gram(self) -> Gram:
        if self._dense_gram is not None:
            return self._dense_gram
        return LinearOperator(
            self._shape, self._multiply_gram, matmat=self._multiply_gram, dtype=float
        )

    def _iterate_blocks(self) -> Iterator[Array]:
        return map(self._read, range(len(self._chunks)))

    def _multiply_vectors(self, vectors: Array) -> Array:
        """Return M @ `vectors`."""
        pairs = zip(self._iterate_blocks(), self._chunks, strict=True)
        products = (block @ vectors[chunk].astype(self.dtype) for block, chunk in pairs)
        return sum(products, np.zeros((1, 1)))

    def _multiply_transposed(self, vectors: Array) -> Array:
        """Return M' @ `vectors`."""
        return np.vstack([block.T @ vectors.astype(self.dtype) for block in self._iterate_blocks()])

    def _multiply_gram(self, vectors: Array) -> Array:
        """Return M M' @ `vectors`."""
        cast_vectors = vectors.astype(self.dtype)
        return sum(
            (block @ (block.T @ cast_vectors) for block in self._iterate_blocks()),
            np.zeros(cast_vectors.shape),
        )

    def compute_components(
        self, fixed: Array, max_rank: int, tolerance: float
    ) -> tuple[Array, Array]:
        """Return up to `max_rank` (p_j, m_j) directions and the (n, m_j) scores along them.

        The first direction is uniform. The others are the principal components adjusted for `fixed`
        and for the region's mean, whose sums of squares exceed `tolerance`.
        """
        count = min(max_rank, self.size) - 1
        if count == 0:
            return self.uniform, self.mean[:, None]
        nuisance = orth(fixed / np.linalg.norm(fixed, axis=0))
        mean_residual = self.mean - nuisance @ (nuisance.T @ self.mean)
        if mean_residual @ mean_residual > tolerance:
            nuisance = np.column_stack([nuisance, mean_residual / np.linalg.norm(mean_residual)])
        decompose = self._decompose_dual if self.is_wide else self._decompose_primal
        directions, scores = decompose(nuisance, count, tolerance)
        return np.hstack([self.uniform, directions]), np.column_stack([self.mean, scores])

    def _decompose_primal(
        self, nuisance: Array, count: int, tolerance: float
    ) -> tuple[Array, Array]:
        """Compute `count` components, adjusted for `nuisance`, from the voxels' Gram matrix."""
        explained = self._multiply_vectors(nuisance)
        directions = self._compute_deflated_eigenpairs(explained, explained, count, tolerance)[
            1
        ].astype(self.dtype)
        return directions, self._multiply_transposed(directions)

    def _decompose_dual(self, nuisance: Array, count: int, tolerance: float) -> tuple[Array, Array]:
        """Compute `count` components, adjusted for `nuisance`, from the scans' Gram matrix."""
        cross_products = self.gram @ nuisance
        cross_products -= nuisance @ (nuisance.T @ cross_products) / 2
        factors = np.hstack([nuisance, cross_products]), np.hstack([cross_products, nuisance])
        values, vectors = self._compute_deflated_eigenpairs(*factors, count, tolerance)
        duals = (vectors - nuisance @ (nuisance.T @ vectors)) / np.sqrt(values)
        return self._multiply_transposed(duals), self.gram @ duals if len(values) else duals

    def _compute_deflated_eigenpairs(
        self, left: Array, right: Array, count: int, tolerance: float
    ) -> tuple[Array, Array]:
        """Return up to `count` eigenpairs of M M' - `left` `right`' that exceed `tolerance`."""
        scale = self.sum_of_squares or 1.0
        if isinstance(self.gram, np.ndarray):
            gram = ((self.gram - left @ right.T) / scale).astype(self.dtype)
        else:
            gram = (self.gram - aslinearoperator(left) @ aslinearoperator(right.T)) / scale
        use_full_solver = isinstance(gram, np.ndarray) and len(gram) <= _MAX_FULL_EIGH_SIZE
        values, vectors = (
            _compute_dense_eigenpairs if use_full_solver else compute_leading_eigenpairs
        )(gram, count)
        values = values.astype(float) * scale
        return values[values > tolerance], vectors[:, values > tolerance]


def _read_chunk(view: View, chunks: list[slice], chunk_index: int) -> Array:
    """Read the columns `chunks[chunk_index]` of M from `view`."""
    n, p = view.shape
    if p > n:
        return view.read_block(chunks[chunk_index])
    return view.take(np.arange(n)[chunks[chunk_index]]).read_block(slice(None)).T


@compile_kernel
def _compute_dense_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` leading eigenpairs. NumPy would upcast, and SciPy would hold the GIL."""
    values, vectors = np.linalg.eigh(gram)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


@dataclass(frozen=True)
class RegionBases:
    """The basis Q_j of each region, with Q_j' W Q_j = I and Q_j' W fixed = 0.

    Column 0 is the region's mean and the others are in descending order of variance, so the first k
    columns represent the region at rank k. A constant column is zero. Rows of weight 0 do not
    affect the basis, but are projected onto it.
    """

    source: RegionScores
    weights: Array  # (n,) W
    fixed: Array  # (n, f), orthonormal under W
    columns: Array  # (G, m, n): a column of a basis is a row here, to be contiguous
    variances: Array  # (G, m) sums of squares along unit directions in the voxels
    rotations: Array  # (G, m, m) from coefficients on the columns to those on the directions

    @cached_property
    def varying(self) -> Array:
        """(G,) whether each region has non-zero variance."""
        return self.variances.max(axis=1) > 0

    def rotate_coefficients(self, region: int, coefficients: Array) -> Array:
        """Convert (k,) `coefficients` on the basis of `region` to (m,) on its directions."""
        return self.rotations[region, :, : len(coefficients)] @ coefficients

    def compute_correlations(
        self, residual: Array, fitted_basis: Array, regions: Array
    ) -> tuple[Array, Array, Array]:
        """Compute three (R, m) statistics of the columns of `regions` in one pass.

        They are Q' W `residual`, the mean of `residual`² weighted by the squared column, and the
        column's sum of squared products with the (n, k) `fitted_basis`.
        """
        scale = np.abs(residual).max() or 1.0  # In single precision, squares could overflow.
        weighted = self.weights * residual / scale
        vectors = np.vstack(
            [weighted, weighted * residual / scale, fitted_basis.T], dtype=self.columns.dtype
        )
        products, residual_variances, overlaps = _compute_column_sums(
            self.columns, regions, np.ascontiguousarray(vectors)
        )
        return products * scale, residual_variances * scale**2, overlaps


def compute_subject_weights(groups: Array, used_rows: Array) -> Array:
    """Return (n,) weights that sum to 1 over the `used_rows` of each group, and are 0 elsewhere."""
    group_codes = np.unique(groups, return_inverse=True)[1]
    return used_rows / np.maximum(np.bincount(group_codes, used_rows), 1)[group_codes]


def orthonormalize_regions(
    source: RegionScores, weights: Array, design: Array | None = None
) -> RegionBases:
    """Orthonormalize `source` under (n,) `weights`, adjusting for the optional (n, q) `design`."""
    n_regions, n, m = source.scores.shape
    fixed = source.fixed if design is None else np.hstack([design, source.fixed])
    fixed = orthonormalize_fixed(fixed, weights)
    columns = np.empty((n_regions, m, n), source.scores.dtype)
    variances, rotations = np.empty((n_regions, m)), np.empty((n_regions, m, m))

    def process_batch(batch: slice) -> None:
        scores = source.scores[batch].swapaxes(1, 2).astype(float, order="C")
        scores -= scores @ (fixed.T * weights).T @ fixed.T
        weighted_scores = scores * np.sqrt(weights)
        tolerances = source.tolerances[batch] * weights.max()
        variances[batch], rotations[batch] = _whiten_grams(
            weighted_scores @ weighted_scores.swapaxes(1, 2), tolerances
        )
        columns[batch] = rotations[batch].swapaxes(1, 2) @ scores

    step = max(1, _BATCH_VALUES // (n * m))
    list(
        map_in_threads(
            process_batch,
            [slice(start, start + step) for start in range(0, n_regions, step)],
        )
    )
    return RegionBases(source, weights, fixed, columns, variances, rotations)


def orthonormalize_fixed(fixed: Array, weights: Array) -> Array:
    """Return a basis of the (n, f) `fixed`, orthonormal under `weights`, the intercept first."""
    total = weights.sum()
    scale = np.sqrt(weights @ fixed**2)
    centred = (fixed - weights @ fixed / total) / np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh((centred.T * weights) @ centred)
    varies = values > 1e-12
    basis = centred @ vectors[:, varies] / np.sqrt(values[varies])
    return np.asfortranarray(np.column_stack([np.full(len(fixed), total**-0.5), basis]))


def _whiten_grams(grams: Array, tolerances: Array) -> tuple[Array, Array]:
    """Return variances and rotations that whiten (G, m, m) `grams`, keeping the mean first."""
    mean_variances = grams[:, 0, 0]
    slopes = (
        grams[:, 0, 1:] / np.where(mean_variances > tolerances, mean_variances, np.inf)[:, None]
    )
    values, vectors = np.linalg.eigh(grams[:, 1:, 1:] - grams[:, 1:, :1] * slopes[:, None])
    variances = np.column_stack([mean_variances, values[:, ::-1]])
    variances[variances <= tolerances[:, None]] = 0
    rotations = np.zeros_like(grams)
    rotations[:, 0, 0] = 1
    rotations[:, 1:, 1:] = vectors[:, :, ::-1]
    rotations[:, :1, 1:] = -slopes[:, None] @ rotations[:, 1:, 1:]
    return variances, rotations / np.sqrt(np.where(variances > 0, variances, np.inf))[:, None]


@partial(compile_kernel, fastmath={"reassoc"})  # Allows vectorised sums.
def _compute_column_sums(columns: Array, regions: Array, vectors: Array) -> Array:
    """Compute the (3, R, m) sums of `compute_correlations`. BLAS would first copy `columns`."""
    _, m, n = columns.shape
    sums, zero = np.zeros((3, len(regions), m)), columns.dtype.type(0)
    weighted, squared = vectors[0], vectors[1]
    for row_index, region in enumerate(regions):
        for column in range(m):
            values, product, residual_variance = columns[region, column], zero, zero
            for row in range(n):
                product += values[row] * weighted[row]
                residual_variance += values[row] * values[row] * squared[row]
            sums[0, row_index, column], sums[1, row_index, column] = product, residual_variance
            for index in range(2, len(vectors)):
                fitted_vector, product = vectors[index], zero
                for row in range(n):
                    product += values[row] * fitted_vector[row]
                sums[2, row_index, column] += product**2
    return sums
