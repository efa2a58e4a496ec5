import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from neurodr.inference.differences import estimate_paired_difference
from neurodr.outcomes.continuous import ContinuousOutcome
from neurodr.outcomes.metrics import Predictions


@pytest.fixture
def compare(neurodr, tmp_path):
    def run_compare(*arguments):
        neurodr("compare", *arguments, "-o", tmp_path, "--no-report")
        return pd.read_csv(tmp_path / "comparison.csv"), pd.read_csv(tmp_path / "anatomy.csv")

    return run_compare


def test_compare_pairs_accuracy_only_on_shared_folds(compare, fit, fitted, cohort):
    table, _ = compare(fitted, fit(cohort, method="pca"), fit(cohort, "--seed", 1, method="ridge"))
    assert table["shared_folds"].tolist() == [True, True, False]
    assert table["r2_difference"].notna().tolist() == [False, True, False]
    assert table["r2_difference"][1] == pytest.approx(table["r2"][1] - table["r2"][0], abs=1e-7)
    baselines = pd.read_csv(fitted / "metrics.csv", index_col="model")
    assert table["r2"][1] == pytest.approx(baselines["r2"]["pca"])


def test_compare_reports_agreement_only_for_same_anatomy(compare, fit, apply, cohort, draw):
    same, mirrored = draw(seed=1), draw(seed=2)
    same.rows = same.rows.rename(columns={"MMSE": "NACCMMSE"})
    mirrored.volumes = mirrored.volumes[:, ::-1, ::-1]
    options = {"method": "greedy"}
    first = fit(cohort, "--atlas", cohort.atlas, **options)
    second = fit(same.save(), "--atlas", cohort.atlas, target="NACCMMSE", **options)
    third = fit(mirrored.save(), "--atlas", cohort.atlas, **options)
    applied, _ = apply(first, mirrored)
    table, anatomy = compare(first, second, third, applied, "--rename", "MMSE=NACCMMSE")
    assert table["kind"].tolist() == ["fit", "fit", "fit", "apply"]
    assert table["r2"][3] < 0.1
    assert anatomy["dice"].tolist() == anatomy["contained"].tolist() == [1, 0, 0]
    assert anatomy["pattern_correlation"][0] > 0.8 > 0 > anatomy["pattern_correlation"][1]
    assert anatomy["shared_regions"].notna().tolist() == [True, False, False]
    assert anatomy["agreement"].tolist() == ["agree", "differ", "differ"]
    assert anatomy["regions_a"][1] == anatomy["shared_regions"][0] != anatomy["regions_b"][1]
    assert not anatomy["same_people"].any()
    assert (anatomy["p_replication"] < 0.05).tolist() == [True, False, False]
    assert table["p_drop"][3] < 0.001
    assert table["training_accuracy"][3] == pytest.approx(table["r2"][0], abs=0.02)


def test_compare_reports_no_agreement_for_opposite_signs(compare, fit, cohort, draw):
    files = draw(seed=1)
    files.rows["MMSE"] = 30 - files.rows["MMSE"]
    runs = [fit(source, "--folds=0", method="ridge") for source in (cohort, files.save())]
    [pair] = compare(*runs)[1].itertuples()
    assert pair.dice > 0.4 and pair.kappa < 0 and pair.p_replication > 0.99
    assert pair.agreement == "differ"


def test_compare_does_not_test_anatomy_without_selected_region(compare, fit, draw):
    runs = []
    for seed in 1, 2:
        files = draw(seed=seed)
        files.volumes[:] = files.volumes[:, 5:, 5:].mean(axis=(1, 2, 3), keepdims=True)
        files.volumes += np.random.default_rng(seed).normal(0, 0.01, files.volumes.shape)
        runs.append(fit(files.save(), "--atlas", files.atlas, "--folds=0", method="greedy"))
    [pair] = compare(*runs)[1].itertuples()
    assert pair.agreement == "not tested" and "selected no region" in pair.reason


def test_compare_weights_slopes_by_precision(compare, fit, fitted, cohort, tmp_path_factory):
    directories, r2 = [], []
    for run in fitted, fit(cohort, method="pca"):
        directories.append(shutil.copytree(run, tmp_path_factory.mktemp("slope") / "run"))
        rows = pd.read_csv(run / "predictions.csv").assign(weight=lambda t: 1.0 + t.index % 7)
        rows.drop(columns="site").to_csv(directories[-1] / "predictions.csv", index=False)
        r2.append(r2_score(rows["observed"], rows["predicted"], sample_weight=rows["weight"]))
    assert compare(*directories)[0]["r2_difference"][1] == pytest.approx(r2[1] - r2[0])


