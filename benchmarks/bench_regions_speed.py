"""CPU seconds of the region methods on one thread, beside adelie on the same subsamples.

adelie is given the same regions, the whole cohort and the same 50 half-samples. Each of its paths
ends when as many regions are active as neurodr selects in a half-sample. It has no whole-brain
mean to adjust for, chooses no step of its path, and refits and averages nothing.

*Fit* is the estimator's whole `fit`, beside adelie on the voxels. *Stability* is the stability
selection alone, beside adelie on the principal scores to which neurodr has reduced each region.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from benchmarks import cohorts
from benchmarks.cohorts import Case
from benchmarks.harness import (
    format_table_header,
    format_table_row,
    make_estimator,
    measure_best_cpu_seconds,
    measure_cpu_seconds,
    run_in_older_python,
)
from neurodr.arrays import Array
from neurodr.methods.model import Outcome
from neurodr.methods.regions.base import STABILITY_HALVES
from neurodr.simulate.regions import simulate_regions
from neurodr.solvers.regions.bases import MIN_DIMENSIONS
from neurodr.solvers.regions.stability import draw_complementary_halves
from neurodr.solvers.view import View


def simulate_volumes() -> Case:
    cohort = simulate_regions(400, 0, 3.0, 100)
    return Case(
        cohort.X, cohort.table["score"].to_numpy(), np.arange(400), None, cohort.atlas.labels
    )


CASES = {
    "IXI thickness": cohorts.load_ixi,
    "AOMIC thickness": partial(cohorts.load_aomic, "aparc.a2009s"),
    "coronal slices": partial(cohorts.load_oasis, "coronal", "MMSE"),
    "chronic lesions": cohorts.load_arc,
    "400 volumes at 3 mm": simulate_volumes,
}


def select_with_adelie(X: Array, y: Array, labels: Array, subsamples: Array, count: int) -> Array:
    """Return the number of regions that adelie's path reaches in each of (B, n) `subsamples`."""
    order = np.argsort(labels, kind="stable")[np.count_nonzero(labels == 0) :]
    sizes = np.unique(labels[order], return_counts=True)[1]
    columns = np.ascontiguousarray((X - X.mean(axis=0)).T[order])
    return run_in_older_python("adelie", columns, y, sizes, subsamples, count)


def compare_with_adelie(name: str, methods: Sequence[str]) -> Iterator[str]:
    case = CASES[name]()
    outcomes, all_rows = [Outcome.from_values("y", case.y, False)], np.ones(len(case.y), bool)
    halves = draw_complementary_halves(case.groups, all_rows, STABILITY_HALVES, 0)
    estimators = {method: make_estimator(method, regions=case.regions) for method in methods}
    prepared = estimators[methods[0]].prepare(View.fit(case.X), case.groups)
    scores = prepared.scores.scores[..., :MIN_DIMENSIONS]
    score_labels = (scores.any(axis=1) * np.arange(1, len(scores) + 1)[:, None]).ravel()

    @cache
    def measure_adelie(count: int) -> list[float]:
        problems = (
            (case.X, case.y, case.regions, np.vstack([all_rows, halves])),
            (np.hstack(scores), case.y, score_labels, halves),
        )
        calls = (partial(select_with_adelie, *problem, count) for problem in problems)
        return [measure_cpu_seconds(call)[0] for call in calls]

    for method, estimator in estimators.items():
        fit = estimator.solve(prepared, outcomes)
        steps = (
            partial(estimator.fit, case.X, case.y, case.groups),
            partial(estimator.infer, prepared, outcomes, fit),
        )
        timings = [measure_best_cpu_seconds(step)[0] for step in steps]
        [details] = estimator.details_["targets"].values()
        pairs = zip(timings, measure_adelie(details["regions_per_half"]), strict=True)
        cells = [value for seconds, peer in pairs for value in (seconds, peer, peer / seconds)]
        yield format_table_row(name, method, *cells)


def run(
    cases: Sequence[str] = tuple(CASES),
    methods: Sequence[str] = ("greedy", "group-lars", "group-lasso"),
) -> Iterator[str]:
    peer_columns = "adelie", "Times as fast"
    yield format_table_header("Input", "Method", "Fit", *peer_columns, "Stability", *peer_columns)
    for name in cases:
        yield from compare_with_adelie(name, methods)
