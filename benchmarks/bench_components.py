"""The ten shared eigenimages of `spca` against PCA, OPNMF, DictLearning and ANTsPy.

Each method is fitted to both halves of a cohort. Held-out variance is that of the other half,
standardised and smoothed to 10 mm, within the span of the components, over PCA's.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import nibabel as nib
import numpy as np
from scipy.linalg import orth
from scipy.optimize import linear_sum_assignment

from benchmarks import cohorts
from benchmarks.bench_scoreboard import smooth_standardized_scans
from benchmarks.cohorts import Case
from benchmarks.harness import Row, measure_cpu_seconds, run_in_older_python
from neurodr import SmoothSparsePCA
from neurodr.arrays import Array
from neurodr.solvers.folds import assign_group_folds
from neurodr.solvers.linalg import normalize_rows
from neurodr.solvers.smoothing import HeatKernel
from neurodr.spaces.registry import build_neighbour_graph

COMPONENT_COUNT, FWHM = 10, 10.0
COHORTS: dict[str, Callable[[], Case]] = {
    "cortex": partial(cohorts.load_cortex, "age"),
    "axial slices": partial(cohorts.load_oasis, "axial", "MMSE"),
    "coronal slices": partial(cohorts.load_oasis, "coronal", "MMSE"),
    "acute lesions": partial(cohorts.load_stroke, "nihss"),
    "fMRI": cohorts.load_pain,
    "IXI table": cohorts.load_ixi,
    "chronic lesions, set aside": cohorts.load_arc,
    "thalamus, set aside": cohorts.load_thalamus,
}


def fit_spca(case: Case) -> Array:
    return SmoothSparsePCA(COMPONENT_COUNT, mask=case.mask).fit(case.X).components_


def fit_opnmf(case: Case, iteration_count: int = 1500) -> Array:
    """Fit orthonormal projective NMF (Sotiras et al. 2015) to the smoothed scans, from NNDSVD."""
    feature_count = case.X.shape[1]
    heat = HeatKernel(build_neighbour_graph(case.mask, feature_count), feature_count)
    X = heat.smooth(case.X - min(case.X.min(), 0), FWHM)
    axes = _compute_principal_axes(X)
    signs = np.sign(np.sum(axes * np.abs(axes), axis=1, keepdims=True))
    maps = normalize_rows(np.maximum(signs * axes, 0)) + 1e-6
    for _ in range(iteration_count):
        products = (maps @ X.T) @ X
        maps *= products / np.maximum((products @ maps.T) @ maps, 1e-30)
        maps = np.maximum(maps / np.sqrt(np.linalg.norm(maps @ maps.T, 2)), 1e-16)
    return maps


def fit_dict_learning(case: Case) -> Array:
    from nilearn.decomposition import DictLearning
    from nilearn.masking import unmask

    # Its default alpha of 10 leaves no component in a hundred scans.
    model = DictLearning(
        n_components=COMPONENT_COUNT, alpha=1, mask=case.mask, smoothing_fwhm=FWHM, random_state=0
    )
    return model.fit(unmask(case.X, case.mask)).components_


def fit_ants(case: Case) -> Array:
    """Fit ANTsPy's `sparse_decom2`, with the scans on both sides."""
    mask, voxel_sizes = (
        np.asarray(case.mask.dataobj, np.float32),
        nib.affines.voxel_sizes(case.mask.affine),
    )
    scans = smooth_standardized_scans(case, FWHM).astype(float)
    return run_in_older_python(
        "ants.components", scans, mask, voxel_sizes.tolist(), COMPONENT_COUNT
    )


METHODS = {
    "spca": fit_spca,
    "OPNMF": fit_opnmf,
    "DictLearning": fit_dict_learning,
    "ANTsPy": fit_ants,
}
_VOLUME_METHODS, _VOLUME_COHORT = ("DictLearning", "ANTsPy"), "fMRI"


def _compute_principal_axes(X: Array) -> Array:
    return normalize_rows(np.linalg.eigh(X @ X.T)[1][:, : -COMPONENT_COUNT - 1 : -1].T @ X)


def _compute_matched_cosine(first: Array, second: Array) -> float:
    cosines = np.abs(normalize_rows(first) @ normalize_rows(second).T)
    return float(cosines[linear_sum_assignment(cosines, maximize=True)].mean())


def measure_halves(fit: Callable[[Case], Array], case: Case, seed: int) -> list[float]:
    """Return the held-out variance over PCA's, the split-half cosine and the CPU seconds a fit."""
    halves = [assign_group_folds(case.groups, 2, seed) == half for half in (0, 1)]
    smoothed = smooth_standardized_scans(case, FWHM)
    centered = [smoothed[rows] - smoothed[rows].mean(axis=0) for rows in halves]
    fits = [measure_cpu_seconds(partial(fit, case.take(rows))) for rows in halves]
    seconds, components = zip(*fits, strict=True)
    ratios = [
        np.sum((held_out @ orth(maps.T)) ** 2)
        / np.sum((held_out @ _compute_principal_axes(training).T) ** 2)
        for maps, training, held_out in zip(components, centered, centered[::-1], strict=True)
    ]
    return [np.mean(ratios), _compute_matched_cosine(*components), np.mean(seconds)]


def run(
    methods: Sequence[str] = tuple(METHODS), names: Sequence[str] = tuple(COHORTS), repeats: int = 2
) -> Iterator[Row]:
    for name in names:
        case = COHORTS[name]()
        fit_spca(case.take(slice(20)))  # Loads the compiled kernels.
        for method in methods:
            if method in _VOLUME_METHODS and name != _VOLUME_COHORT:
                continue
            results = [measure_halves(METHODS[method], case, seed) for seed in range(repeats)]
            variance, cosine, seconds = np.mean(results, axis=0)
            target = 0.9 if method == "spca" else None
            yield Row(f"{name}, {method}: held-out variance over PCA's", variance, target)
            yield Row(f"{name}, {method}: split-half cosine", cosine)
            yield Row(f"{name}, {method}: CPU seconds", seconds)
        noise = replace(case, X=np.random.default_rng(0).permuted(case.X, axis=0))
        cosine = measure_halves(fit_spca, noise, 0)[1]
        yield Row(f"{name}, spca: split-half cosine of noise", cosine)
