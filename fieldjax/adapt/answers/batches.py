"""Classifies a table of many fields, some at a time, so that memory follows the input."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from fieldjax.adapt.hashes import row_hashes, scramble
from fieldjax.adapt.labels.markov import links_of
from fieldjax.adapt.model import Answer, FieldModel, Rows, Verdict, classify_rows, evidence_of
from fieldjax.adapt.plan import LONGEST_FIELD
from fieldjax.adapt.stages import (
    conclude_fields,
    explain_fields,
    pooled_scores,
    revisit_fields,
    views_of,
)
from fieldjax.core._batches import Fields, map_rows, place, take
from fieldjax.core._progress import progress
from fieldjax.core._status import Status

_SHARED_KNOWN = 256  # known rows that every part of a long field sees
_STRETCHES = 64  # of a long recording, in each of its parts
_NUMBERS_AT_ONCE = 2**23  # of rows × (features + classes) on the host


@dataclasses.dataclass(frozen=True)
class NewRows:
    """Rows to classify, in the caller's order and units."""

    x: np.ndarray
    fields: Fields | None
    known: np.ndarray  # class numbers and -1, or targets and NaN
    time: np.ndarray | None = None
    evidence: np.ndarray | None = None
    memory: Any = None  # stacked over the fields
    level_ids: np.ndarray | None = None  # [rows, levels]: the numbers in training, or -1

    @property
    def is_known(self) -> np.ndarray:
        return ~np.isnan(self.known) if self.known.dtype.kind == "f" else self.known >= 0


@dataclasses.dataclass(frozen=True)
class Part:
    """Some whole fields of a table. Their rows are by field."""

    index: np.ndarray  # of the rows in the table
    fields: Fields
    links: np.ndarray
    own: int  # how many rows come before those that are borrowed from other parts


class Classified(NamedTuple):
    """A `Part`, with all that was found about it."""

    given: np.ndarray  # the rows in the caller's units
    fields: Fields
    rows: Rows
    answer: Answer
    verdict: Verdict  # by field, without the terms
    median: np.ndarray  # of each row's field

    @property
    def members(self) -> np.ndarray:
        """Soft labels, shared out among near copies."""
        return np.exp(self.answer.log_probabilities) * self.rows.votes[:, None]


