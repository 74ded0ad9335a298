"""The stages of classification that training runs apart, on whole tables."""

import functools
from typing import Any

import numpy as np
from jax import Array

from fieldjax.adapt._evidence import compiled_score
from fieldjax.adapt._hypotheses import Adapter
from fieldjax.adapt._neighbours import BLOCK
from fieldjax.adapt._views import Earlier, Reference, Views, context, in_views
from fieldjax.core._arrays import in_numpy, numpy_if, xp
from fieldjax.core._batches import Fields, map_fields, map_rows
from fieldjax.core._compile import lean_jit


@lean_jit
def view_batch(reference: Reference, x: Array, weights: Array) -> tuple[Views, tuple]:
    viewed = functools.partial(in_views, reference, earlier=Earlier.none(1, x))
    return xp.over_fields(viewed)(x, weights)[0], ()


def width(adapter: Adapter) -> int:
    """About how many numbers inference holds for each row."""
    return 4 * max(adapter.priors.means.shape)


def views_of(reference: Reference, x: np.ndarray, fields: Fields, least: int = 1) -> Views:
    """All rows in each view of their own field."""
    with numpy_if(in_numpy() and fields.sizes.max() <= BLOCK):
        return map_fields(
            functools.partial(view_batch, reference), fields, x, 4 * x.shape[1], least
        )[0]


def scores_of(classifier: Any, rows: np.ndarray, view: int, classes: int) -> np.ndarray:
    """A classifier's scores for `rows` [rows, views, features] in one view."""
    scored = functools.partial(compiled_score, xp.device_put(classifier))
    return map_rows(scored, (rows[:, view], context(rows)), 8 * max(rows.shape[2], classes))
