import resource

import pytest

from neurodr.errors import InputError
from neurodr.methods.baselines import VoxelRidge
from neurodr.parallel import cgroups
from neurodr.parallel.memory import compute_max_concurrency, require_memory

estimate_memory = VoxelRidge().estimate_memory
LARGE = estimate_memory(4000, 166_000)  # a matrix of 2.66 GB
GIGABYTE = 10**9


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    """A node of a terabyte, with no limit on it. Returns its `ulimit` settings."""
    limits = {}
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr("os.sysconf", lambda _: 10**6)
    monkeypatch.setattr(
        resource, "getrlimit", lambda k: [limits.get(k, resource.RLIM_INFINITY)] * 2
    )
    for name in "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU":
        monkeypatch.delenv(name, raising=False)
    return limits


def test_physical_memory_is_a_limit(caplog):
    require_memory(LARGE, False, 64)
    assert not caplog.records
    with pytest.raises(InputError, match=r"this machine allows 1000\.00 GB.*neurodr pack"):
        require_memory(estimate_memory(40_000, 8_000_000), False, 1)


@pytest.mark.parametrize(
    "files",
    [
        {
            "membership": "0::/job/step",
            "job/memory.max": 2 * GIGABYTE,
            "job/step/memory.max": "max",
        },
        {"membership": "0::/", "memory.max": 2 * GIGABYTE},
        {"membership": "5:cpu:/\n4:memory:/job", "memory/job/memory.limit_in_bytes": 2 * GIGABYTE},
        {"membership": "4:memory:/docker/unseen", "memory/memory.limit_in_bytes": 2 * GIGABYTE},
    ],
)
def test_cgroup_limit_rejects_files_and_accepts_pack(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    with pytest.raises(InputError, match=r"control group allows 2\.00 GB"):
        require_memory(LARGE, False, 2)
    require_memory(LARGE, True, 2)


def test_slurm_variables_set_limit(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    require_memory(LARGE, False, 2)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1024")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    with pytest.raises(InputError, match=r"Slurm allows 2\.15 GB"):
        require_memory(LARGE, False, 2)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "8192")
    require_memory(LARGE, False, 2)


def test_only_a_limit_on_addresses_counts_the_pack(node):
    node[resource.RLIMIT_DATA] = 2 * GIGABYTE
    require_memory(LARGE, True, 2)
    node[resource.RLIMIT_AS] = 3 * GIGABYTE
    with pytest.raises(InputError, match=r"at least 3\.\d\d GB.*ulimit -v"):
        require_memory(LARGE, True, 2)


def test_job_that_might_fit_logs_warning(node, caplog):
    node[resource.RLIMIT_DATA] = LARGE.min_bytes
    require_memory(LARGE, True, 64)
    assert "If it runs out" in caplog.text
    assert compute_max_concurrency(LARGE, True) == 1


def test_narrow_table_is_not_charged_for_gram_matrix(node, caplog):
    node[resource.RLIMIT_DATA] = GIGABYTE // 4  # Its principal components take 0.18 GB.
    require_memory(estimate_memory(4000, 20), False, 1)
    assert "If it runs out" in caplog.text


@pytest.mark.parametrize("jobs", [2, 5])
def test_concurrency_fills_available_memory(node, jobs):
    node[resource.RLIMIT_DATA] = LARGE.compute_peak_bytes(False, jobs)
    assert compute_max_concurrency(LARGE, False) == jobs
    node[resource.RLIMIT_DATA] -= 1
    assert compute_max_concurrency(LARGE, False) == jobs - 1


def test_cohort_without_gram_matrix_runs_one_fold_at_a_time(node):
    estimate = estimate_memory(5000, 20_000)
    assert compute_max_concurrency(estimate, True) == 1
    assert estimate.compute_peak_bytes(True, 8) == estimate.compute_peak_bytes(True, 1)
