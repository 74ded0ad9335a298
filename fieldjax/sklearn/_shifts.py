"""The shifts of a table's columns, under the names that the user knows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

_LEAST_ROWS = 5  # in which a constant column is worth a word


def by_column(shifts: np.ndarray, names: Sequence[Any]) -> pd.DataFrame:
    """[fields, columns]. A column of categories has the largest shift of any of its indicators."""
    table = pd.DataFrame(shifts.T).groupby(np.array(list(map(str, names))), sort=False)
    highest, lowest = table.max(), table.min()
    return highest.where(highest >= -lowest, lowest).T


def constant_columns(x: np.ndarray, field: np.ndarray, names: Sequence[Any]) -> list[list[str]]:
    """For each field, the columns that have one value in all its rows."""
    cells = pd.DataFrame(x).groupby(field)
    is_flat = (cells.min() == cells.max()) & (cells.count() >= _LEAST_ROWS)
    is_constant = is_flat.T.groupby(np.array(list(map(str, names))), sort=False).all()
    return [is_constant.index[flags].tolist() for flags in is_constant.to_numpy().T]
