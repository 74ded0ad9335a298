"""A support vector machine with a Matérn kernel, on a sample of centres (Nyström's method)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt.field import Sample
from fieldjax.adapt.moments import whitening
from fieldjax.adapt.neighbours import matern
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision, map_chunks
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
        y, real = sample.y[rows], np.flatnonzero(weights)
        metric = whitening(sample.x[real], y[real], self.floor, self.variance)
        z = sample.x[rows] @ metric
        # Rare classes get more than their share of the centres.
        turns = np.arange(len(y)) * np.sqrt(np.bincount(y))[y] + len(y) ** 2 * (weights == 0)
        centres = z[np.argsort(turns, kind="stable")[: sample.budget.centres]]
        targets = np.eye(sample.classes, dtype=z.dtype)[y]
        ridge = np.float32(self.least_ridge + self.ridge * _disagreement(z[real], y[real]))
        found = fit_coefficients(z, centres, targets, weights, ridge, self.steps)
        return KernelMachine(metric, centres, *jax.device_get(found))


def _disagreement(z: np.ndarray, y: np.ndarray) -> float:
    z, probes = z[:_SEARCHED], np.arange(min(len(z), _PROBES))
    squares = (z**2).sum(1) - 2 * z[probes] @ z.T
    squares[probes, probes] = np.inf
    return np.mean(y[squares.argmin(1)] != y[probes])


@functools.partial(jax.jit, static_argnames="steps")
@full_precision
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
