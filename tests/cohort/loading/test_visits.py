import numpy as np
import pytest

from neurodr.io.visit_codes import normalize_visit

A, B = "002_S_0295", "123_S_10002"
ADNIMERGE = (
    "RID,PTID,VISCODE,AGE,TRABSCOR",
    f"295,{A},bl,70,101",
    f"295,{A},m06,70,102",
    f"10002,{B},bl,80,201",
    f"10002,{B},m12,80,203",
)
NEUROBAT = (
    "ID,RID,VISCODE,VISCODE2,BNTTOTAL",
    "295,10002,v11,m12,23",
    "2,10002,v01,sc,-4",
    "3,10002,v03,bl,21",
    "10002,295,m06,m06,12",
    "5,295,bl,bl,11",
)
MMSE = (
    "ID,RID,VISCODE,VISCODE2,MMSCORE",
    "1,295,sc,sc,29",
    "2,295,m06,m06,-1",
    "3,10002,v01,sc,24",
)


@pytest.mark.parametrize(
    "spellings",
    [
        ("bl", "sc", "scmri", "ses-M000", "M00", "Baseline.", "4_sc", "4_bl"),
        ("m06", "ses-M006", "M6"),
        ("1", "ses-01", "V1", "visit 1", "1.0", "MR1"),
    ],
)
def test_normalize_visit_merges_spellings(spellings):
    assert len({normalize_visit(label) for label in spellings}) == 1
    assert normalize_visit(spellings[0]) not in {
        normalize_visit(label) for label in ("m60", "10", "m01", "0")
    }


