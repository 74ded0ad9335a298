"""How far to believe each expert, learned from fields that none of them was trained on."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import pytree
from fieldjax.style._experts import Opinions

REGIMES = "whole", "half", "skewed", "similar classes", "one class", "tiny"
_STAKES = 3.0, 1.0, 1.0, 0.5, 0.5, 1.0
_HARM = 4.0  # doing worse than single rows costs this many times more than doing better earns


@pytree
class Trust:
    """Weights of the `Opinions` of the same names, and a gate between the two hypotheses."""

    single: Array
    free: Array  # of the single opinions, then the free ones
    held: Array
    gate: Array  # of the cues
    bias: Array
    patience: Array  # the log of how many other rows earn the free opinions half their weight

    def without(self, *, free: bool = False, bias: float) -> "Trust":
        """With the gate jammed at `bias` and, if `free`, single rows in the free mix's place."""
        patience = jnp.full_like(self.patience, 50) if free else self.patience
        bias_ = jnp.full_like(self.bias, bias)
        return dataclasses.replace(self, gate=0 * self.gate, bias=bias_, patience=patience)


def _weigh(weights: Array, opinions: Array) -> Array:
    return sum((w * opinion for w, opinion in zip(weights, opinions, strict=True)), jnp.zeros(()))


def single_rows(trust: Trust, single: Array) -> Array:
    """Log probabilities [rows, classes] without a field."""
    return jax.nn.log_softmax(_weigh(trust.single, single))


@full_precision
def belief(trust: Trust, opinions: Opinions) -> Array:
    """The probability that the field has the mix that was held."""
    return jax.nn.sigmoid(opinions.cues @ trust.gate + trust.bias) * opinions.fullness


def blend(trust: Trust, opinions: Opinions) -> Array:
    """Log probabilities [rows, classes]. Cues and sizes are one field's, or one for each row."""
    others = jnp.maximum(opinions.size - 1, 0)[..., None]
    share = others / (others + jnp.exp(trust.patience))
    free = _weigh(trust.free, jnp.concatenate([opinions.single, opinions.free]))
    free = jax.nn.log_softmax((1 - share) * _weigh(trust.single, opinions.single) + share * free)
    held = jax.nn.log_softmax(_weigh(trust.held, opinions.held))
    gate = belief(trust, opinions)[..., None]
    shut = jnp.maximum(1 - gate, 1e-30)  # XLA would fold an added 1e-30 into the 1
    return jnp.logaddexp(jnp.log(gate + 1e-30) + held, jnp.log(shut) + free)


def cautious_trust(views: int) -> Trust:
    """Where training starts, and what it falls back toward where there are few fields."""
    held = jnp.array([0.6 / views] * views + [0.3 / views] * views)
    single, free = jnp.array([0.9, 0.1, 0.0]), jnp.array([0.9, 0.05, 0.0, 0.3, 0.5])
    gate = jnp.array([0.0, 1.0] + [0.5] * (1 + views))
    return Trust(single, free, held, gate, jnp.zeros(()), jnp.full((), 2.0, gate.dtype))


@full_precision
def fit_trust(opinions: Opinions, regimes: Array, fields: Array, declared: Array) -> Trust:
    """Minimises log loss and error on rehearsed rows, with a surcharge on any harmed regime.

    Args:
      opinions: with cues and sizes for each row, and the row's true class first.
      regimes: [regimes, rows] weights. Each regime's add up to 1, or to 0 if it is absent.
      fields: how many real fields the rows came from.
      declared: whether the user has declared the mix, so that the gate stays open.
    """
    start, rows = cautious_trust(len(opinions.held) // 2), regimes.sum(0) * opinions.fullness
    mean = rows @ opinions.cues / (rows.sum() + 1e-9)
    scale = jnp.sqrt(rows @ (opinions.cues - mean) ** 2 / (rows.sum() + 1e-9) + 1e-3)
    standard = dataclasses.replace(opinions, cues=(opinions.cues - mean) / scale)

    def jammed(trust: Trust) -> Trust:
        opened = trust.without(free=True, bias=50)
        return jax.tree.map(lambda a, b: jnp.where(declared, a, b), opened, trust)

    def losses(log_probabilities: Array) -> Array:
        """The log loss and a smooth error rate, as [2, regimes]."""
        right, rival = log_probabilities[:, 0], log_probabilities[:, 1:].max(1)
        # Bounded, since a whole class that one field gets wrong must not decide everything.
        return (
            jnp.stack([-jnp.logaddexp(right, -6.0), jax.nn.sigmoid(2 * (rival - right))])
            @ regimes.T
        )

    def loss(trust: Trust) -> Array:
        plain = losses(single_rows(trust, opinions.single))
        adapted, unit = losses(blend(jammed(trust), standard)), lax.stop_gradient(plain)
        excess = (adapted - unit) / (unit.mean(1, keepdims=True) + 0.02)
        cost = (excess + _HARM * jax.nn.relu(excess)).sum(0) @ jnp.array(_STAKES)
        moves = jax.tree.map(lambda a, b: ((a - b) ** 2).sum(), trust, start)
        caution = (moves.single + moves.free + moves.held + 0.1 * moves.patience) / fields
        return (
            cost
            + 3 * plain[0, 0] / (unit[0, 0] + 0.02)
            + caution
            + 0.01 * (moves.gate + moves.bias)
        )

    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, 150), b1=0.8, b2=0.95)
    pace = Trust(*map(jnp.asarray, (0.5, 0.5, 0.5, 2.0, 2.0, 1.0)))

    def step(_: int, state: tuple[Trust, optax.OptState]) -> tuple[Trust, optax.OptState]:
        trust, memory = state
        change, memory = optimiser.update(jax.grad(loss)(trust), memory)
        trust = jax.tree.map(lambda a, b, c: a + b * c, trust, change, pace)
        # No expert or cue may count against what it says.
        kept = {k: jnp.maximum(getattr(trust, k), 0) for k in ("single", "free", "held", "gate")}
        return dataclasses.replace(trust, **kept), memory

    trust = lax.fori_loop(0, 150, step, (start, optimiser.init(start)))[0]
    gate = trust.gate / scale
    return jammed(dataclasses.replace(trust, gate=gate, bias=trust.bias - gate @ mean))
