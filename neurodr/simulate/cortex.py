"""Cortical thickness on fsaverage5, in which the thinning of two parcels drives the score."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans2

from neurodr.arrays import Array
from neurodr.io.surfaces.meshes import load_fsaverage5
from neurodr.io.surfaces.smoothing import SurfaceFilter
from neurodr.simulate.cohort import RELIABILITY, add_measurement_noise, make_clinical_table
from neurodr.spaces.surface import HEMISPHERES, SurfaceSpace

_NOISE_SD = 0.2  # mm; loadings are relative to it
_NOISE_FWHM = 10.0
_PARCELS = 34  # a hemisphere, as in FreeSurfer's usual atlas
_NETWORKS = 8


@dataclass(frozen=True, eq=False)
class CorticalSimulation:
    X: Array  # (n, p) float32
    space: SurfaceSpace
    table: pd.DataFrame
    truth: Array  # (p,) 1 where the cortex thins
    parcels: Array  # (p,) from 1 in each hemisphere
    parameters: dict[str, Any]

    def write(self, directory: Path) -> None:
        """Write FreeSurfer's subjects/, atlas and regional tables, clinical.csv and the truth."""
        self.table.to_csv(directory / "clinical.csv", index=False)
        self.space.save_maps(self.truth, directory, "truth")
        (directory / "truth.json").write_text(json.dumps(self.parameters, indent=2) + "\n")
        parcels = self.space.unmask(self.parcels)
        for hemisphere, maps in self.space.unmask(self.X).items():
            self._write_hemisphere(directory, f"{hemisphere.lower()}h", maps, parcels[hemisphere])

    def _write_hemisphere(self, directory: Path, hemi: str, maps: Array, parcels: Array) -> None:
        for subject_id, values in zip(self.table["id"], maps, strict=True):
            surf = directory / "subjects" / subject_id / "surf"
            surf.mkdir(parents=True, exist_ok=True)
            image = nib.MGHImage(values.reshape(-1, 1, 1), np.eye(4))
            image.to_filename(surf / f"{hemi}.thickness.fwhm10.fsaverage5.mgh")
        names = ["unknown", *map(_format_parcel_name, range(1, _PARCELS + 1))]
        colours = np.random.default_rng(0).integers(1, 256, (len(names), 4)) * [1, 1, 1, 0]
        nib.freesurfer.write_annot(directory / f"{hemi}.parcels.annot", parcels, colours, names)
        members = {name: parcels == label for label, name in enumerate(names) if label}
        members["MeanThickness"] = parcels > 0
        means = {
            f"{hemi}_{name}_thickness": maps[:, vertices].mean(1)
            for name, vertices in members.items()
        }
        table = pd.DataFrame(means, self.table["id"].rename(f"{hemi}.parcels.thickness"))
        table.to_csv(directory / f"{hemi}.thickness.tsv", sep="\t", float_format="%.3f")


def simulate_cortex(n_scans: int = 200, seed: int = 0, loading: float = 0.4) -> CorticalSimulation:
    """Simulate thickness in which one parcel per hemisphere, chosen by `seed`, thins."""
    rng = np.random.default_rng(seed)
    space, template, parcels = _load_template()
    left = space.locate_columns(np.arange(space.n_features))["hemisphere"].to_numpy() == "left"
    regions = np.where(left, parcels, parcels + _PARCELS)
    thinned = rng.integers(1, _PARCELS + 1, 2)
    truth = np.isin(regions, thinned + np.array([0, _PARCELS]))
    networks = [
        strength * np.isin(regions, rng.choice(2 * _PARCELS, 4, replace=False) + 1)
        for strength in np.linspace(0.8, 0.4, _NETWORKS)
    ]
    maps = np.vstack([-loading * truth, np.full(len(truth), 0.5), *networks], dtype=np.float32)
    factors = rng.standard_normal((n_scans, len(maps)), np.float32)
    noise = SurfaceFilter(space, _NOISE_FWHM)(
        rng.standard_normal((n_scans, len(truth)), np.float32)
    )
    X = template + _NOISE_SD * (noise / noise.std() + factors @ maps)
    table = make_clinical_table(
        add_measurement_noise(factors[:, 0], rng), seed, disease=factors[:, 0]
    )
    names = [f"lh_{_format_parcel_name(thinned[0])}", f"rh_{_format_parcel_name(thinned[1])}"]
    parameters = {"r2_limit": round(RELIABILITY**2, 2), "loading": loading, "regions": names}
    return CorticalSimulation(X, space, table, truth * 1.0, parcels, parameters)


def _load_template() -> tuple[SurfaceSpace, Array, Array]:
    """Return fsaverage5 without its medial wall, its mean thickness, and parcel labels."""
    from nilearn.datasets import fetch_surf_fsaverage

    files = fetch_surf_fsaverage("fsaverage5")

    def read_hemispheres(kind: str) -> list[Array]:
        images: list[Any] = [
            nib.load(files[f"{kind}_{hemisphere}"]) for hemisphere in HEMISPHERES.values()
        ]
        return [image.darrays[0].data for image in images]

    meshes = {hemisphere: load_fsaverage5(hemisphere) for hemisphere in HEMISPHERES}
    thickness = np.concatenate(read_hemispheres("thick"))
    whole = SurfaceSpace(meshes, np.ones(len(thickness), bool))
    # The template's wall is thin only in patches, which blurring joins.
    wall = SurfaceFilter(whole, 2 * _NOISE_FWHM)((thickness[None] < 1).astype(np.float32))[0] > 0.15
    space = SurfaceSpace(meshes, ~wall)
    parcels = [
        kmeans2(points[~wall[span]].astype(float), _PARCELS, minit="++", seed=0)[1] + 1
        for points, span in zip(read_hemispheres("sphere"), space.spans.values(), strict=True)
    ]
    return space, np.maximum(thickness[~wall], 1.5), np.concatenate(parcels)


def _format_parcel_name(label: int) -> str:
    return f"parcel{label:02d}"