@pytest.mark.parametrize(
    "names",
    [
        [f"{A}_bl_gm", f"{A}_m06_gm", f"{B}_sc_gm", f"{B}_m12CorticalThickness"],
        [f"{A}/bl/gm", f"{A}/m06/gm", f"{B}/bl/gm", f"{B}/m12/gm"],
        [
            f"sub-ADNI{subject}/ses-{when}/sub-ADNI{subject}_ses-{when}_gm"
            for subject, when in zip(
                ["002S0295"] * 2 + ["123S10002"] * 2, ["M000", "M006", "M000", "M012"], strict=True
            )
        ],
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_adni_tables_join_on_subject_and_visit(study, names, order):
    study.write_scans(*names)
    for table in (ADNIMERGE, NEUROBAT, MMSE)[::order]:
        study.write_table(*table)
    cohort = study.load(target=["TRABSCOR", "BNTTOTAL", "MMSCORE"], covariate="AGE")
    order = np.argsort(study.get_scan_numbers(cohort))
    expected = [[101, 11, 29], [102, 12, np.nan], [201, 21, 24], [203, 23, np.nan]]
    np.testing.assert_array_equal(cohort.targets.to_numpy()[order], expected)
    assert cohort.ids[order].tolist() == [A, A, B, B]
    assert cohort.visits[order].tolist() == ["bl", "m06", "bl", "m12"]
    assert cohort.people[order].tolist() == [0, 0, 1, 1]
    assert study.load_targets(target="BNTTOTAL", visit="bl") == [11, None, 21, None]
    assert study.load_targets(target="BNTTOTAL", visit=["m06", "M012"]) == [None, 12, None, 23]


def test_unknown_visit_raises_input_error(study):
    study.write_scans(A, B).write_table(*ADNIMERGE).write_table(*MMSE)
    assert "--visit bl" in study.get_error_message(target="MMSCORE")
    assert study.load_targets(target="MMSCORE", visit="bl") == [29, 24]
    assert study.load_targets(target="TRABSCOR", visit="m12") == [None, 203]
    assert study.load(visit="bl").visits is None


def test_single_visit_table_gives_visit_for_other_tables(study):
    study.write_scans(A, B).write_table(*NEUROBAT).write_table(
        "PTID,VISCODE", f"{A},m06", f"{B},bl"
    )
    assert study.load_targets(target="BNTTOTAL") == [12, 21]


def test_baseline_takes_precedence_over_screening(study):
    study.write_scans("a_bl", "b_bl").write_table(
        "id,visit,y", "a,sc,1", "a,bl,2", "b,bl,", "b,sc,3"
    )
    assert study.load_targets() == [2, 3]


def test_visit_without_row_matches_no_other_visit(study):
    study.write_scans("a_m06", "a_m12", "b_m12").write_table("id,visit,y", "a,m06,1", "b,bl,2")
    assert study.load_targets() == [1, None, None]
    assert study.load().inclusion["reason"].tolist()[1:] == [
        *["no row for this visit"] * 2,
        "no scan at this visit",
    ]


def test_visit_option_pairs_two_spellings(study):
    study.write_scans("sub-1_ses-01", "sub-1_ses-02").write_table(
        "id,visit,y", "1,after,2", "1,before,1"
    )
    assert "--visit NAME=LABEL" in study.get_error_message(target="y")
    assert study.load_targets(visit=["01=before", "02=after"]) == [1, 2]


def test_visit_column_accepts_any_labels(study):
    study.write_scans("a_pre", "a_post").write_table("id,phase,y", "a,post,2", "a,pre,1", "b,pre,3")
    assert "--visit-column" in study.get_error_message(target="y")
    assert study.load_targets(visit_column="phase") == [1, 2]


def test_id_pattern_captures_visit(study):
    study.write_scans("a_2019", "a_2021").write_table("id,wave,y", "a,2021,2", "a,2019,1")
    assert study.load_targets(id_pattern=r"(?P<id>\w)_(?P<visit>\d+)") == [1, 2]


def test_name_with_two_visits_raises_input_error(study):
    study.write_scans("a_T2_T1").write_table("id,timepoint,y", "a,T1,1", "a,T2,2")
    assert "T2 or T1" in study.get_error_message(target="y")


def test_id_is_not_parsed_as_visit(study):
    study.write_scans("M001", "V12").write_table("id,visit,y", "M001,bl,1", "V12,bl,2")
    assert study.load_targets() == [1, 2]


def test_id_in_directory_is_not_parsed_as_visit(study):
    study.write_scans("M012/M012_gm", "M024/M024_gm")
    study.write_table("id,visit,y", "12,bl,1", "12,m12,2", "24,bl,3", "24,m24,4")
    assert "--visit bl" in study.get_error_message(target="y")


@pytest.mark.parametrize(
    "name", ["sub-{}_desc-v2_gm", "{}_gm_v2.1_thickness", "AIBL_{}_MR_V2_S5_I6"]
)
def test_version_is_not_parsed_as_visit(study, name):
    study.write_scans(name.format(7), name.format(8))
    study.write_table("id,visit,y", "7,1,10", "7,2,20", "8,1,30", "8,2,40")
    assert "--visit 1" in study.get_error_message(target="y")


def test_session_label_ends_at_ants_suffix(study):
    study.write_scans(*(f"sub-1_ses-{visit}SubjectToTemplateLogJacobian" for visit in ("01", "02")))
    assert study.write_table("id,session,y", "1,ses-02,20", "1,ses-01,10").load_targets() == [
        10,
        20,
    ]


def test_adni4_rollover_visits_stay_distinct(study):
    study.write_scans(f"{A}_bl", f"{A}_m12", f"{B}_m12")
    rows = (f"{A},4_bl,,1", f"{A},4_m12,,2", f"{B},v11,m12,3", f"{B},4_init,,4", f"{B},4_m12,,5")
    assert study.write_table("PTID,VISCODE,VISCODE2,y", *rows).load_targets() == [1, 2, 3]


def test_screening_table_applies_to_all_visits_except_outcomes(study):
    study.write_scans(f"{A}_bl", f"{A}_m06").write_table(*ADNIMERGE).write_table(
        "PTID,VISCODE2,years", f"{A},sc,16"
    )
    cohort = study.load(target="TRABSCOR", covariate="years")
    assert (cohort.covariates["years"].tolist(), cohort.visits.tolist()) == (
        [16, 16],
        ["bl", "m06"],
    )
    assert study.load_targets(target="years") == [16, None]
    assert "table2.csv has no row" in " ".join(study.load(target="years").notes)


def test_demographics_table_does_not_give_visit(study):
    study.write_scans(A).write_table(*ADNIMERGE).write_table("PTID,VISCODE2,years", f"{A},sc,16")
    assert "--visit bl" in study.get_error_message(target="TRABSCOR", covariate="years")
    assert study.load_targets(target="TRABSCOR", covariate="years", visit="m06") == [102]


def test_ses_column_is_not_visit_column(study):
    study.write_scans("a_ses-1", "b_ses-1").write_table("id,SES,y", "a,3,1", "b,4,2")
    assert study.load_targets() == [1, 2]


def test_subject_row_serves_each_visit_with_note(study):
    study.write_scans("sub-1_ses-a", "sub-1_ses-b").write_table(
        "participant_id\ty", "sub-1\t5", name="p.tsv"
    )
    assert study.load_targets() == [5, 5]
    assert study.load_targets(visit="b") == [None, 5]
    assert "1 row served several scans" in " ".join(study.load().notes)


def test_absent_visit_raises_input_error(study):
    study.write_scans(f"{A}_bl", f"{B}_bl").write_table(*ADNIMERGE)
    assert "m99" in study.get_error_message(visit="m99")
