"""The kinds of field that the regressor is validated on."""

import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.sources._episodes import (
    Cut,
    Episodes,
    Regime,
    draw_episodes,
    in_stretches,
    thinned_cut,
    tiny_cut,
    whole_cut,
)
from fieldjax.sources._training_table import TrainingTable

NARROW_SHARES = 0.15, 0.6  # of a field's rows, in a narrow episode
_STRETCH = 32  # rows in one unbroken piece of a long field


def _neighbours_in(cut: Cut, values: np.ndarray) -> np.ndarray:
    """Rows that are next to each other in `values`."""
    random = np.random.default_rng(cut.salt)
    share, start = random.uniform([NARROW_SHARES[0], 0], [NARROW_SHARES[1], 1])
    count = int(np.ceil(share * len(values)))
    first = int(start * (len(values) - count + 1))
    return cut.rows[np.lexsort((cut.table.hashes[cut.rows], values))[first : first + count]]


def _narrow(cut: Cut) -> np.ndarray:
    """As a young battery, or a clean month."""
    return _neighbours_in(cut, cut.table.given.y[cut.rows])


def _narrow_column(cut: Cut) -> np.ndarray:
    """As one season, which may or may not narrow the target."""
    return _neighbours_in(
        cut, cut.table.x[cut.rows, int(cut.between(0, 1e6)) % cut.table.x.shape[1]]
    )


WHOLE_RANGE = Regime("whole", whole_cut, episodes=256, rows=8192, weight=4.0, seed=0)
NARROW_RANGE = Regime("narrow", _narrow, episodes=96, rows=2048, weight=2.0, seed=1000)
FEW_ROWS = Regime("tiny", tiny_cut, episodes=96, rows=2048, weight=1.0, seed=2000)
TARGET_REGIMES = (
    WHOLE_RANGE,
    NARROW_RANGE,
    FEW_ROWS,
    Regime("narrow column", _narrow_column, episodes=48, rows=2048, weight=1.0, seed=3000),
    # So that being short is no sign of being narrow:
    Regime("half", thinned_cut, episodes=32, rows=2048, weight=1.0, seed=4000),
)


def target_episodes(table: TrainingTable) -> Episodes:
    """The rows of each keep the order of the table."""
    fields = Fields.numbered(table.field).rows()[: WHOLE_RANGE.episodes]
    wholes = [in_stretches(rows, most=table.plan.episode_rows, stretch=_STRETCH) for rows in fields]
    regimes = TARGET_REGIMES if table.has_fields else [WHOLE_RANGE]
    return Episodes.join(draw_episodes(table, wholes, regimes, finish=np.sort), TARGET_REGIMES)


def independent_units(episodes: Episodes, table: TrainingTable) -> int:
    """How many sources the episodes came from or, in a table without fields, how many rows."""
    if table.has_fields:
        return len(np.unique(table.source[episodes.rows]))
    return len(episodes.rows)
