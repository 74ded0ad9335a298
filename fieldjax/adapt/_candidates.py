"""The classes that a row may have: all of them or, where they are many, a shortlist.

Arrays by row are [rows, candidates]. Both kinds have the same methods.
"""

import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._arrays import xp
from fieldjax.core._pytree import pytree, static
from fieldjax.field._shortlist import spread

MANY_CLASSES = 256  # from here on rows get shortlists, the evidence is MQDF, and there is one view
_SHORTLIST = 48


@pytree
class AllClasses:
    def lookup(self, by_class: Array) -> Array:
        return by_class[..., None, :]

    def classes(self, places: Array) -> Array:
        return places

    def narrow(self, by_row: Array) -> Array:
        return by_row

    def widen(self, by_row: Array, gap: float) -> Array:
        return by_row

    def mix(self, members: Array, by_class: Array) -> Array:
        return xp.matvec(members, by_class)

    def counts(self, weights: Array, members: Array) -> Array:
        return xp.vecmat(weights, members)

    def sums(self, members: Array, z: Array) -> Array:
        return members.mT @ z

    def squares(self, z: Array, centres: Array, precision: Array) -> Array:
        pull = precision * centres
        squares = xp.along_rows(z**2 @ precision.mT - z @ (2 * pull).mT)
        return abs(squares + xp.row_sums(pull * centres).mT)  # rounding can take one below 0


@pytree
class Shortlist:
    lists: Array  # [rows, candidates] class numbers
    n_classes: int = static()

    @classmethod
    def of(cls, scores: Array) -> "Shortlist":
        return cls(lax.top_k(scores, _SHORTLIST)[1], scores.shape[1])

    def lookup(self, by_class: Array) -> Array:
        """Each candidate's value."""
        return by_class[self.lists]

    def classes(self, places: Array) -> Array:
        """The class at one place of each row's list."""
        return self.lists[jnp.arange(len(places)), places]

    def narrow(self, by_row: Array) -> Array:
        """From [rows, classes]."""
        return jnp.take_along_axis(by_row, self.lists, 1)

    def widen(self, by_row: Array, gap: float) -> Array:
        """To [rows, classes], with the classes off a list `gap` below its last."""
        return spread(by_row, self.lists, self.n_classes, gap)

    def mix(self, members: Array, by_class: Array) -> Array:
        """Each row's mean of a value for each class."""
        return jnp.einsum("nk,nk->n", members, by_class[self.lists])

    def counts(self, weights: Array, members: Array) -> Array:
        """The weight of each class."""
        empty = jnp.zeros(self.n_classes, members.dtype)
        return empty.at[self.lists].add(weights[:, None] * members)

    def sums(self, members: Array, z: Array) -> Array:
        """The weighted sum of each class's rows."""

        def add(k: int, sums: Array) -> Array:
            return sums.at[self.lists[:, k]].add(members[:, k, None] * z)

        return lax.fori_loop(0, _SHORTLIST, add, jnp.zeros((self.n_classes, z.shape[1]), z.dtype))

    def squares(self, z: Array, centres: Array, precision: Array) -> Array:
        """Squared distances to the candidates' centres."""
        return lax.map(lambda c: ((z - centres[c]) ** 2 * precision[c]).sum(1), self.lists.T).T


Candidates = AllClasses | Shortlist
