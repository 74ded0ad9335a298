"""What lies near each row of a field: its near copies, and its neighbours' labels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._numerics import map_chunks

_BLOCK = 2048  # a longer field is searched in blocks of rows that are near in the first feature


def of_squares(function: Callable[[Array], Array], a: Array, b: Array) -> Array:
    """An elementwise function of the squared distances between all rows of a and b."""
    a = jnp.hstack([a, (a**2).sum(1, keepdims=True), jnp.ones_like(a[:, :1])])
    b = jnp.hstack([-2 * b, jnp.ones_like(b[:, :1]), (b**2).sum(1, keepdims=True)])
    # `lean_jit` vectorises what follows only if it starts from a flat array.
    squares = lax.optimization_barrier((a @ b.T).ravel())
    return function(jnp.maximum(squares, 0)).reshape(len(a), len(b))


def _in_blocks(function: Callable[..., Array], x: Array, weights: Array, *others: Array) -> Array:
    def centred(block: tuple[Array, ...]) -> Array:
        x, weights, *others = block
        return function(x - weights @ x / (weights.sum() + 1e-12), weights, *others)

    if len(x) <= _BLOCK:
        return centred((x, weights, *others))
    order = jnp.argsort(jnp.where(weights > 0, x[:, 0], jnp.inf))
    found = map_chunks(centred, jax.tree.map(lambda a: a[order], (x, weights, *others)), _BLOCK)
    return jnp.zeros_like(found).at[order].set(found)


def independence(x: Array, weights: Array, copy_distance: Array) -> Array:
    """1 / k for each of k near copies, such as rows cut from overlapping windows."""

    def copies(x: Array, weights: Array) -> Array:
        return (
            of_squares(lambda squares: jnp.exp(-((squares / copy_distance) ** 2)), x, x) @ weights
        )

    return 1 / jnp.maximum(_in_blocks(copies, x, weights), 1)


def neighbours_mean(x: Array, weights: Array, values: Array, copy_distance: Array) -> Array:
    """Shepard's mean of the other rows' `values`, in which the nearest few have all the say."""

    def mean(x: Array, weights: Array, values: Array) -> Array:
        near = of_squares(lambda squares: (copy_distance / (squares + copy_distance)) ** 4, x, x)
        near = jnp.where(jnp.eye(len(x), dtype=bool), 0, near)
        sums = near @ (weights[:, None] * jnp.hstack([values, jnp.ones_like(values[:, :1])]))
        return sums[:, :-1] / (sums[:, -1:] + 1e-15)

    return _in_blocks(mean, x, weights, values)
