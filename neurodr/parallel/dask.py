"""Tasks on the workers of a Dask scheduler."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from neurodr.arrays import Arrays
from neurodr.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_TASKS_AHEAD_PER_THREAD = 4
_MIN_TASKS_AHEAD = 32  # so that workers which join later find something to do


def connect_to_scheduler(address: str) -> Client:
    """Return a client of the scheduler at `address`. The caller closes it."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. In a checkout of neurodr, run: pip install '.[cluster]'"
        ) from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). "
            "Give the address that the scheduler printed, such as tcp://HOST:8786."
        ) from error


def map_remotely[T](
    function: Callable[[T], Arrays],
    tasks: Sequence[T],
    address: str,
    on_result: Callable[[T, Arrays], Arrays],
) -> Iterator[Arrays]:
    """Yield `on_result(task, function(task))` in task order.

    `function` runs on the workers, and `on_result` in this process as soon as a task finishes.
    """
    with (
        connect_to_scheduler(address) as client,
        _translate_dask_errors(address),
        _register_function(client, function) as plugin,
    ):
        if not client.nthreads():
            logger.warning(f"The scheduler at {address} has no workers yet. Waiting for one.")
        window = _SubmissionWindow(client, plugin, tasks)
        finished: dict[int, Arrays] = {}
        for index in range(len(tasks)):
            while index not in finished:
                finished_index, result = window.wait_for_next(index)
                finished[finished_index] = on_result(tasks[finished_index], result)
            yield finished.pop(index)


@contextmanager
def _translate_dask_errors(address: str) -> Iterator[None]:
    """Re-raise Dask's errors as exceptions that the command line can print."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise ChildProcessError(
            "Every worker that took one of the tasks died, as for want of memory. "
            "Give the workers more, with --memory-limit 0, and give the same command again."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ConnectionError(
            f"Lost the scheduler at {address}. Start it, and give the same command again."
        ) from error
    except ModuleNotFoundError as error:
        raise InputError(
            f"The cluster at {address} lacks {error.name}. Start it from the same environment."
        ) from error


@contextmanager
def _register_function[T](client: Client, function: Callable[[T], Arrays]) -> Iterator[str]:
    """Register `function` as a worker plugin for the block, and yield the plugin's name."""
    from neurodr.parallel.dask_worker import PREFIX, ContextPlugin, find_orphaned_plugins

    def unregister_plugin(name: str) -> None:
        with suppress(OSError, ValueError):  # A worker has died, or another client came first.
            if client.status == "running":
                client.unregister_worker_plugin(name)

    for orphan in client.run_on_scheduler(find_orphaned_plugins):
        unregister_plugin(orphan)
    name, plugin = PREFIX + client.id, ContextPlugin(function)
    try:
        try:
            client.register_plugin(plugin, name)
        except OSError:  # A worker died just then, and by now the scheduler knows.
            client.register_plugin(plugin, name)
        yield name
    finally:
        unregister_plugin(name)


class _SubmissionWindow:
    """Keeps every worker busy, with a bounded number of tasks ahead of the next result."""

    def __init__(self, client: Client, plugin: str, tasks: Sequence[object]) -> None:
        from distributed import as_completed

        self._client = client
        self._plugin = plugin
        self._tasks = tasks
        self._submitted = 0
        self._indices: dict[object, int] = {}
        self._finished = as_completed(loop=client.loop)

    def wait_for_next(self, next_index: int) -> tuple[int, Arrays]:
        """Submit tasks ahead of `next_index`; return the first finished (index, result)."""
        from neurodr.parallel.dask_worker import run_task

        threads = sum(self._client.nthreads().values())
        ahead = max(_MIN_TASKS_AHEAD, _TASKS_AHEAD_PER_THREAD * threads)
        while self._submitted < min(next_index + ahead, len(self._tasks)):
            task = pickle.dumps(self._tasks[self._submitted])  # or Dask would take it apart
            future = self._client.submit(run_task, self._plugin, task, pure=False)
            self._indices[future.key] = self._submitted
            self._finished.add(future)
            self._submitted += 1
        future = next(self._finished)
        return self._indices.pop(future.key), future.result()
