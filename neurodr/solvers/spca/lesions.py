"""One Bayesian model of lesion effects, from focal to diffuse.

    y = design + Σ_j b_j (the damage in sphere j) + noise,   all b_j of one sign

A few spheres are selected from candidates of many radii by Gibbs sampling (George and McCulloch
1993), under Zellner's g-prior and a tempered likelihood. Large spheres represent diffuse effects.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from neurodr.arrays import Array
from neurodr.parallel.threads import map_in_threads
from neurodr.solvers.linalg import residualize_on_basis
from neurodr.solvers.sparse_products import multiply_maps
from neurodr.solvers.spca.subjects import SubjectMeans

RADIUS_FACTORS = 5 / 12 * np.sqrt(2) ** np.arange(7)  # times `Supervoxels.fwhm`: 5 to 40 mm
MAX_SPHERES = 4
SLOT_PROBABILITY = 0.75  # prior probability that each of the MAX_SPHERES slots holds a sphere
# Real effects are not spheres, so the full likelihood would give an overconfident posterior.
LIKELIHOOD_POWER = 0.5
CHAIN_COUNT, SWEEP_COUNT = 4, 10  # the first sweep of each chain is burn-in
_DRAWS_PER_STEP = 16


@dataclass(frozen=True)
class Spheres:
    """c candidate spheres over m supervoxels."""

    members: sparse.csr_array  # (c, m) ones
    prior: Array  # (c,) sums to 1

    @classmethod
    def from_coordinates(cls, coordinates: Array, fwhm: float) -> Self:
        """Centre spheres on (m, d) `coordinates` in mm, at intervals of half their radius.

        All such spheres have equal prior mass. For speed, centres are at least `fwhm` / 2 apart,
        and a small sphere takes the mass of those that it replaces.
        """
        tree, dimensions = KDTree(coordinates), np.count_nonzero(np.ptp(coordinates, axis=0))

        def build_members(radius: float) -> tuple[sparse.csr_array, Array]:
            spacing = max(radius, fwhm) / 2
            centres = coordinates[_select_lattice_points(coordinates / spacing)]
            pairs = KDTree(centres).sparse_distance_matrix(tree, radius, output_type="ndarray")
            entries = np.ones(len(pairs), np.float32), (pairs["i"], pairs["j"])
            return (
                sparse.coo_array(entries, (len(centres), len(coordinates))).tocsr(),
                np.full(len(centres), (2 * spacing / radius) ** dimensions),
            )

        members, masses = zip(*map_in_threads(build_members, RADIUS_FACTORS * fwhm), strict=True)
        prior = np.concatenate(masses)
        return cls(sparse.vstack(members, format="csr"), prior / prior.sum())

    def count_coverage(self, indices: Array) -> Array:
        """Return how many of the spheres `indices` contain each of the m supervoxels."""
        starts, columns = self.members.indptr, self.members.indices
        covered = [columns[starts[index] : starts[index + 1]] for index in indices]
        return np.bincount(np.concatenate([columns[:0], *covered]), minlength=self.members.shape[1])


def _select_lattice_points(points: Array) -> Array:
    """Return the index of the row of `points` that is nearest each occupied integer point."""
    nearest = np.round(points)
    order = np.argsort(np.sum((points - nearest) ** 2, axis=1), kind="stable")
    indices = (nearest - nearest.min(axis=0)).astype(np.intp)
    codes = np.ravel_multi_index(tuple(indices.T), indices.max(axis=0) + 1)
    return order[np.unique(codes[order], return_index=True)[1]]


@dataclass(frozen=True)
class LesionPosterior:
    """Posterior summaries for m supervoxels."""

    inclusion: Array  # (m,) probability of lying in a selected sphere
    sign: float  # of the slopes on damage; 0 for a constant outcome


class LesionModel:
    """The damage of each of `subjects` in each of `spheres`, which all outcomes share."""

    def __init__(self, subjects: SubjectMeans, spheres: Spheres) -> None:
        self._subjects, self._spheres = subjects, spheres
        supervoxels, dtype = subjects.supervoxels, subjects.scans.dtype
        # Undo the standardisation: every voxel counts equally, however seldom it is damaged.
        weights = (supervoxels.relative_stds * np.bincount(supervoxels.labels)).astype(dtype)
        loads = multiply_maps(spheres.members, subjects.scans * weights)
        self._loads = residualize_on_basis(subjects.design.astype(dtype), loads).T.copy()
        norms = np.sqrt(np.einsum("ck,ck->c", self._loads, self._loads))
        self._loads /= np.where(norms > 1e-5 * norms.max(), norms, np.inf)[:, None]

    def sample_posterior(self, values: Array) -> LesionPosterior:
        """Fit the (n,) outcome `values`, with the sign of its strongest correlation."""
        subjects, spheres = self._subjects, self._spheres
        means = subjects.adjust_outcome(values)
        outcome = subjects.project_onto_basis(means) / (np.linalg.norm(means) or 1)
        correlations = self._loads @ outcome.astype(self._loads.dtype)
        sign = np.sign(correlations[np.abs(correlations).argmax()])
        degrees_of_freedom = LIKELIHOOD_POWER * (len(means) - subjects.design.shape[1])
        inclusion = np.zeros(spheres.members.shape[1])
        steps = list(
            run_gibbs_sampler(self._loads, sign * correlations, spheres.prior, degrees_of_freedom)
        )
        for step in steps:
            frequencies = spheres.count_coverage(step.draws) / _DRAWS_PER_STEP
            inclusion += np.where(spheres.count_coverage(step.others) > 0, 1, frequencies)
        return LesionPosterior(inclusion / len(steps), float(sign))


@dataclass(frozen=True)
class GibbsStep:
    """`_DRAWS_PER_STEP` draws of one slot given the others. Empty slots and draws are omitted."""

    others: Array  # candidates in the other slots
    draws: Array


def run_gibbs_sampler(
    loads: Array,
    correlations: Array,
    prior: Array,
    degrees_of_freedom: float,
    sweep_count: int = SWEEP_COUNT,
) -> Iterator[GibbsStep]:
    """Sample subsets of c candidate predictors with positive slopes, and yield each step.

    `loads` is (c, k) with rows of unit norm, `correlations` their (c,) correlations with the
    outcome, and `prior` their (c,) prior masses. The g-prior has g = `degrees_of_freedom`.
    """
    rng, count = np.random.default_rng(0), len(loads)
    shrinkage = degrees_of_freedom / (1 + degrees_of_freedom)
    odds = SLOT_PROBABILITY / (1 - SLOT_PROBABILITY) / np.sqrt(1 + degrees_of_freedom)
    log_prior = np.log(odds * prior).astype(loads.dtype)
    get_products = lru_cache(maxsize=64)(lambda index: loads @ loads[index])
    for _ in range(CHAIN_COUNT):
        slots = np.full(MAX_SPHERES, count)  # The index `count` marks an empty slot.
        for step in range(sweep_count * MAX_SPHERES):
            slots[step % MAX_SPHERES] = count
            others = slots[slots < count]
            products = np.array([get_products(index) for index in others], loads.dtype)
            slopes, gains, explained = _regress_candidates(
                products.reshape(-1, count), correlations, others
            )
            unexplained = 1 - shrinkage * gains / max(1 - shrinkage * explained, 1e-6)
            log_odds = log_prior - degrees_of_freedom / 2 * np.log(np.maximum(unexplained, 1e-6))
            log_odds = np.append(np.where(slopes > 0, log_odds, -np.inf), 0)
            cumulative = np.cumsum(np.exp(log_odds - log_odds.max()))
            draws = np.searchsorted(cumulative, cumulative[-1] * rng.random(_DRAWS_PER_STEP))
            slots[step % MAX_SPHERES] = draws[0]
            if step >= MAX_SPHERES:
                yield GibbsStep(others, draws[draws < count])


def _regress_candidates(
    products: Array, correlations: Array, selected: Array
) -> tuple[Array, Array, float]:
    """Return each candidate's slope and gain in R² when added to `selected`, and their own R².

    `products` holds the (len(selected), c) correlations of the selected with all candidates.
    """
    gram = products[:, selected].astype(float) + 1e-5 * np.eye(len(selected))
    whitening = np.linalg.inv(np.linalg.cholesky(gram)).astype(products.dtype)
    projections, fitted = whitening @ products, whitening @ correlations[selected]
    covariances = correlations - fitted @ projections
    # The floor stops a near copy of a selected candidate from gaining through rounding error.
    slopes = covariances / np.maximum(1 - np.sum(projections**2, axis=0), 1e-3)
    slopes[selected] = 0
    return slopes, slopes * covariances, float(fitted @ fitted)


def maximize_expected_dice(inclusion: Array) -> Array:
    """Return the boolean subset with the highest expected Dice, given `inclusion` probabilities."""
    descending = np.sort(inclusion)[::-1]
    overlaps = np.cumsum(descending) / (np.arange(1, len(descending) + 1) + descending.sum())
    return (inclusion >= descending[overlaps.argmax()]) & (inclusion > 0)
