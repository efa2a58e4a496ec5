"""Default commands on a pack of 40,000 volumes at 4 mm."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.command_usage import measure_command
from benchmarks.disk_cohorts import write_volumes
from benchmarks.harness import Row

JOBS = {
    "spca": "fit spca",
    "greedy": "fit greedy --atlas atlas.nii.gz",
    "group-lars": "fit group-lars --atlas atlas.nii.gz",
    "ridge": "fit ridge",
    "associate": "associate",
}
_INPUTS = "cohort.pack --table clinical.csv --target score"


def ensure_pack(parent: Path, n_scans: int, voxel_size: float) -> Path:
    """Return the directory of a packed cohort of this size, writing it if it is missing."""
    directory = parent / f"{n_scans}-scans-{voxel_size:g}-mm"
    if not (directory / "cohort.pack").exists():
        directory.mkdir(parents=True)
        write_volumes(directory, n_scans, voxel_size)
        measure_command(directory, "pack", "images", "-o", "cohort.pack")
        rmtree(directory / "images")
    return directory


def run(
    jobs: Sequence[str] = ("spca", "greedy"),
    n_scans: int = 40_000,
    voxel_size: float = 4.0,
    cache_directory: str | None = None,
) -> Iterator[Row]:
    """Run `jobs`. The pack is kept in `cache_directory`, if one is given, and used again."""
    with TemporaryDirectory() as scratch:
        directory = ensure_pack(Path(cache_directory or scratch), n_scans, voxel_size)
        for job in jobs:
            command = f"{JOBS[job]} {_INPUTS} -o {job} --overwrite"
            usage = measure_command(directory, *command.split())
            yield Row(f"{job}, {n_scans:,} scans at {voxel_size:g} mm: seconds", usage.seconds)
            yield Row(f"{job}: CPU seconds", usage.cpu)
            yield Row(f"{job}: peak private GB", usage.private, max_value=2)
            if job != "associate":
                r2 = pd.read_csv(directory / job / "metrics.csv")["r2"][0]
                yield Row(f"{job}: held-out R² (0.64 is the limit)", r2)
