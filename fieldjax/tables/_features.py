"""A table's feature columns as a model takes them: numbers with gaps, and categories."""

import dataclasses
import enum
import shlex
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fieldjax.tables._columns import are_few
from fieldjax.tables._numbers import are_words, local_numbers, plain_numbers
from fieldjax.tables._table import GAP_WORDS, Table
from fieldjax.tables._text import as_text, listed

_TRUTHS = {"true": True, "false": False}
NANS = ["NaN", "nan"]  # among numbers, these can only be gaps
_MEASURE = r"[$€£¥]? ?[+-]?[0-9][0-9., ]*(?:[%$€£¥]|[ °]?[a-zA-Zµ/]{0,6})"  # as 12% or 5 kg
_MOST_WORDS = 5  # that a remedy offers for --missing
_FEW_LEVELS = 10  # categories that may well be written as 5 mg or 2nd
_FEW_UNITS = 3  # more endings than these are codes, such as 1A to 4D


class Kind(enum.Enum):
    """What a column is to be read as."""

    NUMBER = enum.auto()
    CATEGORY = enum.auto()
    EITHER = enum.auto()  # whichever its cells mostly are
    ANY = enum.auto()  # numbers if all its cells are, and otherwise text for the model to judge


@dataclasses.dataclass
class _Numbers:
    """A column that is to hold numbers."""

    values: np.ndarray | None = None  # None until its decimal mark is settled
    written: pd.Series | None = None  # the numbers, if the file has them as text
    words: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1, bool))  # the others
    is_text: bool = False  # whether it is mostly words


def read_features(
    table: Table, kinds: Mapping[str, Kind], *, training: bool, raw: bool = True
) -> pd.DataFrame:
    """The columns that `kinds` names, under those names. Numbers are float64, with NaN in gaps.

    A model that takes `raw` tables may have gaps. What is wrong goes to `table.problems`.
    """
    advice = " If a source never measured it, add it with empty cells." * (raw and not training)
    found = table.find(kinds, advice)
    read = {column: _read_column(table, column, kinds[name]) for name, column in found.items()}
    numeric = {name: column for name, column in read.items() if isinstance(column, _Numbers)}
    numbers = _settled(table, numeric)
    _complain_of_words(table, numeric, training, raw)
    infinite = {name: np.isinf(values) for name, values in numbers.items()}
    table.complain(infinite, "not a finite number", "Mend it, or make it a gap with --missing.")
    if not raw:
        gaps = {name: np.isnan(values) & ~numeric[name].words for name, values in numbers.items()}
        table.complain(gaps, "", "This model takes no gaps: fill them, or use --model=field.")
    categories = {name: column for name, column in read.items() if isinstance(column, pd.Series)}
    if training:
        _check_categories(
            table, {n: c for n, c in categories.items() if kinds[n] is not Kind.ANY}, kinds
        )
    columns = numbers | categories
    return pd.DataFrame(
        {name: columns.get(column, np.nan) for name, column in found.items()}, table.cells.index
    )


def _read_column(table: Table, name: str, kind: Kind) -> _Numbers | pd.Series:
    """Numbers, or a Series of categories."""
    column = table.column(name)
    if kind is Kind.EITHER and isinstance(column.dtype, pd.CategoricalDtype):
        kind = Kind.CATEGORY
    if kind is not Kind.CATEGORY and column.dtype.kind in "iuf":
        return _Numbers(column.to_numpy(float, na_value=np.nan))
    text = as_text(column)
    values = None if kind is Kind.CATEGORY else plain_numbers(text)
    if values is not None and np.isfinite(values).sum() == text.count():
        return _Numbers(values, text)

    counts = text.value_counts()
    if len(counts) and counts.index.str.lower().isin(_TRUTHS).all():
        truths = text.str.lower().map(_TRUTHS).astype("boolean")
        return _Numbers(truths.to_numpy(float, na_value=np.nan)) if kind is Kind.NUMBER else truths
    words = counts.index[are_words(counts.index.to_series())].difference(NANS)
    is_text = len(words) > 0 and (kind is Kind.ANY or not _mostly_numbers(counts, words))
    if kind is Kind.CATEGORY or (is_text and kind is not Kind.NUMBER):
        text = text.str.replace(r"^(-?[0-9]+)\.0+$", r"\1", regex=True)  # gaps make 3 into 3.0
        return text.mask(text.isin(table.gap_marks(name))).astype(object).astype("category")
    at_words = text.isin(words).to_numpy(bool)
    return _Numbers(None, text.mask(at_words | text.isin(NANS)), at_words, is_text)


