import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from neurodr import (
    CohortOptions,
    InputError,
    RunOptions,
    StudyOptions,
    apply_run,
    fit_run,
    load_model,
)

REGIONS = [f"region{index}" for index in range(40)]
NO_REPORT = RunOptions(report=False)


def write_cohort(directory, seed, count=400, offset=0.0, scale=1.0, ages=(20, 80)):
    """Thickness falls with the square of age, its SD doubles, and patients lose 4 SD in region0."""
    rng = np.random.default_rng(seed)
    age, is_patient = rng.uniform(*ages, count), np.arange(count) % 4 == 0
    noise = rng.standard_normal((count, len(REGIONS)))
    noise[is_patient, 0] -= 4
    stds = 0.1 * 2 ** ((age[:, None] - 20) / 60)
    values = 3 + offset - 1e-4 * age[:, None] ** 2 + scale * stds * noise
    ids = pd.Index([f"s{seed}x{index:03d}" for index in range(count)], name="id")
    directory.mkdir()
    pd.DataFrame(values, ids, REGIONS).to_csv(directory / "regions.csv")
    table = pd.DataFrame({"age": age, "dx": np.where(is_patient, "AD", "CN")}, ids)
    table.to_csv(directory / "clinical.csv")
    return {"features": directory / "regions.csv", "table": directory / "clinical.csv"}


def fit_normative(inputs, output, run=NO_REPORT, study=None, **options):
    options = CohortOptions(**inputs, covariate="age", reference="dx=CN", **options)
    fit_run("normative", (), output, options, study or StudyOptions(), run)
    return output


def read_z_scores(run, inputs):
    centiles = pd.read_csv(run / "centiles.csv", index_col="id")[REGIONS]
    z_scores = pd.DataFrame(stats.norm.ppf(centiles / 100), centiles.index, REGIONS)
    return z_scores.join(pd.read_csv(inputs["table"], index_col="id"))


def compute_extreme_fraction(rows):
    return np.mean(np.abs(rows[REGIONS].to_numpy()) > 1.96)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("normative") / "cohort", seed=0)


@pytest.fixture(scope="module")
def fitted(inputs, tmp_path_factory):
    return fit_normative(inputs, tmp_path_factory.mktemp("run"), RunOptions())


def test_controls_are_calibrated_at_every_age(fitted, inputs):
    controls = read_z_scores(fitted, inputs).query("dx == 'CN'")
    for _, rows in controls.groupby(pd.qcut(controls["age"], 3)):
        assert 0.04 < compute_extreme_fraction(rows) < 0.06


def test_patients_deviate_in_affected_region_only(fitted, inputs):
    means = read_z_scores(fitted, inputs).query("dx == 'AD'")[REGIONS].mean()
    assert means["region0"] == pytest.approx(-4, abs=0.5)
    assert means[1:].abs().max() < 0.45


def test_report_quotes_reference_fraction(fitted):
    scans = pd.read_csv(fitted / "deviations.csv").query("is_reference")
    fraction = (scans["fraction_below"] + scans["fraction_above"]).mean()
    assert len(scans) == 300
    assert f"{fraction:.1%} of z scores lie beyond" in (fitted / "report.html").read_text()


def test_centile_curves_are_in_input_units(fitted):
    curve = pd.read_csv(fitted / "centile_curves.csv").query("feature == 'region3'")
    np.testing.assert_allclose(curve["centile_50"], 3 - 1e-4 * curve["value"] ** 2, atol=0.08)
    expected_stds = 0.1 * 2 ** ((curve["value"] - 20) / 60)
    np.testing.assert_allclose(
        (curve["centile_84"] - curve["centile_16"]) / 2, expected_stds, rtol=0.2
    )


