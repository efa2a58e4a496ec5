import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from neurodr.errors import InputError
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.volumes.resample import VolumeFilter
from neurodr.spaces.volume import Grid, reorient_volume


def test_smoothing_matches_nilearn(volumes, write_scans, read_scans):
    from nilearn.image import smooth_img

    paths = write_scans(volumes[:3] + 1, np.diag([-1.5, 2, 3, 1]))
    images = read_scans(paths, fwhm=6)
    expected = [smooth_img(path, 6).get_fdata()[images.space.mask] for path in paths]
    np.testing.assert_allclose(images.matrix, expected, rtol=1e-5)


@given(st.integers(0, 10**6), st.sampled_from("CF"), st.booleans())
def test_smoothing_matches_scipy_for_any_bounding_box(seed, order, writeable):
    rng = np.random.default_rng(seed)
    volume = np.zeros(rng.integers(1, 40, 3), np.float32, order)
    box = tuple(slice(*np.sort(rng.choice(side + 1, 2, replace=False))) for side in volume.shape)
    volume[box] = rng.standard_normal(volume[box].shape)
    volume.flags.writeable, sigma = writeable, rng.uniform(0.3, 3)
    expected = gaussian_filter(volume, sigma)
    filter = VolumeFilter(Grid(volume.shape, np.eye(4)), sigma * np.sqrt(8 * np.log(2)), None)
    np.testing.assert_allclose(filter(volume, None), expected, atol=2e-6)


def test_downsampling_averages_smoothed_image(volumes, affine):
    grid = Grid(volumes[0].shape, affine)
    smooth = VolumeFilter(grid, 5, None)(volumes[0], None)
    means = smooth.reshape(6, 2, 7, 2, 5, 2).mean(axis=(1, 3, 5))
    np.testing.assert_allclose(VolumeFilter(grid, 5, 4)(volumes[0], None), means, atol=1e-6)


@pytest.mark.parametrize("size", [3, 4, 5])
def test_downsampling_preserves_small_lesions(size):
    filter = VolumeFilter(Grid((60, 1, 1), np.eye(4)), None, size)
    for lesion in np.eye(60, dtype=np.float32):
        assert filter(lesion[:, None, None], None).sum() * size == pytest.approx(1)


@given(st.sampled_from([2, 3, 4]), st.tuples(*[st.sampled_from([-1, 1])] * 3), st.floats(0, 0.6))
def test_downsampled_affine_locates_voxel_centres(size, signs, angle):
    """The mean of a coordinate over a box is the coordinate of its centre."""
    axes = nib.eulerangles.euler2mat(z=angle) @ np.diag(signs)
    grid = Grid((12, 24, 12), nib.affines.from_matvec(axes, [3, -7, 5]))
    filter = VolumeFilter(grid, None, size)

    def compute_coordinates(grid):
        return nib.affines.apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, 3)).T

    for fine, coarse in zip(
        compute_coordinates(grid), compute_coordinates(filter.grid), strict=True
    ):
        np.testing.assert_allclose(filter(fine.T.astype(np.float32), None), coarse.T, atol=1e-4)


@given(st.floats(2, 9), st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_downsampled_grid_ignores_storage_order(size, order, signs):
    grid = Grid((7, 9, 8), np.diag([2, 1.5, 3, 1]))
    other = grid.apply_orientation(np.column_stack([order, signs]))
    volume = np.random.default_rng(0).random(grid.shape, np.float32)
    first, second = VolumeFilter(grid, 4, size), VolumeFilter(other, 4, size)
    assert second.grid.describe_difference(first.grid) is None
    result = reorient_volume(
        second(reorient_volume(volume, grid, other), None), second.grid, first.grid
    )
    np.testing.assert_allclose(result, first(volume, None), rtol=1e-5)


@pytest.mark.parametrize("options", [{"fwhm": 8}, {"voxel_size": 4}, {"fwhm": 4, "voxel_size": 5}])
def test_filter_skips_nan(options, brain, write_scans, read_scans):
    scans = np.array([np.where(brain, level, np.nan) for level in (2, 3, 4)], np.float32)
    scans[0, 5, 7, 4] = np.inf
    images = read_scans(write_scans(scans), **options)
    np.testing.assert_allclose(images.matrix / [[2], [3], [4]], 1, rtol=1e-5)
    assert "Scans whose NaN or infinite values these averages skip: 3." in images.notes
    if "voxel_size" not in options:
        assert images.space.mask.sum() == brain.sum() - 1


def test_downsampling_preserves_single_slice_and_coarse_axis():
    assert str(VolumeFilter(Grid((8, 8, 1), np.eye(4)), 3, 4).grid) == "2×2×1 voxels of 4×4×1 mm"
    thick = Grid((8, 8, 3), np.diag([1, 1, 6, 1]))
    assert str(VolumeFilter(thick, None, 2).grid) == "4×4×3 voxels of 2×2×6 mm"


def test_downsampling_is_identity_at_source_voxel_size(volumes, write_scans, read_scans):
    paths = write_scans(volumes, np.diag([-2.0001, 1.9999, 2, 1]))
    same, plain = read_scans(paths, voxel_size=2, fwhm=0), read_scans(paths)
    np.testing.assert_array_equal(same.matrix, plain.matrix)
    np.testing.assert_array_equal(same.space.affine, plain.space.affine)


@pytest.mark.parametrize(
    ("fwhm", "size"), [(-1, None), (np.nan, None), (1e9, None), (None, 1e-3), (None, np.inf)]
)
def test_filter_raises_input_error_for_invalid_size(fwhm, size, affine):
    with pytest.raises(InputError, match="--fwhm" if fwhm else "--voxel-size"):
        VolumeFilter(Grid((8, 8, 8), affine), Preprocessing(fwhm=fwhm).fwhm, size)
