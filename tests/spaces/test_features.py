"""Regional tables: which columns are features, how rows are joined, and what a model does."""

import numpy as np
import pandas as pd
import pytest

from neurodr import (
    CohortOptions,
    InputError,
    apply_run,
    fit_run,
    load_cohort,
    load_model,
    pack_images,
)
from neurodr.options import RunOptions

IDS = [f"{number:03d}" for number in range(1, 31)]
QUIET = RunOptions(report=False, jobs=1)


def draw_values(seed, mean=2.5):
    return np.random.default_rng(seed).normal(mean, mean / 10, len(IDS)).round(3)


def test_freesurfer_tables_join_by_id_without_totals(files):
    totals = {"BrainSegVolNotVent": draw_values(0, 1e6), "eTIV": draw_values(1, 1.5e6)}
    left = {"lh_insula_thickness": draw_values(2), "lh_MeanThickness_thickness": draw_values(3)}
    aparc = files.write_table("lh.csv", **{"lh.aparc.thickness": IDS}, **left, **totals)
    volumes = {
        "Left-Caudate": draw_values(4, 3000),
        "5th-Ventricle": 0.0,
        "lhCortexVol": draw_values(5, 2e5),
    }
    aseg = files.write_table("aseg.csv", **{"Measure:volume": IDS[::-1]}, **volumes)
    clinical = files.write_table("clinical.csv", id=IDS, y=draw_values(6))
    cohort = load_cohort(features=[aparc, aseg], table=clinical, target="y", covariate="eTIV")
    assert cohort.space.names == ("lh_insula_thickness", "Left-Caudate")
    assert cohort.ids.tolist() == IDS
    np.testing.assert_allclose(cohort.X.T, [draw_values(2), draw_values(4, 3000)[::-1]], rtol=1e-6)
    np.testing.assert_allclose(cohort.covariates["eTIV"], totals["eTIV"])
    assert list(cohort.atlas.names.values()) == list(cohort.space.names)


def test_features_exclude_outcomes_and_ids(files):
    regions = {"L_insula_thickavg": draw_values(0), "R_insula_thickavg": draw_values(1)}
    others = {
        "memory": draw_values(2),
        "naming": draw_values(3),
        "Age": draw_values(4, 60),
        "ICV": draw_values(5, 1e6),
    }
    sheet = files.write_table("enigma.csv", SubjID=IDS, scan_ID=range(30), **regions, **others)
    with pytest.raises(InputError, match=r"mixes 2 regional.*numbers: naming.*--columns"):
        load_cohort(features=sheet, target="memory")
    cohort = load_cohort(features=sheet, target="memory", columns="*_thickavg")
    assert cohort.space.names == tuple(regions)
    np.testing.assert_array_equal(cohort.targets["memory"], others["memory"])
    assert load_cohort(features=sheet, target="memory", columns="*").space.names[2:] == ("naming",)
    clinical = files.write_table(
        "clinical.csv", id=IDS, memory=draw_values(2), naming=draw_values(3)
    )
    assert load_cohort(features=sheet, table=clinical, target="memory").space.names == (*regions,)


def test_site_is_detected_in_regional_table(files):
    sheet = files.write_table(
        "enigma.csv", SubjID=IDS, Site=[1, 2] * 15, a=draw_values(0), b=draw_values(1)
    )
    cohort = load_cohort(
        features=sheet, table=files.write_table("t.csv", id=IDS, y=draw_values(2)), target="y"
    )
    assert cohort.space.names == ("a", "b")
    assert cohort.sites.tolist() == ["1", "2"] * 15


def test_adni_rows_match_by_visit_and_where(files):
    ucsf = files.write_table(
        "ucsf.csv",
        ID=[9, 8, 7, 6, 5],
        RID=[21, 21, 21, 35, 40],
        VISCODE2=["scmri", "m12", "m12", "scmri", "scmri"],
        VERSION=[5, 6, 6, 6, 5],
        OVERALLQC=["Pass", "Fail", "Pass", "Pass", "Pass"],
        ST10CV=[1.5e6, 1.5e6, 1.5e6, 1.4e6, 1.3e6],
        ST29SV=[3500, 1000, 3400, 3100, -4],
    )
    scores = {"VISCODE": ["m12", "bl", "bl", "bl"], "MMSE": [27, 29, 24, 30]}
    options = {
        "table": files.write_table("t.csv", RID=[21, 21, 35, 40], **scores),
        "target": "MMSE",
    }
    with pytest.raises(InputError, match=r"row 4 and .* row 3 differ in ST29SV.*--where"):
        load_cohort(features=ucsf, **options)
    cohort = load_cohort(features=ucsf, where="OVERALLQC=Pass", **options)
    pairs = dict(zip(cohort.X[:, 0].tolist(), cohort.targets["MMSE"], strict=True))
    assert pairs == {3500: 29, 3400: 27, 3100: 24}


