"""Views: a field's rows under maps that need no labels, and how much each row counts.

View 0 is the raw one. View 1 standardises each feature within the field. That undoes a change of
gain or offset, but is right only where the field has the training mix of classes.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.core._groups import pooled_covariance
from fieldjax.core._numerics import map_chunks, shares_of, squared_distances, weighted_mean
from fieldjax.core._pytree import Leaf, pytree

_PRIOR_ROWS = 2  # with the usual variances, added to every field
_SEEN = 0.5, 0.85  # shares of the fullest row's cells, over which a row comes to count in full
_LEAST_FULLEST = 0.4  # of all cells, so that a field of nearly blank rows shows nothing either
_BLANK_WEIGHT = 1e-4  # not 0, which marks padding
_MEDIAN_STEPS = 8
_MEDIAN_SOFTNESS = 0.02  # in standard scores
_COPY_DISTANCE = 0.06  # squared, over the variance within classes: nearer rows are near copies
_REPEAT_DISTANCE = 0.01  # squared, as a share of that: nearer rows are repeats
_CHANCE_REPEATS = 0.2  # of a row's near copies: twice as many as a smooth density makes repeats
_NEIGHBOURHOOD = 2048  # rows that are searched together for copies


@pytree
class Moments:
    """Of a field's rows in model space. Each is [features]."""

    mean: Leaf
    square: Leaf  # the mean square
    median: Leaf

    @classmethod
    def of(cls, x: Array, weights: Array) -> Self:
        mean, square = weighted_mean(weights, (x, x**2))
        return cls(mean=mean, square=square, median=_medians(x, weights))

    @property
    def variance(self) -> Array:
        return jnp.maximum(self.square - self.mean**2, 0)


@pytree
class Views:
    """What the views need from training."""

    variance: Leaf | None  # [features] within a training field. None leaves only the raw view.
    copy_distance: Leaf  # squared, under which two rows count as near copies

    def __len__(self) -> int:
        return 1 if self.variance is None else 2

    def gains(self, moments: Moments, size: Array) -> Array:
        """The factors [features] that give a field of `size` rows the training variances."""
        assert self.variance is not None
        usual = self.variance + 1e-3 * self.variance.mean() + 1e-12
        own = size * moments.variance + _PRIOR_ROWS * usual
        return jnp.sqrt(usual * (size + _PRIOR_ROWS) / own)

    def transform(self, x: Array, moments: Moments, size: Array) -> Array:
        """[rows, views + 1, features]: `x` in each view, and last less its field's medians."""
        views = [x]
        if self.variance is not None:
            views.append((x - moments.mean) * self.gains(moments, size))
        return jnp.stack([*views, x - moments.median], 1)

    def weigh_rows(self, x: Array, weights: Array, seen: Array) -> tuple[Array, Array]:
        """The `distinct_weights` and the `effective_weights` of a field's rows.

        `seen` is the share of each row's cells that are not missing. Gaps are filled from the
        training rows, so a nearly blank row shows nothing of its field.
        """
        fullest = jnp.maximum((seen * (weights > 0)).max(), _LEAST_FULLEST)
        weights *= jnp.interp(seen / fullest, jnp.array(_SEEN), jnp.array([_BLANK_WEIGHT, 1]))
        unique, independent = copy_factors(x, weights, self.copy_distance)
        return weights * unique, weights * unique * independent


def fit_views(x: np.ndarray, y: np.ndarray, field: np.ndarray, *, count: int) -> Views:
    copy_distance = _COPY_DISTANCE * np.trace(pooled_covariance(x, y)) + np.float32(1e-4)
    variance = np.diagonal(pooled_covariance(x, field)).copy() if count > 1 else None
    return Views(variance=variance, copy_distance=copy_distance)


def context_of(viewed: Leaf) -> Leaf:
    """What a learner sees beside its own view: the raw rows, and those less the medians."""
    both = viewed if viewed.shape[1] == 2 else viewed[:, [0, -1]]  # one view needs no copy
    return both.reshape(len(viewed), -1)


def _medians(x: Array, weights: Array) -> Array:
    """By Weiszfeld's steps. Where one class fills most of every field, they ignore the others."""

    def step(_: int, centre: Array) -> Array:
        pull = lax.rsqrt((x - centre) ** 2 + _MEDIAN_SOFTNESS**2)
        return weights @ (pull * x) / (weights @ pull + 1e-12)

    return lax.fori_loop(0, _MEDIAN_STEPS, step, weighted_mean(weights, x))


def copy_factors(x: Array, weights: Array, copy_distance: Array) -> tuple[Array, Array]:
    """Two factors on each row's weight: 1 / k for each of k repeats, and of k near copies.

    Repeats, as from a stuck sensor, are one row. Near copies, as from overlapping windows, each
    count toward a field's moments and class mix, but they show its style only once.
    """

    def factors(block: tuple[Array, Array]) -> Array:
        z, weights = block
        z -= shares_of(weights) @ z
        squares = squared_distances(z, z)
        real, near = (weights > 0).astype(z.dtype), jnp.exp(-(squares**2))
        same = jnp.exp(-((squares / _REPEAT_DISTANCE) ** 2))
        repeats = (same @ real - _CHANCE_REPEATS * (near @ real)) / (1 - _CHANCE_REPEATS)
        unique = 1 / jnp.maximum(repeats, 1)
        return jnp.stack([unique, 1 / jnp.maximum(near @ (weights * unique), 1)], 1)

    z = x / jnp.sqrt(copy_distance)
    if len(z) <= _NEIGHBOURHOOD:
        found = factors((z, weights))
    else:  # copies are near in every feature, so sorting by one puts them in the same block
        order = jnp.argsort(jnp.where(weights > 0, z[:, 0], jnp.inf))
        found = map_chunks(factors, (z[order], weights[order]), _NEIGHBOURHOOD)
        found = jnp.zeros_like(found).at[order].set(found)
    return found[:, 0], found[:, 1]
