"""The stages of classification, compiled for batches of padded fields.

Validation and prediction run the same programs, so a fit leaves little for `predict` to compile.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt._episodes import Episodes
from fieldjax.adapt._evidence import compiled_score
from fieldjax.adapt._explanation import Explanation, explain
from fieldjax.adapt._hypotheses import Adapter, Rows
from fieldjax.adapt._style import StylePrior
from fieldjax.adapt._style_fit import LANDMARKS
from fieldjax.adapt._table import TrainingTable
from fieldjax.adapt._views import Earlier, Reference, Views, context, in_views
from fieldjax.core._batches import Fields, batch_shapes, map_fields, map_rows
from fieldjax.core._compile import lean_jit, over_batch


@lean_jit
def view_batch(reference: Reference, x: Array, weights: Array) -> tuple[Views, tuple]:
    viewed = functools.partial(in_views, reference, earlier=Earlier.none(1, x))
    return over_batch(viewed)(x, weights)[0], ()


@lean_jit(static_argnums=1)
def explain_batch(adapter: Adapter, names: Any, rows: Rows, weights: Array) -> Explanation:
    earlier = jnp.zeros_like(adapter.mix), jnp.zeros_like(adapter.priors.means)
    return over_batch(functools.partial(explain, adapter, names, earlier=earlier))(rows, weights)


def compile_explain(
    table: TrainingTable, views: int, names: Any, episodes: Episodes | None
) -> None:
    """Compiles the longest program by a run on one empty field, while other work goes on."""
    if episodes is None or table.classes > LANDMARKS:
        return
    (_, features), classes = table.x.shape, table.classes

    def ones(*shape: int) -> Any:
        return np.ones(shape, np.float32)

    shapes = (features, features), (), (classes, features), (features,), (classes, classes), (4,)
    priors = StylePrior(*(ones(views, *shape) for shape in (*shapes, (classes,), ())))
    adapter = Adapter(priors, ones(1 + views), ones(classes), ones(), ones(), ones(), None)
    viewed = Views(ones(1, views + 1, features), ones(1), ones(1, views))
    rows = Rows(viewed, ones(1, views, classes), np.full(1, -1, np.int32), ones(1))
    *_, (_, size, batch) = batch_shapes(episodes.fields.sizes, width(adapter), episodes.longest)
    padded = jax.tree.map(lambda a: np.tile(a, (batch, size, *[1] * (a.ndim - 1))), rows)
    explain_batch(adapter, names, padded, 0 * ones(batch, size))


def width(adapter: Adapter) -> int:
    """About how many numbers inference holds for each row."""
    return 4 * max(adapter.priors.means.shape)


def views_of(reference: Reference, x: np.ndarray, fields: Fields, least: int = 1) -> Views:
    """All rows in each view of their own field."""
    viewed = functools.partial(view_batch, reference)
    return map_fields(viewed, fields, x, 4 * x.shape[1], least)[0]


def scores_of(classifier: Any, rows: np.ndarray, view: int, classes: int) -> np.ndarray:
    """A classifier's scores for `rows` [rows, views, features] in one view."""
    scored = functools.partial(compiled_score, jax.device_put(classifier))
    return map_rows(scored, (rows[:, view], context(rows)), 8 * max(rows.shape[2], classes))
