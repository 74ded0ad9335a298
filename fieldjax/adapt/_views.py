"""SNTs in feature space that need no labels, for styles that change gain or spread.

A view is a field's rows under one such map: as they are, with each feature's mean and variance
matched to the training fields', or with the whole covariance matched. The last two are right
only for a field that has the training mix of classes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt._neighbours import independence
from fieldjax.adapt._style import eigh
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree, static

FLOOR = 0.05  # of a covariance's eigenvalues, as a share of the reference's mean variance
_IMAGINED_ROWS = 2  # with the reference's variances, in every field
_MEDIAN_STEPS, _MEDIAN_SOFTNESS = 8, 0.02  # the latter in standard scores


@pytree
class Earlier:
    """Sums over a field's earlier rows, each weighted by its soft label."""

    counts: Array  # [classes]
    sums: Array  # [classes, features]
    products: Array  # Σ outer(x, x)

    @classmethod
    def none(cls, classes: int, like: Array) -> "Earlier":
        shapes = (classes,), (classes, like.shape[-1]), (like.shape[-1],) * 2
        return cls(*(jnp.zeros(shape, like.dtype) for shape in shapes))


@pytree
class Reference:
    """What the views match a field to."""

    covariance: Leaf  # within a training field
    colour: Leaf  # its square root, with the same floor as a field's own
    log_det: Leaf  # of `colour`
    copy_distance: Leaf  # the squared distance under which two rows count as copies
    views: int = static()


class Views(NamedTuple):
    """A field's rows in each view."""

    rows: Leaf  # [rows, views + 1, features]: the last are less the field's medians, for `context`
    independence: Leaf  # [rows]
    log_dets: Leaf  # [rows, views]: the maps' Jacobians


def context(rows: Leaf) -> Leaf:
    """What a classifier sees beside its own view: the raw rows, and those less the medians."""
    return rows[:, [0, -1]].reshape(len(rows), -1)


def medians(x: Array, weights: Array, earlier: Earlier) -> Array:
    """By Weiszfeld's steps. Where one class fills most of every field, they ignore the others."""
    old, total = earlier.counts.sum(), weights.sum() + earlier.counts.sum() + 1e-12

    def step(_: int, centre: Array) -> Array:
        pull = weights[:, None] * lax.rsqrt((x - centre) ** 2 + _MEDIAN_SOFTNESS**2)
        return (pull * x).sum(0) / (pull.sum(0) + 1e-12)

    own = lax.fori_loop(0, _MEDIAN_STEPS, step, weights @ x / (weights.sum() + 1e-12))
    # Earlier rows have left only their mean, which takes up to half of the say.
    return own + (earlier.sums.sum(0) - old * own) / total / 2


@jax.custom_jvp
def _whitening(covariance: Array) -> tuple[Array, Array]:
    """The inverse square root, and its log determinant."""
    values, vectors = eigh(covariance)
    return vectors * values**-0.5 @ vectors.T, -jnp.log(values).sum() / 2


@_whitening.defjvp
@full_precision
def _whitening_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    """By divided differences, which stay finite where two eigenvalues are equal."""
    values, vectors = eigh(primals[0])
    root, change = jnp.sqrt(values), vectors.T @ tangents[0] @ vectors
    slopes = -1 / (jnp.outer(root, root) * (root[:, None] + root))
    of_log_det = -(jnp.diagonal(change) / values).sum() / 2
    return _whitening(*primals), (vectors @ (slopes * change) @ vectors.T, of_log_det)


def view_maps(
    reference: Reference, x: Array, weights: Array, size: Array, earlier: Earlier
) -> tuple[Array, Array, Array]:
    """Matrices, shifts and log determinants of the views, stacked.

    A field's moments are shrunk toward the reference as far as its effective `size` asks.
    """
    features = x.shape[1]
    identity, zero = jnp.eye(features, dtype=x.dtype), jnp.zeros((), x.dtype)
    old, old_sum = earlier.counts.sum(), earlier.sums.sum(0)
    total = weights.sum() + old + 1e-12
    mean = (weights @ x + old_sum) / total
    moved = jnp.outer(old_sum - old * mean / 2, mean)
    covariance = (weights * (x - mean).T @ (x - mean) + earlier.products - moved - moved.T) / total

    usual = jnp.diagonal(reference.covariance)
    floor = (FLOOR * usual.mean() + 1e-12) * identity
    usual += 1e-3 * usual.mean() + 1e-12
    variances = (size * jnp.diagonal(covariance) + _IMAGINED_ROWS * usual) / (size + _IMAGINED_ROWS)
    gains = jnp.sqrt(usual / variances)
    shrunk = (size * covariance + features * reference.covariance) / (size + features)
    white, log_det = _whitening(shrunk + floor)
    matrices = jnp.stack([identity, jnp.diag(gains), white @ reference.colour])
    shifts = jnp.stack([0 * mean, -mean * gains, -mean @ matrices[2]])
    log_dets = jnp.stack([zero, jnp.log(gains).sum(), log_det + reference.log_det])
    return matrices[: reference.views], shifts[: reference.views], log_dets[: reference.views]


@full_precision
def in_views(
    reference: Reference, x: Array, weights: Array, earlier: Earlier
) -> tuple[Views, Array]:
    """The rows in each view, and the `earlier` sums in each: [views, classes, features]."""
    own = independence(x, weights, reference.copy_distance)
    size = weights @ own + earlier.counts.sum()
    matrices, shifts, log_dets = view_maps(reference, x, weights, size, earlier)
    mapped = (x @ matrices[v] + shifts[v] for v in range(1, len(shifts)))
    rows = jnp.stack([x, *mapped, x - medians(x, weights, earlier)], 1)
    sums = earlier.sums @ matrices + earlier.counts[:, None] * shifts[:, None]
    return Views(rows, own, jnp.broadcast_to(log_dets, (len(x), len(log_dets)))), sums
