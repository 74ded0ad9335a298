"""The Field Bayesian Model (FBM): a class model and the training fields' styles, eq. 7."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax._numerics import CHUNK, as_float, full_precision, map_chunks
from fieldjax._status import Info, Status
from fieldjax.field._class_model import ClassModel
from fieldjax.field._snt import FactoredField, Style, factor_field, row_weights

Model = TypeVar("Model", bound=ClassModel)
Buckets = ArrayLike | Sequence[ArrayLike]


def _each_field(function: Callable[..., Any], like: Array, *fields: Any) -> Any:
    """`vmap` over fields shaped `like`, a few at a time so that they stay in cache."""
    return map_chunks(lambda some: jax.vmap(function)(*some), fields, CHUNK // 4 // like[0].size)


def _add(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *terms: functools.reduce(jnp.add, terms), *parts)


@jax.jit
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
    factor = functools.partial(factor_field, beta=beta, gamma=gamma)
    buckets = [(_each_field(factor, x, x, w), y) for x, y, w in zip(xs, ys, ws, strict=True)]

    def each_bucket(function: Callable[[FactoredField, Array], Any]) -> list[Any]:
        return [_each_field(function, fields.x, fields, y) for fields, y in buckets]

    def one_round(state: tuple[Model, Model, Array, Array]) -> tuple[Model, Model, Array, Array]:
        _, model, rounds, _ = state
        zs, losses = zip(*each_bucket(lambda f, y: f.normalize(model.targets(f.x, y))), strict=True)
        sums = [
            model.sums(z.reshape(-1, z.shape[2]), y.ravel(), w.ravel())
            for z, y, w in zip(zs, ys, ws, strict=True)
        ]
        return model, model.refit(_add(sums)), rounds + 1, jnp.concatenate(losses).sum()

    def loss_of_raw_rows(field: FactoredField, y: Array) -> Array:
        return field.weights @ ((model.targets(field.x, y) - field.x) ** 2).sum(1) / 2

    start = model, model, jnp.int32(0), jnp.concatenate(each_bucket(loss_of_raw_rows)).sum()
    previous, fitted, rounds, objective = lax.while_loop(
        lambda state: (state[2] < max_iter) & jnp.isfinite(state[3]), one_round, start
    )

    def last_style(field: FactoredField, y: Array) -> Style:
        return field.style(jnp.where(rounds > 0, previous.targets(field.x, y), field.x))

    styles = jax.tree.map(lambda *parts: jnp.concatenate(parts), *each_bucket(last_style))
    worst = jnp.concatenate([fields.status for fields, _ in buckets]).max()
    status = jnp.where(jnp.isfinite(objective), worst * (rounds > 0), Status.NOT_FINITE)
    return (fitted, styles), Info(rounds, objective, status.astype(jnp.int32))
