from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from matplotlib.figure import Figure

from neurodr.errors import InputError
from neurodr.report.maps import BrainMap
from neurodr.report.renderers.brain import BrainRenderer
from neurodr.report.renderers.features import FeatureRenderer
from neurodr.report.renderers.montage import FULL, WIDTH
from neurodr.report.renderers.overlays import build_overlay
from neurodr.report.renderers.surface import SurfaceRenderer, load_inflated_fsaverage5
from neurodr.report.renderers.tiles import render_tile
from neurodr.report.renderers.volume import VolumeRenderer
from neurodr.spaces.features import FeatureSpace, Parcellation
from neurodr.spaces.surface import Subcortex, SurfaceSpace
from neurodr.spaces.volume import Grid, VolumeSpace


def build_map(values):
    return BrainMap(values, "c1", "c1", "Weight")


def build_renderer(mean, affine, labels=None, underlay=None):
    space = VolumeSpace(mean > 0, affine, mean.shape, affine)
    return VolumeRenderer(space, mean, labels, underlay)


@pytest.fixture
def labels(monkeypatch):
    """Each text that is drawn, with its x position."""
    drawn = []
    monkeypatch.setattr(
        "neurodr.report.renderers.montage.draw_text",
        lambda image, position, text, *style: drawn.append((text, position[0])),
    )
    return drawn


def split_overlay_and_anatomy(image):
    red, green, blue = np.moveaxis(np.asarray(image, int), -1, 0)
    return red - blue > 60, np.where((red == green) & (green == blue), red, 0)


@pytest.mark.parametrize("axes", ["RAS", "LAS", "PIL"])
def test_axial_slice_draws_left_patch_on_side_labelled_left(phantom, labels, axes):
    renderer, patch = phantom(axes)
    [tile] = renderer.select_tiles(patch, 3)[2:]
    image = render_tile(tile, build_overlay(build_map(patch)), None, 4)
    warm, grey = split_overlay_and_anatomy(image)
    rows, columns = np.nonzero(warm)
    assert tile.labels == ("L", "z = 6", "R")
    assert columns.max() < image.width / 2
    assert rows.max() < image.height / 2  # Anterior is at the top.
    assert np.nonzero(grey > 170)[1].min() > image.width / 2  # The right side is the brighter.
    renderer.render_montage(build_map(patch), 3)
    positions = dict(labels)
    assert positions["L"] < positions["z = 6"] < positions["R"]


def test_montage_is_invariant_to_storage_orientation(phantom):
    montages = [
        renderer.render_montage(build_map(patch), FULL)
        for renderer, patch in map(phantom, ["RAS", "LAS", "PIL"])
    ]
    assert montages[0] == montages[1] == montages[2]
    assert montages[0].width == WIDTH


def test_sagittal_slice_faces_side_labelled_anterior(phantom, labels):
    renderer, patch = phantom("LAS")
    montage = renderer.render_montage(build_map(patch), FULL)
    back, front = dict(labels)["P"], dict(labels)["A"]
    warm, grey = split_overlay_and_anatomy(montage.crop((back, 0, front, 280)))
    rows, columns = np.nonzero(warm)
    assert columns.mean() > (front - back) / 2
    assert rows.mean() < np.nonzero(grey)[0].mean()


def test_montage_outlines_supported_cluster_and_fades_stronger_unsupported_one(phantom):
    renderer, patch = phantom("RAS")
    unsupported = (renderer.voxels[:, 2] <= 2) & (renderer.voxels[:, 0] > 8)
    brain_map = replace(build_map(patch + 5 * unsupported), supported=patch > 0)
    overlay = build_overlay(brain_map)
    for tile in renderer.select_tiles(overlay.slice_weights, 6)[:2]:
        assert patch[tile.columns[tile.columns >= 0]].any()
    opacity = overlay.get_colours(np.arange(len(patch)))[:, 3]
    assert opacity[unsupported].max() < opacity[patch > 0].min() / 2
    for plane, expected in (8, True), (2, False):
        image = render_tile(renderer.get_tile(2, plane), overlay, None, 4)
        assert (np.asarray(image) > 235).all(axis=2).any() == expected


