"""The classifier of single rows that keeps adaptation honest."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax._numerics import CHUNK, full_precision, map_chunks
from fieldjax._pytree import Leaf, pytree
from fieldjax.field._mqdf import Mqdf

_RIDGE = 0.03


def matern(z: Array, centres: Array) -> Array:
    """Matérn 3/2. Its heavy tail still tells classes apart on rows that a style has moved."""
    squares = (z**2).sum(1)[:, None] + (centres**2).sum(1) - 2 * z @ centres.T
    distance = jnp.sqrt(jnp.maximum(squares, 0))
    return (1 + distance) * jnp.exp(-distance)


@pytree
class KernelRidge:
    """Ridge regression of the centred class indicators, with one shared kernel."""

    centres: Array  # [centres, features]
    coefficients: Array  # [centres, classes]

    def log_density(self, z: Array) -> Array:
        """Scores [rows, classes], which a temperature turns into log probabilities."""
        size = max(CHUNK // len(self.centres), 64)
        return map_chunks(lambda z: matern(z, self.centres) @ self.coefficients, z, size)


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
