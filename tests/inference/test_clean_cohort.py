"""The checks for misleading designs neither stop an ordinary study nor cast doubt on it."""

import json
import re

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Three sites and four annual visits. Nobody dies, and five regions show the decline."""
    rng, directory, count = np.random.default_rng(0), tmp_path_factory.mktemp("clean"), 150
    rate, level = rng.standard_normal((2, count))
    subjects = pd.DataFrame({"id": [f"s{index:03d}" for index in range(count)]})
    regions = rng.normal(20, 1, (count, 12)) - np.outer(rate, np.arange(12) < 5)
    features = subjects.assign(visit="bl").join(pd.DataFrame(regions).add_prefix("roi"))
    subjects["site"], subjects["sex"] = rng.choice([*"ABC"], count), rng.choice([*"FM"], count)
    subjects["age"], subjects["died"], subjects["death_date"] = rng.normal(70, 6, count), 0, None
    subjects["DX"] = np.where(rate + rng.standard_normal(count) > 0, "AD", "CN")
    onsets = rng.exponential(3 * np.exp(-rate))
    visits = [
        subjects.assign(
            visit=visit,
            score=50 + 5 * level + rate * (-1 - year) + rng.standard_normal(count),
            stage=np.where(year > onsets, "late", "early"),
        )
        for year, visit in enumerate(["bl", "m12", "m24", "m36"])
    ]
    features.round(3).to_csv(directory / "features.csv", index=False)
    pd.concat(visits).round(3).to_csv(directory / "table.csv", index=False)
    return "--features", directory / "features.csv", "--table", directory / "table.csv"


@pytest.mark.parametrize("outcome", ["--target=DX", "--slope=score", "--conversion=stage=late"])
def test_clean_cohort_raises_no_question(neurodr, inputs, tmp_path, outcome):
    options = "--covariate=age", "--covariate=sex", "--folds=3", "--no-report"
    neurodr("fit", "ridge", *inputs, outcome, *options, "-o", tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    warnings = [note for note in record["notes"] if note not in record["routine_notes"]]
    # The remaining notes state what was auto-detected: the sites, the features and the case class.
    assert [
        x for x in warnings if not re.search("^Adjusted for the sites|roi11|as the case", x)
    ] == []
    row = pd.read_csv(tmp_path / "metrics.csv").iloc[0]
    assert row["n"] == 150 and row["verdict"] == "predicts" and pd.isna(row["verdict_reason"])
