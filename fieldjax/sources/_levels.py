"""Groups with several levels, such as person and session: the size of each level's style.

A field's style is the sum of one for each level. Where a level's ids repeat across the outer ones,
as devices do across people, it also has a shift of its own. This runs in NumPy on the host.
"""

import numpy as np

from fieldjax.core._groups import group_means, group_sums, numbered, pooled_covariance, residuals
from fieldjax.core._pytree import Leaf, pytree

_BACKFITS = 10


@pytree
class Levels:
    """Variances are for each feature, in units of the noise within a class of one field."""

    nested: Leaf  # [levels]: of the style that each adds, within the levels outside it
    crossed: Leaf  # [levels]: of the style that an id has wherever it occurs
    shifts: tuple[Leaf, ...]  # [ids, features] for each level, with no rows unless it is crossed

    def shift(self, ids: np.ndarray) -> np.ndarray | float:
        """Of rows with these training `ids` [rows, levels]. An id without one, as -1, has none."""
        pairs = ((s, k) for s, k in zip(self.shifts, ids.T, strict=True) if len(s))
        return sum(((k >= 0) & (k < len(s)))[:, None] * s[k % len(s)] for s, k in pairs)


def fit_levels(x: np.ndarray, y: np.ndarray, ids: np.ndarray) -> Levels:
    """By the method of moments: two rows of a class covary by the styles that they share."""
    nests = [numbered(ids[:, : k + 1]) for k in range(ids.shape[1])]
    repeats = [k for k, nest in enumerate(nests) if len(np.unique(ids[:, k])) <= nest.max()]
    keys = [np.zeros_like(y), *nests, *(ids[:, k] for k in repeats)]  # the first is for centring
    noise = pooled_covariance(x, numbered(np.c_[nests[-1], y]))
    freedom = max(1 - (numbered(np.c_[nests[-1], y]).max() + 1) / len(y), 1e-3)
    values, vectors = np.linalg.eigh(noise / freedom)
    moves = residuals(x, y)
    z = (moves @ (vectors / np.sqrt(values.clip(0) + 1e-3 * values.mean() + 1e-9))).astype(float)
    pairs = [[_pair_products(np.ones((len(y), 1)), np.c_[a, b, y]) for b in keys] for a in keys]
    products = [_pair_products(z, np.c_[key, y]) / x.shape[1] for key in keys]
    scale = np.maximum(np.diagonal(pairs), 1)
    variances = np.linalg.lstsq(pairs / scale[:, None], products / scale)[0][1:].clip(0)
    nested, crossed = variances[: len(nests)], np.zeros(len(nests))
    crossed[repeats] = variances[len(nests) :]

    shifts = [np.zeros((0, x.shape[1]), x.dtype)] * len(nests)
    by_field = group_means(moves, nests[-1], nests[-1].max() + 1)
    first = np.unique(nests[-1], return_index=True)[1]
    for k in np.flatnonzero(crossed):
        unshared = nested[k:].sum() + np.mean(1 / np.bincount(nests[-1]))
        shifts[k] = _crossed_shifts(
            by_field, nests[k - 1][first], ids[first, k], unshared / crossed[k]
        )
    return Levels(nested=nested.astype("f4"), crossed=crossed.astype("f4"), shifts=tuple(shifts))


def _pair_products(z: np.ndarray, keys: np.ndarray) -> float:
    """The sum of the inner products of all ordered pairs of different rows with the same keys."""
    group = numbered(keys)
    return (group_sums(z, group, group.max() + 1) ** 2).sum() - (z**2).sum()


def _crossed_shifts(
    moves: np.ndarray, outer: np.ndarray, own: np.ndarray, shrinkage: float
) -> np.ndarray:
    """Of each `own` id on the fields' `moves`, beside that of their `outer` groups."""
    effects, counts = np.zeros((own.max() + 1, moves.shape[1]), moves.dtype), np.bincount(own)
    for _ in range(_BACKFITS):
        left = moves - group_means(moves - effects[own], outer, outer.max() + 1)[outer]
        effects = (group_sums(left, own, len(effects)) / (counts + shrinkage)[:, None]).astype(
            moves.dtype
        )
    return effects
