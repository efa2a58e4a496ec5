import shutil

import nibabel as nib
import numpy as np
import pytest

from neurodr.cohort.load import load_cohort

ROWS = ("a,1,10,60", "b,,20,61", "c,,,62", "d,4,40,", "z,5,50,64", "a,1,10,60", ",6,60,65")


@pytest.fixture
def sparse_study(study):
    return study.write_scans(*"abcde").write_table("id,y,z,age", *ROWS)


def test_inclusion_lists_every_scan_and_row(sparse_study):
    cohort = sparse_study.load(target=["y", "z"], covariate="age")
    np.testing.assert_array_equal(cohort.targets, [[1, 10], [np.nan, 20]])
    inclusion = cohort.inclusion
    assert list(
        zip(inclusion["id"], inclusion["row"].fillna(0), inclusion["reason"], strict=True)
    ) == [
        ("a", 2, ""),
        ("b", 3, ""),
        ("c", 4, "no value of y or z"),
        ("d", 5, "no value of age"),
        ("e", 0, "no row in the table"),
        ("z", 6, "no scan"),
        ("a", 7, "repeats another row"),
        ("", 8, "no ID"),
    ]
    assert inclusion["used"].tolist() == [True] * 2 + [False] * 6
    assert "Excluded 3 images" in " ".join(cohort.notes)


def test_empty_image_is_excluded_with_reason(study):
    study.write_column("y", *range(10, 40))
    nib.save(nib.Nifti1Image(np.zeros((3, 3, 3), "f4"), np.eye(4)), study.images / "s01.nii")
    assert study.load_targets()[:3] == [10, None, 12]
    assert "empty" in study.load(target="y").inclusion["reason"][1]


def test_mask_and_mean_use_every_scan(sparse_study):
    subset, full = sparse_study.load(target="y"), sparse_study.load(table=())
    np.testing.assert_array_equal(subset.mean_image.dataobj, full.mean_image.dataobj)
    assert subset.digests["images"] == full.digests["images"]


def test_rescans_and_copies_share_group_code(study):
    ids = ["z", "OAS1_0061_MR1", "OAS1_0061_MR2", "OAS1_0062_MR1", "copy"]
    study.write_scans(*ids).write_table("ID,y", *(f"{name},1" for name in ids))
    shutil.copy(study.images / "z.nii", study.images / "copy.nii")
    cohort = study.load()
    assert cohort.people.tolist() == [0, 0, 1, 2, 2]
    notes = " ".join(cohort.notes)
    assert "Identical to another scan" in notes and "Rescans under another ID" in notes
    assert study.load(table=()).people.tolist() == [0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    ("form", "people"),
    [
        ("p{0}_v{1}", 4),
        ("sub-{0}_ses-{1}", 4),
        ("002_S_000{0}_I4{1}", 4),
        ("OAS3000{0}_MR_d012{1}", 4),
        ("clinic_m0{0}{1}", 8),
        ("p{0}_wave{1}", 4),
        ("p{0}_session{1}", 4),
        ("p{0}_ses{1}", 4),
        ("p{0}_t{1}", 4),
        ("PPMI_300{0}_MR_T1_2011_S{1}_I4{0}{1}", 4),
        ("family{0}_M0{1}", 8),
        ("site_V{1}_0{0}", 8),
        ("{1}002_S_000{0}", 8),
        ("sub-V{0}{1}", 8),
        ("site{0}_{1}", 8),
    ],
)
def test_visit_suffixes_in_ids_share_group_code(study, form, people):
    ids = [form.format(person, visit) for person in range(4) for visit in (1, 2)]
    study.write_scans(*ids).write_table("id,y", *(f"{name},0.5" for name in ids))
    assert len(set(study.load().people)) == people
    assert sorted(study.load().ids) == sorted(ids)


def test_subject_column_groups_scans_with_distinct_ids(study):
    rows = (f"x{scan},person{scan // 2},{scan % 2}" for scan in range(8))
    study.write_scans(*(f"x{scan}" for scan in range(8))).write_table("scan,subject,patient", *rows)
    assert study.load().people.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_sessions_share_group_code_without_table(study):
    study.write_scans("sub-01_ses-1_gm", "sub-01_ses-2_gm", "sub-02_ses-1_gm")
    assert study.load().people.tolist() == [0, 0, 1]


def test_group_codes_follow_id_order(study):
    study.write_scans("1/c", "2/a", "3/b").write_table("id,y", "b,10", "c,20", "a,30")
    assert study.load().people.tolist() == [2, 0, 1]


def test_digests_change_with_contents_and_names(sparse_study):
    before = sparse_study.load().digests
    assert sparse_study.load().digests == before
    sparse_study.tables[0].write_text(sparse_study.tables[0].read_text().replace("60", "59"))
    (sparse_study.images / "e.nii").rename(sparse_study.images / "z.nii")
    after = sparse_study.load().digests
    assert {kind for kind in before if before[kind] != after[kind]} == {"tables", "names"}


def test_inference_requires_covariates_but_not_targets(sparse_study):
    space = sparse_study.load().space
    cohort = sparse_study.load(space=space, target=["y", "absent"], site="nowhere")
    assert ("".join(cohort.ids), list(cohort.targets), cohort.sites) == ("abcde", ["y"], None)
    assert "".join(sparse_study.load(space=space, target="y", covariate="age").ids) == "abc"
    assert len(sparse_study.load(space=space, target="y", table=()).ids) == 5
    assert "needs a --table" in sparse_study.get_error_message(
        space=space, covariate="age", table=()
    )


def test_before_reading_receives_matrix_size(sparse_study):
    sizes = []
    cohort = sparse_study.load(target="y", before_reading=lambda *size: sizes.append(size))
    assert sizes == [(*cohort.X.shape, False)]


def test_column_with_two_roles_raises_input_error(sparse_study):
    assert "--target and --covariate" in sparse_study.get_error_message(target="y", covariate="Y")


def test_notes_and_reasons_contain_no_id(study):
    study.write_scans("kim1", "kim2", "kim3").write_table("id,y", "kim1,1", "kim2,2", "kim4,3")
    cohort = study.load(target="y", where="id!=kim2,kim9")
    assert "kim" not in " ".join([*cohort.notes, *cohort.inclusion["reason"]])


def test_load_cohort_reads_oasis(reference_data):
    directory = reference_data / "oasis_slices"
    cohort = load_cohort(
        directory / "axial", table=directory / "oasis_cross-sectional.csv", target="MMSE"
    )
    assert (len(cohort.ids), len(cohort.inclusion), cohort.visits) == (196, 436, None)
    assert (cohort.ids[1], cohort.targets["MMSE"][1]) == ("OAS1_0003_MR1", 27)


@pytest.mark.slow
def test_load_cohort_reads_stroke_lesions(reference_data):
    directory = reference_data / "stroke_lesions"
    options = {"target": "nihss", "covariate": "age", "voxel_size": 4}
    cohort = load_cohort(directory / "images", table=directory / "participants.tsv", **options)
    assert len(cohort.ids) == 944
    assert cohort.covariates["age"].max() == 89
    assert (cohort.inclusion["image"] != "").sum() == 1449
