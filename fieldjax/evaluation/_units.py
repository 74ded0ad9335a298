"""What is held out and resampled as one, so that no score leaks, and the folds made of those."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
)

from fieldjax.core._wording import first_few
from fieldjax.evaluation._copies import joined_fields
from fieldjax.evaluation._equal_rows import equal_rows
from fieldjax.evaluation._rows import Rows
from fieldjax.evaluation._study import Units

# A column does not group rows where nearly all its values have one, and those are many of the rows.
_LONE_FIELDS, _LONE_ROWS = 0.9, 0.25

Split = tuple[np.ndarray, np.ndarray]


def hold_out_units(rows: Rows, hold_out: Any, folds: int) -> tuple[Units, list[Split]]:
    """The units of the level `hold_out`, and the training and test rows of each fold."""
    level = _level(rows, hold_out)
    if rows.fields is None:
        units = _units(rows, None)
        return units, _by_class(rows.labels.of_row, units.of_row, folds)
    _check_grouping(rows)
    if len(rows.levels[level].names) < 2:
        inner = rows.level_names[level + 1 : level + 2]
        advice = f" To hold out {inner[0]!r} instead, name it with hold_out=." if inner else ""
        raise ValueError(f"evaluate holds out whole groups, so it needs two at least.{advice}")
    unit = (units := _units(rows, level)).of_row
    if unit.max() == 0:
        raise ValueError(
            f"All groups share rows with each other ({first_few(map(repr, units.joined[0]))}), so "
            f"none is new to a model of the others. Delete the copies among these "
            f"{units.shared_rows:,} rows."
        )
    folds = min(folds, unit.max() + 1)
    if level == 0:
        splits = list(GroupKFold(folds).split(unit, groups=unit))
    else:  # a person's sessions are numbered in a run, so some stay in training
        splits = list(PredefinedSplit(unit % folds).split())
    # In training, a field's copy would vouch for it wherever the model holds fields out itself.
    assert units.is_copy is not None
    return units, [(train[~units.is_copy[train]], test) for train, test in splits]


def resampled_units(rows: Rows) -> Units:
    """For a fitted model: the outermost level that has several values, or else the rows."""
    several = (level for level, values in enumerate(rows.levels) if len(values.names) > 1)
    units = _units(rows, next(several, None))
    return units if units.of_row.any() else _units(rows, None)


def _level(rows: Rows, hold_out: Any) -> int:
    if hold_out is None:
        return 0
    if hold_out in rows.level_names:
        return rows.level_names.index(hold_out)
    if isinstance(hold_out, numbers.Integral) and 0 <= int(hold_out) < len(rows.levels):
        return int(hold_out)
    raise ValueError(
        f"hold_out={hold_out!r} is not among the columns of groups: {rows.level_names}."
    )


def _check_grouping(rows: Rows) -> None:
    assert rows.fields is not None
    is_lone = np.bincount(rows.fields.of_row) == 1
    if is_lone.mean() >= _LONE_FIELDS and is_lone.sum() >= _LONE_ROWS * len(rows.table):
        name = rows.level_names[-1]
        raise ValueError(
            f"{f'Column {name!r}' if isinstance(name, str) else 'The column of groups'} does not "
            f"group rows: {is_lone.sum():,} of its {len(is_lone):,} values have one row, so rows "
            "of one source would be both trained on and tested. Use the column that says who or "
            "what made each row."
        )


def _units(rows: Rows, level: int | None) -> Units:
    """The values of one level, or single rows, with those joined that share rows."""
    equal = equal_rows(rows.features)
    if level is None:
        is_copy = equal.is_rare[equal.kind]
        unit = np.where(is_copy, -1 - equal.kind, np.arange(len(is_copy)))
        return Units(pd.factorize(unit)[0], shared_rows=int(is_copy.sum()))
    values = rows.levels[level]
    group = pd.factorize(joined_fields(equal, values.of_row))[0]
    members = pd.Series(values.names)[np.bincount(group)[group] > 1]
    joined = [list(names) for _, names in members.groupby(group[members.index])]
    unit = group[values.of_row]
    holders = pd.Series(values.of_row).groupby([unit, equal.kind])
    is_shared = holders.transform("nunique") > 1
    is_copy = values.of_row != holders.transform("min").to_numpy()
    name = str(rows.level_names[level]) if len(rows.levels) > 1 else None
    return Units(unit, "fields", name, joined, int(is_shared.sum()), is_copy)


def _by_class(y: np.ndarray, unit: np.ndarray, folds: int) -> list[Split]:
    largest = pd.Series(unit).groupby(y).nunique().max()
    if largest < 2:
        raise ValueError("evaluate holds out rows of each class, and no class has two that differ.")
    if unit.max() + 1 == len(y):
        return list(StratifiedKFold(min(folds, largest), shuffle=True, random_state=0).split(y, y))
    splitter = StratifiedGroupKFold(min(folds, largest), shuffle=True, random_state=0)
    return [(train, test) for train, test in splitter.split(y, y, unit) if len(test)]
