"""From tables to results, and from a frozen model to a second cohort."""

import numpy as np
import pandas as pd
import pytest

from neurodr import InputError, load_cohort, load_model
from neurodr.spaces.csv_files import read_table


def write_cohort(directory, seed, shift=0.0, n=150):
    """Five regions show the rate of decline and five show age. Patients' brains are 6 years on."""
    rng, rows = np.random.default_rng(seed), []
    for person in range(n):
        pace, age, level = rng.standard_normal(), rng.normal(70, 8), rng.normal(50, 5)
        patient, onset = person % 3 == 0, rng.exponential(3 * np.exp(-pace))
        regions = rng.normal(20, 1, 16)
        regions[:5] -= pace
        regions[5:10] -= (age - 70 + 6 * patient + shift) / 4
        for year in range(rng.integers(2, 6)):
            score = level - (2 + pace) * year + rng.normal()
            now = regions - 0.3 * pace * year * (np.arange(16) < 5) + rng.normal(0, 0.1, 16)
            clinical = {"id": f"s{seed}{person:03d}", "visit": f"m{12 * year:02d}", "age": age}
            clinical |= {"y": score, "stage": "late" if year > onset else "early", "pace": pace}
            clinical["kind"] = "patient" if patient else "control"
            rows.append(clinical | {f"roi{index}": value for index, value in enumerate(now)})
    pd.DataFrame(rows).round(3).to_csv(directory / f"{seed}.csv", index=False)
    return "--features", directory / f"{seed}.csv"


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohorts")
    return (*write_cohort(directory, 1), "--columns", "roi*"), write_cohort(directory, 2, shift=10)


@pytest.fixture
def run(neurodr, tmp_path):
    def run_command(name, *arguments):
        neurodr(*arguments, "-o", tmp_path / name, "--no-report", "--jobs", 1)
        return {path.stem: read_table(path) for path in (tmp_path / name).glob("*.csv")}

    return run_command


def test_decline_and_conversion_are_found_and_replicate(run, cohorts, tmp_path):
    outcomes = "--slope", "y", "--later", "y=m24", "--conversion", "stage=late"
    fitted = run("fit", "fit", "pca", *cohorts[0], *outcomes, "--permutations", 4)
    applied = run("apply", "apply", tmp_path / "fit", *cohorts[1], "--visit", "bl")
    for result, source in zip((fitted, applied), cohorts, strict=True):
        method_rows = result["metrics"].query("model == 'pca'").set_index("target")
        assert (method_rows["p_value"] < 0.01).all()
        assert method_rows.loc["stage_to_late", ["r2", "mae", "r"]].isna().all()
        predictions = result["predictions"].set_index("id")
        pace = pd.read_csv(source[1]).groupby("id")["pace"].first()
        assert predictions.query("target == 'y_slope'")["predicted"].corr(-pace) > 0.8
        ratios = result["regression"].query("term == 'images'").dropna(subset="hazard_ratio")
        assert ratios["hazard_ratio_low"].item() < np.exp(0.9) < ratios["hazard_ratio_high"].item()
        ends = result["kaplan_meier"].query("time == 2").set_index("third")["survival"]
        assert ends["low"] > ends["middle"] > ends["high"]
    risks = predictions.query("target == 'stage_to_late'")
    events = risks.query("event == 1")
    is_comparable = risks["last_event_free"].to_numpy() >= events[["observed"]].to_numpy()
    is_concordant = events[["predicted"]].to_numpy() > risks["predicted"].to_numpy()
    expected = is_concordant[is_comparable].mean()
    assert method_rows.loc["stage_to_late", "c_index"] == pytest.approx(expected)
    first = pd.read_csv(cohorts[1][1]).query("visit == 'm00'").drop(columns=["stage", "visit"])
    first.head(3).to_csv(tmp_path / "clinic.csv", index=False)
    alone = run("alone", "apply", tmp_path / "fit", "--features", tmp_path / "clinic.csv")
    together = applied["predictions"].groupby("target").head(3)
    np.testing.assert_allclose(alone["predictions"]["predicted"], together["predicted"], atol=1e-4)


