"""How a solver ended."""

import enum

from jax import Array

from fieldjax.core._pytree import pytree


class Status(enum.IntEnum):
    """The values of every `.status` array, from best to worst."""

    OK = 0
    STEP_LIMIT = 1  # still moving at the last step: the result is usable, or allow more steps
    SINGULAR = 2  # the rows do not determine a style, so none was applied: raise beta
    NOT_FINITE = 3  # the input holds NaN or infinity, or its squares overflow


@pytree
class Info:
    """What an iterative solver returns beside its result."""

    steps: Array
    objective: Array
    status: Array
