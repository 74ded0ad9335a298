"""What all field estimators share: reading X and its fields, and scikit-learn's protocol."""

import dataclasses
import numbers
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from fieldjax.core._batches import Fields
from fieldjax.core._devices import spans_hosts
from fieldjax.core._limits import check_memory
from fieldjax.core._status import Status
from fieldjax.sklearn._validation import (
    LARGEST,
    as_column,
    as_features,
    check_probabilities_fit,
    encode,
    encode_known,
    encode_labels,
    warn,
)

Output = Literal["labels", "probabilities", "rows"]


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A user's X, groups and weights, once they are checked."""

    x: np.ndarray  # [rows, features]
    fields: Fields | None
    columns: Any = None  # the feature columns as the user gave them
    time: np.ndarray | None = None  # [rows] in float64, if there is a time column
    weights: np.ndarray | None = None  # [rows], all above 0

    @property
    def training_fields(self) -> Fields:
        """Rows without groups train as one field."""
        return self.fields or Fields(np.zeros(1), np.zeros(len(self.x), np.int32))


class FieldEstimator(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A classifier of rows that come in fields. Subclasses supply `_fit` and `_apply`."""

    field_column: str | int | None
    _largest_value = LARGEST
    _pools_hosts = False  # whether `_fit` learns from the fields of all hosts in `use_devices`

    # With metadata routing on, `groups` reaches these methods without a `set_fit_request`.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__predict_proba: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}
    __metadata_request__transform: ClassVar = {"groups": True}

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        raise NotImplementedError

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        raise NotImplementedError

    def _uses_fields(self, training: bool) -> bool:
        return True

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        """About how many floats `_fit` holds at once."""
        return 4 * (rows + classes) * features

    def _numbers_to_adapt(self, features: int) -> int:
        """About how many floats `_apply` holds for each row of the largest field."""
        return 10 * features

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learns from labelled rows. `groups` holds each row's field id, or one id for all."""
        rows = self._read(X, groups, training=True)
        x, fields = rows.x, rows.fields
        classes, labels = encode_labels(y, len(x), self._pools_hosts)
        n_fields = len(fields.ids) if fields else 1
        check_memory(
            f"{type(self).__name__}.fit on {len(x):,} rows of {x.shape[1]:,} features, "
            f"{len(classes):,} classes and {n_fields:,} fields",
            _float_size(x) * self._numbers_to_fit(len(x), x.shape[1], len(classes), n_fields),
            "Reduce the features first, as by fieldjax.fit_pca, or train on fewer fields.",
        )
        if fields and n_fields == 1 and self._uses_fields(training=True) and not spans_hosts():
            warn("All training rows are from one field, so how fields differ cannot be learned.")
        self.classes_ = classes
        try:
            self._fit(rows, labels)
        except BaseException:
            del self.classes_  # a failed fit must not pass for a model
            raise
        return self

    def predict(self, X: Any, groups: Any = None, known: Any = None) -> np.ndarray:
        """Labels the rows of each field together, and keeps nothing between calls.

        Args:
          X: [rows, features], and the field column if there is one.
          groups: each row's field id, or one id for all.
          known: labels to hold fixed and learn the style from, with None or NaN elsewhere.
        """
        labels = self._run(X, groups, known, "labels")
        return self.classes_[labels]

    def predict_proba(self, X: Any, groups: Any = None, known: Any = None) -> np.ndarray:
        """As `predict`, but probabilities [rows, classes] in the order of `classes_`."""
        return self._run(X, groups, known, "probabilities")

    def transform(self, X: Any, groups: Any = None, known: Any = None) -> np.ndarray:
        """The feature columns in their own units, after one smooth map for each field."""
        return self._run(X, groups, known, "rows")

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """`fit`, then `transform`, which does not see the labels."""
        return self.fit(X, y, groups).transform(X, groups)

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """The share of rows that `predict` gets right."""
        predicted = self.predict(X, groups)
        right = predicted.astype(object) == as_column(y, len(predicted), "y").astype(object)
        return float(np.average(right, weights=sample_weight))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns of `transform`: those of X, without the field column."""
        check_is_fitted(self)
        names = _check_feature_names_in(self, input_features)
        return names if self._field_at is None else np.delete(names, self._field_at)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _run(self, X: Any, groups: Any, known: Any, output: Output) -> np.ndarray:
        check_is_fitted(self)
        rows = self._read(X, groups, training=False)
        x, fields = rows.x, rows.fields
        given = encode_known(known, len(x), self.classes_)
        if output == "probabilities":
            check_probabilities_fit(len(x), len(self.classes_))
        if fields and self._uses_fields(training=False):
            self._check_fields_fit(x, fields)
        return self._finish(self._apply(rows, given, output), x, given, output)

    def _check_fields_fit(self, x: np.ndarray, fields: Fields) -> None:
        check_memory(
            f"Adapting to a field of {fields.sizes.max():,} rows",
            _float_size(x) * float(fields.sizes.max()) * self._numbers_to_adapt(x.shape[1]),
            "Split it into several fields.",
        )

    def _finish(
        self, result: np.ndarray, x: np.ndarray, known: np.ndarray, output: Output
    ) -> np.ndarray:
        """Puts the known labels in their rows, and gives numbers their usual types."""
        held = np.flatnonzero(known >= 0)
        if output == "labels":
            result[held] = known[held]
            return result
        if not np.isfinite(result).all():
            row = np.isfinite(result).all(1).argmin()
            raise ValueError(f"Row {row} is too far from the training rows to score in float32.")
        if output == "rows":
            return result.astype(x.dtype, copy=False)
        result = result.astype(np.float64)
        result[held] = known[held, None] == np.arange(len(self.classes_))
        result /= result.sum(1, keepdims=True)
        return result

    def _read(self, X: Any, groups: Any, training: bool) -> Inputs:
        """The feature columns, and the fields if any were given."""
        if self.field_column is not None and not isinstance(X, pd.DataFrame):
            X = X if hasattr(X, "shape") else np.array(X, dtype=object)
        if training:
            self._field_at = self._find_field_column(X)
        if self._field_at is None and not isinstance(X, pd.DataFrame):
            X = as_features(self, X, self._largest_value)  # its errors say more than the next one's
        validate_data(self, X, reset=training, skip_check_array=True)
        if self._field_at is not None:
            table = pd.DataFrame(X)
            column = table.iloc[:, self._field_at]
            X = table.iloc[:, np.arange(table.shape[1]) != self._field_at]
            if groups is not None and not _same_grouping(column, groups):
                warn("groups and field_column group the rows differently. field_column is used.")
            groups = column
        x = as_features(self, X, self._largest_value) if isinstance(X, pd.DataFrame) else X

        if groups is not None:
            return Inputs(x, _as_fields(groups, len(x)), X)
        if self._uses_fields(training):
            warn(
                f"{type(self).__name__} got no groups, so it treats rows one by one and "
                f"{'learns no styles' if training else 'does not adapt'}. Pass groups=, or set "
                "field_column: scikit-learn's scorers and searches do not pass groups to predict."
            )
        return Inputs(x, None, X)

    def _find_field_column(self, X: Any) -> int | None:
        column, names = self.field_column, list(getattr(X, "columns", ()))
        if column is None:
            return None
        if column in names:
            return names.index(column)
        width = X.shape[1] if X.ndim == 2 else 0
        if isinstance(column, numbers.Integral) and -width <= int(column) < width:
            return int(column) % width
        raise ValueError(f"field_column={column!r} is not among X's columns: {names or width}.")


def _float_size(x: np.ndarray) -> int:
    return jax.dtypes.canonicalize_dtype(x.dtype).itemsize


def _as_fields(groups: Any, rows: int) -> Fields:
    if not pd.api.types.is_list_like(groups):
        return Fields(encode([groups], 1, "groups")[0], np.zeros(rows, np.int32))
    return Fields(*encode(groups, rows, "groups"))


def _same_grouping(column: pd.Series, groups: Any) -> bool:
    first, second = (pd.factorize(_as_fields(g, len(column)).of_row)[0] for g in (column, groups))
    return np.array_equal(first, second)


def report_statuses(statuses: np.ndarray, ids: np.ndarray) -> None:
    """Turns the fields' bad statuses into a warning or an error."""
    for status, problem in (
        (Status.NOT_FINITE, "overflowed float32. Rescale the features"),
        (Status.SINGULAR, "had too few independent rows for a style, and got none. Raise beta"),
        (Status.STEP_LIMIT, "still changed labels at the last step"),
    ):
        if bad := ids[statuses == status].tolist():
            message = f"{len(bad)} of {len(ids)} fields, such as {bad[0]!r}, {problem}."
            if status == Status.NOT_FINITE:
                raise ValueError(message)
            warn(message)
