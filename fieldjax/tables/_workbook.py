"""Reads one sheet of an .xlsx workbook, as a spreadsheet shows it."""

import contextlib
import datetime
import functools
import io
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd

from fieldjax.core._progress import progress
from fieldjax.core._wording import first_few
from fieldjax.tables._records import (
    HEADER_SEARCH,
    Cells,
    as_cells,
    as_rows,
    check_width,
    column_names,
    header_merit,
    name_key,
    named,
    notice,
)
from fieldjax.tables._sheet_layout import Layout, read_layout

_DAMAGE = zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, TypeError, ValueError, OSError
_LITERAL = r'"[^"]*"|\\.|[ ()/-]'  # in a number's format
_EXACT = 1e15  # Excel keeps 15 digits


class _Broken(str):
    """The text of a cell that holds no value: an error, or a formula that was never computed."""


def read_workbook(path: Path, data: bytes, expected: set[str], sheet: str | None) -> Cells:
    """The cells of `sheet`, or of the first sheet whose header has the most `expected` names."""
    with _opened(path, data) as book:
        shown = {s.title for s in book.worksheets if s.sheet_state == "visible"}
        tops = {s.title: list(islice(_values(s), HEADER_SEARCH)) for s in book.worksheets}
    merits = {title: max(_merits(top, expected)) for title, top in tops.items()}
    title = _choose(path, merits, shown, sheet)
    with _opened(path, data) as book:
        records = list(progress(_values(book[title]), "Rows"))
        layout = read_layout(book[title], data)
    _apply(layout, records)
    at = (found := _merits(records[:HEADER_SEARCH], expected)).index(max(found))
    if len(records) < at + 2:
        return Cells(pd.DataFrame())
    header, *body = records[at:]
    header = [*map(_text, header), *[""] * (max(map(len, body)) - len(header))] or [""]
    check_width(path, header)
    cells = as_cells(as_rows(([*map(_text, r)] for r in body), len(header)), header, at + 2)
    names, broken = column_names(cells, header), {}
    for column, name in names.items():
        values = [(records[row - 1][column : column + 1] or [None])[0] for row in cells.index]
        if _Broken in (types := set(map(type, values))):
            broken[name] = cells.index[[isinstance(value, _Broken) for value in values]]
        if {float} <= types <= {float, int, type(None)} and not _are_long_ids(values):
            cells[column] = pd.array(values, "Float64")  # as text, 1.234 could be thousands
    _point_out_hidden(path, layout, cells.index, names)
    return Cells(named(cells, names), broken)


@contextlib.contextmanager
def _opened(path: Path, data: bytes) -> Iterator[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and drawings
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            with contextlib.closing(book):
                yield book
    except _DAMAGE as error:
        raise ValueError(f"{path} is not a whole workbook ({error}).") from None


def _merits(records: list[list[Any]], expected: set[str]) -> list[tuple[int, int]]:
    return [header_merit(list(map(_text, record)), expected) for record in records] or [(0, 0)]


def _choose(
    path: Path, merits: dict[str, tuple[int, int]], shown: set[str], sheet: str | None
) -> str:
    """The title of the sheet to read, given the merit of each one's best header."""
    if sheet is not None:
        if not (titles := [title for title in merits if name_key(title) == name_key(sheet)]):
            raise ValueError(
                f"{path} has no sheet {sheet!r}. It has {', '.join(map(repr, merits))}."
            )
        return sheet if sheet in titles else titles[0]
    rank = {t: (expected, names > 1, t in shown) for t, (expected, names) in merits.items()}
    title, *others = (t for t in rank if rank[t] == max(rank.values()))
    if others:
        notice(f"Read the sheet {title!r} of {path}, and not {others[0]!r}. --sheet names one.")
    return title


def _values(sheet: Any) -> Iterator[list[Any]]:
    """Each row up to its last value."""
    sheet.reset_dimensions()  # some programs state a size that is too small
    for cells in sheet.iter_rows():
        values = list(map(_value, cells))
        while values and values[-1] is None:
            values.pop()
        yield values


def _value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e" and value:
        return _Broken(value)
    is_whole = type(value) in (int, float) and value >= 0 and value % 1 == 0
    if is_whole and (pattern := _id_pattern(cell.number_format)):
        later = pattern.count(None) - 1  # the first place takes the digits that are left over
        digits = str(int(value)).zfill(later + 1)
        places = iter([digits[:-later], *digits[-later:]])
        return "".join(next(places) if text is None else text for text in pattern)
    return value


@functools.cache
def _id_pattern(number_format: str) -> list[str | None]:
    """For a format that pads, such as 000 or "P-"00, its literal text, and None for each digit."""
    first = re.sub(r"\[[^]]*\]|_.", "", number_format.partition(";")[0])  # colours and spacing
    tokens = re.findall(rf"{_LITERAL}|0", first)
    if "".join(tokens) != first or tokens.count("0") < 2 or tokens[-1] != "0":
        return []
    return [None if token == "0" else token.strip('"').removeprefix("\\") for token in tokens]


def _apply(layout: Layout, records: list[list[Any]]) -> None:
    """Puts in the formulas without a result, and each merged cell's value in all its rows."""

    def put(record: list[Any], column: int, value: Any) -> None:
        record += [None] * (column - len(record))
        record[column - 1] = value

    for (row, column), formula in layout.uncomputed.items():
        put(records[row - 1], column, _Broken(formula))
    for column, top, bottom in layout.merged:
        first, *others = records[top - 1 : bottom] or [[]]
        for record in others if len(first) >= column else ():
            if record:  # a row with no cell of its own only makes the one above taller
                put(record, column, first[column - 1])


def _are_long_ids(values: list[Any]) -> bool:
    numbers = [value for value in values if value is not None]
    return all(value % 1 == 0 for value in numbers) and max(map(abs, numbers)) >= _EXACT


def _point_out_hidden(path: Path, layout: Layout, rows: pd.Index, names: dict[int, str]) -> None:
    hidden = {
        "row": [str(row) for row in rows.intersection(layout.hidden_rows)],
        "column": [repr(names[at - 1]) for at in layout.hidden_columns if at - 1 in names],
    }
    for kind, which in hidden.items():
        if which:
            notice(
                f"{path} has {len(which):,} hidden {kind}(s), read like the others: "
                f"{first_few(which)}. To leave out a {kind}, delete it."
            )


def _text(value: Any) -> str:
    """A value as a spreadsheet would write it to CSV, but with all its digits."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < _EXACT else np.format_float_scientific(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else unicodedata.normalize("NFC", str(value))
