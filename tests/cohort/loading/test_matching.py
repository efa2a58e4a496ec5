import glob
import re
import shlex

import pytest

BIDS = "sub-{0}/ses-01/anat/sub-{0}_ses-01_run-2_res-1_thickness"
PTIDS = ("123_S_5678", "002_S_0295", "123_S_10002")
ANTS = "{}CorticalThicknessNormalizedToTemplate.nii.gz"


@pytest.mark.parametrize(
    ("template", "in_names", "in_table"),
    [
        (BIDS, ("57", "573", "5"), ("sub-57", "sub-573", "sub-5")),
        (BIDS, ("57", "573", "2"), ("57", "573", "2")),
        (BIDS, ("abc", "abcd", "bc"), ("abc", "abcd", "bc")),
        (ANTS, PTIDS, PTIDS),
        (ANTS, ("subjA", "subjAB", "subjB"), ("subjA", "subjAB", "subjB")),
        ("mri/mwp1{}", PTIDS, PTIDS),
        ("mri/s8mwp1{}", ("0012", "10012", "12"), ("0012", "10012", "12")),
        ("smwc1{}", ("control1", "control12", "patient1"), ("control1", "control12", "patient1")),
        ("sw{}", ("ma1", "a1", "ra1"), ("ma1", "a1", "ra1")),
        ("bwsrsub-{}_lesion", ("1", "10", "100"), ("sub-1", "sub-10", "sub-100")),
        ("sub-ADNI{}/ses-M000/t1/gm", ("123S5678", "002S0295", "123S10002"), PTIDS),
        ("{}/mri/thickness.nii.gz", ("bert", "ernie", "bert2"), ("bert", "ernie", "bert2")),
        ("{}_T1_2mm", ("1", "2", "3"), ("1", "2", "3")),
        ("{}_T1", ("T1", "T2", "T3"), ("T1", "T2", "T3")),
        ("{}", ("S1", "S1_2", "S12"), ("S1", "S1_2", "S12")),
        ("{}", ("p-01", "P_02", "Zoe\u03083"), ("P01", "p-02", "zoë3")),
        ("{}", ("1-23", "12-3", "123"), ("1_23", "12_3", "123")),
        ("mwp1r{}", ("ctrl01", "ctrl02", "pat01"), ("ctrl01", "ctrl02", "pat01")),
        ("swc1{}", ("01", "02", "03"), ("01", "02", "03")),
        ("AIBL_{}_MR_MPRAGE_3_br_raw_2008_1_S2_I3", ("1", "2", "3"), ("1", "2", "3")),
        ("{}/surf/lh.thickness.fwhm10.fsaverage5.mgh", ("5", "10", "7"), ("5", "10", "7")),
        ("scan_{}", ("0012", "0013", "1400"), ("12", "13.0", "1400")),
    ],
)
def test_matching_finds_ids_in_pipeline_names(study, template, in_names, in_table):
    study.write_scans(*map(template.format, in_names))
    rows = [f"{10 * number},{name}" for number, name in enumerate(in_table, start=1)]
    study.write_table("y,who", *reversed(rows))
    assert study.load_targets() == [10, 20, 30]
    assert sorted(study.load().ids) == sorted(in_table)


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        ([BIDS.format(57), BIDS.format(58), BIDS.format(200)], ["57", "58", "1", "2"]),
        (["sub-57", "sub-58", "sub-573"], ["57", "58", "73", "5"]),
        (["P01", "P02", "P03b"], ["P01", "P02", "P03"]),
        (["x57_run1", "x58_run1", "x200_run1"], ["57", "58", "1"]),
        (["T2_T1", "T3_T1", "T9_T1"], ["T2", "T3", "T1"]),
        (["0012", "0013", "0014"], ["0012", "0013", "14"]),
        (["12", "13", "012"], ["12", "13"]),
        (["002_S_0295", "002_S_0296", "002_S_0297"], ["295", "296", "2"]),
        (["S1", "S1_2", "S3_2"], ["S1", "S1_2", "S3"]),
        (["sub-01", "sub-02", "sub-pilot03"], ["01", "02", "03"]),
        (["c01", "c02", "ac03"], ["c01", "c02", "c03"]),
    ],
)
def test_scan_without_row_matches_no_other_row(study, names, ids):
    study.write_scans(*names).write_table(
        "id,y", *(f"{name},{10 + row}" for row, name in enumerate(ids))
    )
    assert study.load_targets() == [10, 11, None]


def test_ids_remain_text(study):
    study.write_scans("0012", "12", "NA").write_table("id,y", "12,2", "NA,3", "0012,1")
    assert study.load_targets() == [1, 2, 3]
    assert study.load().ids.tolist() == ["0012", "12", "NA"]


