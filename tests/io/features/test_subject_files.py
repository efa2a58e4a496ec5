"""Per-subject regional files: FreeSurfer's stats files, and wide or long tables."""

import numpy as np
import pandas as pd
import pytest

from neurodr import CohortOptions, InputError, load_cohort, pack_images

SURFACE_STATS = """\
# Table of FreeSurfer cortical parcellation anatomical statistics
# Measure Cortex, MeanThickness, Mean Thickness, 2.5, mm
# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Total Intracranial Volume, {etiv}, mm^3
# ColHeaders StructName NumVert SurfArea GrayVol ThickAvg ThickStd MeanCurv GausCurv FoldInd CurvInd
cuneus      2100  {area}  2800  {cuneus:.3f} 0.4  0.15  0.03  30  2.7
insula      3300  2200  6900  {insula:.3f} 0.8  0.12  0.03  35  4.1
"""
VOLUME_STATS = """\
# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Total Intracranial Volume, {etiv}, mm^3
# ColHeaders  Index SegId NVoxels Volume_mm3 StructName normMean
  1  17  4100  {hippocampus}  Left-Hippocampus  70.2
"""


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_stats(directory, names):
    """Write stats files whose values increase with the position of the subject in `names`."""
    for index, name in enumerate(names):
        values = {"etiv": 1.5e6 + index, "area": 1400 + index, "insula": 3 + index / 10}
        stats = directory / name / "stats"
        write_file(stats / "aseg.stats", VOLUME_STATS.format(hippocampus=4000 + index, **values))
        for hemisphere, cuneus in ("lh", 2), ("rh", 2.5):
            text = SURFACE_STATS.format(cuneus=cuneus + index / 10, **values)
            write_file(stats / f"{hemisphere}.aparc.stats", text)
    return directory


def to_frame(cohort):
    return pd.DataFrame(cohort.X, cohort.ids, cohort.space.names).astype(float).round(3)


def test_subjects_directory_gives_thickness_volumes_and_covariates(tmp_path):
    write_stats(tmp_path, ["bert", "ernie", "elmo", "fsaverage"])
    clinical = pd.DataFrame({"id": ["elmo", "bert", "ernie"], "y": [12, 10, 11]})
    cohort = load_cohort(features=tmp_path, table=clinical, target="y", covariate="eTIV")
    features = to_frame(cohort)
    assert features.loc["elmo"].to_dict() == {
        "lh_cuneus_thickness": 2.2,
        "lh_insula_thickness": 3.2,
        "rh_cuneus_thickness": 2.7,
        "rh_insula_thickness": 3.2,
        "Left-Hippocampus": 4002,
    }
    np.testing.assert_array_equal(features["Left-Hippocampus"] - 4000, cohort.targets["y"] - 10)
    np.testing.assert_array_equal(cohort.covariates["eTIV"] - 1.5e6, cohort.targets["y"] - 10)


def test_stats_measure_is_selected_by_columns_and_glob(tmp_path):
    write_stats(tmp_path, ["s1", "s2"])
    cohort = load_cohort(features=f"{tmp_path}/*/stats/lh.aparc.stats", columns="*cuneus_area")
    assert to_frame(cohort).to_dict() == {"lh_cuneus_area": {"s1": 1400, "s2": 1401}}
    measures = [f"a={tmp_path}/*/stats/aseg.stats", f"b={tmp_path}/*/stats/rh.aparc.stats"]
    np.testing.assert_allclose(load_cohort(measure=measures).X[1], [4001, 2.6, 3.1])


def test_stats_match_model_and_pack(tmp_path):
    subjects = write_stats(tmp_path / "subjects", ["s1", "s2"])
    table = pd.DataFrame(
        {"id": ["a", "b"], "R_cuneus_thickavg": [2.4, 2.6], "Lhippo": [39e2, 41e2]}
    )
    space = load_cohort(features=table).space
    cohort = load_cohort(features=subjects / "s2", space=space)
    assert cohort.ids.tolist() == ["s2"]
    np.testing.assert_allclose(cohort.X, [[2.6, 4001]])
    pack = pack_images((), tmp_path / "a.pack", CohortOptions(features=subjects))
    np.testing.assert_array_equal(load_cohort(pack.path).X, load_cohort(features=subjects).X)


def test_subject_without_one_hemisphere_is_excluded(tmp_path):
    write_stats(tmp_path, ["s1", "s2", "s3"])
    (tmp_path / "s2/stats/rh.aparc.stats").unlink()
    cohort = load_cohort(features=tmp_path)
    assert cohort.ids.tolist() == ["s1", "s3"]
    assert cohort.exclusion_counts == {"incomplete_scan": 1}


