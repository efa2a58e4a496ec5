import numpy as np
import pandas as pd
import pytest

from neurodr import CohortOptions, RunOptions, fit_run, load_model


def fit_with_value(directory, value):
    """Fit ridge to a table whose first cell, in the region that predicts the score, is `value`."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((80, 10))
    ids = pd.Index([f"s{index:02d}" for index in range(80)], name="id")
    regions = pd.DataFrame(2.5 + 0.1 * noise, ids).add_prefix("region")
    regions.iloc[0, 0] = value
    directory.mkdir()
    regions.to_csv(directory / "regions.csv")
    pd.Series(noise[:, 0] + 0.6 * rng.standard_normal(80), ids, name="y").to_csv(
        directory / "y.csv"
    )
    options = CohortOptions(
        features=directory / "regions.csv", table=directory / "y.csv", target="y"
    )
    fit_run("ridge", (), directory / "run", options, run=RunOptions(report=False))
    return directory / "run"


def test_one_extreme_value_does_not_decide_accuracy(tmp_path):
    runs = fit_with_value(tmp_path / "clean", 2.5), fit_with_value(tmp_path / "extreme", 4.9)
    clean, extreme = (pd.read_csv(run / "metrics.csv").iloc[0] for run in runs)
    assert extreme["verdict"] == clean["verdict"] == "predicts"
    assert extreme["r"] > clean["r"] - 0.25


def test_stored_model_is_linear_near_training_values_and_bounded_beyond(tmp_path):
    model = load_model(fit_with_value(tmp_path / "clean", 2.5))
    scans = np.full((5, 10), 2.5)
    scans[:, 0] = 2.2, 2.5, 2.8, 4, 5
    low, middle, high, far, farther = model.predict(scans)["y"]
    assert high - middle == pytest.approx(middle - low, rel=1e-3)
    assert high < far == farther
