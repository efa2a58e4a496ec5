import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from neurodr import load_cohort
from neurodr.association.inference import ResamplingBatch

SHAPE = (8, 6, 4)
AFFINE = nib.affines.from_matvec(3 * np.eye(3), [-10.5, -7.5, 0])
PATCH = np.s_[..., :3, :3, :2]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Arguments, volumes and table of scans in which a left patch falls as the score rises."""
    directory, rng = tmp_path_factory.mktemp("cohort"), np.random.default_rng(0)
    score = rng.standard_normal(60).round(3)
    volumes = (2.5 + 0.1 * rng.standard_normal((60, *SHAPE))).astype(np.float32)
    volumes[PATCH] -= 0.1 * score[:, None, None, None]
    ids = [f"s{index:02d}" for index in range(60)]
    (directory / "images").mkdir()
    for name, volume in zip(ids, volumes, strict=True):
        nib.save(nib.Nifti1Image(volume, AFFINE), directory / "images" / f"{name}.nii")
    labels = 1 + (np.indices(SHAPE)[0] >= 4)
    nib.save(nib.Nifti1Image(labels.astype(np.uint8), AFFINE), directory / "atlas.nii")
    table = pd.DataFrame({"id": ids, "score": score, "twice": 2 * score + 1})
    table["dx"] = pd.qcut(score, 3, ["a", "b", "c"]).astype(str)
    table["noise"], table["ward"] = rng.standard_normal(60).round(3), np.resize(["x", "y"], 60)
    table["wing"] = table["ward"].str.upper()
    table.to_csv(directory / "table.csv", index=False)
    arguments = directory / "images", "--table", directory / "table.csv"
    return (*arguments, "--atlas", directory / "atlas.nii", "--permutations", 199), volumes, table


def load_map(directory, stem):
    return nib.load(directory / f"{stem}.nii.gz").get_fdata()


def load_details(directory):
    return json.loads((directory / "run.json").read_text())["details"]


def test_target_outputs_describe_patch(neurodr, cohort, tmp_path):
    arguments, volumes, table = cohort
    score, output = table["score"].to_numpy(), tmp_path / "tests"
    neurodr("associate", *arguments, "--target", "score", "--no-report", "-o", output)
    neurodr(
        "fit", "ridge", *arguments[:5], "--target", "score", "--no-report", "-o", tmp_path / "fit"
    )
    r = stats.pearsonr(volumes, score[:, None, None, None], axis=0).statistic
    t = load_map(output, "t_score")
    np.testing.assert_allclose(t, r * np.sqrt(58 / (1 - r**2)), atol=1e-3)
    np.testing.assert_allclose(load_map(output, "effect_size_score"), r, atol=1e-4)
    for kind in "fwe", "tfce", "fdr":
        logp = load_map(output, f"logp_{kind}_score")
        assert logp[PATCH].min() > np.median(logp) + 0.5
    [cluster] = pd.read_csv(output / "clusters.csv").itertuples()
    assert (cluster.direction, cluster.side, cluster.p_fwe) == ("negative", "left", 0.005)
    assert (cluster.regions, cluster.volume_mm3) == ("Region 1 (100%)", 27 * cluster.n_voxels)
    in_cluster = load_map(output, "cluster_labels_score") == 1
    assert in_cluster[PATCH].all() and in_cluster.sum() == cluster.n_voxels <= 22
    means = pd.read_csv(output / "cluster_means.csv")
    assert means["id"].tolist() == table["id"].tolist()
    np.testing.assert_allclose(means["mean"], volumes[:, in_cluster].mean(axis=1), rtol=1e-5)
    peak = pd.read_csv(output / "peaks.csv").iloc[0]
    assert (peak["peak_value"], peak["effect_size"]) == pytest.approx((t.min(), r.min()), abs=1e-3)
    expected_r = stats.pearsonr(volumes[:, :4].mean(axis=(1, 2, 3)), score).statistic
    for run in "tests", "fit":
        effects = pd.read_csv(tmp_path / run / "region_effects.csv")
        assert effects["r"][0] == pytest.approx(expected_r, abs=1e-4)
        assert (effects["p_fwe"] < 0.05).tolist() == [True, False]
    assert effects["r2"].tolist() == pytest.approx([expected_r**2, 0], abs=0.1)


def test_formula_outputs_are_corrected_across_tests(neurodr, cohort, tmp_path):
    arguments, volumes, table = cohort
    tests = "--test", "dx", "--test", "noise", "--contrast", "c_vs_b=dx[T.c] - dx[T.b]"
    options = "--formula", "dx + noise", "--site", "ward", "--correction", "max-t"
    neurodr("associate", *arguments, *options, *tests, "-o", tmp_path)
    fit = smf.ols("y ~ dx + noise + ward", table.assign(y=volumes[:, 0, 0, 0])).fit()
    expected = fit.f_test("dx[T.b], dx[T.c]").fvalue
    assert load_map(tmp_path, "f_dx")[0, 0, 0] == pytest.approx(expected, rel=1e-3)
    expected = (fit.params["dx[T.c]"] - fit.params["dx[T.b]"]) / fit.scale**0.5
    assert load_map(tmp_path, "effect_size_c_vs_b")[0, 0, 0] == pytest.approx(expected, rel=1e-3)
    logp, single = (load_map(tmp_path, f"logp_fwe{kind}_dx") for kind in ("", "_single"))
    assert (logp <= single).all() and (logp < single).any()
    np.testing.assert_array_equal(load_map(tmp_path, "cluster_labels_dx") > 0, logp > 1.3)
    clusters = pd.read_csv(tmp_path / "clusters.csv")
    assert set(clusters.query("target == 'dx'")["direction"]) == {"none"}
    assert "noise" not in set(clusters["target"])
    summary = pd.read_csv(tmp_path / "demographics.csv").query("variable == 'noise'")
    expected = [table["noise"].std(), *table.groupby("dx")["noise"].std()]
    np.testing.assert_allclose(
        summary["sd"], [*expected, *table.groupby("ward")["noise"].std()], 1e-4
    )
    report = (tmp_path / "report.html").read_text()
    assert "the 3 tests" in report and "mean in cluster 1 of dx" in report and "table_1" in report


def test_tail_excludes_effects_of_other_sign(neurodr, cohort, tmp_path):
    options = "--target", "score", "--tail", "positive", "--no-report"
    neurodr("associate", *cohort[0], *options, "-o", tmp_path)
    assert not load_map(tmp_path, "logp_tfce_score")[PATCH].any()
    assert pd.read_csv(tmp_path / "peaks.csv").empty


def test_skeleton_joins_oblique_sheet(neurodr, cohort, tmp_path):
    sheet = np.indices(SHAPE).sum(axis=0) == 2
    nib.save(nib.Nifti1Image(sheet.astype(np.uint8), AFFINE), tmp_path / "mask.nii")
    options = *cohort[0], "--target", "score", "--mask", tmp_path / "mask.nii", "--no-report"
    neurodr("associate", *options, "-o", tmp_path / "faces")
    neurodr("associate", *options, "--skeleton", "-o", tmp_path / "skeleton")
    assert pd.read_csv(tmp_path / "faces/clusters.csv")["n_voxels"].tolist() == [1] * 5
    assert pd.read_csv(tmp_path / "skeleton/clusters.csv")["n_voxels"].tolist() == [5]
    assert load_details(tmp_path / "skeleton")["steps"][-1]["parameters"]["extent_power"] == 1


def test_feature_table_with_missing_value_uses_maximum_t(neurodr, cohort, tmp_path):
    arguments, volumes, table = cohort
    features = pd.DataFrame({"lh_cuneus": volumes[:, 0, 0, 0], "rh_cuneus": volumes[:, 7, 0, 0]})
    names = "insula", "lingual", "fusiform", "precuneus", "entorhinal", "precentral"
    features[[f"rh_{name}" for name in names]] = volumes[:, 6, :, 0]
    features.loc[0, "lh_cuneus"] = np.nan
    features.set_axis(table["id"]).to_csv(tmp_path / "regions.csv")
    options = "--features", tmp_path / "regions.csv", *arguments[1:3], *arguments[5:]
    neurodr("associate", *options, "--target", "score", "--no-report", "-o", tmp_path / "run")
    [cluster] = pd.read_csv(tmp_path / "run/clusters.csv").itertuples()
    assert (cluster.peak_name, cluster.side) == ("lh_cuneus", "left")
    r = pd.read_csv(tmp_path / "run/region_effects.csv")["r"][0]
    assert r == pytest.approx(features["lh_cuneus"].corr(table["score"]), abs=0.02)
    assert load_details(tmp_path / "run")["correction"] == "max-t"


def test_resumed_run_equals_uninterrupted_run(neurodr, cohort, tmp_path, monkeypatch):
    options = "--formula", "score", "--test", "score", "--no-report", "--permutations", 250
    command = "associate", *cohort[0][:5], *options, "--jobs"
    neurodr(*command, 2, "-o", tmp_path / "expected")
    starts, run_batch = [], ResamplingBatch.run

    def raise_once(batch, context):
        if context.tfce:
            starts.append(batch.start)
            if starts == [0, 100]:
                raise OSError("stopped")
        return run_batch(batch, context)

    monkeypatch.setattr(ResamplingBatch, "run", raise_once)
    neurodr(*command, 1, "-o", tmp_path / "resumed", status=1)
    neurodr(*command, 1, "-o", tmp_path / "resumed")
    assert starts == [0, 100, 100, 200]
    record = json.loads((tmp_path / "expected/run.json").read_text())
    for name in record["files_by_target"]["score"].values():
        expected = (tmp_path / "expected" / name).read_bytes()
        assert (tmp_path / "resumed" / name).read_bytes() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target score --covariate twice", "'score' cannot be tested"),
        ("--formula wing --test wing --site ward", "'wing' cannot be tested"),
        ("--formula dx --test dx --tail positive", "'dx' is an F test"),
        ("--formula dx --test dx --test dx", "Two tests are named 'dx'"),
        ("--formula dx+weight --test dx", "weight"),
        ("--formula dx+C(id) --test dx", "Remove C(id)"),
        ("--formula dx", "needs --test"),
        ("--test dx", "need a --formula"),
        ("--formula dx --test dx --target score", "cannot be combined"),
        ("--formula absent --test absent", "absent in --formula: there is no such column"),
    ],
)
def test_invalid_options_exit_with_message(neurodr, cohort, tmp_path, options, message):
    result = neurodr("associate", *cohort[0], *options.split(), "-o", tmp_path, status=2)
    assert message in result.stderr


def test_pain_maps_match_t_test_of_subject_slopes(neurodr, reference_data, tmp_path):
    directory = reference_data / "bmrk3_pain"
    images, table = directory / "maps", directory / "participants.tsv"
    options = "--formula", "temperature", "--test", "temperature", "--permutations", 1
    neurodr("associate", images, "--table", table, *options, "--no-report", "-o", tmp_path)
    cohort = load_cohort(images, table=table, target="temperature")
    slopes = [
        np.polyfit(scans["temperature"], cohort.X[scans.index], 1)[0]
        for _, scans in cohort.targets.groupby(cohort.ids)
    ]
    actual = load_map(tmp_path, "t_temperature")[cohort.space.mask]
    np.testing.assert_allclose(actual, stats.ttest_1samp(slopes, 0).statistic, atol=1e-4)