def _settled(table: Table, columns: dict[str, _Numbers]) -> dict[str, np.ndarray]:
    """The values of the columns whose decimal mark is not in doubt."""
    numbers = {name: c.values for name, c in columns.items() if c.values is not None}
    if len(numbers) < len(columns):  # then 1.234, in a column that looked plain, may be thousands
        local, doubts = local_numbers(
            {n: c.written for n, c in columns.items() if c.written is not None}
        )
        numbers |= local
        remedy = "Save the numbers with a decimal point and no thousands separator."
        for why, cells in doubts.items():
            table.complain(cells, why, remedy)
    for name, values in numbers.items():
        if marks := table.gap_numbers(name):
            numbers[name] = np.where(np.isin(values, marks), np.nan, values)
    return numbers


def _mostly_numbers(counts: pd.Series, words: pd.Index) -> bool:
    """A stray word, however often it occurs, must not turn measurements into categories."""
    numbers = counts.drop(words)
    if words.isin(GAP_WORDS).all():
        return True
    return len(numbers) >= len(words) or 2 * numbers.sum() >= counts.sum()


def _complain_of_words(
    table: Table, columns: dict[str, _Numbers], training: bool, raw: bool
) -> None:
    strays = {name: column.words for name, column in columns.items() if column.words.any()}
    texts = {name: strays.pop(name) for name in list(strays) if training and columns[name].is_text}
    if strays:
        cells = pd.concat([as_text(table.cells[name][at]) for name, at in strays.items()])
        flag = table.missing_flag(cells.value_counts().index[:_MOST_WORDS].tolist())
        other = " If the column holds categories, name it with --categorical." * (training and raw)
        table.complain(strays, "not a finite number", f"If it marks a gap, give {flag}.{other}")
    remedy = "Only --model=field takes categories. Use it, or leave such columns out with --ignore."
    table.complain(texts, "not a number", remedy)


def _are_measures(levels: pd.Series) -> bool:
    if len(levels) <= _FEW_LEVELS or not levels.str.fullmatch(_MEASURE).all():
        return False
    units = levels.str.replace(r"[0-9., +-]", "", regex=True)
    return bool(are_words(levels).all()) and units.nunique() <= _FEW_UNITS


def _check_categories(
    table: Table, categories: dict[str, pd.Series], kinds: Mapping[str, Kind]
) -> None:
    ids = []
    for name, column in categories.items():
        levels = pd.Series(column.dropna().unique().astype(str))
        if kinds[name] is not Kind.CATEGORY and _are_measures(levels):
            remedy = "Delete the units or, if it holds categories, name it with --categorical."
            table.complain({name: column.notna().to_numpy()}, "a number with units", remedy)
        elif not are_few(len(levels), column.count()):
            ids.append(name)
        else:
            table.point_out_slips(name, column)
    if ids:
        first = categories[ids[0]].dropna()
        table.problems.append(
            f"{table.path}, column {ids[0]!r} has {first.nunique():,} different values in "
            f"{len(first):,} rows, such as {listed([first.iloc[0]])} in row {first.index[0]}, so "
            f"it holds ids or free text.{f' So do {listed(ids[1:])}.' * (len(ids) > 1)} Give "
            f"--ignore={shlex.quote(','.join(ids))}, or --time for a column of times."
        )
