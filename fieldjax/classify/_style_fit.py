"""Learns the `StylePrior` from the training fields, by EM on the means of their classes.

K, over classes, blends a shift, a linear map, a smooth warp, and a move of each class on its own.
"""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum
from jax.typing import ArrayLike

from fieldjax.classify._style import StylePrior, resolvent
from fieldjax.core._compiler import QuickJit
from fieldjax.core._devices import over_all_rows
from fieldjax.core._linalg import eigh, inverse_root
from fieldjax.core._numerics import (
    as_float,
    full_precision,
    row_weights,
    squared_distances,
    sum_chunks,
)
from fieldjax.core._sizes import chunk_rows, padded_size
from fieldjax.learners._learner import Sample
from fieldjax.sources._folds import mix_dispersion

_LANDMARKS = 96  # classes that EM sees, since it costs their cube for each field
_RANK = 192  # of K, where there are more classes than that
_CELLS = 4096  # classes × fields in EM
_LARGEST_UPDATE = 10.0  # of a share of the blend in one step, as a factor


@dataclasses.dataclass(frozen=True)
class GaussianStyleLearner:
    """Fits a `StylePrior` to a `Sample`. Σ and S shrink toward spheres, as fields are few."""

    steps: int = 6  # MacKay's updates have settled by then
    warp_width: float = 1.5  # a squared distance, where the class means have a mean square of 1
    noise_shrinkage: float = 0.02  # and more where the rows are few beside the features
    style_shrinkage: float = 0.15  # a new field may move in a direction that none has yet
    blend_shrinkage: float = 0.05  # and in a way that none has
    least_classes: int = 8  # that inform a small field's style. Fewer would save little, and err.

    def __call__(self, sample: Sample) -> StylePrior:
        most = _CELLS // min(sample.classes, _LANDMARKS)
        fields = min(padded_size(max(sample.fields, 16)), most)
        settings = {"n_classes": sample.classes, "n_fields": fields, "config": self}
        if own := sample.own:
            weights = own.weights * own.independence
            every = {"x": own.x, "y": own.y, "field": own.field, "weights": weights}
            return over_all_rows(fit_style_prior, every, **settings)
        rows, weights = sample.padded(2 * sample.table_rows)
        prior = _fit_quickly(
            sample.x[rows],
            sample.y[rows],
            sample.field[rows],
            weights=weights * sample.independence[rows],
            **settings,
        )
        return jax.device_get(prior)


class _Cells(NamedTuple):
    """All that EM needs of the rows. A cell is one class in one field."""

    means: Array  # [classes, features]
    counts: Array  # [fields, landmark classes]
    offsets: Array  # [fields, landmark classes, features]: cell means less class means
    scatter: Array  # within cells
    total: Array  # the covariance within classes, over all fields
    rows: Array
    fields: Array


