"""Details of the surface formats' specifications, and of what file names state."""

import gzip
import struct
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2.cifti2_axes import BrainModelAxis, LabelAxis, ScalarAxis
from nibabel.gifti import GiftiDataArray

from neurodr import CohortOptions, InputError, load_cohort, pack_images
from neurodr.io.surfaces.annotations import read_annotation
from neurodr.io.surfaces.file_names import pair_hemispheres, parse_map_kind
from neurodr.io.surfaces.formats import open_surface
from neurodr.io.surfaces.meshes import load_template_mesh
from neurodr.report.steps.base import render_step
from neurodr.spaces.surface import SurfaceSpace

PATTERN = "maps/{hemi}.{id}.mgz"


def write_annotation(path, records, entries, has_indices=True):
    """Write (vertex, colour) `records` and (index, name, red) `entries`."""
    content = struct.pack(">i", len(records)) + np.array(records, ">i4").tobytes()
    if has_indices:
        content += struct.pack(">4i2si", 1, -2, 99, 2, b"x", len(entries))
    else:
        content += struct.pack(">3i2s", 1, len(entries), 2, b"x")
    for index, name, red in entries:
        content += struct.pack(">i", index) * has_indices
        content += struct.pack(f">i{len(name) + 1}s4i", len(name) + 1, name.encode(), red, 0, 0, 0)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("has_indices", [True, False])
def test_read_annotation_follows_vertex_indices_and_colours(has_indices, tmp_path):
    records = [(4, 30), (3, 0), (2, 15), (1, 20), (0, 10)]
    entries = [(2, "a ", 10), (5, "b", 20), (7, "c", 30), (9, "d", 30)]
    path = write_annotation(tmp_path / "lh.a.annot", records, entries, has_indices)
    labels, names = read_annotation(path)
    assert [names.get(label, label) for label in labels] == ["a", "b", -1, 0, "c / d"]


def test_read_annotation_matches_nibabel_on_real_atlas(reference_data):
    path = reference_data / "surface_formats/fsaverage/fs5.lh.aparc.annot"
    (labels, names), (expected, _, table) = read_annotation(path), nib.freesurfer.read_annot(path)
    is_labelled = expected >= 0
    assert [names[label] for label in labels[is_labelled]] == [
        table[index].decode() for index in expected[is_labelled]
    ]


def test_surface_atlas_omits_placeholders_and_reports_unlisted_colours(files):
    files.save_scans(PATTERN, files.make_thickness(3)[:1])
    entries = [(0, "??? ", 1), (1, "lh.unknown ", 2), (2, " ", 3), (3, "alpha ", 4)]
    path = write_annotation(files.path / "lh.a.annot", [*enumerate([1, 2, 3, 4, 5] * 80)], entries)
    cohort = files.load(atlas=path)
    assert list(cohort.atlas.names.values()) == ["lh_alpha"]
    assert any("unlisted: 80" in note for note in cohort.notes)


def test_surface_mask_follows_sparse_gifti_node_indices(files):
    files.save_scans(PATTERN, files.make_thickness(3)[:1])
    vertices = np.flatnonzero(files.cortex[0])[40:10:-1].astype("i4")
    arrays = [
        GiftiDataArray(vertices, "node index"),
        GiftiDataArray((np.arange(30) < 20).astype("f4")),
    ]
    nib.save(nib.GiftiImage(darrays=arrays), files.path / "lh.roi.gii")
    mask = files.load(mask=files.path / "lh.roi.gii").space.mask
    assert np.flatnonzero(mask).tolist() == sorted(vertices[:20])


def test_surface_mask_error_says_that_file_is_volume(files):
    files.save_scans(PATTERN, files.make_thickness(3))
    with pytest.raises(InputError, match=r"brain\.nii is a volume"):
        files.load(mask=files.save("brain.nii", np.ones((3, 3, 3))))


@pytest.mark.parametrize("suffix", ["mgz", "nii.gz"])
def test_open_surface_verifies_gzip_checksum(suffix, tmp_path):
    path = tmp_path / f"lh.a.{suffix}"
    nib.save(nib.Nifti1Image(np.ones((9000, 1, 1), "f4"), np.eye(4)), path)
    content = bytearray(gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0))
    content[20_000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="cannot be read"):
        list(open_surface(path, {}).read_maps())


