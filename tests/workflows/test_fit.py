import json
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from neurodr import CohortOptions, InputError, SmoothSparsePCA, load_cohort, pack_images
from neurodr.results.run import Run
from neurodr.spaces.csv_files import read_table


def load_volume(path):
    return nib.load(path).get_fdata()


def test_fit_writes_documented_and_consistent_files(fitted, cohort):
    headers = {
        "regression.csv": "target,term,estimate,std_error,ci_low,ci_high,p_value,p_adjusted,test\n",
        "predictions.csv": "id,target,observed,predicted,fold,predicted_low,predicted_high",
        "metrics.csv": "target,model,n,r2,r2_added,mae,r,auc,p_value,",
        "scores.csv": "id,c1,c2,",
    }
    for name, header in headers.items():
        assert (fitted / name).read_text().startswith(header)
    record = json.loads((fitted / "run.json").read_text())
    assert {*record["files"], "run.json"} == {path.name for path in fitted.iterdir()}

    metrics, held_out = pd.read_csv(fitted / "metrics.csv"), pd.read_csv(fitted / "predictions.csv")
    assert metrics["model"].tolist() == [
        "spca",
        "covariates",
        "eigenimages",
        "mean",
        "pca",
        "ridge",
    ]
    assert metrics["r2_pooled"][0] == pytest.approx(
        r2_score(held_out["observed"], held_out["predicted"])
    )
    assert metrics["r2"][0] > 0.6

    assert nib.load(fitted / "eigenimages.nii.gz").get_data_dtype() == np.float32
    centred = cohort.volumes - cohort.volumes.mean(axis=0)
    expected = np.tensordot(centred, load_volume(fitted / "eigenimages.nii.gz"), axes=3)
    np.testing.assert_allclose(pd.read_csv(fitted / "scores.csv").iloc[:, 1:], expected, atol=1e-4)


def test_forward_pattern_equals_voxel_slopes_on_prediction(fit, cohort):
    fitted = fit(cohort, "--site=none", "--no-background", "--folds=0")
    predicted = np.tensordot(cohort.volumes, load_volume(fitted / "weights_MMSE.nii.gz"), axes=3)
    slopes = np.polyfit(predicted, cohort.volumes.reshape(len(predicted), -1), 1)[0]
    np.testing.assert_allclose(
        load_volume(fitted / "pattern_MMSE.nii.gz").ravel(), slopes, atol=1e-5
    )


def test_fit_weights_equal_estimator_coefficients(fit, cohort):
    fitted = fit(cohort, "--site=none", "--folds=0")
    loaded = load_cohort(cohort.images, table=cohort.table, target="MMSE")
    estimator = SmoothSparsePCA(mask=loaded.space.build_mask_image(), random_state=0)
    estimator.fit(loaded.X, loaded.targets["MMSE"])
    weights = load_volume(fitted / "weights_MMSE.nii.gz")[loaded.space.mask]
    np.testing.assert_allclose(estimator.coef_, weights, atol=1e-5)


def test_fit_output_is_invariant_to_table_row_order(fit, fitted, draw):
    shuffled = draw().save()
    shuffled.rows.sample(frac=1, random_state=0).to_csv(shuffled.table, index=False)
    second_run = fit(shuffled)
    for name in "predictions.csv", "regression.csv", "metrics.csv", "eigenimages.nii.gz":
        assert (second_run / name).read_bytes() == (fitted / name).read_bytes()
    other = pd.read_csv(fit(shuffled, "--seed", 1, method="pca") / "predictions.csv")
    assert (other["fold"] != pd.read_csv(fitted / "predictions.csv")["fold"]).any()


def test_fit_is_invariant_to_image_scale_and_outcome_sign(fit, fitted, draw):
    files = draw()
    files.volumes *= 1000
    files.rows["loss"] = -files.rows["MMSE"]
    second_run = fit(files.save(), target="loss")
    maps = [load_volume(run / "eigenimages.nii.gz") for run in (second_run, fitted)]
    maps[0][..., -1] *= -1  # Positive means a higher outcome.
    np.testing.assert_allclose(*maps, atol=1e-3)
    for name, column, sign in ("predictions", "predicted", -1), ("regression", "p_value", 1):
        actual, expected = (
            pd.read_csv(run / f"{name}.csv")[column] for run in (second_run, fitted)
        )
        np.testing.assert_allclose(sign * actual, expected, atol=5e-3)


def test_fit_is_unsupervised_without_table(neurodr, cohort, tmp_path):
    result = neurodr("fit", "spca", cohort.images, "--components", 2, "-o", tmp_path, "--no-report")
    assert list(pd.read_csv(tmp_path / "scores.csv")) == ["id", "c1", "c2"]
    assert pd.read_csv(tmp_path / "metrics.csv").empty
    assert "variance_explained" in result.stdout


