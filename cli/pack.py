"""`neurodr pack`."""

from pathlib import Path
from typing import Any

import click

from neurodr.options import CohortOptions
from neurodr_cli.console import log_to_console
from neurodr_cli.options import add_options, build_options
from neurodr_cli.process import start_command


@click.command()
@add_options("images")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="PACK",
    type=click.Path(path_type=Path),
    help="File to write.",
)
@add_options("mask", "min_mean", "min_overlap", "mesh", "features", "columns", "measure", "missing")
@add_options("table", "id_column", "id_pattern", "visit_column", "fwhm", "voxel_size", "ids")
@add_options("jobs", "overwrite", "quiet")
def pack(images: tuple[str, ...], output: Path, **arguments: Any) -> None:
    """Read the images once; PACK then stands for IMAGES.

    \b
    Example:
      neurodr pack thickness/ --fwhm 6 -o thickness.pack
    """
    with start_command():
        from neurodr.parallel.threads import limit_threads
        from neurodr.workflows.pack import pack_images

    with log_to_console(arguments["quiet"]), limit_threads(arguments["jobs"]):
        packed = pack_images(
            images, output, build_options(CohortOptions, arguments), arguments["overwrite"]
        )
    n_scans, n_columns = packed.matrix.shape
    megabytes = packed.matrix.nbytes / 1e6
    columns = f"{n_columns:,} {packed.space.nouns[1]}"
    click.echo(f"{output}: {n_scans:,} scans by {columns}, {megabytes:,.1f} MB")
