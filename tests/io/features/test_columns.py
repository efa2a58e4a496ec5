"""Classification of the columns of a regional table."""

import numpy as np
import pandas as pd
import pytest

from neurodr import InputError, load_cohort
from neurodr.messages import is_info

ROW_COUNT = 24
THICKNESS = ["lh_insula_thickness", "rh_insula_thickness", "lh_cuneus_thickness"]
# For each pipeline: its regional columns, and its other numeric columns.
PIPELINES = {
    "FreeSurfer": (
        [*THICKNESS, "Left-vessel", "3rd-Ventricle", "CC_Posterior", "CSF", "Brain-Stem"],
        ["lh_MeanThickness_thickness", "lh_WhiteSurfArea_area", "SubCortGrayVol", "lhSurfaceHoles"],
    ),
    "ENIGMA": (
        ["L_insula_thickavg", "R_insula_surfavg", "Lhippo", "RLatVent"],
        ["LThickness", "RSurfArea", "ICV", "Age", "Dx", "L_hippo_QC"],
    ),
    "HCP": (
        ["FS_L_Hippo_Vol", "FS_R_Cuneus_Thck", "FS_BrainStem_Vol", "FS_3rdVent_Vol"],
        ["Age_in_Yrs", "FS_InterCranial_Vol", "FS_Total_GM_Vol", "FS_LCort_GM_Vol"],
    ),
    "ABCD": (
        ["smri_thick_cdk_banksstslh", "smri_vol_scs_hpusrh", "smri_vol_scs_ccps"],
        ["interview_age", "smri_thick_cdk_meanlh", "smri_area_cdk_total", "smri_vol_scs_wholeb"],
    ),
    "UK Biobank": (
        ["Mean thickness of insula (left hemisphere)", "Volume of Brain-Stem (whole brain)"],
        [
            "Mean thickness of GlobalMeanMean thickness (left hemisphere)",
            "Area of TotalSurface (right hemisphere)",
            "Volume of EstimatedTotalIntraCranial (whole brain)",
            "Age when attended assessment centre",
        ],
    ),
    "CAT12": (["lSupFroGy", "rSupFroGy", "lHip"], ["TIV", "GM", "WM", "IQR"]),
    "ANTs": (["left.entorhinal", "right.insula"], ["AGE", "SEX", "VOLUME"]),
    "AAL": (["Precentral_L", "Cerebelum_3_R", "Vermis_1_2"], ["Background", "recon_status"]),
    "ENIGMA-DTI": (["ACR", "ACR-L", "ACR-R", "BCC", "FX", "GCC"], ["AverageFA"]),
    "subfields": (["Hippocampal_tail", "subiculum", "CA1", "GC-ML-DG"], ["eTIV_x"]),
    "unrecognised": (["Vis", "SomMot", "Limbic"], ["Sum", "scanage", "meanFD", "QCscore"]),
    "Schaefer": (["7Networks_LH_Vis_1", "7Networks_RH_Vis_1"], ["mean_motion"]),
    "tract profile": (["cca_01", "cca_02", "cca_03"], ["age"]),
}  # fmt: skip


def build_table(names, **columns):
    values = np.random.default_rng(0).normal(250, 20, (ROW_COUNT, len(names)))
    ids = [f"s{row:02d}" for row in range(ROW_COUNT)]
    return pd.DataFrame(values, columns=names).assign(id=ids, **columns)


@pytest.mark.parametrize(("regional", "others"), PIPELINES.values(), ids=PIPELINES)
def test_features_are_regional_columns_and_note_lists_others(regional, others):
    cohort = load_cohort(features=build_table([*others, *regional]))
    assert cohort.space.names == tuple(regional)
    [note] = [note for note in cohort.notes if note.startswith("Selected")]
    assert not is_info(note)
    assert all(name in note.partition("Not used")[2] for name in others)


