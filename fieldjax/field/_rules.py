"""The decision rules, eq. 9-13.

FDR is `bdr(model, style(x))`, and FDR+TBR is `tbr(model, style(x))`, for a training field's style.
"""

import functools
from collections.abc import Callable
from typing import cast

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._numerics import argmax, as_float, full_precision, map_chunks, row_weights
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.core._status import Info, Status
from fieldjax.field._class_model import ClassModel, field_targets
from fieldjax.field._long_field import LONG, LongField
from fieldjax.field._shortlist import SCREENED, VOTED, Shortlisting, Shortlists, best_among
from fieldjax.field._snt import Style, factor_field

_LEAST_WIDTH = 256  # longer chunks of narrower rows would leave the cache


@pytree
class Transfer:
    """What TBR found for one field."""

    labels: Array  # [rows]
    rows: Array  # [rows, features], normalised
    style: Style


def _best_class(score: Callable[[Array], Array], x: Array) -> Array:
    classes = jax.eval_shape(score, x[:1]).shape[1]
    size = chunk_rows(max(classes, _LEAST_WIDTH), least=256)
    return map_chunks(lambda rows: argmax(score(rows)), x, size)


@functools.partial(jax.jit, static_argnames="shortlist")
def bdr(model: ClassModel, x: ArrayLike, *, shortlist: bool = False) -> Array:
    """Labels rows one by one, by the Bayes Decision Rule (BDR, eq. 9).

    Args:
      model: a fitted `ClassModel`. All classes have the same prior.
      x: [rows, features].
      shortlist: whether `Mqdf` scores only the 128 classes of nearest mean.

    Returns:
      Class numbers [rows].
    """
    chex.assert_rank(x, 2)
    if shortlist:
        return cast(Shortlisting, model).likeliest(as_float(x), 1)[1][:, 0]
    return _best_class(model.log_density, as_float(x))


def voted_log_density(model: ClassModel, styles: Style, x: Array) -> Array:
    """log Σ_i p(style_i(x) | y), as [rows, classes]."""

    def vote(total: Array, style: Style) -> tuple[Array, None]:
        return jnp.logaddexp(total, model.log_density(style(x))), None

    return lax.scan(vote, jnp.full_like(model.log_density(x), -jnp.inf), styles)[0]


@full_precision
def shortlisted(model: ClassModel, styles: Style | None, x: Array) -> tuple[Array, Array]:
    """Log densities and numbers of each row's likeliest classes, by VDR if there are styles."""
    model = cast(Shortlisting, model)
    if styles is None:
        return model.likeliest(x, SCREENED)
    _, classes = model.likeliest(x @ styles.matrix.mean(0) + styles.shift.mean(0), VOTED)
    matrices = styles.matrix.swapaxes(0, 1).reshape(x.shape[1], -1)

    def vote(rows: tuple[Array, Array]) -> Array:
        x, classes = rows
        z = (x @ matrices).reshape(len(x), *styles.shift.shape) + styles.shift
        return jax.nn.logsumexp(model.log_density_among(z, classes), 1)

    return map_chunks(vote, (x, classes), chunk_rows(styles.shift.size / 4)), classes


@functools.partial(jax.jit, static_argnames="shortlist")
def vdr(model: ClassModel, styles: Style, x: ArrayLike, *, shortlist: bool = False) -> Array:
    """Labels rows by the Voted Decision Rule (VDR, eq. 10), which tries every training style.

    Args:
      model: a fitted `ClassModel`.
      styles: the stacked styles that `fit_fbm` returns.
      x: [rows, features].
      shortlist: whether the styles vote only on the 16 classes that are likeliest in their mean.

    Returns:
      Class numbers [rows].
    """
    chex.assert_rank([x, styles.matrix], [2, 3])
    if shortlist:
        return best_among(*shortlisted(model, styles, as_float(x)))
    return _best_class(lambda rows: voted_log_density(model, styles, rows), as_float(x))


