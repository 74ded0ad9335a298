"""SNTs in feature space that need no labels, for styles that change gain or spread.

A view is a field's rows under one such map: as they are, with each feature's mean and variance
matched to the training fields', or with the whole covariance matched. The last two are right
only for a field that has the training mix of classes.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from fieldjax.adapt._neighbours import independence, shares_of
from fieldjax.core._arrays import WithDerivative, xp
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
        return cls(*(xp.zeros(shape, like.dtype) for shape in shapes))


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

    def step(_: int, centre: Array) -> Array:
        pull = xp.rsqrt((x - centre[..., None, :]) ** 2 + _MEDIAN_SOFTNESS**2)
        return xp.vecmat(weights, pull * x) / (xp.vecmat(weights, pull) + 1e-12)

    own = xp.fori_loop(0, _MEDIAN_STEPS, step, xp.vecmat(shares_of(weights), x))
    # Earlier rows have left only their mean, which takes up to half of the say.
    old = earlier.counts.sum()
    total = weights.sum(-1, keepdims=True) + old + 1e-12
    return own + (earlier.sums.sum(0) - old * own) / total / 2


@WithDerivative
def _whitening(covariance: Array) -> tuple[Array, Array]:
    """The inverse square root, and its log determinant."""
    values, vectors = xp.eigh(covariance)
    return vectors * xp.rsqrt(values)[..., None, :] @ vectors.mT, -xp.log(values).sum(-1) / 2


@_whitening.defjvp
@full_precision
def _whitening_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    """By divided differences, which stay finite where two eigenvalues are equal."""
    values, vectors = xp.eigh(primals[0])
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
    features, size = x.shape[-1], size[..., None, None]
    old, old_sum = earlier.counts.sum(), earlier.sums.sum(0)
    weights, identity = weights[..., None, :], xp.eye(features, dtype=x.dtype)
    total = weights.sum(-1, keepdims=True) + old + 1e-12
    mean = (weights @ x + old_sum) / total  # a row vector, like the shifts and gains
    moved = (old_sum - old * mean / 2).mT * mean
    covariance = (
        weights * (x - mean).mT @ (x - mean) + earlier.products - moved - moved.mT
    ) / total

    usual, own = xp.diagonal(reference.covariance), (identity * covariance).sum(-2, keepdims=True)
    floor = (FLOOR * usual.mean() + 1e-12) * identity
    usual = usual + 1e-3 * usual.mean() + 1e-12
    gains = xp.sqrt(usual * (size + _IMAGINED_ROWS) / (size * own + _IMAGINED_ROWS * usual))
    shrunk = (size * covariance + features * reference.covariance) / (size + features)
    white, log_det = _whitening(shrunk + floor)
    matrices = xp.stack([identity + 0 * gains, identity * gains, white @ reference.colour])
    shifts = xp.stack([0 * mean, -mean * gains, -mean @ matrices[2]])
    log_dets = xp.stack([0 * log_det, xp.log(gains).sum((-2, -1)), log_det + reference.log_det])
    return matrices[: reference.views], shifts[: reference.views], log_dets[: reference.views]


@full_precision
def in_views(
    reference: Reference, x: Array, weights: Array, earlier: Earlier
) -> tuple[Views, Array]:
    """The rows in each view, and the `earlier` sums in each: [views, classes, features]."""
    own = independence(x, weights, reference.copy_distance)
    size = xp.vecdot(weights, own) + earlier.counts.sum()
    matrices, shifts, log_dets = view_maps(reference, x, weights, size, earlier)
    mapped = (x @ matrices[v] + shifts[v] for v in range(1, len(shifts)))
    rows = xp.stack([x, *mapped, x - medians(x, weights, earlier)[..., None, :]], -2)
    log_dets = xp.stack([log_det[..., None] + 0 * weights for log_det in log_dets], -1)
    return Views(rows, own, log_dets), earlier.sums @ matrices + earlier.counts[:, None] * shifts
