"""`neurodr check`."""

from pathlib import Path
from typing import Any

import click

from neurodr.errors import InputError
from neurodr.methods.registry import METHODS
from neurodr_cli.config import make_config_option
from neurodr_cli.console import log_to_console
from neurodr_cli.options import COHORT, add_options
from neurodr_cli.process import start_command

# So that one config file serves both commands.
_FIT_ONLY_OPTIONS = {
    "output",
    "overwrite",
    "permutations",
    "bootstraps",
    "scheduler",
    "no-report",
} | {setting.flag.removeprefix("--") for row in METHODS.values() for setting in row.settings}


@click.command()
@add_options("images", *COHORT, "transform", "case", "combat", "folds", "seed")
@click.option(
    "-o",
    "--output",
    metavar="PAGE.html|DIR",
    type=click.Path(path_type=Path),
    help="Write a page with pictures, and beside it a CSV of every scan and row.",
)
@add_options("underlay", "jobs", "overwrite", "quiet")
@make_config_option(ignored=_FIT_ONLY_OPTIONS)
def check(
    output: Path | None, underlay: Path | None, overwrite: bool, quiet: bool, **options: Any
) -> None:
    """Show what matched, what is excluded and why, and what looks wrong.

    It lists every problem at once, and exits with 2 if fit would refuse.

    \b
    Example:
      neurodr check thickness/ --table clinical.csv --target MMSE -o check.html
    """
    with start_command(options["jobs"], draws_charts=bool(output)):
        from neurodr.report.check import resolve_page_path, write_check_files
        from neurodr.report.check_text import format_check_summary
        from neurodr.workflows.check import check_cohort

    if output:
        page_path = resolve_page_path(output, overwrite)
    with log_to_console(quiet):
        result = check_cohort(**options)
    click.echo(format_check_summary(result))
    if output:
        write_check_files(result, page_path, underlay)
        click.echo(f"The page is {page_path}", err=True)
    if result.problems:
        raise InputError(*result.problems)
