"""One field as inference sees it, and the classes that its rows may have.

Those *candidates* are all classes or, where they are very many, a shortlist for each row.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._numerics import row_sums, transposed
from fieldjax.core._pytree import pytree, static
from fieldjax.field._shortlist import spread

CERTAIN = 1e4  # the margin of a known label, in log probability


@pytree
class AllClasses:
    """Every class is a candidate for every row."""

    most_seen: int | None = static(default=None)  # a bound on the classes in the field, if any

    def lookup(self, by_class: Array) -> Array:
        """Each candidate's value."""
        return by_class[None]

    def classes(self, places: Array) -> Array:
        """The class at one place of each row's list."""
        return places

    def narrow(self, by_row: Array) -> Array:
        """From [rows, classes]."""
        return by_row

    def widen(self, by_row: Array, gap: float) -> Array:
        """To [rows, classes], with the classes off a list `gap` below its last."""
        return by_row

    def mix(self, labels: Array, by_class: Array) -> Array:
        """Each row's mean of a value for each class."""
        return labels @ by_class

    def counts(self, weights: Array, labels: Array) -> Array:
        """The weight of each class."""
        return weights @ labels

    def sums(self, members: Array, z: Array) -> Array:
        """The weighted sum of each class's rows."""
        return transposed(members) @ z

    def squares(self, z: Array, centres: Array, precision: Array) -> Array:
        """Squared distances to the candidates' centres."""
        pull = precision * centres
        powers = jnp.c_[z**2, z, jnp.ones_like(z[:, 0])]
        squares = powers @ jnp.c_[precision, -2 * pull, row_sums(pull * centres)].T
        return abs(squares)  # rounding can take one below 0


@pytree
class Shortlist:
    """Each row has its own few candidates. The methods are those of `AllClasses`."""

    lists: Array  # [rows, candidates] class numbers
    n_classes: int = static()
    most_seen: int | None = static(default=None)

    def lookup(self, by_class: Array) -> Array:
        return jnp.asarray(by_class)[self.lists]

    def classes(self, places: Array) -> Array:
        return self.lists[jnp.arange(len(places)), places]

    def narrow(self, by_row: Array) -> Array:
        return jnp.take_along_axis(by_row, self.lists, 1)

    def widen(self, by_row: Array, gap: float) -> Array:
        return spread(by_row, self.lists, self.n_classes, gap)

    def mix(self, labels: Array, by_class: Array) -> Array:
        return jnp.einsum("nk,nk->n", labels, by_class[self.lists])

    def counts(self, weights: Array, labels: Array) -> Array:
        return jnp.zeros(self.n_classes, labels.dtype).at[self.lists].add(weights[:, None] * labels)

    def sums(self, members: Array, z: Array) -> Array:
        def add(k: int, sums: Array) -> Array:
            return sums.at[self.lists[:, k]].add(members[:, k, None] * z)

        zeros = jnp.zeros((self.n_classes, z.shape[1]), z.dtype)
        return lax.fori_loop(0, self.lists.shape[1], add, zeros)

    def squares(self, z: Array, centres: Array, precision: Array) -> Array:
        centres, precision = jnp.asarray(centres), jnp.asarray(precision)
        return lax.map(lambda c: ((z - centres[c]) ** 2 * precision[c]).sum(1), self.lists.T).T


Candidates = AllClasses | Shortlist


def choose_candidates(scores: Array, shortlist: int | None) -> Candidates:
    """All classes, or for each row the `shortlist` with the highest `scores` [rows, classes]."""
    if shortlist is None:
        return AllClasses()
    _, lists = lax.top_k(lax.stop_gradient(scores), shortlist)
    return Shortlist(lists=lists, n_classes=scores.shape[1])


class Field(NamedTuple):
    """One field, as a `StyleModel` or a `LabelPrior` receives it during inference.

    Attributes:
      z: [rows, features] the rows, as the style model embeds them.
      evidence: [rows, classes] log probabilities from the base classifiers.
      weights: [rows] 0 for padding, which must affect no other row, and small for repeated rows.
      votes: [rows] the weights, shared out among near copies of a row.
      known: [rows] class numbers, or -1 where the label is not known.
      links: [rows] the probability that a row follows the one before in time.
      earlier_counts: [classes] how many of the source's rows are not at hand, as in a profile.
      earlier_means: [classes, features] the means of those rows, embedded like `z`.
      among: the candidate classes of each row. A part of your own always gets all classes.
      strays: [rows] how far each row counts toward a class that training lacked, or None.
    """

    z: Array
    evidence: Array
    weights: Array
    votes: Array
    known: Array
    links: Array
    earlier_counts: Array
    earlier_means: Array
    among: Candidates
    strays: Array | None = None

    @property
    def rows(self) -> Array:
        """The number of rows at hand, without repeats and blank ones."""
        return jnp.minimum(self.weights, 1).sum().round()

    @property
    def size(self) -> Array:
        """The number of independent rows that the source has shown, earlier ones included."""
        return self.votes.sum() + self.earlier_counts.sum()


def without_a_past(field: Field) -> Field:
    """`field`, marked as having no earlier rows. It then has no more classes than rows."""
    return field._replace(among=replace(field.among, most_seen=len(field.weights)))


def with_known(evidence: Array, known: Array) -> Array:
    """Log probabilities [rows, classes], with each known row certain of its label."""
    given = CERTAIN * (jax.nn.one_hot(known, evidence.shape[1], dtype=evidence.dtype) - 1)
    return jnp.where(known[:, None] < 0, evidence, given)
