"""Accuracy of `spca`'s outcome map for known truths on real scans, beside a correlation map.

    python -m benchmarks.bench_outcome_maps [--parts diffuse foci lesions halves] [--seeds 4]

The correlation map is computed on standardised scans smoothed to 12 mm, and is given the size of
the truth. The thalamus played no part in choosing the defaults.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.stats import zscore
from sklearn.cluster import KMeans
from sklearn.metrics import cohen_kappa_score
from sklearn.preprocessing import normalize, scale
from sklearn.utils.extmath import randomized_svd

from benchmarks import cohorts
from benchmarks.cohorts import Case
from benchmarks.harness import Row, compute_dice
from neurodr import SmoothSparsePCA
from neurodr.arrays import Array
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.smoothing import HeatKernel
from neurodr.spaces.registry import build_neighbour_graph

PARCEL_COUNT, TRUE_PARCEL_COUNT = 12, 3
TISSUE_COHORTS: dict[str, Callable[[], Case]] = {
    "cortex": partial(cohorts.load_cortex, "episodic_index"),
    "axial slices": partial(cohorts.load_oasis, "axial", "MMSE"),
    "coronal slices": partial(cohorts.load_oasis, "coronal", "MMSE"),
    "thalamus": cohorts.load_thalamus,
}
LESION_COHORTS: dict[str, Callable[[], Case]] = {
    "chronic lesions": cohorts.load_arc,
    "400 acute lesions": lambda: cohorts.load_stroke("nihss").take(slice(400)),
}
OTHER_OUTCOMES: dict[str, Callable[[], Case]] = {
    f"{plane} slices, {target}": partial(cohorts.load_oasis, plane, target)
    for plane, target in product(("axial", "coronal"), ("Age", "CDR"))
} | {"cortex, age": partial(cohorts.load_cortex, "age")}
FIRST_SEED = 500  # No default was chosen on these seeds.


def build_heat_kernel(case: Case) -> HeatKernel:
    return HeatKernel(build_neighbour_graph(case.mask, case.X.shape[1]), case.X.shape[1])


def fit_spca_support(case: Case) -> Array:
    """Return the (p,) support of the outcome's eigenimage, which ignores the shared components."""
    return SmoothSparsePCA(1, mask=case.mask).fit(case.X, case.y).components_[-1] != 0


def fit_correlation_support(case: Case, size: int) -> Array:
    """Return the `size` features whose smoothed values correlate most with the outcome."""
    smoothed = build_heat_kernel(case).smooth(scale(case.X.astype(float)).astype(np.float32), 12)
    magnitudes = np.abs(zscore(case.y) @ normalize(smoothed, axis=0))
    return magnitudes >= np.sort(magnitudes)[-size]


def build_parcellations(case: Case) -> dict[str, Array]:
    """Return (p,) labels of covarying networks, and of compact blocks."""
    heat, rng = build_heat_kernel(case), np.random.default_rng(0)
    scans = heat.smooth(scale(case.X.astype(float)).astype(np.float32), 16)
    global_signal = normalize(scans.mean(axis=1)[None])[0]
    scans -= np.outer(global_signal, global_signal @ scans)
    _, singular_values, loadings = randomized_svd(scans, 40, random_state=0)
    fields = heat.smooth(rng.standard_normal((40, heat.n_nodes), np.float32), 70)
    features = {"networks": loadings.T * singular_values, "blocks": fields.T}
    clustering = KMeans(PARCEL_COUNT, n_init=1, random_state=0)
    return {name: clustering.fit_predict(normalize(values)) for name, values in features.items()}


def simulate_diffuse_effect(case: Case, labels: Array, seed: int, is_planted: bool) -> Case:
    """Make a score from the mean of three parcels (R² 0.3), or plant atrophy there.

    Planted atrophy is 1% everywhere and 2.2% in the parcels, per SD of a latent disease.
    """
    rng = np.random.default_rng(seed)
    truth = np.isin(labels, rng.choice(PARCEL_COUNT, TRUE_PARCEL_COUNT, replace=False))
    disease, noise = rng.standard_normal((2, len(case.y)))
    if not is_planted:
        y = np.sqrt(0.3) * zscore(case.X[:, truth].mean(axis=1)) + np.sqrt(0.7) * noise
        return replace(case, y=y, truth=truth)
    X = (case.X * (1 - np.outer(disease, 0.01 + 0.012 * truth))).astype(np.float32)
    return replace(case, X=X, y=-0.8 * disease + 0.6 * noise, truth=truth)


