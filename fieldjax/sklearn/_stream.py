"""One field whose rows arrive over time."""

import copy
import numbers
from typing import Any

import jax
import numpy as np

from fieldjax.adapt._stream import MOST_LAG, Feed, feed, open_stream
from fieldjax.sklearn._labels import encode_known


class FieldStream:
    """What `FieldClassifier.stream` returns. `fieldjax.save` and `load` pause and resume it.

    With a lag, each call answers for the rows that have now waited that long, the oldest first.

    Attributes:
      rows_seen: how many rows it has been fed.
    """

    _estimator: Any
    _forget: float
    _lag: int
    _state: Feed
    rows_seen: int

    def __init__(self, estimator: Any, forget: float, lag: int = 0) -> None:
        if not (isinstance(forget, numbers.Real) and 0 <= float(forget) < 1):
            raise ValueError(f"forget must be at least 0 and less than 1, not {forget!r}.")
        if not (isinstance(lag, numbers.Integral) and 0 <= int(lag) <= MOST_LAG):
            raise ValueError(f"lag must be a whole number from 0 to {MOST_LAG}, not {lag!r}.")
        self._estimator = copy.copy(estimator)  # a later fit must not change the stream
        self._forget, self._lag, self.rows_seen = float(forget), int(lag), 0
        self._state = Feed(jax.device_get(open_stream(estimator.model_)), None, None)

    def predict(self, X: Any, known: Any = None) -> np.ndarray:
        """Takes in the rows, and labels them from themselves and all earlier ones.

        Args:
          X: [rows, features]. The field and time columns may be left out.
          known: labels to hold fixed and learn the style from, with None or NaN elsewhere.
        """
        return self._estimator.classes_[self.predict_proba(X, known).argmax(1)]

    def predict_proba(self, X: Any, known: Any = None) -> np.ndarray:
        """As `predict`, which it replaces: each call takes its rows in."""
        estimator, rows = self._estimator, self._estimator._read_piece(X, known)
        new = estimator._as_new(rows, encode_known(known, len(rows.x), estimator.classes_))
        self._state, p = feed(estimator.model_, self._state, new, self._forget, self._lag)
        self.rows_seen += len(rows.x)
        return p

    def flush(self) -> np.ndarray:
        """The labels of the rows that still wait for their lag. Call it after the last rows."""
        waiting, self._state = self._state.waiting, self._state.flushed()
        return self._estimator.classes_[[] if waiting is None else waiting.argmax(1)]
