"""A DataFrame's columns as numbers, with categories as indicator columns, and back."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.core._limits import MOST_FEATURES, MOST_ROWS, check_count, check_memory
from fieldjax.core._wording import first_few
from fieldjax.tables._frames import as_pandas, unmasked

MOST_CATEGORIES = 1000
MOST_SPARSE_CELLS = 2**29  # 4 GiB of float64, once it is dense
_ALWAYS_FEW = 10  # categories that never look like ids, however few the rows

Categories = dict[int, np.ndarray]  # those of each categorical column, by its position


def row_name(values: Any, position: int) -> str:
    """A row as the user knows it: by its index in pandas, and otherwise by its position."""
    return f"row {values.index[position] if hasattr(values, 'iloc') else position}"


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 2:
        check_count("rows", shape[0], MOST_ROWS, "Split them, keeping each field whole.")
        check_count("features", shape[1], MOST_FEATURES, "Reduce them first, as by PCA.")


def as_dense(X: Any) -> Any:
    """A frame in pandas, and a masked or sparse array as the plain one that it stands for."""
    X = unmasked(as_pandas(X))
    check_shape(getattr(X, "shape", ()))
    if not (hasattr(X, "toarray") and hasattr(X, "nnz")):  # SciPy is slow to import
        return X
    cells, advice = math.prod(X.shape), "Reduce the features first, as by TruncatedSVD."
    check_count("cells in this sparse matrix, zeros included", cells, MOST_SPARSE_CELLS, advice)
    check_memory("A sparse matrix as a dense one", 16 * cells, advice, on_device=False)
    return X.toarray()


def find_column(X: Any, column: Any, argument: str) -> int | None:
    """The position of the column that an `argument` gives by name or by position, if any."""
    if column is None:
        return None
    names, width = list(getattr(X, "columns", ())), X.shape[1] if X.ndim == 2 else 0
    if column in names:
        return names.index(column)
    if isinstance(column, numbers.Integral) and -width <= int(column) < width:
        return int(column) % width
    raise ValueError(f"{argument}={column!r} is not among X's columns: {names or width}.")


def fill_in(
    X: Any, optional: list[int], width: int, names: np.ndarray | None
) -> tuple[Any, list[int]]:
    """`X` with zeros for the `optional` ones that it lacks of `width` columns, and their positions.

    Without `names` to go by, it is the first of them that are taken to be absent.
    """
    if not optional or X.ndim != 2 or not 0 < width - X.shape[1] <= len(optional):
        return X, []
    absent = sorted(optional[: width - X.shape[1]])
    if not isinstance(X, pd.DataFrame):
        return np.insert(X, np.subtract(absent, range(len(absent))), 0, axis=1), absent
    X = X.copy(deep=False)
    if names is not None:
        absent = sorted(at for at in optional if names[at] not in X.columns)
    for at in absent:
        X.insert(min(at, X.shape[1]), -1 - at if names is None else names[at], 0)
    return X, absent


def distinct_cells(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct values, and those values. A gap or blank text is -1."""
    try:
        codes, values = pd.factorize(column.to_numpy(object))
    except TypeError:
        at = int(np.argmin([pd.api.types.is_hashable(cell) for cell in column]))
        raise TypeError(
            f"Column {column.name!r} holds a {type(column.iloc[at]).__name__} in "
            f"{row_name(column, at)}. Each cell of this argument must be a string or a number."
        ) from None
    filled = np.array([not isinstance(v, str) or bool(v.strip()) for v in values], bool)
    return np.append(np.where(filled, filled.cumsum() - 1, -1), -1)[codes], values[filled]


def _are_numbers(values: np.ndarray) -> np.ndarray:
    return pd.notna(pd.to_numeric(values, errors="coerce"))


def _positions(table: pd.DataFrame, but: str) -> list[int]:
    """The columns whose NumPy kind is not among `but`."""
    return [at for at, dtype in enumerate(table.dtypes) if dtype.kind not in but]


def find_categories(table: pd.DataFrame) -> Categories:
    """The columns of a training table that hold categories, and not numbers."""
    found = {at: _categories(table.iloc[:, at]) for at in _positions(table, but="iufcmM")}
    return {at: categories for at, categories in found.items() if categories is not None}


