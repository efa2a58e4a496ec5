"""Every command on each kind of space, small and large, beside its floor and its fastest peer.

*Command* is the whole default command on two cores: start-up, reading, folds, baselines and report.
Its floor is `floors.py` in a process of its own, which reads the same files and then forms one Gram
matrix (fits and tests), stops (`check`, `pack`, `apply`), or draws one curve (the rest).

*Python* is the CPU seconds of one library call on one thread, after the imports: an estimator's
`fit` on arrays, with its mask, or the command's function without a report. Its floor is the Gram
matrix, the reading, or the curve. A peer is timed in the same way, up to `timeout_seconds`. It
often does less: see `grid_peers.py`.
"""

import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import neurodr
from benchmarks import floors
from benchmarks import grid_peers as peers
from benchmarks.command_usage import measure_command
from benchmarks.grid_inputs import BATTERY, INPUTS, Source, add_clinical_columns
from benchmarks.harness import (
    format_table_header,
    format_table_row,
    make_estimator,
    measure_cpu_seconds_within,
    run_association,
)
from neurodr import CohortOptions, RunOptions, StudyOptions
from neurodr.methods.registry import METHODS

PERMUTATIONS = 500  # in Python, for `associate` and its peer; the command makes its default 5,000
RESAMPLES = {"permutations": 19, "bootstraps": 10}
_RUN = RunOptions(overwrite=True, report=False, jobs=1)
_COLUMNS = "Command, s", "Its CPU s", "Its floor, s", "Python, CPU s", "Its floor", "Peer", "CPU s"


@dataclass(frozen=True)
class Job:
    name: str
    command: list[str]
    floor: tuple[str, Path]  # the arguments of floors.py
    python: Callable[[], Any] | None = None
    python_floor: Callable[[], Any] | None = None
    peer_name: str = ""
    peer: Callable[[], Any] | None = None


def format_flags(images: Sequence[Path] = (), **options: Sequence[Any]) -> list[str]:
    """Return the keywords of `load_cohort` as a command line."""
    pairs = (f"--{key}={value}" for key, values in options.items() for value in values)
    return [*map(str, images), *pairs]


def format_output(name: str) -> list[str]:
    return ["-o", name, "--overwrite"]


def split_images(images: Sequence[Path], **options: Any) -> dict[str, Any]:
    """Return the keywords of `load_cohort` as those of a command's function."""
    return {"images": images, "cohort": CohortOptions(**options)}


def iter_analysis_jobs(directory: Path, source: Source, resampled: Sequence[str]) -> Iterator[Job]:
    """Yield the fits and tests. Each of the methods `resampled` also runs with `RESAMPLES`."""
    scans = source.scans | source.atlas | {"table": [directory / "clinical.csv"]}
    cohort, table = neurodr.load_cohort(**scans), pd.read_csv(directory / "clinical.csv")
    X, labels, floor = cohort.X, cohort.atlas.labels, ("fit", source.files)
    make_job = partial(Job, floor=floor, python_floor=partial(floors.compute_gram, X))
    for name in METHODS:
        targets = BATTERY if name == "spls" else ["score"]
        y, (peer_name, peer) = table[targets].squeeze(axis=1).to_numpy(), peers.FITS[name]
        command = ["fit", name, *format_flags(**scans, target=targets), *format_output(name)]
        yield make_job(
            name,
            command,
            python=partial(make_estimator(name, mask=cohort.space, regions=labels).fit, X, y),
            peer_name=peer_name,
            peer=partial(peer, X, y, labels),
        )
        if name in resampled:
            for option, count in RESAMPLES.items():
                yield Job(f"{name}, {count} {option}", [*command, f"--{option}={count}"], floor)
    fit_run = partial(neurodr.fit_run, output=directory / "python", run=_RUN)
    aged, followed = scans | {"covariate": ["age"]}, scans | {"survival": ["months,died"]}
    yield make_job(
        "normative",
        ["fit", "normative", *format_flags(**aged), *format_output("normative")],
        python=partial(fit_run, "normative", **split_images(**aged)),
        peer_name="scikit-learn's splines",
        peer=partial(peers.compute_spline_z_scores, X, table[["age"]]),
    )
    yield make_job(
        "prognosis",
        ["fit", "spca", *format_flags(**followed), *format_output("prognosis")],
        python=partial(fit_run, "spca", **split_images(**followed), study=StudyOptions(folds=0)),
        peer_name="PCA and statsmodels' Cox",
        peer=partial(peers.fit_cox, X, table["months"], table["died"]),
    )
    scores = table["score"].to_numpy()
    yield make_job(
        "associate",
        ["associate", *format_flags(**scans, target=["score"]), *format_output("associate")],
        python=partial(run_association, X, scores, PERMUTATIONS, cohort.space),
        peer_name="nilearn, without TFCE",
        peer=partial(peers.run_max_t, X, scores, PERMUTATIONS),
    )


