"""What a field's unlabelled rows say about their targets, beyond the plain regressor.

A whole field can be standardised, which undoes a change of gain or offset. A narrow one must not
be, but its targets are known to lie close together. A gate weighs the two hypotheses.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.adapt.columns.views import Shown
from fieldjax.core._pytree import Leaf, pytree

_IMAGINED_ROWS = 2  # with the usual variances, in every field
_HALF_TRUSTED = 4  # independent rows, beside the first, at which a field counts for half
TERMS, SIGNS = 5, 3


@pytree
class Opinions:
    """Three pools of the learners: by row, or as means over a field."""

    plain: Leaf  # of those that see the raw row alone
    viewed: Leaf  # of all, with those that see it standardised within its field
    within: Leaf  # of all, as best tells the rows of one field apart
    plain_square: Leaf

    @classmethod
    def of(cls, pooled: Leaf) -> "Opinions":
        """From [rows, 3]."""
        return cls(pooled[:, 0], pooled[:, 1], pooled[:, 2], pooled[:, 0] ** 2)


class Reading(NamedTuple):
    """What the weights of an `Adaptation` act on."""

    terms: Leaf  # [rows, TERMS]. The first two are the same in all rows.
    signs: Leaf  # [SIGNS]: of being narrow
    trust: Leaf  # 0 for a single row, and near 1 for many


class Adapted(NamedTuple):
    change: Leaf  # [rows]: to the plain regressor's scores
    level: Leaf  # the part of it that all rows share
    narrow: Leaf  # the probability that the field covers only part of the range


@pytree
class Adaptation:
    usual_spread: Leaf  # the variance of the plain scores in a whole field
    usual_variances: Leaf  # [features]: likewise
    target_direction: Leaf  # [features]: their covariance with the target, within fields
    gate: Leaf  # [SIGNS]
    weights: Leaf  # [2, TERMS]: for a whole field, and for a narrow one

    def read(self, shown: Shown, rows: Opinions, mean: Opinions, links: Array) -> Reading:
        size = shown.size

        def log_ratio(variance: Array, usual: Array) -> Array:
            return jnp.log((size * variance / usual + _IMAGINED_ROWS) / (size + _IMAGINED_ROWS - 1))

        # A change of gain widens all columns alike, and a narrow field is narrow in the target.
        spread = log_ratio(jnp.maximum(mean.plain_square - mean.plain**2, 0), self.usual_spread)
        width = log_ratio(shown.moments.variance, self.usual_variances).mean()
        others = jnp.maximum(size - 1, 0)
        trust = others / (others + _HALF_TRUSTED)

        deviation = rows.plain - mean.plain
        terms = jnp.broadcast_arrays(
            mean.viewed - mean.plain,
            mean.plain,
            rows.within - mean.within - deviation,
            deviation,
            _toward_neighbours(rows.within, links),
        )
        return Reading(jnp.stack(terms, 1), jnp.stack([1, trust * spread, trust * width]), trust)

    def __call__(self, reading: Reading) -> Adapted:
        narrow = jax.nn.sigmoid(reading.signs @ self.gate)
        weights = reading.trust * jnp.stack([1 - narrow, narrow]) @ self.weights
        return Adapted(reading.terms @ weights, reading.terms[0, :2] @ weights[:2], narrow)


def _toward_neighbours(scores: Array, links: Array) -> Array:
    """The mean step to the rows just before and after in time. Without `links` it is 0."""
    steps = links * (jnp.roll(scores, 1) - scores)
    return (steps - jnp.roll(steps, -1)) / 2
