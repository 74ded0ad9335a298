"""What all field estimators share: they learn a training table's columns, and read later ones."""

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from fieldjax.checks._faults import find_faults
from fieldjax.checks._findings import Findings
from fieldjax.checks._range import TrainingRange, fit_range
from fieldjax.checks._repair import repair
from fieldjax.core._batches import Fields
from fieldjax.core._devices import spans_hosts
from fieldjax.core._limits import check_memory
from fieldjax.core._process import check_process
from fieldjax.core._progress import verbosely
from fieldjax.core._wording import first_few
from fieldjax.sklearn._hosts import check_same_columns, shared_categories
from fieldjax.sklearn._inputs import ColumnLike, GroupsLike, Inputs, OnUnfamiliar, TableLike
from fieldjax.sklearn._labels import encode_labels
from fieldjax.sklearn._validation import (
    LARGEST,
    as_features,
    check_columns,
    find_wild_cells,
    float_size,
    warn,
    with_means,
)
from fieldjax.tables._columns import (
    Categories,
    as_array_if_numeric,
    as_dense,
    as_indicators,
    as_numbers,
    describe_gaps,
    fill_in,
    find_column,
    measured_columns,
    sources,
    with_measurements,
    without_nullables,
)
from fieldjax.tables._frames import check_indexes
from fieldjax.tables._ids import as_fields, as_weights, lie_within, only_rows
from fieldjax.tables._times import as_times

_STRAY_WORD = (
    "Replace a word that means a gap with NaN, make the column a pandas categorical if it holds "
    "categories, or name it as field_column or time_column if it says who made each row or when."
)


