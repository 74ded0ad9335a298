"""One field whose rows arrive over time, in constant memory."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.adapt._markov import links_of
from fieldjax.adapt._model import FieldModel, classify_embedded
from fieldjax.adapt._prediction import NewRows
from fieldjax.adapt._views import Earlier
from fieldjax.core._compile import lean_jit
from fieldjax.core._numerics import argmax, as_float, full_precision
from fieldjax.core._pytree import pytree

_WINDOW = 256
MOST_LAG = _WINDOW // 2


@pytree
class StreamState:
    """A field so far: its latest rows, whose labels stay open, and sums over the rest."""

    rows: Array  # [window, features], the oldest first
    weights: Array
    known: Array
    members: Array  # [window, classes]: the rows' soft labels, times their independence
    earlier: Earlier
    links: Array  # [window]: 1 where a row follows the one before in time
    evidence: Array | None  # [window, classes], where the user brings it


class Arrivals(NamedTuple):
    """The first `size` of these rows are new."""

    rows: Array  # embedded
    known: Array
    links: Array
    evidence: Array | None
    size: ArrayLike


def open_stream(model: FieldModel) -> StreamState:
    """A new field without rows, for a model from `fit_field_model` or an estimator's `model_`."""
    means = jnp.asarray(model.adapter.priors.means[0])
    (classes, features), dtype = means.shape, means.dtype
    window = max(_WINDOW, 2 ** classes.bit_length())
    rows, weights, members = (jnp.zeros((window, *s), dtype) for s in ([features], [], [classes]))
    unknown, evidence = jnp.full(window, -1, jnp.int32), None if model.evidence else members
    return StreamState(
        rows, weights, unknown, members, Earlier.none(classes, means), weights, evidence
    )


@full_precision
def advance(
    model: FieldModel, state: StreamState, new: Arrivals, forget: Array
) -> tuple[StreamState, Array]:
    """Takes in the new rows, and gives the log probabilities of the whole window."""
    size, count = len(new.rows), jnp.asarray(new.size)
    decay, places = (1 - forget) ** count, jnp.arange(size)
    leaving = state.members[:size] * (state.weights[:size] * (places < count))[:, None]
    old = state.rows[:size]
    folded = Earlier(leaving.sum(0), leaving.T @ old, leaving.sum(1) * old.T @ old)
    earlier = jax.tree.map(lambda a, b: decay * (a + b), state.earlier, folded)

    def push(kept: Array, new: ArrayLike) -> Array:
        both = jnp.concatenate([kept, jnp.asarray(new, kept.dtype)])
        return jax.lax.dynamic_slice_in_dim(both, count, len(kept))

    x, known = push(state.rows, new.rows), push(state.known, new.known)
    weights = push(decay * state.weights, (1 - forget) ** jnp.maximum(count - 1 - places, 0))
    links = push(state.links, new.links) * jnp.append(False, weights[:-1] > 0)
    given = None
    if state.evidence is not None and new.evidence is not None:
        given = push(state.evidence, new.evidence)
    found, independence, _ = classify_embedded(model, x, weights, known, given, links, earlier)
    members = jnp.exp(found) * independence[:, None]
    state = StreamState(x, weights, known, members, earlier, links, given)
    return state, jax.nn.log_softmax(found + model.log_class_weights)


@jax.jit
def stream_step(
    model: FieldModel,
    state: StreamState,
    rows: ArrayLike,
    known: ArrayLike | None = None,
    forget: ArrayLike = 0.0,
    evidence: ArrayLike | None = None,
) -> tuple[StreamState, Array]:
    """Takes rows into a stream, and gives their class numbers. It works in `lax.scan`.

    Args:
      model: from `fit_field_model`, or the `model_` of a fitted `FieldClassifier`.
      state: from `open_stream` or the last step.
      rows: [rows, features], in the training table's units. 256 rows at most.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      forget: each new row multiplies the weight of all before it by 1 - `forget`.
      evidence: [rows, classes] log probabilities, for a model that was fitted to yours.
    """
    x = model.embedding(jnp.asarray(rows))
    chex.assert_axis_dimension_lteq(x, 0, len(state.rows))
    if evidence is not None and state.evidence is None:
        raise ValueError("A stream takes `evidence` only if its model was fitted to your evidence.")
    known = jnp.full(len(x), -1) if known is None else jnp.asarray(known)
    given = None if evidence is None else as_float(evidence)
    new = Arrivals(x, known, jnp.ones(len(x)), given, len(x))
    state, found = advance(model, state, new, jnp.asarray(forget))
    return state, argmax(found[len(found) - len(x) :])


_advance = lean_jit(advance)


@pytree
class Feed:
    """A stream on the host, which takes pieces of any length."""

    state: StreamState
    times: np.ndarray | None  # of the latest rows, which show the usual step
    waiting: np.ndarray | None  # the probabilities so far of the rows that wait for their lag

    def flushed(self) -> "Feed":
        return dataclasses.replace(self, waiting=None)


def feed(
    model: FieldModel, fed: Feed, new: NewRows, forget: float, lag: int
) -> tuple[Feed, np.ndarray]:
    """Takes in the rows, and gives the probabilities of those that `lag` others have followed."""
    links, times = np.ones(len(new.x), np.float32), None
    if new.time is not None:
        times = np.append([] if fed.times is None else fed.times, new.time)
        if (back := np.flatnonzero(np.diff(times) < 0)).size:
            row = back[0] + 1 - len(times) + len(new.time)
            raise ValueError(
                f"Row {row} is earlier than the one before. Feed a stream in time order."
            )
        links, times = links_of(times, np.zeros(len(times), int))[-len(links) :], times[-_WINDOW:]
    by_row = model.embedding(new.x), new.known, links, new.evidence
    state, window, answers = fed.state, len(fed.state.rows), []
    waiting = np.zeros((0, len(model.log_class_weights))) if fed.waiting is None else fed.waiting
    for start in range(0, len(links), window - lag):
        count = min(window - lag, len(links) - start)
        index = start + np.arange(window) % count
        arrivals = Arrivals(*(a if a is None else a[index] for a in by_row), count)  # type: ignore[call-arg, arg-type]
        state, found = _advance(model, state, arrivals, forget)
        p = np.exp(np.asarray(found, float)[-count - len(waiting) :])
        if not np.isfinite(p).all():
            raise ValueError("These rows are too far from the training rows to score in float32.")
        due, waiting = np.split(p / p.sum(1, keepdims=True), [max(len(p) - lag, 0)])
        answers.append(due)
    return Feed(jax.device_get(state), times, waiting if lag else None), np.concatenate(answers)
