"""The default `fit spca` on full-resolution surfaces, beside nilearn's masker and decoder."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.command_usage import CORE_COUNT, measure_command
from benchmarks.disk_cohorts import write_fsaverage_maps
from benchmarks.harness import Row

_COMMAND = "fit spca maps --mesh lh.white --mesh rh.white --table clinical.csv --target score"
_HEMISPHERES = {"left": "lh", "right": "rh"}


def time_nilearn(directory: Path) -> float:
    """Return the seconds to read the maps and fit nilearn's default decoder, in five folds."""
    from nilearn.decoding import DecoderRegressor
    from nilearn.surface import SurfaceImage

    start, table = time.perf_counter(), pd.read_csv(directory / "clinical.csv")
    meshes, maps = {}, {}
    for hemisphere, prefix in _HEMISPHERES.items():
        paths = (directory / f"maps/{prefix}.{subject_id}.mgh" for subject_id in table["id"])
        maps[hemisphere] = np.column_stack([nib.load(path).get_fdata().ravel() for path in paths])
        meshes[hemisphere] = directory / f"{prefix}.white"
    DecoderRegressor(cv=5, n_jobs=CORE_COUNT).fit(SurfaceImage(meshes, maps), table["score"])
    return time.perf_counter() - start


def run(n_scans: int = 400) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        directory = Path(scratch)
        write_fsaverage_maps(directory, n_scans)
        usage = measure_command(directory, *_COMMAND.split(), "-o", "run")
        yield Row(f"neurodr, {n_scans} scans of 327,684 vertices: seconds", usage.seconds)
        yield Row("neurodr: CPU seconds", usage.cpu)
        yield Row("neurodr: peak GB", usage.peak)
        yield Row("neurodr: held-out R²", pd.read_csv(directory / "run/metrics.csv")["r2"][0])
        nilearn_seconds = time_nilearn(directory)
    yield Row("nilearn: seconds", nilearn_seconds)
    yield Row("neurodr: times as fast", nilearn_seconds / usage.seconds)
