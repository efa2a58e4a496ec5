import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import neurodr
from neurodr.errors import InputError
from neurodr.parallel import dask as remote
from neurodr.parallel.tasks import Checkpoints, Runner


@pytest.fixture
def run(probes, tmp_path):
    def run(actions, scheduler, directory=tmp_path, **options):
        tasks = [probes.Probe(number, action) for number, action in enumerate(actions)]
        context = probes.Context(directory)
        return Runner(scheduler=scheduler, **options)(context, tasks, "x")

    return run


def test_workers_give_the_local_result_and_survive_a_death(dask, run, tmp_path, monkeypatch):
    workers = dask.add_workers(2, threads=2)
    actions = [""] * 100
    local = list(run(actions, None))
    results = list(run(actions, dask.address))
    assert {int(result["pid"]) for result in results} == workers
    assert len({str(result["copy"]) for result in results}) == len(workers)
    assert {int(result["threads"]) for result in results} == {1}

    actions[50] = "die once"
    disturbed = list(run(actions, dask.address))
    (survivor,) = workers - {int((tmp_path / "died").read_text())}
    assert disturbed[50]["pid"] == disturbed[-1]["pid"] == survivor
    for expected, *others in zip(local, results, disturbed, strict=True):
        assert all(np.array_equal(other["values"], expected["values"]) for other in others)

    with pytest.raises(InputError) as raised:
        list(run(["", "refuse"], dask.address))
    assert raised.value.problems == ("first problem", "second problem")
    with pytest.raises(InputError, match="every node shares"):
        list(run([""], dask.address, directory=tmp_path / "on another node"))
    monkeypatch.setattr(neurodr, "__version__", "0.0.0")
    with pytest.raises(InputError, match="same environment"):
        list(run([""], dask.address))


@pytest.mark.slow
def test_runner_waits_for_replacement_workers(dask, run, tmp_path, wait_until, caplog):
    def start_workers():
        wait_until(lambda: "no workers yet" in caplog.text)
        dask.start_worker()
        wait_until((tmp_path / "died").exists)
        return dask.start_worker()

    with ThreadPoolExecutor() as pool:
        replacement = pool.submit(start_workers)
        results = list(run(["", "die once", ""], dask.address))
    assert [result["number"] for result in results] == [0, 1, 2]
    assert results[1]["pid"] == replacement.result()


@pytest.mark.slow
def test_workers_keep_nothing_of_a_finished_or_a_killed_run(dask, run):
    from distributed import Client

    from neurodr.parallel.dask_worker import PREFIX, ContextPlugin

    dask.add_workers(1)
    with Client(dask.address) as killed:
        killed.register_plugin(ContextPlugin(print), PREFIX + killed.id)
    list(run([""], dask.address))
    with Client(dask.address) as client:
        (plugins,) = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    assert not [name for name in plugins if name.startswith(PREFIX)]


@pytest.mark.slow
def test_task_that_kills_all_workers_raises(dask, run):
    dask.add_workers(2)
    with pytest.raises(ChildProcessError, match="memory"):
        list(run(["die"], dask.address))


@pytest.mark.slow
def test_lost_scheduler_raises_and_keeps_checkpoints(dask, run, tmp_path):
    worker = dask.add_workers(1, threads=2)
    run = partial(run, checkpoints=Checkpoints(tmp_path, "key"))
    results = run(["", "hang"], dask.address)
    next(results)
    dask.scheduler.kill()
    with pytest.raises(ConnectionError, match="Lost the scheduler"):
        next(results)
    assert [int(result["pid"]) for result in run(["", ""], None)] == [*worker, os.getpid()]


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{}", "nonsense://127.0.0.1:{}"])
def test_unreachable_scheduler_raises_input_error(run, monkeypatch, address):
    pytest.importorskip("distributed")
    monkeypatch.setattr(remote, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            list(run([""], address.format(unanswered.getsockname()[1])))


def test_missing_dask_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\[cluster\]"):
        remote.connect_to_scheduler("tcp://127.0.0.1:0")
