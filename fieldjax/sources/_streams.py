"""A field whose rows arrive over time, in constant memory and at a constant cost for each row.

A stream keeps a window of its latest rows, and the sufficient statistics of the older ones. Each
call runs the model's pipeline on the window and the new rows together. The oldest rows then leave
the window, and are added to the statistics.
"""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._batches import take
from fieldjax.core._compiler import QuickJit
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import power_of_two
from fieldjax.sources._fields import (
    FieldRows,
    SourceModel,
    SufficientStats,
    are_known,
    view_rows,
    with_only,
)
from fieldjax.sources._order import consecutive_links, links_of
from fieldjax.sources._tables import NewTable

WINDOW = 256  # rows
_FEW_ROWS = 8  # new rows, up to which the window's base scores are kept from call to call


@pytree
class StreamState:
    """A field so far."""

    rows: FieldRows  # the window, with the oldest row first. Its padding comes before that.
    staleness: Leaf  # [window]: how many rows have arrived since each was scored
    earlier: SufficientStats | None  # of the rows before the window
    profile: SufficientStats | None  # of an earlier visit


def new_stream(model: SourceModel, profile: SufficientStats | None = None) -> StreamState:
    """The state of a stream that has had no rows."""
    size, features = max(WINDOW, 2 ** model.n_outputs.bit_length()), model.embedding.features

    def zeros(*shape: int) -> Array:
        return jnp.zeros((size, *shape))

    evidence = None if model.evidence else zeros(model.n_outputs)
    scores = jax.eval_shape(model.base_scores, zeros(len(model.views) + 1, features), evidence)
    rows = FieldRows(
        x=zeros(features),
        seen=zeros(),
        weights=zeros(),
        known=jnp.full(size, model.unknown),
        links=zeros(),
        evidence=evidence,
        scores=zeros(*scores.shape[1:]),
    )
    return StreamState(rows=rows, staleness=zeros(), earlier=model.empty_stats(), profile=profile)


@functools.partial(QuickJit, static_argnames="extras")
@full_precision
def advance_stream(
    model: SourceModel,
    state: StreamState,
    new: FieldRows,
    *,
    forget: ArrayLike = 0.0,
    closes: ArrayLike = False,
    extras: tuple[str, ...] = (),
) -> tuple[StreamState, Any]:
    """Takes rows into a stream.

    Args:
      model: a `FieldModel` or a `RegressionModel`.
      state: the stream so far.
      new: the rows, with weight 1, and then any padding.
      forget: each new row multiplies the weight of all before it by 1 - `forget`.
      closes: whether `earlier` in the next state is to hold all that is known of the source.
      extras: the optional results to return.

    Returns:
      The next state, and the pipeline's results for the old window and then for `new`.
    """
    window, count = len(state.staleness), (new.weights > 0).sum()
    decay = (1 - forget) ** jnp.maximum(count - 1 - jnp.arange(-1, len(new.x)), 0)
    rows = jax.tree.map(
        lambda old, arriving: jnp.concatenate([old, arriving.astype(old.dtype)]),
        state.rows._replace(scores=None).masked(decay[0]),
        new.masked(decay[1:]),
    )
    rows = rows._replace(links=rows.links * consecutive_links(rows.weights))
    own, profile = jax.tree.map(lambda sums: decay[0] * sums, (state.earlier, state.profile))
    trusted = None if profile is None else model.discount(profile, rows)
    earlier = _added(own, trusted)

    rows, viewed = view_rows(model.views, rows, earlier)
    scores, staleness = _rescore(model, state, rows, viewed, count)
    rows, result = model.answer(rows._replace(scores=scores), earlier)

    leaving = closes | (jnp.arange(len(rows.x)) < count)
    own = _added(own, model.summarise(rows.masked(leaving), result))
    own = _added(own, None if trusted is None else trusted.times(closes))
    rows, staleness = jax.tree.map(
        lambda a: lax.dynamic_slice_in_dim(a, count, window),
        (rows._replace(distinct_weights=None, effective_weights=None), staleness),
    )
    state = StreamState(rows=rows, staleness=staleness, earlier=own, profile=profile)
    return state, with_only(extras, result)


def _added(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else a + b


def _rescore(
    model: SourceModel, state: StreamState, rows: FieldRows, viewed: Array, count: Array
) -> tuple[Array, Array]:
    """The base scores of the window and the new rows, and their staleness.

    A row's scores depend on its field's moments, which a few new rows hardly move. So after a few,
    only those and the stalest others are scored. That is most of the cost of a call.
    """
    arriving = len(rows.x) - len(state.staleness)
    if arriving > _FEW_ROWS or state.rows.scores is None:
        scores = model.base_scores(viewed, rows.evidence)
        return scores.astype(rows.x.dtype), jnp.zeros_like(rows.weights)
    staleness = jnp.pad(state.staleness + count, (0, arriving), constant_values=jnp.inf)
    staleness = jnp.where(rows.weights > 0, staleness, 0)
    _, stalest = lax.top_k(staleness, 2 * _FEW_ROWS)
    fresh = model.base_scores(viewed[stalest], take(rows.evidence, stalest))
    scores = jnp.pad(state.rows.scores, [(0, arriving)] + [(0, 0)] * (fresh.ndim - 1))
    return scores.at[stalest].set(fresh.astype(scores.dtype)), staleness.at[stalest].set(0)


def pad_piece(state: StreamState, rows: FieldRows) -> FieldRows:
    """NumPy `rows`, at least one, padded to one of the few sizes that `advance_stream` is given."""
    window, count = len(state.staleness), len(rows.x)
    size = _FEW_ROWS if count <= _FEW_ROWS else power_of_two(window + count) - window
    places = np.arange(size)
    return take(rows, places % count).masked(places < count)


def empty_piece(state: StreamState) -> FieldRows:
    """Only padding, for a call that takes in no rows."""
    rows = take(jax.device_get(state.rows._replace(scores=None)), slice(_FEW_ROWS))
    return rows.masked(np.zeros(_FEW_ROWS, bool))


def arrival_links(latest: np.ndarray | None, new: NewTable) -> tuple[np.ndarray, np.ndarray | None]:
    """Which new rows follow the one before, and the times to keep as `latest` for the next call."""
    if new.time is None:
        return np.ones(len(new.x), np.float32), None
    times = np.append([] if latest is None else latest, new.time)
    if (back := np.flatnonzero(np.diff(times) < 0)).size:
        row = back[0] + 1 - len(times) + len(new.time)
        raise ValueError(f"Row {row} is earlier than the one before. Feed a stream in time order.")
    return links_of(times, np.zeros(len(times), int))[-len(new.x) :], times[-WINDOW:]


def with_late_labels(state: StreamState, late: np.ndarray) -> StreamState:
    """`state`, with the labels or targets that `late` gives for its latest rows."""
    known, is_given = np.asarray(state.rows.known), are_known(late)
    if is_given[: -len(known)].any():
        raise ValueError(
            f"known labels a row that came {len(late) - is_given.argmax():,} rows ago, and a "
            f"stream keeps only its latest {len(known):,}. Feed that row again, with its label."
        )
    return replace(state, rows=state.rows._replace(known=with_latest(known, late)))


def with_latest(known: np.ndarray, late: np.ndarray) -> np.ndarray:
    """A copy of `known`, with what `late` gives for its last rows."""
    count, known = min(len(known), len(late)), known.copy()
    late = late[len(late) - count :]
    np.copyto(known[len(known) - count :], late, where=are_known(late))
    return known
