import os
import subprocess
import sys
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from neurodr.parallel import threads
from neurodr.parallel.threads import (
    ALLOCATION_VARIABLES,
    _count_cores,
    get_thread_count,
    limit_threads,
    map_in_threads,
)


@pytest.fixture
def large_node(monkeypatch):
    monkeypatch.setattr(threads, "_count_cores", lambda: 96)
    for name in ALLOCATION_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def get_blas_thread_counts(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def can_run_concurrently(count):
    """Passes only if a map can run this many items together."""
    barrier = threading.Barrier(count, timeout=30)
    return len(set(map_in_threads(lambda _: barrier.wait(), range(count)))) == count


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 64),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8"}, 4),
        ({"SLURM_CPUS_ON_NODE": "1"}, 1),
        ({"NSLOTS": "12", "NCPUS": "128"}, 12),
        ({"OMP_NUM_THREADS": "0", "NCPUS": ""}, 64),
    ],
)
def test_threads_follow_the_allocation(large_node, monkeypatch, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert get_thread_count() == expected
    with limit_threads(3), limit_threads(None):
        assert get_thread_count() == 3


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_new_process_follows_affinity_and_limits_late_blas():
    script = """
import os
from neurodr.parallel.threads import get_thread_count, limit_threads
from threadpoolctl import threadpool_info
with limit_threads(2):
    import scipy.linalg
    print({pool["num_threads"] for pool in threadpool_info()})
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(get_thread_count())
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["{1}", "1"]


def test_blas_limit_is_set_inside_map_and_restored():
    with threadpool_limits(2):
        outside = (
            get_blas_thread_counts()
        )  # CVXPY's solvers may have loaded a BLAS that has no threads.
        assert list(map_in_threads(get_blas_thread_counts, range(2))) == [{1}, {1}]
        first, second = (map_in_threads(get_blas_thread_counts, range(1)) for _ in range(2))
        next(first), next(second)
        first.close()  # Maps need not end in the reverse of the order in which they began.
        assert get_blas_thread_counts() == {1}
        second.close()
        assert get_blas_thread_counts() == outside != {1}


@given(st.integers(1, 5), st.lists(st.integers(0, 6), max_size=8))
def test_nested_maps_keep_their_order_and_their_budget(budget, sizes):
    cores = threading.Semaphore(budget)

    def run_leaf(number):
        assert cores.acquire(blocking=False)
        time.sleep(0.001)
        cores.release()
        return number

    with limit_threads(budget):
        nested = list(
            map_in_threads(lambda size: list(map_in_threads(run_leaf, range(size))), sizes)
        )
        assert can_run_concurrently(budget)
    assert nested == [list(range(size)) for size in sizes]


def test_last_item_uses_released_cores():
    def run_item(is_last):
        deadline = time.monotonic() + 30
        while is_last and time.monotonic() < deadline:
            here = threading.get_ident()
            if here not in list(map_in_threads(lambda _: threading.get_ident(), range(2))):
                return "shared"
        return "alone"

    with limit_threads(2):
        assert list(map_in_threads(run_item, [False, False, True]))[-1] == "shared"


def test_result_buffer_is_bounded():
    started = []
    with limit_threads(2):
        for done, _ in enumerate(map_in_threads(started.append, range(200))):
            assert len(started) <= done + 5


def test_exception_cancels_other_items():
    running, steps = threading.Event(), []

    def run_item(fails):
        if fails:
            running.wait(30)
            raise KeyError
        running.set()
        steps.extend(map_in_threads(time.sleep, [0.01] * 3000))

    with limit_threads(2):
        with pytest.raises(KeyError):
            list(map_in_threads(run_item, [True, False]))
        assert can_run_concurrently(2)
    assert len(steps) < 3000


def test_serial_map_leaves_cores_to_nested_maps():
    with limit_threads(3):
        assert all(map_in_threads(can_run_concurrently, [3, 3, 3], max_concurrency=1))


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/jobs/one", {"jobs/cpu.max": "250000 100000", "jobs/one/cpu.max": "max 100000"}),
        (
            "3:cpu,cpuacct:/job",
            {"cpu/job/cpu.cfs_quota_us": "300000", "cpu/job/cpu.cfs_period_us": "100000"}
            | {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_nested_cgroup_quota_limits_cores(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("neurodr.parallel.cgroups._MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("neurodr.parallel.cgroups._ROOT", tmp_path)
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    assert _count_cores.__wrapped__() == 3
