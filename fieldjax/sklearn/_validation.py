"""Users' features and arguments as plain arrays, or an error that says where the fault is."""

import inspect
import numbers
import os
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import sklearn
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.fixes import parse_version
from sklearn.utils.validation import validate_data

from fieldjax.checks._wild import wild_training_cells
from fieldjax.core._limits import check_memory
from fieldjax.core._wording import first_few
from fieldjax.tables._columns import as_dense, as_numbers, check_shape, row_name
from fieldjax.tables._ids import as_array, check_length

LARGEST = 1e15  # sums of squares of larger values overflow float32
_FLOATS = np.float64, np.float32


def check_routed_groups(estimator: Any, groups: Any) -> None:
    """Before scikit-learn 1.8, cross-validation silently drops the groups of a pipeline's score."""
    is_routed = sklearn.get_config()["enable_metadata_routing"] and estimator.field_column is None
    if is_routed and groups is None and parse_version(sklearn.__version__).release < (1, 8):
        raise ValueError(
            "score got no groups. Before version 1.8, scikit-learn does not route them through a "
            "Pipeline in cross-validation. Keep them in X and set field_column, or upgrade."
        )


def warn(message: str) -> None:
    """Warns from the first frame outside this package, so that each of a user's calls is told."""
    package, frame, level = str(Path(__file__).parents[1]) + os.sep, inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def as_features(estimator: Any, X: Any, largest: float = LARGEST, gaps: bool = False) -> np.ndarray:
    """`X` as float32 or float64 [rows, features], all finite but for NaN if there may be `gaps`."""
    X = as_dense(X)
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        X = pd.DataFrame(X)  # which knows every way to write a gap
    if isinstance(X, pd.DataFrame):
        remedy = "Drop or encode it, or name it as field_column if it says who made each row."
        X, _ = as_numbers(X, {}, remedy)
    x = X.to_numpy() if isinstance(X, pd.DataFrame) else X
    if not (type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype in _FLOATS):
        # It is slow beside the prediction of a few rows, so plain arrays do without it.
        x = check_array(X, dtype=_FLOATS, ensure_all_finite=False, estimator=estimator)
    check_shape(x.shape)
    if -largest <= float(x.min()) <= float(x.max()) <= largest:
        return x
    if (bad := (np.abs(x) > np.float64(largest)) | (np.isnan(x) & (not gaps))).any():
        row, column = divmod(int(bad.argmax()), x.shape[1])
        value, name = (
            x[row, column],
            X.columns.tolist()[column] if hasattr(X, "columns") else column,
        )
        what, advice = f"{value:g}", f"Features must be within ±{largest:g}: rescale it."
        if np.isinf(value):
            what, advice = "infinity", "Features must be finite."
        elif np.isnan(value):
            what, advice = "NaN", "Fill the gaps, as by SimpleImputer, or use FieldClassifier."
        raise ValueError(f"X has {what} in {row_name(X, row)}, column {name!r}. {advice}")
    return x


def find_wild_cells(x: np.ndarray, X: Any, names: list[Any]) -> tuple[np.ndarray, str]:
    """Which training cells are wild, and a sentence that names the first by the rows of `X`."""
    if not (wild := wild_training_cells(x)).any():
        return wild, ""
    row, column = divmod(int(wild.argmax()), x.shape[1])
    return wild, (
        f"Wild training cells lie far outside the rest of their columns: {wild.sum():,} in all, "
        f"such as {x[row, column]:g} in {row_name(X, row)}, column {names[column]!r}, as from a "
        "glitch or a code for a missing value."
    )


def with_means(x: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`x` with each of these `cells` replaced by the mean of the rest of its column."""
    x, columns = x.copy(), np.flatnonzero(cells.any(0))
    means = np.nanmean(np.where(cells[:, columns], np.nan, x[:, columns]), 0, float)
    x[:, columns] = np.where(cells[:, columns], means, x[:, columns])
    return x


def check_columns(estimator: Any, X: Any, training: bool) -> None:
    """As scikit-learn does, and also for names that are not text, which it passes over."""
    is_plain = type(X) is np.ndarray and not hasattr(estimator, "feature_names_in_")
    if is_plain and not training and X.shape[1:] == (estimator.n_features_in_,):
        return  # a short cut for the rows of a stream
    validate_data(estimator, X, reset=training, skip_check_array=True)
    names = [str(name) for name in getattr(X, "columns", ())]
    if training:
        estimator._column_names = [] if hasattr(estimator, "feature_names_in_") else names
    elif names != (trained := estimator._column_names) and sorted(names) == sorted(trained):
        raise ValueError(
            f"The columns must be in the same order as they were in fit: {first_few(trained)}."
        )


def as_column(values: Any, rows: int, name: str) -> np.ndarray:
    """One value for each row, with every value's type kept."""
    column = as_array(values)
    if column.ndim != 1:
        column = column_or_1d(column, warn=True)
    check_length(name, len(column), rows)
    return column


def check_probabilities_fit(rows: int, classes: int) -> None:
    check_memory(
        f"predict_proba for {rows:,} rows and {classes:,} classes",
        12 * rows * classes,  # in float32, and then in float64
        "Use predict, or pass fewer rows at a time, keeping each field whole.",
        on_device=False,
    )


def float_size(x: np.ndarray) -> int:
    return jax.dtypes.canonicalize_dtype(x.dtype).itemsize


def as_seed(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def check_how_many(n: Any) -> None:
    if not (isinstance(n, numbers.Integral) and int(n) > 0):
        raise ValueError(f"n must be a whole number above 0, not {n!r}.")


def check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, numbers.Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must lie between 0 and 1, not {coverage!r}.")


def check_number(name: str, value: Any, kind: type = numbers.Real) -> None:
    """A hyperparameter is None, for "choose it", or a number that is not negative."""
    if value is not None and not (
        isinstance(value, numbers.Real) and isinstance(value, kind) and float(value) >= 0
    ):
        what = "a whole number" if kind is numbers.Integral else "a number"
        raise ValueError(f"{name} must be None or {what} of at least 0, not {value!r}.")