def test_colour_bar_marks_and_fades_below_threshold():
    values = np.array([-4.0, 1, 4])
    overlay = build_overlay(replace(build_map(values), supported=abs(values) > 2, threshold=2))
    assert overlay.threshold_positions == [0.25, 0.75]
    is_opaque = overlay.colour_bar[:, 3] > 128
    np.testing.assert_array_equal(is_opaque, np.abs(np.linspace(-4, 4, 255)) >= 2)


@pytest.mark.parametrize("second_axis", [[0, 1, 0], [0, 0, 1]], ids=["axial", "coronal"])
def test_montage_has_one_slice_for_2d_image(labels, second_axis):
    directions = np.column_stack([[-1, 0, 0], second_axis, np.cross([1, 0, 0], second_axis)])
    renderer = build_renderer(np.ones((20, 30, 1)), nib.affines.from_matvec(directions))
    corner = np.zeros((20, 30, 1))
    corner[15:, 20:] = 1  # the left, and the front or the top
    montage = renderer.render_montage(build_map(corner.ravel()), FULL)
    assert [text for text, _ in labels if text in ("L", "R", "A", "P")] == ["L", "R"]
    rows, columns = np.nonzero(
        split_overlay_and_anatomy(montage.crop((0, 0, montage.width, 650)))[0]
    )
    assert columns.max() < montage.width / 2
    assert rows.max() < montage.height / 2


def test_select_planes_includes_small_cluster_beside_large_one(phantom):
    renderer, patch = phantom("RAS")
    weights = patch.copy()
    weights[np.flatnonzero(renderer.voxels[:, 2] == 2)[0]] = 0.5
    planes = [plane for axis, plane in renderer.select_planes(weights, 6) if axis == 2]
    assert 2 in planes
    assert len(set(planes)) == 4


@pytest.mark.parametrize(("shift", "in_mni"), [(0, True), (60, False)])
def test_underlay_is_template_only_in_mni_space(shift, in_mni):
    affine = nib.affines.from_matvec(np.diag([-6, 6, 6]), [78 + shift, -112, -50])
    mean = np.zeros((27, 32, 23))
    mean[16:21, 14:20, 8:13] = 0.1
    renderer = build_renderer(mean, affine)
    assert ("MNI" in renderer.underlay_name) == in_mni
    # The whole brain shows, though the lesions fill little of it.
    assert (renderer.columns.shape[0] * 6 > 140) == in_mni


def test_underlay_is_resampled_by_its_affine(tmp_path):
    anatomy = np.ones((40, 40, 40), np.float32)
    anatomy[:20] = 3  # stored from right to left, so the right is bright
    affine = nib.affines.from_matvec(np.diag([-1.0, 1, 1]), [19.5, -19.5, -19.5])
    nib.save(nib.Nifti1Image(anatomy, affine), tmp_path / "t1.nii")
    grid = nib.affines.from_matvec(4 * np.eye(3), [-18] * 3)
    renderer = build_renderer(np.ones((10, 10, 10)), grid, underlay=tmp_path / "t1.nii")
    [tile] = renderer.select_tiles(1.0 * (renderer.voxels[:, 2] == 5), 3)[2:]
    assert tile.grey.shape == tuple(4 * side for side in tile.columns.shape)
    np.testing.assert_array_equal(np.flatnonzero(tile.grey[20] > 120), np.arange(24, 44))
    with pytest.raises(InputError, match=r"t1\.nii covers less than half"):
        build_renderer(
            np.ones((10, 10, 10)), grid + np.eye(4, k=3) * 90, underlay=tmp_path / "t1.nii"
        )


