"""What held-out fields say about an answer: how large a set must be, and which rows are unusual."""

import numpy as np

from fieldjax.adapt._episodes import Episodes
from fieldjax.adapt._table import TrainingTable
from fieldjax.core._pytree import Leaf, pytree

_LEVELS = np.linspace(0, 1, 1001)
# With F fields, sets aim at F / (F + this) of the misses allowed, since the blend saw these rows.
_MARGIN = 4
_SAY = np.array([0.7, 1.0, 1.0])  # of the `_signs`, each in its own standard deviations


@pytree
class Trust:
    """Quantiles over held-out rows, in which each field has the same total weight."""

    adapted: Leaf  # of the true class's probability
    single: Leaf  # the same, for rows without a field
    scales: Leaf  # [signs]: of the signs of a new class
    unusualness: Leaf

    def sets(self, coverage: float, adapted: bool, log_p: np.ndarray) -> np.ndarray:
        """The classes as probable as the true one was in `coverage` of the held-out rows."""
        p, quantiles = np.exp(log_p), self.adapted if adapted else self.single
        least = quantiles[int((1 - coverage) * (len(quantiles) - 1) + 1e-6)]
        return p >= np.minimum(least, p.max(1, keepdims=True))

    def novelty(self, top: np.ndarray, strangeness: np.ndarray) -> np.ndarray:
        """The share of held-out rows that looked more usual."""
        scores, last = _signs(top, strangeness) @ self.scales, self.unusualness[-1]
        shares = np.interp(scores, self.unusualness, _LEVELS)
        # Rows beyond all of those still keep their order.
        return shares - _LEVELS[1] * shares / (1 + np.maximum(scores - last, 0))


def _signs(top: np.ndarray, strangeness: np.ndarray) -> np.ndarray:
    """Of a new class: a row's `strangeness`, and how unsure its label is."""
    return np.c_[strangeness, np.log(np.maximum(1 - top, 0) + 1e-3)]


def _quantiles(
    values: np.ndarray, rows: np.ndarray, episodes: Episodes, weights: np.ndarray
) -> np.ndarray:
    """Over `rows`, with each training field counted once, since its rows are not independent."""
    episode, weights = episodes.fields.of_row[rows], weights[rows]
    for group in episode, episodes.sources[episode]:
        weights = weights / np.bincount(group, weights)[group]
    return np.quantile(values[rows], _LEVELS, weights=weights, method="inverted_cdf").astype("f4")


def fit_trust(
    adapted: np.ndarray,
    plain: np.ndarray,
    strangeness: np.ndarray,
    episodes: Episodes,
    table: TrainingTable,
) -> Trust:
    """From probabilities [classes, rows] with the true class first."""
    weights, whole = table.weights[episodes.rows], episodes.of("whole")
    kinds = [rows for rows in (whole, episodes.of("skewed")) if rows.any()]

    def thresholds(p: np.ndarray) -> np.ndarray:
        least = np.min([_quantiles(p[0], rows, episodes, weights) for rows in kinds], 0)
        fields = len(np.unique(episodes.sources))
        return np.interp(_LEVELS * fields / (fields + _MARGIN), _LEVELS, least).astype("f4")

    signs = _signs(adapted.max(0), strangeness)
    scales = (_SAY / (signs[whole].std(0) + 1e-3)).astype("f4")
    return Trust(
        thresholds(adapted),
        thresholds(plain),
        scales,
        _quantiles(signs @ scales, whole, episodes, weights),
    )
