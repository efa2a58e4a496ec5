"""Tasks that report where and how they ran. Dask's workers import this by name."""

import os
import signal
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from neurodr.errors import InputError
from neurodr.parallel.threads import get_thread_count


class Context:
    def __init__(self, directory: Path):
        self.directory = directory
        self.copy = uuid.uuid4().hex

    def __reduce__(self):
        return _reopen_context, (self.directory,)


def _reopen_context(directory):
    directory.stat()
    return Context(directory)


@dataclass(frozen=True)
class Probe:
    number: int
    action: str = ""

    @property
    def name(self):
        return f"probe {self.number}"

    def run(self, context):
        if self.action == "refuse":
            raise InputError("first problem", "second problem")
        if self.action == "die once" and not (context.directory / "died").exists():
            (context.directory / "died").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        if self.action == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.action == "hang":
            signal.pause()
        return {
            "number": self.number,
            "pid": os.getpid(),
            "copy": context.copy,
            "threads": max(
                get_thread_count(), *(pool["num_threads"] for pool in threadpool_info())
            ),
            "values": np.random.default_rng(self.number).standard_normal((3, 2)).T,
        }
