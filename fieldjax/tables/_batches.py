"""Cuts a Parquet table into batches of whole fields, so that it need not fit in memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from fieldjax.core._progress import progress
from fieldjax.tables._parquet import Parquet, as_cells
from fieldjax.tables._table import Table
from fieldjax.tables._text import as_text

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def batch_ends(parquet: Parquet, fields: Sequence[str], size: int) -> list[int]:
    """The row after each batch of `size` rows or more. Unless rows are grouped, there is one."""
    if not fields or parquet.rows <= size:
        return [*range(size, parquet.rows, size), parquet.rows]
    ends, ids, first, last = [0], [], 0, None
    for piece in parquet.pieces(fields):
        table = Table(parquet.path, as_cells(piece, 1))
        columns = [as_text(c) if c.dtype == object else c for c in map(table.column, fields)]
        hashes = pd.util.hash_pandas_object(pd.concat(columns, axis=1), index=False).to_numpy()
        starts = np.flatnonzero(np.append(hashes[0] != last, hashes[1:] != hashes[:-1]))
        ids.append(hashes[starts])
        while (at := np.searchsorted(starts, ends[-1] + size - first)) < len(starts):
            ends.append(first + int(starts[at]))
        first, last = first + len(piece), hashes[-1]
    in_order = np.sort(np.concatenate(ids))
    is_grouped = (in_order[1:] != in_order[:-1]).all()
    return [*ends[1:], parquet.rows] if is_grouped else [parquet.rows]


def read_batches(parquet: Parquet, ends: list[int], missing: Sequence[str]) -> Iterator[Table]:
    """Each has the row numbers of the whole table."""
    parquet.check_memory(np.diff(ends, prepend=0).max())
    pieces, held, first = parquet.pieces(), parquet.schema.empty_table(), 0
    for end in progress(ends, parquet.path.name):
        while len(held) < end - first:
            held = pa.concat_tables([held, next(pieces)])
        yield Table(parquet.path, as_cells(held[: end - first], first + 1), missing)
        held, first = held[end - first :], end


def specimen(parquet: Parquet, names: Sequence[str]) -> pa.Table:
    """One row with the types of these columns. A time in it needs as many digits as any of them."""
    columns = []
    for name in names:
        kind, finest = parquet.schema.field(name).type, None
        if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            finest = 86400 * _PER_SECOND[kind.unit]
            for piece in parquet.pieces([name]):
                ticks = piece[name].drop_null().cast(pa.int64()).to_numpy()
                finest = int(np.gcd.reduce(ticks, initial=finest))
        columns.append(pa.nulls(1, kind) if finest is None else pa.array([finest], kind))
    return pa.table(columns, list(names))
