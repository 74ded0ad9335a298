"""What lies near each row of a field: a kernel, and near copies."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.adapt.plan import NEIGHBOURHOOD
from fieldjax.core._numerics import map_chunks, squared_distances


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


def independence(x: Array, weights: Array, copy_distance: Array) -> Array:
    """1 / k for each of k near copies, such as rows cut from overlapping windows."""

    def copies(squares: Array, weights: Array) -> Array:
        return jnp.exp(-(squares**2)) @ weights

    return 1 / jnp.maximum(in_blocks(copies, x / jnp.sqrt(copy_distance), weights), 1)
