"""Cells of a training table that are no measurements: glitches, and codes for a missing value."""

import numpy as np

from fieldjax.core._devices import extreme

_GAP = 10  # how many times further out than all sound cells a wild one lies
_NORMAL_REACH = 4  # the standard deviations that a column without heavy tails extends over
_LEAST_CELLS = 15  # off a column's median, to show how far its values go
_ENOUGH_CELLS = 500  # to show a heavy tail, and so fewer need a wider gap
_ROUNDING = 0.01  # of a peak's height: how far the totals of histograms may differ
_NORMAL_MEDIAN = 0.67  # of the distances from a normal column's centre, in standard deviations

# What programs write for "not measured". A positive 99 is too often an age or a percentage.
_FILL_VALUE = 1e20  # or anything larger, as in netCDF
_LARGE_CODES = 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 32767, 32768, 65535, _FILL_VALUE
_CODES = np.array([-99, -99.9, -99.99, *_LARGE_CODES, *np.negative(_LARGE_CODES)], np.float32)


def are_codes(values: np.ndarray) -> np.ndarray:
    codes = np.abs(values) >= np.abs(_CODES).min()
    large = values[codes].clip(-_FILL_VALUE, _FILL_VALUE).astype(np.float32)
    codes[codes] = np.isin(large, _CODES)
    return codes


@np.errstate(all="ignore")
def wild_training_cells(x: np.ndarray) -> np.ndarray:
    """Which cells of `x` [rows, columns] are wild, whatever the order of its rows. NaN is not.

    They are the few beyond a wide gap in their column, and any number of a code such as -999 that
    lies a whole range away from the rest. A heavy tail thins out without such a gap.
    """
    wild, few = np.zeros(x.shape, bool), int(np.sqrt(len(x)) / 2)  # more are a class, or a tail
    low, high = np.fmin.reduce(x).astype(float), np.fmax.reduce(x).astype(float)
    # Sorting is slow. A span that more than a few parts of the rows all cover has no glitch in it.
    parts = x[: len(x) - len(x) % (few + 1)].reshape(-1, few + 1, x.shape[1])
    span = np.fmax.reduce(parts).min(0).astype(float) - np.fmin.reduce(parts).max(0)
    sound = (high - low <= _GAP / 2 * span) & ~are_codes(low) & ~are_codes(high)
    suspects = np.flatnonzero((low <= high) & ~sound)
    for at in suspects:
        column = x[:, at].astype(float)
        plain = ~np.isnan(column) & ~are_codes(column)
        wild[plain, at] = _are_glitches(column[plain], few)
        rest = column[plain & ~wild[:, at]]
        low[at], high[at] = (end.reduce(rest, initial=np.nan) for end in (np.fmin, np.fmax))
    low, high = extreme(np.fmin, low), extreme(np.fmax, high)  # one host may have only the code
    for at in suspects[(low < high)[suspects]]:
        column, span = x[:, at].astype(float), high[at] - low[at]
        wild[:, at] |= are_codes(column) & ((column < low[at] - span) | (column > high[at] + span))
    if wild.any():
        wild[wild] = ~_are_peaks(x, *np.nonzero(wild))
    return wild


def _are_peaks(x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Which of these cells are sharp bins of a histogram. A glitch would change its row's total."""
    totals = np.nansum(x, 1, float)
    excess = np.abs(totals - np.median(totals))
    some, place = np.unique(columns, return_inverse=True)
    height = x[rows, columns] - np.nanmedian(x[:, some], 0)[place]
    adds_up = np.maximum(excess[rows], np.median(excess)) < _ROUNDING * height
    return adds_up & (x[rows] >= 0).all(1)


def _are_glitches(values: np.ndarray, few: int) -> np.ndarray:
    if len(values) <= _LEAST_CELLS:
        return np.zeros(len(values), bool)
    distance = np.abs(values - np.sort(values)[len(values) // 2])
    varied = np.sort(distance[distance > 0])  # most of a sparse column lies at its median
    first = np.arange(max(len(varied) - few, _LEAST_CELLS), len(varied))  # of the wild ones
    if not len(first):
        return np.zeros(len(values), bool)
    reach, scale = varied[first - 1], varied[len(varied) // 2] / _NORMAL_MEDIAN
    room = np.maximum(reach / (_NORMAL_REACH * scale), max(_ENOUGH_CELLS / len(varied), 1))
    gaps = varied[first] > _GAP * room * reach
    return distance >= varied[first].min(where=gaps, initial=np.inf)
