"""What the blend reads of a field: its terms for each row, and the statistics of its gates.

`states` are the results of the runs in `_adapter.py`, stacked. Where a model has fewer than three
runs, its last stands in for the later ones.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from fieldjax.classify._adapter import Adapter, class_spread
from fieldjax.classify._blend import BlendInputs, GateStatistics, Terms
from fieldjax.classify._field import CERTAIN, Field, with_known
from fieldjax.classify._inference import State, inlying
from fieldjax.classify._label_priors import classes_in
from fieldjax.classify._stats import RowMeasures, log_misfit, reach
from fieldjax.classify._style import StyleModel, StylePrior
from fieldjax.core._numerics import shares_of
from fieldjax.learners._views import Moments

LEAST_LOG_PROBABILITY = -25.0  # so that one term's certainty cannot outvote all the others
# Rows for each class, over which a field goes from showing no class mix to showing one in full.
FULL_FIELD = 0.5, 0.9
# Added to each class's prior, where the commonest has 1. So a field's mix moves the odds between
# two classes by a factor of 6 at most: it settles a doubtful row, and overturns no clear one.
_LEAST_PRIOR = 0.2


def measure_rows(
    adapter: Adapter, field: Field, states: State, *, moments: Moments, size: Array
) -> RowMeasures:
    """For each row. Each is left out of the style that scores it, so gains are in prediction."""
    prior, among, evidence = adapter.style_prior, field.among, field.evidence[0]
    free_run, last_run = states.log_likelihood[0], states.log_likelihood[-1]

    counts = among.counts(field.votes, jnp.exp(states.log_posterior[0])) + field.earlier_counts
    free = logsumexp(free_run + among.lookup(jnp.log(shares_of(counts + 0.5))), 1)
    fixed = logsumexp(last_run + among.lookup(jnp.log(adapter.mix)), 1)
    if len(states.misfit) > 2:  # the last run is in the standardised view, so it needs a Jacobian
        fixed += jnp.log(adapter.views.gains(moments, size)).sum() + _log_volume(
            adapter.runs.styles
        )

    together = logsumexp(free_run + among.narrow(evidence), 1)
    apart = logsumexp(among.narrow(prior.marginal(prior.embed(field.z[0])) + evidence), 1)
    entropy = -(jnp.exp(states.log_posterior[-1]) * states.log_posterior[-1]).sum(1)
    inlier = inlying(field, states.misfit.min(0))
    # One known label must outweigh the evidence of any number of other rows.
    decisive = CERTAIN * with_known(evidence, field.known)
    return RowMeasures(
        log_evidence=jnp.where(field.known[:, None] < 0, evidence, decisive),
        probabilities=jnp.exp(evidence),
        log_misfit=log_misfit(states.misfit[:2].min(0)),
        reach=reach(prior, field.z[0]),
        inlier=inlier,
        fixed_mix_gain=inlier * (fixed - free),
        fixed_mix_entropy=inlier * entropy,
        style_gain=inlier * (together - apart),
        free_log_misfit=inlier * log_misfit(states.misfit[0]),
    )


def _log_volume(styles: StyleModel) -> Array | float:
    """Of the standardised view's `embed`, over the raw one's. A user's own style gives none."""
    return styles.log_det[1] - styles.log_det[0] if isinstance(styles, StylePrior) else 0.0


def blend_inputs(
    adapter: Adapter,
    field: Field,
    states: State,
    *,
    means: RowMeasures,
    moments: Moments,
    size: Array,
) -> BlendInputs:
    """`means`, `moments` and `size` are over all rows of the source, earlier ones included."""
    fullness = jnp.interp(size / classes_in(adapter.mix), jnp.array(FULL_FIELD), jnp.arange(2.0))
    return BlendInputs(
        terms=_terms(adapter, field, states, means),
        statistics=jnp.stack(_gate_statistics(adapter, means, moments, size)),
        size=size,
        fullness=jnp.ones_like(fullness) if adapter.one_class else fullness,
    )


def _terms(adapter: Adapter, field: Field, states: State, means: RowMeasures) -> Array:
    """`Terms` as log probabilities [terms, candidates, rows]."""
    among, runs = field.among, len(states.misfit)
    fixed = min(1, runs - 1)
    # The style says nothing about a row that is like none of the classes.
    style_weights = adapter.runs.style_weights[:runs, None] * jax.nn.sigmoid(-states.new_odds)
    likelihoods = style_weights[..., None] * states.log_likelihood
    own_mix = states.log_mix[0] - states.log_mix[0].max(1, keepdims=True)
    logits = Terms(
        evidence=among.narrow(field.evidence[0]),
        standardised_evidence=among.narrow(field.evidence[-1]),
        rarity=among.lookup(-jnp.log(adapter.style_prior.mix)),
        free_mix=jnp.log(jnp.exp(own_mix) + _LEAST_PRIOR),
        free_likelihood=likelihoods[0],
        fixed_likelihood=likelihoods[fixed],
        standardised_likelihood=likelihoods[-1],
        fixed_mix=states.log_mix[fixed],
        standardised_mix=states.log_mix[-1],
        field_evidence=among.lookup(means.log_evidence - means.log_evidence.max()),
    )
    stacked = jnp.stack([term.T for term in jnp.broadcast_arrays(*logits)])
    return jnp.maximum(jax.nn.log_softmax(stacked, 1), LEAST_LOG_PROBABILITY)


def _gate_statistics(
    adapter: Adapter, means: RowMeasures, moments: Moments, size: Array
) -> GateStatistics:
    prior, inliers = adapter.style_prior, means.inlier + 1e-12
    classes, features = prior.means.shape
    spread = class_spread(prior, means.reach - reach(prior, moments.mean[None])[0])
    divergence = means.probabilities @ jnp.log(means.probabilities / adapter.mix + 1e-9)
    return GateStatistics(
        shortness=jnp.maximum(jnp.log(adapter.usual_size / (size + 1e-6)), 0),
        log_rows_per_class=jnp.log(size / classes + 0.1),
        mix_distance=jnp.sqrt(jnp.maximum(divergence, 0) + 1e-6),
        narrowness=jnp.maximum(jnp.log(adapter.usual_spread / spread), 0),
        fixed_mix_gain=jnp.arcsinh(4 * means.fixed_mix_gain / inliers / features**0.5),
        fixed_mix_entropy=means.fixed_mix_entropy / inliers / jnp.log(classes),
        style_gain=jnp.arcsinh(4 * means.style_gain / inliers / features),
        log_misfit=means.free_log_misfit / inliers,
    )
