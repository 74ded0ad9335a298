"""What held-out fields say about an answer: how large a set must be, and which rows are unusual."""

import numpy as np

from fieldjax.core._pytree import Leaf, pytree

LEVELS = np.linspace(0, 1, 1001)


@pytree
class Trust:
    """Quantiles at `LEVELS` over held-out rows, in which each field has the same total weight."""

    adapted: Leaf  # of the true class's probability
    single: Leaf  # the same, for rows without a field
    scales: Leaf  # of the `novelty_signs`
    unusualness: Leaf

    def sets(self, coverage: float, adapted: bool, log_p: np.ndarray) -> np.ndarray:
        """The classes as probable as the true one was in `coverage` of the held-out rows."""
        p, quantiles = np.exp(log_p), self.adapted if adapted else self.single
        least = quantiles[int((1 - coverage) * (len(quantiles) - 1) + 1e-6)]
        return p >= np.minimum(least, p.max(1, keepdims=True))

    def novelty(self, top: np.ndarray, strangeness: np.ndarray) -> np.ndarray:
        """The share of held-out rows that looked more usual."""
        scores, last = novelty_signs(top, strangeness) @ self.scales, self.unusualness[-1]
        shares = np.interp(scores, self.unusualness, LEVELS)
        # Rows beyond all of those still keep their order.
        return shares - LEVELS[1] * shares / (1 + np.maximum(scores - last, 0))


def novelty_signs(top: np.ndarray, strangeness: np.ndarray) -> np.ndarray:
    """Of a new class: a row's `strangeness`, and how unsure its label is."""
    return np.c_[strangeness, np.log(np.maximum(1 - top, 0) + 1e-3)]
