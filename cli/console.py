"""Messages and progress on standard error: bars on a terminal, plain lines in a batch log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import cast

from tqdm import tqdm

_PROGRESS = "neurodr.progress"
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed} gone, {remaining} left]"
_SECONDS_BETWEEN_LINES = 30


def _format_message(record: logging.LogRecord) -> str:
    return ("Note: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def _get_progress(record: logging.LogRecord) -> tuple[str, int, int]:
    return cast(tuple[str, int, int], record.args)


class _Terminal(logging.Handler):
    """One bar for each task under way, with messages written above the bars."""

    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[str, tqdm] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != _PROGRESS:
            tqdm.write(_format_message(record), file=sys.stderr)
            return
        label, done, total = _get_progress(record)
        if label not in self._bars:
            self._bars[label] = tqdm(
                desc=label, total=total, bar_format=_BAR, leave=False, dynamic_ncols=True
            )
        self._bars[label].update(done - self._bars[label].n)
        if done == total:
            self._bars.pop(label).close()

    def close(self) -> None:
        while self._bars:
            self._bars.popitem()[1].close()
        super().close()


@dataclass
class _Task:
    started: float
    last_line: float


class _BatchLog(logging.Handler):
    """A line as each task starts and ends, and an occasional estimate in between."""

    def __init__(self) -> None:
        super().__init__()
        self._tasks: dict[str, _Task] = {}

    def emit(self, record: logging.LogRecord) -> None:
        line = (
            self._format_progress(record) if record.name == _PROGRESS else _format_message(record)
        )
        if line:
            print(line, file=sys.stderr, flush=True)

    def _format_progress(self, record: logging.LogRecord) -> str | None:
        label, done, total = _get_progress(record)
        if done == 0:
            self._tasks[label] = _Task(record.created, record.created)
            return record.getMessage()
        task = self._tasks[label]
        elapsed = record.created - task.started
        if done == total:
            return f"{record.getMessage()}, in {tqdm.format_interval(elapsed)}"
        if record.created - task.last_line < _SECONDS_BETWEEN_LINES:
            return None
        task.last_line = record.created
        left = tqdm.format_interval(elapsed * (total - done) / done)
        return f"{record.getMessage()}, about {left} left"


@contextmanager
def log_to_console(quiet: bool) -> Iterator[None]:
    """Show the library's messages and progress. When quiet, show only its warnings."""
    logger = logging.getLogger("neurodr")
    level = logger.level
    with closing(_Terminal() if sys.stderr.isatty() else _BatchLog()) as handler:
        logger.addHandler(handler)
        logger.setLevel(logging.WARNING if quiet else logging.INFO)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
