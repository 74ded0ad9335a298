import datetime

import numpy as np
import pandas as pd
import pytest

from fieldjax.tables._times import as_times

MOMENTS = [
    datetime.datetime(2024, 3, 13, 14, 5, 9),
    datetime.datetime(2023, 12, 1, 0, 0, 0),
    datetime.datetime(2024, 3, 13, 14, 5, 9),
    datetime.datetime(1999, 2, 3, 9, 30, 0),
]
SECONDS = [moment.replace(tzinfo=datetime.UTC).timestamp() for moment in MOMENTS]


def read(cells, **options):
    return as_times(pd.Series(cells, name="t", **options)).tolist()


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y, %H:%M:%S",
        "%d.%m.%Y %H:%M:%S",
        "%d-%m-%Y %H:%M:%S",
        "%d-%b-%Y %H:%M:%S",
        " %A, %B %d, %Y %H:%M:%S",
        "%a %d/%m/%Y %H:%M:%S",
        "%H:%M:%S %d/%m/%Y",
        "%d %m %Y %H:%M:%S",
        "%y-%m-%d %H:%M:%S",
    ],
)
def test_dates_as_spreadsheets_write_them(pattern):
    assert read([moment.strftime(pattern) for moment in MOMENTS]) == SECONDS


def test_typed_columns():
    stamps = pd.Series(MOMENTS)
    zoned = stamps.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for column in stamps, zoned, stamps.astype(object), zoned.astype(str), stamps.dt.to_period("s"):
        assert read(column) == SECONDS
    spans = stamps - stamps.min()
    for column in spans, spans.astype(object), spans.astype(str):
        assert read(column) == [s - min(SECONDS) for s in SECONDS]
    assert read([3, 1], dtype="Int64") == read(["3", " 1.0"], dtype="category") == [3, 1]
    assert read([datetime.date(1970, 1, 3), datetime.date(1970, 1, 2)]) == [172800, 86400]


def test_clocks_and_dates_that_leave_parts_out():
    assert read(["9:30", "25:00:01", "01:02.5"]) == [34200, 90001, 62.5]
    assert read(["12:30 AM", "1:00:05 pm"]) == [1800, 46805]
    assert read([datetime.time(1, 2, 3)]) == [3723]
    assert read(["1/13/1970", "1/2/1970 0:01"]) == [12 * 86400, 86400 + 60]
    assert read(["02.01.1970"]) == read(["1970-01-02"]) == [86400]
    assert read(["1/1/1970 0:01", "1/1/1970 0:02"]) == [60, 120]


@pytest.mark.parametrize(
    ("zone", "hours"),
    [
        (" UTC+02:00", 2),
        (" GMT+2", 2),
        (" UTC −03:30", -3.5),
        (" (UTC+05:45)", 5.75),
        (" GMT+0200 (Eastern European Time)", 2),
        ("+01:00[Europe/Berlin]", 1),
        (" -0500 EST", -5),
        (" AM UTC-8", -8),
        ("+02", 2),
    ],
)
def test_an_offset_is_east_of_greenwich(zone, hours):
    right = [3600 * (10 - hours), 9 * 3600]
    assert read([f"1970-01-01 10:00{zone}", "1970-01-01 09:00 UTC"]) == right
    assert read([f"10:00{zone}", "09:00Z"]) == right


def test_zones_before_the_year_and_by_name():
    assert read(["Thu Jan 01 10:00:00 GMT+02:00 1970"]) == [8 * 3600]
    assert read(["1970-01-01 10:00 CET", "1970-01-01 09:00 CET"]) == [36000, 32400]


@pytest.mark.parametrize("pattern", ["%y-%m-%d", "%y/%m/%d", "%y.%m.%d", "%d-%m-%y", "%d/%m/%y"])
def test_a_year_of_two_digits_comes_first_or_last(pattern):
    for count in 4, 1000:
        days = pd.Series(pd.date_range("2024-01-30", periods=count))
        assert read(days.dt.strftime(pattern)) == read(days)
    months = pd.Series(pd.date_range("2001-01-01", periods=300, freq="MS")) + pd.Timedelta(days=14)
    with pytest.raises(ValueError, match="reads two ways"):  # or 25 days of each month of 2015
        read(months.dt.strftime(pattern))


def test_one_day_with_a_year_of_two_digits():
    for day in "24-01-31", "31/01/24":
        assert read([f"{day} 10:00", f"{day} 9:00"]) == read(
            ["2024-01-31 10:00", "2024-01-31 9:00"]
        )


