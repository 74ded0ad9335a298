"""Reads one sheet of an .xlsx workbook, and writes a workbook of one sheet."""

import contextlib
import datetime
import io
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from fieldjax.core._limits import check_count
from fieldjax.core._progress import progress
from fieldjax.tables._records import (
    HEADER_SEARCH,
    as_cells,
    as_rows,
    check_width,
    header_merit,
    name_key,
    named,
    notice,
)
from fieldjax.tables._table import as_text

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 2**20 - 1, 2**14, 2**15 - 1  # that Excel opens
_DAMAGE = zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, TypeError, ValueError, OSError


def read_workbook(path: Path, data: bytes, expected: set[str], sheet: str | None) -> pd.DataFrame:
    """The cells of `sheet`, or of the first sheet whose header has the most `expected` names."""
    with _opened(path, data) as book:
        shown = {s.title for s in book.worksheets if s.sheet_state == "visible"}
        tops = {s.title: list(islice(_values(s), HEADER_SEARCH)) for s in book.worksheets}
    merits = {
        title: [header_merit(list(map(_text, record)), expected) for record in top] or [(0, 0)]
        for title, top in tops.items()
    }
    if sheet is not None:
        titles = [title for title in tops if name_key(title) == name_key(sheet)]
        if not titles:
            raise ValueError(f"{path} has no sheet {sheet!r}. It has {', '.join(map(repr, tops))}.")
        title = sheet if sheet in titles else titles[0]
    else:
        rank = {t: (max(merits[t])[0], max(merits[t])[1] > 1, t in shown) for t in tops}
        title, *others = (t for t in tops if rank[t] == max(rank.values()))
        if others:
            notice(f"Read the sheet {title!r} of {path}, and not {others[0]!r}. --sheet names one.")
    at = merits[title].index(max(merits[title]))
    records = _read_sheet(path, data, title)[at:]
    if len(records) < 2:
        return pd.DataFrame()
    header, *body = records
    header = [*map(_text, header), *[""] * (max(map(len, body)) - len(header))] or [""]
    check_width(path, header)
    cells = as_cells(as_rows(([*map(_text, r)] for r in body), len(header)), header, at + 2)
    for column in cells:  # as text, a true 1.234 could be taken for thousands
        values = [body[row - at - 2][column : column + 1] or [None] for row in cells.index]
        if {float} <= {type(value) for (value,) in values} <= {float, int, type(None)}:
            cells[column] = pd.array([value for (value,) in values], "Float64")
    return named(cells, header)


def write_workbook(table: pd.DataFrame, file: BinaryIO) -> None:
    """Text is written as text, so that none of it runs as a formula."""
    advice = "Write to .csv or .parquet instead."
    check_count("rows for a sheet", len(table), _MOST_ROWS, advice)
    check_count("columns for a sheet", table.shape[1], _MOST_COLUMNS, advice)
    columns = [c if c.dtype.kind in "biuf" else as_text(c) for _, c in table.items()]
    records = [
        list(table),
        *zip(*(c.to_numpy(object, na_value=None) for c in columns), strict=True),
    ]
    for text in {value for record in records for value in record if isinstance(value, str)}:
        if len(text) > _LONGEST_CELL or ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"A sheet cannot hold the text that starts {text[:40]!r}. {advice}")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for record in records:
        cells = [WriteOnlyCell(sheet, value) for value in record]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"
        sheet.append(cells)
    book.save(file)


@contextlib.contextmanager
def _opened(path: Path, data: bytes, formulas: bool = False) -> Iterator[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and drawings
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=not formulas)
            with contextlib.closing(book):
                yield book
    except _DAMAGE as error:
        raise ValueError(f"{path} is not a whole workbook ({error}).") from None


def _values(sheet: Any) -> Iterator[list[Any]]:
    """Each row up to its last value."""
    sheet.reset_dimensions()  # some programs state a size that is too small
    for cells in sheet.iter_rows():
        values = [cell.value for cell in cells]
        while values and values[-1] is None:
            values.pop()
        yield values


def _read_sheet(path: Path, data: bytes, title: str) -> list[list[Any]]:
    """The sheet's values. A formula has the result that was saved with it, or stays text."""
    with _opened(path, data, formulas=True) as book:
        records = list(progress(_values(book[title]), "Rows"))
    if not any(_is_formula(value) for record in records for value in record):
        return records
    with _opened(path, data) as book:
        book[title].reset_dimensions()
        for record, cells in zip(records, book[title].iter_rows(), strict=True):
            for at, cell in enumerate(cells[: len(record)]):
                if cell.value is not None or cell.data_type != "n":  # an empty text is a result
                    record[at] = cell.value
    return records


def _is_formula(value: Any) -> bool:
    return value.startswith("=") if isinstance(value, str) else hasattr(value, "ref")


def _text(value: Any) -> str:
    """A value as a spreadsheet would write it to CSV, but with all its digits."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else unicodedata.normalize("NFC", str(value))
