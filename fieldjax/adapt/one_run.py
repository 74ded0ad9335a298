"""One run of inference, for those who bring their own evidence and want no blend."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fieldjax.adapt.candidates import AllClasses, Shortlist
from fieldjax.adapt.field import Field
from fieldjax.adapt.inference import CERTAIN, InferenceConfig, Problem, infer, report, with_known
from fieldjax.adapt.labels.mix import AnyMix, FixedMix, FreeMix
from fieldjax.adapt.plan import MANY_CLASSES
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.core._numerics import as_float, full_precision
from fieldjax.core._pytree import pytree
from fieldjax.core._status import Info
from fieldjax.field._snt import row_weights

# There is no blend to make up for a run that stops early, or that takes a class for a new one.
_UNHURRIED = InferenceConfig(steps=24, large_field=1, log_new_share=-CERTAIN)


@pytree
class Adaptation:
    """What `adapt_field` found. The first three are [rows, classes]."""

    log_posterior: Array
    log_likelihood: Array  # of each row, under the style that the other rows show
    log_mix: Array  # what the label prior adds to the evidence
    offsets: Array  # δ: [classes, features], in the prior's basis


@jax.jit
@full_precision
def adapt_field(
    prior: StylePrior,
    x: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    anchor: ArrayLike | None = None,
    known: ArrayLike | None = None,
    temper: ArrayLike = 0.5,
    slack: ArrayLike = jnp.inf,
    independence: ArrayLike = 1.0,
    earlier: tuple[Array, Array] | None = None,
) -> tuple[Adaptation, Info]:
    """Labels one field under a style prior. It can be differentiated.

    From 256 classes on, each row moves among the 48 that the evidence, or the prior, ranks first.

    Args:
      prior: from `fit_style_prior`.
      x: [rows, features].
      weights: [rows]. Weight 0 is padding.
      anchor: the evidence: [rows, classes] log probabilities from any classifier of single rows.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      temper: the weight of the style's likelihood beside the evidence.
      slack: 0 holds the class counts to `prior.mix`, more loosens that, and infinity frees them.
      independence: [rows], 1 / k for each of k near copies of a row.
      earlier: counts [classes] and sums [classes, features] of this field's earlier rows.

    Returns:
      The `Adaptation`, and an `Info` whose objective is the variational bound for each row,
      without the prior of the class mix.
    """
    x = as_float(x)
    chex.assert_rank(x, 2)
    weights, classes = row_weights(x, weights), len(prior.mix)
    z = prior.embed(jnp.where(weights[:, None] > 0, x, 0))
    known = jnp.full(len(x), -1) if known is None else jnp.asarray(known)
    evidence = jnp.log(prior.mix) if anchor is None else jnp.asarray(anchor)
    evidence = jnp.broadcast_to(evidence, (len(x), classes)).astype(z.dtype)
    evidence = with_known(jnp.where(weights[:, None] > 0, evidence, 0), known)
    among: AllClasses | Shortlist = AllClasses()
    if classes >= MANY_CLASSES:
        among = Shortlist.of(with_known(prior.marginal(z), known) if anchor is None else evidence)
    counts, sums = earlier or (jnp.zeros(classes, z.dtype), jnp.zeros_like(prior.means, z.dtype))
    before = counts, prior.embed(sums / (counts[:, None] + 1e-12))
    by_row = weights, weights * independence, known, 0 * weights
    field = Field(z, among.narrow(evidence), *by_row, *before, among)
    field = field if earlier else field.without_a_past()
    fixed = FixedMix(prior.mix, jnp.asarray(slack), rounds=12)
    mix = AnyMix(FreeMix(prior.mix, prior.concentration), fixed)
    problem = Problem(field, prior, jnp.asarray(temper), (mix,), _UNHURRIED)
    state = infer(problem)
    by_class = among.widen(state.log_posterior, 25), among.widen(state.log_likelihood, 250)
    log_mix, offsets = (
        among.widen(state.opinions[0].log_prior, 0),
        prior.offsets(field, state.labels),
    )
    return Adaptation(*by_class, log_mix, offsets[0]), report(problem, state)
