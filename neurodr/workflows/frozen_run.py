"""Steps shared by `apply` and `explain`, which run a frozen model on new scans."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurodr.errors import InputError
from neurodr.inference.application import Application
from neurodr.inference.frozen import FrozenModel
from neurodr.inference.model_cohort import load_cohort_for_model
from neurodr.options import ApplyOptions, CohortOptions, ImageSource, RunOptions
from neurodr.results.run import Run
from neurodr.workflows.cohort_run import build_cohort_record, parse_display_names
from neurodr.workflows.output_tables import build_predictions_table


def read_source_run(fitted: Path) -> Run | None:
    """Return the run of the fit, or None if `fitted` is a model file alone."""
    return Run.read(fitted) if fitted.is_dir() else None


def apply_model(
    frozen: FrozenModel,
    images: ImageSource,
    options: CohortOptions,
    differences: ApplyOptions,
    allow_new_classes: bool = False,
) -> Application:
    """Load `images` for `frozen`, check their units, and predict.

    With `allow_new_classes`, a diagnosis that the model does not know counts as missing.
    """
    cohort = load_cohort_for_model(frozen, images, options, differences)
    for target in frozen.design.targets:
        if allow_new_classes and target.binary and target.column in cohort.targets:
            column = cohort.targets[target.column]
            cohort.targets[target.column] = column.where(column.isin(target.classes))
    fingerprints = frozen.fingerprints.project_cohort(cohort)
    if not differences.ignore_units:
        mismatches = [
            *frozen.design.iter_mismatches(cohort),
            frozen.fingerprints.describe_unit_mismatch(fingerprints),
        ]
        hint = "If the difference is real, add --ignore-units."
        if errors := [f"{mismatch} {hint}" for mismatch in mismatches if mismatch]:
            raise InputError(*errors)
    return Application(frozen, cohort, fingerprints)


def build_application_predictions(application: Application) -> pd.DataFrame:
    """Return predictions.csv, with each scan's position relative to the training cohort."""
    frozen, predicted = application.frozen, application.predicted
    table = build_predictions_table(
        application.cohort, application.dataset, frozen, predicted, None, application.control_counts
    )
    percentiles = [
        frozen.get_calibration(index).compute_percentiles(column)
        for index, column in enumerate(predicted.T)
    ]
    return table.assign(
        in_training=np.tile(application.in_training, len(percentiles)),
        percentile=np.ravel(percentiles),
        distance=np.tile(application.distances, len(percentiles)),
        atypical=np.tile(application.is_atypical, len(percentiles)),
        extrapolated=_list_extrapolated_covariates(application) * len(percentiles),
    )


def _list_extrapolated_covariates(application: Application) -> list[str]:
    """Return, for each scan, the names of its covariates that are outside the training range."""
    outside = application.frozen.design.find_extrapolated_values(application.cohort.covariates)
    return [", ".join(outside.columns[row]) for row in outside.to_numpy(bool)]


def build_application_record(
    application: Application,
    fitted: Path,
    source: Run | None,
    options: CohortOptions,
    differences: ApplyOptions,
    run: RunOptions,
) -> dict[str, Any]:
    """Return the keys of run.json for `application` of the model at `fitted`, the run `source`."""
    frozen, cohort = application.frozen, application.cohort
    source_record = source.record if source else {}
    return {
        "method": frozen.method,
        "model": fitted.absolute(),
        "options": source_record.get("options", {})
        | {"cohort": options.to_record(), "apply": differences.to_record()},
        "site": cohort.site_column,
        "details": source_record.get("details", {}),
        "underlay": run.underlay and Path(run.underlay).absolute(),
        "display_names": source_record.get("display_names", {}) | parse_display_names(run, cohort),
        **build_cohort_record(cohort, frozen.design, fitted=False),
    }


def copy_source_files(source: Run | None, names: Mapping[str, str], directory: Path) -> None:
    """Copy the files of `source` that are keys of `names` to `directory`, named by the values."""
    for name, copy_name in names.items():
        if source and name in source.record["files"] and (source.directory / name).is_file():
            shutil.copyfile(source.directory / name, directory / copy_name)
