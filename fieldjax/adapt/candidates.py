"""The classes that a row may have: all of them or, where they are many, a shortlist.

Arrays by row are [rows, candidates]. Both kinds have the same methods.
"""

import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt.plan import SHORTLIST
from fieldjax.core._numerics import row_sums, transposed
from fieldjax.core._pytree import pytree, static
from fieldjax.field._shortlist import spread


@pytree
class AllClasses:
    most_seen: int | None = static(default=None)  # in the field, if that is known before tracing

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
    lists: Array  # [rows, candidates] class numbers
    n_classes: int = static()
    most_seen: int | None = static(default=None)

    @classmethod
    def of(cls, scores: Array) -> "Shortlist":
        return cls(lax.top_k(lax.stop_gradient(scores), SHORTLIST)[1], scores.shape[1])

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

        return lax.fori_loop(0, SHORTLIST, add, jnp.zeros((self.n_classes, z.shape[1]), z.dtype))

    def squares(self, z: Array, centres: Array, precision: Array) -> Array:
        centres, precision = jnp.asarray(centres), jnp.asarray(precision)
        return lax.map(lambda c: ((z - centres[c]) ** 2 * precision[c]).sum(1), self.lists.T).T


Candidates = AllClasses | Shortlist
