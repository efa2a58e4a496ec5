"""Date formats, and the checks of visit times against visit codes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurodr import InputError, load_cohort
from neurodr.cohort.follow_up.timeline import Timeline
from neurodr.io.tables.dates import format_date, read_dates
from neurodr.io.tables.read import convert_frame
from neurodr.io.tables.values import MissingCodes

SUBJECT_COUNT = 12
CODES = ["bl", "m12", "m24", "m36"]


def build_visits(codes=CODES):
    """Build annual visits at which `y` falls by 2 a year."""
    years = np.tile(np.arange(len(codes)), SUBJECT_COUNT)
    subjects = np.repeat(np.arange(SUBJECT_COUNT), len(codes))
    dates = pd.Timestamp("2014-03-04") + pd.to_timedelta(np.round(365.25 * years + subjects), "D")
    columns = {"id": [f"p{x:02d}" for x in subjects], "visit": list(codes) * SUBJECT_COUNT}
    return pd.DataFrame(columns | {"date": dates.strftime("%Y-%m-%d"), "y": 50.0 - 2 * years})


def load_slopes(visits, **options):
    features = visits[["id", "visit"]].assign(lh_insula=np.linspace(2, 3, len(visits)))
    return load_cohort(features=features, table=visits, slope="y", **options).targets["y_slope"]


@pytest.mark.parametrize(
    ("codes", "row", "date", "expected_error"),
    [
        (CODES, 0, "1900-01-01", "another interval"),
        (CODES, 3, "9999-12-31", "another interval"),
        (CODES, 3, "2018-03-04", "another interval"),
        (CODES, 0, "2013-03-04", "another interval"),
        (CODES, 2, "1970-01-01", "later visit has the earlier time"),
        ("1234", 1, "2051-03-04", "later visit has the earlier time"),
        ("1234", 0, "2004-03-04", "no other visit lies between"),
        ("abcd", 0, "1900-01-01", "no other visit lies between"),
        ("abcd", 3, "2071-03-04", "no other visit lies between"),
        (CODES, 1, "0000-00-00", "not a date of the same form"),
        (CODES, 1, "42067", "not a date of the same form"),
    ],
)
def test_implausible_date_raises_input_error(codes, row, date, expected_error):
    visits = build_visits(codes)
    visits.loc[row, "date"] = date
    with pytest.raises(InputError, match=f"{date}.*{expected_error}.*--missing"):
        load_slopes(visits)
    if codes == CODES:  # The visit code then gives the time.
        np.testing.assert_allclose(load_slopes(visits, missing=f"date={date}"), -2, atol=0.01)


def test_late_visit_is_used_when_times_are_accepted():
    visits = build_visits()
    visits.loc[3, ["date", "y"]] = "2019-03-04", 40
    np.testing.assert_allclose(load_slopes(visits, missing="date=none"), -2, atol=0.01)


def test_ordinary_scheduling_noise_is_accepted():
    visits = build_visits()
    delays = pd.to_timedelta(np.random.default_rng(0).integers(-60, 150, len(visits)), "D")
    assert len(load_slopes(visits.assign(date=pd.to_datetime(visits["date"]) + delays))) == 12


def delay_visits(visits, years_by_row):
    """Delay rows of `visits` by `years_by_row`, keeping the slope of `y`."""
    years = pd.Series(years_by_row).reindex(visits.index, fill_value=0)
    dates = pd.to_datetime(visits["date"]) + pd.to_timedelta((365.25 * years).round(), "D")
    return visits.assign(date=dates, y=visits["y"] - 2 * years)


@pytest.mark.parametrize(
    ("codes", "years_by_row"), [(CODES, {3: 0.3, 7: 0.6, 11: 1.1}), ("1234", {3: 2, 7: 5, 11: 9})]
)
def test_long_tail_of_late_visits_is_accepted(codes, years_by_row):
    visits = delay_visits(build_visits(codes), years_by_row)
    np.testing.assert_allclose(load_slopes(visits), -2, atol=0.01)


def test_early_visit_raises_input_error_among_late_visits():
    visits = delay_visits(build_visits(), {3: -0.9, 7: 0.6, 11: 1.1})
    with pytest.raises(InputError, match="put the second visit much later"):
        load_slopes(visits)


def test_long_interval_is_accepted_when_visit_codes_state_it():
    visits = build_visits(["d0000", "d0365", "d0730", "d1096"])
    visits.loc[3, "visit"] = "d12053"
    np.testing.assert_allclose(
        load_slopes(delay_visits(visits, {3: 30}), missing="y=none"), -2, atol=0.01
    )


@pytest.mark.parametrize("name", ["visit_date", "date_assessment", "visit_dt"])
def test_visit_dates_take_precedence_over_constant_scan_date(name):
    visits = delay_visits(build_visits(), dict.fromkeys(range(3, 48, 4), 0.5))
    visits = visits.rename(columns={"date": name})
    visits.insert(2, "scan_date", visits.groupby("id")[name].transform("min"))
    features = visits[::4][["id", "visit"]].assign(lh_insula=np.linspace(2, 3, SUBJECT_COUNT))
    cohort = load_cohort(features=features, table=visits, slope="y")
    np.testing.assert_allclose(cohort.targets["y_slope"], -2, atol=0.01)


def test_note_names_unrecognised_date_column():
    visits = build_visits().rename(columns={"date": "Datum"})
    features = visits[["id", "visit"]].assign(lh_insula=np.linspace(2, 3, len(visits)))
    notes = load_cohort(features=features, table=visits, slope="y").notes
    assert any("--time Datum" in note for note in notes)


@pytest.mark.parametrize("cell", ["01MAR2014:00:00:00", "Saturday, March 1, 2014", "Mar-14"])
def test_read_dates_parses_sas_and_spreadsheet_formats(cell):
    table = convert_frame(pd.DataFrame({"date": [cell]}), "table", ())
    assert format_date(read_dates(table, "date", MissingCodes())[0]) == "2014-03-01"


@pytest.mark.parametrize("codes", [CODES, "1234"])
@pytest.mark.parametrize(("name", "start"), [("age", 840), ("age", 6), ("years", 0)])
def test_months_read_as_years_raise_input_error(codes, name, start):
    visits = build_visits(codes).drop(columns="date")
    visits[name] = start + 6 * (50 - visits["y"])
    np.testing.assert_allclose(load_slopes(visits, time=f"{name}=months"), -2)
    with pytest.raises(InputError, match=f"--time {name}="):
        load_slopes(visits, time=name)


def test_nda_interview_age_is_in_months():
    visits = build_visits().drop(columns="date")
    visits["interview_age"] = 108 + 6 * (50 - visits["y"])
    np.testing.assert_allclose(load_slopes(visits, time="interview_age"), -2)


def test_serial_numbers_are_dates_and_other_numbers_raise_input_error():
    visits = build_visits()
    visits["date"] = 41000 + (50 - visits["y"]) * 274  # Visits are 18 months apart.
    np.testing.assert_allclose(load_slopes(visits), -4 / 3, atol=0.01)
    visits["date"] -= 41000
    with pytest.raises(InputError, match=r"not a spreadsheet date.*--time date=days"):
        load_slopes(visits)
    np.testing.assert_allclose(load_slopes(visits, time="date=days"), -4 / 3, atol=0.01)


@pytest.mark.parametrize(
    ("order", "date_format"),
    [("year-first", "%y-%m-%d"), ("day-first", "%d.%m.%y"), ("month-first", "%m/%d/%y")],
)
def test_two_digit_years_require_order(order, date_format):
    visits = build_visits()[:8]
    visits["date"] = pd.to_datetime(visits["date"]).dt.strftime(date_format)
    with pytest.raises(InputError, match=f"--time date={order}"):
        load_slopes(visits)
    np.testing.assert_allclose(load_slopes(visits, time=f"date={order}"), -2, atol=0.01)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.dates(pd.Timestamp(1970, 1, 1).date(), pd.Timestamp(2060, 1, 1).date()), min_size=1
    ),
    st.sampled_from(
        ["%Y-%m-%d", "%y/%m/%d", "%d.%m.%y", "%m/%d/%y", "%d/%m/%Y", "%d-%b-%y", "%Y%m%d"]
    ),
)
def test_read_dates_is_correct_or_raises_input_error(dates, date_format):
    frame = pd.DataFrame({"date": [date.strftime(date_format) for date in dates]})
    try:
        years = read_dates(convert_frame(frame, "table", ()), "date", MissingCodes())
    except InputError as error:
        assert "ambiguous" in str(error)
    else:
        assert list(map(format_date, years)) == [date.isoformat() for date in dates]


def test_conflicting_follow_up_rows_can_be_excluded():
    visits = build_visits()
    visits = pd.concat([visits, visits[2:3].assign(y=44.5)])
    options = {"features": visits[:-1][["id", "visit"]].assign(lh_insula=np.linspace(2, 3, 48))}
    with pytest.raises(InputError, match=r"at the same time.*--exclude-conflicts"):
        load_cohort(table=visits, slope="y", **options)
    cohort = load_cohort(table=visits, slope="y", exclude_conflicts=True, **options)
    assert len(cohort.ids) == SUBJECT_COUNT - 1
    assert "p00" not in cohort.ids


def test_slope_builds_one_history_per_subject(monkeypatch):
    calls, build_history = [], Timeline.build_history
    monkeypatch.setattr(
        Timeline, "build_history", lambda *args: calls.append(args) or build_history(*args)
    )
    load_slopes(build_visits())
    assert len(calls) == SUBJECT_COUNT


def test_baseline_is_first_scan_with_value():
    visits = build_visits()
    visits.loc[0, "y"] = np.nan
    np.testing.assert_allclose(load_slopes(visits), [-2] * SUBJECT_COUNT, atol=0.01)