def test_matching_notes_ignored_leading_zeros(study):
    study.write_scans("0012", "0013").write_table("id,y", "12,1", "13,2")
    assert "2 scans matched apart from leading zeros" in " ".join(study.load().notes)


@pytest.mark.parametrize(
    "kinds",
    [
        (ANTS, "{}CorticalThickness.nii.gz"),
        ("mri/mwp1{}", "mri/mwp2{}"),
        ("{}", "{}_smooth"),
        ("{}", "s{}"),
        ("[a]/{}", "[b]/{}"),
        ("{}/gm/map", "{}/wm/map"),
        ("sub-{0}/ses-M000/sub-{0}_run-1_gm", "sub-{0}/ses-M000/sub-{0}_run-2_gm"),
    ],
)
def test_duplicate_image_error_suggests_working_globs(study, kinds):
    study.write_scans(*(kind.format(name) for kind in kinds for name in PTIDS))
    study.write_table("PTID,y", *(f"{name},{row + 1}" for row, name in enumerate(PTIDS)))
    message = study.get_error_message(target="y")
    assert all(kind.format(PTIDS[1]) in message for kind in kinds)
    patterns = [
        word for word in shlex.split(re.search("glob: (.*)\\. If", message)[1]) if "*" in word
    ]
    assert [len(glob.glob(pattern)) for pattern in patterns] == [3, 3]  # noqa: PTH207
    choices = [study.load_targets(pattern) for pattern in patterns]
    assert [1, 2, 3, None, None, None] in choices
    assert [None, None, None, 1, 2, 3] in choices


def test_two_tissues_raise_input_error_without_table(study):
    assert (
        "2 images" in study.write_scans("mwp1a1", "mwp2a1", "mwp1a2", "mwp2a2").get_error_message()
    )


def test_conflicting_id_columns_raise_input_error(study):
    study.write_scans("1", "2", "3").write_table("subject,record,y", "1,2,10", "2,3,20", "3,1,30")
    assert "both 'subject' and 'record'" in study.get_error_message(target="y")
    assert study.load_targets(id_column="subject") == [10, 20, 30]
    assert study.load_targets(id_column="record") == [30, 10, 20]


def test_matching_ignores_measurements_and_row_index(study):
    study.write_scans(*(f"sub-{number}" for number in range(1, 7)))
    rows = (f"{row},{6 - row},{[2, 2, 3][row % 3]},{row + 10}" for row in range(6))
    study.write_table(",participant,education,y", *rows)
    assert study.load_targets() == [15, 14, 13, 12, 11, 10]


def test_matching_ignores_number_nested_in_longer_id(study):
    study.write_scans("OAS1_0001_MR1", "OAS1_0002_MR1", "OAS1_0003_MR1")
    study.write_table("n,ID,y", "1,OAS1_0003_MR1,30", "2,OAS1_0001_MR1,10", "3,OAS1_0002_MR1,20")
    assert study.load_targets() == [10, 20, 30]


def test_matching_ignores_adni_record_number(study):
    study.write_scans("002_S_0001", "002_S_0002", "011_S_10003")
    study.write_table("ID,RID,SITEID,y", "1,2,11,20", "2,10003,2,30", "10003,1,1,10")
    assert study.load_targets() == [10, 20, 30]


def test_name_with_two_ids_requires_id_pattern(study):
    study.write_scans("scan1_subject2", "scan2_subject3", "scan3_subject1")
    study.write_table("id,y", "1,10", "2,20", "3,30")
    assert "--id-pattern" in study.get_error_message(target="y")
    assert study.load_targets(id_pattern=r"subject(\d+)") == [20, 30, 10]
    assert "finds nothing" in study.get_error_message(id_pattern="patient")
    assert "no regular expression" in study.get_error_message(id_pattern="(")


def test_unmatched_table_error_includes_examples(study):
    study.write_scans("sub-70", "sub-71", "sub-200", "sub-300", "sub-400")
    study.write_table("id,age,y", "a,70,1", "b,64,2", "c,81,3", "d,66,4")
    message = study.get_error_message(target="y")
    assert "no column names" in message and "sub-200" in message and "a, b" in message


