"""What the regressor keeps of a source's rows once they are gone, and how that fades."""

import functools
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.core._batches import map_rows
from fieldjax.core._numerics import full_precision, pooled_mean, weighted_mean
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.learners._views import Moments, Views
from fieldjax.regress._adaptation import Adaptation
from fieldjax.regress._effects import EffectStats
from fieldjax.sources._fields import FieldRows, SufficientStats

_MOST_ROWS = 160  # that an earlier visit counts for, as a source drifts a little in any case
_PRIOR_ROWS = 4  # with the usual variances, added to every profile
_CHANCE = 2  # times what sampling alone would add to the square of a move
_HALVING_MOVE = 0.1  # a variance, over that of the rows, that halves the effects' correlation
_TINY = 1e-9


@pytree
class TargetStats(SufficientStats):
    size: Leaf  # independent rows
    count: Leaf  # all rows
    moments: Moments  # times `count`, like the next
    scores: Leaf  # [4], of `score_powers`
    negatives: Leaf  # known targets below zero
    effects: EffectStats | None  # they are large, so a table without known targets has none

    def pool_moments(self, rows: FieldRows, moments: Moments) -> Moments:
        count = rows.distinct_weights.sum()  # as within one field, each row counts alike
        return pooled_mean(moments, count, other_sums=self.moments, other_size=self.count)

    def with_rows_times(self, factor: Leaf, *, effects: EffectStats | None) -> Self:
        """With the sums over unlabelled rows scaled, and with other `effects`."""
        return replace(replace(self, effects=None).times(factor), effects=effects)


def fade_target_stats(stats: TargetStats, variance: Leaf, correlation: float) -> TargetStats:
    """Stacked `stats`, for a field whose effects have this `correlation` with their own."""
    size = stats.size.clip(0)
    kept = 1 / (1 + size * (1 / _MOST_ROWS + variance))
    effects = stats.effects and pass_on_effects(stats.effects, correlation)
    return replace(stats, size=size).with_rows_times(np.float32(kept), effects=effects)


def pass_on_effects(stacked: EffectStats, correlation: float) -> EffectStats:
    """`EffectStats.passed_on`, from the host."""
    pass_on = functools.partial(_pass_on_each, np.float32(correlation))
    return map_rows(pass_on, stacked, width=stacked.basis[0].size, least=8)


@jax.jit
@full_precision
def _pass_on_each(correlation: Array, stacked: EffectStats) -> EffectStats:
    return lax.map(lambda one: one.passed_on(correlation), stacked)


def discount_target_stats(
    parameters: tuple[Adaptation, Views], rows: FieldRows, profile: TargetStats
) -> tuple[None, TargetStats]:
    """A stage: `profile`, faded by as far as the mean of `rows` has moved from that of its own.

    A move along the target's direction does not count, as a narrow field makes one too.
    """
    adaptation, views = parameters
    weights, _ = views.weigh_rows(rows.x, rows.weights, rows.seen)
    before = profile.moments.mean / (profile.count + _TINY)
    squares = jnp.maximum(profile.moments.square - before * profile.moments.mean, 0)
    squares += _PRIOR_ROWS * adaptation.usual_variances
    scale = jnp.sqrt(squares / (profile.count + _PRIOR_ROWS))

    move = (weighted_mean(weights, rows.x) - before) / scale
    direction = adaptation.target_direction / scale
    along = (move @ direction) ** 2 / (direction @ direction + _TINY)
    by_chance = _CHANCE * (1 / (weights.sum() + _TINY) + 1 / (profile.size + _TINY))
    variance = jnp.maximum((move @ move - along) / len(move) - by_chance, 0)

    effects = profile.effects and profile.effects.passed_on(1 / (1 + variance / _HALVING_MOVE))
    return None, profile.with_rows_times(1 / (1 + variance * profile.size), effects=effects)
