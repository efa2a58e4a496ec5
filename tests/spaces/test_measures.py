"""Several measures at once."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neurodr import CohortOptions, InputError, fit_run, load_cohort, load_model, pack_images
from neurodr.inference.harmonise import apply_scaling, fit_scaling
from neurodr.options import RunOptions
from neurodr.solvers.view import Scans

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_scaling_equalizes_measure_variance_in_training_rows(spaces):
    space, rng = spaces["stacked"], np.random.default_rng(0)
    matrix = rng.standard_normal((30, space.n_features), np.float32)
    matrix[:, space.blocks["fa"]] *= 1e-3
    matrix[:, -1] *= 1e4
    training = np.arange(20)
    scaling = fit_scaling(Scans(matrix), training, space)
    variances = apply_scaling(Scans(matrix), scaling).read_block(training, slice(None)).var(axis=0)
    totals = [variances[block].sum() for block in space.blocks.values()]
    np.testing.assert_allclose(totals, space.n_features / 3, rtol=1e-4)
    np.testing.assert_allclose(variances[-3:], variances[-1], rtol=1e-4)
    matrix[20:] = np.nan
    again = fit_scaling(Scans(matrix), training, space)
    np.testing.assert_array_equal([again.fills, again.scales], [scaling.fills, scaling.scales])


def test_measures_are_paired_by_subject_and_scored_separately(files, tmp_path):
    n, rng = 40, np.random.default_rng(1)
    ids, disease = [f"s{scan:02d}" for scan in range(n)], rng.standard_normal(n)
    maps = files.make_thickness(n)
    files.save_scans("maps/{hemi}.{id}.mgh", maps[:1])
    volumes = (5000 + 300 * (disease + rng.standard_normal((5, n)) / 2)).round(1)
    table = {f"r{index}": values[:0:-1] for index, values in enumerate(volumes)}
    aseg = files.write_table("aseg.csv", id=ids[:0:-1], **table)
    options = {
        "measure": [f"thickness={tmp_path / 'maps'}", f"aseg={aseg}"],
        "mesh": files.mesh,
        "table": [files.write_table("clinical.csv", id=ids, y=disease.round(3))],
        "target": ["y"],
    }
    cohort = load_cohort(**options)
    both = np.hstack([maps[0][1:, files.cortex[0]], volumes.T[1:]], dtype="f4")
    np.testing.assert_array_equal(cohort.X, both)
    assert cohort.inclusion["reason"][0] == "no aseg"

    run = tmp_path / "run"
    fit_run("ridge", (), run, CohortOptions(**options), run=RunOptions(report=False, jobs=1))
    metrics = pd.read_csv(run / "metrics.csv", index_col="model")
    assert metrics.at["aseg alone", "r2"] > 0.8 and metrics.at["thickness alone", "r2"] < 0.1
    gain = metrics.at["ridge", "r2"] - metrics.at["thickness alone", "r2"]
    assert metrics.at["aseg alone", "r2_unique"] == pytest.approx(gain) and gain > 0.7
    assert metrics.at["aseg alone", "p_unique"] < 0.001 < metrics.at["thickness alone", "p_unique"]

    model = load_model(run)
    pack_images((), tmp_path / "a.pack", CohortOptions(**options))
    np.testing.assert_array_equal(load_cohort(tmp_path / "a.pack", space=model.space).X, both)
    swapped = load_cohort(**options | {"measure": options["measure"][::-1]}, space=model.space)
    np.testing.assert_array_equal(swapped.X, both)
    with pytest.raises(InputError, match=r"--measure thickness=\.\.\. and --measure aseg="):
        load_cohort(features=aseg, space=model.space)


def test_format_2_pack_opens():
    cohort = load_cohort(FIXTURES / "format-2.pack")
    assert cohort.ids.tolist() == ["sub-01", "sub-02", "sub-03"]
    np.testing.assert_array_equal(cohort.X, 100 + np.arange(3)[:, None] / 4 + np.arange(24))
    grey, thickness, aseg = cohort.space.parts.values()
    np.testing.assert_array_equal(grey.affine, np.diag([2, 2, 2, 1]))
    assert thickness.list_map_files("a") == ["a.dscalar.nii"]
    assert thickness.extents["area_mm2"].sum() == pytest.approx(2 * 400 * 3**0.5)
    assert aseg.names == ("Left-Hippocampus", "Right-Hippocampus")
