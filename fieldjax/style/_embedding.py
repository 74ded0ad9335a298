"""Takes the units, the offsets and the excess width out of a table."""

import numpy as np

from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree

MOST_FEATURES = 160
_FURTHEST = 100.0  # standard deviations: one wild value must not swamp its field


@pytree
class Embedding:
    """Standard scores of the columns that vary and, for a wide table, their main axes.

    On NumPy arrays it subtracts in float64, so that a large offset costs no digits.
    """

    columns: Leaf
    mean: Leaf
    scale: Leaf
    axes: Leaf | None

    @classmethod
    def fit(cls, x: np.ndarray) -> "Embedding":
        mean, scale = x.mean(0, dtype=float), x.std(0, dtype=float)
        varies = (x.min(0) < x.max(0)) & (scale > 1e-14 * np.abs(mean))
        columns = np.flatnonzero(varies) if varies.any() else np.zeros(1, int)
        scores = cls(columns, mean[columns], np.where(varies, scale, 1)[columns], None)
        if len(columns) <= MOST_FEATURES:
            return scores
        random = np.random.default_rng(0)
        sample = scores(x[random.permutation(len(x))[:8192]])
        axes = random.standard_normal((len(columns), MOST_FEATURES + 32), np.float32)
        for _ in range(5):  # subspace iteration, which stays linear in the width
            axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
        inside = sample @ axes
        axes = axes @ np.linalg.eigh(inside.T @ inside)[1][:, : -MOST_FEATURES - 1 : -1]
        return cls(columns, scores.mean, scores.scale, axes)

    def scores(self, x: Leaf) -> Leaf:
        """The standard scores of the columns that vary."""
        scores = x.take(self.columns, 1) - self.mean
        scores /= self.scale
        return scores.clip(-_FURTHEST, _FURTHEST).astype(np.float32)

    @full_precision
    def __call__(self, x: Leaf) -> Leaf:
        return self.scores(x) if self.axes is None else self.scores(x) @ self.axes
