"""Validation episodes: held-out training fields, cut and pooled as new fields may be."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from fieldjax.adapt.plan import BATCH_ROWS
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields

_MOST_FIELDS = 40  # that are held out. More would tell little more.
_MOST_LABELS = 256  # the same for fields of one label, where each is one observation
_RECORDING, _STRETCH = 1024, 128  # rows in an episode in time order, and in one unbroken piece


class Cut(NamedTuple):
    """What an episode is cut from. No draw depends on the number or the order of the rows."""

    table: TrainingTable
    wholes: list[np.ndarray]  # the rows of held-out fields, with this episode's first
    salt: int

    @property
    def rows(self) -> np.ndarray:
        return self.wholes[0]

    @property
    def y(self) -> np.ndarray:
        return self.table.y[self.rows]

    def between(self, low: float, high: float) -> float:
        return np.random.default_rng(self.salt).uniform(low, high)

    def shuffled(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self.table.uniform(rows, self.salt))]

    def pool(self, least: int, most: int) -> np.ndarray:
        """The rows of so many fields together."""
        return np.concatenate(self.wholes[: int(self.between(least, most + 1))])

    def any_class(self) -> int:
        return self.y[self.table.class_draws(self.salt)[self.y].argmin()]


def thinned(cut: Cut) -> np.ndarray:
    return cut.rows[cut.table.uniform(cut.rows, cut.salt) < cut.between(0.3, 0.9)]


def skewed(cut: Cut) -> np.ndarray:
    shares = special.gammaincinv(cut.between(0.2, 1.2), 0.999 * cut.table.class_draws(cut.salt))[
        cut.y
    ]
    return cut.rows[cut.table.uniform(cut.rows, cut.salt) * shares.max() <= shares]


def similar_classes(cut: Cut) -> np.ndarray:
    """These are the easiest to mistake for a style."""
    apart = ((cut.table.means - cut.table.means[cut.any_class()]) ** 2).sum(1)
    return cut.rows[apart[cut.y] <= np.quantile(apart, cut.between(0.1, 0.5))]


def steep(cut: Cut) -> np.ndarray:
    """One class, and in most episodes a few rows of the others."""
    is_common = cut.y == cut.any_class()
    rate = cut.between(-0.04, 0.16) * is_common.sum() / max((~is_common).sum(), 1)
    return cut.rows[is_common | (cut.table.uniform(cut.rows, cut.salt) < rate)]


def few_classes(cut: Cut) -> np.ndarray:
    present = np.unique(cut.y)
    present = present[np.argsort(cut.table.class_draws(cut.salt)[present])]
    return cut.rows[np.isin(cut.y, present[: int(cut.between(2, 4))])]


def tiny(cut: Cut) -> np.ndarray:
    return cut.shuffled(cut.rows)[: int(cut.between(2, 10))]


def pooled(cut: Cut) -> np.ndarray:
    """Several sources that are passed as one. Two are the hardest to tell from one."""
    return cut.pool(2, 4)


def pooled_class(cut: Cut) -> np.ndarray:
    """One class of several sources is as wide as several classes of one."""
    pool = cut.pool(3, 8)
    return cut.shuffled(pool[cut.table.y[pool] == cut.any_class()])[: len(cut.rows)]


class Regime(NamedTuple):
    name: str
    cut: Callable[[Cut], np.ndarray]
    episodes: int  # at most
    stake: float  # its weight in the blend's loss, by how often users will meet it


WHOLE = Regime("whole", lambda cut: cut.rows, _MOST_FIELDS, 7.0)
SKEWED = Regime("skewed", skewed, 24, 1.5)
TINY = Regime("tiny", tiny, 24, 1.0)
REGIMES = (
    WHOLE,
    SKEWED,
    Regime("steep", steep, 40, 2.0),
    TINY,
    Regime("half", thinned, 12, 1.0),
    Regime("few classes", few_classes, 10, 0.7),
    Regime("similar classes", similar_classes, 10, 0.7),
    Regime("pooled", pooled, 18, 2.5),
    Regime("pooled class", pooled_class, 8, 0.5),
)


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Each episode's rows are classified together, by a model that has not seen their field."""

    rows: np.ndarray  # of the table, episode after episode
    episode: np.ndarray  # of each
    regime: np.ndarray  # of each, as a place in `REGIMES`

    def take(self, kept: np.ndarray) -> "Episodes":
        return Episodes(self.rows[kept], self.episode[kept], self.regime[kept])

    def followed_by(self, others: "Episodes | None") -> "Episodes":
        if others is None:
            return self
        numbers = np.append(self.episode, others.episode + self.episode.max() + 1)
        return Episodes(
            np.append(self.rows, others.rows), numbers, np.append(self.regime, others.regime)
        )

    @property
    def fields(self) -> Fields:
        return Fields.numbered(self.episode)

    def links(self, table: TrainingTable) -> np.ndarray:
        """1 where a row follows the one before in time, here as in the table."""
        if table.links is None:
            return np.zeros(len(self.rows), np.float32)
        return table.links[self.rows] * (np.diff(self.rows, prepend=-2) == 1)

    def of(self, regime: Regime) -> np.ndarray:
        """Which rows are in its episodes."""
        return self.regime == REGIMES.index(regime)


