"""One field whose rows arrive over time, in constant memory and at a constant cost for each.

The latest rows keep their labels open, and older ones go into a `Memory`. A large piece is answered
as a batch would be. For a few rows that costs too much, so the work is spread over the calls: each
new row renews the evidence of one old row, and takes one fresh run of inference a step on. When
that ends, it replaces the one that answers. So early mistakes do not stay.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.adapt import inference
from fieldjax.adapt.blend.inputs import signs_by_row
from fieldjax.adapt.columns.views import Shown, show
from fieldjax.adapt.drift import revisited
from fieldjax.adapt.field import Field
from fieldjax.adapt.inference import SURE, State
from fieldjax.adapt.memory import Comparison, Memory
from fieldjax.adapt.model import (
    Adapter,
    Answer,
    FieldModel,
    Rows,
    as_log_probabilities,
    conclude,
    evidence_of,
    inner_priors,
    observe,
    weigh,
)
from fieldjax.adapt.neighbours import shares_of
from fieldjax.adapt.runs import found_by
from fieldjax.core._numerics import argmax, as_float, full_precision
from fieldjax.core._pytree import Leaf, pytree

WINDOW = 256
_LARGE_PIECE = 8  # rows


@pytree
class StreamState:
    """A field so far. Arrays by row cover the window, with the oldest first."""

    rows: Leaf  # embedded
    seen: Leaf  # the share of each row's cells that are not missing
    weights: Leaf
    known: Leaf
    links: Leaf  # 1 where a row follows the one before in time
    given: Leaf | None  # the evidence, where the user brings it
    members: Leaf  # [window, classes]: the rows' soft labels, times their independence
    memory: Memory  # of the rows before the window
    profile: Memory | None  # of an earlier visit. It counts as far as the window bears it out.
    work: tuple[Leaf, ...]  # the leaves of a `_Work`. Without them, the next call starts it anew.


class _Work(NamedTuple):
    """What one call hands to the next, to save it time."""

    evidence: Array  # [window, views, classes] logits
    median: Array
    states: State  # stacked: the runs that answer, and then the fresh ones
    comparison: Comparison
    turn: Array  # counts the old rows that were renewed. It is -1 before the first call.


class Arrivals(NamedTuple):
    """The first `size` of these rows are new."""

    rows: Array  # embedded
    seen: Array
    known: Array
    links: Array
    given: Array | None
    size: ArrayLike


def open_stream(model: FieldModel, profile: Memory | None = None) -> StreamState:
    """A new field without rows, for a model from `fit_field_model` or an estimator's `model_`."""
    means = jnp.asarray(model.adapter.geometry.means, float)
    classes, features = means.shape
    window = max(WINDOW, 2 ** classes.bit_length())
    rows, weights, members = (
        jnp.zeros((window, *s), means.dtype) for s in ([features], [], [classes])
    )
    unknown, given = jnp.full(window, -1, jnp.int32), None if model.evidence else members
    nothing = Memory.none(classes, means)
    memories = nothing, None if profile is None else nothing + profile
    state = StreamState(rows, weights, weights, unknown, weights, given, members, *memories, ())
    return with_work(model, state)


def with_work(model: FieldModel, state: StreamState) -> StreamState:
    if state.work:
        return state
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(_blank_work, model.adapter, state))
    return replace(state, work=tuple(jax.tree.leaves(blank._replace(turn=blank.turn - 1))))


def _blank_work(adapter: Adapter, state: StreamState) -> _Work:
    evidence = jnp.repeat(state.members[:, None], len(adapter.views), 1)
    rows = Rows(state.rows, state.weights, state.weights, evidence, state.known, state.links)
    field = observe(
        adapter, rows, show(state.rows, state.weights, state.weights, None), state.memory
    )
    start = _each_run(adapter, field, inference.init)
    states = jax.tree.map(lambda a: jnp.concatenate([a, a]), start)
    return _Work(evidence, state.rows[0], states, Comparison.none(state.weights), jnp.int32(0))


