"""Where and on how many cores a fit runs changes no bit of it."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from neurodr.methods.registry import METHODS
from neurodr.solvers import view

EVERYTHING = ("--permutations", 3, "--bootstraps", 2, "--folds", 3, "--no-report")


def get_method_options(method, cohort):
    if METHODS[method].needs_atlas:
        return (*EVERYTHING, "--atlas", cohort / "atlas.nii.gz")
    return EVERYTHING[:2] + EVERYTHING[4:] if method == "lle" else EVERYTHING


def list_method_params(quick):
    return [m if m == quick else pytest.param(m, marks=pytest.mark.slow) for m in METHODS]


@pytest.mark.parametrize("method", list_method_params("spca"))
def test_output_is_identical_for_any_thread_count(
    method, neurodr, cohort, fit_arguments, differences, tmp_path, monkeypatch
):
    monkeypatch.setattr(view, "_BLOCK_VALUES", 1)  # Several blocks, as at a real size.
    for jobs in 1, 3:
        options = (*get_method_options(method, cohort), "--jobs", jobs)
        neurodr(*fit_arguments(method, tmp_path / str(jobs), *options, images="images"))
    assert differences(tmp_path / "1", tmp_path / "3") == []


@pytest.mark.parametrize("method", list_method_params("ridge"))
def test_output_is_identical_on_dask(
    method, neurodr, cohort, fit_arguments, differences, dask, tmp_path
):
    options = (*get_method_options(method, cohort), "--site", "site")
    neurodr(*fit_arguments(method, tmp_path / "here", *options))
    workers = dask.add_workers(1, threads=2)
    neurodr(*fit_arguments(method, tmp_path / "there", *options, "--scheduler", dask.address))
    assert differences(tmp_path / "here", tmp_path / "there") == []
    # Three folds, a batch of permutations in each, and the bootstraps.
    assert dask.count_finished_tasks() == dict.fromkeys(
        workers, 6 + 2 * ("--bootstraps" in options)
    )


@pytest.mark.slow
def test_associate_on_dask(neurodr, fit_arguments, differences, dask, tmp_path):
    options = ("--target", "TRABSCOR", "--permutations", 150, "--no-report")
    workers = dask.add_workers(1, threads=2)
    for name, where in ("here", ()), ("there", ("--scheduler", dask.address)):
        neurodr("associate", *fit_arguments("", tmp_path / name, *options, *where)[2:])
    assert differences(tmp_path / "here", tmp_path / "there") == []
    assert dask.count_finished_tasks() == dict.fromkeys(workers, 4)


@pytest.mark.slow
def test_output_is_identical_after_worker_is_killed(
    neurodr, fit_arguments, differences, dask, tmp_path, wait_until
):
    options = ("--bootstraps", 30, "--no-report")
    neurodr(*fit_arguments("spca", tmp_path / "here", *options))
    victim, survivor = dask.add_workers(2)

    def kill_worker():
        wait_until(lambda: dask.count_finished_tasks()[victim] >= 5)
        os.kill(victim, signal.SIGKILL)
        return (tmp_path / "there" / "run.json").exists()

    with ThreadPoolExecutor() as pool:
        too_late = pool.submit(kill_worker)
        neurodr(*fit_arguments("spca", tmp_path / "there", *options, "--scheduler", dask.address))
    assert not too_late.result()
    assert differences(tmp_path / "here", tmp_path / "there") == []
    assert list(dask.count_finished_tasks()) == [survivor]
    assert dask.count_finished_tasks()[survivor] > 15
