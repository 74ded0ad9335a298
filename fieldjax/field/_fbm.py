"""The Field Bayesian Model (FBM): a class model and the training fields' styles, eq. 7."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._loops import repeat
from fieldjax.core._numerics import as_float, full_precision, map_chunks, row_weights
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.core._status import Info, Status
from fieldjax.field._class_model import ClassModel, NearestMean, field_targets
from fieldjax.field._class_sums import SummedFields, sum_field
from fieldjax.field._snt import FactoredField, Style, factor_field, invert_field, real_rows

Model = TypeVar("Model", bound=ClassModel)
Buckets = ArrayLike | Sequence[ArrayLike]
_MOST_ROUNDS = 256  # that can be differentiated. Long before that, the rounds shrink the rows away.


def _each_field(function: Callable[..., Any], like: Array, *fields: Any) -> Any:
    """`vmap` over fields shaped `like`, a few at a time so that they stay in cache."""
    count = chunk_rows(4 * like[0].size)
    if count == 1:  # an axis for chunks would make XLA copy all the fields
        return lax.map(lambda one: function(*one), fields)
    return map_chunks(lambda some: jax.vmap(function)(*some), fields, count)


def _add(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *terms: functools.reduce(jnp.add, terms), *parts)


@pytree
class _LabelledFields:
    """Stacked fields for any class model. `SummedFields` has the same methods, for NCM alone."""

    fields: FactoredField  # with the caller's own rows, whose padding is zeroed a field at a time
    y: Array

    def _each(self, function: Callable[[FactoredField, Array], Any]) -> Any:
        def zeroed(field: FactoredField, y: Array) -> Any:
            return function(replace(field, x=real_rows(field.x, field.weights)), y)

        return _each_field(zeroed, self.fields.x, self.fields, self.y)

    def raw_loss(self, model: ClassModel) -> Array:
        def loss(field: FactoredField, y: Array) -> Array:
            return field.weights @ ((model.targets(field.x, y) - field.x) ** 2).sum(1) / 2

        return self._each(loss).sum()

    def normalized(self, model: ClassModel) -> tuple[Any, Array, Array]:
        def normalize(field: FactoredField, y: Array) -> tuple[Array, Array, Array]:
            targets, status = field_targets(model, field, y)
            return *field.normalize(targets), status

        z, losses, statuses = self._each(normalize)
        sums = model.sums(z.reshape(-1, z.shape[2]), self.y.ravel(), self.fields.weights.ravel())
        return sums, losses.sum(), statuses.max()

    def styles(self, model: ClassModel, moved: Array) -> Style:
        def style(field: FactoredField, y: Array) -> Style:
            return field.style(jnp.where(moved, field_targets(model, field, y)[0], field.x))

        return self._each(style)


def _prepare(model: ClassModel, x: Array, y: Array, weights: Array, **penalties: Any) -> Any:
    """All that the rounds need of one bucket."""
    _, rows, features = x.shape
    if type(model) is NearestMean and features < rows and len(model.means) <= 2 * rows:
        summed = functools.partial(sum_field, classes=len(model.means))
        counts, sums, scatter, mean = _each_field(summed, x, x, y, weights)
        # In a pass of its own, since LAPACK's threads spin after each call and would slow XLA's.
        invert = functools.partial(invert_field, **penalties)
        inverted = _each_field(invert, scatter, scatter, mean, counts.sum(1))
        return SummedFields(counts, sums, scatter, mean, *inverted)
    factor = functools.partial(factor_field, **penalties)
    return _LabelledFields(replace(_each_field(factor, x, x, weights), x=x), y)


@functools.partial(jax.jit, static_argnames="axis_name")
@full_precision
def fit_fbm(
    model: Model,
    x: Buckets,
    y: Buckets,
    weights: Buckets | None = None,
    *,
    beta: ArrayLike,
    gamma: ArrayLike = 0.0,
    max_iter: ArrayLike,
    axis_name: str | None = None,
) -> tuple[tuple[Model, Style], Info]:
    """Trains the Field Bayesian Model (FBM, eq. 7).

    It alternates between each field's SNT and the class model of the normalised rows. Eq. 7 has no
    Jacobian, so each round also shrinks the data, and `max_iter` is a hyperparameter.

    It can be differentiated with respect to the model, the rows and the penalties, for up to 256
    rounds.

    Args:
      model: the `ClassModel` to start from, usually that of the raw rows.
      x: [fields, rows, features], or a list of such arrays, one for each size of field.
      y: [fields, rows] class numbers, or a list of such.
      weights: like `y`, with 0 for padding. By default, all are 1.
      beta: β̃ of eq. 25, as in `solve_snt`.
      gamma: γ̃ of eq. 25.
      max_iter: the exact number of rounds. It may be traced.
      axis_name: under `shard_map`, the mesh axis along which the fields are split. The class
        statistics are then summed over it, and the styles are those of this device's fields.

    Returns:
      `(model, styles), info`. The styles are stacked in the order of the fields. The objective is
      eq. 22 summed over fields, and the status is the worst field's.

    Examples:
      >>> import fieldjax
      >>> x, y, _ = fieldjax.load_vowels()
      >>> start = fieldjax.NearestMean.fit(x[:528], y[:528], n_classes=11)
      >>> fields, labels = x[:528].reshape(8, 66, 10), y[:528].reshape(8, 66)
      >>> (model, styles), info = fieldjax.fit_fbm(start, fields, labels, beta=0.003, max_iter=3)
      >>> int((fieldjax.bdr(model, x[528:]) != y[528:]).sum())  # of 462: the paper's 39.39%
      182
    """
    xs = [as_float(bucket) for bucket in jax.tree.leaves(x)]
    ys = [jnp.asarray(bucket) for bucket in jax.tree.leaves(y)]
    ws = list(map(row_weights, xs, jax.tree.leaves(weights) or [None] * len(xs)))
    for bucket, labels in zip(xs, ys, strict=True):
        chex.assert_rank(bucket, 3)
        chex.assert_shape(labels, bucket.shape[:2])
    buckets = [
        _prepare(model, *bucket, beta=beta, gamma=gamma) for bucket in zip(xs, ys, ws, strict=True)
    ]

    def pooled(own: Any, reduce: Callable[..., Any] = lax.psum) -> Any:
        return own if axis_name is None else reduce(own, axis_name)

    def one_round(buckets: list[Any], _: Array, state: tuple) -> tuple:
        _previous, model, _objective, worst = state
        sums, losses, statuses = zip(*(b.normalized(model) for b in buckets), strict=True)
        total, objective = pooled((_add(sums), _add(losses)))
        return model, model.refit(total), objective, jnp.stack([worst, *statuses]).max()

    rounds = jnp.maximum(max_iter, 0).astype(jnp.int32)
    raw_loss = lax.cond(
        rounds > 0,
        lambda: jnp.zeros((), xs[0].dtype),  # the first round replaces it
        lambda: _add([bucket.raw_loss(model) for bucket in buckets]),
    )
    start = model, model, pooled(raw_loss), jnp.int32(Status.OK)
    previous, fitted, objective, worst = repeat(one_round, _MOST_ROUNDS, buckets, start, rounds)
    each_styles = [bucket.styles(previous, rounds > 0) for bucket in buckets]
    styles = jax.tree.map(lambda *parts: jnp.concatenate(parts), *each_styles)
    status = jnp.where(jnp.isfinite(objective), pooled(worst, lax.pmax), Status.NOT_FINITE)
    return (fitted, styles), Info(rounds, objective, status.astype(jnp.int32))


def fbm_round(
    model: Model,
    x: Buckets,
    y: Buckets,
    weights: Buckets | None = None,
    *,
    beta: ArrayLike,
    gamma: ArrayLike = 0.0,
) -> tuple[tuple[Model, Style], Info]:
    """Runs one round of `fit_fbm`, for an alternation with a stopping rule of your own.

    It solves each field's SNT toward `model`, and refits the model to the normalised rows. Each
    round starts from the raw rows, so the model is all that one round hands to the next.

    Args:
      model: the class model so far.
      x: as in `fit_fbm`, like all other arguments.

    Returns:
      As `fit_fbm` does. The objective is eq. 22 under the model that was given.

    Examples:
      >>> import fieldjax
      >>> x, y, _ = fieldjax.load_vowels()
      >>> model, objectives = fieldjax.NearestMean.fit(x, y, n_classes=11), []
      >>> fields, labels = x.reshape(15, 66, 10), y.reshape(15, 66)
      >>> while len(objectives) < 2 or objectives[-1] < 0.8 * objectives[-2]:
      ...     (model, styles), info = fieldjax.fbm_round(model, fields, labels, beta=0.03)
      ...     objectives.append(info.objective)
    """
    return fit_fbm(model, x, y, weights, beta=beta, gamma=gamma, max_iter=1)