def test_fit_escapes_paths_and_formulas_in_target_names(fit, draw):
    files = draw()
    files.rows = files.rows.rename(columns={"MMSE": "../x", "dx": "=1+1", "age": "..%x"})
    run = fit(files.save(), "--target", "=1+1", "--target", "..%x", method="pca", target="../x")
    assert len(list(run.glob("weights_*.nii.gz"))) == 3
    assert [path.name for path in run.parent.iterdir()] == ["pca"]
    assert "\n'=1+1," in (run / "metrics.csv").read_text()
    assert set(read_table(run / "metrics.csv")["target"]) == {"../x", "=1+1", "..%x"}


def test_run_keeps_numeric_names_as_text(neurodr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, ids = np.random.default_rng(0), pd.Index([f"p{k}" for k in range(60)], name="id")
    features = pd.DataFrame(rng.normal(3, 0.3, (60, 6)), ids, [f"00{k}" for k in range(6)])
    features.to_csv("features.csv")
    table = {"group": 10 * features["002"] + rng.normal(size=60), "site": ["007", "08"] * 30}
    pd.DataFrame(table).to_csv("table.csv")
    inputs = "--features", "features.csv", "--table", "table.csv", "--target", "group"
    neurodr("fit", "ridge", *inputs, "-o", "fit")
    neurodr("associate", *inputs, "--permutations", 99, "-o", "tests")
    assert "<span>007</span>" in Path("fit/report.html").read_text()
    assert re.search(r">002\b", Path("tests/report.html").read_text())
    assert Run.read("fit").get_table("observed")["group"].dtype == float


def test_pack_images_rejects_where_option(cohort, tmp_path):
    options = CohortOptions(table=[cohort.table], where=["age>70"])
    with pytest.raises(InputError, match="holds every scan"):
        pack_images(cohort.images, tmp_path / "cohort.pack", options)


def test_fit_counts_region_selections_over_folds_and_resamples(fit, fitted, cohort):
    run = fit(cohort, "--atlas", cohort.atlas, "--bootstraps", 4, method="greedy")
    chosen = pd.read_csv(run / "regions.csv").dropna(subset="label")
    assert chosen[["label", "folds_chosen", "bootstrap_frequency"]].to_numpy().tolist() == [
        [1, 5, 1]
    ]
    assert len(pd.read_csv(run / "region_stability.csv")) == 4
    assert load_volume(run / "stability.nii.gz")[:4, :4].min() == 1
    assert "(100%)" in pd.read_csv(run / "components.csv")["regions"][0]


def test_fit_publishes_results_when_report_raises(neurodr, cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("neurodr.report.page.write_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        neurodr("fit", "pca", cohort.images, "-o", tmp_path)
    assert "could not be drawn" in json.loads((tmp_path / "run.json").read_text())["notes"][-1]
    assert len(pd.read_csv(tmp_path / "scores.csv")) == 80


@pytest.mark.slow
def test_fit_predicts_mmse_on_oasis_slices(neurodr, reference_data, tmp_path):
    oasis = reference_data / "oasis_slices"
    inputs = oasis / "axial", "--table", oasis / "oasis_cross-sectional.csv", "--target", "MMSE"
    neurodr("fit", "spca", *inputs, "-o", tmp_path, "--no-report")
    row = pd.read_csv(tmp_path / "metrics.csv").iloc[0]
    assert row["n"] == 196 and row["r2"] > 0.08 and row["p_value"] < 0.01
    assert pd.read_csv(tmp_path / "components.csv")["mask_fraction"].max() <= 0.25


def test_fit_reports_conflicts_only_for_files_of_its_space(neurodr, cohort, tmp_path):
    output = tmp_path / "run"
    output.mkdir()
    (output / "mask.nii.gz").write_text("user file")
    result = neurodr("fit", "pca", cohort.images, "-o", output, "--no-report", status=2)
    assert "mask.nii.gz exists" in result.stderr
    features = pd.DataFrame(cohort.volumes[:, :, 0, 0], cohort.rows["id"]).add_prefix("roi")
    features.to_csv(tmp_path / "features.csv")
    neurodr("fit", "pca", "--features", tmp_path / "features.csv", "-o", output, "--no-report")
    assert (output / "mask.nii.gz").read_text() == "user file"


def test_fit_rejects_display_name_of_unknown_column(neurodr, cohort, tmp_path):
    inputs = cohort.images, "--table", cohort.table, "--target", "MMSE", "-o", tmp_path
    result = neurodr("fit", "ridge", *inputs, "--display-name", "MoCA=Score", status=2)
    assert "'MoCA' is no target" in result.stderr
