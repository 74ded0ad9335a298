"""A table's numeric targets, and the labels that look like such."""

import pandas as pd

from fieldjax.tables._features import NANS
from fieldjax.tables._table import NO_TARGET, Table
from fieldjax.tables._text import as_text

_MOST_LEVELS = 30  # with fractions, as doses or grades may have. More are measurements.


def read_targets(table: Table, x: pd.DataFrame, name: str, complete: bool) -> pd.Series:
    """A column of `x`. It was read with the features, which settle its decimal mark."""
    targets = x[name]
    if complete:
        gaps = table.column(name).isna() | as_text(table.cells[name]).isin(NANS)
        table.complain({name: gaps.to_numpy(bool)}, "", NO_TARGET)
    if complete and targets.isna().all():
        table.hints.append("A target must be a number. For classes, train with --label.")
    return targets


def refuse_measurements(table: Table, labels: pd.Series) -> None:
    """Numbers are no classes if they are many, and have fractions or hardly ever repeat."""
    distinct = as_text(labels.dropna().drop_duplicates()).str.replace(",", ".")
    numbers = pd.to_numeric(distinct, errors="coerce").astype(float)
    if len(numbers) <= _MOST_LEVELS or numbers.isna().any():
        return
    if (numbers % 1).any() or len(numbers) > len(labels) / 2:
        table.problems.append(
            f"{table.path}, column {labels.name!r} holds measurements: {len(numbers):,} different "
            f"numbers in {len(labels):,} rows. To predict a number, give --target in place of "
            "--label. If they are classes, give --keep_all."
        )
