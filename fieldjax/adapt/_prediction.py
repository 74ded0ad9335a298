"""Classifies a table of many fields, by the stages of `classify_field`, in padded batches."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fieldjax.adapt._hypotheses import Rows
from fieldjax.adapt._markov import links_of
from fieldjax.adapt._model import FieldModel, classify_rows
from fieldjax.adapt._stages import classify_batch, scores_of, views_of, width
from fieldjax.adapt._table import row_hashes
from fieldjax.core._batches import Fields, map_fields, map_rows, place
from fieldjax.core._compile import lean_jit
from fieldjax.core._progress import progress
from fieldjax.core._status import Status

_LONGEST = 2**15  # rows that show a style as well as any more would. A longer field goes in parts.
_SHARED_KNOWN = 256  # known rows that every part of a long field sees
_PIECE = 2**23  # numbers that are held for the rows of one pass through the stages

_classify_rows = lean_jit(classify_rows)


@dataclasses.dataclass(frozen=True)
class NewRows:
    """Rows to classify, in the caller's order and units."""

    x: np.ndarray
    fields: Fields | None
    known: np.ndarray
    time: np.ndarray | None = None
    evidence: np.ndarray | None = None


class Classified(NamedTuple):
    """Some whole fields. All is by row, and the last three are the same throughout a field."""

    rows: np.ndarray  # of the table
    fields: Fields
    x: np.ndarray  # embedded
    independence: np.ndarray
    log_probabilities: np.ndarray  # before class weights
    changed: np.ndarray
    misfit: np.ndarray
    fixed_mix: np.ndarray
    steps: np.ndarray
    status: np.ndarray


def _evidence(
    model: FieldModel, rows: np.ndarray, views: int, given: np.ndarray | None
) -> np.ndarray:
    """Logits [rows, views, classes]."""
    if given is not None or not model.evidence:
        return np.stack([model.given_evidence(given)] * views, 1).astype(np.float32)
    classes = len(model.log_class_weights)
    pools = enumerate(model.evidence[:views])
    logits = [p.pool([scores_of(c, rows, v, classes) for c in p.classifiers]) for v, p in pools]
    return np.stack(logits, 1) if len(logits) > 1 else logits[0][:, None]


def _piece_rows(model: FieldModel) -> int:
    return _PIECE // (model.reference.views * sum(model.adapter.priors.means.shape[1:]))


def _pieces(model: FieldModel, table: NewRows, fields: Fields) -> Iterator[tuple[np.ndarray, ...]]:
    """Rows by field, the part of its field that each is in, and which are that part's own."""
    within = np.arange(len(table.x)) if table.time is None else table.time
    if not model.adapter.chain:  # rounding can tip a near tie, so the order is that of the values
        within = row_hashes(table.x)
    order = np.lexsort((within, fields.of_row))
    field, counts = fields.of_row[order], -(-fields.sizes // _LONGEST)
    rank = np.arange(len(order)) - (np.cumsum(fields.sizes) - fields.sizes)[field]
    part = (np.cumsum(counts) - counts)[field] + rank * counts[field] // fields.sizes[field]
    starts = np.flatnonzero(np.diff(part, prepend=-1))
    cuts = starts[np.flatnonzero(np.diff(starts // _piece_rows(model))) + 1]
    shared = np.flatnonzero((table.known[order] >= 0) & (counts[field] > 1))
    for piece in progress(np.split(np.arange(len(order)), cuts), "Fields"):
        places, parts = [piece], [part[piece]]
        for first in piece[np.isin(piece, starts) & (counts[field[piece]] > 1)]:
            others = shared[(field[shared] == field[first]) & (part[shared] != part[first])]
            places.append(others[:_SHARED_KNOWN])
            parts.append(np.full(len(places[-1]), part[first]))
        rows = order[np.concatenate(places)]
        yield rows, np.concatenate(parts) - part[piece[0]], np.arange(len(rows)) < len(piece)


def _classify_piece(
    model: FieldModel, table: NewRows, rows: np.ndarray, part: np.ndarray, own: np.ndarray
) -> Classified:
    fields, known = Fields(np.arange(part.max() + 1), part), table.known[rows]
    x, links = model.embedding(table.x[rows]), np.zeros(len(rows), np.float32)
    if model.adapter.chain:
        time = np.arange(len(rows)) if table.time is None else table.time[rows]
        links[own] = links_of(time[own], part[own])
    views = views_of(model.reference, x, fields)
    evidence = _evidence(
        model,
        views.rows,
        model.reference.views,
        None if table.evidence is None else table.evidence[rows],
    )
    labelled = (x @ model.adapter.priors.basis[0], known) if (known >= 0).any() else None
    run = functools.partial(classify_batch, model.adapter, model.blend, model.adapts)
    batch = Rows(views, evidence, known, links), labelled
    (answer, misfit), by_field = map_fields(run, fields, batch, width(model.adapter))
    by_row = x, views.independence, answer.log_probabilities, answer.changed, misfit
    return Classified(rows, fields, *by_row, *(a[part] for a in by_field))


def classify_fields(
    model: FieldModel, table: NewRows, finish: Callable[[Classified], Any]
) -> tuple[Any, np.ndarray]:
    """What `finish` makes of each row, in the caller's order, and each field's status.

    Without fields, each row is one of its own.
    """
    fields = table.fields or Fields(*[np.arange(len(table.x))] * 2)
    result, statuses = None, np.zeros(len(fields.ids), int)
    for rows, part, own in _pieces(model, table, fields):
        found = _classify_piece(model, table, rows, part, own)
        result = place(result, len(table.x), rows[own], finish(found))
        # Soft labels that still drift a little at the last step are no cause for a warning.
        statuses[fields.of_row[rows[found.status == Status.NOT_FINITE]]] = Status.NOT_FINITE
    return result, statuses


def classify_single_rows(
    model: FieldModel, table: NewRows, finish: Callable[[np.ndarray], Any]
) -> Any:
    """What `finish` makes of the log probabilities of rows that go one by one."""
    result, size = None, max(_piece_rows(model), 256)
    classify = functools.partial(_classify_rows, model.blend, model.adapter)
    for start in progress(range(0, len(table.x), size), "Rows"):
        rows = np.arange(start, min(start + size, len(table.x)))
        x, given = model.embedding(table.x[rows]), table.evidence
        evidence = _evidence(model, x[:, None], 1, None if given is None else given[rows])[:, 0]
        found = map_rows(classify, (x, evidence), width(model.adapter))
        result = place(result, len(table.x), rows, finish(found))
    return result
