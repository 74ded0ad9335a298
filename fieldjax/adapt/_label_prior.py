"""Which labels go together in a field. A label prior is a pytree with an `init` and a `step`."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from fieldjax.adapt._candidates import Candidates
from fieldjax.core._arrays import xp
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
        return self.votes.sum(-1) + self.earlier_counts.sum(-1)


class LabelPrior(Protocol):
    """What the other rows' labels say about each row's."""

    def init(self, field: Field) -> Any:
        """Whatever the prior carries from step to step, as a pytree."""

    def step(self, state: Any, field: Field, logits: Array, labels: Array) -> tuple[Any, Array]:
        """The next state, and what to add to `logits` [rows, classes], given soft `labels`."""


def classes_in(mix: Array) -> Array:
    """How many classes have a share. A declared mix may leave some out."""
    return (mix > 1e-8).sum(-1).astype(mix.dtype)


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
        others = xp.maximum(field.among.lookup(counts + field.earlier_counts) - labels, 0)
        imagined = self.concentration[..., None, None]
        return state, xp.log(others / field.among.lookup(self.mix) + imagined)


@pytree
class FixedMix:
    """The field has this `mix`, by Sinkhorn's scaling. A `slack` above 0 loosens the constraint."""

    mix: Leaf
    slack: Leaf

    def init(self, field: Field) -> Array:
        return xp.zeros_like(field.earlier_counts)

    def step(self, bias: Array, field: Field, logits: Array, labels: Array) -> tuple[Array, Array]:
        among, weights, earlier = field.among, field.weights, field.earlier_counts
        wanted = xp.log((weights.sum(-1) + earlier.sum(-1))[..., None] * self.mix + 1e-12)
        shortfall = xp.maximum(1 - field.size / classes_in(self.mix), 0)
        stiffness = 1 / (1 + self.slack + _TINY_FIELD_SLACK * shortfall**2)[..., None]
        p, earlier = xp.maximum(xp.softmax(logits + among.lookup(bias)), 1e-20), earlier + 1e-12

        def balance(_: int, new: Array) -> Array:
            scale = xp.exp(new - bias)
            counts = scale * among.counts(weights / among.mix(p, scale), p) + earlier
            new = stiffness * (new + wanted - xp.log(counts))
            return xp.minimum(xp.maximum(new, -_LARGEST_BIAS), _LARGEST_BIAS)

        found = xp.fori_loop(0, _SINKHORN_STEPS, balance, bias)
        return found, xp.broadcast_to(among.lookup(found), logits.shape)


@pytree
class AnyMix:
    """`fixed` where its slack is finite, and otherwise `free`: one compiled program serves both."""

    free: FreeMix
    fixed: FixedMix

    def init(self, field: Field) -> Array:
        return self.fixed.init(field)

    def step(self, bias: Array, field: Field, logits: Array, labels: Array) -> tuple[Array, Array]:
        return xp.cond(
            xp.isfinite(self.fixed.slack),
            lambda: self.fixed.step(bias, field, logits, labels),
            lambda: self.free.step(bias, field, logits, labels),
        )
