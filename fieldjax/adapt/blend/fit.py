"""Moves the blend from its prior, as far as the validation episodes of one table bear out."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt.blend import Blend, Reading, Terms
from fieldjax.core._calibration import fit_temperature
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree

T = TypeVar("T")
# The bound on the free mix's term holds only while its weight is at most 1.
MOST_WEIGHTS = np.where(np.array(Terms._fields) == "free_mix", 1, np.inf).astype(np.float32)
_LONGEST_ODDS = 1.5  # as a power of the number of held-out fields


@pytree
class BlendConfig:
    """Each caution is the cost of a squared move from the prior, times the number of fields."""

    weight_caution: float = 0.12
    gate_caution: float = 0.02  # statistics vary by less than terms do
    bias_caution: float = 0.01
    log_loss: float = 0.25  # beside the error, which alone would not calibrate
    regime_harm: float = 6.0  # the surcharge on doing worse than single rows in any regime
    episode_harm: float = 2.5  # and in any one episode, so that the mean cannot hide a few losses
    least_loss: float = 0.03  # losses are compared as ratios, which chance rules below this
    steps: int = 30


class HeldOutRows(NamedTuple):
    """A sample of the validation rows. Each has its true class first, and then its best rivals."""

    reading: Reading  # with statistics and sizes for each row
    excluded: Leaf  # [candidates, 1]: large where a table has too few classes to fill the list
    regimes: Leaf  # [regimes, rows] weights. Each regime's add up to 1, or to 0 if it is absent.
    stakes: Leaf  # [regimes]
    episode: Leaf  # [rows], numbered from 0
    fields: Leaf  # how many the rows came from


def answers(blend: Blend, rows: HeldOutRows) -> tuple[Array, Array]:
    """Probabilities [candidates, rows] with adaptation, and without."""
    adapted, single = blend.logits(rows.reading), blend.single_row_logits(rows.reading)
    return jax.nn.softmax(adapted - rows.excluded, 0), jax.nn.softmax(single - rows.excluded, 0)


_logits, _answers = jax.jit(full_precision(Blend.logits)), jax.jit(full_precision(answers))


def loss(blend: Blend, rows: HeldOutRows, config: BlendConfig) -> Array:
    """The log of each regime's smooth error, with surcharges on any excess over single rows'."""

    def error(p: Array) -> Array:
        return 1 - p[0] ** 2 / (p**2).sum(0)

    def by_regime(p: Array) -> Array:
        by_row = error(p) - config.log_loss * jnp.log((p[0] + 0.003) / 1.003)
        return jnp.log(rows.regimes @ by_row + config.least_loss)

    def by_episode(by_row: Array) -> Array:
        return jax.ops.segment_sum(by_row, rows.episode.astype(int), len(rows.episode))

    def excess(difference: Array) -> Array:
        return jax.nn.softplus(50 * difference) / 50

    adapted, single = answers(blend, rows)
    stakes, fixed_single = rows.stakes / rows.stakes.sum(), lax.stop_gradient(single)
    regime_harm = stakes @ excess(by_regime(adapted) - by_regime(fixed_single))
    weights = stakes @ rows.regimes
    added = by_episode(weights * (error(adapted) - error(fixed_single)))
    episode_harm = by_episode(weights) @ excess(added / (by_episode(weights) + 1e-12))
    return (
        stakes @ by_regime(adapted)
        + stakes[0] * by_regime(single)[0]
        + config.regime_harm * regime_harm
        + config.episode_harm * episode_harm
    )


def moved(start: Blend, move: Blend, rows: HeldOutRows) -> Blend:
    """A number that starts at 0 stays there, and no weight changes its sign.

    A gate can get steeper, but not flatter: a few held-out fields cannot show that a statistic
    guards against nothing. It turns about the statistics' mean, so only its bias opens or shuts it.
    """

    def same_sign(a: Array, change: Array) -> Array:
        return jnp.sign(a) * jnp.maximum(jnp.sign(a) * (a + change), 0)

    signs, weights = jnp.sign(start.gates), rows.regimes.sum(0)
    turn = signs * jnp.maximum(signs * move.gates, 0)
    return dataclasses.replace(
        start,
        single=same_sign(start.single, move.single),
        weights=jnp.minimum(same_sign(start.weights, move.weights), MOST_WEIGHTS),
        gates=start.gates + turn,
        biases=start.biases
        + move.biases
        - turn @ rows.reading.statistics @ weights / weights.sum(),
        log_half_size=start.log_half_size + move.log_half_size,
    )


def caution(move: Blend, config: BlendConfig) -> Array:
    weights = move.single**2 + (move.weights**2).sum() + move.log_half_size**2 / 3
    gates = (
        config.gate_caution * (move.gates**2).sum() + config.bias_caution * (move.biases**2).sum()
    )
    return config.weight_caution * weights + gates


def step_sizes(like: Blend) -> Blend:
    sizes: dict[str, Any] = {"single": 0.06, "weights": 0.06, "gates": 0.25, "biases": 0.25}
    return dataclasses.replace(like, **sizes, log_half_size=0.1)


def calibrated(blend: Blend, rows: HeldOutRows) -> tuple[Blend, tuple]:
    """For fields of one label, whose mean evidence has no usual scale: the blend and its `answers`.

    A typical field gets odds no longer than the number of held-out fields can show.
    """
    whole = np.flatnonzero(rows.regimes[0])
    first = whole[np.unique(rows.episode[whole], return_index=True)[1]]
    logits = (np.asarray(_logits(blend, rows.reading)) - rows.excluded)[:, first].T
    margin = np.median(np.diff(np.sort(logits)[:, -2:]))
    least = 1e-3 + margin / (_LONGEST_ODDS * np.log(len(first) + 1))
    temperature = np.float32(max(fit_temperature(logits, 0 * first), least))
    blend = dataclasses.replace(blend, weights=blend.weights / temperature)
    return blend, jax.device_get(_answers(blend, rows))


def descend(objective: Callable[[T], Array], start: T, sizes: Any, steps: Any) -> T:
    """Adam, with steps that shrink from `sizes` to nothing. It forgets fast, as they are few."""
    import optax  # slow to import, and prediction does without it

    adam = optax.scale_by_adam(0.8, 0.95)

    def step(k: Array, state: tuple[T, Any]) -> tuple[T, Any]:
        direction, memory = adam.update(jax.grad(objective)(state[0]), state[1])
        change = jax.tree.map(lambda d, size: (k / steps - 1) * size * d, direction, sizes)
        return optax.apply_updates(state[0], change), memory

    return lax.fori_loop(0, steps, step, (start, adam.init(start)))[0]


@jax.jit
@full_precision
def fit_blend(start: Blend, rows: HeldOutRows, config: BlendConfig) -> tuple[Blend, tuple]:
    """The blend, and its `answers`."""

    def objective(move: Blend) -> Array:
        return loss(moved(start, move, rows), rows, config) + caution(move, config) / rows.fields

    nothing = jax.tree.map(jnp.zeros_like, start)
    blend = moved(start, descend(objective, nothing, step_sizes(start), config.steps), rows)
    return blend, answers(blend, rows)
