"""What a field's known labels teach beyond its style: where, locally, the model goes wrong.

A row's residual is its one-hot label less its probabilities. Over its expected size, it is a
Gaussian process of the row's position, plus noise. The process has the share `locality` of the
variance: near 1 where errors come in clumps, and near 0 where each label is a toss of its own.
"""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt.neighbours import matern
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision, map_chunks, squared_distances
from fieldjax.core._pytree import Leaf
from fieldjax.core._sizes import chunk_rows


@dataclasses.dataclass(frozen=True)
class KnownConfig:
    most_rows: int = 256  # that are solved for together
    sharpness: float = 2.0  # one over the kernel's squared width, in variances within a class
    temperature: float = 1.5  # a new style makes sure rows wrong too, so labels may overrule them
    least_variance: float = 0.1  # of a residual, for the same reason
    most_locality: float = 0.9  # as some labels are wrong
    untried_locality: float = 0.5


KNOWN = KnownConfig()


def positions(z: Leaf) -> Leaf:
    """Of rows that the style model has embedded, in widths of the kernel."""
    return z * (KNOWN.sharpness / z.shape[1]) ** 0.5


def residual_size(p: Leaf) -> Leaf:
    """[rows, 1]."""
    return (1 + KNOWN.least_variance - (p**2).sum(1, keepdims=True)) ** 0.5


@full_precision
def corrected(log_p: Array, z: Array, known: Array, weights: Array, locality: Array) -> Array:
    """The log probabilities, moved by the posterior mean of the residuals."""
    p, given = jax.nn.softmax(log_p / KNOWN.temperature), (known >= 0) & (weights > 0)
    some = jnp.argsort(jnp.where(given, jnp.sin(1e3 * z[:, 0]), 2))[: KNOWN.most_rows]
    real, size = given[some, None].astype(p.dtype), residual_size(p)
    truth = real * jax.nn.one_hot(known[some], p.shape[1], dtype=p.dtype)
    # Rows may be labelled because of their class, as controls are. What they take from classes with
    # no known row is then mostly chance, so it counts only as far as errors come in clumps.
    at_stake = p[some] * jnp.maximum(truth.max(0), locality)
    residuals = real * (truth * at_stake.sum(1, keepdims=True) - at_stake) / size[some]

    z = positions(z - z[some[0]])
    noise = (1 / locality - 1) * jnp.eye(len(some), dtype=z.dtype)
    root = real * inverse_root(real * matern(z[some], z[some]) * real.T + noise)
    coefficients = root @ (root.T @ residuals)
    change = map_chunks(lambda part: matern(part, z[some]) @ coefficients, z, chunk_rows(len(some)))
    moved = jnp.maximum(p + size * change, p / 20) + 1e-30
    return jax.nn.log_softmax(KNOWN.temperature * jnp.log(moved))


def correlations(z: np.ndarray) -> np.ndarray:
    """The kernel between all rows of a field, on the host."""
    z = positions(z - z.mean(0, float))
    distances = np.sqrt(squared_distances(z, z))
    return (1 + distances) * np.exp(-distances)


def tempered(log_p: np.ndarray) -> np.ndarray:
    odds = np.exp(log_p / KNOWN.temperature)
    return odds / odds.sum(1, keepdims=True)


def fit_locality(fields: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.float32:
    """By least squares on pairs of residuals, from held-out fields as (z, log_p, y)."""
    sums = np.full(4, 1e-9)
    for z, log_p, y in fields:
        p, kernel = np.exp(log_p), correlations(z) - np.eye(len(y))
        residuals = ((y[:, None] == np.arange(p.shape[1])) - p) / residual_size(p)
        products = residuals @ residuals.T
        sums += (
            np.vdot(kernel, products) / len(y),
            np.vdot(kernel, kernel) / len(y),
            products.trace(),
            len(y),
        )
    return np.float32(np.clip(sums[0] / sums[1] / (sums[2] / sums[3]), 0.05, KNOWN.most_locality))
