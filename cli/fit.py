"""neurodr fit METHOD: one subcommand for each row of the table of methods."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from neurodr.methods.registry import METHODS, NORMATIVE, NORMATIVE_SETTINGS, Setting
from neurodr.options import CohortOptions, StudyOptions
from neurodr_cli.config import make_config_option
from neurodr_cli.console import log_to_console
from neurodr_cli.options import COHORT, add_options, build_options, build_run_options
from neurodr_cli.process import start_command
from neurodr_cli.summary import print_summary

_VALIDATION = ("transform", "case", "combat", "folds", "permutations", "bootstraps", "seed")
_TARGET_OPTIONS = ("target", "case", "slope", "later", "conversion", "survival", "competing")
_RUNNING = ("jobs", "scheduler", "report", "underlay", "display_name", "overwrite", "quiet")


@click.group()
def fit() -> None:
    """Fit a method to a cohort, and validate it on held-out subjects."""


def _make_method_option(setting: Setting) -> click.Option:
    """Create the option for `setting`. It defaults to None, so the estimator's default applies."""
    names = [setting.flag, setting.parameter]
    if setting.kind is bool:
        value = not setting.flag.startswith("--no-")
        return click.Option(names, is_flag=True, flag_value=value, default=None, help=setting.help)
    kind = click.Choice(setting.kind) if isinstance(setting.kind, tuple) else setting.kind
    return click.Option(names, type=kind, help=setting.help)


def _add_command(
    name: str, summary: str, settings: Sequence[Setting], example: str, omitted: Sequence[str] = ()
) -> None:
    """Add the subcommand `name`, with its `settings` and all shared options but the `omitted`."""
    text = f"""{summary}

IMAGES is a directory, a quoted glob, a list of files, a 4-D image with --ids, or a pack.

\b
neurodr fit {name} thickness/ --table clinical.csv {example}"""
    shared = [option for option in (*COHORT, *_VALIDATION, *_RUNNING) if option not in omitted]

    @fit.command(name, help=text, params=[_make_method_option(setting) for setting in settings])
    @add_options("images", "output", *shared)
    @make_config_option()
    def command(images: tuple[str, ...], output: Path, quiet: bool, **arguments: Any) -> None:
        with start_command(arguments["jobs"], draws_charts=arguments["report"]):
            from neurodr.workflows.fit import fit_run

        values = {setting.parameter: arguments[setting.parameter] for setting in settings}
        parameters = {key: value for key, value in values.items() if value is not None}
        cohort = build_options(CohortOptions, arguments)
        study = build_options(StudyOptions, arguments)
        with log_to_console(quiet):
            fit_run(name, images, output, cohort, study, build_run_options(arguments), parameters)
        print_summary(output, quiet)


for _name, _spec in METHODS.items():
    _atlas = " --atlas aal.nii.gz --labels aal.nii.txt" if _spec.needs_atlas else ""
    _add_command(_name, _spec.summary, _spec.settings, f"--target MMSE{_atlas} -o runs/mmse")
_add_command(
    NORMATIVE,
    "Model the reference subjects, and express every scan as z scores.",
    NORMATIVE_SETTINGS,
    "--reference DX=CN --covariate AGE -o runs/normative",
    omitted=(*_TARGET_OPTIONS, "combat", "permutations", "bootstraps", "scheduler"),
)
