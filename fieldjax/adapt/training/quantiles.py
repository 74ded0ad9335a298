"""The thresholds of sets and intervals, and the scale of novelty, from held-out rows."""

from collections.abc import Sequence

import numpy as np

from fieldjax.adapt.training.episodes import Episodes
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.adapt.trust import LEVELS, Trust, novelty_signs

_WORSE = 2.0  # a new source may surprise the model this much more than the worst one so far


def evenly_by_source(episodes: Episodes, table: TrainingTable) -> tuple[np.ndarray, np.ndarray]:
    """Each row's source, and weights that count each once, since its rows are not independent."""
    weights, sources = (
        table.weights[episodes.rows],
        np.unique(table.source[episodes.rows], return_inverse=True)[1],
    )
    for group in episodes.episode, sources:
        weights = weights / np.bincount(group, weights)[group]
    return sources, weights


def surprises(scores: np.ndarray, episodes: Episodes, table: TrainingTable) -> np.ndarray:
    """The score that a new source's rows pass, at each of `LEVELS` as a share of them.

    Of F sources and a new one, the new one is the worst with a chance of 1 / (F + 1). Conformal
    prediction gives it a score of infinity, which makes sets useless with few sources. Here it is
    the worst source so far, with its scores raised.
    """
    sources, weights = evenly_by_source(episodes, table)
    worst = sources == np.bincount(sources, weights * scores).argmax()
    scores, weights = np.append(scores, _WORSE * scores[worst]), np.append(weights, weights[worst])
    found = np.quantile(scores, 1 - LEVELS, weights=weights, method="inverted_cdf")
    return np.where(len(sources) * LEVELS < 1, np.inf, found)  # too few rows to tell


def fit_trust(
    answers: Sequence[np.ndarray],
    strangeness: np.ndarray,
    kinds: Sequence[np.ndarray],
    episodes: Episodes,
    table: TrainingTable,
) -> Trust:
    """Sets cover each of the `kinds` of rows, and novelty is scaled by the first.

    `answers` are probabilities [candidates, rows] with the true class first: adapted, and not.
    """

    def thresholds(p: np.ndarray) -> np.ndarray:
        scores = -np.log(p[0] + 1e-30)
        each = [surprises(scores[k], episodes.take(k), table) for k in kinds if k.any()]
        return np.exp(-np.max(each, 0)).astype("f4")

    signs = novelty_signs(answers[0].max(0), strangeness)[kinds[0]]
    scales = (1 / (signs.std(0) + 1e-3)).astype("f4")
    weights = evenly_by_source(episodes.take(kinds[0]), table)[1]
    usual = np.quantile(signs @ scales, LEVELS, weights=weights, method="inverted_cdf")
    return Trust(thresholds(answers[0]), thresholds(answers[1]), scales, usual.astype("f4"))
