"""Every method on volumes of unusual shapes, to find its slow corners.

A cell is the CPU seconds of one estimator's fit. The floor is one Gram matrix.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks.floors import compute_gram
from benchmarks.harness import (
    format_table_header,
    format_table_row,
    make_estimator,
    measure_cpu_seconds,
)
from neurodr.cohort.cohort import Atlas
from neurodr.methods.registry import METHODS
from neurodr.simulate.cohort import Simulation
from neurodr.simulate.lesions import simulate_lesions
from neurodr.simulate.regions import simulate_regions
from neurodr.simulate.shapes import simulate_patch

_SEED = 77


@dataclass(frozen=True)
class Case:
    simulate: Callable[[], Simulation]
    targets: tuple[str, ...] = ("score",)
    components: int | None = None


def simulate_brains(
    n_scans: int = 200, voxel_size: float = 4.0, n_regions: int = 100
) -> Simulation:
    cohort = simulate_regions(n_scans, _SEED, voxel_size, n_regions)
    score, rng = cohort.table["score"], np.random.default_rng(_SEED)
    extra_targets = {name: score + score.std() * rng.standard_normal(n_scans) for name in "abc"}
    return replace(
        cohort, table=cohort.table.assign(case=(score < score.median()) * 1, **extra_targets)
    )


def simulate_slices() -> Simulation:
    cohort = simulate_patch(200, _SEED)
    labels = np.arange(cohort.X.shape[1]) * 20 // cohort.X.shape[1] + 1
    return replace(cohort, atlas=Atlas(labels, {label: str(label) for label in range(1, 21)}))


CASES = {
    "200 scans, 4 mm": Case(simulate_brains),
    "30 scans": Case(partial(simulate_brains, 30)),
    "2,000 scans": Case(partial(simulate_brains, 2000)),
    "2-D": Case(simulate_slices),
    "1.5 mm, 100 scans": Case(partial(simulate_brains, 100, 1.5)),
    "1 component": Case(simulate_brains, components=1),
    "50 components": Case(simulate_brains, components=50),
    "four outcomes": Case(simulate_brains, ("score", "a", "b", "c")),
    "a diagnosis": Case(simulate_brains, ("case",)),
    "400 lesion maps": Case(partial(simulate_lesions, 400, _SEED)),
    "1,000 regions": Case(partial(simulate_brains, n_regions=1000)),
}


def measure_fit_seconds(method: str, case: Case, cohort: Simulation) -> float:
    parameters = {"n_components": case.components} if case.components else {}
    model = make_estimator(method, mask=cohort.space, regions=cohort.atlas.labels, **parameters)
    y = cohort.table[list(case.targets)].squeeze(axis=1)
    return measure_cpu_seconds(lambda: model.fit(cohort.X, y))[0]


def is_applicable(method: str, case: Case) -> bool:
    """A case that varies an option or the atlas is run only for the methods that it concerns."""
    if case.components:
        return any(setting.flag == "--components" for setting in METHODS[method].settings)
    return METHODS[method].needs_atlas or case is not CASES["1,000 regions"]


def run(cases: Sequence[str] = tuple(CASES)) -> Iterator[str]:
    warm_up = simulate_slices()
    for method in METHODS:
        measure_fit_seconds(method, CASES["2-D"], warm_up)
    yield format_table_header("Input", "Floor", *METHODS)
    for name in cases:
        case, cohort = CASES[name], CASES[name].simulate()
        floor = measure_cpu_seconds(partial(compute_gram, cohort.X))[0]
        cells = (
            measure_fit_seconds(method, case, cohort) if is_applicable(method, case) else ""
            for method in METHODS
        )
        yield format_table_row(name, floor, *cells)
