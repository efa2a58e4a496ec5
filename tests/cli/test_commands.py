import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from neurodr import load_cohort
from neurodr.methods.registry import METHODS
from neurodr.simulate.registry import DESIGNS


@pytest.fixture(scope="module")
def cohort(neurodr, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohort")
    neurodr("simulate", "patch", "--scans", 30, "-o", directory)
    return directory


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "neurodr_cli", "fit", "spca", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--sparsity" in result.stdout
    assert "click" in result.stderr and "numpy" not in result.stderr


@pytest.mark.parametrize("method", METHODS)
def test_each_method_offers_its_own_options_only(neurodr, method):
    text = neurodr("fit", method, "--help").stdout
    assert f"neurodr fit {method} thickness/" in text
    assert ("--neighbors" in text) == method.endswith("lle")
    parameters = METHODS[method].load_estimator_class()().get_params()
    for setting in METHODS[method].settings:
        default = parameters[setting.parameter]
        if "[default: " in setting.help and default is not None:
            assert f"[default: {default}]" in setting.help


@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_can_be_simulated(neurodr, design, tmp_path):
    neurodr("simulate", design, "--scans", 12, "-o", tmp_path)
    scans = tmp_path / ("subjects" if design == "cortex" else "images")
    assert len(load_cohort(scans, keep_outliers=True).ids) >= 12


def test_results_go_to_standard_output_and_messages_to_standard_error(neurodr, cohort, tmp_path):
    inputs = cohort / "images", "--table", cohort / "clinical.csv", "--target", "score"
    result = neurodr("fit", "ridge", *inputs, "-o", tmp_path, "--no-report")
    assert result.stdout.split()[:4] == ["target", "model", "n", "r2"]
    assert "Folds: 5 of 5" in result.stderr and "Folds" not in result.stdout
    assert "--overwrite" in neurodr("fit", "ridge", *inputs, "-o", tmp_path, status=2).stderr
    again = neurodr(
        "fit", "ridge", *inputs, "-o", tmp_path, "--no-report", "--overwrite", "--quiet"
    )
    assert again.stdout == result.stdout and "Folds" not in again.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ridge"], "needs an outcome"),
        (["greedy", "--target", "score"], "give --atlas"),
        (["pca", "--target", "scroe"], "'score'"),
        (["pca", "--components", 0], "components"),
        (["spca", "--sparsity", -1], "sparsity"),
        (["pca", "--folds", 1], "--folds"),
        (["ridge", "--sparsity", 0.3], "No such option"),
    ],
)
def test_invalid_arguments_print_error_and_write_nothing(
    neurodr, cohort, tmp_path, arguments, message
):
    inputs = cohort / "images", "--table", cohort / "clinical.csv", "-o", tmp_path / "run"
    assert message in neurodr("fit", *arguments, *inputs, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_command_line_overrides_config_file(neurodr, cohort, tmp_path):
    (cohort / "study.toml").write_text(
        'images = "images"\ntable = "clinical.csv"\ntarget = ["score"]\nid_column = "id"\n'
        "folds = 3\nseed = 4\nno-report = true\n[pca]\ncomponents = 2\n[lle]\nneighbors = 5\n"
    )
    neurodr("fit", "pca", "--config", cohort / "study.toml", "--seed", 5, "-o", tmp_path)
    options = json.loads((tmp_path / "run.json").read_text())["options"]
    assert options["method"] == {"n_components": 2} and options["study"]["seed"] == 5
    assert pd.read_csv(tmp_path / "predictions.csv")["fold"].max() == 3
    assert not (tmp_path / "report.html").exists()
    assert "score" in neurodr("check", "--config", cohort / "study.toml").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("covariates = ['age']", "Did you mean 'covariate'"),
        ("target = MMSE", "not TOML"),
        ("overwrite = 'no'", "true or false"),
        ("seed = [1, 2]", "plain values"),
        ("components = 2.5", "not a valid integer"),
    ],
)
def test_invalid_config_file_prints_cause(neurodr, cohort, tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    arguments = cohort / "images", "--config", tmp_path / "study.toml", "-o", tmp_path / "run"
    assert message in neurodr("fit", "pca", *arguments, status=2).stderr


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}])
def test_openmp_binding_does_not_reduce_affinity(binding):
    script = """
from neurodr_cli.main import main
main(["fit", "spca", "--help"], standalone_mode=False)
import os, sklearn
print(len(os.sched_getaffinity(0)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | binding)
    assert int(printed.split()[-1]) == len(os.sched_getaffinity(0))
