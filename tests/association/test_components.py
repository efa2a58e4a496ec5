import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from neurodr.report.steps.base import render_step


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Three blocks of features. The outcome depends on one, and sex confounds another."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("components")
    sex, factors = rng.integers(2, size=120), rng.standard_normal((120, 3))
    factors[:, 1] += 2 * sex
    blocks = "cuneus", "insula", "precentral"
    names = [f"{hemisphere}_{block}" for block in blocks for hemisphere in ("lh", "rh")]
    names += ["lh_fusiform", "rh_lingual", "lh_entorhinal", "rh_supramarginal"]  # noise
    values = np.hstack([np.repeat(factors, 2, axis=1), np.zeros((120, 4))])
    features = pd.DataFrame(values + 0.4 * rng.standard_normal(values.shape), columns=names)
    ids = {"id": [f"s{index}" for index in range(120)]}
    clinical = pd.DataFrame(ids | {"sex": sex, "y": factors[:, 0] + 3 * sex + rng.normal(size=120)})
    features.assign(**ids).to_csv(directory / "features.csv", index=False)
    clinical.to_csv(directory / "table.csv", index=False)
    return directory, clinical


def read_methods_text(directory):
    steps = json.loads((directory / "run.json").read_text())["evaluation_steps"]
    return " ".join(render_step(step).details for step in steps)


def run_fit(neurodr, directory, output_directory, *options):
    inputs = "--features", directory / "features.csv", "--table", directory / "table.csv"
    design = "--target=y", "--covariate=sex", "--components=3", "--folds=0", "--no-report"
    neurodr("fit", "spca", *inputs, *design, *options, "-o", output_directory)


def test_component_effects_match_partial_correlations_and_have_names(neurodr, table, tmp_path):
    directory, clinical = table
    run_fit(neurodr, directory, tmp_path)
    effects = pd.read_csv(tmp_path / "component_effects.csv", index_col="component")
    assert list(effects) == ["target", "r", "r_low", "r_high", "p_value", "p_fwe"]
    assert list(effects.index) == ["c1", "c2", "c3"]
    scores = pd.read_csv(tmp_path / "scores.csv", index_col="id").loc[clinical["id"]]
    for component, row in effects.iterrows():
        design = sm.add_constant(np.column_stack([clinical["sex"], scores[component]]))
        fit = sm.OLS(clinical["y"].to_numpy(), design).fit()
        t = fit.tvalues[-1]
        assert row["r"] == pytest.approx(t / np.sqrt(t**2 + fit.df_resid), abs=1e-4)
        assert row["r_low"] < row["r"] < row["r_high"] and row["p_value"] <= row["p_fwe"]
    names = pd.read_csv(tmp_path / "components.csv", index_col="component")["name"]
    assert list(names[effects.index[effects["p_fwe"] < 0.05]]) == ["bilateral cuneus"]
    assert "family-wise correction over the eigenimages" in read_methods_text(tmp_path)


def test_component_effects_are_not_written_for_joint_fit(neurodr, table, tmp_path):
    run_fit(neurodr, table[0], tmp_path, "--supervision=0.1")
    assert (tmp_path / "components.csv").exists()
    assert not (tmp_path / "component_effects.csv").exists()
    assert "over the eigenimages" not in read_methods_text(tmp_path)
