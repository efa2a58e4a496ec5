"""neurodr explain"""

from pathlib import Path
from typing import Any

import click

from neurodr_cli.apply import add_model_options, build_model_options
from neurodr_cli.console import log_to_console
from neurodr_cli.options import add_options
from neurodr_cli.process import start_command
from neurodr_cli.summary import print_summary


@click.command()
@add_model_options
@add_options("atlas", "labels")
def explain(run: Path, images: tuple[str, ...], output: Path, quiet: bool, **values: Any) -> None:
    """Explain the prediction for each scan, on a printable page.

    RUN is the directory that `neurodr fit` wrote, or its model.npz. No outcome is needed; give a
    table if the model has covariates.

    \b
    neurodr explain runs/mmse patient.nii.gz --table clinic.csv -o runs/patient
    """
    with start_command(values["jobs"], draws_charts=values["report"]):
        from neurodr.workflows.explain import explain_run

    with log_to_console(quiet):
        explain_run(run, images, output, *build_model_options(values))
    print_summary(output, quiet)
