"""Paths over orthonormal groups: group LARS (Yuan and Lin 2006) and the group lasso."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.glm import apply_inverse_link, compute_deviance, fit_glm
from neurodr.solvers.jit import compile_kernel

_RELATIVE_TOLERANCE = 1e-6  # relative, and above that of float32 bases

_MAX_SWEEPS = 20_000
_PENALTY_RATIO = 0.85  # the ratio of one penalty to the last
_MAX_PENALTY_RATIO = 0.998  # groups that enter closer together than this share a knot
_MIN_PENALTY_FRACTION = 1e-3  # as a fraction of the first
_SEPARATION_DEVIANCE_FRACTION = 0.02  # of the null deviance; ends a logistic path
_LOGISTIC_CURVATURE = 0.25  # its upper bound


@dataclass(frozen=True)
class Groups:
    """Bases Q_j of n rows side by side. Each is orthonormal under the weights, as is `fixed`."""

    columns: Array  # (Σ p_j, n): a column of a basis is a row here, to be contiguous
    bounds: Array  # (G + 1,): group j is columns[bounds[j] : bounds[j + 1]]
    fixed: Array  # (n, f) unpenalised, and orthogonal to every group
    weights: Array  # (n,)

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def _column_scales(self) -> Array:
        return np.repeat(self.sizes**-0.5, self.sizes)

    def is_identifiable(self, active: Array | list[int]) -> bool:
        """Return whether the `active` groups and `fixed` have fewer columns than subjects."""
        return bool(self.sizes[active].sum() + self.fixed.shape[1] < round(self.weights.sum()))

    def sum_by_group(self, values: Array) -> Array:
        """Sum (Σ p_j,) `values` within each of the G groups."""
        return np.add.reduceat(values, self.bounds[:-1])

    def compute_correlations(self, residual: Array) -> Array:
        """Return the (Σ p_j,) products Q_j' W `residual` / sqrt(p_j)."""
        return self.columns @ (self.weights * residual) * self._column_scales

    def compute_scores(self, residual: Array) -> Array:
        """Return the (G,) squared penalties at which the groups would enter, given `residual`."""
        return self.sum_by_group(self.compute_correlations(residual) ** 2)


@dataclass(frozen=True)
class Knot:
    """A point on a path. The first has no active group, and each later one another set."""

    penalty: float
    coefficients: Array  # (Σ p_j,)
    active: tuple[int, ...]  # in order of entry
    converged: bool = True


def compute_group_lars_path(groups: Groups, values: Array) -> Iterator[Knot]:
    """Yield the knots of the group LARS path of the (n,) outcome `values`.

    A group's score is ||Q_j' r||² / p_j. At each knot an inactive group reaches the common score of
    the active groups, whose root is the knot's penalty. The path ends before n columns are active.
    """
    weights = groups.weights
    residual = values - groups.fixed @ (groups.fixed.T @ (weights * values))
    coefficients = np.zeros(len(groups.columns))
    correlations = groups.compute_correlations(residual)
    scores = groups.sum_by_group(correlations**2)
    used = np.zeros(len(coefficients), bool)
    active, score = [int(scores.argmax())], float(scores.max())
    yield Knot(score**0.5, coefficients.copy(), ())
    while score > _RELATIVE_TOLERANCE**2 * scores.max() and groups.is_identifiable(active):
        used[groups.bounds[active[-1]] : groups.bounds[active[-1] + 1]] = True
        design = groups.columns[used].T
        direction = fit_glm(design, residual, False, weights=weights)
        update = design @ direction
        changes = groups.compute_correlations(update)
        steps = _compute_entry_step_lengths(groups, correlations, changes, score)
        steps[active] = np.inf
        step = min(steps.min(), 1.0)
        coefficients[used] += step * direction
        residual -= step * update
        correlations -= step * changes
        score *= (1 - step) ** 2
        yield Knot(score**0.5, coefficients.copy(), tuple(active))
        active.append(int(steps.argmin()))


