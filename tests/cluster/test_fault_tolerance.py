"""The real command in its own process: killed, out of disk, or with nowhere to write."""

import multiprocessing
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import neurodr as package
from neurodr.results.run_directory import STAGING_DIRECTORY, read_record

COMMAND = [sys.executable, "-m", "neurodr_cli"]
LAUNCH = """
import signal
from neurodr_cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
main(arguments)
"""
OPTIONS = ("--permutations", 59, "--bootstraps", 20, "--no-report")


@pytest.fixture(scope="module")
def start():
    """Start the command from a process that has done the imports, which outlast a small fit."""
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(["neurodr.workflows.fit", "neurodr.methods.baselines"])
    jobs = []

    def start_job(arguments):
        jobs.append(server.Process(target=exec, args=(LAUNCH, {"arguments": arguments})))
        jobs[-1].start()
        return jobs[-1]

    yield start_job
    for job in jobs:
        job.kill()
        job.join()


@pytest.fixture(scope="module")
def undisturbed(neurodr, fit_arguments, tmp_path_factory):
    output = tmp_path_factory.mktemp("undisturbed")
    neurodr(*fit_arguments("ridge", output, *OPTIONS))
    return output


@pytest.fixture(scope="module")
def earlier(neurodr, fit_arguments, tmp_path_factory):
    output = tmp_path_factory.mktemp("earlier")
    neurodr(*fit_arguments("pca", output, "--no-report"))
    return output


@pytest.fixture(scope="module")
def killed(neurodr, fit_arguments, tmp_path_factory, start, wait_until):
    """The directory of a job that was killed after its folds, and that locked out a second job."""
    output = tmp_path_factory.mktemp("killed")
    arguments = fit_arguments("ridge", output, *OPTIONS)
    job = start(arguments)
    wait_until(lambda: len(list(output.rglob("checkpoints-*/*[0-9]"))) > 5)
    os.kill(job.pid, signal.SIGSTOP)
    assert "Another job" in neurodr(*arguments, "--overwrite", status=2).output
    job.kill()
    job.join()
    return output


@pytest.fixture
def output(tmp_path):
    return tmp_path / "run"


def test_killed_run_resumes(killed, undisturbed, output, neurodr, fit_arguments, differences):
    shutil.copytree(killed, output)
    assert [path.name for path in output.iterdir()] == [STAGING_DIRECTORY]
    result = neurodr("compare", output, undisturbed, "-o", output.with_name("both"), status=2)
    assert "unfinished" in result.output
    printed = neurodr(*fit_arguments("ridge", output, *OPTIONS, "--jobs", 1)).output
    assert "Folds: resumed 5 of 5" in printed
    assert "batches: resumed" in printed
    assert differences(output, undisturbed) == []
    assert not (output / STAGING_DIRECTORY).exists()


@pytest.mark.parametrize(
    "change", [("--seed", 1), ("--covariate", "TRABSCOR"), ("--site", "site"), ("--folds", 4)]
)
def test_other_options_never_resume(killed, output, neurodr, fit_arguments, change):
    shutil.copytree(killed, output)
    printed = neurodr(*fit_arguments("ridge", output, "--no-report", *change)).output
    assert "Starting afresh" in printed
    assert "resumed" not in printed


