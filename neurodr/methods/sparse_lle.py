"""Locally linear embedding in a sparse, smooth basis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Integral, Real
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from neurodr.arrays import Array, Arrays
from neurodr.errors import InputError
from neurodr.methods.base import Method
from neurodr.methods.lle_base import Embedding, EmbeddingModel, NeighbourGraph
from neurodr.methods.model import Fit, Outcome
from neurodr.provenance import Step, make_step
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.graph import Graph
from neurodr.solvers.linalg import compute_peak_signs
from neurodr.solvers.lle import sparse_lle as solver
from neurodr.solvers.lle.lle import NewScans
from neurodr.solvers.lle.neighbors import DistinctScans, Neighbourhood, PointProducts
from neurodr.solvers.lle.pooling import (
    build_supervoxels,
    compute_standardizing_scales,
    compute_supervoxel_means,
)
from neurodr.solvers.lle.sparse_lle import (
    Screening,
    SparseProblem,
    compute_orthonormalizer,
    compute_relevance_weights,
    resolve_regularization,
)
from neurodr.solvers.smoothing import STD_FLOOR
from neurodr.solvers.spca.penalties import RelativePenalty, find_penalty_errors
from neurodr.solvers.view import View
from neurodr.spaces.registry import build_neighbour_graph

# By view and settings, so that a fold's baseline needs no pass over the scans.
_screenings: WeakKeyDictionary[View, dict[Any, tuple[Screening, _Eigenimages]]] = (
    WeakKeyDictionary()
)
_FINGERPRINT_DIMENSIONS = 8
_WEIGHTED_NOTE = (
    "The eigenimages are all the sparse components, weighted by their correlation with the "
    "targets. Some lead by chance, so their order is no evidence of where an effect lies."
)


@dataclass(frozen=True)
class SparseBasisModel(EmbeddingModel):
    """An embedding that stores only the training scans' scores on the eigenimages."""

    nuisance_maps: Array  # (q, p), whose scores are regressed out of the eigenimages'
    metric: Array  # (maps + q, d), from both kinds of score to the space of the neighbours
    points: Array  # (n, d) the training scans there

    def compute_products(self, view: View) -> NewScans:
        new_points = view.project(np.vstack([self.eigenimages, self.nuisance_maps])) @ self.metric
        gram, eps = PointProducts(self.points), float(np.finfo(float).eps)
        return NewScans(new_points @ self.points.T, np.sum(new_points**2, axis=1), gram, eps)

    def to_arrays(self) -> Arrays:
        arrays = {"nuisance_maps": self.nuisance_maps, "metric": self.metric, "points": self.points}
        return super().to_arrays() | arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            **cls.read_common_fields(arrays),
            nuisance_maps=arrays["nuisance_maps"],
            metric=arrays["metric"],
            points=arrays["points"],
        )


@dataclass(frozen=True)
class _Eigenimages:
    """Maps on standardised supervoxels, converted to the voxels and units of the scans."""

    maps: Array  # (r, p), of unit norm, with their peaks positive
    gains: Array  # (r,) from a score on a voxel map to the score on its supervoxel map
    scores: Array  # (N, r)

    @classmethod
    def from_supervoxel_maps(
        cls, maps: Array, labels: Array, scales: Array, view: View
    ) -> _Eigenimages:
        sizes = np.bincount(labels)
        maps = maps * (scales / sizes)
        gains = np.sqrt(maps**2 @ sizes) * compute_peak_signs(maps)
        maps = (maps / gains[:, None]).astype(view.dtype).take(labels, axis=1)
        return cls(maps, gains, view.project(maps))

    def __getitem__(self, index: Any) -> _Eigenimages:
        return _Eigenimages(self.maps[index], self.gains[index], self.scores[:, index])


@dataclass(frozen=True)
class _MetricBasis:
    """Eigenimages with the metric that defines neighbours, and their details."""

    eigenimages: _Eigenimages
    nuisance: _Eigenimages
    metric: Array  # (r, r) from the eigenimages' scores to that space
    details: dict[str, Any]
    warning_texts: dict[str, str]


@dataclass(frozen=True)
class _CandidateBases:
    """The two unsupervised bases between which `solve` chooses."""

    manifold: NeighbourGraph  # in the basis that the alternation reached
    screened: _MetricBasis  # all the components, before any weighting
    rule: Neighbourhood


