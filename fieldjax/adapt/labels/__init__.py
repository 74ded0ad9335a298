"""Which labels go together in a field.

A label prior adds to each row's logits what the other rows' labels say about it. Several may act at
once: the class mix, time order, and one of the user's own.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from fieldjax.adapt.field import Field


class LabelPrior(Protocol):
    """A pytree of arrays."""

    def init(self, field: Field) -> Any:
        """Whatever the prior carries from step to step, as a pytree."""

    def step(self, state: Any, field: Field, logits: Array, labels: Array) -> tuple[Any, Array]:
        """The next state, and what to add to `logits` [rows, classes], given soft `labels`."""


@dataclasses.dataclass(frozen=True)
class LabelConfig:
    slack: float = 0.3  # of a fixed mix, where the training fields' counts are random draws
    tiny_field_slack: float = 3.0  # fewer rows than classes cannot show a mix
    script_share: float = 0.5  # of changes of label that follow training's. The rest go anywhere.
    long_gap: float = 10.0  # this many usual steps of time break a chain
    lags: int = 4  # that show order, so that short runs do not pass for the long ones of training


DEFAULTS = LabelConfig()


class Opinion(NamedTuple):
    """Where one label prior stands."""

    state: Any
    log_prior: Array  # [rows, candidates]


def first_opinions(priors: tuple[LabelPrior, ...], field: Field) -> tuple[Opinion, ...]:
    return tuple(Opinion(prior.init(field), jnp.zeros_like(field.evidence)) for prior in priors)


def next_opinions(
    priors: tuple[LabelPrior, ...],
    opinions: tuple[Opinion, ...],
    field: Field,
    logits: Array,
    labels: Array,
) -> tuple[Opinion, ...]:
    """Each prior takes a step in turn, on the logits with what all the others add."""
    now = list(opinions)
    for k, prior in enumerate(priors):
        others = sum(opinion.log_prior for opinion in now[:k] + now[k + 1 :])
        state, added = prior.step(now[k].state, field, logits + others, labels)
        now[k] = Opinion(state, jnp.broadcast_to(added, logits.shape).astype(logits.dtype))
    return tuple(now)
