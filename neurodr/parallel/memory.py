"""The limits on this job's memory, and the concurrency that fits within them.

Only private memory counts: a pack's pages are shared, and the kernel can drop them at any time.
"""

import logging
import os
import resource
from collections.abc import Iterator
from dataclasses import dataclass

from neurodr.errors import InputError
from neurodr.parallel.cgroups import read_cgroup_limits
from neurodr.parallel.threads import get_thread_count

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MemoryLimit:
    source: str
    limit_bytes: int
    counts_mapped_files: bool = False


@dataclass(frozen=True)
class MemoryEstimate:
    """The private memory of a job on an (n_scans, n_features) matrix, excluding that matrix."""

    n_scans: int
    n_features: int
    min_bytes: int  # a lower bound on the peak, below which the job is refused
    shared_bytes: int  # held once
    task_bytes: int  # held by each concurrent task
    max_tasks: int | None = None  # above which concurrency gains nothing

    @property
    def matrix_bytes(self) -> int:
        return 4 * self.n_scans * self.n_features

    def compute_peak_bytes(self, packed: bool, task_count: int) -> int:
        """Return the expected peak with `task_count` tasks, including an unpacked matrix."""
        task_bytes = min(task_count, self.max_tasks or task_count) * self.task_bytes
        return self.shared_bytes + task_bytes + (0 if packed else self.matrix_bytes)


def iter_memory_limits() -> Iterator[MemoryLimit]:
    """Yield the limits set by the hardware, Slurm, cgroups and `ulimit`."""
    yield MemoryLimit("this machine", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    # Zero, as from --mem=0, means all of the node.
    per_cpu_total = _read_integer("SLURM_MEM_PER_CPU") * _read_integer("SLURM_CPUS_ON_NODE")
    if megabytes := _read_integer("SLURM_MEM_PER_NODE") or per_cpu_total:
        yield MemoryLimit("Slurm", megabytes * 2**20)
    for (limit,) in read_cgroup_limits("memory", ["memory.max"], ["memory.limit_in_bytes"]):
        yield MemoryLimit("its control group", limit)
    for kind, source in (resource.RLIMIT_DATA, "ulimit -d"), (resource.RLIMIT_AS, "ulimit -v"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield MemoryLimit(source, limit, counts_mapped_files=kind == resource.RLIMIT_AS)


def _read_integer(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def require_memory(estimate: MemoryEstimate, packed: bool, jobs: int | None = None) -> None:
    """Raise `InputError` if the job cannot fit in memory, and log a warning if it might not."""
    available_bytes, limit = _find_tightest_limit(estimate, packed)
    if estimate.compute_peak_bytes(packed, 1) <= available_bytes:
        return
    mapped_bytes = limit.limit_bytes - available_bytes
    min_bytes = estimate.min_bytes + (0 if packed else estimate.matrix_bytes)
    peak_bytes = estimate.compute_peak_bytes(packed, jobs or get_thread_count())
    message = (
        f"{estimate.n_scans:,} scans of {estimate.n_features:,} voxels need at least "
        f"{(min_bytes + mapped_bytes) / 1e9:.2f} GB of memory, and about "
        f"{(peak_bytes + mapped_bytes) / 1e9:.2f} GB on all threads; {limit.source} allows "
        f"{limit.limit_bytes / 1e9:.2f} GB. Request more memory, or use "
        f"{'' if packed else 'a pack (neurodr pack) or '}a larger --voxel-size."
    )
    if min_bytes > available_bytes:
        raise InputError(message)
    logger.warning(f"{message} If it runs out, try --jobs 1 too.")


def compute_max_concurrency(estimate: MemoryEstimate, packed: bool) -> int:
    """Return how many tasks fit in memory at once; at least 1."""
    spare_bytes = _find_tightest_limit(estimate, packed)[0] - estimate.compute_peak_bytes(packed, 1)
    task_count = 1 + max(0, spare_bytes) // estimate.task_bytes
    return min(task_count, estimate.max_tasks or task_count)


def compute_streaming_concurrency(
    n_scans: int, n_features: int, packed: bool, task_bytes: int
) -> int:
    """Return how many tasks fit beside the scans alone. Raise `InputError` if none does."""
    shared_bytes = 200_000_000
    estimate = MemoryEstimate(
        n_scans, n_features, shared_bytes + task_bytes, shared_bytes, task_bytes
    )
    require_memory(estimate, packed)
    return compute_max_concurrency(estimate, packed)


def _find_tightest_limit(estimate: MemoryEstimate, packed: bool) -> tuple[int, MemoryLimit]:
    """Return the private bytes that the tightest limit leaves, and that limit."""
    mapped_bytes = estimate.matrix_bytes if packed else 0
    candidates = (
        (limit.limit_bytes - mapped_bytes * limit.counts_mapped_files, limit)
        for limit in iter_memory_limits()
    )
    return min(candidates, key=lambda candidate: candidate[0])
