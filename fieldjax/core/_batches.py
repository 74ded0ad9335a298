"""Ragged fields as padded arrays of a few shapes, so that compilations stay few."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from fieldjax.core._arrays import in_numpy
from fieldjax.core._devices import own_devices, split_among
from fieldjax.core._sizes import chunk_rows, padded_size, power_of_two
from fieldjax.core._threads import in_threads

_LONG_JOB = 2**16  # rows of one size, from which less padding and larger batches are worth a shape
_SHORT_JOB_WIDTH = 2**13  # any shorter job has batches of one size: 128 rows on a CPU
# In a series of calls, fields take the size of the longest or, where that is dear, a smaller one.
_DEAR, _SMALL = 2**17, 8
_NUMPY_SLACK = 2**14  # numbers of padding that cost less than another batch


@dataclasses.dataclass(frozen=True)
class Fields:
    """Which rows share a style."""

    ids: np.ndarray  # [fields], as the user gave them
    of_row: np.ndarray  # [rows] field numbers

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.of_row, minlength=len(self.ids))

    @functools.cached_property
    def _order(self) -> tuple[np.ndarray, np.ndarray]:
        return np.argsort(self.of_row, kind="stable"), np.cumsum(self.sizes) - self.sizes

    def padded(self, fields: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers [fields, size], and which of them are real. Padding repeats a real row."""
        order, starts = self._order
        real = np.arange(size) < self.sizes[fields, None]
        return order[starts[fields, None] + np.arange(size) * real], real

    def buckets(self) -> Iterator[np.ndarray]:
        return size_buckets(self.sizes)


def size_buckets(sizes: np.ndarray, share: float = 0.5, slack: int = 4096) -> Iterator[np.ndarray]:
    """Field numbers in as few groups as keep each one's padding to a `share` and `slack` rows."""
    fields = np.argsort(-sizes, kind="stable")
    while len(fields):
        padded = sizes[fields[0]] * np.arange(1, len(fields) + 1)
        count = np.flatnonzero(padded <= (1 + share) * np.cumsum(sizes[fields]) + slack)[-1] + 1
        yield fields[:count]
        fields = fields[count:]


def _numpy_shapes(sizes: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, int, int]]:
    """As `batch_shapes`, where a new shape costs nothing."""
    for members in size_buckets(sizes, 0.05, _NUMPY_SLACK // width):
        size = int(sizes[members[0]])
        # Beside its rows, a field has square matrices: of its features, and of its rows' distances.
        most = chunk_rows((size + width / 4) * max(width / 2, size / 16))
        for some in np.array_split(members, -(-len(members) // most)):
            yield some, size, len(some)


def batch_shapes(
    sizes: np.ndarray, width: int, least: int
) -> Iterator[tuple[np.ndarray, int, int]]:
    """Field numbers, with the rows that they are padded to and how many go in a batch."""
    octaves = 2 ** np.ceil(np.log2(np.maximum(sizes, 8))).astype(int)
    largest, top = chunk_rows(8 * power_of_two(width)), power_of_two(least)
    short = power_of_two(chunk_rows(_SHORT_JOB_WIDTH))
    small = top // _SMALL if top * width > _DEAR else 0
    octaves = np.where(octaves <= small, small, np.maximum(octaves, top))
    for size in np.unique(octaves).tolist():
        members = np.flatnonzero(octaves == size)
        usual, most = (max(min(rows, largest) // size, 1) for rows in (short, largest))
        is_long = len(members) * size > _LONG_JOB
        padded = padded_size(sizes[members].max(), len(members)) if is_long else size
        yield members, padded, min(most, power_of_two(len(members))) if is_long else usual


def map_fields(
    function: Callable[..., tuple[Any, Any]], fields: Fields, rows: Any, width: int, least: int = 1
) -> tuple[Any, Any]:
    """Runs a jitted function of a batch of padded fields on all fields.

    Args:
      function: (rows [batch, size, ...], weights [batch, size]) -> (by row, by field), pytrees.
        Bind its other arguments with `functools.partial`, as `split_among` needs.
      fields: the grouping.
      rows: a pytree of arrays [rows, ...].
      width: about how many numbers the function holds for each row.
      least: the rows of the longest field in a series of calls, which then share a few shapes.

    Returns:
      The results for each row, in the caller's order, and those for each field, in NumPy.
    """
    devices, batches = own_devices(), []
    split = functools.cache(lambda count: split_among(devices[:count], function))
    shapes = _numpy_shapes if in_numpy() else functools.partial(batch_shapes, least=least)
    for members, size, batch in shapes(fields.sizes, width):
        count = min(max(len(devices), 1), len(members))
        if count > 1:  # or the later devices would get only padding
            batch = count * -(-min(batch, power_of_two(len(members))) // count)
        job = split(count), batch, size
        batches += [(members[i : i + batch], *job) for i in range(0, len(members), batch)]

    def run(members: np.ndarray, function: Any, batch: int, size: int) -> tuple[Any, ...]:
        index, real = fields.padded(np.resize(members, batch), size)
        result = function(jax.tree.map(lambda a: a.take(index, 0), rows), real.astype(np.float32))
        of_rows, of_fields = jax.device_get(result)
        real[len(members) :] = False
        return (index[real], jax.tree.map(lambda a: a[real], of_rows)), (members, of_fields)

    by_row = by_field = None
    for of_rows, of_fields in in_threads(lambda job: run(*job), batches):
        by_row = place(by_row, len(fields.of_row), *of_rows)
        by_field = place(by_field, len(fields.ids), *of_fields)
    return by_row, by_field


def map_rows(
    function: Callable[[Any], Any],
    rows: Any,
    width: int,
    then: Callable[[Any], Any] = lambda result: result,
) -> Any:
    """Runs a jitted function of independent rows on all of them, in chunks of a few sizes.

    `then` is applied on the host to each chunk's result, so that only what it returns is kept.
    """
    n = len(jax.tree.leaves(rows)[0])
    function, count = split_among(own_devices(), function), max(len(own_devices()), 1)
    each = power_of_two(max(-(-n // count), 64))
    if in_numpy():  # whole blocks, so that a row's rounding depends on no other row
        each = -(-n // 64) * 64
    elif each in (128, 512):  # small calls are cheap, and not worth a shape for each doubling
        each *= 2
    size = count * min(each, chunk_rows(power_of_two(width), least=256))

    def run(start: int) -> tuple[np.ndarray, Any]:
        index = np.arange(start, min(start + size, n))
        chunk = jax.tree.map(lambda a: a.take(np.resize(index, size), 0), rows)
        return index, then(jax.device_get(function(chunk)))

    whole = None
    for part in in_threads(run, range(0, n, size)):
        whole = place(whole, n, *part)
    return whole


def place(whole: Any, length: int, index: np.ndarray, part: Any) -> Any:
    """Writes the first rows of the pytree `part` into `whole`, which is made on first use."""
    if whole is None:
        whole = jax.tree.map(lambda a: np.empty((length, *a.shape[1:]), a.dtype), part)
    for target, source in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
        target[index] = source[: len(index)]
    return whole
