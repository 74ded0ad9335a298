"""One field whose rows arrive over time."""

import copy
import numbers
from typing import Any

import jax
import numpy as np
import pandas as pd

from fieldjax.core._compile import lean_jit
from fieldjax.sklearn._validation import encode_known
from fieldjax.style._stream import StreamState, advance, open_stream

_advance = lean_jit(advance)


class FieldStream:
    """What `FieldClassifier.stream` returns. `fieldjax.save` and `load` pause and resume it.

    Attributes:
      rows_seen: how many rows it has been fed.
    """

    _estimator: Any
    _forget: float
    _state: StreamState
    rows_seen: int

    def __init__(self, estimator: Any, forget: float) -> None:
        if not (isinstance(forget, numbers.Real) and 0 <= float(forget) < 1):
            raise ValueError(f"forget must be at least 0 and less than 1, not {forget!r}.")
        self._estimator = copy.copy(estimator)  # a later fit must not change the stream
        self._forget, self.rows_seen = float(forget), 0
        self._state = jax.device_get(open_stream(estimator.model_))

    def predict(self, X: Any, known: Any = None) -> np.ndarray:
        """Takes in the rows, and labels them from themselves and all earlier ones.

        Args:
          X: [rows, features]. The field column may be left out.
          known: labels to hold fixed and learn the style from, with None or NaN elsewhere.
        """
        return self._estimator.classes_[self.predict_proba(X, known).argmax(1)]

    def predict_proba(self, X: Any, known: Any = None) -> np.ndarray:
        """As `predict`, which it replaces: each call takes its rows in."""
        estimator, state, parts = self._estimator, self._state, []
        x = self._features(X)
        given = encode_known(known, len(x), estimator.classes_)
        rows, model = estimator.model_.embedding(x), jax.device_put(estimator.model_)
        size = len(state.rows)
        for start in range(0, len(rows), size):
            count = min(size, len(rows) - start)
            index = start + np.arange(size) % count
            state, found = _advance(model, state, rows[index], given[index], count, self._forget)
            parts.append(np.exp(np.asarray(found)[:count]))
        probabilities = estimator._finish(np.concatenate(parts), x, given, "probabilities")
        self._state, self.rows_seen = jax.device_get(state), self.rows_seen + len(x)
        return probabilities

    def _features(self, X: Any) -> np.ndarray:
        estimator, at = self._estimator, self._estimator._field_at
        if at is None:
            return estimator._read(X, 0, training=False).x
        if np.ndim(X) == 2 and np.shape(X)[1] == estimator.n_features_in_ - 1:
            if isinstance(X, pd.DataFrame):
                X = X.copy()
                X.insert(at, estimator.feature_names_in_[at], 0)
            else:
                X = np.insert(X, at, 0, axis=1)
        rows = estimator._read(X, None, training=False)
        x, fields = rows.x, rows.fields
        if len(fields.ids) > 1:
            raise ValueError(f"A stream is one field, but these rows come from {len(fields.ids)}.")
        return x
