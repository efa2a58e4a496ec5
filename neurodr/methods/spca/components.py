"""The shared components of `spca`: their solution and order, and the signed or joint variant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.methods.model import Outcome
from neurodr.methods.spca.settings import Settings
from neurodr.solvers.graph import Graph
from neurodr.solvers.linalg import Gram, compute_peak_signs, normalize_rows
from neurodr.solvers.spca.initialization import compute_principal_start
from neurodr.solvers.spca.penalties import (
    RelativePenalty,
    estimate_correlation_length,
    estimate_noise_over_peak,
)
from neurodr.solvers.spca.reconstruction import Reconstruction, SupervisedReconstruction
from neurodr.solvers.spca.sparse_pca import CRITERION, SparsePCASolution, solve_sparse_pca
from neurodr.solvers.spca.supervoxels import compute_standard_deviations
from neurodr.solvers.view import View

# A support of fixed size cannot move during a descent, so it is selected this many times first.
_RESELECTION_COUNT = 4
# The threshold of a signed component in standard errors, and its limits as fractions of the peak.
_STANDARD_ERRORS, _MIN_SPARSITY, _MAX_SPARSITY = 4.0, 0.2, 0.3
_MIN_SUBJECTS = 3


@dataclass(frozen=True)
class SparseComponents:
    """Components in descending order of variance, each of unit norm with a positive peak."""

    eigenimages: Array  # (r, p)
    scores: Array  # (n, r)
    correlation_length: float  # of the noise
    details: dict[str, Any]
    notes: list[str]


def fit_signed_components(
    view: View, graph: Graph, settings: Settings, outcomes: Sequence[Outcome] = ()
) -> SparseComponents:
    """Fit sparse PCA to `view` in its own units, from its principal components.

    Any `outcomes` enter the loss with the weight `settings.supervision`.
    """
    check_variation(compute_standard_deviations(view))
    loss, gram = _build_loss(view.build_gram_operator(), outcomes, settings.supervision or 0.0)
    rotate = settings.rotate and not settings.is_dense
    start = compute_principal_start(view, gram, settings.n_components, rotate)
    length = estimate_correlation_length(view, graph, start)
    noise_over_peak = estimate_noise_over_peak(view, loss.gram, loss.compute_targets(start)[0])
    sparsity = np.clip(_STANDARD_ERRORS * noise_over_peak, _MIN_SPARSITY, _MAX_SPARSITY)
    penalties = settings.build_component_penalties(sparsity, sparsity / 3, length)
    solution = solve_components(view, loss, start, graph, penalties, settings)
    return build_components(view, solution, penalties, settings, length)


def solve_components(
    view: View,
    loss: Reconstruction,
    start: Array,
    graph: Graph,
    penalties: RelativePenalty,
    settings: Settings,
    supports: Array | None = None,
) -> SparsePCASolution:
    """Run `solve_sparse_pca` on `view` under `settings`."""
    for _ in range(_RESELECTION_COUNT if settings.voxel_fraction else 0):
        start = solve_sparse_pca(view, loss, start, graph, penalties, max_iter=1).scores
    return solve_sparse_pca(
        view,
        loss,
        start,
        graph,
        penalties,
        supports=supports,
        tol=settings.tol,
        max_iter=settings.max_iter,
    )


def build_components(
    view: View,
    solution: SparsePCASolution,
    penalties: RelativePenalty,
    settings: Settings,
    correlation_length: float,
) -> SparseComponents:
    """Normalise the maps of `solution`, and sort them by the variance of their scores on `view`."""
    eigenimages = normalize_rows(solution.maps * compute_peak_signs(solution.maps)[:, None])
    scores = view.dot(eigenimages)
    order = np.argsort(-np.sum(scores**2, axis=0), kind="stable")
    is_smoothed = np.any(penalties.smoothness) and correlation_length
    details = {
        "nonnegative": penalties.nonnegative,
        "sparsity": np.broadcast_to(penalties.sparsity, len(order))[order].tolist(),
        "smoothness": np.broadcast_to(penalties.smoothness, len(order))[order].tolist(),
        "penalty_scales": solution.scales[order].tolist(),
        "smoothing": settings.smoothing if is_smoothed else "none",
        "ridge": settings.ridge,
        "largest_share": settings.support_fraction,
        "criterion": CRITERION,
        "criterion_value": solution.criterion,
        "tol": settings.tol,
        "iterations": len(solution.objectives),
        "converged": solution.converged,
    }
    notes = _build_notes(eigenimages[order], settings.n_components)
    return SparseComponents(
        eigenimages[order], scores[:, order], correlation_length, details, notes
    )


def check_variation(scales: Array) -> None:
    """Raise `InputError` if the (p,) `scales`, which are 0 for a constant voxel, are all 0."""
    if not scales.any():
        raise InputError(
            f"The scans have zero variance in all {len(scales):,} features, so there is nothing "
            "to fit. Check the mask and the covariates."
        )


def check_subject_count(groups: Array) -> Array:
    """Return `groups`, or raise `InputError` if it has too few subjects for a supervised fit."""
    if (count := len(np.unique(groups))) < _MIN_SUBJECTS:
        raise InputError(
            f"The fit needs the outcome for {_MIN_SUBJECTS} or more subjects: got {count}."
        )
    return groups


def _build_loss(
    gram: Gram, outcomes: Sequence[Outcome], weight: float
) -> tuple[Reconstruction, Gram]:
    """Return the loss, and the Gram matrix whose principal components start its descent."""
    if not outcomes:
        return Reconstruction(gram), gram
    loss = SupervisedReconstruction(
        gram,
        np.column_stack([outcome.values for outcome in outcomes]),
        np.column_stack([outcome.offset for outcome in outcomes]),
        np.array([outcome.binary for outcome in outcomes]),
        weight,
    )
    return loss, loss.build_joint_gram()


def _build_notes(eigenimages: Array, requested_count: int) -> list[str]:
    """Return warnings about `eigenimages` that are empty or fewer than `requested_count`."""
    notes = []
    if len(eigenimages) < requested_count:
        notes.append(
            f"The scans vary in only {len(eigenimages)} dimensions, so that many shared components "
            f"were fitted rather than {requested_count}."
        )
    if empty := [f"c{index + 1}" for index in np.flatnonzero(~eigenimages.any(axis=1))]:
        notes.append(
            f"The penalties left no voxel in {', '.join(empty)}. Lower the sparsity or the "
            "smoothness, or ask for fewer components."
        )
    return notes
