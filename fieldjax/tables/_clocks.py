"""Times of day without a date, which start again at midnight."""

import numpy as np
import pandas as pd

from fieldjax.tables._columns import row_name

HOUR, DAY = 3600, 86400
_TWELVE_HOURS = r"(?i)^(0?\d|1[0-2])(?::([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)? ?([ap])\.?m\.?$"
_STOPWATCH = r"^(\d+):([0-5]\d)(?::([0-5]\d))?(\.\d+)?$"


def clocks(text: pd.Series) -> np.ndarray:
    """Seconds of h:mm, h:mm:ss, either with AM or PM, and mm:ss.f, which has no hours."""
    parts = text.str.replace(",", ".").str.extract(_STOPWATCH).astype(float).to_numpy()
    first, second, third, fraction = parts.T
    unit = np.where(np.isnan(third) & ~np.isnan(fraction), 1, 60)
    plain = unit * (60 * first + second) + np.nan_to_num(third) + np.nan_to_num(fraction)
    parts = text.str.extract(_TWELVE_HOURS)
    hours, minutes, seconds = parts[[0, 1, 2]].astype(float).to_numpy().T
    hours = hours % 12 + 12 * parts[3].isin(["p", "P"]).to_numpy()
    return np.fmax(plain, HOUR * hours + 60 * np.nan_to_num(minutes) + np.nan_to_num(seconds))


def period_of(text: pd.Series, times: np.ndarray) -> int | None:
    """After how many seconds the clock that shows `text` starts again, if these are its `times`."""
    if times.max() >= DAY:  # a stopwatch
        return None
    if times.max() < HOUR and text.str.fullmatch(r"\d+:\d\d[.,]\d+").all():
        return HOUR  # as Excel shows, and saves, a time with a fraction
    has_no_am_or_pm = text.str.match(_STOPWATCH).all()
    is_dial = has_no_am_or_pm and times.min() >= HOUR and 12 * HOUR <= times.max() < 13 * HOUR
    return DAY // 2 if is_dial else DAY


def unwound(
    column: pd.Series, times: np.ndarray, period: int, field: np.ndarray | None
) -> np.ndarray:
    """The `times` of `column`, counted on past each midnight that the order of the rows shows.

    Rows in another order keep their times, unless those of a field may lie around midnight.
    """
    of_row = np.zeros(len(times), int) if field is None else field
    step = pd.Series(times).groupby(of_row).diff()
    is_sorted = not (step < 0).any()
    for direction in () if is_sorted else (1, -1):  # some files have the newest row first
        if not (direction * step % period >= period / 2).any():
            turns = (direction * step < 0).groupby(of_row).cumsum().to_numpy()
            return times + direction * period * turns
    rows = pd.DataFrame(
        {"field": of_row, "time": times, "run": (step < 0).groupby(of_row).cumsum()}
    )
    by_field = rows.sort_values("time").groupby("field").time
    pause = by_field.diff().groupby(rows.field).transform("max").sort_index()
    night = period - (by_field.transform("max") - by_field.transform("min")).sort_index()
    # A file that was sorted by the clock has the small hours first, and then a long pause.
    doubtful = (pause > period / 2) & (night <= period / 12) if is_sorted else pause >= night
    if field is not None and (step < 0).mean() < 0.25:  # as when the same hours come each day
        repeated = rows.groupby(["field", "time"]).run.transform("nunique") > 1
        doubtful |= repeated.groupby(of_row).transform("mean") > 0.5
    if doubtful.any():
        at = rows.time[doubtful].idxmin()
        turn = {DAY: "midnight", HOUR: "a full hour"}.get(period, "noon or midnight")
        raise ValueError(
            f"Column {column.name!r} has clock times that may pass {turn}, and the order of the "
            f"rows does not show whether {str(column.iloc[at])!r} in {row_name(column, at)} comes "
            "before or after. Add the date, as in 2024-12-31 23:59:59."
        )
    return times
