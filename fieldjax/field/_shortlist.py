"""Scoring a few likely classes for each row, where the classes are too many to score them all."""

from collections.abc import Callable
from typing import Protocol

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._numerics import map_chunks
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.field._class_model import ClassModel

SCREENED = 128  # the nearest means among which a costly model looks for a row's class
VOTED = 16  # the classes on which VDR's styles vote
TRACKED = 16  # the classes among which TBR moves a row
_LEAST_RENEWED = 64  # rows
_LARGEST_BLOCK = 64  # rows that share one fetch of a class


class Shortlisting(ClassModel, Protocol):
    """A class model that the rules can use with `shortlist=True`."""

    def likeliest(self, z: Array, count: int) -> tuple[Array, Array]:
        """Log densities and class numbers, each [rows, count], the likeliest first."""

    def log_density_among(self, z: Array, classes: Array) -> Array:
        """Of z [rows, versions, features] in classes [rows, k], as [rows, versions, k]."""


def best_among(scores: Array, classes: Array) -> Array:
    """Each row's class of highest score."""
    return jnp.take_along_axis(classes, scores.argmax(1, keepdims=True), 1)[:, 0]


@pytree
class Shortlists:
    """The likeliest classes of rows that move a little at each step."""

    classes: Array  # [rows, TRACKED], the likeliest first when the list was made
    in_doubt: Array  # whether some row may have left its list

    @classmethod
    def of(cls, model: Shortlisting, z: Array) -> "Shortlists":
        """New lists. They are in doubt, because a field's first step is its largest."""
        return cls(model.likeliest(z, TRACKED)[1], jnp.array(True))

    def follow(self, model: Shortlisting, z: Array, free: Array) -> tuple[Array, "Shortlists"]:
        """The best listed class of each row, now at z. Only `free` rows can raise doubt."""
        old = model.log_density_among(z[:, None], self.classes)[:, 0], self.classes
        scores, classes = lax.cond(self.in_doubt, lambda: _renew(model, z, free, *old), lambda: old)
        return best_among(scores, classes), Shortlists(classes, (free & _is_low(scores)).any())


def _renew(
    model: Shortlisting, z: Array, free: Array, scores: Array, classes: Array
) -> tuple[Array, Array]:
    """Renews the most doubtful quarter, and all lists if the safer half of those had failed."""
    margin = jnp.where(_is_low(scores), 0, jnp.ptp(scores, 1))
    count = max(len(z) // 4, min(len(z), _LEAST_RENEWED))
    _, rows = lax.top_k(jnp.where(free, -margin, -jnp.inf), count)
    new_scores, renewed = model.likeliest(z[rows], TRACKED)
    failed = free[rows] & (renewed[:, :1] != classes[rows]).all(1)
    return lax.cond(
        failed[count // 2 :].any(),
        lambda: model.likeliest(z, TRACKED),
        lambda: (scores.at[rows].set(new_scores), classes.at[rows].set(renewed)),
    )


def _is_low(scores: Array) -> Array:
    """Whether a row's best class is far enough down its list that a better may be off it."""
    return scores.argmax(1) >= TRACKED // 4


def spread(scores: Array, classes: Array, n_classes: int, gap: ArrayLike) -> Array:
    """[rows, n_classes], with the classes off a row's list `gap` below its last."""
    rest = scores.min(1, keepdims=True) - gap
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
    size = min(max(pairs // n_classes // 3, 1), _LARGEST_BLOCK)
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

    values = map_chunks(lambda b: function(*b), (slots // k, label), chunk_rows(4 * size * width))
    flat = jnp.zeros(pairs, values.dtype).at[jnp.where(real, slots, pairs)].set(values, mode="drop")
    return flat.reshape(classes.shape)
