"""The blend: a gated log-linear pool of a row's evidence and of what the runs of inference found.

    log p(class | row) = Σ_t w_t(field) term_t(row, class) + constant

Two gates set the weights for each field. The first asks whether the field has the training mix of
classes, and moves between two sets of weights. The second asks whether its rows share one style,
and scales the terms that depend on that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.core._pytree import Leaf, pytree

HELD_OPEN = 50.0  # a bias that no statistic can overcome
_LEAST_OPEN = 0.2  # the first gate counts as shut below this


class Terms(NamedTuple):
    """Logits [rows, candidates], or a weight for each."""

    evidence: Leaf = 0.0
    standardised_evidence: Leaf = 0.0
    rarity: Leaf = 0.0  # takes the training mix out of the evidence
    free_mix: Leaf = 0.0  # the field's own mix, which moves a row's odds by a bounded factor
    # The second gate scales the rest.
    free_likelihood: Leaf = 0.0  # under the style that each of the three runs found
    fixed_likelihood: Leaf = 0.0
    standardised_likelihood: Leaf = 0.0
    fixed_mix: Leaf = 0.0  # what holds the second and the third run to the training mix
    standardised_mix: Leaf = 0.0
    field_evidence: Leaf = 0.0  # the mean over the field, for fields that have one label


_RESTS_ON_STYLE = np.arange(len(Terms._fields)) >= Terms._fields.index("free_likelihood")
_STANDARDISED = np.array(Terms._fields) == "standardised_evidence"
_ALWAYS = ~(_RESTS_ON_STYLE | _STANDARDISED)


class GateStatistics(NamedTuple):
    """Numbers that describe a field, or a weight for each."""

    shortness: Leaf = 0.0  # above 0 if it is smaller than a training field, and may be part of one
    log_rows_per_class: Leaf = 0.0
    mix_distance: Leaf = 0.0  # of its mean evidence from the training mix
    narrowness: Leaf = 0.0  # above 0 if it varies less than a training field, from class to class
    fixed_mix_gain: Leaf = 0.0  # how much better the fixed mix explains its rows than a free one
    fixed_mix_entropy: Leaf = 0.0  # of the labels, under the fixed mix
    style_gain: Leaf = 0.0  # how much better one style explains its rows than a style for each
    log_misfit: Leaf = 0.0  # of the rows to their moved classes


class BlendInputs(NamedTuple):
    """What the blend weighs. The last three are for one field, or have a last axis of rows."""

    terms: Leaf  # [terms, candidates, rows] log probabilities: the layout that a CPU vectorises
    statistics: Leaf  # [statistics]
    size: Leaf  # independent rows
    fullness: Leaf  # 0 where the rows are too few to have the fixed mix, up to 1


@pytree
class Blend:
    single: Leaf  # the weight of the evidence, for a row without a field
    weights: Leaf  # [2, terms]: for a field with the fixed mix, and for any other
    gates: Leaf  # [2, statistics]: of the fixed mix, and of a shared style
    biases: Leaf  # [2]
    log_half_size: Leaf  # the log of the other rows at which the free pool has half its weight

    @classmethod
    def of(
        cls,
        *,
        single: float,
        fixed: Terms,
        free: Terms,
        mix_gate: GateStatistics,
        style_gate: GateStatistics,
        biases: tuple[float, float],
        log_half_size: float,
    ) -> "Blend":
        return cls(
            single=np.array(single, np.float32),
            weights=np.array([fixed, free], np.float32),
            gates=np.array([mix_gate, style_gate], np.float32),
            biases=np.array(biases, np.float32),
            log_half_size=np.array(log_half_size, np.float32),
        )

    def opened(self, inputs: BlendInputs) -> Array:
        """[2]: how far the field has the fixed mix, and how far its rows share a style."""
        return jax.nn.sigmoid((self.gates @ inputs.statistics).T + self.biases).T

    def fixed_share(self, inputs: BlendInputs) -> Array:
        """The weight of the fixed-mix pool. Its logits are sharp, so a little would dominate."""
        has_mix = self.opened(inputs)[0]
        return inputs.fullness * jnp.maximum(has_mix - _LEAST_OPEN, 0) / (1 - _LEAST_OPEN)

    def logits(self, inputs: BlendInputs) -> Array:
        """[candidates, rows]."""
        has_mix, has_style = self.opened(inputs)

        def pools(terms: np.ndarray) -> Array:
            return jnp.tensordot(self.weights * terms, inputs.terms, 1)

        fixed, free = pools(_ALWAYS) + has_style * pools(_RESTS_ON_STYLE)
        # A few rows cannot be held to the mix, but they can be standardised if they are like it.
        standardised = pools(_STANDARDISED)
        fixed, free = fixed + standardised[0], free + has_mix * standardised[1]

        single, others = self.single_row_logits(inputs), jnp.maximum(inputs.size - 1, 0)
        free = single + others / (others + jnp.exp(self.log_half_size)) * (free - single)
        share = self.fixed_share(inputs)
        return share * fixed + (1 - share) * free

    def single_row_logits(self, inputs: BlendInputs) -> Array:
        return self.single * inputs.terms[0]


# What a declared mix gets: the posterior of the run that imposes it in the raw view.
FIXED_RUN = Terms(evidence=1, fixed_likelihood=1, fixed_mix=1)
