"""The part of a run that lives in Dask's processes. Importing it needs the `cluster` extra."""

import pickle
from collections.abc import Callable
from threading import Lock
from typing import Any, cast

from distributed import Scheduler, WorkerPlugin, get_worker

import neurodr
from neurodr.arrays import Arrays
from neurodr.errors import InputError
from neurodr.parallel.threads import limit_threads

PREFIX = "neurodr-"
_unpickle_lock = Lock()


class ContextPlugin(WorkerPlugin):
    """A function that each worker, present or future, opens once, so that tasks share its caches.

    As scattered data it would draw tasks to its holders, and Dask would drop its idle copies.
    """

    def __init__(self, function: Callable[[Any], Arrays]) -> None:
        self._pickled = pickle.dumps(function)
        self._version = neurodr.__version__
        self._function: Callable[[Any], Arrays] | None = None

    def open(self) -> Callable[[Any], Arrays]:
        if self._version != neurodr.__version__:
            raise InputError(
                f"A worker has neurodr {neurodr.__version__}, and this is {self._version}. "
                "Start the workers from the same environment."
            )
        with _unpickle_lock:
            try:
                self._function = self._function or pickle.loads(self._pickled)
            except OSError as error:
                raise InputError(
                    f"A worker cannot open the pack ({error}). "
                    "Keep it on a file system that every node shares, under one path."
                ) from error
            return self._function


def run_task(plugin: str, task: bytes) -> Arrays:
    with limit_threads(1):  # Dask runs one task on each of a worker's cores.
        return cast(ContextPlugin, get_worker().plugins[plugin]).open()(pickle.loads(task))


def find_orphaned_plugins(dask_scheduler: Scheduler) -> list[str]:
    """List the plugins whose clients were killed before unregistering them."""
    live = {PREFIX + client for client in dask_scheduler.clients}
    return [name for name in dask_scheduler.worker_plugins.keys() - live if name.startswith(PREFIX)]
