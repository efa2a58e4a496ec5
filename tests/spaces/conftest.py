"""A small closed mesh, a space of each kind, and files of each format."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2.cifti2_axes import BrainModelAxis, ScalarAxis
from scipy.spatial import ConvexHull

from neurodr import load_cohort
from neurodr.spaces.features import FeatureSpace, Parcellation
from neurodr.spaces.mesh import Mesh
from neurodr.spaces.stacked import StackedSpace
from neurodr.spaces.surface import Subcortex, SurfaceSpace
from neurodr.spaces.volume import Grid, VolumeSpace


def make_ellipsoid(n_vertices, centre):
    heights = np.linspace(-1, 1, n_vertices + 2)[1:-1]
    turns, radii = np.arange(n_vertices) * np.pi * (3 - 5**0.5), np.sqrt(1 - heights**2)
    points = np.column_stack([radii * np.cos(turns), radii * np.sin(turns), heights])
    faces = ConvexHull(points).simplices.astype(np.int32)
    return Mesh((points * [14, 20, 16] + [centre, 0, 0]).astype(np.float32), faces)


@pytest.fixture(scope="session")
def meshes():
    return {"L": make_ellipsoid(400, -20), "R": make_ellipsoid(380, 20)}


@pytest.fixture(scope="session")
def spaces(meshes):
    cortex = np.concatenate([np.abs(mesh.points[:, 0]) > 8 for mesh in meshes.values()])
    surface = SurfaceSpace(meshes, cortex)
    affine = np.diag([2.0, 2, 2, 1])
    names = np.repeat(["CIFTI_STRUCTURE_THALAMUS_LEFT", "CIFTI_STRUCTURE_THALAMUS_RIGHT"], 12)
    voxels = Subcortex(Grid((4, 3, 2), affine), np.argwhere(np.ones((4, 3, 2))), names)
    listed = np.concatenate([cortex, np.ones(24, bool)])
    labels = 1 + (np.arange(surface.n_features) >= 100)
    features = FeatureSpace(("=a", "NA", "007"), Parcellation(surface, labels, np.array([2, 0, 2])))
    volume = VolumeSpace(np.ones((3, 4, 2), bool), affine, (3, 4, 2), affine)
    return {
        "gifti": surface,
        "cifti": SurfaceSpace(meshes, listed & (np.arange(len(listed)) % 50 > 0), voxels, listed),
        "features": features,
        "stacked": StackedSpace({"thickness": surface, "fa": volume, "aseg": features}),
    }


class CohortFiles:
    """Writes a cohort's files as other programs would, with nibabel and pandas alone."""

    def __init__(self, path, meshes):
        self.path, self.meshes = path, meshes
        self.mesh = [path / "lh.white", path / "rh.white"]
        for file, mesh in zip(self.mesh, meshes.values(), strict=True):
            nib.freesurfer.write_geometry(file, mesh.points, mesh.faces)
        self.cortex = [np.abs(mesh.points[:, 0]) > 8 for mesh in meshes.values()]

    def make_thickness(self, n_scans):
        """(n, v) for the left and the right, zero on the medial wall."""
        rng = np.random.default_rng(0)
        return [rng.normal(2.5, 0.2, (n_scans, len(c))).astype("f4") * c for c in self.cortex]

    def save(self, name, values):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".gii"):
            arrays = [nib.gifti.GiftiDataArray(row) for row in np.atleast_2d(values)]
            nib.save(nib.GiftiImage(darrays=arrays), path)
        elif name.endswith((".mgh", ".mgz")):
            shaped = values.T.reshape(values.shape[-1], 1, 1, *values.shape[:-1])
            nib.save(nib.MGHImage(shaped, np.eye(4)), path)
        elif name.endswith(".nii"):
            nib.save(nib.Nifti1Image(values, np.eye(4)), path)
        else:
            nib.freesurfer.write_morph_data(path, values)
        return path

    def save_scans(self, pattern, maps):
        for hemi, rows in zip(("lh", "rh"), maps, strict=False):
            for scan, row in enumerate(rows):
                self.save(pattern.format(id=f"s{scan:02d}", hemi=hemi, side=hemi[0].upper()), row)

    def write_cifti(self, name, left, right, thalamus=None, rows=None):
        """The right hemisphere comes first, as the format allows."""
        axis = BrainModelAxis.from_mask(self.cortex[1], "CortexRight")
        axis += BrainModelAxis.from_mask(self.cortex[0], "CortexLeft")
        parts = [right[self.cortex[1]], left[self.cortex[0]]]
        if thalamus is not None:
            axis += BrainModelAxis.from_mask(np.ones((2, 2, 2)), "ThalamusLeft", np.eye(4))
            parts.append(thalamus)
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        image = nib.Cifti2Image(np.concatenate(parts)[None], (rows or ScalarAxis([name]), axis))
        image.to_filename(self.path / name)
        return self.path / name

    def write_annot(self, hemi, labels):
        path, colours = self.path / f"{hemi}.parts.annot", np.arange(12).reshape(3, 4) + 1
        nib.freesurfer.write_annot(path, labels, colours, ["unknown", "front", "back"])
        return path

    def write_table(self, name, **columns):
        pd.DataFrame(columns).to_csv(self.path / name, index=False)
        return self.path / name

    def load(self, images="maps", **options):
        return load_cohort(self.path / images, **{"mesh": self.mesh} | options)


@pytest.fixture
def files(tmp_path, meshes):
    return CohortFiles(tmp_path, meshes)
