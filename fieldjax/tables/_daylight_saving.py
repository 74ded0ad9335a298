"""Local times on the night when clocks go back, which show one hour twice."""

import numpy as np
import pandas as pd

from fieldjax.tables._clocks import HOUR
from fieldjax.tables._columns import row_name

# Clocks go back around midnight at the end of a week, in either hemisphere's autumn.
_MONTHS, _WEEKDAYS, _HOURS = (3, 4, 9, 10, 11), (3, 4, 5, 6), (23, 0, 1, 2, 3)
_DENSER = 1.6  # than the rest of a recording: twice, less some slack


def refuse_repeated_hour(column: pd.Series, times: np.ndarray, field: np.ndarray | None) -> None:
    """`times` are those of `column`, in seconds from 1970."""
    hours, hour = np.unique(times // HOUR, return_inverse=True)
    starts = pd.DatetimeIndex(hours.astype("datetime64[h]").astype("datetime64[s]"))
    is_autumn_night = starts.month.isin(_MONTHS) & starts.hour.isin(_HOURS)
    is_suspect = (is_autumn_night & starts.day_of_week.isin(_WEEKDAYS))[hour]
    if not is_suspect.any():
        return
    rows = pd.DataFrame({"field": 0 if field is None else field, "hour": hour, "time": times})
    # In a file that is otherwise in order, the time itself jumps back.
    step = rows.groupby("field").time.diff()
    is_only_jump = (step < 0) & ((step < 0).groupby(rows.field).transform("sum") == 1)
    jumps = is_only_jump & (step > -HOUR) & (step < -HOUR / 4)
    # In any other, that one hour is twice as full as a steady recording's others.
    gaps = rows.sort_values("time").groupby("field").time.diff().groupby(rows.field)
    usual = gaps.transform("median")
    is_steady = gaps.transform("quantile", 0.9) < _DENSER * usual
    in_hour = rows.groupby(["field", "hour"]).time
    span = in_hour.transform("max") - in_hour.transform("min")
    is_doubled = is_steady & (span > 0) & (in_hour.transform("size") > _DENSER * (span / usual + 1))
    for at in np.flatnonzero(is_suspect & (jumps | is_doubled))[:1]:
        raise ValueError(
            f"Column {column.name!r} passes twice through the hour from "
            f"{starts[hour[at]]:%Y-%m-%d %H:%M}, as in {row_name(column, at)}: the clocks seem to "
            "have gone back. Give every time its offset, as in 2024-10-27 02:30+01:00, or use UTC."
        )