@pytest.mark.parametrize(
    ("regional", "other", "values"),
    [
        (THICKNESS, "recall", np.linspace(10, 20, ROW_COUNT)),
        (THICKNESS, "grip_left", np.linspace(10, 20, ROW_COUNT)),
        (["Lhippo", "Rhippo"], "grip_left", np.linspace(10, 20, ROW_COUNT)),
        (THICKNESS, "CSF_tau", np.linspace(10, 20, ROW_COUNT)),
        (["roi1", "roi2", "roi3"], "recall", np.linspace(10, 20, ROW_COUNT)),
        (["Angular_L", "Angular_R", "Frontal_Sup_L"], "grip_left", np.linspace(10, 20, ROW_COUNT)),
        (THICKNESS, "temporal_orientation", np.arange(ROW_COUNT) % 6),
        (["Vis", "SomMot", "Limbic"], "recall", np.arange(ROW_COUNT)),
        (["alpha", "beta"], "usable", [0, 1] * 12),
    ],
)
def test_mixed_table_raises_input_error_until_columns_is_given(regional, other, values):
    table = build_table(regional, **{other: values})
    with pytest.raises(InputError, match=f"other numbers: {other}.*--columns '!{other}'"):
        load_cohort(features=table)
    assert load_cohort(features=table, columns=f"!{other}").space.names == tuple(regional)
    assert load_cohort(features=table, columns="*").space.names == (*regional, other)


@pytest.mark.parametrize(
    "columns",
    [
        {"5th-Ventricle": [0, 0, 0, 2] * 6},
        {"CSF": np.arange(ROW_COUNT) + 900, "Left-Putamen": np.arange(ROW_COUNT) + 5000},
    ],
)
def test_integer_volumes_beside_thickness_are_features(columns):
    cohort = load_cohort(features=build_table(THICKNESS, **columns))
    assert cohort.space.names == (*THICKNESS, *columns)


def test_note_lists_every_feature_when_names_are_unrecognised():
    names = ["Vis", "SomMot", "Limbic", "Cont", "Default", "Alter"]
    [note] = [x for x in load_cohort(features=build_table(names)).notes if "Selected" in x]
    assert all(name in note for name in names)


def test_outcome_beside_recognised_regions_needs_no_columns():
    table = build_table([*THICKNESS, "recall"])
    assert load_cohort(features=table, target="recall").space.names == tuple(THICKNESS)
    with pytest.raises(InputError, match="holds the outcome recall too"):
        load_cohort(features=build_table(["alpha", "beta", "recall"]), target="recall")


def test_where_column_is_not_feature():
    cohort = load_cohort(features=build_table(THICKNESS, usable=[0, 1] * 12), where="usable=1")
    assert (cohort.space.names, len(cohort.ids)) == (tuple(THICKNESS), 12)


@pytest.mark.parametrize("pattern", ["!absent", "*_area"])
def test_columns_pattern_without_effect_raises_input_error(pattern):
    with pytest.raises(InputError, match="matches no feature"):
        load_cohort(features=build_table(THICKNESS), columns=["lh_*", pattern])


def test_model_finds_columns_named_by_another_pipeline():
    space = load_cohort(features=build_table(["left.entorhinal", "right.entorhinal"])).space
    table = build_table(["rh_entorhinal_thickness", "lh_entorhinal_thickness"])
    expected = table[["lh_entorhinal_thickness", "rh_entorhinal_thickness"]].to_numpy("f4")
    np.testing.assert_array_equal(load_cohort(features=table, space=space).X, expected)
    table = table.assign(lh_entorhinal_area=400.0, rh_entorhinal_area=410.0)
    with pytest.raises(InputError, match="could be lh_entorhinal_thickness or lh_entorhinal_area"):
        load_cohort(features=table, space=space)
    cohort = load_cohort(features=table, space=space, columns="*_thickness")
    np.testing.assert_array_equal(cohort.X, expected)


def test_bilateral_merges_pairs_or_raises_input_error():
    table = build_table(["Lhippo", "Lthal", "Rhippo", "Rthal"])
    assert load_cohort(features=table, bilateral=True).atlas.labels.tolist() == [1, 2, 1, 2]
    with pytest.raises(InputError, match="--bilateral finds no left and right pair"):
        load_cohort(features=table, columns="L*", bilateral=True)