@functools.partial(jax.jit, static_argnames="shortlist")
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
    shortlist: bool = False,
    start: ArrayLike | None = None,
) -> tuple[Transfer, Info]:
    """Labels one new field and finds its style, by the Transfer Bayesian Rule (TBR, eq. 13).

    It alternates between the labels and the SNT, from the identity, until no label changes. The
    derivatives of its rows and style hold the labels fixed.

    Args:
      model: a fitted `ClassModel`.
      x: [rows, features].
      weights: [rows], with 0 for padding. By default, all are 1.
      beta: β̃ of eq. 25, as in `solve_snt`.
      gamma: γ̃ of eq. 25.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      max_steps: the most SNTs to solve. It always solves one.
      shortlist: for thousands of classes. Each row then moves among its 16 likeliest classes, and
        lists in doubt are renewed. Under `vmap` that saves nothing: use `lax.map`.
      start: [rows] the class numbers to start from. By default, those of `bdr`.

    Returns:
      A result with the `labels` [rows], the normalised `rows` and the `style`, and an `Info` whose
      objective is eq. 22.

    Examples:
      >>> import fieldjax
      >>> x, y, speaker = fieldjax.load_vowels()
      >>> model = fieldjax.NearestMean.fit(x[speaker < 8], y[speaker < 8], n_classes=11)
      >>> found, info = fieldjax.tbr(model, x[speaker == 8], beta=0.03)
      >>> found.labels.shape, fieldjax.Status(int(info.status)).name
      ((66,), 'OK')
    """
    x = as_float(x)
    chex.assert_rank(x, 2)
    long = len(x) > max(LONG, x.shape[1]) and not (shortlist or hasattr(model, "field_targets"))
    field = (LongField.of if long else factor_field)(x, row_weights(x, weights), beta, gamma)
    given = jnp.full(len(x), -1) if known is None else jnp.asarray(known)
    chex.assert_shape(given, (len(x),))

    free = (field.weights > 0) & (given < 0)

    def with_known(labels: Array) -> Array:
        return jnp.where(free, labels, jnp.where(field.weights > 0, given, 0))

    def moving(state: tuple) -> Array:
        before, labels, _, lists = state
        return (before != labels).any() | (shortlist and lists.in_doubt)

    def step(state: tuple) -> tuple:
        _, labels, steps, lists = state
        if isinstance(field, LongField):
            best = field.relabel(model.targets, labels, functools.partial(bdr, model))
        else:
            z, _ = field.normalize(field_targets(model, field, labels)[0])
            best, lists = lists.follow(model, z, free) if shortlist else (bdr(model, z), None)
        return labels, with_known(best), steps + 1, lists

    lists = Shortlists.of(cast(Shortlisting, model), field.x) if shortlist else None
    if start is None:
        start = lists.classes[:, 0] if lists else bdr(model, field.x)
    first = with_known(jnp.asarray(start, jnp.int32))
    # Labels have no derivative, so only the last SNT, below, is differentiated.
    end = lax.while_loop(
        lambda state: moving(state) & (state[2] < jnp.maximum(max_steps, 1)),
        step,
        (first - 1, first, jnp.int32(0), lists),
    )
    before, labels, steps, _ = end
    targets, status = field_targets(model, field, before)
    z, objective = field.normalize(targets)
    status = jnp.maximum(status, jnp.where(moving(end), Status.STEP_LIMIT, Status.OK))
    return Transfer(labels, z, field.style(targets)), Info(steps, objective, status)


def tbr_step(
    model: ClassModel,
    x: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    beta: ArrayLike,
    gamma: ArrayLike = 0.0,
    known: ArrayLike | None = None,
) -> tuple[Transfer, Info]:
    """Runs one step of `tbr`, for an alternation with a stopping rule of your own.

    It solves the field's SNT for the given labels, and then labels the normalised rows anew.

    Args:
      model: as in `tbr`, like all arguments but `labels`.
      labels: [rows] the class numbers so far. Start from `bdr(model, x)`.

    Returns:
      As `tbr` does. The status is `Status.STEP_LIMIT` if a label changed.
    """
    return tbr(model, x, weights, beta=beta, gamma=gamma, known=known, max_steps=1, start=labels)
