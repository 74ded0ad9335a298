"""Soft labels and style of one field, each inferred from the other: an `init` and a `step`."""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.adapt._candidates import MANY_CLASSES, AllClasses, Shortlist
from fieldjax.adapt._label_prior import AnyMix, Field, FixedMix, FreeMix, LabelPrior
from fieldjax.adapt._style import (
    TAILS,
    StylePrior,
    distances,
    marginal_log_likelihood,
    posterior,
    student,
)
from fieldjax.core._numerics import argmax, as_float, full_precision
from fieldjax.core._pytree import pytree
from fieldjax.core._status import Info, Status
from fieldjax.field._snt import row_weights

CERTAIN = 1e4  # the margin of a known label, in nats
_RAMP = 6  # steps until guessed labels have their full weight
_MOST_STEPS = 24
_SETTLED = 3e-3  # the share of labels that may still move in a step
_SMALL = 256  # rows. In fewer, one that drifts can yet tip the others, so they must settle further.
_STRAY, _STRAY_SHARPNESS = 6.0, 1.0  # the misfit for each feature at which a row counts for half
_DAMPING = 1 / 3  # of the steps after the ramp, which could otherwise swing to and fro


@pytree
class Adaptation:
    """What `adapt_field` found. The first three are [rows, classes]."""

    log_posterior: Array
    log_likelihood: Array  # of each row, under the style that the other rows show
    log_mix: Array  # what the label prior adds to the evidence
    offsets: Array  # δ: [classes, features], in the prior's basis


class Problem(NamedTuple):
    """log p(labels | field) = evidence + style_weight · style + label prior."""

    field: Field
    style: StylePrior
    style_weight: Array
    label_prior: LabelPrior
    smooth: ArrayLike = True  # in the rows, at some cost. Models from version 1 files are not.


class State(NamedTuple):
    steps: Array
    labels: Array  # soft: [rows, candidates]
    misfit: Array  # [rows]: squared distances from their classes
    prior_state: Any
    moved: Array  # the share of labels that the last step moved
    found: Adaptation


def init(problem: Problem) -> State:
    """No style, and no labels but the known ones."""
    field = problem.field
    given = field.among.narrow(jax.nn.one_hot(field.known, len(problem.style.mix)))
    given, misfit = given.astype(field.z.dtype), jnp.full_like(field.votes, field.z.shape[1])
    nothing = Adaptation(given, given, given, field.earlier_sums)
    prior_state = problem.label_prior.init(field)
    return State(jnp.int32(0), given, misfit, prior_state, jnp.ones_like(field.size), nothing)


def step(problem: Problem, state: State) -> State:
    """The style given the labels, and then the labels given the style."""
    field, labels = problem.field, state.labels
    offsets, squares, log_det = _style_step(problem, state)
    likelihood = student(squares, log_det, field.z.shape[1])
    logits = field.evidence + problem.style_weight * likelihood
    # A row far from every class may be of a new one, which is no part of the field's mix.
    belongs = jax.nn.sigmoid(_STRAY_SHARPNESS * (_STRAY - state.misfit / field.z.shape[1]))
    belongs = jnp.where(problem.smooth, belongs, 1)
    members = field._replace(weights=field.weights * belongs, votes=field.votes * belongs)
    prior_state, log_prior = problem.label_prior.step(state.prior_state, members, logits, labels)
    log_prior = jnp.broadcast_to(log_prior, logits.shape)
    log_posterior = jax.nn.log_softmax(logits + log_prior)
    new = jnp.exp(log_posterior)
    moved = field.weights @ jnp.abs(new - labels).sum(1) / (2 * field.weights.sum() + 1e-12)
    labels = new + _DAMPING * (state.steps > _RAMP) * (labels - new)
    found = Adaptation(log_posterior, likelihood, log_prior, offsets)
    misfit = jnp.einsum("nc,nc->n", new, squares)
    return State(state.steps + 1, labels, misfit, prior_state, moved, found)


