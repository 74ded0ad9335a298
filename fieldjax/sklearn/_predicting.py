"""What a fitted field estimator does with new rows. None of it needs scikit-learn."""

from typing import Any, Literal

import jax
import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.core._limits import check_memory
from fieldjax.core._progress import verbosely
from fieldjax.core._status import Status
from fieldjax.sklearn._labels import encode_known
from fieldjax.sklearn._reading import Inputs, Reader
from fieldjax.sklearn._validation import check_probabilities_fit, warn
from fieldjax.tables._columns import as_array_if_numeric, with_measurements

Output = Literal["labels", "probabilities", "rows"]


class FieldPredictor(Reader):
    """Subclasses supply `_apply`."""

    classes_: np.ndarray

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        raise NotImplementedError

    def _check_fitted(self) -> None:
        """For a subclass that can exist unfitted."""

    def _numbers_to_adapt(self, features: int) -> int:
        """About how many floats `_apply` holds for each row of the largest field."""
        return 10 * features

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
    def _run(self, X: Any, groups: Any, known: Any, output: Output) -> Any:
        self._check_fitted()
        rows = self._read_new(X, groups, known)
        x, fields = rows.x, rows.fields
        given = encode_known(known, len(x), self.classes_)
        if output == "probabilities":
            check_probabilities_fit(len(x), len(self.classes_))
        if fields and self._uses_fields(training=False):
            self._check_fields_fit(x, fields)
        result = self._finish(self._apply(rows, given, output), x, given, output)
        if output == "rows" and rows.filled is not None:
            result = np.where(np.isnan(x), rows.filled, result)
        if output != "rows" or not self._categories:
            return result
        table = with_measurements(rows.columns, result, self._categories)
        return as_array_if_numeric(table, self._categories, x.dtype)

    def _check_fields_fit(self, x: np.ndarray, fields: Fields) -> None:
        check_memory(
            f"Adapting to a field of {fields.sizes.max():,} rows",
            float_size(x) * float(fields.sizes.max()) * self._numbers_to_adapt(x.shape[1]),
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


def float_size(x: np.ndarray) -> int:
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
