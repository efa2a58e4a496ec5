"""Execution of folds, permutations and bootstraps on threads or Dask, with checkpoints."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from neurodr.arrays import Arrays
from neurodr.parallel.checksummed import read_checksummed, write_checksummed
from neurodr.parallel.dask import map_remotely
from neurodr.parallel.threads import map_in_threads
from neurodr.progress import track_progress

logger = logging.getLogger(__name__)


class Checkpoints:
    """One result file per task name in `directory`. `key` is a digest of the inputs and options."""

    def __init__(self, directory: Path, key: str) -> None:
        self._directory = directory / f"checkpoints-{key}-{_hash_source_code()}"
        for stale in set(directory.glob("checkpoints-*")) - {self._directory}:
            logger.info("Starting afresh: the unfinished run had other inputs, options or code.")
            shutil.rmtree(stale)

    def save(self, name: str, result: Arrays) -> None:
        content = BytesIO()
        np.savez(content, **cast(Any, result))
        write_checksummed(self._directory / name, content.getvalue())

    def list_names(self) -> set[str]:
        return {path.name for path in self._directory.glob("*")}

    def load(self, name: str) -> Arrays | None:
        """Return the result of the task `name`, or None if its file is corrupt."""
        content = read_checksummed(self._directory / name)
        return None if content is None else dict(np.load(BytesIO(content)))


def _hash_source_code() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


class Task(Protocol):
    @property
    def name(self) -> str: ...

    def run(self, context: Any, /) -> Arrays: ...


@dataclass(frozen=True)
class Runner:
    """Runs tasks on a Dask `scheduler`, or on at most `max_concurrency` local threads.

    `local_job` is other work of this process, which runs first in the same pool, so that no core
    waits for it. It is skipped with a scheduler, or if no task is pending.
    """

    checkpoints: Checkpoints | None = None
    scheduler: str | None = None
    max_concurrency: int | None = None
    local_job: Callable[[], object] | None = None

    def __call__(self, context: Any, tasks: Sequence[Task], label: str) -> Iterator[Arrays]:
        """Yield each task's result in order, taking what it can from checkpoints.

        Tasks of one process share one context, from several threads. For a scheduler, the context
        and the tasks must pickle.
        """
        names = {task.name for task in tasks}
        if len(names) < len(tasks):
            raise ValueError(f"{label}: tasks must have distinct names")
        if resumed := names & (self.checkpoints.list_names() if self.checkpoints else set()):
            logger.info(f"{label}: resumed {len(resumed)} of {len(tasks)} from an unfinished run.")
        pending = [task for task in tasks if task.name not in resumed]
        with closing(self._run_tasks(context, pending)) as fresh:
            results = (
                self._resume_task(context, task) if task.name in resumed else next(fresh)
                for task in tasks
            )
            yield from track_progress(results, label, len(tasks))

    def _run_tasks(self, context: Any, tasks: list[Task]) -> Generator[Arrays]:
        run = methodcaller("run", context)
        if self.scheduler:
            yield from map_remotely(run, tasks, self.scheduler, self._save_result)
        else:
            first_jobs = [self.local_job] if self.local_job else []
            jobs: list[Callable[[], object]] = [*first_jobs]
            jobs += [partial(self._run_task, context, task) for task in tasks]
            results = map_in_threads(lambda job: job(), jobs, self.max_concurrency)
            with closing(cast(Generator[Arrays], results)) as stream:
                yield from islice(stream, len(first_jobs), None)

    def _run_task(self, context: Any, task: Task) -> Arrays:
        return self._save_result(task, task.run(context))

    def _resume_task(self, context: Any, task: Task) -> Arrays:
        """Load the checkpoint of `task`, or recompute it locally if it is corrupt."""
        assert self.checkpoints
        result = self.checkpoints.load(task.name)
        return self._run_task(context, task) if result is None else result

    def _save_result(self, task: Task, result: Arrays) -> Arrays:
        # One layout however a result arrived, since the order of later sums follows it.
        result = {field: np.asarray(array, order="C") for field, array in result.items()}
        if self.checkpoints:
            self.checkpoints.save(task.name, result)
        return result
