"""The fitted blend, and its answer for a field."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt.blend import Explanation, Hypothesis, Statistic, Term
from fieldjax.adapt.labels.mix import classes_in
from fieldjax.core._pytree import Leaf, pytree, static

LEAST_LOG_PROBABILITY = -25.0  # so that one term's certainty cannot outvote all the others
FULL = 0.5, 0.9  # rows for each class, over which a field comes to be able to show a mix


class Reading(NamedTuple):
    """What the blend weighs. The last three are for one field, or have a last axis of rows."""

    terms: Leaf  # [terms, candidates, rows] log probabilities
    statistics: Leaf
    size: Leaf  # independent rows
    fullness: Leaf  # 0 where the rows are too few to have the fixed mix, up to 1


@pytree
class Blend:
    """The first hypothesis is the fixed mix. The last takes what the gates of the others leave."""

    single: Leaf  # the weights of the first terms, for a row without a field
    weights: Leaf  # [hypotheses, terms]
    gates: Leaf  # [hypotheses - 1, statistics]
    biases: Leaf  # [hypotheses - 1]
    log_half_size: Leaf  # of how many other rows earn a hypothesis half its weight
    terms: tuple[Term, ...] = static()
    statistics: tuple[Statistic, ...] = static()

    @classmethod
    def of(
        cls, single: Mapping[Term, float], hypotheses: Sequence[Hypothesis], log_half_size: float
    ) -> Self:
        terms = tuple(dict.fromkeys([*single, *(t for h in hypotheses for t in h.terms)]))
        statistics = tuple(dict.fromkeys(s for h in hypotheses for s in h.gate))
        weights = [[h.terms.get(t, 0) for t in terms] for h in hypotheses]
        gates = [[h.gate.get(s, 0) for s in statistics] for h in hypotheses[:-1]]
        biases = [h.bias for h in hypotheses[:-1]]
        numbers = [*single.values()], weights, gates, biases, log_half_size
        arrays: list[Any] = [np.array(a, np.float32) for a in numbers]
        return cls(*[*arrays, terms, statistics])

    def read(self, field: Explanation) -> Reading:
        statistics = jnp.stack([statistic(field) for statistic in self.statistics])
        filled = (field.shown.size / classes_in(field.mix) - FULL[0]) / (FULL[1] - FULL[0])
        return Reading(stack(self.terms, field), statistics, field.shown.size, filled.clip(0, 1))

    def single_row_logits(self, terms: Array) -> Array:
        """[candidates, rows]."""
        return jnp.tensordot(self.single, terms[: len(self.single)], 1)

    def shares(self, reading: Reading) -> Array:
        """The probability of each hypothesis: each gate takes a share of what the earlier left."""
        gates = jax.nn.sigmoid((self.gates @ reading.statistics).T + self.biases).T
        taken, left = [], 1
        for gate in gates[0] * reading.fullness, *gates[1:]:
            taken.append(left * gate)
            left *= 1 - gate
        return jnp.stack([*taken, left])

    def probabilities(self, reading: Reading, excluded: Leaf = 0) -> Array:
        """[candidates, rows]. In a field of few rows, they fade into those of single rows."""
        single, others = self.single_row_logits(reading.terms), jnp.maximum(reading.size - 1, 0)
        weight = others / (others + jnp.exp(self.log_half_size))
        pools = jnp.tensordot(self.weights, reading.terms, 1)
        is_fixed_mix = jnp.arange(len(pools))[:, None, None] == 0  # which `fullness` fades
        pools = jnp.where(is_fixed_mix, pools, single + weight * (pools - single))
        experts = jax.nn.softmax(pools - excluded, 1)
        return jnp.einsum("h...,hc...->c...", self.shares(reading), experts)


def stack(terms: Sequence[Term], field: Explanation) -> Array:
    """As log probabilities [terms, candidates, rows], which is the layout that a CPU vectorises."""
    shape = field.evidence.shape[1:]
    logits = jnp.stack([jnp.broadcast_to(term(field), shape).T for term in terms])
    return jnp.maximum(jax.nn.log_softmax(logits, 1), LEAST_LOG_PROBABILITY)
