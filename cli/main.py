"""The `neurodr` command, and how its failures are shown."""

import atexit
import gc
import os
from typing import Any

import click

from neurodr import __version__
from neurodr.errors import InputError
from neurodr_cli.apply import apply
from neurodr_cli.associate import associate
from neurodr_cli.check import check
from neurodr_cli.compare import compare
from neurodr_cli.demo import demo
from neurodr_cli.explain import explain
from neurodr_cli.fit import fit
from neurodr_cli.pack import pack
from neurodr_cli.plot import plot
from neurodr_cli.process import OWNS_PROCESS
from neurodr_cli.simulate import simulate


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Shows a user's mistake, or a failure of the machine, without a traceback."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as the program. `CliRunner` and other callers use `main`, and skip this."""
        return super().__call__(*arguments, obj=OWNS_PROCESS, **options)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except InputError as error:
            raise _BadInput(str(error)) from error
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(
                f"Out of memory. {error} Run from a pack, or use fewer --jobs."
            ) from error


@click.group(
    cls=_Commands,
    commands=[demo, simulate, check, fit, associate, apply, explain, compare, plot, pack],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def main() -> None:
    """Find which parts of the brain predict a score, how well, and whether it replicates.

    \b
    neurodr demo
    neurodr fit spca thickness/ --table clinical.csv --target MMSE -o runs/mmse
    """
    # Our own threads use the cores. On import, OpenBLAS would start one per core of the node.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")  # macOS's Accelerate reads only this.
    # Job scripts often bind OpenMP, which scikit-learn loads. All our threads would get one core.
    os.environ["OMP_PROC_BIND"] = "false"
    # On leaving, Python would search all that the libraries built for cycles, for nothing.
    atexit.register(gc.freeze)
