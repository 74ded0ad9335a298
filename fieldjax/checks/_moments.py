"""Groups of rows as the moments of their columns. A statistic of no cells is NaN."""

import dataclasses
from typing import Any

import numpy as np

from fieldjax.core._sizes import chunks

FEW_ROWS = 5  # the fewest that say anything about a column


@dataclasses.dataclass(frozen=True)
class ColumnMoments:
    """Each is [groups, columns]."""

    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray  # exactly 0 for equal cells

    @classmethod
    def of(cls, x: np.ndarray, group: np.ndarray, groups: int) -> "ColumnMoments":
        """Of the cells that are not NaN, where `group` numbers each row's group."""
        order, shape = np.argsort(group, kind="stable"), (groups, x.shape[1])
        origin, (count, total, squares) = np.full(shape, np.nan), np.zeros((3, *shape))
        for chunk in chunks(*x.shape):
            cells = x[order[chunk]]
            these, starts, sizes = _runs(group[order[chunk]])
            # Sums are taken about one of a group's own cells, so that no digits cancel.
            first = cells[starts]
            first = np.fmax.reduceat(cells, starts) if np.isnan(first).any() else first
            origin[these] = first = np.where(np.isnan(origin[these]), first, origin[these])
            moved = cells - first.repeat(sizes, 0)
            count[these] += sizes[:, None]
            if (gaps := np.isnan(moved)).any():
                moved[gaps] = 0
                count[these] -= np.add.reduceat(gaps, starts, dtype=float)
            total[these] += np.add.reduceat(moved, starts)
            squares[these] += np.add.reduceat(moved**2, starts)
        mean = total / count
        return cls(count, origin + mean, np.maximum(squares / count - mean**2, 0))

    def __getitem__(self, groups: Any) -> "ColumnMoments":
        return ColumnMoments(self.count[groups], self.mean[groups], self.variance[groups])

    @property
    def rows(self) -> np.ndarray:
        return self.count.max(1)

    def where(self, kept: np.ndarray, other: "ColumnMoments") -> "ColumnMoments":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return ColumnMoments(*(np.where(kept, *pair) for pair in pairs))

    def without(self, columns: np.ndarray) -> "ColumnMoments":
        """These moments, had the cells of `columns` [groups, columns] been missing."""
        mean, variance = (np.where(columns, np.nan, a) for a in (self.mean, self.variance))
        return ColumnMoments(self.count * ~columns, mean, variance)

    def spread(self, scale: np.ndarray) -> np.ndarray:
        """The variance of a typical column that varies, as a share of that of all training rows."""
        return median(np.where(self.variance > 0, self.variance / scale**2, np.nan))

    def widths(self, scale: np.ndarray) -> np.ndarray:
        """Each column's standard deviation, as a multiple of that of a typical column."""
        return np.sqrt(self.variance / self.spread(scale)[:, None]) / scale

    def pooled(self) -> "ColumnMoments":
        """All groups as one."""
        count = self.count.sum(0, keepdims=True)
        mean = np.nansum(self.count * self.mean, 0) / count
        squares = np.nansum(self.count * (self.variance + (self.mean - mean) ** 2), 0)
        return ColumnMoments(count, mean, squares / count)

    def mixed(self, other: "ColumnMoments", share: float) -> "ColumnMoments":
        """Each group with a `share` of its rows replaced by those of the `other`."""
        step = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * step**2) + share * other.variance
        return ColumnMoments(self.count, self.mean + share * step, variance)


def _runs(group: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The value, start and length of each run of equal numbers."""
    edges = np.concatenate([[True], group[1:] != group[:-1], [True]]).nonzero()[0]
    return group[edges[:-1]], edges[:-1], edges[1:] - edges[:-1]


def median(values: np.ndarray) -> np.ndarray:
    """The lower median of each row's numbers, without its NaNs."""
    middle = np.maximum((~np.isnan(values)).sum(1) - 1, 0) // 2
    return np.sort(values, 1)[np.arange(len(values)), middle]
