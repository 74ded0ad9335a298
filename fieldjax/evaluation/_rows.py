"""A user's X, y and groups, checked once and numbered, for all the folds and methods."""

import dataclasses
import re
from typing import Any, Self

import numpy as np
import pandas as pd

from fieldjax.sklearn._validation import as_column, as_dense
from fieldjax.tables._columns import find_column
from fieldjax.tables._ids import as_fields, factorize
from fieldjax.tables._times import as_times


@dataclasses.dataclass(frozen=True)
class Numbered:
    """The distinct `values` of a column, with 2 before 10, and each row's number among them."""

    values: np.ndarray
    names: list[str]
    of_row: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, of_row: np.ndarray) -> Self:
        names = [", ".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in values]
        order = np.argsort([re.sub(r"\d+", lambda n: n[0].zfill(20), name) for name in names])
        return cls(values[order], [names[k] for k in order], np.argsort(order)[of_row])

    def __getitem__(self, rows: Any) -> np.ndarray:
        """The values of some rows, as the user gave them."""
        return self.values[self.of_row[rows]]

    def numbers(self, values: np.ndarray) -> np.ndarray:
        return pd.Index(self.values, object).get_indexer(values.astype(object))


@dataclasses.dataclass(frozen=True)
class Rows:
    table: pd.DataFrame  # all of X
    field_column: Any  # the names of its columns that are no features, or None
    time_column: Any
    labels: Numbered
    fields: Numbered | None
    time: np.ndarray | None  # sorts each field's rows, for a model that uses their order

    @property
    def features(self) -> pd.DataFrame:
        return self.without(self.field_column, self.time_column)

    def without(self, *columns: Any) -> pd.DataFrame:
        return self.table.drop(columns=[name for name in columns if name is not None])


def read_rows(model: Any, X: Any, y: Any, groups: Any, classes: Any = ()) -> Rows:
    """`classes` are those that a fitted model may answer, whether or not y has them."""
    table = pd.DataFrame(as_dense(X)).infer_objects()
    at = [find_column(table, getattr(model, n, None), n) for n in ("field_column", "time_column")]
    field_column, time_column = (None if k is None else table.columns[k] for k in at)
    fields = None
    if (groups := groups if field_column is None else table[field_column]) is not None:
        found = as_fields(groups, len(table))
        fields = Numbered.of(found.ids, found.of_row)
    labels, of_row = factorize(as_column(y, len(table), "y"), y, "y")
    given = set(labels.tolist())
    if absent := [label for label in np.asarray(classes).tolist() if label not in given]:
        labels = np.array([*labels.tolist(), *absent], object)
    time = np.arange(len(table)) if getattr(model, "ordered", False) else None
    if time_column is not None:  # now, because a fold may lack the date that shows their form
        table[time_column] = time = as_times(table[time_column])
    return Rows(table, field_column, time_column, Numbered.of(labels, of_row), fields, time)
