"""neurodr simulate"""

from pathlib import Path
from typing import Any

import click

from neurodr.simulate.registry import DESIGNS
from neurodr_cli.console import log_to_console
from neurodr_cli.options import add_options, build_run_options
from neurodr_cli.process import start_command

_DESIGNS = "\n".join(f"{name:13} {summary}" for name, (_, summary) in DESIGNS.items())


@click.command(epilog=f"\b\n{_DESIGNS}")
@click.argument("design", type=click.Choice(list(DESIGNS)), metavar="DESIGN")
@click.option("--scans", type=click.IntRange(10, 100_000), metavar="N", help="How many scans.")
@click.option(
    "--voxel-size", type=click.FloatRange(1, 10), metavar="MM", help="For the designs of a brain."
)
@add_options("output", "seed", "jobs", "overwrite", "quiet")
def simulate(design: str, output: Path, quiet: bool, **arguments: Any) -> None:
    """Write a simulated cohort with its ground truth.

    \b
    neurodr simulate brain --scans 200 -o cohort
    """
    with start_command():
        from neurodr.workflows.simulate import simulate_run

    settings = {
        "n_scans": arguments["scans"],
        "seed": arguments["seed"],
        "voxel_size": arguments["voxel_size"],
    }
    with log_to_console(quiet):
        simulate_run(design, output, build_run_options(arguments), **settings)
    if not quiet:
        click.echo(f"Cohort: {output}", err=True)
