"""Numbers that tell the kinds of field apart. They read only means, which a `Memory` can keep."""

import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from fieldjax.adapt.blend import Explanation, last
from fieldjax.adapt.memory import Signs
from fieldjax.adapt.neighbours import shares_of
from fieldjax.adapt.style.gaussian import StylePrior

LEAST_MISFIT = 0.05
_USUAL_MISFIT = 0.2  # in logs


def signs_by_row(geometry: StylePrior, x: Array, evidence: Array, misfit: Array) -> Signs:
    """From log probabilities [views, rows, classes], and the misfit [runs, rows]."""
    views = evidence[0], last(evidence, 1)
    p = jnp.stack([jnp.exp(log_p) for log_p in views], 1)
    entropy = jnp.stack([-(jnp.exp(log_p) * log_p).sum(1) for log_p in views], 1)
    raw, standardised = misfit[:2].min(0), last(misfit, 2)  # the first two runs are in the raw view
    misfits = log_misfit(raw), log_misfit(standardised)
    return Signs(evidence[0], evidence[0].max(1), p, entropy, *misfits, reach(geometry, x))


def log_misfit(misfit: Array) -> Array:
    return jnp.log(misfit + LEAST_MISFIT)


def size(field: Explanation) -> Array:
    """Below 0 for a field that is smaller than the training ones, and so may be a part of one."""
    return jnp.minimum(jnp.log((field.shown.size + 1e-6) / field.usual_size), 0)


def raw_likeness(field: Explanation) -> Array:
    """How near the evidence comes to the fixed mix."""
    return likeness(field.signs.probabilities[0], field.mix)


def sharpening(field: Explanation) -> Array:
    """How much surer the evidence is once the field is standardised."""
    mix = field.geometry.mix
    return (field.signs.entropy[0] - field.signs.entropy[1]) / -(mix @ jnp.log(mix))


def excess_misfit(field: Explanation) -> Array:
    """Rows that fit badly even once standardised have another mix, or share no one style."""
    return jnp.maximum(field.signs.log_misfit - _USUAL_MISFIT, 0)


def sharing(field: Explanation) -> Array:
    """How much likelier a row is for the style that the others show. Pooled sources show none."""
    geometry, evidence = field.geometry, field.evidence[0]
    alone = field.among.narrow(geometry.marginal(geometry.embed(field.x)))
    gains = logsumexp(field.found.log_likelihood[0] + evidence, 1) - logsumexp(alone + evidence, 1)
    return jnp.arcsinh(4 * shares_of(field.shown.weights) @ gains / field.x.shape[1])


def regret(field: Explanation) -> Array:
    """What one label for all rows costs."""
    return jnp.log(field.signs.best_log_evidence - field.signs.log_evidence.max() + 0.05)


def spread(field: Explanation) -> Array:
    """The variance along the axes that separate the classes, over that of the training mix."""
    between = _between(field.geometry)
    signal = (between**2).sum()
    own = field.signs.reach - reach(field.geometry, field.shown.moments.mean[None])[0]
    return jnp.log((jnp.maximum(own, 0) + 0.02 * signal + 1e-9) / (signal + between.trace() + 1e-9))


def likeness(shares: Array, mix: Array) -> Array:
    return -jnp.sqrt(jnp.maximum(shares @ jnp.log(shares / mix + 1e-9), 0) + 1e-6)


def _between(geometry: StylePrior) -> Array:
    """The covariance of the class means."""
    centred = geometry.means - geometry.mix @ geometry.means
    return geometry.mix * centred.T @ centred


def reach(geometry: StylePrior, x: Array) -> Array:
    z = geometry.embed(x)
    return (z @ _between(geometry) * z).sum(1)
