"""The workflows of a normative model: its fit, and its application to new scans."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.cohort.reference import REFERENCE_GROUP
from neurodr.errors import InputError
from neurodr.formatting import format_count
from neurodr.inference.application import Application
from neurodr.inference.design import Design
from neurodr.inference.frozen import make_component_names
from neurodr.inference.gaps import iter_reference_notes
from neurodr.inference.normative import (
    Deviations,
    build_centile_curves,
    fit_normative_model,
    score_deviations,
)
from neurodr.methods.registry import NORMATIVE
from neurodr.methods.spca import SmoothSparsePCA
from neurodr.options import CohortOptions, ImageSource, RunOptions, StudyOptions
from neurodr.parallel.memory import require_memory
from neurodr.provenance import make_step
from neurodr.results.files import EIGENIMAGES, write_tables
from neurodr.results.model_file import MODEL_FILE, save_model
from neurodr.results.run_directory import Staging
from neurodr.results.writer import write_maps
from neurodr.workflows.cohort_run import build_run_record, load_run_cohort, start_run
from neurodr.workflows.finalize import finalize_run, log_warnings
from neurodr.workflows.output_maps import describe_eigenimages, write_cohort_maps
from neurodr.workflows.output_tables import prepend_scan_ids

_EXTREME_Z = 1.96


def fit_normative_run(
    images: ImageSource,
    output: str | Path,
    options: CohortOptions,
    study: StudyOptions,
    run: RunOptions,
    parameters: Mapping[str, Any],
) -> None:
    """Fit a normative model and write its run. `parameters` are those of its eigenimages."""
    if options.outcomes or study.permutations or study.bootstraps:
        raise InputError("A normative model takes no target, permutations or bootstraps.")
    components = SmoothSparsePCA(**parameters)

    def check_memory(n_scans: int, n_features: int, packed: bool) -> None:
        estimate = components.estimate_memory(n_scans, n_features)
        estimate = replace(  # The z scores are a second matrix.
            estimate,
            min_bytes=estimate.min_bytes + estimate.matrix_bytes,
            shared_bytes=estimate.shared_bytes + estimate.matrix_bytes,
        )
        require_memory(estimate, packed, jobs=1)

    with start_run("fit", output, run, (MODEL_FILE, "cohort.csv", "deviations.csv")) as staging:
        cohort = load_run_cohort(images, options, run, check_memory)
        groups = _assign_groups(cohort, REFERENCE_GROUP)
        is_reference = groups == REFERENCE_GROUP
        write_cohort_maps(staging, cohort)
        notes = log_warnings([*cohort.notes, *iter_reference_notes(cohort)])
        method = components.copy_with(mask=cohort.space)
        frozen, training, deviations = fit_normative_model(cohort, is_reference, method, study)
        notes += log_warnings(
            [*frozen.design.iter_notes(), *_iter_range_notes(frozen.design, cohort)]
        )
        eigenimages = frozen.model.eigenimages
        table = describe_eigenimages(eigenimages, training.view, cohort.space, cohort.atlas)
        table.insert(0, "component", make_component_names(len(table)))
        table.insert(1, "target", "")
        tables = {
            "components.csv": table,
            "centile_curves.csv": build_centile_curves(frozen, cohort.covariates[is_reference]),
        }
        write_tables(staging.path, {name: rows for name, rows in tables.items() if len(rows)})
        write_maps(staging.path, cohort.space, {EIGENIMAGES: eigenimages})
        _write_deviations(staging.path, cohort, deviations, groups)
        save_model(frozen, staging.path)
        record = build_run_record(cohort, frozen.design, study.seed, run)
        step = make_step(
            "normative.fit",
            subject_count=len(set(cohort.people[is_reference])),
            covariates=record["covariates"],
            splines=record["splines"],
            site=frozen.site,
            folds=study.folds,
        )
        record |= {
            "kind": "fit",
            "method": NORMATIVE,
            "options": {
                "cohort": options.to_record(),
                "study": study.to_record(),
                "method": {"n_components": len(eigenimages)},
            },
            "steps": [*cohort.scan_steps, step],
            "notes": notes,
        }
        del cohort, training, deviations  # The report reads files.
        finalize_run(staging, record, run.report, run.command)


def write_normative_application(staging: Staging, application: Application) -> dict[str, Any]:
    """Write the deviations of the scans of `application`, and return keys for run.json."""
    cohort = application.cohort
    groups = np.where(application.in_training, "in training", _assign_groups(cohort, "all"))
    _write_deviations(staging.path, cohort, score_deviations(application), groups)
    if len(shifts := application.shift[0]):
        write_tables(staging.path, {"shift.csv": shifts})
    steps = [make_step("normative.apply", is_harmonized=application.is_harmonized)]
    notes = [*cohort.notes, *iter_reference_notes(cohort), *_iter_application_notes(application)]
    return {"kind": "apply", "steps": [*cohort.scan_steps, *steps], "notes": log_warnings(notes)}


def _iter_application_notes(application: Application) -> Iterator[str]:
    cohort, frozen = application.cohort, application.frozen
    if count := int(application.in_training.sum()):
        yield (
            f"In the model's own reference: {format_count(count, 'scan')}. Their z scores are too "
            "near zero; use those of the fit."
        )
    if not application.is_harmonized:
        known_sites = frozen.combat.sites if frozen.combat else np.array([], str)
        if cohort.sites is None or not np.isin(cohort.sites, known_sites).all():
            yield (
                "A difference of scanner or pipeline from the model's reference counts as "
                "deviation. Name a new site's controls with --reference."
            )
    yield from _iter_range_notes(frozen.design, cohort)


def _iter_range_notes(design: Design, cohort: Cohort) -> Iterator[str]:
    """Yield a warning for each covariate that `cohort` has outside the range of `design`."""
    knots = {covariate.column: covariate.knots for covariate in design.covariates}
    for column, count in design.find_extrapolated_values(cohort.covariates).sum().items():
        if count:
            low, *_, high = knots[column]
            yield (
                f"{column} is outside the reference's range, {low:g} to {high:g}, in "
                f"{format_count(count, 'scan')}. Their z scores are extrapolations."
            )


def _assign_groups(cohort: Cohort, default: str) -> Array:
    """Return each scan's group: by `--reference`, or `default` for all without it."""
    if not cohort.reference:
        return np.full(len(cohort.people), default)
    return cohort.reference.assign_groups(cohort.people)