class FieldEstimator(TransformerMixin, BaseEstimator):
    """The base of every estimator that takes `groups`. Subclasses supply `_fit`.

    A subclass may have the arguments `time_column` and `verbose`, which are honoured here. One that
    honours `Inputs.weights` gives its `fit` a `sample_weight`, and passes it on to `_learn`.
    """

    field_column: str | int | None
    on_unfamiliar: OnUnfamiliar = "raise"
    n_features_in_: int

    _outcome = "classes_"  # the attribute that sums y up, and shows that the estimator is fitted
    _pools_hosts = False  # whether `_fit` learns from the fields of all hosts in `use_devices`
    _takes_raw_tables = False  # whether X may have gaps and categories
    _largest_value = LARGEST

    # What `fit` found in X. A model from a version 1 file has only the first.
    _field_at: int | None
    _time_at: int | None = None
    _categories: Categories = {}  # noqa: RUF012
    _column_names: list[str] = []  # noqa: RUF012
    _training_range: TrainingRange | None = None

    # With metadata routing on, `groups` reaches these methods without a `set_fit_request`.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__predict_proba: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}
    __metadata_request__transform: ClassVar = {"groups": True}

    def fit_transform(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        groups: GroupsLike = None,
        **fit_params: Any,
    ) -> np.ndarray | pd.DataFrame:
        """Calls `fit`, and then `transform`, which does not see the labels.

        Args:
          X: as in `fit`, like the next two.
          y: the labels or targets.
          groups: each row's field.
          **fit_params: further arguments of `fit`.

        Returns:
          The feature columns without their fields' styles.
        """
        stored = {name: fit_params[name] for name in fit_params.keys() & {"evidence"}}
        return self.fit(X, y, groups, **fit_params).transform(X, groups, **stored)

    def get_feature_names_out(self, input_features: ColumnLike | None = None) -> np.ndarray:
        """Names the columns that `transform` returns.

        Args:
          input_features: the names of the columns of X. By default, those seen in `fit`.

        Returns:
          Those names, without the field and the time column.
        """
        check_is_fitted(self)
        return np.delete(_check_feature_names_in(self, input_features), self._no_features)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._outcome)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self._takes_raw_tables
        return tags

    # Training

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        raise NotImplementedError

    def _read_outcome(self, y: Any, rows: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The value of the attribute `_outcome`, y for `_fit`, and each row's class or bin."""
        classes, labels = encode_labels(y, rows.x, self._pools_hosts)
        return classes, labels, labels

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        """About how many floats `_fit` holds at once."""
        return 2 * (rows + classes) * features

    def _uses_fields(self, training: bool) -> bool:
        return True

    @verbosely
    def _learn(
        self, X: Any, y: Any, groups: Any, sample_weight: Any = None, evidence: Any = None
    ) -> Self:
        self.__dict__.pop(self._outcome, None)  # a failed fit must not pass for a model
        self._refuses()
        check_indexes(X=X, y=y, groups=groups, sample_weight=sample_weight, evidence=evidence)
        X, weights = self._as_table(X), None
        if self._pools_hosts:
            check_same_columns(X)
        in_pandas = isinstance(X, pd.DataFrame)
        if sample_weight is not None:
            weights = as_weights(sample_weight, len(X))
            if not (kept := weights > 0).all():
                X, y = only_rows(X, kept, "X"), only_rows(y, kept, "y")
                groups, weights = only_rows(groups, kept, "groups"), weights[kept]
                evidence = only_rows(evidence, kept, "evidence")
        rows = self._read(X, groups, training=True)
        columns = rows.columns if in_pandas else np.asarray(rows.columns)
        rows = dataclasses.replace(rows, columns=columns, weights=weights, evidence=evidence)
        x, fields = rows.x, rows.fields
        summary, y, labels = self._read_outcome(y, rows)
        n_fields = len(fields.ids) if fields else 1
        size = f", {len(summary):,} classes" if self._outcome == "classes_" else ""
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

    # Reading a table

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
        check_process()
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
            check_columns(self, X, training)
            table = pd.DataFrame(X)
            features = table.iloc[:, np.delete(np.arange(X.shape[1]), self._no_features)]
            x = self._encode(features, training)
            columns = without_nullables(features, self._categories)
            columns = columns if isinstance(X, pd.DataFrame) else columns.to_numpy()
        else:  # the errors of `_encode` say more than those of `check_columns`
            x = columns = self._encode(X, training)
            check_columns(self, x, training)
        fields = None if groups is None else self._as_fields(groups, len(x), training)
        if self._field_at is not None:
            given, fields = fields, as_fields(table.iloc[:, self._field_at], len(x))
            if given and not lie_within(fields, given):  # as a splitter's larger groups would
                raise ValueError(
                    "groups and field_column group the rows differently. Give only one of them."
                )
        if self._time_at is not None:
            time = as_times(table.iloc[:, self._time_at], fields.of_row if fields else None)
        if fields is None and self._uses_fields(training):
            warn(
                f"{type(self).__name__} got no groups, so it treats rows one by one and "
                f"{'learns no styles' if training else 'does not adapt'}. Pass groups=, or set "
                "field_column: scikit-learn's scorers and searches do not pass groups to predict."
            )
        return Inputs(x, fields, columns, time)

    def _as_fields(self, groups: Any, rows: int, training: bool) -> Fields:
        return as_fields(groups, rows)

    def _encode(self, features: Any, training: bool) -> np.ndarray:
        if not self._takes_raw_tables:
            return as_features(self, features, self._largest_value)
        if training:
            self._categories = shared_categories(features)
        if isinstance(features, pd.DataFrame):
            features, unseen = as_numbers(features, self._categories, _STRAY_WORD)
            if unseen:
                warn(f"Categories that training never saw count as missing: {first_few(unseen)}.")
        x = as_features(self, features, self._largest_value, gaps=True)
        if training and (gaps := describe_gaps(x, getattr(features, "columns", range(x.shape[1])))):
            warn(f"{gaps} They count as unknown.")
        return as_indicators(x, self._categories)

    def _encoded_names(self) -> list[Any]:
        """The name or position in X of each column of `Inputs.x`."""
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        names = np.delete(names, self._no_features)
        return names[sources(len(names), self._categories)].tolist()

    # Checking new rows

    def _read_new(self, X: Any, groups: Any, known: Any, refuses: bool = True) -> Inputs:
        """As `_read`, with the fields that are unlike the training ones repaired or refused."""
        check_is_fitted(self)
        check_indexes(X=X, groups=groups, known=known)
        refuses = self._refuses() and refuses
        rows, usual = self._read(X, groups, training=False), self._training_range
        field, ids = (rows.fields.of_row, rows.fields.ids) if rows.fields else (None, None)
        if usual is None or (faults := find_faults(usual, rows.x, field)) is None:
            return rows
        findings = Findings(usual, faults, ids, self._encoded_names())
        if refuses and faults.refused.any():
            raise findings.refusal()
        warn(findings.describe(rows.x, self._in_place_of_faults))
        x, means = repair(usual, faults, rows.x, rows.training_fields.of_row), rows.x[0].copy()
        means[usual.columns] = usual.mean
        filled = np.where(np.isnan(x) & ~np.isnan(rows.x), means, x)
        return dataclasses.replace(self._repaired(rows, x, filled), findings=findings)

    def _read_piece(self, X: Any, known: Any = None, rule: str = "A stream is one field") -> Inputs:
        """Rows of one field, which may lack the field column and the time column."""
        check_is_fitted(self)
        check_indexes(X=X, known=known)
        names = getattr(self, "feature_names_in_", None)
        X, absent = fill_in(self._as_table(X), self._no_features, self.n_features_in_, names)
        rows = self._read_new(X, 0 if self._field_at is None else None, None)
        if (count := len(rows.training_fields.ids)) > 1:
            raise ValueError(f"{rule}, but these rows come from {count}.")
        return dataclasses.replace(rows, time=None) if self._time_at in absent else rows

    def _refuses(self) -> bool:
        if self.on_unfamiliar not in ("raise", "predict"):
            raise ValueError(
                f'on_unfamiliar must be "raise" or "predict", not {self.on_unfamiliar!r}.'
            )
        return self.on_unfamiliar == "raise"

    def _repaired(self, rows: Inputs, x: np.ndarray, filled: np.ndarray) -> Inputs:
        """`rows` with `x`, in which a repair made gaps. Whatever takes none gets them `filled`."""
        columns = with_measurements(rows.columns, filled, self._categories)
        x = x if self._takes_raw_tables else filled
        return dataclasses.replace(rows, x=x, columns=columns, filled=filled, unrepaired=rows.x)

    @property
    def _in_place_of_faults(self) -> str:
        return f"They count as {'missing' if self._takes_raw_tables else 'the training mean'}."

    def _as_given(self, rows: Inputs, moved: np.ndarray) -> Any:
        """`moved`, in place of `rows.x`, with the gaps and the categories of the user's table."""
        gaps = rows.x if rows.filled is None else rows.filled
        moved = np.where(np.isnan(rows.x), gaps, moved.astype(rows.x.dtype, copy=False))
        if not self._categories:
            return moved
        table = with_measurements(rows.columns, moved, self._categories)
        return as_array_if_numeric(table, self._categories, rows.x.dtype)

    def _numbers_to_adapt(self, rows: int, features: int) -> int:
        """About how many floats it takes to adapt to a field."""
        return 3 * rows * features

    def _check_fields_fit(self, x: np.ndarray, fields: Fields) -> None:
        check_memory(
            f"Adapting to a field of {fields.sizes.max():,} rows",
            float_size(x) * self._numbers_to_adapt(int(fields.sizes.max()), x.shape[1]),
            "Split it into several fields.",
        )
