"""Learns the prior over styles from the training fields, by EM on the means of their classes.

K, over classes, blends a shift, a linear map, a smooth warp, and a move of each class on its own.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum
from jax.typing import ArrayLike

from fieldjax.adapt.field import Sample
from fieldjax.adapt.plan import STYLE_CELLS, STYLE_CLASSES, STYLE_RANK
from fieldjax.adapt.style.gaussian import StylePrior, resolvent
from fieldjax.core._devices import over_all_rows
from fieldjax.core._linalg import eigh, inverse_root
from fieldjax.core._numerics import as_float, full_precision, squared_distances, sum_chunks
from fieldjax.core._pytree import Leaf
from fieldjax.core._sizes import chunk_rows, padded_size
from fieldjax.field._snt import row_weights

_LARGEST_UPDATE = 10.0  # of a share of the blend in one step, as a factor


@dataclasses.dataclass(frozen=True)
class GaussianStyleLearner:
    """Few fields cannot fill a covariance, so Σ and S shrink toward spheres."""

    steps: int = 6  # MacKay's updates have settled by then
    warp_width: float = 1.5  # a squared distance, where the class means have a mean square of 1
    noise_shrinkage: float = 0.02  # and more where the rows are few beside the features
    style_shrinkage: float = 0.15  # a new field may move in a direction that none has yet
    blend_shrinkage: float = 0.05  # and in a way that none has
    least_classes: int = 8  # that inform a small field's style. Fewer would save little, and err.

    def __call__(self, sample: Sample) -> StylePrior:
        most = STYLE_CELLS // min(sample.classes, STYLE_CLASSES)
        fields = min(padded_size(max(sample.fields, 16)), most)
        sizes = {"n_classes": sample.classes, "n_fields": fields, "config": self}
        if own := sample.own:
            weights = own.weights * own.independence
            every = {"x": own.x, "y": own.y, "field": own.field, "weights": weights}
            return over_all_rows(fit_style_prior, every, **sizes)
        rows, weights = sample.padded(2 * sample.table_rows)
        given = sample.x[rows], sample.y[rows], sample.field[rows]
        weights = weights * sample.independence[rows]
        return jax.device_get(fit_style_prior(*given, weights=weights, **sizes))


class _Cells(NamedTuple):
    """All that EM needs of the rows. A cell is one class in one field."""

    means: Array  # [classes, features]
    counts: Array  # [fields, landmark classes]
    offsets: Array  # [fields, landmark classes, features]: cell means less class means
    scatter: Array  # within cells
    total: Array  # the covariance within classes, over all fields
    rows: Array
    fields: Array


class _Estimate(NamedTuple):
    noise: Array  # Σ
    style: Array  # S
    blend: Array


class _Basis(NamedTuple):
    """An estimate, shrunk and made diagonal."""

    basis: Array
    back: Array  # its inverse
    log_det: Array
    spread: Array
    positions: Array  # of the classes, in units of their scatter over all fields
    factors: Array  # of K, for the landmark classes
    blend: Array


def _stride(classes: int) -> int:
    return -(-classes // STYLE_CLASSES)


def _summarise(
    x: Array, y: Array, field: Array, weights: Array, sizes: Array, total: Callable[[Any], Any]
) -> _Cells:
    (n_fields, n_classes), features = sizes.shape, x.shape[1]
    listed, field = field < n_fields, jnp.minimum(field, n_fields - 1)
    # A large cell says little more about μ than a small one.
    typical = sizes.sum() / (sizes > 0).sum(dtype=x.dtype)
    votes = weights / (1 + jnp.where(listed, sizes[field, y], typical))
    size = 4 * chunk_rows(features)
    sums = sum_chunks(
        lambda x, y, w: segment_sum(w[:, None] * x, y, n_classes), (x, y), votes, size
    )
    sums, shares = total((sums, segment_sum(votes, y, n_classes)))
    means, stride = sums / (shares[:, None] + 1e-12), _stride(n_classes)
    counts, seen = sizes[:, ::stride], weights * listed * (y % stride == 0)

    def moments(x: Array, y: Array, field: Array, seen: Array) -> tuple[Array, Array]:
        cell, residuals = field * counts.shape[1] + y // stride, x - means[y]
        weighted = seen[:, None] * residuals
        return segment_sum(weighted, cell, counts.size), weighted.T @ residuals

    offsets, scatter = total(sum_chunks(moments, (x, y, field), seen, size))
    offsets, rows = offsets / (counts.reshape(-1, 1) + 1e-12), counts.sum() + 1e-6
    within = scatter - (counts.reshape(-1, 1) * offsets).T @ offsets
    jitter = (1e-4 * jnp.trace(scatter) / rows + 1e-6 * (means**2).sum(1).mean() + 1e-12) / features
    pooled = scatter / rows + jitter * jnp.eye(features, dtype=x.dtype)
    fields = (counts.sum(1) > 0).sum(dtype=x.dtype)
    return _Cells(means, counts, offsets.reshape(*counts.shape, -1), within, pooled, rows, fields)


def _smooth_kernels(at: Array, others: Array, config: GaussianStyleLearner) -> Array:
    """Shift, linear map and warp, between two sets of positions."""
    linear, warp = at @ others.T, jnp.exp(-squared_distances(at, others) / config.warp_width)
    return jnp.stack([jnp.ones_like(linear), linear, warp])


def _kernels(positions: Array, config: GaussianStyleLearner) -> Array:
    """The four parts of K, for the landmark classes."""
    at = positions[:: _stride(len(positions))]
    return jnp.vstack([_smooth_kernels(at, at, config), jnp.eye(len(at), dtype=at.dtype)[None]])


def _diagonalise(cells: _Cells, estimate: _Estimate, config: GaussianStyleLearner) -> _Basis:
    features = len(cells.total)
    unfilled = features / (features + cells.rows + 50)
    shrink = config.noise_shrinkage + (1 - config.noise_shrinkage) * unfilled
    sphere = (shrink * jnp.trace(estimate.noise) + 1e-3 * jnp.trace(cells.total)) / features
    noise = (1 - shrink) * estimate.noise + sphere * jnp.eye(features, dtype=sphere.dtype)
    white = inverse_root(noise)
    spread, vectors = eigh(white.T @ estimate.style @ white)
    spread = jnp.maximum(spread, 1e-4)
    spread += config.style_shrinkage * (spread.mean() - spread)
    basis, log_det = white @ vectors, jnp.log(jnp.diagonal(white)).sum()

    at = (cells.means - cells.means.mean(0)) @ basis / jnp.sqrt(1 + spread)
    at *= lax.rsqrt((at**2).sum(1).mean() + 1e-12)
    values, vectors = eigh(jnp.tensordot(estimate.blend, _kernels(at, config), 1))
    factors = vectors * jnp.sqrt(jnp.maximum(values, 1e-12))
    return _Basis(basis, basis.T @ noise, log_det, spread, at, factors, estimate.blend)


def _expectations(factors: Array, spread: Array, counts: Array, offsets: Array) -> tuple:
    """The E step: what all fields add to Σ, to S, and to the updates of the blend."""
    u, g = resolvent(factors.T @ (counts[..., None] * factors), spread)
    w = factors @ u
    weighted = counts[..., None] * w
    latent = g * (weighted.mT @ offsets)
    left = offsets - w @ latent
    pull = counts[..., None] * left
    uncertain = jnp.einsum("fk,fkd->d", (weighted * w).sum(1), g)
    noise = jnp.einsum("fcd,fce->de", pull, left) + jnp.diag(uncertain)
    style, determined = jnp.einsum("fkd,fke->de", latent, latent), (1 - g / spread).sum((0, 1))
    found = jnp.einsum("fcd,fbd->cb", pull * spread, pull)
    explained = jnp.einsum("fck,fbk->cb", weighted * (g @ spread)[:, None], weighted)
    return noise, style, determined, found, jnp.diag(counts.sum(0)) * spread.sum() - explained


def _update(cells: _Cells, now: _Basis, config: GaussianStyleLearner) -> _Estimate:
    """One step, with MacKay's updates of S and the blend, which need far fewer than plain EM."""
    sums = _expectations(now.factors, now.spread, cells.counts, cells.offsets @ now.basis)
    noise, style, determined, found, expected = sums
    freedom = jnp.maximum(cells.fields - 1, 0.5) / cells.fields  # the means took one field's worth
    # S starts from two imagined offsets of modest size, so that one field gives a finite answer.
    scale = lax.rsqrt(freedom * determined + 2)
    style = jnp.outer(scale, scale) * (style + 0.5 * jnp.eye(len(style), dtype=style.dtype))
    kernels = _kernels(now.positions, config)
    ratio = jnp.tensordot(kernels, found) + 1e-6
    ratio /= freedom * jnp.tensordot(kernels, expected) + 1e-6
    blend = now.blend * jnp.clip(ratio, 1 / _LARGEST_UPDATE, _LARGEST_UPDATE)
    noise = (cells.scatter + now.back.T @ noise @ now.back) / cells.rows
    return _Estimate(noise, now.back.T @ style @ now.back, blend / blend.sum())


