"""Which labels go together in a field. A label prior is a pytree with an `init` and a `step`."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt._candidates import Candidates
from fieldjax.core._pytree import Leaf, pytree

_SINKHORN_STEPS = 12  # in each step of inference, which starts from the last one's biases
_LARGEST_BIAS = 15.0
_TINY_FIELD_SLACK = 3.0  # few rows cannot show a mix


class Field(NamedTuple):
    """What inference knows of one field."""

    z: Array  # [rows, features], in the style prior's basis
    evidence: Array  # [rows, candidates] log probabilities
    weights: Array  # [rows], 0 for padding
    votes: Array  # [rows]: the weights, shared out among near copies
    known: Array  # [rows] class numbers, or -1
    earlier_counts: Array  # [classes], of a stream's earlier rows
    earlier_sums: Array  # [classes, features]
    among: Candidates

    @property
    def size(self) -> Array:
        """How many independent rows there are."""
        return self.votes.sum() + self.earlier_counts.sum()


class LabelPrior(Protocol):
    """What the other rows' labels say about each row's."""

    def init(self, field: Field) -> Any:
        """Whatever the prior carries from step to step, as a pytree."""

    def step(self, state: Any, field: Field, logits: Array, labels: Array) -> tuple[Any, Array]:
        """The next state, and what to add to `logits` [rows, classes], given soft `labels`."""


def classes_in(mix: Array) -> Array:
    """How many classes have a share. A declared mix may leave some out."""
    return (mix > 1e-8).sum().astype(mix.dtype)


@pytree
class FreeMix:
    """The field has a mix of its own, under a Dirichlet prior around the training `mix`."""

    mix: Leaf
    concentration: Leaf

    def init(self, field: Field) -> tuple:
        return ()

    def step(self, state: Any, field: Field, logits: Array, labels: Array) -> tuple[Any, Array]:
        # Known rows were picked for their class, so they say nothing about the others' mix.
        counts = field.among.counts(field.votes * (field.known < 0), labels)
        others = jnp.maximum(field.among.lookup(counts + field.earlier_counts) - labels, 0)
        return state, jnp.log(others / field.among.lookup(self.mix) + self.concentration)


@pytree
class FixedMix:
    """The field has this `mix`, by Sinkhorn's scaling. A `slack` above 0 loosens the constraint."""

    mix: Leaf
    slack: Leaf

    def init(self, field: Field) -> Array:
        return jnp.zeros_like(field.earlier_counts)

    def step(self, bias: Array, field: Field, logits: Array, labels: Array) -> tuple[Array, Array]:
        among, weights, earlier = field.among, field.weights, field.earlier_counts
        wanted = (weights.sum() + earlier.sum()) * self.mix + 1e-12
        shortfall = jnp.maximum(1 - field.size / classes_in(self.mix), 0)
        slack = self.slack + _TINY_FIELD_SLACK * shortfall**2
        p = jnp.maximum(jax.nn.softmax(logits + among.lookup(bias)), 1e-20)

        def balance(_: int, change: Array) -> Array:
            scale = jnp.exp(change)
            counts = scale * among.counts(weights / among.mix(p, scale), p) + earlier + 1e-12
            new = (bias + change + jnp.log(wanted) - jnp.log(counts)) / (1 + slack)
            return jnp.clip(new, -_LARGEST_BIAS, _LARGEST_BIAS) - bias

        bias = bias + lax.fori_loop(0, _SINKHORN_STEPS, balance, jnp.zeros_like(bias))
        return bias, jnp.broadcast_to(among.lookup(bias), logits.shape)


@pytree
class AnyMix:
    """`fixed` where its slack is finite, and otherwise `free`: one compiled program serves both."""

    free: FreeMix
    fixed: FixedMix

    def init(self, field: Field) -> Array:
        return self.fixed.init(field)

    def step(self, bias: Array, field: Field, logits: Array, labels: Array) -> tuple[Array, Array]:
        return lax.cond(
            jnp.isfinite(self.fixed.slack),
            lambda: self.fixed.step(bias, field, logits, labels),
            lambda: self.free.step(bias, field, logits, labels),
        )
