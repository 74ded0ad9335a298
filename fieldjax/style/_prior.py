"""A prior over styles, learned from the training fields.

A row of class c in field f is μ_c + δ_fc + ε, with ε ~ N(0, Σ) and δ_f ~ N(0, K ⊗ S). K, over
classes, blends a shift, a linear map, a smooth warp, and a move of each class on its own.
"""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._numerics import as_float, full_precision, inverse_root, one_by_one_on_cpu
from fieldjax.core._pytree import pytree
from fieldjax.field._snt import row_weights

LANDMARKS = 96  # EM sees this many classes at most. With more, K is of low rank.
_RANK = 192
_EM_STEPS = 6

eigh = one_by_one_on_cpu(lambda matrix: tuple(jnp.linalg.eigh(matrix, symmetrize_input=False)))


@pytree
class StylePrior:
    """The model in the basis where Σ = I and S = diag(spread)."""

    basis: Array  # [features, features]: rows enter as x @ basis
    log_det: Array  # of `basis`
    means: Array  # μ: [classes, features]
    spread: Array  # λ: [features]
    factors: Array  # L: [classes, rank], with K = L @ L.T
    blend: Array  # the shares of shift, linear map, warp and single moves in K
    mix: Array  # [classes]: the training proportions
    concentration: Array  # of the Dirichlet prior on a field's proportions


def posterior(factors: Array, spread: Array, counts: Array) -> tuple[Array, Array]:
    """W and g, given the rows in each class. Summed residuals Y give δ the mean W (g ∘ WᵀY)."""
    values, vectors = eigh((factors.T * counts) @ factors)
    return factors @ vectors, 1 / (jnp.maximum(values, 0)[:, None] + 1 / spread)


def _kernels(means: Array, others: Array) -> Array:
    """Shift, linear map and warp, between two sets of centred means of unit mean square."""
    linear = means @ others.T
    squares = (means**2).sum(1)[:, None] + (others**2).sum(1) - 2 * linear
    return jnp.stack([jnp.ones_like(linear), linear, jnp.exp(-squares / 1.5)])


def _positions(means: Array, spread: Array) -> Array:
    """Where the classes lie, in units of their scatter over all fields."""
    centred = (means - means.mean(0)) / jnp.sqrt(1 + spread)
    return centred * lax.rsqrt((centred**2).sum(1).mean() + 1e-12)


def _root(matrix: Array) -> Array:
    values, vectors = eigh(matrix)
    return vectors * jnp.sqrt(jnp.maximum(values, 0))