def _held_out_fields(table: TrainingTable, most: int = _MOST_FIELDS) -> list[np.ndarray]:
    """They take turns by source, so that the first few come from as many as they can."""
    rows = table.held_out
    fields = np.split(rows, np.flatnonzero(np.diff(table.field[rows])) + 1) if len(rows) else []
    sources = np.array([table.source[field[0]] for field in fields])
    turns = [np.count_nonzero(sources[:k] == sources[k]) for k in range(min(len(fields), 1024))]
    return [fields[k] for k in np.argsort(turns, kind="stable")[:most]]


def draw_episodes(table: TrainingTable, named_mix: str | None = "auto") -> Episodes | None:
    """Of the kinds that a model with this `class_mix` will meet. None if no row can be held out."""
    wholes, regimes = _held_out_fields(table), [WHOLE]
    if named_mix == "one_class":
        fields, regimes = _held_out_fields(table, _MOST_LABELS), [WHOLE, TINY]
        wholes = [rows[table.y[rows] == y] for rows in fields for y in np.unique(table.y[rows])]
        wholes = sorted(wholes, key=lambda rows: table.hashes[rows].min())[:_MOST_LABELS]
    elif named_mix == "auto" and table.has_fields:
        regimes = list(REGIMES)
    wholes, episodes = (
        [_thinned_evenly(table, rows, 16 * table.plan.episode_rows) for rows in wholes],
        [],
    )
    for regime in regimes if wholes else ():
        number, budget = REGIMES.index(regime), regime.episodes * BATCH_ROWS
        for k in range(len(wholes) if regime is WHOLE else regime.episodes):
            turned = wholes[k % len(wholes) :] + wholes[: k % len(wholes)]
            if budget > 0 and len(rows := regime.cut(Cut(table, turned, 100 * number + k))):
                episodes.append((_thinned_evenly(table, rows, table.plan.episode_rows), number))
                budget -= len(episodes[-1][0])
    return joined(episodes) if episodes else None


def _thinned_evenly(table: TrainingTable, rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the `rows`, with the same mix of classes."""
    order = np.lexsort((table.hashes[rows], table.class_draws(0)[table.y[rows]]))
    return rows[order[np.linspace(0, len(rows), min(len(rows), most), False, dtype=int)]]


def ordered_episodes(table: TrainingTable) -> Episodes:
    """Whole held-out fields in time order."""
    return joined([(at_most(rows, _RECORDING, _STRETCH), 0) for rows in _held_out_fields(table)])


def at_most(rows: np.ndarray, count: int, stretch: int) -> np.ndarray:
    """Stretches from all along a long field, so that rows in time order keep their neighbours."""
    return rows[np.arange(len(rows)) // stretch % -(-len(rows) // count) == 0][:count]


def joined(episodes: list[tuple[np.ndarray, int]]) -> Episodes:
    parts, regimes = zip(*episodes, strict=True)
    episode = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    return Episodes(np.concatenate(parts), episode, np.array(regimes)[episode])
