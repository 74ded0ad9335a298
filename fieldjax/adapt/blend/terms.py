"""Logits that each say something about every row's class."""

import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid

from fieldjax.adapt.blend import Explanation, last


def raw_evidence(field: Explanation) -> Array:
    return field.evidence[0]


def standardised_evidence(field: Explanation) -> Array:
    return last(field.evidence, 1)


def rarity(field: Explanation) -> Array:
    """It takes the training mix out of the evidence."""
    return field.among.lookup(-jnp.log(field.geometry.mix))


def mean_evidence(field: Explanation) -> Array:
    return field.among.lookup(field.signs.log_evidence)


def free_likelihood(field: Explanation) -> Array:
    return likelihood(field, 0)


def fixed_likelihood(field: Explanation) -> Array:
    return likelihood(field, 1)


def standardised_likelihood(field: Explanation) -> Array:
    return likelihood(field, 2)


def free_mix(field: Explanation) -> Array:
    return field.found.log_mix[0]


def fixed_mix(field: Explanation) -> Array:
    return last(field.found.log_mix, 1)


def fixed_posterior(field: Explanation) -> Array:
    return posterior(field, 1)


def likelihood(field: Explanation, run: int) -> Array:
    """It says nothing of a row that is like none of the classes."""
    weights = last(field.runs.style_weights, run) * sigmoid(-last(field.found.new_odds, run))
    return weights[:, None] * last(field.found.log_likelihood, run)


def posterior(field: Explanation, run: int) -> Array:
    """The run's own answer, but with known rows judged like all others."""
    evidence = jnp.tensordot(last(field.runs.evidence_weights, run), field.evidence, 1)
    return evidence + likelihood(field, run) + last(field.found.log_mix, run)
