"""The answer for a field: a mixture over hypotheses, each a log-linear pool of terms."""

from typing import Any

import numpy as np
from jax import Array

from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._explanation import Explanation
from fieldjax.adapt._hypotheses import VIEWS
from fieldjax.core._arrays import xp
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree, static

SINGLE_ROW_TERMS = "evidence", "marginal", "training mix"  # every blend's terms start with these

# Where fitting starts. With few fields, it stays near. What is not named here stays at 0.
_SINGLE = 0.8, 0.25, 0.0
_WEIGHTS = {
    "fixed mix": {
        "raw posterior": 0.2, "scaled posterior": 0.15, "aligned posterior": 0.1,
        "raw evidence": 0.1, "scaled evidence": 0.25, "aligned evidence": 0.05,
        "fixed neighbours": 0.1,
    },
    "one class": {"evidence": 0.1, "mean evidence": 1.5, "mean probability": 0.5},
    "no shared style": {"evidence": 0.8, "marginal": 0.25},
    "free mix": {
        "evidence": 0.6, "marginal": 0.15, "scaled evidence": 0.15, "mean probability": 0.1,
        "free likelihood": 0.2, "free mix": 0.2, "free neighbours": 0.2,
    },
}  # fmt: skip
_GATES = {
    "fixed mix": {
        "size": 0.5, "free likeness": 4, "evidence likeness": 1,
        "raw gain": 0.3, "scaled gain": 0.3, "aligned gain": 0.5,
        "narrowness": -3, "excess width": 20, "excess misfit": -10,
    },
    "one class": {
        "purity": 2, "diversity": -1, "regret": -1.5, "narrowness": 1, "excess width": -20,
    },
    "no shared style": {"excess misfit": 10},
}  # fmt: skip
_BIASES, _MORE_IF_BALANCED = np.array([[0.0, -2.5, -4.0], [1.0, 0.0, 0.0]])
_IF_BALANCED = {"posterior": 2.0, "evidence": 0.3}  # factors on the fixed mix's weights
_LOG_HALF_SIZE = 2.0
_JAMMED = 50.0


@pytree
class Blend:
    """The first hypothesis is the fixed mix. The last takes what the gates of the others leave."""

    single: Leaf  # the weights of `SINGLE_ROW_TERMS`, for a row without a field
    weights: Leaf  # [hypotheses, terms]
    gates: Leaf  # [hypotheses - 1, statistics]
    biases: Leaf  # [hypotheses - 1]
    log_half_size: Leaf  # of how many other rows earn a hypothesis half its say over single rows
    terms: tuple[str, ...] = static()
    statistics: tuple[str, ...] = static()

    @property
    def names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.terms, self.statistics


def _as_matrix(rows: dict[str, Any], first: tuple[str, ...], lacking: tuple) -> tuple[Any, tuple]:
    """The numbers [rows, names] and the names, without those that have a `lacking` word."""
    names = dict.fromkeys([*first, *(name for row in rows.values() for name in row)])
    kept = tuple(name for name in names if not any(word in name for word in lacking))
    return np.array([[row.get(name, 0) for name in kept] for row in rows.values()], "f4"), kept


def starting_blend(classes: int, views: int, declared: bool, balance: float) -> Blend:
    """Where fitting starts.

    Args:
      classes, views: how many there are.
      declared: jams the first gate open, and leaves single rows as the only alternative.
      balance: 1 if all training fields have the very same mix, and 0 if their mixes differ widely.
    """
    # Among many classes, few rows have a neighbour of their own class.
    lacking = VIEWS[views:] + ("neighbours",) * (classes >= MANY_CLASSES)
    weights, terms = _as_matrix(_WEIGHTS, SINGLE_ROW_TERMS, lacking)
    gates, statistics = _as_matrix(_GATES, ("size",), lacking)
    for word, factor in _IF_BALANCED.items():
        weights[0, [word in name for name in terms]] *= factor**balance
    if views == 1:  # the raw view takes the say of the others
        weights[0, [name.startswith("raw") for name in terms]] *= len(VIEWS)
    single, half = np.array(_SINGLE, "f4"), np.float32(_LOG_HALF_SIZE)
    if declared:
        jammed = weights[[0, -1]], 0 * gates[:1], np.array([_JAMMED], "f4"), half + _JAMMED
        return Blend(single, *jammed, terms, statistics)
    biases = np.array(_BIASES + balance * _MORE_IF_BALANCED, "f4")
    return Blend(single, weights, gates, biases, half, terms, statistics)


@full_precision
def single_row_logits(blend: Blend, terms: Array) -> Array:
    return xp.tensordot(blend.single, terms[: len(SINGLE_ROW_TERMS)], 1)


@full_precision
def shares(blend: Blend, explanation: Explanation) -> Array:
    """The probability of each hypothesis: each gate takes its share of what the earlier left."""
    gates = xp.sigmoid(explanation.statistics @ blend.gates.T + blend.biases)
    fixed, *others = xp.unstack(gates, axis=-1)
    taken, left = [], xp.ones_like(fixed)
    for gate in fixed * explanation.fullness, *others:
        taken.append(left * gate)
        left *= 1 - gate
    return xp.stack([*taken, left])


@full_precision
def blended(blend: Blend, explanation: Explanation) -> Array:
    """Log probabilities [rows, classes]. Statistics and sizes are one field's, or each row's."""
    others = xp.maximum(explanation.size - 1, 0)[..., None]
    say = others / (others + xp.exp(blend.log_half_size))
    pools = xp.tensordot(blend.weights, explanation.terms, 1)
    hedged = say * pools + (1 - say) * single_row_logits(blend, explanation.terms)
    pools = xp.where(xp.arange(len(pools))[:, None, None] == 0, pools, hedged)
    # Fused into the sum, each row's softmax would be worked out again for every class.
    answers = xp.barrier(xp.softmax(pools))
    pairs = zip(shares(blend, explanation)[..., None], answers, strict=True)
    return xp.log(xp.maximum(sum(share * p for share, p in pairs), 1e-30))
