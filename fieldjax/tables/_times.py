"""A column of times, as numbers, datetimes or a spreadsheet's text, read as float64."""

import numpy as np
import pandas as pd

from fieldjax.tables._columns import distinct_cells, row_name

# Spreadsheets write the day and the month in either order, and sometimes leave out the century.
_YEAR_LAST = r"^(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d),?(.*)$"
_STOPWATCH = r"^(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?$"
_CLOCK = r"(?i)^(?=\d\d?(?::[\d:.]+)? ?[ap]\.?m\.?$)"
_TWO_NUMBERS = r"\d\D+\d"  # which a date has, and a word such as "today" or "May" has not
_TWELVE_HOURS = "%Y-%m-%d %I:%M:%S %p"
_FIRST_YEAR = 69  # of those with two digits, as in POSIX


def as_times(column: pd.Series) -> np.ndarray:
    """Numbers as they are, durations in seconds, and dates in seconds from 1970 in UTC."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "iuf":
        times = column.to_numpy(float, na_value=np.nan)
    elif column.dtype.kind in "mM":
        times = _seconds(column)
    else:
        codes, values = distinct_cells(column)
        first_rows = column.index[np.unique(codes, return_index=True)[1][int(codes.min() < 0) :]]
        times = np.append(_read(pd.Series(values, first_rows, object, column.name)), np.nan)[codes]
    if not np.isfinite(times).all():
        at = int(np.isfinite(times).argmin())
        cell, row = column.astype(object).iloc[at], row_name(column, at)
        if pd.isna(cell) or not str(cell).strip():
            raise ValueError(
                f"The time is missing in {row} of column {column.name!r}. "
                "Fill it in, or drop that row."
            )
        raise ValueError(
            f"Column {column.name!r} holds {cell!r} in {row}, which is not a time like the others. "
            "Give numbers, or dates such as 2024-12-31 23:59:59."
        )
    return times


def _seconds(times: pd.Series) -> np.ndarray:
    if times.dtype.kind == "M":
        times = pd.to_datetime(times, utc=True).dt.tz_localize(None) - np.datetime64(0, "s")
    return times.dt.total_seconds().to_numpy(float, na_value=np.nan)


def _read(cells: pd.Series) -> np.ndarray:
    """The cells in the one notation that reads most of them, with NaN for the others."""
    text = pd.Series([str(cell).strip() for cell in cells], cells.index, object, cells.name)
    best = np.full(len(text), np.nan)
    for notation in _numbers, _stopwatch, _durations, _dates:
        if np.isnan(best).any():
            best = min(best, notation(text), key=_unread)
    return best


def _unread(times: np.ndarray) -> int:
    return int(np.isnan(times).sum())


def _numbers(text: pd.Series) -> np.ndarray:
    return pd.to_numeric(text, errors="coerce").to_numpy(float)


def _stopwatch(text: pd.Series) -> np.ndarray:
    """h:mm, h:mm:ss, and mm:ss.f, which has a fraction but no hours."""
    parts = text.str.extract(_STOPWATCH).replace(",", ".", regex=True).astype(float).to_numpy()
    first, second, third, fraction = parts.T
    unit = np.where(np.isnan(third) & ~np.isnan(fraction), 1, 60)
    return unit * (60 * first + second) + np.nan_to_num(third) + np.nan_to_num(fraction)


def _durations(text: pd.Series) -> np.ndarray:
    """Such as "1 days 02:00:00" or "90 s". Without a unit, pandas would count nanoseconds."""
    with_unit = text.str.contains(r"(?i)^[-+]?[\d.]+ ?(?:days?|h|min|s|ms)\b|^\d+:\d\d:\d\d[\d.]*$")
    return _seconds(pd.to_timedelta(text.where(with_unit), errors="coerce"))


def _dates(text: pd.Series) -> np.ndarray:
    text = text.str.replace(_CLOCK, "1970-01-01 ", regex=True)
    first, mark, second, year, rest = (part for _, part in text.str.extract(_YEAR_LAST).items())
    others = text.where(year.isna() & text.str.contains(_TWO_NUMBERS))
    others = others.mask(text.str.match(_STOPWATCH))  # pandas would put it on today's date
    if year.isna().all():
        return _parsed(others)
    century = np.where(year.astype(float) < _FIRST_YEAR, "20", "19")
    year = year.where(year.str.len() != 2, century + year)

    def reading(day: pd.Series, month: pd.Series) -> np.ndarray:
        dates = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest
        return _parsed(dates.where(month.astype(float) <= 12, others))

    day_first, month_first = reading(first, second), reading(second, first)
    dotted = (mark.dropna() == ".").all()  # no locale writes dots with the month first
    if not (dotted or _unread(day_first) or _unread(month_first)):
        for at in np.flatnonzero(day_first != month_first)[:1]:
            raise ValueError(
                f"Column {text.name!r} reads two ways: {text.iloc[at]!r} in {row_name(text, at)} "
                "may have the day or the month first, and no other row settles it. Write dates "
                "as 2024-12-31, or convert them with pandas.to_datetime(..., dayfirst=)."
            )
    return min(day_first, month_first, key=_unread)


def _parsed(text: pd.Series) -> np.ndarray:
    """The general parser is slow with AM and PM, so those go by their format."""
    usual = _seconds(pd.to_datetime(text, format=_TWELVE_HOURS, utc=True, errors="coerce"))
    rest = pd.to_datetime(text.where(np.isnan(usual)), format="mixed", utc=True, errors="coerce")
    return np.fmax(usual, _seconds(rest))
