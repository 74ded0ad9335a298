"""What lies near each row of a field: its near copies, and its neighbours' labels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.core._arrays import xp
from fieldjax.core._numerics import map_chunks

BLOCK = 2048  # a longer field is searched in blocks of rows that are near in the first feature


def of_squares(function: Callable[[Array], Array], a: Array, b: Array) -> Array:
    """An elementwise function of the squared distances between all rows of a and b."""
    ones = xp.ones_like(a[..., :1]), xp.ones_like(b[..., :1])
    a = xp.concat([a, (a**2).sum(-1, keepdims=True), ones[0]], axis=-1)
    b = xp.concat([-2 * b, ones[1], (b**2).sum(-1, keepdims=True)], axis=-1)
    squares = a @ b.mT  # rounding can take one below 0
    # `lean_jit` vectorises what follows only if it starts from a flat array.
    return function(abs(xp.barrier(squares.ravel()))).reshape(squares.shape)


def shares_of(weights: Array) -> Array:
    return weights / (weights.sum(-1, keepdims=True) + 1e-12)


def _in_blocks(function: Callable[..., Array], x: Array, weights: Array, *others: Array) -> Array:
    def centred(block: tuple[Array, ...]) -> Array:
        x, weights, *others = block
        return function(x - shares_of(weights)[..., None, :] @ x, weights, *others)

    if x.shape[-2] <= BLOCK:
        return centred((x, weights, *others))
    order = jnp.argsort(jnp.where(weights > 0, x[:, 0], jnp.inf))
    found = map_chunks(centred, jax.tree.map(lambda a: a[order], (x, weights, *others)), BLOCK)
    return jnp.zeros_like(found).at[order].set(found)


def independence(x: Array, weights: Array, copy_distance: Array) -> Array:
    """1 / k for each of k near copies, such as rows cut from overlapping windows."""

    def copies(x: Array, weights: Array) -> Array:
        z = x * xp.rsqrt(xp.asarray(copy_distance))[..., None, None]
        return xp.matvec(of_squares(lambda squares: xp.exp(-(squares**2)), z, z), weights)

    return 1 / xp.maximum(_in_blocks(copies, x, weights), 1)


def neighbours_mean(x: Array, weights: Array, values: Array, copy_distance: Array) -> Array:
    """Shepard's mean of the other rows' `values`, in which the nearest few have all the say."""

    def mean(x: Array, weights: Array, values: Array) -> Array:
        z = x * xp.rsqrt(xp.asarray(copy_distance))[..., None, None]
        near = of_squares(lambda squares: 1 / ((squares + 1) ** 2) ** 2, z, z)
        near = xp.where(xp.eye(z.shape[-2], dtype=bool), 0, near)
        counted = xp.concat([values, xp.ones_like(values[..., :1])], axis=-1)
        sums = near @ (weights[..., None] * counted)
        return sums[..., :-1] / (sums[..., -1:] + 1e-15)

    return _in_blocks(mean, x, weights, values)
