"""What all field estimators share: fitting, and scikit-learn's protocol."""

import dataclasses
import numbers
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from fieldjax.checks._range import fit_range
from fieldjax.core._devices import spans_hosts
from fieldjax.core._limits import check_memory
from fieldjax.core._progress import verbosely
from fieldjax.sklearn._hosts import check_same_columns
from fieldjax.sklearn._labels import accuracy, encode_labels
from fieldjax.sklearn._predicting import FieldPredictor
from fieldjax.sklearn._reading import Inputs, Reader
from fieldjax.sklearn._validation import (
    check_columns,
    find_wild_cells,
    float_size,
    warn,
    with_means,
)
from fieldjax.tables._columns import measured_columns
from fieldjax.tables._frames import check_indexes
from fieldjax.tables._ids import as_weights, only_rows


class Outcome(NamedTuple):
    """A user's y, once it is checked."""

    summary: np.ndarray  # for the attribute `_outcome`
    y: np.ndarray  # for `_fit`
    labels: np.ndarray  # class numbers, or a regression's bins
    size: str  # for a message, such as ", 3 classes"


def as_seed(random_state: Any) -> int:
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


class FieldLearner(Reader, TransformerMixin, BaseEstimator):
    """What classifiers and regressors of fields share. They supply `_read_outcome` and `_fit`.

    A subclass may have the arguments `time_column` and `verbose`, which are honoured here. One that
    honours `Inputs.weights` gives its `fit` a `sample_weight`, and passes it on to `_learn`.
    """

    _outcome: str  # the attribute that sums y up, and shows that the estimator is fitted
    _pools_hosts = False  # whether `_fit` learns from the fields of all hosts in `use_devices`

    # With metadata routing on, `groups` reaches these methods without a `set_fit_request`.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__predict_proba: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}
    __metadata_request__transform: ClassVar = {"groups": True}

    def _read_outcome(self, y: Any, rows: Inputs) -> Outcome:
        raise NotImplementedError

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        raise NotImplementedError

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        """About how many floats `_fit` holds at once."""
        return 2 * (rows + classes) * features

    @verbosely
    def _learn(self, X: Any, y: Any, groups: Any, sample_weight: Any = None) -> Self:
        self.__dict__.pop(self._outcome, None)  # a failed fit must not pass for a model
        self._refuses()
        check_indexes(X=X, y=y, groups=groups, sample_weight=sample_weight)
        X, weights = self._as_table(X), None
        if self._pools_hosts:
            check_same_columns(X)
        in_pandas = isinstance(X, pd.DataFrame)
        if sample_weight is not None:
            weights = as_weights(sample_weight, len(X))
            if not (kept := weights > 0).all():
                X, y = only_rows(X, kept, "X"), only_rows(y, kept, "y")
                groups, weights = only_rows(groups, kept, "groups"), weights[kept]
        rows = self._read(X, groups, training=True)
        columns = rows.columns if in_pandas else np.asarray(rows.columns)
        rows = dataclasses.replace(rows, columns=columns, weights=weights)
        x, fields = rows.x, rows.fields
        summary, y, labels, size = self._read_outcome(y, rows)
        n_fields = len(fields.ids) if fields else 1
        check_memory(
            f"{type(self).__name__}.fit on {len(x):,} rows of {x.shape[1]:,} features{size} "
            f"and {n_fields:,} fields",
            float_size(x) * self._numbers_to_fit(len(x), x.shape[1], len(summary), n_fields),
            "Reduce the features first, as by fieldjax.fit_pca, or train on fewer fields.",
        )
        if fields and n_fields == 1 and self._uses_fields(training=True) and not spans_hosts():
            warn("All training rows are from one field, so how fields differ cannot be learned.")
        wild, notice = find_wild_cells(x, X, self._encoded_names())
        if notice:
            warn(f"{notice} {self._in_place_of_faults}")
            filled, x = with_means(x, wild), np.where(wild, np.nan, x)
            rows = self._repaired(rows, x, filled)
        measured = measured_columns(columns.shape[1], self._categories)
        self._training_range = fit_range(x, labels, fields.of_row if fields else None, measured)
        setattr(self, self._outcome, summary)
        try:
            self._fit(rows, y)
        except BaseException:
            delattr(self, self._outcome)
            raise
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, **fit_params: Any) -> Any:
        """`fit`, then `transform`, which does not see the labels."""
        return self.fit(X, y, groups, **fit_params).transform(X, groups)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns of `transform`: those of X, without the field and time columns."""
        check_is_fitted(self)
        return np.delete(_check_feature_names_in(self, input_features), self._no_features)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._outcome)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self._takes_raw_tables
        return tags

    def _check_fitted(self) -> None:
        check_is_fitted(self)

    def _check_columns(self, X: Any, training: bool) -> None:
        check_columns(self, X, training)


class FieldEstimator(FieldPredictor, ClassifierMixin, FieldLearner):
    """A classifier of rows that come in fields. Subclasses supply `_fit` and `_apply`."""

    _outcome = "classes_"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learns from labelled rows. `groups` is as in `predict`."""
        return self._learn(X, y, groups)

    def transform(self, X: Any, groups: Any = None, known: Any = None) -> Any:
        """The feature columns in their own units, after one smooth map for each field.

        Gaps and categories stay as they are, and faulty cells take the training mean. A frame
        with text comes back as a pandas DataFrame.
        """
        return self._run(X, groups, known, "rows")

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """The share of rows that `predict` gets right."""
        check_indexes(X=X, y=y, groups=groups, sample_weight=sample_weight)
        return accuracy(self.predict(X, groups), y, self.classes_, sample_weight)

    def _read_outcome(self, y: Any, rows: Inputs) -> Outcome:
        classes, labels = encode_labels(y, rows.x, self._pools_hosts)
        return Outcome(classes, labels, labels, f", {len(classes):,} classes")
