"""Writes a workbook of one sheet."""

from typing import BinaryIO

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from fieldjax.core._limits import check_count
from fieldjax.tables._text import as_text

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 2**20 - 1, 2**14, 2**15 - 1  # that Excel opens
_SHOWN_WHOLE = 10**11  # Excel shows a longer number as 1.23457E+11, and keeps only 15 digits
_ADVICE = "Write to .csv or .parquet instead."


def check_rows(rows: int) -> None:
    check_count("rows for a sheet", rows, _MOST_ROWS, _ADVICE)


def write_workbook(table: pd.DataFrame, file: BinaryIO) -> None:
    """Text is written as text, so that none of it runs as a formula. So are long ids."""
    check_count("columns for a sheet", table.shape[1], _MOST_COLUMNS, _ADVICE)
    columns = [c if _stays_a_number(c) else as_text(c) for _, c in table.items()]
    records = [
        list(table),
        *zip(*(c.to_numpy(object, na_value=None) for c in columns), strict=True),
    ]
    for text in {value for record in records for value in record if isinstance(value, str)}:
        if len(text) > _LONGEST_CELL or ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"A sheet cannot hold the text that starts {text[:40]!r}. {_ADVICE}")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for record in records:
        cells = [WriteOnlyCell(sheet, value) for value in record]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"
        sheet.append(cells)
    book.save(file)


def _stays_a_number(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf":
        return column.dtype.kind == "b"
    numbers = column.dropna().astype(float)
    return not ((numbers % 1 == 0).all() and (numbers.abs() >= _SHOWN_WHOLE).any())
