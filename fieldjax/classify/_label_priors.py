"""Which labels go together in a field: the `LabelPrior` protocol, and priors of the class mix."""

from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.classify._field import Field
from fieldjax.core._pytree import Leaf, pytree, static

SLACK = 0.3  # of a fixed mix, where the class counts of training fields are random draws
_TINY_FIELD_SLACK = 3.0  # fewer rows than classes cannot show a mix
_LARGEST_BIAS = 15.0


class LabelPrior(Protocol):
    """Adds to each row's logits what the other rows' labels say about it.

    It must be a pytree of arrays that JAX can trace. Several priors act together: the class mix,
    time order, and one of your own.
    """

    def init(self, field: Field) -> Any:
        """Returns whatever the prior carries from step to step, as a pytree."""

    def step(self, state: Any, field: Field, logits: Array, labels: Array) -> tuple[Any, Array]:
        """Takes one step.

        Args:
          state: from `init` or the last step.
          field: the field.
          logits: [rows, classes] from the evidence, the style and all other priors.
          labels: [rows, classes] the soft labels after the last step.

        Returns:
          The next state, and what to add to `logits`.
        """


# For each of several priors: its own state, and what it adds to the logits.
PriorStates = tuple[tuple[Any, Array], ...]


def init_priors(priors: Sequence[LabelPrior], field: Field) -> PriorStates:
    return tuple((prior.init(field), jnp.zeros_like(field.evidence)) for prior in priors)


def step_priors(
    priors: Sequence[LabelPrior], states: PriorStates, field: Field, *, logits: Array, labels: Array
) -> PriorStates:
    """Each prior takes a step in turn, on the logits with what all the others add."""
    now = list(states)
    for k, prior in enumerate(priors):
        others = total_log_prior(now[:k] + now[k + 1 :])
        state, added = prior.step(now[k][0], field, logits + others, labels)
        now[k] = state, jnp.broadcast_to(added, logits.shape).astype(logits.dtype)
    return tuple(now)


def total_log_prior(states: Sequence[tuple[Any, Array]]) -> Leaf:
    return sum(added for _, added in states)


def classes_in(mix: Array) -> Array:
    """How many classes have a share. A declared mix may leave some out."""
    return (mix > 1e-8).sum().astype(mix.dtype)


@pytree
class FreeMix:
    """A `LabelPrior` under which the field has a class mix of its own, with a Dirichlet prior.

    Attributes:
      mix: [classes] the training proportions, which are the prior's mean.
      concentration: the prior's weight, as a number of rows.
    """

    mix: Leaf
    concentration: Leaf

    def init(self, field: Field) -> tuple[()]:
        """Returns no state."""
        return ()

    def step(
        self, state: tuple[()], field: Field, logits: Array, labels: Array
    ) -> tuple[tuple[()], Array]:
        """Returns the log odds of each class, as the other rows' labels predict them."""
        # Known rows were picked for their class, so they say nothing about the others' mix.
        counts = field.among.counts(field.votes * (field.known < 0), labels)
        others = jnp.maximum(field.among.lookup(counts + field.earlier_counts) - labels, 0)
        return state, jnp.log(others / field.among.lookup(self.mix) + self.concentration)


@pytree
class FixedMix:
    """A `LabelPrior` that holds the field's class counts to a given mix, by Sinkhorn scaling.

    Attributes:
      mix: [classes] the proportions.
      slack: 0 imposes them exactly, and larger values loosen the constraint.
      rounds: the rounds of scaling in each step of inference.
    """

    mix: Leaf
    slack: Leaf
    rounds: int = static(default=6)

    def init(self, field: Field) -> Array:
        """Returns a bias of 0 for each class."""
        return jnp.zeros_like(field.earlier_counts)

    def step(self, bias: Array, field: Field, logits: Array, labels: Array) -> tuple[Array, Array]:
        """Returns the next biases [classes], and the same for each row."""
        among, weights, earlier = field.among, field.weights, field.earlier_counts
        wanted = jnp.log((weights.sum() + earlier.sum()) * self.mix + 1e-12)
        shortfall = jnp.maximum(1 - field.size / classes_in(self.mix), 0)
        # The rows at hand need not make up for what the earlier ones lacked.
        slack = self.slack + SLACK * earlier.sum() / (field.size + 1e-12)
        stiffness = 1 / (1 + slack + _TINY_FIELD_SLACK * shortfall**2)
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