def _compute_entry_step_lengths(
    groups: Groups, correlations: Array, changes: Array, score: float
) -> Array:
    """Return, per group, the smallest α with ||correlations - α changes||² = (1 - α)² score."""
    a = groups.sum_by_group(changes**2) - score
    b = groups.sum_by_group(correlations * changes) - score
    c = np.minimum(groups.sum_by_group(correlations**2) - score, 0)
    # The root of a α² - 2 b α + c at which it turns positive, in a form that is stable at a = 0.
    denominator = np.sqrt(np.maximum(b**2 - a * c, 0)) - b
    # A duplicate of an active group has the same score for every α, and never enters.
    can_enter = denominator > _RELATIVE_TOLERANCE * score
    return np.where(can_enter, -c / np.where(can_enter, denominator, 1), np.inf)


@dataclass(frozen=True)
class LassoSolution:
    """The group lasso solution at one penalty."""

    penalty: float
    coefficients: Array  # (Σ p_j,)
    linear: Array  # (n,) the offset, the fixed columns and the groups
    scores: Array  # (G,) of the residual
    converged: bool = True


def solve_null_model(groups: Groups, values: Array, offset: Array, binary: bool) -> LassoSolution:
    """Return the solution at the smallest penalty for which no group is active."""
    fixed = fit_glm(groups.fixed, values, binary, offset, weights=groups.weights)
    linear = offset + groups.fixed @ fixed
    scores = groups.compute_scores(values - apply_inverse_link(linear, binary))
    return LassoSolution(float(scores.max()) ** 0.5, np.zeros(len(groups.columns)), linear, scores)


def solve_group_lasso(
    groups: Groups,
    values: Array,
    binary: bool,
    penalty: float,
    start: LassoSolution,
    tolerance: float = 1e-4,
) -> LassoSolution:
    """Minimise ½ deviance + `penalty` Σ sqrt(p_j) ||θ_j||, warm-started at `start`.

    It converges when a sweep changes no group's gradient by more than `tolerance` × `penalty`. The
    working set comes from the strong rule (Tibshirani et al. 2012), plus any KKT violations.
    """
    n_fixed = groups.fixed.shape[1]
    coefficients = np.concatenate([np.zeros(n_fixed), start.coefficients])
    linear = start.linear.copy()
    working_set = groups.sum_by_group(start.coefficients**2) > 0
    working_set |= start.scores**0.5 >= 2 * penalty - start.penalty
    while True:
        converged = _run_coordinate_descent(
            np.ascontiguousarray(groups.fixed.T),
            np.ascontiguousarray(groups.columns),
            np.concatenate([[0], groups.bounds + n_fixed]),
            np.concatenate([[0], penalty * np.sqrt(groups.sizes)]),
            np.flatnonzero(np.append(True, working_set)),
            groups.weights,
            values,
            binary,
            tolerance * penalty,
            coefficients,
            linear,
        )
        scores = groups.compute_scores(values - apply_inverse_link(linear, binary))
        violations = ~working_set & (scores > penalty**2)
        if not violations.any():
            return LassoSolution(penalty, coefficients[n_fixed:], linear, scores, converged)
        working_set |= violations


