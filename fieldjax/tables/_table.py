"""A table as people save it. Cells stay text until asked for, and problems are told together."""

import dataclasses
import functools
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fieldjax.tables._formats import read_cells
from fieldjax.tables._records import Cells, name_key, notice
from fieldjax.tables._text import as_text, cut, listed, tidied

# How R, Excel, SQL, pandas and the UCI tables write a gap. As text they may also mean something.
GAP_WORDS = {"NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", "NaN", "nan", "<NA>", "?"}
# A spreadsheet's errors, as it saves them to CSV too. #N/A is also what people type for a gap.
_ERRORS = ["#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
NO_FIELD = "A field is needed in every row."
_DROP = "To leave such rows out, give --drop_unlabelled."
NO_LABEL = f"A label is needed in every row. {_DROP}"
NO_TARGET = f"A target is needed in every row. {_DROP}"
_USUAL = 5  # times as common as a spelling that is then a slip
_SHORTENED = re.compile(r"\d[.,]\d+E\+1[1-9]")  # how Excel saves an id of twelve digits or more


def _spelling(value: str) -> str:
    """What labels that were probably meant to be one have in common, as "Cat." and "cat" do."""
    return re.sub(r"\.0*$", "", " ".join(unicodedata.normalize("NFKC", value).casefold().split()))


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's cells, indexed by the row numbers that a spreadsheet would show.

    Its methods note what is wrong in `problems` and go on. Call `check` before using their results.
    """

    path: Path
    read: Cells
    missing: Sequence[str] = ()  # what marks a gap, besides an empty cell: MARK, or COLUMN:MARK
    problems: list[str] = dataclasses.field(default_factory=list)
    hints: list[str] = dataclasses.field(default_factory=list)  # at a cause that they may share
    _used: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # their broken cells

    @property
    def cells(self) -> pd.DataFrame:
        return self.read.frame

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def check(self) -> None:
        """Refuses the table, with all its problems in one message."""
        self._complain_of_broken()
        problems, hints = list(dict.fromkeys(self.problems)), list(dict.fromkeys(self.hints))
        if len(problems) > 1:
            lines = [f"- {text.removeprefix(f'{self.path}, ')}" for text in problems + hints]
            raise ValueError("\n".join([f"{self.path} has {len(problems)} problems:", *lines]))
        if problems:
            raise ValueError(" ".join(problems + hints))

    def without(self, rows: pd.Index) -> "Table":
        read = dataclasses.replace(self.read, frame=self.cells.drop(rows))
        return dataclasses.replace(self, read=read, _used={})

    @functools.cached_property
    def _by_key(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for name in self.names:
            columns.setdefault(name_key(name), []).append(name)
        return columns

    def matches(self, name: str) -> list[str]:
        """The columns called `name` or, failing that, so called but for case and spacing."""
        alike = self._by_key.get(name_key(name), [])
        return [column for column in alike if column == name] or alike

    def find(self, names: Iterable[str], advice: str = "") -> dict[str, str]:
        """The one column that each name means. A name that means none, or several, is left out."""
        matches = {name: self.matches(name) for name in names}
        if absent := [name for name, columns in matches.items() if not columns]:
            self.problems.append(
                f"{self.path} has no column {listed(absent)}. It has {listed(self.names)}.{advice}"
            )
        for name, columns in matches.items():
            if len(columns) > 1:
                self.problems.append(f"{self.path} has {len(columns)} columns called {name!r}.")
        return {name: columns[0] for name, columns in matches.items() if len(columns) == 1}

    def column(self, name: str) -> pd.Series:
        """A column that `find` gave, with its gaps made missing values."""
        column, marks = self.cells[name], self.gap_marks(name)
        column = as_text(column) if isinstance(column.dtype, pd.ArrowDtype) else column
        if pd.api.types.is_numeric_dtype(column):
            return column.mask(column.isin(self.gap_numbers(name))) if marks else column
        if column.dtype.kind in "mM" and not marks:
            return column
        text = as_text(column)
        if self.read.is_typed and not (tidy := tidied(text)).equals(text):
            is_category = isinstance(column.dtype, pd.CategoricalDtype)
            column, text = tidy.astype("category") if is_category else tidy, tidy
        gaps = text.array.isin(["", *marks])
        broken = text.array.isin(_ERRORS) | text.index.isin(self.read.broken.get(name, []))
        self._used[name] = broken & ~gaps
        return column.mask(gaps) if gaps.any() else column

    @functools.cached_property
    def _marks(self) -> list[tuple[list[str], str]]:
        """Each of `missing`, with the columns that it is for. No columns stands for all."""
        parts = ((*mark.rpartition(":"), mark) for mark in self.missing)
        found = ((self.matches(name) if name else [], own, mark) for name, _, own, mark in parts)
        return [(columns, own.strip() if columns else mark) for columns, own, mark in found]

    def gap_marks(self, name: str) -> list[str]:
        return [mark for columns, mark in self._marks if not columns or name in columns]

    def gap_numbers(self, name: str) -> list[float]:
        """So that -999 marks a gap in every format, and when it is written as -999.0."""
        marks = self.gap_marks(name)
        return pd.to_numeric(pd.Series(marks), errors="coerce").dropna().tolist() if marks else []

    def values(self, name: str, if_empty: str | None = NO_FIELD, strict: bool = False) -> pd.Series:
        """A column of labels or ids, as written.

        An empty cell is a problem if it has the remedy `if_empty`. If `strict`, so is a rare
        misspelling.
        """
        column = self.column(name)
        if column.dtype == object and not column.map(pd.api.types.is_hashable).all():
            column = as_text(column)
        if if_empty and column.isna().any():
            where = {name: column.isna().to_numpy()}
            self.complain(where, "", if_empty)
        texts = (value for value in column.unique() if isinstance(value, str))
        if shortened := list(filter(_SHORTENED.fullmatch, texts)):
            where = {name: column.isin(shortened).to_numpy(bool)}
            remedy = "Different ids may have become one: export the column again as text."
            self.complain(where, "a long number that a spreadsheet has shortened", remedy)
        self.point_out_slips(name, column, strict)
        return column

    def point_out_slips(self, name: str, column: pd.Series, strict: bool = False) -> None:
        """Gives notice of text that may be a gap, or another spelling of other text."""
        sound = column[~self._used[name]] if name in self._used else column
        texts = [value for value in sound.unique() if isinstance(value, str)]
        if gaps := [text for text in texts if text in GAP_WORDS]:
            cells = self.describe({name: column.isin(gaps).to_numpy(bool)}, "which stays text")
            notice(f"{cells} If it marks a gap, give {self.missing_flag(gaps)}.")
        counts = sound.value_counts().to_dict() if texts else {}
        usual: dict[str, str] = {}
        by_count = sorted(texts, key=counts.__getitem__, reverse=True)
        others = {t: u for t in by_count if (u := usual.setdefault(_spelling(t), t)) != t}
        # Spellings that are both common, or single letters such as a and A, may be meant.
        slips = [t for t, u in others.items() if len(t) > 1 and counts[u] >= _USUAL * counts[t]]
        if strict and slips:
            where = {name: column.isin(slips).to_numpy(bool)}
            like = others[column[where[name]].iloc[0]]
            remedy = "Spell them alike or, if they differ, give --keep_all."
            self.complain(where, f"where most rows have {like!r}", remedy)
        elif others:
            text = next(iter(others))
            where = {name: column.isin([text]).to_numpy(bool)}
            cells = self.describe(where, f"which is kept apart from {others[text]!r}")
            notice(f"{cells} If they are one, spell them alike.")

    def missing_flag(self, words: Sequence[str]) -> str:
        return f"--missing={shlex.quote(','.join([*self.missing, *words]))}"

    def describe(self, where: Mapping[str, np.ndarray], what: str) -> str:
        """A sentence on the first of the cells that `where` marks in each column, and a count."""
        name, marked = next(iter(where.items()))
        row, counts = self.cells.index[marked.argmax()], {k: int(v.sum()) for k, v in where.items()}
        cell = as_text(self.cells[name].loc[[row]]).fillna("").iloc[0]
        state = f"has {cut(cell)!r}" if cell else "is empty"
        state += f", {what}" if what else ", which --missing makes a gap" * bool(cell)
        sentence = f"{self.path}, row {row}, column {name!r} {state}."
        if (total := sum(counts.values())) == 1:
            return sentence
        each = ", ".join([f"{count:,} in {name!r}" for name, count in counts.items()][:10])
        rest = f" and the rest in {len(counts) - 10:,} more columns" * (len(counts) > 10)
        return f"{sentence} There are {total:,} such cells{f': {each}{rest}' * (len(counts) > 1)}."

    def complain(self, where: Mapping[str, np.ndarray], what: str, remedy: str) -> None:
        """Notes one problem for the cells that `where` marks, if there are any."""
        told = {name: self._used.get(name, np.False_) for name in where}  # `check` tells of those
        self._complain({name: where[name] & ~told[name] for name in where}, what, remedy)

    def _complain_of_broken(self) -> None:
        errors, formulas, codes = {}, {}, set()
        for name, broken in self._used.items():
            if broken.any():
                text = as_text(self.cells[name]).str.strip()
                errors[name] = broken & text.str.startswith("#").to_numpy(bool, na_value=False)
                formulas[name] = broken & ~errors[name]
                codes |= {*text[errors[name]]}
        remedy = f"Mend it, or make it a gap with {self.missing_flag(sorted(codes))}."
        self._complain(errors, "a spreadsheet's error", remedy)
        remedy = "Open the workbook in a spreadsheet, recalculate it and save it."
        self._complain(formulas, "a formula that was saved without its result", remedy)

    def _complain(self, where: Mapping[str, np.ndarray], what: str, remedy: str) -> None:
        if not (where := {name: marked for name, marked in where.items() if marked.any()}):
            return
        rows = np.flatnonzero(functools.reduce(np.logical_or, where.values())).tolist()
        # Where spreadsheets keep other things.
        if rows in ([0], [len(self.cells) - 1]) and not self.read.is_typed:
            row, kind = self.cells.index[rows[0]], "totals or a note" if rows[0] else "units"
            self.hints.append(f"If row {row} holds {kind}, delete it.")
        self.problems.append(f"{self.describe(where, what)} {remedy}")


def read_table(
    path: str | Path,
    expected: Sequence[str] = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    missing: Sequence[str] = (),
) -> Table:
    """Reads a table. The `expected` column names help to tell the header from a title."""
    path, problems = Path(path), list[str]()
    table = Table(path, read_cells(path, expected, encoding, sheet, problems), missing, problems)
    if table.cells.empty:
        table.check()
        raise ValueError(f"{path} has no rows of data.")
    return table
