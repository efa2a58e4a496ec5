"""Kernel ridge regression in the space of scans, and the cross-validation of its penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import orth

from neurodr.arrays import Array
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.lanczos import Lanczos
from neurodr.solvers.linalg import MAX_DENSE_SIZE, FactoredGram, Gram, compute_leading_eigenpairs

# In units of the Gram matrix's mean eigenvalue, so that the images' units do not matter.
PENALTIES = np.logspace(-3, 4, 22)
_LARGE_COHORT_FOLD_COUNT = 5
_TOLERANCE, _MAX_STEPS, _STEPS_PER_CHECK = 1e-2, 300, 2


class KernelRidge:
    """Ridge regression on voxels beside an unpenalised design, for any penalty.

    With P the projection off the design, everything follows from G = P (P K P + λ I)⁻¹ P: the
    voxel weights are X' G y, and a group f that is held out has residuals G_ff⁻¹ (G y)_f, with the
    design's coefficients refitted too. It decomposes K, at a cost of n³, or n p² if K is factored.
    """

    def __init__(self, gram: Array | FactoredGram, design: Array) -> None:
        self._basis = orth(design, rcond=1e-10)
        projected, rank = _project_gram(gram, self._basis), len(design) - self._basis.shape[1]
        values, vectors = compute_leading_eigenpairs(projected, rank)
        self.mean_eigenvalue = max(float(projected.trace()), 0.0) / max(rank, 1)
        nonzero = values > 1e-10 * gram.trace()
        self.eigenvalues, self.eigenvectors = values[nonzero], vectors[:, nonzero]

    def _compute_spectral_weights(self, penalties: Array) -> Array:
        """Return the (r, k) w for which G = V diag(w) V' + P / λ at each of `penalties`."""
        return 1 / (self.eigenvalues[:, None] + penalties) - 1 / penalties

    def compute_duals(self, values: Array, penalties: Array) -> Array:
        """Return the (n, k) dual coefficients G y of the (n,) `values` for k `penalties`."""
        coordinates = (
            self._compute_spectral_weights(penalties) * (values @ self.eigenvectors)[:, None]
        )
        adjusted = values - self._basis @ (values @ self._basis)
        return self.eigenvectors @ coordinates + adjusted[:, None] / penalties

    def build_held_out_solver(self, penalties: Array, groups: Array) -> Callable[[Array], Array]:
        """Return a function from (n,) values to their (n, k) residuals with each group held out."""
        spectral_weights, inverses = self._compute_spectral_weights(penalties), []
        for rows in group_rows_by_size(groups):
            vectors, basis = self.eigenvectors[rows], self._basis[rows]
            # The jitter covers a group that alone determines a coefficient of the design.
            projection = np.eye(rows.shape[1]) * (1 + 1e-10) - basis @ basis.swapaxes(1, 2)
            blocks = [
                (vectors * weights) @ vectors.swapaxes(1, 2) + projection / penalty
                for weights, penalty in zip(spectral_weights.T, penalties, strict=True)
            ]
            inverses.append((rows, np.linalg.inv(blocks)))

        def compute_residuals(values: Array) -> Array:
            duals = self.compute_duals(values, penalties)
            residuals = np.empty_like(duals)
            for rows, inverse in inverses:
                residuals[rows] = np.einsum("kgij,gjk->gik", inverse, duals[rows])
            return residuals

        return compute_residuals


@dataclass(frozen=True)
class RidgeFit:
    errors: Array  # by penalty: the held-out sum of squares over the outcome's; NaN if unsolved
    best_index: int
    held_out: Array  # (n,) predictions under the best penalty
    # (n,) those of the design alone. They are anticorrelated with the values, strongly so in small
    # sites, because a subject that is held out shifts its site's mean away from itself.
    design_held_out: Array
    duals: Array  # (n,) under the best penalty
    converged: bool = True
    by_folds: bool = False  # whether folds were held out, and not single subjects


