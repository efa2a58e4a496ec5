"""Worker processes that draw charts, since matplotlib holds the GIL and is slow to import.

The workers are forked from a server, which imports matplotlib while the command loads and fits.
"""

import multiprocessing
import os
import pickle
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from multiprocessing import forkserver
from threading import Thread

_pool_getter: ContextVar[Callable[[], ProcessPoolExecutor] | None] = ContextVar(
    "chart_pool_getter", default=None
)
# From a limit on processes, no /dev/shm, a purged temporary directory or a killed server.
_START_ERRORS = OSError, EOFError, RuntimeError


@contextmanager
def start_chart_workers(max_workers: int) -> Iterator[None]:
    """Let `submit_job` use up to `max_workers` processes. `__main__` must be safe to import."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "neurodr.report.chart_server"])
    # The server starts as `python -c`, which would import a user's random.py or select.py.
    os.environ["PYTHONSAFEPATH"] = "1"
    # The server and the workers inherit the mask, so that only this process handles Ctrl-C.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with suppress(*_START_ERRORS):
            forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    with ExitStack() as stack:

        @cache  # Created late, so that a job that is killed during its fit leaks no semaphores.
        def get_pool() -> ProcessPoolExecutor:
            pool = ProcessPoolExecutor(max_workers, context, _exit_with_parent)
            stack.callback(pool.shutdown, cancel_futures=True)
            return pool

        stack.callback(_pool_getter.reset, _pool_getter.set(get_pool))
        yield


def submit_job[R](job: Callable[[], R]) -> Callable[[], R]:
    """Start the picklable `job` in a worker, and return a function that waits for its result.

    The job runs in this process if there are no workers, or if they fail to start or are killed.
    """
    future: Future[R] | None = None
    if get_pool := _pool_getter.get():
        with suppress(*_START_ERRORS):
            future = get_pool().submit(job)

    @cache
    def get_result() -> R:
        if future:
            with suppress(BrokenExecutor):
                return future.result()
        return pickle.loads(pickle.dumps(job))()  # The same jobs fail with and without workers.

    return get_result


def _exit_with_parent() -> None:
    """End this worker if the command is killed. It would otherwise wait for a job forever."""

    def wait_and_exit() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    Thread(target=wait_and_exit, daemon=True).start()
