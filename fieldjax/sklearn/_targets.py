"""Users' numeric targets as floats, or an error that names the row at fault."""

from typing import Any

import numpy as np
import pandas as pd

from fieldjax.checks._targets import Fault, training_fault
from fieldjax.sklearn._validation import as_column, warn
from fieldjax.tables._columns import row_name

_LARGEST = 1e150  # squares of larger ones overflow float64
WAY_ON = 'To use them anyway, set on_unfamiliar="predict".'


def as_targets(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("This regressor requires y to be passed, but the target y is None.")
    targets = _as_floats(y, rows, "y")
    if (gaps := np.isnan(targets)).any():
        raise ValueError(
            f"y is missing (NaN) in {row_name(y, int(gaps.argmax()))}, and in {gaps.sum():,} rows "
            "in all. Leave those rows out."
        )
    return targets


def check_training_targets(targets: np.ndarray, y: Any, field: np.ndarray, refuses: bool) -> None:
    """`y` is the column as the user gave it."""
    if fault := training_fault(targets, field):
        sound = targets[~fault.rows]
        message = (
            f"{describe_fault(fault, targets, y, 'y')} The other targets run from {sound.min():g} "
            f"to {sound.max():g}."
        )
        if refuses:
            raise ValueError(f"{message} Mend them, or leave those rows out. {WAY_ON}")
        warn(f"{message} They are used as given.")


def describe_fault(fault: Fault, targets: np.ndarray, given: Any, name: str) -> str:
    first, count = int(fault.rows.argmax()), int(fault.rows.sum())
    others = f" So do {count - 1:,} more of its values." * (count > 1)
    return (
        f"{name} has {targets[first]:g} in {row_name(given, first)}, which {fault.cause}.{others}"
    )


def as_known_targets(known: Any, rows: int) -> np.ndarray:
    """NaN for None, NaN and blank text. Unlike a label, -1 is a target like any other."""
    return np.full(rows, np.nan) if known is None else _as_floats(known, rows, "known")


def _as_floats(values: Any, rows: int, name: str) -> np.ndarray:
    column = as_column(values, rows, name)
    if column.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, and not {column.dtype}. Convert it.")
    if column.dtype.kind not in "biuf":
        cells = pd.Series(column, dtype=object)
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        for row in np.flatnonzero(np.isnan(numbers) & cells.notna()):
            if str(column[row]).strip():
                raise ValueError(
                    f"{name} has {cells[row]!r} in {row_name(values, int(row))}, which is no "
                    "number. For classes, use FieldClassifier."
                )
        column = numbers
    if (is_vast := abs(column := column.astype(float)) > _LARGEST).any():
        value, where = column[is_vast][0], row_name(values, int(is_vast.argmax()))
        what = "infinity" if np.isinf(value) else f"{value:g}"
        raise ValueError(f"{name} has {what} in {where}. Targets must be within ±{_LARGEST:g}.")
    return column