@pytest.mark.parametrize("has_mesh", [True, False])
def test_load_cohort_splits_joined_cat12_hemispheres(has_mesh, files):
    mesh, (left, _) = files.meshes["L"], files.make_thickness(3)
    geometry = [
        GiftiDataArray(np.vstack([mesh.points, mesh.points * np.float32([-1, 1, 1])]), "pointset"),
        GiftiDataArray(np.vstack([mesh.faces, mesh.faces + len(mesh)]), "triangle"),
    ]
    nib.save(nib.GiftiImage(darrays=geometry), mesh_path := files.path / "mesh.central.gii")
    (files.path / "maps").mkdir()
    for scan, values in enumerate(np.hstack([left, 2 * left])):
        image = nib.GiftiImage(darrays=[*geometry * has_mesh, GiftiDataArray(values[None])])
        nib.save(image, files.path / f"maps/s12.mesh.thickness.resampled_32k.P{scan}.gii")
    cohort = files.load(mesh=() if has_mesh else mesh_path)
    np.testing.assert_array_equal(cohort.space.unmask(cohort.X)["R"], 2 * left)
    assert cohort.space.meshes["R"].points[:, 0].min() > 0


def write_cifti(path, values, x_step=2, labels=None):
    """Write 400 left vertices and 8 voxels, at the same coordinates for either sign of `x_step`."""
    voxels = np.argwhere(np.ones((2, 2, 2)))
    voxels[:, 0] = voxels[:, 0] if x_step > 0 else 3 - voxels[:, 0]
    affine = nib.affines.from_matvec(np.diag([x_step, 2, 2]), [-1.5 * x_step, 0, 0])
    axis = BrainModelAxis.from_mask(np.ones(400), "CortexLeft")
    axis += BrainModelAxis("ThalamusLeft", voxels, affine=affine, volume_shape=(4, 2, 2))
    table = {key: (name, (0, 0, 0, 1)) for key, name in (labels or {}).items()}
    rows = LabelAxis(["a"], [table]) if labels else ScalarAxis(["a"])
    path.parent.mkdir(exist_ok=True)
    nib.Cifti2Image(np.float32(values)[None], (rows, axis)).to_filename(path)
    content = bytearray(path.read_bytes())
    struct.pack_into("<8d", content, 104, *[0] * 8)  # pixdim, which CIFTI does not use
    path.write_bytes(content)
    return path


def test_cifti_voxels_are_matched_in_any_storage_order(files, caplog):
    values = np.random.default_rng(0).uniform(2, 3, (3, 408)).astype("f4")
    for scan, x_step in enumerate([2, -2, 2]):
        write_cifti(files.path / f"maps/s{scan}.dscalar.nii", values[scan], x_step)
    labels = [1] * 400 + [2] * 4 + [3] * 4
    names = {1: "L_a", 2: "b", 3: "c"}
    cohort = files.load(atlas=write_cifti(files.path / "a.dlabel.nii", labels, -2, names))
    np.testing.assert_array_equal(cohort.X, values)
    assert cohort.atlas.labels.tolist() == labels and "pixdim" not in caplog.text
    with pytest.raises(InputError, match=r"voxels of .* not on the grid of the scans"):
        files.load(atlas=write_cifti(files.path / "a.dlabel.nii", labels, 3, names))


def test_open_surface_rejects_cifti_structure_that_contradicts_name(tmp_path):
    with pytest.raises(InputError, match=r"rh\.a\.dscalar\.nii is named as the other hemisphere"):
        open_surface(write_cifti(tmp_path / "rh.a.dscalar.nii", np.ones(408)), {})


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("a/surf/lh.thickness.fwhm10.fsaverage.mgh", "b/surf/lh.thickness.fsaverage.mgh", "kinds"),
        ("lh.a.thickness.mgh", "lh.b.volume.mgh", "measures"),
        ("sub-a_hemi-L_fwhm-10.gii", "sub-b_hemi-L_fwhm-5.gii", "smoothing widths"),
        ("s12.mesh.depth.resampled.a.gii", "mesh.depth.resampled.b.gii", "smoothing widths"),
        ("sub-a_hemi-L_space-onavg.gii", "sub-b_hemi-L_space-fsaverage.gii", "templates"),
    ],
)
def test_pair_hemispheres_rejects_mixed_kinds_of_map(first, second, message):
    with pytest.raises(InputError, match=message):
        pair_hemispheres([Path("/subjects", first), Path("/subjects", second)])


