"""neurodr demo"""

from pathlib import Path
from typing import Any

import click

from neurodr_cli.console import log_to_console
from neurodr_cli.options import add_options, build_run_options
from neurodr_cli.process import start_command
from neurodr_cli.summary import print_summary


@click.command()
@click.option(
    "-o",
    "--output",
    default="neurodr-demo",
    metavar="DIR",
    show_default=True,
    type=click.Path(path_type=Path),
    help="Directory to write.",
)
@add_options("jobs", "report", "overwrite", "quiet")
def demo(output: Path, quiet: bool, **arguments: Any) -> None:
    """Simulate two clinics, fit the first, and replicate in the second.

    \b
    neurodr demo -o runs/demo
    """
    with start_command(arguments["jobs"], draws_charts=arguments["report"]):
        from neurodr.workflows.simulate import REPLICATION, run_demo

    with log_to_console(quiet):
        run_demo(output, build_run_options(arguments))
    click.echo("Held-out subjects of the first clinic:")
    print_summary(output, quiet)
    click.echo("\nThe frozen model in the second clinic:")
    print_summary(output / REPLICATION, quiet)