@pytest.mark.parametrize(
    ("where", "selected", "other"),
    [("x=3", 3.0, 1.5), ("x!=fail", "pass", "NA"), ("x<9", 3, -4)],
)
def test_where_selects_among_repeated_rows(files, where, selected, other):
    rows = {"x": [selected] * 30 + [other] * 30, "a": [*draw_values(0), *draw_values(1)]}
    options = {
        "table": files.write_table("t.csv", id=IDS, y=draw_values(2)),
        "target": "y",
        "columns": "a",
    }
    features = files.write_table("a.csv", id=IDS * 2, **rows)
    cohort = load_cohort(features=features, where=where, missing="x=-4", **options)
    np.testing.assert_allclose(cohort.X[:, 0], draw_values(0), rtol=1e-6)


def test_clinical_condition_does_not_select_failing_regional_row(files):
    rows = {"x": [1.5] + [3] * 29 + [1.5] * 30, "a": [*draw_values(0), *draw_values(1)]}
    options = {"table": files.write_table("t.csv", id=IDS, x=3, y=draw_values(2)), "target": "y"}
    features = files.write_table("a.csv", id=IDS * 2, **rows)
    cohort = load_cohort(features=features, where="x=3", columns="a", **options)
    np.testing.assert_allclose(cohort.X[:, 0], draw_values(0)[1:], rtol=1e-6)
    assert "none of its regional rows meets --where" in " ".join(cohort.notes)


@pytest.mark.parametrize("form", ["3,5{:02d}.4", "3.5{:02d},4", "1,203,5{:02d}"])
def test_thousands_separators_raise_input_error(files, form):
    features = files.write_table(
        "a.csv", id=IDS, a=draw_values(0), b=[*map(form.format, range(30))]
    )
    with pytest.raises(InputError, match=r"row 2: b is .*thousands separators"):
        load_cohort(features=features)


def test_where_accepts_feature_with_missing_code(files):
    features = files.write_table("a.csv", id=IDS, a=[-999, *draw_values(0)[1:]], b=draw_values(1))
    assert load_cohort(features=features, where="a<9", missing="a=-999").ids.tolist() == IDS[1:]


@pytest.mark.parametrize(
    ("cell", "message"), [(-999, r"row 4: b holds -999.*--missing"), ("2.1 mm", "row 4: b is")]
)
def test_invalid_cell_raises_input_error(files, cell, message):
    path = files.write_table(
        "a.csv", id=IDS, a=draw_values(0), b=[2.4, 2.6, cell, *draw_values(1)[3:]]
    )
    with pytest.raises(InputError, match=message):
        load_cohort(features=path)
    if cell == -999:
        assert len(load_cohort(features=path, missing="*=-999").ids) == 29


def test_model_equals_standardized_ridge_and_matches_columns_by_name(files, tmp_path):
    table = pd.DataFrame({f"r{index}": draw_values(index, 10.0**index) for index in range(6)})
    y = (table["r0"] + table["r5"] / 1e5).round(3)
    table.iloc[3, 0] = np.nan
    options = {"table": [files.write_table("clinical.csv", id=IDS, y=y)], "target": ["y"]}
    features = [files.write_table("a.csv", id=IDS, **table)]
    fit_run("ridge", (), tmp_path / "fit", CohortOptions(features=features, **options), run=QUIET)
    model = load_model(tmp_path / "fit")
    scores = ((table - table.mean()) / table.std(ddof=0)).fillna(0)
    weights = pd.read_csv(tmp_path / "fit/weights_y.csv", index_col="name")["value"]
    assert set(weights.nlargest(2).index) == {"r0", "r5"}
    np.testing.assert_allclose(model.predict(table)["y"], y.mean() + scores @ weights, rtol=1e-4)

    shuffled = table.iloc[:5, ::-1].rename(columns=str.upper)
    new = CohortOptions(features=[files.write_table("b.csv", id=[*"abcde"], extra=1, **shuffled)])
    apply_run(tmp_path / "fit", (), tmp_path / "apply", new, run=QUIET)
    predicted = pd.read_csv(tmp_path / "apply/predictions.csv")["predicted"]
    np.testing.assert_allclose(predicted, model.predict(table)["y"][:5], rtol=1e-6)
    with pytest.raises(InputError, match="lacks 1 feature of the model: r0"):
        load_cohort(
            features=files.write_table("c.csv", id=IDS, **table.iloc[:, 1:]), space=model.space
        )


def test_atlas_maps_features_to_cortex(files):
    labels = [1 + (mesh.points[:, 1] < 0) for mesh in files.meshes.values()]
    atlas = [
        files.write_annot(hemi, hemisphere_labels)
        for hemi, hemisphere_labels in zip(("lh", "rh"), labels, strict=True)
    ]
    regions = {
        "rh_back_thickness": draw_values(0),
        "L_front_thickavg": draw_values(1),
        "pons": draw_values(2),
    }
    path = files.write_table("a.csv", id=IDS, **regions)
    cortex = load_cohort(features=path, atlas=atlas, mesh=files.mesh).space.cortex
    painted = cortex.surface.unmask(cortex.project_to_vertices(np.array([5.0, 7, 9])))
    np.testing.assert_array_equal(painted["L"], 7 * (labels[0] == 1))
    np.testing.assert_array_equal(painted["R"], 5 * (labels[1] == 2))


