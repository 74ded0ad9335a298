"""Training across hosts: the bounded sample of rows that they share, and the rows that each keeps.

Kernels, trees and validation see a bounded sample even on one host. Whatever is learned from sums
takes them over each host's own rows, which stay where they are.
"""

from dataclasses import replace

import numpy as np

from fieldjax.core._batches import Fields, take
from fieldjax.core._devices import joined, spans_hosts, summed
from fieldjax.core._groups import numbered
from fieldjax.core._hashes import row_hashes, uniform
from fieldjax.learners._embedding import Embedding
from fieldjax.sources._arguments import TrainingData
from fieldjax.sources._plan import episode_rows, plan_for
from fieldjax.sources._training_table import TrainingTable

_SHARED_ROWS = 2**15  # that hosts pool: twice what the base learners see
_STRETCH = 128  # rows in time order that stay together


def shared_sample(own: TrainingData, labels: np.ndarray, *, ordered: bool) -> TrainingData:
    """The same on every host. A host that trains alone has all its rows."""
    if not spans_hosts():
        return own
    fields = Fields.numbered(numbered(own.field))
    if numbered(ids := joined(own.field[fields.first])).max() + 1 < len(ids):
        raise ValueError(
            "Two hosts share a field id, or give none. Each field must lie whole on one host."
        )
    if ordered and own.time is None:  # so that the gaps between stretches break the chain
        own = own._replace(time=_ranks(fields, np.arange(len(labels))))
    enough = 2 * episode_rows(len(np.unique(joined(np.unique(labels)))))
    share = max(_SHARED_ROWS, 8 * enough) / summed(len(labels))
    kept = draw_shared_rows(own, fields, labels, share=share, enough=enough)
    return joined(take(own, np.flatnonzero(kept)))


def draw_shared_rows(
    own: TrainingData, fields: Fields, labels: np.ndarray, *, share: float, enough: int
) -> np.ndarray:
    """Which rows are in a sample of about this `share` of them, with a row of each class.

    A field of up to `enough` rows goes whole or not at all. A longer one is thinned evenly: in
    stretches of time or, without an order, class by class, which keeps its mix.
    """
    hashes, of_field = row_hashes(own.x), np.zeros(len(fields.ids), np.uint64)
    np.add.at(of_field, fields.of_row, hashes)
    within = np.clip(enough / fields.sizes, share, None).clip(max=1)
    turns = uniform(of_field, 0) * within
    within[turns > max(share, turns.min())] = 0
    is_ordered = own.time is not None
    pieces = _ranks(fields, own.time) // _STRETCH if is_ordered else _ranks(fields, hashes, labels)
    rate = within[fields.of_row]
    kept = np.ceil(pieces * rate) < np.ceil((pieces + 1) * rate)
    order = np.lexsort((hashes, ~kept))
    kept[order[np.unique(labels[order], return_index=True)[1]]] = True
    return kept


def _ranks(fields: Fields, *keys: np.ndarray | None) -> np.ndarray:
    """Of each row in its field, by the last of the `keys` first."""
    ranks = np.argsort(np.lexsort((*keys, fields.of_row)))  # type: ignore[arg-type]
    return ranks - fields.starts[fields.of_row]


def with_whole_plan(table: TrainingTable, own: TrainingData) -> TrainingTable:
    """A `table` of the shared sample, with the plan for all their rows."""
    if not spans_hosts():
        return table
    rows, fields = summed((len(own.y), int(numbered(own.field).max()) + 1))
    plan = plan_for(rows=rows, features=table.plan.features, classes=table.classes, fields=fields)
    return replace(table, plan=plan.with_folds(table.plan.folds))


def with_own_rows(table: TrainingTable, embedding: Embedding, own: TrainingData) -> TrainingTable:
    """The same, with this host's rows. A source that the sample lacks is never held out."""
    if not spans_hosts():
        return table
    table, fields = with_whole_plan(table, own), Fields.numbered(numbered(own.field))
    ids, shuffled = own.field[fields.first], np.random.default_rng(0).permutation(table.fields)
    field = shuffled[numbered(np.vstack([ids, joined(ids)]))[fields.of_row]].astype(np.int32)
    levels = 1 if np.ptp(table.given.field[:, 0]) else None  # that make up a source
    source = numbered(np.vstack([table.given.field, own.field])[:, :levels])
    fold = np.full(source.max() + 1, -1)
    fold[source[: len(table.y)]], source = table.fold, source[len(table.y) :]

    x = embedding(own.x)
    x -= table.levels.shift(own.field) if table.levels else 0
    weights = (own.weights * table.plan.rows / summed(own.weights.sum())).astype(np.float32)
    on_host = replace(
        table,
        x=x,
        seen=embedding.seen(own.x),
        y=own.y.astype(np.int32),
        field=field,
        source=source,
        fold=fold[source],
        weights=weights,
        hashes=row_hashes(own.x),
        links=None,
        given=own,
    )
    return replace(table, on_host=on_host)


def sources_of(own: TrainingData) -> Fields:
    """The outermost groups of all hosts, and that of each of this host's rows."""
    ids = np.unique(joined(np.unique(own.field[:, 0])))
    return Fields(ids, ids.searchsorted(own.field[:, 0]))
