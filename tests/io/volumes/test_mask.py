from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from neurodr.errors import InputError
from neurodr.parallel.threads import limit_threads


@pytest.mark.parametrize("kind", ["thickness", "signed", "t1", "nan background"])
def test_automatic_mask_equals_brain(kind, volumes, brain, write_scans, read_scans):
    noise = np.random.default_rng(1).standard_normal(volumes.shape, np.float32)
    scans = {
        "thickness": volumes,
        "signed": noise * brain,
        "t1": (50 * volumes + np.abs(5 * noise)).astype(np.uint8),
        "nan background": np.where(brain, volumes, np.float32(np.nan)),
    }[kind]
    images = read_scans(write_scans(scans))
    np.testing.assert_array_equal(images.space.mask, brain)
    np.testing.assert_array_equal(images.matrix, scans[:, brain])
    np.testing.assert_allclose(images.mean_image.dataobj, np.nan_to_num(scans).mean(0), atol=1e-5)
    assert not images.exclusions and not images.space.focal


def test_automatic_mask_excludes_tails_of_smoothed_maps(volumes, write_scans, read_scans):
    scans = gaussian_filter(volumes / 3, (0, 1, 1, 1))
    mask, mean = read_scans(write_scans(scans)).space.mask, scans.mean(axis=0)
    assert mask[mean > 0.3].all() and not mask[mean < 0.18].any()


def test_automatic_mask_includes_voxels_lesioned_twice(lesions, write_scans, read_scans):
    images = read_scans(write_scans(lesions))
    np.testing.assert_array_equal(images.space.mask, lesions.sum(axis=0) >= 2)
    np.testing.assert_array_equal(images.matrix, lesions[:, images.space.mask])
    # The last three have no lesion, which makes them neither failed scans nor one person.
    assert images.space.focal and not images.exclusions
    assert images.duplicates[-3:].tolist() == [37, 38, 39]


def test_automatic_mask_ignores_units_order_threads_rows_and_storage(
    save_image, write_scans, read_scans, reorient_image
):
    rng = np.random.default_rng(0)
    slope = np.linspace(0, 1, 24)[:, None, None] ** 2
    scans = (rng.uniform(100, 200, (20, 24, 20, 18)) * slope).round().astype(np.float32)
    paths = write_scans(scans)
    with limit_threads(1):
        expected = read_scans(paths)
    assert 0.5 < expected.space.mask.mean() < 0.8
    with limit_threads(3):
        threaded = read_scans(paths)
    np.testing.assert_array_equal(threaded.matrix, expected.matrix)
    np.testing.assert_array_equal(threaded.mean_image.dataobj, expected.mean_image.dataobj)
    flipped = [save_image(path.name, reorient_image(path, "LAS")) for path in paths]
    for mask in (
        read_scans(paths[::-1]).space.mask,
        read_scans(paths, keep=np.arange(20) < 3).space.mask,
        read_scans(write_scans(scans * 1e-3, directory="small")).space.mask,
        read_scans(write_scans(scans * -1000, directory="large")).space.mask,
        read_scans(flipped).space.mask[::-1],
    ):
        np.testing.assert_array_equal(mask, expected.space.mask)


def test_automatic_mask_ignores_one_outlier_scan(volumes, brain, write_scans, read_scans):
    volumes[0] = np.random.default_rng(0).uniform(0, 1e6, brain.shape)
    np.testing.assert_array_equal(read_scans(write_scans(volumes)).space.mask, brain)


def test_automatic_mask_includes_constant_voxels(volumes, write_scans, read_scans):
    volumes[:, 5, 7, 4] = 2
    assert read_scans(write_scans(volumes)).space.mask[5, 7, 4]


@pytest.mark.parametrize("has_mask", [False, True])
def test_mask_excludes_voxels_with_few_nonfinite_values(
    has_mask, volumes, brain, save_image, write_scans, read_scans
):
    volumes[0, 5, 7, 4], volumes[1, 5, 6, 4], volumes[2, 4, 7, 4] = np.nan, np.inf, -np.inf
    images = read_scans(
        write_scans(volumes), mask=save_image("mask.nii", brain * 1.0) if has_mask else None
    )
    finite = brain & np.isfinite(volumes).all(axis=0)
    np.testing.assert_array_equal(images.matrix, volumes[:, finite])
    assert "Voxels excluded for being NaN or infinite in some scan: 3." in images.notes


@pytest.mark.parametrize("has_mask", [False, True])
def test_read_excludes_scans_with_many_nonfinite_values(
    has_mask, volumes, brain, save_image, write_scans, read_scans
):
    volumes[3, :5] = volumes[7] = np.nan
    images = read_scans(
        write_scans(volumes), mask=save_image("mask.nii", brain * 1.0) if has_mask else None
    )
    assert list(images.exclusions) == [3, 7]
    assert images.exclusions[3].detail == f"{brain[:5].sum()} values"
    assert images.rows.tolist() == [0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, 9]
    np.testing.assert_array_equal(images.matrix, volumes[images.rows >= 0][:, brain])


def test_read_accepts_different_nan_backgrounds(volumes, brain, write_scans, read_scans):
    edge = brain & (np.indices(brain.shape)[0] < 4)
    volumes[:, ~brain] = np.nan
    volumes[edge & (np.random.default_rng(0).random(volumes.shape) < 0.3)] = np.nan
    images = read_scans(write_scans(volumes))
    assert not images.exclusions
    np.testing.assert_array_equal(images.space.mask, np.isfinite(volumes).all(axis=0))


def test_read_rejects_scans_with_few_common_finite_voxels(volumes, write_scans, read_scans):
    volumes[np.random.default_rng(0).random(volumes.shape) < 0.2] = np.nan
    with pytest.raises(InputError, match="finite value in every scan"):
        read_scans(write_scans(volumes))


