"""Small numerical tools that the whole core shares."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

P = ParamSpec("P")
R = TypeVar("R")

GROUP = 16  # scores that `top_k` passes over together


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Pins the matrix products in `function`: GPUs default to TF32, and TPUs to bfloat16."""

    @functools.wraps(function)
    def pinned(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return pinned


def as_float(x: ArrayLike) -> Array:
    """`x` as float32, or as float64 where it has that type and the user has enabled it."""
    array = jnp.asarray(x)
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def row_weights(x: Array, weights: ArrayLike | None) -> Array:
    """A weight for each row of `x`: the given ones, or 1."""
    weights = jnp.ones(x.shape[:-1], x.dtype) if weights is None else jnp.asarray(weights, x.dtype)
    chex.assert_shape(weights, x.shape[:-1])
    return weights


def safe_sqrt(x: Array) -> Array:
    """The root of `x`, or 0 with a slope of 0 where `x` is not positive."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def shares_of(weights: Array) -> Array:
    """`weights` over their sum along the last axis. All zeros stay zeros."""
    return weights / (weights.sum(-1, keepdims=True) + 1e-12)


def weighted_sum(weights: Array, by_row: R) -> R:
    """Sums each array of a pytree over its first axis."""
    return jax.tree.map(lambda a: jnp.tensordot(weights, a, 1), by_row)


def weighted_mean(weights: Array, by_row: R) -> R:
    return weighted_sum(shares_of(weights), by_row)


def pooled_mean(means: R, size: Array, *, other_sums: R, other_size: Array) -> R:
    """The means over `size` rows that have these `means`, and over other rows given as sums."""
    total = size + other_size + 1e-12
    return jax.tree.map(lambda a, b: a + (b - other_size * a) / total, means, other_sums)


def map_chunks(function: Callable[[Any], R], rows: Any, size: int) -> R:
    """Applies `function` to at most `size` rows at a time, so that its temporaries stay small.

    `rows` and the result are pytrees of arrays with one leading axis. The last chunk is filled
    with zeros, because `lax.map` would trace `function` a second time for a remainder.
    """
    n, size = len(jax.tree.leaves(rows)[0]), max(size, 1)
    if n <= size:
        return function(rows)
    count = -(-n // size)
    size = -(-n // count)

    def split(a: Array) -> Array:
        filled = jnp.pad(a, [(0, count * size - n)] + [(0, 0)] * (a.ndim - 1))
        return filled.reshape(count, size, *a.shape[1:])

    chunks = lax.map(function, jax.tree.map(split, rows))
    return jax.tree.map(lambda a: a.reshape(count * size, *a.shape[2:])[:n], chunks)


def scan_chunks(
    function: Callable[..., tuple[Any, R]], rows: Any, weights: Array, size: int
) -> tuple[Any, R]:
    """Runs `function(*rows, weights)` on chunks of rows, without copying the whole of them.

    It returns a pair: pytrees of results for each row, which are joined, and of sums, which are
    added up. The last chunk overlaps the one before, and has weight 0 in the rows that it repeats.
    """
    n = len(weights)
    if n <= size:
        return function(*rows, weights)
    count = -(-n // size)
    size = -(-n // count)

    def chunk(k: Any, first: Any) -> tuple[Any, R]:
        *some, w = (lax.dynamic_slice_in_dim(a, first, size) for a in (*rows, weights))
        return function(*some, w * (first + jnp.arange(size) >= k * size))

    def add(k: Array, state: tuple[Any, R]) -> tuple[Any, R]:
        first = jnp.minimum(k * size, n - size)
        by_row, sums = chunk(k, first)
        place = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(place, state[0], by_row), jax.tree.map(jnp.add, state[1], sums)

    by_row, sums = jax.eval_shape(chunk, 0, 0)
    by_row = jax.tree.map(lambda a: jnp.zeros((n, *a.shape[1:]), a.dtype), by_row)
    return lax.fori_loop(0, count, add, (by_row, jax.tree.map(jnp.zeros_like, sums)))


def sum_chunks(function: Callable[..., R], rows: Any, weights: Array, size: int) -> R:
    """`scan_chunks` for a function that only has sums."""
    return scan_chunks(lambda *chunk: ((), function(*chunk)), rows, weights, size)[1]


@full_precision
def squared_distances(a: Any, b: Any) -> Any:
    """Between all rows of a and b, by one product. Centre them first, or the terms cancel."""
    return abs((a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T)  # rounding can go below 0


@full_precision
def row_sums(a: Array) -> Array:
    """`a.sum(-1)` as a product, since XLA on CPU is slow at short sums that are then broadcast."""
    return a @ jnp.ones_like(a, shape=a.shape[-1])


def transposed(a: Array) -> Array:
    """`a.T` as a copy. Folded into a small product, it makes that five times as slow on a CPU."""
    return lax.optimization_barrier(a.T)


def argmax(scores: Array) -> Array:
    """`jnp.argmax` over the last axis, as two plain reductions, which are vectorised on a CPU."""
    if scores.shape[-1] < 64:  # too short for XLA's vectors to pay
        return scores.argmax(-1).astype(jnp.int32)
    last = scores.shape[-1] - 1
    is_best = scores >= scores.max(-1, keepdims=True)
    return last - (is_best * jnp.arange(last, -1, -1, jnp.float32)).max(-1).astype(jnp.int32)


def top_k(scores: Array, k: int) -> tuple[Array, Array]:
    """`lax.top_k` of each row, which is first cut to the k groups whose maxima are largest.

    Those groups hold the answer, and XLA on CPU vectorises a maximum but not a selection. Only
    long rows gain, whose length is a multiple of `GROUP`.
    """
    rows, length = scores.shape
    if length % GROUP or length < 4 * GROUP * k:
        best, places = lax.top_k(scores, k)
        return best, places
    maxima, groups = lax.top_k(scores.reshape(rows, GROUP, -1).max(1), k)
    members = (groups[..., None] + jnp.arange(0, length, length // GROUP)).reshape(rows, -1)
    scores = jnp.take_along_axis(scores, members, 1, mode="promise_in_bounds")
    # Selection keeps a heap, which is fastest when the best come first and few others can enter.
    best, places = lax.top_k(jnp.where(scores < maxima.min(1, keepdims=True), -jnp.inf, scores), k)
    return best, jnp.take_along_axis(members, places, 1).astype(jnp.int32)