def _low_rank(at: Array, blend: Array, config: GaussianStyleLearner) -> Array:
    """Nyström factors of K, without the single moves."""
    some = np.unique(np.linspace(0, len(at) - 1, 2 * STYLE_RANK).astype(int))
    columns = jnp.tensordot(blend, _smooth_kernels(at, at[some], config), 1)
    values, vectors = eigh(columns[some])
    scale = lax.rsqrt(jnp.maximum(values[-STYLE_RANK:], 1e-4 * values[-1]))
    return columns @ vectors[:, -STYLE_RANK:] * scale


def dispersion(sizes: Leaf, mix: Leaf) -> Leaf:
    """How far the fields' class counts stray from `mix`: 0 if exact, and 1 for random draws."""
    expected = sizes.sum(1, keepdims=True) * mix
    fields = (sizes.sum(1) > 0).sum(dtype=sizes.dtype)
    return ((sizes - expected) ** 2 / (expected + 1e-9)).sum() / (fields * (len(mix) - 1))


def _concentration(sizes: Array, mix: Array) -> Array:
    """Jeffreys's, or less where the training fields' own mixes vary more than that allows."""
    size = (sizes.sum(1) ** 2).sum() / sizes.sum()
    estimate = (size - 1) / jnp.maximum(dispersion(sizes, mix) - 1, 1e-6) - 1
    return jnp.clip(jnp.where(size > 1.5, estimate, jnp.inf), 0.1, len(mix) / 2)


