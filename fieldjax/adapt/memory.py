"""What is kept of a source's rows once they are gone: sums, so that memories can be added."""

from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.adapt.neighbours import shares_of
from fieldjax.core._pytree import Leaf, pytree

T = TypeVar("T")


@pytree
class Moments:
    """Of the embedded columns. Each is [features]."""

    mean: Leaf
    square: Leaf
    median: Leaf

    @property
    def variance(self) -> Array:
        return jnp.maximum(self.square - self.mean**2, 0)


@pytree
class Comparison:
    """Of a row under the runs of inference. Each is times `weight`, so that they can be summed."""

    weight: Leaf  # 0 for an outlier, and for a row that no run has seen
    fixed_mix_gain: Leaf  # in log density, over a free mix
    fixed_mix_entropy: Leaf
    style_gain: Leaf  # in log density, over a style of the row's own
    log_misfit: Leaf

    @classmethod
    def none(cls, zeros: Leaf) -> Self:
        return cls(zeros, zeros, zeros, zeros, zeros)


@pytree
class Signs:
    """What shows a field's class mix: by row, or as means over its rows."""

    log_evidence: Leaf  # [classes], in the raw view
    probabilities: Leaf  # [classes], likewise
    log_misfit: Leaf
    reach: Leaf  # the squared length of a row along the axes that separate the classes
    comparison: Comparison


@pytree
class Memory:
    """Rows that are not at hand: a stream's earlier ones, a profile, or a person's other sessions.

    Inference treats them as if they were, with their soft labels held fixed.
    """

    counts: Leaf  # [classes], of independent rows
    sums: Leaf  # [classes, features]
    moments: Moments  # times `size`, like the next
    signs: Signs

    @property
    def size(self) -> Array:
        return self.counts.sum(-1)

    @property
    def class_means(self) -> Array:
        return self.sums / (self.counts[:, None] + 1e-12)

    @classmethod
    def none(cls, classes: int, like: Array) -> Self:
        def zeros(*shape: int) -> Array:
            return jnp.zeros(shape, like.dtype)

        columns = zeros(like.shape[-1])
        signs = Signs(zeros(classes), zeros(classes), zeros(), zeros(), Comparison.none(zeros()))
        return cls(zeros(classes), zeros(classes, len(columns)), Moments(*[columns] * 3), signs)

    @classmethod
    def of(cls, x: Array, votes: Array, labels: Array, median: Array, signs: Signs) -> Self:
        """From rows with soft `labels` [rows, classes], and the `median` of each one's field."""
        members = votes[:, None] * labels
        moments = Moments(*weighted_sum(votes, (x, x**2, median)))
        return cls(members.sum(0), members.T @ x, moments, weighted_sum(votes, signs))

    def joined(self, moments: Moments, weights: Array, votes: Array) -> Moments:
        """With the `moments` of the rows at hand."""
        return pooled(moments, votes.sum(), self.moments, self.size)

    def __add__(self, other: Self) -> Self:
        return jax.tree.map(lambda a, b: a + b, self, other)

    def times(self, factor: Any) -> Self:
        """With one factor for all or, if these are stacked, for each."""
        return jax.tree.map(lambda a: (a.T * factor).T, self)


def weighted_sum(weights: Array, by_row: T) -> T:
    return jax.tree.map(lambda a: jnp.tensordot(weights, a, 1), by_row)


def mean_of(weights: Array, by_row: T) -> T:
    return weighted_sum(shares_of(weights), by_row)


def pooled(means: T, size: Array, earlier_sums: T, earlier_size: Array) -> T:
    """The means over `size` rows at hand and the earlier ones."""
    total = size + earlier_size + 1e-12
    return jax.tree.map(lambda a, b: a + (b - earlier_size * a) / total, means, earlier_sums)
