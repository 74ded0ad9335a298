"""A table's feature columns as a model takes them: numbers with gaps, and categories."""

import dataclasses
import enum
import shlex
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fieldjax.io._columns import are_few
from fieldjax.io._numbers import are_words, local_numbers, plain_numbers
from fieldjax.io._records import notice
from fieldjax.io._table import GAP_WORDS, Table, as_text, listed

_TRUTHS = {"true": True, "false": False}
_MEASURE = r"[$€£¥]? ?[+-]?[0-9][0-9., ]*(?:[%$€£¥]|[ °]?[a-zA-Zµ/]{0,6})"  # as 12% or 5 kg
_MOST_WORDS = 5  # that a remedy offers for --missing
_FEW_LEVELS = 10  # categories that may well be written as 5 mg or 2nd


class Kind(enum.Enum):
    """What a column is to be read as."""

    NUMBER = enum.auto()
    CATEGORY = enum.auto()
    EITHER = enum.auto()  # whichever its cells mostly are
    ANY = enum.auto()  # numbers if all its cells are, and otherwise text for the model to judge


def read_features(
    table: Table, kinds: Mapping[str, Kind], *, training: bool, raw: bool = True
) -> pd.DataFrame:
    """The columns that `kinds` names, under those names. Numbers are float64, with NaN in gaps.

    A model that takes `raw` tables may have gaps. What is wrong goes to `table.problems`.
    """
    advice = " If a source never measured it, add it with empty cells." * (raw and not training)
    found = table.find(kinds, advice)
    read = _Columns(table)
    for name, column in found.items():
        read.add(column, kinds[name])
    read.settle_decimal_marks()
    for values in read.numbers.values():
        values[np.isin(values, table.missing_numbers)] = np.nan
    _complain_of_text(read, training, raw)
    infinite = {name: np.isinf(values) for name, values in read.numbers.items()}
    table.complain(infinite, "not a finite number", "Mend it, or make it a gap with --missing.")
    if not raw:
        gaps = {name: np.isnan(values) for name, values in read.numbers.items()}
        gaps = {name: gap & ~read.words.get(name, np.False_) for name, gap in gaps.items()}
        table.complain(gaps, "", "This model takes no gaps: fill them, or use --model=field.")
    if training:
        judged = {name: c for name, c in read.categories.items() if kinds[name] is not Kind.ANY}
        _check_categories(table, judged)
    columns = read.numbers | read.categories
    return pd.DataFrame(
        {name: columns.get(column, np.nan) for name, column in found.items()}, table.cells.index
    )


@dataclasses.dataclass
class _Columns:
    """The columns that have been read, by what they turned out to be."""

    table: Table
    numbers: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    categories: dict[str, pd.Series] = dataclasses.field(default_factory=dict)
    written: dict[str, pd.Series] = dataclasses.field(default_factory=dict)  # numbers, as text
    words: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # where among them
    texts: dict[str, np.ndarray] = dataclasses.field(
        default_factory=dict
    )  # which had to be numbers

    def add(self, name: str, kind: Kind) -> None:
        column = self.table.column(name)
        if kind is Kind.EITHER and isinstance(column.dtype, pd.CategoricalDtype):
            kind = Kind.CATEGORY
        if kind is not Kind.CATEGORY and column.dtype.kind in "iuf":
            self.numbers[name] = column.to_numpy(float, na_value=np.nan, copy=True)
            return
        text = as_text(column)
        if kind is not Kind.CATEGORY and (values := plain_numbers(text)) is not None:
            self.numbers[name] = values  # unless "inf" or "NaN" is among them, that is all
            if np.isfinite(values).all() or np.isfinite(values).sum() == text.count():
                self.written[name] = text
                return
        self._add_text(name, kind, text)

    def _add_text(self, name: str, kind: Kind, text: pd.Series) -> None:
        counts = text.value_counts()
        if len(counts) and counts.index.str.lower().isin(_TRUTHS).all():
            truths = text.str.lower().map(_TRUTHS).astype("boolean")
            if kind is Kind.NUMBER:
                self.numbers[name] = truths.to_numpy(float, na_value=np.nan, copy=True)
            else:
                self.categories[name] = truths
            return
        numeric = text.mask(text.isin(["NaN", "nan"]))
        words = counts.index[are_words(counts.index.to_series())].difference(["NaN", "nan"])
        is_text = len(words) > 0 and (kind is Kind.ANY or not _mostly_numbers(counts, words))
        if kind is Kind.CATEGORY or (is_text and kind is not Kind.NUMBER):
            plain = text.str.replace(r"^(-?[0-9]+)\.0+$", r"\1", regex=True)  # gaps make 3 into 3.0
            plain = plain.mask(plain.isin(self.table.missing))
            self.categories[name] = plain.astype(object).astype("category")
            self.numbers.pop(name, None)
        elif is_text:
            self.texts[name] = text.isin(words).to_numpy(bool)
        else:
            self.words[name] = text.isin(words).to_numpy(bool)
            self.written[name] = numeric.mask(self.words[name])
            self.numbers.pop(name, None)

    def settle_decimal_marks(self) -> None:
        """If any column is not plain, then 1.234 in a plain one may be thousands too."""
        if self.written.keys() <= self.numbers.keys():
            return
        numbers, doubts = local_numbers(self.written)
        self.numbers |= numbers
        remedy = "Save the numbers with a decimal point and no thousands separator."
        for why in dict.fromkeys(why for _, _, why in doubts):
            cells = {name: odd for name, odd, reason in doubts if reason == why}
            self.table.complain(cells, why, remedy)


def _mostly_numbers(counts: pd.Series, words: pd.Index) -> bool:
    """A stray word, however often it occurs, must not turn measurements into categories."""
    numbers = counts.drop(words)
    if words.isin(GAP_WORDS).all():
        return True
    return len(numbers) >= len(words) or 2 * numbers.sum() >= counts.sum()


def _complain_of_text(read: _Columns, training: bool, raw: bool) -> None:
    table = read.table
    strays = read.words if training else read.words | read.texts
    cells = [as_text(table.cells[name][at]) for name, at in strays.items() if at.any()]
    if cells:
        words = pd.concat(cells).value_counts().index[:_MOST_WORDS].tolist()
        remedy = f"If such text marks a gap, give {table.missing_flag(words)}."
        remedy += " If the column holds categories, name it with --categorical." * (training & raw)
        table.complain(strays, "not a finite number", remedy)
    if training:
        remedy = "Only --model=field takes categories. Use it, or leave these out with --ignore."
        table.complain(read.texts, "not a number", remedy)


def _check_categories(table: Table, categories: dict[str, pd.Series]) -> None:
    ids = []
    for name, column in categories.items():
        levels = column.dropna().unique().astype(str)
        measures = len(levels) > _FEW_LEVELS and pd.Series(levels).str.fullmatch(_MEASURE).all()
        if not are_few(len(levels), column.count()):
            ids.append(name)
        elif measures and are_words(pd.Series(levels)).all():
            notice(
                f"Column {name!r} of {table.path} has units, as in {levels[0]!r}, so it counts as "
                f"{len(levels)} categories. If it holds measurements, delete the units."
            )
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
