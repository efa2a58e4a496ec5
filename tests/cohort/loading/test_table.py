import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from neurodr.errors import InputError
from neurodr.io.tables.limits import LIMITS
from neurodr.io.tables.read import read_table
from neurodr.io.tables.values import read_numbers

FORMS = {
    "plain": "id,M/F,y\n001,F,1.5\n002,M,n/a\n003,F,20\n",
    "tabs": "id\tM/F\ty\n001\tF\t1.5\n002\tM\tN/A\n003\tF\t20\n",
    "semicolons": "id;M/F;y\n001;F;1,5\n002;M;\n003;F;20\n",
    "excel hint": "sep=;\nid;M/F;y\n001;F;1,500\n002;M;\n003;F;20\n",
    "quoted commas": 'id,M/F,y\n001,F,"1,5"\n002,M,NA\n003,F,20\n',
    "mark and CRLF": "\ufeffid,M/F,y\r\n001,F,1.5\r\n002,M,\r\n003,F,20\r\n",
    "CR": "id,M/F,y\r001,F,1.5\r002,M,\r003,F,20\r",
    "title": "Memory clinic, 2024\nExported,1 May,by us\n\nid,M/F,y\n001,F,1.5\n002,M\n003,F,20",
    "empty rows": "\n,,\nid,M/F,y\n\n001,F,1.5\n,,\n002,M,\n003,F,20\n\n\n",
    "padding": " ID , m/f ,  Y\n 001 , F , 1.5 \n002,M , \n003, F,20\u00a0\n",
    "index": '"","id","M/F","y"\n"1","001","F",1.5\n"2","002","M",NaN\n"3","003","F",2e1\n',
    "margins": ",id,M/F,y,,\n,001,F,1.5,,\n,002,M,,,\n,003,F,20,,\n",
    "repeats": "id,M/F,y\n001,F,1.5\n002,M,\nid,M/F,y\n001,F,1.5\n003,F,20\n003,F,20.0\n",
    "footer": "id,M/F,y\n001,F,1.5\n002,M,\n003,F,20\nTotal,,see below\nSource: clinic\n",
    "spaces": "id  M/F y\n 001 F   1,5 \n002 M NA\n003 F 20\n",
    "R": '"id" "M/F" "y"\n"1" "001" "F" 1.5\n"2" "002" "M" NA\n"3" "003" "F" 20\n',
    "notes": 'id,note,M/F,y\n001,"a; b;\nc",F,1.5\n002,"x;y",M,\n003,"""z"";",F,20\n',
}


def assert_clean_table(study):
    cohort = study.write_scans("001", "002", "003").load(target=["y", "M/F"])
    assert cohort.ids.tolist() == ["001", "002", "003"]
    np.testing.assert_array_equal(cohort.targets.iloc[:, 0], [1.5, np.nan, 20])
    assert cohort.targets.iloc[:, 1].tolist() == ["F", "M", "F"]


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_text_variants_read_as_clean_table(study, text):
    assert_clean_table(study.write_table(text))


def write_workbook(path, **contents):
    book = openpyxl.Workbook()
    for title, rows in contents.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


ROWS = [["id", "M/F", "y"], ["001", "F", 1.5], [], ["002", "M", None], ["003", "F", 20.0]]


def test_workbook_uses_sheet_with_requested_columns(study):
    path = write_workbook(
        study.directory / "t.xlsx", about=[["Read me"], ["y"]], data=[["Title"], *ROWS]
    )
    study.tables.append(path)
    assert_clean_table(study)


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        (b"<patternFill />", b"", None),
        (
            b"schemas.openxmlformats.org/spreadsheetml/2006",
            b"purl.oclc.org/ooxml/spreadsheetml",
            None,
        ),
        (b'<c r="C5"', b'<c r="XFD1048576"', "more than 60,000,000 cells"),
        (b"<sheetData>", b"<sheetData><<", "not a readable workbook"),
    ],
)
def test_modified_workbook_is_read_or_raises_input_error(study, old, new, expected_error):
    study.tables.append(study.directory / "t.xlsx")
    plain = write_workbook(study.directory / "plain.xlsx", data=ROWS)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(study.tables[0], "w") as copy:
        parts = {
            name: source.read(name).replace(b"Fill/>", b"Fill />") for name in source.namelist()
        }
        assert any(old in part for part in parts.values())
        for name, part in parts.items():
            copy.writestr(name, part.replace(old, new))
    if expected_error:
        with pytest.raises(InputError, match=f"t.xlsx .*{expected_error}"):
            read_table(study.tables[0])
    else:
        assert_clean_table(study)


def test_workbook_raises_input_error_for_two_matching_sheets(tmp_path):
    with pytest.raises(InputError, match="'old' and 'new'"):
        read_table(write_workbook(tmp_path / "t.xlsx", old=ROWS, new=ROWS), ["y"])


def test_header_detection_skips_data_rows(study):
    study.write_table("code,group,test,score", *(f"a{row},patient,MMSE,2{row}" for row in range(5)))
    assert read_table(study.tables[0], ["MMSE"]).header[0] == "code"


def test_line_numbers_match_editor(study):
    study.write_table("Title", "", "id,note", 'a,"two', 'lines"', "", "b,x")
    assert read_table(study.tables[0]).line_numbers == [4, 7]


