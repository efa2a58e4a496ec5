"""What a user waits for before any work: help, and the first run's compilation."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row


def time_command(*arguments: object, **environment: str) -> float:
    command = [Path(sys.executable).with_name("neurodr"), *map(str, arguments)]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def run() -> Iterator[Row]:
    yield Row(
        "--help, median seconds", sorted(time_command("--help") for _ in range(5))[2], None, 0.2
    )
    with TemporaryDirectory() as scratch:
        demo = "demo", "-o", Path(scratch, "demo"), "--overwrite"
        cold, warm = (time_command(*demo, NUMBA_CACHE_DIR=scratch) for _ in range(2))
    yield Row("demo, with its report: seconds", warm)
    yield Row("the first run's compilation: seconds", cold - warm, max_value=15)
