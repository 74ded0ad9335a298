"""The built-in trees: the one kind of evidence that scikit-learn fits."""

import numpy as np

from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._forest import Forest, as_forest
from fieldjax.adapt._learners import Sample

_TREES = 40  # and twice as many where they outweigh all other kinds, as their noise then shows
_MOST_ROWS = 32_768
_MOST_NUMBERS = 2**19  # rows × classes in one tree, beyond which its leaves take several rows
# On a table under both of these, trees would take longer than all the rest of a fit.
_FEWEST_ROWS, _FEWEST_CELLS = 1000, 10_000


def forest_evidence(sample: Sample) -> Forest | None:
    """Extremely randomised trees: on the raw rows, and on the scaled ones with their context."""
    too_few = sample.table_rows < min(_FEWEST_ROWS, _FEWEST_CELLS / sample.x.shape[1])
    if too_few or sample.view > 1 or sample.classes >= MANY_CLASSES:
        return None
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import

    x, context, y, weights = (a[:_MOST_ROWS] for a in sample[:4])
    trees, leaf = _TREES * (2 if sample.say > 0.5 else 1), len(y) * sample.classes // _MOST_NUMBERS
    forest = ExtraTreesClassifier(trees, min_samples_leaf=leaf + 1, random_state=sample.seed)
    forest.fit(np.hstack([x, context]) if sample.view else x, y, weights)
    return as_forest([tree.tree_ for tree in forest], forest.classes_, sample.classes)
