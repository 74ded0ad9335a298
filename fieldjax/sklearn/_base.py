"""What all field estimators share: reading X and its fields, and scikit-learn's protocol."""

import dataclasses
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from fieldjax.checks._faults import Faults, filled, find_faults, repair
from fieldjax.checks._findings import describe, tabulate
from fieldjax.checks._profile import Profile, fit_profile
from fieldjax.core._batches import Fields
from fieldjax.core._devices import spans_hosts
from fieldjax.core._limits import check_memory
from fieldjax.core._progress import verbosely
from fieldjax.core._status import Status
from fieldjax.core._wording import first_few
from fieldjax.io._columns import (
    Categories,
    as_array_if_numeric,
    as_dense,
    as_indicators,
    as_numbers,
    describe_gaps,
    fill_in,
    find_categories,
    find_column,
    measured_columns,
    sources,
    with_measurements,
)
from fieldjax.io._ids import as_fields, as_weights, only_rows, same_grouping
from fieldjax.io._times import as_times
from fieldjax.sklearn._validation import (
    LARGEST,
    as_column,
    as_features,
    check_probabilities_fit,
    encode_known,
    encode_labels,
    warn,
)

Output = Literal["labels", "probabilities", "rows"]
_STRAY_WORD = (
    "Replace a word that means a gap with NaN, make the column a pandas categorical if it holds "
    "categories, or name it as field_column or time_column if it says who made each row or when."
)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A user's X, groups and weights, once they are checked."""

    x: np.ndarray  # [rows, features], with NaN and indicator columns if `_takes_raw_tables`
    fields: Fields | None
    columns: Any = None  # the feature columns as the user gave them
    time: np.ndarray | None = None  # [rows] in float64, if there is a time column
    weights: np.ndarray | None = None  # [rows], all above 0
    faults: Faults | None = None  # if the check of new fields found any
    unrepaired: np.ndarray | None = None  # `x` as it came, if those were repaired

    @property
    def training_fields(self) -> Fields:
        """Rows without groups train as one field."""
        return self.fields or Fields(np.zeros(1), np.zeros(len(self.x), np.int32))


