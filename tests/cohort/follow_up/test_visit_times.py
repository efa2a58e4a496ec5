import pytest

from neurodr.errors import InputError


@pytest.mark.parametrize(
    ("column", "times", "option"),
    [
        ("EXAMDATE", "2010-01-01 2012-01-01 2014-01-01", None),
        ("visit_date", "13/01/2010 13/01/2012 13/01/2014", None),
        ("date", "1/13/10 1/13/12 1/13/14", None),
        ("date", "01-Feb-2010 01-Feb-2012 01-Feb-2014", None),
        ("seen", "20100101 20120101 20140101", "seen"),
        ("date", "01.01.2010 01.01.2012 01.01.2014", None),
        ("date", "01/07/2010 01/07/2012 01/07/2014", "date=day-first"),
        ("VISITYR,VISITMO,VISITDAY", "2010,1,5 2012,1,5 2014,1,5", None),
        ("days", "0 730.5 1461", None),
        ("Years_bl", "0 2 4", None),
        ("t", "12 36 60", "t=months"),
        ("age", "70 72 74", "age"),
    ],
)
def test_time_formats_give_same_slope(load, column, times, option):
    rows = (f"p01,{at + 1},{time},{20 - 6 * at}" for at, time in enumerate(times.split()))
    cohort = load("p01_v1", f"id,visit,{column},y {' '.join(rows)}", slope="y", time=option)
    assert cohort.targets["y_slope"].item() == pytest.approx(-3, abs=0.005)


@pytest.mark.parametrize("codes", ["bl m06 m24", "ses-M000 ses-M006 ses-M024", "sc 6m y2"])
def test_visit_codes_give_times(load, codes):
    rows = map("p01,{},{}".format, codes.split(), [20, 19, 16], strict=True)
    cohort = load("p01_bl", f"id,visit,y {' '.join(rows)}", slope="y")
    assert cohort.targets["y_slope"].item() == pytest.approx(-2)


@pytest.mark.parametrize(
    ("column", "times", "option", "expected_error"),
    [
        ("date", "01/02/2010 03/04/2011", None, "--time date=day-first or --time date=month-first"),
        ("date", "2010-01-01 soon", None, "row 3: date is 'soon'"),
        ("t", "0 12", "t", "--time t=months"),
        ("t", "0 12", "t=moons", "one of days, weeks"),
        ("t", "0 12", None, "needs the time of each visit"),
    ],
)
def test_ambiguous_or_missing_time_raises_input_error(load, column, times, option, expected_error):
    first, second = times.split()
    table = f"id,visit,{column},y p01,1,{first},20 p01,2,{second},18"
    with pytest.raises(InputError, match=expected_error):
        load("p01_v1", table, slope="y", time=option)
    assert len(load("p01_v1", table, target="y").rows) == 1


def test_table_without_times_uses_other_table(load):
    dates = "id,visit,date p01,a,2010-01-01 p01,b,2014-01-01"
    cohort = load("p01_a", "id,visit,y p01,a,20 p01,b,12", dates, slope="y")
    assert cohort.targets.iloc[0, 0] == -2


@pytest.mark.parametrize("labelled", [True, False])
def test_dated_scans_match_nearest_visit_in_window(load, labelled):
    table = "id,visit,date,y p01,bl,2010-01-01,1 p01,m06,2010-07-01,2 p02,bl,2010-01-01,3"
    table = table if labelled else table.replace("visit", "note")
    scans = "p01_2010-01-20 p01_2010-05-20 p01_2010-06-25 p02_2010-06-01"
    cohort = load(scans, table, target="y")
    assert cohort.targets["y"].tolist() == [1, 2]
    assert cohort.inclusion["reason"][:4].tolist() == [
        *("", "another scan is nearer to its visit"),
        *("", "no visit within 90 days of the scan"),
    ]
    assert load(scans, table, target="y", window=180).targets["y"].tolist() == [1, 2, 3]


def test_each_dated_table_gives_its_nearest_row(load):
    scores = "id,date,y p01,2010-01-01,1 p01,2011-01-01,2"
    weights = "id,date,kg p01,2010-02-01,70 p01,2011-02-10,80"
    cohort = load("sub-p01_ses-20110105", scores, weights, target="y", covariate="kg")
    assert (cohort.targets["y"].item(), cohort.covariates["kg"].item()) == (2, 80)


def test_rows_without_visits_require_scan_row(load):
    table = "id,days,y p01,0,20 p01,1461,12"
    with pytest.raises(InputError, match="not known which is the scan's"):
        load("p01", table, slope="y")
    assert load("p01", table, slope="y", where="days=0").targets.iloc[0, 0] == -2
    visits = "id,date,y p01,2008-01-01,50 p01,2010-01-01,20 p01,2014-01-01,12"
    assert load("p01", "id,scan_date p01,2010-02-01", visits, slope="y").targets.iloc[0, 0] == -2


@pytest.mark.parametrize("entry", ["id,date p01,2001-01-01", "id,visit,date p01,sc,2001-01-01"])
def test_entry_date_is_not_scan_date(load, entry):
    visits = "id,visit,date,y p01,m12,2010-01-01,20 p01,m60,2014-01-01,12"
    assert load("p01_m12", entry, visits, slope="y").targets.iloc[0, 0] == -2


def test_single_row_matches_regardless_of_date(load):
    assert len(load("p01_2015-01-01", "id,date,y p01,2010-01-01,1", target="y").rows) == 1
