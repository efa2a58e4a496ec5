"""Hemisphere, region and measure in the names that pipelines write."""

import pandas as pd
import pytest

from neurodr.spaces.region_names import (
    is_known_region,
    match_region_names,
    parse_region_name,
    split_file_hemisphere,
    split_hemisphere,
)

NAMES = {
    ("L", "entorhinal", "thickness"): [
        "lh_entorhinal_thickness",
        "L_entorhinal_thickavg",
        "thickness.left.entorhinal",
        "FS_L_Entorhinal_Thck",
        "Thickness_lentorhinal",
        "smri_thick_cdk_ehinallh",
        "smri_thick_cort.desikan_entorhinal.lh",
        "mr_y_smri__thk__dsk__er__lh_mean",
        "Mean thickness of entorhinal (left hemisphere) | Instance 2",
        "mean_thickness_of_entorhinal_left_hemisphere_f27177_2_0",
    ],
    ("R", "caudalanteriorcingulate", ""): [
        "right.caudal.anterior.cingulate",
        "ctx-rh-caudalanteriorcingulate",
        "rcaudalanteriorcingulate",
    ],
    ("R", "hippocampus", ""): ["Right-Hippocampus", "Rhippo", "rHip", "hippocampus_r", "RHIPPO"],
    ("L", "amygdala", ""): ["leftamygdala", "AmygdalaL", "lhamygdala"],
    ("L", "lateralventricle", ""): ["Left-Lateral-Ventricle", "LLatVent"],
    ("L", "lateraloccipital", "area"): ["lh_lateraloccipital_area", "L_lateraloccipital_surfavg"],
    ("L", "accumbens", ""): ["Left-Accumbens-area", "Laccumb"],
    ("R", "accumbens", "volume"): [
        "Volume of Accumbens-area (right hemisphere)",
        "smri_vol_scs_aar",
    ],
    ("L", "thalamus", "volume"): ["smri_vol_scs_tplh", "Volume of thalamus (left)"],
    ("L", "thalamus", "gray_matter_volume"): ["Volume of grey matter in Thalamus (left)"],
    ("L", "gsparacentral", ""): ["lh_G&S_paracentral", "lG_and_S_paracentral"],
    ("R", "v1", ""): ["R_V1_ROI", "rR_V1_ROI", "rh_R_V1_ROI"],
    ("", "brainstem", "volume"): ["smri_vol_scs_bstem", "Volume of Brain-Stem"],
}


@pytest.mark.parametrize(("expected", "names"), NAMES.items())
def test_parse_region_name_agrees_across_pipelines(expected, names):
    assert {name: parse_region_name(name) for name in names} == dict.fromkeys(names, expected)


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("L", ["Left-Putamen", "Insula_L", "insula_l", "7Networks_LH_Vis_1", "lhCortexVol"]),
        ("R", ["RightThalamus", "Amygdala (R)", "rh.cuneus", "artery right", "rSupFroGy"]),
        ("", ["Vermis_3", "L4", "Rhinal sulcus", "Cleft", "left and right pons", "rCBF_pons"]),
        ("", ["lingual", "lateraloccipital", "rostralmiddlefrontal", "Lingual", "roi1"]),
    ],
)
def test_split_hemisphere_finds_marker(expected, names):
    assert [split_hemisphere(name)[0] for name in names] == [expected] * len(names)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("Lhippo", "Rhippo"),
        ("Precentral_l", "Precentral_r"),
        ("lh_L_V1_ROI_thickness", "rh_R_V1_ROI_thickness"),
        ("smri_vol_scs_aal", "smri_vol_scs_aar"),
        ("smri_thick_cdk_linguallh", "smri_thick_cdk_lingualrh"),
        ("atlas.FP l (Frontal Pole Left)", "atlas.FP r (Frontal Pole Right)"),
    ],
)
def test_split_hemisphere_gives_homologues_one_template(left, right):
    template = split_hemisphere(left)[1]
    assert [split_hemisphere(left), split_hemisphere(right)] == [("L", template), ("R", template)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lh.R_01.mgh", "L"),
        ("sub-LH01_hemi-R.gii", "R"),
        ("a.32k_fs_LR.gii", ""),
        ("rSub01.gii", ""),
    ],
)
def test_split_file_hemisphere_ignores_letters_in_ids(name, expected):
    assert split_file_hemisphere(name)[0] == expected


def test_match_region_names_accepts_unstated_measure():
    columns = ["rh_entorhinal_thickness", "lh_entorhinal_thickness"]
    assert match_region_names(["left.entorhinal", "left.insula"], columns) == [1, -1]


@pytest.mark.parametrize(
    ("names", "candidates", "expected"),
    [
        (["left.insula"], ["lh_insula_thickness", "lh_insula_area"], [-1]),
        (["lh_insula_thickness", "lh_insula_area"], ["left.insula"], [-1, -1]),
        (["lh_insula_thickness"], ["lh_insula_area"], [-1]),
        (["L_insula_thickavg"], ["lh_insula_area", "lh_insula_thickness"], [1]),
        (["roi_1_1"], ["roi_11"], [-1]),
        (["Lhippo", "Left-Hippocampus"], ["lhippo"], [0, -1]),
    ],
)
def test_match_region_names_rejects_ambiguous_matches(names, candidates, expected):
    assert match_region_names(names, candidates) == expected


def test_parse_region_name_keeps_real_columns_distinct(reference_data):
    paths = [*reference_data.glob("ixi_tables/*.tsv"), *reference_data.glob("aomic_tables/data*")]
    for path in paths:
        names = pd.read_csv(path, sep="\t", index_col=0, nrows=0).columns
        assert len(set(map(parse_region_name, names))) == len(names), path.name
        if "IXI_aparc" in path.name:
            assert sum(map(is_known_region, names)) == 34
