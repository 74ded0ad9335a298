"""The soft labels and the style of one field, each inferred from the other.

The batch, the stream and the gradient all run this `init` and `step`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt.field import Field
from fieldjax.adapt.labels import LabelPrior, Opinion, first_opinions, next_opinions
from fieldjax.adapt.style import TAILS, StyleModel
from fieldjax.core._pytree import pytree, static
from fieldjax.core._status import Info, Status

CERTAIN = 1e4  # the margin of a known label, in nats
_NEGLIGIBLE = -40.0  # a log probability. Products of smaller ones would be subnormal, and slow.


@pytree
class InferenceConfig:
    steps: int = static(default=12)  # later ones turn as many labels to wrong as to right
    ramp: int = static(default=6)  # steps until guessed labels have their full weight
    damping: float = static(default=1 / 3)  # of later steps, which could swing to and fro
    stray_misfit: float = static(default=6.0)  # at which a row counts for half in the class mix
    settled: float = static(default=3e-3)  # the share of labels that a step may move, for `Info`


class Problem(NamedTuple):
    """log p(labels | field) = field.evidence + style_weight · style + label priors."""

    field: Field
    style: StyleModel
    style_weight: Array
    label_priors: tuple[LabelPrior, ...]
    config: InferenceConfig


class State(NamedTuple):
    """Arrays by class are [rows, candidates]."""

    steps: Array
    labels: Array  # soft
    misfit: Array  # [rows]: of each to its class
    opinions: tuple[Opinion, ...]  # of the label priors
    log_likelihood: Array  # under the style that the other rows show
    log_posterior: Array
    moved: Array  # the share of labels that the last step moved
    busy_steps: Array  # up to the last that moved more than a few


def init(problem: Problem) -> State:
    """No style, and no labels but the known ones."""
    field, zero = problem.field, jnp.zeros((), jnp.int32)
    labels = jnp.where(field.known[:, None] < 0, 0, jnp.exp(field.evidence))
    opinions, misfit = first_opinions(problem.label_priors, field), jnp.ones_like(field.votes)
    return State(zero, labels, misfit, opinions, labels, labels, misfit[0], zero)


def step(problem: Problem, state: State) -> State:
    """The style given the labels, and then the labels given the style."""
    field, labels, config = problem.field, state.labels, problem.config
    fit = problem.style.fit(field, _trust(problem, state)[:, None] * labels)
    logits = field.evidence + problem.style_weight * fit.log_likelihood

    # A row far from every class may be of a new one, which is no part of the field's mix.
    belongs = jax.nn.sigmoid(config.stray_misfit - state.misfit)
    members = field._replace(weights=field.weights * belongs, votes=field.votes * belongs)
    opinions = next_opinions(problem.label_priors, state.opinions, members, logits, labels)
    log_posterior = jax.nn.log_softmax(logits + sum(o.log_prior for o in opinions))

    new, steps = jnp.exp(jnp.maximum(log_posterior, _NEGLIGIBLE)), state.steps + 1
    moved = field.weights @ abs(new - labels).sum(1) / (2 * field.weights.sum() + 1e-12)
    busy = jnp.where(moved > config.settled, steps, state.busy_steps)
    labels = jnp.where(state.steps > config.ramp, new + config.damping * (labels - new), new)
    misfit = (new * fit.misfit).sum(1)
    return State(steps, labels, misfit, opinions, fit.log_likelihood, log_posterior, moved, busy)


def _trust(problem: Problem, state: State) -> Array:
    """How much each row's label counts toward the style.

    Guessed labels count for little at first, so that the classes do not chase early errors. A row
    that fits badly counts for less, as under Student's distribution.
    """
    field, (classes, features) = problem.field, problem.field.earlier_means.shape
    progress = jnp.minimum(state.steps.astype(field.z.dtype) / problem.config.ramp, 1)
    ramp = (field.size / classes + 1) ** (progress - 1)
    typical = (TAILS + features) / (TAILS + features * state.misfit)
    return typical * jnp.where(field.known < 0, ramp, 1)


def infer(problem: Problem) -> State:
    """A fixed number of steps: it can be run backward, and no field waits for another."""
    once = jax.checkpoint(lambda _, state: step(problem, state), prevent_cse=False)
    return lax.fori_loop(0, problem.config.steps, once, init(problem))


def report(problem: Problem, state: State) -> Info:
    """The objective is the variational bound for each row, without the label priors."""
    field = problem.field
    logits = field.evidence + problem.style_weight * state.log_likelihood
    surplus = (jnp.exp(state.log_posterior) * (logits - state.log_posterior)).sum(1)
    bound = field.weights @ surplus / (field.weights.sum() + 1e-12)
    status = jnp.where(state.moved > problem.config.settled, Status.STEP_LIMIT, Status.OK)
    status = jnp.where(jnp.isfinite(bound), status, Status.NOT_FINITE).astype(jnp.int32)
    return Info(jnp.minimum(state.busy_steps + 1, state.steps), bound, status)


def with_known(evidence: Array, known: Array) -> Array:
    """Log probabilities [rows, classes], with each known row certain of its label."""
    given = CERTAIN * (jax.nn.one_hot(known, evidence.shape[1], dtype=evidence.dtype) - 1)
    return jnp.where(known[:, None] < 0, evidence, given)
