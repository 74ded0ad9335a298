"""Training across hosts: the bounded sample of rows that they share.

Kernels, trees and validation see a bounded sample even on one host. Whatever is learned from sums
takes them over each host's own rows, which stay where they are.
"""

import numpy as np

from fieldjax.adapt.hashes import row_hashes, uniform
from fieldjax.adapt.moments import numbered
from fieldjax.adapt.plan import SHARED_ROWS, episode_rows
from fieldjax.adapt.training.arguments import Labelled
from fieldjax.core._batches import Fields
from fieldjax.core._devices import joined, spans_hosts, summed

_STRETCH = 128  # rows in time order that stay together


def shared_sample(own: Labelled, labels: np.ndarray, ordered: bool) -> Labelled:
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
    share = max(SHARED_ROWS, 8 * enough) / summed(len(labels))
    return joined(own.take(drawn(own, fields, labels, share, enough)))


def drawn(
    own: Labelled, fields: Fields, labels: np.ndarray, share: float, enough: int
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
    return ranks - (np.cumsum(fields.sizes) - fields.sizes)[fields.of_row]
