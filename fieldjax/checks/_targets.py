"""Numeric targets that are no measurements: gap codes, typing errors and other units."""

from typing import NamedTuple

import numpy as np

from fieldjax.checks._wild import are_codes, wild_training_cells

_LEAST_VALUES = 10  # distinct ones. Fewer are levels, which may lie any distance apart.
_MOST_CODES = 3  # at one end of the range
_GAP = 10  # ranges of the sound targets, beyond which no source's offset reaches
_WIDER = 3  # standard deviations of the training targets, that no field's spread reaches


class Fault(NamedTuple):
    rows: np.ndarray  # [rows] bool
    cause: str


_CODE = "looks like a code for a missing value"
_UNITS = "seems to be in other units, or mistyped"


def training_fault(y: np.ndarray, field: np.ndarray) -> Fault | None:
    """The first that `y` shows. `field` numbers the rows' fields from 0."""
    if (coded := np.isin(y, _codes(y))).any():
        return Fault(coded, _CODE)
    if (wild := wild_training_cells(y[:, None])[:, 0]).any():
        return Fault(wild, _CODE if are_codes(y[wild]).all() else _UNITS)
    if field.max() < 2:  # of two fields, either may be the odd one
        return None
    for odd in field[y.argmin()], field[y.argmax()]:
        own, others = y[field == odd], np.unique(y[field != odd])
        if len(others) >= _LEAST_VALUES and np.median(_outside(own, *others[[0, -1]])) > _GAP:
            return Fault(field == odd, _UNITS)
    return None


def _codes(y: np.ndarray) -> list[float]:
    """Values that repeat, apart from all others. 0 is none: many a target is often 0."""
    values, counts = np.unique(y, return_counts=True)
    is_suspect = (counts > 1) & (values != 0)
    low = int(np.cumprod(is_suspect[:_MOST_CODES]).sum())
    high = int(np.cumprod(is_suspect[::-1][:_MOST_CODES]).sum())
    for below, above in np.ndindex(low + 1, high + 1):
        if len(rest := values[below : len(values) - above]) < _LEAST_VALUES:
            continue
        ends = np.r_[values[:below], values[len(values) - above :]]
        step = np.diff(rest[:_LEAST_VALUES]).mean()
        # A whole negative number stands out sooner, where the target is never negative.
        is_only_negative = (rest[0] >= 0) & (ends % 1 == 0) & (ends < -_GAP * step)
        if len(ends) and ((_outside(ends, *rest[[0, -1]]) > 1) | is_only_negative).all():
            return ends.tolist()
    return []


def known_fault(
    known: np.ndarray, field: np.ndarray, *, low: float, high: float, centre: float, scale: float
) -> Fault | None:
    """The first that `known`, with NaN for unknown, shows beside the training targets.

    A source's true offset may be large, so lying outside their range is no fault by itself.
    """
    rows = np.flatnonzero(~np.isnan(known))
    if not len(rows) or low == high:
        return None
    values, field = known[rows], np.unique(field[rows], return_inverse=True)[1]
    outside, counts = _outside(values, low, high), np.bincount(field)

    def share(marks: np.ndarray) -> np.ndarray:
        return (np.bincount(field, marks) / counts)[field]

    def fault(marks: np.ndarray, cause: str) -> Fault:
        return Fault(np.isin(np.arange(len(known)), rows[marks]), cause)

    is_code = (are_codes(values) | (values == -1)) & (outside > 0)
    fills = (share(is_code) > 0.5) & (counts[field] > 2)
    if (coded := is_code & ((outside > 0.25) | fills)).any():
        return fault(coded, _CODE)

    spread = np.sqrt(share((values - share(values)) ** 2))
    is_out = (outside > 0) & (share(outside > 0) * counts[field] > 1)  # one may be a record
    too_wide = is_out & (share(is_out) > 1 / 3) & (spread > _WIDER * scale)
    is_small = abs(values) < abs(centre) / np.where(outside > 0, _GAP, _GAP**2)
    too_small = (share(is_small & (values != 0)) == 1) & (counts[field] > 2) & (spread > 0)
    if (converted := (outside > _GAP) | too_wide | too_small).any():
        return fault(converted, _UNITS)
    return None


def _outside(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """How far each value lies outside a range, in lengths of that range."""
    return np.maximum(np.maximum(low - values, values - high), 0) / (high - low)
