"""The classifier of single rows that keeps adaptation honest."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.core._numerics import CHUNK, full_precision, map_chunks, of_distances
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.field._mqdf import Mqdf

_RIDGE = 0.03


def matern(z: Array, centres: Array) -> Array:
    """Matérn 3/2. Its heavy tail still tells classes apart on rows that a style has moved."""
    return of_distances(lambda distance: (1 + distance) * jnp.exp(-distance), z, centres)


@pytree
class KernelRidge:
    """Ridge regression of the centred class indicators, with one shared kernel."""

    centres: Array  # [centres, features]
    coefficients: Array  # [centres, classes]

    def log_density(self, z: Array) -> Array:
        """Scores [rows, classes], which a temperature turns into log probabilities."""
        return _scores(self, z)


@jax.custom_batching.custom_vmap
@full_precision
def _scores(model: KernelRidge, z: Array) -> Array:
    size = max(CHUNK // len(model.centres), 64)
    return map_chunks(lambda z: matern(z, model.centres) @ model.coefficients, z, size)


@_scores.def_vmap
def _scores_of_fields(_: int, batched: list, model: KernelRidge, z: Array) -> tuple[Array, bool]:
    """Fields that share a model go as one table, or each chunk would grow with the batch."""
    if any(jax.tree.leaves(batched[0])):
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        return jax.vmap(_scores.fun, axes)(model, z), True
    return _scores(model, z.reshape(-1, z.shape[2])).reshape(*z.shape[:2], -1), True


@functools.partial(jax.jit, static_argnames="classes")
@full_precision
def fit_kernel_ridge(z: Array, y: Array, weights: Array, classes: int) -> KernelRidge:
    """Every row of weight 1 becomes a centre. Those of weight 0 get no coefficient."""
    targets = jax.nn.one_hot(y, classes, dtype=z.dtype)
    targets = weights[:, None] * (targets - weights @ targets / weights.sum())
    gram = matern(z, z) * jnp.outer(weights, weights) + _RIDGE * jnp.eye(len(z), dtype=z.dtype)
    root = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    return KernelRidge(z, jax.scipy.linalg.cho_solve((root, True), targets))


@pytree
class Anchor:
    """A classifier with its metric and its calibration."""

    metric: Array  # [features, features]
    model: KernelRidge | Mqdf
    temperature: Leaf

    @full_precision
    def __call__(self, x: Array) -> Array:
        """Log probabilities, as [rows, classes]."""
        return jax.nn.log_softmax(self.model.log_density(x @ self.metric) / self.temperature)
