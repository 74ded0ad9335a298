"""Labels, field ids and weights as arrays of numbers, or an error that names the row at fault."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.core._batches import Fields
from fieldjax.tables._columns import meaning, row_name
from fieldjax.tables._frames import as_pandas, unmasked


def as_array(values: Any) -> np.ndarray:
    """`values` as an array, with every value's type kept."""
    if isinstance(values, list | tuple) and len({type(value) for value in values} - {list}) > 1:
        return np.fromiter(values, dtype=object)  # NumPy would turn 1 into "1" beside a string
    if isinstance(values, list) and values and isinstance(values[0], tuple):
        return np.fromiter(values, dtype=object)
    return np.asarray(unmasked(as_pandas(values), gap=None))  # a float would round a long id


def check_length(name: str, length: int, rows: int) -> None:
    if length != rows:
        raise ValueError(
            f"Inconsistent numbers of samples: X has {rows} rows, but {name} has {length}."
        )


def as_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """A finite weight of at least 0 for each row, from those or from one for all."""
    weights = np.array(unmasked(as_pandas(sample_weight)), float)
    if weights.ndim > 1:
        raise ValueError(f"sample_weight must be a number for each row, not {weights.shape}.")
    weights = weights if weights.ndim else np.full(rows, weights)
    check_length("sample_weight", len(weights), rows)
    if not (usable := np.isfinite(weights) & (weights >= 0)).all():
        value, row = weights[usable.argmin()], row_name(sample_weight, int(usable.argmin()))
        raise ValueError(f"sample_weight is {value:g} in {row}. It must be finite and at least 0.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there are no rows to learn from.")
    return weights


def only_rows(values: Any, kept: np.ndarray, name: str) -> Any:
    """The rows of X, y or groups where `kept` is true. None, or one id for all, stays as it is.

    They come in pandas, whose index lets a later error name a row as the user counts it.
    """
    if not (pd.api.types.is_list_like(values := as_pandas(values)) or np.ndim(values)):
        return values
    if not hasattr(values, "iloc"):
        values = as_array(values)
        kind = pd.Series if values.ndim == 1 else pd.DataFrame
        values = kind(values, dtype=object if values.dtype.kind in "OSU" else None)
    check_length(name, len(values), len(kept))
    return values[kept]


def factorize(column: np.ndarray, given: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in sorted order, and each row's number among them.

    `given` is the column as the user gave it, whose names an error uses.
    """
    codes, distinct = pd.factorize(column)
    if codes.min() < 0:
        source = f"column {given.name!r}" if getattr(given, "name", None) is not None else name
        row = row_name(given, codes.argmin())
        raise ValueError(f"{name} is missing (NaN) in {row} of {source}.")
    try:
        order = np.argsort(distinct)
    except TypeError:  # mixed types
        order = np.argsort([repr(value) for value in distinct])
    return np.asarray(distinct, column.dtype)[order], np.argsort(order).astype(np.int32)[codes]


def kind_of(value: Any) -> type:
    """Its type, with all numbers as one and all text as another."""
    return next((kind for kind in (str, numbers.Real) if isinstance(value, kind)), type(value))


def as_objects(values: Any) -> np.ndarray:
    """Labels or ids as Python's objects. NumPy alone would turn times in nanoseconds into ints."""
    values = np.asarray(values)
    if values.dtype.kind not in "mMO":
        return values.astype(object)
    kinds = {np.datetime64: pd.Timestamp, np.timedelta64: pd.Timedelta}
    return np.fromiter((kinds[type(v)](v) if type(v) in kinds else v for v in values), object)


def places_among(values: Any, known: Any) -> np.ndarray:
    """Each value's place among those `known`, or -1. Text matches a number that it spells."""
    values, known = as_objects(values), as_objects(known)
    exact = {value: place for place, value in enumerate(known)}
    places = np.array([exact.get(value, -1) for value in values], int)
    if (places < 0).any():
        alike: dict[Any, int] = {}
        for place, value in enumerate(known):
            alike[meaning(value)] = -1 if meaning(value) in alike else place
        for at in np.flatnonzero(places < 0):
            place = alike.get(meaning(values[at]), -1)
            places[at] = place if kind_of(values[at]) != kind_of(known[place]) else -1
    return places


def as_fields(groups: Any, rows: int) -> Fields:
    """The fields of one id for all rows, an id for each, or several columns that make one up."""
    if isinstance(groups, int):  # as for each piece of a stream
        return Fields(np.array([groups]), np.zeros(rows, np.int32))
    groups = as_pandas(groups)
    if not pd.api.types.is_list_like(groups):
        return Fields(factorize(as_array([groups]), None, "groups")[0], np.zeros(rows, np.int32))
    ids = groups if isinstance(groups, pd.DataFrame) else as_array(groups)
    check_length("groups", len(ids), rows)
    if ids.ndim == 1:
        return Fields(*factorize(np.asarray(ids), groups, "groups"))
    columns = pd.DataFrame(unmasked(groups, gap=None))
    parts = [as_fields(column, rows) for _, column in columns.items()]
    if len(parts) == 1:
        return parts[0]
    of_row = np.zeros(rows, np.int64)
    for part in parts:
        combined = of_row * len(part.ids) + part.of_row
        _, first, of_row = np.unique(combined, return_index=True, return_inverse=True)
    names = zip(*(as_objects(part.ids)[part.of_row[first]] for part in parts), strict=True)
    return Fields(np.fromiter(names, dtype=object), of_row.astype(np.int32), tuple(parts))


def level_names(groups: Any) -> list[str]:
    """The names of the columns of `groups`, if it has several and all are named."""
    names = list(getattr(as_pandas(groups), "columns", ()))
    return names if len(names) > 1 and all(isinstance(name, str) for name in names) else []


def lie_within(inner: Fields, outer: Fields) -> bool:
    """Whether each of the `inner` fields is part of one `outer` field."""
    owner = np.zeros(len(inner.ids), int)
    owner[inner.of_row] = outer.of_row
    return np.array_equal(owner[inner.of_row], outer.of_row)
