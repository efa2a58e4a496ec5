import pytest

ROWS = (
    "id,age,DX,MMSE,M/F,seen,site,y",
    "a,64,CN,30,F,2019-05-01,NA,1",
    "b,65.0,MCI,-1,M,2020-01-01,EU,2",
    "c,89+,AD,18,F,2021-03-09,NA,3",
    "d,,,23,M,,EU,4",
)


@pytest.fixture
def clinic(study):
    return study.write_scans(*"abcd").write_table(*ROWS)


@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [
        ("age>=65", "bc"),
        ("AGE < 65", "a"),
        ("age=65", "b"),
        ("age==64.0", "a"),
        ("DX=cn,MCI", "ab"),
        ("DX in ('CN', 'AD')", "ac"),
        ("DX != 'AD'", "ab"),
        ("DX not in [AD, CN]", "b"),
        ("MMSE<24", "cd"),
        ("MMSE!=30", "cd"),
        ("M/F=F and age>70", "c"),
        (["`M/F`==F", "age<70"], "a"),
        ("seen>=2020-01-01", "bc"),
        ("site=NA", "ac"),
        ("id!=b", "acd"),
    ],
)
def test_where_keeps_matching_scans(clinic, where, expected_ids):
    assert "".join(clinic.load(where=where).ids) == expected_ids


@pytest.mark.parametrize(
    ("where", "expected_error"),
    [
        ("age", "not a condition"),
        ("age>60 or age<20", "not a condition"),
        ("60<age<70", "not a condition"),
        ("age=>60", "not a condition"),
        ("DX=CN or MCI", "not a condition"),
        ("len(DX)==2", "no such column"),
        ("DX>CN", "put in order"),
        ("agee>1", "Did you mean 'age'"),
        ("age>200", "Every scan is excluded"),
    ],
)
def test_where_raises_input_error_for_invalid_condition(clinic, where, expected_error):
    assert expected_error in clinic.get_error_message(where=where)


def test_where_notes_value_absent_from_table(clinic):
    assert "1 value that no scan has" in " ".join(clinic.load(where="DX=CN,MIC").notes)


def test_where_in_one_table_excludes_scan_from_all(clinic):
    clinic.write_table("id,qc", "a,pass", "b,fail", "c,pass")
    assert clinic.load_targets(where="qc=pass") == [1, None, 3, None]


def test_where_compares_numbers_among_text(study):
    study.write_scans("a", "b", "c").write_table("id,field,y", "a,3.0,1", "b,1.5,2", "c,unknown,3")
    assert study.load(where="field=3").ids.tolist() == ["a"]
    assert study.load(where="field!=3").ids.tolist() == ["b", "c"]


def test_where_ignores_time_of_day(study):
    study.write_scans("a", "b").write_table(
        "id,seen,y", "a,2020-12-31T09:30,1", "b,2021-01-01T08:00,2"
    )
    assert study.load(where="seen<=2020-12-31").ids.tolist() == ["a"]
    assert study.load(where="seen>2020-12-31").ids.tolist() == ["b"]


def test_where_on_visit_column_selects_visit(study):
    study.write_scans("a", "b").write_table("id,NACCVNUM,y", "a,2,12", "a,1,11", "b,1,21", "b,2,22")
    assert study.load_targets(where="NACCVNUM=2") == [12, 22]


def test_where_on_diagnosis_does_not_select_visit(study):
    study.write_scans("a", "b").write_table("id,visit,DX,y", "a,1,CN,11", "a,2,AD,12", "b,1,AD,21")
    assert "--visit" in study.get_error_message(target="y", where="DX=AD")
