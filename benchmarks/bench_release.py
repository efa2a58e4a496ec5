"""Whole commands beside an earlier release, in one run, so that a regression shows as a ratio.

The release is exported from git and run with this environment's libraries. CPU time and memory are
those of the command's own process, without the processes that draw charts.
"""

import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.command_usage import Usage, measure_command
from benchmarks.disk_cohorts import write_volumes
from benchmarks.harness import get_reference_directory

PREVIOUS_RELEASE = "d436b56"
_PERMUTATION_COUNTS = 19, 59  # Their difference excludes the preparation of the folds.
_IXI = "--features {data}/ixi_tables/*thickness* --table {data}/ixi_tables/*.xlsx --target AGE"
_CORTEX = "{data}/spreng_thickness --table {data}/spreng_thickness/participants.tsv --target age"
_LESIONS = (
    "{data}/arc_lesions/lesions --table {data}/arc_lesions/participants.tsv --target wab_aq "
    "--voxel-size 3"
)
_SMALL = "small/images --table small/clinical.csv --target score"
_LARGE = "large/images --table large/clinical.csv --target score"
JOBS = {
    "spca, IXI thickness": f"fit spca {_IXI}",
    "spca, cortex": f"fit spca {_CORTEX}",
    "spca, chronic lesions at 3 mm": f"fit spca {_LESIONS}",
    "spca, 400 volumes at 2 mm": f"fit spca {_LARGE}",
    "spca, 120 volumes at 4 mm": f"fit spca {_SMALL} --no-report",
    **{
        f"the same, {count} permutations": f"fit spca {_SMALL} --no-report --permutations {count}"
        for count in _PERMUTATION_COUNTS
    },
    "greedy, IXI thickness": f"fit greedy {_IXI}",
    "group-lasso, 120 volumes": f"fit group-lasso {_SMALL} --atlas small/atlas.nii.gz",
    "lle, cortex": f"fit lle {_CORTEX}",
    "sparse-lle, cortex": f"fit sparse-lle {_CORTEX}",
    "associate, cortex": f"associate {_CORTEX}",
}


def export_release(revision: str, directory: Path) -> dict[str, str]:
    """Export `revision` to `directory`, and return the environment that imports it."""
    directory.mkdir()
    archive = subprocess.check_output(
        ["git", "archive", revision, "neurodr", "cli"], cwd=Path(__file__).parents[1]
    )
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    (directory / "cli").rename(directory / "neurodr_cli")
    return {"PYTHONPATH": str(directory)}


def time_job(directory: Path, command: str, environment: dict[str, str]) -> Usage:
    """Run `command` twice and return the faster run, since the first may compile kernels."""
    words = [word.format(data=get_reference_directory()) for word in command.split()]
    arguments = *words, "-o", words[0], "--overwrite"
    usages = [measure_command(directory, *arguments, environment=environment) for _ in range(2)]
    return min(usages, key=lambda usage: usage.seconds)


def run(jobs: Sequence[str] = tuple(JOBS), release: str = PREVIOUS_RELEASE) -> Iterator[str]:
    yield "| Job | Seconds | CPU seconds | Peak GB | Seconds before | Times as fast |"
    yield "|---" * 6 + "|"
    with TemporaryDirectory() as scratch:
        directory = Path(scratch)
        environments = {}, export_release(release, directory / "release")
        for name, size in {"small": (120, 4.0), "large": (400, 2.0)}.items():
            if any(f"{name}/" in JOBS[job] for job in jobs):
                (directory / name).mkdir()
                write_volumes(directory / name, *size)
        for job in jobs:
            current, previous = (time_job(directory, JOBS[job], env) for env in environments)
            yield (
                f"| {job} | {current.seconds:.1f} | {current.cpu:.1f} | {current.peak:.2f} "
                f"| {previous.seconds:.1f} | {previous.seconds / current.seconds:.2f} |"
            )
