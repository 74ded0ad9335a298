"""Extra trees and boosted trees. scikit-learn grows them, and as a `Forest` they run in JAX."""

import dataclasses
import functools

import numpy as np

from fieldjax.adapt.evidence.trees import Forest, as_forest, grown, tree_columns
from fieldjax.adapt.field import Sample


@dataclasses.dataclass(frozen=True)
class TreeRegressionLearner:
    columns: float = 0.5  # the share that a split tries: fewer suit noise, and more a clean signal
    leaf: int = 2

    def __call__(self, sample: Sample) -> Forest:
        from sklearn.tree import ExtraTreeRegressor  # slow to import

        rows = _table(sample)
        settings = {"max_features": _tried(rows[0], self.columns), "min_samples_leaf": self.leaf}
        return grown(functools.partial(ExtraTreeRegressor, **settings), rows, sample, 1)


@dataclasses.dataclass(frozen=True)
class BoostingLearner:
    """Least-squares boosting of extra trees, whose random splits need no sorting."""

    rounds: int = 2  # for each tree of the budget, as these trees are small
    distance: float = 15.0  # rounds times the learning rate, so more rounds only take finer steps
    leaves: int = 16
    leaf: int = 8  # rows at least
    columns: float = 0.6
    rows: float = 0.6  # the share that each tree sees

    def __call__(self, sample: Sample) -> Forest | None:
        from sklearn.tree import ExtraTreeRegressor  # slow to import

        x, target, weights = _table(sample)
        if len(x) * self.rows < 2 * self.leaf:  # too few to split
            return None
        rounds, random = self.rounds * sample.budget.trees, np.random.RandomState(sample.seed)
        sizes = {"max_leaf_nodes": self.leaves, "min_samples_leaf": self.leaf}
        settings = sizes | {"max_features": _tried(x, self.columns), "random_state": random}
        mean = np.average(target, weights=weights).item()
        left, trees = target.astype(float) - mean, []
        for _ in range(rounds):
            seen = weights * (random.permutation(len(x)) < self.rows * len(x))
            tree = ExtraTreeRegressor(**settings).fit(x, left, seen, check_input=False).tree_
            left -= self.distance / rounds * tree.predict(x).ravel()
            trees.append(tree)
        forest = as_forest(trees, np.arange(1), 1)  # which takes their mean, not sum
        return dataclasses.replace(forest, values=self.distance * forest.values + mean)


def _table(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    assert sample.target is not None
    x, weights = tree_columns(sample)
    return x, sample.target[: len(x)], weights


def _tried(x: np.ndarray, share: float) -> int:
    """Columns for each split. In a wide table, more than a few roots would only cost time."""
    return int(np.ceil(min(share * x.shape[1], 3 * np.sqrt(x.shape[1]))))
