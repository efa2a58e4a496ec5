"""The `apply` workflow: a frozen model's predictions and accuracy in a new cohort."""

from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np
import pandas as pd

from neurodr.cohort.follow_up.specs import parse_competing_option
from neurodr.errors import InputError
from neurodr.inference.application import Application
from neurodr.inference.gaps import Gaps, iter_reference_notes
from neurodr.inference.model_cohort import iter_unscored_notes
from neurodr.inference.modes import build_replication_mode_table
from neurodr.inference.replication import Replication
from neurodr.methods.registry import NORMATIVE
from neurodr.options import ApplyOptions, CohortOptions, ImageSource, RunOptions
from neurodr.parallel.threads import limit_threads
from neurodr.provenance import Step, make_step
from neurodr.results.files import ATLAS, EIGENIMAGES, SHIFT, make_target_stem, write_tables
from neurodr.results.model_file import load_model
from neurodr.results.run import Run
from neurodr.results.run_directory import stage_run
from neurodr.results.writer import write_maps
from neurodr.spaces.base import Space
from neurodr.workflows.finalize import finalize_run, log_warnings
from neurodr.workflows.frozen_run import (
    apply_model,
    build_application_predictions,
    build_application_record,
    copy_source_files,
    read_source_run,
)
from neurodr.workflows.normative import write_normative_application
from neurodr.workflows.output_maps import write_cohort_maps
from neurodr.workflows.output_tables import build_observed_table, prepend_scan_ids


def apply_run(
    fitted: str | Path,
    images: ImageSource,
    output: str | Path,
    cohort: CohortOptions = CohortOptions(),
    differences: ApplyOptions = ApplyOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Apply a frozen model to a new cohort and write a run, as `neurodr apply` does.

    Parameters
    ----------
    fitted : path-like
        The directory of a fit, or its model.npz. It names the targets and covariates.
    images : path-like or sequence of path-like
        The new scans, as in `load_cohort`.
    output : path-like
        The output directory to write.
    cohort : CohortOptions
        The new tables, and how scans find their rows.
    differences : ApplyOptions
        How the new cohort's names and codes differ from the model's.
    run : RunOptions
        How to carry out the work.

    Examples
    --------
    >>> clinic = CohortOptions(table=["clinic.csv"])  # doctest: +SKIP
    >>> apply_run("runs/mmse", "clinic/", "runs/clinic", clinic)  # doctest: +SKIP
    """
    source, frozen = read_source_run(Path(fitted)), load_model(fitted)
    with limit_threads(run.jobs), stage_run(Path(output), run.overwrite, "apply") as staging:
        application = apply_model(frozen, images, cohort, differences)
        scans = application.cohort
        record = build_application_record(
            application, Path(fitted), source, cohort, differences, run
        )
        write_cohort_maps(staging, scans)
        if frozen.method == NORMATIVE:
            record |= write_normative_application(staging, application)
            finalize_run(staging, record, run.report, run.command)
            return
        replication = Replication(application)
        notes = [*scans.notes, *iter_unscored_notes(scans, frozen.design, bool(cohort.table))]
        notes += [*iter_reference_notes(scans), *application.iter_messages()]
        notes = log_warnings([*notes, *replication.iter_messages()])
        tables = _build_tables(application, replication, source)
        if source and cohort.competing is None and "metrics.csv" in tables:
            _require_competing_events(source, tables["metrics.csv"])
        write_tables(staging.path, tables)
        write_maps(staging.path, scans.space, {SHIFT: application.shift[1]})
        record |= {
            "kind": "apply",
            "evaluation_steps": _list_steps(application, tables.get("metrics.csv")),
            "files_by_target": _copy_anatomy(source, frozen.space, staging.path),
            "notes": notes,
        }
        finalize_run(staging, record, run.report and "metrics.csv" in tables, run.command)


def _build_tables(
    application: Application, replication: Replication, source: Run | None
) -> dict[str, pd.DataFrame]:
    """Return the run's tables by file name. Metrics and tests need an observed outcome."""
    cohort, dataset, frozen = application.cohort, application.dataset, application.frozen
    scores, predictions = frozen.transform(cohort), build_application_predictions(application)
    tables = {"cohort.csv": cohort.inclusion, "scores.csv": prepend_scan_ids(cohort, scores)}
    optional = {"shift.csv": application.shift[0]}
    if np.isfinite(dataset.values).any():
        training_metrics = source.get_table("metrics") if source else pd.DataFrame()
        tables["observed.csv"] = build_observed_table(cohort, dataset)
        tables["metrics.csv"] = replication.compute_metrics(training_metrics)
        tables["regression.csv"] = replication.compute_regression(scores)
        optional["modes.csv"] = build_replication_mode_table(application)
        optional["sites.csv"] = replication.compute_site_metrics()
        optional["kaplan_meier.csv"] = replication.compute_survival_curves()
    if cohort.reference or frozen.gap_bias is not None:
        gaps = Gaps(cohort, dataset, application.predicted, frozen.gap_bias)
        predictions = predictions.join(gaps.build_prediction_columns())
        if cohort.reference and any(target.is_score for target in dataset.targets):
            tables["gaps.csv"] = gaps.compare_groups(~application.in_training)
    tables["predictions.csv"] = predictions
    return tables | {name: table for name, table in optional.items() if len(table)}


def _require_competing_events(source: Run, metrics: pd.DataFrame) -> None:
    """Raise InputError if the fit `source` named a competing event, and `metrics` count none."""
    option = source.record["options"].get("cohort", {}).get("competing") or "none"
    event_counts = metrics.dropna(subset="n_events")["n_competing_events"]
    if parse_competing_option(option) and not event_counts.fillna(0).all():
        raise InputError(
            f"The model was fitted with --competing {quote(option)}, and no competing event was "
            "auto-detected in this cohort. Give --competing as its table codes the event, or "
            "--competing none."
        )


def _list_steps(application: Application, metrics: pd.DataFrame | None) -> list[Step]:
    """Record how the model was applied and, given `metrics`, tested."""
    step = make_step(
        "application.frozen_model",
        training_scan_count=int(application.in_training.sum()),
        tested_drop=metrics is not None and bool(metrics["p_drop"].count()),
    )
    return [step, make_step("application.harmonization")] if application.is_harmonized else [step]


def _copy_anatomy(source: Run | None, space: Space, directory: Path) -> dict[str, Any]:
    """Copy the maps and tables of `source` that the report shows; return `files_by_target`."""
    by_target = source.record.get("files_by_target", {}) if source else {}
    stems = [
        make_target_stem(kind, name, list(by_target))
        for name in by_target
        for kind in by_target[name]
    ]
    maps = (name for stem in (EIGENIMAGES, ATLAS, *stems) for name in space.list_map_files(stem))
    names = {name: name for name in ("components.csv", "target_loadings.csv", "atlas.csv", *maps)}
    copy_source_files(source, names | {"metrics.csv": "training_metrics.csv"}, directory)
    return {
        target: {
            kind: name for kind, name in files.items() if (directory / Path(name).name).exists()
        }
        for target, files in by_target.items()
    }
