"""The command as a program: what it imports, and its chart workers."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

# Runs the program, and then prints its modules. Workers import `__main__`, hence the condition.
SCRIPT = """
import atexit, sys
from neurodr_cli.main import main

if __name__ == "__main__":
    atexit.register(lambda: print(*sys.modules))
    main()
"""


@pytest.fixture(scope="module")
def table_run(neurodr, tmp_path_factory):
    """The directory of one fit with and without workers, and the modules of the former."""
    directory = tmp_path_factory.mktemp("program")
    values = np.random.default_rng(0).standard_normal((40, 7))
    table = pd.DataFrame(values, columns=["score", *(f"region_{n}" for n in range(6))])
    table.index = pd.Index([f"sub-{n:02d}" for n in range(40)], name="id")
    table[["score"]].to_csv(directory / "table.csv")
    table.drop(columns="score").to_csv(directory / "features.csv")
    arguments = ["fit", "spca", "--components", "2", "--folds", "2", "--target", "score"]
    arguments += ["--features", directory / "features.csv", "--table", directory / "table.csv"]
    neurodr(*arguments, "-o", directory / "serial")
    script = tmp_path_factory.mktemp("bin") / "program.py"
    script.write_text(SCRIPT)
    # A user's script in the working directory must not replace the standard module.
    (directory / "random.py").write_text("raise SystemExit('random.py was imported')")
    command = [sys.executable, script, *arguments, "--jobs", "2", "-o", "parallel"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return directory, set(result.stdout.split())


def test_table_fit_imports_no_slow_module(table_run):
    slow_modules = {"dask", "formulaic", "matplotlib", "nilearn", "numba", "sklearn"}
    slow_modules |= {"scipy.interpolate", "scipy.ndimage", "scipy.stats"}
    _, modules = table_run
    assert "pandas" in modules
    assert not modules & slow_modules


def test_workers_draw_same_files_as_main_process(table_run):
    directory, _ = table_run
    expected, actual = (
        {path.name: path.read_bytes() for path in (directory / name / "figures").iterdir()}
        for name in ("serial", "parallel")
    )
    assert {"predictions_score.png", "predictions_score.svg"} <= set(expected)
    assert actual == expected


def test_chart_server_imports_no_solver():
    code = "import sys, neurodr.report.chart_server; print(*sys.modules, flush=True)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "matplotlib.figure" in modules
    assert not modules & {"nibabel", "numba", "scipy"}
