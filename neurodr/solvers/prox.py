"""The proximal step of the sparsity and smoothing penalties, solved in its dual on the edges.

    minimise  ½ ||b - v||² + Σ_i l1_i |b_i| + smooth Σ_(i~j) w_ij |b_i - b_j|

The quadratic form has ½ w_ij² (b_i - b_j)² in the last sum. Each edge carries a flow, and b is
the soft threshold of v less the net outflow. An edge between two zeros does not move, so the cost
follows the support. Sweeps of coordinate ascent have Nesterov's momentum (Chambolle and Pock 2015),
which restarts whenever the duality gap grows.
"""

from dataclasses import dataclass

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.graph import Graph
from neurodr.solvers.jit import compile_kernel

_SWEEPS_PER_ROUND = 5
_ZERO_TOLERANCE = 0.25


@dataclass(frozen=True)
class AbsolutePenalty:
    """One map's penalties, in the map's own units."""

    l1: float
    smooth: float = 0.0
    quadratic: bool = False
    nonnegative: bool = False
    allowed: Array | None = None  # (p,) booleans; the map is zero elsewhere


@dataclass(frozen=True)
class ProxResult:
    values: Array  # (p,)
    cost: float  # the penalty there
    gap: float  # how far the objective can be above its least


class Prox:
    """Proximal steps under one `penalty`, each warm-started from the previous one's flows."""

    def __init__(
        self, graph: Graph, penalty: AbsolutePenalty, n_voxels: int, dtype: np.dtype
    ) -> None:
        self.penalty = penalty
        if not penalty.smooth:
            graph = Graph.create_empty()
        self._has_edges = bool(len(graph.edges))  # If not, as for a table, numba is not loaded.
        self._thresholds = np.full(n_voxels, penalty.l1, dtype)
        if penalty.allowed is not None:
            graph = graph.select_incident_edges(penalty.allowed)
            self._thresholds = np.where(penalty.allowed, self._thresholds, dtype.type(np.inf))
        flows = np.zeros(len(graph.edges), dtype)
        smooth = dtype.type(penalty.smooth)
        self._smoothing = (graph.edges, graph.weights, flows, smooth, penalty.quadratic)

    def solve(self, point: Array, tol: float, max_rounds: int) -> ProxResult:
        """Minimise at v = `point`, until the gap is `tol` ½ ||b||² or after `max_rounds`."""
        floor = point.dtype.type(np.inf if self.penalty.nonnegative else 0)
        if not self._has_edges:
            values = point - np.clip(point, -self._thresholds - floor, self._thresholds)
            return ProxResult(values, self._compute_l1_cost(values), 0.0)
        # Flows bring a voxel to zero only in the limit, so a residue within tolerance is zero.
        zero_threshold = (
            _ZERO_TOLERANCE * tol * float(np.abs(point).max()) if self.penalty.smooth else 0.0
        )
        values, roughness, gap = _solve_dual(
            point, self._thresholds, floor, *self._smoothing, tol, max_rounds, zero_threshold
        )
        return ProxResult(values, roughness + self._compute_l1_cost(values), gap)

    def compute_cost(self, values: Array) -> float:
        """Return the penalty of the (p,) `values`, which must be zero outside `penalty.allowed`."""
        if not self._has_edges:
            return self._compute_l1_cost(values)
        flows = self._smoothing[2]
        scratch = np.empty(len(flows), np.uint32)
        roughness = _find_active_edges(values, *self._smoothing, flows, scratch)[1]
        return roughness + self._compute_l1_cost(values)

    def _compute_l1_cost(self, values: Array) -> float:
        return self.penalty.l1 * float(np.abs(values).sum(dtype=float))


@compile_kernel
def _soft_threshold(value: float, threshold: float, floor: float) -> float:
    """Soft-threshold `value`. An infinite `floor` also sets every negative value to zero."""
    return value - max(min(value, threshold), -threshold - floor)