def test_read_rejects_cohort_of_empty_scans(volumes, write_scans, read_scans):
    with pytest.raises(InputError, match="Every scan is empty"):
        read_scans(write_scans(0 * volumes))


def test_user_mask_orders_columns_as_nilearn(
    volumes, brain, save_image, write_scans, read_scans, reorient_image
):
    from nilearn.masking import apply_mask

    paths, half = write_scans(volumes), brain & (np.indices(brain.shape)[0] < 5)
    mask = save_image("mask.nii", half.astype(np.uint8))
    as_spm_writes = save_image("nan.nii", np.where(half, 1, np.nan))
    for path in mask, as_spm_writes, save_image("turned.nii", reorient_image(mask, "LIA")):
        np.testing.assert_array_equal(read_scans(paths, mask=path).matrix, apply_mask(paths, mask))


def test_user_mask_accepts_source_or_downsampled_grid(
    volumes, brain, save_image, write_scans, read_scans
):
    paths = write_scans(volumes)
    first = read_scans(paths, mask=save_image("fine.nii", brain * 1.0), voxel_size=4)
    filled = brain.reshape(6, 2, 7, 2, 5, 2).mean(axis=(1, 3, 5))
    np.testing.assert_array_equal(first.space.mask, filled >= 0.5)
    second = read_scans(
        paths, mask=save_image("coarse.nii", first.space.build_mask_image()), voxel_size=4
    )
    np.testing.assert_array_equal(second.matrix, first.matrix)


def test_read_mask_raises_input_error_for_unusable_mask(
    volumes, brain, affine, save_image, write_scans, read_scans
):
    shifted = affine @ nib.affines.from_matvec(np.eye(3), [6, 0, 0])
    masks = {
        "hardly overlaps": save_image("a.nii", brain * 1.0, shifted),
        "which side is left": save_image("f.hdr", nib.AnalyzeImage(brain * 1.0, affine)),
        "graded values": save_image("b.nii", volumes[0] / 4),
        "holds no voxel": save_image("c.nii", brain * 0.0),
        "must have one": save_image("d.nii", np.moveaxis(volumes, 0, 3)),
        "empty inside the mask": save_image("e.nii", ~brain * 1.0),
    }
    paths = write_scans(volumes)
    for message, mask in masks.items():
        with pytest.raises(InputError, match=message):
            read_scans(paths, mask=mask)


def test_read_mask_resamples_other_grid(volumes, brain, save_image, write_scans, read_scans):
    from nilearn.image import resample_to_img

    fine = nib.affines.from_matvec(np.diag([-1.3, 1.3, 1.3]), [9, -14, -9])
    ball = np.linalg.norm(np.indices((17, 22, 16)).T - [8, 11, 6], axis=-1).T < 6
    paths, mask = write_scans(volumes), save_image("ball.nii", ball.astype(np.uint8), fine)
    images = read_scans(paths, mask=mask)
    expected = resample_to_img(mask, paths[0], "nearest").get_fdata()
    np.testing.assert_array_equal(images.space.mask, expected)
    assert "resampled by nearest neighbour" in " ".join(images.notes)


def test_automatic_mask_includes_enclosed_low_region(volumes, brain, write_scans, read_scans):
    volumes[:, 4:6, 6:8, 4] *= 0.2
    np.testing.assert_array_equal(read_scans(write_scans(volumes)).space.mask, brain)


def test_min_mean_is_absolute_and_ignores_corrupt_scan(volumes, write_scans, read_scans):
    scans = gaussian_filter(volumes / 3, (0, 1, 1, 1))
    mean = scans[1:].mean(axis=0)
    scans[0] *= 1000
    paths = write_scans(scans)
    for threshold in 0.15, 0.6:
        np.testing.assert_array_equal(
            read_scans(paths, min_mean=threshold).space.mask, mean >= threshold
        )
    with pytest.raises(InputError, match="--min-mean 5 leaves nothing"):
        read_scans(paths, min_mean=5)


@pytest.fixture
def lesions():
    scans = np.zeros((40, 12, 14, 10), np.uint8)
    corners = np.random.default_rng(0).integers(0, 8, (37, 3))
    for scan, (x, y, z) in zip(scans, corners, strict=False):
        scan[x : x + 4, y : y + 4, z : z + 3] = 1
    return scans


@pytest.mark.parametrize("threshold", [1, 3])
def test_min_overlap_counts_only_requested_scans(threshold, lesions, write_scans, read_scans):
    images = read_scans(write_scans(lesions), keep=np.arange(40) < 25, min_overlap=threshold)
    np.testing.assert_array_equal(images.space.mask, lesions[:25].sum(axis=0) >= threshold)


@pytest.mark.parametrize("n_bright", [6, 34, 40])
def test_read_rescales_masks_of_255(n_bright, lesions, write_scans, read_scans):
    clean = read_scans(write_scans(lesions), fwhm=3)
    lesions[:n_bright] *= 255
    paths = write_scans(lesions)
    for images in read_scans(paths, fwhm=3), read_scans(paths, space=clean.space):
        np.testing.assert_array_equal(images.matrix, clean.matrix)
        np.testing.assert_array_equal(images.totals, clean.totals)
    # A model from before this rule was fitted to the values as they were stored.
    assert read_scans(paths, space=replace(clean.space, binary=False)).matrix.max() > 200


def test_read_preserves_scale_of_one_binary_map_among_graded(lesions, write_scans, read_scans):
    lesions *= 200
    lesions[1:, ::2] //= 2
    images = read_scans(write_scans(lesions))
    np.testing.assert_array_equal(images.matrix, lesions[:, images.space.mask])
