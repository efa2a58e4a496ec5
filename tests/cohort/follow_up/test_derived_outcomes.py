import numpy as np
import pytest

from neurodr.cohort.follow_up.scan_change import compute_annual_change
from neurodr.errors import InputError

VISITS = """id,visit,DX,y,y0
p01,bl,CN,50,0 p01,m12,MCI,28,28 p01,m24,MCI,27,0 p01,m48,AD,22,0 p01,m60,MCI,,0
p02,bl,AD,20,0 p02,m12,MCI,21,21 p02,m24,MCI,19,0
p03,m12,MCI,26,26
p04,m12,MCI,25,25 p04,m24,MCI,24,0 p04,m36,,20,0"""
ANY_DATE = {"survival": "t,ad", "competing": "DOD!=NA"}
SCANS = "p01_m12 p01_m24 p02_m12 p03_m12 p04_m12"


def list_exclusion_reasons(cohort):
    lines = cohort.inclusion.query("image != ''")
    return [reason.partition(":")[0] for reason in lines["reason"]]


def test_slopes_run_from_the_first_scan_and_never_use_earlier_visits(load):
    cohort = load(SCANS, VISITS, slope="y")
    expected = [np.polyfit([0, 1, 3], [28, 27, 22], 1)[0], -2, -2.5]
    np.testing.assert_allclose(cohort.targets["y_slope"], expected)
    assert cohort.follow_up.outcomes["y_slope"].baseline.tolist() == [28, 21, 25]
    later = "not the scan that its person is followed from"
    assert list_exclusion_reasons(cohort) == ["", later, "", "too little follow-up", ""]
    rows = cohort.inclusion.query("id == 'p01' and image == ''")
    assert rows.query("used")["visit"].tolist() == ["m48"]


def test_later_value_must_follow_scan(load):
    cohort = load("p01_m24 p02_m12 p04_m12", VISITS, later=["y=m24", "DX=M024"])
    assert cohort.targets.to_dict("list") == {"y_m24": [19, 24], "DX_M024": ["MCI", "MCI"]}
    assert list_exclusion_reasons(cohort)[0] == "too little follow-up"


def test_later_class_has_baseline_class_as_covariate(load):
    cohort = load("p01_bl p02_bl", VISITS, later="DX=m24")
    assert cohort.covariates["DX"].tolist() == ["CN", "AD"]


def test_conversion_is_dated_censored_and_excludes_earlier_events(load):
    cohort = load(SCANS, VISITS, conversion="DX=AD", where="DX=MCI")
    outcome = cohort.follow_up.outcomes["DX_to_AD"]
    assert (outcome.values.tolist(), outcome.event.tolist()) == ([3, 1], [1, 0])
    assert list_exclusion_reasons(cohort)[2:4] == [
        "had the event by the time of the scan",
        "too little follow-up",
    ]
    assert load(SCANS, VISITS, conversion="y<=24").targets["y_to_24"].tolist() == [3, 1]


def test_survival_requires_unambiguous_event(load):
    table = "id,months,died,status p01,12,yes,2 p02,30,no,1 p03,0,yes,2 p04,5,,"
    for option in "months,died", "months,status=2":
        [outcome] = load("p01 p02 p03 p04", table, survival=option).follow_up.outcomes.values()
        assert (outcome.values.tolist(), outcome.event.tolist()) == ([12, 30], [1, 0])
    with pytest.raises(InputError, match="--survival months,status=2"):
        load("p01 p02", table, survival="months,status")


@pytest.mark.parametrize("copy", ["y", "y0"])
def test_baseline_score_is_never_ordinary_covariate(load, copy):
    assert load(SCANS, VISITS, slope="y", covariate=copy).covariates.columns.empty
    with pytest.raises(InputError, match="fit DX_to_AD in another run"):
        load(SCANS, VISITS, slope="y", conversion="DX=AD", covariate=copy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"later": "y"}, "not of the form COLUMN=VISIT"),
        ({"later": "y=m99"}, "no such visit. It has bl, m12"),
        ({"slope": "DX"}, "use --conversion"),
        ({"slope": "z"}, "--slope z: there is no such column"),
        ({"conversion": "DX=Dementia"}, "DX holds AD, CN, MCI"),
        ({"slope": "y", "competing": "DX=AD"}, "needs --conversion or --survival"),
        ({"survival": "y"}, "not of the form TIME,EVENT"),
        ({"target": "y", "reference": "DX=HC"}, "No scan meets --reference"),
    ],
)
def test_invalid_options_raise_input_error(load, options, message):
    with pytest.raises(InputError, match=message):
        load(SCANS, VISITS, **options)


