"""The time and peak memory of a neurodr command, in a process of its own."""

import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

CORE_COUNT = 2


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu: float  # seconds
    peak: float  # GB resident, with whatever pages of a pack were mapped
    private: float  # GB resident without them, sampled


def measure_command(
    directory: Path, *arguments: str, environment: dict[str, str] | None = None
) -> Usage:
    """Run a command in a process of its own, on `CORE_COUNT` cores or fewer."""
    command = [sys.executable, "-m", "neurodr_cli", *arguments]
    confine = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:CORE_COUNT])
    start, cpu, peak, private = time.perf_counter(), _get_child_cpu_seconds(), 0, 0
    with TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command,
            cwd=directory,
            stdout=log,
            stderr=log,
            preexec_fn=confine,
            env=os.environ | (environment or {}),
        )
        while process.poll() is None:
            # wait4 would report this process's own peak, which a child inherits.
            status = _read_process_status(process.pid)
            peak = max(peak, status.get("VmHWM", 0))
            private = max(private, status.get("RssAnon", 0))
            time.sleep(0.01)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{log.read()}")
    return Usage(
        time.perf_counter() - start, _get_child_cpu_seconds() - cpu, peak / 1e9, private / 1e9
    )


def _get_child_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _read_process_status(pid: int) -> dict[str, int]:
    lines = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
    return {words[0].rstrip(":"): 1024 * int(words[1]) for words in lines if words[-1] == "kB"}
