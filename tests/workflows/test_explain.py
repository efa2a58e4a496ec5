import html
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from neurodr import load_cohort, load_model

FORMAT_2 = Path(__file__).parents[1] / "fixtures" / "models-2"


def read_page_text(path):
    page = re.sub(r"(?s)<(style|script|svg).*?</\1>", "", path.read_text())
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", page)).split())


@pytest.fixture(scope="module")
def patients(draw):
    """A typical subject, one with focal thinning, and one with thinning everywhere."""
    files = draw(seed=7, n=3)
    files.volumes[:, :4, :4] += 2.5 - files.volumes[:, :4, :4].mean(axis=(1, 2, 3), keepdims=True)
    files.volumes[1, :4, :4] -= 0.2
    files.volumes[2] -= 0.6
    files.rows["age"] = 70, 80, 95
    return files.save()


@pytest.fixture
def explain(neurodr, tmp_path):
    def run_explain(model, *inputs):
        neurodr("explain", model, *inputs, "-o", tmp_path / "run")
        return tmp_path / "run"

    return run_explain


@pytest.mark.parametrize("method", ["spca", "pca", "ridge", "greedy"])
def test_contributions_sum_to_prediction_and_map(explain, fit, cohort, patients, method):
    options = "--target", "dx", "--covariate", "age", "--covariate", "sex", "--site", "site"
    atlas = ("--atlas", cohort.atlas) if method == "greedy" else ()
    model = fit(cohort, *options, *atlas, "--folds=3", method=method)
    run = explain(model, patients.images, "--table", patients.table, "--no-report")
    predictions, terms = (pd.read_csv(run / f"{x}.csv") for x in ("predictions", "contributions"))
    assert list(terms["term"][:3]) == ["baseline", "age", "sex"]
    for target, link in ("MMSE", np.asarray), ("dx", logit):
        expected = predictions.query("target == @target")["predicted"]
        rows = terms.query("target == @target")
        sums = rows.groupby("id")["contribution"].sum()
        np.testing.assert_allclose(sums[:2], link(expected)[:2], atol=2e-5)
        maps = nib.load(run / f"contribution_{target}.nii.gz").get_fdata()
        anatomy = rows.query("kind == 'anatomy'").groupby("id")["contribution"].sum()
        np.testing.assert_allclose(maps.sum(axis=(0, 1, 2)), anatomy, atol=2e-5)


def test_explain_recovers_planted_focus_and_flags_atypical_scan(explain, fitted, patients):
    run = explain(fitted, patients.images, "--atlas", patients.atlas)
    terms = pd.read_csv(run / "contributions.csv").query("id == 'c7x001' and kind == 'anatomy'")
    assert terms["contribution"].iloc[0] < -2.5
    assert terms["contribution"].iloc[1:].abs().max() < 1
    predictions = pd.read_csv(run / "predictions.csv")
    assert predictions["atypical"].tolist() == [False, False, True]
    assert predictions["percentile"][1] < 10 < predictions["percentile"][0]
    pages = [read_page_text(run / "pages" / f"{name}.html") for name in predictions["id"]]
    assert ["far outside the training distribution" in page for page in pages] == [0, 0, 1]
    low, high = predictions.loc[0, ["predicted_low", "predicted_high"]]
    assert f"95% prediction interval {low:.3g} to {high:.3g}" in pages[0]
    assert "For research use only" in pages[0]


def test_prediction_and_interval_stay_within_instrument_range(explain, fitted, draw):
    files = draw(seed=8, n=1, severity=-8).save()
    run = explain(fitted, files.images, "--no-report")
    [row] = pd.read_csv(run / "predictions.csv").itertuples()
    assert row.predicted_low < row.predicted == row.predicted_high == 30
    terms = pd.read_csv(run / "contributions.csv", index_col="term")["contribution"]
    assert terms["range limit"] < 0 and terms.sum() == pytest.approx(30, abs=2e-5)
    model = load_model(fitted)
    table = model.predict_interval(load_cohort(files.images, space=model.space))["MMSE"]
    assert table.iloc[0].tolist() == pytest.approx([30, row.predicted_low, 30])


def test_explain_gives_reasons_without_decomposition_or_interval(explain, fit, cohort, patients):
    run = explain(fit(cohort, "--folds=0", method="lle"), patients.images / "c7x000.nii")
    page = read_page_text(run / "report.html")
    assert "no exact additive decomposition" in page and "--folds 0" in page
    assert not (run / "contributions.csv").exists()


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("survival", "scans.nii.gz --ids ids.txt"),
        ("surface", "lh.thickness.mgz --ids ids.txt"),
        ("measures", "--measure volume=scans.nii.gz --measure table=regions.csv --ids ids.txt"),
    ],
)
def test_explain_decomposes_format_2_models_of_each_space(explain, monkeypatch, name, inputs):
    monkeypatch.chdir(FORMAT_2)
    run = explain(f"{name}/model.npz", *inputs.split(), "--table", "table.csv", "--no-report")
    assert "comes from an earlier neurodr" in (run / "run.json").read_text()
    expected = pd.read_csv(f"{name}/predictions.csv").query("target != 'dx'")
    sums = pd.read_csv(run / "contributions.csv").groupby(["target", "id"])["contribution"].sum()
    np.testing.assert_allclose(
        sums[pd.MultiIndex.from_frame(expected[["target", "id"]])], expected["predicted"], atol=1e-4
    )


def test_baseline_of_later_score_is_training_mean(neurodr, explain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, ids = np.random.default_rng(0), [f"p{index}" for index in range(60)]
    features = pd.DataFrame(rng.normal(size=(60, 5))).add_prefix("roi").assign(id=ids, visit="bl")
    features.to_csv("features.csv", index=False)
    first = rng.normal(100, 5, 60)
    later = 1.5 * first - 60 + rng.normal(size=60)
    table = {"id": ids * 2, "visit": ["bl"] * 60 + ["m24"] * 60, "score": [*first, *later]}
    pd.DataFrame(table).to_csv("table.csv", index=False)
    inputs = "--features", "features.csv", "--table", "table.csv", "--no-report"
    neurodr("fit", "ridge", *inputs, "--later", "score=m24", "--folds=0", "-o", "fit")
    terms = pd.read_csv(explain("fit", *inputs) / "contributions.csv")
    terms = terms.pivot(index="id", columns="term", values="contribution").loc[ids]
    np.testing.assert_allclose(terms["baseline"], later.mean(), atol=1e-3)
    expected = np.polyfit(first, later, 1)[0] * (first - first.mean())
    np.testing.assert_allclose(terms["score at the scan"], expected, atol=1e-3)


def test_page_of_model_file_says_that_accuracy_is_unknown(explain, fitted, patients):
    run = explain(fitted / "model.npz", patients.images / "c7x000.nii")
    assert "accuracy is unknown" in read_page_text(run / "report.html")


def test_explain_predicts_subject_of_class_unknown_to_model(explain, fit, cohort, draw):
    files = draw(seed=9, n=2)
    files.rows["dx"] = "MCI", "AD"
    model = fit(cohort, "--folds=0", method="ridge", target="dx")
    run = explain(model, files.save().images, "--table", files.table, "--no-report")
    predictions = pd.read_csv(run / "predictions.csv")
    np.testing.assert_array_equal(predictions["observed"], [np.nan, 1])
    assert predictions["predicted"].between(0, 1).all()
