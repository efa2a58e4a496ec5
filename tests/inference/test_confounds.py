"""Ordinary cohorts that invite a wrong headline, from their files to the verdict."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics import recall_score, roc_auc_score

from neurodr import (
    ApplyOptions,
    CohortOptions,
    InputError,
    RunOptions,
    StudyOptions,
    apply_run,
    check_cohort,
    fit_run,
)
from neurodr.methods.registry import METHODS

SHAPE = (8, 8, 8)
PATCH = np.pad(np.ones((4, 4, 4)), (0, 4))
QUIET = RunOptions(jobs=1, report=False)


class CohortWriter:
    """Write cohorts and run one method on them. Each run returns its first row of metrics."""

    def __init__(self, directory, method):
        self.directory, self.method, self.rng = directory, method, np.random.default_rng(0)
        self._save_volume(1 + np.tensordot([1, 2, 4], np.indices(SHAPE) // 4, 1), "atlas.nii")

    def draw_noise(self, n):
        images = gaussian_filter(self.rng.normal(size=(n, *SHAPE)), (0, 0.6, 0.6, 0.6), mode="wrap")
        return images / images.std()

    def draw_scans(self, signal):
        return self.draw_noise(len(signal)) + np.multiply.outer(signal, PATCH)

    def write_cohort(self, name, scans, ids=None, **columns):
        ids = ids or [f"{name}{number:04d}" for number in range(len(scans))]
        (self.directory / name).mkdir()
        for item, scan in zip(ids, scans, strict=True):
            self._save_volume(2.5 + 0.1 * scan, f"{name}/{item}.nii")
        pd.DataFrame({"scan_id": ids, **columns}).to_csv(
            self.directory / f"{name}.csv", index=False
        )

    def fit_cohort(self, name, study=None, **options):
        table, atlas = [self.directory / f"{name}.csv"], self.directory / "atlas.nii"
        cohort = CohortOptions(table, ["y"], atlas=atlas, **options)
        paths = self.directory / name, self.directory / f"fit-{name}"
        fit_run(self.method, *paths, cohort, StudyOptions(**study or {}), QUIET)
        return self.read_table(f"fit-{name}/metrics").iloc[0]

    def apply_model(self, fitted, name, **options):
        paths = (self.directory / item for item in (f"fit-{fitted}", name, f"apply-{name}"))
        cohort = CohortOptions([self.directory / f"{name}.csv"])
        apply_run(*paths, cohort, ApplyOptions(**options), QUIET)
        return self.read_table(f"apply-{name}/metrics").iloc[0]

    def read_table(self, name):
        return pd.read_csv(self.directory / f"{name}.csv")

    def _save_volume(self, volume, name):
        image = nib.Nifti1Image(volume.astype(np.float32), np.diag([4.0, 4, 4, 1]))
        nib.save(image, self.directory / name)


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name != "ridge")) for name in METHODS]
)
def writer(request, tmp_path):
    return CohortWriter(tmp_path, request.param)


def assert_no_finding(row):
    assert row["p_value"] > 0.005 and row["r2_added"] < 0.05


@pytest.mark.parametrize("known_by", ["family", "likeness"])
def test_fit_keeps_twins_and_repeated_scans_in_one_fold(writer, known_by):
    pair = np.arange(120) // 2
    scans = writer.draw_noise(60)[pair] + 0.5 * writer.draw_noise(120)
    y = writer.rng.normal(size=60)[pair] + 0.5 * writer.rng.normal(size=120)
    writer.write_cohort(
        "a", scans, y=y, **({"Family_ID": pair + 500} if known_by == "family" else {})
    )
    assert_no_finding(writer.fit_cohort("a"))
    assert (writer.read_table("fit-a/predictions").groupby(pair)["fold"].nunique() == 1).all()


def test_apply_excludes_training_subjects_but_not_id_collisions(writer):
    z, ids = writer.rng.normal(size=60), [f"sub-{number:03d}" for number in range(60)]
    writer.write_cohort("a", scans := writer.draw_scans(z), ids, y=z)
    writer.write_cohort("later", scans + 0.3 * writer.draw_noise(60), y=z)
    writer.write_cohort("strangers", writer.draw_scans(z), ids, y=z)
    writer.fit_cohort("a")
    assert writer.apply_model("a", "later")[["n", "verdict"]].tolist() == [0, "not tested"]
    assert writer.apply_model("a", "strangers")[["n", "verdict"]].tolist() == [60, "predicts"]


@pytest.mark.parametrize("options", [{}, {"covariate": ["SITE"]}, {"site": "SITE"}])
def test_scanners_alone_predict_nothing(writer, options):
    site = np.arange(120) % 6
    y = np.array([0, 2, -2, -1.5, 2, -0.5])[site] + writer.rng.normal(size=120)
    writer.write_cohort(
        "a", writer.draw_noise(120) + 0.7 * writer.draw_noise(6)[site], y=y, SITE=site + 1
    )
    assert_no_finding(writer.fit_cohort("a", **options))


def test_many_small_sites_keep_their_power_and_the_model_needs_none(writer):
    z, new = writer.rng.normal(size=(2, 150))
    y = z + 0.6 * writer.rng.normal(size=150)
    writer.write_cohort(
        "a", writer.draw_scans(z), y=y, SITE=np.arange(150) % 50, TESLA=np.arange(150) % 2
    )
    writer.write_cohort("b", writer.draw_scans(new), y=new, TESLA=np.arange(150) % 2)
    row = writer.fit_cohort("a", covariate=["TESLA"])
    assert row["verdict"] == "predicts" and row["p_value"] < 1e-5 and row["r2_within_sites"] > 0.4
    assert writer.read_table("fit-a/sites")["n"].tolist() == [3] * 50
    assert writer.apply_model("a", "b")["verdict"] == "predicts"


@pytest.mark.parametrize("classes", [["AD", "CN"], [21.5, 24.0, 28.5]])
def test_outcome_is_not_tested_if_constant_within_sites(writer, classes):
    site = np.arange(60) % len(classes)
    writer.write_cohort("a", writer.draw_scans(2.0 * site), y=np.array(classes)[site], SITE=site)
    row = writer.fit_cohort("a")
    assert row["verdict"] == "not tested" and "within no site" in row["verdict_reason"]
    assert writer.read_table("fit-a/regression")["p_value"].isna().all()


def test_curved_age_effect_is_no_finding_with_spline(writer):
    age = writer.rng.uniform(20, 90, 160)
    decline = np.maximum(age - 55, 0) ** 2 / 35**2
    for name in "a", "b":
        writer.write_cohort(
            name, writer.draw_scans(-4 * decline), y=writer.rng.normal(-6 * decline), AGE=age
        )
    assert_no_finding(writer.fit_cohort("a", covariate=["AGE"]))
    assert (
        writer.fit_cohort("b", {"transform": ["AGE=linear"]}, covariate=["AGE"])["p_value"] < 0.005
    )


def test_sites_that_differ_in_prevalence_do_not_lower_the_auc(writer):
    site = np.arange(160) % 4
    is_case = writer.rng.random(160) < np.array([0.2, 0.8, 0.25, 0.75])[site]
    writer.write_cohort(
        "a",
        writer.draw_scans(0.8 * is_case),
        y=np.where(is_case, "Demented", "Nondemented"),
        SITE=site,
    )
    row, table = writer.fit_cohort("a", {"folds": "site"}), writer.read_table("fit-a/predictions")
    assert table["observed"].tolist() == is_case.tolist()
    by_site = [roc_auc_score(t["observed"], t["predicted"]) for _, t in table.groupby(site)]
    assert writer.read_table("fit-a/sites")["auc"].tolist() == pytest.approx(by_site)
    assert min(by_site) <= row["auc"] <= max(by_site)
    called = table["predicted"] > [is_case[site != item].mean() for item in site]
    control_fractions = (~is_case).reshape(-1, 4).mean(axis=0)[site]  # Mantel-Haenszel weights
    expected = recall_score(is_case, called, sample_weight=control_fractions)
    assert row["sensitivity"] == pytest.approx(expected)


def test_apply_tests_diagnosis_only_with_enough_cases(writer):
    is_case = np.arange(60) % 2
    labels = np.where(is_case, "AD", "CN")
    writer.write_cohort("a", writer.draw_scans(1.5 * is_case), y=labels)
    writer.write_cohort("b", writer.draw_scans(1.5 * is_case), y=labels)
    writer.write_cohort("few", writer.draw_noise(60), y=["AD"] * 4 + ["CN"] * 56)
    writer.fit_cohort("a")
    row = writer.apply_model("a", "b")
    assert row["verdict"] == "predicts" and row["threshold"] == 0.5 < row["balanced_accuracy_low"]
    row = writer.apply_model("a", "few")
    assert row["verdict"] == "not tested" and "4 cases and 56 others" in row["verdict_reason"]


def test_apply_keeps_sign_and_gives_order_only_for_shifted_score(writer):
    for name, shift in ("a", 0), ("b", 6):
        z = writer.rng.normal(size=80)
        writer.write_cohort(
            name, writer.draw_scans(2 * z), y=shift + z + 0.5 * writer.rng.normal(size=80)
        )
    writer.fit_cohort("a")
    assert writer.apply_model("a", "b")["verdict"] == "order only"
    before, after = (
        writer.read_table(f"{run}/regression").set_index("term") for run in ("fit-a", "apply-b")
    )
    for term in writer.read_table("fit-a/components").dropna(subset="target")["component"]:
        assert after["p_value"][term] < 1e-6
        assert after["estimate"][term] * before["estimate"][term] >= 0


def test_apply_raises_input_error_for_other_codes_or_units(writer):
    z, male, icv = writer.rng.normal(size=60), np.arange(60) % 2, writer.rng.normal(1500, 150, 60)
    writer.write_cohort("a", writer.draw_scans(z), y=z + 2 * male, SEX=male + 1, ICV=icv)
    writer.write_cohort("b", writer.draw_scans(z), y=z + 2 * male, SEX=1 - male, ICV=icv)
    writer.write_cohort("c", writer.draw_scans(z), y=z + 2 * male, SEX=male + 1, ICV=1000 * icv)
    writer.fit_cohort("a", covariate=["SEX", "ICV"])
    with pytest.raises(InputError, match="'SEX' has the values"):
        writer.apply_model("a", "b")
    with pytest.raises(InputError, match="'ICV' seems to be in other units"):
        writer.apply_model("a", "c")
    assert writer.apply_model("a", "b", recode=["SEX:0=2"])["r2"] > 0.7


def test_check_reports_same_errors_as_fit(tmp_path):
    writer, site = CohortWriter(tmp_path, "ridge"), np.arange(40) % 4
    writer.write_cohort(
        "a", writer.draw_noise(40), y=writer.rng.normal(size=40), SITE=site, TESLA=site % 2
    )
    options = {"table": tmp_path / "a.csv", "target": "y", "covariate": "TESLA"}
    assert not check_cohort(tmp_path / "a", **options).problems
    assert not check_cohort(tmp_path / "a", **options, site="SITE", combat=False).problems
    [problem] = check_cohort(tmp_path / "a", **options, site="SITE").problems
    with pytest.raises(InputError) as refusal:
        writer.fit_cohort("a", covariate=["TESLA"], site="SITE")
    assert str(refusal.value) == problem


def test_scanner_offset_does_not_raise_headline_auc(writer):
    site = np.arange(160) % 2
    is_case = writer.rng.random(160) < 0.25 + 0.5 * site
    scans, columns = writer.draw_scans(0.3 * is_case), {"y": is_case * 1, "SITE": site}
    writer.write_cohort("a", scans, **columns)
    writer.write_cohort("b", scans + np.multiply.outer(site, PATCH), **columns)
    plain, offset = writer.fit_cohort("a"), writer.fit_cohort("b")
    assert offset["auc_pooled"] > plain["auc_pooled"] + 0.04
    assert offset["auc"] == offset["auc_within_sites"] == pytest.approx(plain["auc"], abs=0.05)
    # The offset shifts each fold's predictions differently, which only adds noise between folds.
    tables = (writer.read_table(f"fit-{name}/predictions") for name in "ab")
    ranks = [table.groupby(["fold", site])["predicted"].rank() for table in tables]
    assert np.corrcoef(ranks)[0, 1] > 0.99 or writer.method != "ridge"
