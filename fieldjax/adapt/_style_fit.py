"""Learns the prior over styles from the training fields, by EM on the means of their classes.

K, over classes, blends a shift, a linear map, a smooth warp, and a move of each class on its own.
"""

import functools
from typing import NamedTuple

import chex
import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.adapt._style import StylePrior, posterior_axes
from fieldjax.core._arrays import xp
from fieldjax.core._numerics import as_float, full_precision
from fieldjax.field._snt import row_weights

LANDMARKS = 96  # EM sees this many classes at most. With more, K is of low rank.
_RANK = 192
_EM_STEPS = 6
_WARP_WIDTH = 1.5  # a squared distance, where the class means have a mean square of 1
# Few fields cannot fill a covariance, so Σ and S move toward spheres, and the blend toward even.
_NOISE_SHRINKAGE, _IMAGINED_ROWS = 0.02, 50
_STYLE_SHRINKAGE = 0.15
_BLEND_SHRINKAGE = 0.05
_LARGEST_UPDATE = 10.0  # of a share of the blend in one step, as a factor
_LEAST_CONCENTRATION = 0.1


class _Cells(NamedTuple):
    """All that EM needs of the rows. A cell is one class in one field."""

    means: Array  # [classes, features]
    counts: Array  # [fields, landmark classes]
    offsets: Array  # [fields, landmark classes, features]: cell means less class means
    scatter: Array  # within cells
    total: Array  # the covariance within classes, over all fields

    @property
    def rows(self) -> Array:
        return self.counts.sum() + 1e-6

    @property
    def fields(self) -> Array:
        return (self.counts.sum(1) > 0).sum(dtype=self.counts.dtype)


class _Estimate(NamedTuple):
    noise: Array  # Σ
    style: Array  # S
    blend: Array


def _stride(classes: int) -> int:
    return -(-classes // LANDMARKS)


def _summarise(x: Array, y: Array, field: Array, weights: Array, sizes: Array) -> _Cells:
    (n_fields, n_classes), features = sizes.shape, x.shape[1]
    listed, field = field < n_fields, xp.minimum(field, n_fields - 1)
    # A large cell says little more about μ than a small one.
    typical = sizes.sum() / (sizes > 0).sum(dtype=x.dtype)
    votes = weights / (1 + xp.where(listed, sizes[field, y], typical))
    means = xp.segment_sum(votes[:, None] * x, y, n_classes)
    means /= xp.segment_sum(votes, y, n_classes)[:, None] + 1e-12

    stride = _stride(n_classes)
    counts, seen = sizes[:, ::stride], (weights * listed * (y % stride == 0))[:, None]
    cell, residuals = field * counts.shape[1] + y // stride, x - means[y]
    offsets = xp.segment_sum(seen * residuals, cell, counts.size) / (counts.reshape(-1, 1) + 1e-12)
    within, offsets = residuals - offsets[cell], offsets.reshape(*counts.shape, features)
    total = (seen * residuals).T @ residuals / (counts.sum() + 1e-6)
    jitter = (1e-4 * xp.trace(total) + 1e-6 * (means**2).sum(1).mean() + 1e-12) / features
    total += jitter * xp.eye(features, dtype=x.dtype)
    return _Cells(means, counts, offsets, (seen * within).T @ within, total)


def _diagonalise(cells: _Cells, estimate: _Estimate) -> tuple[Array, Array, Array]:
    """The basis in which the shrunk Σ is I and S is diagonal, its inverse, and that diagonal."""
    features = len(cells.total)
    unfilled = features / (features + cells.rows + _IMAGINED_ROWS)
    shrink = _NOISE_SHRINKAGE + (1 - _NOISE_SHRINKAGE) * unfilled
    sphere = (shrink * xp.trace(estimate.noise) + 1e-3 * xp.trace(cells.total)) / features
    noise = (1 - shrink) * estimate.noise + sphere * xp.eye(features, dtype=sphere.dtype)
    white = xp.inverse_root(noise)
    spread, vectors = xp.eigh(white.T @ estimate.style @ white)
    spread = (1 - _STYLE_SHRINKAGE) * xp.maximum(spread, 1e-4) + _STYLE_SHRINKAGE * spread.mean()
    return white @ vectors, (white @ vectors).T @ noise, spread


def _positions(means: Array, spread: Array) -> Array:
    """Where the classes lie, in units of their scatter over all fields."""
    centred = (means - means.mean(0)) / xp.sqrt(1 + spread)
    return centred * xp.rsqrt((centred**2).sum(1).mean() + 1e-12)


def _smooth_kernels(at: Array, others: Array) -> Array:
    """Shift, linear map and warp, between two sets of positions."""
    linear = at @ others.T
    squares = (at**2).sum(1)[:, None] + (others**2).sum(1) - 2 * linear
    return xp.stack([xp.ones_like(linear), linear, xp.exp(-squares / _WARP_WIDTH)])


def _kernels(at: Array) -> Array:
    """The four parts of K."""
    return xp.concatenate([_smooth_kernels(at, at), xp.eye(len(at), dtype=at.dtype)[None]])


def _root(matrix: Array) -> Array:
    values, vectors = xp.eigh(matrix)
    return vectors * xp.sqrt(xp.maximum(values, 0))


def _expectations(factors: Array, spread: Array, counts: Array, offsets: Array) -> tuple:
    """The E step: what all fields add to Σ, to S, and to the updates of the blend."""

    def products(a: Array, b: Array) -> Array:  # the sum over fields of aᵀb
        return a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1])

    w, g = posterior_axes(factors, spread, counts)
    weighted = counts[..., None] * w
    latent = g * (weighted.mT @ offsets)
    left = offsets - w @ latent
    pull = counts[..., None] * left
    noise = products(pull, left) + xp.diag(
        (weighted * w).sum(1).ravel() @ g.reshape(-1, len(spread))
    )
    explained = products(weighted.mT * (g @ spread)[..., None], weighted.mT)
    expected = xp.diag(counts.sum(0)) * spread.sum() - explained
    found = products((pull * spread).mT, pull.mT)
    return noise, products(latent, latent), (1 - g / spread).sum((0, 1)), found, expected