def test_compare_migrates_run_of_first_release(compare, fitted, tmp_path, tmp_path_factory):
    old = shutil.copytree(fitted, tmp_path_factory.mktemp("old") / "run")
    metrics = pd.read_csv(old / "metrics.csv")
    metrics.filter(regex="^(?!verdict)").to_csv(old / "metrics.csv", index=False)
    record = json.loads((old / "run.json").read_text())
    del record["space"]
    (old / "run.json").write_text(json.dumps(record))
    table, anatomy = compare(fitted, old)
    assert (tmp_path / "run.json").read_text().count("intervals are narrower") == 1
    assert table["verdict"].tolist() == ["predicts", "predicts"]
    assert anatomy["same_people"].all()


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("metrics.csv", lambda text: text.replace(",", ";"), "no column target"),
        ("metrics.csv", lambda text: text + text.splitlines()[1], "two rows"),
        ("metrics.csv", lambda text: text.replace("predicts", "yes"), "'yes' is not a verdict"),
        ("predictions.csv", lambda text: text.replace(",MMSE,", ",MMSE,x", 1), "for observed"),
        ("predictions.csv", lambda text: "", "No columns"),
        ("mask.nii.gz", lambda text: "", "the mask"),
    ],
)
def test_compare_raises_input_error_for_edited_file(neurodr, fitted, tmp_path, file, edit, message):
    edited = shutil.copytree(fitted, tmp_path / "edited")
    (edited / file).write_text(edit((edited / file).read_text(errors="ignore")))
    stderr_text = neurodr("compare", fitted, edited, "-o", tmp_path / "out", status=2).stderr
    assert message in stderr_text
    assert str(edited) in stderr_text


def test_compare_rejects_directory_without_run_and_own_input(neurodr, fitted, cohort, tmp_path):
    assert (
        "run.json" in neurodr("compare", fitted, cohort.directory, "-o", tmp_path, status=2).stderr
    )
    assert (
        "does not replace"
        in neurodr("compare", fitted, "-o", fitted, "--overwrite", status=2).stderr
    )


def test_difference_interval_resamples_whole_families(neurodr, fit, draw, tmp_path):
    files = draw(n=40)
    families = np.repeat(np.arange(40), 4)
    noise = np.random.default_rng(0).normal(0, 0.02, files.volumes[families].shape)
    files.volumes = files.volumes[families] + noise
    files.rows = files.rows.iloc[families].assign(
        id=[f"x{k:03}" for k in range(160)], household=families
    )
    files.save()
    runs = [
        fit(files, "--group=household", "--site=none", method=method) for method in ("ridge", "pca")
    ]
    neurodr("compare", *runs, "-o", tmp_path, "--no-report")
    actual = pd.read_csv(tmp_path / "comparison.csv").iloc[1]
    first, second = (pd.read_csv(run / "predictions.csv") for run in runs)
    columns = first["observed"], second["predicted"], first["predicted"]
    observed, *predicted = np.array(columns)
    predictions = Predictions.from_values(*predicted, families, first["fold"].to_numpy())
    expected = estimate_paired_difference(ContinuousOutcome(observed), predictions)
    assert actual["r2_difference_low"] == pytest.approx(expected["r2_difference_low"])


def test_baseline_p_difference_is_holm_correction_of_paired_test(compare, fit, fitted, cohort):
    uncorrected = compare(fitted, fit(cohort, method="pca"))[0]["p_difference"][1]
    p_values = pd.read_csv(fitted / "metrics.csv", index_col="model")["p_difference"].dropna()
    assert "spca" not in p_values and p_values["covariates"] < 0.001
    assert uncorrected * 0.999 <= p_values["pca"] <= uncorrected * len(p_values) * 1.001


@pytest.fixture
def associate(neurodr, tmp_path_factory):
    def run_associate(*inputs):
        output = tmp_path_factory.mktemp("associate")
        neurodr("associate", *inputs, "--permutations=199", "-o", output, "--no-report")
        return output

    return run_associate


def test_compare_tests_signed_terms_of_formula(compare, associate, draw):
    tests = "--formula", "MMSE + age + band", "--test", "MMSE", "--test", "band"
    runs = []
    for seed in 1, 2:
        files = draw(seed=seed)
        files.rows["band"] = np.resize(["a", "b", "c"], 80)
        files.volumes[files.rows["band"] == "a", 6:, 6:] += 0.3
        files.save()
        runs.append(associate(files.images, "--table", files.table, *tests))
    runs.append(associate(files.images, "--table", files.table, "--target", "MMSE"))
    anatomy = compare(*runs)[1]
    assert anatomy["agreement"].tolist() == ["agree", "agree", "agree", "not tested"]
    assert (anatomy["p_replication"] < 0.001).tolist() == [True, True, False, False]
    assert anatomy["same_people"].tolist() == [False, False, True, False]
    assert "F test" in anatomy["reason"][3]


def test_compare_recognises_shared_subjects_of_named_contrast(compare, associate, cohort):
    inputs = cohort.images, "--table", cohort.table, "--contrast", "slope=MMSE"
    runs = [associate(*inputs, "--formula", formula) for formula in ("MMSE", "MMSE + age")]
    [pair] = compare(*runs)[1].itertuples()
    assert pair.same_people and pair.shared_ids == 80 and np.isnan(pair.p_replication)


def test_maps_that_fill_the_brain_agree_despite_low_kappa(compare, associate, tmp_path_factory):
    runs = []
    for seed in 0, 1:
        rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "table.csv"
        score, slopes = rng.normal(size=200), np.repeat([1.0, 2.0], 30)
        slopes[seed] = 0
        table = pd.DataFrame(np.outer(score, slopes) + rng.normal(size=(200, 60))).add_prefix("roi")
        ids = [f"c{seed}x{index}" for index in range(200)]
        table.assign(id=ids, score=score).to_csv(path, index=False)
        runs.append(associate("--features", path, "--columns", "roi*", "--target", "score"))
    [pair] = compare(*runs)[1].itertuples()
    assert pair.dice > 0.95 and pair.kappa < 0.2
    assert pair.agreement in ("agree", "no evidence")
