"""One field whose rows arrive over time, in constant memory."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fieldjax.core._numerics import argmax, full_precision
from fieldjax.core._pytree import pytree
from fieldjax.style._classify import StyleModel, classify_field
from fieldjax.style._views import Earlier

_WINDOW = 256


@pytree
class StreamState:
    """A field so far: its latest rows, whose labels stay open, and sums over the rest."""

    rows: Array  # [window, features], the oldest first
    weights: Array
    known: Array
    members: Array  # [window, classes]: the rows' soft labels, times their independence
    earlier: Earlier


def open_stream(model: StyleModel) -> StreamState:
    """A new field without rows, for the `model_` of a fitted `FieldClassifier`."""
    window = max(_WINDOW, 2 ** len(model.log_class_weights).bit_length())
    earlier = model.experts.no_earlier_rows()
    (classes, features), dtype = earlier.sums.shape, earlier.sums.dtype
    rows, weights, members = (jnp.zeros((window, *s), dtype) for s in ([features], [], [classes]))
    return StreamState(rows, weights, jnp.full(window, -1, jnp.int32), members, earlier)


@full_precision
def advance(
    model: StyleModel, state: StreamState, rows: Array, known: Array, count: Array, forget: Array
) -> tuple[StreamState, Array]:
    """Takes the first `count` embedded `rows`, and gives their log probabilities."""
    size, window = len(rows), len(state.rows)
    decay, places = (1 - forget) ** count, jnp.arange(size)
    leaving = state.members[:size] * (state.weights[:size] * (places < count))[:, None]
    old = state.rows[:size]
    folded = Earlier(leaving.sum(0), leaving.T @ old, leaving.sum(1) * old.T @ old)
    earlier = jax.tree.map(lambda a, b: decay * (a + b), state.earlier, folded)

    def push(kept: Array, new: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(jnp.concatenate([kept, new]), count, window)

    ages = jnp.maximum(count - 1 - places, 0)
    x, known = push(state.rows, rows), push(state.known, known)
    weights = push(decay * state.weights, ((1 - forget) ** ages).astype(rows.dtype))
    verdict = classify_field(model, x, weights, known, earlier)
    state = StreamState(x, weights, known, verdict.members, earlier)
    return state, verdict.weighted(model)[jnp.minimum(window - count + places, window - 1)]


@jax.jit
def stream_step(
    model: StyleModel,
    state: StreamState,
    rows: ArrayLike,
    known: ArrayLike | None = None,
    forget: ArrayLike = 0.0,
) -> tuple[StreamState, Array]:
    """Takes rows into a stream, and gives their class numbers. It works in `lax.scan`.

    Args:
      model: the `model_` of a fitted `FieldClassifier`.
      state: from `open_stream` or the last step.
      rows: [rows, features], in the training table's units. 256 rows at most.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      forget: each new row multiplies the weight of all before it by 1 - `forget`.
    """
    x = model.embedding(jnp.asarray(rows))
    chex.assert_axis_dimension_lteq(x, 0, len(state.rows))
    known = jnp.full(len(x), -1, jnp.int32) if known is None else jnp.asarray(known, jnp.int32)
    state, found = advance(model, state, x, known, jnp.asarray(len(x)), jnp.asarray(forget))
    return state, argmax(found)
