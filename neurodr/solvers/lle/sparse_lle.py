"""Sparse LLE: a sparse, smooth basis in which neighbours reconstruct the scans best.

    minimise  ||X - W X B A'||² + penalties(B),   A'A = I

For fixed W this is sparse PCA with predictors W X. W is then recomputed from the neighbours in
X B, so the algorithm is a fixed-point iteration and not a descent.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.solvers.graph import Graph
from neurodr.solvers.linalg import compute_inverse_root, is_above_rounding, normalize_rows
from neurodr.solvers.lle.lle import compute_barycentric_weights
from neurodr.solvers.lle.neighbors import DistinctScans, Neighbourhood
from neurodr.solvers.prox import Prox
from neurodr.solvers.spca.initialization import compute_principal_start
from neurodr.solvers.spca.penalties import RelativePenalty
from neurodr.solvers.spca.reconstruction import Reconstruction
from neurodr.solvers.spca.sparse_pca import solve_sparse_pca
from neurodr.solvers.view import View

MAX_SUPERVOXELS = 30_000
MAX_SUPPORT_FRACTION = 0.25  # of the supervoxels, in one eigenimage
VALIDATION_FOLDS = 5  # one of which is held out
MIN_VARIANCE_RATIO = 2.5  # times the median component's held-out variance
SIGNIFICANT_Z = 4.0
SPARE_DIMENSIONS = 2
SOLVER_STEPS = 3
LINK_CHANGE_TOLERANCE = 0.1  # fraction of links that change in the last iteration

_PROX_TOL, _PROX_ROUNDS = 1e-3, 4


@dataclass(frozen=True)
class Screening:
    """Sparse principal components, in descending order of held-out variance."""

    maps: Array  # (r, m), of unit norm
    above_noise: Array  # (r,) booleans
    curved: Array  # (r,) booleans, among those

    @property
    def seed_indices(self) -> Array:
        """The initial basis: the curved maps, else those above noise, else all."""
        chosen = self.curved if self.curved.any() else self.above_noise
        return np.flatnonzero(chosen) if chosen.any() else np.arange(len(chosen))

    @property
    def seeds(self) -> Array:
        return self.maps[self.seed_indices]

    @property
    def nuisance(self) -> Array:
        """The linear components with more variance than the first curved one."""
        return self.maps[: self.curved.argmax()]


@dataclass(frozen=True)
class SparseProblem:
    """n distinct scans by m standardised supervoxels in float64, with the parameters."""

    view: View
    groups: Array
    graph: Graph
    penalties: RelativePenalty
    rule: Neighbourhood

    def screen_components(self, held_out: Array, count: int) -> Screening:
        """Fit `count` sparse components and evaluate them on the boolean rows `held_out`."""
        training = self.view.refit(np.flatnonzero(~held_out))
        gram = training.build_gram_operator()
        start = compute_principal_start(training, gram, min(count, training.shape[0] // 2))
        if not start.size:
            raise InputError("An embedding needs scans that differ, but X has near-zero variance.")
        loss = Reconstruction(gram)
        basis = solve_sparse_pca(
            training, loss, start, self.graph, self.penalties, max_iter=SOLVER_STEPS
        )
        if not len(maps := _normalize_maps(basis.maps)):
            raise InputError(
                f"All eigenimages are empty at smoothness={self.penalties.smoothness:g}. Lower it."
            )
        rows, design = self.view.rows[held_out], self.view.design[held_out]
        variances = np.mean(training.select_held_out(rows, design).dot(maps) ** 2, axis=0)
        order = np.argsort(-variances, kind="stable")
        maps, variances = maps[order], variances[order]
        above_noise = variances > MIN_VARIANCE_RATIO * np.median(variances)
        curved = above_noise.copy()
        curved[above_noise] = self.compute_curvature_z(maps[above_noise]) > SIGNIFICANT_Z
        return Screening(maps, above_noise, curved)

    def compute_curvature_z(self, maps: Array) -> Array:
        """Test whether the core of each of the (r, m) `maps` depends on its squared score.

        Returns (r,) z statistics, standard normal for Gaussian scans. The score and all earlier
        scores are regressed out first.
        """
        scores = np.linalg.qr(self.view.dot(maps))[0]
        subject_indices = np.unique(self.groups, return_inverse=True)[1]
        statistics = np.zeros(len(maps))
        for index, score in enumerate(scores.T):
            strength = _diffuse_once(np.abs(maps[index]), self.graph)
            core = np.flatnonzero(strength > self.penalties.sparsity * strength.max())
            block, linear = self.view.read_block(core), scores[:, : index + 1]
            block -= linear @ (linear.T @ block)
            square = score**2 - np.mean(score**2)
            square -= linear @ (linear.T @ square)
            subject_weights = csr_array(
                (square, (subject_indices, np.arange(len(subject_indices))))
            )
            statistics[index] = _compute_u_statistic((subject_weights @ block).astype(np.float32))
        return statistics

    def regress_out(self, maps: Array) -> SparseProblem:
        """Return the problem with the scores of `maps` regressed out of a copy of the scans."""
        view = self.view
        design = np.column_stack([view.design, view.dot(maps)])
        residuals = View.fit(view.scans, view.rows, design).read_block(slice(None))
        return replace(self, view=View.from_offsets(residuals))

    def refine_basis(self, screening: Screening, max_iter: int) -> tuple[Array, list[float]]:
        """Alternate basis and weights; return the maps and each step's changed-link fraction."""
        maps, axes = screening.seeds, self.view.dot(screening.maps[len(screening.nuisance) :])
        min_dimensions, subject_count = len(maps) + SPARE_DIMENSIONS, len(np.unique(self.groups))
        stds = np.sqrt(self.view.compute_sums_of_squares() / self.view.shape[0])
        scores = self.view.dot(maps) @ compute_orthonormalizer(maps)
        weights = mixing = self._compute_weights(scores)
        changes: list[float] = []
        while len(changes) < max_iter and not (changes and changes[-1] <= LINK_CHANGE_TOLERANCE):
            if len(support := self._select_support(mixing @ scores, stds)):
                support_view = View.from_offsets(self.view.read_block(support))
                axes = _iterate_subspace(support_view, axes)
                reconstructed = (
                    _correlate_columns(axes, mixing @ axes) * np.sqrt(subject_count) > SIGNIFICANT_Z
                )
                count = max(min_dimensions, int(np.cumprod(reconstructed).sum()))
                if len(new_maps := self._fit_basis(support_view, support, mixing, axes, count)):
                    maps = new_maps
                    scores = support_view.dot(maps[:, support]) @ compute_orthonormalizer(maps)
            previous_links = weights != 0
            weights = self._compute_weights(scores)
            changes.append(1 - previous_links.multiply(weights != 0).nnz / (weights != 0).nnz)
            # Without this running mean, nearly tied neighbours oscillate.
            mixing = mixing + (weights - mixing) / (len(changes) + 1)
        return maps, changes

    def _compute_weights(self, points: Array) -> csr_array:
        """Compute the (n, n) reconstruction weights W from the (n, r) `points`."""
        scans = DistinctScans.from_points(points, self.groups)
        rule = resolve_regularization(self.rule, points.shape[1])
        links = scans.find_neighbors(rule)
        weights = compute_barycentric_weights(links, scans.gram, [rule.reg])[0][scans.scan_indices]
        shape = (len(points),) * 2
        return csr_array((weights.data, scans.rows[weights.indices], weights.indptr), shape)

    def _select_support(self, reconstructed: Array, stds: Array) -> Array:
        """Return the supervoxels that covary above chance with (n, r) `reconstructed` scores."""
        basis = np.linalg.qr(reconstructed - reconstructed.mean(axis=0))[0]
        excess = np.linalg.norm(self.view.tdot(basis), axis=0) - np.sqrt(basis.shape[1]) * stds
        penalty = replace(self.penalties, nonnegative=True).scale_to_peak(
            max(excess.max(), 0), None
        )
        prox = Prox(self.graph, penalty, len(excess), excess.dtype)
        return np.flatnonzero(prox.solve(excess, _PROX_TOL, _PROX_ROUNDS).values)

    def _fit_basis(
        self, support_view: View, support: Array, weights: csr_array, axes: Array, count: int
    ) -> Array:
        """Fit `count` smooth principal components of W X on the columns `support`."""
        supervoxel_count = self.view.shape[1]
        max_fraction = MAX_SUPPORT_FRACTION * supervoxel_count / len(support)
        penalties = replace(self.penalties, sparsity=0.0, max_fraction=max_fraction)
        graph = _extract_subgraph(self.graph, support, supervoxel_count)
        # The axes hold all of the Gram matrix that the step needs.
        loss = Reconstruction(aslinearoperator(axes) @ aslinearoperator(axes.T))
        support_maps = solve_sparse_pca(
            support_view, loss, axes[:, :count], graph, penalties, mixing=weights, max_iter=1
        ).maps
        maps = np.zeros((len(support_maps), supervoxel_count))
        maps[:, support] = support_maps
        return _normalize_maps(maps)


