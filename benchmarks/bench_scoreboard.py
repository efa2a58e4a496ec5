"""Accuracy against baselines, agreement of two halves' maps, and overlap with known truth.

    python -m benchmarks.bench_scoreboard [METHOD] [--parts real tables truth] [--aside]

The cases marked as set aside played no part in choosing the defaults of `spca`.
"""

import argparse
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.stats import zscore

from benchmarks import cohorts
from benchmarks.cohorts import Case
from benchmarks.harness import Row, compute_dice
from neurodr.arrays import Array
from neurodr.methods.model import Model, Outcome
from neurodr.methods.registry import METHODS
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.smoothing import HeatKernel
from neurodr.solvers.spca.foci import FocusTest
from neurodr.solvers.spca.subjects import SubjectMeans
from neurodr.solvers.spca.supervoxels import Supervoxels
from neurodr.solvers.view import Scans, View
from neurodr.spaces.registry import build_neighbour_graph

# Name: how to build the case, and whether it is set aside.
REAL: dict[str, tuple[Callable[[], Case], bool]] = {
    f"OASIS {plane}, {target}": (partial(cohorts.load_oasis, plane, target), target == "CDR")
    for target in ("MMSE", "Age", "CDR")
    for plane in ("axial", "coronal")
} | {
    "stroke, NIHSS": (partial(cohorts.load_stroke, "nihss"), False),
    "stroke, Rankin": (partial(cohorts.load_stroke, "gs_rankin_6isdeath"), True),
    "cortex, age": (partial(cohorts.load_cortex, "age"), False),
    "cortex, episodic memory": (partial(cohorts.load_cortex, "episodic_index"), False),
    "fMRI, pain rating": (cohorts.load_pain, False),
    "chronic lesions, aphasia": (cohorts.load_arc, True),
}
TABLES: dict[str, tuple[Callable[[], Case], bool]] = {
    "IXI, age": (cohorts.load_ixi, False),
    "AOMIC, age": (partial(cohorts.load_aomic, "aparc"), False),
    "AOMIC by Destrieux's atlas, age": (partial(cohorts.load_aomic, "aparc.a2009s"), True),
    "callosal tract, PASAT": (partial(cohorts.load_tract, "cca"), False),
    "corticospinal tract, PASAT": (partial(cohorts.load_tract, "rcst"), True),
    "thalamus, sex": (cohorts.load_thalamus, False),
}
# Name: how to build a case from a seed, the number of seeds, and whether it is set aside.
TRUTH: dict[str, tuple[Callable[[int], Case], int, bool]] = {
    "balls in 400 lesions": (cohorts.simulate_lesion_score, 18, False),
    "a parcel in 200 lesions": (
        lambda s: cohorts.simulate_lesion_score(s, 200, 0.6, True),
        12,
        False,
    ),
    "balls in 944 lesions": (lambda s: cohorts.simulate_lesion_score(200 + s, 944), 12, True),
    "a parcel in 944 lesions": (
        lambda s: cohorts.simulate_lesion_score(200 + s, 944, 0.6, True),
        6,
        True,
    ),
    "4% atrophy, axial": (lambda s: cohorts.simulate_focal_atrophy(s, "axial"), 24, False),
    "4% atrophy, coronal": (lambda s: cohorts.simulate_focal_atrophy(100 + s, "coronal"), 24, True),
    "atrophy beside ageing, axial": (
        lambda s: cohorts.simulate_atrophy_with_age(s, "axial"),
        9,
        False,
    ),
    "atrophy beside ageing, coronal": (
        lambda s: cohorts.simulate_atrophy_with_age(s, "coronal"),
        9,
        True,
    ),
}
# Name: the seeds, and whether they are set aside. Each third of 600 scans predicts the rest.
DESIGNS = [
    ("brain", range(4), False),
    ("ring", range(2), False),
    ("scattered", range(2), False),
    ("cross", range(2), False),
    ("brain", range(100, 104), True),
    ("patch", range(100, 102), True),
]


def fit_method(method: str, case: Case, view: View) -> tuple[Model, float]:
    """Fit `method` to the rows of `view`; return the model and their mean outcome."""
    estimator = METHODS[method].load_estimator_class()()
    parameters = {"mask": case.mask, "regions": case.regions}
    estimator.set_params(
        **{name: parameters[name] for name in parameters if name in estimator.get_params()}
    )
    outcome = Outcome.from_values("y", case.y[view.rows], False)
    prepared = estimator.prepare(view, case.groups[view.rows])
    return estimator.solve(prepared, [outcome]).model, outcome.offset[0]