def test_two_values_at_one_time_conflict(load):
    with pytest.raises(InputError, match=r"27\.0 in .*row 4 but 5\.0 in .*row 14"):
        load(SCANS, VISITS + " p01,m24,MCI,5,0", slope="y", visit="m12")


def test_scans_become_change_per_year_whatever_their_later_rows_say(load):
    scans = {"p01_m12": 9, "p01_m24": 8, "p01_m48": 3, "p03_m12": 1, "p04_m12": 5, "p04_m60": 7}
    cohort = load(scans, VISITS, scan_change=True, slope="y", where="DX=MCI")
    expected = [np.polyfit([0, 1, 3], [9, 8, 3], 1)[0], 0.5]
    np.testing.assert_allclose(cohort.X, np.outer(expected, np.ones(27)), rtol=1e-4)
    assert cohort.ids.tolist() == ["p01", "p04"]
    np.testing.assert_allclose(cohort.follow_up.rate_variances, [3 / 14, 1 / 8])
    assert list_exclusion_reasons(cohort) == ["", "", "", "too little follow-up", "", ""]


def test_dated_scans_need_no_table_to_change(load):
    scans = {"sub-01_ses-20100101": 0, "sub-01_ses-20140101": 8}
    np.testing.assert_allclose(load(scans, scan_change=True).X, 2)


def test_reference_excludes_subject_who_later_fails_condition(load):
    cohort = load("p01_m12 p01_m48 p02_m12", VISITS, target="y", reference="DX=MCI")
    assert cohort.reference.assign_groups(cohort.people).tolist() == ["", "AD", "reference"]


def test_annual_change_skips_missing_values():
    matrix = np.array([[1, 1, 1], [2, np.nan, np.nan], [3, 5, np.nan]], np.float32)
    actual = compute_annual_change(matrix, [{0: 0, 1: 1, 2: 2}])
    np.testing.assert_allclose(actual, [[1, 2, np.nan]])


