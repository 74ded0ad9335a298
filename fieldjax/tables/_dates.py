"""Dates and time zones, as people and programs write them."""

import re

import numpy as np
import pandas as pd

from fieldjax.tables._columns import row_name

_CLOCK = r"\d\d?:\d\d[\d:.,]*+(?: ?[ap]\.?m\b\.?)?+"
# Three numbers, of which any may be the day, and the first or the last the year.
_SHORT_DATE = re.compile(
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)\w*\.?,? |({_CLOCK}),? )?"
    r"(\d\d?)([/. -]) ?(\d\d?)\3 ?(\d{4}|\d\d)(?![\d:]),?(.*)$",
    re.I,
)
_ZONED = re.compile(
    rf"^(?P<before>.*?{_CLOCK}) ?\(?(?:(?:UTC|GMT)? ?(?P<sign>[+−-])(?P<hours>\d\d?)"
    r"(?::?(?P<minutes>\d\d))?\)?(?: ?(?:\(.*\)|\[.*\]|[a-z]+))?|(?P<name>[a-z][a-z/_]*)\)?)"
    r"(?P<year> \d{4})?$",
    re.I,
)
_TWO_NUMBERS = r"\d\D+\d"  # which a date has, and a word such as "today" or "May" has not
_TWELVE_HOURS = "%Y-%m-%d %I:%M:%S %p"
_FIRST_YEAR = 69  # of those with two digits, as in POSIX
_NO_YEAR = np.datetime64("0002", "s").astype(float)  # pandas puts a date without one before this
_HALF_A_YEAR = 183 * 86400


def seconds(times: pd.Series) -> np.ndarray:
    """Of durations, or of datetimes from 1970 in UTC."""
    if times.dtype.kind == "M":
        times = pd.to_datetime(times, utc=True).dt.tz_localize(None) - np.datetime64(0, "s")
    return times.dt.total_seconds().to_numpy(float, na_value=np.nan)


def without_zones(text: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """The local times, and how many seconds each is ahead of UTC.

    pandas would take UTC+2 for two hours behind, as POSIX does.
    """
    parts = text.str.extract(_ZONED)
    if (is_local := parts.before.isna()).all():
        return text, np.zeros(len(text))
    # A zone's name is ambiguous, as CST is, but one zone for all rows does not change their order.
    zone = parts["name"].str.upper().mask(parts.sign.notna(), "UTC")
    zone = zone.mask(zone.isin(["Z", "GMT"]), "UTC").mask(is_local, "")
    rows = np.flatnonzero(text.str.contains(_TWO_NUMBERS))  # a word has its own refusal
    for other in rows[zone.iloc[rows] != zone.iloc[rows[0]]][:1]:
        first, second = (f"{text.iloc[k]!r} in {row_name(text, k)}" for k in (rows[0], other))
        raise ValueError(
            f"Column {text.name!r} mixes time zones of unknown offset: it has {first}, and "
            f"{second}. Give every time its offset, as in 2024-12-31 23:59+01:00."
        )
    hours, minutes = (parts[unit].astype(float).fillna(0) for unit in ("hours", "minutes"))
    offset = np.where(parts.sign == "+", 60, -60) * (60 * hours + minutes).to_numpy()
    return text.where(is_local, parts.before + parts.year.fillna("")), offset


def dates(text: pd.Series) -> np.ndarray:
    """Seconds from 1970, with NaN for what is no date. All cells have one order of parts."""
    parts = text.str.extract(_SHORT_DATE)
    clock, first, mark, second, third, rest = (part for _, part in parts.items())
    is_date = text.str.contains(_TWO_NUMBERS) & ~text.str.fullmatch(_CLOCK, case=False)
    others = _parsed(text.where(mark.isna() & is_date))  # pandas puts a clock on today's date
    if mark.isna().all():
        return others
    rest = rest + " " + clock.fillna("")

    def reading(year: pd.Series, month: pd.Series, day: pd.Series) -> np.ndarray:
        century = np.where(year.astype(float) < _FIRST_YEAR, "20", "19")
        year = year.where(year.str.len() != 2, century + year)
        written = (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest).str.strip()
        return np.fmax(others, _parsed(written.where(month.astype(float) <= 12)))

    marks, readings = set(mark.dropna()), {"day": reading(third, second, first)}
    if marks != {"."}:  # no locale writes dots with the month first
        readings["month"] = reading(third, first, second)
    if ((first.dropna().str.len() == 2) & (third.dropna().str.len() == 2)).all():
        readings["year"] = reading(first, second, third)
    if not (whole := {part: times for part, times in readings.items() if not unread(times)}):
        return min(readings.values(), key=unread)
    return _only_reading(text, _likely(whole, dashes=marks == {"-"}))


def unread(times: np.ndarray) -> int:
    return int(np.isnan(times).sum())


def _likely(readings: dict[str, np.ndarray], dashes: bool) -> dict[str, np.ndarray]:
    """Drops the year first, or last, where the other place is plainly the year's."""
    year_last = {part: times for part, times in readings.items() if part != "year"}
    if len(year_last) in (0, len(readings)):
        return readings
    year_first = {"year": readings["year"]}
    first, last = readings["year"], min(year_last.values(), key=np.ptp)
    if np.ptp(first - last) == 0:  # all on one day, so the order is the same
        return year_first if dashes else year_last
    return (
        year_first if _is_plain(first, last) else year_last if _is_plain(last, first) else readings
    )


def _is_plain(times: np.ndarray, rival: np.ndarray) -> bool:
    """Days that are misread as years scatter a short recording, and jumble a long one."""
    turns = [np.count_nonzero(np.diff(np.diff(each) > 0)) for each in (times, rival)]
    if np.ptp(times) < _HALF_A_YEAR:
        return bool(10 * np.ptp(times) < np.ptp(rival))
    return bool(2 * np.ptp(times) < np.ptp(rival) and 2 * turns[0] < turns[1])


def _only_reading(text: pd.Series, readings: dict[str, np.ndarray]) -> np.ndarray:
    (part, times), *others = readings.items()
    for other, differing in others:
        for at in np.flatnonzero(times != differing)[:1]:
            raise ValueError(
                f"Column {text.name!r} reads two ways: {text.iloc[at]!r} in {row_name(text, at)} "
                f"may have the {part} or the {other} first, and no other row settles it. Write "
                "dates as 2024-12-31, or convert them with pandas.to_datetime(..., format=)."
            )
    return times


def _parsed(text: pd.Series) -> np.ndarray:
    """The general parser is slow with AM and PM, so those go by their format."""
    usual = seconds(pd.to_datetime(text, format=_TWELVE_HOURS, utc=True, errors="coerce"))
    rest = pd.to_datetime(text.where(np.isnan(usual)), format="mixed", utc=True, errors="coerce")
    times = np.fmax(usual, seconds(rest))
    return np.where(times < _NO_YEAR, np.nan, times)
