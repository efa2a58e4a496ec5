"""Simulated cohorts on disk, and the demonstration that fits one."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from neurodr.errors import InputError
from neurodr.options import CohortOptions, RunOptions
from neurodr.parallel.threads import limit_threads
from neurodr.results.run_directory import stage_run
from neurodr.simulate.registry import get_simulator
from neurodr.workflows.finalize import finalize_run

REPLICATION = "replication"  # the output subdirectory of the demonstration's second clinic
_DEMO_SCANS = 240


def simulate_run(
    design: str, output: str | Path, run: RunOptions = RunOptions(), **settings: Any
) -> None:
    """Write the simulated cohort `design` to `output`. A setting of None keeps its default."""
    function = get_simulator(design)
    settings = {name: value for name, value in settings.items() if value is not None}
    if unknown := settings.keys() - inspect.signature(function).parameters:
        raise InputError(f"The {design} design takes no --{min(unknown).replace('_', '-')}.")
    with limit_threads(run.jobs), stage_run(Path(output), run.overwrite, "simulate") as staging:
        function(**settings).write(staging.path)
        record = {"kind": "simulate", "design": design, "options": settings}
        finalize_run(staging, record, report=False, command=run.command)


def run_demo(output: str | Path, run: RunOptions = RunOptions()) -> None:
    """Simulate two clinics, fit `spca` to the first in `output`, and replicate in the second."""
    from neurodr.workflows.apply import apply_run
    from neurodr.workflows.fit import fit_run

    cohort = Path(output) / "cohort"
    simulate_run("sample", cohort, run, n_scans=_DEMO_SCANS, voxel_size=4.0)
    second = CohortOptions(table=[cohort / "clinical.csv"], where=["clinic=B"])
    first = replace(
        second,
        where=["clinic=A"],
        target=["MMSE"],
        covariate=["age"],
        atlas=cohort / "atlas.nii.gz",
        labels=cohort / "atlas.tsv",
    )
    fit_run("spca", cohort / "images", output, first, run=run)
    apply_run(output, cohort / "images", Path(output) / REPLICATION, second, run=run)
