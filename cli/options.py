"""Options that several commands share. Their names are the fields of `neurodr.options`."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from neurodr.options import RunOptions

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FILE_OR_GLOB = click.Path(dir_okay=False, path_type=Path)
RUN = click.Path(exists=True, file_okay=False, path_type=Path)
_COUNT = click.IntRange(min=0)


def _parse_folds(value: str | int) -> str | int:
    if value != "site" and not (str(value).isdecimal() and int(value) != 1):
        raise ValueError(f"{value!r} is not 0, a count of 2 or more, or 'site'.")
    return value if value == "site" else int(value)


def _make_repeatable_option(flag: str, metavar: str, text: str, **more: Any) -> Any:
    return click.option(flag, metavar=metavar, multiple=True, help=f"{text} Repeatable.", **more)


def _make_files_option(flag: str, text: str) -> Any:
    """Create an option for one file, or one for each hemisphere or measure."""

    def unwrap_single(
        _context: click.Context, _option: click.Parameter, paths: tuple[Path, ...]
    ) -> Any:
        return paths if len(paths) > 1 else next(iter(paths), None)

    return _make_repeatable_option(flag, "FILE", text, type=FILE, callback=unwrap_single)


_OPTIONS = {
    "images": click.argument("images", nargs=-1, type=click.Path()),
    "output": click.option(
        "-o",
        "--output",
        required=True,
        metavar="DIR",
        type=click.Path(path_type=Path),
        help="Directory to write.",
    ),
    "table": _make_repeatable_option(
        "--table",
        "FILE",
        "Clinical table, or a quoted glob: CSV, TSV or xlsx.",
        type=_FILE_OR_GLOB,
    ),
    "target": _make_repeatable_option("--target", "COLUMN", "Score or diagnosis to predict."),
    "covariate": _make_repeatable_option("--covariate", "COLUMN", "Column to adjust for."),
    "categorical": _make_repeatable_option(
        "--categorical", "COLUMN", "Column whose numbers are categories."
    ),
    "numeric": _make_repeatable_option(
        "--numeric", "COLUMN", "A score, though its name suggests classes."
    ),
    "transform": _make_repeatable_option(
        "--transform",
        "COLUMN=log|rank|linear",
        "Transform a skewed score, or adjust for a covariate by a line.",
    ),
    "site": click.option(
        "--site",
        metavar="COLUMN|none",
        help="Harmonise these sites by ComBat. An auto-detected column is adjusted for by default.",
    ),
    "group": click.option(
        "--group", metavar="COLUMN", help="Family IDs, kept in one fold; or none."
    ),
    "combat": click.option(
        "--no-combat",
        "combat",
        flag_value=False,
        default=True,
        help="Adjust for sites in folds and tests, without ComBat.",
    ),
    "case": _make_repeatable_option(
        "--case", "COLUMN=CLASS", "Which class of a diagnosis is the case."
    ),
    "keep_outliers": click.option(
        "--keep-outliers", is_flag=True, help="Use scans that would be excluded as corrupt."
    ),
    "min_mean": click.option(
        "--min-mean",
        metavar="X",
        type=float,
        help="Keep voxels whose mean over the scans is at least X.",
    ),
    "min_overlap": click.option(
        "--min-overlap",
        metavar="N",
        type=click.IntRange(min=1),
        help="Keep voxels lesioned in at least N scans.",
    ),
    "mesh": _make_repeatable_option(
        "--mesh", "FILE", "The surface, once for each hemisphere.", type=FILE
    ),
    "features": _make_repeatable_option(
        "--features",
        "FILE",
        "Regional measures, instead of IMAGES: a table, a glob or a FreeSurfer subjects directory.",
        type=click.Path(path_type=Path),
    ),
    "columns": _make_repeatable_option(
        "--columns", "PATTERN", "Columns of --features to use; a leading ! excludes."
    ),
    "measure": _make_repeatable_option(
        "--measure", "NAME=IMAGES", "One of several maps or tables for each subject."
    ),
    "underlay": click.option("--underlay", type=FILE, help="The anatomy that maps are drawn on."),
    "time": click.option(
        "--time",
        metavar="COLUMN",
        help="Dates, or numbers with their unit; auto-detected by default.",
    ),
    "window": click.option(
        "--window",
        metavar="DAYS",
        type=click.FloatRange(min=0),
        help="Maximum days between a dated scan and its visit.",
    ),
    "slope": _make_repeatable_option(
        "--slope", "COLUMN", "Predict change per year, from the scan onwards."
    ),
    "later": _make_repeatable_option(
        "--later", "COLUMN=VISIT", "Predict the value at a later visit."
    ),
    "conversion": _make_repeatable_option(
        "--conversion", "COLUMN=CLASS", "Predict the time until this class."
    ),
    "survival": _make_repeatable_option(
        "--survival", "TIME,EVENT", "Predict the time to an event."
    ),
    "competing": click.option(
        "--competing",
        metavar="COLUMN=CLASS|none",
        help="An event that precludes the one of interest.  [default: an auto-detected death]",
    ),
    "display_name": _make_repeatable_option(
        "--display-name", "COLUMN=TEXT", "A column's name in figures and reports."
    ),
    "exclude_conflicts": click.option(
        "--exclude-conflicts", is_flag=True, help="Exclude scans whose table rows conflict."
    ),
    "scan_change": click.option(
        "--scan-change", is_flag=True, help="Turn each subject's scans into change per year."
    ),
    "reference": _make_repeatable_option(
        "--reference", "CONDITION", "Fit to these subjects; predict everyone."
    ),
    "id_column": click.option("--id-column", metavar="COLUMN", help="Column that names subjects."),
    "id_pattern": click.option(
        "--id-pattern", metavar="REGEX", help="Finds the ID in each image's path."
    ),
    "image_column": click.option(
        "--image-column", metavar="COLUMN", help="Column that holds each row's image file."
    ),
    "ids": click.option("--ids", type=FILE, help="IDs of a 4-D image's volumes, one a line."),
    "visit": _make_repeatable_option(
        "--visit",
        "VISIT",
        "Use only this visit, such as bl; NAME=LABEL if images and table spell it differently.",
    ),
    "visit_column": click.option(
        "--visit-column", metavar="COLUMN", help="Column that names visits, if not auto-detected."
    ),
    "where": _make_repeatable_option(
        "--where", "CONDITION", "Use only rows that meet this, as 'AGE>=65'."
    ),
    "missing": _make_repeatable_option(
        "--missing", "COLUMN=CODE", "Codes that mean missing, as X=-1,-4; X=none if all are real."
    ),
    "rename": _make_repeatable_option(
        "--rename", "OLD=NEW", "A model's column, and its name in the second cohort."
    ),
    "mask": _make_files_option("--mask", "Voxels or vertices to use; by default automatic."),
    "fwhm": click.option(
        "--fwhm", metavar="MM", type=click.FloatRange(min=0), help="Smooth the images."
    ),
    "voxel_size": click.option(
        "--voxel-size",
        metavar="MM",
        type=click.FloatRange(min=0, min_open=True),
        help="Resample the images.",
    ),
    "atlas": _make_files_option("--atlas", "Map of region labels."),
    "labels": _make_files_option("--labels", "Table of the regions' names."),
    "bilateral": click.option(
        "--bilateral", is_flag=True, help="Join each region's left and right into one region."
    ),
    "folds": click.option(
        "--folds",
        default="5",
        type=_parse_folds,
        metavar="K|site",
        show_default=True,
        help="Held-out folds; 0 for none; 'site' leaves sites out.",
    ),
    "permutations": click.option(
        "--permutations", default=0, type=_COUNT, metavar="N", help="Permutations of the whole fit."
    ),
    "bootstraps": click.option(
        "--bootstraps", default=0, type=_COUNT, metavar="N", help="Resamples, for stability."
    ),
    "seed": click.option(
        "--seed",
        default=0,
        type=click.IntRange(0, 2**32 - 1),
        metavar="N",
        help="Seed of folds, resampling and simulation.  [default: 0]",
    ),
    "jobs": click.option(
        "--jobs", type=click.IntRange(min=1), metavar="N", help="Threads.  [default: all allowed]"
    ),
    "scheduler": click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    "report": click.option(
        "--no-report", "report", flag_value=False, default=True, help="Write no report.html."
    ),
    "overwrite": click.option("--overwrite", is_flag=True, help="Replace an earlier result."),
    "quiet": click.option("--quiet", is_flag=True, help="Show no progress."),
}

SOURCES = ("mesh", "features", "columns", "measure", "keep_outliers")
LONGITUDINAL = (
    "time",
    "window",
    "slope",
    "later",
    "conversion",
    "survival",
    "competing",
    "scan_change",
)
MATCHING = (
    "id_column",
    "id_pattern",
    "image_column",
    "ids",
    "visit",
    "visit_column",
    "where",
    "missing",
    "exclude_conflicts",
)
COHORT = (
    *("table", "target", "covariate", "categorical", "numeric", "site", "group", *MATCHING),
    *("mask", "min_mean", "min_overlap", "fwhm", "voxel_size", "atlas", "labels", "bilateral"),
    *SOURCES,
    *LONGITUDINAL,
    "reference",
)


def add_options[F: Callable[..., Any]](*names: str) -> Callable[[F], F]:
    """Give a command these shared options, in this order."""

    def decorate_command(command: F) -> F:
        for name in reversed(names):
            command = _OPTIONS[name](command)
        return command

    return decorate_command


def build_options[T](record: type[T], arguments: dict[str, Any]) -> T:
    """Instantiate `record`, a class of `neurodr.options`, from a command's `arguments`."""
    names = {field.name for field in dataclasses.fields(record)}  # type: ignore[arg-type]
    return record(**{name: value for name, value in arguments.items() if name in names})


def build_run_options(arguments: dict[str, Any]) -> RunOptions:
    return build_options(RunOptions, arguments | {"command": ["neurodr", *sys.argv[1:]]})