def _style_step(problem: Problem, state: State) -> tuple[Array, Array, Array]:
    """δ, and each row's `distances` to the classes that it moves."""
    field, style, labels = problem.field, problem.style, state.labels
    z, among = field.z, field.among
    # Guessed labels count for little at first, so that the classes do not chase early errors.
    ramp = (field.size / len(style.mix) + 1) ** (jnp.minimum(state.steps / _RAMP, 1) - 1)
    typical = (TAILS + z.shape[1]) / (TAILS + state.misfit)  # Student's weights
    say = typical * jnp.where(field.known < 0, ramp, 1)
    counts = among.counts(field.votes * say, labels) + field.earlier_counts
    sums = among.sums(labels * (field.votes * say)[:, None], z) + field.earlier_sums
    residuals = sums - counts[:, None] * style.means
    offsets, variances = posterior(style.factors, style.spread, counts, residuals)
    centres = style.means + offsets
    squares, log_det = distances(among, z, centres, variances)

    # No row may vouch for itself: take each out of its own class again, as far as that class leads.
    place = argmax(labels)
    best, is_best = among.classes(place), jnp.arange(labels.shape[1]) == place[:, None]
    lead = labels.max(1) - problem.smooth * jnp.where(is_best, 0, labels).max(1)
    share = jnp.minimum(lead * say, counts[best])
    rest = jnp.maximum(1 - variances[best] * share[:, None], 1e-3)
    without = variances[best] / rest
    apart = (((z - centres[best]) / rest) ** 2 / (1 + without)).sum(1, keepdims=True)
    log_det = jnp.where(is_best, jnp.log1p(without).sum(1, keepdims=True), log_det)
    return offsets, jnp.where(is_best, apart, squares), log_det


def _unsettled(problem: Problem, state: State) -> Array:
    smallness = jnp.minimum(problem.field.weights.sum() / _SMALL, 1)
    moving = state.moved > _SETTLED * jnp.where(problem.smooth, smallness**2, 1)
    return (state.steps <= _RAMP) | (moving & (state.steps < _MOST_STEPS))


@jax.custom_jvp
def _settle(problem: Problem) -> State:
    return lax.while_loop(partial(_unsettled, problem), partial(step, problem), init(problem))


@_settle.defjvp
@full_precision
def _settle_jvp(primals: tuple, tangents: tuple) -> tuple:
    """The same steps in a loop of fixed length, which can be run backward."""

    def unrolled(problem: Problem) -> State:
        @jax.checkpoint
        def once(_: Array, state: State) -> State:
            return lax.cond(_unsettled(problem, state), step, lambda _, same: same, problem, state)

        return lax.fori_loop(0, _MOST_STEPS, once, init(problem))

    return jax.jvp(unrolled, primals, tangents)


def infer(problem: Problem) -> tuple[State, Info]:
    """Steps until the labels settle. The last state's `found` covers all classes."""
    field, state = problem.field, _settle(problem)
    found, widen = state.found, field.among.widen
    surplus = field.evidence + problem.style_weight * found.log_likelihood - found.log_posterior
    bound = field.weights @ (jnp.exp(found.log_posterior) * surplus).sum(1)
    bound /= field.weights.sum() + 1e-12
    status = jnp.where(state.moved > _SETTLED, Status.STEP_LIMIT, Status.OK)
    status = jnp.where(jnp.isfinite(bound), status, Status.NOT_FINITE).astype(jnp.int32)
    by_row = widen(found.log_posterior, 25), widen(found.log_likelihood, 250)
    found = Adaptation(*by_row, widen(found.log_mix, 0), found.offsets)
    return state._replace(found=found), Info(state.steps, bound, status)


def observe(
    style: StylePrior,
    x: Array,
    evidence: Array | None,
    weights: Array,
    independence: ArrayLike,
    known: Array,
    earlier: tuple[Array, Array],
    shortlists: bool = True,
) -> Field:
    """A field in the basis of `style`, with shortlists where the classes are many."""
    z, classes = jnp.where(weights[:, None] > 0, x, 0) @ style.basis, len(style.mix)
    given = CERTAIN * jax.nn.one_hot(known, classes, dtype=x.dtype)
    among: AllClasses | Shortlist = AllClasses()
    if shortlists and classes >= MANY_CLASSES:
        ranking = marginal_log_likelihood(style, z) if evidence is None else evidence
        among = Shortlist.of(lax.stop_gradient(ranking) + given)
    evidence = jnp.log(style.mix) if evidence is None else evidence
    evidence = among.narrow(jnp.where(known[:, None] < 0, evidence, given - CERTAIN))
    votes, (counts, sums) = weights * independence, earlier
    return Field(z, evidence, weights, votes, known, counts, sums @ style.basis, among)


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
    known = jnp.full(len(x), -1) if known is None else jnp.asarray(known)
    earlier = earlier or (jnp.zeros_like(prior.mix), jnp.zeros_like(prior.means))
    evidence = None if anchor is None else jnp.asarray(anchor)
    field = observe(prior, x, evidence, row_weights(x, weights), independence, known, earlier)
    mix = AnyMix(FreeMix(prior.mix, prior.concentration), FixedMix(prior.mix, slack))
    state, info = infer(Problem(field, prior, jnp.asarray(temper), mix))
    return state.found, info
