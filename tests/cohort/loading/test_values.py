import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurodr.io.tables.missing_codes import find_outlier_values, find_suspected_codes
from neurodr.io.tables.values import parse_number


@pytest.mark.parametrize(
    ("name", "real", "codes"),
    [
        ("MMSCORE", [0, 30], [-1, -4]),
        ("MMSE", [18, 29], ["-1.0", -4]),
        ("BNTTOTAL", [9, 30], [-1, -4]),
        ("TRAASCOR", [88, 95], [-1, -4]),
        ("TRABSCOR", [98, 300], [-1, 996]),
        ("NACCMMSE", [8, 30], [-4, 88, 95, 96, 97, 98]),
        ("BOSTON", [9, 27], [-4, 95, 96, 97, 98]),
        ("TRAILA", [88, 95], [-4, 995, 996, 997, 998]),
        ("ANIMALS", [1, 52], [95, 96, 97, 98]),
        ("TRABSCOR", [40, 300], [0]),
        ("MMSE", [20, 30], [-999, 77]),
        ("trailb", [88, 98], [-4, 995, 996, 997, 998]),
    ],
)
def test_instrument_codes_are_missing_and_counted(study, name, real, codes):
    study.write_column(name, *real, *codes)
    assert study.load_targets(target=name) == [*real, *[None] * len(codes)]
    notes = " ".join(study.load(target=name).notes)
    assert all(f"{code} in 1 row" in notes for code in codes)


@pytest.mark.parametrize("name", ["memory_z", "MMSE"])
def test_minus_one_is_valid_z_score(study, name):
    assert study.write_column(name, -1, 0.3, -0.7, 1.2).load_targets(target=name) == [
        -1,
        0.3,
        -0.7,
        1.2,
    ]


@pytest.mark.parametrize(
    ("values", "suspects"),
    [
        ([12, 25, 30, -1], [-1]),
        ([12, 25, 30, -1, -4], [-4, -1]),
        ([0, 12, 30, 88, 97], [88, 97]),
        ([20, 88, 95, 300, 996], [996]),
        ([-1.3, 0.2, 2, -999], [-999]),
        ([0, 1, 9], [9]),
        ([0, 1, -4], [-4]),
        ([0.5, 2.5, 999.9], [999.9]),
        ([25, 28, 30, -1, -2], [-2, -1]),
        ([1, -1, -4], [-4, -1]),
        ([28, -4], [-4]),
        ([1, 999], [999]),
        ([8, *range(20, 66, 3), 74, 95, 96, 97, 98], [95, 96, 97, 98]),
        ([0, 12, 30, -5, -6, -7777, 9998, 555], [-5, -6, -7777, 555, 9998]),
        ([*range(31), -1, -2, -3], [-1, -2, -3]),
        ([1, 5, 9, 16, 25, 37, 50, 63, 75, 84, 91, 95, 98, 99] * 9, []),
        ([61, 70, 88, 95, 99], []),
        ([-1, 1], []),
        ([-3, -2, -1, 0, 1, 2], []),
        ([-4, -2.5, -1, 1], []),
        ([-9, -8, -5, -1, 0, 3], []),
        ([*range(11)], []),
        ([6, 8, 9, 12], []),
        ([95, 96, 97, 98, 99, 100], []),
    ],
)
def test_find_suspected_codes_returns_separated_codes(values, suspects):
    assert find_suspected_codes(np.array(values, float)) == set(suspects)


def test_suspected_code_raises_input_error(study):
    study.write_column("y", 12, 25, 30, -1, 999)
    message = study.get_error_message(target="y")
    assert "rows 5, 6" in message and "--missing y=-1,999" in message
    assert "holds 999" in study.get_error_message(target="y", missing="y=-1")
    assert study.load_targets(missing="y=-1,999") == [12, 25, 30, None, None]
    assert study.load_targets(missing=["Y=-1.0", "y=none"]) == [12, 25, 30, None, 999]


def test_missing_codes_apply_to_their_column(study):
    study.write_scans("a", "b", "c").write_table("id,y,age", "a,88,88", "b,20,70", "c,21,75")
    cohort = study.load(target=["y", "age"], missing="y=88")
    np.testing.assert_array_equal(cohort.targets, [[np.nan, 88], [20, 70], [21, 75]])
    assert "write a column and a code" in study.get_error_message(missing="88")


def test_score_outside_instrument_range_raises_input_error(study):
    study.write_column("MMSE", 20, 260, 30, -1)
    assert "row 3: MMSE holds 260, but should run from 0 to 30" in study.get_error_message(
        target="MMSE"
    )
    assert study.load_targets(target="MMSE", missing="MMSE=260") == [20, None, 30, None]
    assert study.load_targets(target="MMSE", where="MMSE<=30") == [20, None, 30, None]


@pytest.mark.parametrize(
    ("tail", "outlier"),
    [([30.3, 34.1], None), ([31, 32, 35], None), ([35], 35), ([30.3, 260], 260)],
)
def test_instrument_range_allows_smooth_tail(study, tail, outlier):
    study.write_column("MMSE", 20, 24, 27, 29, 30, *tail)
    if outlier:
        assert f"holds {outlier}, but" in study.get_error_message(target="MMSE")
    else:
        assert study.load_targets(target="MMSE")[5:] == tail


@pytest.mark.parametrize("role", ["target", "covariate"])
@pytest.mark.parametrize("typo", ["720", "7.2", "0", "-72", "1e+15"])
def test_outlier_value_raises_input_error(study, role, typo):
    study.write_column("age", *range(60, 86, 2), typo)
    assert "row 15: age holds" in study.get_error_message(**{role: "age"})
    assert len(study.load(missing="age=none", **{role: "age"}).ids) == 14


