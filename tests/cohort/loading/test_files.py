import nibabel as nib
import numpy as np
import pytest

from neurodr.errors import InputError
from neurodr.io.discovery import DiscoverySettings, find_scans, read_ids
from neurodr.options import CohortOptions
from neurodr.workflows.pack import pack_images


@pytest.fixture
def three_scans(study):
    return study.write_scans("a1", "a2", "a3").write_table("id,y", "a3,30", "a1,10", "a2,20")


def write_stack(study, *lines):
    volumes = np.stack([study.make_volume(number) for number in range(3)], axis=-1)
    nib.save(nib.Nifti1Image(volumes, np.eye(4)), study.directory / "GM_mod_merg_s3.nii.gz")
    (study.directory / "ids.txt").write_text("\n".join(lines))
    return {"images": study.directory / "GM_mod_merg_s3.nii.gz", "ids": study.directory / "ids.txt"}


def test_load_cohort_gives_same_targets_for_every_images_form(three_scans):
    files = sorted(three_scans.images.iterdir(), reverse=True)
    listing = three_scans.directory / "scans.txt"
    listing.write_text(f"# thickness\nimages/a2.nii\r\n\n{files[0]}\n  images/a1.nii \n")
    pack = pack_images(files, three_scans.directory / "cohort.pack", CohortOptions())
    forms = [
        three_scans.images,
        str(three_scans.images / "a*.nii"),
        str(three_scans.directory / "**/*.nii"),
        files,
    ]
    for images in [*forms, listing, pack.path, [three_scans.images, files[0]]]:
        assert three_scans.load_targets(images) == [10, 20, 30]
    assert three_scans.load_targets(**write_stack(three_scans, "a1", "a2", "a3")) == [10, 20, 30]


def test_stack_volumes_follow_ids_file_order(three_scans):
    assert three_scans.load_targets(**write_stack(three_scans, "a3", "a1_struc.nii.gz", "a2")) == [
        30,
        10,
        20,
    ]


def test_stack_raises_input_error_when_id_count_differs(three_scans):
    stack = write_stack(three_scans, "a1", "a2")
    assert "3 volumes, but --ids lists 2 IDs" in three_scans.get_error_message(**stack)
    assert "there is no --ids" in three_scans.get_error_message(stack["images"])
    assert "one 4-D image" in three_scans.get_error_message(ids=stack["ids"])


def test_stack_requires_visits_for_repeated_id(three_scans):
    assert "volume 2" in three_scans.get_error_message(**write_stack(three_scans, "a1", "a1", "a2"))
    stack = write_stack(three_scans, "id,visit", "a1,bl", "a1,m06", "a2,bl")
    assert three_scans.load(**stack).visits.tolist() == ["bl", "m06", "bl"]


def test_stack_keeps_full_visit_label_from_ids_file(three_scans):
    stack = write_stack(three_scans, "id,visit", "a1,1.5", "a1,2_year_follow_up", "a2,4_bl")
    three_scans.tables.clear()
    three_scans.write_table(
        "id,visit,y", "a1,1,0", "a1,1.5,1", "a1,2,0", "a1,2_year_follow_up,2", "a2,bl,3"
    )
    assert three_scans.load_targets(**stack) == [1, 2, 3]


def test_read_ids_accepts_adni_export(tmp_path):
    (tmp_path / "ids.csv").write_text("ID,RID,VISCODE,VISCODE2\n35,21,v11,m12\n21,35,bl,\n")
    assert read_ids(tmp_path / "ids.csv") == ["21_ses-m12", "35_ses-bl"]


def test_scan_condition_raises_input_error_when_all_excluded(three_scans):
    assert "Every scan is excluded" in three_scans.get_error_message(where="scan_volume<0")


