"""The `explain` workflow: each scan's prediction, its interval, and its additive terms."""

from itertools import filterfalse
from pathlib import Path

import numpy as np
import pandas as pd

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.inference.application import Application, get_uncalibrated_reason
from neurodr.inference.contributions import decompose_predictions
from neurodr.messages import is_info
from neurodr.methods.model import LinearModel
from neurodr.methods.registry import NORMATIVE
from neurodr.options import ApplyOptions, CohortOptions, ImageSource, RunOptions
from neurodr.parallel.threads import limit_threads
from neurodr.results.files import write_tables
from neurodr.results.model_file import load_model
from neurodr.results.run_directory import stage_run
from neurodr.results.writer import write_target_maps
from neurodr.spaces.atlas import Atlas
from neurodr.workflows.finalize import finalize_run, log_warnings
from neurodr.workflows.frozen_run import (
    apply_model,
    build_application_predictions,
    build_application_record,
    copy_source_files,
    read_source_run,
)
from neurodr.workflows.output_maps import write_cohort_maps
from neurodr.workflows.output_tables import prepend_scan_ids


def explain_run(
    fitted: str | Path,
    images: ImageSource,
    output: str | Path,
    cohort: CohortOptions = CohortOptions(),
    differences: ApplyOptions = ApplyOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Explain a frozen model's prediction for each scan, as `neurodr explain` does.

    Parameters
    ----------
    fitted : path-like
        The directory of a fit, or its model.npz.
    images : path-like or sequence of path-like
        The scans, as in `load_cohort`.
    output : path-like
        The output directory to write.
    cohort : CohortOptions
        The tables with any covariates, and an atlas if the fit had none.
    differences : ApplyOptions
        How the new names and codes differ from the model's.
    run : RunOptions
        How to carry out the work.

    Examples
    --------
    >>> explain_run("runs/mmse", "patient.nii.gz", "runs/patient")  # doctest: +SKIP
    """
    source, frozen = read_source_run(Path(fitted)), load_model(fitted)
    if frozen.method == NORMATIVE:
        raise InputError(f"{fitted} is a normative model. Use `neurodr apply` for its z scores.")
    if not frozen.design.targets:
        raise InputError(f"{fitted} was fitted without --target, so it predicts nothing.")
    with limit_threads(run.jobs), stage_run(Path(output), run.overwrite, "explain") as staging:
        application = apply_model(frozen, images, cohort, differences, allow_new_classes=True)
        scans, names = application.cohort, [target.name for target in frozen.design.targets]
        write_cohort_maps(staging, scans)
        notes = [*scans.notes, *application.iter_messages()]
        predictions = build_application_predictions(application)
        tables = {"cohort.csv": scans.inclusion, "predictions.csv": predictions}
        files = {}
        if isinstance(frozen.model, LinearModel):
            atlas = scans.atlas or (source.atlas if source else None)
            tables["contributions.csv"], maps = _decompose_targets(application, atlas)
            files = write_target_maps(staging.path, scans.space, names, {"contribution": maps})
        else:
            notes.append(
                f"{frozen.method} predicts from a scan's neighbours, which has no exact additive "
                "decomposition. No contributions are given."
            )
        write_tables(staging.path, tables)
        copies = {"metrics.csv": "training_metrics.csv", "components.csv": "components.csv"}
        copy_source_files(source, copies, staging.path)
        record = build_application_record(
            application, Path(fitted), source, cohort, differences, run
        )
        record |= {"kind": "explain", "files_by_target": files, "notes": log_warnings(notes)}
        record["site_warnings"] = list(filterfalse(is_info, application.iter_site_messages()))
        record["uncalibrated"] = {
            name: get_uncalibrated_reason(frozen, index) for index, name in enumerate(names)
        }
        record["training_percentiles"] = {
            name: frozen.get_calibration(index).percentiles for index, name in enumerate(names)
        }
        finalize_run(staging, record, run.report, run.command)


def _decompose_targets(
    application: Application, atlas: Atlas | None
) -> tuple[pd.DataFrame, list[Array]]:
    """Return contributions.csv, and each target's (n, p) contribution maps."""
    scan_keys = prepend_scan_ids(application.cohort, pd.DataFrame())
    tables, maps = [], []
    for index, target in enumerate(application.dataset.targets):
        terms, target_maps = decompose_predictions(application, index, atlas)
        table = scan_keys.loc[scan_keys.index.repeat(terms.shape[1])].assign(
            target=target.name,
            term=np.tile(terms.columns.get_level_values("term"), len(terms)),
            contribution=terms.to_numpy().ravel(),
            kind=np.tile(terms.columns.get_level_values("kind"), len(terms)),
        )
        tables.append(table)
        maps.append(target_maps)
    return pd.concat(tables, ignore_index=True), maps