@pytest.mark.parametrize(
    "name", ["sub-a_space-onavg_den-10k.gii", "a.10k_fs_LR.gii", "a/surf/lh.area.fwhm5.study.mgh"]
)
def test_load_template_mesh_rejects_vertex_count_when_name_states_other(name, tmp_path):
    with pytest.raises(InputError, match="--mesh"):
        load_template_mesh("L", 10_242, tmp_path / name)


def test_load_cohort_excludes_scans_with_empty_hemisphere(files):
    left, right = files.make_thickness(12)
    right[:2], left[2, :150] = 0, 0
    files.save_scans(PATTERN, [left, right])
    cohort = files.load()
    assert cohort.X.shape == (9, np.concatenate(files.cortex).sum())
    assert cohort.inclusion["reason"][0].endswith("is empty: 100% of the right hemisphere")
    assert len(files.load(space=cohort.space, mesh=()).X) == 9


def test_load_cohort_excludes_lone_new_scan_with_unmeasured_patch(files):
    left, right = files.make_thickness(12)
    files.save_scans(PATTERN, [left, right])
    space = files.load().space
    left[0, :60] = 0
    files.save_scans("new/{hemi}.{id}.mgz", [left[:1], right[:1]])
    with pytest.raises(InputError, match="part of the image is empty"):
        load_cohort(files.path / "new", space=space)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("AREA01_lh.thickness.mgh", ("thickness", "")),
        ("lh.smoothed_1001.mgh", ("", "")),
        ("lh.thickness.10fwhm_001.mgh", ("thickness", "10 mm")),
        ("lh.curv.fwhm0.fsaverage.mgh", ("curv", "0 mm")),
        ("sub-1_acq-1mm_hemi-L_fwhm-2.5_curvature.gii", ("curv", "2.5 mm")),
        ("s15mm.lh.thickness.resampled.a.gii", ("thickness", "15 mm")),
        ("a.MyelinMap.32k_fs_LR.dscalar.nii", ("myelin", "")),
    ],
)
def test_parse_map_kind_ignores_subject_ids(name, expected):
    assert parse_map_kind(Path(name)) == expected


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", ["thickness.fwhm20", "volume.fwhm10", "thickness"])
def test_load_cohort_rejects_other_kind_of_map_than_models(kind, is_packed, files):
    maps, meshes = files.make_thickness(3), files.mesh
    files.save_scans("maps/{id}_{hemi}.thickness.fwhm10.mgz", maps)
    space = SurfaceSpace.from_arrays(files.load().space.to_arrays())
    files.save_scans(f"new/{{id}}_{{hemi}}.{kind}.mgz", maps)
    source = files.path / "new"
    if is_packed:
        source = pack_images(source, files.path / "a.pack", CohortOptions(mesh=meshes)).path
    if kind == "thickness":  # An unstated width is no conflict.
        assert len(load_cohort(source, space=space).X) == 3
    else:
        with pytest.raises(InputError, match="but the model's files stated"):
            load_cohort(source, space=space)


def test_load_cohort_rejects_pack_among_other_sources(tmp_path):
    paths = [tmp_path / "a.pack", tmp_path / "b.pack"]
    paths[0].touch()
    with pytest.raises(InputError, match="must be the only IMAGES"):
        load_cohort(paths)


def test_load_cohort_records_surface_smoothing_and_mask_rule(files):
    files.save_scans(PATTERN, files.make_thickness(3))
    smoothing, mask = map(render_step, files.load(fwhm=6).scan_steps)
    assert "along the surface to 6 mm" in smoothing.summary
    assert "non-zero in at least 90%" in mask.details and "given mask" not in mask.details
