"""Ragged fields as padded arrays of a few shapes, so that compilations stay few."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, TypeVar

import jax
import numpy as np

from fieldjax.core._devices import fetched, own_devices, split_among
from fieldjax.core._progress import progress
from fieldjax.core._sizes import chunk_rows, padded_size, power_of_two

_LONG_JOB = 2**16  # rows of one size, from which less padding and larger batches are worth a shape
_SHORT_WIDTH = 2**13  # any shorter job has batches of one size: 128 rows on a CPU
_WORTH_A_PROGRAM = 2**15  # rows of padding
SMALL_SIZES = 16, 64  # that many small fields of a short job are padded to
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Fields:
    """Which rows share a style."""

    ids: np.ndarray  # [fields], as the user gave them
    of_row: np.ndarray  # [rows] field numbers
    levels: tuple["Fields", ...] = ()  # the columns that make the ids up, outermost first

    @classmethod
    def numbered(cls, ids: np.ndarray) -> "Fields":
        """From an id for each row that NumPy can sort."""
        return cls(*np.unique(ids, return_inverse=True))

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.of_row, minlength=len(self.ids))

    @functools.cached_property
    def first(self) -> np.ndarray:
        """The number of each field's first row."""
        return np.unique(self.of_row, return_index=True)[1]

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Where each field begins, once the rows are sorted by field."""
        return np.cumsum(self.sizes) - self.sizes

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.of_row, kind="stable")

    def padded(self, fields: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers [fields, size], and which of them are real. Padding repeats a real row."""
        real = np.arange(size) < self.sizes[fields, None]
        return self._order[self.starts[fields, None] + np.arange(size) * real], real

    def rows(self) -> list[np.ndarray]:
        """The row numbers of each field."""
        return np.split(self._order, self.starts[1:])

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


def crowd(size: int, least: int) -> int:
    """How many fields of this `size` are worth a program, rather than padding to `least` rows."""
    return _WORTH_A_PROGRAM // (least - size) + 1


def batch_shapes(
    sizes: np.ndarray, width: int, least: int
) -> Iterator[tuple[np.ndarray, int, int]]:
    """Field numbers, with the rows that they are padded to and how many go in a batch.

    A field is padded to `least` rows unless so many share a smaller size that its program pays.
    """
    octaves = 2 ** np.ceil(np.log2(np.maximum(sizes, 8))).astype(int)
    for size in (2**k for k in range(3, int(np.log2(least)))):
        count = np.count_nonzero(octaves == size)
        is_crowded = count * size > _LONG_JOB or (
            size in SMALL_SIZES and count >= crowd(size, least)
        )
        octaves[octaves == size] *= 1 if is_crowded else 2
    for size in np.unique(octaves).tolist():
        members = np.flatnonzero(octaves == size)
        largest, short = chunk_rows(8 * power_of_two(width)), power_of_two(chunk_rows(_SHORT_WIDTH))
        usual, most = (max(min(rows, largest) // size, 1) for rows in (max(short, least), largest))
        is_long = len(members) * size > _LONG_JOB
        padded = padded_size(sizes[members].max(), len(members)) if is_long else size
        yield members, padded, min(most, power_of_two(len(members))) if is_long else usual


def map_fields(
    function: Callable[..., tuple[Any, Any]],
    fields: Fields,
    rows: Any,
    width: int,
    least: int = 1,
    each: tuple[Any, ...] = (),
    keep: Callable[[Any], Any] = lambda by_row: by_row,
) -> tuple[Any, Any]:
    """Runs a jitted function of a batch of padded fields on all fields.

    Args:
      function: (rows [batch, size, ...], weights [batch, size], *each) -> (by row, by field),
        pytrees. Bind its other arguments with `functools.partial`, as `split_among` needs.
      fields: the grouping.
      rows: a pytree of arrays [rows, ...].
      width: about how many numbers the function holds for each row.
      least: a power of two. Fields up to so many rows share one shape, for a dear compilation.
      each: pytrees of arrays [fields, ...].
      keep: picks the results by row that are worth fetching from the device.

    Returns:
      The results for each row, in the caller's order, and those for each field, in NumPy.
    """
    devices, batches = own_devices(), []
    split = functools.cache(lambda count: split_among(devices[:count], function))
    for members, size, batch in batch_shapes(fields.sizes, width, least):
        count = min(max(len(devices), 1), len(members))
        if count > 1:  # or the later devices would get only padding
            batch = count * -(-min(batch, power_of_two(len(members))) // count)
        job = split(count), batch, size
        batches += [(members[i : i + batch], *job) for i in range(0, len(members), batch)]

    by_row = by_field = None

    def store(members: np.ndarray, index: np.ndarray, real: np.ndarray, results: Any) -> None:
        nonlocal by_row, by_field
        of_rows, of_fields = jax.device_get(results)
        of_rows = jax.tree.map(itemgetter(real), of_rows)
        by_row = place(by_row, len(fields.of_row), index[real], of_rows)
        by_field = place(by_field, len(fields.ids), members, of_fields)

    pending = None  # a batch is fetched once the next is under way, so that devices stay busy
    for members, compiled, batch, size in progress(batches, "Batches"):
        filled = np.resize(members, batch)
        index, real = fields.padded(filled, size)
        weights = real.astype(np.float32)
        of_rows, of_fields = compiled(take(rows, index), weights, *take(each, filled))
        if pending:
            store(*pending)
        real[len(members) :] = False
        pending = members, index, real, (keep(of_rows), of_fields)
    if pending:
        store(*pending)
    return by_row, by_field


def map_rows(
    function: Callable[[Any], Any],
    rows: Any,
    width: int,
    then: Callable[[Any], Any] = lambda result: result,
    least: int = 64,
) -> Any:
    """Runs a jitted function of independent rows on all of them, in chunks of a few sizes.

    `then` is applied on the host to each chunk's result, so that only what it returns is kept.
    """
    n = len(jax.tree.leaves(rows)[0])
    function, count = split_among(own_devices(), function), max(len(own_devices()), 1)
    each = power_of_two(max(-(-n // count), least))
    if each in (128, 512) and each > least:  # small calls are not worth a shape for each doubling
        each *= 2
    size = count * min(each, chunk_rows(power_of_two(width), least=256))
    indexes = (np.arange(k, min(k + size, n)) for k in progress(range(0, n, size), "Batches"))
    results, whole = ((k, function(take(rows, np.resize(k, size)))) for k in indexes), None
    for index, result in fetched(results):
        whole = place(whole, n, index, then(result))
    return whole


def take(tree: T, index: np.ndarray | slice | jax.Array) -> T:
    """Those rows of each array in a pytree."""

    def rows(a: Any) -> Any:  # NumPy's `take` is the faster, but copies all of a strided array
        is_plain = isinstance(a, np.ndarray) and isinstance(index, np.ndarray)
        return a.take(index, 0) if is_plain and a.flags.c_contiguous else a[index]

    return jax.tree.map(rows, tree)


def place(whole: Any, length: int, index: np.ndarray, part: Any) -> Any:
    """Writes the first rows of the pytree `part` into `whole`, which is made on first use."""
    if whole is None:
        whole = jax.tree.map(lambda a: np.empty((length, *a.shape[1:]), a.dtype), part)
    for target, source in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
        target[index] = source[: len(index)]
    return whole
