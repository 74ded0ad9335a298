"""Writes result tables, so that users' text stays text."""

import re
import sys
import warnings
from pathlib import Path

import pandas as pd

from fieldjax.io._atomic import replacing

# What a spreadsheet would run. A plain number, or signs alone, is harmless.
_FORMULA = re.compile(r"\s*(?:[=@].|[+-](?![+-]*$|(?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?$))", re.S)


def write_table(table: pd.DataFrame, path: str | None) -> None:
    """Writes Parquet where `path` ends so, and otherwise CSV, to standard output if it is None."""
    if path is None:
        sys.stdout.flush()
        _defused(table).to_csv(sys.stdout.buffer, index=False, lineterminator="\n")
        sys.stdout.flush()
        return
    with replacing(path) as file:
        if Path(path).suffix.lower() == ".parquet":
            table.to_parquet(file, index=False)
        else:
            _defused(table).to_csv(file, index=False, lineterminator="\n")


def _defused(table: pd.DataFrame) -> pd.DataFrame:
    texts = table.select_dtypes(exclude=["number", "bool"]).astype(object)
    values = {*table.columns, *(value for _, column in texts.items() for value in column.unique())}
    safe = {text: f"'{text}" for text in values if isinstance(text, str) and _FORMULA.match(text)}
    if not safe:
        return table
    warnings.warn(
        f"Text that a spreadsheet would run as a formula, such as {min(safe)!r}, got a leading "
        "apostrophe. Write to a .parquet file for the exact text.",
        stacklevel=2,
    )
    table = table.copy()
    table[texts.columns] = texts.map(lambda value: safe.get(value, value))
    return table.rename(columns=safe)