class CrossValidatedRidge:
    """Ridge regression with the penalty that minimises the error in held-out subjects.

    A small cohort holds out one subject at a time, in closed form. A large one uses five folds and
    only products with `gram`, each of which all folds and penalties share. `min_penalty` is in the
    units of `PENALTIES`.
    """

    def __init__(self, gram: Gram, design: Array, groups: Array, min_penalty: float = 0.0) -> None:
        self._first_index = int(np.searchsorted(PENALTIES, min_penalty))
        self._gram, self._design, self._groups = gram, design, groups
        is_small = isinstance(gram, np.ndarray | FactoredGram) and len(design) <= MAX_DENSE_SIZE
        self._kernel = KernelRidge(gram, design) if is_small else None

    def fit(self, values: Array) -> RidgeFit:
        """Fit the (n,) `values` beside the design."""
        if self._kernel is None:
            return self._fit_by_products(values)
        penalties, compute_residuals = self._held_out_solver
        residuals = compute_residuals(values)
        errors = _compute_relative_errors(residuals[:, :-1], values)
        best_index = self._select_penalty(errors)
        duals = self._kernel.compute_duals(values, penalties[[best_index]])[:, 0]
        held_out, design_held_out = values - residuals[:, [best_index, -1]].T
        return RidgeFit(errors, best_index, held_out, design_held_out, duals)

    def _select_penalty(self, errors: Array) -> int:
        """Return the index of the smallest of `errors` whose penalty is `min_penalty` or more."""
        return self._first_index + int(errors[self._first_index :].argmin())

    @cached_property
    def _held_out_solver(self) -> tuple[Array, Callable[[Array], Array]]:
        """The absolute penalties, and the function that gives their held-out residuals.

        A last, practically infinite penalty leaves the design alone.
        """
        assert self._kernel is not None
        penalties = np.append(PENALTIES, 1e12) * (self._kernel.mean_eigenvalue or 1.0)
        return penalties, self._kernel.build_held_out_solver(penalties, self._groups)

    @cached_property
    def _training_masks(self) -> Array:
        """(n, folds + 1) booleans that mark training rows; the last column marks all rows."""
        folds = assign_group_folds(self._groups, _LARGE_COHORT_FOLD_COUNT, 0)
        return folds[:, None] != np.arange(_LARGE_COHORT_FOLD_COUNT + 1)

    @cached_property
    def _design_inverses(self) -> list[Array]:
        return [np.linalg.pinv(self._design[rows], rcond=1e-10) for rows in self._training_masks.T]

    def _residualize(self, columns: Array) -> Array:
        """Subtract from each of `columns` the design's fit to that column's training rows."""
        parts = zip(self._design_inverses, columns.T, self._training_masks.T, strict=True)
        effects = [inverse @ column[rows] for inverse, column, rows in parts]
        return columns - self._design @ np.transpose(effects)

    def _fit_by_products(self, values: Array) -> RidgeFit:
        """Fit `values` for all folds and penalties with one Lanczos recurrence for each fold."""
        training = self._training_masks
        held_out_indices = np.nonzero(~training)  # Each scan, and its fold.
        responses: list[Array] = []  # Each Lanczos vector's predictions of the held-out scans.

        def apply_gram(columns: Array) -> Array:
            image = self._residualize(self._gram @ (self._residualize(columns) * training))
            responses.append(image[held_out_indices])
            return image * training

        adjusted = self._residualize(np.tile(values[:, None], training.shape[1]))
        lanczos = Lanczos(apply_gram, adjusted * training)
        penalties = PENALTIES * (self._gram.trace() / len(values) or 1.0)
        residuals = np.empty((len(values), len(penalties)))
        while True:
            for _ in range(_STEPS_PER_CHECK):
                lanczos.extend_basis()
            coordinates, predicted = lanczos.compute_coordinates(penalties), np.array(responses)
            for fold, rows in enumerate(~training.T[:-1]):
                residuals[rows] = (
                    adjusted[rows, fold, None] - predicted[:, rows].T @ coordinates[:, fold]
                )
            errors = _compute_relative_errors(residuals, values)
            best_index = self._select_penalty(errors)
            is_solved = lanczos.compute_residuals(penalties) < _TOLERANCE
            # The next smaller penalty too, so that the minimum is not one of early stopping.
            converged = bool(is_solved[max(best_index - 1, 0)])
            if converged or lanczos.step_count >= _MAX_STEPS:
                errors[:best_index][~is_solved[:best_index]] = np.nan
                duals = lanczos.solve(penalties[best_index])[:, -1]
                return RidgeFit(
                    errors,
                    best_index,
                    values - residuals[:, best_index],
                    values - adjusted[held_out_indices],
                    duals,
                    converged,
                    by_folds=True,
                )


def _compute_relative_errors(residuals: Array, values: Array) -> Array:
    return np.sum(residuals**2, axis=0) / (values @ values or 1.0)


def _project_gram(gram: Array | FactoredGram, basis: Array) -> Array | FactoredGram:
    """Return P K P, where K is `gram` and P projects off the orthonormal `basis`."""
    if isinstance(gram, FactoredGram):
        return FactoredGram(gram.factor - basis @ (basis.T @ gram.factor))
    coordinates = gram @ basis
    coordinates -= basis @ (basis.T @ coordinates) / 2
    removed = np.hstack([basis, coordinates]) @ np.hstack([coordinates, basis]).T
    return np.subtract(gram, removed, out=removed)


def group_rows_by_size(groups: Array) -> list[Array]:
    """Return the row indices of `groups` as one (groups, size) array for each group size."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
