"""What a fitted field estimator does with new rows. None of it needs scikit-learn."""

from typing import Any, Literal

import numpy as np

from fieldjax.core._progress import verbosely
from fieldjax.core._status import Status
from fieldjax.sklearn._labels import encode_known
from fieldjax.sklearn._reading import Inputs, Reader
from fieldjax.sklearn._validation import check_probabilities_fit, warn

Output = Literal["labels", "probabilities", "rows"]


class FieldPredictor(Reader):
    """Subclasses supply `_apply`."""

    classes_: np.ndarray

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        raise NotImplementedError

    def predict(self, X: Any, groups: Any = None, known: Any = None) -> np.ndarray:
        """Labels the rows of each field together, and keeps nothing between calls.

        Args:
          X: [rows, features], and the field and time columns if there are any.
          groups: each row's field id, or one id for all. With several columns, such as subject
            and day, each combination is a field.
          known: labels to hold fixed and learn the style from, with None, NaN or -1 elsewhere.
        """
        labels = self._run(X, groups, known, "labels")
        return self.classes_[labels]

    def predict_proba(self, X: Any, groups: Any = None, known: Any = None) -> np.ndarray:
        """As `predict`, but probabilities [rows, classes] in the order of `classes_`."""
        return self._run(X, groups, known, "probabilities")

    @verbosely
    def _run(self, X: Any, groups: Any, known: Any, output: Output, **options: Any) -> Any:
        self._check_fitted()
        rows = self._read_new(X, groups, known)
        x, fields = rows.x, rows.fields
        given = encode_known(known, len(x), self.classes_)
        if output == "probabilities":
            check_probabilities_fit(len(x), len(self.classes_))
        if fields and self._uses_fields(training=False):
            self._check_fields_fit(x, fields)
        result = self._finish(self._apply(rows, given, output, **options), x, given, output)
        return self._as_given(rows, result) if output == "rows" else result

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
            return result
        result = result.astype(np.float64)
        result[held] = known[held, None] == np.arange(len(self.classes_))
        result /= result.sum(1, keepdims=True)
        return result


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
