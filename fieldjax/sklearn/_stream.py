"""One field whose rows arrive over time."""

import copy
import dataclasses
import functools
import numbers
from typing import Any

import jax
import numpy as np

from fieldjax.adapt.answers.feed import (
    MOST_LAG,
    Answers,
    Feed,
    Resident,
    feed,
    label_late,
    no_answers,
)
from fieldjax.adapt.answers.profiles import Profile, digest, memory_in
from fieldjax.adapt.answers.stream import open_stream, remembered, with_work
from fieldjax.core._batches import Fields
from fieldjax.sklearn._fitted_classifier import normalised
from fieldjax.sklearn._validation import check_coverage
from fieldjax.tables._ids import as_array, as_fields


def check_stream_settings(forget: Any, lag: Any) -> tuple[float, int]:
    if not (isinstance(forget, numbers.Real) and 0 <= float(forget) < 1):
        raise ValueError(f"forget must be at least 0 and less than 1, not {forget!r}.")
    if not (isinstance(lag, numbers.Integral) and 0 <= int(lag) <= MOST_LAG):
        raise ValueError(f"lag must be a whole number from 0 to {MOST_LAG}, not {lag!r}.")
    return float(forget), int(lag)


def latest_rows(known: Any, rows_seen: int) -> Fields:
    """As many of a stream's rows as `known` is for, where it comes without them."""
    if not 0 < (count := len(np.atleast_1d(as_array(known)))) <= rows_seen:
        raise ValueError(
            f"known without X is for the latest rows, but it has {count:,}, and this stream has "
            f"been fed {rows_seen:,}."
        )
    return as_fields(0, count)


class FieldStream:
    """What `FieldClassifier.stream` returns. `fieldjax.save` and `load` pause and resume it.

    A method that is given rows takes them in. With a lag, it answers for the rows that have now
    waited that long, the oldest first.

    Attributes:
      rows_seen: how many rows it has been fed.
    """

    _estimator: Any
    _forget: float
    _lag: int
    _state: Feed
    _latest: Answers
    rows_seen: int

    def __init__(
        self, estimator: Any, forget: float, lag: int = 0, profile: Profile | None = None
    ) -> None:
        self._forget, self._lag = check_stream_settings(forget, lag)
        self._estimator = copy.copy(estimator)  # a later fit must not change the stream
        self.rows_seen = 0
        self._latest = no_answers(len(estimator.classes_))
        memory = None if profile is None else estimator._faded(memory_in(profile, estimator.model_))
        self._state = Feed(open_stream(estimator.model_, memory), None, self._latest)

    def predict(self, X: Any = None, known: Any = None) -> np.ndarray:
        """Takes in the rows, and labels them from themselves and all earlier ones.

        Args:
          X: [rows, features]. The field and time columns may be left out.
          known: labels to hold fixed and learn the style from, with None or NaN elsewhere.
            Without X, they are those of the latest rows that were fed, and the answer is for
            the rows of the last call.
        """
        return self._estimator.classes_[self.predict_proba(X, known).argmax(1)]

    def predict_proba(self, X: Any = None, known: Any = None) -> np.ndarray:
        """As `predict`. Without X, it answers again for the rows of the last call."""
        log_p = self._answers(X, known).log_probabilities
        return normalised(log_p.astype(float) + self._estimator.model_.log_class_weights)

    def predict_set(self, X: Any = None, known: Any = None, coverage: float = 0.9) -> np.ndarray:
        """As `predict_proba`, but the classes that each row may have, as bool [rows, classes]."""
        check_coverage(coverage)
        trust = self._estimator._trust("predict_set")
        return trust.sets(coverage, True, self._answers(X, known).log_probabilities)

    def novelty(self, X: Any = None, known: Any = None) -> np.ndarray:
        """As `predict_proba`, but how unlike every class each row is, from 0 to 1."""
        trust, answers = self._estimator._trust("novelty"), self._answers(X, known)
        return trust.novelty(np.exp(answers.log_probabilities.max(1)), answers.strangeness)

    def profile(self) -> Profile:
        """All that the stream has learned about its source."""
        model = self._estimator.model_
        memory = remembered(model.adapter, with_work(model, self._state.state))
        return Profile(jax.device_get(memory), digest(model))

    def flush(self) -> np.ndarray:
        """The labels of the rows that still wait for their lag. Call it after the last rows."""
        self._latest = self._state.waiting
        self._state = dataclasses.replace(self._state, waiting=self._latest[:0])
        return self.predict(None)

    def _answers(self, X: Any, known: Any) -> Answers:
        if X is not None:
            estimator, rows = self._estimator, self._estimator._read_piece(X, known)
            new = estimator._as_new(rows, estimator._known(known, rows.training_fields))
            self._state, self._latest = feed(
                self._models, self._state, new, self._forget, self._lag
            )
            self.rows_seen += len(rows.x)
        elif known is not None:
            late = self._estimator._known(known, latest_rows(known, self.rows_seen))
            self._state, self._latest = label_late(self._models, self._state, self._latest, late)
        return self._latest

    @functools.cached_property
    def _models(self) -> Resident:
        model = self._estimator.model_
        unused: dict[str, Any] = dict.fromkeys(["embedding", "trust", "validation"])
        return Resident(model, jax.device_put(dataclasses.replace(model, **unused)))

    def __getstate__(self) -> dict[str, Any]:
        """With NumPy arrays alone, so that a pickle opens on any device."""
        state = {name: value for name, value in vars(self).items() if name != "_models"}
        return state | {"_state": jax.device_get(self._state)}
