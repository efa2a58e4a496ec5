import gzip
import struct
import tracemalloc

import nibabel as nib
import numpy as np
import pytest

from neurodr.errors import InputError
from neurodr.io.volumes.headers import read_headers

FORMATS = [
    (nib.Nifti1Image, "nii"),
    (nib.Nifti1Image, "nii.gz"),
    (nib.Nifti1Image, "NII.GZ"),
    (nib.Nifti2Image, "nii"),
    (nib.Nifti2Image, "nii.gz"),
    (nib.Nifti1Pair, "hdr"),
    (nib.Nifti1Pair, "img"),
    (nib.Nifti1Pair, "img.gz"),
    (nib.MGHImage, "mgz"),
    (nib.MGHImage, "mgh"),
]


def patch_bytes(path, offset, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(("kind", "suffix"), FORMATS)
def test_read_gives_same_matrix_for_every_format(
    kind, suffix, volumes, brain, affine, save_image, read_scans
):
    paths = [save_image(f"a.{suffix}", kind(volumes[0], affine)), save_image("b.nii", volumes[1])]
    images = read_scans(paths)
    assert images.matrix.dtype == np.float32
    np.testing.assert_array_equal(images.matrix, volumes[:2, brain])


@pytest.mark.parametrize(("kind", "suffix"), FORMATS)
def test_read_headers_rejects_truncated_file_in_every_format(
    kind, suffix, volumes, affine, save_image
):
    path = save_image(f"a.{suffix}", kind(volumes[0], affine))
    voxels = path.with_suffix(".img") if suffix == "hdr" else path
    voxels.write_bytes(voxels.read_bytes()[:-100])
    with pytest.raises(InputError, match=rf"a\.{suffix} (is truncated|cannot be read_scans)"):
        read_headers([path])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "i8", "f4", "f8"])
def test_read_applies_byte_order_and_scaling(
    order, dtype, volumes, brain, affine, save_image, read_scans
):
    stored = ((volumes[0] + 2) * 8).astype(order + dtype)
    header = nib.Nifti1Header(endianness=order)
    header.set_data_dtype(stored.dtype)
    path = save_image("a.nii", nib.Nifti1Image(stored, affine, header))
    patch_bytes(path, 112, order + "ff", 1 / 8, -2)
    np.testing.assert_array_equal(read_scans([path]).matrix[0], volumes[0, brain])


@pytest.mark.parametrize("shape", [(12, 14), (12, 14, 1), (12, 14, 1, 1), (12, 1, 14)])
def test_read_preserves_grid_of_slices(shape, volumes, brain, affine, write_scans, read_scans):
    images = read_scans(write_scans(volumes[..., 4].reshape(-1, *shape)))
    np.testing.assert_array_equal(images.matrix, volumes[..., 4][:, brain[..., 4]])
    output = images.space.image(images.matrix[0])
    assert output.shape == (*shape, 1)[:3]
    np.testing.assert_array_equal(output.affine, affine)


def test_read_ignores_singleton_fourth_axis(volumes, brain, write_scans, read_scans):
    np.testing.assert_array_equal(
        read_scans(write_scans(volumes[..., None])).matrix, volumes[:, brain]
    )


@pytest.mark.parametrize("name", ["all.nii", "all.nii.gz", "all.mgz"])
def test_read_gives_same_matrix_for_4d_file(name, volumes, save_image, write_scans, read_scans):
    keep = np.arange(12) % 3 > 0
    series = read_scans([save_image(name, np.moveaxis(volumes, 0, 3))], keep, fwhm=3)
    files = read_scans(write_scans(volumes), keep, fwhm=3)
    np.testing.assert_array_equal(series.matrix, files.matrix)
    assert series.digests == files.digests


def test_read_accepts_multi_member_gzip(volumes, brain, save_image, read_scans, tmp_path):
    content = save_image("a.nii", volumes[0]).read_bytes()
    path = tmp_path / "parts.nii.gz"
    path.write_bytes(gzip.compress(content[:5000]) + gzip.compress(content[5000:]))
    np.testing.assert_array_equal(read_scans([path]).matrix[0], volumes[0, brain])


@pytest.mark.parametrize("trailer", [b"tags", bytes(10_000)])
def test_read_ignores_trailing_bytes(volumes, brain, save_image, read_scans, tmp_path, trailer):
    path = tmp_path / "tagged.nii.gz"
    path.write_bytes(gzip.compress(save_image("a.nii", volumes[0]).read_bytes() + trailer))
    np.testing.assert_array_equal(read_scans([path]).matrix[0], volumes[0, brain])


def test_read_starts_after_header_for_unset_offset(volumes, brain, save_image, read_scans):
    path = patch_bytes(save_image("a.nii", volumes[0]), 108, "<f", 0)
    np.testing.assert_array_equal(read_scans([path]).matrix[0], volumes[0, brain])


def test_read_converts_microns_to_millimetres(volumes, affine, save_image, read_scans):
    image = nib.Nifti1Image(volumes[0], np.diag([1000, 1000, 1000, 1]) @ affine)
    image.header.set_xyzt_units("micron")
    np.testing.assert_allclose(read_scans([save_image("a.nii", image)]).space.affine, affine)


