import io
import logging
import subprocess
import sys

import pytest

from neurodr.progress import track_progress
from neurodr_cli.console import log_to_console

logger = logging.getLogger("neurodr.example")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def emit_example_records():
    logger.info("Read 100% of the scans.")
    logger.warning("Component %s is empty.", "c3")
    list(track_progress(range(1000), "Folds", 1000))


def test_batch_log_prints_plain_lines(capsys):
    with log_to_console(quiet=False):
        emit_example_records()
    out, err = capsys.readouterr()
    *lines, last = err.splitlines()
    assert lines == ["Read 100% of the scans.", "Note: Component c3 is empty.", "Folds: 0 of 1000"]
    assert last.startswith("Folds: 1000 of 1000, in 00:")
    assert out == ""


def test_batch_log_prints_time_estimates_for_long_task(capsys):
    progress = logging.getLogger("neurodr.progress")
    with log_to_console(quiet=False):
        for done in range(7):
            fields = {"name": progress.name, "levelno": logging.INFO, "created": 20.0 * done}
            step = {"msg": "%s: %d of %d", "args": ("Permutations", done, 6)}
            progress.handle(logging.makeLogRecord(fields | step))
    assert capsys.readouterr().err.splitlines() == [
        "Permutations: 0 of 6",
        "Permutations: 2 of 6, about 01:20 left",
        "Permutations: 4 of 6, about 00:40 left",
        "Permutations: 6 of 6, in 02:00",
    ]


def test_quiet_keeps_only_the_notes(capsys):
    with log_to_console(quiet=True):
        emit_example_records()
    assert capsys.readouterr().err == "Note: Component c3 is empty.\n"


def test_terminal_progress_bar_is_cleared_on_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with pytest.raises(ZeroDivisionError), log_to_console(quiet=False):
        for divisor in track_progress([2, 1, 0, 3], "Folds", 4):
            logger.info("Got %s.", 1 / divisor)
    printed = sys.stderr.getvalue()
    assert "Folds:   0%|" in printed
    assert " left]" in printed
    assert "Got 0.5.\n" in printed
    assert printed.endswith(" \r")


def test_handler_is_removed_on_exit(capsys):
    with log_to_console(quiet=False):
        pass
    emit_example_records()
    assert capsys.readouterr().err == ""


def test_console_does_not_import_numpy():
    code = "import sys, neurodr_cli.console; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
