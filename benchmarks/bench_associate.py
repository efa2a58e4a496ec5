"""The cost of one resample of `associate`, against nilearn, MRtrix and the `tfce` package.

Each cost is the difference between a short run and a longer one, so set-up does not count.
neurodr's includes maximum t and the counts for the false discovery rate.
"""

import resource
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np

from benchmarks.harness import Row, make_resampling_context, measure_cpu_seconds
from neurodr.association.inference import ResamplingContext, compute_associations
from neurodr.association.tfce import TFCE
from neurodr.simulate.brain import simulate_brain
from neurodr.spaces.volume import VolumeSpace


def measure_marginal_ms(work: Callable[[int], object], short_count: int, long_count: int) -> float:
    """Return the CPU milliseconds of each further resample in `work(count)`."""
    work(short_count)  # The first call pays for imports and compilation.
    short, long = (measure_cpu_seconds(partial(work, n))[0] for n in (short_count, long_count))
    return 1000 * (long - short) / (long_count - short_count)


def _measure_resample_ms(context: ResamplingContext) -> float:
    return measure_marginal_ms(lambda count: compute_associations([context], count, 0), 100, 200)


def _measure_mrtrix_ms(X: np.ndarray, scores: np.ndarray, space: VolumeSpace) -> float:
    """Return the CPU milliseconds of each further shuffle of `mrclusterstats`."""
    with TemporaryDirectory() as directory:
        root, seconds = Path(directory), []
        for index, scan in enumerate(X):
            nib.save(space.image(scan), root / f"{index}.nii")
        nib.save(space.build_mask_image(), root / "mask.nii")
        (root / "files.txt").write_text("".join(f"{index}.nii\n" for index in range(len(X))))
        np.savetxt(root / "design.txt", np.column_stack([np.ones(len(X)), scores]))
        (root / "contrast.txt").write_text("0 1\n")
        for count in (2, 5):
            command = "mrclusterstats files.txt design.txt contrast.txt mask.nii out_ -quiet -force"
            start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            arguments = [*command.split(), "-nthreads", "0", "-nshuffles", str(count)]
            subprocess.run(arguments, cwd=root, check=True)
            seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)
    return 1000 * (seconds[1] - seconds[0]) / 3


def compare_with_peers(n_scans: int, voxel_size: float) -> Iterator[Row]:
    import tfce
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    cohort = simulate_brain(n_scans, 0, voxel_size)
    X, scores, space = cohort.X, cohort.table["score"].to_numpy(), cohort.space
    context, enhance = make_resampling_context(X, scores), TFCE.from_space(space)
    masker = NiftiMasker(space.build_mask_image()).fit()

    def run_nilearn(count: int, **options: object) -> None:
        permuted_ols(scores[:, None], X, n_perm=count, random_state=0, **options)

    z = context.test.z
    volume = np.asarray(space.image(z).dataobj)
    neurodr_ms = measure_marginal_ms(lambda count: [enhance(z) for _ in range(count)], 1, 11)
    peer_ms = measure_marginal_ms(
        lambda count: [tfce.tfce(volume, connectivity=6) for _ in range(count)], 1, 11
    )
    yield Row("the TFCE transform (CPU ms)", neurodr_ms)
    yield Row("times faster than the tfce package", peer_ms / neurodr_ms, 2)
    neurodr_ms = _measure_resample_ms(context)
    yield Row("a resample of maximum t and FDR (CPU ms)", neurodr_ms)
    peer_ms = measure_marginal_ms(run_nilearn, 5, 105)
    yield Row("times faster than nilearn's maximum t", peer_ms / neurodr_ms)
    neurodr_ms = _measure_resample_ms(replace(context, tfce=enhance))
    yield Row("a resample of all three corrections (CPU ms)", neurodr_ms)
    peer_ms = measure_marginal_ms(partial(run_nilearn, tfce=True, masker=masker), 2, 4)
    yield Row("times faster than nilearn's TFCE", peer_ms / neurodr_ms, 150)
    yield Row(
        "times faster than MRtrix's TFCE", _measure_mrtrix_ms(X, scores, space) / neurodr_ms, 150
    )
    within = make_resampling_context(X, np.arange(n_scans) % 4, np.arange(n_scans) // 4)
    within_ms = _measure_resample_ms(replace(within, tfce=enhance))
    yield Row("cost of a within-subject design over a plain one", within_ms / neurodr_ms, None, 3)


def measure_scaling(n_scans: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    X, scores = rng.random((n_scans, 4000), np.float32), rng.standard_normal(n_scans)

    def run_test(n: int) -> None:
        compute_associations([make_resampling_context(X[:n], scores[:n])], 300, 0)

    small, large = (measure_cpu_seconds(partial(run_test, n))[0] for n in (n_scans // 10, n_scans))
    yield Row(f"{n_scans:,} scans of 4,000 voxels, 300 resamples (CPU s)", large)
    yield Row("over the time for a tenth of the scans", large / small, None, 12)


def run(n_scans: int = 400, voxel_size: float = 2.0, max_scans: int = 40_000) -> Iterator[Row]:
    yield from compare_with_peers(n_scans, voxel_size)
    yield from measure_scaling(max_scans)
