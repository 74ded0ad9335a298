"""One field whose rows arrive over time, in pieces of any length."""

import copy
import functools
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import jax
import numpy as np
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fieldjax.core._batches import take
from fieldjax.regress._outputs import prediction_intervals, predictions
from fieldjax.regress._pipeline import Regression
from fieldjax.sklearn._inputs import ColumnLike, TableLike
from fieldjax.sklearn._labels import check_one_label
from fieldjax.sklearn._validation import check_coverage
from fieldjax.sources._fields import FieldRows, SourceModel
from fieldjax.sources._profiles import Profile, model_digest, stack_profiles
from fieldjax.sources._streams import (
    WINDOW,
    StreamState,
    advance_stream,
    arrival_links,
    empty_piece,
    new_stream,
    pad_piece,
    with_late_labels,
    with_latest,
)
from fieldjax.sources._tables import LONGEST_FIELD, check_finite
from fieldjax.sources._warm_up import doublings, made_up_table
from fieldjax.tables._ids import as_array, as_fields

_MOST_LAG = WINDOW // 2
_Answers = dict[str, np.ndarray]  # by row: some of the pipeline's results, and what is "known"


class Stream:
    """What the two kinds of stream share. Each names its `_extras` and gives its `_no_answers`."""

    rows_seen: int
    _estimator: Any
    _forget: float
    _lag: int
    _state: StreamState
    _latest: _Answers  # of the last call
    _waiting: _Answers  # so far, for the rows behind the lag
    _extras: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, estimator: BaseEstimator, forget: float, lag: int = 0, profile: Profile | None = None
    ) -> None:
        if not (isinstance(forget, numbers.Real) and 0 <= float(forget) < 1):
            raise ValueError(f"forget must be at least 0 and less than 1, not {forget!r}.")
        if not (isinstance(lag, numbers.Integral) and 0 <= int(lag) <= _MOST_LAG):
            raise ValueError(f"lag must be a whole number from 0 to {_MOST_LAG}, not {lag!r}.")
        check_is_fitted(estimator)
        self._estimator = copy.copy(estimator)  # a later fit must not change the stream
        self._forget, self._lag, self.rows_seen = float(forget), int(lag), 0
        stats = None
        if profile is not None:
            stats = take(stack_profiles(estimator.model_, [profile], np.zeros(1, int)), np.array(0))
        self._state = new_stream(estimator.model_, stats)
        self._times: np.ndarray | None = None  # of the latest rows, which show the usual step
        self._latest = self._waiting = self._no_answers()

    def profile(self) -> Profile:
        """Sums up all that the stream has learned about its source, any earlier profile included.

        Returns:
          A `Profile`, to pass in `profiles=` or to the next `stream`.
        """
        state, _ = self._advance(self._state, empty_piece(self._state), closes=True)
        stats = jax.device_get(state.earlier)
        return Profile(stats=stats, model=model_digest(self._estimator.model_))

    def _no_answers(self) -> _Answers:
        raise NotImplementedError

    def _check_known(self, known: np.ndarray) -> None:
        """For a stream whose labels can contradict each other."""

    def _answers(
        self, X: TableLike | None, known: ColumnLike | None, evidence: TableLike | None
    ) -> _Answers:
        if X is not None:
            self._feed(X, known, evidence)
        elif known is not None:
            self._label_late(known)
        return self._latest

    def _warm_up(self, max_rows: int) -> None:
        """Feeds a copy of the state a piece of every padded size."""
        model, window = self._estimator.model_, len(self._state.staleness)
        totals = doublings(2 * window, window + min(max_rows, LONGEST_FIELD))
        for size in 1, *(total - window for total in totals):
            table = made_up_table(model, fields=1, size=size)
            rows = table.rows(model, np.arange(size))._replace(links=arrival_links(None, table)[0])
            self._advance(self._state, pad_piece(self._state, rows))

    def _flush(self) -> None:
        self._latest, self._waiting = self._waiting, self._no_answers()

    def _feed(self, X: TableLike, known: ColumnLike | None, evidence: TableLike | None) -> None:
        """Takes in the rows, and answers for those that `lag` others have followed."""
        estimator = self._estimator
        given = estimator._with_known(estimator._read_piece(X, known), known)
        given = estimator._with_evidence(given, X, evidence)
        self._check_known(given.known)
        table, count = estimator._as_new_table(given), len(given.x)
        links, times = arrival_links(self._times, table)
        state, waiting, due = self._state, self._waiting, []
        for index in np.split(np.arange(count), range(LONGEST_FIELD, count, LONGEST_FIELD)):
            rows = table.rows(estimator.model_, index)._replace(links=links[index])
            state, results = self._advance(state, pad_piece(state, rows))
            window, waits = len(state.staleness), len(waiting["known"])
            check_finite(next(iter(results.values()))[window:][: len(index)], index)
            answers = take(results, slice(window - waits, window + len(index)))
            answers["known"] = np.append(waiting["known"], given.known[index])
            ready = max(waits + len(index) - self._lag, 0)
            due.append(take(answers, slice(ready)))
            waiting = take(answers, slice(ready, None))
        self._state, self._times, self.rows_seen = state, times, self.rows_seen + count
        self._latest, self._waiting = _concatenate(due), waiting

    def _label_late(self, known: ColumnLike) -> None:
        """Gives the latest rows these labels or targets, and revises the answers at hand."""
        if not 0 < (count := len(np.atleast_1d(as_array(known)))) <= self.rows_seen:
            raise ValueError(
                f"known without X is for the latest rows, but it has {count:,}, and this stream "
                f"has been fed {self.rows_seen:,}."
            )
        late = self._estimator._read_known(known, as_fields(0, count))
        self._check_known(late)
        state = with_late_labels(self._state, self._estimator._for_model(late))
        self._state, results = self._advance(state, empty_piece(state))

        answers, window = _concatenate([self._latest, self._waiting]), len(state.staleness)
        revised = min(len(answers["known"]), window)  # older rows have left the window
        for name, values in results.items():
            answers[name][len(answers[name]) - revised :] = values[window - revised : window]
        answers["known"] = with_latest(answers["known"], late)
        given = len(self._latest["known"])
        self._latest, self._waiting = take(answers, slice(given)), take(answers, slice(given, None))

    def _advance(
        self, state: StreamState, rows: FieldRows, closes: bool = False
    ) -> tuple[StreamState, _Answers]:
        state, results = advance_stream(
            self._on_device, state, rows, forget=self._forget, closes=closes, extras=self._extras
        )
        return state, {k: np.asarray(a) for k, a in results._asdict().items() if a is not None}

    @functools.cached_property
    def _on_device(self) -> SourceModel:
        """The parts of the model that the pipeline needs. They stay there between calls."""
        unused = dict.fromkeys(["embedding", "validation", "sources"])
        return jax.device_put(replace(self._estimator.model_, **unused))

    def __getstate__(self) -> dict[str, Any]:
        """With NumPy arrays alone, so that a pickle opens on any device."""
        state = {name: value for name, value in vars(self).items() if name != "_on_device"}
        return state | {"_state": jax.device_get(self._state)}


