"""Normative models: calibration on real cohorts, log loss beside PCNtoolkit, and CPU time."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.preprocessing import scale

from benchmarks.harness import (
    Row,
    get_reference_directory,
    measure_cpu_seconds,
    run_in_older_python,
)
from neurodr import CohortOptions, RunOptions, SmoothSparsePCA, StudyOptions, fit_run, load_cohort
from neurodr.arrays import Array
from neurodr.cohort.cohort import Cohort
from neurodr.cohort.reference import Reference
from neurodr.inference.application import Application
from neurodr.inference.frozen import FrozenModel
from neurodr.inference.normative import Deviations, fit_normative_model, score_deviations
from neurodr.methods.normative import NormativeModel
from neurodr.simulate.brain import simulate_brain

_CONTROL_COUNT = 30
_CONTROL_DRAW_COUNT = 10


def load_ixi(pattern: str) -> Cohort:
    directory = get_reference_directory() / "ixi_tables"
    table = pd.read_excel(directory / "IXI_demographics_filtered_fixed.xlsx", engine="openpyxl")
    columns = {"subject_data_dirname": "id", "AGE": "age", "SEX_ID (1=m, 2=f)": "sex"}
    table = table[list(columns)].rename(columns=columns).drop_duplicates("id")
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "clinical.csv")
        table.assign(site=table["id"].str.split("-").str[1]).to_csv(path, index=False)
        features = sorted(directory.glob(pattern))
        return load_cohort((), features=features, table=path, covariate=["age", "sex"], site="site")


def load_cortex() -> Cohort:
    directory = get_reference_directory() / "spreng_thickness"
    table = directory / "participants.tsv"
    return load_cohort(directory / "thickness", table=table, covariate=["age", "sex"], site="site")


def load_slices() -> Cohort:
    """Load the coronal slices of the subjects without dementia."""
    directory = get_reference_directory() / "oasis_slices"
    table = directory / "oasis_cross-sectional.csv"
    return load_cohort(directory / "coronal", table=table, covariate=["Age", "M/F"], where="CDR=0")


COHORTS = {
    "IXI thickness": partial(load_ixi, "*thickness*"),
    "IXI volumes": partial(load_ixi, "*asegstats*"),
    "cortex": load_cortex,
    "slices": load_slices,
}


def fit_model(cohort: Cohort, is_reference: Array | None = None) -> tuple[FrozenModel, Deviations]:
    is_reference = np.ones(len(cohort.rows), bool) if is_reference is None else is_reference
    components = SmoothSparsePCA(mask=cohort.space)
    frozen, _, deviations = fit_normative_model(cohort, is_reference, components, StudyOptions())
    return frozen, deviations


def compute_extreme_fraction(z_scores: Array) -> float:
    return np.mean(np.abs(z_scores[~np.isnan(z_scores)]) > 1.96)


def build_calibration_row(label: str, z_scores: Array) -> Row:
    return Row(f"{label}: beyond ±1.96", compute_extreme_fraction(z_scores), 0.04, 0.06)


def measure_calibration(name: str) -> Iterator[Row]:
    cohort = COHORTS[name]()
    z_scores = fit_model(cohort)[1].z_scores
    thirds = pd.qcut(cohort.covariates.iloc[:, 0], 3, labels=False).to_numpy()
    for index, label in enumerate(["youngest", "middle", "oldest"]):
        yield build_calibration_row(f"{name}, {label} third", z_scores[thirds == index])
    yield Row(f"{name}: below −1.96", np.sum(z_scores < -1.96) / np.isfinite(z_scores).sum())
    is_reference = np.arange(len(z_scores)) % 2 == 0
    eigenimage_z = fit_model(cohort, is_reference)[1].summary_z_scores.filter(regex=r"^c\d+$")
    for label, rows in ("the reference", is_reference), ("other controls", ~is_reference):
        yield Row(f"{name}: SD of eigenimage z in {label}", eigenimage_z[rows].to_numpy().std())
    if cohort.sites is not None:
        yield from measure_new_sites(name, cohort)


def measure_new_sites(name: str, cohort: Cohort) -> Iterator[Row]:
    """Fit to the largest site; score each other site's subjects given random controls there."""
    largest_site, *other_sites = pd.Series(cohort.sites).value_counts().index
    frozen = fit_model(cohort.take(np.flatnonzero(cohort.sites == largest_site)))[0]
    rng = np.random.default_rng(0)
    for site in other_sites:
        new, z_scores = cohort.take(np.flatnonzero(cohort.sites == site)), []
        fingerprints = frozen.fingerprints.project_cohort(new)
        for _ in range(_CONTROL_DRAW_COUNT):
            is_control = rng.permutation(len(new.rows)) < _CONTROL_COUNT
            reference = Reference([], is_control, np.full(len(is_control), "other"))
            application = Application(frozen, replace(new, reference=reference), fingerprints)
            z_scores.append(score_deviations(application).z_scores[~is_control])
        yield build_calibration_row(f"{name}, new site {site}", np.vstack(z_scores))


