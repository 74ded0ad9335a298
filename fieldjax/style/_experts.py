"""Every opinion on one field: single rows, a free class mix, and the training mix in each view."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._status import Info
from fieldjax.style._adapt import adapt_field, classes_in, marginal_log_likelihood
from fieldjax.style._anchor import Anchor
from fieldjax.style._prior import StylePrior
from fieldjax.style._views import Earlier, Reference, independence, view_maps


@pytree
class Experts:
    """An anchor and a style prior for each view. The first view is the raw rows."""

    reference: Reference
    anchors: tuple[Anchor, ...]
    priors: StylePrior  # stacked
    tempers: Leaf  # [1 + views]: with the mix free, then with it held in each view
    mix: Leaf  # [classes]: the proportions to hold
    slack: Leaf

    @property
    def raw_prior(self) -> StylePrior:
        return jax.tree.map(lambda a: a[0], self.priors)

    def no_earlier_rows(self) -> Earlier:
        prior = self.raw_prior
        return Earlier(*(jnp.zeros_like(a) for a in (prior.mix, prior.means, prior.basis)))


@pytree
class Opinions:
    """Log probabilities as [experts, rows, classes], and what says whom to believe."""

    single: Array  # the anchor, the prior without a field, and the training mix
    free: Array  # the adapted likelihood, and the field's own mix
    held: Array  # the adapted posterior in each view, then each view's anchor
    cues: Leaf  # each grows with the evidence that the field has the mix that was held
    size: Array  # independent rows
    fullness: Array  # 0 where the rows are too few to have that mix, up to 1


def _log_probabilities(*logits: Array) -> Array:
    """Floored, so that one expert's certainty cannot outvote all the others."""
    return jnp.maximum(jax.nn.log_softmax(jnp.stack(jnp.broadcast_arrays(*logits))), -25)


@full_precision
def single_opinions(experts: Experts, x: Array) -> Array:
    """`Opinions.single`, which needs no field."""
    prior = experts.raw_prior
    marginal = marginal_log_likelihood(prior, x @ prior.basis)
    return _log_probabilities(experts.anchors[0](x), marginal, jnp.log(prior.mix))


@full_precision
def consult(
    experts: Experts, x: Array, weights: Array, known: Array, earlier: Earlier
) -> tuple[Opinions, Info, Array]:
    """The opinions on one field, how its adaptations ended, and its rows' independence."""
    classes, views = len(experts.mix), len(experts.anchors)
    own = independence(x, weights, experts.reference.copy_distance)
    size, total = weights @ own + earlier.counts.sum(), weights.sum() + 1e-12
    single = single_opinions(experts, x)
    held = views if 2 * len(x) > classes else 0  # a smaller field has no fullness

    matrices, shifts, log_dets = view_maps(experts.reference, x, weights, size, earlier, held or 1)
    rows = x @ matrices + shifts[:, None]
    sums = earlier.sums @ matrices + earlier.counts[:, None] * shifts[:, None]
    anchors = _log_probabilities(single[0], *(experts.anchors[v](rows[v]) for v in range(1, held)))

    def adapt(run: tuple[Array, Array, Array]) -> tuple[Array, Array, Array, Info]:
        view, temper, slack = run
        prior = jax.tree.map(lambda a: jnp.asarray(a)[view], experts.priors)
        mix = jnp.where(jnp.isfinite(slack), experts.mix, prior.mix)
        found, info = adapt_field(
            dataclasses.replace(prior, mix=mix),
            rows[view],
            weights,
            anchor=anchors[view],
            known=known,
            temper=temper,
            slack=slack,
            independence=own,
            earlier=(earlier.counts, sums[view]),
        )
        return found.log_posterior, found.log_likelihood, found.log_mix, info

    slacks = jnp.array([jnp.inf, *[experts.slack] * held], x.dtype)
    runs = jnp.array([0, *range(held)]), experts.tempers[: 1 + held], slacks
    posteriors, likelihoods, log_mixes, info = lax.map(adapt, runs)

    def likeness(log_posterior: Array) -> Array:
        counts = weights @ jnp.exp(log_posterior) + earlier.counts + 1e-9
        shares = counts / counts.sum()
        return -jnp.sqrt(jnp.maximum(shares @ jnp.log(shares / experts.mix), 0) + 1e-6)

    # How well each run explains the raw rows: the Jacobians make the views comparable.
    fit = jnp.einsum("enc,enc->en", jnp.exp(posteriors), likelihoods - posteriors) @ weights / total
    fit += jnp.append(log_dets[0], log_dets[:held]) + experts.priors.log_det[runs[0]]
    gains = jnp.zeros(views, x.dtype).at[:held].set(jnp.arcsinh(fit[1:] - fit[0]))
    shortfall = jnp.minimum(jnp.log((size + 1e-6) / experts.reference.size), 0)
    cues = jnp.append(jnp.stack([shortfall, likeness(posteriors[0]), likeness(single[0])]), gains)

    free = _log_probabilities(experts.tempers[0] * likelihoods[0], log_mixes[0])
    in_views = jnp.zeros((2 * views, *free.shape[1:]), x.dtype)
    if held:
        # The posteriors again, but with known rows judged like all others.
        logits = anchors + experts.tempers[1:, None, None] * likelihoods[1:] + log_mixes[1:]
        in_views = jnp.concatenate([_log_probabilities(*logits), anchors])
    fullness = jnp.clip(2.5 * size / classes_in(experts.mix) - 1.25, 0, 1)
    summary = Info(info.steps.max(), info.objective[0], info.status.max())
    return Opinions(single, free, in_views, cues, size, fullness), summary, own
