"""Extra trees and boosted trees. scikit-learn grows them, and they run as a `Forest`."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fieldjax.learners._forest import Forest, as_forest, join_trees, tree_as_arrays
from fieldjax.learners._learner import Sample

_LEAF_NUMBERS = 2**18  # rows × classes in one tree, beyond which its leaves take several rows

_EXTRA_COLUMNS = 0.5  # the share that a regression split tries: fewer suit noisy targets
_EXTRA_LEAF = 2  # rows at least

_BOOSTING_ROUNDS = 2  # for each tree of the budget, as these trees are small
_BOOSTING_DISTANCE = 10.0  # rounds times the learning rate, so more rounds only take finer steps
_BOOSTING_LEAVES = 16
_BOOSTING_LEAF = 8  # rows at least
_BOOSTING_COLUMNS = 0.3
_BOOSTING_ROWS = 0.6  # the share that each tree sees
_MOST_BOOSTING_ROWS = 4096  # for one tree, whose few splits more rows would hardly move


@dataclasses.dataclass(frozen=True)
class TreeLearner:
    """A `Learner` of extremely randomised trees. No gradient passes through them.

    Attributes:
      cut: the share of the training rows that the deepest branches may hold and still be cut off.
        All rows walk a tree until the last reaches a leaf, so those branches cost the most time.
    """

    cut: float = 0.03

    def __call__(self, sample: Sample) -> Forest | None:
        """Grows the trees, or returns None if the sample's budget allows none."""
        if not sample.budget.trees:
            return None
        from sklearn.tree import ExtraTreeClassifier  # slow to import

        x = _tree_columns(sample)
        leaf = 1 + len(x) * sample.classes // _LEAF_NUMBERS
        new_tree = functools.partial(ExtraTreeClassifier, min_samples_leaf=leaf)
        return _grow(new_tree, x, sample.y, sample, n_outputs=sample.classes, cut=self.cut)


def fit_regression_trees(sample: Sample) -> Forest:
    """A `Learner` of extremely randomised regression trees."""
    from sklearn.tree import ExtraTreeRegressor  # slow to import

    assert sample.target is not None
    x = _tree_columns(sample)
    new_tree = functools.partial(
        ExtraTreeRegressor,
        max_features=_columns_to_try(x, _EXTRA_COLUMNS),
        min_samples_leaf=_EXTRA_LEAF,
    )
    return _grow(new_tree, x, sample.target, sample, n_outputs=1, cut=0)


def fit_boosted_trees(sample: Sample) -> Forest | None:
    """A `Learner` of gradient-boosted regression trees."""
    from sklearn.ensemble import GradientBoostingRegressor  # slow to import

    assert sample.target is not None
    x = _tree_columns(sample)
    if len(x) * _BOOSTING_ROWS < 2 * _BOOSTING_LEAF:  # too few to split
        return None
    rounds = _BOOSTING_ROUNDS * sample.budget.trees
    boosted = GradientBoostingRegressor(
        n_estimators=rounds,
        learning_rate=_BOOSTING_DISTANCE / rounds,
        max_depth=None,
        max_leaf_nodes=_BOOSTING_LEAVES,
        min_samples_leaf=_BOOSTING_LEAF,
        max_features=_columns_to_try(x, _BOOSTING_COLUMNS),
        subsample=min(_BOOSTING_ROWS, _MOST_BOOSTING_ROWS / len(x)),
        random_state=sample.seed,
    ).fit(x, sample.target[: len(x)], sample.weights[: len(x)])
    trees = [tree.tree_ for tree in boosted.estimators_[:, 0]]
    forest = as_forest(trees, outputs=np.arange(1), n_outputs=1)  # it takes their mean, not sum
    values = _BOOSTING_DISTANCE * forest.values + boosted.init_.constant_.item()
    return replace(forest, values=values)


def _tree_columns(sample: Sample) -> np.ndarray:
    """The budget's rows: raw in view 0, and otherwise in their view beside their context."""
    some = slice(sample.budget.rows)
    seen = sample._replace(x=sample.x[some], raw=sample.raw[some], field=sample.field[some])
    x = np.hstack([seen.x, seen.context]) if sample.view else seen.x
    return np.asfortranarray(x, np.float32)


def _columns_to_try(x: np.ndarray, share: float) -> int:
    """For each split. In a wide table, more than a few times √columns would only cost time."""
    return int(np.ceil(min(share * x.shape[1], 3 * np.sqrt(x.shape[1]))))


def _grow(
    new_tree: Callable[..., Any],
    x: np.ndarray,
    y: np.ndarray,
    sample: Sample,
    *,
    n_outputs: int,
    cut: float,
) -> Forest:
    """Grows the sample's budget of trees. Each becomes arrays at once, to save memory."""
    import joblib  # slow to import, like scikit-learn

    y, weights = y[: len(x)], sample.weights[: len(x)]

    def grow(seed: int) -> Forest:
        tree = new_tree(random_state=seed).fit(x, y, weights, check_input=False)
        outputs = getattr(tree, "classes_", np.arange(1))
        splits = _splits(tree.tree_, cut)
        return tree_as_arrays(tree.tree_, splits, outputs=outputs, n_outputs=n_outputs)

    seeds = np.random.RandomState(sample.seed).randint(2**31 - 1, size=sample.budget.trees)
    # The workers of scikit-learn's own forests can wipe the process's warning filters.
    workers = joblib.Parallel(-1, prefer="threads", require="sharedmem")
    return join_trees(workers(map(joblib.delayed(grow), seeds.tolist())))


def _splits(tree: Any, cut: float) -> np.ndarray:
    """Which nodes split, down to the depth that no more than `cut` of the rows go past."""
    splits, depths = tree.children_left >= 0, tree.compute_node_depths()
    going_on = np.bincount(depths, tree.n_node_samples * splits)
    return splits & (going_on[depths] > cut * tree.n_node_samples[0])
