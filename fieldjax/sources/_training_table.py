"""The training rows, in an order and with random draws that depend on their values alone.

So shuffling a table, or renaming its fields or its classes, changes nothing.
"""

import dataclasses
import functools

import numpy as np

from fieldjax.core._batches import take
from fieldjax.core._devices import summed
from fieldjax.core._groups import group_sums, numbered
from fieldjax.core._hashes import row_hashes, scramble, uniform
from fieldjax.core._process import check_process
from fieldjax.learners._embedding import Embedding, fit_embedding
from fieldjax.sources._arguments import TrainingData
from fieldjax.sources._fields import FieldRows
from fieldjax.sources._folds import clustered_folds, mix_dispersion
from fieldjax.sources._levels import Levels, fit_levels
from fieldjax.sources._order import links_of
from fieldjax.sources._plan import Plan, plan_for, shortlist_size

_MOST_COUNTED = 512  # fields whose mixes are compared
_LEAST_CHANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class TrainingTable:
    """Rows are by field. Where there is only one, parts of it stand in for fields."""

    x: np.ndarray  # in model space, less the shifts of crossed levels
    seen: np.ndarray  # the share of each row's cells that are not missing
    y: np.ndarray  # class numbers, or a regression's bins
    field: np.ndarray  # numbered in a random order
    source: np.ndarray  # the outermost group
    fold: np.ndarray
    weights: np.ndarray  # with a mean of 1
    hashes: np.ndarray
    links: np.ndarray | None  # for rows in time order: 1 where a row follows the one before
    given: TrainingData  # the same rows, as they came
    levels: Levels | None
    plan: Plan
    seed: int
    on_host: "TrainingTable | None" = None  # all of this host's rows, if these are a shared sample

    @property
    def own(self) -> "TrainingTable":
        """The rows whose sums, over all hosts, are those of the whole table."""
        return self.on_host or self

    @property
    def classes(self) -> int:
        return self.plan.classes

    @property
    def fields(self) -> int:
        """On all hosts, or the parts that stand in for them."""
        return self.plan.fields if self.has_fields else int(self.field.max()) + 1

    @property
    def has_fields(self) -> bool:
        return self.plan.fields > 1

    @functools.cached_property
    def means(self) -> np.ndarray:
        return self.class_means(self.own.x)

    def class_means(self, by_row: np.ndarray) -> np.ndarray:
        """Over all hosts, of values for the `own` rows."""
        y, classes = self.own.y, self.classes
        sums, counts = summed((group_sums(by_row, y, classes), np.bincount(y, None, classes)))
        return sums / counts[:, None].astype(sums.dtype)

    @functools.cached_property
    def mix(self) -> np.ndarray:
        counts = summed(np.bincount(self.own.y, self.own.weights, self.classes))
        return (counts / counts.sum() + 1e-9).astype(np.float32)

    @functools.cached_property
    def dispersion(self) -> float:
        """How far the fields' class counts stray from the mix: 0 if not at all, 1 if by chance."""
        own, fields = self.own, min(self.fields, _MOST_COUNTED)
        some, counts = own.field < fields, np.zeros((fields, self.classes))
        np.add.at(counts, (own.field[some], own.y[some]), own.weights[some])
        return float(mix_dispersion(summed(counts), self.mix))

    @functools.cached_property
    def has_one_label_per_field(self) -> bool:
        """Whether every field has a single class, where chance would have mixed some."""
        fields, cells = self.plan.fields, numbered(np.c_[self.field, self.y]).max() + 1
        by_chance = (np.bincount(self.y).max() / len(self.y)) ** (len(self.y) - fields)
        return bool(self.has_fields and cells == fields and by_chance < _LEAST_CHANCE)

    @functools.cached_property
    def held_out(self) -> np.ndarray:
        """The rows of the validated folds, but for classes that their fold's model lacks."""
        counts = np.zeros((self.plan.folds, self.classes), int)
        np.add.at(counts, (self.fold, self.y), 1)
        elsewhere = (counts.sum(0) > counts)[self.fold, self.y]
        return np.flatnonzero(elsewhere & (self.fold < self.plan.validated_folds))

    def rows(self, index: np.ndarray | slice = slice(None)) -> FieldRows:
        """These rows, as a pipeline takes them."""
        x = self.x[index]
        return FieldRows(x=x, seen=self.seen[index], weights=np.ones(len(x), np.float32))

    def class_draws(self, salt: int) -> np.ndarray:
        """A draw from (0, 1] for each class."""
        return uniform(self._class_hashes, salt)

    @functools.cached_property
    def _class_hashes(self) -> np.ndarray:
        return _least(self.hashes, self.y)

    def uniform(self, rows: np.ndarray | slice, salt: int) -> np.ndarray:
        """A draw from (0, 1] for each of these rows."""
        return uniform(self.hashes[rows], salt)


