"""Made-up tables in every shape that later calls can have, so that those calls compile nothing."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fieldjax.core._batches import SMALL_SIZES, Fields, crowd, take
from fieldjax.core._sizes import power_of_two
from fieldjax.sources._fields import SourceModel
from fieldjax.sources._plan import BATCH_ROWS
from fieldjax.sources._profiles import summarise_table
from fieldjax.sources._tables import LONGEST_FIELD, NewTable


def doublings(least: int, most: int) -> list[int]:
    """Powers of two, up to the first that is at least `most`."""
    return [
        2**k for k in range(least.bit_length() - 1, power_of_two(max(least, most)).bit_length())
    ]


def made_up_table(model: SourceModel, *, fields: int, size: int) -> NewTable:
    """Rows near the training mean, of which none is known."""
    rows, embedding = fields * size, model.embedding
    x = np.zeros((rows, embedding.width))
    noise = np.random.default_rng(0).normal(size=(rows, len(embedding.columns)))
    x[:, embedding.columns] = embedding.mean + embedding.scale * noise
    return NewTable(
        x=x,
        fields=Fields.numbered(np.arange(rows) // size),
        known=np.full(rows, model.unknown),
        evidence=None if model.evidence else np.zeros((rows, model.n_outputs), np.float32),
    )


def made_up_tables(model: SourceModel, max_rows: int) -> Iterator[NewTable]:
    """One for each padded shape of fields: with and without known rows, and profiles."""
    longest = min(max_rows, 2 * LONGEST_FIELD)
    shapes = [(1, size) for size in doublings(BATCH_ROWS, longest)]
    shapes += [(crowd(size, BATCH_ROWS), size) for size in SMALL_SIZES]
    for count, size in shapes:
        table = made_up_table(model, fields=count, size=size)
        assert table.fields is not None
        stats = summarise_table(model, table, by=table.fields)
        for known, profiles in itertools.product([None, table.known], [None, stats]):
            yield replace(table, known=known, profiles=profiles)
    for count in doublings(1, min(max_rows, BATCH_ROWS)):  # as for so many fields with profiles
        model.fade(take(stats, np.zeros(count, int)), 0)
