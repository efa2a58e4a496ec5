from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neurodr.cohort.load import load_cohort
from neurodr.simulate.adni import simulate_adni, simulate_nacc

ADNI_SCORES = ["MMSE", "BNTTOTAL", "TRAASCOR", "TRABSCOR"]


@pytest.fixture(scope="module")
def first():
    return simulate_adni(150, seed=1, voxel_size=12)


@pytest.fixture(scope="module")
def second():
    return simulate_nacc(150, seed=2, voxel_size=12)


@pytest.mark.parametrize(("name", "site"), [("first", "SITE"), ("second", "NACCADC")])
def test_written_files_load_as_truth_table(request, tmp_path, name, site):
    request.getfixturevalue(name).write(tmp_path)
    truth = pd.read_csv(tmp_path / "truth.csv", index_col="id")
    tables = sorted((tmp_path / "tables").iterdir())
    screening = ["MMSCORE"] * (name == "first")
    cohort = load_cohort(tmp_path, table=tables, target=[*truth.columns, *screening], site=site)
    images = cohort.inclusion.query("used and image != ''")["image"]
    expected = truth.loc[[Path(image).name.removesuffix(".nii.gz") for image in images]]
    assert len(expected) == 150 and expected.isna().any(axis=None)
    np.testing.assert_array_equal(cohort.targets[truth.columns], expected)
    for column in screening:
        np.testing.assert_array_equal(cohort.targets[column], expected["MMSE"])
    assert len(set(cohort.people)) < 120 and len(set(cohort.sites)) >= 4
    n_rows = sum(len(pd.read_csv(table)) for table in tables)
    assert len(cohort.inclusion[["table", "row"]].dropna().drop_duplicates()) == n_rows


def test_cohorts_share_anatomy_across_seeds(first, second):
    np.testing.assert_array_equal(first.truth, second.truth)
    np.testing.assert_array_equal(first.atlas.labels, second.atlas.labels)
    np.testing.assert_array_equal(first.space.affine, second.space.affine)


def test_nacc_cohort_is_more_impaired(first, second):
    assert second.table["NACCMMSE"].mean() < first.table["MMSE"].mean() - 1
    assert second.X[:, second.truth[0] > 0].mean() < first.X[:, first.truth[0] > 0].mean()


def test_true_decline_matches_tables_and_scans(first):
    visits = first.tables["ADNIMERGE"].groupby("PTID")
    at_entry = first.prognosis["id"].str.contains("_bl_").to_numpy()
    truth = first.prognosis[at_entry].set_index(
        first.prognosis["id"][at_entry].str.split("_bl").str[0]
    )
    converted = visits["DX"].last()[truth.index] == "Dementia"
    assert converted.equals(truth["years_to_dementia"] <= truth["years_followed"])
    assert 0.2 < converted.mean() < 0.8 and truth["years_followed"].nunique() > 30
    inside = first.truth[-1] > 0
    contrast = first.X[at_entry][:, inside].mean(axis=1) - first.X[at_entry].mean(axis=1)
    assert np.corrcoef(contrast, truth["rate"])[0, 1] < -0.4
    assert truth["rate"].corr(truth["mmse_slope"]) < -0.5


def test_scores_have_a_ceiling_or_a_tail(first):
    assert (first.table["MMSE"] == 30).mean() > 0.1
    assert first.table["TRABSCOR"].skew() > 0.5 and first.table["TRABSCOR"].max() <= 300


@pytest.mark.parametrize(("volume", "sign"), [(0, 1), (1, 1), (2, -1), (3, -1)])
def test_each_score_follows_its_regions(first, volume, sign):
    inside = first.truth[volume] > 0
    contrast = pd.Series(first.X[:, inside].mean(axis=1) - first.X[:, ~inside].mean(axis=1))
    assert sign * contrast.corr(first.table[ADNI_SCORES[volume]]) > 0.4