def test_apply_requires_competing_option_of_fit(run, neurodr, cohorts, tmp_path):
    competing = "--competing", "kind=patient"
    run("fit", "fit", "ridge", *cohorts[0], "--conversion", "stage=late", *competing, "--folds", 0)
    arguments = "apply", tmp_path / "fit", *cohorts[1], "--visit", "bl"
    result = neurodr(*arguments, "-o", tmp_path / "unnamed", status=2)
    assert "fitted with --competing kind=patient" in result.output
    assert run("apply", *arguments, *competing)["metrics"]["n_competing_events"][0] > 5


def test_apply_raises_input_error_for_baseline_in_other_units(run, neurodr, cohorts, tmp_path):
    run("fit", "fit", "pca", *cohorts[0], "--later", "y=m24", "--folds", 0)
    table = pd.read_csv(cohorts[1][1]).eval("y = 100 * y")
    table.to_csv(tmp_path / "other.csv", index=False)
    inputs = tmp_path / "fit", "--features", tmp_path / "other.csv", "-o", tmp_path / "other"
    assert "'y' seems to be in other units" in neurodr("apply", *inputs, status=2).output


def test_atrophy_is_associated_with_decline_and_freezes(run, cohorts, tmp_path):
    options = *cohorts[0], "--scan-change", "--slope", "y"
    effects = run("tests", "associate", *options, "--permutations", 99)["region_effects"]
    assert set(effects.query("p_fwe < 0.05")["name"]) == {f"roi{index}" for index in range(5)}
    run("fit", "fit", "ridge", *options)
    method_rows = run("apply", "apply", tmp_path / "fit", *cohorts[1])["metrics"].iloc[0]
    assert (method_rows["n"], method_rows["verdict"]) == (150, "predicts") and method_rows[
        "r2"
    ] > 0.6
    model = load_model(tmp_path / "fit")
    single = load_cohort((), features=cohorts[1][1], space=model.space, slope="y")
    with pytest.raises(InputError, match="scan_change=True"):
        model.predict(single)


def test_gap_is_learnt_from_reference_only(run, cohorts, tmp_path):
    options = *cohorts[0], "--target", "age", "--visit", "bl"
    fitted = run("fit", "fit", "ridge", *options, "--reference", "kind=control")
    only = run("only", "fit", "ridge", *options, "--where", "kind=control")["predictions"]
    controls = fitted["predictions"].query("in_reference")
    np.testing.assert_allclose(controls[["predicted", "fold"]], only[["predicted", "fold"]])
    assert abs(controls["gap_corrected"].corr(controls["observed"])) < 1e-6
    reference = "--reference", "kind=control", "--visit", "bl"
    applied = run("apply", "apply", tmp_path / "fit", *cohorts[1], *reference)
    for result in fitted, applied:
        gaps = result["gaps"].set_index("group")
        assert gaps.loc["reference", "gap_corrected"] == pytest.approx(0, abs=1e-6)
        assert gaps.loc["patient", "difference"] == pytest.approx(6, abs=1)
    assert applied["metrics"]["n"].tolist() == [50, 50]


def test_gap_is_not_compared_without_shared_site(run, cohorts, tmp_path):
    table = pd.read_csv(cohorts[1][1]).query("visit == 'm00'").reset_index(drop=True)
    table["kind"] = np.resize(["control", "control", "near", "far", "farther"], len(table))
    table["site"] = np.where(table["kind"].str.startswith("far"), "clinic", "university")
    table.to_csv(tmp_path / "sites.csv", index=False)
    options = "--features", tmp_path / "sites.csv", "--columns", "roi*", "--target", "age"
    gaps = run("fit", "fit", "ridge", *options, "--reference", "kind=control")["gaps"]
    assert gaps.dropna(subset="difference")["group"].tolist() == ["near"]


