"""Unit-free penalties, and the estimates of noise from which their defaults follow."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from neurodr.arrays import Array
from neurodr.solvers.graph import Graph
from neurodr.solvers.linalg import Gram
from neurodr.solvers.prox import AbsolutePenalty
from neurodr.solvers.view import View, split_columns

SMOOTHINGS = ("fused", "quadratic", "none")
# Makes one value of `smoothness` smooth about as far under either penalty.
_QUADRATIC_SCALE = 50.0
_GLOBAL_SUPPORT_RATIO = 2.0  # times the cap
_SAMPLED_EDGES = 500


@dataclass(frozen=True)
class RelativePenalty:
    """Penalties as fractions of the peak of the map that they act on."""

    sparsity: float | Array = 0.3  # one value, or one per component
    smoothness: float | Array = 0.1
    quadratic: bool = False
    nonnegative: bool = False
    max_fraction: float = 1.0  # of the voxels, in one eigenimage
    ridge: float = 10.0  # λ0 over the largest eigenvalue of Z Z'
    halve_if_empty: bool = False  # whether they are halved rather than leave a component empty

    def select_allowed_voxels(self, values: Array, keep: Array | None = None) -> Array | None:
        """Mark the voxels in `keep`, then the largest (p,) `values`, up to `max_fraction`."""
        if self.max_fraction >= 1:
            return None
        strength = values if self.nonnegative else np.abs(values)
        if keep is not None:
            strength = np.where(keep, np.inf, strength)
        count = max(1, int(self.max_fraction * len(values)))
        marked = np.zeros(len(values), bool)
        marked[np.argpartition(strength, -count)[-count:]] = True
        return marked

    def compute_peak(self, values: Array) -> float:
        """Return the largest magnitude in `values`, among those of an allowed sign."""
        return max(float(values.max()), 0.0 if self.nonnegative else -float(values.min()))

    def compute_initial_scales(self, maps: Array) -> Iterator[tuple[float, Array]]:
        """Yield the peak that scales each of the (r, p) initial `maps`, and its voxel ranking.

        A global map has a support of over twice `max_fraction`. It takes the smallest peak, or the
        component with the lowest penalties would absorb it. Its ranking favours voxels at which the
        other maps are small, so that its score differs from theirs.
        """
        peaks = np.array([self.compute_peak(values) for values in maps])
        min_peak = peaks[peaks > 0].min(initial=peaks.max())
        sizes = np.abs(maps)
        surviving = np.mean(sizes > (self.sparsity * peaks)[:, None], axis=1)
        is_global = (surviving > _GLOBAL_SUPPORT_RATIO * self.max_fraction) & (
            np.asarray(self.sparsity) > 0
        )
        others = sizes.max(axis=0, where=~is_global[:, None], initial=0) if is_global.any() else 0
        for values, size, peak, is_global_map in zip(maps, sizes, peaks, is_global, strict=True):
            if is_global_map:
                yield min_peak, np.sign(values) * np.maximum(size - others, size / 100)
            else:
                yield peak, values

    def scale_to_peak(
        self, peak: float, allowed: Array | None, component: int = 0
    ) -> AbsolutePenalty:
        """Return the penalties of `component` in the units of a map with this `peak`."""
        sparsity, smoothness = (
            float(value[component] if isinstance(value, np.ndarray) else value)
            for value in (self.sparsity, self.smoothness)
        )
        smooth = _QUADRATIC_SCALE * smoothness**2 if self.quadratic else smoothness * peak
        return AbsolutePenalty(sparsity * peak, smooth, self.quadratic, self.nonnegative, allowed)


def find_penalty_errors(sparsity: Any, smoothness: float | None, smoothing: str) -> list[str]:
    """Return a message for each invalid penalty parameter. None selects a default."""
    errors = []
    if sparsity is not None and not all(
        is_number(value) and 0 <= value < 1 for value in np.ravel(sparsity)
    ):
        errors.append(f"sparsity must be from 0 to below 1, not {sparsity!r}.")
    if smoothness is not None and not (is_number(smoothness) and 0 <= smoothness < np.inf):
        errors.append(f"smoothness must be 0 or more, not {smoothness!r}.")
    if smoothing not in SMOOTHINGS:
        errors.append(f"smoothing must be one of {', '.join(SMOOTHINGS)}, not {smoothing!r}.")
    if smoothing == "none" and smoothness:
        errors.append("smoothness has no effect when smoothing is none: leave one out.")
    return errors


def is_number(value: object) -> bool:
    return isinstance(value, Real)


def estimate_correlation_length(view: View, graph: Graph, scores: Array) -> float:
    """Estimate the correlation length, in unit lengths, of `view` minus its fit to `scores`.

    A penalty proportional to it removes as much noise from sharp images as from blurred ones.
    """
    if not len(graph.edges):
        return 0.0
    sample = slice(None, None, -(-len(graph.edges) // _SAMPLED_EDGES))
    edges, weights, inverse = graph.edges[sample], graph.weights[sample], np.linalg.pinv(scores)
    slopes = sizes = 0.0
    for batch in split_columns(view.shape[0], len(edges)):
        ends = np.hstack([view.read_block(columns) for columns in edges[batch].T]).astype(float)
        # The trace of the scans themselves decides when the scores leave nothing but rounding.
        low, high = np.hsplit(np.vstack([ends - scores @ (inverse @ ends), 1e-3 * ends]), 2)
        slopes += np.sum(((low - high) * weights[batch]) ** 2)
        sizes += np.sum(low**2 + high**2) / 2
    shortest = 1 / float(graph.weights.max())
    return min(float(np.sqrt(sizes / slopes)), 8 * shortest) if slopes else shortest


def estimate_noise_over_peak(view: View, gram: Gram, targets: Array) -> Array:
    """Return the standard error of the map X' t over its peak, for each column t of `targets`."""
    n, p = view.shape
    basis = np.linalg.qr(targets)[0]
    residual_variance = max(gram.trace() - np.sum(basis * (gram @ basis)), 0.0)
    variance = residual_variance / max(n - 1 - targets.shape[1], 1) / p
    lengths = np.linalg.norm(targets, axis=0)
    peaks = np.abs(view.tdot(targets / np.where(lengths > 0, lengths, 1))).max(axis=1)
    return np.sqrt(variance) / np.where(peaks > 0, peaks, np.inf)