@pytest.mark.parametrize("change", ["nothing", "a score", "a scan", "smoothing", "the method"])
def test_other_inputs_never_resume(killed, cohort, output, neurodr, fit_arguments, change):
    shutil.copytree(killed, output)
    table = pd.read_csv(cohort / "clinical.csv")
    table.loc[7, "MMSE"] += change == "a score"
    table.to_csv(output.with_name("table.csv"), index=False)
    images = shutil.copytree(cohort / "images", output.with_name("images"))
    if change == "a scan":
        first, second, *_ = sorted(images.iterdir())
        one, other = first.read_bytes(), second.read_bytes()
        first.write_bytes(other), second.write_bytes(one)
    options = ("--no-report", *(("--fwhm", 9) if change == "smoothing" else ()))
    method = "pca" if change == "the method" else "ridge"
    inputs = {"images": images, "table": output.with_name("table.csv")}
    printed = neurodr(*fit_arguments(method, output, *options, **inputs)).output
    assert ("resumed" in printed) == (change == "nothing")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_signal_at_any_time_leaves_complete_run(
    stop, earlier, undisturbed, tmp_path, start, neurodr, fit_arguments, differences, wait_until
):
    def start_overwrite(output):
        shutil.copytree(earlier, output)
        arguments = fit_arguments("ridge", output, *OPTIONS, "--overwrite")
        job = start(arguments)
        wait_until((output / STAGING_DIRECTORY).exists)
        return job, arguments

    start_overwrite(tmp_path / "timed")
    began = time.monotonic()
    wait_until(lambda: not (tmp_path / "timed" / STAGING_DIRECTORY).exists())
    duration, stopped_early = time.monotonic() - began, 0
    for moment in range(13):
        output = tmp_path / str(moment)
        job, arguments = start_overwrite(output)
        time.sleep(duration * moment / 12)
        if job.is_alive():
            with suppress(ProcessLookupError):
                os.kill(job.pid, stop)
        job.join()
        whole = {"pca": earlier, "ridge": undisturbed}[read_record(output)["method"]]
        assert differences(output, whole) == []
        stopped_early += whole == earlier
        neurodr(*arguments)
        assert differences(output, undisturbed) == []
    assert stopped_early >= 3


def run_in_mount_namespace(script):
    """Run a shell script in a mount namespace, so that its mounts are seen by nothing else."""
    if not shutil.which("unshare") or subprocess.call(["unshare", "--mount", "true"]):
        pytest.skip("needs the right to make a mount namespace, which root has")
    command = ["unshare", "--mount", "sh", "-ec", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
@pytest.mark.parametrize("spare_kilobytes", [0, 60, 190, 260])
def test_full_disk_preserves_previous_run(
    spare_kilobytes, earlier, undisturbed, tmp_path, fit_arguments, differences
):
    disk = tmp_path / "disk"
    disk.mkdir()
    fit = shlex.join([*COMMAND, *fit_arguments("ridge", disk, *OPTIONS, "--overwrite")])
    done = run_in_mount_namespace(f"""
        mount -t tmpfs none {disk}
        cp -r {earlier}/. {disk}
        mount -o remount,size=$(($(du -sk {disk} | cut -f1) + {spare_kilobytes}))k {disk}
        {fit} || echo status $?
        cp -r {disk} {tmp_path}/after
        mount -o remount,size=50m {disk}
        {fit}
        cp -r {disk} {tmp_path}/rerun
    """)
    assert "status 1" in done.stdout
    assert "No space left" in done.stderr
    assert "Traceback" not in done.stderr
    assert differences(tmp_path / "after", earlier) == []
    assert differences(tmp_path / "rerun", undisturbed) == []


@pytest.mark.slow
def test_fit_runs_with_read_only_installation_and_home(tmp_path, fit_arguments):
    home = tmp_path / "home"
    home.mkdir()
    mounts = [
        shlex.join(["mount", "--bind", "-o", "ro", str(directory), str(directory)])
        for directory in (Path(package.__file__).parent, Path(sys.prefix), home)
    ]
    fit = shlex.join([*COMMAND, *fit_arguments("spca", tmp_path / "run")])
    done = run_in_mount_namespace("\n".join([*mounts, f"env -i HOME={home} {fit}"]))
    assert (tmp_path / "run" / "report.html").exists()
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_many_jobs_start_at_once_on_cold_caches(tmp_path, fit_arguments, differences, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path / "matplotlib"))
    outputs = [tmp_path / "runs" / str(number) / "run" for number in range(3)]
    jobs = [subprocess.Popen([*COMMAND, *fit_arguments("spca", output)]) for output in outputs]
    assert [job.wait() for job in jobs] == [0] * len(jobs)
    for output in outputs[1:]:
        assert set(differences(outputs[0], output)) <= {"report.html"}  # It names its directory.
