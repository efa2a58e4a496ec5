"""The `compare` workflow: the accuracy and the anatomy of several runs, target by target."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from neurodr.errors import InputError
from neurodr.options import RunOptions, parse_pairs
from neurodr.results.files import write_tables
from neurodr.results.run import Run
from neurodr.results.run_directory import stage_run
from neurodr.workflows.compare_accuracy import COMPARISON_COLUMNS, compare_accuracy
from neurodr.workflows.compare_anatomy import ANATOMY_COLUMNS, compare_anatomy
from neurodr.workflows.finalize import finalize_run, log_warnings
from neurodr.workflows.target_result import TargetResult


def compare_runs(
    runs: Sequence[str | Path],
    output: str | Path,
    rename: Sequence[str] = (),
    run: RunOptions = RunOptions(),
) -> None:
    """Set runs side by side, as `neurodr compare` does.

    Parameters
    ----------
    runs : sequence of path-like
        The directories of finished runs of `fit`, `apply` or `associate`.
    output : path-like
        The output directory to write.
    rename : sequence of str
        Pairs "OLD=NEW": a target, and its name in another cohort.
    run : RunOptions
        How to carry out the work.

    References
    ----------
    .. [1] Landis JR, Koch GG (1977). The measurement of observer agreement for categorical data.
       Biometrics 33, 159-174.
    .. [2] Nadeau C, Bengio Y (2003). Inference for the generalization error. Machine Learning 52,
       239-281.

    Examples
    --------
    >>> compare_runs(["runs/spca", "runs/greedy"], "runs/both")  # doctest: +SKIP
    """
    directories = list(dict.fromkeys(Path(path).resolve() for path in runs))
    root = os.path.commonpath([directory.parent for directory in directories])
    by_name = {str(directory.relative_to(root)): Run.read(directory) for directory in directories}
    aliases = {new: old for old, new in parse_pairs(rename, "--rename").items()}
    by_target = _group_by_target(by_name, aliases)
    if [source.kind for source in by_name.values()] == ["associate"]:
        raise InputError(f"{directories[0]} has maps but no accuracy: name another run to compare.")
    comparison: list[dict[str, Any]] = []
    anatomy: list[dict[str, Any]] = []
    with stage_run(Path(output), run.overwrite, "compare") as staging:
        for target in list(by_target):
            results = by_target.pop(target)  # Only one target's maps stay in memory.
            models = [result for result in results if result.run.kind != "associate"]
            comparison += [row | {"target": target} for row in compare_accuracy(models)]
            pairs = combinations((result for result in results if result.run.kind != "apply"), 2)
            anatomy += [compare_anatomy(*pair) | {"target": target} for pair in pairs]
        tables = {
            "comparison.csv": pd.DataFrame(comparison, columns=COMPARISON_COLUMNS),
            "anatomy.csv": pd.DataFrame(anatomy, columns=ANATOMY_COLUMNS),
        }
        write_tables(staging.path, tables)
        sources = [
            {"name": name, "path": source.directory, "method": source.method, "kind": source.kind}
            for name, source in by_name.items()
        ]
        reasons = (row["reason"] for row in anatomy if "reason" in row)
        notes = log_warnings([*_iter_interval_notes(by_name), *reasons])
        record = {"kind": "compare", "runs": sources, "aliases": aliases, "notes": notes}
        finalize_run(staging, record, run.report, run.command)


def _iter_interval_notes(runs: Mapping[str, Run]) -> Iterator[str]:
    for name, run in runs.items():
        if run.record.get("narrow_intervals"):
            yield (
                f"{name} was made by neurodr 0.1, whose intervals are narrower: they are not "
                "adjusted for the overlap of the folds' training sets."
            )


def _group_by_target(
    runs: Mapping[str, Run], aliases: Mapping[str, str]
) -> dict[str, list[TargetResult]]:
    """Group the results of `runs` by target name, after renaming by `aliases`."""
    by_target: dict[str, list[TargetResult]] = {}
    for name, run in runs.items():
        if not run.targets or run.kind not in ("fit", "apply", "associate"):
            raise InputError(f"{run.directory} has no target to compare.")
        for target in run.targets:
            label = aliases.get(target.name, target.name)
            by_target.setdefault(label, []).append(TargetResult(name, run, target))
    return by_target
