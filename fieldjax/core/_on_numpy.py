"""The functions of `_on_jax.py`, in NumPy. As there, bad numbers give NaN and raise nothing."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_LEAST_EXPONENT = -60.0  # XLA flushes subnormal numbers to zero. Here they would be slow.


def along_rows(by_class: np.ndarray) -> np.ndarray:
    """NumPy reduces a short axis ten times as fast if the rows are adjacent in memory."""
    return np.ascontiguousarray(by_class.mT).mT if by_class.ndim > 1 else by_class


def row_sums(a: np.ndarray) -> np.ndarray:
    return a @ np.ones((a.shape[-1], 1), a.dtype)


def softmax(logits: np.ndarray) -> np.ndarray:
    logits = along_rows(logits)
    odds = np.exp(np.maximum(logits - logits.max(-1, keepdims=True), _LEAST_EXPONENT))
    return odds / odds.sum(-1, keepdims=True)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = along_rows(logits)
    logits = logits - logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(np.maximum(logits, _LEAST_EXPONENT)).sum(-1, keepdims=True))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(x, _LEAST_EXPONENT)))


def rsqrt(x: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(x)


def one_hot(y: np.ndarray, classes: int, dtype: Any) -> np.ndarray:
    return (y[..., None, :] == np.arange(classes, dtype=y.dtype)[:, None]).astype(dtype).mT


def segment_sum(values: np.ndarray, segment: np.ndarray, count: int) -> np.ndarray:
    columns = values.reshape(len(values), -1).T
    sums = np.array([np.bincount(segment, column, count)[:count] for column in columns])
    return sums.T.reshape(count, *values.shape[1:]).astype(values.dtype)


def top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    places = np.argsort(-scores, stable=True)[..., :k]
    return np.take_along_axis(scores, places, -1), places


def eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spoiled = 0 * matrix.sum((-2, -1))[..., None]
    values, vectors = np.linalg.eigh(np.where(spoiled[..., None] == 0, matrix, 0))
    return values + spoiled, vectors


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(np.linalg.cholesky(matrix)).T
    except np.linalg.LinAlgError:
        return matrix * np.nan


def solve_positive(matrix: np.ndarray, diagonal: np.ndarray, targets: np.ndarray) -> np.ndarray:
    from scipy.linalg.lapack import get_lapack_funcs  # slow to import

    matrix[np.diag_indices(len(matrix))] += diagonal
    _, solution, failed = get_lapack_funcs("posv", [matrix])(matrix.T, targets, True, True)
    return solution * np.nan if failed else solution


def at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    return values.take(places, 0, mode="wrap")


def own_at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    *fields, count = values.shape[: places.ndim]
    starts = count * np.arange(math.prod(fields)).reshape(*fields, 1)
    return at(values.reshape(-1, *values.shape[places.ndim :]), starts + places)


def stop_gradient(x: Any) -> Any:
    return x


barrier = stop_gradient


def device_put(tree: Any) -> Any:
    return jax.tree.map(lambda a: np.asarray(a, jax.dtypes.result_type(a)), tree)


def _index(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda a: a[index] if isinstance(a, np.ndarray) else a, tree)


def _joined(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *a: np.concatenate(a) if np.ndim(a[0]) else a[0], *trees)


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def _length(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def fori_loop(start: int, stop: int, step: Callable[[int, Any], Any], state: Any) -> Any:
    for k in range(start, stop):
        state = step(k, state)
    return state


def cond(holds: np.ndarray, then: Callable, otherwise: Callable, *args: Any) -> Any:
    if holds.all() or not holds.any():
        return (then if holds.all() else otherwise)(*args)
    return jax.tree.map(lambda a, b: np.where(holds, a.T, b.T).T, then(*args), otherwise(*args))


def scan(step: Callable[[Any, Any], tuple], state: Any, items: Any) -> tuple[Any, Any]:
    leaves, tree = jax.tree.flatten(items)
    outputs = []
    for item in zip(*leaves, strict=True):
        state, output = step(state, jax.tree.unflatten(tree, item))
        outputs.append(output)
    return state, _stack(outputs)


def map_axis(function: Callable[[Any], Any], items: Any) -> Any:
    return scan(lambda _, item: (None, function(item)), None, items)[1]


def vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *batch: map_axis(lambda args: function(*args), batch)


def while_loop(goes_on: Callable[..., np.ndarray], step: Callable, given: Any, state: Any) -> Any:
    """If `goes_on` answers for each of a batch of fields, those that have ended drop out."""
    going = goes_on(given, state)
    fields, ended, places = np.arange(going.size), [], []
    while going.any():
        if not going.all():
            ended.append(_index(state, ~going))
            places.append(fields[~going])
            given, state, fields = _index((given, state, fields), going)
        state = step(given, state)
        going = goes_on(given, state)
    if not ended:
        return state
    return _index(_joined([*ended, state]), np.argsort(np.concatenate([*places, fields])))


def solve_each(pose: Callable[[int], Any], solve: Callable[[Any], Any], count: int) -> Any:
    """As one batch of fields, since each call of NumPy has its cost."""
    solved = solve(_joined([pose(k) for k in range(count)]))
    return jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), solved)


def over_fields(function: Callable[..., Any], *shared: Any) -> Callable[..., Any]:
    """`function` must broadcast over leading axes."""

    def mapped(*batch: Any) -> Any:
        count = _length(batch)
        copies = jax.tree.map(lambda a: np.broadcast_to(a, (count, *np.shape(a))), shared)
        return function(*copies, *batch)

    return mapped
