"""The defaults on the simulated designs, whose truth is known."""

import nibabel as nib
import numpy as np
import pytest

from neurodr import SmoothSparsePCA
from neurodr.methods.estimators import VoxelRidge
from neurodr.results.run_directory import read_record
from neurodr.simulate import shapes
from neurodr.simulate.brain import simulate_brain
from neurodr.simulate.discs import simulate_discs


def compute_best_dice(eigenimages, truth):
    support, truth = np.atleast_2d(eigenimages) != 0, truth != 0
    return np.max(2 * (support & truth).sum(axis=1) / (support.sum(axis=1) + truth.sum()))


def fit_half(simulation, **parameters):
    """The model of the first 200 scans, and its R² and ridge's on the rest."""
    X, y = simulation.X, simulation.table["score"].to_numpy()
    model = SmoothSparsePCA(mask=simulation.space.build_mask_image(), **parameters)
    return model, *(m.fit(X[:200], y[:200]).score(X[200:], y[200:]) for m in (model, VoxelRidge()))


@pytest.mark.parametrize(
    "design",
    [shapes.simulate_patch, shapes.simulate_ring, shapes.simulate_cross, shapes.simulate_scattered],
)
def test_outcome_map_recovers_brightened_shape(design):
    simulation = design(400, seed=1)
    model, r2, ridge = fit_half(simulation)
    assert compute_best_dice(model.components_[-1], simulation.truth) > 0.85
    assert r2 > max(ridge, 0.85 * simulation.parameters["r2_limit"])


def test_components_recover_two_pairs_of_discs():
    simulation = simulate_discs(seed=1)
    model = SmoothSparsePCA(3, mask=simulation.space.build_mask_image()).fit(simulation.X)
    assert min(compute_best_dice(model.components_, truth) for truth in simulation.truth[:2]) > 0.8


@pytest.mark.parametrize(
    ("loading", "gain"), [(0.3, 0.2), pytest.param(1.5, -0.03, marks=pytest.mark.slow)]
)
def test_outcome_map_recovers_foci_under_larger_nuisance(loading, gain):
    simulation = simulate_brain(400, seed=1, loading=loading)
    model, r2, ridge = fit_half(simulation)
    assert compute_best_dice(model.components_[-1], simulation.truth) > 0.85
    assert r2 > ridge + gain
    assert model.components_.any(axis=1).all()


@pytest.mark.slow
def test_outcome_map_recovers_compact_pattern_of_decline(neurodr, tmp_path):
    adni, run = tmp_path / "adni", tmp_path / "run"
    neurodr("simulate", "adni", "--scans", 1000, "--voxel-size", 8, "-o", adni)
    options = ["--where=DX=MCI", "--slope=MMSE", "--covariate=AGE", "--folds=0", "--no-report"]
    table = adni / "tables" / "ADNIMERGE.csv"
    neurodr("fit", "spca", adni / "images", "--table", table, *options, "-o", run)
    assert read_record(run)["details"]["targets"]["MMSE_slope"]["kind"] == "pattern"
    support, truth = (
        nib.load(path).get_fdata()[..., -1] != 0
        for path in (run / "eigenimages.nii.gz", adni / "truth.nii.gz")
    )
    assert 2 * np.sum(support & truth) / (support.sum() + truth.sum()) > 0.7