def _each_run(adapter: Adapter, field: Field, function: Any, *states: State) -> Any:
    def one(each: tuple) -> Any:
        return function(adapter.runs.problem(each[0], field, inner_priors(adapter)), *each[1:])

    return lax.map(one, (jnp.arange(len(adapter.runs)), *states))


def _work_of(adapter: Adapter, state: StreamState) -> _Work:
    structure = jax.tree.structure(jax.eval_shape(_blank_work, adapter, state))
    return jax.tree.unflatten(structure, state.work)


@jax.jit
@full_precision
def remembered(adapter: Adapter, state: StreamState) -> Memory:
    """All that is known of the source."""
    return _with_profile(adapter, _with_window(adapter, state, 1.0), state)


def _with_profile(adapter: Adapter, memory: Memory, state: StreamState) -> Memory:
    if state.profile is None:
        return memory
    weights, _ = adapter.views.informative(state.rows, state.weights, state.seen)
    return memory + revisited(adapter.geometry, state.rows, weights, state.profile)


def _with_window(adapter: Adapter, state: StreamState, leaving: Any) -> Memory:
    """The memory, with the rows of the window that are `leaving` it."""
    work, votes = _work_of(adapter, state), state.weights * leaving * state.members.sum(1)
    misfit = jnp.where(work.turn < 0, 1, work.states.misfit[: len(adapter.runs)])
    evidence = as_log_probabilities(work.evidence)[0]
    signs = signs_by_row(
        adapter.geometry, state.rows, evidence, state.known, misfit, work.comparison
    )
    median = jnp.broadcast_to(work.median, state.rows.shape)
    return state.memory + Memory.of(state.rows, votes, shares_of(state.members), median, signs)


@full_precision
def advance(
    model: FieldModel, state: StreamState, new: Arrivals, forget: Array
) -> tuple[StreamState, Answer]:
    """Takes in the new rows, and answers for the whole window."""
    adapter, count, work = model.adapter, jnp.asarray(new.size), _work_of(model.adapter, state)
    decay, places = (1 - forget) ** count, jnp.arange(len(state.rows))
    older = _with_window(adapter, state, places < count).times(decay)
    profile = None if state.profile is None else state.profile.times(decay)

    def push(kept: Array, arriving: Any = 0, axis: int = 0) -> Array:
        shape = (*kept.shape[:axis], len(new.rows), *kept.shape[axis + 1 :])
        both = jnp.concatenate([kept, jnp.broadcast_to(arriving, shape).astype(kept.dtype)], axis)
        return lax.dynamic_slice_in_dim(both, count, len(places), axis)

    def moved_up(old: State) -> State:
        opinions = tuple(o._replace(log_prior=push(o.log_prior, axis=1)) for o in old.opinions)
        by_row = {"misfit": push(old.misfit, 1, 1), "new_odds": push(old.new_odds, -SURE, 1)}
        return old._replace(labels=push(old.labels, axis=1), opinions=opinions, **by_row)

    x, known = push(state.rows, new.rows), push(state.known, new.known)
    ages = jnp.maximum(count - 1 - places[: len(new.rows)], 0)
    weights = push(decay * state.weights, (1 - forget) ** ages)
    links = push(state.links, new.links) * jnp.append(False, weights[:-1] > 0)
    given = None if state.given is None or new.given is None else push(state.given, new.given)
    seen = push(state.seen, new.seen)
    state = StreamState(x, seen, weights, known, links, given, state.members, older, profile, ())
    memory = _with_profile(adapter, older, state)
    informative, votes = adapter.views.informative(x, weights, seen)
    shown = show(x, informative, votes, memory)

    anew = (count >= _LARGE_PIECE) | (work.turn < 0)
    evidence = _renewed(model, shown, given, push(work.evidence), count, work.turn, anew)
    rows = Rows(x, informative, votes, evidence, known, links)
    field = observe(adapter, rows, shown, memory)
    states = _inferred(adapter, field, moved_up(work.states), count, work.turn, anew)
    settled = jax.tree.map(lambda a: a[: len(adapter.runs)], states)
    found = _each_run(adapter, field, found_by, settled)
    answer, _ = weigh(adapter, field, shown, memory, found, is_informed=profile is not None)
    log_p = conclude(adapter, rows._replace(links=answer.links), answer.log_probabilities, memory)

    members = jnp.exp(log_p) * (answer.belongs * shown.votes / jnp.maximum(weights, 1e-30))[:, None]
    work = _Work(
        evidence, shown.moments.median, states, answer.comparison, (work.turn + count) % 2**20
    )
    state = replace(state, members=members, work=tuple(jax.tree.leaves(work)))
    return state, answer._replace(log_probabilities=log_p)