@pytest.mark.parametrize("option", [{}, {"image_column": "file"}])
@pytest.mark.parametrize(
    "cell", ["{}.nii", "images/{}.nii", "C:\\moved\\elsewhere\\{}.nii", "./{}.nii.gz"]
)
def test_matching_accepts_path_column(study, cell, option):
    study.write_scans("1/t", "2/t", "3/t")
    files = [cell.format(f"{number}/t") for number in (3, 1, 2, 4)]
    rows = zip("aabb", files, (30, 10, 20, 40), strict=True)
    study.write_table("subject,file,y", *(f"{subject},{file},{y}" for subject, file, y in rows))
    assert study.load_targets(**option) == [10, 20, 30]
    cohort = study.load(**option)
    assert cohort.ids.tolist() == ["a", "b", "a"]
    assert cohort.people.tolist() == [0, 1, 0]
    assert len(set(cohort.visits)) == 3


def test_second_table_joins_on_subjects_when_rows_name_files(study):
    study.write_scans("scan1", "scan2", "scan3").write_table("id,y", "1,10", "2,20", "3,30")
    study.write_table("id,file", "2,scan1.nii", "3,scan2.nii", "1,scan3.nii")
    assert study.load_targets() == study.load_targets(image_column="file") == [20, 30, 10]


def test_table_translates_ids_for_another_table(study):
    study.write_scans("I451", "I452", "I453").write_table(
        "PTID,y", "002_S_0001,10", "002_S_0002,20"
    )
    study.write_table(
        "Image Data ID,Subject", "I451,002_S_0002", "I452,002_S_0001", "I453,002_S_0002"
    )
    assert study.load_targets() == [20, 10, 20]
    assert study.load(target="y").people.tolist() == [1, 0, 1]


def test_matching_uses_scan_ids_beside_subject_ids(study):
    study.write_scans("OAS2_0001_MR1", "OAS2_0001_MR2", "OAS2_0002_MR1")
    rows = ("OAS2_0001,OAS2_0001_MR2,2,20", "OAS2_0001,OAS2_0001_MR1,1,10")
    study.write_table("Subject ID,MRI ID,Visit,y", *rows, "OAS2_0002,OAS2_0002_MR1,1,30")
    cohort = study.load(target="y")
    assert study.load_targets() == [10, 20, 30]
    assert cohort.ids.tolist() == ["OAS2_0001", "OAS2_0001", "OAS2_0002"]
    assert cohort.visits.tolist() == ["1", "2", "1"]


def test_single_scan_matches_by_directory(study):
    study.write_scans("bert/mri/gm").write_table("id,y", "ernie,1", "bert,2")
    assert study.load_targets() == [2]


def test_single_scan_ignores_number_in_directory(study):
    study.write_scans("batch-4/200").write_table("id,y", "4,10", "5,20")
    assert "no column names" in study.get_error_message(target="y")


def test_id_is_file_name_without_table(study):
    assert study.write_scans("x/sub-1_gm.nii.gz", "y/sub-2_gm").load().ids.tolist() == [
        "sub-1_gm",
        "sub-2_gm",
    ]


def test_id_is_directory_when_file_names_repeat(study):
    assert study.write_scans("bert/mri/gm", "ernie/mri/gm").load().ids.tolist() == ["bert", "ernie"]


@pytest.mark.parametrize("prefix", ["swc1", "wp1", "c1", "smwrc1", "s8_mwp1", "mwp1"])
def test_matching_excludes_tissue_digit_from_id(study, prefix):
    study.write_scans(f"{prefix}01", f"{prefix}02")
    study.write_table("id,y", "01,1", "02,2", "101,3", "102,4")
    if "m" in prefix:
        assert study.load_targets() == [1, 2]
    else:
        patterns = re.findall("--id-pattern '(.*?)'", study.get_error_message(target="y"))
        assert [study.load_targets(id_pattern=pattern) for pattern in patterns] == [[3, 4], [1, 2]]


@pytest.mark.parametrize("name", ["57_v1", "57_T1", "57_run1", "57_desc-1_2011-01-01"])
def test_single_scan_does_not_match_row_by_visit_number(study, name):
    assert study.write_scans(name).write_table("id,y", "1,10", "2,20").get_error_message(target="y")


def test_matching_rejects_ambiguous_numeric_suffix(study):
    study.write_scans("CON01", "PAT01", "PAT02").write_table(
        "id,y", "CON01,1", "PAT01,2", "PAT02,3"
    )
    study.write_table("subject,age", "1,70", "2,80")
    assert "could be CON01 or PAT01" in study.get_error_message(target="y", covariate="age")


def test_matching_distinguishes_same_number_at_other_site(study):
    study.write_scans("002_S_0001", "002_S_0002", "002_S_0003")
    study.write_table("RID,PTID,y", "1,002_S_0001,10", "2,002_S_0002,20", "3,941_S_0003,30")
    assert study.load_targets() == [10, 20, None]
