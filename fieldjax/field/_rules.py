"""The decision rules, eq. 9-13.

FDR is `bdr(model, style(x))`, and FDR+TBR is `tbr(model, style(x))`, for a training field's style.
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax._numerics import CHUNK, argmax, as_float, full_precision, map_chunks
from fieldjax._pytree import pytree
from fieldjax._status import Info, Status
from fieldjax.field._class_model import ClassModel
from fieldjax.field._snt import Style, factor_field, row_weights


@pytree
class Transfer:
    """What TBR found for one field."""

    labels: Array  # [rows]
    rows: Array  # [rows, features], normalised
    style: Style


def _best_class(score: Callable[[Array], Array], x: Array) -> Array:
    classes = jax.eval_shape(score, x[:1]).shape[1]
    return map_chunks(lambda rows: argmax(score(rows)), x, max(CHUNK // classes, 64))


@jax.jit
def bdr(model: ClassModel, x: ArrayLike) -> Array:
    """The Bayes Decision Rule (eq. 9): the class of each row of x [rows, features]."""
    chex.assert_rank(x, 2)
    return _best_class(model.log_density, as_float(x))


def voted_log_density(model: ClassModel, styles: Style, x: Array) -> Array:
    """log Σ_i p(style_i(x) | y), as [rows, classes]."""

    def vote(total: Array, style: Style) -> tuple[Array, None]:
        return jnp.logaddexp(total, model.log_density(style(x))), None

    return lax.scan(vote, jnp.full_like(model.log_density(x), -jnp.inf), styles)[0]


@jax.jit
def vdr(model: ClassModel, styles: Style, x: ArrayLike) -> Array:
    """The Voted Decision Rule (eq. 10): each row is tried in every one of the stacked styles."""
    chex.assert_rank([x, styles.matrix], [2, 3])
    return _best_class(lambda rows: voted_log_density(model, styles, rows), as_float(x))


@jax.jit
@full_precision
def tbr(
    model: ClassModel,
    x: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    beta: ArrayLike,
    gamma: ArrayLike = 0.0,
    known: ArrayLike | None = None,
    max_steps: ArrayLike = 100,
) -> tuple[Transfer, Info]:
    """The Transfer Bayesian Rule (eq. 13): labels and style of one new field, by self-training.

    It starts from the identity and runs until no label changes.

    Args:
      model: a fitted class model.
      x: [rows, features].
      weights: [rows]. Weight 0 is padding.
      beta, gamma: the penalties of `solve_snt`.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      max_steps: the most SNTs to solve, and one at least.

    Returns:
      The `.labels`, normalised `.rows` and `.style`, and an `Info` whose objective is eq. 22.
    """
    x = as_float(x)
    chex.assert_rank(x, 2)
    field = factor_field(x, row_weights(x, weights), beta, gamma)
    given = jnp.full(len(x), -1) if known is None else jnp.asarray(known)
    chex.assert_shape(given, (len(x),))

    def label(z: Array) -> Array:
        return jnp.where(field.weights > 0, jnp.where(given < 0, bdr(model, z), given), 0)

    def moving(state: tuple[Array, Array, Array]) -> Array:
        before, labels, _ = state
        return (before != labels).any()

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, labels, steps = state
        z, _ = field.normalize(model.targets(field.x, labels))
        return labels, label(z), steps + 1

    first = label(field.x)
    end = lax.while_loop(
        lambda state: moving(state) & (state[2] < jnp.maximum(max_steps, 1)),
        step,
        (first - 1, first, jnp.int32(0)),
    )
    before, labels, steps = end
    targets = model.targets(field.x, before)
    z, objective = field.normalize(targets)
    status = jnp.maximum(field.status, jnp.where(moving(end), Status.STEP_LIMIT, Status.OK))
    return Transfer(labels, z, field.style(targets)), Info(steps, objective, status)
