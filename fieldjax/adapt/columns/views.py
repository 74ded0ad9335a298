"""Views: a field's rows under a map that needs no labels.

The first view is always the raw one. Standardising within the field undoes a change of gain or
offset, but is right only where the field has the training mix of classes.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt.columns import ColumnConfig
from fieldjax.adapt.memory import Moments, mean_of
from fieldjax.adapt.moments import pooled_covariance
from fieldjax.adapt.neighbours import independence
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree

_IMAGINED_ROWS = 2  # with the usual variances, in every field
_SEEN = 0.5, 0.85  # of the cells of a field's fullest row: a row counts for nothing, and in full
_LEAST_FULLEST = 0.4  # of all cells, so that a field of nearly blank rows shows nothing either
_BLANK_WEIGHT = 1e-4  # since 0 marks padding
_MEDIAN_STEPS, _MEDIAN_SOFTNESS = 8, 0.02  # the latter in standard scores


class Shown(NamedTuple):
    """What a field shows of itself without labels."""

    x: Array  # [rows, features], embedded
    weights: Array
    votes: Array  # the weights, shared out among near copies
    size: Array  # independent rows, with any earlier ones
    moments: Moments  # likewise


class Earlier(Protocol):
    """What a classifier or a regressor remembers of a source's other rows."""

    @property
    def size(self) -> Leaf: ...

    def joined(self, moments: Moments, weights: Array, votes: Array) -> Moments: ...


@pytree
class Standardised:
    """Each feature with mean 0, and with the `variance` that it has within a training field."""

    variance: Leaf

    def gains(self, field: Shown) -> Array:
        usual = self.variance + 1e-3 * self.variance.mean() + 1e-12
        own = field.size * field.moments.variance + _IMAGINED_ROWS * usual
        return jnp.sqrt(usual * (field.size + _IMAGINED_ROWS) / own)

    def __call__(self, field: Shown, rows: Array) -> Array:
        return (rows - field.moments.mean) * self.gains(field)


@pytree
class Views:
    maps: tuple[Standardised, ...]  # beside the raw view: one, or none
    copy_distance: Leaf  # squared, under which two rows count as copies

    def __len__(self) -> int:
        return 1 + len(self.maps)

    @full_precision
    def informative(self, x: Array, weights: Array, seen: Array) -> tuple[Array, Array]:
        """The `weights` without repeats and nearly blank rows, and those shared among near copies.

        `seen` is the share of each row's cells that are not missing. A row's gaps were filled from
        the training rows, so they show nothing of this field.
        """
        fullest = jnp.maximum((seen * (weights > 0)).max(), _LEAST_FULLEST)
        weights *= jnp.interp(seen / fullest, jnp.array(_SEEN), jnp.array([_BLANK_WEIGHT, 1]))
        unique, independent = independence(x, weights, self.copy_distance)
        return weights * unique, weights * unique * independent

    @full_precision
    def rows(self, field: Shown, rows: Array) -> Array:
        """[rows, views + 1, features]. The last are less the field's medians, for `context`."""
        mapped = (view(field, rows) for view in self.maps)
        return jnp.stack([rows, *mapped, rows - field.moments.median], 1)


def context(rows: Leaf) -> Leaf:
    """What a classifier sees beside its own view: the raw rows, and those less the medians."""
    both = rows if rows.shape[1] == 2 else rows[:, [0, -1]]  # with one view, it needs no copy
    return both.reshape(len(rows), -1)


@full_precision
def show(x: Array, weights: Array, votes: Array, memory: Earlier | None) -> Shown:
    size, moments = votes.sum(), Moments(*mean_of(weights, (x, x**2)), _medians(x, weights))
    if memory is None:
        return Shown(x, weights, votes, size, moments)
    return Shown(x, weights, votes, size + memory.size, memory.joined(moments, weights, votes))


def _medians(x: Array, weights: Array) -> Array:
    """By Weiszfeld's steps. Where one class fills most of every field, they ignore the others."""

    def step(_: int, centre: Array) -> Array:
        pull = lax.rsqrt((x - centre) ** 2 + _MEDIAN_SOFTNESS**2)
        return weights @ (pull * x) / (weights @ pull + 1e-12)

    return lax.fori_loop(0, _MEDIAN_STEPS, step, mean_of(weights, x))


def fit_views(
    x: np.ndarray, y: np.ndarray, field: np.ndarray, count: int, config: ColumnConfig
) -> Views:
    copy_distance = config.copy_distance * np.trace(pooled_covariance(x, y)) + np.float32(1e-4)
    maps = (Standardised(np.diagonal(pooled_covariance(x, field)).copy()),)
    return Views(maps[: count - 1], copy_distance)
