"""Splits the training sources into folds.

Several fields often come from one real source, as days do from a person, and users cannot always
name it. Split at random, each held-out field would have a twin in training, which no new one has.
"""

import numpy as np
from scipy.cluster import hierarchy, vq

from fieldjax.core._groups import group_sums, residuals
from fieldjax.core._hashes import uniform
from fieldjax.core._pytree import Leaf

_CLUSTERED = 256  # sources. Any others join the nearest cluster.


def clustered_folds(
    x: np.ndarray, y: np.ndarray, source: np.ndarray, *, count: int, class_hashes: np.ndarray
) -> np.ndarray:
    """The fold of each source, by Ward's clustering of how the sources move the classes."""
    sources, moves = source.max() + 1, residuals(x, y)
    if sources < 3 * count:  # so few make clusters by chance, and each holds much of their variety
        return np.arange(sources) % count
    # Classes may be many, so a source's moves are summed under a few vectors of signs.
    signs = np.sign([uniform(class_hashes, k) - 0.5 * bool(k) for k in range(4)], dtype="f4")
    styles = np.hstack([group_sums(moves * sign[y, None], source, sources) for sign in signs])
    styles /= np.linalg.norm(styles, axis=1, keepdims=True) + 1e-9
    fold = hierarchy.cut_tree(hierarchy.ward(styles[:_CLUSTERED]), count)[:, 0]
    centres = group_sums(styles[:_CLUSTERED], fold, count) / np.bincount(fold)[:, None]
    return np.append(fold, vq.vq(styles, centres)[0][_CLUSTERED:])


def stratified_folds(labels: np.ndarray, *, count: int) -> np.ndarray:
    """The fold of each source, where each has one of these `labels`.

    Sources that are alike then share a label, so clusters would hold a whole class out.
    """
    return np.argsort(np.argsort(labels, kind="stable")) % count


def mix_dispersion(sizes: Leaf, mix: Leaf) -> Leaf:
    """How far class counts [fields, classes] stray from `mix`: 0 if exact, 1 for random draws."""
    expected = sizes.sum(1, keepdims=True) * mix
    fields = (sizes.sum(1) > 0).sum(dtype=sizes.dtype)
    return ((sizes - expected) ** 2 / (expected + 1e-9)).sum() / (fields * (len(mix) - 1))
