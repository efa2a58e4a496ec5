import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neurodr.results.run_directory import read_record

HERE = Path(__file__).parent


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


@pytest.fixture(scope="session", name="wait_until")
def wait_until_fixture():
    return wait_until


class Dask:
    """A scheduler and its workers, each in its own process, listening on loopback alone."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []

    def start_scheduler(self):
        contact = self.directory / "scheduler.json"
        self.scheduler = self._start_process(
            "scheduler", "--port", "0", "--scheduler-file", contact
        )
        wait_until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        self.address = json.loads(contact.read_text())["address"]

    def start_worker(self, threads=1):
        options = ["--no-nanny", "--nthreads", str(threads), "--memory-limit", "0"]
        return self._start_process(
            "worker", self.address, *options, "--local-directory", self.directory
        ).pid

    def add_workers(self, count, threads=1):
        """The process IDs of new workers, once they have joined."""
        from distributed import Client

        pids = {self.start_worker(threads) for _ in range(count)}
        with Client(self.address, set_as_default=False) as client:
            wait_until(lambda: pids <= set(client.run(os.getpid).values()))
        return pids

    def count_finished_tasks(self):
        """By the process ID of each living worker."""
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            counts = client.run(lambda dask_worker: (os.getpid(), dask_worker.state.executed_count))
        return dict(counts.values())

    def _start_process(self, role, *options):
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "2"}
        environment["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "1"
        with (self.directory / f"{role}-{len(self.processes)}.log").open("w") as log:
            command = [sys.executable, "-m", "dask", role, *options, *loopback]
            self.processes.append(subprocess.Popen(command, env=environment, stderr=log))
        return self.processes[-1]


@pytest.fixture
def dask(tmp_path_factory):
    pytest.importorskip("distributed")
    cluster = Dask(tmp_path_factory.mktemp("dask"))
    try:
        cluster.start_scheduler()
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


@pytest.fixture
def probes(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    import probes

    return probes


@pytest.fixture(scope="session")
def cohort(tmp_path_factory, neurodr):
    """A directory with images/, cohort.pack, atlas.nii.gz and clinical.csv (MMSE and TRABSCOR)."""
    directory = tmp_path_factory.mktemp("cohort")
    neurodr("simulate", "regions", "--scans", 60, "--voxel-size", 8, "-o", directory)
    table = pd.read_csv(directory / "clinical.csv").rename(columns={"score": "MMSE"})
    table["TRABSCOR"] = 200 - 3 * table["MMSE"] + np.random.default_rng(0).normal(size=len(table))
    table["site"] = ["north", "south"] * (len(table) // 2)
    table.to_csv(directory / "clinical.csv", index=False)
    neurodr("pack", directory / "images", "-o", directory / "cohort.pack")
    return directory


@pytest.fixture(scope="session")
def fit_arguments(cohort):
    def build_arguments(method, output, *options, images="cohort.pack", table="clinical.csv"):
        inputs = [cohort / images, "--table", cohort / table, "--target", "MMSE"]
        return [str(argument) for argument in ("fit", method, *inputs, *options, "-o", output)]

    return build_arguments


def _read_exact_content(path):
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return {name: array.tobytes() for name, array in arrays.items()}
    if path.name == "run.json":
        return json.loads(path.read_text()) | {"command": None}
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.fixture(scope="session")
def differences():
    """The files in which two finished runs differ by a bit or more, apart from their commands."""

    def list_differing_files(first, second):
        names = {name for run in (first, second) for name in read_record(run)["files"]}
        names = sorted({*names, "run.json"})
        return [
            name
            for name in names
            if _read_exact_content(first / name) != _read_exact_content(second / name)
        ]

    return list_differing_files
