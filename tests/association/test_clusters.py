import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurodr.association.clusters import build_cluster_table, find_local_peaks, label_clusters
from neurodr.spaces.atlas import Atlas
from neurodr.spaces.volume import VolumeSpace

AFFINE = nib.affines.from_matvec(np.diag([-2.0, 3.0, 4.0]), [10, -20, 5])


def make_space(volume, affine=AFFINE):
    return VolumeSpace(np.ones(volume.shape, bool), affine, volume.shape, affine)


def test_clusters_agree_with_nilearn():
    from nilearn.reporting import get_clusters_table

    volume = np.zeros((12, 12, 12), np.float32)
    volume[1:4, 1:4, 1:4], volume[2, 2, 2] = 1, 3
    volume[4:7, 1:4, 1:3], volume[5, 2, 2] = -1, -2  # touches the first, with the other sign
    volume[7:9, 4:6, 3:5], volume[7, 5, 4] = -0.5, -1  # touches the second only at a corner
    expected = get_clusters_table(nib.Nifti1Image(volume, AFFINE), 0.1, two_sided=True)
    expected = expected[expected["Cluster Size (mm3)"] != ""]
    table = build_cluster_table(volume.ravel(), make_space(volume), logp=np.abs(volume.ravel()))
    np.testing.assert_allclose(
        table[["peak_x", "peak_y", "peak_z", "peak_value", "volume_mm3"]],
        expected[["X", "Y", "Z", "Peak Stat", "Cluster Size (mm3)"]].to_numpy(float),
    )
    assert table["direction"].tolist() == ["positive", "negative", "negative"]
    assert table["side"].tolist() == ["right", "both", "left"]
    assert table["p_fwe"].tolist() == pytest.approx([0.001, 0.01, 0.1])


@given(st.permutations([0, 1, 2]), st.lists(st.sampled_from([-1, 1]), min_size=3, max_size=3))
def test_peak_coordinates_are_invariant_to_orientation(order, signs):
    volume = np.zeros((5, 6, 9), np.float32)
    volume[1, 4, 2] = 1
    affine = nib.affines.from_matvec(AFFINE[:3, :3], [4, -20, 5])
    image = nib.Nifti1Image(volume, affine).as_reoriented(np.column_stack([order, signs]))
    reoriented = image.get_fdata()
    [row] = build_cluster_table(
        reoriented.ravel(), make_space(reoriented, image.affine)
    ).itertuples()
    assert (row.peak_x, row.peak_y, row.peak_z, row.volume_mm3) == pytest.approx((2, -8, 13, 24))
    assert row.side == "right"


def test_regions_include_leading_region_of_each_hemisphere():
    volume = np.ones((100, 1, 1))
    volume[0] = 2
    affine = nib.affines.from_matvec(np.eye(3), [-89.5, 0, 0])
    labels = np.r_[np.repeat(np.arange(1, 10), 10), [10] * 4, [11] * 3, [0] * 3]
    atlas = Atlas(labels, {label: f"r{label}" for label in range(1, 12)})
    [row] = build_cluster_table(volume.ravel(), make_space(volume, affine), atlas).itertuples()
    assert row.regions == "; ".join([*(f"r{label} (10%)" for label in range(1, 9)), "r10 (4%)"])
    assert (row.peak_region, row.side) == ("r1", "both")


def test_side_is_empty_if_origin_is_corner():
    volume = np.ones((3, 3, 3))
    assert build_cluster_table(volume.ravel(), make_space(volume, np.eye(4)))["side"].tolist() == [
        ""
    ]


def test_cluster_table_has_columns_and_no_rows_for_empty_map():
    volume = np.ones((2, 2, 2))
    empty, full = (build_cluster_table(volume.ravel() * k, make_space(volume)) for k in (0, 1))
    assert empty.empty
    assert list(empty) == list(full)


def test_cluster_peak_is_significant_if_any_voxel_is():
    volume = np.array([5.0, 3, 2, 0, 1, 4])[:, None, None]
    logp = np.array([0.5, 2, 3, 0, 0.2, 0.1])
    table = build_cluster_table(volume.ravel(), make_space(volume), logp=logp)
    assert table["peak_value"].tolist() == [3, 4]


def test_local_peaks_are_spaced_and_cover_each_region():
    """Maxima fall in height along a line of 2 mm voxels, 10 mm apart but for one at 4 mm."""
    values = np.ones(100)
    values[::5], values[2] = np.arange(30, 10, -1), 29.5
    space = make_space(values[:, None, None])
    atlas = Atlas(np.where(np.arange(100) < 78, 1, 2), {1: "a", 2: "b"})
    peaks = find_local_peaks(
        -values, label_clusters(values, space.graph), space.graph, space, atlas
    )
    assert peaks.tolist() == [*range(0, 50, 5), 80]
