"""Takes the units, the offsets and the excess width out of a table, in float64 on the host."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from fieldjax._pytree import pytree

MOST_FEATURES = 160
_FURTHEST = 100.0  # standard deviations: one wild value must not swamp its field


@pytree
class Embedding:
    """Standard scores of the columns that vary and, for a wide table, their main axes."""

    mean: np.ndarray
    scale: np.ndarray  # 0 for a constant column
    axes: np.ndarray | None

    @classmethod
    def fit(cls, x: np.ndarray) -> "Embedding":
        mean, scale = x.mean(0, dtype=float), x.std(0, dtype=float)
        scale[scale <= 2 * np.finfo(float).eps * len(x) ** 0.5 * np.abs(mean)] = 0
        scale[x.min(0) == x.max(0)] = 0
        scores = cls(mean, scale, None)
        if np.count_nonzero(scale) <= MOST_FEATURES:
            return scores
        sample = scores(x[np.random.default_rng(0).permutation(len(x))[:8192]])
        return cls(
            mean, scale, randomized_svd(sample, MOST_FEATURES, n_iter=4, random_state=0)[2].T
        )

    def scores(self, x: np.ndarray) -> np.ndarray:
        """The standard scores of the columns that vary."""
        varies = self.scale > 0
        scores = (x if varies.all() else x[:, varies]) - self.mean[varies]
        scores /= self.scale[varies]
        return scores.clip(-_FURTHEST, _FURTHEST, out=scores).astype(np.float32)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if not self.scale.any():
            return np.zeros((len(x), 1), np.float32)
        return self.scores(x) if self.axes is None else self.scores(x) @ self.axes
