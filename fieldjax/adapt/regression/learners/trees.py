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
    rounds: int = 2  # for each tree of the budget, as these trees are small
    distance: float = 10.0  # rounds times the learning rate, so more rounds only take finer steps
    leaves: int = 16
    leaf: int = 8  # rows at least
    columns: float = 0.3
    rows: float = 0.6  # the share that each tree sees
    most_rows: int = 4096  # for one tree, whose few splits more rows would hardly move

    def __call__(self, sample: Sample) -> Forest | None:
        from sklearn.ensemble import GradientBoostingRegressor  # slow to import

        x, target, weights = _table(sample)
        if len(x) * self.rows < 2 * self.leaf:  # too few to split
            return None
        rounds = self.rounds * sample.budget.trees
        boosted = GradientBoostingRegressor(
            n_estimators=rounds,
            learning_rate=self.distance / rounds,
            max_depth=None,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=self.leaf,
            max_features=_tried(x, self.columns),
            subsample=min(self.rows, self.most_rows / len(x)),
            random_state=sample.seed,
        ).fit(x, target, weights)
        trees = [tree.tree_ for tree in boosted.estimators_[:, 0]]
        forest = as_forest(trees, np.arange(1), 1)  # which takes their mean, not sum
        values = self.distance * forest.values + boosted.init_.constant_.item()
        return dataclasses.replace(forest, values=values)


def _table(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    assert sample.target is not None
    x, weights = tree_columns(sample)
    return x, sample.target[: len(x)], weights


def _tried(x: np.ndarray, share: float) -> int:
    """Columns for each split. In a wide table, more than a few roots would only cost time."""
    return int(np.ceil(min(share * x.shape[1], 3 * np.sqrt(x.shape[1]))))
