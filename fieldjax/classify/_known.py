"""What a field's known labels teach beyond its style: where, locally, the model goes wrong.

A row's residual is its one-hot label less its probabilities. Over its expected size, it is a
Gaussian process of the row's position, plus noise. The process has the share `locality` of the
variance: near 1 where errors come in clumps, and near 0 where they are independent.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision, map_chunks, squared_distances
from fieldjax.core._pytree import Leaf
from fieldjax.core._sizes import chunk_rows
from fieldjax.learners._kernel_machine import matern

MOST_KNOWN = 256  # rows that are solved for together
UNTRIED_LOCALITY = 0.5
_MOST_LOCALITY = 0.9  # as some labels are wrong
_SHARPNESS = 2.0  # one over the kernel's squared width, in variances within a class
_TEMPERATURE = 1.5  # a new style makes sure rows wrong too, so labels may overrule them
_LEAST_VARIANCE = 0.1  # of a residual, for the same reason


def _in_kernel_widths(z: Leaf) -> Leaf:
    """Of rows that the style model has embedded, in widths of the kernel."""
    return z * (_SHARPNESS / z.shape[1]) ** 0.5


def _residual_size(p: Leaf) -> Leaf:
    """[rows, 1]."""
    return (1 + _LEAST_VARIANCE - (p**2).sum(1, keepdims=True)) ** 0.5


@full_precision
def correct_near_known(
    log_p: Array, *, z: Array, known: Array, weights: Array, locality: Array
) -> Array:
    """The log probabilities, moved by the posterior mean of the residuals."""
    p, given = jax.nn.softmax(log_p / _TEMPERATURE), (known >= 0) & (weights > 0)
    some = jnp.argsort(jnp.where(given, jnp.sin(1e3 * z[:, 0]), 2))[:MOST_KNOWN]
    real, size = given[some, None].astype(p.dtype), _residual_size(p)
    truth = real * jax.nn.one_hot(known[some], p.shape[1], dtype=p.dtype)
    # Rows may be labelled because of their class, as controls are. What they take from classes with
    # no known row is then mostly chance, so it counts only as far as errors come in clumps.
    at_stake = p[some] * jnp.maximum(truth.max(0), locality)
    residuals = real * (truth * at_stake.sum(1, keepdims=True) - at_stake) / size[some]

    z = _in_kernel_widths(z - z[some[0]])
    noise = (1 / locality - 1) * jnp.eye(len(some), dtype=z.dtype)
    root = real * inverse_root(real * matern(z[some], z[some]) * real.T + noise)
    coefficients = root @ (root.T @ residuals)
    change = map_chunks(lambda part: matern(part, z[some]) @ coefficients, z, chunk_rows(len(some)))
    moved = jnp.maximum(p + size * change, p / 20) + 1e-30
    return jax.nn.log_softmax(_TEMPERATURE * jnp.log(moved))


def row_correlations(z: np.ndarray) -> np.ndarray:
    """The kernel between all rows of a field, on the host."""
    z = _in_kernel_widths(z - z.mean(0, float))
    distances = np.sqrt(squared_distances(z, z))
    return (1 + distances) * np.exp(-distances)


def expected_errors(log_p: np.ndarray) -> np.ndarray:
    """Each row's expected squared residual."""
    return (1 - (special.softmax(log_p / _TEMPERATURE, 1) ** 2).sum(1)).clip(0)


def fit_locality(fields: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.float32:
    """By least squares on pairs of residuals, from held-out fields as (z, log_p, y)."""
    sums = np.full(4, 1e-9)
    for z, log_p, y in fields:
        p, kernel = np.exp(log_p), row_correlations(z) - np.eye(len(y))
        residuals = ((y[:, None] == np.arange(p.shape[1])) - p) / _residual_size(p)
        products = residuals @ residuals.T
        sums += (
            np.vdot(kernel, products) / len(y),
            np.vdot(kernel, kernel) / len(y),
            products.trace(),
            len(y),
        )
    return np.float32(np.clip(sums[0] / sums[1] / (sums[2] / sums[3]), 0.05, _MOST_LOCALITY))


def worth_labelling(covariance: np.ndarray, errors: np.ndarray, known: int, n: int) -> list[int]:
    """Greedily, the rows whose labels promise the greatest fall in the others' errors.

    A row's fall in variance counts by its own error, since a sure row keeps its label. The first
    `known` rows have theirs already. A label also shows the style, so the process is given a
    middling share of the variance even where training showed less.
    """
    noise, variances = 1 / UNTRIED_LOCALITY - 1, errors + _LEAST_VARIANCE
    at_stake, taken = errors * variances, list(range(known))
    for turn in range(known + n):
        if turn >= known:
            own = covariance.diagonal()
            fall = (covariance**2 @ at_stake - own**2 * at_stake) / (own + noise) ** 2
            worth = fall * errors / variances
            worth[taken] = -np.inf
            taken.append(int(worth.argmax()))
        row = covariance[taken[turn]]
        covariance = covariance - np.outer(row, row) / (row[taken[turn]] + noise)
        at_stake[taken[turn]] = 0
    return taken[known:]
