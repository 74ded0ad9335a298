"""What lies near each row of a field: a kernel, repeats and near copies."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.adapt.plan import NEIGHBOURHOOD
from fieldjax.core._numerics import map_chunks, squared_distances

_REPEAT_DISTANCE = 0.01  # squared, as a share of that between near copies
_CHANCE_REPEATS = 0.2  # of a row's near copies: twice as many as a smooth density makes repeats


@jax.custom_jvp
def _matern(squares: Array) -> Array:
    distance = jnp.sqrt(squares)
    return (1 + distance) * jnp.exp(-distance)


# The square root has no derivative at 0, but the kernel has.
_matern.defjvps(lambda change, _, squares: -change * jnp.exp(-jnp.sqrt(squares)) / 2)


def matern(a: Array, b: Array) -> Array:
    """Matérn 3/2. Its heavy tail still tells classes apart on rows that a style has moved."""
    return _matern(squared_distances(a, b))


def shares_of(weights: Array) -> Array:
    return weights / (weights.sum(-1, keepdims=True) + 1e-12)


def in_blocks(function: Callable[..., Array], z: Array, weights: Array, *others: Array) -> Array:
    """`function(squared distances, weights, *others)`, for rows that are near in one feature."""

    def of_block(block: tuple[Array, ...]) -> Array:
        z, weights, *others = block
        z -= shares_of(weights) @ z
        return function(squared_distances(z, z), weights, *others)

    if len(z) <= NEIGHBOURHOOD:
        return of_block((z, weights, *others))
    order = jnp.argsort(jnp.where(weights > 0, z[:, 0], jnp.inf))
    in_order = jax.tree.map(lambda a: a[order], (z, weights, *others))
    found = map_chunks(of_block, in_order, NEIGHBOURHOOD)
    return jnp.zeros_like(found).at[order].set(found)


def independence(x: Array, weights: Array, copy_distance: Array) -> tuple[Array, Array]:
    """Two factors on each row's weight: 1 / k for each of k repeats, and of k near copies.

    Repeats, as from a stuck sensor, are one row. Near copies, as from overlapping windows, each
    count toward a field's moments and class mix, but they show its style only once.
    """

    def factors(squares: Array, weights: Array) -> Array:
        real, near = (weights > 0).astype(squares.dtype), jnp.exp(-(squares**2))
        same = jnp.exp(-((squares / _REPEAT_DISTANCE) ** 2))
        repeats = (same @ real - _CHANCE_REPEATS * (near @ real)) / (1 - _CHANCE_REPEATS)
        unique = 1 / jnp.maximum(repeats, 1)
        return jnp.stack([unique, 1 / jnp.maximum(near @ (weights * unique), 1)], 1)

    unique, independent = in_blocks(factors, x / jnp.sqrt(copy_distance), weights).T
    return unique, independent