def compare_with_pcntoolkit(name: str) -> Iterator[Row]:
    """Train on two thirds. Log losses are in nats per value, for standardised features."""
    cohort = COHORTS[name]()
    cohort = cohort.take(np.flatnonzero(np.isfinite(cohort.X).all(axis=1)))
    is_test = np.arange(len(cohort.rows)) % 3 == 0
    training, test = (cohort.take(np.flatnonzero(rows)) for rows in (~is_test, is_test))
    fit_model(training)  # Compiles the kernels.
    seconds, (frozen, _) = measure_cpu_seconds(partial(fit_model, training))
    stds = cohort.X.std(axis=0)
    yield Row(
        f"{name}, neurodr: log loss", np.mean(compute_log_losses(frozen, test) - np.log(stds))
    )
    yield Row(f"{name}, neurodr with five folds and eigenimages: CPU seconds", seconds)
    Y = scale(cohort.X.astype(float))
    arguments = cohort.covariates.to_numpy(float), pd.factorize(cohort.sites)[0], Y, is_test
    peer_seconds, losses = measure_cpu_seconds(
        partial(run_in_older_python, "pcntoolkit", *arguments, venv=".venv-pcntoolkit")
    )
    yield Row(f"{name}, PCNtoolkit: log loss", np.mean(losses))
    yield Row(f"{name}, PCNtoolkit: CPU time over neurodr's", peer_seconds / seconds, min_value=100)


def compute_log_losses(frozen: FrozenModel, cohort: Cohort) -> Array:
    """Return the (n, p) negative log densities of `cohort`, in the units of its features."""
    model, view = frozen.model, frozen.build_view(cohort)
    assert isinstance(model, NormativeModel) and frozen.scaling and frozen.combat
    site_indices = pd.Index(frozen.combat.sites).get_indexer(cohort.sites)
    stds = model.compute_stds(view.design, model.log_variances, model.site_errors[site_indices])
    densities = stats.t.logpdf(view.read_block(slice(None)), model.degrees_of_freedom, scale=stds)
    return -densities - np.log(frozen.scaling.scales * frozen.combat.scales[site_indices])


def measure_speed(scan_count: int, voxel_size: float) -> Iterator[Row]:
    """Time a cohort of simulated brains, whose score stands in for age."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        simulate_brain(scan_count, voxel_size=voxel_size).write(directory)
        images, table = directory / "images", directory / "clinical.csv"
        load = partial(load_cohort, images, table=table, covariate="score")
        fit_model(load().take(np.arange(40)))  # Compiles the kernels.
        load_seconds, cohort = measure_cpu_seconds(load)
        label = f"{scan_count} scans of {cohort.space.n_features:,} voxels"
        yield Row(f"{label}, loading: CPU seconds", load_seconds)
        seconds, _ = measure_cpu_seconds(partial(fit_model, cohort))
        yield Row(f"{label}, fit and z scores: over loading", seconds / load_seconds, max_value=2)
        options, run = (
            CohortOptions(table=table, covariate="score"),
            RunOptions(report=False, jobs=1),
        )
        seconds, _ = measure_cpu_seconds(
            partial(fit_run, "normative", images, directory / "run", options, run=run)
        )
        yield Row(f"{label}, whole run without a report: over loading", seconds / load_seconds)


def run(
    parts: Sequence[str] = ("calibration", "peer", "speed"),
    cohorts: Sequence[str] = tuple(COHORTS),
    scan_count: int = 400,
    voxel_size: float = 2,
) -> Iterator[Row]:
    if "calibration" in parts:
        for name in cohorts:
            yield from measure_calibration(name)
    if "peer" in parts:
        yield from compare_with_pcntoolkit("IXI thickness")
    if "speed" in parts:
        yield from measure_speed(scan_count, voxel_size)
