"""What the model's three parts are given: `Sample` to learn from, and `Field` to answer for."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt.candidates import Candidates
from fieldjax.adapt.plan import Budget
from fieldjax.core._sizes import padded_size


class Field(NamedTuple):
    """One field, during inference. Arrays by class are [rows, candidates]."""

    z: Array  # [rows, features], as the style model embeds them
    evidence: Array  # log probabilities
    weights: Array  # [rows], 0 for padding
    votes: Array  # [rows]: the weights, shared out among near copies
    known: Array  # [rows] class numbers, or -1
    links: Array  # [rows]: the probability that a row follows the one before in time
    earlier_counts: Array  # [classes], of the source's rows that are not at hand
    earlier_means: Array  # [classes, features], embedded like `z`
    among: Candidates  # all classes, unless they are 256 or more
    strays: Array | None = None  # [rows]: how far each counts toward a class that training lacked

    def without_a_past(self) -> "Field":
        """With the promise that it has no earlier rows, and so no more classes than rows."""
        return self._replace(among=dataclasses.replace(self.among, most_seen=len(self.weights)))

    @property
    def rows(self) -> Array:
        """How many are at hand, without repeats and blank ones."""
        return jnp.minimum(self.weights, 1).sum().round()

    @property
    def size(self) -> Array:
        """How many independent rows the source has shown."""
        return self.votes.sum() + self.earlier_counts.sum()


class OwnRows(NamedTuple):
    """All of one host's training rows, as in `Sample`. Those of a held-out fold have weight 0."""

    x: np.ndarray
    y: np.ndarray
    field: np.ndarray  # numbered over all hosts
    weights: np.ndarray
    independence: np.ndarray


class Sample(NamedTuple):
    """Training rows in one view, as NumPy arrays.

    They come in a random order that starts with one row of each class. A fold may lack a class.
    """

    x: np.ndarray  # [rows, features]
    raw: np.ndarray  # the same rows in view 0
    medians: np.ndarray  # [fields, features], in that view
    y: np.ndarray  # class numbers
    field: np.ndarray  # field numbers
    weights: np.ndarray  # with a mean near 1
    independence: np.ndarray  # 1 / k for each of k near copies of a row
    classes: int
    fields: int
    view: int  # 0 is raw, and 1 is standardised within each field
    table_rows: int  # in all folds together
    budget: Budget
    seed: int
    target: np.ndarray | None = None  # standardised numbers to regress on. Then `y` has their bins.
    own: OwnRows | None = None  # across hosts, where the rows above are a sample that all share

    @property
    def context(self) -> np.ndarray:
        """The rows raw, and then less their fields' medians."""
        return np.hstack([self.raw, self.raw - self.medians[self.field]])

    def padded(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers and weights of the first rows, in a size that all folds share."""
        index = np.arange(min(padded_size(self.table_rows, self.x.shape[1]), most))
        rows = index % len(self.y)
        return rows, self.weights[rows] * (index < len(self.y))
