"""The soft labels and the style of one field, each inferred from the other.

The batch, the stream and the gradient all run this `init` and `step`.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt.field import Field
from fieldjax.adapt.labels import LabelPrior, Opinion, first_opinions, next_opinions
from fieldjax.adapt.neighbours import shares_of
from fieldjax.adapt.style import TAILS, StyleFit, StyleModel
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._status import Info, Status

CERTAIN = 1e4  # the margin of a known label, in nats
SURE = 40.0  # log odds that leave no doubt
_GROSS_MISFIT = 12.0  # times the usual one. The rows of a broad class reach half of that.
_NEGLIGIBLE = -40.0  # a log probability. Products of smaller ones would be subnormal, and slow.


@pytree
class InferenceConfig:
    steps: int = static(default=12)  # later ones turn as many labels to wrong as to right
    ramp: int = static(default=6)  # steps until guessed labels have their full weight
    damping: float = static(default=1 / 3)  # of later steps, which could swing to and fro
    large_field: int = static(default=64)  # rows. Fewer have less to settle, and take fewer steps.
    log_new_share: float = static(default=-2.0)  # the prior of a new class, beside a known one's
    stray_misfit: float = static(default=6.0)  # at which a row counts for half in the class mix
    settled: float = static(default=3e-3)  # the share of labels that a step may move, for `Info`

    def pace(self, rows: Leaf) -> Leaf:
        """The share of `steps` and of `ramp` that a field of so many rows takes."""
        return (rows.clip(1, self.large_field) / self.large_field) ** 0.5

    def steps_for(self, rows: Leaf) -> Leaf:
        return (self.steps * self.pace(rows) + 1e-4).astype("int32").clip(1)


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
    labels: Array  # soft, and given that the row is of a known class
    misfit: Array  # [rows]: of each to its class
    new_odds: Array  # [rows]: the log odds that it is of a class that training lacked
    opinions: tuple[Opinion, ...]  # of the label priors
    log_likelihood: Array  # under the style that the other rows show
    log_posterior: Array
    moved: Array  # the share of labels that the last step moved
    busy_steps: Array  # up to the last that moved more than a few


def init(problem: Problem) -> State:
    """No style, no new class, and no labels but the known ones."""
    field, zero = problem.field, jnp.zeros((), jnp.int32)
    labels = jnp.where(field.known[:, None] < 0, 0, jnp.exp(field.evidence))
    opinions, ones = first_opinions(problem.label_priors, field), jnp.ones_like(field.votes)
    return State(zero, labels, ones, -SURE * ones, opinions, labels, labels, ones[0], zero)


def step(problem: Problem, state: State) -> State:
    """The style given the labels, and then the labels given the style."""
    field, labels, config = problem.field, state.labels, problem.config
    progress = state.steps / (config.ramp * config.pace(field.rows))
    ramp, typical = _trust(field, progress, state.misfit)
    belongs = belonging(state.new_odds, field.known)
    members = (ramp * typical * belongs * inlying(field, state.misfit))[:, None] * labels
    fit = problem.style.fit(field._replace(strays=ramp * (1 - belongs)), members)
    logits = field.evidence + problem.style_weight * fit.log_likelihood

    # Neither a new class nor an outlier is a part of the field's mix.
    counted = belongs * jax.nn.sigmoid(config.stray_misfit - state.misfit)
    mixed = field._replace(weights=field.weights * counted, votes=field.votes * counted)
    opinions = next_opinions(problem.label_priors, state.opinions, mixed, logits, labels)
    log_prior = sum(opinion.log_prior for opinion in opinions)
    log_known = jax.nn.logsumexp(logits + log_prior, 1)
    log_posterior = logits + log_prior - log_known[:, None]

    new, steps = jnp.exp(jnp.maximum(log_posterior, _NEGLIGIBLE)), state.steps + 1
    moved = field.weights @ abs(new - labels).sum(1) / (2 * field.weights.sum() + 1e-12)
    busy = jnp.where(moved > config.settled, steps, state.busy_steps)
    labels = jnp.where(progress > 1, new + config.damping * (labels - new), new)
    by_row = labels, (new * fit.misfit).sum(1), _new_odds(problem, fit, log_known, log_prior)
    return State(steps, *by_row, opinions, fit.log_likelihood, log_posterior, moved, busy)


def belonging(new_odds: Array, known: Array) -> Array:
    """The probability that each row is of a class that training had."""
    return jnp.where(known < 0, jax.nn.sigmoid(-new_odds), 1)


def inlying(field: Field, misfit: Array) -> Array:
    """1, or 0 for a gross outlier. Under a very large style all rows fit badly, and none is one."""
    usual = jnp.exp(jnp.maximum(shares_of(field.weights) @ jnp.log(misfit + 1e-3), 0))
    return jnp.where(field.known < 0, jax.nn.sigmoid(_GROSS_MISFIT - misfit / usual), 1)


def _trust(field: Field, progress: Array, misfit: Array) -> tuple[Array, Array]:
    """Two factors on how much each row's label counts toward the style.

    Guessed labels count for little at first, so that the classes do not chase early errors. A row
    that fits badly counts for less, as under Student's distribution.
    """
    classes, features = field.earlier_means.shape
    ramp = (field.size / classes + 1) ** (jnp.minimum(progress, 1) - 1)
    return jnp.where(field.known < 0, ramp, 1), (TAILS + features) / (TAILS + features * misfit)


def _new_odds(problem: Problem, fit: StyleFit, log_known: Array, log_prior: Any) -> Array:
    """The log odds that each row is of none of the classes.

    The label priors want the new class as much as their average one. So a row does not leave a
    class that they lack.
    """
    if fit.log_new is None:
        return jnp.full_like(log_known, -SURE)
    wanted = jnp.maximum(log_prior, log_prior.max(1, keepdims=True) - SURE).mean(1)
    gain = (problem.style_weight * fit.log_new + wanted - log_known).clip(-SURE, SURE)
    # Where the average row gains, the cause is a large style, which the rows must be left to show.
    gain -= jnp.maximum(shares_of(problem.field.weights) @ gain, 0)
    share = problem.config.log_new_share - math.log(len(problem.field.earlier_counts))
    return jnp.maximum(gain + share, -SURE)


def infer(problem: Problem) -> State:
    """The number of steps is fixed beforehand, so it can be run backward.

    Fields are batched by size, so none waits for a much larger one.
    """
    field, config = problem.field, problem.config
    steps, most = config.steps_for(field.rows), int(config.steps_for(np.array(len(field.weights))))

    def once(k: Array, state: State) -> State:
        return jax.tree.map(partial(jnp.where, k < steps), step(problem, state), state)

    return lax.fori_loop(0, most, jax.checkpoint(once, prevent_cse=False), init(problem))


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
