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
    ("cells", "message"),
    [
        (["1/1/2024", "1/1/2024", "3/4/2024"], "two ways: '3/4/2024' in row 7"),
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
