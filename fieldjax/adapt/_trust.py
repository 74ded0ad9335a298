"""What held-out fields say about an answer: how large a set must be, and which rows are unusual."""

import numpy as np

from fieldjax.adapt._episodes import Episodes
from fieldjax.adapt._table import TrainingTable
from fieldjax.core._pytree import Leaf, pytree

_LEVELS = np.linspace(0, 1, 1001)
_DOUBT = 1.0  # the weight of an unsure label beside a poor fit, each in its own standard deviations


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

    def novelty(self, top: np.ndarray, misfit: np.ndarray) -> np.ndarray:
        """The share of held-out rows that looked more usual."""
        scores, last = _signs(top, misfit) @ self.scales, self.unusualness[-1]
        shares = np.interp(scores, self.unusualness, _LEVELS)
        # Rows beyond all of those still keep their order.
        return shares - _LEVELS[1] * shares / (1 + np.maximum(scores - last, 0))


def _signs(top: np.ndarray, misfit: np.ndarray) -> np.ndarray:
    """Of a new class: a row lies far from its class, or its label is unsure."""
    return np.c_[np.log(misfit + 1e-3), np.log(np.maximum(1 - top, 0) + 1e-3)]


def _quantiles(
    values: np.ndarray, rows: np.ndarray, episodes: Episodes, weights: np.ndarray
) -> np.ndarray:
    """Over `rows`, with each training field counted once, since its rows are not independent."""
    source = episodes.sources[episodes.fields.of_row[rows]]
    weights = weights[rows] / np.bincount(source, weights[rows])[source]
    return np.quantile(values[rows], _LEVELS, weights=weights, method="inverted_cdf").astype("f4")


def fit_trust(
    adapted: np.ndarray,
    plain: np.ndarray,
    misfit: np.ndarray,
    episodes: Episodes,
    table: TrainingTable,
) -> Trust:
    """From probabilities [classes, rows] with the true class first."""
    weights, whole = table.weights[episodes.rows], episodes.of("whole")
    kinds = [rows for rows in (whole, episodes.of("skewed")) if rows.any()]
    in_fields, alone = (
        np.min([_quantiles(p[0], rows, episodes, weights) for rows in kinds], 0)
        for p in (adapted, plain)
    )
    signs = _signs(adapted.max(0), misfit)
    scales = np.float32([1, _DOUBT] / (signs[whole].std(0) + 1e-3))
    return Trust(in_fields, alone, scales, _quantiles(signs @ scales, whole, episodes, weights))