def test_z_score_without_covariates_matches_prediction_interval(inputs, tmp_path):
    new_inputs = write_cohort(tmp_path / "new", seed=1, count=30)
    fit_run("normative", (), tmp_path / "fit", CohortOptions(**inputs), run=NO_REPORT)
    apply_run(tmp_path / "fit", (), tmp_path / "apply", CohortOptions(**new_inputs), run=NO_REPORT)
    training, new = (pd.read_csv(files["features"])["region5"] for files in (inputs, new_inputs))
    ols = sm.OLS(training, np.ones(len(training))).fit()
    t = (new - ols.params.item()) / ols.get_prediction([1]).se_obs.item()
    actual = read_z_scores(tmp_path / "apply", new_inputs)["region5"]
    np.testing.assert_allclose(actual, stats.norm.ppf(stats.t.cdf(t, ols.df_resid)), atol=1e-3)


def test_controls_harmonise_new_site_of_other_ages(fitted, tmp_path):
    new_inputs = write_cohort(tmp_path / "new", 1, offset=0.4, scale=1.5, ages=(20, 35))
    table = pd.read_csv(new_inputs["table"])
    table["role"] = np.where((table["dx"] == "CN") & (table.index < 40), "control", "other")
    table.to_csv(new_inputs["table"], index=False)
    apply_run(fitted, (), tmp_path / "run", CohortOptions(**new_inputs, reference="role=control"))
    others = read_z_scores(tmp_path / "run", new_inputs).query("role == 'other' and dx == 'CN'")
    assert 0.03 < compute_extreme_fraction(others) < 0.07


def test_missing_values_get_no_z_score_and_do_not_narrow_the_rest(fitted, inputs, tmp_path):
    regions = pd.read_csv(inputs["features"])
    regions.loc[regions.index % 6 == 1, "region7"] = np.nan
    regions.to_csv(tmp_path / "regions.csv", index=False)
    run = fit_normative(inputs | {"features": tmp_path / "regions.csv"}, tmp_path / "run")
    z_scores = read_z_scores(run, inputs)["region7"]
    assert z_scores.isna().tolist() == regions["region7"].isna().tolist()
    complete = read_z_scores(fitted, inputs)["region7"][z_scores.notna()]
    assert z_scores.std() == pytest.approx(complete.std(), abs=0.05)


def test_training_scans_are_flagged_in_apply(fitted, inputs, tmp_path):
    apply_run(fitted, (), tmp_path, CohortOptions(**inputs), run=NO_REPORT)
    assert (pd.read_csv(tmp_path / "deviations.csv")["group"] == "in training").sum() == 300
    assert "own reference: 300 scans" in str(
        json.loads((tmp_path / "run.json").read_text())["notes"]
    )


def test_fit_without_folds_raises_input_error(inputs, tmp_path):
    with pytest.raises(InputError, match="--folds must be from 2"):
        fit_normative(inputs, tmp_path, study=StudyOptions(folds=0))


def edit_table(inputs, **columns):
    pd.read_csv(inputs["table"]).assign(**columns).to_csv(inputs["table"], index=False)


def test_site_without_controls_raises_input_error(tmp_path):
    inputs = write_cohort(tmp_path / "cohort", seed=0, count=80)
    edit_table(inputs, site=lambda table: np.where(table["dx"] == "AD", "ward", "campus"))
    with pytest.raises(InputError, match=r"10 reference subjects at each site.* is ward\."):
        fit_normative(inputs, tmp_path / "run", site="site")


def test_controls_are_calibrated_at_small_sites(tmp_path):
    inputs, sites = write_cohort(tmp_path / "cohort", seed=0), np.arange(400) // 16
    edit_table(inputs, site=sites)
    regions = pd.read_csv(inputs["features"], index_col="id")
    offsets = np.random.default_rng(1).normal(0, 0.15, (25, len(REGIONS)))
    (regions + offsets[sites]).to_csv(inputs["features"])
    run = fit_normative(inputs, tmp_path / "run", site="site")
    assert 0.04 < compute_extreme_fraction(read_z_scores(run, inputs).query("dx == 'CN'")) < 0.065