def _concatenate(answers: Sequence[_Answers]) -> _Answers:
    return {name: np.concatenate([some[name] for some in answers]) for name in answers[0]}


class FieldStream(Stream):
    """One field whose rows are classified as they arrive. `FieldClassifier.stream` opens one.

    Each method that is given rows takes them in, and answers from them and all earlier ones. With a
    lag, it answers for the rows that have now waited that long, the oldest first. Without rows, it
    answers again for the rows of the last call. `fieldjax.save` and `load` pause and resume it.

    Attributes:
      rows_seen: how many rows it has been fed.
    """

    _extras = ("novelty_signs",)

    def predict(
        self,
        X: TableLike | None = None,
        known: ColumnLike | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Takes in rows, and labels them.

        Args:
          X: [rows, features]. The field and the time column may be left out.
          known: [rows] labels to hold fixed and learn from, and None, NaN or -1 elsewhere. Without
            X, they are those of the latest `len(known)` rows that were fed.
          evidence: the stored outputs of the rows, for a model that was fitted to such.

        Returns:
          The labels of the rows that are due.

        Raises:
          ValueError: if time goes back, or `known` labels a row that is not among the latest 256.
        """
        return self._estimator.classes_[self.predict_proba(X, known, evidence=evidence).argmax(1)]

    def predict_proba(
        self,
        X: TableLike | None = None,
        known: ColumnLike | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Takes in rows, and computes class probabilities. The arguments are those of `predict`.

        Returns:
          Probabilities [rows, classes], in the order of the estimator's `classes_`.
        """
        log_p = self._answers(X, known, evidence)["log_probabilities"].astype(float)
        return special.softmax(log_p + self._estimator.model_.log_class_weights, 1)

    def predict_set(
        self,
        X: TableLike | None = None,
        known: ColumnLike | None = None,
        coverage: float = 0.9,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Takes in rows, and lists the classes that each may have.

        Args:
          X: as in `predict`, like `known` and `evidence`.
          coverage: the share of rows whose sets should hold the true class.

        Returns:
          Booleans [rows, classes], as from `FieldClassifier.predict_set`.
        """
        check_coverage(coverage)
        quantiles = self._estimator._quantiles("predict_set")
        log_p = self._answers(X, known, evidence)["log_probabilities"]
        return quantiles.sets(log_p, coverage=coverage, adapted=True)

    def novelty(
        self,
        X: TableLike | None = None,
        known: ColumnLike | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Takes in rows, and scores how unlike every class each is. The arguments are `predict`'s.

        Returns:
          Scores [rows] from 0 to 1, as from `FieldClassifier.novelty`.
        """
        quantiles, answers = (
            self._estimator._quantiles("novelty"),
            self._answers(X, known, evidence),
        )
        return quantiles.novelty(answers["log_probabilities"], answers["novelty_signs"])

    def flush(self) -> np.ndarray:
        """Ends the wait of the rows behind the lag. Call it after the last rows.

        Returns:
          Their labels.
        """
        self._flush()
        return self.predict()

    def _no_answers(self) -> _Answers:
        return {
            "log_probabilities": np.zeros((0, len(self._estimator.classes_)), np.float32),
            "novelty_signs": np.zeros((0, 3), np.float32),
            "known": np.zeros(0, np.int32),
        }

    def _check_known(self, known: np.ndarray) -> None:
        if self._estimator.model_.one_class:
            every = np.append(self._state.rows.known, known)
            check_one_label(every, as_fields("the stream", len(every)), self._estimator.classes_)


class RegressionStream(Stream):
    """One field whose targets are predicted as its rows arrive. `FieldRegressor.stream` opens one.

    It is fed, paused and resumed as a `FieldStream` is.

    Attributes:
      rows_seen: how many rows it has been fed.
    """

    def predict(
        self,
        X: TableLike | None = None,
        known: ColumnLike | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Takes in rows, and predicts their targets.

        Args:
          X: [rows, features]. The field and the time column may be left out.
          known: [rows] targets to learn from, and NaN or None elsewhere. Without X, they are those
            of the latest `len(known)` rows that were fed.
          evidence: the stored outputs of the rows, for a model that was fitted to such.

        Returns:
          The predictions for the rows that are due.

        Raises:
          ValueError: if time goes back, or `known` is for a row that is not among the latest 256.
        """
        return predictions(self._estimator.model_, *self._regression(X, known, evidence))

    def predict_interval(
        self,
        X: TableLike | None = None,
        known: ColumnLike | None = None,
        coverage: float = 0.9,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Takes in rows, and computes an interval for each target.

        Args:
          X: as in `predict`, like `known` and `evidence`.
          coverage: the share of rows whose intervals should hold the target.

        Returns:
          The low and the high ends [rows, 2].
        """
        check_coverage(coverage)
        found, targets = self._regression(X, known, evidence)
        return prediction_intervals(self._estimator.model_, found, targets, coverage=coverage)

    def flush(self) -> np.ndarray:
        """Ends the wait of the rows behind the lag. Call it after the last rows.

        Returns:
          Their predictions.
        """
        self._flush()
        return self.predict()

    def _no_answers(self) -> _Answers:
        numbers = {name: np.zeros(0) for name in ("mean", "variance", "known")}
        return numbers | {"is_signed": np.zeros(0, bool)}

    def _regression(
        self, X: TableLike | None, known: ColumnLike | None, evidence: TableLike | None
    ) -> tuple[Regression, np.ndarray]:
        """The answers, and the known targets of the same rows."""
        answers = dict(self._answers(X, known, evidence))
        targets = answers.pop("known")
        return Regression(**answers), targets
