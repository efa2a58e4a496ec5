"""Region selection by greedy search or along a path, with pruning."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from operator import attrgetter

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.glm import compute_deviance
from neurodr.solvers.regions.bases import orthonormalize_fixed
from neurodr.solvers.regions.group_paths import Groups, Knot
from neurodr.solvers.regions.models import (
    RegionalModel,
    evaluate_candidate_terms,
    evaluate_least_squares,
    reselect_term,
)
from neurodr.solvers.regions.refit import RegionFit, RegionProblem, Term

# A term is a suppressor if its z with the outcome is below the first, and its z with the rest of
# the fit below the second.
_SUPPRESSOR_MAX_OUTCOME_Z, _SUPPRESSOR_MAX_FIT_Z = 3.0, -1.0

# All regions are screened against the residual, and this many are then evaluated with the fit.
_SHORTLIST_SIZE = 6
_MAX_REGIONS_ALWAYS_RETUNED = 8  # regions
_get_bic = attrgetter("bic")

PathSolver = Callable[[Groups, Array, Array, bool], Iterator[Knot]]  # values, offset, binary
_MAX_STEPS_WITHOUT_IMPROVEMENT = 5


@dataclass(frozen=True)
class SelectionStep:
    """One step of a path. It stores no per-scan array, to bound memory on long paths."""

    terms: tuple[Term, ...]
    sizes: dict[int, float]  # the regions on the path, and the root mean square of their terms
    penalty: float = np.nan
    converged: bool = True
    df: float = np.nan
    bic: float = np.nan

    @property
    def regions(self) -> list[int]:
        return [term.region for term in self.terms]

    def replace_fit(self, fit: RegionFit) -> SelectionStep:
        """Return the step with the terms, df and BIC of `fit`."""
        return replace(self, terms=fit.terms, df=fit.df, bic=fit.bic)


@dataclass(frozen=True)
class Selection:
    """A path of steps, and the fit at the selected one."""

    steps: list[SelectionStep]  # starting with the null model
    selected_step: int
    fit: RegionFit  # at that step
    suppressors: tuple[int, ...] = ()  # regions that were excluded as suppressors
    errors: Array | None = None  # each step's cross-validated error, if `criterion` is cv

    @property
    def criteria(self) -> Array:
        return np.array([step.bic for step in self.steps]) if self.errors is None else self.errors


def prune_fit(problem: RegionProblem, fit: RegionFit) -> tuple[RegionFit, list[int]]:
    """Drop suppressors and terms that raise BIC. Return the pruned fit and the suppressors."""
    suppressors = []
    while fit.terms:
        reduced_fit = problem.fit_terms(fit.drop_term(_find_weakest_term(problem, fit)))
        if reduced_fit.bic > fit.bic:
            term_index = _find_suppressor(problem, fit)
            if term_index is None:
                break
            suppressors.append(fit.regions[term_index])
            reduced_fit = problem.fit_terms(fit.drop_term(term_index))
        fit = reduced_fit
    return fit, suppressors


def _find_weakest_term(problem: RegionProblem, fit: RegionFit) -> int:
    """Return the index of the term whose removal gives the lowest approximate BIC."""
    products = (fit.contributions.T * problem.bases.weights) @ fit.contributions
    jitter = 1e-10 * np.trace(products) or 1.0
    unique_squares = 1 / np.diag(np.linalg.inv(products + jitter * np.eye(len(products))))
    df, penalized_df = np.array([(term.df, term.penalized_df) for term in fit.terms]).T
    loss = fit.deviance + unique_squares * problem.compute_information(fit.linear)
    return int(
        problem.compute_bic(
            loss, fit.df - df, fit.penalized_df - penalized_df, len(df) - 1
        ).argmin()
    )


def _find_suppressor(problem: RegionProblem, fit: RegionFit) -> int | None:
    """Return the index of a suppressor among the terms of `fit`, or None.

    A suppressor has little marginal association with the outcome, and improves the fit by
    cancelling a nuisance signal in another region. Correlations are adjusted for the mean of the
    unselected voxels, because the whole-brain mean contains the signal of the true regions.
    """
    if problem.keep_suppressors or len(fit.terms) < 2:
        return None
    weights = problem.bases.weights
    nuisance = orthonormalize_fixed(
        problem.bases.source.compute_fixed_excluding(fit.regions), weights
    )

    def normalize_residuals(vectors: Array) -> Array:
        residuals = vectors - nuisance @ ((nuisance.T * weights) @ vectors)
        return residuals / np.maximum(np.sqrt(weights @ residuals**2), np.finfo(float).tiny)

    contributions = problem.compute_voxel_contributions(fit)
    outcome = problem.compute_residual(problem.offset)[:, None]
    other_contributions = (fit.linear - problem.offset)[:, None] - contributions
    outcome_z, fit_z = (
        np.sqrt(problem.n_subjects)
        * weights
        @ (normalize_residuals(contributions) * normalize_residuals(response))
        for response in (outcome, other_contributions)
    )
    candidates = np.flatnonzero(
        (outcome_z < _SUPPRESSOR_MAX_OUTCOME_Z) & (fit_z < _SUPPRESSOR_MAX_FIT_Z)
    )
    return int(candidates[outcome_z[candidates].argmin()]) if len(candidates) else None


def solve_greedy(problem: RegionProblem, model: RegionalModel, max_regions: int) -> Selection:
    """Add up to `max_regions` regions while BIC falls. A rejected step ends the returned path."""
    current, steps = problem.null_fit, [_build_step(problem, problem.null_fit)]
    excluded_regions: list[int] = []
    suppressors: list[int] = []
    while len(current.terms) < max_regions:
        candidates = evaluate_candidate_terms(problem, current, model, excluded_regions)
        for term in _iterate_shortlist(problem, current, iter(candidates)):
            best = problem.fit_terms([*current.terms, term])
            if best.bic >= current.bic:
                path = [*steps, _build_step(problem, best)]
                return Selection(path, len(steps) - 1, current, tuple(suppressors))
            pruned, new_suppressors = prune_fit(
                problem, _refit_regional_models(problem, best, model)
            )
            suppressors += new_suppressors
            if pruned.bic < current.bic and term.region in pruned.regions:
                current = pruned
                steps.append(_build_step(problem, pruned))
                break
            excluded_regions.append(term.region)
        else:
            break
    return Selection(steps, len(steps) - 1, current, tuple(suppressors))


def _iterate_shortlist(
    problem: RegionProblem, fit: RegionFit, terms: Iterator[Term]
) -> Iterator[Term]:
    """Yield `terms`, each time the one with the lowest BIC among the first few that remain."""
    scored_terms = ((problem.estimate_bic(fit, term), term) for term in terms)
    shortlist = list(islice(scored_terms, _SHORTLIST_SIZE))
    while shortlist:
        yield shortlist.pop(int(np.argmin([bic for bic, _ in shortlist])))[1]
        shortlist += islice(scored_terms, 1)


def select_first_greedy(problem: RegionProblem, model: RegionalModel, count: int) -> list[int]:
    """Return the first `count` regions to enter the greedy search, without a stopping rule."""
    terms: list[Term] = []
    while len(terms) < count and (
        best := list(islice(evaluate_candidate_terms(problem, problem.fit_terms(terms), model), 1))
    ):
        terms += best
    return [term.region for term in terms]


def select_first_on_path(problem: RegionProblem, solver: PathSolver, count: int) -> list[int]:
    """Return the first `count` regions to enter the path of `solver`."""
    groups, build_term = _build_groups(problem, problem.null_fit)
    if not len(groups.sizes):
        return []
    for knot in solver(groups, problem.values, problem.offset, problem.binary):
        if len(knot.active) >= count:
            break
    return [build_term(group).region for group in knot.active[:count]]


def _refit_regional_models(
    problem: RegionProblem, fit: RegionFit, model: RegionalModel
) -> RegionFit:
    """Reselect the rank and shrinkage of each earlier term of `fit`, given the other terms.

    One more region changes a large model little, so that is retuned only when its size doubles.
    """
    if len(fit.terms) > _MAX_REGIONS_ALWAYS_RETUNED and len(fit.terms).bit_count() > 1:
        return fit
    for term_index in range(len(fit.terms) - 1):
        terms = list(fit.terms)
        terms[term_index] = reselect_term(problem, fit, term_index, model)
        fit = min(fit, problem.fit_terms(terms), key=_get_bic)
    return fit


def _build_step(problem: RegionProblem, fit: RegionFit) -> SelectionStep:
    sizes = np.sqrt(problem.bases.weights @ fit.contributions**2 / problem.n_subjects)
    return SelectionStep(fit.terms, dict(zip(fit.regions, sizes, strict=True))).replace_fit(fit)


def select_by_bic(problem: RegionProblem, solver: PathSolver, max_regions: int) -> Selection:
    """Select the step of lowest BIC, with each region's rank selected given a pilot fit."""
    first = _select_min_bic(problem, _iterate_path(problem, problem.null_fit, solver, max_regions))
    if not first.selected_step:
        return first
    return _select_min_bic(problem, _iterate_path(problem, first.fit, solver, max_regions))


