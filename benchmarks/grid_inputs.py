"""Cohorts of each kind of space on disk, each with scores, an age and a time to an event."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.disk_cohorts import write_table
from neurodr.simulate.cortex import simulate_cortex
from neurodr.simulate.regions import simulate_regions

SEED = 79
BATTERY = ["score", "memory", "fluency"]


@dataclass(frozen=True)
class Source:
    """Where a cohort's scans are, as the keywords of `load_cohort`, and as files."""

    scans: dict[str, Any]
    atlas: dict[str, Any]
    one_scan: dict[str, Any]
    files: Path  # a glob
    first_file: Path


def write_atlas_volumes(n_scans: int, voxel_size: float, directory: Path) -> Source:
    simulate_regions(n_scans, SEED, voxel_size, 100).write(directory)
    first = min((directory / "images").iterdir())
    return Source(
        {"images": [directory / "images"]},
        {"atlas": [directory / "atlas.nii.gz"]},
        {"images": [first]},
        directory / "images/*",
        first,
    )


def write_surfaces(n_scans: int, directory: Path) -> Source:
    simulate_cortex(n_scans, SEED).write(directory)
    first = min((directory / "subjects").iterdir()) / "surf"
    return Source(
        {"images": [directory / "subjects"]},
        {"atlas": sorted(directory.glob("*.annot"))},
        {"images": sorted(first.iterdir())},
        directory / "subjects/*/surf/*",
        first / "*",
    )


def write_regional_table(n_scans: int, n_regions: int, directory: Path) -> Source:
    write_table(directory, n_scans, n_regions, SEED)
    table, first = directory / "regions.csv", directory / "first.csv"
    pd.read_csv(table, nrows=1).to_csv(first, index=False)
    all_scans, one_scan = ({"images": [], "features": [path]} for path in (table, first))
    return Source(all_scans, {}, one_scan, table, first)


def add_clinical_columns(path: Path) -> None:
    """Add `BATTERY`, an age and a survival time, all related to the score, to the table `path`."""
    table, rng = pd.read_csv(path), np.random.default_rng(SEED)
    score = (table["score"] - table["score"].mean()) / table["score"].std()
    columns = {name: score + rng.standard_normal(len(table)) for name in BATTERY[1:]}
    age = 70 - 3 * score + rng.uniform(-10, 10, len(table))
    death, end = rng.exponential(30 * np.exp(score)), rng.uniform(6, 48, len(table))
    survival = {"months": np.minimum(death, end), "died": (death < end) * 1}
    table.assign(**columns, age=age, **survival).to_csv(path, index=False)


INPUTS: dict[str, Callable[[Path], Source]] = {
    "small volumes": partial(write_atlas_volumes, 120, 5.0),
    "small surfaces": partial(write_surfaces, 80),
    "small table": partial(write_regional_table, 150, 68),
    "large volumes": partial(write_atlas_volumes, 600, 3.0),
    "large surfaces": partial(write_surfaces, 500),
    "large table": partial(write_regional_table, 4500, 500),
}
