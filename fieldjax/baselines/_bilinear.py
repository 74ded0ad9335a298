"""The asymmetric bilinear model of Tenenbaum and Freeman: a mean is content[class] @ style."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import as_float, full_precision, row_weights, scan_chunks, sum_chunks
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.core._status import Info, Status
from fieldjax.field._class_model import NearestMean
from fieldjax.field._snt import real_rows

_WIDTH = 524  # what a row counts as in EM, so that all of a chunk's temporaries stay in cache
_RIDGE = 1e-4  # toward the usual style, for each row of the commonest class
_TOLERANCE = 1e-3  # EM has converged when no probability moves by more


@pytree
class Bilinear:
    """What the training fields share, and the singlet classifier that starts each new field."""

    content: Array  # [classes, dims], with orthonormal columns
    pooled: NearestMean


@functools.partial(jax.jit, static_argnames=("n_classes", "n_fields", "n_dims"))
@full_precision
def fit_bilinear(
    x: ArrayLike, y: ArrayLike, field: ArrayLike, *, n_classes: int, n_fields: int, n_dims: int
) -> Bilinear:
    """The content vectors, from an SVD of every field's class means, stacked.

    A class that a field lacks gets its pooled mean, moved by the field's mean residual.
    """
    x, y, field = as_float(x), jnp.asarray(y), jnp.asarray(field)
    chex.assert_rank(x, 2)
    chex.assert_shape([y, field], (len(x),))
    pooled = NearestMean.fit(x, y, n_classes)

    def by_cell(x: Array, y: Array, field: Array, weights: Array) -> tuple[Array, Array]:
        zeros, w = jnp.zeros((n_classes, n_fields, x.shape[1]), x.dtype), weights[:, None]
        return zeros.at[y, field].add(w * (x - pooled.means[y])), zeros[..., :1].at[y, field].add(w)

    size = chunk_rows(4 * x.shape[1], least=n_classes * n_fields)
    sums, counts = sum_chunks(by_cell, (x, y, field), row_weights(x, None), size)
    shifts = sums.sum(0) / jnp.maximum(counts.sum(0), 1)
    means = pooled.means[:, None] + jnp.where(counts > 0, sums / jnp.maximum(counts, 1), shifts)
    content = jnp.linalg.svd(means.reshape(n_classes, -1), full_matrices=False)[0][:, :n_dims]
    return Bilinear(content, pooled)


def within_variance(model: Bilinear, x: np.ndarray, y: np.ndarray) -> float:
    """The variance of a feature around its class's pooled mean, averaged over the features."""
    size = chunk_rows(16 * x.shape[1])
    parts = (slice(start, start + size) for start in range(0, len(x), size))
    return sum(float(((x[p] - model.pooled.means[y[p]]) ** 2).sum()) for p in parts) / x.size


@jax.jit
@full_precision
def adapt_bilinear(
    model: Bilinear,
    x: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    variance: ArrayLike,
    known: ArrayLike | None = None,
    max_steps: ArrayLike = 100,
) -> tuple[tuple[Array, Array], Info]:
    """Fits a new field's style by EM, from the labels of the nearest pooled mean.

    Args:
      model: from `fit_bilinear`.
      x: [rows, features].
      weights: [rows]. Weight 0 is padding.
      variance: σ² of the rows around their class's mean in this style.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      max_steps: the most rounds of EM.

    Returns:
      (probabilities [rows, classes], the field's class means), and an `Info` whose objective is
      the negative log-likelihood, up to a constant.
    """
    x = as_float(x)
    chex.assert_rank(x, 2)
    weights = row_weights(x, weights)
    given = jnp.full(len(x), -1) if known is None else jnp.asarray(known)
    content, pooled = model.content, model.pooled
    centre = pooled._centre  # or an offset cancels in float32
    x = real_rows(x - centre, weights)
    usual_means = content @ (content.T @ pooled.means) - centre
    classes = jnp.arange(len(content))[:, None]

    def scores(means: Array, x: Array, given: Array) -> Array:
        """[classes, rows], which a CPU vectorises along the rows."""
        possible = (given == classes) | ((given < 0) & (pooled.counts[:, None] > 0))
        scores = (means @ x.T - (means**2).sum(1, keepdims=True) / 2) / variance
        return jnp.where(possible, scores, -jnp.inf)

    def start(x: Array, given: Array, weights: Array) -> tuple[Array, Array]:
        members = weights * (scores(pooled.means - centre, x, given).argmax(0) == classes)
        return members.sum(1, keepdims=True), members @ x

    def step(state: tuple) -> tuple:
        (counts, sums), before, _, steps = state
        # Where the field's classes leave part of the style open, that part stays as usual.
        gram = content.T @ (counts * content)
        gram += _RIDGE * (counts.max() + 1) * jnp.eye(len(gram), dtype=x.dtype)
        basis = content @ inverse_root(gram)
        means = usual_means + basis @ (basis.T @ (sums - counts * usual_means))

        def expect(x: Array, given: Array, weights: Array) -> tuple[tuple[Array, Array], Array]:
            # The last soft labels are cheaper to work out again than to keep.
            old, new = (jax.nn.softmax(scores(m, x, given), 0) for m in (before, means))
            members, moved = weights * new, weights @ (jnp.abs(new - old).max(0) > _TOLERANCE)
            return (members.sum(1, keepdims=True), members @ x), moved

        moments, moved = sum_chunks(expect, (x, given), weights, chunk_rows(_WIDTH))
        return moments, means, (moved > 0) | (steps == 0), steps + 1

    moments = sum_chunks(start, (x, given), weights, chunk_rows(_WIDTH))
    _, means, moving, steps = lax.while_loop(
        lambda state: state[2] & (state[3] < max_steps),
        step,
        (moments, pooled.means - centre, jnp.array(True), jnp.int32(0)),
    )

    def judge(x: Array, given: Array, weights: Array) -> tuple[Array, Array]:
        logits = scores(means, x, given)
        losses = (x**2).sum(1) / (2 * variance) - jax.nn.logsumexp(logits, 0)
        return jax.nn.softmax(logits, 0).T, weights @ losses

    probabilities, objective = scan_chunks(judge, (x, given), weights, chunk_rows(_WIDTH))
    status = jnp.where(moving, Status.STEP_LIMIT, Status.OK)
    status = jnp.where(jnp.isfinite(means).all(), status, Status.NOT_FINITE)
    return (probabilities, means + centre), Info(steps, objective, status)