@compile_kernel
def _solve_dual(
    point: Array,
    thresholds: Array,
    floor: float,
    edges: Array,
    weights: Array,
    flows: Array,
    smooth: float,
    quadratic: bool,
    tol: float,
    max_rounds: int,
    zero_threshold: float,
) -> tuple[Array, float, float]:
    """Run dual ascent, updating `flows` in place. Return the map, its roughness and the gap."""
    unthresholded, result = point.copy(), np.empty_like(point)
    for edge in range(len(edges)):
        if flows[edge] != 0:
            unthresholded[edges[edge, 0]] -= flows[edge]
            unthresholded[edges[edge, 1]] += flows[edge]
    active_edges = np.empty(len(edges), np.uint32)
    previous_flows, previous_values = flows.copy(), unthresholded.copy()
    previous_gap, step_count = np.inf, 0
    for round_count in range(max_rounds + 1):
        half_squared_norm = 0.0
        for voxel in range(len(point)):
            value = _soft_threshold(unthresholded[voxel], thresholds[voxel], floor)
            result[voxel] = value * (abs(value) > zero_threshold)
            half_squared_norm += result[voxel] ** 2 / 2
        count, roughness, gap = _find_active_edges(
            result, edges, weights, flows, smooth, quadratic, previous_flows, active_edges
        )
        if gap <= tol * half_squared_norm or round_count == max_rounds:
            break
        previous_gap, step_count = gap, step_count * (gap < previous_gap)
        for _ in range(_SWEEPS_PER_ROUND):
            momentum = point.dtype.type(step_count / (step_count + 3))
            _extrapolate(flows, previous_flows, momentum)
            _extrapolate(unthresholded, previous_values, momentum)
            step_count += 1
            _sweep_edges(
                unthresholded,
                thresholds,
                floor,
                edges,
                weights,
                flows,
                smooth,
                quadratic,
                active_edges[:count],
            )
    return result, roughness, gap


@compile_kernel
def _extrapolate(values: Array, previous: Array, momentum: float) -> None:
    """Advance `values` by `momentum` times their change from `previous`, and update `previous`."""
    for index in range(len(values)):
        value = values[index]
        values[index] = value + momentum * (value - previous[index])
        previous[index] = value


@compile_kernel
def _find_active_edges(
    result: Array,
    edges: Array,
    weights: Array,
    flows: Array,
    smooth: float,
    quadratic: bool,
    previous_flows: Array,
    active_edges: Array,
) -> tuple[int, float, float]:
    """Fill `active_edges` with those whose flow can change; return count, roughness and gap."""
    count, roughness, gap = 0, 0.0, 0.0
    support = result != 0
    for edge in range(len(edges)):
        is_moving = flows[edge] != previous_flows[edge] or (quadratic and flows[edge] != 0)
        if support[edges[edge, 0]] | support[edges[edge, 1]] | is_moving:
            active_edges[count] = edge
            count += 1
    for edge in active_edges[:count]:
        difference = result[edges[edge, 0]] - result[edges[edge, 1]]
        if quadratic:
            stiffness = smooth * weights[edge] ** 2
            roughness += stiffness * difference**2 / 2
            gap += (stiffness * difference - flows[edge]) ** 2 / (2 * stiffness)
        else:
            cost = smooth * weights[edge] * abs(difference)
            roughness += cost
            gap += cost - flows[edge] * difference
    return count, roughness, gap


@compile_kernel
def _sweep_edges(
    unthresholded: Array,
    thresholds: Array,
    floor: float,
    edges: Array,
    weights: Array,
    flows: Array,
    smooth: float,
    quadratic: bool,
    active_edges: Array,
) -> None:
    """Take one step of dual ascent on each of `active_edges`, in place."""
    rate = unthresholded.dtype.type(0.5)
    for edge in active_edges:
        i, j, old = edges[edge, 0], edges[edge, 1], flows[edge]
        low, high = unthresholded[i], unthresholded[j]
        difference = _soft_threshold(low, thresholds[i], floor) - _soft_threshold(
            high, thresholds[j], floor
        )
        bound = smooth * weights[edge]
        if quadratic:
            stiffness = bound * weights[edge]
            new = old + rate * (stiffness * difference - old) / (
                stiffness + unthresholded.dtype.type(0.5)
            )
        else:
            new = max(min(old + rate * difference, bound), -bound)
        flows[edge] = new
        unthresholded[i], unthresholded[j] = low - (new - old), high + (new - old)
