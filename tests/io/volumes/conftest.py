import nibabel as nib
import numpy as np
import pytest

from neurodr.io.preprocessing import Preprocessing
from neurodr.io.volumes.headers import read_headers
from neurodr.io.volumes.read import VolumeMasker
from neurodr.options import CohortOptions


@pytest.fixture(scope="session")
def affine():
    return nib.affines.from_matvec(np.diag([2.0, 2.0, 2.0]), [-12, -13, -8])


@pytest.fixture(scope="session")
def brain():
    """An off-centre ellipsoid on unequal sides, so that no flip or swap goes unnoticed."""
    x, y, z = np.indices((12, 14, 10))
    return ((x - 5) / 4.2) ** 2 + ((y - 7) / 5.2) ** 2 + ((z - 4) / 3.2) ** 2 < 1


@pytest.fixture
def volumes(brain):
    """Twelve thickness maps, in eighths of a millimetre so that integer files hold them exactly."""
    values = np.random.default_rng(0).integers(16, 32, (12, *brain.shape)) / 8
    return (values * brain).astype(np.float32)


@pytest.fixture
def save_image(tmp_path, affine):
    def save_image(name, volume, affine=affine):
        image = volume if hasattr(volume, "header") else nib.Nifti1Image(volume, affine)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nib.save(image, tmp_path / name)
        return tmp_path / name

    return save_image


@pytest.fixture
def write_scans(save_image, affine):
    def write_scans(volumes, affine=affine, directory="scans"):
        return [
            save_image(f"{directory}/sub-{i:03d}.nii.gz", v, affine) for i, v in enumerate(volumes)
        ]

    return write_scans


@pytest.fixture(scope="session")
def read_scans():
    def read_scans(paths, keep=None, space=None, **options):
        source = read_headers(paths, space)
        keep = np.ones(len(source), bool) if keep is None else keep
        settings = Preprocessing.from_options(CohortOptions(**options))
        return VolumeMasker(source, settings, space).read(keep)

    return read_scans


@pytest.fixture(scope="session")
def reorient_image():
    """The same image, stored along other axes."""

    def reorient_image(path, axes):
        image = nib.load(path)
        start, end = nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(axes)
        return image.as_reoriented(nib.orientations.ornt_transform(start, end))

    return reorient_image