def _em_step(cells: _Cells, estimate: _Estimate) -> _Estimate:
    """One step, with MacKay's updates of S and the blend, which need far fewer than plain EM."""
    basis, back, spread = _diagonalise(cells, estimate)
    kernels = _kernels(_positions(cells.means @ basis, spread)[:: _stride(len(cells.means))])
    factors = _root(xp.tensordot(estimate.blend, kernels, 1))
    sums = _expectations(factors, spread, cells.counts, cells.offsets @ basis)
    noise, style, determined, found, expected = sums
    freedom = xp.maximum(cells.fields - 1, 0.5) / cells.fields  # the means took one field's worth
    # S starts from two imagined offsets of modest size, so that one field gives a finite answer.
    scale = xp.rsqrt(freedom * determined + 2)
    style = xp.outer(scale, scale) * (style + 0.5 * xp.eye(len(style), dtype=style.dtype))
    ratio = xp.tensordot(kernels, found) + 1e-6
    ratio /= freedom * xp.tensordot(kernels, expected) + 1e-6
    blend = estimate.blend * xp.clip(ratio, 1 / _LARGEST_UPDATE, _LARGEST_UPDATE)
    noise = (cells.scatter + back.T @ noise @ back) / cells.rows
    return _Estimate(noise, back.T @ style @ back, blend / blend.sum())


def _low_rank(at: Array, blend: Array) -> Array:
    """Nyström factors of K, without the single moves."""
    some = np.unique(np.linspace(0, len(at) - 1, 2 * _RANK).astype(int))
    columns = xp.tensordot(blend, _smooth_kernels(at, at[some]), 1)
    values, vectors = xp.eigh(columns[some])
    scale = xp.rsqrt(xp.maximum(values[-_RANK:], 1e-4 * values[-1]))
    return columns @ vectors[:, -_RANK:] * scale


def dispersion(sizes: Array | np.ndarray, mix: Array | np.ndarray) -> Array | np.ndarray:
    """How far the fields' class counts stray from `mix`: 0 if exact, and 1 for random draws."""
    expected = sizes.sum(1, keepdims=True) * mix
    fields = (sizes.sum(1) > 0).sum(dtype=sizes.dtype)
    return ((sizes - expected) ** 2 / (expected + 1e-9)).sum() / (fields * (len(mix) - 1))


def _concentration(sizes: Array, mix: Array) -> Array:
    """Jeffreys's, or less where the training fields' own mixes vary more than that allows."""
    size = (sizes.sum(1) ** 2).sum() / sizes.sum()
    estimate = (size - 1) / xp.maximum(dispersion(sizes, mix) - 1, 1e-6) - 1
    return xp.clip(xp.where(size > 1.5, estimate, xp.inf), _LEAST_CONCENTRATION, len(mix) / 2)


@functools.partial(jax.jit, static_argnames=("n_classes", "n_fields"))
def fit_style_prior(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    n_classes: int,
    n_fields: int,
    weights: ArrayLike | None = None,
) -> StylePrior:
    """Fits Σ, S and the blend by EM, with shrinkage.

    Args:
      x: [rows, features], centred and of comparable scales.
      y: [rows] class numbers.
      field: [rows] field numbers. Those from `n_fields` on count toward the class means only.
      n_classes, n_fields: the sizes.
      weights: [rows]. Weight 0 is padding.
    """
    x, y, field = as_float(x), xp.asarray(y, int), xp.asarray(field, int)
    chex.assert_rank([x, y, field], [2, 1, 1])
    return style_prior(x, y, field, n_classes, n_fields, row_weights(x, weights))


@full_precision
def style_prior(
    x: Array, y: Array, field: Array, n_classes: int, n_fields: int, weights: Array
) -> StylePrior:
    """`fit_style_prior`, of arrays that have been checked."""
    cell = xp.minimum(field, n_fields) * n_classes + y
    sizes = xp.segment_sum(weights, cell, n_fields * n_classes).reshape(n_fields, n_classes)
    mix = xp.segment_sum(weights, y, n_classes) / weights.sum() + 1e-9
    cells = _summarise(x, y, field, weights, sizes)

    start = _Estimate(cells.total / 2, cells.total / 2, xp.full(4, 0.25, x.dtype))
    estimate = xp.fori_loop(0, _EM_STEPS, lambda _, estimate: _em_step(cells, estimate), start)
    basis, _, spread = _diagonalise(cells, estimate)
    blend = (1 - _BLEND_SHRINKAGE) * estimate.blend + _BLEND_SHRINKAGE / 4
    spread *= 1 + 1 / cells.fields  # a new field differs from means that are uncertain themselves
    at = _positions(cells.means @ basis, spread)
    if n_classes <= LANDMARKS:
        factors = _root(xp.tensordot(blend, _kernels(at), 1))
    else:
        factors = _low_rank(at, blend[:3])
        louder = 1 + blend[3] * spread  # single moves have no low rank, so they count as noise
        basis, spread = basis * xp.rsqrt(louder), spread / louder
    log_det, concentration = xp.linalg.slogdet(basis)[1], _concentration(sizes, mix)
    means = cells.means @ basis
    return StylePrior(basis, log_det, means, spread, factors, blend, mix, concentration)
