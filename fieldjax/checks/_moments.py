"""Fields as the moments of their columns, and the change of units that those suggest.

NaN stands for a gap and for padding alike, and a statistic of no cells is NaN.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from fieldjax.core._batches import Fields

BATCH_CELLS = 2**16  # which stay in a CPU's cache through several passes
_MOST_ROWS, _MOST_CELLS = 2048, 2**21  # of a field, past which its moments gain nothing of use


def batches(
    x: np.ndarray, fields: Fields, columns: np.ndarray, rows: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Field numbers, and their cells [fields, rows, columns]. A long field gives a sample.

    `fields` group the rows of `x`, or those that `rows` lists.
    """
    most = min(_MOST_ROWS, _MOST_CELLS // x.shape[1])
    for bucket in fields.buckets():
        while len(bucket):
            size = fields.sizes[bucket[0]]
            if size > most:  # by itself, so that its sample does not depend on the other fields
                members, bucket = bucket[:1], bucket[1:]
                kept = np.random.default_rng(0).choice(size, most, replace=False)
                index, real = (a[:, kept] for a in fields.padded(members, size))
            else:
                members, bucket = np.split(bucket, [BATCH_CELLS // (size * x.shape[1]) + 1])
                index, real = fields.padded(members, size)
            cells = x[index if rows is None else rows[index]]
            cells = (cells if len(columns) == x.shape[1] else cells[..., columns]).astype(float)
            cells[~real] = np.nan
            yield members, cells


@dataclasses.dataclass(frozen=True)
class Moments:
    """Each is [fields, columns]."""

    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray  # exactly 0 for equal cells

    @classmethod
    def of(cls, cells: np.ndarray) -> "Moments":
        gaps, origin = np.isnan(cells), cells[:, :1]
        if gaps[:, 0].any():
            origin = np.take_along_axis(cells, gaps.argmin(1, keepdims=True), 1)
        moved, ones = cells - origin, np.ones(cells.shape[1])  # a product sums fastest
        count = np.full(moved[:, 0].shape, len(ones), float)
        if gaps.any():
            moved[gaps], count = 0, count - ones @ gaps
        mean = ones @ moved / count
        variance = np.einsum("frc,frc->fc", moved, moved) / count - mean**2
        return cls(count, origin[:, 0] + mean, np.maximum(variance, 0))

    def without(self, columns: np.ndarray) -> "Moments":
        """These moments, had the cells of `columns` [fields, columns] been missing."""
        mean, variance = (np.where(columns, np.nan, a) for a in (self.mean, self.variance))
        return Moments(self.count * ~columns, mean, variance)

    def spread(self, scale: np.ndarray) -> np.ndarray:
        """A typical column's variance, as a share of that of all training rows."""
        return np.nan_to_num(median(np.where(self.variance > 0, self.variance / scale**2, np.nan)))


def median(values: np.ndarray) -> np.ndarray:
    """The lower median of each row's numbers, without its NaNs."""
    middle = np.maximum((~np.isnan(values)).sum(1, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(np.sort(values, 1), middle, 1)[:, 0]


@dataclasses.dataclass(frozen=True)
class Units:
    """For each field, the likeliest a and b by which it holds a·x + b in place of x."""

    factor: np.ndarray  # a
    offset: np.ndarray  # b
    gain: np.ndarray  # in log likelihood for each cell, over a = 1 and b = 0
    typical_gain: np.ndarray  # that of the median column, which no few columns can raise
    misfit: np.ndarray  # the mean square of the standard scores, once the change is undone
    spread: np.ndarray  # likewise


def fit_units(moments: Moments, mean: np.ndarray, scale: np.ndarray) -> Units:
    """Maximises Σ log s - ((s·x + t - mean) / scale)² / 2 over a field's cells, where s = 1 / a.

    The term log s is the Jacobian, without which s = 0 would always win. The best t matches the
    weighted means, and leaves a quadratic equation for s.
    """
    count, m, v = moments.count, np.nan_to_num(moments.mean), np.nan_to_num(moments.variance)
    cells, weights = count.sum(1, keepdims=True), count / scale**2

    def total(values: np.ndarray) -> np.ndarray:
        return (weights * values).sum(1, keepdims=True)

    centre, trained_centre = (total(a) / weights.sum(1, keepdims=True) for a in (m, mean))
    squares, products = total((m - centre) ** 2 + v), total((m - centre) * (mean - trained_centre))
    s = (products + np.sqrt(products**2 + 4 * squares * cells)) / (2 * squares)
    before = ((m - mean) ** 2 + v) / scale**2
    after = ((s * (m - centre) + trained_centre - mean) ** 2 + s**2 * v) / scale**2
    gains = np.log(s) + (before - after) / 2
    varies = (v > 0) | ((count == 1) & (count.max(1, keepdims=True) == 1))
    return Units(
        factor=1 / s[:, 0],
        offset=(centre - trained_centre / s)[:, 0],
        gain=(count * gains / cells).sum(1),
        typical_gain=median(np.where(varies, gains, np.nan)),
        misfit=(count * after / cells).sum(1),
        spread=np.nan_to_num(moments.spread(scale) * s[:, 0] ** 2),
    )