def test_truncated_stats_file_raises_input_error(tmp_path):
    path = write_stats(tmp_path, ["s1", "s2"]) / "s2/stats/lh.aparc.stats"
    path.write_text(path.read_text()[:-30])
    with pytest.raises(InputError, match=r"s2/stats/lh.aparc.stats, row 6 .* truncated"):
        load_cohort(features=tmp_path)


@pytest.mark.parametrize("time_point", ["{0}_{1}", "{0}_tp{1}", "scan{2}"])
def test_longitudinal_runs_group_by_base_and_give_change(tmp_path, time_point):
    scans = [(base, visit) for base in ("pa", "pb") for visit in (1, 2)]
    fsids = [time_point.format(*scan, 7 * index) for index, scan in enumerate(scans)]
    names = [f"{fsid}.long.{base}" for fsid, (base, _) in zip(fsids, scans, strict=True)]
    write_stats(tmp_path, [*names, *fsids, "pa", "pb"])
    assert np.bincount(load_cohort(features=tmp_path).people).tolist() == [2, 2]
    by_scan = pd.DataFrame({"id": fsids, "y": [5, 6, 7, 8]})
    assert np.bincount(load_cohort(features=tmp_path, table=by_scan).people).tolist() == [2, 2]
    qdec = {"fsid": fsids, "fsid-base": [base for base, _ in scans], "years": [0, 0.5, 0, 2]}
    cohort = load_cohort(features=tmp_path, table=pd.DataFrame(qdec), scan_change=True)
    assert to_frame(cohort)["Left-Hippocampus"].to_dict() == {"pa": 2, "pb": 0.5}


BIDS = "sub-{0}/ses-M000/sub-{0}_ses-M000_run-{0}_seg-DK_thickness.tsv"
LAYOUTS = {
    "XCP-D": (BIDS, "lh_insula\trh_insula\n{0}\t{1}\n"),
    "node column": (BIDS, "Node\tvalue\nlh_insula\t{0}\nrh_insula\t{1}\n"),
    "Clinica FreeSurfer": (BIDS, "label_name\tlabel_value\nlh_insula\t{0}\nrh_insula\t{1}\n"),
    "Clinica wide": (BIDS, "lh.aparc.thickness\tlh_insula\trh_insula\n/tmp/fs\t{0}\t{1}\n"),
    "Clinica statistics": (
        BIDS,
        "index\tlabel_name\tmean_scalar\n0.0\tBackground\t{0}\n1.0\tlh_insula\t{0}\n"
        "2.0\trh_insula\t{1}\n",
    ),
    "hemisphere column": ("p{0}.csv", "hemi,roi,mm\nlh,insula,{0}\nrh,insula,{1}\n"),
    "label ID": ("p{0}_rois.csv", "ID,name,mm\n1,lh_insula,{0}\n2,rh_insula,{1}\n"),
    "subject column": ("p{0}.csv", "subject,roi,mm\np{2},lh_insula,{0}\np{2},rh_insula,{1}\n"),
    "no header": ("p{0}/mri/volumes.txt", "lh_insula {0}\nrh_insula {1}\n"),
    "subject directory": ("p{0}/rois.csv", "lh_insula,rh_insula\n{0},{1}\n"),
}


@pytest.mark.parametrize(("name", "text"), LAYOUTS.values(), ids=LAYOUTS)
def test_per_subject_tables_equal_cohort_table(tmp_path, name, text):
    for number in 1, 2, 3:
        values = 2 + number / 10, 3 + number / 10
        write_file(tmp_path / name.format(number), text.format(*values, number))
    prefix = "sub-" if name == BIDS else "p"
    clinical = pd.DataFrame({"id": [f"{prefix}{n}" for n in (3, 1, 2)], "y": [13, 11, 12]})
    cohort = load_cohort(features=f"{tmp_path}/**/*.*", table=clinical, target="y")
    assert cohort.space.names == ("lh_insula", "rh_insula")
    np.testing.assert_allclose(cohort.X, [[2.1, 3.1], [2.2, 3.2], [2.3, 3.3]], rtol=1e-6)
    assert cohort.targets["y"].tolist() == [11, 12, 13]


@pytest.mark.parametrize("name", ["sub-{0}_hemi-{2}_morph.tsv", "p{0}/{1}.tsv", "{1}.p{0}.tsv"])
def test_hemisphere_in_file_name_prefixes_regions(tmp_path, name):
    for number in 1, 2:
        for hemisphere, offset in ("lh", 2), ("rh", 3):
            path = tmp_path / name.format(number, hemisphere, hemisphere[0].upper())
            write_file(path, f"insula\tcuneus\n{offset}.{number}\t{offset}.{number + 4}\n")
    features = to_frame(load_cohort(features=tmp_path))
    assert features[["lh_insula", "rh_cuneus"]].to_numpy().tolist() == [[2.1, 3.5], [2.2, 3.6]]