def simulate_parcel_score(case: Case, seed: int) -> Case:
    """Make a score from the damage to one or two often-damaged parcels, with noise of 0.7 SD."""
    assert case.regions is not None
    rng, frequencies = np.random.default_rng(seed), case.X.mean(axis=0)
    sizes = np.bincount(case.regions)
    damage_rates = np.bincount(case.regions, frequencies) / np.maximum(sizes, 1)
    is_eligible = (sizes > 30) & (damage_rates > frequencies.mean())
    labels = rng.choice(1 + np.flatnonzero(is_eligible[1:]), 1 + seed % 2, replace=False)
    damage = sum(case.X[:, case.regions == label].mean(axis=1) for label in labels)
    y = 0.7 * rng.standard_normal(len(case.y)) - zscore(damage)
    return replace(case, y=y, truth=np.isin(case.regions, labels))


def score_maps(cases: Sequence[Case], metric: Callable[[Array, Array], float]) -> Array:
    """Return the mean `metric` of `spca` and of the correlation map, and the median size ratio."""
    rows = []
    for case in cases:
        assert case.truth is not None
        size = int(case.truth.sum())
        support, baseline = fit_spca_support(case), fit_correlation_support(case, size)
        rows.append(
            [metric(support, case.truth), metric(baseline, case.truth), support.sum() / size]
        )
    return np.append(np.mean(rows, axis=0)[:2], np.median(rows, axis=0)[2])


def run_diffuse(seeds: range) -> Iterator[Row]:
    gains = []
    for name, load in TISSUE_COHORTS.items():
        case = load()
        # The thalamus is stored standardised, so a percentage of atrophy has no meaning there.
        designs = (False,) if name == "thalamus" else (False, True)
        for (shape, labels), is_planted in product(build_parcellations(case).items(), designs):
            cases = [simulate_diffuse_effect(case, labels, seed, is_planted) for seed in seeds]
            kappa, baseline, _ = score_maps(cases, cohen_kappa_score)
            label = f"{name}, {'atrophy in' if is_planted else 'score from'} {shape}"
            gains.append(kappa - baseline)
            yield Row(f"{label}: kappa", kappa)
            yield Row(f"{label}: kappa of the correlation map", baseline)
    yield Row("Diffuse truths: mean kappa minus the correlation map's", np.mean(gains), 0.1)


def run_foci(seeds: range) -> Iterator[Row]:
    for plane in "axial", "coronal":
        cases = [cohorts.simulate_focal_atrophy(seed, plane) for seed in seeds]
        dice, baseline, _ = score_maps(cases, compute_dice)
        yield Row(f"4% focal atrophy, {plane}: Dice", dice, 0.8)
        yield Row(f"4% focal atrophy, {plane}: Dice of the correlation map", baseline)


def run_lesions(seeds: range) -> Iterator[Row]:
    for name, load in LESION_COHORTS.items():
        cases = list(map(partial(simulate_parcel_score, load()), seeds))
        dice, baseline, size_ratio = score_maps(cases, compute_dice)
        yield Row(f"{name}, parcels: Dice", dice, 0.5)
        yield Row(f"{name}, parcels: Dice of the correlation map", baseline)
        yield Row(f"{name}, parcels: median size over the truth's", size_ratio, 0.7, 1.5)


def run_halves(seeds: range) -> Iterator[Row]:
    """Measure the agreement of two halves' maps for each cohort's real outcome."""
    for name, load in (TISSUE_COHORTS | OTHER_OUTCOMES | LESION_COHORTS).items():
        case, kappas = load(), []
        fit_baseline = partial(fit_correlation_support, size=case.X.shape[1] // 4)
        for seed in seeds:
            folds = assign_group_folds(case.groups, 2, seed)
            halves = [case.take(folds == fold) for fold in (0, 1)]
            fitters: list[Callable[[Case], Array]] = [fit_spca_support, fit_baseline]
            kappas.append([cohen_kappa_score(*map(fit, halves)) for fit in fitters])
        kappa, baseline = np.mean(kappas, axis=0)
        yield Row(f"{name}: split-half kappa", kappa)
        yield Row(f"{name}: split-half kappa of the correlation map's top quarter", baseline)


PARTS = {"diffuse": run_diffuse, "foci": run_foci, "lesions": run_lesions, "halves": run_halves}


def run(parts: Sequence[str] = tuple(PARTS), seeds: int = 4) -> Iterator[Row]:
    for part in parts:
        yield from PARTS[part](range(FIRST_SEED, FIRST_SEED + seeds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=tuple(PARTS), choices=PARTS)
    parser.add_argument("--seeds", type=int, default=4)
    for row in run(**vars(parser.parse_args())):
        print(row, flush=True)
