"""Writes result tables, so that users' text stays text."""

import csv
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from fieldjax.storage._atomic import replacing
from fieldjax.tables._table import as_text

# What a spreadsheet would run. A plain number, or signs alone, is harmless.
_FORMULA = re.compile(r"\s*(?:[=@].|[+-](?![+-]*$|(?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?$))", re.S)
_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}


def write_table(table: pd.DataFrame, path: str | None, rounded: Sequence[str] = ()) -> None:
    """Writes the format that `path` ends in, or else CSV, to standard output if it is None.

    In CSV, the `rounded` columns have six decimals.
    """
    if path is None:
        sys.stdout.flush()
        _write_csv(table, sys.stdout.buffer, rounded, None)
        sys.stdout.flush()
        return
    with replacing(path) as file:
        if (suffix := Path(path).suffix.lower()) == ".parquet":
            table.to_parquet(file, index=False)
        elif suffix == ".xlsx":
            from fieldjax.tables._workbook import write_workbook  # openpyxl loads slowly

            write_workbook(table, file)
        else:
            _write_csv(table, file, rounded, _COMPRESSION.get(suffix))


def _write_csv(
    table: pd.DataFrame, file: BinaryIO, rounded: Sequence[str], compression: str | None
) -> None:
    table = table.copy(deep=False)
    at_texts = [at for at, dtype in enumerate(table.dtypes) if dtype.kind not in "biuf"]
    texts = {at: as_text(table.iloc[:, at]) for at in at_texts}
    values = {
        *table.columns,
        *(value for text in texts.values() for value in text.dropna().unique()),
    }
    formulas = _formulas(values)
    for at, text in texts.items():
        table.isetitem(at, text.mask(text.isin(formulas), "'" + text) if formulas else text)
    for name in rounded:
        table[name] = table[name].map("{:.6f}".format)
    # Python 3.11's csv does not quote a carriage return unless it ends the lines.
    quoting = csv.QUOTE_NONNUMERIC if any("\r" in value for value in values) else csv.QUOTE_MINIMAL
    table = table.rename(columns={name: f"'{name}" for name in formulas})
    table.to_csv(file, index=False, lineterminator="\n", quoting=quoting, compression=compression)


def _formulas(values: set[str]) -> set[str]:
    """The values that need an apostrophe."""
    if formulas := set(filter(_FORMULA.match, values)):
        warnings.warn(
            f"Text that a spreadsheet would run as a formula, such as {min(formulas)!r}, got a "
            "leading apostrophe. Write to a .parquet file for the exact text.",
            stacklevel=2,
        )
    return formulas
