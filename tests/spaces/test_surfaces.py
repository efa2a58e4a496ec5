"""Reading, smoothing and naming maps on a surface."""

import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2.cifti2_axes import LabelAxis
from scipy.spatial import Delaunay

from neurodr import CohortOptions, InputError, load_cohort, pack_images
from neurodr.io.surfaces.smoothing import SurfaceFilter
from neurodr.spaces.mesh import Mesh
from neurodr.spaces.surface import SurfaceSpace

IDS = ["s00", "s01", "s02", "s03"]
FREESURFER = "maps/{id}/surf/{hemi}.thickness.fwhm10.fsaverage.mgh"


def select_cortex(files, maps):
    return np.hstack(maps)[:, np.concatenate(files.cortex)]


@pytest.mark.parametrize(
    "pattern",
    [
        FREESURFER,
        "maps/{hemi}.{id}.thickness",
        "maps/{hemi}/{id}.mgz",
        "maps/{id}_hemi-{side}_thickness.shape.gii",
        "maps/{id}.{side}.thickness.32k_fs_LR.func.gii",
        "cifti",
        "stack",
    ],
)
def test_load_cohort_gives_same_matrix_for_every_format(files, pattern):
    maps, options = files.make_thickness(4), {}
    if pattern == "cifti":
        for name, *pair in zip(IDS, *maps, strict=True):
            files.write_cifti(f"maps/{name}.dscalar.nii", *pair)
    elif pattern == "stack":
        files.save("maps/lh.all.mgz", maps[0]), files.save("maps/rh.all.mgz", maps[1])
        options["ids"] = files.write_table("ids.csv", id=IDS)
    else:
        files.save_scans(pattern, maps)
    table = files.write_table("clinical.csv", id=IDS[::-1], y=[13.5, 12.5, 11.5, 10.5])
    cohort = files.load(table=table, target="y", mesh=files.mesh[::-1], **options)
    np.testing.assert_array_equal(cohort.X, select_cortex(files, maps))
    assert cohort.targets["y"].tolist() == [10.5, 11.5, 12.5, 13.5]


def test_load_cohort_finds_maps_and_template_in_subjects_directory(files):
    maps = files.make_thickness(3)
    files.save_scans(FREESURFER, maps)
    files.save("maps/s00/mri/brain.nii", np.ones((3, 3, 3)))
    files.save("maps/s00/surf/lh.thickness", np.ones(77))
    template = files.save("maps/fsaverage/surf/lh.thickness", np.ones(400)).parent
    for mesh in files.mesh:
        shutil.copy(mesh, template)
    (template.parent / "label").mkdir()
    (template.parent / "label/lh.cortex.label").write_text("#\n2\n0 0 0 0 0\n1 0 0 0 0\n")
    cohort = files.load(mesh=())
    assert cohort.ids.tolist() == IDS[:3]
    np.testing.assert_array_equal(
        cohort.X, np.hstack([maps[0][:, :2], maps[1][:, files.cortex[1]]])
    )


def remove_hemisphere(files):
    (files.path / FREESURFER.format(id="s01", hemi="rh")).unlink()


def write_native_maps(files):
    shutil.rmtree(files.path / "maps")
    files.save_scans("maps/{id}/surf/{hemi}.thickness", [[np.ones(90 + i) for i in range(3)]] * 2)


def truncate_file(files):
    path = files.path / FREESURFER.format(id="s02", hemi="lh")
    path.write_bytes(path.read_bytes()[:500])


def make_file_writer(name, values):
    return lambda files: files.save(name, values.astype("f4")) and None


INVALID_INPUTS = [
    (remove_hemisphere, r"s01/surf/lh\.\S+ has no right hemisphere"),
    (write_native_maps, "native space.*recon-all -s SUBJECT -qcache"),
    (truncate_file, r"s02/surf/lh\.\S+ is truncated"),
    (
        make_file_writer(FREESURFER.format(id="s03", hemi="rh"), np.ones(99)),
        r"s03/surf/rh\.\S+ has 99 vert",
    ),
    (
        make_file_writer("maps/s00/surf/lh.area.fwhm5.fsaverage.mgh", np.ones(400)),
        r"\?h.thickness.fwhm10",
    ),
    (make_file_writer("maps/s09.nii", np.ones((3, 3, 3))), "s09.nii is a volume, but .* --measure"),
    (lambda files: {"mesh": ()}, "400 vertices on the left.*--mesh"),
    (lambda files: {"mesh": files.mesh[:1]}, "--mesh once for each hemisphere"),
    (
        lambda files: {"mesh": [files.mesh[0], shutil.copy(*files.mesh)]},
        "rh.white has 400 vertices, but .* has 380",
    ),
    (lambda files: {"atlas": files.write_annot("lh", np.ones(400, int))}, "lacks the right"),
    (lambda files: {"atlas": files.write_annot("lh", np.ones(30, int))}, "annot has 30 vertices"),
    (lambda files: {"atlas": files.save("a.nii", np.ones((3, 3, 3)))}, "a.nii is a volume"),
    (lambda files: {"voxel_size": 4}, "--voxel-size does not apply to surfaces"),
    (lambda files: {"images": files.write_table("t.csv", id=IDS, a=range(4))}, "table.*--features"),
]


