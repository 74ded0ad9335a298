"""Finds the rows that are equal but for rounding, and whether chance could have made them so."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import sparse, spatial
from scipy.sparse.csgraph import connected_components

from fieldjax.evaluation._rivals import is_number

_COARSEST = 0.25  # rounding, in standard deviations of a column, that still leaves a copy
_FLOAT32, _FLOAT16 = 2.0**-23, 2.0**-11  # relative rounding
_SEARCHED, _NEIGHBOURS = 8, 4  # columns, past which a k-d tree is slow, and rows tried for each
_FEW_VALUES = 20  # columns of so few often depend on each other, which makes ties look unlikely
_ODDS = 1e3  # against chance, over all pairs of rows


@dataclasses.dataclass(frozen=True)
class EqualRows:
    kind: np.ndarray  # [rows] a number that equal rows share
    is_rare: np.ndarray  # [kinds] whether chance would not repeat such a row
    is_measured: np.ndarray  # [kinds] the same, by its columns of many values alone


def equal_rows(table: pd.DataFrame) -> EqualRows:
    x = np.stack([_as_numbers(column) for _, column in table.items()], 1)
    counts = np.array([len(pd.unique(column)) for column in x.T])
    hashes = pd.util.hash_pandas_object(pd.DataFrame(x, copy=False), index=False)
    _, first, of_row = np.unique(hashes, return_index=True, return_inverse=True)
    spread = np.nan_to_num(pd.DataFrame(x, copy=False).std(ddof=0).to_numpy())
    columns = [at for at in np.argsort(-counts, kind="stable") if spread[at] > 0]
    kind = _join_rounded(x[first], spread, columns)

    repeated = np.flatnonzero(np.bincount(kind[of_row])[kind] > 1)
    one_of_each = first[np.unique(kind, return_index=True)[1]]
    rows, (by_all, by_measures) = x[first[repeated]], np.zeros((2, len(repeated)))
    for at in columns if len(repeated) else ():
        by_all += (nats := _surprise(rows[:, at], x[:, at], spread[at]))
        if counts[at] > _FEW_VALUES:
            by_measures += np.minimum(nats, _usual_surprise(x[one_of_each, at]))
    by_measures[(rows == rows[:, :1]).all(1)] = 0  # as a row of zeros, from a sensor that was off

    def are_unlikely(nats: np.ndarray) -> np.ndarray:
        least = pd.Series(nats).groupby(kind[repeated]).min().reindex(range(kind.max() + 1))
        return (least > np.log(_ODDS * len(x) ** 2)).to_numpy()

    # Some measures may be computed from the others, so together they count for half.
    return EqualRows(kind[of_row], are_unlikely(by_all), are_unlikely(by_measures / 2))


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` things, which is the same for those that pairs link."""
    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(links, directed=False)[1]


def _as_numbers(column: pd.Series) -> np.ndarray:
    if not is_number(column):
        return pd.factorize(column)[0].astype(float)
    values = column.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values + 0.0, np.nan)  # -0.0 would hash apart from 0.0


def _join_rounded(x: np.ndarray, spread: np.ndarray, columns: list[int]) -> np.ndarray:
    """A number for each of the distinct rows, shared where one is the other after rounding."""
    if not (searched := columns[:_SEARCHED]):
        return np.arange(len(x))
    points = (x[:, searched] - np.nanmin(x[:, searched], 0)) / spread[searched]
    points[np.isnan(points)] = -1
    tree = spatial.KDTree(points, balanced_tree=False)
    near = np.empty((len(x), _NEIGHBOURS), int)  # roughly, and in the tree's order, is far faster
    _, near[tree.indices] = tree.query(points[tree.indices], _NEIGHBOURS, 1, np.inf, _COARSEST)
    first, place = np.nonzero((near < len(x)) & (near != np.arange(len(x))[:, None]))
    second = near[first, place]
    for at in columns:
        a, b = x[first, at], x[second, at]
        slack = np.maximum(_rounding(a, spread[at]), _rounding(b, spread[at]))
        fits = (np.abs(a - b) <= slack) | (np.isnan(a) & np.isnan(b))
        first, second = first[fits], second[fits]
    return components(first, second, len(x))


def _rounding(values: np.ndarray, spread: float) -> np.ndarray:
    """How far rounding may have moved each value: half of its last digit, or a float's error."""
    with np.errstate(over="ignore"):
        is_half = values.astype(np.float16) == values
    noise, slack = _FLOAT32 * np.abs(values), np.zeros(len(values))
    for unit in 10.0 ** (np.floor(np.log10(spread)) + np.arange(-9, 1)):
        slack[np.abs(np.round(values / unit) * unit - values) <= noise] = unit / 2
    slack = np.maximum(slack, is_half * _FLOAT16 * np.abs(values))
    return np.minimum(slack + 2 * noise, _COARSEST * spread)


def _surprise(values: np.ndarray, column: np.ndarray, spread: float) -> np.ndarray:
    """Minus the log of the chance that another cell of `column` matches each of the `values`."""
    slack, in_order = _rounding(values, spread), np.sort(column)
    near = in_order.searchsorted(values + slack, "right") - in_order.searchsorted(values - slack)
    chance = np.maximum(near - 2, 0) / len(column) + np.maximum(slack / spread, _FLOAT32) / 2
    return np.nan_to_num(-np.log(np.minimum(chance, 1)))


def _usual_surprise(column: np.ndarray) -> float:
    """The same for any two cells. A ratio of small counts has many digits, and yet few values."""
    counts = np.unique(column, return_counts=True)[1]
    return -np.log(((counts * (counts - 1.0)).sum() + 1) / len(column) ** 2)
