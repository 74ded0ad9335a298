"""Validation episodes: held-out training fields, cut and pooled as new fields may be.

Each model lists its *regimes*, the kinds of new field that it prepares for. The rows of an episode
are answered together, by a model that was fitted without their fold.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.learners._views import Views
from fieldjax.sources._fields import FieldRows, batched, view_rows
from fieldjax.sources._training_table import TrainingTable

QUANTILE_LEVELS = np.linspace(0, 1, 1001)
_WORSE = 2.0  # a new source's residuals may be this much larger than the worst one's so far


class Cut(NamedTuple):
    """What one episode is cut from. No draw depends on the number or the order of the rows."""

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
        """A uniform draw."""
        return np.random.default_rng(self.salt).uniform(low, high)

    def shuffled(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self.table.uniform(rows, self.salt))]

    def pool(self, least: int, most: int) -> np.ndarray:
        """The rows of a random number of fields together."""
        return np.concatenate(self.wholes[: int(self.between(least, most + 1))])

    def any_class(self) -> int:
        return self.y[self.table.class_draws(self.salt)[self.y].argmin()]


class Regime(NamedTuple):
    """A kind of episode."""

    name: str
    cut: Callable[[Cut], np.ndarray]  # picks the rows of one episode
    episodes: int  # at most
    rows: int  # no episode is added once all have so many
    weight: float  # in the loss, by how often users will meet it
    seed: int


def whole_cut(cut: Cut) -> np.ndarray:
    return cut.rows


def thinned_cut(cut: Cut) -> np.ndarray:
    return cut.rows[cut.table.uniform(cut.rows, cut.salt) < cut.between(0.3, 0.9)]


def tiny_cut(cut: Cut) -> np.ndarray:
    return cut.shuffled(cut.rows)[: int(cut.between(2, 10))]


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Arrays by row, episode after episode."""

    rows: np.ndarray  # positions in the training table
    episode: np.ndarray  # numbered from 0
    regime: np.ndarray  # positions in `regimes`
    regimes: Sequence[Regime]

    @classmethod
    def join(cls, episodes: Sequence[tuple[np.ndarray, Regime]], regimes: Sequence[Regime]) -> Self:
        episode = np.repeat(np.arange(len(episodes)), [len(rows) for rows, _ in episodes])
        return cls(
            rows=np.concatenate([rows for rows, _ in episodes]),
            episode=episode,
            regime=np.array([regimes.index(regime) for _, regime in episodes])[episode],
            regimes=regimes,
        )

    def take(self, kept: np.ndarray) -> Self:
        return replace(
            self, rows=self.rows[kept], episode=self.episode[kept], regime=self.regime[kept]
        )

    def followed_by(self, others: Self) -> Self:
        return replace(
            self,
            rows=np.append(self.rows, others.rows),
            episode=np.append(self.episode, others.episode + self.episode.max() + 1),
            regime=np.append(self.regime, others.regime),
        )

    def of(self, regime: Regime) -> np.ndarray:
        """Which rows are in the episodes of `regime`."""
        return self.regime == self.regimes.index(regime)

    @property
    def fields(self) -> Fields:
        return Fields.numbered(self.episode)

    @property
    def lengths(self) -> np.ndarray:
        """Of each row's episode."""
        return np.bincount(self.episode)[self.episode]

    def weights(self, table: TrainingTable) -> np.ndarray:
        """The rows of one episode err together, so a long one counts for less than its length."""
        return table.weights[self.rows] / np.sqrt(self.lengths)

    def view(self, table: TrainingTable, views: Views) -> tuple[FieldRows, np.ndarray]:
        """`view_rows` of each episode. Rows are linked where they follow each other in `table`."""
        links = np.zeros(len(self.rows), np.float32)
        if table.links is not None:
            links = table.links[self.rows] * (np.diff(self.rows, prepend=-2) == 1)
        rows = table.rows(self.rows)._replace(links=links)
        return view_rows(views, rows, run=batched(self.fields, width=table.x.shape[1]))


def cut_episodes(
    table: TrainingTable, wholes: list[np.ndarray], regime: Regime
) -> Iterator[np.ndarray]:
    """The rows of each episode of a regime. The held-out fields, `wholes`, take turns."""
    for k in range(len(wholes) if regime.cut is whole_cut else regime.episodes):
        turn = k % len(wholes)
        cut = Cut(table=table, wholes=wholes[turn:] + wholes[:turn], salt=regime.seed + k)
        if len(rows := regime.cut(cut)):
            yield rows


def draw_episodes(
    table: TrainingTable,
    wholes: list[np.ndarray],
    regimes: Sequence[Regime],
    *,
    finish: Callable[[np.ndarray], np.ndarray],
) -> list[tuple[np.ndarray, Regime]]:
    """Episodes of each regime, up to its budget of rows. `finish` sorts or shortens each."""
    episodes = []
    for regime in regimes:
        total = 0
        for rows in map(finish, cut_episodes(table, wholes, regime)):
            episodes.append((rows, regime))
            if (total := total + len(rows)) >= regime.rows:
                break
    return episodes


def in_stretches(rows: np.ndarray, *, most: int, stretch: int) -> np.ndarray:
    """Stretches from all along a long field, so that rows in time order keep their neighbours."""
    return rows[np.arange(len(rows)) // stretch % -(-len(rows) // most) == 0][:most]


def source_weights(episodes: Episodes, table: TrainingTable) -> tuple[np.ndarray, np.ndarray]:
    """Each row's source, and weights that count each source once, as its rows are dependent."""
    sources = np.unique(table.source[episodes.rows], return_inverse=True)[1]
    weights = table.weights[episodes.rows]
    for group in episodes.episode, sources:
        weights = weights / np.bincount(group, weights)[group]
    return sources, weights


def residual_quantiles(
    residuals: np.ndarray, episodes: Episodes, table: TrainingTable, regimes: Sequence[Regime]
) -> np.ndarray:
    """The residual that each of `QUANTILE_LEVELS` of a new source's rows exceeds, in any regime.

    Of F sources and a new one, the new one is the worst with a chance of 1 / (F + 1). Conformal
    prediction gives it residuals of infinity, which makes sets useless with few sources. Here it is
    the worst source so far, with its residuals enlarged.
    """

    def quantiles(kept: np.ndarray) -> np.ndarray:
        values, (sources, weights) = residuals[kept], source_weights(episodes.take(kept), table)
        worst = sources == np.bincount(sources, weights * values).argmax()
        values = np.append(values, _WORSE * values[worst])
        weights = np.append(weights, weights[worst])
        found = np.quantile(values, 1 - QUANTILE_LEVELS, weights=weights, method="inverted_cdf")
        return np.where(len(sources) * QUANTILE_LEVELS < 1, np.inf, found)  # too few rows to tell

    return np.max([quantiles(kept) for kept in map(episodes.of, regimes) if kept.any()], 0)


def quantile_at(quantiles: np.ndarray, coverage: float) -> np.ndarray:
    """The one of `residual_quantiles` that holds `coverage` of the rows."""
    return quantiles[int((1 - coverage) * (len(quantiles) - 1) + 1e-6)]
