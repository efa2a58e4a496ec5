"""CPU time to read a wide table of regional measures, and to join a table to BIDS names."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row
from neurodr.cohort.matching.join import join_tables
from neurodr.errors import ErrorCollector
from neurodr.io.discovery import ScanList
from neurodr.io.tables.read import read_table
from neurodr.io.tables.values import read_numbers
from neurodr.options import CohortOptions


def write_table(path: Path, ids: list[str], n_columns: int) -> list[str]:
    names = [f"region{number}" for number in range(n_columns)]
    values = np.random.default_rng(0).normal(2.5, 0.2, (100, n_columns))
    rows = [",".join(f"{value:.3f}" for value in row) for row in values]
    with path.open("w") as file:
        file.write(",".join(["participant_id", *names]) + "\n")
        file.writelines(
            f"{name},{rows[row_index % len(rows)]}\n" for row_index, name in enumerate(ids)
        )
    return names


def run(n_rows: int = 40_000, n_columns: int = 1_000) -> Iterator[Row]:
    ids = [f"sub-{1_000_000 + number}" for number in range(n_rows)]
    with tempfile.TemporaryDirectory() as directory:
        wide, narrow = Path(directory, "wide.csv"), Path(directory, "narrow.csv")
        names = write_table(wide, ids, n_columns)
        start = time.process_time()
        read_numbers(read_table(wide), names)
        yield Row(f"Reading {n_rows:,} rows by {n_columns:,} (s)", time.process_time() - start)
        names = write_table(narrow, ids, 4)
        scans = ScanList([Path(directory, name, "anat", f"{name}_ses-2_gm.nii.gz") for name in ids])
        start = time.process_time()
        join_tables(scans, CohortOptions([narrow], names[:1], names[1:]), False, ErrorCollector())
        yield Row(f"Joining {n_rows:,} scans to their rows (s)", time.process_time() - start)
