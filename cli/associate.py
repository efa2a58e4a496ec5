"""neurodr associate: tests at every voxel, vertex or feature."""

from pathlib import Path
from typing import Any

import click

from neurodr.options import CONNECTIVITIES, CORRECTIONS, TAILS, AssociationOptions, CohortOptions
from neurodr_cli.config import make_config_option
from neurodr_cli.console import log_to_console
from neurodr_cli.options import COHORT, add_options, build_options, build_run_options
from neurodr_cli.process import start_command
from neurodr_cli.summary import print_summary


@click.command()
@add_options("images", "output", *COHORT, "transform", "case")
@click.option(
    "--formula",
    metavar="TEXT",
    help="The right side of a model of each voxel, such as 'dx * age + sex', in place of --target.",
)
@click.option(
    "--test",
    multiple=True,
    metavar="TERM",
    help="A term of the formula to test, by t or F. Intercept is the one-sample test. Repeatable.",
)
@click.option(
    "--contrast",
    multiple=True,
    metavar="NAME=EXPRESSION",
    help="A linear combination of the formula's coefficients to test. Repeatable.",
)
@click.option(
    "--tail",
    type=click.Choice(TAILS),
    default=AssociationOptions.tail,
    show_default=True,
    help="The sign of the effects to test for.",
)
@click.option(
    "--correction",
    type=click.Choice(CORRECTIONS),
    default=AssociationOptions.correction,
    show_default=True,
    help="The correction that defines the tables and figures.",
)
@click.option(
    "--connectivity",
    type=click.Choice(CONNECTIVITIES),
    help="The number of neighbours of a voxel, in TFCE and clusters.  [default: 6]",
)
@click.option(
    "--skeleton",
    is_flag=True,
    help="Use FSL's TFCE settings for a TBSS skeleton: 26 neighbours and E = 1.",
)
@click.option(
    "--permutations",
    default=AssociationOptions.permutations,
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Resamples of each test.  [default: {AssociationOptions.permutations}]",
)
@add_options("seed", "jobs", "scheduler", "report", "underlay", "display_name")
@add_options("overwrite", "quiet")
@make_config_option(ignored=("folds", "bootstraps", "no-combat"))
def associate(images: tuple[str, ...], output: Path, quiet: bool, **arguments: Any) -> None:
    """Test outcomes or the terms of a model at every voxel, vertex or feature.

    IMAGES is a directory, a quoted glob, a list of files, a 4-D image with --ids, or a pack.

    \b
    neurodr associate thickness/ --table clinical.csv --target MMSE --covariate age -o runs/tests
    neurodr associate thickness/ --table clinical.csv --formula 'dx * age' --test dx:age -o runs/dx
    """
    with start_command(arguments["jobs"], draws_charts=arguments["report"]):
        from neurodr.workflows.associate import associate_run

    options = (
        build_options(CohortOptions, arguments),
        build_options(AssociationOptions, arguments),
        build_run_options(arguments),
    )
    with log_to_console(quiet):
        associate_run(images, output, *options)
    print_summary(output, quiet)
