"""What a field's unlabelled rows say about their targets, beyond the plain regressor.

A whole field can be standardised, which undoes a change of gain or offset. A narrow one, which
covers only part of the target's range, must not be. A gate weighs the two hypotheses.

Each row has three base scores, from three weightings of the same learners:

    plain   of those that see the raw row alone
    viewed  of all, with those that see it standardised within its field
    within  of all, as best tells the rows of one field apart
"""

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.core._pytree import Leaf, pytree
from fieldjax.learners._views import Moments
from fieldjax.sources._fields import FieldRows

_PRIOR_ROWS = 2  # with the usual variances, added to every field
_HALF_TRUSTED = 4  # independent rows, beside the first, at which a field counts for half
N_TERMS, N_SIGNS = 5, 3


@pytree
class Adaptation:
    """The change to the plain scores is a gated, weighted sum of `adaptation_terms`."""

    usual_spread: Leaf  # the variance of the plain scores in a whole field
    usual_variances: Leaf  # [features]: likewise
    target_direction: Leaf  # [features]: their covariance with the target, within fields
    gate: Leaf  # [N_SIGNS]
    weights: Leaf  # [2, N_TERMS]: for a whole field, and for a narrow one

    def signs(self, score_means: Array, moments: Moments, size: Array) -> Array:
        """[N_SIGNS] of being narrow, from the means of `score_powers` and the columns' moments.

        A change of gain widens all columns alike, whereas a narrow field is narrow in the target.
        """

        def log_ratio(variance: Array, usual: Array) -> Array:
            return jnp.log((size * variance / usual + _PRIOR_ROWS) / (size + _PRIOR_ROWS - 1))

        plain, _, _, plain_square = score_means
        spread = log_ratio(jnp.maximum(plain_square - plain**2, 0), self.usual_spread)
        width = log_ratio(moments.variance, self.usual_variances).mean()
        return jnp.stack([1, size_trust(size) * spread, size_trust(size) * width])

    def __call__(self, terms: Array, signs: Array, size: Array) -> tuple[Array, Array, Array]:
        """The change [rows], the `level` that all rows share of it, and the chance of "narrow"."""
        narrow = jax.nn.sigmoid(signs @ self.gate)
        weights = size_trust(size) * jnp.stack([1 - narrow, narrow]) @ self.weights
        return terms @ weights, terms[0, :2] @ weights[:2], narrow


def size_trust(size: Leaf) -> Leaf:
    """0 for a field of one independent row, and near 1 for one of many."""
    others = (size - 1).clip(0)
    return others / (others + _HALF_TRUSTED)


def score_powers(scores: Array) -> Array:
    """[rows, 4]: the three base scores, and the square of the plain one."""
    return jnp.c_[scores, scores[:, 0] ** 2]


def adaptation_terms(rows: FieldRows, score_means: Array) -> Array:
    """[rows, N_TERMS]. The first two are the same in all rows."""
    plain, _, within = rows.scores.T
    mean_plain, mean_viewed, mean_within, _ = score_means
    present = jnp.minimum(rows.distinct_weights, 1)  # a blank row is no neighbour
    steps = rows.links * present * jnp.roll(present, 1) * (jnp.roll(within, 1) - within)
    terms = jnp.broadcast_arrays(
        mean_viewed - mean_plain,
        mean_plain,
        within - mean_within - (plain - mean_plain),
        plain - mean_plain,
        (steps - jnp.roll(steps, -1)) / 2,  # toward the rows just before and after in time
    )
    return jnp.stack(terms, 1)
