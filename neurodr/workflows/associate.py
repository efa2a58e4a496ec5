"""The `associate` workflow: general linear models at every voxel, vertex or feature."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from neurodr.association.analysis import AnalysisPlan, estimate_max_concurrency, run_analysis
from neurodr.association.contrast_maps import compute_contrast_maps
from neurodr.errors import InputError
from neurodr.io.tables.column_names import is_id_column, normalize_column_name
from neurodr.options import AssociationOptions, CohortOptions, ImageSource, RunOptions
from neurodr.results.contrasts_file import save_contrasts
from neurodr.workflows.association_outputs import (
    build_association_details,
    build_formula_record,
    write_association_outputs,
)
from neurodr.workflows.cohort_run import build_run_record, load_run_cohort, start_run
from neurodr.workflows.finalize import finalize_run, log_warnings
from neurodr.workflows.output_maps import write_cohort_maps

_TABLE_STEMS = ("cohort", "observed", "demographics", "clusters", "peaks", "cluster_means")


def associate_run(
    images: ImageSource,
    output: str | Path,
    cohort: CohortOptions = CohortOptions(),
    tests: AssociationOptions = AssociationOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Test targets, or the terms of a formula, at every feature, as `neurodr associate` does.

    Parameters
    ----------
    images : path-like or sequence of path-like
        A directory, a glob, a list of files, a stack or a pack. Empty for features or measures.
    output : path-like
        The output directory.
    cohort : CohortOptions
        The table, targets, covariates, sites, mask and atlas.
    tests : AssociationOptions
        Any formula with its tests, the number of resamples, and the correction.
    run : RunOptions
        The threads, scheduler and report.

    See Also
    --------
    fit_run : Fit a model that predicts the outcomes.

    References
    ----------
    .. [1] Guillaume B, Hua X, Thompson PM, Waldorp L, Nichols TE (2014). Fast and accurate
       modelling of longitudinal and repeated measures neuroimaging data. NeuroImage 94, 287–302.

    Examples
    --------
    >>> from neurodr import AssociationOptions, CohortOptions, RunOptions
    >>> cohort = CohortOptions(table=["sample_data/clinical.csv"], target=["MMSE"])
    >>> tests = AssociationOptions(permutations=99)
    >>> associate_run("sample_data/images", "runs/tests", cohort, tests, RunOptions(report=False))
    """
    _validate_options(cohort, tests)
    loading_options = _add_formula_columns(cohort, tests)
    table_files = [f"{stem}.csv" for stem in _TABLE_STEMS]
    with start_run("associate", output, run, table_files) as staging:
        with _attribute_errors_to_formula(set(loading_options.covariate) - set(cohort.covariate)):
            scans = load_run_cohort(images, loading_options, run, estimate_max_concurrency)
        notes = log_warnings(scans.notes)
        write_cohort_maps(staging, scans)
        plan = AnalysisPlan.from_cohort(scans, tests)
        notes += log_warnings(plan.notes)
        analysis = run_analysis(plan, staging.work_directory, run.scheduler)
        notes += log_warnings(list(analysis.generate_notes()))
        save_contrasts(compute_contrast_maps(plan), staging.path)
        record = {
            "kind": "associate",
            "method": "associate",
            "options": {"cohort": cohort.to_record(), "study": tests.to_record(), "method": {}},
            **build_run_record(scans, plan.design, tests.seed, run),
            **({} if tests.formula is None else build_formula_record(plan)),
            "details": build_association_details(analysis),
            "files_by_target": write_association_outputs(staging.path, analysis),
            "notes": notes,
        }
        del scans, plan, analysis  # Release the matrix; the report reads the files.
        finalize_run(staging, record, run.report, run.command)


def _validate_options(cohort: CohortOptions, tests: AssociationOptions) -> None:
    """Raise `InputError` unless the options define tests, by either targets or a formula."""
    if cohort.reference:
        raise InputError("--reference selects the training subjects of `fit`. Here, use --where.")
    if tests.formula is None:
        if tests.test or tests.contrast:
            raise InputError("--test and --contrast need a --formula.")
        if not cohort.outcomes:
            raise InputError("associate needs --target, or --formula with --test.")
    elif cohort.outcomes:
        raise InputError(
            f"--formula cannot be combined with the target {cohort.outcomes[0]!r}. Put the column "
            "in the formula, and name it with --test."
        )
    elif not (tests.test or tests.contrast):
        raise InputError("--formula needs --test TERM or --contrast NAME=EXPRESSION.")


@contextmanager
def _attribute_errors_to_formula(columns: set[str]) -> Iterator[None]:
    """Reword an `InputError` about one of a formula's `columns`, which load as covariates."""
    try:
        yield
    except InputError as error:
        text = str(error)
        for name in columns:
            text = text.replace(f"--covariate {name}:", f"{name} in --formula:")
            text = text.replace(f"{name} is both --covariate", f"{name} is in both --formula")
        raise InputError(*text.splitlines()) from error


def _add_formula_columns(cohort: CohortOptions, tests: AssociationOptions) -> CohortOptions:
    """Add the formula's columns to the covariates, so that scans without them are excluded."""
    if tests.formula is None:
        return cohort
    from neurodr.association.formula import ModelFormula  # formulaic is slow to import.

    formula = ModelFormula.parse(tests.formula)
    for name in formula.variables:
        if is_id_column(name) and f"C({name})" in formula.terms:
            raise InputError(
                f"Remove C({name}) from --formula: the scans of a subject are paired by their ID, "
                "and a within-subject term is tested with an intercept for each subject."
            )
    columns = [*cohort.covariate, *formula.variables]
    unique_columns = {normalize_column_name(column): column for column in columns}
    return replace(cohort, covariate=list(unique_columns.values()))
