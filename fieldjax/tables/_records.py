"""From the records of a text file or a sheet to columns under a header."""

import dataclasses
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fieldjax.core._limits import MOST_FEATURES, check_count

HEADER_SEARCH = 100  # rows
ROW_NAMES = "row.names"  # as R calls the column that its header leaves out
_MOST_COLUMNS = MOST_FEATURES + 1024  # with room for labels and ids
_CELLS_AT_ONCE = 2**18  # Python's strings take many times the memory of Arrow's
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff"  # and byte-order marks


@dataclasses.dataclass(frozen=True)
class Cells:
    """What a reader makes of a file."""

    frame: pd.DataFrame  # indexed by the row numbers that a spreadsheet would show
    broken: Mapping[str, pd.Index] = dataclasses.field(default_factory=dict)  # rows with no value
    is_typed: bool = False  # whether a program wrote it, so that its text is as yet untrimmed


def name_key(name: str) -> str:
    """What is left of a column's name when case and spacing do not count."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name)).casefold()


def header_merit(record: Sequence[str], expected: set[str]) -> tuple[int, int]:
    """A header has the most of the `expected` keys and, among such records, the most names."""
    names = set(map(name_key, record)) - {""}
    return len(names & expected), sum(any(map(str.isalpha, name)) for name in names)


def as_rows(records: Iterable[list[str]], width: int) -> pa.LargeListArray:
    """The records in Arrow, whatever their lengths, with each cell trimmed."""
    records, kind = iter(records), pa.large_list(pa.large_string())
    pieces = [pa.array([], kind)]
    while piece := list(islice(records, max(_CELLS_AT_ONCE // width, 1))):
        rows = pa.array(piece, kind)
        pieces.append(type(rows).from_arrays(rows.offsets, pc.utf8_trim(rows.values, _BLANKS)))
    return pa.concat_arrays(pieces)


def filled_widths(rows: pa.LargeListArray) -> np.ndarray:
    """How many cells each row has, up to its last one that is not empty."""
    is_filled = pc.not_equal(rows.values, "").to_numpy(zero_copy_only=False)
    starts, ends = rows.offsets.to_numpy()[:-1], rows.offsets.to_numpy()[1:].copy()
    open_ended = np.flatnonzero(ends > starts)
    while len(open_ended := open_ended[~is_filled[ends[open_ended] - 1]]):
        ends[open_ended] -= 1
        open_ended = open_ended[ends[open_ended] > starts[open_ended]]
    return ends - starts


def check_width(path: Path, header: Sequence[str]) -> None:
    advice = "Is it transposed? If not, drop some."
    check_count(f"columns in {path}", len(header), _MOST_COLUMNS, advice)


def as_cells(rows: pa.LargeListArray, header: Sequence[str], first: int) -> pd.DataFrame:
    """Columns of text, by position, with the rows numbered from `first`.

    Short rows get empty cells. Empty rows go, and so do the headers of files that were joined.
    """
    starts, widths = rows.offsets.to_numpy()[:-1], filled_widths(rows)
    kept = np.flatnonzero(widths > 0)
    starts, widths = starts[kept], widths[kept]
    columns, is_header = {}, np.ones(len(kept), bool)
    for at, name in enumerate(header):
        column = rows.values.take(pa.array(starts + at, mask=at >= widths)).fill_null("")
        columns[at] = pd.arrays.ArrowStringArray(column)
        if is_header.any():  # after a byte-order mark, the first name keeps its quotes
            name = name.strip(_BLANKS)
            is_header &= columns[at].isin([name, f'"{name}"'])
    cells = pd.DataFrame(columns, first + kept)
    return cells[~is_header] if is_header.any() else cells


def column_names(cells: pd.DataFrame, header: Sequence[str]) -> dict[int, str]:
    """By position, less the columns that have neither a name nor a value."""
    given = [name.strip(_BLANKS) for name in header]

    def unnamed(at: int) -> str:  # a file that pandas saved twice has the first of these already
        names = (f"Unnamed: {at}{f'.{k}' * bool(k)}" for k in count())
        return next(name for name in names if name not in given)

    return {
        at: n or unnamed(at) for at, n in enumerate(given) if n or not cells[at].isin([""]).all()
    }


def named(cells: pd.DataFrame, names: dict[int, str]) -> pd.DataFrame:
    return cells[list(names)].set_axis(list(names.values()), axis=1)


def notice(message: str) -> None:
    warnings.warn(message, stacklevel=2)
