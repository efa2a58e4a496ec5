import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.ndimage import gaussian_filter

from neurodr.cohort.quality.screening import screen_scans
from neurodr.cohort.scan_columns import compute_scan_columns
from neurodr.errors import InputError
from neurodr.io.preprocessing import Preprocessing
from neurodr.io.scan_statistics import summarize_scan
from neurodr.io.volumes.headers import read_headers
from neurodr.io.volumes.nifti import ImageFile
from neurodr.io.volumes.read import VolumeMasker, _find_peak
from neurodr.io.volumes.row_buffer import PredictedMask, RowBuffer, predict_mask
from neurodr.parallel.threads import limit_threads
from neurodr.report.steps.base import render_step
from neurodr.spaces.volume import VolumeSpace


def test_read_finds_duplicates_across_formats(
    volumes, affine, save_image, write_scans, read_scans, reorient_image
):
    paths = write_scans(volumes)
    paths.append(save_image("copy.mgz", nib.MGHImage(volumes[2], affine)))
    paths.append(save_image("turned.nii", reorient_image(paths[5], "LPS")))
    volumes[0, 5, 7, 4] += 0.001
    paths.append(save_image("nearly.nii", volumes[0]))
    assert read_scans(paths).duplicates.tolist() == [*range(12), 2, 5, 14]


def test_digest_depends_on_content_and_preprocessing(volumes, write_scans, read_scans):
    first = read_scans(write_scans(volumes))
    assert read_scans(write_scans(volumes, directory="elsewhere")).digest == first.digest
    assert read_scans(write_scans(volumes), fwhm=0.1).digest != first.digest
    volumes[4, 5, 7, 4] += 0.001
    assert read_scans(write_scans(volumes)).digest != first.digest


def test_read_repeats_preprocessing_of_model_space(
    volumes, save_image, write_scans, read_scans, reorient_image
):
    paths = write_scans(volumes)
    fitted = read_scans(paths, fwhm=4, voxel_size=3)
    space = VolumeSpace.from_arrays(fitted.space.to_arrays())
    turned = [save_image(path.name, reorient_image(path, "LIA")) for path in paths[:2]]
    np.testing.assert_array_equal(read_scans(turned, space=space).matrix, fitted.matrix[:2])


def test_read_rejects_grid_other_than_model_space(volumes, write_scans, read_scans):
    space = read_scans(write_scans(volumes)).space
    with pytest.raises(InputError, match="not on the grid of the model: it has 11×14×10"):
        read_scans(write_scans(volumes[:, 1:]), space=space)


def test_read_excludes_scans_not_voxels_with_model_space(volumes, brain, write_scans, read_scans):
    space = read_scans(write_scans(volumes)).space
    volumes[0, 5, 7, 4] = volumes[1, 0, 0, 0] = np.nan
    volumes[2] = 0
    images = read_scans(write_scans(volumes[:4]), space=space)
    assert list(images.exclusions) == [0, 2]
    np.testing.assert_array_equal(images.matrix, volumes[[1, 3]][:, brain])


@settings(max_examples=300)
@given(arrays(np.float32, (2, 2, 2), elements=st.floats(width=32), fill=st.just(0)))
def test_find_peak_matches_fmax_for_any_values(volume):
    peak, nonnegative = _find_peak(volume)
    np.testing.assert_array_equal(peak, np.fmax.reduce(volume, axis=None))
    assert not nonnegative or (volume >= 0).all()


@given(st.integers(0, 10**6))
def test_row_buffer_preserves_values_for_any_prediction(seed):
    rng = np.random.default_rng(seed)
    scans = (rng.random((6, 30)) * (rng.random((6, 30)) < rng.random())).astype(np.float32)
    voxels = rng.permutation(30)[: rng.choice([0, 10, 20, 30])]
    columns = voxels if seed % 5 == 0 and len(voxels) else rng.permutation(30)[: rng.integers(30)]
    kept = np.flatnonzero(rng.random(6) < 0.8)
    used = kept[rng.random(len(kept)) < 0.8].tolist()

    buffer = RowBuffer(
        kept, PredictedMask(voxels, len(voxels) + rng.integers(10), rng.integers(20)), 30
    )
    for scan, values in enumerate(scans):
        buffer.store_scan(scan, values)
    matrix = buffer.build_matrix(used, columns, lambda missed: scans[missed][:, columns])
    np.testing.assert_array_equal(matrix, scans[used][:, columns])