def iter_reading_jobs(directory: Path, source: Source) -> Iterator[Job]:
    scored = source.scans | {"table": [directory / "clinical.csv"], "target": ["score"]}
    read_files = partial(floors.read_matrix, str(source.files))
    make_job = partial(Job, floor=("read", source.files), python_floor=read_files)
    check = partial(neurodr.check_cohort, **scored)
    yield make_job("check", ["check", *format_flags(**scored)], python=check)
    images, options = split_images(**source.scans).values()
    yield make_job(
        "pack",
        ["pack", *format_flags(**source.scans), *format_output("cohort.pack")],
        python=partial(neurodr.pack_images, images, directory / "python.pack", options, True),
    )


def iter_model_jobs(directory: Path, source: Source) -> Iterator[Job]:
    """Yield the jobs that use the runs of `iter_analysis_jobs`."""
    cohort, fitted = neurodr.load_cohort(**source.scans), directory / "spca"
    weights = neurodr.load_model(fitted).model.weights[0]
    make_job = partial(
        Job, floor=("plot", source.first_file), python_floor=partial(floors.draw_curve, weights)
    )
    yield make_job(
        "plot",
        ["plot", "spca", *format_output("figure.png")],
        python=partial(neurodr.plot_run, fitted, directory / "figure.png", overwrite=True),
        peer_name="matplotlib's bars" if cohort.space.kind == "features" else "nilearn, one map",
        peer=partial(peers.draw_map, cohort, weights),
    )
    yield make_job(
        "compare",
        ["compare", "spca", "greedy", *format_output("compared")],
        python=partial(
            neurodr.compare_runs,
            [fitted, directory / "greedy"],
            directory / "python-compared",
            run=_RUN,
        ),
    )
    one_scan = split_images(**source.one_scan) | {"run": _RUN}
    yield make_job(
        "explain",
        ["explain", "spca", *format_flags(**source.one_scan), *format_output("explained")],
        python=partial(
            neurodr.explain_run, fitted, output=directory / "python-explained", **one_scan
        ),
    )
    is_volume = cohort.space.kind == "volume"
    yield Job(
        "apply",
        ["apply", "spca", *format_flags(**source.one_scan), *format_output("applied")],
        ("read", source.first_file),
        partial(neurodr.apply_run, fitted, output=directory / "python-applied", **one_scan),
        partial(floors.read_matrix, str(source.first_file)),
        "NiftiMasker" if is_volume else "",
        partial(peers.apply_linear_model, cohort, weights, source.first_file),
    )


def time_floor(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, floors.__file__, *map(str, arguments)], check=True)
    return time.perf_counter() - start


def time_call(
    repeats: int, work: Callable[[], Any] | None, timeout_seconds: float = inf
) -> float | str:
    """Return the lowest CPU seconds of `repeats` calls of `work`."""
    if work is None:
        return ""
    with warnings.catch_warnings(action="ignore"):  # Some peers warn at every voxel.
        seconds = min(measure_cpu_seconds_within(timeout_seconds, work) for _ in range(repeats))
    return seconds if seconds < inf else f"> {timeout_seconds:g}"


def iter_rows(name: str, resampled: Sequence[str], timeout_seconds: float) -> Iterator[str]:
    """Small inputs come first, and repeat each call to exclude imports and compilation."""
    time_python = partial(time_call, 2 if name.startswith("small") else 1)
    with TemporaryDirectory() as scratch:
        directory, get_floor_seconds = Path(scratch), cache(time_floor)
        source, peer_seconds = INPUTS[name](directory), {"": ""}
        add_clinical_columns(directory / "clinical.csv")
        for jobs in (
            iter_analysis_jobs(directory, source, resampled),
            iter_reading_jobs(directory, source),
            iter_model_jobs(directory, source),
        ):
            for job in jobs:
                # Python goes first, so that the command finds its kernels compiled.
                python = time_python(job.python), time_python(job.python_floor)
                usage = measure_command(directory, *job.command)
                if job.peer_name not in peer_seconds:
                    peer_seconds[job.peer_name] = time_python(job.peer, timeout_seconds)
                command = usage.seconds, usage.cpu, get_floor_seconds(*job.floor)
                peer = job.peer_name, peer_seconds[job.peer_name]
                yield format_table_row(name, job.name, *command, *python, *peer)


def run(
    inputs: Sequence[str] = ("small table", "small volumes", "large surfaces"),
    resampled: Sequence[str] = ("spca", "greedy"),
    timeout_seconds: float = 3,
) -> Iterator[str]:
    yield format_table_header("Input", "Job", *_COLUMNS)
    for name in inputs:
        yield from iter_rows(name, resampled, timeout_seconds)
