"""Cells of a training table that are no measurements: glitches, and codes for a missing value."""

import numpy as np

_GAP = 10  # how many times further out than all sound cells a wild one lies
_NORMAL_REACH = 4  # the standard deviations that a column without heavy tails extends over
_LEAST_CELLS = 15  # off a column's median, to show how far its values go
_ENOUGH_CELLS = 500  # to show a heavy tail, and so fewer need a wider gap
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
    for at in np.flatnonzero((low < high) & ~sound):
        column = x[:, at].astype(float)
        wild[:, at] = np.isin(column, _wild_values(np.sort(column[~np.isnan(column)]), few))
    return wild


def _wild_values(rising: np.ndarray, few: int) -> np.ndarray:
    codes = are_codes(rising)
    rest, codes = rising[~codes], np.unique(rising[codes])
    if not len(rest):
        return rest
    distance = np.abs(rest - rest[len(rest) // 2])
    varied = np.sort(distance[distance > 0])  # most of a sparse column lies at its median
    first = np.arange(max(len(varied) - few, _LEAST_CELLS), len(varied))  # of the wild ones
    glitches = np.zeros(len(rest), bool)
    if len(first):
        reach, scale = varied[first - 1], varied[len(varied) // 2] / _NORMAL_MEDIAN
        room = np.maximum(reach / (_NORMAL_REACH * scale), max(_ENOUGH_CELLS / len(varied), 1))
        gaps = varied[first] > _GAP * room * reach
        glitches = distance >= varied[first].min(where=gaps, initial=np.inf)
    low, high = rest[~glitches][[0, -1]]
    apart = (low < high) & ((codes < 2 * low - high) | (codes > 2 * high - low))
    return np.append(rest[glitches], codes[apart])