@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("t.csv", b"", "no rows"),
        ("t.csv", b"id,y\n", "no rows"),
        ("t.csv", "id,y\nZoë,1\n".encode("cp1252"), "not UTF-8"),
        ("t.csv", "id,y\na,1\n".encode("utf-16"), "not UTF-8"),
        ("t.csv", b"id,y\na,1\nb,1,5\nc,2\n", "row 3 has 3 cells"),
        ("t.csv", b'id,y\na,"1\nb,2\n', "row 2.*quotation"),
        ("t.xlsx", b"id,y\na,1\n", "not a readable workbook"),
        ("t.xls", b"", "not a readable workbook"),
        ("t.sav", b"", "Save it as CSV"),
        ("t.txt", b"id age y\na 70 1\nb  2\nc 71 3\n", "row 3 has 2 cells"),
    ],
)
def test_read_table_raises_input_error_for_invalid_file(tmp_path, name, content, expected_error):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=expected_error):
        read_table(tmp_path / name)


@pytest.mark.parametrize("limit", LIMITS)
def test_read_table_enforces_limits(study, monkeypatch, limit):
    monkeypatch.setitem(LIMITS, limit, 2)
    with pytest.raises(InputError, match="more than 2"):
        read_table(study.write_table(FORMS["plain"]).tables[0])


def test_wide_table_holds_only_relevant_columns(study):
    names = [f"v{number}" for number in range(500)]
    study.write_table(",".join([*names, "NACCID"]), ",".join(map(str, range(501))))
    columns = read_table(study.tables[0], ["V400"]).columns
    assert (columns["v400"], columns["NACCID"]) == (["400"], ["500"])
    assert len(columns) < 30


@pytest.mark.parametrize("form", sorted(FORMS.keys() - {"repeats", "footer", "padding"}))
def test_read_numbers_parses_every_text_variant(study, form):
    table = read_table(study.write_table(FORMS[form]).tables[0])
    np.testing.assert_array_equal(
        read_numbers(table, ["y", "id"]), [[1.5, 1], [np.nan, 2], [20, 3]]
    )
    with pytest.raises(InputError, match=f"row {table.line_numbers[0]}: M/F is 'F'"):
        read_numbers(table, ["M/F"])


def test_column_is_parsed_once_over_all_tables(study):
    study.write_scans(*"abcd").write_table("id,y,sex,age", "a,TRUE,M,60", "b,FALSE,F,70")
    study.write_table("ID,Y,Sex,Age", "c,true,Male,80", "d,false,Female,50")
    assert study.load_targets() == ["true", "false", "true", "false"]
    assert "F, M in" in study.get_error_message(covariate="sex")
    assert study.load_targets(where="age>55") == ["true", "FALSE", "true", None]


def test_bids_sessions_files_form_one_table(study):
    study.write_scans("sub-1_ses-a", "sub-1_ses-b", "sub-2_ses-a")
    study.write_table("session_id\ty", "ses-b\t2", "ses-a\t1", name="sub-1_sessions.tsv")
    study.write_table("y\tsession_id\tz", "3\tses-a\tx", name="sub-2_sessions.tsv")
    study.write_table("session_id\ty", "ses-a\t4", name="sub-3_sessions.tsv")
    assert study.load_targets() == [1, 2, 3]
    inclusion = study.load(target="y").inclusion
    assert inclusion.loc[2, ["table", "row"]].tolist() == ["sub-2_sessions.tsv", 2]


def test_misspelt_column_error_includes_suggestion(study):
    study.write_scans("a").write_table("id,MMSE,Education", "a,1,2")
    message = study.get_error_message(target="MSME", covariate="educaton", site="hospital")
    assert "Did you mean 'MMSE'" in message and "Did you mean 'Education'" in message
    assert "The columns are id, MMSE, Education" in message


def test_duplicate_column_name_raises_only_when_used(study):
    study.write_scans("a").write_table("id,y,z,z,w,W", "a,1,2,3,4,5")
    assert (study.load_targets(), study.load_targets(target="W")) == ([1], [5])
    assert "2 columns named 'z'" in study.get_error_message(target="z")


def test_conflicting_rows_raise_only_for_scanned_subjects(study):
    study.write_scans("a", "b").write_table("id,y,z", "a,1,5", "b,2,6", "a,3,5", "c,1,7", "c,1,8")
    message = study.get_error_message(target="y")
    assert "y of a" in message and "row 2" in message and "row 4" in message
    assert study.load_targets(target="z") == [5, 6]


def test_tables_fill_blanks_and_raise_on_conflict(study):
    study.write_scans("a", "b").write_table("id,y,z", "a,1,5", "b,,6").write_table(
        "id,y,z", "a,1,5", "b,2,7"
    )
    assert study.load_targets() == [1, 2]
    assert "table2.csv, row 3" in study.get_error_message(target="z")


@pytest.mark.parametrize("token", ["", "NA", "n/a", "#N/A", ".", "-"])
def test_read_numbers_reads_missing_token_in_wide_row(tmp_path, token):
    names = [f"region{index}" for index in range(300)]
    expected = np.random.default_rng(0).standard_normal((3, 300)).round(4)
    expected[1, [0, 250]] = np.nan
    table = pd.DataFrame(expected, columns=names)
    table.to_csv(tmp_path / "wide.csv", index_label="id", na_rep=token)
    np.testing.assert_array_equal(read_numbers(read_table(tmp_path / "wide.csv"), names), expected)
