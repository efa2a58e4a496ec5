"""Agreement between the maps of two cohorts, against null maps with the scans' covariance.

Maps of unrelated outcomes resemble each other, because all of them follow the leading axes of the
scans' covariance. The test therefore adjusts for the whole-brain mean, and takes the chance level
from the maps that random outcomes give on the same scans.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from neurodr.arrays import Array
from neurodr.inference.dataset import Dataset
from neurodr.inference.harmonise import apply_scaling, fit_scaling
from neurodr.inference.significance import normalize_columns
from neurodr.solvers.linalg import normalize_rows, residualize
from neurodr.solvers.view import Scans

NULL_MAP_COUNT = 24  # the degrees of freedom of the test


@dataclass(frozen=True)
class ContrastMaps:
    """Each feature's covariance with an outcome, given covariates, sites and the whole-brain mean.

    Every map has a root mean square of 1, in half precision. An unsigned test has a zero map.
    """

    observed: Array  # (t, p) one for each target
    null: Array  # (1 or t, k, p) of standard normal outcomes, for all targets or for each

    @classmethod
    def from_dataset(cls, dataset: Dataset, seed: int) -> ContrastMaps:
        """Compute the maps of `dataset` in two passes over its scans."""
        scans, totals = compute_measure_totals(dataset)
        totals -= totals.mean(axis=0)
        rows = np.arange(len(totals))
        residuals = np.zeros((len(rows), len(dataset.targets)))
        for index in range(len(dataset.targets)):
            observed = dataset.find_observed_rows(index)
            nuisance = dataset.build_outcome_nuisance(index, observed)
            response = dataset.get_outcome(index, observed).compute_working_response(nuisance)
            design = np.hstack([nuisance, totals[observed]])
            residuals[observed, index] = remove_projection(response, design)
        design = np.hstack([dataset.build_nuisance(rows), totals])
        noise = remove_projection(draw_null_outcomes(dataset.groups, seed), design)
        maps = compute_covariance_maps(scans, np.hstack([residuals, noise]))
        return cls(maps[:-NULL_MAP_COUNT], maps[None, -NULL_MAP_COUNT:])

    def select_maps(self, target_index: int, columns: Array) -> Array:
        """Return a target's map and then the null maps, at `columns`, as (1 + k, m) unit rows."""
        null = self.null[target_index % len(self.null)]
        maps = np.vstack([self.observed[target_index, columns], null[:, columns]])
        return normalize_rows(maps.astype(float))


def compute_measure_totals(dataset: Dataset) -> tuple[Scans, Array]:
    """Return the scaled scans of `dataset`, and their (n, m) sums over each of its m measures."""
    assert dataset.space
    scan_count, feature_count = dataset.scans.shape
    scaling = fit_scaling(dataset.scans, np.arange(scan_count), dataset.space)
    scans = apply_scaling(dataset.scans, scaling)
    measures = np.zeros((len(dataset.space.blocks), feature_count), scans.dtype)
    for weights, block in zip(measures, dataset.space.blocks.values(), strict=True):
        weights[block] = 1
    return scans, scans.dot(measures)


def remove_projection(values: Array, design: Array) -> Array:
    """Return the residuals of `values` on the (n, q) `design`, which may be rank-deficient."""
    return residualize(values, normalize_columns(design))


def draw_null_outcomes(groups: Array, seed: int) -> Array:
    """Return (n, k) standard normal outcomes that are constant within the (n,) `groups`."""
    codes = np.unique(groups, return_inverse=True)[1]
    return np.random.default_rng([seed, 1]).normal(size=(codes.max() + 1, NULL_MAP_COUNT))[codes]


def compute_covariance_maps(scans: Scans, residuals: Array) -> Array:
    """Return the (c, p) maps of `ContrastMaps` for the (n, c) `residuals` of outcomes."""
    return (normalize_rows(scans.tdot(residuals)) * np.sqrt(scans.shape[1])).astype(np.float16)


def compute_replication_p_value(first: Array, second: Array) -> float:
    """Test whether the effects in two cohorts' `ContrastMaps.select_maps` match in sign.

    Each cohort's map, soft-thresholded at its root mean square, is compared with the other cohort's
    map and null maps. The cotangent of the angle between them is nearly normal under the null, so
    its ratio to the null root mean square has Student's distribution. The p-value is one-sided, and
    is the larger of the two directions.
    """
    statistics = []
    for (source, *_), maps in (first, second), (second, first):
        threshold = len(source) ** -0.5
        cosines = maps @ normalize_rows((source - source.clip(-threshold, threshold))[None])[0]
        observed, *null = cosines / np.sqrt(np.maximum(1 - cosines**2, 1e-12))
        statistics.append(observed / (np.sqrt(np.mean(np.square(null))) or np.inf))
    return float(stdtr(len(first) - 1, -min(statistics)))


def compute_signed_kappa(first: Array, second: Array) -> float:
    """Return Cohen's quadratically weighted kappa for the signs of two (p,) maps.

    It is 1 for equal signs, 0 at chance, and negative where the signs are opposite.
    """
    first, second = np.sign(first).astype(float), np.sign(second).astype(float)
    expected = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    return 1 - np.mean((first - second) ** 2) / expected if expected else 1.0
