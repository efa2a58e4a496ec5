"""What `spca` and its peers find: the true foci, and the same anatomy in two halves of a cohort."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.metrics import r2_score

from benchmarks import spca_peers as peers
from benchmarks.cohorts import load_oasis, load_stroke
from benchmarks.harness import Row, compute_dice
from benchmarks.spca_peers import Data, extract_arrays
from neurodr.simulate.brain import simulate_brain
from neurodr.solvers.view import View
from neurodr.workflows.output_maps import compute_forward_patterns

# SparsePCA's default of 1,000 iterations would take hours.
METHODS = {
    "spca": peers.fit_spca,
    "SparsePCA": partial(peers.fit_sparse_pca, max_iter=30),
    "SpaceNet graph-net": peers.fit_space_net,
    "ANTsPy sparse_decom2": partial(peers.fit_ants_decom, smooth=0),  # Smoothing lowers its Dice.
}


def run(n_scans: int = 400, voxel_size: float = 4.0, real: bool = True) -> Iterator[Row]:
    simulation = simulate_brain(n_scans, 0, voxel_size)
    yield from _compare_halves("brain design", extract_arrays(simulation), simulation.truth)
    if real:
        cases = {
            "OASIS axial, MMSE": load_oasis("axial", "MMSE"),
            "stroke, NIHSS": load_stroke("nihss"),
        }
        for name, case in cases.items():
            yield from _compare_halves(name, (case.X, case.y, case.mask))


def _compare_halves(cohort: str, data: Data, truth: np.ndarray | None = None) -> Iterator[Row]:
    """Fit each half, and test it on the other. Large maps overlap by chance, hence their sizes."""
    X, y, mask = data
    halves = np.array_split(np.random.default_rng(0).permutation(len(X)), 2)
    for name, method in METHODS.items():
        maps, predictors = zip(*(method(X[rows], y[rows], mask) for rows in halves), strict=True)
        pairs = zip(predictors, halves[::-1], strict=True)
        r2 = np.mean([r2_score(y[rows], predict(X[rows])) for predict, rows in pairs])
        yield Row(f"{cohort}, {name}: split-half Dice", compute_dice(*maps))
        yield Row(f"{cohort}, {name}: fraction of the mask", np.mean(np.not_equal(maps, 0)))
        yield Row(f"{cohort}, {name}: R² on the other half", r2)
        if method is peers.fit_spca:
            patterns = map(
                _select_pattern_quartile, (X[rows] for rows in halves), predictors, strict=True
            )
            yield Row(
                f"{cohort}, {name}: split-half Dice of the forward pattern", compute_dice(*patterns)
            )
        if truth is not None:
            overlap = np.mean([compute_dice(weights, truth) for weights in maps])
            yield Row(f"{cohort}, {name}: Dice with the true foci", overlap)


def _select_pattern_quartile(X: np.ndarray, predict: peers.Predictor) -> np.ndarray:
    """The quarter of the voxels that covary most with the prediction."""
    strength = np.abs(compute_forward_patterns(View.fit(X), predict(X)[:, None])[0])
    return strength > np.quantile(strength, 0.75)
