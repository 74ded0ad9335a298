"""What a regressor keeps of a source's rows once they are gone. It is sums, which can be added."""

import dataclasses
from typing import Any

import jax

from fieldjax.adapt.memory import Moments, pooled
from fieldjax.adapt.regression.adaptation import Opinions
from fieldjax.adapt.regression.effects import Lessons
from fieldjax.core._pytree import Leaf, pytree


@pytree
class RegressionMemory:
    size: Leaf  # independent rows
    count: Leaf  # all rows
    moments: Moments  # times `count`, like the next
    opinions: Opinions
    lessons: Lessons | None  # they are large, so a table without known targets has none

    def joined(self, moments: Moments, weights: Leaf, votes: Leaf) -> Moments:
        """With the `moments` of the rows at hand. As in one field, each row counts alike."""
        return pooled(moments, weights.sum(), self.moments, self.count)

    def __add__(self, other: "RegressionMemory") -> "RegressionMemory":
        def add(a: Any, b: Any) -> Any:
            return b if a is None else a if b is None else jax.tree.map(lambda a, b: a + b, a, b)

        return RegressionMemory(*map(add, vars(self).values(), vars(other).values()))

    def with_rows_times(self, factor: Any) -> "RegressionMemory":
        """With one factor for all or, if these are stacked, for each. The lessons stay."""
        unlabelled = dataclasses.replace(self, lessons=None)
        scaled = jax.tree.map(lambda a: (a.T * factor).T, unlabelled)
        return dataclasses.replace(scaled, lessons=self.lessons)
