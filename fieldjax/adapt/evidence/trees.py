"""Extremely randomised trees. scikit-learn grows them, and as arrays they run in JAX."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt.field import Sample
from fieldjax.core._batches import map_rows
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import chunk_rows, padded_size, power_of_two

_FLOOR = 0.02  # shared among the classes, since no vote at all is no proof
_WALKER = 128  # numbers of cache for each row in each tree. Few rows walk several trees at once.
_LEAF_NUMBERS = 2**18  # rows × classes in one tree, beyond which its leaves take several rows


@pytree
class Forest:
    """The nodes of all trees together. A leaf is its own child, with an infinite threshold."""

    roots: Leaf  # [trees]
    columns: Leaf  # [nodes]
    thresholds: Leaf  # [nodes]
    children: Leaf  # [nodes]: a row above the threshold goes to this node plus 1
    leaves: Leaf  # [nodes]: a leaf's place in `values`
    values: Leaf  # [leaves, outputs]: the shares of the classes, or the mean target

    def mean(self, x: Array) -> Array:
        """The mean over trees of the values in each row's leaf."""
        cells, starts = lax.stop_gradient(x).ravel(), x.shape[1] * jnp.arange(len(x), dtype="int32")

        def descend(state: tuple[Array, Array]) -> tuple[Array, Array]:
            nodes = state[0]
            values = _at(cells, starts + _at(self.columns, nodes))
            return _at(self.children, nodes) + (values > _at(self.thresholds, nodes)), nodes

        def add_trees(total: Array, roots: Array) -> tuple[Array, None]:
            start = jnp.broadcast_to(roots[:, None], (len(roots), len(x)))
            nodes, _ = lax.while_loop(lambda s: (s[0] != s[1]).any(), descend, (start, start - 1))
            return total + _at(self.values, _at(self.leaves, nodes)).astype(x.dtype).sum(0), None

        walkers = chunk_rows(_WALKER * len(x))
        together = math.gcd(len(self.roots), power_of_two(walkers))
        groups = jnp.reshape(self.roots, (1, -1) if walkers >= len(self.roots) else (-1, together))
        zeros = jnp.zeros((len(x), self.values.shape[1]), x.dtype)
        return lax.scan(add_trees, zeros, groups)[0] / len(self.roots)

    def __call__(self, x: Array, context: Array) -> Array:
        """Columns past the view's own are those of its `context`."""
        mean = self.mean(jnp.hstack([x, context]))
        return jnp.log(mean + _FLOOR / mean.shape[1]) if mean.shape[1] > 1 else mean

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The `mean` of any number of rows, for a forest that was made `with_gaps`."""
        x = np.hstack([np.nan_to_num(x, nan=-np.inf), np.nan_to_num(x, nan=np.inf)])
        return map_rows(functools.partial(_mean, jax.device_put(self)), x, 8 * x.shape[1])


_mean = jax.jit(Forest.mean)


def _at(values: Leaf, places: Array) -> Array:
    return jnp.asarray(values).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


@dataclasses.dataclass(frozen=True)
class TreeLearner:
    """On the raw rows, or on the standardised ones beside their context."""

    def __call__(self, sample: Sample) -> Forest | None:
        if not sample.budget.trees:
            return None
        import joblib  # slow to import, like scikit-learn
        from sklearn.tree import ExtraTreeClassifier
        from sklearn.utils import check_random_state

        some = slice(sample.budget.rows)
        x = np.hstack([sample.x[some], sample.context[some]]) if sample.view else sample.x[some]
        rows = np.asfortranarray(x, np.float32), sample.y[some], sample.weights[some]
        leaf = 1 + len(x) * sample.classes // _LEAF_NUMBERS
        seeds = check_random_state(sample.seed).randint(2**31 - 1, size=sample.budget.trees)
        trees = [ExtraTreeClassifier(min_samples_leaf=leaf, random_state=seed) for seed in seeds]
        # The workers of scikit-learn's own forests can wipe the process's warning filters.
        grow = joblib.Parallel(-1, require="sharedmem")
        grow(joblib.delayed(tree.fit)(*rows, check_input=False) for tree in trees)
        return as_forest([tree.tree_ for tree in trees], trees[0].classes_, sample.classes)


def as_forest(
    trees: list[Any], outputs: np.ndarray, n_outputs: int, with_gaps: bool = False
) -> Forest:
    """From scikit-learn's fitted `tree_`s, whose values are for these `outputs`.

    `with_gaps`, a split that sends NaN to the right reads a second copy of the columns.
    """
    parts, nodes, leaves = [], 0, 0
    for tree in trees:
        # The children of the k-th split become nodes 2k + 1 and 2k + 2.
        splits = tree.children_left >= 0
        order = np.append(0, np.stack([tree.children_left, tree.children_right], 1)[splits])
        is_leaf, first_child = ~splits[order], (2 * np.cumsum(splits) - 1)[order]
        copy = tree.n_features * (with_gaps & (tree.missing_go_to_left[order] == 0))
        exact = np.where(is_leaf, np.inf, tree.threshold[order].clip(max=np.finfo("f4").max))
        rounded = exact.astype(np.float32)
        values = np.zeros((is_leaf.sum(), n_outputs), np.float16 if n_outputs > 1 else np.float32)
        values[:, outputs] = tree.value[order[is_leaf], 0]
        columns = tree.feature[order].clip(0) + copy
        thresholds = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)
        children = nodes + np.where(is_leaf, np.arange(len(order)), first_child)
        places = (leaves + np.cumsum(is_leaf) - 1).clip(0)
        indexes = (np.asarray(a, np.int32) for a in ([nodes], columns, children, places))
        parts.append((*indexes, thresholds, values))
        nodes, leaves = nodes + len(order), leaves + len(values)
    roots, *rest = (np.concatenate(part) for part in zip(*parts, strict=True))
    size = padded_size(nodes) if nodes > 2**20 else power_of_two(max(nodes, 2**16))  # to share code
    columns, children, places, thresholds = (np.pad(a, (0, size - nodes)) for a in rest[:4])
    values = np.pad(rest[4], [(0, size // 2 + len(trees) - leaves), (0, 0)])
    return Forest(roots, columns, thresholds, children, places, values)