def test_repeated_headers_without_rows_raise_input_error(tmp_path):
    (tmp_path / "a.csv").write_text("id,a,b\n" * 2)
    with pytest.raises(InputError, match="no rows under a header"):
        load_cohort(features=tmp_path / "a.csv")


def test_load_cohort_requires_input():
    with pytest.raises(InputError, match=r"Give IMAGES.*--features.*--measure"):
        load_cohort()


@pytest.mark.parametrize(
    "visits",
    [("1", "1.5"), ("-1", "1"), ("4_bl", "4_m12"), ("year 1/2", "2 (Prä)"), ("0.5", "0.25")],
)
@pytest.mark.parametrize("packed", [False, True])
def test_visit_labels_accept_any_spelling(files, tmp_path, visits, packed):
    keys = {"id": np.repeat([1, 2, 5, 25], 2), "visit": visits * 4}
    scans = {"features": [files.write_table("a.csv", **keys, a=np.arange(8) + 20)]}
    if packed:
        scans = {"images": pack_images((), tmp_path / "a.pack", CohortOptions(**scans)).path}
    cohort = load_cohort(**scans, table=files.write_table("t.csv", **keys, y=range(8)), target="y")
    assert (cohort.X[:, 0] - cohort.targets["y"]).tolist() == [20] * 8
    assert np.bincount(load_cohort(**scans).people).tolist() == [2] * 4


@pytest.mark.parametrize("name", ["sub-{0}_ses-{1}_T1w", "sub-{0}_ses-{1}.long.sub-{0}"])
@pytest.mark.parametrize("column", ["session", "remark"])
def test_freesurfer_subjects_accept_bids_names(files, name, column):
    people, visits = ["01", "01", "02", "02"], ["a", "b"] * 2
    ids = {"id": [*map(name.format, people, visits, strict=True)], column: visits}
    features = files.write_table("a.csv", **ids, a=[20, 21, 22, 23])
    clinical = files.write_table("t.csv", id=people[:3], session=visits[:3], y=range(3))
    cohort = load_cohort(features=features, table=clinical, target="y")
    assert (cohort.X[:, 0] - cohort.targets["y"]).tolist() == [20] * 3
    assert "Excluded 1 regional row: no row for this visit (1)." in cohort.notes


def test_viscode_fills_blank_viscode2(files):
    codes = {"VISCODE": ["4_m12", "v02"], "VISCODE2": ["", "scmri"]}
    ucsf = files.write_table("ucsf.csv", RID=[21, 35], **codes, ST29SV=[3500, 3100])
    clinical = files.write_table("t.csv", RID=[21, 35], VISCODE="bl", y=[1, 2])
    assert load_cohort(features=ucsf, table=clinical, target="y").ids.tolist() == ["35"]


def test_dated_rows_match_nearest_visit(files):
    features = files.write_table("a.csv", id=7, taken=["2020-01-05", "2021-02-01"], a=[20, 21])
    clinical = files.write_table("t.csv", id=7, EXAMDATE=["2021-01-20", "2020-01-10"], y=[1, 0])
    cohort = load_cohort(features=features, table=clinical, target="y", visit_column="taken")
    assert (cohort.X[:, 0] - cohort.targets["y"]).tolist() == [20] * 2


def test_pack_rejects_clinical_column_among_features(files, tmp_path):
    sheet = [files.write_table("a.csv", id=IDS, a=draw_values(0), naming=draw_values(1))]
    options = {
        "table": files.write_table("t.csv", id=IDS, y=draw_values(2), naming=draw_values(1)),
        "target": "y",
    }
    pack_images((), tmp_path / "all.pack", CohortOptions(features=sheet))
    with pytest.raises(InputError, match=r"holds naming among its features.*--columns"):
        load_cohort(tmp_path / "all.pack", **options)
    pack_images((), tmp_path / "a.pack", CohortOptions(features=sheet, columns=["a"]))
    assert load_cohort(tmp_path / "a.pack", **options).space.names == ("a",)


def test_duplicates_ignore_zero_rows_and_span_measures(files):
    loads = np.random.default_rng(0).uniform(1, 2, (12, 8)).round(3)
    loads[:, :3], loads[:, 7] = 0, loads[:, 6]
    lesions = files.write_table(
        "a.csv", id=IDS[:8], **{f"r{index}": x for index, x in enumerate(loads)}
    )
    other = files.write_table("b.csv", id=IDS[:8], b=draw_values(0)[:8])
    for inputs in {"features": lesions}, {"measure": [f"b={other}", f"a={lesions}"]}:
        assert load_cohort(**inputs).people.tolist() == [0, 1, 2, 3, 4, 5, 6, 6]


def test_features_exclude_parts_of_combined_site(files):
    sheet = files.write_table(
        "a.csv", id=IDS, ward=[1, 2] * 15, coil=[1, 2, 3] * 10, a=draw_values(0)
    )
    assert load_cohort(features=sheet, site="ward+coil").space.names == ("a",)