def compute_group_lasso_path(
    groups: Groups, values: Array, offset: Array, binary: bool
) -> Iterator[Knot]:
    """Yield a knot at each change of the active set, shortening steps until groups enter singly."""
    current = solve_null_model(groups, values, offset, binary)
    min_penalty = _MIN_PENALTY_FRACTION * current.penalty
    active: list[int] = []
    penalty_ratio = _PENALTY_RATIO
    yield Knot(current.penalty, current.coefficients, ())
    while current.penalty > min_penalty and not (
        binary and _is_separated(groups, values, offset, current)
    ):
        trial = solve_group_lasso(groups, values, binary, penalty_ratio * current.penalty, current)
        norms = groups.sum_by_group(trial.coefficients**2) / groups.sizes
        # A duplicate of an active group has a norm of the order of the tolerance.
        nonzero_groups = np.flatnonzero(norms > (1e-3 * trial.penalty) ** 2)
        entering = sorted(
            set(nonzero_groups.tolist()) - set(active), key=lambda group: -norms[group]
        )
        if len(entering) > 1 and penalty_ratio < _MAX_PENALTY_RATIO:
            penalty_ratio **= 0.5
            continue
        if not groups.is_identifiable(nonzero_groups):
            return
        if entering or len(nonzero_groups) != len(active):
            active = [group for group in active if group in nonzero_groups] + entering
            yield Knot(trial.penalty, trial.coefficients, tuple(active), trial.converged)
        current, penalty_ratio = trial, max(penalty_ratio**2, _PENALTY_RATIO)


def _is_separated(groups: Groups, values: Array, offset: Array, solution: LassoSolution) -> bool:
    """Return whether the logistic `solution` nearly separates the classes in `values`."""
    null_deviance, current_deviance = (
        groups.weights @ compute_deviance(values, linear, True)
        for linear in (offset, solution.linear)
    )
    return bool(current_deviance < _SEPARATION_DEVIANCE_FRACTION * null_deviance)


@compile_kernel
def _run_coordinate_descent(
    fixed: Array,
    columns: Array,
    bounds: Array,
    thresholds: Array,
    working_set: Array,
    weights: Array,
    values: Array,
    binary: bool,
    tolerance: float,
    coefficients: Array,
    linear: Array,
) -> bool:
    """Update `coefficients` and `linear` in place, and return whether they converged.

    Inactive groups of `working_set` are swept only after the active ones converge. Group 0 is the
    unpenalised (f, n) `fixed`.
    """
    curvatures = np.full(len(thresholds), _LOGISTIC_CURVATURE if binary else 1.0)
    residual = _compute_weighted_residual(weights, values, linear, binary)
    trial_residual, is_full_sweep = residual, True
    for _ in range(_MAX_SWEEPS):
        max_change = 0.0
        for group in working_set:
            threshold = thresholds[group]
            first, last = bounds[group], bounds[group + 1]
            block = columns[first - len(fixed) : last - len(fixed)] if group else fixed
            group_coefficients = coefficients[first:last]
            if not (is_full_sweep or group_coefficients.any()):
                continue
            curvature = curvatures[group]
            change = (
                _shrink_group(curvature * group_coefficients + block @ residual, threshold)
                / curvature
                - group_coefficients
            )
            length = np.sqrt(change @ change)
            if length == 0:
                continue
            max_change = max(max_change, curvature * length)
            update = change @ block
            if binary:
                trial_residual = _compute_weighted_residual(weights, values, linear + update, True)
                # Near separation the loss is far flatter than its bound, so follow its secant.
                # A step descends if the secant does not exceed the curvature that it assumed.
                secant = (residual - trial_residual) @ update / length**2
                curvatures[group] = min(max(1.3 * secant, curvature / 2), _LOGISTIC_CURVATURE)
                if curvature < min(secant, _LOGISTIC_CURVATURE):
                    continue
            group_coefficients += change
            for row in range(len(update)):
                linear[row] += update[row]
                residual[row] = (
                    trial_residual[row] if binary else residual[row] - weights[row] * update[row]
                )
        if is_full_sweep and max_change <= tolerance:
            return True
        is_full_sweep = max_change <= tolerance
    return False


@compile_kernel
def _shrink_group(vector: Array, threshold: float) -> Array:
    """Apply group soft-thresholding to `vector`."""
    norm = np.sqrt(vector @ vector)
    return vector * (1 - threshold / norm if norm > threshold else 0.0)


@compile_kernel
def _compute_weighted_residual(weights: Array, values: Array, linear: Array, binary: bool) -> Array:
    if binary:
        return weights * (values - 1 / (1 + np.exp(-linear)))
    return weights * (values - linear)
