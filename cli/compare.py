"""neurodr compare"""

from pathlib import Path
from typing import Any

import click

from neurodr_cli.console import log_to_console
from neurodr_cli.options import RUN, add_options, build_run_options
from neurodr_cli.process import start_command
from neurodr_cli.summary import print_summary


@click.command()
@click.argument("runs", nargs=-1, required=True, type=RUN)
@add_options("output", "rename", "report", "overwrite", "quiet")
def compare(runs: tuple[Path, ...], output: Path, quiet: bool, **values: Any) -> None:
    """Set methods, outcomes and cohorts side by side.

    \b
    neurodr compare runs/spca runs/greedy runs/clinic -o runs/comparison
    """
    with start_command(draws_charts=values["report"]):
        from neurodr.workflows.compare import compare_runs

    with log_to_console(quiet):
        compare_runs(runs, output, values["rename"], build_run_options(values))
    print_summary(output, quiet)