def _diffuse_once(values: Array, graph: Graph) -> Array:
    """Apply one diffusion step to the (m,) `values`, at 3/4 of the largest stable rate."""
    ends, conductances = graph.edges.T, graph.weights.astype(float) ** 2
    max_degree = np.bincount(ends.ravel(), np.tile(conductances, 2)).max(initial=0)
    flows = 0.75 * conductances / max_degree * (values[ends[0]] - values[ends[1]])
    return values + np.bincount(ends.ravel(), np.append(-flows, flows), len(values))


def _iterate_subspace(view: View, axes: Array) -> Array:
    """Apply one step of subspace iteration to the (n, r) principal scores `axes`."""
    loadings = view.tdot(np.linalg.qr(axes)[0])
    values, vectors = np.linalg.eigh(loadings @ loadings.T)
    is_nonzero = is_above_rounding(values[::-1], view.dtype)[::-1]
    scores = view.dot((vectors[:, is_nonzero] / np.sqrt(values[is_nonzero])).T @ loadings)
    left, singular_values, _ = np.linalg.svd(scores, full_matrices=False)
    return left * singular_values


def compute_relevance_weights(scores: Array, residual: Array, subject_count: int) -> Array:
    """Weight each of the (n, r) `scores` by |correlation with `residual`| + 1 standard error.

    Variances are capped at `MIN_VARIANCE_RATIO` times their median, so that the chance correlation
    of a high-variance score cannot dominate.
    """
    variances = scores.var(axis=0)
    excess = np.maximum(variances / (MIN_VARIANCE_RATIO * np.median(variances) or np.inf), 1)
    return (np.abs(_correlate_columns(scores, residual[:, None])) + subject_count**-0.5) / np.sqrt(
        excess
    )


