"""Base classes of the region methods: decomposition, subagging and stability selection."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.methods.base import Method
from neurodr.methods.model import Fit, Outcome
from neurodr.methods.regions.evidence import RegionEvidence, attach_evidence
from neurodr.methods.regions.model import AveragedModel, RegionResult, assemble_model
from neurodr.methods.regions.steps import generate_evidence_steps, generate_fit_steps
from neurodr.methods.regions.tables import describe_fit, get_region_name
from neurodr.provenance import Step, make_step
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.regions.average import SubaggedFit, average_selections, is_average_better
from neurodr.solvers.regions.bases import (
    MIN_DIMENSIONS,
    RegionBases,
    RegionScores,
    compute_subject_weights,
    decompose_regions,
    estimate_decomposition_size,
    orthonormalize_regions,
)
from neurodr.solvers.regions.group_paths import Groups, Knot
from neurodr.solvers.regions.refine import refine_fit
from neurodr.solvers.regions.refit import RegionProblem
from neurodr.solvers.regions.selection import (
    Selection,
    select_by_bic,
    select_by_cv,
    select_first_on_path,
)
from neurodr.solvers.regions.stability import (
    draw_complementary_halves,
    find_associated_regions,
    run_stability_selection,
)
from neurodr.solvers.view import View

MAX_REGIONS = 50
_INNER_FOLDS = 5
_AVERAGED_HALVES, STABILITY_HALVES = 20, 50
_CACHE_BYTES = 2**29  # for bases, which permutations use again


@dataclass(frozen=True)
class PreparedRegions:
    """The outcome-independent part of a fit."""

    scores: RegionScores
    groups: Array
    design: Array  # (n, q) the intercept and covariates
    # The bases for some rows (booleans as bytes), and whether to refit the covariates on them.
    get_bases: Callable[[bytes, bool], RegionBases]


class RegionMethod(Method):
    """A method that selects regions for each outcome. Subclasses define the search."""

    model_type = AveragedModel
    needs_outcome = True
    regions: Any
    region_names: Mapping[int, str] | None
    max_regions: int
    whole_brain: bool
    keep_suppressors: bool
    average: bool
    random_state: int

    @abstractmethod
    def _select_regions(self, prepared: PreparedRegions, problem: RegionProblem) -> Selection:
        """Search the regions for one outcome."""

    @abstractmethod
    def _select_first_regions(self, problem: RegionProblem, count: int) -> list[int]:
        """Return the first `count` regions to enter the search, without its stopping rule."""

    @abstractmethod
    def _make_search_step(self) -> Step:
        """Record the search and its parameters."""

    @property
    def _means_only(self) -> bool:
        return False

    def estimate_task_bytes(self, n_scans: int, n_features: int) -> int:
        """Add the decomposition, its bases and the average to the estimate for the baselines."""
        score_count, rank = estimate_decomposition_size(n_scans, n_features)
        # float32 scores, their orthonormal bases and a float64 copy for a path; and the directions.
        region_bytes = 16 * score_count + 4 * rank * n_features
        if self.get_params().get("criterion") == "cv":
            region_bytes += min(_CACHE_BYTES, 4 * _INNER_FOLDS * score_count)
        return super().estimate_task_bytes(n_scans, n_features) + region_bytes

    def prepare(self, view: View, groups: Array) -> PreparedRegions:
        if not isinstance(self.max_regions, Integral) or self.max_regions < 1:
            raise InputError(f"max_regions must be an integer >= 1, got {self.max_regions!r}.")
        scores = decompose_regions(view, self._validate_labels(view.shape[1]), self.whole_brain)

        @lru_cache(maxsize=max(1, min(1 + _INNER_FOLDS, _CACHE_BYTES // scores.scores.nbytes)))
        def get_bases(used_rows: bytes, refit: bool) -> RegionBases:
            weights = compute_subject_weights(groups, np.frombuffer(used_rows, bool))
            return orthonormalize_regions(scores, weights, view.design if refit else None)

        return PreparedRegions(scores, groups, view.design, get_bases)

    def solve(self, prepared: PreparedRegions, outcomes: Sequence[Outcome]) -> Fit:
        results = [self._solve_outcome(prepared, outcome) for outcome in outcomes]
        model = assemble_model(results, prepared.scores, self.average)
        fit = describe_fit(model, results, prepared.scores, self.region_names, self.max_regions)
        steps = generate_fit_steps(
            self._make_search_step(), self.get_params(), fit.details, _AVERAGED_HALVES
        )
        return replace(fit, details=fit.details | {"steps": list(steps)})

    def infer(self, prepared: PreparedRegions, outcomes: Sequence[Outcome], fit: Fit) -> Fit:
        fit = attach_evidence(
            fit, [self._compute_evidence(prepared, outcome, fit) for outcome in outcomes]
        )
        steps = generate_evidence_steps(fit.details, STABILITY_HALVES)
        return replace(fit, details=fit.details | {"steps": [*fit.details["steps"], *steps]})

    def predict_held_out(
        self, prepared: PreparedRegions, relabellings: Sequence[Sequence[Outcome]], held_out: View
    ) -> Array:
        """Predict `held_out` under each of `relabellings`, reading each voxel at most twice."""
        n_voxels = held_out.shape[1]
        mean = held_out.project(np.full((1, n_voxels), 1 / n_voxels))[:, 0]
        scores = cache(lambda region: prepared.scores.project_region(held_out, region))
        predictions = np.empty((len(relabellings), held_out.shape[0], len(relabellings[0])))
        # One outcome at a time, so that its bases stay in the cache.
        for column, outcomes in enumerate(zip(*relabellings, strict=True)):
            for row, outcome in enumerate(outcomes):
                result = self._solve_outcome(prepared, outcome).build_predictor()
                added = sum(
                    scores(region) @ coefficients
                    for region, coefficients in result.coefficients.items()
                )
                predictions[row, :, column] = result.intercept + result.slope * mean + added
        return predictions

    def _build_problem(self, prepared: PreparedRegions, outcome: Outcome) -> RegionProblem:
        observed_rows = ~np.isnan(outcome.values)
        return RegionProblem(
            prepared.get_bases(observed_rows.tobytes(), False),
            np.where(observed_rows, outcome.values, 0.0),
            outcome.offset,
            outcome.binary,
            n_covariates=int(np.linalg.matrix_rank(prepared.design[observed_rows])) - 1,
            keep_suppressors=self.keep_suppressors,
            variants=outcome.variants,
        )

    def _solve_outcome(self, prepared: PreparedRegions, outcome: Outcome) -> RegionResult:
        """Select and refit the regions for `outcome`, and fit the average if it is enabled."""
        problem = self._build_problem(prepared, outcome)
        selection = self._select_regions(prepared, problem)
        fit = selection.fit if self._means_only else refine_fit(problem, selection.fit)
        average = self._fit_average(prepared, problem) if self.average else None
        use_average = average and is_average_better(problem, average, fit)
        return RegionResult(outcome.name, problem, selection, fit, average if use_average else None)

    def _draw_halves(self, prepared: PreparedRegions, problem: RegionProblem, count: int) -> Array:
        observed_rows = problem.bases.weights > 0
        return draw_complementary_halves(prepared.groups, observed_rows, count, self.random_state)

    def _fit_average(self, prepared: PreparedRegions, problem: RegionProblem) -> SubaggedFit | None:
        halves = self._draw_halves(prepared, problem, _AVERAGED_HALVES)
        rank = 1 if self._means_only else prepared.scores.scores.shape[2]
        return average_selections(problem, prepared.design, halves, self.max_regions, rank)

    def _compute_evidence(
        self, prepared: PreparedRegions, outcome: Outcome, fit: Fit
    ) -> RegionEvidence:
        """Run stability selection and the marginal tests for `outcome`, given its `fit`."""
        problem, labels = self._build_problem(prepared, outcome), prepared.scores.labels
        selected = fit.details["selected"][outcome.name]
        # Every region is offered the same rank, so that the selected ones have no advantage.
        rank = max([MIN_DIMENSIONS, *fit.details["targets"][outcome.name]["ranks"]])
        halves = self._draw_halves(prepared, problem, STABILITY_HALVES)
        probabilities = run_stability_selection(
            problem, prepared.design, halves, self._select_first_regions, len(selected), rank
        )
        r, related = find_associated_regions(problem)
        names = [get_region_name(self.region_names, label) for label in labels.tolist()]
        regions = pd.DataFrame({"label": labels, "name": names})
        regions = regions.assign(selected=np.isin(labels, selected), r=r, related=related)
        return RegionEvidence(outcome.name, regions, probabilities)

    def _validate_labels(self, n_voxels: int) -> Array:
        """Return `regions` as (`n_voxels`,) integers; by default each column is a region."""
        if self.regions is None:
            return np.arange(1, n_voxels + 1)
        labels = np.asarray(self.regions)
        if labels.shape != (n_voxels,):
            raise InputError(
                f"`regions` has shape {labels.shape}, but the scans have {n_voxels} voxels. "
                "Give one label for each voxel, in the order of the columns."
            )
        if labels.dtype.kind not in "biuf" or not (np.isfinite(labels) & (labels % 1 == 0)).all():
            raise InputError(
                "`regions` must hold integers. Resample an atlas by nearest neighbour, "
                "and do not smooth or standardise it."
            )
        if not labels.any():
            raise InputError("`regions` has no region: every label is 0.")
        return labels.astype(np.int64)


class RegionPathMethod(RegionMethod):
    """A method that orders the regions along a path, which BIC or cross-validation ends."""

    _algorithm: ClassVar[str]

    def __init__(
        self,
        regions: Any = None,
        *,
        region_names: Mapping[int, str] | None = None,
        criterion: str = "bic",
        max_regions: int = MAX_REGIONS,
        whole_brain: bool = True,
        keep_suppressors: bool = False,
        average: bool = True,
        random_state: int = 0,
    ) -> None:
        self.regions = regions
        self.region_names = region_names
        self.criterion = criterion
        self.max_regions = max_regions
        self.whole_brain = whole_brain
        self.keep_suppressors = keep_suppressors
        self.average = average
        self.random_state = random_state

    @abstractmethod
    def _compute_path(
        self, groups: Groups, values: Array, offset: Array, binary: bool
    ) -> Iterator[Knot]:
        """Yield the knots of the path for the outcome `values`."""

    def prepare(self, view: View, groups: Array) -> PreparedRegions:
        if self.criterion not in ("bic", "cv"):
            raise InputError(f"criterion must be bic or cv, got {self.criterion!r}.")
        return super().prepare(view, groups)

    def _select_regions(self, prepared: PreparedRegions, problem: RegionProblem) -> Selection:
        if self.criterion == "bic":
            return select_by_bic(problem, self._compute_path, self.max_regions)
        return select_by_cv(
            problem, self._generate_folds(prepared, problem), self._compute_path, self.max_regions
        )

    def _select_first_regions(self, problem: RegionProblem, count: int) -> list[int]:
        return select_first_on_path(problem, self._compute_path, count)

    def _make_search_step(self) -> Step:
        return make_step(
            "regions.path",
            algorithm=self._algorithm,
            criterion=self.criterion,
            n_folds=_INNER_FOLDS,
        )

    def _generate_folds(
        self, prepared: PreparedRegions, problem: RegionProblem
    ) -> Iterator[tuple[RegionProblem, Array]]:
        """Yield the training problem and the held-out row mask of each inner fold."""
        if problem.n_subjects < 2:
            raise InputError(
                f"criterion='cv' needs 2 subjects with the outcome, got {problem.n_subjects:.0f}."
            )
        observed_rows = problem.bases.weights > 0
        folds = np.full(len(observed_rows), -1)
        folds[observed_rows] = assign_group_folds(
            prepared.groups[observed_rows], _INNER_FOLDS, self.random_state
        )
        for fold in range(folds.max() + 1):
            bases = prepared.get_bases((observed_rows & (folds != fold)).tobytes(), True)
            yield replace(problem, bases=bases).refit_offset(prepared.design), folds == fold
