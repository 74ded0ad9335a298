"""What the training rows show to be usual, as the limits that a new field is held to.

A new field may have any mix of classes and any size. So the limits come from groups of training
rows: whole fields, their single classes, fields with a skewed mix, and single rows.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from fieldjax.checks._moments import FEW_ROWS, ColumnMoments
from fieldjax.checks._units import UnitChange, fit_units
from fieldjax.core._devices import extreme, joined, summed

FAR = 2  # reaches
STRAYS = 0.05  # the share of a field's rows or columns that may be unlike the rest by chance
MANY_ROWS = 4 * FEW_ROWS
_MOST_FIELDS, _MOST_CELLS = 256, 2**21  # that the groups come from, so that the cost is bounded
_SKEW = 2 / 3  # the share of a field that one class takes over, in a skewed group
_NEARLY_WHOLE = 4 / 3  # how much smaller or worse fitted than training fields a whole one is
_NARROWER = 10  # than in any training field or class
_WILD, _WILDEST = 10.0, 1000.0  # reaches, in a normal column and in the heaviest tail
_NORMAL_REACH = 3  # in standard deviations
_LEAST_CHANGE, _LEAST_IN_PART = 0.25, 0.5  # which any source, and any part of one, may show


@dataclasses.dataclass(frozen=True)
class TrainingRange:
    measured: np.ndarray  # the positions of the columns that are no indicators of a category
    columns: np.ndarray  # those of them that vary, which the arrays below describe
    mean: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    narrowest: np.ndarray  # the least of `ColumnMoments.widths` in a sound field
    flat_rows: np.ndarray  # how many rows it takes to show that
    commonest: np.ndarray  # a value that may mean "none", and so fill a sound field, or NaN
    margin: float  # on every limit, as a few fields understate how fields differ
    whole_rows: float  # the fewest with which a field passes for a whole one
    whole_miss: float  # and the most of `UnitChange.miss` for its `UnitChange.spread`
    # The largest change of units that sound rows seem to show.
    whole_change: float  # in a field, or a class that can pass for one
    broad_change: float  # in any group that is `UnitChange.broad`
    group_change: float  # in any group
    row_change: float  # in a single row

    @property
    def reach(self) -> np.ndarray:
        """How far from its mean each column went, with the margin: the unit of all distances."""
        return self.margin * np.maximum(self.high - self.mean, self.mean - self.low)

    @property
    def wild(self) -> np.ndarray:
        """How far from the mean a wild cell lies. Records in a heavy tail grow by factors."""
        tails = self.reach / (self.margin * _NORMAL_REACH * self.scale)
        return self.reach * (_WILD**tails).clip(_WILD, _WILDEST)

    def compare(self, moments: ColumnMoments) -> "Comparison":
        distance = np.sqrt((moments.mean - self.mean) ** 2 + moments.variance) / self.reach
        if (flat := moments.count >= self.flat_rows).any():
            narrow = self.margin * moments.widths(self.scale) < self.narrowest
            flat &= np.where(moments.variance > 0, narrow, moments.mean != self.commonest)
        return Comparison(moments, distance, flat)


class Comparison(NamedTuple):
    """Of groups of rows with the training range. Each is [groups, columns]."""

    moments: ColumnMoments
    distance: np.ndarray  # from the training mean, as a root mean square in reaches
    flat: np.ndarray  # whether the column varies too little to be sound


def _margin(fields: int) -> float:
    """33 for one field, 9 for two, 3 for three and 1.5 for five, much as Student's quantiles go."""
    return 1 + 8 / max(fields - 1, 0.5) ** 2


