"""What held-out fields say about an answer: how large a set must be, and which rows are unusual."""

from collections.abc import Sequence

import numpy as np

from fieldjax.core._pytree import Leaf, pytree
from fieldjax.sources._episodes import (
    QUANTILE_LEVELS,
    Episodes,
    Regime,
    quantile_at,
    residual_quantiles,
    source_weights,
)
from fieldjax.sources._training_table import TrainingTable


@pytree
class Quantiles:
    """Over held-out rows at `QUANTILE_LEVELS`. Each source has the same total weight."""

    adapted: Leaf  # of the true class's probability
    single: Leaf  # the same, for rows without a field
    scales: Leaf  # of the signs of novelty, which make them one score
    unusualness: Leaf  # of that score

    def sets(self, log_p: np.ndarray, *, coverage: float, adapted: bool) -> np.ndarray:
        """The classes as probable as the true one was in `coverage` of the held-out rows."""
        p, least = np.exp(log_p), quantile_at(self.adapted if adapted else self.single, coverage)
        return p >= np.minimum(least, p.max(1, keepdims=True))

    def novelty(self, log_p: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """The share of held-out rows that looked more usual."""
        scores = _with_doubt(signs, np.exp(log_p.max(1))) @ self.scales
        shares = np.interp(scores, self.unusualness, QUANTILE_LEVELS)
        # Rows beyond all of those still keep their order.
        beyond = np.maximum(scores - self.unusualness[-1], 0)
        return shares - QUANTILE_LEVELS[1] * shares / (1 + beyond)


def _with_doubt(signs: np.ndarray, top: np.ndarray) -> np.ndarray:
    """`Posterior.novelty_signs`, and how far the `top` probability is from 1."""
    return np.c_[signs, np.log(np.maximum(1 - top, 0) + 1e-3)]


def fit_quantiles(
    episodes: Episodes,
    table: TrainingTable,
    regimes: Sequence[Regime],
    *,
    adapted: np.ndarray,
    single: np.ndarray,
    novelty_signs: np.ndarray,
) -> Quantiles:
    """Sets cover each of the `regimes`, and novelty is scaled by the first.

    `adapted` and `single` are probabilities [candidates, rows], with the true class first.
    """

    def thresholds(p: np.ndarray) -> np.ndarray:
        log_loss = residual_quantiles(-np.log(p[0] + 1e-30), episodes, table, regimes)
        return np.exp(-log_loss).astype("f4")

    usual = episodes.of(regimes[0])
    signs = _with_doubt(novelty_signs, adapted.max(0))[usual]
    scales = (1 / (signs.std(0) + 1e-3)).astype("f4")
    _, weights = source_weights(episodes.take(usual), table)
    scores = np.quantile(signs @ scales, QUANTILE_LEVELS, weights=weights, method="inverted_cdf")
    return Quantiles(
        adapted=thresholds(adapted),
        single=thresholds(single),
        scales=scales,
        unusualness=scores.astype("f4"),
    )
