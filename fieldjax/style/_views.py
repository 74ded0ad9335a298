"""SNTs in feature space that need no labels, for styles that change gain or spread.

A view is a field's rows under one such map: as they are, with each feature's mean and variance
matched to the training fields', or with the whole covariance matched. The last two are right
only for a field that has the training mix of classes.
"""

import jax.numpy as jnp
from jax import Array

from fieldjax.core._numerics import map_chunks, of_distances
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.style._prior import eigh


@pytree
class Earlier:
    """Sums over a field's earlier rows, each weighted by its soft label."""

    counts: Array  # [classes]
    sums: Array  # [classes, features]
    products: Array  # Σ outer(x, x)


@pytree
class Reference:
    """What the views match a field to."""

    covariance: Leaf  # within a training field
    colour: Array  # its square root, with the same floor as a field's own
    log_det: Array  # of `colour`
    size: Leaf  # independent rows in a smallish training field
    copy_distance: Leaf  # the squared distance under which two rows count as copies


def power(covariance: Array, like: Array, exponent: float) -> tuple[Array, Array]:
    """A power of `covariance` over a floor set by `like`, and its log determinant."""
    values, vectors = eigh(covariance)
    values = (jnp.maximum(values, 0) + 0.05 * jnp.diagonal(like).mean() + 1e-12) ** exponent
    return vectors * values @ vectors.T, jnp.log(values).sum()


def view_maps(
    reference: Reference, x: Array, weights: Array, size: Array, earlier: Earlier, views: int
) -> tuple[Array, Array, Array]:
    """Matrices, shifts and log determinants of the first `views` views, stacked.

    A field's moments are shrunk toward the reference as far as its effective `size` asks.
    """
    features = x.shape[1]
    identity, zero = jnp.eye(features, dtype=x.dtype), jnp.zeros((), x.dtype)
    if views == 1:
        return identity[None], jnp.zeros_like(x[:1]), zero[None]
    old, old_sum = earlier.counts.sum(), earlier.sums.sum(0)
    total = weights.sum() + old + 1e-12
    mean = (weights @ x + old_sum) / total
    moved = jnp.outer(old_sum - old * mean / 2, mean)
    covariance = (weights * (x - mean).T @ (x - mean) + earlier.products - moved - moved.T) / total

    usual = jnp.diagonal(reference.covariance)
    usual += 1e-3 * usual.mean() + 1e-12
    gains = jnp.sqrt((size + 2) * usual / (size * jnp.diagonal(covariance) + 2 * usual))
    shrunk = (size * covariance + features * reference.covariance) / (size + features)
    white, log_det = power(shrunk, reference.covariance, -0.5)
    matrices = jnp.stack([identity, jnp.diag(gains), white @ reference.colour])
    shifts = jnp.stack([0 * mean, -mean * gains, -mean @ matrices[2]])
    return matrices, shifts, jnp.stack([zero, jnp.log(gains).sum(), log_det + reference.log_det])


def independence(x: Array, weights: Array, copy_distance: Array) -> Array:
    """1 / k for each of k near copies, such as rows cut from overlapping windows.

    In a field of over 2,048 rows, copies are sought among those nearest in the first feature.
    """
    size = min(len(x), 2048)
    order = jnp.arange(len(x))
    if len(x) > size:
        order = jnp.argsort(jnp.where(weights > 0, x[:, 0], jnp.inf))

    def copies(block: tuple[Array, Array]) -> Array:
        rows, weights = block
        rows = rows - weights @ rows / (weights.sum() + 1e-12)
        return of_distances(lambda d: jnp.exp(-((d**2 / copy_distance) ** 2)), rows, rows) @ weights

    found = map_chunks(copies, (x[order], weights[order]), size)
    return jnp.zeros_like(weights).at[order].set(1 / jnp.maximum(found, 1))