@np.errstate(all="ignore")
def fit_range(
    x: np.ndarray, y: np.ndarray, field: np.ndarray | None, measured: np.ndarray
) -> TrainingRange | None:
    """The range of the columns at `measured`, or None where there is too little to go by.

    `y` and `field` number the rows' classes and fields from 0. Gaps and wild cells are NaN.
    Hosts that train together each measure their own groups, and take the loosest of their limits.
    """
    low, high = (extreme(end, end.reduce(x)[measured].astype(float)) for end in (np.fmin, np.fmax))
    varies, count = high - low > 1e-12 * np.abs(high), summed(len(x))
    if count < MANY_ROWS or not varies.any():
        return None
    margin = _margin(summed(2 if field is None else len(np.unique(field))))  # no groups: a few
    field = np.zeros(len(x), int) if field is None else field
    columns, low, high, sizes = measured[varies], low[varies], high[varies], np.bincount(field)
    rows = _sample(field, len(columns))
    cells, y, field = x[rows][:, columns], y[rows], field[rows]
    ids, field = np.unique(field, return_inverse=True)
    pairs, pair = np.unique(y.astype(int) * len(ids) + field, return_inverse=True)
    wholes, classes = (
        ColumnMoments.of(cells, field, len(ids)),
        ColumnMoments.of(cells, pair, len(pairs)),
    )
    overall = ColumnMoments(**joined(vars(wholes.pooled()))).pooled()
    mean = np.where(overall.count[0] > 0, overall.mean[0], low)
    # A sample may miss the few rows in which a sparse column varies.
    scale = np.fmax(np.sqrt(overall.variance[0]), (high - low) / np.sqrt(2 * count))

    skewed = wholes[pairs % len(ids)].mixed(classes, _SKEW)
    units = [fit_units(groups, mean, scale) for groups in (wholes, classes, skewed)]
    some = cells[:: cells.size // (_MOST_CELLS // 8) + 1]
    single = fit_units(ColumnMoments.of(some, np.arange(len(some)), len(some)), mean, scale)
    widths = [np.where(g.count >= FEW_ROWS, g.widths(scale), np.nan) for g in (wholes, classes)]
    broad = [_largest(units[0]), *(_largest(each, each.helps & each.broad) for each in units[1:])]
    any_group = max(broad[0], *(_largest(each, each.helps) for each in units[1:]))
    values, repeats = joined([each[None] for each in _commonest(cells)])
    narrowest = extreme(np.fmin, np.fmin.reduce(np.vstack(widths)))
    miss = extreme(np.fmax, np.fmax.reduce(units[0].miss / units[0].spread))
    return TrainingRange(
        *(measured, columns, mean, scale, low, high),
        narrowest=np.minimum(narrowest, 1 / _NARROWER) / _NARROWER,
        flat_rows=extreme(np.fmax, _flat_rows(cells, field, sizes[ids])),
        commonest=values[repeats.argmax(0), np.arange(len(columns))],
        margin=margin,
        whole_rows=float(np.median(joined(sizes))) / _NEARLY_WHOLE,
        whole_miss=_NEARLY_WHOLE * float(miss),
        whole_change=max(broad[:2]),
        broad_change=max(*broad, _LEAST_IN_PART),
        group_change=any_group,
        row_change=max(any_group, _largest(single, single.helps)),
    )


def _sample(field: np.ndarray, width: int) -> np.ndarray:
    """All rows or, of a large table, some rows of some fields, whatever their ids."""
    if len(field) * width <= _MOST_CELLS:
        return np.arange(len(field))
    rows = np.random.default_rng(0).permutation(len(field))
    first = np.sort(np.unique(field[rows], return_index=True)[1])[:_MOST_FIELDS]
    return rows[np.isin(field[rows], field[rows[first]])][: max(_MOST_CELLS // width, 256)]


def _largest(units: UnitChange, among: np.ndarray | bool = True) -> float:
    largest = units.size.max(where=among & np.isfinite(units.size), initial=_LEAST_CHANGE)
    return float(extreme(np.fmax, largest))


def _commonest(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's commonest value, or NaN if none repeats, and how often it repeats."""
    rising, place = np.sort(cells, 0), np.arange(len(cells))[:, None]
    is_new = np.diff(rising, axis=0, prepend=np.nan) != 0
    repeats = place - np.maximum.accumulate(place * is_new)
    values = rising[repeats.argmax(0), np.arange(cells.shape[1])]
    return np.where(repeats.any(0), values, np.nan).astype(float), repeats.max(0)


def _flat_rows(cells: np.ndarray, field: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Twice as many as ever tied in a field. No number will do if half of a field did."""
    most = []
    for number in np.argsort(-sizes)[:_MOST_FIELDS]:
        if len(own := cells[field == number]) >= FEW_ROWS:
            share = _commonest(own)[1] / len(own)
            most.append(np.where(2 * share < 1, FEW_ROWS + 2 * share * sizes[number], np.inf))
    return np.max(most, 0) if most else np.full(cells.shape[1], np.inf)