CLEAN = {
    "ages": lambda rng, n: rng.normal(74, 8, n).round(),
    "volumes": lambda rng, n: rng.lognormal(2, 1.5, n),
    "times": lambda rng, n: rng.lognormal(4, 0.4, n).round(),
    "ceiling": lambda rng, n: np.maximum(30 - rng.exponential(3, n).round(), 0),
    "counts": lambda rng, n: rng.poisson(0.7, n).astype(float),
    "changes": lambda rng, n: rng.normal(-1, 3, n).round(),
    "zeros": lambda rng, n: rng.exponential(20, n).round() * (rng.random(n) < 0.4),
}


@pytest.mark.parametrize("draw", CLEAN.values(), ids=CLEAN)
def test_clean_columns_rarely_have_suspected_values(draw):
    rng = np.random.default_rng(0)
    columns = [draw(rng, n) for n in (40, 100, 400) for _ in range(30)]
    assert sum(bool(find_suspected_codes(x) | find_outlier_values(x)) for x in columns) <= 1


def test_numeric_diagnosis_is_categorical(study):
    study.write_column("DIAGNOSIS", 1, 2, 3, "2.0")
    assert study.load_targets(target="DIAGNOSIS") == ["1", "2", "3", "2"]
    assert study.load_targets(target="DIAGNOSIS", numeric="diagnosis") == [1, 2, 3, 2]
    assert study.load_targets(target="DIAGNOSIS", space=study.load().space) == [1, 2, 3, 2]


def test_small_integer_target_gets_note(study):
    assert "--categorical y" in " ".join(study.write_column("y", 1, 2, 3).load(target="y").notes)


def test_censored_values_are_read_at_bound_and_counted(study):
    study.write_column("y", 900, ">1700", "<200", ">1700", "890+", "≥ 950")
    assert study.load_targets() == [900, 1700, 200, 1700, 890, 950]
    assert ">1700 in 2 rows" in " ".join(study.load(target="y").notes)


def test_censored_values_can_be_marked_missing(study):
    assert study.write_column("y", 70, 89, "89+").load_targets(missing="y=89+") == [70, 89, None]


def test_text_among_numbers_raises_input_error(study):
    study.write_column("y", 1, 2, 3, "refused", "#DIV/0!")
    assert "rows 5, 6: y holds numbers, but also 'refused'" in study.get_error_message(target="y")
    assert study.load_targets(missing="y=Refused,#DIV/0!") == [1, 2, 3, None, None]


@pytest.mark.parametrize("form", ["{} mm", "{}%", "€{}", "1,{}00.5"])
def test_numbers_with_units_raise_input_error(study, form):
    study.write_column("y", *(form.format(number % 8) for number in range(30)))
    assert "plain numbers" in study.get_error_message(target="y")


def test_infinity_raises_input_error(study):
    assert "'inf', '1e999'" in study.write_column("y", 1, 2, 3, "inf", "1e999").get_error_message(
        target="y"
    )


def test_ambiguous_thousands_comma_raises_input_error(study):
    assert "may be 1.344 or 1344" in study.write_column("y", "1,344", 987).get_error_message(
        target="y"
    )


def test_spaces_and_apostrophes_separate_thousands(study):
    study.write_column("y", "1\u00a0344,25", "12 000", "1'500", "７４")
    assert study.load_targets() == [1344.25, 12000, 1500, 74]


def test_point_among_decimal_commas_raises_input_error(study):
    study.write_scans("a", "b").write_table("id;y;z", "a;1.344;0,5", "b;987;0,25")
    assert "may be 1.344 or 1344" in study.get_error_message(target="y")


def test_classes_ignore_case_and_na(study):
    study.write_column("y", "AD", "CN", "ad.", "AD", "NA", "n/a")
    assert study.load_targets() == ["AD", "CN", "AD", "AD", None, None]
    assert study.load_targets(missing="y=none")[4] == "NA"


def test_codes_among_classes_are_missing(study):
    study.write_column("y", "Male", "Female", "-4", "-1", "?")
    assert study.load_targets() == ["Male", "Female", None, None, None]
    assert "-4 in 1 row" in " ".join(study.load(target="y").notes)


def test_site_named_na_is_kept(study):
    study.write_column("site", "NA", "EU", "01", "")
    assert study.load(site="site").sites.tolist() == ["NA", "EU", "01"]


def test_site_named_na_is_kept_as_covariate(study):
    study.write_column("site", "NA", "EU")
    assert study.load(covariate="site").covariates["site"].tolist() == ["NA", "EU"]


def test_site_number_spellings_are_merged(study):
    assert study.write_column("site", "1.0", "1", "2").load(site="site").sites.tolist() == [
        "1",
        "1",
        "2",
    ]


def test_categorical_numbers_become_text(study):
    study.write_column("y", "1.0", 1, 0.5, "3+", "")
    assert study.load_targets(categorical="y") == ["1", "1", "0.5", "3+", None]


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_parse_number_accepts_either_decimal_mark(number):
    assert parse_number(repr(number)) == parse_number(repr(number).replace(".", ",")) == number


def test_scan_columns_work_as_target_covariate_and_condition(study):
    study.write_column("y", 10, 20, 30, 40)
    cohort = study.load(target="y", covariate="Scan_Volume", where="scan_volume>27.36")
    assert cohort.targets["y"].tolist() == [20, 30, 40]
    np.testing.assert_allclose(cohort.covariates["scan_volume"], 27 * np.arange(1014, 1017) / 1000)
    cohort = study.load(target="scan_mean", table=())
    np.testing.assert_allclose(cohort.targets["scan_mean"], cohort.X.mean(axis=1))
