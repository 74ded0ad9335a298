"""What a field's known labels teach beyond its style: where the model goes wrong on that field.

The correction is a `local_correction`. Its prior, and the choice of rows to label, rest on
`locality`. That is the share of the variance of held-out residuals that a Gaussian process of a
row's position explains: near 1 where errors come in clumps, and near 0 where they are independent.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from fieldjax.core._numerics import squared_distances, weighted_mean
from fieldjax.core._pytree import Leaf
from fieldjax.learners._local import DISCARDS, local_correction, relevant_columns

UNTRIED_LOCALITY = 0.5
_MOST_LOCALITY = 0.9  # as some labels are wrong
_SHARPNESS = 2.0  # one over the kernel's squared width, in variances within a class
_TEMPERATURE = 1.5  # a new style makes sure rows wrong too, so labels may overrule them
_LEAST_VARIANCE = 0.1  # of a residual, for the same reason

_RIDGES = np.array([0.05, 0.6, 8.0])
_SOFTENING = 2.5  # the temperature at which the model's probabilities are corrected
_DISCARD_COST = 2.0  # in log probability, of discarding the whole of the model's answer
_RIDGE_COST, _USUAL_LOCALITY = 0.7, 0.15  # of each greater ridge, times the log of their ratio
_BALANCING = 1 / 3  # how far the field's class mix is moved to that of its known rows
_LEAST_MIX_RATIO = 0.18  # as a model that is wrong may give a class no rows at all
_LEAST_SHARE = 0.05  # of its probability that a class keeps


def _in_kernel_widths(z: Leaf) -> Leaf:
    """Of rows that the style model has embedded, in widths of the kernel."""
    return z * (_SHARPNESS / z.shape[1]) ** 0.5


def _residual_size(p: Leaf) -> Leaf:
    """[rows, 1]."""
    return (1 + _LEAST_VARIANCE - (p**2).sum(1, keepdims=True)) ** 0.5


def correct_near_known(
    log_p: Array, *, x: Array, known: Array, weights: Array, locality: Array
) -> Array:
    """The log probabilities, once a learner of the known rows has had its say.

    The learner moves probability among the classes that have known rows. The others may still be in
    the field, since users may label only some classes, such as controls. So they lose probability
    only as far as the model gives known rows to them.
    """
    p, given = jnp.exp(log_p), ((known >= 0) & (weights > 0)).astype(log_p.dtype)
    truth = jax.nn.one_hot(known, p.shape[1], dtype=p.dtype)
    shares = weighted_mean(given, truth)
    is_shown = shares > 0
    unshown = p @ ~is_shown

    # Known rows are often picked evenly from classes that are not even in the field.
    mix = is_shown * weighted_mean(weights, p) + 1e-12
    ratios = mix / mix.sum() / jnp.where(is_shown, shares, 1)
    tilt = _BALANCING * jnp.log(ratios + _LEAST_MIX_RATIO)
    soft = jax.nn.softmax(log_p / _SOFTENING - tilt, where=is_shown)

    ridge_costs = _RIDGE_COST * jnp.log(locality / _USUAL_LOCALITY) * jnp.arange(len(_RIDGES))
    change = local_correction(
        relevant_columns(x, weights, jnp.where(given[:, None], truth, p)),
        weights=given,
        residuals=jnp.c_[truth - soft, unshown],
        leads=jnp.c_[soft - shares, 0 * unshown],
        ridges=_RIDGES,
        log_prior=-ridge_costs[:, None] - _DISCARD_COST * DISCARDS,
        least_error=_LEAST_VARIANCE,
        scored=slice(-1),
    )
    moved = jnp.maximum(soft + change[:, :-1], _LEAST_SHARE * soft) + 1e-30
    shown = jax.nn.softmax(_SOFTENING * (jnp.log(moved) + tilt), where=is_shown)
    nearby = change[:, -1].clip(0) ** 2 / (unshown + 1e-12)
    anywhere = _share_of_false_claims(unshown, given=given, weights=weights, shares=shares)
    lost = jnp.maximum(nearby, anywhere).clip(max=1 - _LEAST_SHARE)[:, None]
    of_shown = (p @ is_shown)[:, None] + lost * unshown[:, None]
    return jnp.log(jnp.where(is_shown, of_shown * shown, (1 - lost) * p) + 1e-30)


def _share_of_false_claims(unshown: Array, *, given: Array, weights: Array, shares: Array) -> Array:
    """How much of the probability of the classes without a known row is a mistake.

    If they claim known rows as often as other rows, they are not in the field. That argument is
    weak where they claim most rows, and void where all known rows are of one class.
    """
    claims = unshown**2  # a faint doubt is no claim
    rate = weighted_mean(given, claims) / (weighted_mean(weights, claims) + 1e-12)
    variety = jnp.minimum(2 * (1 - shares @ shares), 1)
    return jnp.minimum(rate, 1) ** 2 * variety * (1 - weighted_mean(weights, unshown))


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
