"""The kinds of field that the classifier is validated on."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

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
from fieldjax.sources._plan import BATCH_ROWS
from fieldjax.sources._training_table import TrainingTable

_MOST_FIELDS = 40  # that are held out. More would tell little more.
_MOST_LABELS = 256  # the same for fields of one label, where each is one observation
_RECORDING, _STRETCH = 1024, 128  # rows in an episode in time order, and in one unbroken piece


def _skewed(cut: Cut) -> np.ndarray:
    """Thinned to a mix that is drawn from a Dirichlet distribution."""
    draws = 0.999 * cut.table.class_draws(cut.salt)
    shares = special.gammaincinv(cut.between(0.2, 1.2), draws)[cut.y]
    return cut.rows[cut.table.uniform(cut.rows, cut.salt) * shares.max() <= shares]


def _similar_classes(cut: Cut) -> np.ndarray:
    """These are the easiest to mistake for a style."""
    apart = ((cut.table.means - cut.table.means[cut.any_class()]) ** 2).sum(1)
    return cut.rows[apart[cut.y] <= np.quantile(apart, cut.between(0.1, 0.5))]


def _steep(cut: Cut) -> np.ndarray:
    """One class, and in most episodes a few rows of the others."""
    is_common = cut.y == cut.any_class()
    rate = cut.between(-0.04, 0.16) * is_common.sum() / max((~is_common).sum(), 1)
    return cut.rows[is_common | (cut.table.uniform(cut.rows, cut.salt) < rate)]


def _few_classes(cut: Cut) -> np.ndarray:
    present = np.unique(cut.y)
    present = present[np.argsort(cut.table.class_draws(cut.salt)[present])]
    return cut.rows[np.isin(cut.y, present[: int(cut.between(2, 4))])]


def _pooled(cut: Cut) -> np.ndarray:
    """Several sources that are passed as one. Two are the hardest to tell from one."""
    return cut.pool(2, 4)


def _pooled_class(cut: Cut) -> np.ndarray:
    """One class of several sources is as wide as several classes of one."""
    pool = cut.pool(3, 8)
    return cut.shuffled(pool[cut.table.y[pool] == cut.any_class()])[: len(cut.rows)]


def _regime(
    name: str, cut: Callable[[Cut], np.ndarray], *, episodes: int, weight: float, seed: int
) -> Regime:
    return Regime(name, cut, episodes, rows=episodes * BATCH_ROWS, weight=weight, seed=seed)


WHOLE_FIELDS = _regime("whole", whole_cut, episodes=_MOST_FIELDS, weight=7.0, seed=0)
SKEWED_FIELDS = _regime("skewed", _skewed, episodes=24, weight=1.5, seed=100)
TINY_FIELDS = _regime("tiny", tiny_cut, episodes=24, weight=1.0, seed=300)
CLASS_REGIMES = (
    WHOLE_FIELDS,
    SKEWED_FIELDS,
    _regime("steep", _steep, episodes=40, weight=2.0, seed=200),
    TINY_FIELDS,
    _regime("half", thinned_cut, episodes=12, weight=1.0, seed=400),
    _regime("few classes", _few_classes, episodes=10, weight=0.7, seed=500),
    _regime("similar classes", _similar_classes, episodes=10, weight=0.7, seed=600),
    _regime("pooled", _pooled, episodes=18, weight=2.5, seed=700),
    _regime("pooled class", _pooled_class, episodes=8, weight=0.5, seed=800),
)


def class_episodes(table: TrainingTable, named_mix: str | None = "auto") -> Episodes | None:
    """Of the kinds that a model with this `class_mix` will meet. None if no row can be held out."""
    wholes, regimes = _held_out_fields(table), [WHOLE_FIELDS]
    if named_mix == "one_class":
        fields, regimes = _held_out_fields(table, _MOST_LABELS), [WHOLE_FIELDS, TINY_FIELDS]
        wholes = [rows[table.y[rows] == y] for rows in fields for y in np.unique(table.y[rows])]
        wholes = sorted(wholes, key=lambda rows: table.hashes[rows].min())[:_MOST_LABELS]
    elif named_mix == "auto" and table.has_fields:
        regimes = list(CLASS_REGIMES)
    if not wholes:
        return None
    most = table.plan.episode_rows
    wholes = [_thin_evenly(table, rows, 16 * most) for rows in wholes]
    shorten = functools.partial(_thin_evenly, table, most=most)
    return Episodes.join(draw_episodes(table, wholes, regimes, finish=shorten), CLASS_REGIMES)


def ordered_episodes(table: TrainingTable) -> Episodes:
    """Whole held-out fields in time order."""
    recordings = [
        (in_stretches(rows, most=_RECORDING, stretch=_STRETCH), WHOLE_FIELDS)
        for rows in _held_out_fields(table)
    ]
    return Episodes.join(recordings, CLASS_REGIMES)


def _held_out_fields(table: TrainingTable, most: int = _MOST_FIELDS) -> list[np.ndarray]:
    """They take turns by source, so that the first few come from as many as they can."""
    rows = table.held_out
    fields = np.split(rows, np.flatnonzero(np.diff(table.field[rows])) + 1) if len(rows) else []
    sources = np.array([table.source[field[0]] for field in fields])
    turns = [np.count_nonzero(sources[:k] == sources[k]) for k in range(min(len(fields), 1024))]
    return [fields[k] for k in np.argsort(turns, kind="stable")[:most]]


def _thin_evenly(table: TrainingTable, rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the `rows`, with the same mix of classes."""
    order = np.lexsort((table.hashes[rows], table.class_draws(0)[table.y[rows]]))
    return rows[order[np.linspace(0, len(rows), min(len(rows), most), False, dtype=int)]]
