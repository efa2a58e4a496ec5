"""The memory formulas against the peaks of real fits."""

import sys
from pathlib import Path

import pytest

from neurodr import SmoothSparsePCA
from neurodr.results.run_directory import read_record

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


@pytest.mark.parametrize(
    ("n_scans", "voxel_size"), [(60, 2.0), (1000, 4.0), (2000, 4.0), (2500, 8.0)]
)
def test_estimate_memory_bounds_measured_peaks(n_scans, voxel_size, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.command_usage import CORE_COUNT, measure_command
    from benchmarks.disk_cohorts import write_volumes

    write_volumes(tmp_path, n_scans, voxel_size)
    measure_command(tmp_path, "pack", "images", "-o", "cohort.pack")
    lightest = measure_command(
        tmp_path, "fit", "pca", "cohort.pack", "--components", "1", "--no-report", "-o", "run"
    )
    command = "fit spca cohort.pack --table clinical.csv --target score -o run --overwrite"
    # Explicit, because OMP_NUM_THREADS would otherwise limit the number of concurrent tasks.
    default = measure_command(tmp_path, *command.split(), f"--jobs={CORE_COUNT}")
    estimate = SmoothSparsePCA().estimate_memory(n_scans, read_record(tmp_path / "run")["n_voxels"])
    assert estimate.min_bytes < lightest.private * 1e9
    assert (
        default.private * 1e9
        < estimate.compute_peak_bytes(True, CORE_COUNT)
        < 2 * default.private * 1e9
    )
