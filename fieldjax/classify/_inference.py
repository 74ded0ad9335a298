"""Infers the soft labels and the style of one field, each from the other.

This is mean-field inference in the model

    log p(labels | field) = evidence(row) + τ · style(rows, labels) + label priors(labels).

Besides the known classes, a row may belong to one *new class* that training lacked. Such rows
count toward neither the style nor the class mix.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.classify._field import Field
from fieldjax.classify._label_priors import (
    LabelPrior,
    PriorStates,
    init_priors,
    step_priors,
    total_log_prior,
)
from fieldjax.classify._style import STUDENT_DOF, StyleFit, StyleModel
from fieldjax.core._numerics import shares_of
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._status import Info, Status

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
    """One run of inference on one field."""

    field: Field
    style: StyleModel
    style_weight: Array  # τ
    label_priors: tuple[LabelPrior, ...]  # the first is that of the class mix
    config: InferenceConfig


class State(NamedTuple):
    """Arrays by class are [rows, candidates]."""

    steps: Array
    labels: Array  # soft, and given that the row is of a known class
    misfit: Array  # [rows]: the squared distance from its moved class, near 1 for a typical row
    new_odds: Array  # [rows]: the log odds that it is of the new class
    priors: PriorStates
    log_likelihood: Array  # under the style that the other rows show
    log_posterior: Array
    busy_steps: Array  # up to the last that moved more than a few labels

    @property
    def log_mix(self) -> Array:
        """What the prior of the class mix adds to the logits."""
        return self.priors[0][1]


def init(problem: Problem) -> State:
    """No style, no new class, and no labels but the known ones."""
    field, zero = problem.field, jnp.zeros((), jnp.int32)
    labels = jnp.where(field.known[:, None] < 0, 0, jnp.exp(field.evidence))
    return State(
        steps=zero,
        labels=labels,
        misfit=jnp.ones_like(field.votes),
        new_odds=jnp.full_like(field.votes, -SURE),
        priors=init_priors(problem.label_priors, field),
        log_likelihood=jnp.zeros_like(labels),
        log_posterior=jnp.zeros_like(labels),
        busy_steps=zero,
    )


def step(problem: Problem, state: State) -> State:
    """Updates the style given the labels, and then the labels given the style."""
    field, config = problem.field, problem.config
    progress = state.steps / (config.ramp * config.pace(field.rows))

    # The style. Guessed labels count for little at first, so that classes do not chase early
    # errors. A row that fits badly counts for less, as under Student's distribution.
    classes, features = field.earlier_means.shape
    ramp = jnp.where(
        field.known < 0, (field.size / classes + 1) ** (jnp.minimum(progress, 1) - 1), 1
    )
    typical = (STUDENT_DOF + features) / (STUDENT_DOF + features * state.misfit)
    belongs = in_known_class(state.new_odds, field.known)
    members = (ramp * typical * belongs * inlying(field, state.misfit))[:, None] * state.labels
    fit = problem.style.fit(field._replace(strays=ramp * (1 - belongs)), members)
    logits = field.evidence + problem.style_weight * fit.log_likelihood

    # The label priors. Neither the new class nor an outlier is a part of the field's mix.
    counted = belongs * jax.nn.sigmoid(config.stray_misfit - state.misfit)
    mixed = field._replace(weights=field.weights * counted, votes=field.votes * counted)
    priors = step_priors(
        problem.label_priors, state.priors, mixed, logits=logits, labels=state.labels
    )
    log_prior = total_log_prior(priors)

    # The labels. Once the ramp is over they are damped, since they could oscillate.
    log_known = jax.nn.logsumexp(logits + log_prior, 1)
    log_posterior = logits + log_prior - log_known[:, None]
    labels = jnp.exp(jnp.maximum(log_posterior, _NEGLIGIBLE))
    moved = field.weights @ abs(labels - state.labels).sum(1) / (2 * field.weights.sum() + 1e-12)
    return State(
        steps=state.steps + 1,
        labels=jnp.where(progress > 1, labels + config.damping * (state.labels - labels), labels),
        misfit=(labels * fit.misfit).sum(1),
        new_odds=_new_odds(problem, fit, log_known=log_known, log_prior=log_prior),
        priors=priors,
        log_likelihood=fit.log_likelihood,
        log_posterior=log_posterior,
        busy_steps=jnp.where(moved > config.settled, state.steps + 1, state.busy_steps),
    )


def infer(problem: Problem) -> State:
    """Runs a number of steps that follows from the field's size, so `jax.grad` can reverse it."""
    field, config = problem.field, problem.config
    steps = config.steps_for(field.rows)
    most = int(config.steps_for(np.array(len(field.weights))))  # for a field without padding

    def step_or_stay(k: Array, state: State) -> State:
        return jax.tree.map(functools.partial(jnp.where, k < steps), step(problem, state), state)

    return lax.fori_loop(0, most, jax.checkpoint(step_or_stay, prevent_cse=False), init(problem))


def in_known_class(new_odds: Array, known: Array) -> Array:
    """The probability that each row is of a class that training had."""
    return jnp.where(known < 0, jax.nn.sigmoid(-new_odds), 1)


def inlying(field: Field, misfit: Array) -> Array:
    """1, or 0 for a gross outlier. Under a very large style all rows fit badly, and none is one."""
    usual = jnp.exp(jnp.maximum(shares_of(field.weights) @ jnp.log(misfit + 1e-3), 0))
    return jnp.where(field.known < 0, jax.nn.sigmoid(_GROSS_MISFIT - misfit / usual), 1)


def _new_odds(problem: Problem, fit: StyleFit, *, log_known: Array, log_prior: Array) -> Array:
    """The log odds that each row is of none of the classes.

    The new class gets the mean of the known classes' log priors. Otherwise every row of a class
    that the priors disfavour would move to it.
    """
    if fit.log_new is None:
        return jnp.full_like(log_known, -SURE)
    wanted = jnp.maximum(log_prior, log_prior.max(1, keepdims=True) - SURE).mean(1)
    gain = (problem.style_weight * fit.log_new + wanted - log_known).clip(-SURE, SURE)
    # Where the average row gains, the cause is a large style, which the rows must be left to show.
    gain -= jnp.maximum(shares_of(problem.field.weights) @ gain, 0)
    share = problem.config.log_new_share - math.log(len(problem.field.earlier_counts))
    return jnp.maximum(gain + share, -SURE)


def solver_info(problem: Problem, state: State) -> Info:
    """The objective is the variational bound for each row, without the label priors.

    Inference stops after its planned steps by design, so labels that still move are no fault.
    """
    field = problem.field
    logits = field.evidence + problem.style_weight * state.log_likelihood
    surplus = (jnp.exp(state.log_posterior) * (logits - state.log_posterior)).sum(1)
    bound = field.weights @ surplus / (field.weights.sum() + 1e-12)
    status = jnp.where(jnp.isfinite(bound), Status.OK, Status.NOT_FINITE).astype(jnp.int32)
    return Info(
        steps=jnp.minimum(state.busy_steps + 1, state.steps), objective=bound, status=status
    )
