"""One field whose rows arrive over time, for a numeric target."""

import copy
import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from fieldjax.adapt.answers.feed import with_late
from fieldjax.adapt.answers.profiles import Profile, digest, memory_in
from fieldjax.adapt.regression import answers
from fieldjax.adapt.regression.model import Answer, RegressionModel
from fieldjax.adapt.regression.stream import Flow, advance, answered, with_profile
from fieldjax.sklearn._stream import check_stream_settings, latest_rows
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
        Without X, they are those of the latest rows that were fed.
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
            new = estimator._as_new(rows, estimator._known(known, rows.training_fields))
            flow, answer, given = advance(
                estimator.model_, self._flow, new, self._forget, self._resident
            )
            answers.predictions(estimator.model_, answer, given)  # which refuses an overflow
            unanswered = np.stack([*answer, given])[:, -len(rows.x) - self._waiting.shape[1] :]
            ready = max(unanswered.shape[1] - self._lag, 0)
            self._latest, self._waiting = unanswered[:, :ready], unanswered[:, ready:]
            self._flow, self.rows_seen = flow, self.rows_seen + len(rows.x)
        elif known is not None:
            self._learn_late(self._estimator._known(known, latest_rows(known, self.rows_seen)))
        return Answer(*self._latest[:2]), self._latest[2]

    def _learn_late(self, known: np.ndarray) -> None:
        """Gives the latest rows these targets, and revises the answers that are at hand."""
        window = self._flow.window
        assert window is not None
        window = replace(window, known=with_late(window.known, known, ~np.isnan(known)))
        flow = replace(self._flow, window=window)
        answer, _ = answered(self._estimator.model_, flow, 0, self._resident)
        revised, both = np.stack([*answer, window.known]), np.hstack([self._latest, self._waiting])
        count = min(both.shape[1], revised.shape[1])  # older rows have left the window
        both[:, both.shape[1] - count :] = revised[:, revised.shape[1] - count :]
        self._flow = flow
        self._latest, self._waiting = np.split(both, [self._latest.shape[1]], 1)

    @functools.cached_property
    def _resident(self) -> RegressionModel:
        return jax.device_put(self._estimator.model_)

    def __getstate__(self) -> dict[str, Any]:
        """Without the model's copy on the device."""
        return {name: value for name, value in vars(self).items() if name != "_resident"}