def select_by_cv(
    problem: RegionProblem,
    folds: Iterable[tuple[RegionProblem, Array]],
    solver: PathSolver,
    max_regions: int,
) -> Selection:
    """Select the first step whose held-out deviance is within one standard error of the minimum.

    Each of `folds` is a training problem and an (n,) boolean mask of its held-out rows. Ranks are
    selected within each fold.
    """

    def iterate_steps(path_problem: RegionProblem) -> Iterator[SelectionStep]:
        pilot = _select_min_bic(
            path_problem, _iterate_path(path_problem, path_problem.null_fit, solver, max_regions)
        )
        return _iterate_path(path_problem, pilot.fit, solver, max_regions)

    steps = [step.replace_fit(problem.fit_terms(step.terms)) for step in iterate_steps(problem)]
    losses = np.zeros((len(steps), len(problem.values)))
    baseline = np.zeros(len(problem.values))
    for fold, held_out in folds:
        linear = np.array([fold.fit_terms(step.terms).linear for step in iterate_steps(fold)])
        linear = linear[np.minimum(np.arange(len(steps)), len(linear) - 1)]
        losses += held_out * compute_deviance(problem.values, linear, problem.binary)
        baseline += held_out * compute_deviance(problem.values, fold.offset, problem.binary)
    weights = problem.bases.weights / problem.n_subjects
    errors = losses @ weights
    excess = losses - losses[errors.argmin()]
    variances = (excess - (excess @ weights)[:, None]) ** 2 @ weights / problem.n_subjects
    selected_step = int(np.argmax(errors <= errors.min() + np.sqrt(variances)))
    fit = problem.fit_terms(steps[selected_step].terms)
    return Selection(steps, selected_step, fit, errors=errors / (weights @ baseline or 1.0))


