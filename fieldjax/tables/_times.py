"""A column of times, as numbers, datetimes or a spreadsheet's text, read as float64."""

import numpy as np
import pandas as pd

from fieldjax.tables._clocks import clocks, period_of, unwound
from fieldjax.tables._columns import distinct_cells, row_name
from fieldjax.tables._dates import dates, seconds, unread, without_zones
from fieldjax.tables._daylight_saving import refuse_repeated_hour


def as_times(column: pd.Series, field: np.ndarray | None = None) -> np.ndarray:
    """Numbers as they are, durations in seconds, and dates in seconds from 1970 in UTC.

    Clock times without a date run on past midnight within each row's `field`.
    """
    period, are_dates = None, column.dtype.kind == "M"
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "iuf":
        times = column.to_numpy(float, na_value=np.nan)
    elif column.dtype.kind in "mM":
        times = seconds(column)
    else:
        codes, values = distinct_cells(column)
        first_rows = column.index[np.unique(codes, return_index=True)[1][int(codes.min() < 0) :]]
        text = pd.Series([str(value).strip() for value in values], first_rows, object, column.name)
        times, period, are_dates = _read(text)
        times = np.append(times, np.nan)[codes]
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
    if are_dates:
        refuse_repeated_hour(column, times, field)
    return unwound(column, times, period, field) if period else times


def _read(text: pd.Series) -> tuple[np.ndarray, int | None, bool]:
    """The cells in the one notation that reads most, with NaN for others.

    With them come a clock's period, and whether they are dates.
    """
    text, offsets = without_zones(text)
    best, chosen = np.full(len(text), np.nan), None
    for notation in _numbers, clocks, _durations, dates:
        if unread(best) and unread(times := notation(text)) < unread(best):
            best, chosen = times, notation
    return best - offsets, period_of(text, best) if chosen is clocks else None, chosen is dates


def _numbers(text: pd.Series) -> np.ndarray:
    return pd.to_numeric(text, errors="coerce").to_numpy(float)


def _durations(text: pd.Series) -> np.ndarray:
    """Such as "1 days 02:00:00" or "90 s". Without a unit, pandas would count nanoseconds."""
    with_unit = text.str.contains(r"(?i)^[-+]?[\d.]+ ?(?:days?|h|min|s|ms)\b|^\d+:\d\d:\d\d[\d.]*$")
    return seconds(pd.to_timedelta(text.where(with_unit), errors="coerce"))
