"""The scripts in docs/cluster, as they stand, on a real one-node Slurm."""

import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from neurodr.results.run_directory import read_record

pytestmark = pytest.mark.slurm

HERE = Path(__file__).parent
DOCUMENTED = HERE.parents[1] / "docs" / "cluster"
PROGRAMS = ("unshare", "nsenter", "ip", "mungekey", "munged", "slurmctld", "slurmd", "sbatch")
ISOLATED = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory, wait_until):
    """Runs a command where it can reach the cluster."""
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}: Debian's slurm-wlm, munge and iproute2")
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces, which root has")
    directory = tmp_path_factory.mktemp("slurm")
    environment = os.environ | {
        "SLURM_CONF": str(directory / "slurm.conf"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    with (directory / "log").open("w") as log:
        node = subprocess.Popen(
            [*ISOLATED, "sh", HERE / "slurm.sh"],
            cwd=directory,
            env=environment,
            stdout=log,
            stderr=log,
        )

    def run(*command, cwd=directory, status=0):
        inside = ["nsenter", "--target", str(node.pid), "--net", "--uts", *command]
        done = subprocess.run(
            inside, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == status, done.stderr + read_slurm_logs(cwd)
        return done.stdout.strip()

    try:
        wait_until(lambda: (directory / "started").exists() or node.poll() is not None)
        assert node.poll() is None, (directory / "log").read_text()
        wait_until(lambda: run("sinfo", "--noheader", "--format=%t") == "idle")
        yield run
    finally:
        node.kill()
        node.wait()


@pytest.fixture
def project(cohort, tmp_path):
    """A project directory with the files that the scripts name."""
    for path in (cohort / "cohort.pack", cohort / "clinical.csv", *DOCUMENTED.glob("*.*")):
        shutil.copy(path, tmp_path)
    return tmp_path


def read_slurm_logs(project):
    return "".join(path.read_text() for path in project.glob("slurm-*.out"))


def test_cancelled_job_resumes(slurm, project, wait_until, neurodr, differences, monkeypatch):
    run = project / "runs" / "mmse"
    job = slurm("sbatch", "--parsable", "fit.sbatch", cwd=project)
    wait_until(lambda: any(run.rglob("checkpoints-*/*[0-9]")), timeout_seconds=600)
    slurm("scancel", job)
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert not (run / "run.json").exists()
    slurm("sbatch", "--wait", "fit.sbatch", cwd=project)
    assert "resumed" in read_slurm_logs(project)
    assert (run / "report.html").exists()

    monkeypatch.chdir(project)
    neurodr(*read_record(run)["command"][1:-1], "undisturbed")
    assert set(differences(run, project / "undisturbed")) <= {
        "report.html"
    }  # It names its directory.


def test_job_over_memory_limit_prints_error(slurm, project):
    slurm("sbatch", "--wait", "--mem=64M", "fit.sbatch", cwd=project, status=2)
    assert "Slurm allows 0.07 GB" in read_slurm_logs(project)
    assert not (project / "runs").exists()


def test_job_array_fits_each_outcome_and_method_once(slurm, project):
    slurm("sbatch", "--wait", "array.sbatch", cwd=project)
    records = list(map(read_record, (project / "runs").iterdir()))
    fitted = [(record["targets"][0]["name"], record["method"]) for record in records]
    assert sorted(fitted) == list(product(["MMSE", "TRABSCOR"], ["pca", "ridge", "spca"]))
    before = read_slurm_logs(project)
    slurm("sbatch", "--wait", "array.sbatch", cwd=project)
    assert len(read_slurm_logs(project)) == len(before)


def test_dask_jobqueue_gives_the_local_result(slurm, project, neurodr, fit_arguments, differences):
    pytest.importorskip("dask_jobqueue")
    options = ("--permutations", 39, "--no-report")
    neurodr(*fit_arguments("spca", project / "here", *options))
    command = fit_arguments("spca", project / "there", *options)
    slurm("python", "on_dask.py", "lo", "neurodr", *command, cwd=project)
    assert differences(project / "here", project / "there") == []
    assert "Starting Worker plugin neurodr-" in read_slurm_logs(
        project
    )  # The workers were Slurm's jobs.
