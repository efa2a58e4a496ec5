"""The life cycle of the worker processes."""

import os
import signal
import subprocess
import sys

import pytest

# Prints once a worker has run a job, and then waits with the pool open.
SCRIPT = """
import os, time
from neurodr.report.chart_workers import start_chart_workers, submit_job

try:
    with start_chart_workers(2):
        print(submit_job(os.getpid)() != os.getpid(), flush=True)
        for _ in range(1000):  # One long wait would miss a signal that arrives just before it.
            time.sleep(0.05)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_workers_exit_without_traceback_when_command_ends(signal_number):
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        assert process.stdout.readline() == "True\n"
        # Ctrl-C signals the whole process group, and the out-of-memory killer one process.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        process.wait(30)
        # The pipes close only when every worker and the server have exited.
        output, errors = process.communicate(timeout=30)
    assert ("interrupted" in output) == (signal_number == signal.SIGINT)
    assert "Traceback" not in errors


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure",
    [
        "os.unlink(*glob.glob(multiprocessing.util.get_temp_dir() + '/*'))",  # the server's socket
        "os.kill(submit_job(os.getpid)(), signal.SIGKILL)",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))",
    ],
)
def test_job_runs_in_calling_process_when_workers_fail(failure):
    script = f"""
import glob, multiprocessing.util, os, resource, signal
from neurodr.report.chart_workers import start_chart_workers, submit_job

with start_chart_workers(1):
    {failure}
    print(submit_job(os.getpid)() == os.getpid())
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert result.stdout == "True\n"
