"""Splits the training fields into folds, with fields that are alike in the same one.

Several fields often come from one real source, as days do from a person, and users cannot always
name it. Split at random, each held-out field would have a twin in training, which no new one has.
"""

import numpy as np
from scipy.cluster import hierarchy, vq

from fieldjax.adapt.moments import group_sums, residuals

_CLUSTERED = 256  # units. Any others join the nearest cluster.


def folds_of(
    x: np.ndarray, y: np.ndarray, unit: np.ndarray, count: int, signs: np.ndarray
) -> np.ndarray:
    """The fold of each unit, by Ward's clustering of the directions in which they move the classes.

    `signs` [classes, k] of ±1 stand in for the classes, which may be many.
    """
    units, moves = unit.max() + 1, residuals(x, y)
    if units < 3 * count:  # so few make clusters by chance, and each holds much of their variety
        return np.arange(units) % count
    styles = np.hstack([group_sums(moves * sign[y, None], unit, units) for sign in signs.T])
    styles /= np.linalg.norm(styles, axis=1, keepdims=True) + 1e-9
    fold = hierarchy.cut_tree(hierarchy.ward(styles[:_CLUSTERED]), count)[:, 0]
    centres = group_sums(styles[:_CLUSTERED], fold, count) / np.bincount(fold)[:, None]
    return np.append(fold, vq.vq(styles, centres)[0][_CLUSTERED:])