def test_duplicated_visits_do_not_change_predictive_distribution(tmp_path):
    inputs = write_cohort(tmp_path / "cohort", seed=0, count=25)
    fit_run("normative", (), tmp_path / "single", CohortOptions(**inputs), run=NO_REPORT)
    for path in inputs.values():
        visits = pd.concat([pd.read_csv(path).assign(visit=visit) for visit in ("v1", "v2", "v3")])
        visits.to_csv(path, index=False)
    regions = pd.read_csv(inputs["features"])
    regions[REGIONS] += np.random.default_rng(0).normal(0, 1e-5, regions[REGIONS].shape)
    regions.to_csv(inputs["features"], index=False)
    fit_run("normative", (), tmp_path / "repeated", CohortOptions(**inputs), run=NO_REPORT)
    expected, actual = (load_model(tmp_path / name).model for name in ("single", "repeated"))
    assert actual.degrees_of_freedom == expected.degrees_of_freedom == 24
    np.testing.assert_allclose(
        *(model.compute_stds(np.ones((1, 1)), model.log_variances) for model in (actual, expected)),
        rtol=1e-3,
    )


def test_eigenimage_z_scores_have_unit_variance_in_new_subjects(tmp_path):
    inputs = write_cohort(tmp_path / "cohort", seed=0, count=300)
    edit_table(inputs, dx=np.where(np.arange(300) < 80, "CN", "new"))
    regions = pd.read_csv(inputs["features"], index_col="id")
    values = np.random.default_rng(0).normal(3, 0.1, (300, 200))
    pd.DataFrame(values, regions.index).add_prefix("region").to_csv(inputs["features"])
    centiles = pd.read_csv(fit_normative(inputs, tmp_path / "run") / "centiles.csv")
    z_scores = stats.norm.ppf(centiles.filter(regex=r"^c\d+$") / 100)
    assert z_scores[:80].std() == pytest.approx(1, abs=0.1)
    assert z_scores[80:].std() == pytest.approx(1, abs=0.1)


def test_fit_warns_of_patients_outside_reference_range(tmp_path):
    inputs = write_cohort(tmp_path / "cohort", seed=0, count=80)
    edit_table(inputs, age=lambda table: table["age"].where(table["dx"] == "CN", 90))
    record = json.loads((fit_normative(inputs, tmp_path / "run") / "run.json").read_text())
    assert "in 20 scans. Their z scores are extrapolations" in str(record["notes"])


def test_too_many_covariates_raise_input_error(tmp_path):
    inputs = write_cohort(tmp_path / "cohort", seed=0, count=20)
    columns = dict(zip("abcdefgh", np.random.default_rng(0).normal(size=(8, 20)), strict=True))
    edit_table(inputs, **columns)
    with pytest.raises(InputError, match="more than one for every two"):
        fit_run("normative", (), tmp_path / "run", CohortOptions(**inputs, covariate=list(columns)))


def test_region_named_like_eigenimage_keeps_its_column(tmp_path):
    inputs = write_cohort(tmp_path / "cohort", seed=0, count=80)
    regions = pd.read_csv(inputs["features"]).rename(columns={"region0": "c1"})
    regions.to_csv(inputs["features"], index=False)
    centiles = pd.read_csv(fit_normative(inputs, tmp_path / "run", columns="*") / "centiles.csv")
    assert centiles["c1"][::4].median() < 1
    assert "c1 (eigenimage)" in centiles


def test_class_named_reference_does_not_join_reference(tmp_path):
    inputs = write_cohort(tmp_path / "cohort", seed=0, count=80)
    edit_table(inputs, dx=lambda table: table["dx"].replace("AD", "reference"))
    scans = pd.read_csv(fit_normative(inputs, tmp_path / "run") / "deviations.csv")
    assert scans["group"].value_counts().to_dict() == {"reference": 60, "other": 20}
