"""A `lax.while_loop` of a traced length that `jax.grad` can run backward."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._numerics import full_precision

T = TypeVar("T")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def repeat(body: Callable[[Any, Array, T], T], most: int, data: Any, start: T, count: Array) -> T:
    """Applies `state = body(data, k, state)` for k from 0 to `count` - 1.

    `body` must not close over traced values: they go in `data`. Derivatives are those of the same
    loop as a scan, whose length must be static. They are NaN if `count` exceeds `most`.
    """

    def step(carry: tuple[Array, T]) -> tuple[Array, T]:
        k, state = carry
        return k + 1, body(data, k, state)

    return lax.while_loop(lambda carry: carry[0] < count, step, (jnp.int32(0), start))[1]


@repeat.defjvp
@full_precision
def _repeat_jvp(
    body: Callable[[Any, Array, T], T], most: int, primals: tuple, tangents: tuple
) -> tuple[T, T]:
    """Two nested scans skip the steps past `count`, and keep only 2 √`most` states in memory."""
    count, side = primals[2], math.isqrt(most - 1) + 1

    def scan(step: Callable[[Array, T], T], steps: Array, start: T) -> T:
        def unless_done(state: T, k: Array) -> tuple[T, None]:
            return lax.cond(k < count, step, lambda _, same: same, k, state), None

        return lax.scan(jax.checkpoint(unless_done), start, steps)[0]

    def loop(data: Any, start: T) -> T:
        def block(first: Array, state: T) -> T:
            return scan(functools.partial(body, data), first + offsets, state)

        offsets = jnp.arange(side, dtype=jnp.int32)
        return scan(block, side * offsets, start)

    _, tangent = jax.jvp(loop, primals[:2], tangents[:2])
    is_whole = jnp.where(count <= most, 1, jnp.nan)
    tangent = jax.tree.map(lambda t: t if t.dtype == jax.dtypes.float0 else is_whole * t, tangent)
    return repeat(body, most, *primals), tangent
