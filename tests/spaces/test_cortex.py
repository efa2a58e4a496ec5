"""Thinning planted in the simulated cortex is found, from files to named clusters."""

import json

import numpy as np
import pandas as pd
import pytest

from neurodr import CohortOptions, RunOptions, StudyOptions, fit_run
from neurodr.simulate.cortex import simulate_cortex
from neurodr.spaces.surface import SurfaceSpace


@pytest.mark.slow
@pytest.mark.parametrize("seed", [11, 12])
def test_fit_finds_and_names_thinned_parcels(seed, tmp_path):
    simulate_cortex(seed=seed, loading=0.6).write(tmp_path)
    atlas, run = sorted(tmp_path.glob("*.annot")), tmp_path / "run"
    options = CohortOptions(table=[tmp_path / "clinical.csv"], target=["score"], atlas=atlas)
    study, quiet = StudyOptions(folds=0), RunOptions(report=False)
    fit_run("spca", tmp_path / "subjects", run, options, study, quiet)
    space = SurfaceSpace.read(run)
    detected = [*space.load_maps(run, "eigenimages")][-1] != 0
    truth = next(space.load_maps(tmp_path, "truth")) != 0
    assert 2 * np.sum(detected & truth) / (detected.sum() + truth.sum()) > 0.85
    clusters = pd.read_csv(run / "clusters.csv")[:2]
    regions = json.loads((tmp_path / "truth.json").read_text())["regions"]
    assert sorted(clusters["peak_region"]) == regions
    assert clusters["area_mm2"].sum() == pytest.approx(space.sizes @ truth, rel=0.2)
