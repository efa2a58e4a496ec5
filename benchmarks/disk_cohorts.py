"""Writers of simulated cohorts of any size, each with a `score` in clinical.csv."""

from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from scipy import sparse
from scipy.ndimage import gaussian_filter

from neurodr.parallel.threads import map_in_threads
from neurodr.simulate.brain import NOISE_SD, Brain
from neurodr.simulate.cohort import make_participant_ids
from neurodr.simulate.cortex import simulate_cortex
from neurodr.simulate.regions import make_parcellation
from neurodr.spaces.mesh import Mesh

_NOISE_FIELDS = 4


def write_volumes(directory: Path, n_scans: int, voxel_size: float) -> None:
    """Write the brain design. For speed, each scan's noise sums randomly shifted fields."""
    rng = np.random.default_rng(0)
    anatomy = Brain(voxel_size, rng)
    space = anatomy.space
    maps = np.vstack([-0.3 * anatomy.draw_blobs(4, 0.016), anatomy.draw_nuisance_maps()]).astype(
        np.float32
    )
    factors = rng.standard_normal((n_scans, len(maps)), np.float32)
    fields = [_draw_noise_field(space.mask.shape, voxel_size, rng) for _ in range(_NOISE_FIELDS)]
    shifts = rng.integers(space.mask.shape, size=(n_scans, _NOISE_FIELDS, 3))
    ids = make_participant_ids(n_scans, 0)

    def save_scan(scan: int) -> None:
        noise = sum(map(partial(np.roll, axis=(0, 1, 2)), fields, shifts[scan], strict=True))[
            space.mask
        ]
        noise /= np.sqrt(_NOISE_FIELDS)
        image = space.image(anatomy.mean + NOISE_SD * (noise + factors[scan] @ maps))
        path = directory / "images" / f"{ids[scan]}.nii.gz"
        path.write_bytes(igzip.compress(image.to_bytes(), compresslevel=1))

    (directory / "images").mkdir()
    list(map_in_threads(save_scan, range(n_scans)))
    score = 25 - 3 * (0.8 * factors[:, 0] + 0.6 * rng.standard_normal(n_scans))
    pd.DataFrame({"id": ids, "score": score}).to_csv(directory / "clinical.csv", index=False)
    space.save_maps(make_parcellation(anatomy, 100).labels, directory, "atlas")


def _draw_noise_field(
    shape: tuple[int, ...], voxel_size: float, rng: np.random.Generator
) -> np.ndarray:
    """Return periodic noise of unit variance, smoothed to 6 mm."""
    sigma = 6 / np.sqrt(8 * np.log(2)) / voxel_size
    field = gaussian_filter(rng.standard_normal(shape, np.float32), sigma, mode="wrap")
    return field / field.std()


def _subdivide_mesh(mesh: Mesh) -> tuple[Mesh, sparse.csr_array]:
    """Split each triangle in four; return the mesh and the matrix that interpolates maps to it."""
    (low, high), old, new = mesh.edges.T, len(mesh), np.arange(len(mesh.edges))
    numbers = sparse.csr_array((new + old, (low, high)), (old, old))
    numbers += numbers.T
    a, b, c = mesh.faces.T
    ab, bc, ca = numbers[a, b], numbers[b, c], numbers[c, a]
    faces = np.hstack([[a, ab, ca], [b, bc, ab], [c, ca, bc], [ab, bc, ca]]).T.astype(np.int32)
    halves = sparse.csr_array((np.full(2 * len(new), 0.5), (np.repeat(new, 2), mesh.edges.ravel())))
    weights = sparse.vstack([sparse.eye_array(old), halves], "csr", np.float32)
    return Mesh(weights @ mesh.points, faces), weights


def write_fsaverage_maps(directory: Path, n_scans: int) -> None:
    """Write the cortex design on 327,684 vertices, with independent noise at each."""
    cohort, rng = simulate_cortex(n_scans), np.random.default_rng(0)
    cohort.table.to_csv(directory / "clinical.csv", index=False)
    (directory / "maps").mkdir()
    for hemisphere, maps in cohort.space.unmask(cohort.X, np.nan).items():
        middle, first = _subdivide_mesh(cohort.space.meshes[hemisphere])
        fine, second = _subdivide_mesh(middle)
        nib.freesurfer.write_geometry(
            directory / f"{hemisphere.lower()}h.white", fine.points, fine.faces
        )
        for subject_id, values in zip(cohort.table["id"], maps, strict=True):
            noisy = second @ (first @ values) + rng.standard_normal(len(fine), np.float32) / 50
            image = nib.MGHImage(np.nan_to_num(noisy).reshape(-1, 1, 1), np.eye(4))
            image.to_filename(directory / "maps" / f"{hemisphere.lower()}h.{subject_id}.mgh")


def write_table(directory: Path, n_scans: int, n_regions: int, seed: int = 0) -> None:
    """Write regions.csv from six sparse factors, the first of which drives the score."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n_scans, 6))
    loadings = rng.standard_normal((6, n_regions)) * (rng.random((6, n_regions)) < 0.1)
    values = 2.5 + 0.1 * (factors @ loadings + rng.standard_normal((n_scans, n_regions)))
    ids = pd.Index(make_participant_ids(n_scans, 0), name="id")
    pd.DataFrame(values.round(3), ids).add_prefix("region").to_csv(directory / "regions.csv")
    score = 0.8 * factors[:, 0] + 0.6 * rng.standard_normal(n_scans)
    pd.DataFrame({"score": score}, ids).to_csv(directory / "clinical.csv")
