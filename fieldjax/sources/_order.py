"""Which rows follow each other in time."""

import jax.numpy as jnp
import numpy as np
from jax import Array

_LONG_GAP = 10.0  # this many usual steps of time break the sequence


def links_of(time: np.ndarray, field: np.ndarray) -> np.ndarray:
    """1 where a row follows the one before without a long gap. Rows are by field, then time."""
    steps, same = np.diff(time), field[1:] == field[:-1]
    moving = np.flatnonzero(same & (steps > 0))
    by_size = moving[np.lexsort((steps[moving], field[moving]))]
    fields, starts, counts = np.unique(field[by_size], return_index=True, return_counts=True)
    usual = np.full(field.max() + 1, np.inf)
    usual[fields] = steps[by_size[starts + (counts - 1) // 2]]
    follows = same & (steps <= _LONG_GAP * usual[field[1:]])
    return np.append(False, follows).astype(np.float32)


def consecutive_links(weights: Array) -> Array:
    """The links of rows that are in time order without gaps, but for padding of weight 0."""
    real = weights > 0
    return (real & jnp.append(False, real[:-1])).astype(weights.dtype)
