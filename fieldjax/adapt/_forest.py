"""Decision trees as arrays, so that they run in JAX and go in a model file."""

import functools
import math
from typing import Any

import numpy as np
from jax import Array

from fieldjax.core._arrays import in_numpy, numpy_if, xp
from fieldjax.core._batches import map_rows
from fieldjax.core._compile import lean_jit
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import chunk_rows, padded_size, power_of_two

_FLOOR = 0.02  # shared among the classes, since no vote at all is no proof
# Numbers of cache for each row in each tree. Few rows walk several trees at once.
_WALKER, _NUMPY_WALKER = 128, 4
_FEW_ROWS = 2048  # NumPy walks these in less time than a compilation takes


@pytree
class Forest:
    """The nodes of all trees together. A leaf is its own child, with an infinite threshold."""

    roots: Leaf  # [trees]
    columns: Leaf  # [nodes]
    thresholds: Leaf  # [nodes]
    children: Leaf  # [nodes]: a row above the threshold goes to this node plus 1
    leaves: Leaf  # [nodes]: a leaf's place in `shares`
    shares: Leaf  # [leaves, classes]

    def probabilities(self, x: Array) -> Array:
        """The mean over trees of the class shares in each row's leaf."""
        cells, starts = xp.stop_gradient(x).ravel(), x.shape[1] * xp.arange(len(x), dtype="int32")

        def moves(_: None, state: tuple[Array, Array]) -> Array:
            return (state[0] != state[1]).any()

        def descend(_: None, state: tuple[Array, Array]) -> tuple[Array, Array]:
            nodes = state[0]
            values = xp.at(cells, starts + xp.at(self.columns, nodes))
            return xp.at(self.children, nodes) + (values > xp.at(self.thresholds, nodes)), nodes

        def add_trees(total: Array, roots: Array) -> tuple[Array, None]:
            start = xp.broadcast_to(roots[:, None], (len(roots), len(x)))
            nodes, _ = xp.while_loop(moves, descend, None, (start, start - 1))
            shares = xp.at(self.shares, xp.at(self.leaves, nodes))
            return total + shares.astype(x.dtype).sum(0), None

        walkers = chunk_rows((_NUMPY_WALKER if in_numpy() else _WALKER) * len(x))
        together = math.gcd(len(self.roots), power_of_two(walkers))
        zeros = xp.zeros((len(x), self.shares.shape[1]), x.dtype)
        return xp.scan(add_trees, zeros, self.roots.reshape(-1, together))[0] / len(self.roots)

    def __call__(self, x: Array, context: Array) -> Array:
        """As evidence. Columns past the view's own are those of its `context`."""
        p = self.probabilities(xp.hstack([x, context]))
        return xp.log(p + _FLOOR / p.shape[1])

    def predict(self, x: np.ndarray) -> np.ndarray:
        """`probabilities` of any number of rows, for a forest that was made `with_gaps`."""
        x = np.hstack([np.nan_to_num(x, nan=-np.inf), np.nan_to_num(x, nan=np.inf)])
        with numpy_if(len(x) <= _FEW_ROWS):
            walk = functools.partial(_probabilities, xp.device_put(self))
            return map_rows(walk, x, 8 * x.shape[1])


_probabilities = lean_jit(Forest.probabilities)


def as_forest(
    trees: list[Any], classes: np.ndarray, n_classes: int, with_gaps: bool = False
) -> Forest:
    """From scikit-learn's fitted `tree_`s, whose values are for `classes`.

    `with_gaps`, a split that sends NaN to the right reads a second copy of the columns.
    """
    parts, nodes, leaves = [], 0, 0
    for tree in trees:
        # The children of the k-th split become nodes 2k + 1 and 2k + 2.
        splits = tree.children_left >= 0
        order = np.append(0, np.c_[tree.children_left, tree.children_right][splits])
        is_leaf, first_child = ~splits[order], (2 * np.cumsum(splits) - 1)[order]
        copy = tree.n_features * (with_gaps & (tree.missing_go_to_left[order] == 0))
        exact = np.where(is_leaf, np.inf, tree.threshold[order].clip(max=np.finfo("f4").max))
        rounded = exact.astype(np.float32)
        shares = np.zeros((is_leaf.sum(), n_classes), np.float16)
        shares[:, classes] = tree.value[order[is_leaf], 0]
        columns = tree.feature[order].clip(0) + copy
        thresholds = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)
        children = nodes + np.where(is_leaf, np.arange(len(order)), first_child)
        places = (leaves + np.cumsum(is_leaf) - 1).clip(0)
        parts.append(([nodes], columns, thresholds, children, places, shares))
        nodes, leaves = nodes + len(order), leaves + len(shares)
    arrays = (np.concatenate(part) for part in zip(*parts, strict=True))
    roots, *rest = (a.astype(np.int32) if a.dtype.kind == "i" else a for a in arrays)
    return Forest(roots, *(np.resize(a, (padded_size(len(a)), *a.shape[1:])) for a in rest))
