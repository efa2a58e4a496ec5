import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from neurodr.errors import InputError
from neurodr.io.atlases import parse_hemisphere_sign
from neurodr.io.volumes.atlas import load_atlas
from neurodr.spaces.volume import VolumeSpace


def make_space(mask, affine):
    return VolumeSpace(mask, affine, mask.shape, affine)


@pytest.fixture
def space(brain, affine):
    return make_space(brain, affine)


def make_parcels(shape, count=30):
    """Each voxel takes the label of the nearest of some random points."""
    seeds = np.zeros(shape, np.int16)
    seeds.flat[np.random.default_rng(0).choice(seeds.size, count, replace=False)] = range(count)
    return seeds[tuple(ndimage.distance_transform_edt(seeds == 0, return_indices=True)[1])]


def test_load_atlas_matches_nilearn_resampling(space, save_image):
    from nilearn.image import resample_to_img

    axes = 1.3 * nib.eulerangles.euler2mat(z=0.2) @ np.diag([-1, 1, 1])
    path = save_image(
        "atlas.nii", make_parcels((30, 30, 30)), nib.affines.from_matvec(axes, [19, -15, -19])
    )
    atlas, notes = load_atlas(path, None, space)
    expected = resample_to_img(path, space.build_mask_image(), "nearest").get_fdata()[space.mask]
    np.testing.assert_array_equal(atlas.labels, expected)
    assert atlas.names == {label: f"Region {label:.0f}" for label in np.unique(expected)}
    assert "resampled by nearest neighbour" in " ".join(notes)


def test_load_atlas_breaks_ties_alike_in_any_storage_order(space, save_image, reorient_image):
    between = nib.affines.from_matvec(np.eye(3), [-12.5, -13.5, -8.5])
    path = save_image("atlas.nii", make_parcels((24, 28, 20)), between)
    turned = save_image("turned.nii", reorient_image(path, "LIP"))
    first, second = (load_atlas(image, None, space)[0] for image in (path, turned))
    np.testing.assert_array_equal(first.labels, second.labels)


def test_load_atlas_reports_coverage_and_lost_regions(space, brain, save_image, tmp_path):
    volume = np.full(brain.shape, np.nan)
    volume[:5], volume[6:, :7], volume[11, 13, 9] = 2.99995, 7.00002, 12
    table = tmp_path / "atlas.tsv"
    table.write_text("index\tname\n12\tCorner\n3\tOuter\n40\tElsewhere\n")
    atlas, notes = load_atlas(save_image("atlas.nii", volume), table, space)
    np.testing.assert_array_equal(atlas.labels, np.nan_to_num(volume).round()[brain])
    assert atlas.names == {3: "Outer", 7: "Region 7"}
    assert (
        f"covers {np.isfinite(volume[brain]).mean():.0%} of the mask, with 2 of its 3" in notes[0]
    )
    assert [note.split(": ")[1].split(".")[0] for note in notes[1:]] == ["Corner", "7", "1"]


def test_load_atlas_rejects_interpolation_only_when_certain(space, save_image):
    blurred = ndimage.shift(make_parcels((24, 28, 20)) * 1.0, 0.4, order=1, mode="nearest")
    with pytest.raises(InputError, match="interpolated"):
        load_atlas(save_image("atlas.nii", blurred), None, space)
    assert (
        "looks interpolated"
        in load_atlas(save_image("atlas.nii", blurred.round()), None, space)[1][-1]
    )


@pytest.mark.parametrize(
    ("side", "names"),
    [
        (1, ["Left-Putamen", "Insula_L", "ctx-lh-cuneus", "7Networks_LH_Vis_1", "L_V1_ROI"]),
        (-1, ["RightThalamus", "Amygdala (R)", "rh.cuneus", "cerebral artery right", "R Insula"]),
        (0, ["Vermis_3", "L4", "Rhinal sulcus", "Cleft", "left and right pons"]),
    ],
)
def test_parse_hemisphere_sign_matches_name(side, names):
    assert [parse_hemisphere_sign(name) for name in names] == [side] * len(names)


