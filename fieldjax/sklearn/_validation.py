"""Users' features, labels and ids as plain arrays, or an error that says where the fault is."""

import inspect
import numbers
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.core._devices import from_each_host, spans_hosts
from fieldjax.core._limits import MOST_CLASSES, check_count, check_memory
from fieldjax.tables._columns import as_dense, as_numbers, check_shape, row_name
from fieldjax.tables._ids import as_array, check_length, factorize

LARGEST = 1e15  # sums of squares of larger values overflow float32
_FLOATS = np.float64, np.float32


def warn(message: str) -> None:
    """Warns from the first frame outside this package, so that each of a user's calls is told."""
    package, frame, level = str(Path(__file__).parents[1]) + os.sep, inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def as_features(estimator: Any, X: Any, largest: float = LARGEST, gaps: bool = False) -> np.ndarray:
    """`X` as float32 or float64 [rows, features], all finite but for NaN if there may be `gaps`."""
    X = as_dense(X)
    if isinstance(X, pd.DataFrame):
        remedy = "Drop or encode it, or name it as field_column if it says who made each row."
        X, _ = as_numbers(X, {}, remedy)
    x: np.ndarray = X.to_numpy() if isinstance(X, pd.DataFrame) else np.empty(0)
    if not (x.size and x.dtype in _FLOATS):  # the command line's tables do without this import
        from sklearn.utils import check_array

        x = check_array(X, dtype=_FLOATS, ensure_all_finite=False, estimator=estimator)
    check_shape(x.shape)
    if -largest <= float(x.min()) <= float(x.max()) <= largest:
        return x
    if (bad := (np.abs(x) > np.float64(largest)) | (np.isnan(x) & (not gaps))).any():
        row, column = divmod(int(bad.argmax()), x.shape[1])
        value, name = x[row, column], X.columns[column] if hasattr(X, "columns") else column
        what, advice = f"{value:g}", f"Features must be within ±{largest:g}: rescale it."
        if np.isinf(value):
            what, advice = "infinity", "Features must be finite."
        elif np.isnan(value):
            what, advice = "NaN", "Fill the gaps, as by SimpleImputer, or use FieldClassifier."
        raise ValueError(f"X has {what} in {row_name(X, row)}, column {name!r}. {advice}")
    return x


def as_column(values: Any, rows: int, name: str) -> np.ndarray:
    """One value for each row, with every value's type kept."""
    column = as_array(values)
    if column.ndim != 1:
        from sklearn.utils import column_or_1d

        column = column_or_1d(column, warn=True)
    check_length(name, len(column), rows)
    return column


def encode(values: Any, rows: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in sorted order, and each row's number among them."""
    return factorize(as_column(values, rows, name), values, name)


def encode_labels(y: Any, rows: int, pools_hosts: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """`classes_`, and each row's class number. The classes are those of all hosts in use."""
    if spans_hosts() and not pools_hosts:
        raise ValueError(
            "Only FieldNCM and FieldQDF train across hosts. Fit this estimator outside "
            "use_devices, or within use_devices(jax.local_devices())."
        )
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    classes, codes = encode(y, rows, "y")
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError(f"y has infinity in {row_name(y, np.isinf(classes)[codes].argmax())}.")
    if classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > rows / 2:
        raise ValueError("Unknown label type: continuous. y must hold classes, not measurements.")
    if spans_hosts():
        every = np.concatenate([classes, *from_each_host(classes)])  # this host's come first
        classes, renumbered = encode(every, len(every), "y")
        codes = renumbered[codes]
    check_count("classes", len(classes), MOST_CLASSES, "Does y hold ids? If not, merge classes.")
    if len(classes) < 2:
        raise ValueError(f"y holds one class only, {classes.tolist()[0]!r}. Two are needed.")
    return classes, codes


def encode_known(known: Any, rows: int, classes: np.ndarray) -> np.ndarray:
    """The class number of each row whose label is given, and -1 where it is None or NaN."""
    if known is None:
        return np.full(rows, -1, np.int32)
    codes, distinct = pd.factorize(as_column(known, rows, "known").astype(object))
    number = {label: k for k, label in enumerate(classes.astype(object))}
    for code, label in enumerate(distinct):
        if label not in number:
            raise ValueError(
                f"known has {label!r} in {row_name(known, (codes == code).argmax())}, which is "
                f"not a class of this model. Its classes start {classes[:5].tolist()}."
            )
    return np.array([*(number[label] for label in distinct), -1], np.int32)[codes]


def check_probabilities_fit(rows: int, classes: int) -> None:
    check_memory(
        f"predict_proba for {rows:,} rows and {classes:,} classes",
        12 * rows * classes,  # in float32, and then in float64
        "Use predict, or pass fewer rows at a time, keeping each field whole.",
        on_device=False,
    )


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
