import nibabel as nib
import numpy as np
import pytest

from neurodr.errors import InputError
from neurodr.io.volumes.headers import read_headers


def move_affine(affine, shift=(0, 0, 0), degrees=0.0):
    turn = nib.eulerangles.euler2mat(z=np.radians(degrees))
    return nib.affines.from_matvec(turn, shift) @ affine


def test_read_headers_accepts_rounded_affines(
    volumes, brain, affine, save_image, write_scans, read_scans, reorient_image
):
    paths = write_scans(volumes)
    rounded = affine.copy()
    rounded[:3] += 0.0005
    paths[0] = save_image("a.nii", volumes[0], rounded)
    paths[1] = save_image("b.nii", reorient_image(save_image("c.nii", volumes[1], rounded), "LPI"))
    images = read_scans(paths)
    np.testing.assert_array_equal(images.matrix, volumes[:, brain])
    np.testing.assert_array_equal(images.space.affine, affine)


@pytest.mark.parametrize("axes", ["LAS", "LPS", "LIA", "ASR", "PIL"])
def test_read_reorients_other_storage_orders_losslessly(
    axes, volumes, affine, save_image, write_scans, read_scans, reorient_image
):
    paths = write_scans(volumes)
    clean = read_scans(paths)
    paths[0] = save_image("a.nii", reorient_image(paths[0], axes))
    mixed = read_scans(paths)
    np.testing.assert_array_equal(mixed.matrix, clean.matrix)
    assert mixed.digest == clean.digest
    assert "Image files reoriented to RAS, without loss: 1." in mixed.notes


def test_output_image_has_cohort_orientation(
    volumes, save_image, write_scans, read_scans, reorient_image
):
    paths = write_scans(volumes)
    paths[3:] = [save_image(path.name, reorient_image(path, "LAS")) for path in paths[3:]]
    images = read_scans(paths)
    output = images.space.image(images.matrix[0])
    assert nib.aff2axcodes(output.affine) == tuple("LAS")
    np.testing.assert_array_equal(output.get_fdata(), volumes[0, ::-1])


def test_read_headers_error_includes_each_grid_difference(volumes, affine, save_image, write_scans):
    odd = {
        "has 11×14×10 voxels of 2×2×2 mm, not 12×14×10": (volumes[0, 1:], affine),
        "of 2.1×2×2 mm, not": (volumes[0], affine @ np.diag([1.05, 1, 1, 1])),
        "shifted by 2 mm": (volumes[0], move_affine(affine, (0, 2, 0))),
        "shifted by 0.1 mm": (volumes[0], move_affine(affine, (0.1, 0, 0))),
        "rotated": (volumes[0], move_affine(affine, degrees=1)),
        "shifted by 22 mm": (volumes[0], affine @ np.diag([-1, 1, 1, 1])),
    }
    paths = [save_image(f"odd{i}.nii", *image) for i, image in enumerate(odd.values())]
    with pytest.raises(InputError) as caught:
        read_headers(paths + write_scans(volumes))
    for problem, path, difference in zip(caught.value.problems, paths, odd, strict=True):
        assert problem.startswith(str(path)) and difference in problem


def test_read_headers_finds_majority_grid_despite_rounding(volumes, affine, save_image):
    shifts = [5, 5, 0, 1e-4, 2e-4, 3e-4]
    paths = [
        save_image(f"{i}.nii", volumes[i], move_affine(affine, (x, 0, 0)))
        for i, x in enumerate(shifts)
    ]
    with pytest.raises(InputError) as caught:
        read_headers(paths)
    assert [problem.split()[0] for problem in caught.value.problems] == list(map(str, paths[:2]))


def test_read_headers_rejects_flipping_unoriented_file(volumes, save_image, write_scans):
    unplaced = save_image("a.hdr", nib.AnalyzeImage(volumes[0], np.diag([2, 2, 2, 1])))
    assert "Check left and right" in read_headers([unplaced]).notes[0]
    mirrored = np.diag([-1, 1, 1, 1]) @ nib.load(unplaced).affine
    with pytest.raises(InputError, match="which side is left"):
        read_headers([unplaced, *write_scans(volumes, mirrored)])


def test_read_headers_rejects_series_among_single_volumes(volumes, save_image, write_scans):
    with pytest.raises(InputError, match=r"all\.nii has 12 volumes"):
        read_headers([*write_scans(volumes), save_image("all.nii", np.moveaxis(volumes, 0, 3))])


def test_read_headers_limits_scan_count_before_opening_files(tmp_path):
    with pytest.raises(InputError, match="limits are 1 to 200,000"):
        read_headers([tmp_path / "a.nii"] * 200_001)


def test_read_headers_reports_qform_disagreement(volumes, affine, save_image, write_scans):
    image = nib.Nifti1Image(volumes[0], affine)
    image.set_qform(affine, 1)
    assert not read_headers([save_image("a.nii", image)]).notes
    image.set_qform(move_affine(affine, (0, 30, 0)), 1)
    (note,) = read_headers([save_image("a.nii", image), *write_scans(volumes)]).notes
    assert "qform and sform disagree, by up to 30 mm: 1." in note
