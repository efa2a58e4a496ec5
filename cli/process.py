"""Process-wide settings, for when neurodr is the program and not called from another one."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import click

# The value of click's `obj` if the command owns its process.
OWNS_PROCESS = "owns_process"
_MAX_CHART_WORKERS = 8


@contextmanager
def start_command(jobs: int | None = None, draws_charts: bool = False) -> Iterator[None]:
    """Enclose the imports of a command that runs on `jobs` cores.

    If it `draws_charts` and has a second core, matplotlib is imported there meanwhile.
    """
    context = click.get_current_context()
    if context.obj != OWNS_PROCESS:
        yield
        return
    gc.disable()  # Imports create few cycles, but many objects that every collection would visit.
    try:
        from neurodr.parallel.threads import get_thread_count
        from neurodr.report.chart_workers import start_chart_workers

        worker_count = min(jobs or get_thread_count(), _MAX_CHART_WORKERS)
        if draws_charts and worker_count > 1:
            context.with_resource(start_chart_workers(worker_count))
        yield
    finally:
        gc.freeze()
        gc.enable()