def _stride(classes: int) -> int:
    return -(-classes // _LANDMARKS)


def _sum_cells(
    x: Array, y: Array, field: Array, weights: Array, *, sizes: Array, total: Callable[[Any], Any]
) -> _Cells:
    (n_fields, n_classes), features = sizes.shape, x.shape[1]
    listed, field = field < n_fields, jnp.minimum(field, n_fields - 1)
    # A large cell says little more about μ than a small one.
    typical = sizes.sum() / (sizes > 0).sum(dtype=x.dtype)
    row_shares = weights / (1 + jnp.where(listed, sizes[field, y], typical))
    size = 4 * chunk_rows(features)
    sums = sum_chunks(
        lambda x, y, w: segment_sum(w[:, None] * x, y, n_classes), (x, y), row_shares, size
    )
    sums, shares = total((sums, segment_sum(row_shares, y, n_classes)))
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
    return _Cells(
        means=means,
        counts=counts,
        offsets=offsets.reshape(*counts.shape, -1),
        scatter=within,
        total=pooled,
        rows=rows,
        fields=fields,
    )


def _smooth_kernels(at: Array, others: Array, config: GaussianStyleLearner) -> Array:
    """Shift, linear map and warp, between two sets of positions."""
    linear, warp = at @ others.T, jnp.exp(-squared_distances(at, others) / config.warp_width)
    return jnp.stack([jnp.ones_like(linear), linear, warp])


def _kernels(positions: Array, config: GaussianStyleLearner) -> Array:
    """The four parts of K, for the landmark classes."""
    at = positions[:: _stride(len(positions))]
    return jnp.vstack([_smooth_kernels(at, at, config), jnp.eye(len(at), dtype=at.dtype)[None]])


def _positions(means: Array, spread: Array) -> Array:
    """Of the classes, in units of their scatter over all fields, with a mean square of 1."""
    at = (means - means.mean(0)) / jnp.sqrt(1 + spread)
    return at * lax.rsqrt((at**2).sum(1).mean() + 1e-12)


def _diagonalise(
    cells: _Cells, config: GaussianStyleLearner, *, noise: Array, style: Array, blend: Array
) -> tuple[StylePrior, Array]:
    """The prior over landmark classes for estimates of Σ and S, and the inverse of its basis."""
    features = len(cells.total)
    unfilled = features / (features + cells.rows + 50)
    shrink = config.noise_shrinkage + (1 - config.noise_shrinkage) * unfilled
    sphere = (shrink * jnp.trace(noise) + 1e-3 * jnp.trace(cells.total)) / features
    noise = (1 - shrink) * noise + sphere * jnp.eye(features, dtype=sphere.dtype)
    white = inverse_root(noise)
    spread, vectors = eigh(white.T @ style @ white)
    spread = jnp.maximum(spread, 1e-4)
    spread += config.style_shrinkage * (spread.mean() - spread)
    basis = white @ vectors

    means = cells.means @ basis
    values, vectors = eigh(jnp.tensordot(blend, _kernels(_positions(means, spread), config), 1))
    prior = StylePrior(
        basis=basis,
        log_det=jnp.log(jnp.diagonal(white)).sum(),
        means=means,
        spread=spread,
        factors=vectors * jnp.sqrt(jnp.maximum(values, 1e-12)),
        blend=blend,
        mix=None,
        concentration=None,
        least_classes=config.least_classes,
    )
    return prior, basis.T @ noise


def _update(
    cells: _Cells, prior: StylePrior, inverse_basis: Array, config: GaussianStyleLearner
) -> dict[str, Array]:
    """One step of EM. S and the blend take MacKay's updates, which need far fewer steps."""
    # The posterior of each field's offsets, and what they leave of its cells' means.
    factors, spread, counts = prior.factors, prior.spread, cells.counts
    offsets = cells.offsets @ prior.basis
    u, g = resolvent(factors.T @ (counts[..., None] * factors), spread)
    w = factors @ u
    weighted = counts[..., None] * w
    latent = g * (weighted.mT @ offsets)
    left = offsets - w @ latent
    pull = counts[..., None] * left

    uncertain = jnp.einsum("fk,fkd->d", (weighted * w).sum(1), g)
    noise = jnp.einsum("fcd,fce->de", pull, left) + jnp.diag(uncertain)

    # S has a prior of two offsets of modest size, so that one field gives a finite answer.
    freedom = jnp.maximum(cells.fields - 1, 0.5) / cells.fields  # the means took one field's worth
    scale = lax.rsqrt(freedom * (1 - g / spread).sum((0, 1)) + 2)
    style = jnp.einsum("fkd,fke->de", latent, latent) + 0.5 * jnp.eye(len(scale), dtype=scale.dtype)
    style *= jnp.outer(scale, scale)

    kernels = _kernels(_positions(prior.means, spread), config)
    found = jnp.einsum("fcd,fbd->cb", pull * spread, pull)
    explained = jnp.einsum("fck,fbk->cb", weighted * (g @ spread)[:, None], weighted)
    expected = jnp.diag(counts.sum(0)) * spread.sum() - explained
    ratio = jnp.tensordot(kernels, found) + 1e-6
    ratio /= freedom * jnp.tensordot(kernels, expected) + 1e-6
    blend = prior.blend * jnp.clip(ratio, 1 / _LARGEST_UPDATE, _LARGEST_UPDATE)
    return {
        "noise": (cells.scatter + inverse_basis.T @ noise @ inverse_basis) / cells.rows,
        "style": inverse_basis.T @ style @ inverse_basis,
        "blend": blend / blend.sum(),
    }


def _for_all_classes(prior: StylePrior, at: Array, config: GaussianStyleLearner) -> StylePrior:
    """Extends K from the landmarks to the classes at these positions, by Nyström's method."""
    some = np.unique(np.linspace(0, len(at) - 1, 2 * _RANK).astype(int))
    columns = jnp.tensordot(prior.blend[:3], _smooth_kernels(at, at[some], config), 1)
    values, vectors = eigh(columns[some])
    scale = lax.rsqrt(jnp.maximum(values[-_RANK:], 1e-4 * values[-1]))
    louder = 1 + prior.blend[3] * prior.spread  # single moves have no low rank, so they are noise
    return replace(
        prior,
        basis=prior.basis * lax.rsqrt(louder),
        log_det=prior.log_det - jnp.log(louder).sum() / 2,
        means=prior.means * lax.rsqrt(louder),
        spread=prior.spread / louder,
        factors=columns @ vectors[:, -_RANK:] * scale,
    )


def _concentration(sizes: Array, mix: Array) -> Array:
    """Jeffreys's, or less where the training fields' own mixes vary more than that allows."""
    size = (sizes.sum(1) ** 2).sum() / sizes.sum()
    estimate = (size - 1) / jnp.maximum(mix_dispersion(sizes, mix) - 1, 1e-6) - 1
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
    """Learns how fields move their classes, by EM with shrinkage.

    Args:
      x: [rows, features], centred and of comparable scales.
      y: [rows] class numbers.
      field: [rows] field numbers. Those from `n_fields` on count toward the class means only.
      n_classes: the number of classes. It is static.
      n_fields: the number of fields. It is static.
      weights: [rows], with 0 for padding. By default, all are 1.
      config: the amounts of shrinkage, and the number of steps.
      axis_name: that of a `shard_map` over the rows. Only sums over classes and fields cross it.

    Returns:
      The prior, for `adapt_field`.
    """
    x, y, field = as_float(x), jnp.asarray(y, int), jnp.asarray(field, int)
    chex.assert_rank([x, y, field], [2, 1, 1])
    weights, cell = row_weights(x, weights), jnp.minimum(field, n_fields) * n_classes + y
    total = functools.partial(lax.psum, axis_name=axis_name or ())
    sizes = total(segment_sum(weights, cell, (n_fields + 1) * n_classes)).reshape(-1, n_classes)
    sizes, mix = sizes[:-1], sizes.sum(0) / sizes.sum() + 1e-9
    cells = _sum_cells(x, y, field, weights, sizes=sizes, total=total)

    def step(carry: tuple[dict[str, Array], StylePrior], shrinkage: Array) -> tuple[tuple, None]:
        estimate, _ = carry
        blend = estimate["blend"] + shrinkage * (1 / 4 - estimate["blend"])
        prior, inverse_basis = _diagonalise(cells, config, **estimate | {"blend": blend})
        return (_update(cells, prior, inverse_basis, config), prior), None

    start = {
        "noise": cells.total / 2,
        "style": cells.total / 2,
        "blend": jnp.full(4, 0.25, x.dtype),
    }
    blank, _ = jax.eval_shape(lambda: _diagonalise(cells, config, **start))
    # The blend shrinks only at the end. Within EM, moves that no field shows would dilute S.
    shrinkages = jnp.zeros(config.steps + 1, x.dtype).at[-1].set(config.blend_shrinkage)
    (_, prior), _ = lax.scan(step, (start, jax.tree.map(jnp.zeros_like, blank)), shrinkages)
    positions = _positions(prior.means, prior.spread)
    prior = replace(
        prior,
        spread=prior.spread * (1 + 1 / cells.fields),  # a new field differs from uncertain means
        mix=mix,
        concentration=_concentration(sizes, mix),
    )
    return _for_all_classes(prior, positions, config) if n_classes > _LANDMARKS else prior


_fit_quickly = QuickJit(fit_style_prior, static_argnames=("n_classes", "n_fields", "config"))
