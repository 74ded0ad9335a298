"""Scoring a few likely classes for each row, where the classes are too many to score them all."""

from collections.abc import Callable
from typing import Protocol

import jax.numpy as jnp
from jax import Array

from fieldjax._numerics import CHUNK, map_chunks
from fieldjax.field._class_model import ClassModel

SCREENED = 128  # the nearest means among which a costly model looks for a row's class
VOTED = 16  # the classes on which VDR's styles vote
TRACKED = 8  # the classes among which TBR moves a row between two looks at them all


class Shortlisting(ClassModel, Protocol):
    """A class model that the rules can use with `shortlist=True`."""

    def likeliest(self, z: Array, count: int) -> tuple[Array, Array]:
        """Log densities and class numbers, each [rows, count], the likeliest first."""

    def log_density_among(self, z: Array, classes: Array) -> Array:
        """Of z [rows, versions, features] in classes [rows, k], as [rows, versions, k]."""


def spread(scores: Array, classes: Array, n_classes: int) -> Array:
    """[rows, n_classes], where all classes off a row's list share the density of its last."""
    rest = scores.min(1, keepdims=True) - jnp.log(n_classes)
    rows = jnp.arange(len(scores))[:, None]
    return jnp.broadcast_to(rest, (len(scores), n_classes)).at[rows, classes].set(scores)


def map_by_class(
    function: Callable[[Array, Array], Array], classes: Array, n_classes: int, width: int
) -> Array:
    """One number for each entry of classes [rows, k], computed in blocks that share a class.

    Fetching a class's matrix once for a block, not once for each row, makes the work a product
    of matrices.

    Args:
      function: (row numbers [blocks, size], classes [blocks]) -> [blocks, size].
      classes: each row's classes.
      n_classes: the number of classes.
      width: about how many numbers the function holds for each row.
    """
    pairs, k = classes.size, classes.shape[1]
    size = min(max(pairs // n_classes // 3, 1), 64)
    if pairs * n_classes < 2**32:  # XLA sorts one array several times faster than two
        keys = classes.ravel().astype(jnp.uint32) * pairs + jnp.arange(pairs, dtype=jnp.uint32)
        order = (jnp.sort(keys, stable=False) % pairs).astype(jnp.int32)
    else:
        order = jnp.argsort(classes.ravel())

    counts = jnp.bincount(classes.ravel(), length=n_classes)
    blocks = -(-counts // size)
    most_blocks = min((pairs + n_classes * (size - 1)) // size, pairs)
    label = jnp.repeat(jnp.arange(n_classes), blocks, total_repeat_length=most_blocks)
    nth_block = jnp.arange(most_blocks) - (jnp.cumsum(blocks) - blocks)[label]
    nth_pair = nth_block[:, None] * size + jnp.arange(size)
    slots = order.take((jnp.cumsum(counts) - counts)[label, None] + nth_pair, mode="clip")
    real = nth_pair < counts[label, None]

    values = map_chunks(lambda b: function(*b), (slots // k, label), CHUNK // 4 // (size * width))
    flat = jnp.zeros(pairs, values.dtype).at[jnp.where(real, slots, pairs)].set(values, mode="drop")
    return flat.reshape(classes.shape)
