from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, linregress

from neurodr import InputError, load_cohort, load_model
from neurodr.inference.application import Application
from neurodr.inference.replication import Replication
from neurodr.methods.model import LinearModel
from neurodr.methods.registry import METHODS


@pytest.fixture(scope="module")
def sicker(draw):
    return draw(seed=1, severity=1.5).save()


def test_apply_predicts_lower_scores_for_sicker_cohort(apply, fitted, sicker):
    run, _ = apply(fitted, sicker)
    table, row = pd.read_csv(run / "predictions.csv"), pd.read_csv(run / "metrics.csv").iloc[0]
    assert table["observed"].mean() < 21.5
    assert table["predicted"].mean() == pytest.approx(table["observed"].mean(), abs=0.4)
    assert row["slope"] == pytest.approx(linregress(table["predicted"], table["observed"]).slope)
    assert row["offset"] == pytest.approx((table["observed"] - table["predicted"]).mean())
    assert row["slope_low"] < row["slope"] < row["slope_high"]
    assert row["r2"] > 0.6 and row["p_value"] < 1e-10
    assert pd.read_csv(run / "regression.csv")["p_value"].min() < 1e-10


@pytest.mark.parametrize("method", METHODS)
def test_prediction_is_equal_alone_and_in_cohort(
    neurodr, fit, apply, cohort, sicker, method, tmp_path
):
    options = "--atlas", cohort.atlas, "--target", "dx", "--covariate", "sex", "--site", "site"
    model = fit(cohort, *options, "--folds", 0, method=method)
    assert (model / "training_scans.npz").exists() == (method == "lle")
    together, messages = apply(model, sicker)
    assert "has not seen theirs: 80 scans" in messages
    assert pd.read_csv(together / "metrics.csv")["r"][0] > 0.6

    scan = sicker.images / "c1x007.nii"
    neurodr(
        "apply", model / "model.npz", scan, "--table", sicker.table, "-o", tmp_path, "--no-report"
    )
    expected = pd.read_csv(together / "predictions.csv").query("id == 'c1x007'")["predicted"]
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "predictions.csv")["predicted"], expected, 1e-5
    )


def test_apply_reproduces_scores_but_omits_metrics_for_training_scans(fit, apply, cohort):
    model = fit(cohort, "--covariate", "age", "--site", "site", "--folds", 0)
    run, messages = apply(model, cohort)
    scores = [pd.read_csv(path / "scores.csv", index_col="id") for path in (run, model)]
    np.testing.assert_allclose(*scores, atol=1e-4)
    assert "80 of 80 scans are of subjects in the training set" in messages
    assert pd.read_csv(run / "metrics.csv")["r2"].isna().all()
    assert "of the same name: 80 scans" in messages
    assert "of the same name" not in apply(model, cohort, "--new-sites")[1]


def test_apply_detects_training_subjects_by_scan_or_id(apply, fitted, cohort, draw):
    files = draw(seed=2)
    files.volumes[:3] = cohort.volumes[:3]
    files.volumes[3:23] = cohort.volumes[3:23] + (files.volumes[3:23] - 2.5) / 2
    files.rows.loc[3:22, "id"] = cohort.rows["id"][3:23]
    run, _ = apply(fitted, files.save())
    assert pd.read_csv(run / "metrics.csv")["n"][0] == 80 - 23


def test_apply_scores_new_subjects_with_colliding_ids(apply, fitted, draw):
    run, messages = apply(fitted, draw(seed=2, prefix="c0").save())
    assert "have IDs from the training set" in messages
    assert pd.read_csv(run / "metrics.csv")["n"][0] == 80


def test_apply_rejects_other_units(apply, fitted, draw):
    files = draw(seed=2)
    files.volumes *= 1000
    assert "other units" in apply(fitted, files.save(), status=2)[1]
    assert "other units" in apply(fitted, files, "--ignore-units")[1]


def test_apply_rejects_other_grid(neurodr, fitted, tmp_path):
    nib.save(nib.Nifti1Image(np.ones((10, 9, 6)), np.eye(4)), tmp_path / "one.nii")
    result = neurodr("apply", fitted, tmp_path / "one.nii", "-o", tmp_path / "run", status=2)
    assert "one.nii" in result.stderr and not (tmp_path / "run").exists()


def test_apply_renames_columns(apply, fitted, draw):
    files = draw(seed=2)
    files.rows = files.rows.rename(columns={"MMSE": "NACCMMSE"})
    run, messages = apply(fitted, files.save())
    assert "--rename MMSE=COLUMN" in messages and not (run / "metrics.csv").exists()
    run, _ = apply(fitted, files, "--rename", "MMSE=NACCMMSE")
    assert pd.read_csv(run / "metrics.csv")["r2"][0] > 0.6


