"""Moves the blend from its prior, as far as the validation episodes of one table support."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.classify._blend import Blend, BlendInputs, Terms
from fieldjax.core._calibration import fit_temperature
from fieldjax.core._compiler import QuickJit
from fieldjax.core._descent import descend
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf

# The bound on the free mix's term holds only while its weight is at most 1.
MOST_WEIGHTS = np.where(np.array(Terms._fields) == "free_mix", 1, np.inf).astype(np.float32)
STEP_SIZES = Blend(single=0.06, weights=0.06, gates=0.25, biases=0.25, log_half_size=0.1)
_STEPS = 30

# L2 penalties on the move from the prior. Each is divided by the number of held-out sources.
_WEIGHT_PENALTY = 0.12
_GATE_PENALTY = 0.02  # the gates' statistics vary less than the terms do
_BIAS_PENALTY = 0.01

_LOG_LOSS = 0.25  # its weight beside the error, which alone would not calibrate
_REGIME_HARM = 6.0  # the surcharge on doing worse than single rows in any regime
_EPISODE_HARM = 2.5  # and in any one episode, so that the mean cannot hide a few losses
_LEAST_LOSS = 0.03  # losses are compared as ratios, which are mostly chance below this
_LONGEST_ODDS = 1.5  # for fields of one label, as a power of the number of held-out fields


class ValidationSample(NamedTuple):
    """A sample of the validation rows. Each has its true class first, and then its best rivals."""

    inputs: BlendInputs  # with statistics and sizes for each row
    excluded: Leaf  # [candidates, 1]: large where a table has too few classes to fill the list
    regimes: Leaf  # [regimes, rows] weights. Each regime's add up to 1, or to 0 if it is absent.
    regime_weights: Leaf  # [regimes]
    episode: Leaf  # [rows], numbered from 0
    sources: Leaf  # how many the rows came from
    dispersion: Leaf  # of the training fields' class mixes


@jax.jit
@full_precision
def sample_probabilities(blend: Blend, rows: ValidationSample) -> tuple[Array, Array]:
    """Probabilities [candidates, rows] with adaptation, and without."""
    adapted, single = blend.logits(rows.inputs), blend.single_row_logits(rows.inputs)
    return jax.nn.softmax(adapted - rows.excluded, 0), jax.nn.softmax(single - rows.excluded, 0)


_blend_logits = jax.jit(full_precision(Blend.logits))


def blend_loss(blend: Blend, rows: ValidationSample) -> Array:
    """The log of each regime's smooth error, with surcharges on any excess over single rows'."""

    def error(p: Array) -> Array:
        return 1 - p[0] ** 2 / (p**2).sum(0)

    def by_regime(p: Array) -> Array:
        by_row = error(p) - _LOG_LOSS * jnp.log((p[0] + 0.003) / 1.003)
        return jnp.log(rows.regimes @ by_row + _LEAST_LOSS)

    def by_episode(by_row: Array) -> Array:
        return jax.ops.segment_sum(by_row, rows.episode.astype(int), len(rows.episode))

    def excess(difference: Array) -> Array:
        return jax.nn.softplus(50 * difference) / 50

    adapted, single = sample_probabilities(blend, rows)
    shares, fixed_single = (
        rows.regime_weights / rows.regime_weights.sum(),
        lax.stop_gradient(single),
    )
    regime_harm = shares @ excess(by_regime(adapted) - by_regime(fixed_single))
    weights = shares @ rows.regimes
    added = by_episode(weights * (error(adapted) - error(fixed_single)))
    episode_harm = by_episode(weights) @ excess(added / (by_episode(weights) + 1e-12))
    return (
        shares @ by_regime(adapted)
        + shares[0] * by_regime(single)[0]
        + _REGIME_HARM * regime_harm
        + _EPISODE_HARM * episode_harm
    )


def move_blend(start: Blend, move: Blend, rows: ValidationSample) -> Blend:
    """A number that starts at 0 stays there, and no weight changes its sign.

    A gate can get steeper, but not flatter: a few held-out fields cannot show that a statistic
    guards against nothing. It turns about the statistics' mean, so only its bias opens or shuts it.
    """

    def same_sign(a: Array, change: Array) -> Array:
        return jnp.sign(a) * jnp.maximum(jnp.sign(a) * (a + change), 0)

    signs, weights = jnp.sign(start.gates), rows.regimes.sum(0)
    turn = signs * jnp.maximum(signs * move.gates, 0)
    return replace(
        start,
        single=same_sign(start.single, move.single),
        weights=jnp.minimum(same_sign(start.weights, move.weights), MOST_WEIGHTS),
        gates=start.gates + turn,
        biases=start.biases + move.biases - turn @ rows.inputs.statistics @ weights / weights.sum(),
        log_half_size=start.log_half_size + move.log_half_size,
    )


def l2_penalty(move: Blend) -> Array:
    weights = move.single**2 + (move.weights**2).sum() + move.log_half_size**2 / 3
    gates = _GATE_PENALTY * (move.gates**2).sum() + _BIAS_PENALTY * (move.biases**2).sum()
    return _WEIGHT_PENALTY * weights + gates


def calibrate_one_class(blend: Blend, rows: ValidationSample) -> Blend:
    """Sets the temperature for fields of one label, whose mean evidence has no usual scale.

    A typical field gets odds no longer than the number of held-out fields can show.
    """
    whole = np.flatnonzero(rows.regimes[0])
    first = whole[np.unique(rows.episode[whole], return_index=True)[1]]
    logits = (np.asarray(_blend_logits(blend, rows.inputs)) - rows.excluded)[:, first].T
    margin = np.median(np.diff(np.sort(logits)[:, -2:]))
    least = 1e-3 + margin / (_LONGEST_ODDS * np.log(len(first) + 1))
    temperature = np.float32(max(fit_temperature(logits, 0 * first), least))
    return replace(blend, weights=blend.weights / temperature)


@QuickJit
@full_precision
def fit_blend(start: Blend, rows: ValidationSample) -> tuple[Blend, tuple[Array, Array]]:
    """The fitted blend, and its `sample_probabilities`."""

    def objective(move: Blend) -> Array:
        return blend_loss(move_blend(start, move, rows), rows) + l2_penalty(move) / rows.sources

    no_move = jax.tree.map(jnp.zeros_like, start)
    move = descend(objective, no_move, step_sizes=STEP_SIZES, steps=_STEPS)
    blend = move_blend(start, move, rows)
    return blend, sample_probabilities(blend, rows)