@pytest.mark.parametrize("column", ["censored", "CNSR", "os_cens"])
def test_survival_raises_input_error_for_censoring_flag(load, column):
    table = f"id,months,{column} p01,12,0 p02,30,1"
    with pytest.raises(InputError, match=f"--survival months,{column}=0"):
        load("p01 p02", table, survival=f"months,{column}")
    [outcome] = load("p01 p02", table, survival=f"months,{column}=0").follow_up.outcomes.values()
    assert outcome.event.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("header", "values", "options", "expected"),
    [
        ("status", "1 2 0", {"survival": "t,status=1"}, [0, 1, 0]),
        ("status", "1 2 0", {"survival": "t,status=1", "competing": "none"}, [0, 0, 0]),
        ("status", "2 1 1", {"survival": "t,status=2"}, [0, 0, 0]),
        ("CNSR", "0 1 2", {"survival": "t,CNSR=0"}, [0, 0, 0]),
        ("CDR", "1 0.5 0", {"survival": "t,CDR=1"}, [0, 0, 0]),
        ("end", "AD Dead MCI", {"survival": "t,end=AD"}, [0, 1, 0]),
        ("end", "AD Dead moved", {"survival": "t,end=AD", "competing": "end=moved"}, [0, 0, 1]),
        ("ad,Died", "1,1 0,1 0,0", {"survival": "t,ad"}, [0, 1, 0]),
        ("ad,vital_status", "1,alive 0,alive 0,dead", {"survival": "t,ad"}, [0, 0, 1]),
        ("ad,status", "1,1 0,1 0,0", {"survival": "t,ad"}, [0, 0, 0]),
        ("died", "1 0 0", {"survival": "t,died"}, [0, 0, 0]),
        ("ad,died", "1,0 0,1 0,NA", {"survival": "t,ad"}, [0, 1, 0]),
        ("ad,died", "1,2 0,1 0,2", {"survival": "t,ad", "competing": "died=1"}, [0, 1, 0]),
        ("ad,DOD", "1,2019-03-04 0, 0,2020-01-31", ANY_DATE, [0, 0, 1]),
        ("ad,DOD", "1,NA 0,31/01/20 0,NA", ANY_DATE, [0, 1, 0]),
        (
            "ad,death,DOD",
            "1,0,2099-12-31 0,1,2020-01-31 0,0,2099-12-31",
            {"survival": "t,ad"},
            [0, 1, 0],
        ),
        ("ad,DEATH_EVENT", "1,0 0,1 0,0", {"survival": "t,ad"}, [0, 1, 0]),
        ("ad,alive", "1,1 0,1 0,0", {"survival": "t,ad"}, [0, 0, 1]),
        ("ad,NACCDIED,NACCYOD", "1,0,8888 0,1,2015 0,0,8888", {"survival": "t,ad"}, [0, 1, 0]),
        ("died,dod", "1,2019-03-04 0,2024-01-31 0,", {"survival": "t,died"}, [0, 0, 0]),
    ],
)
def test_survival_detects_competing_events(load, header, values, options, expected):
    rows = [f"p0{number},{number},{value}" for number, value in enumerate(values.split(), 1)]
    cohort = load("p01 p02 p03", " ".join([f"id,t,{header}", *rows]), **options)
    [outcome] = cohort.follow_up.outcomes.values()
    assert (outcome.event.tolist(), outcome.competing.tolist()) == ([1, 0, 0], expected)
    assert any("--competing none" in note for note in cohort.notes) == any(expected)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("died", "1 2 2"),
        ("death", "0 1 9"),
        ("vital_status", "0 1 1"),
        ("date_of_death", "9999-12-31 2020-01-31 9999-12-31"),
        ("DTHDT", "1960-01-01 2020-01-31 1960-01-01"),
        ("age_at_death", "0 81 0"),
        ("days_to_death", "NA 812 NA"),
    ],
)
def test_survival_raises_input_error_for_ambiguous_deaths(load, column, values):
    rows = [f"p0{n},{n},{int(n == 1)},{value}" for n, value in enumerate(values.split(), 1)]
    arguments = "p01 p02 p03", " ".join([f"id,t,ad,{column}", *rows])
    with pytest.raises(InputError, match=f"{column} seems to record deaths.*--competing none"):
        load(*arguments, survival="t,ad")
    competing = f"{column}={values.split()[1]}"
    assert (
        load(*arguments, survival="t,ad", competing=competing).follow_up.outcomes["ad"].competing[1]
    )


def test_survival_raises_input_error_for_label_that_mentions_death(load):
    arguments = "p01 p02 p03", "id,t,end p01,1,CV-death p02,2,other-death p03,3,alive"
    with pytest.raises(InputError, match="end seems to record deaths"):
        load(*arguments, survival="t,end=CV-death")
    cohort = load(*arguments, survival="t,end=CV-death", competing="end=other-death")
    assert cohort.follow_up.outcomes["end"].competing.tolist() == [0, 1, 0]


@pytest.mark.parametrize("death", ["Dead,0", ",1"])
def test_conversion_dates_death_at_last_assessment(load, death):
    table = f"""id,visit,DX,NACCDIED p01,bl,MCI,0 p01,m12,MCI,0 p01,m24,{death}
        p02,bl,MCI,0 p02,m12,{death} p03,bl,MCI,0 p03,m12,AD,0 p03,m24,{death}"""
    outcome = load("p01_bl p02_bl p03_bl", table, conversion="DX=AD").follow_up.outcomes["DX_to_AD"]
    assert (outcome.values.tolist(), outcome.competing.tolist()) == ([1, 0, 1], [1, 1, 0])
    assert outcome.estimate_curves()["incidence"].iloc[-1] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("competing", "message"),
    [("DX=Dead", "DX holds AD, CN, MCI"), ("z=1", "no such column"), ("DX", "by one condition")],
)
def test_competing_raises_input_error_for_invalid_condition(load, competing, message):
    with pytest.raises(InputError, match=message):
        load(SCANS, VISITS, conversion="DX=AD", competing=competing)


def test_slope_raises_input_error_for_two_valued_column(load):
    with pytest.raises(InputError, match=r"only two values.*--conversion"):
        load("p01_bl p02_bl", "id,visit,y p01,bl,0 p01,m12,1 p02,bl,0 p02,m12,0", slope="y")
