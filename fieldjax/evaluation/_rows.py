"""A user's X, y and groups, checked once and numbered, for all the folds and methods."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from fieldjax.regress._target import bins_of
from fieldjax.sklearn import FieldClassifier, FieldRegressor
from fieldjax.sklearn._evidence import as_log_probabilities, as_predictions
from fieldjax.sklearn._labels import as_classes
from fieldjax.sklearn._targets import as_targets, check_training_targets
from fieldjax.sklearn._validation import as_column
from fieldjax.tables._columns import as_dense, find_column
from fieldjax.tables._frames import as_pandas, check_indexes
from fieldjax.tables._ids import as_fields, factorize, lie_within
from fieldjax.tables._text import natural_key
from fieldjax.tables._times import as_times

_LEAST_LOG = -69.0  # of a stored probability, so that a fold may leave out any class


@dataclasses.dataclass(frozen=True)
class Numbered:
    """The distinct `values` of a column, with 2 before 10, and each row's number among them."""

    values: np.ndarray
    names: list[str]
    of_row: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, of_row: np.ndarray) -> Self:
        names = [", ".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in values]
        order = np.argsort([natural_key(name) for name in names], kind="stable")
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
    levels: list[Numbered]  # by the first column of groups, by the first two, and so on
    level_names: list[Any]
    time: np.ndarray | None  # sorts each field's rows, for a model that uses their order
    targets: np.ndarray | None = None  # of a regression. `labels` then has their bins.
    evidence: pd.DataFrame | None = None  # stored predictions, or log probabilities by class

    def stored(self, rows: np.ndarray, classes: Any = None) -> dict[str, pd.DataFrame]:
        """The argument `evidence` of some rows if there is any, for a model of these `classes`."""
        if self.evidence is None:
            return {}
        columns = slice(None) if self.targets is not None else list(map(str, classes))
        return {"evidence": self.evidence.iloc[rows].loc[:, columns]}

    def y(self, rows: np.ndarray) -> np.ndarray:
        return self.labels[rows] if self.targets is None else self.targets[rows]

    @property
    def fields(self) -> Numbered | None:
        return self.levels[-1] if self.levels else None

    def groups(self, rows: np.ndarray) -> Any:
        """The `groups` of some rows: their ids, or a column for each level."""
        if len(self.levels) < 2:
            return self.fields[rows] if self.fields else None
        ids = pd.DataFrame(self.levels[-1].values.tolist(), columns=self.level_names)
        return ids.iloc[self.levels[-1].of_row[rows]].set_axis(self.table.index[rows])

    @property
    def features(self) -> pd.DataFrame:
        return self.without(self.field_column, self.time_column)

    def without(self, *columns: Any) -> pd.DataFrame:
        return self.table.drop(columns=[name for name in columns if name is not None])


def read_rows(
    model: Any, X: Any, y: Any, groups: Any, *, classes: Any = (), evidence: Any = None
) -> Rows:
    """`classes` are those that a fitted model may answer, whether or not y has them."""
    check_indexes(X=X, y=y, groups=groups, evidence=evidence)
    table, groups = pd.DataFrame(as_dense(X)).infer_objects(), as_pandas(groups)
    at = [find_column(table, getattr(model, n, None), n) for n in ("field_column", "time_column")]
    field_column, time_column = (None if k is None else table.columns[k] for k in at)
    if field_column is not None:
        groups = _with_outer_levels(table[field_column], groups)
    levels, names = ([], []) if groups is None else _levels(groups, len(table))
    is_numeric = hasattr(model, "__sklearn_tags__") and is_regressor(model)
    targets = as_targets(y, len(table)) if is_numeric else None
    if targets is not None and isinstance(model, FieldRegressor):
        field = levels[-1].of_row if levels else np.zeros(len(table), int)
        check_training_targets(targets, pd.Series(targets, table.index), field, model._refuses())
    y = y if targets is None else bins_of(targets)
    y = as_classes(y, len(table), classes) if len(classes) else y
    labels, of_row = factorize(as_column(y, len(table), "y"), y, "y")
    given = set(labels.tolist())
    if absent := [label for label in np.asarray(classes).tolist() if label not in given]:
        labels = np.array([*labels.tolist(), *absent], object)
    time = np.arange(len(table)) if getattr(model, "ordered", False) else None
    if time_column is not None:  # now, because a fold may lack the date that shows their form
        table[time_column] = time = as_times(
            table[time_column], levels[-1].of_row if levels else None
        )
    numbered = Numbered.of(labels, of_row)
    return Rows(
        table=table,
        field_column=field_column,
        time_column=time_column,
        labels=numbered,
        levels=levels,
        level_names=names,
        time=time,
        targets=targets,
        evidence=None if evidence is None else _read_evidence(model, evidence, table.index, labels),
    )


def _read_evidence(model: Any, evidence: Any, index: pd.Index, labels: np.ndarray) -> pd.DataFrame:
    if isinstance(model, FieldRegressor):
        return pd.DataFrame(as_predictions(evidence, len(index)), index)
    if not isinstance(model, FieldClassifier):
        raise ValueError(f"A {type(model).__name__} takes no evidence=. Use FieldClassifier.")
    classes = getattr(model, "classes_", np.sort(labels))
    log_p, _ = as_log_probabilities(evidence, len(index), classes, model._evidence_was_logs)
    return pd.DataFrame(log_p.clip(_LEAST_LOG), index, list(map(str, classes)))


def _with_outer_levels(column: pd.Series, groups: Any) -> Any:
    """A model's field column, after any larger `groups` that were given beside it."""
    if groups is None:
        return column
    fields, outer = as_fields(column, len(column)), as_fields(groups, len(column))
    if not lie_within(fields, outer):
        raise ValueError(
            "groups and field_column group the rows differently. Give only one of them."
        )
    if len(fields.ids) == len(outer.ids):
        return column
    levels = pd.DataFrame(outer.ids[outer.of_row, None], column.index, ["groups"])
    levels = pd.DataFrame(groups).set_axis(column.index) if hasattr(groups, "iloc") else levels
    return pd.concat([levels, column], axis=1)


def _levels(groups: Any, rows: int) -> tuple[list[Numbered], list[Any]]:
    """The levels of `groups`, the outermost first, and the names of their columns."""
    fields = as_fields(groups, rows)
    (depth, *others) = {len(v) if isinstance(v, tuple) else 1 for v in fields.ids}
    levels = []
    for count in () if others else range(1, depth):
        ids = (v[:count] if count > 1 else v[0] for v in fields.ids)
        codes, values = pd.factorize(np.fromiter(ids, object))
        levels.append(Numbered.of(values, codes[fields.of_row]))
    levels.append(Numbered.of(fields.ids, fields.of_row))
    given = (getattr(groups, name, None) for name in ("columns", "names"))
    names = next(
        (list(each) for each in given if each is not None), [getattr(groups, "name", None)]
    )
    is_named = len(names) == len(levels) and None not in names
    return levels, names if is_named else list(range(len(levels)))
