"""One thread budget, shared by image readers, numba kernels and matrix products.

BLAS rounds differently for each thread count, so it is limited to one. Cores are used by
`map_in_threads`, over blocks of work that do not depend on the number of cores.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from threading import Event, Lock, RLock, Semaphore

from threadpoolctl import ThreadpoolController

from neurodr.parallel.cgroups import read_cgroup_limits

# Slurm, Grid Engine, PBS Pro, Torque and LSF, and the variable by which users cap any program.
ALLOCATION_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
    "OMP_NUM_THREADS",
)
_MAX_DEFAULT_THREADS = 64  # numpy's OpenBLAS is built for this many threads


@dataclass(frozen=True)
class _Budget:
    threads: int
    idle: Semaphore
    cancellations: tuple[Event, ...] = ()  # one for each enclosing map

    @classmethod
    def from_thread_count(cls, threads: int) -> _Budget:
        return cls(threads, Semaphore(threads - 1))


_budget: ContextVar[_Budget | None] = ContextVar("thread_budget", default=None)


@cache
def _count_cores() -> int:
    quotas = read_cgroup_limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    shares = (math.ceil(quota / period) for quota, period in quotas)
    return min([os.process_cpu_count() or 1, *shares])


def get_thread_count() -> int:
    """Return the active thread budget, or what affinity, cgroups and the scheduler allow."""
    if budget := _budget.get():
        return budget.threads
    declared = (os.environ.get(name, "") for name in ALLOCATION_VARIABLES)
    allocated = [int(value) for value in declared if value.isdecimal() and int(value)]
    return min(_count_cores(), _MAX_DEFAULT_THREADS, *allocated)


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Set the budget to `threads` (None: all allowed), and limit BLAS to one thread."""
    budget = _Budget.from_thread_count(threads) if threads else _get_current_budget()
    token = _budget.set(budget)
    try:
        with _serial_blas:
            yield
    finally:
        _budget.reset(token)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], max_concurrency: int | None = None
) -> Iterator[R]:
    """Yield `function(item)` in order, using the caller's core and any that are or become idle.

    At most `max_concurrency` items run at once, and few results are buffered. A map releases cores
    as it runs out of items, so maps nested in its last items can use them.
    """
    items = list(items)
    budget = _get_current_budget()

    def call_function(item: T) -> R:
        if any(event.is_set() for event in budget.cancellations):
            raise CancelledError  # So that Ctrl-C need not wait for a whole fold.
        return function(item)

    with _serial_blas:
        for index, item in enumerate(items):
            pending_count = len(items) - index
            with _ReservedThreads(budget.idle, pending_count, max_concurrency) as reserved:
                if reserved.cores:
                    yield from _map_in_pool(call_function, items[index:], budget, reserved)
                    return
            yield call_function(item)


def wait_for_result[R](future: Future[R]) -> R:
    """Return the result of another thread's `future`, whose maps may use this core meanwhile."""
    if future.done():
        return future.result()
    idle = _get_current_budget().idle
    idle.release()
    try:
        return future.result()
    finally:
        idle.acquire()


def _get_current_budget() -> _Budget:
    return _budget.get() or _Budget.from_thread_count(get_thread_count())


class _ReservedThreads:
    """Idle cores that one map reserves in addition to the caller's."""

    def __init__(self, idle: Semaphore, n_items: int, max_concurrency: int | None) -> None:
        self.cores, max_cores = 0, min(n_items, max_concurrency or n_items) - 1
        while self.cores < max_cores and idle.acquire(blocking=False):
            self.cores += 1
        self._idle = idle
        self._unfinished = n_items
        self._lock = Lock()

    def finish_item(self) -> None:
        with self._lock:
            self._unfinished -= 1
            if 0 < self._unfinished <= self.cores:
                self.cores -= 1
                self._idle.release()

    def __enter__(self) -> _ReservedThreads:
        return self

    def __exit__(self, *_: object) -> None:
        if self.cores:
            self._idle.release(self.cores)


def _map_in_pool[T, R](
    function: Callable[[T], R], items: list[T], budget: _Budget, reserved: _ReservedThreads
) -> Iterator[R]:
    workers = 1 + reserved.cores
    cancelled = Event()
    inner = replace(budget, cancellations=(*budget.cancellations, cancelled))
    pool = ThreadPoolExecutor(workers, initializer=_start_thread, initargs=(inner,))
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            waiting[-1].add_done_callback(lambda _: reserved.finish_item())
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def _start_thread(budget: _Budget) -> None:
    _budget.set(budget)
    # A BLAS built on OpenMP keeps one limit for each thread.
    _get_threadpool_controller().limit(limits=1)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  It brings its own BLAS, and only what is loaded is capped.

    return ThreadpoolController()


class _SerialBlas:
    """Keeps BLAS to one thread while anyone is inside. The limit belongs to the whole process."""

    def __init__(self) -> None:
        self._inside = 0
        self._lock = RLock()  # The garbage collector may close a map at any moment.
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(_get_threadpool_controller().limit(limits=1))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


_serial_blas = _SerialBlas()
