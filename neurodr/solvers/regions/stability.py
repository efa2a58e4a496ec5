"""Stability selection, and the marginal correlation of each region with the outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt

import numpy as np
from scipy.special import ndtr

from neurodr.arrays import Array
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.order_statistics import adjust_fdr
from neurodr.solvers.regions.bases import orthonormalize_regions
from neurodr.solvers.regions.refit import RegionProblem

STABILITY_THRESHOLD = 0.75  # the minimum selection probability of a stable region
FALSE_DISCOVERY_RATE = 0.05
_MAX_REGIONS_PER_HALF = 15  # A larger q makes the bound uninformative.

Search = Callable[[RegionProblem, int], list[int]]  # (problem, count) to the first regions


def draw_complementary_halves(groups: Array, observed_rows: Array, count: int, seed: int) -> Array:
    """Return (`count`, n) masks. Each pair splits the `groups` of `observed_rows` in two."""
    halves = np.zeros((count // 2, 2, len(groups)), bool)
    seeds = np.random.SeedSequence(seed).generate_state(len(halves))
    for pair, pair_seed in zip(halves, seeds, strict=True):
        pair[:, observed_rows] = assign_group_folds(
            groups[observed_rows], 2, int(pair_seed)
        ) == np.array([[0], [1]])
    return halves.reshape(count, -1)


@dataclass(frozen=True)
class SelectionProbabilities:
    probabilities: Array  # (G,) the fraction of half-samples that selected each region
    regions_per_half: int  # q
    false_selections: float  # a bound on the expected number of false regions above the threshold


def run_stability_selection(
    problem: RegionProblem, design: Array, halves: Array, search: Search, n_selected: int, rank: int
) -> SelectionProbabilities:
    """Let `search` select q of G regions, at `rank` columns each, in each of the (B, n) `halves`.

    The bound of Meinshausen and Bühlmann (2010) is q² / ((2 STABILITY_THRESHOLD - 1) G), and q is
    the largest value for which it is at most 1. It is raised to `n_selected`, the number selected
    in the full cohort, because true regions would otherwise displace each other.
    """
    bases = problem.bases
    n_regions = int(bases.varying.sum())
    denominator = (2 * STABILITY_THRESHOLD - 1) * max(n_regions, 1)
    regions_per_half = max(isqrt(int(denominator)), min(n_selected, _MAX_REGIONS_PER_HALF), 1)
    counts = np.zeros(len(bases.varying))
    for rows in halves[halves.any(axis=1)]:
        half_bases = orthonormalize_regions(
            bases.source.take_rows(rows, rank), bases.weights[rows], design[rows]
        )
        half = RegionProblem(half_bases, problem.values[rows], problem.offset[rows], problem.binary)
        counts[search(half.refit_offset(design[rows]), regions_per_half)] += 1
    return SelectionProbabilities(
        counts / len(halves), regions_per_half, min(regions_per_half**2 / denominator, n_regions)
    )


def compute_marginal_correlations(problem: RegionProblem, means: Array) -> tuple[Array, Array]:
    """Return the (k,) correlations of the outcome with (k, n) `means`, and their z scores.

    The score's variance is a sandwich estimate, because lesions are rare and outcomes are skewed.
    Each z is the one nearest 0 over the residual and its `problem.variants`.
    """
    weights, n = problem.bases.weights, problem.n_subjects
    residuals = np.array([problem.compute_residual(problem.offset), *problem.variants])
    means = means - (means @ weights / n)[:, None]
    products, squares = (weights * residuals) @ means.T, means**2
    norms = np.sqrt((squares @ weights) * (weights @ residuals[0] ** 2))
    variances = (weights * residuals**2) @ squares.T * n / max(n - problem.n_covariates - 1, 1)
    z = products / np.sqrt(np.where(variances > 0, variances, 1))
    return products[0] / np.where(norms > 0, norms, 1), np.clip(0, z.min(axis=0), z.max(axis=0))


def find_associated_regions(problem: RegionProblem) -> tuple[Array, Array]:
    """Return each region mean's correlation with the outcome, and whether it passes the FDR."""
    source = problem.bases.source
    means = source.scores[:, :, 0]
    varies = np.square(means).sum(axis=1) > source.tolerances
    r, z = compute_marginal_correlations(problem, means * varies[:, None])
    return r, adjust_fdr(2 * ndtr(-np.abs(z))) <= FALSE_DISCOVERY_RATE
