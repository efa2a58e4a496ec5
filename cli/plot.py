"""neurodr plot"""

from pathlib import Path
from typing import Any

import click

from neurodr_cli.options import RUN, add_options
from neurodr_cli.process import start_command


@click.command()
@click.argument("run", type=RUN)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Figure to write: .pdf, .svg, .png or .tiff.",
)
@click.option(
    "--target",
    metavar="COLUMN",
    multiple=True,
    help="An outcome to draw. Several are set side by side.  [default: all]",
)
@click.option(
    "--map",
    "which",
    metavar="NAME",
    help="Such as weights, pattern, z, t, c3 or eigenimages.  [default: the report's first]",
)
@click.option(
    "--view",
    type=click.Choice(["slices", "glass", "surface", "chart"]),
    help="How to draw the map.  [default: by the kind of scan]",
)
@click.option("--cuts", metavar="AXIS=MM,...", help="Slices, as z=-10,0,10 or x=-30,y=4,z=12.")
@click.option(
    "--threshold", metavar="X", type=click.FloatRange(min=0), help="Hide values nearer zero than X."
)
@click.option("--map-only", is_flag=True, help="Leave out the predictions and the baselines.")
@click.option(
    "--width",
    metavar="MM",
    type=click.FloatRange(80, 500),
    default=180,
    help="Of the figure.  [default: 180]",
)
@add_options("underlay", "display_name", "overwrite")
def plot(run: Path, output: Path, **options: Any) -> None:
    """Draw a run's map, predictions and baselines as one figure for a paper.

    \b
    neurodr plot runs/mmse -o figure.pdf
    neurodr plot runs/mmse --view glass --map-only -o glass.png
    """
    with start_command():
        from neurodr.workflows.plot import plot_run

    plot_run(run, output, **options)