@functools.partial(jax.jit, static_argnames=("n_classes", "n_fields"))
@full_precision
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
    x, y, field = as_float(x), jnp.asarray(y), jnp.asarray(field)
    chex.assert_rank([x, y, field], [2, 1, 1])
    weights, features = row_weights(x, weights), x.shape[1]
    identity = jnp.eye(features, dtype=x.dtype)

    # A cell is one class in one field. A large cell says little more about μ than a small one.
    cells = jnp.zeros((n_fields, n_classes), x.dtype).at[field, y].add(weights, mode="drop")
    typical = cells.sum() / (cells > 0).sum()
    votes = weights / (1 + jnp.where(field < n_fields, cells[field, y], typical))
    means = jax.ops.segment_sum(votes[:, None] * x, y, n_classes)
    means /= jax.ops.segment_sum(votes, y, n_classes)[:, None] + 1e-12
    mix = jax.ops.segment_sum(weights, y, n_classes) / weights.sum() + 1e-9

    stride = -(-n_classes // LANDMARKS)
    counts, place = cells[:, ::stride], y // stride
    seen = (weights * (field < n_fields) * (y % stride == 0))[:, None]
    residuals = x - means[y]
    offsets = jnp.zeros((*counts.shape, features), x.dtype).at[field, place].add(seen * residuals)
    offsets /= counts[..., None] + 1e-12
    within = residuals - offsets[field, place]
    scatter, rows = (seen * within).T @ within, counts.sum() + 1e-6
    total = (seen * residuals).T @ residuals / rows
    total += (
        (1e-4 * jnp.trace(total) + 1e-6 * (means**2).sum(1).mean() + 1e-12) / features * identity
    )
    fields = (counts.sum(1) > 0).sum()
    freedom = jnp.maximum(fields - 1, 0.5) / fields  # the means took one field's worth

    def diagonalise(noise: Array, style: Array) -> tuple[Array, Array, Array]:
        shrink = 0.02 + features / (features + rows + 50) * 0.98
        level = jnp.trace(noise) / features
        noise = (1 - shrink) * noise + (
            shrink * level + 1e-3 * jnp.trace(total) / features
        ) * identity
        white = inverse_root(noise)
        spread, vectors = eigh(white.T @ style @ white)
        spread = 0.85 * jnp.maximum(spread, 1e-4) + 0.15 * spread.mean()
        return white @ vectors, (white @ vectors).T @ noise, spread

    def em_step(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        (basis, back, spread), blend = diagonalise(*state[:2]), state[2]
        at = _positions(means @ basis, spread)[::stride]
        kernels = jnp.concatenate([_kernels(at, at), jnp.eye(len(at), dtype=x.dtype)[None]])
        factors = _root(jnp.tensordot(blend, kernels, 1))

        def one_field(counts: Array, offsets: Array) -> tuple[Array, ...]:
            w, g = posterior(factors, spread, counts)
            latent = g * (w.T @ (counts[:, None] * offsets))
            left, weighted = offsets - w @ latent, counts[:, None] * w
            pull = counts[:, None] * left
            noise = pull.T @ left + jnp.diag((counts @ w**2) @ g)
            expected = jnp.diag(counts) * spread.sum() - weighted * (g @ spread) @ weighted.T
            return (
                noise,
                latent.T @ latent,
                (1 - g / spread).sum(0),
                pull * spread @ pull.T,
                expected,
            )

        def add(
            sums: tuple[Array, ...], one: tuple[Array, Array]
        ) -> tuple[tuple[Array, ...], None]:
            return jax.tree.map(jnp.add, sums, one_field(*one)), None

        zeros: tuple[Array, ...] = (
            0 * identity,
            0 * identity,
            0 * spread,
            0 * kernels[0],
            0 * kernels[0],
        )
        noise, style, determined, found, expected = lax.scan(add, zeros, (counts, offsets @ basis))[
            0
        ]
        # MacKay's updates, which need far fewer steps than plain EM. S starts from two
        # imagined offsets of modest size, so that one field is enough for a finite answer.
        scale = lax.rsqrt(freedom * determined + 2)
        style = jnp.outer(scale, scale) * (style + 0.5 * identity)
        ratio = (jnp.tensordot(kernels, found) + 1e-6) / (
            freedom * jnp.tensordot(kernels, expected) + 1e-6
        )
        blend *= jnp.clip(ratio, 0.1, 10)
        return (scatter + back.T @ noise @ back) / rows, back.T @ style @ back, blend / blend.sum()

    start = total / 2, total / 2, jnp.full(4, 0.25, x.dtype)
    noise, style, blend = lax.fori_loop(0, _EM_STEPS, em_step, start)
    basis, _, spread = diagonalise(noise, style)
    blend, spread = 0.95 * blend + 0.05 / 4, spread * (1 + 1 / fields)
    at = _positions(means @ basis, spread)
    if stride == 1:
        identity = jnp.eye(n_classes, dtype=x.dtype)
        factors = _root(jnp.tensordot(blend[:3], _kernels(at, at), 1) + blend[3] * identity)
    else:
        factors = _low_rank(at, blend[:3])
        louder = 1 + blend[3] * spread  # single moves have no low rank, so they count as noise
        basis, spread = basis * lax.rsqrt(louder), spread / louder
    concentration = _concentration(cells, mix)
    log_det = jnp.linalg.slogdet(basis)[1]
    return StylePrior(basis, log_det, means @ basis, spread, factors, blend, mix, concentration)


def _low_rank(at: Array, blend: Array) -> Array:
    """Nyström factors of K, without the single moves."""
    some = np.unique(np.linspace(0, len(at) - 1, 2 * _RANK).astype(int))
    columns = jnp.tensordot(blend, _kernels(at, at[some]), 1)
    values, vectors = eigh(columns[some])
    return (
        columns @ vectors[:, -_RANK:] * lax.rsqrt(jnp.maximum(values[-_RANK:], 1e-4 * values[-1]))
    )


def dispersion(cells: Array, mix: Array) -> Array:
    """How far the fields' class counts stray from `mix`: 0 if exact, and 1 for random draws."""
    expected = cells.sum(1, keepdims=True) * mix
    fields = (cells.sum(1) > 0).sum()
    return ((cells - expected) ** 2 / (expected + 1e-9)).sum() / (fields * (len(mix) - 1))


def _concentration(cells: Array, mix: Array) -> Array:
    """Jeffreys's, or less where the training fields' own mixes vary more than that allows."""
    size = (cells.sum(1) ** 2).sum() / cells.sum()
    estimate = (size - 1) / jnp.maximum(dispersion(cells, mix) - 1, 1e-6) - 1
    return jnp.clip(jnp.where(size > 1.5, estimate, jnp.inf), 0.1, len(mix) / 2)