@pytest.mark.parametrize(
    "text",
    [
        "007\n12\n",
        "\ufeff007\r\n12\r\n\r\n",
        "participant_id\n007\n12",
        '# order of volumes\n "007"\n12 \n',
        "Study export\n\nage;ID\n71;007\n68;12\n",
        "007,\n12,\n",
    ],
)
def test_read_ids_accepts_common_layouts(tmp_path, text):
    (tmp_path / "ids.txt").write_bytes(text.encode())
    assert read_ids(tmp_path / "ids.txt") == ["007", "12"]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [("", "no IDs"), ("a,b\nc,d\n", "several cells"), ("id,x\n,3\n", "no ID")],
)
def test_read_ids_raises_input_error_for_invalid_file(tmp_path, text, expected_error):
    (tmp_path / "ids.txt").write_text(text)
    with pytest.raises(InputError, match=expected_error):
        read_ids(tmp_path / "ids.txt")


def test_find_scans_skips_masks_atlases_and_run_outputs(three_scans):
    three_scans.write_scans(
        "mask", "GM_mask", "ArterialAtlas136", "aal", "truth", "template_GM", "rois"
    )
    three_scans.write_scans(".cache/a1", "runs/old/weights_y", "runs/old/a1")
    for name in "a1.json", "._a1.nii", "notes.txt", "runs/old/scores.csv":
        (three_scans.images / name).write_text("{}")
    # Here -o was the folder of images itself, and later a folder inside it.
    (three_scans.images / "run.json").write_text('{"format": 1, "files": ["scores.csv"]}')
    record = '{"format": 1, "files": ["weights_y.nii", "a1.nii"]}'
    (three_scans.images / "runs/old/run.json").write_text(record)
    scans = find_scans(
        three_scans.images, DiscoverySettings(None, {three_scans.images / "rois.nii": "the mask"})
    )
    assert scans.names == ["a1", "a2", "a3"]
    assert len(scans.skipped) == 7
    inclusion = three_scans.load(mask=three_scans.images / "rois.nii").inclusion
    assert inclusion["reason"].str.startswith("not a subject").sum() == 7


@pytest.mark.parametrize("names", [("p1_mask", "p2_mask", "p3_mask"), ("ann_mask", "bo_mask")])
def test_find_scans_keeps_lesion_masks(study, names):
    assert find_scans(study.write_scans(*names).images, DiscoverySettings()).names == list(names)


def test_find_scans_skips_brain_mask_among_lesion_masks(study):
    study.write_scans("p1_mask", "p2_mask", "p3_mask", "brain_mask")
    assert len(find_scans(study.images, DiscoverySettings())) == 3


def test_analyze_pair_counts_as_one_scan(study):
    study.write_scans("a1.img", "a2.img").write_table("id,y", "a2,20", "a1,10")
    assert study.load_targets() == study.load_targets(str(study.images / "*.img")) == [10, 20]


def test_find_scans_follows_directory_links_once(three_scans):
    (three_scans.images / "again").symlink_to(three_scans.images)
    (three_scans.directory / "links").mkdir()
    (three_scans.directory / "links" / "all").symlink_to(three_scans.images)
    assert three_scans.load_targets(three_scans.directory / "links") == [10, 20, 30]


def test_load_cohort_reports_file_and_table_errors_together(three_scans):
    (three_scans.images / "a4.nii").symlink_to("gone.nii")
    (three_scans.images / "a5.nii.gz").touch()
    message = three_scans.get_error_message(target="why")
    assert all(part in message for part in ("a4.nii", "a5.nii.gz", "--target why"))


def test_load_cohort_raises_input_error_for_missing_images(three_scans):
    (three_scans.directory / "empty").mkdir()
    (three_scans.directory / "list.txt").write_text("images/a1.nii\nimages/a9.nii\n")
    assert "matches nothing" in three_scans.get_error_message(str(three_scans.directory / "*.mgz"))
    assert "There are no scans" in three_scans.get_error_message(three_scans.directory / "empty")
    assert "'images/a9.nii' (row 2)" in three_scans.get_error_message(
        three_scans.directory / "list.txt"
    )


def test_empty_surface_file_raises_input_error(study):
    study.images.mkdir()
    (study.images / "lh.a1.shape.gii").touch()
    assert "surface" in study.get_error_message()