def _select_min_bic(problem: RegionProblem, path: Iterator[SelectionStep]) -> Selection:
    """Refit and prune each step of `path`, stopping early, and select the lowest BIC."""
    steps = [next(path).replace_fit(problem.null_fit)]
    best, selected_step, suppressors = problem.null_fit, 0, []
    for step_index, step in enumerate(path, start=1):
        fit, new_suppressors = prune_fit(problem, problem.fit_terms(step.terms))
        steps.append(step.replace_fit(fit))
        suppressors += new_suppressors
        if fit.bic < best.bic and set(fit.regions) != set(best.regions):
            best, selected_step = fit, step_index
        if step_index >= selected_step + _MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
    return Selection(steps, selected_step, best, tuple(suppressors))


def _iterate_path(
    problem: RegionProblem, pilot: RegionFit, solver: PathSolver, max_regions: int
) -> Iterator[SelectionStep]:
    """Yield the steps of the path of `solver`, with ranks selected given `pilot`.

    The steps need refitting, because BIC would count the path's shrinkage as misfit.
    """
    groups, build_term = _build_groups(problem, pilot)
    if not len(groups.sizes):
        yield SelectionStep((), {})
        return
    for knot in solver(groups, problem.values, problem.offset, problem.binary):
        if len(knot.active) > max_regions:
            return
        norms = np.sqrt(groups.sum_by_group(knot.coefficients**2) / problem.n_subjects)
        sizes = {build_term(group).region: float(norms[group]) for group in knot.active}
        yield SelectionStep(
            tuple(map(build_term, knot.active)), sizes, knot.penalty, knot.converged
        )


def _build_groups(problem: RegionProblem, pilot: RegionFit) -> tuple[Groups, Callable[[int], Term]]:
    """Return a group for each non-constant region, and a function from a group to its term.

    Each region has its rank of lowest BIC, given the other regions of `pilot`.
    """
    bases = problem.bases
    candidates = evaluate_candidate_terms(problem, pilot, evaluate_least_squares)
    pilot_terms = {
        region: reselect_term(problem, pilot, term_index, evaluate_least_squares)
        for term_index, region in enumerate(pilot.regions)
    }
    ranks = np.empty(len(bases.columns), int)
    ranks[candidates.regions] = candidates.compute_ranks()
    ranks[pilot.regions] = [len(term.features) for term in pilot_terms.values()]
    is_used = (np.arange(bases.columns.shape[1]) < ranks[:, None]) & (bases.variances > 0)
    regions = np.flatnonzero(ranks)
    bounds = np.append(0, is_used[regions].sum(axis=1).cumsum())

    @cache
    def build_term(group: int) -> Term:
        row = int(np.searchsorted(candidates.regions, regions[group]))
        return pilot_terms.get(regions[group]) or candidates.build_term(row)

    columns = bases.columns[is_used].astype(float, copy=False)
    return Groups(columns, bounds, bases.fixed, bases.weights), build_term
