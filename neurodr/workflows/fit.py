"""The `fit` workflow: fit and validate a method, and write a run directory."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from neurodr.association.components import iter_component_effect_steps
from neurodr.errors import InputError
from neurodr.inference.deployment import clip_held_out_predictions, freeze_calibrated_model
from neurodr.inference.gaps import iter_reference_notes, select_reference_subjects
from neurodr.inference.modes import build_fit_mode_tables
from neurodr.inference.steps import iter_evaluation_steps
from neurodr.inference.study import run_study
from neurodr.methods.base import Method
from neurodr.methods.registry import METHODS, NORMATIVE
from neurodr.options import CohortOptions, ImageSource, RunOptions, StudyOptions
from neurodr.parallel.memory import require_memory
from neurodr.results.files import write_tables
from neurodr.results.model_file import MODEL_FILE, save_model
from neurodr.results.writer import write_maps, write_target_maps
from neurodr.workflows.cohort_run import build_run_record, load_run_cohort, start_run
from neurodr.workflows.finalize import finalize_run, log_warnings
from neurodr.workflows.normative import fit_normative_run
from neurodr.workflows.output_maps import (
    compute_shared_maps,
    compute_target_maps,
    write_cohort_maps,
    write_contrast_maps,
)
from neurodr.workflows.output_tables import build_fit_tables, build_gap_tables

# Checked before loading, so that a conflict with a user's file is reported at once.
_ALWAYS_WRITTEN = (MODEL_FILE, "cohort.csv", "scores.csv")


def fit_run(
    method: str,
    images: ImageSource,
    output: str | Path,
    cohort: CohortOptions = CohortOptions(),
    study: StudyOptions = StudyOptions(),
    run: RunOptions = RunOptions(),
    parameters: Mapping[str, Any] | None = None,
) -> None:
    """Fit a method, validate it on held-out subjects and write a run, as `neurodr fit` does.

    Parameters
    ----------
    method : str
        The method's name on the command line, such as "spca".
    images : path-like or sequence of path-like
        A directory, a glob, files, a stack or a pack. Empty if `cohort` names features or measures.
    output : path-like
        The output directory to write.
    cohort : CohortOptions
        Which scans, rows and voxels to use.
    study : StudyOptions
        How to validate.
    run : RunOptions
        How to carry out the work.
    parameters : mapping, optional
        Those of the method's estimator.

    Examples
    --------
    >>> from neurodr import CohortOptions, RunOptions
    >>> cohort = CohortOptions(table=["sample_data/clinical.csv"], target=["MMSE"])
    >>> fit_run("ridge", "sample_data/images", "runs/ridge", cohort, run=RunOptions(report=False))
    """
    if method == NORMATIVE:
        fit_normative_run(images, output, cohort, study, run, parameters or {})
        return
    estimator = _build_estimator(method, parameters or {}, cohort)
    # An auto-detected site column enters folds and tests, but does not enable ComBat.
    study = replace(study, combat=study.combat and bool(cohort.site))
    with start_run("fit", output, run, _ALWAYS_WRITTEN) as staging:
        full_cohort = load_run_cohort(
            images, cohort, run, partial(_check_cohort_size, estimator, run)
        )
        training_cohort = select_reference_subjects(full_cohort, study.folds)
        _require_regions(method, bool(training_cohort.atlas))
        write_cohort_maps(staging, training_cohort)
        notes = log_warnings([*training_cohort.notes, *iter_reference_notes(full_cohort)])
        result = run_study(
            training_cohort, method, estimator, study, staging.work_directory, run.scheduler
        )
        notes += log_warnings(result.iter_notes())
        result = clip_held_out_predictions(result)
        frozen, space = freeze_calibrated_model(result, cohort.site), training_cohort.space
        tables = build_fit_tables(result, frozen) | build_gap_tables(full_cohort, frozen, result)
        write_tables(staging.path, tables | build_fit_mode_tables(result))
        write_maps(staging.path, space, compute_shared_maps(result))
        targets = [target.name for target in result.design.targets]
        files = write_target_maps(staging.path, space, targets, compute_target_maps(result))
        write_contrast_maps(staging.path, result.cross_validation.dataset, study.seed)
        save_model(frozen, staging.path)
        record = {
            "kind": "fit",
            "method": method,
            "options": {
                "cohort": cohort.to_record(),
                "study": study.to_record(),
                "method": _get_method_parameters(estimator),
            },
            **build_run_record(
                training_cohort, result.design, study.seed, run, bool(frozen.combat)
            ),
            "evaluation_steps": [
                *iter_evaluation_steps(result, tables["regression.csv"]),
                *iter_component_effect_steps(result),
            ],
            "details": result.fit.details,
            "fold_details": result.validation.details if result.validation else [],
            "files_by_target": files,
            "notes": notes,
        }
        # The report reads files, so release the matrix first.
        del full_cohort, training_cohort, result
        finalize_run(staging, record, run.report, run.command)


def _build_estimator(method: str, parameters: Mapping[str, Any], cohort: CohortOptions) -> Method:
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    estimator = METHODS[method].load_method_class()(**parameters)
    if estimator.needs_outcome and not cohort.outcomes:
        raise InputError(f"{method} needs an outcome: give --table and --target.")
    # A table's columns are its regions.
    _require_regions(method, bool(cohort.atlas or cohort.features or cohort.measure))
    return estimator


def _check_cohort_size(
    estimator: Method, run: RunOptions, n_scans: int, n_voxels: int, packed: bool
) -> None:
    estimator.check_scan_count(n_scans)
    require_memory(estimator.estimate_memory(n_scans, n_voxels), packed, run.jobs)


def _require_regions(method: str, has_regions: bool) -> None:
    if METHODS[method].needs_atlas and not has_regions:
        raise InputError(f"{method} selects the regions of an atlas: give --atlas.")


def _get_method_parameters(estimator: Method) -> dict[str, Any]:
    cohort_parameters = ("mask", "random_state", "regions", "region_names")
    return {
        key: value for key, value in estimator.get_params().items() if key not in cohort_parameters
    }