@pytest.mark.parametrize("kind", ["ribbon", "smooth", "lesion"])
def test_read_makes_one_pass_within_memory_bound(kind, save_image, read_scans, monkeypatch):
    rng = np.random.default_rng(0)
    radius = np.linalg.norm(np.indices((32, 32, 32)) - 16, axis=0)
    paths = []
    for scan in range(200):
        field = 12 * gaussian_filter(rng.standard_normal(radius.shape), 2, truncate=2)
        volume = {
            "ribbon": np.abs(radius + field - 10) < 4,
            "smooth": np.exp(-((radius + field) ** 2) / 80),
            "lesion": (field > 1) & (radius < 15),
        }[kind]
        paths.append(save_image(f"{scan}.nii", volume.astype(np.float32)))
    estimate = 4 * 200 * VolumeMasker(read_headers(paths), Preprocessing()).estimate_column_count()
    reads, volumes = [], ImageFile.read_volumes
    monkeypatch.setattr(ImageFile, "read_volumes", lambda file: reads.append(1) or volumes(file))
    # NumPy 2.5 traces an array that shrinks in place as two, so the peak is read just before that.
    peaks, rearrange = [], RowBuffer._reorder_rows
    monkeypatch.setattr(
        RowBuffer,
        "_reorder_rows",
        lambda *arguments: (
            rearrange(*arguments) or peaks.append(tracemalloc.get_traced_memory()[1])
        ),
    )
    tracemalloc.start()
    try:
        with limit_threads(1):
            matrix = read_scans(paths).matrix
        held, overall = tracemalloc.get_traced_memory()
        peak = max(held, peaks[0]) if peaks else overall
    finally:
        tracemalloc.stop()
    assert len(reads) <= 220
    assert peak < 1.5 * matrix.nbytes + 6e6 < 200 * radius.size * 4
    assert estimate == pytest.approx(matrix.nbytes, rel=0.25)


@pytest.mark.parametrize(("fill", "is_dense"), [(0.05, False), (0.42, False), (0.9, True)])
def test_predict_mask_stores_dense_rows_only_if_smaller(fill, is_dense):
    scans = (np.random.default_rng(0).random((8, 20**3)) < fill).astype(np.float32)
    predicted = predict_mask(lambda _: map(summarize_scan, scans), (20, 20, 20), Preprocessing())
    assert bool(predicted.width) == is_dense
    assert is_dense or predicted.max_extras > np.count_nonzero(scans, axis=1).max()


def test_screen_scans_flags_shifted_real_slice(reference_data, save_image, read_scans):
    paths = sorted((reference_data / "oasis_slices/axial").glob("*.nii.gz"))
    image = nib.load(paths[20])
    paths[20] = save_image("shifted.nii", np.roll(image.get_fdata(), 8, axis=0), image.affine)
    images = screen_scans(read_scans(paths))
    assert 20 in images.anomalies and len(images.anomalies) <= 3 and not images.exclusions
    assert images.duplicates.tolist() == list(range(196))


def test_scan_columns_use_whole_volume_and_masked_mean(
    volumes, brain, save_image, write_scans, read_scans
):
    half = brain & (np.indices(brain.shape)[0] < 5)
    volumes[0, 0, 0, 0] = np.nan
    images = read_scans(
        write_scans(volumes), keep=np.arange(12) < 11, mask=save_image("mask.nii", half * 1.0)
    )
    columns = compute_scan_columns(images, ["scan_volume", "scan_mean"])
    expected = np.nansum(volumes, axis=(1, 2, 3)) * 8 / 1000, volumes[:, half].mean(axis=1)
    for name, values in zip(("scan_volume", "scan_mean"), expected, strict=True):
        np.testing.assert_allclose(columns[name], [*values[:11], np.nan], rtol=1e-6)


def test_read_records_filters_and_mask_rule(volumes, brain, save_image, write_scans, read_scans):
    def describe_steps(**options):
        texts = map(render_step, read_scans(write_scans(volumes), **options).steps)
        return " ".join(text.summary + text.details for text in texts)

    automatic = describe_steps(fwhm=4, voxel_size=4)
    assert all(fact in automatic for fact in ("4 mm FWHM", "voxels of 4 mm", "25%", "rim"))
    assert describe_steps(mask=save_image("mask.nii", brain * 1.0), voxel_size=2, min_mean=1) == (
        "The voxels were those that lay in a given mask and had a mean of at least 1."
    )
