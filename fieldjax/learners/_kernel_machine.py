"""A support vector machine with a Matérn kernel, on a sample of centres (Nyström's method)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum

from fieldjax.core._compiler import QuickJit
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import argmax, full_precision, map_chunks, shares_of, squared_distances
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.learners._learner import Sample

_PROBES, _SEARCHED = 512, 2048  # rows whose nearest neighbours are found, and among how many
_JITTER = 1e-3  # of the centres' Gram matrix, as float32 needs


@jax.custom_jvp
def _matern(squares: Array) -> Array:
    distance = jnp.sqrt(squares)
    return (1 + distance) * jnp.exp(-distance)


# The square root has no derivative at 0, but the kernel has.
_matern.defjvps(lambda change, _, squares: -change * jnp.exp(-jnp.sqrt(squares)) / 2)


def matern(a: Array, b: Array) -> Array:
    """Matérn 3/2. Its heavy tail still tells classes apart on rows that a style has moved."""
    return _matern(squared_distances(a, b))


@functools.partial(jax.jit, static_argnames="classes")
@full_precision
def whitening(
    x: Array, y: Array, real: Array, *, classes: int, floor: float, variance: float
) -> Array:
    """A matrix that whitens the `real` rows within classes, and gives them this total `variance`.

    `floor` times the mean variance is added in every direction first.
    """
    shares = shares_of(real.astype(x.dtype))[:, None]
    means = segment_sum(shares * x, y, classes) / (segment_sum(shares, y, classes) + 1e-12)
    within = (shares * (x - means[y])).T @ (x - means[y])
    sphere = floor * jnp.diagonal(within).mean() + 1e-6 * (1 + jnp.trace(within))
    metric = inverse_root(within + sphere * jnp.eye(len(within), dtype=x.dtype))
    spread = (shares * ((x - shares.T @ x) @ metric) ** 2).sum()
    return metric * jnp.sqrt(variance / (spread + 1e-6))


@pytree
class KernelMachine:
    metric: Leaf  # [features, features]
    centres: Leaf  # [centres, features]
    coefficients: Leaf  # [centres, outputs]
    intercepts: Leaf

    def __call__(self, x: Array, context: Array) -> Array:
        def scores(z: Array) -> Array:
            return matern(z, self.centres) @ self.coefficients + self.intercepts

        return map_chunks(scores, x @ self.metric, chunk_rows(2 * len(self.centres), least=128))


@dataclasses.dataclass(frozen=True)
class KernelLearner:
    """A `Learner` of a support vector machine with a Matérn kernel.

    It separates each class from the rest under the squared hinge loss, on a sample of centres.

    Attributes:
      floor: how much of the mean variance is added in every direction before whitening. Whitening
        fully would magnify directions in which only new fields vary.
      variance: the total variance of the rows, in squared widths of the kernel.
      least_ridge: the L2 penalty where no label is noisy.
      ridge: the further penalty, times the share of nearest neighbours whose labels disagree.
      steps: the number of descent steps. One gives kernel ridge regression.
    """

    floor: float = 1.0
    variance: float = 1.3
    least_ridge: float = 0.02
    ridge: float = 2.0
    steps: int = 8

    def __call__(self, sample: Sample) -> KernelMachine | None:
        """Fits the machine, or returns None if the sample's budget allows no centres."""
        if not sample.budget.centres:
            return None
        rows, weights = sample.padded(sample.budget.rows)
        y = sample.y[rows]
        # Rare classes get more than their share of the centres.
        turns = np.arange(len(y)) * np.sqrt(np.bincount(y))[y] + len(y) ** 2 * (weights == 0)
        centres = np.argsort(turns, kind="stable")[: sample.budget.centres]
        fitted = _fit_machine.for_rows(len(rows))(
            sample.x[rows], y, weights, centres, classes=sample.classes, config=self
        )
        return jax.device_get(fitted)


@functools.partial(QuickJit, static_argnames=("classes", "config"))
@full_precision
def _fit_machine(
    x: Array, y: Array, weights: Array, centres: Array, *, classes: int, config: KernelLearner
) -> KernelMachine:
    metric = whitening(
        x, y, weights > 0, classes=classes, floor=config.floor, variance=config.variance
    )
    z, targets = x @ metric, jax.nn.one_hot(y, classes, dtype=x.dtype)
    ridge = config.least_ridge + config.ridge * _disagreement(z, y, weights > 0)
    coefficients, intercepts = fit_coefficients(
        z, z[centres], targets, weights, ridge=ridge, steps=config.steps
    )
    return KernelMachine(
        metric=metric, centres=z[centres], coefficients=coefficients, intercepts=intercepts
    )


def _disagreement(z: Array, y: Array, real: Array) -> Array:
    probes, searched = z[:_PROBES], z[:_SEARCHED]
    is_other = real[:_SEARCHED] & ~jnp.eye(len(probes), len(searched), dtype=bool)
    nearest = argmax(jnp.where(is_other, -squared_distances(probes, searched), -jnp.inf))
    return shares_of(real[:_PROBES].astype(z.dtype)) @ (y[nearest] != y[:_PROBES])


def fit_coefficients(
    z: Array, centres: Array, targets: Array, weights: Array, *, ridge: Array, steps: int
) -> tuple[Array, Array]:
    """The coefficients and intercepts, by descent that ridge regression's Hessian preconditions."""
    import optax  # slow to import, and prediction does without it

    identity = jnp.eye(len(centres), dtype=z.dtype)
    root = inverse_root(matern(centres, centres) + _JITTER * identity)
    scale, mean = jnp.sqrt(weights)[:, None], weights @ targets / weights.sum()
    features = map_chunks(
        lambda part: part[0] * matern(part[1], centres) @ root, (scale, z), chunk_rows(len(centres))
    )
    newton = inverse_root(features.T @ features + ridge * identity)

    def loss(point: Array) -> Array:
        coefficients = point @ newton.T  # by output, as the gradient is then three times as fast
        misses = (coefficients @ features.T).T + scale * (mean - targets)
        past_margin = jnp.where(targets > 0, misses > 0, misses < 0) & (steps > 1)
        return ((misses * ~past_margin) ** 2).sum() / 2 + ridge * (coefficients**2).sum() / 2

    def step(_: int, state: tuple) -> tuple:
        change, memory = descent.update(jax.grad(loss)(state[0]), state[1])
        return state[0] + change, memory

    descent = optax.sgd(1.0, momentum=0.3 * (steps > 1), nesterov=True)
    start = jnp.zeros((targets.shape[1], len(centres)), z.dtype)
    point, _ = lax.fori_loop(0, steps, step, (start, descent.init(start)))
    return root @ (newton @ point.T), mean