def get_outcome_support(model: Model) -> Array:
    """Mark the (p,) voxels of the outcome's eigenimages, or of all if none was fitted to it."""
    is_supervised = model.fitted_to[:, 0]
    selected = (
        is_supervised
        if is_supervised.any() and len(is_supervised) == len(model.eigenimages)
        else slice(None)
    )
    return model.eigenimages[selected].any(axis=0)


def compute_held_out_r2(method: str, case: Case, repeats: int) -> dict[str, float]:
    """Return R² over `repeats` rounds of five folds, for the model ("") and each of its parts."""
    scans, errors = Scans(case.X), {}
    for seed in range(repeats):
        folds = assign_group_folds(case.groups, 5, seed)
        for fold in range(5):
            view, test = View.fit(scans, np.flatnonzero(folds != fold)), folds == fold
            model, mean = fit_method(method, case, view)
            held_out = view.select_held_out(np.flatnonzero(test))
            parts = {"": model.predict(held_out)} | model.predict_parts(held_out)
            for name, values in parts.items():
                errors[name] = errors.get(name, 0) + np.sum(
                    (case.y[test] - mean - values[:, 0]) ** 2
                )
    return {
        name: 1 - values / repeats / len(case.y) / case.y.var() for name, values in errors.items()
    }


def compute_split_half_agreement(method: str, case: Case, repeats: int) -> float:
    """Return the Dice of two halves' maps, scaled so that random maps of their sizes give 0."""
    scans, results = Scans(case.X), []
    for seed in range(repeats):
        halves = assign_group_folds(case.groups, 2, seed)
        views = (View.fit(scans, np.flatnonzero(halves == half)) for half in (0, 1))
        first, second = (get_outcome_support(fit_method(method, case, view)[0]) for view in views)
        chance = 2 * first.mean() * second.mean() / (first.mean() + second.mean() or 1)
        results.append((compute_dice(first, second) - chance) / (1 - chance or 1))
    return float(np.mean(results))


def smooth_standardized_scans(case: Case, fwhm: float) -> Array:
    """Return the scans of `case`, standardised on all its rows and then smoothed to `fwhm` mm."""
    feature_count = case.X.shape[1]
    heat = HeatKernel(build_neighbour_graph(case.mask, feature_count), feature_count)
    return heat.smooth(np.nan_to_num(zscore(case.X)), fwhm)


def _select_cases(method: str, cases: dict, aside: bool) -> Iterator[tuple[str, Case]]:
    for name, (load_case, is_aside) in cases.items():
        case = load_case() if is_aside == aside else None
        if case and not (METHODS[method].needs_atlas and case.regions is None):
            yield name, case


def _measure_accuracy(method: str, cases: dict, aside: bool, repeats: int) -> Iterator[Row]:
    """Yield held-out R², and its differences from the baselines' on the same folds."""
    differences = defaultdict(list)
    for name, case in _select_cases(method, cases, aside):
        r2 = compute_held_out_r2(method, case, repeats)
        smoothed = replace(case, X=smooth_standardized_scans(case, 12))
        ridge, smoothed_ridge, pca = (
            compute_held_out_r2(baseline, scans, repeats)[""]
            for baseline, scans in [("ridge", case), ("ridge", smoothed), ("pca", case)]
        )
        yield from (Row(f"{name}: R² {part}".strip(), value) for part, value in r2.items())
        rows = {"minus ridge's": r2[""] - ridge, "minus smoothed ridge's": r2[""] - smoothed_ridge}
        if "eigenimages" in r2:
            rows["of the eigenimages minus PCA regression's"] = r2["eigenimages"] - pca
        for label, value in rows.items():
            differences[label].append(value)
            yield Row(f"{name}: R² {label}", value, min_value=-0.01)
    for label, values in differences.items():
        yield Row(f"Mean R² {label}", np.mean(values), min_value=0)


def _measure_agreement(method: str, aside: bool, repeats: int) -> Iterator[Row]:
    """Yield split-half agreement, also for a shuffled outcome: a fixed map would agree too."""
    agreements = []
    for name, case in _select_cases(method, REAL, aside):
        agreements.append(compute_split_half_agreement(method, case, 4 * repeats))
        yield Row(f"{name}: split-half agreement", agreements[-1])
        shuffled = replace(case, y=np.random.default_rng(0).permutation(case.y))
        agreement = compute_split_half_agreement(method, shuffled, 4 * repeats)
        yield Row(f"{name}: split-half agreement, shuffled", agreement)
    yield Row("Mean split-half agreement", np.mean(agreements), min_value=0.5)