def test_apply_recodes_categories(fit, apply, cohort, draw):
    model, coded = fit(cohort, "--covariate", "sex", "--folds", 0, method="pca"), draw(seed=2)
    coded.rows["GENDER"] = coded.rows.pop("sex").map({"M": 1, "F": 2})
    assert "--recode" in apply(model, coded.save(), "--rename", "sex=GENDER", status=2)[1]
    options = "--rename", "sex=GENDER", "--recode", "GENDER:1=M", "--recode", "sex:2=F"
    runs = apply(model, coded, *options)[0], apply(model, draw(seed=2).save())[0]
    assert len({(run / "predictions.csv").read_text() for run in runs}) == 1


def test_model_predict_equals_apply_without_table(neurodr, fitted, sicker, tmp_path):
    neurodr("apply", fitted, sicker.images, "-o", tmp_path)
    expected = pd.read_csv(tmp_path / "predictions.csv")["predicted"]
    model = load_model(fitted)
    scans = load_cohort(sicker.images, space=model.space)
    np.testing.assert_allclose(model.predict(scans)["MMSE"], expected)
    np.testing.assert_allclose(model.predict(scans.X[:2])["MMSE"], expected[:2])


def test_replication_reports_no_evidence_for_constant_model(fitted, sicker):
    frozen = load_model(fitted)
    maps, fitted_to = frozen.model.eigenimages, frozen.model.fitted_to
    empty = LinearModel(maps, fitted_to, 0 * fitted_to.T, 0 * maps[:1], np.ones(1))
    scans = load_cohort(sicker.images, space=frozen.space, table=sicker.table, target="MMSE")
    fingerprints = frozen.fingerprints.project_cohort(scans)
    application = Application(replace(frozen, model=empty), scans, fingerprints)
    row = Replication(application).compute_metrics(pd.DataFrame()).iloc[0]
    assert row[["p_value", "verdict"]].tolist() == [0.5, "no evidence"]


def test_replication_p_values_control_type_one_error(fitted, sicker):
    model = load_model(fitted)
    scans = load_cohort(sicker.images, space=model.space, table=sicker.table, target="MMSE")
    fingerprints, rng, tables = (
        model.fingerprints.project_cohort(scans),
        np.random.default_rng(0),
        [],
    )
    scores = model.transform(scans)
    for _ in range(60):
        scans.targets["MMSE"] = np.minimum(rng.normal(29, 3, 80), 30)
        replication = Replication(Application(model, scans, fingerprints))
        tables.append(replication.compute_regression(scores))
    rejected = pd.concat(tables).query("p_value < 0.05")["term"].value_counts()
    assert 0 < rejected.max() <= binom.ppf(0.999, 60, 0.05)


@pytest.mark.parametrize("effect", [0, 0.5])
def test_apply_adjusts_for_age_beyond_training_range(neurodr, tmp_path, effect):
    """Scans and score share a curve in age. In training they also share a signal."""
    rng = np.random.default_rng(0)
    for name, min_age, scan_effect in ("training", 55, 0.5), ("new", 20, effect):
        age, signal = rng.uniform(min_age, 90, 300), rng.standard_normal(300)
        decline = ((age - 35) / 25) ** 2
        regions = rng.normal(20, 1, (300, 8)) + (scan_effect * signal - decline)[:, None]
        table = pd.DataFrame(regions).add_prefix("roi").assign(age=age, y=signal - decline)
        table.rename(index=f"{name}{{}}".format).to_csv(tmp_path / f"{name}.csv", index_label="id")
    options = "--columns", "roi*", "--target", "y", "--covariate", "age", "--folds", 0
    for command, name in (
        (("fit", "ridge", *options), "training"),
        (("apply", tmp_path / "training"), "new"),
    ):
        neurodr(
            *command, "--features", tmp_path / f"{name}.csv", "-o", tmp_path / name, "--no-report"
        )
    row = pd.read_csv(tmp_path / "new" / "metrics.csv").iloc[0]
    assert row["verdict"] == ("predicts" if effect else "no evidence")
    # Eight regions with this effect explain 2/3 of the signal's variance, which is 1.
    if effect:
        assert row["r2_added"] == pytest.approx(2 / 3 / table["y"].var(), rel=0.2)
    else:
        assert row["r2_added"] < 0


def test_apply_prints_predictions_of_few_scans(neurodr, fitted, draw, tmp_path):
    printed = neurodr("apply", fitted, draw(seed=5, n=2).save().images, "-o", tmp_path).stdout
    predicted = pd.read_csv(tmp_path / "predictions.csv")["predicted"]
    assert all(f"{value:.3f}" in printed for value in predicted)
    assert "variance_explained" not in printed  # The components describe the training cohort.


