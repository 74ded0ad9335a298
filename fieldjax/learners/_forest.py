"""Decision trees as arrays, so that they run in JAX and go into a model file."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.core._batches import map_rows
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import chunk_rows, padded_size, power_of_two

_FLOOR = 0.02  # probability shared among the classes, so that a class without a vote stays possible
_WALKER = 128  # numbers of cache for each row in each tree. Few rows walk several trees at once.
_LEVELS = 3  # that rows descend between two tests of whether all have reached a leaf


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

        def descend(nodes: Array) -> Array:
            for _ in range(_LEVELS):
                values = _at(cells, starts + _at(self.columns, nodes))
                nodes = _at(self.children, nodes) + (values > _at(self.thresholds, nodes))
            return nodes

        def add_trees(total: Array, roots: Array) -> tuple[Array, None]:
            start = jnp.broadcast_to(roots[:, None], (len(roots), len(x)))
            nodes = lax.while_loop(lambda n: (_at(self.children, n) != n).any(), descend, start)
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
        return map_rows(functools.partial(_forest_mean, jax.device_put(self)), x, 8 * x.shape[1])


_forest_mean = jax.jit(Forest.mean)


def _at(values: Leaf, places: Array) -> Array:
    return jnp.asarray(values).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def as_forest(
    trees: list[Any], *, outputs: np.ndarray, n_outputs: int, with_gaps: bool = False
) -> Forest:
    """From scikit-learn's fitted `tree_`s, whose values are for these `outputs`.

    `with_gaps`, a split that sends NaN to the right reads a second copy of the columns.
    """
    convert = functools.partial(
        tree_as_arrays, outputs=outputs, n_outputs=n_outputs, with_gaps=with_gaps
    )
    return join_trees([convert(tree, tree.children_left >= 0) for tree in trees])


def tree_as_arrays(
    tree: Any, splits: np.ndarray, *, outputs: np.ndarray, n_outputs: int, with_gaps: bool = False
) -> Forest:
    """One tree, cut below the nodes that are no `splits`. A pure leaf's place is its class."""
    # The children of the k-th split become nodes 2k + 1 and 2k + 2.
    order = np.append(0, np.stack([tree.children_left, tree.children_right], 1)[splits])
    is_leaf, first_child = ~splits[order], (2 * np.cumsum(splits) - 1)[order]
    copy = tree.n_features * (with_gaps & (tree.missing_go_to_left[order] == 0))
    exact = np.where(is_leaf, np.inf, tree.threshold[order].clip(max=np.finfo("f4").max))
    rounded = exact.astype(np.float32)
    thresholds = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)

    found, places = tree.value[order[is_leaf], 0], np.zeros(len(order), np.int32)
    best = found.argmax(1)
    is_mixed = (found[np.arange(len(best)), best] < 1) | (n_outputs == 1)
    places[is_leaf] = np.where(is_mixed, n_outputs + np.cumsum(is_mixed) - 1, outputs[best])
    values = np.zeros((is_mixed.sum(), n_outputs), np.float16 if n_outputs > 1 else np.float32)
    values[:, outputs] = found[is_mixed]
    columns = (tree.feature[order].clip(0) + copy).astype(np.int32)
    children = np.where(is_leaf, np.arange(len(order)), first_child).astype(np.int32)
    return Forest(
        roots=np.zeros(1, np.int32),
        columns=columns,
        thresholds=thresholds,
        children=children,
        leaves=places,
        values=values,
    )


def join_trees(trees: list[Forest]) -> Forest:
    """One forest of the trees, padded to a few sizes so that forests share a compiled program.

    The values start with one for each pure class, which stay in the cache.
    """
    roots = np.cumsum([0, *(len(tree.columns) for tree in trees)], dtype=np.int32)
    starts = np.cumsum([0, *(len(tree.values) for tree in trees)], dtype=np.int32)
    size = padded_size(roots[-1]) if roots[-1] > 2**20 else power_of_two(max(roots[-1], 2**16))
    outputs, kind = trees[0].values.shape[1], trees[0].values.dtype
    columns, children, places = np.zeros((3, size), np.int32)
    thresholds = np.zeros(size, np.float32)
    values = np.zeros((outputs + size // 2 + len(trees), outputs), kind)
    values[:outputs] = np.eye(outputs, dtype=kind)
    for tree, root, start in zip(trees, roots, starts, strict=False):
        own = slice(root, root + len(tree.columns))
        columns[own], thresholds[own] = tree.columns, tree.thresholds
        children[own] = root + tree.children
        places[own] = tree.leaves + start * (tree.leaves >= outputs)
        values[outputs + start :][: len(tree.values)] = tree.values
    return Forest(
        roots=roots[:-1],
        columns=columns,
        thresholds=thresholds,
        children=children,
        leaves=places,
        values=values,
    )
