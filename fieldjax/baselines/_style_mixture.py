"""The style mixture of Sarkar and Nagy: all rows of a field come from one of K styles.

Each style has its own class means, and every covariance is the identity.
"""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp
from jax.typing import ArrayLike

from fieldjax.core._numerics import as_float, full_precision, sum_chunks
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.core._status import Info, Status
from fieldjax.field._class_model import NearestMean

_PRIOR_ROWS = 1e-3  # gives a class that a style never saw the mean of all styles
_TOLERANCE = 1e-3  # EM has converged when no membership moves by more
_K_MEANS_RUNS, _K_MEANS_STEPS = 8, 10


@pytree
class Mixture:
    """K nearest-mean models, and how common each is."""

    means: Array  # [styles, classes, features]
    log_shares: Array  # [styles]

    def _log_density(self, x: Array) -> Array:
        """log p(x | style, class) as [rows, styles, classes], up to one constant."""
        means = self.means.reshape(-1, x.shape[1])
        flat = NearestMean(means, jnp.ones_like(means[:, 0])).log_density(x)
        return flat.reshape(len(x), *self.means.shape[:2])

    def evidence(self, x: Array, known: Array) -> Array:
        """log p(x | style) as [rows, styles]. `known` holds a row's class, or -1."""
        density = self._log_density(x)
        possible = (known[:, None] < 0) | (known[:, None] == jnp.arange(density.shape[2]))
        return logsumexp(jnp.where(possible[:, None], density, -jnp.inf), 2)

    def posterior(self, x: Array, context: Array) -> Array:
        """p(class | the whole field) as [rows, classes].

        `context` [rows, styles] is the summed evidence of the field's other rows: 0 for a singlet.
        """
        joint = self._log_density(x) + (self.log_shares + context)[..., None]
        return jax.nn.softmax(joint, (1, 2)).sum(1)


@functools.partial(jax.jit, static_argnames=("n_classes", "n_fields", "n_styles"))
@full_precision
def fit_mixture(
    key: Array,
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    *,
    n_classes: int,
    n_fields: int,
    n_styles: int,
    max_steps: ArrayLike = 100,
) -> tuple[Mixture, Info]:
    """EM over labelled rows x [rows, features], where each field's style is hidden.

    The objective is the negative log-likelihood, up to a constant.
    """
    x, y, field = as_float(x), jnp.asarray(y), jnp.asarray(field)
    chex.assert_rank(x, 2)
    chex.assert_shape([y, field], (len(x),))
    pooled = NearestMean.fit(x, y, n_classes).means
    by_class = functools.partial(jax.ops.segment_sum, num_segments=n_classes)
    by_field = functools.partial(jax.ops.segment_sum, num_segments=n_fields)

    def summed(term: Callable[[Array, Array, Array, Array], Any]) -> Any:
        """Adds up term(residuals, y, field, weights [rows, 1]) over chunks that stay in cache."""
        return sum_chunks(
            lambda x, y, field, weights: term(x - pooled[y], y, field, weights[:, None]),
            (x, y, field),
            jnp.ones_like(x[:, 0]),
            chunk_rows(4 * x.shape[1], least=max(n_classes, n_fields)),
        )

    def one_style(membership: Array) -> tuple[Array, Array]:
        def moves(residuals: Array, y: Array, field: Array, weights: Array) -> tuple[Array, Array]:
            weights *= membership[field, None]
            return by_class(weights * residuals, y), by_class(weights, y)

        def squares(residuals: Array, y: Array, field: Array, weights: Array) -> Array:
            return by_field((weights * (residuals - offsets[y]) ** 2).sum(1), field)

        sums, counts = summed(moves)
        offsets = sums / (counts + _PRIOR_ROWS)
        return offsets, -summed(squares) / 2

    def step(state: tuple) -> tuple:
        _, membership, _, _, steps = state
        offsets, log_likelihood = lax.map(one_style, membership)
        log_shares = jnp.log(membership.mean(1) + 1e-30)
        joint = log_shares[:, None] + log_likelihood
        updated = jax.nn.softmax(joint, 0)
        change = jnp.abs(updated - membership).max()
        objective = -logsumexp(joint, 0).sum()
        return Mixture(pooled + offsets, log_shares), updated, change, objective, steps + 1

    sums, counts = summed(lambda r, _, field, w: (by_field(w * r, field), by_field(w, field)))
    shifts = sums / jnp.maximum(counts, 1)
    start = step((None, _cluster(key, shifts, n_styles), None, None, jnp.int32(0)))
    mixture, _, change, objective, steps = lax.while_loop(
        lambda state: (state[2] > _TOLERANCE) & (state[4] < max_steps), step, start
    )
    status = jnp.where(change > _TOLERANCE, Status.STEP_LIMIT, Status.OK)
    status = jnp.where(jnp.isfinite(objective), status, Status.NOT_FINITE)
    return mixture, Info(steps, objective, status)


def _cluster(key: Array, points: Array, count: int) -> Array:
    """Memberships [count, points] from the best of several runs of k-means.

    A long field pulls its style's means so close that EM seldom moves it: the start must be good.
    """

    def assign(centres: Array) -> tuple[Array, Array]:
        distances = ((points - centres[:, None]) ** 2).sum(2)
        members = jax.nn.one_hot(distances.argmin(0), count, axis=0, dtype=points.dtype)
        return members, distances.min(0).sum()

    def move(_: Array, centres: Array) -> Array:
        members, _ = assign(centres)
        return members @ points / jnp.maximum(members.sum(1, keepdims=True), 1)

    def run(key: Array) -> tuple[Array, Array]:
        seeds = jax.random.choice(key, points, (count,), replace=count > len(points))
        return assign(lax.fori_loop(0, _K_MEANS_STEPS, move, seeds))

    members, spread = lax.map(run, jax.random.split(key, _K_MEANS_RUNS))
    return members[spread.argmin()]
