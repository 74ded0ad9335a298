"""How a solver ended."""

import enum

from jax import Array

from fieldjax.core._pytree import pytree


class Status(enum.IntEnum):
    """How a solver ended, from best to worst. Compiled code cannot raise, so check this.

    Attributes:
      OK: it converged.
      STEP_LIMIT: it was still moving at the last step. The result is usable, or allow more steps.
      SINGULAR: the rows do not determine a style, so none was applied. Raise `beta`.
      NOT_FINITE: the input holds NaN or infinity, or its squares overflow.
    """

    OK = 0
    STEP_LIMIT = 1
    SINGULAR = 2
    NOT_FINITE = 3


@pytree
class Info:
    """What an iterative solver returns beside its result.

    Attributes:
      steps: how many it took.
      objective: the value that it reached. Each solver says which.
      status: a `Status`, as an integer array.
    """

    steps: Array
    objective: Array
    status: Array