@functools.partial(jax.jit, static_argnames=("n_classes", "n_fields", "config", "axis_name"))
@full_precision
def fit_style_prior(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    n_classes: int,
    n_fields: int,
    weights: ArrayLike | None = None,
    config: GaussianStyleLearner = GaussianStyleLearner(),
    axis_name: str | None = None,
) -> StylePrior:
    """Fits Σ, S and the blend by EM, with shrinkage.

    Args:
      x: [rows, features], centred and of comparable scales.
      y: [rows] class numbers.
      field: [rows] field numbers. Those from `n_fields` on count toward the class means only.
      n_classes, n_fields: the sizes.
      weights: [rows]. Weight 0 is padding.
      config: the shrinkage, and the number of steps.
      axis_name: of a `shard_map` over the rows. Only sums over classes and fields cross it.
    """
    x, y, field = as_float(x), jnp.asarray(y, int), jnp.asarray(field, int)
    chex.assert_rank([x, y, field], [2, 1, 1])
    weights, cell = row_weights(x, weights), jnp.minimum(field, n_fields) * n_classes + y
    total = functools.partial(lax.psum, axis_name=axis_name or ())
    sizes = total(segment_sum(weights, cell, (n_fields + 1) * n_classes)).reshape(-1, n_classes)
    sizes, mix = sizes[:-1], sizes.sum(0) / sizes.sum() + 1e-9
    cells = _summarise(x, y, field, weights, sizes, total)

    def step(state: tuple[_Estimate, _Basis], shrinkage: Array) -> tuple:
        blend = state[0].blend + shrinkage * (1 / 4 - state[0].blend)
        now = _diagonalise(cells, state[0]._replace(blend=blend), config)
        return (_update(cells, now, config), now), None

    start = _Estimate(cells.total / 2, cells.total / 2, jnp.full(4, 0.25, x.dtype))
    blank = jax.eval_shape(lambda: _diagonalise(cells, start, config))
    # The blend shrinks only at the end. Within EM, moves that no field shows would dilute S.
    shrinkages = jnp.zeros(config.steps + 1, x.dtype).at[-1].set(config.blend_shrinkage)
    (_, now), _ = lax.scan(step, (start, jax.tree.map(jnp.zeros_like, blank)), shrinkages)
    basis, log_det, factors = now.basis, now.log_det, now.factors
    spread = now.spread * (1 + 1 / cells.fields)  # a new field differs from uncertain means
    if n_classes > STYLE_CLASSES:
        factors = _low_rank(now.positions, now.blend[:3], config)
        louder = 1 + now.blend[3] * spread  # single moves have no low rank, so they count as noise
        basis, spread = basis * lax.rsqrt(louder), spread / louder
        log_det -= jnp.log(louder).sum() / 2
    parts = basis, log_det, cells.means @ basis, spread, factors, now.blend, mix
    return StylePrior(*parts, _concentration(sizes, mix), config.least_classes)
