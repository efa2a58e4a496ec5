"""The make targets of the ADNI study, on the simulated downloads."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.end_to_end
def test_make_adni_replicates_and_reruns_only_missing_steps(tmp_path):
    def run_make():
        variables = {
            "NEURODR": Path(sys.executable).with_name("neurodr"),
            "DEMO": tmp_path,
            "METHODS": "greedy",
            "SIMULATE": "--voxel-size 8",
            "OPTIONS": "--no-report",
        }
        command = ["make", "adni-demo", *(f"{name}={value}" for name, value in variables.items())]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return [line.split()[1] for line in done.stdout.splitlines() if " -o " in line]

    run_make()
    table = pd.read_csv(tmp_path / "replication" / "comparison.csv")
    assert table["target"].unique().tolist() == ["MMSE", "BNTTOTAL", "TRAASCOR", "TRABSCOR"]
    assert table["kind"].tolist() == ["fit", "apply", "fit"] * 4
    assert (table.query("kind == 'apply'")["p_value"] < 0.001).all()
    for run in "prognosis", "prognosis-apply":
        metrics = pd.read_csv(tmp_path / run / "greedy" / "metrics.csv")
        assert metrics["target"].unique().tolist() == ["MMSE_slope", "DX_to_Dementia"]
    assert run_make() == []
    (tmp_path / "refit" / "greedy").rename(tmp_path / "put aside")
    assert run_make() == ["fit", "compare"]