@pytest.mark.parametrize(
    "names",
    [
        ("sub-1_desc-thickness_morph", "sub-1_desc-curv_morph"),
        ("sub-1_desc-thickness_morph", "sub-2_desc-curv_morph"),
        ("sub-1_run-1_morph", "sub-1_run-2_morph"),
    ],
)
def test_mixed_measures_or_runs_raise_input_error(tmp_path, names):
    for name in names:
        write_file(tmp_path / f"{name}.tsv", "lh_insula\trh_insula\n2.5\t2.6\n")
    with pytest.raises(InputError, match="different measures or runs"):
        load_cohort(features=tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "lh_insula\trh_insula\n2.5\t2.6\n2.4\t2.7\n2.3\t2.8\n",
        "Node\tlh_insula\trh_insula\nlh_insula\t1\t0.4\nrh_insula\t0.4\t1\n",
    ],
    ids=["time series", "connectivity matrix"],
)
def test_per_subject_matrix_raises_input_error(tmp_path, text):
    for number in 1, 2:
        write_file(tmp_path / f"sub-{number}_bold.tsv", text)
    with pytest.raises(InputError, match="one value for each region"):
        load_cohort(features=tmp_path)


def test_per_subject_names_ignore_case_and_text_cell_raises_input_error(tmp_path):
    write_file(tmp_path / "sub-1.csv", "lh_insula,rh_insula\n2.1,3.1\n")
    write_file(tmp_path / "sub-2.csv", "RH_Insula,LH_Insula\n3.2,2.2\n")
    np.testing.assert_allclose(load_cohort(features=tmp_path).X, [[2.1, 3.1], [2.2, 3.2]])
    write_file(tmp_path / "sub-3.csv", "lh_insula,rh_insula\n2.3,#DIV/0!\n")
    with pytest.raises(InputError, match=r"sub-3.csv, row 2: rh_insula is '#DIV/0!'"):
        load_cohort(features=tmp_path)


def test_cohort_table_with_column_of_locations_is_not_long(tmp_path):
    rows = "a,frontal,2.1,3.1\nb,temporal,2.2,3.2\n"
    write_file(tmp_path / "t.csv", f"code,region,lh_insula,rh_insula\n{rows}")
    assert load_cohort(features=tmp_path / "t.csv").ids.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "text", "expected_error"),
    [
        ("scores.csv", "id,recall\na,1\nb,2\n", "not a per-subject table"),
        ("sub-1.csv", "a,b\nx,y\n", "no column of regional numbers"),
        ("s1/stats/aseg.stats", "# ColHeaders StructName Volume_mm3\n", "lists no regions"),
        ("notes.md", "", "neither FreeSurfer's"),
    ],
)
def test_directory_without_regional_values_raises_input_error(tmp_path, name, text, expected_error):
    write_file(tmp_path / name, text)
    with pytest.raises(InputError, match=expected_error):
        load_cohort(features=tmp_path)


def write_subject_tables(directory, name, text):
    """Write the template `text` for three subjects, with `x` from 1 to 3."""
    for x in 1, 2, 3:
        write_file(directory / name.format(x=x), text.format(x=x))
    return directory


def test_score_column_of_long_table_is_not_feature(tmp_path):
    text = "region,mean,recall\ninsula,3.{x},{x}\ncuneus,2.{x},{x}\n"
    cohort = load_cohort(features=write_subject_tables(tmp_path, "s{x}.csv", text))
    assert to_frame(cohort).loc["s2"].to_dict() == {"insula_mean": 3.2, "cuneus_mean": 2.2}
    assert any("insula_recall" in note.partition("Not used")[2] for note in cohort.notes)


def test_repeated_region_raises_input_error_in_selected_measure(tmp_path):
    text = "region,FA,MD\ninsula,0.{x},1.{x}\ncuneus,0.2{x},1.{x}\ninsula,0.3,1.3\n"
    with pytest.raises(InputError, match="lists insula_FA twice"):
        load_cohort(features=write_subject_tables(tmp_path, "s{x}.csv", text), columns="*_FA")


def test_score_in_wide_subject_table_raises_input_error(tmp_path):
    text = "lh_insula,rh_insula,recall\n3.{x},2.{x},{x}.5\n"
    with pytest.raises(InputError, match="other numbers: recall"):
        load_cohort(features=write_subject_tables(tmp_path, "s{x}.csv", text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s{x}.csv", "name,value\nVis,3.{x}\nLimbic,2.{x}\n"),
        ("sub-{x}_mean.csv", "index,label,value\n1,Vis,3.{x}\n2,Limbic,2.{x}\n"),
    ],
)
def test_long_table_with_unrecognised_regions_is_read(tmp_path, name, text):
    cohort = load_cohort(features=write_subject_tables(tmp_path, name, text))
    assert to_frame(cohort).iloc[1].to_dict() == {"Vis": 3.2, "Limbic": 2.2}
