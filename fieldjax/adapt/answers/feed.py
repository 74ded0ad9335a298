"""A stream on the host, which takes pieces of any length and lets answers wait for later rows."""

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
