"""Decides which fields came in other units, and how those are undone."""

import numpy as np

from fieldjax.checks._moments import FEW_ROWS, ColumnMoments
from fieldjax.checks._range import MANY_ROWS, STRAYS, Comparison, TrainingRange
from fieldjax.checks._units import UnitChange, change_size, fit_units

# A change of units is plain, or gross, at so many times the largest that sound rows show.
_PLAIN, _GROSS = 1.5, 10
_ROUGH = 1.5  # an estimate is of no use if a mix of classes can put it this far off
_SHARED = 0.25  # of a call's fields: a change that is plain in so many was made to the whole table


def change_of_units(
    usual: TrainingRange, seen: Comparison, judged: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each field's factor and offset, and whether it shows a gross change that cannot be undone."""
    moments = seen.moments.without(seen.flat) if seen.flat.any() else seen.moments
    units, rows = fit_units(moments, usual.mean, usual.scale), moments.rows
    whole = (rows >= usual.whole_rows) & (units.miss < usual.whole_miss * units.spread)
    trusted = units.broad & (rows >= FEW_ROWS) & (whole | (usual.broad_change < _ROUGH))
    broad_mix = np.where(whole, usual.whole_change, usual.broad_change)
    any_mix = np.where(rows < MANY_ROWS, max(usual.row_change, 1), max(usual.group_change, 1))
    complete = units.used.all(1)  # a column that is absent may be what steadied the estimate
    sound = np.where(
        trusted & complete, np.maximum(broad_mix, usual.row_change / np.sqrt(rows)), any_mix
    )
    excess = units.size / (usual.margin * sound)
    judged = judged & units.helps
    plain = judged & (excess > _PLAIN) & (moments.count.sum(1) >= FEW_ROWS)
    if not plain.any():
        return np.ones(len(rows)), np.zeros(len(rows)), plain

    power = _power_of_ten(usual, moments, units, sound)
    exact, estimated = plain & (power != 1), plain & (power == 1) & trusted
    factor = np.select([exact, estimated], [power, units.factor], 1)
    offset, undone = np.where(estimated, units.offset, 0), exact | estimated
    if undone.sum() > max(_SHARED * len(rows), 1):
        a, b = np.median(factor[undone]), np.median(offset[undone])
        rest = _rest(usual, units, a, b)
        alike = judged & ~undone & (rest < np.minimum(units.size, _PLAIN * sound))
        factor[alike], offset[alike], undone[alike] = a, b, True
    return factor, offset, plain & ~undone & (excess > _GROSS)


def show_no_change(usual: TrainingRange, cells: np.ndarray) -> bool:
    """Whether none of these rows by itself shows a plain change of units."""
    rows = ColumnMoments(1.0 - np.isnan(cells), cells, np.zeros(cells.shape))
    units = fit_units(rows, usual.mean, usual.scale)
    return not (units.helps & (units.size > _PLAIN * usual.row_change)).any()


def _rest(usual: TrainingRange, units: UnitChange, a: np.ndarray, b: float = 0) -> np.ndarray:
    """The size of the change that is left once a·x + b is undone."""
    return change_size(
        units.factor / a, (units.offset - b) / a, usual.mean, usual.scale, units.used
    )


def _power_of_ten(
    usual: TrainingRange, moments: ColumnMoments, units: UnitChange, sound: np.ndarray
) -> np.ndarray:
    """The only one that leaves a change of a `sound` size, or else 1. It suits any class mix."""
    power = 10.0 ** np.round(np.log10(units.factor))
    less, this, more = (_rest(usual, units, k * power) <= _PLAIN * sound for k in (0.1, 1, 10))
    near = np.abs(np.log2(units.factor / power)) < 1
    mean, variance = moments.mean / power[:, None], moments.variance / power[:, None] ** 2
    outside = usual.compare(ColumnMoments(moments.count, mean, variance)).distance > 1
    return np.where(this & ~less & ~more & near & (outside.mean(1) <= STRAYS), power, 1)