def _renewed(
    model: FieldModel,
    shown: Shown,
    given: Array | None,
    old: Array,
    count: Array,
    turn: Array,
    anew: Array,
) -> Array:
    """The evidence of all rows, or of each new one and of as many old ones in turn."""

    def of(rows: Any) -> Array:
        viewed = model.adapter.views.rows(shown, shown.x[rows])
        return evidence_of(model, viewed, None if given is None else given[rows]).astype(old.dtype)

    def add_pair(k: Array, evidence: Array) -> Array:
        # As the window moves on, a fixed place in it would meet every row once.
        place = (2 * (turn + k)) % jnp.maximum((shown.weights > 0).sum(), 1)
        rows = len(old) - 1 - jnp.stack([k, place])
        return evidence.at[rows].set(of(rows))

    return lax.cond(anew, lambda: of(slice(None)), lambda: lax.fori_loop(0, count, add_pair, old))


def _inferred(
    adapter: Adapter, field: Field, states: State, count: Array, turn: Array, anew: Array
) -> State:
    """Steps one fresh run for each new row, or all to their end, and then each that answers.

    A fresh run that lacks only its last step is copied over the one that answers, and starts again.
    """
    runs, steps = len(adapter.runs), adapter.runs.config.steps_for(field.rows)
    turns = jnp.where(anew, runs * jnp.maximum(steps - 1, 1), count)

    def take_turn(k: Array, states: State) -> State:
        run, is_fresh = (turn + k) % runs, k < turns
        problem = adapter.runs.problem(run, field, inner_priors(adapter))
        place = run + runs * is_fresh
        state = jax.tree.map(lambda a: a[place], states)
        begins = is_fresh & ((anew & (k < runs)) | (state.steps >= steps - 1))
        state = jax.tree.map(functools.partial(jnp.where, begins), inference.init(problem), state)
        state = inference.step(problem, state)
        copy = jnp.where(state.steps >= steps - 1, run, place)
        return jax.tree.map(lambda a, b: a.at[place].set(b).at[copy].set(b), states, state)

    return lax.fori_loop(0, turns + runs, take_turn, states)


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
    table = rows if isinstance(rows, Array) else np.asarray(rows)
    x, seen = as_float(model.embedding(table)), jnp.asarray(model.embedding.seen(table))
    chex.assert_axis_dimension_lteq(x, 0, len(state.rows))
    if evidence is not None and state.given is None:
        raise ValueError("A stream takes `evidence` only if its model was fitted to your evidence.")
    known = jnp.full(len(x), -1) if known is None else jnp.asarray(known)
    new = Arrivals(
        x, seen, known, jnp.ones(len(x)), None if evidence is None else as_float(evidence), len(x)
    )
    state, answer = compiled_advance(model, with_work(model, state), new, jnp.asarray(forget))
    return state, argmax(answer.log_probabilities[-len(x) :] + model.log_class_weights)


compiled_advance = jax.jit(advance)
