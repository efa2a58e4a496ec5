"""Recovery of true regions, and false selections under the null, in simulated cohorts."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LassoCV

from benchmarks.harness import Row
from neurodr import GreedyRegions, GroupLars, GroupLasso
from neurodr.methods.model import Outcome
from neurodr.simulate.cohort import Simulation
from neurodr.simulate.regions import simulate_regions
from neurodr.solvers.view import View

NULLS_PER_SEED = 10
METHODS = {
    "greedy": GreedyRegions(),
    "greedy, pls": GreedyRegions(regional_model="pls"),
    "greedy, mean": GreedyRegions(regional_model="mean"),
    "group-lars": GroupLars(),
    "group-lasso": GroupLasso(),
}
DEFAULTS = ("greedy", "group-lars", "group-lasso")
_BASELINE_NAME = "lasso on region means"


def run(seed_count: int = 40) -> Iterator[Row]:
    yield from _measure_selection(seed_count)
    yield from _measure_stability(min(seed_count, 12))


def _simulate_outcomes(simulation: Simulation, rng: np.random.Generator) -> dict[str, Outcome]:
    """Return the simulated score, and three other outcomes driven by the same regions."""
    X, score = simulation.X, simulation.table["score"].to_numpy()
    brain = np.column_stack([np.ones(len(X)), X.mean(axis=1)])
    means = X @ np.array([simulation.atlas.labels == k for k in simulation.parameters["regions"]]).T
    adjusted_means = means - brain @ np.linalg.lstsq(brain, means, rcond=None)[0]
    total = (adjusted_means / adjusted_means.std(axis=0)).sum(axis=1)
    values = {
        "score": score,
        "score from region means": total / total.std() + 0.8 * rng.standard_normal(len(X)),
        "score with a ceiling": np.minimum(score.round(), 27),
        "diagnosis": (simulation.table["diagnosis"] == "patient").to_numpy(float),
    }
    return {
        name: Outcome.from_values(name, outcome_values, name == "diagnosis")
        for name, outcome_values in values.items()
    }


def _select_by_lasso_on_means(simulation: Simulation, score: np.ndarray) -> set[int]:
    labels = np.unique(simulation.atlas.labels)
    means = np.array([simulation.X[:, simulation.atlas.labels == k].mean(axis=1) for k in labels])
    means = means.T.astype(float) / means.std(axis=1)
    return set(labels[LassoCV(eps=0.01, max_iter=20_000).fit(means, score).coef_ != 0])


def _measure_selection(seed_count: int) -> Iterator[Row]:
    f1, noise, sizes = defaultdict(list), defaultdict(list), defaultdict(list)
    for seed in range(seed_count):
        simulation, rng = simulate_regions(seed=seed), np.random.default_rng([seed, 1])
        X, labels, true_regions = (
            simulation.X,
            simulation.atlas.labels,
            set(simulation.parameters["regions"]),
        )
        outcomes = _simulate_outcomes(simulation, rng)
        draws = enumerate(rng.standard_normal((NULLS_PER_SEED, len(X))))
        nulls = [Outcome.from_values(str(number), values, False) for number, values in draws]
        prepared = GreedyRegions(labels).prepare(View.fit(X), np.arange(len(X)))
        selections = {
            _BASELINE_NAME: {
                "score": _select_by_lasso_on_means(simulation, outcomes["score"].values)
            }
        }
        for name, method in METHODS.items():
            method = clone(method).set_params(average=False)  # It plays no part in selection.
            selections[name] = method.solve(prepared, list(outcomes.values())).details["selected"]
            fit = method.solve(prepared, nulls)
            noise[name] += map(bool, fit.details["selected"].values())
            first = fit.tables["path"].query("step == 1")["label"].to_numpy(int)
            voxels = np.bincount(labels)
            sizes[name] += list(voxels[first] > np.median(voxels[1:]))
        for name, selected in selections.items():
            for kind, selected_regions in selected.items():
                f1[name, kind].append(
                    2
                    * len(true_regions & set(selected_regions))
                    / (len(true_regions) + len(selected_regions))
                )
    yield from _summarize_recovery(f1)
    for name in DEFAULTS:
        yield Row(
            f"{name}: fraction of null cohorts with a region", np.mean(noise[name]), None, 0.05
        )
        description = f"{name}: fraction of null paths that start in the larger half of the regions"
        yield Row(description, np.mean(sizes[name]), max_value=0.55)


def _summarize_recovery(f1: dict[tuple[str, str], list[float]]) -> Iterator[Row]:
    for name in METHODS:
        exact = np.mean(np.equal(f1[name, "score"], 1))
        yield Row(f"{name}: exactly the three regions", exact, 0.85 if name == "greedy" else None)
    for (name, kind), values in f1.items():
        bound = 0.85 if name in DEFAULTS[1:] and kind == "score" else None
        yield Row(f"{name}, {kind}: F1", np.mean(values), bound)
    for name in DEFAULTS[1:]:
        ratio = (1 - np.mean(f1[name, "score"])) / (1 - np.mean(f1[_BASELINE_NAME, "score"]))
        yield Row(f"{name}: error over that of the {_BASELINE_NAME}", ratio, max_value=0.5)


def _measure_stability(seed_count: int) -> Iterator[Row]:
    """Count the regions that reach the stability threshold, for the true score and for noise."""
    counts = defaultdict(list)
    for seed in range(seed_count):
        simulation, rng = (
            simulate_regions(seed=seed, voxel_size=6.0),
            np.random.default_rng([seed, 2]),
        )
        X, labels = simulation.X, simulation.atlas.labels
        outcomes = [
            _simulate_outcomes(simulation, rng)["score"],
            Outcome.from_values("noise", rng.standard_normal(len(X)), False),
        ]
        prepared = GreedyRegions(labels).prepare(View.fit(X), np.arange(len(X)))
        for name in DEFAULTS:
            method = clone(METHODS[name]).set_params(average=False)
            fit = method.infer(prepared, outcomes, method.solve(prepared, outcomes))
            for target, table in fit.tables["region_stability"].groupby("target"):
                true_regions = table["label"].isin(simulation.parameters["regions"]) & (
                    target == "score"
                )
                reached = table["probability"] >= fit.details["stability_threshold"]
                counts[f"{name}, {target}: false regions at the threshold", 1].append(
                    (reached & ~true_regions).sum()
                )
                for kind, rows in {"true": true_regions, "false": ~true_regions}.items():
                    if rows.any():
                        description = f"{name}, {target}: {kind} regions called stable"
                        counts[description, None].append(table["stable"][rows].sum())
    for (description, bound), values in counts.items():
        yield Row(description, np.mean(values), max_value=bound)
