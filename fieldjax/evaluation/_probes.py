"""Asks a fitted model about altered held-out rows: shuffled columns, short groups, known labels.

Each probe takes a sample of a fixed size, so its cost does not grow with the table. It returns the
change in each row's loss, with a column for each alteration.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.evaluation._answers import Answers, as_values, stored_for, when_unfamiliar
from fieldjax.evaluation._rows import Rows
from fieldjax.evaluation._study import PLAIN, loss
from fieldjax.sklearn._adaptive import AdaptiveEstimator

_SHUFFLED_ROWS = 8192  # for all columns together, in each fold
_SHUFFLED_CELLS = 2**23
_LEAST_SHUFFLED, _MOST_SHUFFLES = 4, 4  # rows for each column, and turns for each row
_GROUP_SIZES, _SHORT_GROUPS = (4, 16, 64), 12  # in each fold, of each size
_KNOWN_COUNTS, _KNOWN_GROUPS, _KNOWN_GROUP_SIZE = (4, 16, 64), 4, 256


def probe(
    model: Any, rows: Rows, table: pd.DataFrame, answers: Answers, *, thorough: bool
) -> dict[str, pd.DataFrame]:
    """The probes that suit this model. `thorough` adds the two curves."""
    if rows.fields is None or PLAIN not in answers.by_method or model_reads_fields(model):
        return {}
    model, found = when_unfamiliar(model, "predict"), {}
    with warnings.catch_warnings(action="ignore"):  # about rows that are not the user's
        if rows.evidence is None:  # stored outputs cannot be computed again
            found["importance"] = _shuffled_columns(model, rows, table, answers.rows)
        if thorough and isinstance(model, AdaptiveEstimator) and not model.model_.one_class:
            found["rows"] = _short_groups(model, rows, table, answers)
            found["known"] = _known_rows(model, rows, table, answers.rows)
    return found


def model_reads_fields(model: Any) -> bool:
    return getattr(model, "field_column", None) is not None


def _loss(rows: Rows, values: np.ndarray, some: np.ndarray) -> np.ndarray:
    true = rows.labels.of_row if rows.targets is None else rows.targets
    return loss(values, true[some], are_labels=rows.targets is None)


def _predict(
    model: Any, rows: Rows, table: pd.DataFrame, some: np.ndarray, **options: Any
) -> np.ndarray:
    """The loss of `some` rows, which may repeat."""
    stored = {k: v.reset_index(drop=True) for k, v in stored_for(model, rows, some).items()}
    predicted = model.predict(table.iloc[some].reset_index(drop=True), **options, **stored)
    return _loss(rows, as_values(rows, predicted), some)


def _shuffled_columns(
    model: Any, rows: Rows, table: pd.DataFrame, test: np.ndarray
) -> pd.DataFrame:
    """Row by row, with each column in turn taken from other held-out rows."""
    names, random = list(rows.features), np.random.default_rng(0)
    budget = min(_SHUFFLED_ROWS, _SHUFFLED_CELLS // len(names)) // (len(names) + 1)
    if budget < _LEAST_SHUFFLED:
        return pd.DataFrame()
    some = np.resize(random.permutation(test), min(budget, _MOST_SHUFFLES * len(test)))
    donors, copies = random.choice(test, len(some)), np.tile(some, len(names) + 1)
    turn = np.arange(len(copies)) // len(some) - 1  # the first copy stays as it is

    def column(name: Any) -> Any:
        is_shuffled = turn == (names.index(name) if name in names else -2)
        return table[name].array.take(np.where(is_shuffled, np.resize(donors, len(turn)), copies))

    predicted = model.predict(pd.DataFrame({name: column(name) for name in table}))
    before, *after = _loss(rows, as_values(rows, predicted), copies).reshape(-1, len(some))
    return pd.DataFrame((np.array(after) - before).T, columns=list(map(str, names)))


def _parts(rows: Rows, test: np.ndarray, size: int, count: int) -> list[np.ndarray]:
    """Up to `count` parts of held-out groups, each of up to `size` rows, in time order if any."""
    assert rows.fields is not None
    random = np.random.default_rng(size)
    order = (
        random.permutation(test)
        if rows.time is None
        else test[rows.time[test].argsort(kind="stable")]
    )
    groups = pd.Series(order).groupby(rows.fields.of_row[order]).indices.values()
    parts = [order[own[k : k + size]] for own in groups for k in range(0, len(own), size)]
    turns = np.argsort([random.random() - len(part) for part in parts])  # the longest first
    return [parts[k] for k in turns[:count]]


def _short_groups(model: Any, rows: Rows, table: pd.DataFrame, answers: Answers) -> pd.DataFrame:
    """Groups of a few rows, against the same rows one by one."""
    plain = pd.Series(_loss(rows, answers.by_method[PLAIN].values, answers.rows), answers.rows)
    changes = {1: pd.Series([0.0])}
    for size in _GROUP_SIZES:
        if parts := [p for p in _parts(rows, answers.rows, size, _SHORT_GROUPS) if len(p) == size]:
            some, groups = np.concatenate(parts), np.arange(len(parts)).repeat(size)
            after = _predict(model, rows, table, some, groups=_numbered(model, groups))
            changes[size] = pd.Series(after - plain[some].to_numpy())
    return pd.DataFrame(changes)


def _known_rows(model: Any, rows: Rows, table: pd.DataFrame, test: np.ndarray) -> pd.DataFrame:
    """Groups with some random rows known, against none. The same rows are scored each time."""
    parts, random = _parts(rows, test, _KNOWN_GROUP_SIZE, _KNOWN_GROUPS), np.random.default_rng(0)
    sizes = np.array([len(part) for part in parts])
    some, groups = np.concatenate(parts), np.arange(len(parts)).repeat(sizes)
    rank = np.concatenate([random.permutation(size) for size in sizes])
    counts = [0, *(count for count in _KNOWN_COUNTS if 2 * count <= sizes.max())]
    is_scored, truth = rank >= counts[-1], pd.Series(rows.y(some), dtype=object)
    can_be_known = truth.isin(model.classes_) if rows.targets is None else True
    losses = {}
    for count in counts:
        known = truth.where(can_be_known & pd.Series(rank < count))
        losses[count] = _predict(
            model, rows, table, some, groups=_numbered(model, groups), known=known
        )
    return pd.DataFrame(losses).sub(losses[0], axis=0)[is_scored]


def _numbered(model: Any, groups: np.ndarray) -> np.ndarray:
    """With the levels of training, so that no two groups are siblings and none is a known one."""
    levels = len(model._level_ids)
    return (
        groups
        if levels < 2
        else np.char.add("part ", groups.astype(str))[:, None].repeat(levels, 1)
    )