def _correlate_columns(first: Array, second: Array) -> Array:
    """Correlate corresponding columns of `first` and `second`; 0 if either is constant."""
    first, second = (normalize_rows((values - values.mean(axis=0)).T) for values in (first, second))
    return np.sum(first * second, axis=1)


def resolve_regularization(rule: Neighbourhood, dimensions: int) -> Neighbourhood:
    """Replace a `reg` of 0 by a default that is larger for fewer `dimensions`.

    In few dimensions, neighbours with unregularised weights would also reconstruct the noise.
    """
    return replace(rule, reg=rule.reg or min((4 / dimensions) ** 2.5, 1.0))


def compute_orthonormalizer(maps: Array) -> Array:
    """Return the (r, r) Löwdin transform from scores on `maps` to orthonormal scores.

    Without it, distances would count the voxels that overlapping maps share several times.
    """
    return compute_inverse_root(maps.astype(float) @ maps.T, 1e-4)


def _compute_u_statistic(rows: Array) -> float:
    """Return the sum of inner products of distinct `rows` over its null standard error."""
    squares = np.einsum("ij,ij->i", rows, rows, dtype=float)
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    variance = 2 * (np.sum(np.square(gram, dtype=float)) - squares @ squares)
    total = np.sum(rows.sum(axis=0, dtype=float) ** 2) - squares.sum()
    return float(total / np.sqrt(variance)) if variance > 0 else 0.0


def _extract_subgraph(graph: Graph, columns: Array, n_columns: int) -> Graph:
    """Restrict `graph` to `columns`, renumbered from 0."""
    position = np.full(n_columns, -1)
    position[columns] = np.arange(len(columns))
    ends = position[graph.edges]
    is_inside = (ends >= 0).all(axis=1)
    return Graph(ends[is_inside].astype(graph.edges.dtype), graph.weights[is_inside])


def _normalize_maps(maps: Array) -> Array:
    """Scale `maps` to unit norm, dropping those that are zero up to rounding."""
    norms = np.linalg.norm(maps, axis=1)
    return normalize_rows(maps[norms > 1e-6 * norms.max(initial=0)])