@pytest.mark.parametrize(("corrupt_files", "message"), INVALID_INPUTS)
def test_load_cohort_error_includes_cause_and_hint(files, corrupt_files, message):
    files.save_scans(FREESURFER, files.make_thickness(4))
    options = corrupt_files(files) or {}
    with pytest.raises(InputError, match=message):
        files.load(**options)


def test_surface_atlas_names_same_vertices_in_every_format(files):
    files.save_scans(FREESURFER, files.make_thickness(3))
    labels = [1 + (mesh.points[:, 1] < 0) for mesh in files.meshes.values()]
    annots = [
        files.write_annot(hemi, values) for hemi, values in zip(("lh", "rh"), labels, strict=True)
    ]
    names = {0: "???", 1: "front", 2: "back"}
    axis = LabelAxis(["parts"], [{key: (name, (0, 0, 0, 1)) for key, name in names.items()}])
    dlabel = files.write_cifti(
        "parts.dlabel.nii", *(values.astype("f4") for values in labels), rows=axis
    )
    table = nib.gifti.GiftiLabelTable()
    for key, name in names.items():
        table.labels.append(nib.gifti.GiftiLabel(key))
        table.labels[-1].label = name
    giftis = [files.path / f"{side}.label.gii" for side in "LR"]
    for path, values in zip(giftis, labels, strict=True):
        array = nib.gifti.GiftiDataArray(values.astype("i4"), "label")
        nib.save(nib.GiftiImage(darrays=[array], labeltable=table), path)
    for atlas in annots, dlabel, giftis:
        cohort = files.load(atlas=atlas)
        locations = cohort.space.locate_columns(np.arange(cohort.space.n_features))
        truth = (
            locations["hemisphere"].str[0] + "h_" + np.where(locations["y"] < 0, "back", "front")
        )
        named = [cohort.atlas.names[label] for label in cohort.atlas.labels]
        assert (truth == named)[locations["y"] != 0].all()
    joined = files.load(atlas=annots, bilateral=True).atlas
    assert sorted(joined.names.values()) == ["both_back", "both_front"]


def test_smoothing_has_requested_width_on_uneven_mesh():
    rng = np.random.default_rng(0)
    flat = np.mgrid[-25:26, -25:26].reshape(2, -1).T + rng.uniform(-0.4, 0.4, (51**2, 2))
    flat[:, 0] *= 1 + flat[:, 0] / 80  # Edges lengthen from one side to the other.
    mesh = Mesh(np.pad(flat, [(0, 0), (0, 1)]).astype("f4"), Delaunay(flat).simplices)
    space = SurfaceSpace({"L": mesh}, np.ones(len(mesh), bool))
    centres = [np.abs(flat - [x, 0]).sum(axis=1).argmin() for x in (-8, 12)]
    spread = SurfaceFilter(space, 8)(np.eye(len(mesh), dtype="f4")[centres]) * space.sizes
    for centre, weights in zip(centres, spread, strict=True):
        variances = weights @ (flat - flat[centre]) ** 2 / weights.sum()
        np.testing.assert_allclose(np.sqrt(8 * np.log(2) * variances), 8, rtol=0.03)


def test_smoothing_ignores_medial_wall(files):
    files.save_scans(FREESURFER, [np.outer([2, 2.5, 3], c).astype("f4") for c in files.cortex])
    np.testing.assert_allclose(files.load(fwhm=12).X.T / [2, 2.5, 3], 1, rtol=1e-5)


def test_cifti_voxels_are_read_packed_and_written(files, tmp_path):
    maps = files.make_thickness(4)
    voxels = np.random.default_rng(1).uniform(2, 3, (4, 8)).astype("f4")
    for name, *parts in zip(IDS, *maps, voxels, strict=True):
        files.write_cifti(f"maps/{name}.dscalar.nii", *parts)
    cohort = files.load()
    np.testing.assert_array_equal(cohort.X, np.hstack([select_cortex(files, maps), voxels]))
    pack_images(tmp_path / "maps", tmp_path / "a.pack", CohortOptions(mesh=files.mesh))
    np.testing.assert_array_equal(load_cohort(tmp_path / "a.pack", space=cohort.space).X, cohort.X)
    with pytest.raises(InputError, match="packed with another --fwhm"):
        load_cohort(tmp_path / "a.pack", fwhm=4)
    if not shutil.which("wb_command"):
        pytest.skip("Connectome Workbench is not installed")
    cohort.space.save_maps(cohort.X[0], tmp_path, "first")
    command = ["-cifti-separate", "first.dscalar.nii", "COLUMN", "-metric", "CORTEX_RIGHT"]
    subprocess.run(["wb_command", *command, "r.func.gii"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(nib.load(tmp_path / "r.func.gii").agg_data(), maps[1][0])


def test_model_space_selects_and_requires_its_hemisphere(files):
    maps = files.make_thickness(3)
    files.save_scans(FREESURFER, maps)
    right = files.load("maps/*/surf/rh.*", fwhm=6)
    np.testing.assert_array_equal(files.load(space=right.space, mesh=()).X, right.X)
    with pytest.raises(InputError, match="without the right hemisphere, which the model has"):
        files.load("maps/*/surf/lh.*", space=right.space)
