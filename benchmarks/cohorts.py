"""The scoreboard's cases: real outcomes, known truth on real anatomy, and simulated designs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.stats import zscore

from benchmarks.harness import get_reference_directory
from neurodr import load_cohort
from neurodr.arrays import Array, Arrays
from neurodr.simulate.cohort import Simulation
from neurodr.simulate.registry import get_simulator


@dataclass(frozen=True)
class Case:
    X: Array
    y: Array
    groups: Array
    mask: Any = None  # an image, a space or an adjacency matrix
    regions: Array | None = None
    truth: Array | None = None  # (p,) booleans

    def take(self, rows: Array | slice) -> Case:
        return replace(self, X=self.X[rows], y=self.y[rows], groups=self.groups[rows])

    @property
    def positions(self) -> Array:
        """(p, 3) mm."""
        return nib.affines.apply_affine(self.mask.affine, np.argwhere(self.mask.dataobj))

    def select_sphere(self, centre: int, radius: float) -> Array:
        return np.linalg.norm(self.positions - self.positions[centre], axis=1) <= radius


def _cache_on_disk(load: Callable[..., Arrays]) -> Callable[..., Case]:
    """Cache the arrays of `load` in the directory that NEURODR_BENCH_CACHE names, if any."""

    @wraps(load)
    def load_case(*key: Any) -> Case:
        directory = os.environ.get("NEURODR_BENCH_CACHE")
        path = Path(directory or "", "-".join(map(str, [load.__name__, *key])) + ".npz")
        arrays = dict(np.load(path)) if directory and path.exists() else load(*key)
        if directory and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, **arrays)
        mask = nib.Nifti1Image(arrays.pop("mask").astype(np.uint8), arrays.pop("affine"))
        return Case(mask=mask, **{"groups": np.arange(len(arrays["y"]))} | arrays)

    return load_case


def _extract_arrays(source: Any, scores: pd.Series) -> Arrays:
    mask = source.space.build_mask_image()
    arrays = {"X": source.X, "y": scores.to_numpy(float), "affine": mask.affine}
    regions = {"regions": source.atlas.labels} if source.atlas else {}
    return arrays | regions | {"mask": np.asarray(mask.dataobj)}


@cache
@_cache_on_disk
def load_oasis(plane: str, target: str) -> Arrays:
    """A slice has no atlas, so its regions are squares of 16 mm."""
    directory = get_reference_directory() / "oasis_slices"
    cohort = load_cohort(
        directory / plane, table=directory / "oasis_cross-sectional.csv", target=target
    )
    arrays = _extract_arrays(cohort, cohort.targets[target])
    squares = np.unique(np.argwhere(arrays["mask"]) // 16, axis=0, return_inverse=True)[1]
    return arrays | {"regions": squares + 1}


@cache
@_cache_on_disk
def load_stroke(target: str) -> Arrays:
    directory = get_reference_directory() / "stroke_lesions"
    options = {"table": directory / "participants.tsv", "target": target, "voxel_size": 4.0}
    cohort = load_cohort(
        directory / "images",
        atlas=next((get_reference_directory() / "aal").glob("*.nii*")),
        **options,
    )
    return _extract_arrays(cohort, cohort.targets[target])


@cache
@_cache_on_disk
def load_arc() -> Arrays:
    """Load the chronic lesions at 4 mm, with the aphasia score and the JHU atlas."""
    directory = get_reference_directory() / "arc_lesions"
    options = {"table": directory / "participants.tsv", "target": "wab_aq", "voxel_size": 4.0}
    cohort = load_cohort(directory / "lesions", atlas=directory / "jhu156.nii.gz", **options)
    return _extract_arrays(cohort, cohort.targets["wab_aq"])


@cache
@_cache_on_disk
def load_pain() -> Arrays:
    """Load the fMRI maps of six temperatures for each subject, with the pain ratings."""
    directory = get_reference_directory() / "bmrk3_pain"
    table = pd.read_csv(directory / "participants.tsv", sep="\t")
    images = [nib.load(directory / f"maps/{scan_id}.nii.gz") for scan_id in table["scan_id"]]
    volumes = np.nan_to_num([image.get_fdata(dtype=np.float32) for image in images])
    mask = volumes.all(axis=0)
    return {
        "X": np.ascontiguousarray(volumes[:, mask]),
        "y": table["pain_rating"].to_numpy(float),
        "groups": pd.factorize(table["participant_id"])[0],
        "mask": mask,
        "affine": images[0].affine,
    }


@cache
def load_cortex(target: str) -> Case:
    """Load the vertex-wise cortical thickness of the subjects who have `target`."""
    directory = get_reference_directory() / "spreng_thickness"
    cohort = load_cohort(
        directory / "thickness", table=directory / "participants.tsv", target=target
    )
    return Case(cohort.X, cohort.targets[target].to_numpy(float), cohort.people, cohort.space)


@_cache_on_disk
def simulate_design(design: str, n_scans: int, seed: int) -> Arrays:
    simulation: Simulation = get_simulator(design)(n_scans, seed)
    truth = np.atleast_2d(simulation.truth).any(axis=0)
    return _extract_arrays(simulation, simulation.table["score"]) | {"truth": truth}


def _build_table_case(features: pd.DataFrame, scores: pd.Series, subject_ids: Any = None) -> Case:
    """Standardise `features`, which favours ridge, and impute missing values by the mean."""
    X = ((features - features.mean()) / features.std()).fillna(0).to_numpy()
    codes = np.arange(len(X)) if subject_ids is None else pd.factorize(subject_ids)[0]
    return Case(X, scores.to_numpy(float), codes, regions=np.arange(X.shape[1]) + 1)


def _load_thickness(pattern: str, ages: pd.Series) -> Case:
    paths = [get_reference_directory() / pattern.format(hemisphere) for hemisphere in ("lh", "rh")]
    table = pd.concat([pd.read_csv(path, sep="\t", index_col=0) for path in paths], axis=1)
    table = table.filter(regex="^[lr]h_(?!Mean)").join(ages.dropna().rename("age"), how="inner")
    return _build_table_case(table.drop(columns="age"), table["age"])


def load_ixi() -> Case:
    participants = pd.read_excel(
        get_reference_directory() / "ixi_tables/IXI_demographics_filtered_fixed.xlsx"
    )
    ages = participants.groupby("subject_data_dirname")["AGE"].first()
    return _load_thickness("ixi_tables/IXI_aparcstats_thickness_{}.tsv", ages)


def load_aomic(atlas: str) -> Case:
    participants = pd.read_csv(
        get_reference_directory() / "aomic_tables/participants.tsv", sep="\t", index_col=0
    )
    pattern = f"aomic_tables/data-cortical_type-{atlas}_measure-thickness_hemi-{{}}.tsv"
    return _load_thickness(pattern, participants["age"])


def load_tract(name: str) -> Case:
    directory = get_reference_directory() / "ms_tracts"
    table = pd.read_csv(directory / f"{name}.csv").merge(pd.read_csv(directory / "clinical.csv"))
    table = table[table["pasat"] >= 0]
    return _build_table_case(table.filter(like=f"{name}_"), table["pasat"], table["ID"])


def load_thalamus() -> Case:
    directory, maps, links = get_reference_directory() / "thalamus_surface", [], []
    for hemisphere in ("lh", "rh"):
        maps.append(np.squeeze(nib.load(directory / f"{hemisphere}.thickness.mgz").get_fdata()).T)
        faces = nib.freesurfer.read_geometry(directory / f"{hemisphere}.mesh")[1].astype(int)
        ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
        links.append(sparse.coo_array((np.ones(faces.size), ends)))
    participants = pd.read_csv(directory / "participants.tsv", sep="\t", index_col=0)
    sexes = participants["sex"][(directory / "ids.txt").read_text().split()]
    case = _build_table_case(pd.DataFrame(np.hstack(maps)), sexes)
    return replace(case, mask=sparse.block_diag(links).tocsr(), regions=None).take(
        sexes.notna().values
    )


def simulate_lesion_score(
    seed: int, n_scans: int = 400, r2: float = 0.5, parcel: bool = False
) -> Case:
    """A score made from the damage to one to three balls, or to one parcel, of real lesions."""
    rng, cohort = np.random.default_rng(seed), load_stroke("nihss")
    case = cohort.take(rng.permutation(len(cohort.y))[:n_scans])
    assert case.regions is not None
    frequent_voxels = np.flatnonzero(
        (cohort.X.mean(axis=0) > 0.04) & ((case.regions > 0) | (not parcel))
    )
    supports = [
        case.regions == case.regions[center]
        if parcel
        else case.select_sphere(center, rng.choice([10, 14, 18]))
        for center in rng.choice(frequent_voxels, 1 if parcel else 1 + seed % 3)
    ]
    damage = sum(case.X[:, support].mean(axis=1) for support in supports)
    y = np.sqrt(r2) * damage / damage.std() + np.sqrt(1 - r2) * rng.standard_normal(n_scans)
    return replace(case, y=y, truth=np.any(supports, axis=0))


def simulate_focal_atrophy(seed: int, plane: str, depth: float = 0.04) -> Case:
    """One to three discs of real slices darken by `depth` per SD of a hidden disease."""
    rng, case = np.random.default_rng(seed), load_oasis(plane, "MMSE")
    inside, mean = np.asarray(case.mask.dataobj) > 0, np.zeros(case.mask.shape)
    mean[inside] = case.X.mean(axis=0)
    tissue = np.flatnonzero(gaussian_filter(mean, 7)[inside] > np.median(mean[inside]))
    discs = [
        case.select_sphere(center, rng.choice([8, 10, 14]))
        for center in rng.choice(tissue, 1 + seed % 3)
    ]
    truth, disease = np.any(discs, axis=0), rng.standard_normal(len(case.y))
    X = (case.X * (1 - depth * np.outer(disease, truth))).astype(np.float32)
    return replace(case, X=X, y=-0.8 * disease + 0.6 * rng.standard_normal(len(X)), truth=truth)


def simulate_atrophy_with_age(seed: int, plane: str, depth: float = 0.05) -> Case:
    """Such discs darken with real age, whose own effect is widespread and is not the truth."""
    case, truth = load_oasis(plane, "Age"), simulate_focal_atrophy(seed, plane).truth
    assert truth is not None
    X = (case.X * (1 - depth * np.outer(zscore(case.y), truth))).astype(np.float32)
    return replace(case, X=X, truth=truth)
