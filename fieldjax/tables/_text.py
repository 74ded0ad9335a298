"""Cells as text: in tables, in messages, and guarded against a spreadsheet that would run them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

TEXT = pd.StringDtype("pyarrow")
# What a spreadsheet would run. A plain number, or signs alone, is harmless. Text that merely looks
# guarded is guarded too, so that reading can always take one apostrophe off.
_FORMULA = re.compile(
    r"'*\s*(?:[=@].|[+-](?![+-]*$|(?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?$))", re.S
)


def as_text(column: pd.Series) -> pd.Series:
    """Any column as text, with its missing values kept. A whole number has no decimals."""
    if column.dtype == TEXT:
        return column
    if column.dtype == pd.ArrowDtype(pa.time64("ns")):
        text = column.astype(pd.ArrowDtype(pa.string())).astype(TEXT)
        return text.str.replace(r"\.0{9}$|(\.\d{6})000$", r"\1", regex=True)
    if column.dtype == object:  # lists and the like, from Parquet
        column = column.map(_written, na_action="ignore")
    if pd.api.types.is_float_dtype(column):
        return column.astype(TEXT).str.removesuffix(".0")
    return column.astype(TEXT)


def _written(cell: object) -> str:
    return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)


def formulas(text: pd.Series) -> list[str]:
    """The distinct cells that need a leading apostrophe in CSV."""
    suspects = text[text.str.contains("[=@+-]", na=False) & text.str.contains(r"^\W", na=False)]
    return list(filter(_FORMULA.match, suspects.unique()))


def unguarded(text: pd.Series) -> pd.Series:
    """Text from CSV, without the apostrophes that guard formulas."""
    guarded = formulas(text[text.str.startswith("'")])
    return text.mask(text.isin(guarded), text.str.removeprefix("'")) if guarded else text


def tidied(text: pd.Series) -> pd.Series:
    """Without spaces at its ends, and with each accent on its letter, as macOS does not have it."""
    text = text.str.strip()
    foreign = text[text.str.contains(r"[^\x00-\x7f]", na=False)].unique()
    forms = {cell: unicodedata.normalize("NFC", cell) for cell in foreign}
    changed = {cell: form for cell, form in forms.items() if form != cell}
    return text.mask(text.isin(changed), text.map(changed)) if changed else text


def natural_key(name: str) -> str:
    """Sorts 2 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def cut(text: str, most: int = 60) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def listed(names: Sequence[str], most: int = 30) -> str:
    """Names for a message."""
    shown = ", ".join(repr(cut(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
