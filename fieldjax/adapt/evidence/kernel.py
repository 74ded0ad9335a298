"""A support vector machine with a Matérn kernel, on a sample of centres (Nyström's method)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt.evidence.metric import whitening
from fieldjax.adapt.field import Sample
from fieldjax.adapt.neighbours import matern, shares_of
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import argmax, full_precision, map_chunks, squared_distances
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import chunk_rows

_PROBES, _SEARCHED = 512, 2048  # rows whose nearest neighbours are found, and among how many
_JITTER = 1e-3  # of the centres' Gram matrix, as float32 needs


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
    """One class against the rest, by the squared hinge. Plain ridge would mask middle classes."""

    floor: float = 1.0  # whitening fully would magnify directions in which only new fields vary
    variance: float = 1.3  # of the rows, in squared widths of the kernel
    least_ridge: float = 0.02
    ridge: float = 2.0  # times the share of neighbours that disagree, which shows the labels' noise
    steps: int = 8  # the first gives ridge regression, and later ones free the rows past the margin

    def __call__(self, sample: Sample) -> KernelMachine | None:
        if not sample.budget.centres:
            return None
        rows, weights = sample.padded(sample.budget.rows)
        y = sample.y[rows]
        # Rare classes get more than their share of the centres.
        turns = np.arange(len(y)) * np.sqrt(np.bincount(y))[y] + len(y) ** 2 * (weights == 0)
        centres = np.argsort(turns, kind="stable")[: sample.budget.centres]
        return jax.device_get(_fit(sample.x[rows], y, weights, centres, sample.classes, self))


@jax.jit(static_argnames=("classes", "config"))
@full_precision
def _fit(
    x: Array, y: Array, weights: Array, centres: Array, classes: int, config: KernelLearner
) -> KernelMachine:
    metric = whitening(x, y, weights > 0, classes, config.floor, config.variance)
    z, targets = x @ metric, jax.nn.one_hot(y, classes, dtype=x.dtype)
    ridge = config.least_ridge + config.ridge * _disagreement(z, y, weights > 0)
    found = fit_coefficients(z, z[centres], targets, weights, ridge, config.steps)
    return KernelMachine(metric, z[centres], *found)


def _disagreement(z: Array, y: Array, real: Array) -> Array:
    probes, searched = z[:_PROBES], z[:_SEARCHED]
    is_other = real[:_SEARCHED] & ~jnp.eye(len(probes), len(searched), dtype=bool)
    nearest = argmax(jnp.where(is_other, -squared_distances(probes, searched), -jnp.inf))
    return shares_of(real[:_PROBES].astype(z.dtype)) @ (y[nearest] != y[:_PROBES])


def fit_coefficients(
    z: Array, centres: Array, targets: Array, weights: Array, ridge: Array, steps: int
) -> tuple[Array, Array]:
    """The coefficients and the intercept, by steps that the ridge's curvature scales."""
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
