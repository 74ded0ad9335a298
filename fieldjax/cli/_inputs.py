"""The columns that the flags name, as training and new rows both need them."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from fieldjax.cli._flags import FLAGS
from fieldjax.core._wording import first_few
from fieldjax.tables._features import NANS, Kind, read_features
from fieldjax.tables._records import notice
from fieldjax.tables._strays import totals
from fieldjax.tables._table import Table, read_table
from fieldjax.tables._text import as_text
from fieldjax.tables._times import as_times

Groups: TypeAlias = (
    pd.Series | pd.DataFrame | None
)  # several columns are levels, the outermost first


def refuse_flags(names: str, why: str) -> None:
    for name in names.split():
        if FLAGS[name].value != FLAGS[name].default:
            raise ValueError(f"--{name} {why}.")


def split(flag: str | None) -> list[str]:
    return [name.strip() for name in flag.split(",")] if flag else []


def gap_marks(remembered: Iterable[str] = ()) -> list[str]:
    return list(dict.fromkeys([*remembered, *filter(None, split(FLAGS.missing))]))


def read(path: str | Path, expected: list[str], missing: list[str]) -> Table:
    table = read_table(path, expected, encoding=FLAGS.encoding, sheet=FLAGS.sheet, missing=missing)
    check_gap_marks(table)
    return table


def check_gap_marks(table: Table) -> None:
    """A slip in the column of COLUMN:MARK must not pass for a mark that no cell has."""
    for mark in split(FLAGS.missing):
        name = mark.rpartition(":")[0]
        if any(map(str.isalpha, name)) and not table.cells.isin([mark]).any(axis=None):
            table.find([name], " It is named in --missing.")


def without_unlabelled(table: Table, outcome: list[str]) -> Table:
    """With --drop_unlabelled, less the rows that have a gap in the column of labels or targets."""
    for name in outcome if FLAGS.drop_unlabelled else ():
        text = as_text(table.column(name))
        is_coded = pd.to_numeric(text, errors="coerce").isin(table.gap_numbers(name))
        rows = text.index[text.isna() | text.isin(NANS) | is_coded]
        if len(rows) == len(text):
            raise ValueError(f"{table.path} has nothing in column {name!r}, so no row is left.")
        notice(f"Left out {len(rows):,} of {len(text):,} rows, which have no {name!r}.")
        table = table.without(rows)
    return table


def columns_of(table: Table, flag: str | None, several: bool = True) -> list[str]:
    """The columns that a flag lists. One whose name has a comma may be given alone."""
    names = [flag] if flag and (table.matches(flag) or not several) else split(flag)
    return list(dict.fromkeys(table.find(names).values()))


def without_totals(table: Table, keys: list[str]) -> Table:
    """`keys` are the columns of labels and fields."""
    if FLAGS.keep_all or not len(rows := totals(table, keys)):
        return table
    which = f"row {rows[0]}" if len(rows) == 1 else f"rows {first_few(map(str, rows))}"
    notice(f"Left out the totals in {which} of {table.path}. If that is data, give --keep_all.")
    return table.without(rows)


def as_groups(columns: list[pd.Series]) -> Groups:
    return pd.concat(columns, axis=1) if len(columns) > 1 else columns[0] if columns else None


def field_numbers(groups: Groups) -> np.ndarray | None:
    """Each row's field, numbered as they come."""
    if groups is None:
        return None
    levels = [column for _, column in pd.DataFrame(groups).items()]
    return levels[0].groupby(levels, sort=False, dropna=False, observed=True).ngroup().to_numpy()


def features_and_times(
    table: Table, kinds: dict[str, Kind], time: list[str], groups: Groups, training: bool, raw: bool
) -> pd.DataFrame:
    """The feature columns, and then the times as numbers, if a column has them."""
    found = table.find(time)
    typed = [name for name, column in found.items() if table.cells[column].dtype.kind in "mM"]
    written = dict.fromkeys(found.keys() - typed, Kind.ANY)  # they may have a decimal comma
    x = read_features(table, kinds | written, training=training, raw=raw)
    for name, column in found.items():
        try:
            x[name] = as_times(table.column(column) if typed else x[name], field_numbers(groups))
        except ValueError as error:
            table.problems.append(f"{table.path}, {str(error)[0].lower()}{str(error)[1:]}")
    return x
