"""Soft labels and style of one field, each inferred from the other: an `init` and a `step`."""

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
from fieldjax.core._arrays import WithDerivative, xp
from fieldjax.core._numerics import argmax, as_float, full_precision
from fieldjax.core._pytree import pytree
from fieldjax.core._status import Info, Status
from fieldjax.field._snt import row_weights

CERTAIN = 1e4  # the margin of a known label, in nats
_NEGLIGIBLE = -40.0  # a log probability. Products of smaller ones would be subnormal, and slow.
_RAMP = 6  # steps until guessed labels have their full weight
MOST_STEPS = 24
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
    most_steps: ArrayLike = MOST_STEPS  # or fewer


class State(NamedTuple):
    steps: Array
    labels: Array  # soft: [rows, candidates]
    misfit: Array  # [rows]: squared distances from their classes
    prior_state: Any
    moved: Array  # the share of labels that the last step moved
    found: Adaptation


def init(problem: Problem) -> State:
    """No style, and no labels but the known ones."""
    field, (classes, features) = problem.field, problem.style.means.shape[-2:]
    given = field.among.narrow(xp.one_hot(field.known, classes, dtype=field.z.dtype))
    misfit, moved = xp.full_like(field.votes, features), xp.ones_like(field.size)
    nothing = Adaptation(given, given, given, field.earlier_sums)
    steps = xp.zeros_like(moved, "int32")
    return State(steps, given, misfit, problem.label_prior.init(field), moved, nothing)


def step(problem: Problem, state: State) -> State:
    """The style given the labels, and then the labels given the style."""
    field, labels, features = problem.field, state.labels, problem.field.z.shape[-1]
    offsets, squares, log_det = _style_step(problem, state)
    likelihood = student(squares, log_det, features)
    logits = field.evidence + problem.style_weight[..., None, None] * likelihood
    # A row far from every class may be of a new one, which is no part of the field's mix.
    belongs = xp.sigmoid(_STRAY_SHARPNESS * (_STRAY - state.misfit / features))
    belongs = xp.where(problem.smooth, belongs, 1)
    members = field._replace(weights=field.weights * belongs, votes=field.votes * belongs)
    prior_state, log_prior = problem.label_prior.step(state.prior_state, members, logits, labels)
    log_prior = xp.broadcast_to(log_prior, logits.shape)
    log_posterior = xp.log_softmax(logits + log_prior)
    new = xp.exp(xp.maximum(log_posterior, _NEGLIGIBLE))
    change = labels - new
    moved = xp.vecmat(field.weights, abs(change)).sum(-1) / (2 * field.weights.sum(-1) + 1e-12)
    labels = new + _DAMPING * (state.steps > _RAMP).astype(new.dtype)[..., None, None] * change
    found = Adaptation(log_posterior, likelihood, log_prior, offsets)
    return State(state.steps + 1, labels, (new * squares).sum(-1), prior_state, moved, found)


def _style_step(problem: Problem, state: State) -> tuple[Array, Array, Array]:
    """δ, and each row's `distances` to the classes that it moves."""
    field, style, labels = problem.field, problem.style, state.labels
    z, among, (classes, features) = field.z, field.among, style.means.shape[-2:]
    # Guessed labels count for little at first, so that the classes do not chase early errors.
    ramp = (field.size / classes + 1) ** xp.minimum(state.steps.astype(z.dtype) / _RAMP - 1, 0)
    typical = (TAILS + features) / (TAILS + state.misfit)  # Student's weights
    say = typical * xp.where(field.known < 0, ramp[..., None], 1)
    counts = among.counts(field.votes * say, labels) + field.earlier_counts
    sums = among.sums(labels * (field.votes * say)[..., None], z) + field.earlier_sums
    residuals = sums - counts[..., None] * style.means
    offsets, variances = posterior(style.factors, style.spread, counts, residuals)
    centres = style.means + offsets
    squares, log_det = distances(among, z, centres, variances)

    # No row may vouch for itself: take each out of its own class again, as far as that class leads.
    place = argmax(labels)
    is_best, best = xp.one_hot(place, labels.shape[-1], dtype=z.dtype), among.classes(place)
    others = 1 - is_best
    count, centre, variance = (xp.own_at(a, best) for a in (counts, centres, variances))
    lead = labels.max(-1) - problem.smooth * (others * labels).max(-1)
    rest = xp.maximum(1 - variance * xp.minimum(lead * say, count)[..., None], 1e-3)
    apart = xp.row_sums((z - centre) ** 2 / (rest * (rest + variance)))
    log_det = is_best * xp.row_sums(xp.log(1 + variance / rest)) + others * log_det
    return offsets, is_best * apart + others * squares, log_det


def _unsettled(problem: Problem, state: State) -> Array:
    smallness = xp.minimum(problem.field.weights.sum(-1) / _SMALL, 1)
    moving = state.moved > _SETTLED * xp.where(problem.smooth, smallness**2, 1)
    return (state.steps <= _RAMP) | (moving & (state.steps < problem.most_steps))


@WithDerivative
def _settle(problem: Problem) -> State:
    return xp.while_loop(_unsettled, step, problem, init(problem))


@_settle.defjvp
@full_precision
def _settle_jvp(primals: tuple, tangents: tuple) -> tuple:
    """The same steps in a loop of fixed length, which can be run backward."""

    def unrolled(problem: Problem) -> State:
        @jax.checkpoint
        def once(_: Array, state: State) -> State:
            return lax.cond(_unsettled(problem, state), step, lambda _, same: same, problem, state)

        return lax.fori_loop(0, MOST_STEPS, once, init(problem))

    return jax.jvp(unrolled, primals, tangents)


def infer(problem: Problem) -> tuple[State, Info]:
    """Steps until the labels settle. The last state's `found` covers all classes."""
    field, state = problem.field, _settle(problem)
    found, widen = state.found, field.among.widen
    logits = field.evidence + problem.style_weight[..., None, None] * found.log_likelihood
    surplus = (xp.exp(found.log_posterior) * (logits - found.log_posterior)).sum(-1)
    bound = xp.vecdot(field.weights, surplus) / (field.weights.sum(-1) + 1e-12)
    status = xp.where(state.moved > _SETTLED, Status.STEP_LIMIT, Status.OK)
    status = xp.where(xp.isfinite(bound), status, Status.NOT_FINITE).astype("int32")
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
    z, classes = xp.where(weights[..., None] > 0, x, 0) @ style.basis, style.mix.shape[-1]
    given = CERTAIN * xp.one_hot(known, classes, dtype=x.dtype)
    among: AllClasses | Shortlist = AllClasses()
    if shortlists and classes >= MANY_CLASSES:
        ranking = marginal_log_likelihood(style, z) if evidence is None else evidence
        among = Shortlist.of(lax.stop_gradient(ranking) + given)
    evidence = jnp.log(style.mix) if evidence is None else evidence
    evidence = among.narrow(xp.where(known[..., None] < 0, evidence, given - CERTAIN))
    votes, (counts, sums) = weights * independence, earlier
    return Field(
        z, xp.along_rows(evidence), weights, votes, known, counts, sums @ style.basis, among
    )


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
    mix = AnyMix(FreeMix(prior.mix, prior.concentration), FixedMix(prior.mix, jnp.asarray(slack)))
    state, info = infer(Problem(field, prior, jnp.asarray(temper), mix))
    return state.found, info