def test_read_headers_reports_all_bad_files_together(volumes, write_scans, tmp_path):
    paths = write_scans(volumes)
    paths[0].write_bytes(b"")
    paths[1].write_bytes(paths[1].read_bytes()[:300])
    paths[2].write_text("version https://git-lfs.github.com/spec/v1")
    paths[3].write_bytes(gzip.compress(gzip.decompress(paths[3].read_bytes())[:-4]))
    paths[4].unlink()
    paths[4].symlink_to(tmp_path / "gone")
    paths[5].unlink()
    with pytest.raises(InputError) as caught:
        read_headers(paths)
    causes = ["empty", "truncated", "cannot be read", "truncated", "broken link", "does not exist"]
    for problem, path, cause in zip(caught.value.problems, paths[:6], causes, strict=True):
        assert problem.startswith(str(path)) and cause in problem


def test_read_reports_all_checksum_failures_together(volumes, write_scans, read_scans):
    paths = write_scans(np.tile(volumes, (2, 4, 2, 2)))
    for path in paths[0], paths[-2]:
        patch_bytes(path, path.stat().st_size - 8, "<I", 0)  # the checksum
    with pytest.raises(InputError) as caught:
        read_scans(paths)
    assert [problem.split()[0] for problem in caught.value.problems] == [
        str(paths[0]),
        str(paths[-2]),
    ]


def test_read_headers_rejects_opposite_handedness(volumes, affine, save_image):
    image = nib.Nifti1Image(volumes[0], affine)
    image.set_qform(np.diag([-1, 1, 1, 1]) @ affine, 1, update_affine=False)
    with pytest.raises(InputError, match="opposite handedness"):
        read_headers([save_image("a.nii", image)])
    image.set_qform(np.diag([-1, -1, 1, 1]) @ affine, 1, update_affine=False)
    np.testing.assert_array_equal(read_headers([save_image("b.nii", image)]).grid.affine, affine)


def generate_surface_images():
    values = np.ones(163842, np.float32)
    vertices = nib.cifti2.BrainModelAxis.from_mask(np.ones(9, bool), "CortexLeft")
    cifti = nib.Cifti2Image(values[None, :9], (nib.cifti2.ScalarAxis(["a"]), vertices))
    yield "lh.func.gii", nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values[:9])])
    yield "a.dscalar.nii", cifti
    yield "a.nii", cifti
    yield "lh.mgh", nib.MGHImage(values.reshape(-1, 1, 1), np.eye(4))
    yield "lh.nii.gz", nib.Nifti1Image(values.reshape(27307, 1, 6), np.eye(4))


@pytest.mark.parametrize(("name", "image"), list(generate_surface_images()))
def test_read_headers_rejects_surfaces(name, image, save_image):
    with pytest.raises(InputError, match="surface data"):
        read_headers([save_image(name, image)])


def test_read_headers_rejects_complex_values(volumes, save_image):
    with pytest.raises(InputError, match="complex"):
        read_headers([save_image("a.nii", volumes[0].astype(np.complex64))])


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("field", "message"),
    [
        ((40, "<4h", 3, 30000, 30000, 30000), "limits"),
        ((40, "<4h", 3, 2000, 2000, 2000), "limits"),
        ((40, "<6h", 5, 12, 14, 10, 30000, 30000), "limits"),
        ((40, "<4h", 3, 12, -14, 10), "limits"),
        ((40, "<4h", 3, 500, 500, 500), "truncated"),
        ((108, "<f", 1e12), "start at byte"),
        ((280, "<4f", 0, 0, 0, 0), "no 3-D grid"),
        ((280, "<f", np.nan), "no 3-D grid"),
    ],
)
def test_read_headers_rejects_absurd_sizes_before_allocating(
    field, message, zipped, volumes, save_image
):
    path = patch_bytes(save_image("a.nii", volumes[0]), *field)
    if zipped:
        path, content = path.with_suffix(".nii.gz"), path.read_bytes()
        path.write_bytes(gzip.compress(content))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_headers([path])
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def test_output_image_has_new_float32_header(volumes, affine, save_image, read_scans):
    image = nib.Nifti1Image(volumes[0], affine, dtype=np.int16)
    image.set_sform(affine, "mni")
    space = read_scans([save_image("a.nii", image)]).space
    weights = np.zeros(space.mask.sum())
    weights[:27] = np.linspace(-1e-3, 5, 27)
    written = nib.load(save_image("weights.nii.gz", space.image(weights)))
    assert written.get_data_dtype() == np.float32
    np.testing.assert_array_equal(written.get_fdata()[space.mask], weights.astype(np.float32))
    assert written.header.get_xyzt_units()[0] == "mm"
    for form, code in written.get_qform(coded=True), written.get_sform(coded=True):
        np.testing.assert_allclose(form, affine)
        assert code == 4


def test_read_accepts_intent_in_mgh_version(volumes, brain, affine, save_image, read_scans):
    path = patch_bytes(save_image("a.mgh", nib.MGHImage(volumes[0], affine)), 0, ">i", 2 << 8 | 1)
    np.testing.assert_array_equal(read_scans([path]).matrix[0], volumes[0, brain])
    with pytest.raises(InputError, match="MGH version is 2"):
        read_headers([patch_bytes(path, 0, ">i", 2)])
