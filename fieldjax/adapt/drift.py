"""How far a profile still holds: a source that comes back may have moved since."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from fieldjax.adapt.blend.inputs import log_misfit
from fieldjax.adapt.candidates import AllClasses
from fieldjax.adapt.memory import Memory, mean_of
from fieldjax.adapt.style.gaussian import StylePrior, distances


@dataclasses.dataclass(frozen=True)
class DriftConfig:
    least: float = 0.003  # a variance, over that of the noise, that no rows at hand can rule out
    chance: float = 1.0  # the excess of log misfit that one row may show without any drift
    shared: float = 3.0  # classes that move as one, so that their rows do not average a move out


DRIFT = DriftConfig()


def faded(memory: Memory, variance: Any) -> Memory:
    """As far as it speaks of a field whose classes have since moved by this `variance`."""
    rows_in_a_move = DRIFT.shared * memory.size / memory.counts.shape[-1]
    return memory.times(1 / (1 + variance * rows_in_a_move))


def revisited(geometry: StylePrior, x: Array, weights: Array, memory: Memory) -> Memory:
    """`faded` by as much as the rows `x` fit its classes worse than its own rows did."""
    sums = memory.counts[:, None] * geometry.embed(memory.class_means)
    offsets, variances = geometry.given(memory.counts, sums)
    squares, _ = distances(AllClasses(), geometry.embed(x), geometry.means + offsets, variances)
    now = mean_of(weights, log_misfit(squares.min(1) / x.shape[1]))
    excess = now - memory.signs.log_misfit / (memory.size + 1e-12)
    excess -= DRIFT.chance / jnp.sqrt(weights.sum() + 1e-12)
    return faded(memory, jnp.expm1(jnp.maximum(excess, 0)))
