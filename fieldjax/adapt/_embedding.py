"""Takes the units, the offsets and the excess width out of a table."""

import dataclasses

import numpy as np

from fieldjax.adapt._gaps import Imputer
from fieldjax.adapt._tails import Tails
from fieldjax.core._numerics import as_float, full_precision
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._sizes import chunk_rows

MOST_FEATURES = 160
_FURTHEST = 100.0  # standard deviations: one wild value must not swamp its field
_SAMPLE = 8192  # rows that the axes and the imputer are fitted to
# The share of gaps that makes a column absent from a field of at least this many rows.
_ABSENT, _FEWEST_ROWS = 0.9, 8
_SPARE_AXES, _POWER_STEPS = 32, 5


def main_axes(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Of centred rows, by subspace iteration, which stays linear in the width."""
    axes = random.standard_normal((x.shape[1], MOST_FEATURES + _SPARE_AXES), np.float32)
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(x.T @ (x @ axes))[0]
    inside = x @ axes
    return axes @ np.linalg.eigh(inside.T @ inside)[1][:, : -MOST_FEATURES - 1 : -1]


@pytree
class Embedding:
    """Standard scores of the columns that vary and, for a wide table, their main axes.

    On NumPy arrays it subtracts in float64, so that a large offset costs no digits, and fills gaps.
    """

    width: int = static()  # of the table
    columns: Leaf
    mean: Leaf
    scale: Leaf
    axes: Leaf | None
    tails: Tails | None
    imputer: Imputer | None  # without one, a gap takes its column's mean

    @classmethod
    def fit(cls, x: np.ndarray, some: np.ndarray, random: np.random.Generator) -> "Embedding":
        """`some` lists the rows in a random order."""
        seen = ~np.isnan(x)
        counts = np.maximum(seen.sum(0), 1)
        mean = x.sum(0, float, where=seen) / counts
        scale = np.sqrt(sum(np.nansum((part - mean) ** 2, 0) for part in _parts(x)) / counts)
        varies = (np.fmin.reduce(x) < np.fmax.reduce(x)) & (scale > 1e-14 * np.abs(mean))
        columns = np.flatnonzero(varies) if varies.any() else np.zeros(1, int)
        scores = cls(
            x.shape[1],
            columns,
            mean[columns],
            np.where(varies, scale, 1)[columns],
            None,
            None,
            None,
        )
        tails = Tails.fit(scores.with_gaps(x[some[: _SAMPLE // 4]]))
        scores = dataclasses.replace(scores, tails=tails)
        sample = scores.with_gaps(x[some[:_SAMPLE]])
        axes = main_axes(np.nan_to_num(sample), random) if len(columns) > MOST_FEATURES else None
        return dataclasses.replace(scores, axes=axes, imputer=Imputer.fit(sample, axes))

    def check_width(self, width: int) -> None:
        if width != self.width:
            raise ValueError(f"The rows have {width} features, and training had {self.width}.")

    def with_gaps(self, x: Leaf) -> Leaf:
        scores = ((x.take(self.columns, 1) - self.mean) / self.scale).clip(-_FURTHEST, _FURTHEST)
        scores = scores.astype(np.float32) if isinstance(x, np.ndarray) else as_float(scores)
        return self.tails(scores) if self.tails else scores

    def absent(self, x: np.ndarray, field: np.ndarray) -> np.ndarray:
        """[fields, features]: which a field all but never measured. None does, among main axes."""
        if self.axes is not None or not np.isnan(x.min()):
            return np.zeros((field.max() + 1, 1), bool)
        gaps = [np.bincount(field, np.isnan(x[:, column])) for column in self.columns]
        sizes = np.bincount(field)
        return (gaps > _ABSENT * sizes).T & (sizes >= _FEWEST_ROWS)[:, None]

    def moved(self, x: np.ndarray, after: np.ndarray) -> np.ndarray:
        """A copy of `x`, moved in its own units so that it has other `scores`."""
        moved, before = x.copy(), self.scores(x)
        if self.tails:
            before, after = self.tails.inverse(before), self.tails.inverse(after)
        moved[:, self.columns] += (after - before) * self.scale
        return moved

    def scores(self, x: Leaf) -> Leaf:
        """The standard scores of the columns that vary."""
        if not isinstance(x, np.ndarray):
            return self.with_gaps(x)
        return np.concatenate([self._filled(self.with_gaps(part)) for part in _parts(x)])

    def _filled(self, scores: np.ndarray) -> np.ndarray:
        if (rows := np.isnan(scores).any(1)).any():
            scores[rows] = (self.imputer.fill if self.imputer else np.nan_to_num)(scores[rows])
        return scores

    @full_precision
    def __call__(self, x: Leaf) -> Leaf:
        if self.axes is None:
            return self.scores(x)
        if not isinstance(x, np.ndarray):
            return self.scores(x) @ self.axes
        return np.concatenate([self.scores(part) @ self.axes for part in _parts(x)])


def _parts(x: np.ndarray) -> list[np.ndarray]:
    """So that no float64 copy of a whole table is made."""
    size = chunk_rows(8 * x.shape[1], least=256)
    return [x[start : start + size] for start in range(0, len(x), size)]
