"""Permutations of `spca` at the usual size, against repeating the cross-validated fit.

Every permutation costs the same, so the cost is taken between a short run and a longer one.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, measure_cpu_seconds
from neurodr import SmoothSparsePCA
from neurodr.inference.dataset import Dataset
from neurodr.inference.folds import CrossValidation, TrainingSet, assign_folds
from neurodr.inference.resampling import run_permutations
from neurodr.outcomes.targets import Target
from neurodr.parallel.tasks import Runner
from neurodr.simulate.brain import simulate_brain
from neurodr.simulate.cohort import Simulation
from neurodr.solvers.view import Scans

_SMALL_COUNT, _LARGE_COUNT = 19, 59


def build_cross_validation(cohort: Simulation, scores: np.ndarray) -> CrossValidation:
    n = len(scores)
    targets = [Target("score", "score")]
    dataset = Dataset(Scans(cohort.X), np.arange(n), targets, scores[:, None], np.ones((n, 1)))
    method = SmoothSparsePCA(mask=cohort.space.build_mask_image())
    return CrossValidation("spca", method, dataset, assign_folds(dataset, 5, 0), 0)


def fit_folds(cross_validation: CrossValidation) -> None:
    """The five folds alone: no reading, no baselines and no fit to everyone."""
    for train, test in map(cross_validation.split, range(cross_validation.n_folds)):
        training = TrainingSet(cross_validation.dataset, train)
        cross_validation.fit(training).model.predict(training.build_held_out_view(test))


def measure_permutations(cross_validation: CrossValidation, count: int) -> tuple[float, float]:
    """CPU seconds, and the peak of resident memory in GB."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    seconds = measure_cpu_seconds(partial(run_permutations, cross_validation, count, Runner()))[0]
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return seconds, int(peak) * 1024 / 1e9


def run() -> Iterator[Row]:
    cohort = simulate_brain(400, 0, 2.0)
    scores = cohort.table["score"].to_numpy()
    fit_folds(build_cross_validation(cohort, scores))  # Loads the compiled kernels.
    shuffled = np.random.default_rng(0).permutation(scores)
    separate = measure_cpu_seconds(partial(fit_folds, build_cross_validation(cohort, shuffled)))[0]
    (small_seconds, small_peak), (large_seconds, large_peak) = (
        measure_permutations(build_cross_validation(cohort, scores), count)
        for count in (_SMALL_COUNT, _LARGE_COUNT)
    )
    marginal_seconds = (large_seconds - small_seconds) / (_LARGE_COUNT - _SMALL_COUNT)
    yield Row("a separate five-fold fit (s)", separate)
    yield Row("each further permutation (s)", marginal_seconds)
    thousand = large_seconds + (1000 - _LARGE_COUNT) * marginal_seconds
    yield Row(
        "1,000 permutations over 1,000 fits, projected", thousand / separate / 1000, None, 0.25
    )
    yield Row(
        f"peak memory at {_LARGE_COUNT} permutations over that at {_SMALL_COUNT}",
        large_peak / small_peak,
        None,
        1.1,
    )
