"""A stream on the host, which takes pieces of any length and lets answers wait for later rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.answers.stream import WINDOW, Arrivals, StreamState, compiled_advance, with_work
from fieldjax.adapt.labels.markov import links_of
from fieldjax.adapt.model import FieldModel
from fieldjax.core._pytree import pytree

MOST_LAG = WINDOW // 2


@pytree
class Answers:
    log_probabilities: np.ndarray  # before class weights
    strangeness: np.ndarray

    def __getitem__(self, rows: slice) -> "Answers":
        return Answers(self.log_probabilities[rows], self.strangeness[rows])

    def __len__(self) -> int:
        return len(self.strangeness)


@pytree
class Feed:
    state: StreamState
    times: np.ndarray | None  # of the latest rows, which show the usual step
    waiting: Answers  # so far, for the rows that wait for their lag


class Resident(NamedTuple):
    """A model, and a copy that stays on the device between calls."""

    model: FieldModel
    on_device: FieldModel


def no_answers(classes: int) -> Answers:
    return Answers(np.zeros((0, classes), np.float32), np.zeros((0, 3), np.float32))


def arrival_links(times: np.ndarray | None, new: NewRows) -> tuple[np.ndarray, np.ndarray | None]:
    """Which new rows follow the one before, and the latest `times`."""
    if new.time is None:
        return np.ones(len(new.x), np.float32), None
    times = np.append([] if times is None else times, new.time)
    if (back := np.flatnonzero(np.diff(times) < 0)).size:
        row = back[0] + 1 - len(times) + len(new.time)
        raise ValueError(f"Row {row} is earlier than the one before. Feed a stream in time order.")
    return links_of(times, np.zeros(len(times), int))[-len(new.x) :], times[-WINDOW:]


def with_late(window: np.ndarray, late: np.ndarray, is_given: np.ndarray) -> np.ndarray:
    """What is known of the rows in a `window`, with the `late` labels or targets of its latest."""
    if is_given[: -len(window)].any():
        raise ValueError(
            f"known labels a row that came {len(late) - is_given.argmax():,} rows ago, and a "
            f"stream keeps only its latest {len(window):,}. Feed that row again, with its label."
        )
    late, is_given, window = late[-len(window) :], is_given[-len(window) :], np.array(window)
    window[len(window) - len(late) :][is_given] = late[is_given]
    return window


def label_late(
    models: Resident, fed: Feed, latest: Answers, known: np.ndarray
) -> tuple[Feed, Answers]:
    """Holds the latest rows to `known`, and revises the `latest` answers and those that wait."""
    state = replace(fed.state, known=with_late(fed.state.known, known, known >= 0), work=())
    nothing = Arrivals(state.rows, state.seen, state.known, state.links, state.given, size=0)
    state, found = compiled_advance(models.on_device, with_work(models.model, state), nothing, 0.0)

    def revised(name: str) -> np.ndarray:
        both = np.concatenate([getattr(latest, name), getattr(fed.waiting, name)])
        count = min(len(both), len(state.rows))  # older rows have left the window
        return np.concatenate(
            [both[: len(both) - count], getattr(found, name)[len(state.rows) - count :]]
        )

    answers = Answers(revised("log_probabilities"), revised("strangeness"))
    return Feed(state, fed.times, answers[len(latest) :]), answers[: len(latest)]


def feed(
    models: Resident, fed: Feed, new: NewRows, forget: float, lag: int
) -> tuple[Feed, Answers]:
    """Takes in the rows, and answers for those that `lag` others have followed."""
    links, times = arrival_links(fed.times, new)
    embedding = models.model.embedding
    by_row = embedding(new.x), embedding.seen(new.x), new.known, links, new.evidence
    state, waiting, due = with_work(models.model, fed.state), fed.waiting, []
    window = len(state.rows)
    for start in range(0, len(links), window - lag):
        count = min(window - lag, len(links) - start)
        index = start + np.arange(window) % count
        arrivals = Arrivals(*(a if a is None else a[index] for a in by_row), count)  # type: ignore[call-arg, arg-type]
        state, found = compiled_advance(models.on_device, state, arrivals, forget)
        answers = Answers(np.asarray(found.log_probabilities), np.asarray(found.strangeness))
        answers = answers[-count - len(waiting) :]
        if not np.isfinite(answers.log_probabilities).all():
            raise ValueError("These rows are too far from the training rows to score in float32.")
        ready = max(len(answers) - lag, 0)
        due.append(answers[:ready])
        waiting = answers[ready:]
    joined = (np.concatenate([getattr(a, name) for a in due]) for name in vars(waiting))
    return Feed(state, times, waiting), Answers(*joined)