def test_montage_draws_border_between_regions():
    labels = np.repeat([1, 2], 50)
    plain, outlined = (
        np.asarray(
            build_renderer(np.ones((10, 10, 1)), np.eye(4), item).render_montage(
                build_map(0 * labels), FULL
            )
        )
        for item in (None, labels)
    )
    changed = np.unique(np.nonzero(plain != outlined)[1])
    assert list(changed) == [WIDTH // 2 - 1, WIDTH // 2]


def test_surface_patch_is_visible_only_in_facing_view():
    meshes = {"L": load_inflated_fsaverage5("left")[0], "R": load_inflated_fsaverage5("right")[0]}
    x, y, z = (meshes["R"].points - meshes["R"].points.mean(axis=0)).T
    patch = np.r_[0 * x, (x > 20) & (y > 20) & (z > 0)]  # the right's outer side, front and top
    tiles = SurfaceRenderer(SurfaceSpace(meshes, np.ones(len(patch), bool)), None).select_tiles(
        patch, 4
    )
    visible = {tile.labels: (tile.columns >= 0) & (patch[tile.columns] > 0) for tile in tiles}
    [(labels, pixels)] = [item for item in visible.items() if item[1].any()]
    rows, columns = np.nonzero(pixels)
    assert labels == ("P", "Right lateral", "A")
    assert columns.min() > pixels.shape[1] / 2
    assert rows.mean() < pixels.shape[0] / 2


def test_split_map_projects_subcortex_and_parcels():
    grid = Grid((3, 1, 1), np.eye(4))
    voxels = Subcortex(grid, np.array([[2, 0, 0], [0, 0, 0]]), np.array(["A", "B"]))
    surface = SurfaceSpace(
        {"L": load_inflated_fsaverage5("left")[0]}, np.ones(10_244, bool), voxels
    )
    _, (renderer, part) = BrainRenderer(surface, None, None, None).split_map(
        build_map(np.arange(10_244.0))
    )
    assert renderer.space.image(part.values).get_fdata().ravel().tolist() == [10_243, 0, 10_242]
    table = FeatureSpace(("a", "b"), Parcellation(surface, np.arange(10_244) % 3, np.array([2, 1])))
    (_, cortex), (_, chart) = BrainRenderer(table, None, None, None).split_map(
        build_map(np.array([5.0, -7]))
    )
    assert cortex.values[:3].tolist() == [0, -7, 5]
    assert chart.values.tolist() == [5, -7]


def test_overlay_shows_sign_of_every_voxel_in_sparse_map():
    values = np.zeros(100)
    values[:4] = 5, -5, 1e-12, -1e-12
    overlay = build_overlay(build_map(values))
    red, _, blue, opacity = overlay.palette[overlay.codes].astype(int).T
    assert list(np.sign(red - blue)[:4]) == [1, -1, 1, -1]
    assert (opacity[:4] > 128).all()
    assert not opacity[4:].any()


@pytest.mark.parametrize(
    "simulation_matrix",
    [  # Machado et al. (2009), at full severity, on linear RGB
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ],
    ids=["protanopia", "deuteranopia", "tritanopia"],
)
def test_palette_separates_signs_under_colour_blindness(simulation_matrix):
    linear = (build_overlay(build_map(np.eye(9)[0])).palette[:, :3] / 255) ** 2.2
    visible = np.clip(linear @ np.transpose(simulation_matrix), 0, 1) ** (1 / 2.2)
    distances = np.linalg.norm(visible[1:128, None] - visible[None, 129:], axis=2)
    assert distances.min() > 0.25


def test_bar_chart_legend_keeps_direction_of_long_label():
    labels = tuple(
        f"Values are linked with a more {sign} slope on age in sex = M than in F"
        for sign in ("negative", "positive")
    )
    brain_map = replace(build_map(np.array([-1.0, 2.0])), direction_labels=labels)
    axes = Figure().subplots()
    FeatureRenderer(FeatureSpace(("a", "b"))).build_chart(brain_map, 2).draw(axes)
    texts = [text.get_text().replace("\n", " ") for text in axes.get_legend().get_texts()]
    assert texts == list(labels)
