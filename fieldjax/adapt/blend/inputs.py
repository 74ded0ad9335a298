"""What the blend reads of a field: its terms for each row, and its statistics.

Of the runs, the first leaves the mix free, the second fixes it, and the third also standardises the
field. A model with one view has no third run, and its last stands in.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from fieldjax.adapt.blend import Statistics, Terms
from fieldjax.adapt.columns.views import Shown
from fieldjax.adapt.field import Field
from fieldjax.adapt.inference import CERTAIN, inlying, with_known
from fieldjax.adapt.memory import Comparison, Signs
from fieldjax.adapt.neighbours import shares_of
from fieldjax.adapt.runs import Found, Runs
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.core._pytree import Leaf

LEAST_LOG_PROBABILITY = -25.0  # so that one term's certainty cannot outvote all the others
LEAST_MISFIT = 0.05
# Added to each class's prior, where the commonest has 1. So a field's mix moves the odds between
# two classes by a factor of 6 at most: it settles a doubtful row, and overturns no clear one.
_LEAST_PRIOR = 0.2


def signs_by_row(
    geometry: StylePrior,
    x: Array,
    evidence: Array,
    known: Array,
    misfit: Array,
    comparison: Comparison,
) -> Signs:
    """From the raw view's log probabilities [rows, classes], and the misfit [runs, rows]."""
    # One known label must outweigh the evidence of any number of other rows.
    log_evidence = jnp.where(known[:, None] < 0, evidence, CERTAIN * with_known(evidence, known))
    return Signs(
        log_evidence=log_evidence,
        probabilities=jnp.exp(evidence),
        log_misfit=log_misfit(misfit[:2].min(0)),  # the first two runs are in the raw view
        reach=reach(geometry, x),
        comparison=comparison,
    )


def log_misfit(misfit: Array) -> Array:
    return jnp.log(misfit + LEAST_MISFIT)


def reach(geometry: StylePrior, x: Leaf) -> Leaf:
    """The squared length of each row along the axes that separate the classes."""
    z = geometry.embed(x)
    return (z @ _between_classes(geometry) * z).sum(1)


def _between_classes(geometry: StylePrior) -> Array:
    centred = geometry.means - geometry.mix @ geometry.means
    return geometry.mix * centred.T @ centred


def terms(field: Field, signs: Signs, found: Found, runs: Runs, geometry: StylePrior) -> Array:
    """`Terms` as log probabilities [terms, candidates, rows]."""
    among, fixed = field.among, min(1, len(found.misfit) - 1)
    # The style says nothing about a row that is like none of the classes.
    style_weights = runs.style_weights[: len(found.misfit), None] * jax.nn.sigmoid(-found.new_odds)
    likelihoods = style_weights[..., None] * found.log_likelihood
    own_mix = found.log_mix[0] - found.log_mix[0].max(1, keepdims=True)
    logits = Terms(
        evidence=among.narrow(field.evidence[0]),
        standardised_evidence=among.narrow(field.evidence[-1]),
        rarity=among.lookup(-jnp.log(geometry.mix)),
        free_mix=jnp.log(jnp.exp(own_mix) + _LEAST_PRIOR),
        free_likelihood=likelihoods[0],
        fixed_likelihood=likelihoods[fixed],
        standardised_likelihood=likelihoods[-1],
        fixed_mix=found.log_mix[fixed],
        standardised_mix=found.log_mix[-1],
        field_evidence=among.lookup(signs.log_evidence - signs.log_evidence.max()),
    )
    stacked = jnp.stack([term.T for term in jnp.broadcast_arrays(*logits)])
    return jnp.maximum(jax.nn.log_softmax(stacked, 1), LEAST_LOG_PROBABILITY)


def compare(
    field: Field, found: Found, geometry: StylePrior, mix: Array, log_jacobian: Array
) -> Comparison:
    """For each row. `log_jacobian` is that of the last run's view over the first run's.

    Each row is left out of the style that scores it, so the gains compare predictive densities.
    """
    among, evidence = field.among, field.among.narrow(field.evidence[0])
    counts = among.counts(field.votes, jnp.exp(found.log_posterior[0])) + field.earlier_counts
    free = logsumexp(found.log_likelihood[0] + among.lookup(jnp.log(shares_of(counts + 0.5))), 1)
    fixed = logsumexp(found.log_likelihood[-1] + among.lookup(jnp.log(mix)), 1) + log_jacobian
    together = logsumexp(found.log_likelihood[0] + evidence, 1)
    apart = logsumexp(among.narrow(geometry.marginal(geometry.embed(field.z[0]))) + evidence, 1)
    entropy = -(jnp.exp(found.log_posterior[-1]) * found.log_posterior[-1]).sum(1)
    weight = inlying(field, found.misfit.min(0))
    return Comparison(
        weight=weight,
        fixed_mix_gain=weight * (fixed - free),
        fixed_mix_entropy=weight * entropy,
        style_gain=weight * (together - apart),
        log_misfit=weight * log_misfit(found.misfit[0]),
    )


def statistics(
    shown: Shown,
    signs: Signs,
    *,
    geometry: StylePrior,
    mix: Array,
    usual_size: Array,
    usual_spread: Array,
) -> Array:
    """`Statistics` as an array, from the means of the `signs` over all of a source's rows."""
    classes, features = geometry.means.shape
    mean = jax.tree.map(lambda a: a / (signs.comparison.weight + 1e-12), signs.comparison)
    own_spread = spread(geometry, signs.reach - reach(geometry, shown.moments.mean[None])[0])
    divergence = signs.probabilities @ jnp.log(signs.probabilities / mix + 1e-9)
    return jnp.stack(
        Statistics(
            shortness=jnp.maximum(jnp.log(usual_size / (shown.size + 1e-6)), 0),
            log_rows_per_class=jnp.log(shown.size / classes + 0.1),
            mix_distance=jnp.sqrt(jnp.maximum(divergence, 0) + 1e-6),
            narrowness=jnp.maximum(jnp.log(usual_spread / own_spread), 0),
            fixed_mix_gain=jnp.arcsinh(4 * mean.fixed_mix_gain / features**0.5),
            fixed_mix_entropy=mean.fixed_mix_entropy / jnp.log(classes),
            style_gain=jnp.arcsinh(4 * mean.style_gain / features),
            log_misfit=mean.log_misfit,
        )
    )


def spread(geometry: StylePrior, variance: Leaf) -> Leaf:
    """A field's `variance` along the axes that separate the classes, over the training mix's."""
    between = _between_classes(geometry)
    signal = (between**2).sum()
    return (variance.clip(0) + 0.02 * signal + 1e-9) / (signal + between.trace() + 1e-9)