class SparseLLE(Embedding):
    """LLE among the few parts of the image that carry the manifold, which it finds.

    Parameters
    ----------
    n_components : int, default=None
        Dimensions of the embedding. By default three are returned, and the predictor chooses how
        many of up to 64 it uses. A number limits the predictor too.
    mask : space, array-like, sparse matrix, image or path, default=None
        Which features are neighbours. Without it, nothing is smoothed or pooled.
    n_neighbors : int, default=12
        Neighbours of each scan, never the same subject's.
    radius : float, default=None
        If given, all scans within this distance in the basis are neighbours instead.
    reg : float, default=None
        Ridge on each local Gram matrix, as a fraction of its trace. By default it is
        (4 / r) ** 2.5 for r eigenimages, and at most 1.
    supervision : float, default=None
        By default the outcomes only weight the eigenimages. A number above 0 also adds that
        fraction of the largest distance between different outcomes. 0 is unsupervised.
    n_eigenimages : int, default=30
        Number of sparse components that are screened, and maximum number of eigenimages.
    sparsity : float, default=0.2
        L1 penalty, as a fraction of a map's peak.
    smoothness : float, default=None
        Smoothing penalty, as in `SmoothSparsePCA`. By default an edge between supervoxels
        costs a quarter of `sparsity`.
    smoothing : {"fused", "quadratic", "none"}, default="fused"
        The kind of smoothing penalty.
    max_iter : int, default=50
        Maximum number of alternations. 0 gives the starting point: sparse PCA, then LLE.
    random_state : int, default=0
        Seed that selects the held-out subjects of the screening.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_scans, n_components)
        Coordinates of the training scans: centred, uncorrelated and of variance 1.
    components_ : ndarray of shape (n_eigenimages, n_features)
        Eigenimages of unit norm, in descending order of their contribution to distances.
    details_ : dict
        The screening, the alternation, each outcome's predictor, and the processing steps.

    References
    ----------
    Roweis ST, Saul LK (2000). Nonlinear dimensionality reduction by locally linear embedding.
    Science 290, 2323-2326.

    Zou H, Hastie T, Tibshirani R (2006). Sparse principal component analysis. Journal of
    Computational and Graphical Statistics 15, 265-286.

    Examples
    --------
    A bump moves along the first 40 of 400 noisy pixels.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> position = rng.uniform(10, 30, (150, 1))
    >>> X = 3 * np.exp(-(((np.arange(400) - position) / 6) ** 2)) + rng.normal(size=(150, 400))
    >>> lle = SparseLLE(mask=np.ones(400, bool)).fit(X)
    >>> bool(abs(np.corrcoef(lle.embedding_[:, 0], position[:, 0])[0, 1]) > 0.9)
    True
    """

    model_type = SparseBasisModel

    def __init__(
        self,
        n_components: int | None = None,
        *,
        mask: Any = None,
        n_neighbors: int = 12,
        radius: float | None = None,
        reg: float | None = None,
        supervision: float | None = None,
        n_eigenimages: int = 30,
        sparsity: float = 0.2,
        smoothness: float | None = None,
        smoothing: str = "fused",
        max_iter: int = 50,
        random_state: int = 0,
    ) -> None:
        self.n_components = n_components
        self.mask = mask
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.reg = reg
        self.supervision = supervision
        self.n_eigenimages = n_eigenimages
        self.sparsity = sparsity
        self.smoothness = smoothness
        self.smoothing = smoothing
        self.max_iter = max_iter
        self.random_state = random_state

    def get_baselines(self) -> dict[str, Method]:
        return {"spca+lle": self.copy_with(max_iter=0, supervision=0)} if self.max_iter else {}

    def prepare(self, view: View, groups: Array) -> _CandidateBases:
        rule, graph = (
            self._validate_parameters(view),
            build_neighbour_graph(self.mask, view.shape[1]),
        )
        self._validate_basis_parameters()
        labels, heat = build_supervoxels(graph, view.shape[1], solver.MAX_SUPERVOXELS)

        @cache
        def build_problem() -> tuple[SparseProblem, Array]:
            return self._build_problem(view, labels, groups, heat.graph, rule)

        def build_eigenimages(maps: Array) -> _Eigenimages:
            return _Eigenimages.from_supervoxel_maps(maps, labels, build_problem()[1], view)

        penalty, cached = self._build_penalty(heat.graph), _screenings.setdefault(view, {})
        key = heat.graph, penalty, self.n_eigenimages, self.random_state, groups.tobytes()
        if key not in cached:
            screening = self._screen_components(build_problem()[0])
            cached[key] = screening, build_eigenimages(screening.maps)
        screening, components = cached[key]
        maps, final = screening.seeds, components[screening.seed_indices]
        changes: list[float] = []
        # With nothing above noise, alternating would only overfit the noise.
        if self.max_iter and screening.above_noise.any():
            problem = build_problem()[0].regress_out(screening.nuisance)
            maps, changes = problem.refine_basis(screening, self.max_iter)
            final = build_eigenimages(maps)
        details, warning_texts = self._build_details(penalty, screening, changes)
        manifold = _MetricBasis(
            final,
            components[: len(screening.nuisance)],
            final.gains[:, None] * compute_orthonormalizer(maps),
            details | {"basis": "manifold"},
            warning_texts,
        )
        screened = _MetricBasis(
            components,
            components[:0],
            components.gains[:, None] * compute_orthonormalizer(screening.maps),
            details | {"basis": "weighted"},
            warning_texts,
        )
        # Without alternation there is no evidence of a manifold, and so of shortcuts across one.
        manifold_graph = self._build_basis_graph(manifold, groups, rule, bool(changes))
        return _CandidateBases(manifold_graph, screened, rule)

    def solve(self, prepared: _CandidateBases, outcomes: Sequence[Outcome]) -> Fit:
        fit = self._fit_embedding(prepared.manifold, outcomes)
        if not outcomes or self.supervision == 0:
            return fit
        basis, groups = prepared.screened, prepared.manifold.groups
        points = basis.eigenimages.scores @ basis.metric
        weights = np.max(
            [
                compute_relevance_weights(
                    points[outcome.observed_rows],
                    outcome.residual[outcome.observed_rows],
                    len(set(groups[outcome.observed_rows])),
                )
                for outcome in outcomes
            ],
            axis=0,
        )
        basis = replace(basis, metric=basis.metric * weights / weights.max())
        weighted = self._fit_embedding(
            self._build_basis_graph(basis, groups, prepared.rule), outcomes
        )
        best = min(fit, weighted, key=_sum_relative_losses)
        step = make_step(
            "lle.weighting",
            basis=best.details["basis"],
            max_variance_ratio=solver.MIN_VARIANCE_RATIO,
        )
        steps = best.details["steps"].copy()
        steps.insert(len(basis.details["steps"]), step)
        notes = best.notes + ([_WEIGHTED_NOTE] if best is weighted else [])
        return replace(best, details=best.details | {"steps": steps}, notes=notes)

    def _build_basis_graph(
        self,
        basis: _MetricBasis,
        groups: Array,
        rule: Neighbourhood,
        removes_shortcuts: bool = False,
    ) -> NeighbourGraph:
        """Build the graph of the scores of `basis`, adjusted for its nuisance components."""
        metric, nuisance = basis.metric, basis.nuisance
        slopes = np.linalg.lstsq(nuisance.scores, basis.eigenimages.scores, rcond=None)[0]
        scores = basis.eigenimages.scores - nuisance.scores @ slopes
        points = scores @ metric
        order = np.argsort(-points.var(axis=0), kind="stable")
        scans = DistinctScans.from_points(points, groups)
        build_model = partial(
            SparseBasisModel,
            eigenimages=basis.eigenimages.maps[order],
            nuisance_maps=nuisance.maps,
            metric=np.vstack([metric[order], -slopes @ metric]),
            points=points[scans.rows],
        )
        fractions = points.var(axis=0)[order] / points.var(axis=0).sum()
        details = basis.details | {"eigenimages": len(order), "distance_shares": fractions.tolist()}
        rule = resolve_regularization(rule, len(order))
        return self._build_graph(
            scans, groups, rule, build_model, details, basis.warning_texts, removes_shortcuts
        )

    def _build_problem(
        self, view: View, labels: Array, groups: Array, graph: Graph, rule: Neighbourhood
    ) -> tuple[SparseProblem, Array]:
        """Return the problem on the standardised supervoxels `labels`, and their (m,) scales.

        It has only distinct scans, because a duplicate's noise would look like a component.
        """
        values = compute_supervoxel_means(view, labels)
        scales = compute_standardizing_scales(values)
        values *= scales
        shape = values.shape[1], _FINGERPRINT_DIMENSIONS
        directions = np.random.default_rng(0).standard_normal(shape)
        rows = DistinctScans.from_points((values @ directions).astype(np.float32), groups).rows
        distinct = View.fit(values, rows, view.design[rows])
        problem = SparseProblem(distinct, groups[rows], graph, self._build_penalty(graph), rule)
        return problem, scales

    def _validate_basis_parameters(self) -> None:
        errors = find_penalty_errors(self.sparsity, self.smoothness, self.smoothing)
        if not isinstance(self.sparsity, Real):
            errors.append(f"sparsity must be one number, got {self.sparsity!r}.")
        for name, min_value in (("n_eigenimages", 1), ("max_iter", 0)):
            if not isinstance(count := getattr(self, name), Integral) or count < min_value:
                errors.append(f"{name} must be an integer >= {min_value}, got {count!r}.")
        if errors:
            raise InputError(*errors)

    def _build_penalty(self, graph: Graph) -> RelativePenalty:
        smoothness = self.smoothness or 0.0
        if self.smoothness is None and self.smoothing != "none" and len(graph.edges):
            smoothness = self.sparsity / 4 / float(np.median(graph.weights))
        quadratic = self.smoothing == "quadratic"
        return RelativePenalty(
            self.sparsity,
            smoothness,
            quadratic,
            max_fraction=solver.MAX_SUPPORT_FRACTION,
            halve_if_empty=True,
        )

    def _screen_components(self, problem: SparseProblem) -> Screening:
        """Screen the sparse components of `problem` on a held-out fold of its subjects."""
        if (count := len(np.unique(problem.groups))) < solver.VALIDATION_FOLDS:
            raise InputError(
                f"Sparse LLE needs at least {solver.VALIDATION_FOLDS} subjects to evaluate its "
                f"components on held-out ones, got {count}. Add subjects, or use lle."
            )
        held_out = (
            assign_group_folds(problem.groups, solver.VALIDATION_FOLDS, self.random_state) == 0
        )
        return problem.screen_components(held_out, self.n_eigenimages)

    def _build_details(
        self, penalty: RelativePenalty, screening: Screening, changes: list[float]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the details for run.json, and warnings as {summary: explanation}."""
        tolerance = solver.LINK_CHANGE_TOLERANCE
        details: dict[str, Any] = {
            "converged": not changes or changes[-1] <= tolerance,
            "criterion": f"an iteration changes at most {tolerance:.0%} of the neighbours",
            "iterations": 1 + len(changes),  # the screening is the first
            "alternations": len(changes),
            "neighbors_changed": changes,
            "cells": screening.maps.shape[1],
            "components_tried": len(screening.maps),
            "components_survived": int(screening.above_noise.sum()),
            "components_curved": int(screening.curved.sum()),
            "components_removed": len(screening.nuisance),
            "sparsity": self.sparsity,
            "smoothness": penalty.smoothness,
            "smoothing": self.smoothing,
        }
        details["steps"] = _record_basis_steps(details)
        warning_texts = {
            "No sparse component stood out from the others on held-out scans.": (
                f"All {len(screening.maps)} were kept. Noise does this, and so does variation that "
                "is evenly spread: do not read the eigenimages as singling out any anatomy."
            )
        }
        return details, {} if screening.above_noise.any() else warning_texts


def _record_basis_steps(details: dict[str, Any]) -> list[Step]:
    """Record the screening and any alternation from the counts in `details`."""
    screening = make_step(
        "lle.screening",
        supervoxel_count=details["cells"],
        std_floor=STD_FLOOR,
        sparsity=float(details["sparsity"]),
        smoothing=details["smoothing"],
        smoothness=float(details["smoothness"]),
        max_fraction=solver.MAX_SUPPORT_FRACTION,
        fold_count=solver.VALIDATION_FOLDS,
        min_variance_ratio=solver.MIN_VARIANCE_RATIO,
        min_z=solver.SIGNIFICANT_Z,
        component_count=details["components_tried"],
        above_noise_count=details["components_survived"],
        curved_count=details["components_curved"],
        removed_count=details["components_removed"],
    )
    alternation = make_step(
        "lle.alternation",
        iteration_count=details["alternations"],
        min_z=solver.SIGNIFICANT_Z,
        spare_dimensions=solver.SPARE_DIMENSIONS,
        tolerance=solver.LINK_CHANGE_TOLERANCE,
    )
    return [screening, alternation] if details["alternations"] else [screening]


def _sum_relative_losses(fit: Fit) -> float:
    """Sum the predictors' held-out relative deviances over the outcomes."""
    return sum(predictor["relative_loss"] for predictor in fit.details["predictors"].values())