def _pieces(fields: Fields, field: np.ndarray, rounds: int, longest: int) -> np.ndarray:
    """A number for each row, which splits a long field into pieces that each show all of it.

    Each round deals a stretch of rows to every piece. It starts at a random one, or a protocol that
    repeats could give a piece only one class.
    """
    counts = -(-fields.sizes // longest)
    count, rank = counts[field], np.arange(len(field)) - fields.starts[field]
    stretch = rank * (rounds * count) // fields.sizes[field]
    start = scramble(np.arange(rounds, dtype=np.uint64)).astype(np.uint32)[stretch // count]
    return (np.cumsum(counts) - counts)[field] + (start + stretch) % count


def in_parts(table: NewRows, ordered: bool, width: int, splits: bool = True) -> Iterator[Part]:
    """Without fields, each row is one of its own. If it `splits`, a long field is several.

    Each piece of that field borrows known rows from the others.
    """
    n = len(table.x)
    fields = table.fields or Fields(np.arange(n), np.arange(n))
    time = np.arange(n) if table.time is None else table.time
    # Rounding can tip a near tie, so rows without an order take that of their values.
    rows = np.lexsort((time if ordered else row_hashes(table.x), fields.of_row))
    field, time = fields.of_row[rows], np.arange(n) if table.time is None else time[rows]
    longest = LONGEST_FIELD if splits else n
    piece = _pieces(fields, field, _STRETCHES if ordered else 1, longest)
    links = links_of(time, field) if ordered else np.zeros(n, np.float32)
    links[1:] *= piece[1:] == piece[:-1]
    rows, field, piece, links = take((rows, field, piece, links), np.argsort(piece, kind="stable"))
    starts = np.flatnonzero(np.diff(piece, prepend=-1))
    turn = starts // max(_NUMBERS_AT_ONCE // width, 1)
    is_known = table.is_known[rows]
    for own in progress(np.split(np.arange(n), starts[np.flatnonzero(np.diff(turn)) + 1]), "Parts"):
        index, pieces = [rows[own]], [piece[own]]
        for k in np.unique(piece[own][fields.sizes[field[own]] > longest]):
            known = np.flatnonzero(is_known & (field == field[starts[k]]))
            known = known[:: len(known) // _SHARED_KNOWN + 1]
            index.append(rows[known[piece[known] != k]])
            pieces.append(np.full(len(index[-1]), k))
        extra = sum(map(len, index[1:]))
        yield Part(
            np.concatenate(index),
            Fields.numbered(np.concatenate(pieces)),
            np.pad(links[own], (0, extra)),
            len(own),
        )


def _without_terms(answer: Answer, verdict: Verdict) -> tuple:
    return answer, verdict._replace(reading=None, among=None)  # type: ignore[arg-type]


def embedded(model: Any, table: NewRows, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These rows in the model's space, less their crossed levels' shifts, and how full they are."""
    given = table.x[index]
    x, seen = model.embedding(given), model.embedding.seen(given)
    return x if table.level_ids is None else x - model.levels.shift(table.level_ids[index]), seen


def memory_of(table: NewRows, part: Part) -> Any:
    if table.memory is None or table.fields is None:
        return None
    return take(table.memory, table.fields.of_row[part.index[part.fields.first]])


def with_evidence(model: FieldModel, table: NewRows, part: Part) -> tuple[Rows, np.ndarray, Any]:
    """The part's rows, the medians of their fields, and what still holds of their memories."""
    (x, seen), classes = embedded(model, table, part.index), len(model.log_class_weights)
    if (memory := memory_of(table, part)) is not None:
        memory = revisit_fields(model.adapter, x, seen, part.fields, memory)
    viewed, weights, votes = views_of(model.adapter.views, x, seen, part.fields, memory)
    if table.evidence is None and model.evidence:
        pools = enumerate(model.evidence)
        evidence = np.stack([pooled_scores(p, viewed, view, classes) for view, p in pools], 1)
    else:
        evidence = evidence_of(model, viewed, take(table.evidence, part.index))
    evidence = evidence.astype(np.float32, copy=False)
    rows = Rows(x, weights, votes, evidence, table.known[part.index], part.links)
    return rows, x - viewed[:, -1], memory


def classified(model: FieldModel, table: NewRows) -> Iterator[tuple[Part, Classified]]:
    adapter = model.adapter
    ordered, width = adapter.chain is not None, sum(adapter.geometry.means.shape)
    for part in in_parts(table, ordered, width, splits=not adapter.one_class):
        rows, median, memory = with_evidence(model, table, part)
        answer, verdict = explain_fields(adapter, rows, part.fields, _without_terms, memory)
        log_p = conclude_fields(adapter, rows, part.fields, answer, memory)
        answer = answer._replace(log_probabilities=log_p)
        yield part, Classified(table.x[part.index], part.fields, rows, answer, verdict, median)


def classify_fields(
    model: FieldModel, table: NewRows, output: Callable[[FieldModel, Classified], Any]
) -> tuple[Any, np.ndarray]:
    """The `output` for each row, in the caller's order, and each field's status."""
    n, result, failed = len(table.x), None, np.zeros(len(table.x), bool)
    for part, found in classified(model, table):
        result = place(result, n, part.index[: part.own], output(model, found))
        # Soft labels that still drift a little at the last step are no cause for a warning.
        failed[part.index] |= (found.verdict.info.status == Status.NOT_FINITE)[part.fields.of_row]
    field = table.fields.of_row if table.fields else np.arange(n)
    return result, (np.bincount(field, failed) > 0) * Status.NOT_FINITE


_single_rows = jax.jit(classify_rows)


def classify_single_rows(
    model: FieldModel, table: NewRows, then: Callable[[np.ndarray], Any]
) -> Any:
    """What `then` makes of the log probabilities of rows that go one by one."""
    n, (classes, features), result = len(table.x), model.adapter.geometry.means.shape, None
    classify = functools.partial(_single_rows, jax.device_put(model.adapter))
    for index in np.array_split(np.arange(n), n * (classes + features) // _NUMBERS_AT_ONCE + 1):
        x, _ = embedded(model, table, index)
        if table.evidence is None:
            evidence = pooled_scores(model.evidence[0], x[:, None], 0, classes)
        else:
            evidence = evidence_of(model, x, table.evidence[index])[:, 0]
        found = map_rows(
            classify, evidence.astype(np.float32), 4 * max(classes, features), then, 1024
        )
        result = place(result, n, index, found)
    return result