class FieldEstimator(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A classifier of rows that come in fields. Subclasses supply `_fit` and `_apply`.

    A subclass may have the arguments `time_column` and `verbose`, which are honoured here. One that
    honours `Inputs.weights` gives its `fit` a `sample_weight`, and passes it on to `_learn`.
    """

    field_column: str | int | None
    _largest_value = LARGEST
    _pools_hosts = False  # whether `_fit` learns from the fields of all hosts in `use_devices`
    _takes_raw_tables = False  # whether X may have gaps and categories, and faults are repaired

    # What `fit` found in X. A model from a version 1 file has only the first.
    _field_at: int | None
    _time_at: int | None = None
    _categories: Categories = {}  # noqa: RUF012
    _profile: Profile | None = None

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
        """Learns from labelled rows. `groups` is as in `predict`."""
        return self._learn(X, y, groups)

    @verbosely
    def _learn(self, X: Any, y: Any, groups: Any, sample_weight: Any = None) -> Self:
        self.__dict__.pop("classes_", None)  # a failed fit must not pass for a model
        X, weights, in_pandas = self._as_table(X), None, isinstance(X, pd.DataFrame)
        if sample_weight is not None:
            weights = as_weights(sample_weight, len(X))
            if not (kept := weights > 0).all():
                X, y = only_rows(X, kept, "X"), only_rows(y, kept, "y")
                groups, weights = only_rows(groups, kept, "groups"), weights[kept]
        rows = self._read(X, groups, training=True)
        columns = rows.columns if in_pandas else np.asarray(rows.columns)
        rows = dataclasses.replace(rows, columns=columns, weights=weights)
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
        measured = measured_columns(columns.shape[1], self._categories)
        self._profile = fit_profile(x, labels, rows.training_fields, measured)
        self.classes_ = classes
        try:
            self._fit(rows, labels)
        except BaseException:
            del self.classes_
            raise
        return self

    def predict(self, X: Any, groups: Any = None, known: Any = None) -> np.ndarray:
        """Labels the rows of each field together, and keeps nothing between calls.

        Args:
          X: [rows, features], and the field and time columns if there are any.
          groups: each row's field id, or one id for all. With several columns, such as subject
            and day, each combination is a field.
          known: labels to hold fixed and learn the style from, with None or NaN elsewhere.
        """
        labels = self._run(X, groups, known, "labels")
        return self.classes_[labels]

    def predict_proba(self, X: Any, groups: Any = None, known: Any = None) -> np.ndarray:
        """As `predict`, but probabilities [rows, classes] in the order of `classes_`."""
        return self._run(X, groups, known, "probabilities")

    def transform(self, X: Any, groups: Any = None, known: Any = None) -> Any:
        """The feature columns in their own units, after one smooth map for each field.

        Gaps and categories stay as they are. A DataFrame with text comes back as a DataFrame.
        """
        return self._run(X, groups, known, "rows")

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, **fit_params: Any) -> Any:
        """`fit`, then `transform`, which does not see the labels."""
        return self.fit(X, y, groups, **fit_params).transform(X, groups)

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """The share of rows that `predict` gets right."""
        predicted = self.predict(X, groups)
        right = predicted.astype(object) == as_column(y, len(predicted), "y").astype(object)
        return float(np.average(right, weights=sample_weight))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns of `transform`: those of X, without the field and time columns."""
        check_is_fitted(self)
        return np.delete(_check_feature_names_in(self, input_features), self._no_features)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self._takes_raw_tables
        return tags

    @verbosely
    def _run(self, X: Any, groups: Any, known: Any, output: Output) -> Any:
        check_is_fitted(self)
        rows = self._read(X, groups, training=False)
        x, fields = rows.x, rows.fields
        given = encode_known(known, len(x), self.classes_)
        if output == "probabilities":
            check_probabilities_fit(len(x), len(self.classes_))
        if fields and self._uses_fields(training=False):
            self._check_fields_fit(x, fields)
        result = self._finish(self._apply(rows, given, output), x, given, output)
        if output == "rows" and rows.unrepaired is not None:
            result = np.where(np.isnan(x), rows.unrepaired, result)
        if output != "rows" or not self._categories:
            return result
        table = with_measurements(rows.columns, result, self._categories)
        return as_array_if_numeric(table, self._categories, x.dtype)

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
        gaps = np.isnan(x) if output == "rows" else False
        if not (finite := np.isfinite(result) | gaps).all():
            row = finite.all(1).argmin()
            raise ValueError(f"Row {row} is too far from the training rows to score in float32.")
        if output == "rows":
            return np.where(gaps, x, result.astype(x.dtype, copy=False))
        result = result.astype(np.float64)
        result[held] = known[held, None] == np.arange(len(self.classes_))
        result /= result.sum(1, keepdims=True)
        return result

    @property
    def _no_features(self) -> list[int]:
        return [at for at in (self._field_at, self._time_at) if at is not None]

    def _as_table(self, X: Any) -> Any:
        """`X` with a shape, and with its cells' own types wherever some may be text."""
        X = as_dense(X)
        named = self.field_column is not None or getattr(self, "time_column", None) is not None
        if hasattr(X, "shape") or not (named or self._takes_raw_tables):
            return X
        return np.array(X, dtype=object) if np.asarray(X).dtype.kind in "OU" else np.asarray(X)

    def _read(self, X: Any, groups: Any, training: bool) -> Inputs:
        """The feature columns, and the fields and times if any were given."""
        X, time = self._as_table(X), None
        if training:
            self._field_at = find_column(X, self.field_column, "field_column")
            self._time_at = find_column(X, getattr(self, "time_column", None), "time_column")
            self._categories = {}
            if self._field_at == self._time_at is not None:
                raise ValueError("field_column and time_column name the same column.")
        is_text = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OU"
        mixed = self._no_features or self._categories or (is_text and self._takes_raw_tables)
        if isinstance(X, pd.DataFrame) or (mixed and X.ndim == 2):
            validate_data(self, X, reset=training, skip_check_array=True)
            table = pd.DataFrame(X)
            features = table.iloc[:, np.delete(np.arange(X.shape[1]), self._no_features)]
            x = self._encode(features, training)
            columns = features if isinstance(X, pd.DataFrame) else features.to_numpy()
        else:  # the errors of `_encode` say more than those of `validate_data`
            x = columns = self._encode(X, training)
            validate_data(self, x, reset=training, skip_check_array=True)
        if self._time_at is not None:
            time = as_times(table.iloc[:, self._time_at])
        fields = None if groups is None else as_fields(groups, len(x))
        if self._field_at is not None:
            given, fields = fields, as_fields(table.iloc[:, self._field_at], len(x))
            if given and not same_grouping(given, fields):
                warn("groups and field_column group the rows differently. field_column is used.")
        if fields is None and self._uses_fields(training):
            warn(
                f"{type(self).__name__} got no groups, so it treats rows one by one and "
                f"{'learns no styles' if training else 'does not adapt'}. Pass groups=, or set "
                "field_column: scikit-learn's scorers and searches do not pass groups to predict."
            )
        rows = Inputs(x, fields, columns, time)
        return rows if training or self._profile is None else self._checked(rows, self._profile)

    def _checked(self, rows: Inputs, profile: Profile) -> Inputs:
        """Warns of fields unlike the training ones, and repairs them if gaps are allowed."""
        faults = find_faults(profile, rows.x, rows.training_fields)
        if not faults.found.any():
            return rows
        repairs = self._takes_raw_tables and rows.fields is not None
        ids = rows.fields.ids if rows.fields else None
        warn(describe(profile, faults, rows.x, ids, self._encoded_names(), repairs))
        if not repairs:
            return dataclasses.replace(rows, faults=faults)
        x = repair(profile, faults, rows.x, rows.training_fields)
        # A classifier that is handed `columns` may not take gaps that the user did not make.
        columns = with_measurements(rows.columns, filled(profile, x, rows.x), self._categories)
        return dataclasses.replace(rows, x=x, columns=columns, faults=faults, unrepaired=rows.x)

    def _fault_table(self, rows: Inputs) -> dict[str, Any]:
        """What the check found, as columns with a line for each field."""
        count = len(rows.training_fields.ids)
        return tabulate(self._profile, rows.faults, count, self._encoded_names())

    def _encoded_names(self) -> list[Any]:
        """The name or position in X of each column of `Inputs.x`."""
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        names = np.delete(names, self._no_features)
        return names[sources(len(names), self._categories)].tolist()

    def _read_piece(self, X: Any) -> Inputs:
        """Rows of one field, which may lack the field column and the time column."""
        names = getattr(self, "feature_names_in_", None)
        X, absent = fill_in(self._as_table(X), self._no_features, self.n_features_in_, names)
        rows = self._read(X, 0 if self._field_at is None else None, training=False)
        if (count := len(rows.training_fields.ids)) > 1:
            raise ValueError(f"A stream is one field, but these rows come from {count}.")
        return dataclasses.replace(rows, time=None) if self._time_at in absent else rows

    def _encode(self, features: Any, training: bool) -> np.ndarray:
        if not self._takes_raw_tables:
            return as_features(self, features, self._largest_value)
        if isinstance(features, pd.DataFrame):
            if training:
                self._categories = find_categories(features)
            features, unseen = as_numbers(features, self._categories, _STRAY_WORD)
            if unseen:
                warn(f"Categories that training never saw count as missing: {first_few(unseen)}.")
        x = as_features(self, features, self._largest_value, gaps=True)
        if training and (gaps := describe_gaps(x, getattr(features, "columns", range(x.shape[1])))):
            warn(f"{gaps} They count as unknown.")
        return as_indicators(x, self._categories)


def _float_size(x: np.ndarray) -> int:
    return jax.dtypes.canonicalize_dtype(x.dtype).itemsize


def report_statuses(statuses: np.ndarray, ids: np.ndarray) -> None:
    """Turns the fields' bad statuses into a warning or an error."""
    for status, problem in (
        (Status.NOT_FINITE, "overflowed float32. Rescale the features"),
        (Status.SINGULAR, "had too few independent rows for a style, and got none. Raise beta"),
        (Status.STEP_LIMIT, "still changed labels at the last step, or had not converged"),
    ):
        if bad := ids[statuses == status].tolist():
            message = f"{len(bad)} of {len(ids)} fields, such as {bad[0]!r}, {problem}."
            if status == Status.NOT_FINITE:
                raise ValueError(message)
            warn(message)
