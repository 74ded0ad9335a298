"""Label priors for the shares of the classes in a field."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt.field import Field
from fieldjax.adapt.labels import DEFAULTS
from fieldjax.core._pytree import Leaf, pytree, static

_LARGEST_BIAS = 15.0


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
    rounds: int = static(default=6)  # in each step of inference, from the last one's biases

    def init(self, field: Field) -> Array:
        return jnp.zeros_like(field.earlier_counts)

    def step(self, bias: Array, field: Field, logits: Array, labels: Array) -> tuple[Array, Array]:
        among, weights, earlier = field.among, field.weights, field.earlier_counts
        wanted = jnp.log((weights.sum() + earlier.sum()) * self.mix + 1e-12)
        shortfall = jnp.maximum(1 - field.size / classes_in(self.mix), 0)
        # The rows at hand need not make up for what the earlier ones lacked.
        slack = self.slack + DEFAULTS.slack * earlier.sum() / (field.size + 1e-12)
        stiffness = 1 / (1 + slack + DEFAULTS.tiny_field_slack * shortfall**2)
        p = jnp.maximum(jax.nn.softmax(logits + among.lookup(bias)), 1e-20)

        def balance(_: int, new: Array) -> Array:
            scale = jnp.exp(new - bias)
            counts = scale * among.counts(weights / among.mix(p, scale), p) + earlier + 1e-12
            new = stiffness * (new + wanted - jnp.log(counts))
            return jnp.clip(new, -_LARGEST_BIAS, _LARGEST_BIAS)

        found = lax.fori_loop(0, self.rounds, balance, bias)
        return found, jnp.broadcast_to(among.lookup(found), logits.shape)


@pytree
class AnyMix:
    """`fixed` where its slack is finite, and otherwise `free`: one compiled program serves both."""

    free: FreeMix
    fixed: FixedMix

    def init(self, field: Field) -> Array:
        return self.fixed.init(field)

    def step(self, bias: Array, field: Field, logits: Array, labels: Array) -> tuple[Array, Array]:
        is_fixed = jnp.isfinite(self.fixed.slack)
        return lax.cond(is_fixed, self.fixed.step, self.free.step, bias, field, logits, labels)
