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

from fieldjax.core._numerics import as_float, full_precision, map_chunks, row_weights
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.core._status import Info, Status
from fieldjax.field._class_model import ClassModel, NearestMean, field_targets
from fieldjax.field._class_sums import SummedFields, sum_field
from fieldjax.field._snt import FactoredField, Style, factor_field, invert_field, real_rows

Model = TypeVar("Model", bound=ClassModel)
Buckets = ArrayLike | Sequence[ArrayLike]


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


@jax.jit(static_argnames="axis_name")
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
    """Alternates between each field's SNT and the class model of the normalised rows.

    Eq. 7 has no Jacobian, so each round also shrinks the data: `max_iter` is a hyperparameter.

    Args:
      model: the class model to start from, usually that of the raw rows.
      x: [fields, rows, features], or a list of such arrays, one for each size of field.
      y: [fields, rows] class numbers, or a list of such.
      weights: like `y`. Weight 0 is padding.
      beta, gamma: the penalties of `solve_snt`.
      max_iter: the exact number of rounds.
      axis_name: under `shard_map`, the mesh axis along which the fields are split. The class
        statistics are then summed over it, and the styles are those of this device's fields.

    Returns:
      (model, styles), with the styles stacked in the order of the fields, and an `Info` whose
      objective is eq. 22 summed over fields and whose status is the worst field's.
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

    def one_round(state: tuple) -> tuple:
        _, model, rounds, _, worst = state
        sums, losses, statuses = zip(*(b.normalized(model) for b in buckets), strict=True)
        total, objective = pooled((_add(sums), _add(losses)))
        return model, model.refit(total), rounds + 1, objective, jnp.stack([worst, *statuses]).max()

    raw_loss = lax.cond(
        jnp.asarray(max_iter) > 0,
        lambda: jnp.zeros((), xs[0].dtype),  # the first round replaces it
        lambda: _add([bucket.raw_loss(model) for bucket in buckets]),
    )
    previous, fitted, rounds, objective, worst = lax.while_loop(
        lambda state: (state[2] < max_iter) & jnp.isfinite(state[3]),
        one_round,
        (model, model, jnp.int32(0), pooled(raw_loss), jnp.int32(Status.OK)),
    )
    each_styles = [bucket.styles(previous, rounds > 0) for bucket in buckets]
    styles = jax.tree.map(lambda *parts: jnp.concatenate(parts), *each_styles)
    status = jnp.where(jnp.isfinite(objective), pooled(worst, lax.pmax), Status.NOT_FINITE)
    return (fitted, styles), Info(rounds, objective, status.astype(jnp.int32))
