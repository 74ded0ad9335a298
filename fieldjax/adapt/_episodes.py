"""Validation episodes: held-out training fields, cut and pooled as new fields may be."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fieldjax.adapt._table import TrainingTable
from fieldjax.core._batches import Fields
from fieldjax.core._sizes import power_of_two


class Regime(NamedTuple):
    most_fields: int
    most_rows: int
    stake: float  # its weight in the blend's loss
    posing: float = 0  # the share of its fields that hide from the gates how small they are


REGIMES = {
    "whole": Regime(48, 12_288, 5.0),
    "half": Regime(12, 2048, 1.0),
    "skewed": Regime(28, 4096, 1.0, 1 / 3),
    "similar classes": Regime(16, 2048, 2.0, 1 / 3),
    "one class": Regime(24, 2048, 1.0, 1),
    "tiny": Regime(32, 512, 1.0),
    "pooled": Regime(8, 1024, 0.5, 1),
    "pooled class": Regime(12, 1024, 1.0, 1),
}
_MOST_SOURCES = 60
# Rows in an episode. Fields differ more than their rows do, so many short ones say the most.
_LONGEST = 256
_ROWS_FOR_EACH_CLASS = 8
_SKEWS = 0.3, 0.6, 1.5  # shapes of the gamma distributions that class shares are drawn from
_TINY = 2, 9
_POOLED = 2, 9
_RECORDING, _STRETCH = 1024, 128  # rows in an episode in time order, and in one unbroken piece
_RECORDED_ROWS = 12_288


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Each episode's rows are classified together, by a model that has not seen their field."""

    rows: np.ndarray  # of the table, episode after episode
    fields: Fields  # the episode of each
    regimes: np.ndarray  # [episodes] places in `REGIMES`
    sources: np.ndarray  # [episodes]: the field that each is cut from, or the first of a pool

    @property
    def longest(self) -> int:
        return int(self.fields.sizes.max())

    def of(self, regime: str) -> np.ndarray:
        """Which rows are in episodes of this regime."""
        return self.regimes[self.fields.of_row] == list(REGIMES).index(regime)


def _held_out_fields(table: TrainingTable) -> list[np.ndarray]:
    held_out = table.held_out()
    starts = np.flatnonzero(np.diff(table.field[held_out])) + 1
    return np.split(held_out, starts)[:_MOST_SOURCES] if len(held_out) else []


def _whole_fields(table: TrainingTable) -> Iterator[np.ndarray]:
    """The held-out fields. A long one is thinned evenly, which keeps its mix."""
    longest = np.clip(power_of_two(_ROWS_FOR_EACH_CLASS * table.classes), _LONGEST, 4 * _LONGEST)
    longest = max(longest, power_of_two(table.classes + 1))
    for rows in _held_out_fields(table):
        rows = rows[np.lexsort((table.hashes[rows], table.y[rows]))]
        yield rows[np.linspace(0, len(rows), min(len(rows), longest), False, dtype=int)]


def _cut(
    regime: str, k: int, wholes: list[np.ndarray], table: TrainingTable, random: np.random.Generator
) -> np.ndarray:
    """An episode from the k-th whole field. No draw depends on how many rows there are."""
    rows, salt = wholes[k], int(random.integers(2**62))
    chosen = table.y[rows[table.uniform(rows, salt + 1).argmin()]]
    present = np.unique(table.y[rows])
    if regime.startswith("pooled"):
        count = min(int(random.integers(*_POOLED)), len(wholes))
        pool = np.concatenate([wholes[(k + j) % len(wholes)] for j in range(count)])
        pool = pool[table.y[pool] == chosen] if regime == "pooled class" else pool
        return pool[np.argsort(table.uniform(pool, salt))[: len(rows)]]
    labels, draws = table.y[rows], table.uniform(rows, salt)
    match regime:
        case "half":
            return rows[draws < random.uniform(0.5, 0.9)]
        case "skewed":
            shares = random.gamma(random.choice(_SKEWS), size=table.classes)[labels] + 1e-9
            return rows[draws < shares / shares.max()]
        case "similar classes":  # these are the easiest to mistake for a style
            apart = ((table.means - table.means[chosen]) ** 2).sum(1)
            return rows[apart[labels] <= np.quantile(apart, random.uniform(0.1, 0.5))]
        case "one class":
            return rows[labels == random.choice(present)]
        case "tiny":
            return rows[np.argsort(draws)[: random.integers(*_TINY)]]
    return rows


def draw_episodes(table: TrainingTable, regimes: list[str]) -> Episodes | None:
    """Episodes of these regimes, or None if no row can be held out."""
    wholes, episodes = list(_whole_fields(table)), []
    for number, (regime, (most, budget, *_)) in enumerate(REGIMES.items()):
        if regime not in regimes or not wholes:
            continue
        for k in range(min(most, len(wholes)) if regime == "whole" else most):
            random = np.random.default_rng([table.seed, number, k])
            if len(rows := _cut(regime, k % len(wholes), wholes, table, random)):
                episodes.append((rows, number, table.field[rows[0]]))
            budget -= len(rows)
            if budget <= 0 and k >= table.folds:
                break
    return _joined(episodes) if episodes else None


def ordered_episodes(table: TrainingTable) -> Episodes:
    """Whole held-out fields in time order. A long one gives stretches from all along it."""
    episodes = []
    for rows in _held_out_fields(table):
        stretch = np.arange(len(rows)) // _STRETCH
        rows = rows[stretch % -(-len(rows) // _RECORDING) == 0][:_RECORDING]
        episodes.append((rows, 0, table.field[rows[0]]))
    lengths = np.cumsum([len(rows) for rows, *_ in episodes])
    return _joined(episodes[: np.searchsorted(lengths, _RECORDED_ROWS) + 1])


def _joined(episodes: list[tuple[np.ndarray, int, int]]) -> Episodes:
    parts, regimes, sources = zip(*episodes, strict=True)
    of_row = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    fields = Fields(np.arange(len(parts)), of_row)
    return Episodes(np.concatenate(parts), fields, np.array(regimes), np.array(sources))
