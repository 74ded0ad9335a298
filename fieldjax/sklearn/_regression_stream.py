"""One field whose rows arrive over time, for a numeric target."""

import copy
from typing import Any

import jax
import numpy as np

from fieldjax.adapt.answers.profiles import Profile, digest, memory_in
from fieldjax.adapt.regression import answers
from fieldjax.adapt.regression.model import Answer
from fieldjax.adapt.regression.stream import Flow, advance, answered, with_profile
from fieldjax.sklearn._stream import check_stream_settings
from fieldjax.sklearn._validation import check_coverage


class RegressionStream:
    """What `FieldRegressor.stream` returns. It is fed, paused and resumed as a `FieldStream` is.

    Attributes:
      rows_seen: how many rows it has been fed.
    """

    def __init__(
        self, estimator: Any, forget: float, lag: int = 0, profile: Profile | None = None
    ) -> None:
        self._forget, self._lag = check_stream_settings(forget, lag)
        self._estimator, self.rows_seen = copy.copy(estimator), 0  # safe from a later fit
        memory = None if profile is None else estimator._faded(memory_in(profile, estimator.model_))
        self._flow = Flow(window=None, memory=None, times=None, profile=memory)
        # Each is [3, rows]: the means and the variances in standard scores, and the known targets.
        self._latest = self._waiting = np.zeros((3, 0))

    def predict(self, X: Any = None, known: Any = None) -> np.ndarray:
        """Takes in the rows, and predicts from them and all earlier ones.

        With a lag, it answers for the rows that have now waited that long. Without X, it answers
        again for the rows of the last call. `known` has targets, with NaN or None elsewhere.
        """
        return answers.predictions(self._estimator.model_, *self._answers(X, known))

    def predict_interval(
        self, X: Any = None, known: Any = None, coverage: float = 0.9
    ) -> np.ndarray:
        """As `predict`, but the low and the high end [rows, 2] of each target."""
        check_coverage(coverage)
        return answers.intervals(self._estimator.model_, *self._answers(X, known), coverage)

    def flush(self) -> np.ndarray:
        """The predictions of the rows that still wait for their lag."""
        self._latest, self._waiting = self._waiting, self._waiting[:, :0]
        return self.predict()

    def profile(self) -> Profile:
        """All that the stream has learned about its source."""
        if (window := self._flow.window) is None:
            raise ValueError("This stream has had no rows yet, so it has no profile of its own.")
        model = self._estimator.model_
        memory = answered(model, self._flow, len(window.x), model)[1]
        return Profile(with_profile(model, self._flow, memory), digest(model))

    def _answers(self, X: Any, known: Any) -> tuple[Answer, np.ndarray]:
        if X is not None:
            estimator, rows = self._estimator, self._estimator._read_piece(X, known)
            new = estimator._as_new(rows, estimator._known(known, len(rows.x)))
            if not hasattr(self, "_resident"):
                self._resident = jax.device_put(estimator.model_)
            flow, answer, given = advance(
                estimator.model_, self._flow, new, self._forget, self._resident
            )
            answers.predictions(estimator.model_, answer, given)  # which refuses an overflow
            unanswered = np.stack([*answer, given])[:, -len(rows.x) - self._waiting.shape[1] :]
            ready = max(unanswered.shape[1] - self._lag, 0)
            self._latest, self._waiting = unanswered[:, :ready], unanswered[:, ready:]
            self._flow, self.rows_seen = flow, self.rows_seen + len(rows.x)
        return Answer(*self._latest[:2]), self._latest[2]

    def __getstate__(self) -> dict[str, Any]:
        """Without the model's copy on the device."""
        return {name: value for name, value in vars(self).items() if name != "_resident"}
