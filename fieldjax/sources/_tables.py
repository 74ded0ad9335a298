"""Answers a table of many fields from the host, in parts, so that memory follows the input."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from fieldjax.core._batches import Fields, place, take
from fieldjax.core._hashes import row_hashes, scramble
from fieldjax.core._progress import progress
from fieldjax.learners._local import MOST_KNOWN
from fieldjax.sources._fields import FieldRows, SourceModel, SufficientStats, are_known, batched
from fieldjax.sources._order import links_of

LONGEST_FIELD = 2**15  # rows show a style as well as any more would. A longer field goes in pieces.
_STRETCHES = 64  # of a long recording, in each of its pieces
_NUMBERS_AT_ONCE = 2**23  # in one array of a part


@dataclasses.dataclass(frozen=True)
class NewTable:
    """Rows to answer, in the caller's order."""

    x: np.ndarray  # in the units of training
    fields: Fields | None  # None if each row stands alone
    known: np.ndarray | None = None  # as in `FieldRows`, like `evidence`
    time: np.ndarray | None = None
    evidence: np.ndarray | None = None
    profiles: SufficientStats | None = None  # stacked over the fields
    level_ids: np.ndarray | None = None  # [rows, levels]: the numbers in training, or -1

    @property
    def is_known(self) -> np.ndarray:
        return np.zeros(len(self.x), bool) if self.known is None else are_known(self.known)

    def rows(self, model: SourceModel, index: np.ndarray) -> FieldRows:
        """These rows in model space, less the shifts of their crossed levels."""
        given = self.x[index]
        x = model.embedding(given)
        if self.level_ids is not None and model.levels is not None:
            x = x - model.levels.shift(self.level_ids[index])
        return FieldRows(
            x=x,
            seen=model.embedding.seen(given),
            weights=np.ones(len(x), np.float32),
            known=take(self.known, index),
            evidence=take(self.evidence, index),
        )


class Part(NamedTuple):
    """Some whole fields of a table. Their rows are by field."""

    positions: np.ndarray  # of the rows in the table
    own: int  # how many of them come before the known rows that it borrows from other parts
    fields: Fields | None
    rows: FieldRows
    earlier: SufficientStats | None  # as much of each field's profile as its rows bear out


def map_table(
    model: SourceModel,
    table: NewTable,
    read: Callable[[Part, Any], Any] = lambda part, result: result,
    *,
    extras: Collection[str] = (),
) -> Any:
    """Runs the model's pipeline on every field of `table`.

    Args:
      model: a `FieldModel` or a `RegressionModel`.
      table: the rows.
      read: maps a part and its results to the arrays by row that are to be kept.
      extras: the optional results that `read` needs.

    Returns:
      What `read` returned, for all rows in the caller's order.
    """
    whole = None
    for part in split_table(model, table):
        rows = part.rows
        if part.fields is None:
            result = model.answer_alone(rows)
        else:
            run = batched(part.fields, width=model.width, extras=extras)
            rows, result = model.answer(rows, part.earlier, run)
        check_finite(result[0], part.positions)
        found = read(part._replace(rows=rows), result)
        whole = place(whole, len(table.x), part.positions[: part.own], found)
    return whole


def check_finite(answers: np.ndarray, index: np.ndarray) -> None:
    """`index` has the caller's number for each row of the `answers`."""
    if not (is_finite := np.isfinite(answers.reshape(len(answers), -1)).all(1)).all():
        row = index[~is_finite].min()
        raise ValueError(f"Row {row} is too far from the training rows to score in float32.")


def split_table(model: SourceModel, table: NewTable) -> Iterator[Part]:
    """Parts of a bounded size. Each piece of a long field borrows known rows from the others."""
    n, fields = len(table.x), table.fields
    at_once = max(_NUMBERS_AT_ONCE // (model.width + model.n_outputs), 1)
    if fields is None:
        for index in np.array_split(np.arange(n), n // at_once + 1):
            yield Part(index, len(index), None, table.rows(model, index), None)
        return

    longest = n if model.one_class else LONGEST_FIELD
    order, piece, links = _sort_into_pieces(table, fields, model.ordered, longest)
    field, is_known = fields.of_row[order], table.is_known[order]
    starts = np.flatnonzero(np.diff(piece, prepend=-1))
    breaks = starts[np.flatnonzero(np.diff(starts // at_once)) + 1]
    for own in progress(np.split(np.arange(n), breaks), "Parts"):
        places, pieces = [own], [piece[own]]
        for k in np.unique(piece[own][fields.sizes[field[own]] > longest]):
            known = np.flatnonzero(is_known & (field == field[starts[k]]))
            known = known[:: len(known) // MOST_KNOWN + 1]
            places.append(known[piece[known] != k])
            pieces.append(np.full(len(places[-1]), k))
        index, within = order[np.concatenate(places)], Fields.numbered(np.concatenate(pieces))
        rows = table.rows(model, index)
        rows = rows._replace(links=np.pad(links[own], (0, len(index) - len(own))))
        earlier = None
        if table.profiles is not None:
            profiles = take(table.profiles, fields.of_row[index[within.first]])
            earlier = model.discount(profiles, rows, batched(within, width=model.width))
        yield Part(index, len(own), within, rows, earlier)


def _sort_into_pieces(
    table: NewTable, fields: Fields, ordered: bool, longest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row numbers by piece, and in that order each row's piece and link."""
    n = len(table.x)
    time = np.arange(n) if table.time is None else table.time
    # Rounding can tip a near tie, so rows without an order take that of their values.
    order = np.lexsort((time if ordered else row_hashes(table.x), fields.of_row))
    field, time = fields.of_row[order], np.arange(n) if table.time is None else time[order]
    piece = _pieces(fields, field, _STRETCHES if ordered else 1, longest)
    links = links_of(time, field) if ordered else np.zeros(n, np.float32)
    links[1:] *= piece[1:] == piece[:-1]
    return take((order, piece, links), np.argsort(piece, kind="stable"))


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


def unknown_rows(table: NewTable, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each field, up to `most` random rows that are not known, and the rows that are."""
    assert table.fields is not None
    is_known = table.is_known
    for rows in table.fields.rows():
        rows = rows[np.argsort(row_hashes(table.x[rows]))]
        yield rows[~is_known[rows]][:most], rows[is_known[rows]]