@pytest.mark.parametrize(
    ("pattern", "start", "step"),
    [
        ("%H:%M", "23:00", "50min"),  # three nights
        ("%I:%M:%S %p", "23:00", "1min"),
        ("%H:%M UTC+02:00", "23:00", "1min"),
        ("%I:%M", "12:00", "1min"),
        ("%M:%S.%f", "10:59:30", "1s"),
    ],
)
def test_clocks_run_on_past_midnight(pattern, start, step):
    moments = pd.Series(pd.date_range(f"2024-01-31 {start}", periods=90, freq=step))
    for rows in moments, moments[::-1]:
        np.testing.assert_array_equal(np.diff(read(rows.dt.strftime(pattern))), np.diff(read(rows)))


def test_each_field_has_its_own_midnight():
    cells = pd.Series(["23:00", "06:00", "23:30", "07:00", "00:30", "08:00"]).map(
        datetime.time.fromisoformat
    )
    assert (as_times(cells, np.arange(6) % 2) / 3600).tolist() == [23, 6, 23.5, 7, 24.5, 8]
    assert read(["17:00", "09:00", "12:00", "08:00"]) == [61200, 32400, 43200, 28800]
    assert read(["07:00", "21:00"]) == [25200, 75600]
    with pytest.raises(ValueError, match="may pass midnight"):  # two days, or two sensors
        as_times(pd.Series([f"{hour}:00" for hour in range(9, 18)] * 2), np.zeros(18, int))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/1/2024", "1/1/2024", "3/4/2024"], "two ways: '3/4/2024' in row 7"),
        (["24-01-25", "25-06-24", "23-03-26"], "'24-01-25' in row 5 may have the day or the year"),
        (["23:59", "00:01", "23:58"], "may pass midnight.*'00:01' in row 6"),
        (["00:01", "23:58", "23:59"], "may pass midnight.*'00:01' in row 5"),
        (["2:30 CEST", "2:50 CEST", "2:10 CET"], "mixes time zones.*'2:10 CET' in row 7"),
        (["2024-01-01 9:00+02:00"] * 2 + ["2024-01-01 8:00"], "mixes time zones.*row 7"),
        (["Dec 30 23:59", "Dec 31 23:59", "Jan 1 00:01"], "'Dec 30 23:59' in row 5"),
        (["13/1/2024", "14/1/2024", "1/15/2024"], "'1/15/2024' in row 7, which is not a time"),
        (["2024-01-01", "2024-01-02", "today"], "'today' in row 7"),
        (["2024-01-01", "2024-01-02", "10:30"], "'10:30' in row 7"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "'2024-02-30' in row 7"),
        (["1", "2", "n/a"], "'n/a' in row 7"),
        ([1, 2, np.inf], "inf in row 7"),
        ([1, 2, np.nan], "missing in row 7 of column 't'"),
        (["2024-01-01", "2024-01-02", " "], "missing in row 7"),
        ([*MOMENTS[:2], None], "missing in row 7"),
        ([None, None, None], "missing in row 5"),
    ],
)
def test_faults_name_their_row(cells, message):
    with pytest.raises(ValueError, match=message):
        read(cells, index=[5, 6, 7])


def night(step, zone="Europe/Berlin", start="2024-10-26 22:00"):
    return pd.Series(pd.date_range(start, periods=6 * 3600 // step, freq=f"{step}s", tz=zone))


@pytest.mark.parametrize("step", [7, 60, 600])
@pytest.mark.parametrize(
    "arrange", [lambda t: t, lambda t: t[::-1], lambda t: t.sort_values(), lambda t: t.astype(str)]
)
def test_an_hour_that_clocks_repeat_is_refused_by_name(step, arrange):
    with pytest.raises(ValueError, match="twice through the hour from 2024-10-27 02:00"):
        read(arrange(night(step).dt.tz_localize(None)))


def test_that_night_is_read_with_its_zone_or_without_a_repeat():
    zoned = night(60, "America/New_York", "2024-11-02 22:00")
    for cells in zoned, zoned.astype(str), night(60, None):
        assert set(np.diff(read(cells))) == {60}
    steady = night(60, None)
    both = pd.concat([steady, steady]).rename("t")  # two fields, over the same hours
    assert len(as_times(both, np.arange(720) // 360)) == len(read(steady.sample(frac=1))) * 2
