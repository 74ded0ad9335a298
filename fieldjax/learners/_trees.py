"""Extra trees and boosted trees. scikit-learn grows them, and they run as a `Forest`."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
_BOOSTING_LEAVES = 24
_BOOSTING_LEAF = 8  # rows at least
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
        max_features=_columns_to_try(x),
        min_samples_leaf=_EXTRA_LEAF,
    )
    return _grow(new_tree, x, sample.target, sample, n_outputs=1, cut=0)


def fit_boosted_trees(sample: Sample) -> Forest | None:
    """A `Learner` of gradient-boosted trees. Their random splits need no sorting of the rows."""
    from sklearn import config_context  # slow to import
    from sklearn.tree import ExtraTreeRegressor

    assert sample.target is not None
    x, random = np.ascontiguousarray(_tree_columns(sample)), np.random.RandomState(sample.seed)
    if (size := min(int(len(x) * _BOOSTING_ROWS), _MOST_BOOSTING_ROWS)) < 2 * _BOOSTING_LEAF:
        return None
    target, weights = sample.target[: len(x)].astype(float), sample.weights[: len(x)]
    mean, rounds, trees = (
        np.average(target, weights=weights),
        _BOOSTING_ROUNDS * sample.budget.trees,
        [],
    )
    residuals = target - mean
    learner = ExtraTreeRegressor(
        max_leaf_nodes=_BOOSTING_LEAVES,
        min_samples_leaf=_BOOSTING_LEAF,
        max_features=_columns_to_try(x),
        random_state=random,
    )
    with config_context(skip_parameter_validation=True):
        for _ in range(rounds):
            some = random.permutation(len(x))[:size]
            tree = learner.fit(x[some], residuals[some], weights[some], check_input=False).tree_
            residuals -= _BOOSTING_DISTANCE / rounds * tree.predict(x).ravel()
            trees.append(tree)
    forest = as_forest(trees, outputs=np.arange(1), n_outputs=1)  # it takes their mean, not sum
    return replace(forest, values=_BOOSTING_DISTANCE * forest.values + np.float32(mean))


def _tree_columns(sample: Sample) -> np.ndarray:
    """The budget's rows: raw in view 0, and otherwise in their view beside their context."""
    some = slice(sample.budget.rows)
    seen = sample._replace(x=sample.x[some], raw=sample.raw[some], field=sample.field[some])
    x = np.hstack([seen.x, seen.context]) if sample.view else seen.x
    return np.asfortranarray(x, np.float32)


def _columns_to_try(x: np.ndarray) -> int:
    """For each split. In a wide table, more than a few times √columns would only cost time."""
    return int(np.ceil(min(_EXTRA_COLUMNS * x.shape[1], 2 * np.sqrt(x.shape[1]))))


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
    from joblib import cpu_count  # slow to import
    from sklearn import config_context

    y, weights = y[: len(x)], sample.weights[: len(x)]

    def grow(seed: int) -> Forest:
        with config_context(skip_parameter_validation=True):
            tree = new_tree(random_state=seed).fit(x, y, weights, check_input=False)
        outputs = getattr(tree, "classes_", np.arange(1))
        splits = _splits(tree.tree_, cut)
        return tree_as_arrays(tree.tree_, splits, outputs=outputs, n_outputs=n_outputs)

    seeds = np.random.RandomState(sample.seed).randint(2**31 - 1, size=sample.budget.trees)
    # The workers of scikit-learn's own forests can wipe the process's warning filters.
    with ThreadPoolExecutor(cpu_count()) as workers:
        return join_trees(list(workers.map(grow, seeds.tolist())))


def _splits(tree: Any, cut: float) -> np.ndarray:
    """Which nodes split, down to the depth that no more than `cut` of the rows go past."""
    splits, depths = tree.children_left >= 0, tree.compute_node_depths()
    going_on = np.bincount(depths, tree.n_node_samples * splits)
    return splits & (going_on[depths] > cut * tree.n_node_samples[0])
