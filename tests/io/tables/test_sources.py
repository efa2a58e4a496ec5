"""Tables from DataFrames and from workbooks with merged cells; conflicting rows."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from neurodr import InputError, load_cohort
from neurodr.io.tables.read import read_table

IDS = ["007", "008", "009", "010"]
FEATURES = pd.DataFrame(
    {"id": IDS, "lh_insula": [2.1, 2.2, 2.3, 2.4], "rh_insula": [3, 3.1, 3.3, 3.2]}
)
CLINICAL = pd.DataFrame({"id": IDS, "y": [10.5, np.nan, 12, 13], "sex": [*"FMMF"]})
FRAME_VARIANTS = {
    "plain": lambda frame: frame,
    "named index": lambda frame: frame.set_index("id"),
    "unnamed index": lambda frame: frame.set_index("id").rename_axis(None),
    "repeated index": lambda frame: frame.set_index("id", drop=False),
    "multi-index": lambda frame: frame.assign(visit="bl").set_index(["id", "visit"]),
    "shuffled": lambda frame: frame.iloc[[2, 0, 3, 1]],
    "list cells": lambda frame: frame.assign(tags=[["a"]] * 4),
    "nullable": lambda frame: frame.convert_dtypes(),
    "object": lambda frame: frame.astype(object),
    "categorical": lambda frame: frame.astype("category"),
}


@pytest.mark.parametrize("convert", FRAME_VARIANTS.values(), ids=FRAME_VARIANTS)
def test_data_frames_equal_csv_files(tmp_path, convert):
    FEATURES.to_csv(tmp_path / "features.csv", index=False)
    CLINICAL.to_csv(tmp_path / "clinical.csv", index=False)
    options = {"target": CLINICAL.columns[1:2], "covariate": pd.Series(["sex"])}
    expected = load_cohort(
        features=tmp_path / "features.csv", table=tmp_path / "clinical.csv", **options
    )
    cohort = load_cohort(features=convert(FEATURES), table=convert(CLINICAL), **options)
    assert cohort.ids.tolist() == expected.ids.tolist() == ["007", "009", "010"]
    np.testing.assert_array_equal(cohort.X, expected.X)
    pd.testing.assert_frame_equal(cohort.targets, expected.targets)
    pd.testing.assert_frame_equal(cohort.covariates, expected.covariates)


def test_data_frame_serves_as_features_and_table():
    frame = FEATURES.merge(CLINICAL)
    cohort = load_cohort(features=frame, table=frame, target="y")
    assert cohort.space.names == ("lh_insula", "rh_insula")


def test_data_frame_digest_changes_with_contents():
    digests = [load_cohort(features=FEATURES, table=x).digests for x in (CLINICAL, CLINICAL[1:])]
    assert digests[0]["tables"] != digests[1]["tables"]
    assert digests[0]["features"] == digests[1]["features"]


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"table": CLINICAL[:0]}, r"table\[0\] is an empty DataFrame"),
        ({"table": CLINICAL["y"]}, "must be a path or a pandas DataFrame, got float"),
        ({"table": CLINICAL.assign(y=[1, 2, "x", 4]), "target": "y"}, r"table\[0\], row 2"),
        ({"target": [0]}, "target must be text, got int"),
        ({"site": CLINICAL.columns[2:]}, "site must be text, got Index"),
        ({"ids": CLINICAL["id"]}, "ids must be a path, got Series"),
        ({"images": FEATURES, "features": ()}, "images is a DataFrame"),
    ],
)
def test_invalid_pandas_input_raises_input_error(options, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_cohort(**{"features": FEATURES} | options)


def test_merged_cells_apply_to_every_row_of_range(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [["Title"], ["id", "visit", "y", "z"], ["a", 1, 5], [None, 2, 6, 7], [], ["b", 1, 8, 9]]
    for row in rows:
        workbook.active.append(row)
    for cell_range in "A1:D1", "A3:A5", "C3:D3":
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "t.xlsx")
    columns = read_table(tmp_path / "t.xlsx").columns
    assert (columns["id"], columns["z"]) == (["a", "a", "b"], ["5", "7", "9"])


def test_merged_rows_in_ods_raise_input_error(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("content.xml", '<table:table-cell table:number-rows-spanned="2"/>')
    with pytest.raises(InputError, match="merged across rows"):
        read_table(tmp_path / "t.ods")


@pytest.mark.parametrize(("name", "column"), [("features", "lh_insula"), ("table", "y")])
def test_conflicting_rows_can_be_excluded(name, column):
    options = {"features": FEATURES, "table": CLINICAL.fillna(11), "target": "y"}
    options[name] = pd.concat([options[name], options[name][:1].assign(**{column: 2.15})])
    with pytest.raises(InputError, match=r"Rows conflict for 1 scan.*--exclude-conflicts"):
        load_cohort(**options)
    cohort = load_cohort(**options, exclude_conflicts=True)
    assert (cohort.ids.tolist(), cohort.exclusion_counts) == (IDS[1:], {"conflicting_rows": 1})
    assert load_cohort(**options, where="id!=007").ids.tolist() == IDS[1:]
    assert load_cohort(**options, where="sex=M").ids.tolist() == IDS[1:3]


def test_exclusion_counts_do_not_depend_on_column_names():
    clinical = CLINICAL.assign(corrupt=[0, 0, 1, 0])
    cohort = load_cohort(features=FEATURES, table=clinical, target="y", where="corrupt=0")
    assert cohort.exclusion_counts == {"condition": 1, "missing_value": 1}


def test_read_table_accepts_lines_above_csv_field_size_limit(tmp_path):
    names = [f"edge_{number}" for number in range(20_000)]
    (tmp_path / "t.csv").write_text(f"id,{','.join(names)}\na{',0.125' * len(names)}\n")
    assert read_table(tmp_path / "t.csv").header == ["id", *names]
