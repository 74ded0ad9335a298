"""A few steps of gradient descent, for the small fits inside training."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array, lax

T = TypeVar("T")


def descend(objective: Callable[[T], Array], start: T, *, step_sizes: object, steps: int) -> T:
    """Minimises `objective` by Adam, with step sizes that fall linearly to zero.

    `step_sizes` has the structure of `start`, with a number for each array.
    The moment estimates decay fast, as the steps are few.
    """
    import optax  # slow to import, and prediction does without it

    adam = optax.scale_by_adam(b1=0.8, b2=0.95)

    def step(k: Array, carry: tuple[T, optax.OptState]) -> tuple[T, optax.OptState]:
        params, state = carry
        direction, state = adam.update(jax.grad(objective)(params), state)
        updates = jax.tree.map(lambda d, size: (k / steps - 1) * size * d, direction, step_sizes)
        return optax.apply_updates(params, updates), state

    return lax.fori_loop(0, steps, step, (start, adam.init(start)))[0]