def test_check_reports_category_missing_from_reference(neurodr, cohorts):
    options = "--target", "age", "--reference", "pace<0", "--visit", "m12", "--covariate", "stage"
    table = pd.read_csv(cohorts[0][1])
    table["stage"] = np.select([table["pace"] > 0, table["age"] > 70], ["late", "mid"], "early")
    table.to_csv(path := cohorts[0][1].with_name("stages.csv"), index=False)
    result = neurodr("check", "--features", path, *cohorts[0][2:], *options, status=2)
    assert "No one in the reference has stage = late" in " ".join(result.output.split())


def test_each_measure_is_judged_on_each_outcome(run, cohorts, tmp_path):
    table = pd.read_csv(cohorts[1][1]).set_index(["id", "visit"])
    table.filter(regex="roi[0-4]$").to_csv(tmp_path / "pace.csv")
    table.filter(regex="roi1.$").to_csv(tmp_path / "noise.csv")
    table[["y", "stage"]].to_csv(tmp_path / "clinical.csv")
    measures = [f"--measure={name}={tmp_path / name}.csv" for name in ("pace", "noise")]
    outcomes = "--table", tmp_path / "clinical.csv", "--slope", "y", "--conversion", "stage=late"
    metrics = run("fit", "fit", "ridge", *measures, *outcomes, "--folds", 3)["metrics"]
    pace, noise = (metrics[metrics["model"] == f"{name} alone"] for name in ("pace", "noise"))
    assert pace["verdict"].tolist() == ["predicts"] * 2 and "predicts" not in set(noise["verdict"])
    assert pace["c_index_unique"].max() > 0.1 > noise["c_index_unique"].max()


def test_slopes_of_real_tracts_match_polyfit(run, reference_data):
    directory = reference_data / "ms_tracts"
    tables = "--features", directory / "cca.csv", "--table", directory / "clinical.csv"
    observed = run("fit", "fit", "ridge", *tables, "--slope", "pasat", "--folds", 0)["observed"]
    visits = pd.read_csv(directory / "clinical.csv").query("case == 1").groupby("ID")
    expected = [
        np.polyfit(method_rows["days"] / 365.25, method_rows["pasat"], 1)[0]
        for _, method_rows in visits
    ]
    np.testing.assert_allclose(observed["pasat_slope"], expected, atol=1e-5)


def test_verdict_does_not_claim_prognosis_from_level_with_two_visits(run, tmp_path):
    rng = np.random.default_rng(0)
    level = rng.normal(size=400)
    scores = np.outer(level, [1, 1.4]) + rng.normal(size=(400, 2)) * [0.4, 0.5]
    table = pd.DataFrame(rng.normal(20, 1, (400, 8)) + level[:, None]).add_prefix("roi")
    visits = [table.assign(visit=x, y=y) for x, y in zip(("bl", "m12"), scores.T, strict=True)]
    pd.concat(visits).rename("s{:03d}".format).to_csv(tmp_path / "two.csv", index_label="id")
    options = "--features", tmp_path / "two.csv", "--columns", "roi*", "--later", "y=m12"
    row = run("fit", "fit", "ridge", *options)["metrics"].iloc[0]
    assert row["verdict"] == "no evidence" and "cannot separate" in row["verdict_reason"]
    second = pd.read_csv(tmp_path / "two.csv", index_col="id").rename("new_{}".format)
    second[table.columns] = np.tile(rng.normal(20, 1, (400, 8)) + level[:, None], (2, 1))
    second.to_csv(tmp_path / "new.csv")
    applied = run("apply", "apply", tmp_path / "fit", "--features", tmp_path / "new.csv")
    assert applied["metrics"]["verdict_reason"][0] == row["verdict_reason"]


def test_conversion_is_fitted_with_one_follow_up_visit(run, cohorts, tmp_path):
    table = pd.read_csv(cohorts[0][1]).query("visit <= 'm12'")
    table.to_csv(tmp_path / "year.csv", index=False)
    options = "--features", tmp_path / "year.csv", *cohorts[0][2:], "--conversion", "stage=late"
    result = run("fit", "fit", "ridge", *options)
    assert result["metrics"]["verdict"][0] == "predicts"
    assert result["kaplan_meier"]["events"].sum() == np.sum(table["stage"] == "late")
