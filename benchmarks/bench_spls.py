"""Sparse PLS on real scans: false and true dissociations, and accuracy and time beside peers."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.linalg import subspace_angles
from sklearn.preprocessing import scale

from benchmarks.cohorts import Case, load_arc, load_cortex, load_oasis
from benchmarks.harness import Row, compute_dice, measure_cpu_seconds, run_in_older_python
from neurodr import SparsePLS
from neurodr.arrays import Array
from neurodr.inference.dataset import Dataset
from neurodr.inference.folds import TrainingSet
from neurodr.inference.modes import HOLDS, build_mode_table
from neurodr.outcomes.targets import Target
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.view import Scans
from neurodr.spaces.registry import build_neighbour_graph

COHORTS = {
    "cortex": partial(load_cortex, "age"),
    "slices": partial(load_oasis, "coronal", "MMSE"),
    "lesions": load_arc,
}
_LOADINGS = np.array([0.9, 0.6, 0.85, 0.7, 0.9, 0.8])
_REGION_FRACTION = 0.02


def draw_regions(case: Case, rng: np.random.Generator) -> Array:
    """Return (2, p) disjoint, compact regions."""
    size = case.X.shape[1]
    heat = HeatKernel(build_neighbour_graph(case.mask, size), size)
    while True:
        impulses = (np.arange(size) == rng.choice(size, (2, 1))).astype(float)
        closeness = heat.smooth(impulses, 40)
        regions = closeness > np.quantile(closeness, 1 - _REGION_FRACTION, axis=1, keepdims=True)
        if not regions.all(axis=0).any():
            return regions


def draw_battery(factors: Array, rng: np.random.Generator) -> Array:
    """Return three scores for each of the (n, 2) `factors`, with skew, a ceiling and a floor."""
    noise = rng.standard_normal((len(factors), 6))
    scores = np.repeat(factors, 3, axis=1) * _LOADINGS + np.sqrt(1 - _LOADINGS**2) * noise
    scores[:, 0], scores[:, 4] = np.minimum(scores[:, 0], 0.5), np.maximum(scores[:, 4], -0.5)
    scores[:, 2] = np.exp(scores[:, 2] / 2)
    return scores


def plant_dissociation(case: Case, seed: int) -> tuple[Array, Array, Array]:
    """Return scans, scores and truth. Each region's mean explains 30% of its factor's variance."""
    rng = np.random.default_rng(seed)
    regions = draw_regions(case, rng)
    factors = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], len(case.X))
    depths = [case.X[:, region].mean(axis=1).std() * np.sqrt(0.3 / 0.7) for region in regions]
    X = case.X + (factors * depths @ regions).astype(case.X.dtype)
    return X, draw_battery(factors, rng), regions.any(axis=0)


def count_modes(X: Array, scores: Array, mask: object, seed: int) -> int:
    """Return how many of two modes hold, by the folds and the test of `fit spls`."""
    targets = [Target(f"y{index}", f"y{index}") for index in range(scores.shape[1])]
    dataset = Dataset(Scans(X), np.arange(len(X)), targets, scores, np.ones((len(X), 1)))
    method, folds = SparsePLS(2, mask), assign_group_folds(dataset.groups, 5, seed)
    brain_scores, loadings = np.empty((len(X), 2)), []
    for fold in range(5):
        training = TrainingSet(dataset, np.flatnonzero(folds != fold))
        fit = method.solve(method.prepare(training.view, training.groups), training.outcomes)
        held_out = training.build_held_out_view(np.flatnonzero(folds == fold))
        brain_scores[folds == fold] = fit.model.compute_scores(held_out)
        loadings.append(fit.details["loadings"])
    return (build_mode_table(dataset, brain_scores, folds, loadings)["verdict"] == HOLDS).sum()


def measure_false_modes(name: str, cohort_count: int) -> Iterator[Row]:
    """All scores measure one factor, 30% of which is a real region's mean."""
    case, counts = COHORTS[name](), []
    for seed in range(cohort_count):
        rng = np.random.default_rng(seed)
        region_mean = scale(case.X[:, draw_regions(case, rng)[0]].mean(axis=1, dtype=float))
        factor = np.sqrt(0.3) * region_mean + np.sqrt(0.7) * rng.standard_normal(len(case.X))
        counts.append(
            count_modes(case.X, draw_battery(np.c_[factor, factor], rng), case.mask, seed)
        )
    yield Row(f"{name}, one factor: a first mode holds", np.mean(np.array(counts) > 0))
    yield Row(f"{name}, one factor: a second holds", np.mean(np.array(counts) > 1), max_value=0.05)


def measure_power(name: str, cohort_count: int) -> Iterator[Row]:
    case, detections, overlaps = COHORTS[name](), [], []
    for seed in range(cohort_count // 4):
        X, scores, truth = plant_dissociation(case, seed)
        detections.append(count_modes(X, scores, case.mask, seed) == 2)
        maps = SparsePLS(2, case.mask).fit(X, scores).components_
        overlaps.append(compute_dice(maps.any(axis=0), truth))
    yield Row(f"{name}, two factors: both modes hold", np.mean(detections))
    yield Row(f"{name}, two factors: Dice of the two maps' union", np.mean(overlaps))


def compare_with_peers(name: str, cohort_count: int) -> Iterator[Row]:
    """Fit two modes to two thirds of the scans. The peers are given the true sparsity.

    The canonical correlations between the two pairs of held-out scores do not depend on how a
    method rotates its modes, and give no credit for finding one factor twice.
    """
    case, results = COHORTS[name](), {}

    def fit_spls(X: Array, scores: Array) -> tuple[Array, Array]:
        model = SparsePLS(2, case.mask).fit(X, scores)
        return model.components_, model.y_loadings_

    methods = {
        "spls": fit_spls,
        "cca-zoo": partial(run_in_older_python, "cca_zoo.sparse", 2 * _REGION_FRACTION),
        "ANTsPy": partial(run_in_older_python, "ants.modes", 2 * _REGION_FRACTION),
    }
    for seed in range(max(cohort_count // 50, 2)):
        X, scores, _ = plant_dissociation(case, seed)
        X, scores, is_test = scale(X.astype(float)), scale(scores), np.arange(len(X)) % 3 == 0
        for method, fit in methods.items():
            seconds, (maps, loadings) = measure_cpu_seconds(
                partial(fit, X[~is_test], scores[~is_test])
            )
            brain, battery = scale(X[is_test] @ maps.T), scale(scores[is_test] @ loadings.T)
            canonical = np.cos(subspace_angles(brain, battery))
            values = [*(brain * battery).mean(axis=0), canonical.mean(), seconds]
            results.setdefault(method, []).append(values)
    labels = "held-out r of mode 1", "held-out r of mode 2", "mean canonical r", "CPU seconds"
    for method, values in results.items():
        for label, value in zip(labels, np.mean(values, axis=0), strict=True):
            yield Row(f"{name}, {method}: {label}", value)


PARTS = {"null": measure_false_modes, "power": measure_power, "peers": compare_with_peers}


def run(
    parts: Sequence[str] = tuple(PARTS),
    cohorts: Sequence[str] = tuple(COHORTS),
    cohort_count: int = 200,
) -> Iterator[Row]:
    for part in parts:
        for name in cohorts:
            if part == "null" or name != "lesions":  # Atrophy cannot be planted in lesion masks.
                yield from PARTS[part](name, cohort_count)
