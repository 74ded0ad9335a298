"""Validation episodes for numeric targets: held-out fields, whole, narrow and tiny."""

import dataclasses

import numpy as np

from fieldjax.adapt.training.episodes import Cut, Episodes, Regime, at_most, joined, thinned, tiny
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields

NARROW_SHARES = 0.15, 0.6  # of a field's rows, in a narrow episode
_ROWS, _STRETCH = 8192, 32  # in all whole episodes, and in one unbroken piece of a long field


def _stretch(cut: Cut, values: np.ndarray) -> np.ndarray:
    """Rows that are next to each other in `values`."""
    share, start = np.random.default_rng(cut.salt).uniform(
        [NARROW_SHARES[0], 0], [NARROW_SHARES[1], 1]
    )
    count = int(np.ceil(share * len(values)))
    first = int(start * (len(values) - count + 1))
    return cut.rows[np.lexsort((cut.table.hashes[cut.rows], values))[first : first + count]]


def narrow(cut: Cut) -> np.ndarray:
    """As a young battery, or a clean month."""
    return _stretch(cut, cut.table.given.y[cut.rows])


def narrow_column(cut: Cut) -> np.ndarray:
    """As one season, which may or may not narrow the target."""
    return _stretch(cut, cut.table.x[cut.rows, int(cut.between(0, 1e6)) % cut.table.x.shape[1]])


WHOLE = Regime("whole", lambda cut: cut.rows, 256, 4.0)
NARROW = Regime("narrow", narrow, 96, 2.0)
TINY = Regime("tiny", tiny, 96, 1.0)
REGIMES = (
    WHOLE,
    NARROW,
    TINY,
    Regime("narrow column", narrow_column, 48, 1.0),
    Regime("half", thinned, 32, 1.0),  # so that being short is no sign of being narrow
)


def with_random_folds(table: TrainingTable) -> TrainingTable:
    """Holding out whole clusters of fields, as the classifier does, would test extrapolation.

    A regressor can be many times worse at that, and its weights and intervals would be for that.
    """
    return dataclasses.replace(table, fold=table.source % table.plan.folds)


def draw_episodes(table: TrainingTable) -> Episodes:
    """Each episode's `regime` is a place in `REGIMES`. Its rows keep the order of the table."""
    fields = Fields.numbered(table.field).rows()[: WHOLE.episodes]
    wholes, episodes = [at_most(rows, table.plan.episode_rows, _STRETCH) for rows in fields], []
    for number, regime in enumerate(REGIMES if table.has_fields else [WHOLE]):
        budget = _ROWS if regime is WHOLE else _ROWS // 4
        for k in range(len(wholes) if regime is WHOLE else regime.episodes):
            cut = Cut(table, [wholes[k % len(wholes)]], 1000 * number + k)
            if budget > 0 and len(rows := np.sort(regime.cut(cut))):
                episodes.append((rows, number))
                budget -= len(rows)
    return joined(episodes)
