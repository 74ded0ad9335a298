"""What the field paper's classifiers and its baselines share."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from fieldjax.core._progress import verbosely
from fieldjax.core._status import Status
from fieldjax.sklearn._base import FieldEstimator
from fieldjax.sklearn._inputs import ColumnLike, GroupsLike, Inputs, TableLike
from fieldjax.sklearn._labels import (
    accuracy,
    encode_known,
    hold_known_labels,
    hold_known_probabilities,
)
from fieldjax.sklearn._validation import check_probabilities_fit, check_routed_groups, warn
from fieldjax.sources._tables import check_finite
from fieldjax.tables._frames import check_indexes

Output = Literal["labels", "probabilities", "rows"]


class PaperClassifier(ClassifierMixin, FieldEstimator):
    """A classifier of numeric rows that come in fields. Subclasses supply `_fit` and `_apply`."""

    classes_: np.ndarray

    def fit(self, X: TableLike, y: ColumnLike, groups: GroupsLike = None) -> Self:
        """Learns from labelled rows.

        Args:
          X: [rows, features] of finite numbers, and the field column if there is one.
          y: [rows] labels of any type.
          groups: each row's field id. With several columns, each combination is a field.

        Returns:
          The fitted estimator.

        Raises:
          ValueError: if X has a gap or text, a label is missing, or there is only one class.
        """
        return self._learn(X, y, groups)

    def predict(
        self, X: TableLike, groups: GroupsLike = None, known: ColumnLike | None = None
    ) -> np.ndarray:
        """Labels the rows of each field together. It keeps nothing between calls.

        Args:
          X: [rows, features], with the columns of training.
          groups: each row's field id, or one id for all. Without it, rows are labelled one by one.
          known: [rows] labels to hold fixed and learn the style from, and None, NaN or -1
            elsewhere.

        Returns:
          The labels [rows].

        Raises:
          UnfamiliarFieldError: if a field lies far outside all of training. See `on_unfamiliar`.
        """
        rows, labels = self._answer(X, groups, known, "labels")
        return self.classes_[hold_known_labels(labels, rows.known)]

    def predict_proba(
        self, X: TableLike, groups: GroupsLike = None, known: ColumnLike | None = None
    ) -> np.ndarray:
        """Computes class probabilities. The arguments are those of `predict`.

        Returns:
          Probabilities [rows, classes], in the order of `classes_`.
        """
        rows, p = self._answer(X, groups, known, "probabilities")
        check_finite(p, np.arange(len(p)))
        return hold_known_probabilities(p, rows.known)

    def transform(
        self, X: TableLike, groups: GroupsLike = None, known: ColumnLike | None = None
    ) -> np.ndarray | pd.DataFrame:
        """Removes each field's style from its rows. The arguments are those of `predict`.

        Returns:
          The feature columns [rows, features] in their own units. Cells that the input check found
          faulty take the training mean.
        """
        rows, moved = self._answer(X, groups, known, "rows")
        check_finite(moved, np.arange(len(moved)))
        return self._as_given(rows, moved)

    def score(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: GroupsLike = None,
    ) -> float:
        """Measures the accuracy of `predict`.

        Args:
          X: as in `predict`, like `groups`.
          y: [rows] the true labels.
          sample_weight: [rows]. By default, all rows count alike.
          groups: each row's field.

        Returns:
          The share of rows that are labelled rightly.
        """
        check_indexes(X=X, y=y, groups=groups, sample_weight=sample_weight)
        check_routed_groups(self, groups)
        return accuracy(self.predict(X, groups), y, self.classes_, sample_weight)

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        raise NotImplementedError

    @verbosely
    def _answer(
        self, X: TableLike, groups: GroupsLike, known: ColumnLike | None, output: Output
    ) -> tuple[Inputs, np.ndarray]:
        rows = self._read_new(X, groups, known)
        rows = replace(rows, known=encode_known(known, len(rows.x), self.classes_))
        if output == "probabilities":
            check_probabilities_fit(len(rows.x), len(self.classes_))
        if rows.fields and self._uses_fields(training=False):
            self._check_fields_fit(rows.x, rows.fields)
        return rows, self._apply(rows, rows.known, output)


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
