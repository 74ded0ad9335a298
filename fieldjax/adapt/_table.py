"""The training rows, in an order and with random draws that depend on their values alone.

So shuffling a table changes nothing, and dropping a row changes the draws of no other.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._embedding import Embedding
from fieldjax.adapt._evidence import LEAST_EVIDENCE
from fieldjax.adapt._learners import group_means
from fieldjax.adapt._markov import links_of
from fieldjax.adapt._style_fit import dispersion

_FOLDS = 5
_ENOUGH_FIELDS, _FEWER_FOLDS = 12, 3  # a fold's model then learns a class from about eight fields
_FEW_ROWS = 1024  # up to here, the number of folds sets much of the time of a fit
_MOST_COUNTED = 512  # fields whose mixes are compared
_MANY_FIELDS = 40  # from here on, two of the folds hold out fields enough


def row_hashes(x: np.ndarray) -> np.ndarray:
    """A uint64 for each row, from its bits."""
    words = np.ascontiguousarray(x).view(np.uint32)
    odd = scramble(np.arange(words.shape[1], dtype=np.uint64)) | np.uint64(1)
    return np.einsum("nd,d->n", words, odd, dtype=np.uint64)


def scramble(values: np.ndarray, salt: int = 0) -> np.ndarray:
    """SplitMix64's finaliser."""
    values = values + np.uint64((int(salt) + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


@dataclasses.dataclass(frozen=True)
class TrainingTable:
    x: np.ndarray  # embedded
    y: np.ndarray
    field: np.ndarray  # numbered in a random order
    weights: np.ndarray  # with a mean of 1
    hashes: np.ndarray
    links: np.ndarray | None  # for rows in time order: 1 where a row follows the one before
    evidence: np.ndarray | None  # the user's own, out of fold
    has_fields: bool  # or only parts of one field, which stand in for them
    classes: int
    seed: int

    @functools.cached_property
    def n_fields(self) -> int:
        return int(self.field.max()) + 1

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        """The weight of each class in each of the first fields: [fields, classes]."""
        some = self.field < _MOST_COUNTED
        counts = np.zeros((min(self.n_fields, _MOST_COUNTED), self.classes))
        np.add.at(counts, (self.field[some], self.y[some]), self.weights[some])
        return counts

    @functools.cached_property
    def _splits(self) -> int:
        """Fewer folds are quicker, but mislead the blend about a class that few fields have."""
        is_small = len(self.y) <= _FEW_ROWS and self.n_fields < _MANY_FIELDS
        is_spread = np.count_nonzero(self._counts, axis=0).min() >= _ENOUGH_FIELDS
        return _FEWER_FOLDS if is_small and is_spread else _FOLDS

    def fold_of(self, field: np.ndarray) -> np.ndarray:
        return field % self._splits

    @functools.cached_property
    def fold(self) -> np.ndarray:
        return self.fold_of(self.field)

    @property
    def folds(self) -> int:
        """How many of the folds are validated."""
        if self.classes >= MANY_CLASSES:
            return 1
        return min(self.n_fields, self._splits) if self.n_fields < _MANY_FIELDS else 2

    @functools.cached_property
    def means(self) -> np.ndarray:
        return group_means(self.x, self.y, self.classes)

    @functools.cached_property
    def mix(self) -> np.ndarray:
        counts = np.bincount(self.y, self.weights, self.classes)
        return (counts / counts.sum() + 1e-9).astype(np.float32)

    @functools.cached_property
    def dispersion(self) -> float:
        """How far the fields' class counts stray from the mix: 0 if not at all, 1 if by chance."""
        return float(dispersion(self._counts, self.mix))

    @property
    def balance(self) -> float:
        """Near 1 where the fields were collected to one plan, and near 0 where mixes differ."""
        return float(np.exp(-self.dispersion))

    def held_out(self) -> np.ndarray:
        """The rows of the validated folds, but for classes that their fold's model lacks."""
        counts = np.zeros((_FOLDS, self.classes), int)
        np.add.at(counts, (self.fold, self.y), 1)
        elsewhere = (counts.sum(0) > counts)[self.fold, self.y]
        return np.flatnonzero(elsewhere & (self.fold < self.folds))

    def uniform(self, rows: np.ndarray | slice, salt: int) -> np.ndarray:
        """A draw from (0, 1] for each of these rows."""
        return (scramble(self.hashes[rows], salt) + 1.0) / 2.0**64


class Labelled(NamedTuple):
    """The arguments of `fit_field_model` that go by row."""

    x: np.ndarray
    y: np.ndarray
    field: np.ndarray
    weights: np.ndarray
    time: np.ndarray | None = None
    evidence: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(*(a if a is None else a[rows] for a in self))  # type: ignore[arg-type]


def checked(x: Any, y: Any, field: Any, weights: Any, time: Any, evidence: Any) -> Labelled:
    """The rows of weight above 0, or an error that names the argument at fault."""
    x = np.asarray(x)
    x = x if x.dtype == np.float32 else x.astype(float, copy=False)
    if x.ndim != 2 or not x.size or np.isinf(x).any():
        raise ValueError(f"x must be [rows, features] without infinity. Its shape is {x.shape}.")
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, float)
    by_row = {"y": y, "field": field, "weights": weights, "time": time}
    by_row = {name: np.asarray(a) for name, a in by_row.items() if name != "time" or a is not None}
    for name, a in by_row.items():
        if a.shape != (len(x),) or a.dtype.kind not in "biuf" or not np.isfinite(a).all():
            raise ValueError(f"{name} must have one finite number for each of the {len(x)} rows.")
        if name in ("y", "field") and ((a < 0) | (a % 1 != 0)).any():
            raise ValueError(f"{name} must hold whole numbers that count from 0.")
    data = Labelled(x, **by_row, evidence=None if evidence is None else np.asarray(evidence))
    if (weights < 0).any() or not weights.any():
        raise ValueError("weights must be at least 0, and some above it.")
    data = data._replace(y=data.y.astype(np.int32))
    data = data if weights.all() else data.take(weights > 0)
    if len(np.unique(data.y)) <= max(data.y.max(), 1):
        raise ValueError(
            "y needs two classes at least, and a row of every class up to its largest."
        )
    shape = len(data.y), data.y.max() + 1
    if data.evidence is not None and (
        data.evidence.shape != shape or not (data.evidence < np.inf).all()
    ):
        raise ValueError(f"evidence must be log probabilities of shape {shape}, without NaN.")
    return data


def training_table(
    data: Labelled, ordered: bool, seed: int
) -> tuple[Embedding, TrainingTable, np.ndarray]:
    """The embedding, the table, and the class means of the embedding's scores."""
    classes, ordered = int(data.y.max()) + 1, ordered or data.time is not None
    if ordered and classes >= MANY_CLASSES:
        raise ValueError(
            f"Time order takes up to {MANY_CLASSES - 1} classes, and there are {classes}."
        )
    hashes = scramble(row_hashes(data.x) + data.y.astype(np.uint64), seed)
    ids, field = np.unique(data.field, return_inverse=True)
    field = np.random.default_rng(seed).permutation(len(ids))[field]
    time = np.arange(len(field)) if data.time is None else data.time
    order = np.lexsort((time if ordered else hashes, field))
    data, hashes, field = data.take(order), hashes[order], field[order]
    links = None
    if ordered:
        links = links_of(np.arange(len(field)) if data.time is None else data.time, field)
    if len(ids) == 1 and ordered:  # parts stand in for fields, to calibrate single rows
        field = np.arange(len(field)) * _FOLDS // len(field)
    elif len(ids) == 1:  # copies of a row become its weight, or they would vouch for each other
        hashes, first, copy = np.unique(hashes, return_index=True, return_inverse=True)
        data = data.take(first)._replace(weights=np.bincount(copy, data.weights))
        field = np.arange(len(first)) % _FOLDS

    embedding = Embedding.fit(data.x, np.argsort(hashes), np.random.default_rng(seed))
    weights = (data.weights / data.weights.mean()).astype(np.float32)
    evidence = None if data.evidence is None else data.evidence.clip(LEAST_EVIDENCE).astype("f4")
    x = embedding(data.x)
    by_row = x, data.y, field.astype(np.int32), weights, hashes, links, evidence
    means = group_means(x if embedding.axes is None else embedding.scores(data.x), data.y, classes)
    return embedding, TrainingTable(*by_row, len(ids) > 1, classes, seed), means
