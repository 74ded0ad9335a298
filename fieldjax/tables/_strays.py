"""Rows and columns that are about a table and no part of its data: totals, and row counters."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from fieldjax.tables._numbers import are_words, local_numbers, plain_numbers
from fieldjax.tables._table import Table
from fieldjax.tables._text import as_text

_TOTAL = r"(?:^|[ (])(?:sub-?|grand ?)?totals?(?:$|[ :.)])"
_SUMMARY = (
    rf"{_TOTAL}|^(?:sum|mean|average|avg|median|overall|summe|gesamt\w*|mittelwert|somme|moyenne"
    r"|totale|totaal|итого|всего|合计|总计|合計|総計|합계)[:.]?$"
)
_MAY_BE_A_NAME = r"^(?:min|max|minimum|maximum|std|stdev|sd|count|all|suma|soma|\d\d%)[:.]?$"
_MOST_FOOTERS = 8  # rows, as of pandas' describe()
_FEW_ROWS = 10  # in which a measurement may well go up by one each time
_MANY_ROWS = 50  # in which it would not be different each time, and yet leave few numbers out


def totals(table: Table, keys: Sequence[str]) -> pd.Index:
    """The rows that sum up others. `keys` are the columns of labels and fields.

    The first row and the last few need two signs of three: a word such as "Total", a label or a
    field that no other row has, and numbers that add up. Those between need the word and numbers.
    """
    cells = table.cells
    if len(cells) < 3:
        return cells.index[:0]
    columns = [column for _, column in cells.items()]
    first, *texts = (as_text(column) for column in (columns[0], *(cells[key] for key in keys)))
    is_named = np.logical_or.reduce([_matches(text, _TOTAL) for text in (first, *texts)])

    def has_word(at: int, pattern: str = _SUMMARY) -> bool:
        words = np.flatnonzero(_matches(as_text(cells.iloc[at].astype(object)), pattern))
        return any(_is_alone(as_text(columns[k]), at) for k in words)

    def is_stray(at: int) -> bool:
        return any(_is_alone(text, at) for text in texts)

    def has_a_sign(at: int) -> bool:
        return is_named[at] or is_stray(at) or has_word(at)

    footers = list(takewhile(has_a_sign, range(len(cells) - 1, 1, -1)[:_MOST_FOOTERS]))
    edges = [0] * bool(has_a_sign(0)) + footers
    if not edges and not is_named.any():
        return cells.index[:0]

    x, position, named = _numbers(table, keys), np.arange(len(cells)), np.flatnonzero(is_named)
    blocks = zip([0, *named + 1], named, strict=False)
    found = {int(end) for start, end in blocks if _adds_up(x[end], x[start:end], 1)}
    if not found >= {*named} - {*edges}:  # then "total" is a class, or a part of a name
        found, is_named = set(), np.zeros_like(is_named)
    for at in edges:
        word = is_named[at] or has_word(at)
        ends = {at or len(cells), min(footers, default=len(cells))}
        bodies = (x[~is_named & (position < end) & (position != at)] for end in ends)
        if (word and is_stray(at)) or any(_adds_up(x[at], body, 2 - word) for body in bodies):
            found.add(at)
    if found & {*footers}:
        found |= {at for at in footers if is_stray(at) and has_word(at, _MAY_BE_A_NAME)}
    return cells.index[sorted(found)]


def _matches(text: pd.Series, pattern: str) -> np.ndarray:
    return text.str.contains(pattern, case=False).to_numpy(bool, na_value=False)


def _is_alone(text: pd.Series, at: int) -> bool:
    """Whether this cell is empty, or the only one of its value."""
    return pd.isna(cell := text.iloc[at]) or not cell or (text == cell).sum() == 1


def _numbers(table: Table, keys: Sequence[str]) -> np.ndarray:
    """The other columns [rows, columns], with NaN for all that is not plainly a number."""
    columns = []
    for name, column in table.cells.items():
        if name in keys or column.dtype.kind in "bmM":
            continue
        text = as_text(column).replace("", None)
        if (values := plain_numbers(text)) is None:
            values = local_numbers({"": text.mask(are_words(text))})[0].get("")
        if values is not None:
            columns.append(np.where(np.isin(values, table.gap_numbers(name)), np.nan, values))
    return np.transpose(columns).reshape(len(table.cells), len(columns))


def _adds_up(row: np.ndarray, rows: np.ndarray, least: int) -> bool:
    """Whether most of the numbers of `row`, and at `least` so many, are sums or means of `rows`."""
    telling = np.isfinite(row) & (row != 0) & ((np.abs(rows) > 0).sum(0) > 1)
    if telling.sum() < least:
        return False
    row, rows = row[telling], rows[:, telling]
    sums, slack = np.nansum(rows, 0), 0.01 * np.nanstd(rows, 0)  # for rounding
    is_sum = np.abs(row - sums) <= slack + 1e-4 * np.abs(sums)
    is_mean = np.abs(row - np.nanmean(rows, 0)) < slack
    return bool(max(is_sum.mean(), is_mean.mean()) > 0.5)


def counters(x: pd.DataFrame, field: np.ndarray | None) -> list[str]:
    """The columns of numbers that count the rows of the table, or those of each field."""
    numbers = x.select_dtypes("float").items() if len(x) > _FEW_ROWS else ()
    return [name for name, column in numbers if _counts_rows(column, field)]


def _counts_rows(column: pd.Series, field: np.ndarray | None) -> bool:
    values = column.to_numpy()
    if not (values == values.round()).all():
        return False
    steps, gaps = np.diff(values), np.diff(np.sort(values))
    if gaps.all():  # an index may have lost rows, or been shuffled
        is_in_order = (steps > 0).all() or (steps < 0).all()
        is_dense = (gaps == 1).mean() >= (0.5 if is_in_order or len(values) > _MANY_ROWS else 1)
        is_unnamed = re.fullmatch(r"Unnamed: 0(\.\d+)?", str(column.name))
        return bool(is_dense or is_unnamed or (is_in_order and (gaps == gaps[0]).all()))
    # One that starts again: in each field, or in each of the files that were joined.
    restarts = values[np.append(True, steps != 1)]
    if len(restarts) * _FEW_ROWS < len(values) and {*restarts} in ({0}, {1}):
        return True
    if field is None or (field.max() + 1) * _FEW_ROWS >= len(values):
        return False
    start = column.groupby(field).rank(method="first") - values
    return {*start.unique()} in ({0}, {1})