def test_intervals_cover_new_subjects(apply, fitted, draw):
    run, messages = apply(fitted, draw(seed=3, n=200).save())
    table = pd.read_csv(run / "predictions.csv")
    assert table["observed"].between(table["predicted_low"], table["predicted_high"]).mean() > 0.9
    assert pd.read_csv(run / "shift.csv")["rms_shift"].max() < 0.3
    assert "shifted" not in messages and not table["atypical"].any()


def test_reference_harmonizes_features_of_rescaled_pipeline(apply, fitted, draw):
    files = draw(seed=4, n=160)
    files.volumes = 2.7 + 1.8 * (files.volumes - 2.5)
    files.rows["site"] = "new"
    files.rows["role"] = ["control", "patient", "patient", "patient"] * 40
    run, messages = apply(fitted, files.save())
    before = pd.read_csv(run / "metrics.csv").iloc[0]
    assert before["p_drop"] < 0.05 and pd.read_csv(run / "shift.csv")["mean_shift"][0] > 1.5
    assert "higher" in messages and "too high" in messages and "--reference" in messages
    after = pd.read_csv(
        apply(fitted, files, "--reference", "role=control")[0] / "metrics.csv"
    ).iloc[0]
    assert after["r2"] > 0.65 and after["slope"] == pytest.approx(1, abs=0.2)


def test_reference_keeps_disease_effect_when_controls_are_healthier(apply, fit, cohort, draw):
    model, files = fit(cohort, "--folds=0", "--site=none", method="ridge"), draw(seed=4, n=160)
    files.rows["site"] = "new"
    runs = apply(model, files.save())[0], apply(model, files, "--reference", "dx=CN")[0]
    plain, harmonized = (pd.read_csv(run / "scores.csv")["c1"] for run in runs)
    assert abs(np.mean(harmonized - plain)) < 0.2 * plain.std()
    assert harmonized.std() == pytest.approx(plain.std(), rel=0.15)


def test_apply_accepts_one_extreme_value_but_not_other_unit(neurodr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, ids = np.random.default_rng(0), pd.Index([f"p{k}" for k in range(40)], name="id")
    names = [f"lh_{region}_thickness" for region in ("entorhinal", "fusiform", "insula", "cuneus")]
    features = pd.DataFrame(rng.normal(2.5, 0.15, (40, 4)), ids, names)
    features["WM-hypointensities"] = rng.uniform(700, 3000, 40)
    features.to_csv("features.csv")
    pd.DataFrame({"y": rng.normal(size=40)}, ids).to_csv("table.csv")
    inputs = "--features", "features.csv", "--table", "table.csv", "--target", "y"
    neurodr("fit", "ridge", *inputs, "--folds=0", "--no-report", "-o", "fit")
    for scale, status in (1, 0), (0.1, 2):
        patient = pd.DataFrame(
            [[2.4 * scale] * 4 + [9000]], pd.Index(["new"], name="id"), list(features)
        )
        patient.to_csv("patient.csv")
        result = neurodr("apply", "fit", "--features", "patient.csv", "-o", scale, status=status)
        assert ("seem to be in other units" in result.stderr) == bool(status)


def test_model_predict_rejects_other_smoothing(fit, cohort):
    model = load_model(fit(cohort, "--fwhm=4", "--folds=0", method="ridge"))
    with pytest.raises(InputError, match="fwhm=None"):
        model.predict(load_cohort(cohort.images))


def test_reference_adds_no_bias_when_controls_have_high_scores(apply, fit, draw):
    training, files = draw(seed=5, n=200), draw(seed=6, n=200)
    for seed, cohort in enumerate([training, files]):  # The images explain a third of `score`.
        rows = cohort.rows
        rows["score"] = rows["MMSE"] + np.random.default_rng(seed).normal(0, 2.5, len(rows))
        rows["role"] = np.where(rows["score"] > 25, "control", "patient")
    model = fit(training.save(), "--site=none", method="ridge", target="score")
    files.save()
    runs = [apply(model, files, "--site=none", *x)[0] for x in ([], ["--reference=role=control"])]
    plain, harmonized = (pd.read_csv(run / "predictions.csv") for run in runs)
    assert plain.eval("observed - predicted")[harmonized["in_reference"]].mean() > 2
    assert harmonized["predicted"].mean() == pytest.approx(plain["predicted"].mean(), abs=0.5)
    patients = ~harmonized["in_reference"]
    expected = np.abs(plain["observed"][patients] - training.rows["score"].mean()).mean()
    metrics = pd.read_csv(runs[1] / "metrics.csv", index_col="model")
    assert metrics["mae"]["covariates"] == pytest.approx(expected, abs=1e-3)
