import numpy as np
import pandas as pd
import pytest

from neurodr import CohortOptions, RunOptions, StudyOptions, apply_run, fit_run

TARGETS = ["naming", "fluency", "speed", "switching"]


def write_cohort(directory, seed, factor_correlation):
    """Two pairs of scores each follow a factor, and each factor five regions."""
    rng, count = np.random.default_rng(seed), 240
    covariance = [[1, factor_correlation], [factor_correlation, 1]]
    factors = rng.multivariate_normal([0, 0], covariance, count)
    values = rng.standard_normal((count, 30))
    values[:, :10] += 0.6 * np.repeat(factors, 5, axis=1)
    scores = np.repeat(factors, 2, axis=1) + [0.3, 0.9, 0.4, 0.7] * rng.standard_normal((count, 4))
    scores[:, 2] = np.exp(scores[:, 2] / 2)
    scores[rng.random(scores.shape) < 0.1] = np.nan
    ids = pd.Index([f"s{seed}x{index:03d}" for index in range(count)], name="id")
    directory.mkdir()
    pd.DataFrame(3 + values / 10, ids).add_prefix("region").to_csv(directory / "regions.csv")
    pd.DataFrame(scores, ids, TARGETS).to_csv(directory / "clinical.csv")
    return {"features": directory / "regions.csv", "table": directory / "clinical.csv"}


def read_verdicts(run):
    return pd.read_csv(run / "modes.csv")["verdict"].tolist()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("modes")
    inputs = write_cohort(directory / "cohort", 0, factor_correlation=0.4)
    fit_run("spls", (), directory / "run", CohortOptions(**inputs, target=TARGETS))
    return directory / "run"


def test_dissociation_is_found_and_reported(fitted):
    assert read_verdicts(fitted) == ["holds", "holds", "no evidence"]
    loadings = pd.read_csv(fitted / "target_loadings.csv").query("mode == 2")
    signs = np.sign(loadings["loading_low"]) + np.sign(loadings["loading_high"])
    assert signs.tolist() in ([2, 2, -2, -2], [-2, -2, 2, 2])
    page = (fitted / "report.html").read_text()
    assert "2 of 3 modes hold" in page
    assert "naming and fluency" in page.partition("Mode 2: ")[2].partition("</p>")[0]


@pytest.mark.parametrize(("factor_correlation", "expected"), [(0.4, "holds"), (1, "no evidence")])
def test_apply_tests_frozen_second_mode(fitted, tmp_path, factor_correlation, expected):
    inputs = write_cohort(tmp_path / "cohort", 1, factor_correlation)
    apply_run(fitted, (), tmp_path / "run", CohortOptions(**inputs), run=RunOptions(report=False))
    assert read_verdicts(tmp_path / "run")[:2] == ["holds", expected]


def test_one_factor_gives_one_mode(tmp_path):
    options = CohortOptions(**write_cohort(tmp_path / "cohort", 2, 1), target=TARGETS)
    fit_run("spls", (), tmp_path / "run", options, run=RunOptions(report=False))
    assert read_verdicts(tmp_path / "run") == ["holds", "no evidence", "no evidence"]


@pytest.mark.parametrize("folds", [0, 30], ids=["none", "leave-one-out"])
def test_modes_are_not_tested_without_usable_folds(tmp_path, folds):
    inputs = write_cohort(tmp_path / "cohort", 0, factor_correlation=0.4)
    pd.read_csv(inputs["table"]).dropna()[:30].to_csv(inputs["table"], index=False)
    options = CohortOptions(**inputs, target=TARGETS)
    fit_run(
        "spls", (), tmp_path / "run", options, StudyOptions(folds=folds), RunOptions(report=False)
    )
    assert read_verdicts(tmp_path / "run") == ["not tested"] * 3
    assert pd.read_csv(tmp_path / "run/modes.csv")[["r", "p_value"]].isna().all(axis=None)


def test_apply_reports_untested_modes_if_score_is_absent(fitted, tmp_path):
    inputs = write_cohort(tmp_path / "cohort", 1, factor_correlation=0.4)
    pd.read_csv(inputs["table"]).drop(columns="speed").to_csv(inputs["table"], index=False)
    apply_run(fitted, (), tmp_path / "run", CohortOptions(**inputs))
    assert "The modes were not tested" in (tmp_path / "run/report.html").read_text()