@pytest.mark.parametrize("origin", [0, 90])
def test_load_atlas_raises_input_error_for_swapped_hemispheres(
    origin, brain, affine, save_image, tmp_path
):
    affine = nib.affines.from_matvec(np.eye(3), [origin, 0, 0]) @ affine
    x, y, _ = np.indices(brain.shape)
    path = save_image("atlas.nii", (1 + (x > 5) + 2 * (y // 5)).astype(np.int16), affine)

    def load(sides):
        table = tmp_path / "names.txt"
        table.write_text("".join(f"{k} Part{k}_{side}\n" for k, side in enumerate(sides, 1)))
        return " ".join(load_atlas(path, table, make_space(brain, affine))[1])

    assert "hemisphere" not in load("LRLRLR")
    assert "than they name: Part5_R, Part6_L" in load("LRLRRL")
    with pytest.raises(InputError, match="left and right are swapped"):
        load("RLRLRL")


@pytest.mark.parametrize("kind", ["slabs", "voxels", "scattered"])
def test_load_atlas_accepts_fine_parcels(kind, space, brain, save_image):
    volume = {
        "slabs": np.indices(brain.shape).sum(axis=0) + 1,
        "voxels": np.arange(brain.size).reshape(brain.shape) + 1,
        "scattered": np.random.default_rng(0).integers(1, 9, brain.shape),
    }[kind].astype(np.int16)
    atlas, notes = load_atlas(save_image("atlas.nii", volume), None, space)
    assert "interpolated" not in " ".join(notes)
    np.testing.assert_array_equal(atlas.labels, volume[brain])


def test_load_atlas_accepts_small_atlas_inside_mask(space, brain, save_image):
    volume = np.zeros(brain.shape)
    volume[4:6, 6:8, 4] = 17
    assert load_atlas(save_image("atlas.nii", volume), None, space)[0].names == {17: "Region 17"}


def test_load_atlas_raises_input_error_for_unusable_atlas(
    space, brain, affine, volumes, save_image
):
    away = affine @ nib.affines.from_matvec(np.eye(3), [7, 0, 0])
    atlases = {
        "hardly overlaps": save_image("a.nii", brain * 1.0, away),
        "has 0 regions": save_image("b.nii", brain * 0.0),
        "whole numbers from 1": save_image("c.nii", brain * -1.0),
        "must have one": save_image("d.nii", np.moveaxis(volumes, 0, 3)),
        "limits are 1 to 20,000": save_image("e.nii", np.arange(27000.0).reshape(30, 30, 30)),
    }
    for message, path in atlases.items():
        with pytest.raises(InputError, match=message):
            load_atlas(path, None, space)


def test_load_atlas_locates_aal_regions(reference_data):
    affine = nib.affines.from_matvec(np.diag([-4, 4, 4]), [90, -126, -72])
    space = make_space(np.ones((46, 55, 46), bool), affine)
    directory = reference_data / "aal"
    atlas, _ = load_atlas(directory / "aal.nii.gz", directory / "aal.nii.txt", space)
    positions = nib.affines.apply_affine(affine, np.argwhere(space.mask))
    centres = {name: positions[atlas.labels == at].mean(0) for at, name in atlas.names.items()}
    assert len(centres) == 116
    assert all(
        (x < 0) == (name[-1] == "L")
        for name, (x, *_) in centres.items()
        if name[-2] == "_" and name[-1] in "LR"
    )
    np.testing.assert_allclose(centres["Hippocampus_L"], [-25, -21, -10], atol=3)


def test_load_atlas_covers_real_lesions(reference_data, read_scans):
    directory = reference_data / "stroke_lesions"
    space = read_scans(sorted((directory / "images").iterdir())[::30], voxel_size=4).space
    atlas, _ = load_atlas(
        directory / "ArterialAtlas136.nii.gz", directory / "ArterialAtlas136.txt", space
    )
    x = nib.affines.apply_affine(space.affine, np.argwhere(space.mask))[:, 0]
    assert space.focal and np.mean(atlas.labels > 0) > 0.9
    assert atlas.names[7] == "frontal pars of middle cerebral artery left"
    assert (x[atlas.labels == 7] < 0).all()


@pytest.mark.parametrize("size", [2, 4])
def test_load_atlas_warns_only_for_linearly_resampled_aal(size, reference_data, save_image):
    image = nib.load(reference_data / "aal/aal.nii.gz")
    shape, affine = [side // size for side in image.shape], image.affine * [size, size, size, 1]
    nearest, linear = (
        ndimage.affine_transform(np.asarray(image.dataobj), [size] * 3, 0.4, shape, order=order)
        for order in (0, 1)
    )
    space = make_space(nearest > 0, affine)
    for volume in nearest, linear:
        notes = load_atlas(save_image("a.nii", volume, affine), None, space)[1]
        assert ("interpolated and then rounded" in " ".join(notes)) == (volume is linear)