def are_few(values: int, rows: int) -> bool:
    """Whether so many different values can be categories, and not ids or free text."""
    return values <= min(max(rows // 2, _ALWAYS_FEW), MOST_CATEGORIES)


def _categories(column: pd.Series) -> np.ndarray | None:
    codes, values = distinct_cells(column)
    if pd.api.types.infer_dtype(values) == "boolean":
        return np.array([False, True], object)
    counts, numeric = np.bincount(codes[codes >= 0]), _are_numbers(values)
    few = are_few(len(values), counts.sum())
    if isinstance(column.dtype, pd.CategoricalDtype):
        measured = numeric.all() and not (few and len(values))
    else:  # a stray word must not turn measurements into categories: `as_numbers` names it
        measured = 2 * numeric.sum() >= len(values) or 2 * counts[numeric].sum() > counts.sum()
    if measured:
        return None
    if not few:
        raise ValueError(
            f"Column {column.name!r} has {len(values):,} different values in {counts.sum():,} "
            f"rows, such as {values[0]!r}, so it holds ids or free text. Drop it, or name it as "
            "field_column or time_column if it says who made each row or when."
        )
    return by_spelling(values)


def by_spelling(values: np.ndarray) -> np.ndarray:
    return values[np.argsort([str(value) for value in values], kind="stable")]


def without_nullables(table: pd.DataFrame, categories: Categories) -> pd.DataFrame:
    """A shallow copy, whose nullable and Arrow columns of numbers are floats with NaN."""
    table = table.copy(deep=False)
    for at, dtype in enumerate(table.dtypes):
        if not isinstance(dtype, np.dtype) and dtype.kind in "biuf" and at not in categories:
            table.isetitem(at, table.iloc[:, at].to_numpy(float, na_value=np.nan))
    return table


def as_numbers(
    table: pd.DataFrame, categories: Categories, remedy: str
) -> tuple[pd.DataFrame, list[str]]:
    """`table` with text read as numbers and categories numbered, and what it had that was unseen.

    `remedy` ends the error for a cell that is neither.
    """
    table, unseen = without_nullables(table, categories), []
    for at in sorted({*categories, *_positions(table, but="biufc")}):
        column = table.iloc[:, at]
        codes, values = distinct_cells(column)
        if at in categories:
            found = _numbered(values, categories[at])
            if rows := np.isin(codes, np.flatnonzero(np.isnan(found))).sum():
                example = values[np.isnan(found)][0]
                unseen.append(f"{rows:,} in column {column.name!r}, such as {example!r}")
        else:
            words = ~_are_numbers(values) | (column.dtype.kind in "mM")
            if words.any():
                row = row_name(column, int(np.argmax(codes == words.argmax())))
                raise ValueError(
                    f"Column {column.name!r} is not numeric: {row} holds {values[words][0]!r}. "
                    + remedy
                )
            found = values.astype(float)
        table.isetitem(at, np.append(found, found.dtype.type("nan"))[codes])
    return table, unseen


def _numbered(values: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Each value's place among the categories, or NaN. One file may spell 3 or True as text."""
    exact = {category: k for k, category in enumerate(categories)}
    alike: dict[Any, float] = {}
    for k, category in enumerate(categories):
        alike[meaning(category)] = np.nan if meaning(category) in alike else k
    places = [exact[v] if v in exact else alike.get(meaning(v), np.nan) for v in values]
    return np.array(places, np.float32)


def meaning(value: Any) -> Any:
    """The same for 3, 3.0 and "3", and for True and "true"."""
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text


def _indicated(categories: np.ndarray) -> range:
    """The categories that get a column. Of two, the first would only repeat the second."""
    return range(len(categories) == 2, len(categories))


def sources(width: int, categories: Categories) -> np.ndarray:
    """For each encoded column, the position of the table's column that it comes from."""
    widths = np.ones(width, int)
    widths[list(categories)] = [len(_indicated(each)) for each in categories.values()]
    return np.repeat(np.arange(width), widths)


def measured_columns(width: int, categories: Categories) -> np.ndarray:
    """The positions of the encoded columns that are no indicators."""
    return np.flatnonzero(~np.isin(sources(width, categories), list(categories)))


def as_indicators(x: np.ndarray, categories: Categories) -> np.ndarray:
    """`x` with each column of category numbers spread, in its place, over columns of 0 and 1."""
    if not categories:
        return x
    source = sources(x.shape[1], categories)
    job, advice = f"Encoding categories as {len(source):,} columns", "Merge the rare categories."
    check_count("features once categories are encoded", len(source), MOST_FEATURES, advice)
    check_memory(job, 2 * x.itemsize * len(x) * len(source), advice, on_device=False)
    encoded = x.take(source, 1)
    for at, each in categories.items():
        codes = x[:, at, None]
        encoded[:, source == at] = np.where(np.isnan(codes), codes, codes == _indicated(each))
    return encoded


def with_measurements(given: Any, encoded: np.ndarray, categories: Categories) -> Any:
    """The user's columns `given`, with the numeric ones taken from `encoded`."""
    if not categories and not isinstance(given, pd.DataFrame):
        return encoded
    table = pd.DataFrame(given).copy()
    for column, at in enumerate(sources(table.shape[1], categories)):
        if at not in categories:
            table.isetitem(at, encoded[:, column])
    return table if isinstance(given, pd.DataFrame) else table.to_numpy()


def as_array_if_numeric(table: Any, categories: Categories, dtype: np.dtype) -> Any:
    """A table whose categories are all numbers or booleans as an array. Any other as it is."""
    frame = pd.DataFrame(table)
    for at, trained in categories.items():
        values = (*trained, *distinct_cells(frame.iloc[:, at])[1])
        if not all(isinstance(value, numbers.Real | np.bool_) for value in values):
            return table
    return as_numbers(frame, {}, "")[0].to_numpy(dtype, na_value=np.nan)


def describe_gaps(x: np.ndarray, names: Iterable[Any]) -> str | None:
    """How many cells of `x` are missing and in which columns, the emptiest first."""
    gaps = pd.Series(np.isnan(x).sum(0), list(names)).sort_values(ascending=False, kind="stable")
    where = first_few((f"{count:,} in {name!r}" for name, count in gaps[gaps > 0].items()), 10)
    return f"{gaps.sum():,} of {x.size:,} cells are missing: {where}." if gaps.any() else None