def _measure_overlap(method: str, aside: bool) -> Iterator[Row]:
    for name, (simulate_case, seeds, is_aside) in TRUTH.items():
        if is_aside == aside:
            measured = [
                compute_dice(
                    get_outcome_support(fit_method(method, case, View.fit(case.X))[0]), case.truth
                )
                for case in map(simulate_case, range(seeds))
            ]
            yield Row(f"{name}: Dice", np.mean(measured), 0.6 if "lesions" in name else 0.8)


def _measure_designs(method: str, aside: bool) -> Iterator[Row]:
    """The true foci's R² is that of their mean, beside any shared components."""
    for design, seeds, is_aside in DESIGNS:
        if is_aside != aside or METHODS[method].needs_atlas:
            continue
        results = []
        for seed, third in product(seeds, range(3)):
            case = cohorts.simulate_design(design, 600, seed)
            is_training = np.arange(600) // 200 == third
            view = View.fit(case.X, np.flatnonzero(is_training))
            (model, mean), all_scans = (
                fit_method(method, case, view),
                view.select_held_out(np.arange(600)),
            )
            shared = model.compute_scores(all_scans)[:, ~model.fitted_to[:, 0]]
            oracle_design = np.column_stack([np.ones(600), case.X @ case.truth, shared])
            oracle = (
                oracle_design
                @ np.linalg.lstsq(oracle_design[is_training], case.y[is_training], rcond=None)[0]
            )
            predicted = mean + model.predict(all_scans)[:, 0], oracle
            r2 = [
                1 - np.mean((values - case.y)[~is_training] ** 2) / case.y[~is_training].var()
                for values in predicted
            ]
            results.append([compute_dice(get_outcome_support(model), case.truth), *r2])
        measured, actual, best = np.mean(results, axis=0)
        yield Row(f"{design} design: Dice", measured, 0.9 if design == "brain" else None)
        yield Row(f"{design} design: R² over that of the true foci", actual / best, 0.95)


def _measure_false_foci(aside: bool, count: int) -> Iterator[Row]:
    """How often `spca` finds a focus in real scans, for outcomes that have none."""
    rng = np.random.default_rng(int(aside))
    cases = {
        "slices": cohorts.load_oasis("coronal" if aside else "axial", "MMSE"),
        "150 lesions": cohorts.load_stroke("nihss").take(slice(150 * aside, 150 * (1 + aside))),
    }
    for name, case in cases.items():
        view = View.fit(case.X)
        supervoxels = Supervoxels.fit(
            view, HeatKernel(build_neighbour_graph(case.mask, view.shape[1]), view.shape[1])
        )
        subjects, noise = SubjectMeans(view, case.groups, supervoxels), partial(rng.normal, 0, 1)
        raw, standard, smooth, saturating = (
            zscore(noise((count, view.shape[1])) @ scans.T, axis=1) + noise((count, len(case.y)))
            for scans in (case.X, subjects.scans, subjects.smoothed, np.tanh(subjects.smoothed))
        )
        outcomes = {
            "skewed noise": np.exp(noise(raw.shape)),
            "a mixture of voxels": raw,
            "a mixture of standardised voxels": standard,
            "a smooth mixture": smooth,
            "a mixture of effects that saturate": saturating,
            "the log of the scans' total": zscore(np.log1p(case.X.sum(axis=1))) + noise(raw.shape),
            "the exponential of a mixture": np.exp(standard / np.sqrt(2)),
            "a rare diagnosis from a mixture": (raw > 1.5).astype(float),
        }
        for kind, values in outcomes.items():
            measured = np.mean(
                [FocusTest(subjects, y).compute_threshold() is not None for y in values]
            )
            yield Row(f"{name}, {kind}: fraction of {count} with a focus", measured, max_value=0.05)


PARTS = ("real", "tables", "agreement", "truth", "designs", "null")


def run(
    method: str = "spca", parts: Sequence[str] = PARTS, aside: bool = False, repeats: int = 1
) -> Iterator[Row]:
    rows = {
        "real": _measure_accuracy(method, REAL, aside, repeats),
        "tables": _measure_accuracy(method, TABLES, aside, 2 * repeats),
        "agreement": _measure_agreement(method, aside, repeats),
        "truth": _measure_overlap(method, aside),
        "designs": _measure_designs(method, aside),
        "null": _measure_false_foci(aside, 100 * repeats) if method == "spca" else iter(()),
    }
    for part in parts:
        yield from rows[part]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", nargs="?", default="spca", choices=METHODS)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--aside", action="store_true", help="only the cases that were set aside")
    parser.add_argument("--repeats", type=int, default=1, help="of the folds and the halves")
    logging.getLogger("neurodr").setLevel(logging.ERROR)
    for row in run(**vars(parser.parse_args())):
        print(row, flush=True)