def _write_deviations(
    directory: Path, cohort: Cohort, deviations: Deviations, groups: Array
) -> None:
    """Write the z maps, and their summaries by scan, by group and by feature."""
    z_scores = deviations.z_scores
    is_scored = ~np.isnan(z_scores)
    tails = {"below": z_scores < -_EXTREME_Z, "above": z_scores > _EXTREME_Z}
    counts = is_scored.sum(axis=1)
    statistics = pd.DataFrame(
        {"mean_z": z_scores.sum(axis=1, where=is_scored) / counts}
        | {f"fraction_{name}": tail.sum(axis=1) / counts for name, tail in tails.items()}
    )
    names = sorted(set(groups.tolist()) - {""}, key=lambda name: (name != REFERENCE_GROUP, name))
    by_group = statistics.groupby(groups).mean().loc[names].reset_index(names="group")
    by_group.insert(1, "n", [np.sum(groups == name) for name in names])
    labels = pd.DataFrame({"is_reference": groups == REFERENCE_GROUP, "group": groups})
    tables = {
        "cohort.csv": cohort.inclusion,
        "deviations.csv": prepend_scan_ids(cohort, labels.join(statistics)),
        "deviation_groups.csv": by_group,
        "centiles.csv": prepend_scan_ids(cohort, 100 * ndtr(deviations.summary_z_scores)),
    }
    if cohort.atlas:
        tables["atlas.csv"] = cohort.atlas.to_table()
    write_tables(directory, tables)
    totals = np.maximum([is_scored[groups == name].sum(axis=0) for name in names], 1)
    overlaps = {
        f"overlap_{side}": np.array([tail[groups == name].sum(axis=0) for name in names]) / totals
        for side, tail in tails.items()
    }
    write_maps(directory, cohort.space, {"z_scores": z_scores} | overlaps)
