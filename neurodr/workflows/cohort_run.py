"""Steps shared by the workflows that load a cohort: staging, loading and the run record."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from neurodr.cohort.cohort import Cohort
from neurodr.cohort.load import load_cohort
from neurodr.cohort.matching.visit_times import parse_time_unit
from neurodr.errors import InputError
from neurodr.formatting import format_truncated_list
from neurodr.inference.design import Design
from neurodr.inference.steps import iter_design_steps
from neurodr.io.tables.column_names import normalize_column_name
from neurodr.options import CohortOptions, ImageSource, RunOptions, parse_pairs
from neurodr.outcomes.targets import Target
from neurodr.parallel.dask import connect_to_scheduler
from neurodr.parallel.threads import limit_threads
from neurodr.report.renderers.underlay import read_underlay
from neurodr.results.run_directory import Staging, stage_run
from neurodr.spaces.stacked import get_measure_spaces
from neurodr.spaces.volume import VolumeSpace


@contextmanager
def start_run(
    kind: str, output: str | Path, run: RunOptions, always_written: Sequence[str]
) -> Iterator[Staging]:
    """Stage a run of `kind`; fail early if `always_written` conflicts or the scheduler is down."""
    with limit_threads(run.jobs), stage_run(Path(output), run.overwrite, kind) as staging:
        staging.require_no_conflicts(always_written)
        if run.scheduler:
            connect_to_scheduler(run.scheduler).close()
        yield staging


def load_run_cohort(
    images: ImageSource,
    cohort: CohortOptions,
    run: RunOptions,
    require_memory: Callable[[int, int, bool], object],
) -> Cohort:
    """Load the cohort, calling `require_memory(n_scans, n_features, packed)` before reading."""

    def check_cohort_size(n_scans: int, n_voxels: int, packed: bool) -> None:
        if run.scheduler and not packed:
            raise InputError(
                "With --scheduler, IMAGES must be a pack that the workers can open. "
                "Make one with `neurodr pack IMAGES -o PACK`."
            )
        require_memory(n_scans, n_voxels, packed)

    loaded_cohort = load_cohort(images, before_reading=check_cohort_size, **vars(cohort))
    parse_display_names(run, loaded_cohort)  # Validate the options before the fit.
    for part in get_measure_spaces(loaded_cohort.space).values():
        if run.underlay and isinstance(part, VolumeSpace):
            read_underlay(run.underlay, part)
    return loaded_cohort


def build_run_record(
    scans: Cohort, design: Design, seed: int, run: RunOptions, combat: bool = False
) -> dict[str, Any]:
    """Return the keys of run.json that `fit` and `associate` share."""
    return {
        "seed": seed,
        "underlay": run.underlay and Path(run.underlay).absolute(),
        "site": scans.site_column,
        "display_names": parse_display_names(run, scans),
        **build_cohort_record(scans, design, combat=combat),
    }


def parse_display_names(run: RunOptions, cohort: Cohort) -> dict[str, str]:
    """Return the display names in `run`, keyed by the column of `cohort` that each one names."""
    sources = (name for spec in cohort.follow_up.specs.values() for name in spec.columns)
    columns = [*cohort.targets, *cohort.covariates, *sources, *filter(None, [cohort.site_column])]
    by_spelling = {normalize_column_name(column): column for column in columns}
    display_names = {}
    for name, text in parse_pairs(run.display_name, "--display-name").items():
        if normalize_column_name(name) not in by_spelling:
            raise InputError(
                f"--display-name: {name!r} is no target, covariate or site of this run. "
                f"Expected one of: {format_truncated_list(by_spelling.values(), 12) or 'none'}."
            )
        display_names[by_spelling[normalize_column_name(name)]] = text
    return display_names


def build_cohort_record(
    cohort: Cohort, design: Design, fitted: bool = True, combat: bool = False
) -> dict[str, Any]:
    """Return the keys of run.json that describe `cohort` and `design`."""
    return {
        "targets": [_build_target_record(target, cohort, design) for target in design.targets],
        "covariates": [covariate.column for covariate in design.covariates],
        "splines": [covariate.column for covariate in design.covariates if covariate.curves],
        "group": ", ".join(cohort.group_columns) or None,
        "n_scans": len(cohort.rows),
        "n_people": len(set(cohort.people)),
        "space": cohort.space.kind,
        "focal": cohort.space.focal,
        "n_voxels": cohort.matrix.shape[1],
        "fwhm": cohort.space.fwhm,
        "voxel_size": cohort.space.voxel_size,
        "inputs": cohort.digests,
        "scan_change": design.scan_change,
        "reference": cohort.reference.conditions if cohort.reference else [],
        "exclusions": cohort.exclusion_counts,
        "steps": [*cohort.scan_steps, *iter_design_steps(cohort, design, fitted, combat)],
    }


def _build_target_record(target: Target, cohort: Cohort, design: Design) -> dict[str, Any]:
    keys = "name", "binary", "positive", "transform", "survival"
    record = {key: getattr(target, key) for key in keys} | {"label": target.name}
    if target.follow_up_kind:
        spec = design.specs[target.column]
        time_column = cohort.follow_up.specs.get(target.column, spec).time_column
        record |= {
            "label": spec.label,
            "time_unit": (parse_time_unit(time_column) or "") if time_column else "years",
        }
        record["baseline"] = None if target.survival else spec.column
    return record
