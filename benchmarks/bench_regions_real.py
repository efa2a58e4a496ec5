"""Held-out R² of the region methods on real outcomes, minus that of ridge on the same folds.

The validation cases were not used to choose the defaults.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import cohorts
from benchmarks.bench_scoreboard import compute_held_out_r2
from benchmarks.cohorts import Case
from benchmarks.harness import Row

Cases = dict[str, Callable[[], Case]]

DEVELOPMENT_CASES: Cases = {
    f"OASIS {plane}, {target}": partial(cohorts.load_oasis, plane, target)
    for target in ("MMSE", "Age")
    for plane in ("axial", "coronal")
} | {
    "stroke, NIHSS": partial(cohorts.load_stroke, "nihss"),
    "IXI, age": cohorts.load_ixi,
    "AOMIC, age": partial(cohorts.load_aomic, "aparc"),
    "callosal tract, PASAT": partial(cohorts.load_tract, "cca"),
}
VALIDATION_CASES: Cases = {
    f"OASIS {plane}, {target}": partial(cohorts.load_oasis, plane, target)
    for target in ("CDR", "nWBV")
    for plane in ("axial", "coronal")
} | {
    "stroke, Rankin": partial(cohorts.load_stroke, "gs_rankin_6isdeath"),
    "AOMIC by Destrieux's atlas, age": partial(cohorts.load_aomic, "aparc.a2009s"),
    "corticospinal tract, PASAT": partial(cohorts.load_tract, "rcst"),
}


def compare_with_ridge(cases: Cases, methods: tuple[str, ...], group: str) -> Iterator[Row]:
    gains = defaultdict(list)
    for name, load_case in cases.items():
        case = load_case()
        ridge = compute_held_out_r2("ridge", case, 1)[""]
        yield Row(f"{name}: ridge's R²", ridge)
        for method in methods:
            for part, r2 in compute_held_out_r2(method, case, 1).items():
                model = f"{method} {part}".strip()
                gains[model].append(r2 - ridge)
                yield Row(f"{name}: {model}, minus ridge", r2 - ridge)
    for model, values in gains.items():
        yield Row(f"Mean, {group}: {model}", np.mean(values), -0.02 if model in methods else None)


def run(methods: tuple[str, ...] = ("greedy", "group-lars")) -> Iterator[Row]:
    yield from compare_with_ridge(DEVELOPMENT_CASES, methods, "used to choose the defaults")
    yield from compare_with_ridge(VALIDATION_CASES, methods, "set aside")
