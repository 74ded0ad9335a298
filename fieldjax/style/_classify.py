"""The whole classifier as pure functions: one field, and its cleaned rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._numerics import argmax, full_precision
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._status import Info
from fieldjax.style._adapt import log_likelihood
from fieldjax.style._embedding import Embedding
from fieldjax.style._experts import Experts, consult, single_opinions
from fieldjax.style._known import corrected
from fieldjax.style._prior import StylePrior, posterior
from fieldjax.style._trust import Trust, belief, blend, single_rows
from fieldjax.style._views import Earlier


@pytree
class StyleModel:
    """A fitted `FieldClassifier`. The functions here take rows that are already embedded."""

    embedding: Embedding
    experts: Experts
    trust: Trust
    adapts: Leaf  # if not, only a field with known labels is adapted to
    log_class_weights: Array


@pytree
class Verdict:
    """What `classify_field` found."""

    log_probabilities: Array  # [rows, classes]
    independence: Array  # [rows]
    changed: Array  # how many labels differ from those of single rows
    training_mix: Array  # the probability that the field has it
    info: Info

    @property
    def members(self) -> Array:
        """Soft labels, shared out among near copies."""
        return jnp.exp(self.log_probabilities) * self.independence[:, None]

    def weighted(self, model: StyleModel) -> Array:
        return jax.nn.log_softmax(self.log_probabilities + model.log_class_weights)


def classify_rows(model: StyleModel, x: Array) -> Array:
    """Log probabilities [rows, classes] of rows that come without a field."""
    return single_rows(model.trust, single_opinions(model.experts, x))


def classify_field(
    model: StyleModel, x: Array, weights: Array, known: Array | None, earlier: Earlier | None = None
) -> Verdict:
    """Blends the experts' opinions on one field. `known` is -1 where the label is not.

    With None in its place, the work on known labels is left out of the program.
    """
    labels = jnp.full(len(x), -1) if known is None else known
    earlier = earlier or model.experts.no_earlier_rows()
    opinions, info, own = consult(model.experts, x, weights, labels, earlier)
    plain, adapts = single_rows(model.trust, opinions.single), model.adapts | (labels >= 0).any()
    found = jnp.where(adapts, blend(model.trust, opinions), plain)
    if known is not None:
        arguments = found, x @ model.experts.raw_prior.basis, known, weights
        found = lax.cond((known >= 0).any(), corrected, lambda found, *_: found, *arguments)
        given = 1e4 * (jax.nn.one_hot(known, found.shape[1], dtype=x.dtype) - 1)
        found = jnp.where(known[:, None] < 0, found, given)
    changed = ((weights > 0) & (argmax(found) != argmax(plain))).sum()
    return Verdict(found, own, changed, adapts * belief(model.trust, opinions), info)


def _offsets(prior: StylePrior, x: Array, members: Array) -> tuple[Array, Array]:
    """The posterior mean and variance of δ, given soft labels."""
    counts = members.sum(0)
    w, g = posterior(prior.factors, prior.spread, counts)
    residuals = members.T @ (x @ prior.basis) - counts[:, None] * prior.means
    return w @ (g * (w.T @ residuals)), w**2 @ g


@full_precision
def style_size(prior: StylePrior, x: Array, weights: Array, verdict: Verdict) -> Array:
    """How far the field's classes lie from their means, over what the prior expects."""
    members = verdict.members * weights[:, None]
    counts, (offsets, variances) = members.sum(0), _offsets(prior, x, members)
    expected = counts @ (prior.factors**2).sum(1) * prior.spread.sum()
    return jnp.sqrt(counts @ (offsets**2 + variances).sum(1) / (expected + 1e-12))


@full_precision
def remove_style(
    prior: StylePrior, x: Array, weights: Array, verdict: Verdict, columns: Array, means: Array
) -> Array:
    """Moves `columns` [rows, any], whose class means in training were `means`, by a smooth map.

    Each class's offset in these columns is smoothed over classes as the prior says. A row loses a
    blend of the offsets that depends on its position alone, so neighbours move together.
    """
    members = verdict.members * weights[:, None]
    counts, (offsets, variances) = members.sum(0), _offsets(prior, x, members)
    nearness = log_likelihood(x @ prior.basis, prior.means + offsets, variances)
    w, g = posterior(prior.factors, prior.spread.mean(keepdims=True), counts)
    moves = w @ (g * (w.T @ (members.T @ columns - counts[:, None] * means)))
    return columns - jax.nn.softmax(nearness + jnp.log(counts + 1e-3)) @ moves
