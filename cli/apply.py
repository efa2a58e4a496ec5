"""neurodr apply"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from neurodr.options import ApplyOptions, CohortOptions, RunOptions
from neurodr_cli.config import make_config_option
from neurodr_cli.console import log_to_console
from neurodr_cli.options import (
    LONGITUDINAL,
    MATCHING,
    SOURCES,
    add_options,
    build_options,
    build_run_options,
)
from neurodr_cli.process import start_command
from neurodr_cli.summary import print_summary

_MODEL_OPTIONS: list[Callable[..., Any]] = [
    click.argument("run", type=click.Path(exists=True, path_type=Path)),
    add_options("images", "output", "table", "rename", "site", "group", *MATCHING, *SOURCES),
    add_options(*LONGITUDINAL, "reference"),
    click.option("--ignore-units", is_flag=True, help="Continue although the data look rescaled."),
    click.option(
        "--recode",
        metavar="COLUMN:VALUE=CLASS",
        multiple=True,
        help="What the model calls a value of the new table, as SEX:1=Male. Repeatable.",
    ),
    click.option(
        "--new-sites", is_flag=True, help="No site is one of the model's, whatever its name."
    ),
    add_options("jobs", "report", "underlay", "display_name", "overwrite", "quiet"),
    make_config_option(),
]


def add_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the arguments and options of the commands that run a frozen model to `command`."""
    for decorate in reversed(_MODEL_OPTIONS):
        command = decorate(command)
    return command


def build_model_options(values: dict[str, Any]) -> tuple[CohortOptions, ApplyOptions, RunOptions]:
    """Convert the parsed `values` of those options to the records that the workflows take."""
    cohort, differences = build_options(CohortOptions, values), build_options(ApplyOptions, values)
    return cohort, differences, build_run_options(values)


@click.command()
@add_model_options
def apply(run: Path, images: tuple[str, ...], output: Path, quiet: bool, **values: Any) -> None:
    """Apply a frozen model to a new cohort.

    RUN is the directory that `neurodr fit` wrote, or its model.npz. With a table that has the
    model's targets, the predictions are also scored and tested.

    \b
    neurodr apply runs/mmse clinic/ --table clinic.csv --rename MMSE=NACCMMSE -o runs/clinic
    """
    with start_command(values["jobs"], draws_charts=values["report"]):
        from neurodr.workflows.apply import apply_run

    with log_to_console(quiet):
        apply_run(run, images, output, *build_model_options(values))
    print_summary(output, quiet)
