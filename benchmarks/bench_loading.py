"""Loading gzipped 2 mm maps beside nilearn's NiftiMasker, and the search for near-duplicates."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, measure_best_cpu_seconds, measure_cpu_seconds
from neurodr.cohort.load import load_cohort
from neurodr.io.similarity import CountSketch, find_near_duplicates
from neurodr.simulate.brain import simulate_brain


def run(n_scans: int = 250, max_scans: int = 40_000) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        simulate_brain(n_scans, voxel_size=2).write(directory)
        yield from compare_with_nilearn(directory)
    yield from measure_duplicate_search(max_scans)


def measure_duplicate_search(n_scans: int) -> Iterator[Row]:
    """Time the search for near-duplicates, which is quadratic in `n_scans`."""
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((n_scans, 4096), np.float32)
    matrix[-100:] = matrix[:100] + 0.5 * matrix[-100:]
    rows = np.arange(n_scans)

    def search_pairs() -> np.ndarray:
        return find_near_duplicates(
            CountSketch.fit(matrix, rows, False).transform(matrix, rows), False
        )

    seconds, pairs = measure_cpu_seconds(search_pairs)
    planted = pairs[:, 0] - pairs[:, 1] == n_scans - 100
    yield Row(f"near-duplicates among {n_scans:,} scans, CPU s", seconds)
    yield Row("near-duplicates found, of 100", planted.sum(), min_value=100)
    yield Row("unrelated pairs reported", (~planted).sum(), max_value=0)


def compare_with_nilearn(directory: Path) -> Iterator[Row]:
    from nilearn.maskers import NiftiMasker

    images, mask = directory / "images", directory / "mask.nii.gz"
    files = sorted(images.iterdir())
    cases = {
        "given mask": ({"mask": mask}, {"mask_img": mask}),
        "automatic mask": ({}, {}),
        "given mask, 6 mm": ({"mask": mask, "fwhm": 6}, {"mask_img": mask, "smoothing_fwhm": 6}),
    }
    for case, (options, settings) in cases.items():
        masker = NiftiMasker(dtype="float32", standardize=None, reports=False, **settings)
        neurodr_seconds, cohort = measure_best_cpu_seconds(partial(load_cohort, images, **options))
        nilearn_seconds, matrix = measure_best_cpu_seconds(partial(masker.fit_transform, files))
        yield Row(f"{case}: neurodr, CPU s", neurodr_seconds)
        yield Row(f"{case}: NiftiMasker, CPU s", nilearn_seconds)
        yield Row(f"{case}: times faster", nilearn_seconds / neurodr_seconds)
        if options:
            yield Row(
                f"{case}: largest difference", np.abs(cohort.X - matrix).max(), max_value=1e-5
            )
