"""The stages of classification, compiled for batches of padded fields.

Validation and prediction run the same programs, so a fit leaves little for `predict` to compile.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt._evidence import score
from fieldjax.adapt._hypotheses import Adapter, Explanation, Rows, explain
from fieldjax.adapt._views import Earlier, Reference, Views, context, in_views
from fieldjax.core._batches import Fields, map_fields, map_rows
from fieldjax.core._compile import lean_jit

_score = lean_jit(score)


@lean_jit
def view_batch(reference: Reference, x: Array, weights: Array) -> tuple[Views, tuple]:
    viewed = functools.partial(in_views, reference, earlier=Earlier.none(1, x))
    return jax.vmap(viewed)(x, weights)[0], ()


@lean_jit(static_argnums=1)
def explain_batch(adapter: Adapter, names: Any, rows: Rows, weights: Array) -> Explanation:
    earlier = jnp.zeros_like(adapter.mix), jnp.zeros_like(adapter.priors.means)
    return jax.vmap(functools.partial(explain, adapter, names, earlier=earlier))(rows, weights)


def width(adapter: Adapter) -> int:
    """About how many numbers inference holds for each row."""
    return 4 * max(adapter.priors.means.shape)


def views_of(reference: Reference, x: np.ndarray, fields: Fields, least: int = 1) -> Views:
    """All rows in each view of their own field."""
    viewed = functools.partial(view_batch, reference)
    return map_fields(viewed, fields, x, 4 * x.shape[1], least)[0]


def scores_of(classifier: Any, rows: np.ndarray, view: int, classes: int) -> np.ndarray:
    """A classifier's scores for `rows` [rows, views, features] in one view."""
    scored = functools.partial(_score, jax.device_put(classifier))
    return map_rows(scored, (rows[:, view], context(rows)), 8 * max(rows.shape[2], classes))