def training_table(
    data: TrainingData, y: np.ndarray, *, ordered: bool, seed: int
) -> tuple[Embedding, TrainingTable]:
    """Learns the embedding, and sorts the rows. `y` has the class, or the bin, of each row."""
    check_process()
    if not ordered and (data.field == data.field[0]).all():
        data, y = without_copies(data, y)
    field, classes = numbered(data.field), int(y.max()) + 1
    embedding = fit_embedding(data.x, y, field, screens=not shortlist_size(classes))
    hashes = row_hashes(data.x[:, embedding.columns[embedding.kept]], seed)
    hashes = scramble(hashes + _least(hashes, y)[y])  # equal rows may differ in class
    if data.y is not y:  # or in their target, within one bin
        hashes = scramble(hashes + np.unique(data.y, return_inverse=True)[1].astype(np.uint64))
    field, source = _renumber(field, hashes), _number_sources(data.field[:, 0], hashes)

    positions = np.arange(len(y))
    keys = hashes if not ordered else positions if data.time is None else data.time
    order = np.lexsort((keys, field))
    data, y, hashes, field, source = take((data, y, hashes, field, source), order)
    time = positions if data.time is None else data.time
    links = links_of(time, field) if ordered else None
    source = source if source.any() else field  # within one source, its fields are held out

    x, levels = embedding(data.x), None
    if data.field.shape[1] > 1:
        levels = fit_levels(x, y, data.field)
        x -= levels.shift(data.field)
    plan = plan_for(rows=len(y), features=x.shape[1], classes=classes, fields=int(field.max()) + 1)
    if field.any():
        plan = plan.with_folds(min(plan.folds, source.max() + 1))
        folds = clustered_folds(x, y, source, count=plan.folds, class_hashes=_least(hashes, y))
        fold = folds[source]
    else:
        fold = field = source = positions * plan.folds // len(y)
    return embedding, TrainingTable(
        x=x,
        seen=embedding.seen(data.x),
        y=y,
        field=field.astype(np.int32),
        source=source,
        fold=fold,
        weights=(data.weights / data.weights.mean()).astype(np.float32),
        hashes=hashes,
        links=links,
        given=data,
        levels=levels,
        plan=plan,
        seed=seed,
    )


def without_copies(data: TrainingData, y: np.ndarray) -> tuple[TrainingData, np.ndarray]:
    """Copies of a row become its weight. Otherwise a held-out row could have one in training."""
    hashes = scramble(row_hashes(data.x)) + row_hashes(data.y[:, None])
    _, first, copy = np.unique(hashes, return_index=True, return_inverse=True)
    return take(data, first)._replace(weights=np.bincount(copy, data.weights)), y[first]


def _least(hashes: np.ndarray, group: np.ndarray) -> np.ndarray:
    least = np.full(group.max() + 1, np.iinfo(np.uint64).max)
    np.minimum.at(least, group, hashes)
    return least


def _number_sources(ids: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """`_renumber`, with copies under other ids as one source, so that they share a fold."""
    group = np.unique(ids, return_inverse=True)[1]
    totals = np.zeros(group.max() + 1, np.uint64)
    np.add.at(totals, group, hashes)
    return _renumber(totals[group], hashes)


def _renumber(ids: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Groups numbered in an order that follows from their rows, and not from their ids."""
    group = np.unique(ids, return_inverse=True)[1]
    return np.argsort(np.argsort(scramble(_least(hashes, group)), kind="stable"))[group]
