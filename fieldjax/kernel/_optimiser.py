"""Gradient descent on held-out losses, in one compiled loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

Params = TypeVar("Params")

# Short memories, since a run has tens of steps, and its gradients shrink by orders of magnitude.
# `eps_root` keeps the derivative of a whole run finite where a gradient is 0.
_ADAM = {"b1": 0.7, "b2": 0.9, "eps": 1e-5, "eps_root": 1e-20}


def minimise(
    loss: Callable[[Params, Array], tuple[Array, Any]],
    start: Params,
    steps: int,
    rate: float,
    optimizer: optax.GradientTransformation | None = None,
) -> tuple[Params, Any]:
    """Descends `loss(params, step) -> (value, extra)`, by default with Adam at a decaying `rate`.

    Returns the last parameters, and the `extra` of every step. A step whose gradient is not
    finite halves the way back to `start`, where the loss is known to be well behaved.
    """
    adam = optax.adam(optax.cosine_decay_schedule(rate, steps), **_ADAM)
    optimiser = optax.with_extra_args_support(optimizer or adam)

    def advance(carry: tuple[Any, Any], step: Array) -> tuple[tuple[Any, Any], Any]:
        params, state = carry
        (value, extra), gradient = jax.value_and_grad(loss, has_aux=True)(params, step)
        # Line searches need the loss itself, and other optimisers ignore these arguments.
        search = {"value": value, "grad": gradient, "value_fn": lambda at: loss(at, step)[0]}
        updates, next_state = optimiser.update(gradient, state, params, **search)
        forward = optax.apply_updates(params, updates), next_state
        back = jax.tree.map(lambda now, then: (now + then) / 2, params, start), state
        return optax.tree.where(jnp.isfinite(optax.tree.norm(gradient)), forward, back), extra

    (params, _), extras = lax.scan(advance, (start, optimiser.init(start)), jnp.arange(steps))
    return params, extras


def cross_entropy(logits: Array, labels: Array, count: Array) -> Array:
    """Each row's loss, as if 1 in `count` + 2 labels were random (Platt's targets).

    Without that doubt, classes that separate would drive the probabilities to 0 and 1.
    """
    log_p = jax.nn.log_softmax(logits)
    doubt = 1 / (count + 2)
    hit = jnp.take_along_axis(log_p, labels[:, None], 1)[:, 0]
    return -(1 - doubt) * hit - doubt * log_p.mean(1)
