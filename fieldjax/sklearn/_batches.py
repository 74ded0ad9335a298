"""Ragged fields as padded arrays of a few shapes, so that compilations stay few."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from fieldjax._numerics import CHUNK
from fieldjax._progress import progress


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
        """Field numbers in as few groups as keep the padding of each to about a half."""
        fields = np.argsort(-self.sizes, kind="stable")
        while len(fields):
            sizes = self.sizes[fields]
            padded = sizes[0] * np.arange(1, len(sizes) + 1)
            count = np.flatnonzero(padded <= 1.5 * np.cumsum(sizes) + 4096)[-1] + 1
            yield fields[:count]
            fields = fields[count:]


def _power_of_two(n: Any) -> Any:
    return 2 ** np.ceil(np.log2(n)).astype(int)


def map_fields(
    function: Callable[..., tuple[Any, Any]], fields: Fields, rows: Any, width: int
) -> tuple[Any, Any]:
    """Runs a jitted function of a batch of padded fields on all fields.

    Args:
      function: (rows [batch, size, ...], weights [batch, size]) -> (by row, by field), pytrees.
      fields: the grouping.
      rows: a pytree of arrays [rows, ...].
      width: about how many numbers the function holds for each row.

    Returns:
      The results for each row, in the caller's order, and those for each field, in NumPy.
    """
    padded_sizes = _power_of_two(np.maximum(fields.sizes, 8))
    batches = []
    for size in np.unique(padded_sizes):
        members = np.flatnonzero(padded_sizes == size)
        batch = min(_power_of_two(len(members)), max(CHUNK // 8 // _power_of_two(size * width), 1))
        batches += [(members[i : i + batch], batch, size) for i in range(0, len(members), batch)]

    def launch(members: np.ndarray, batch: int, size: int) -> tuple[Any, ...]:
        index, real = fields.padded(np.resize(members, batch), size)
        result = function(jax.tree.map(lambda a: a.take(index, 0), rows), real.astype(np.float32))
        real[len(members) :] = False
        return members, index[real], real, result

    by_row = by_field = None
    for members, index, real, result in _one_ahead(launch(*b) for b in progress(batches, "Fields")):
        of_rows, of_fields = jax.tree.map(np.asarray, result)
        if by_row is None:
            by_row = jax.tree.map(lambda a: _room(len(fields.of_row), a[0]), of_rows)
            by_field = jax.tree.map(lambda a: _room(len(fields.ids), a), of_fields)
        for whole, part in zip(*map(jax.tree.leaves, (by_row, of_rows)), strict=True):
            whole[index] = part[real]
        for whole, part in zip(*map(jax.tree.leaves, (by_field, of_fields)), strict=True):
            whole[members] = part[: len(members)]
    return by_row, by_field


def map_rows(function: Callable[[Any], Any], rows: Any, width: int) -> Any:
    """Runs a jitted function of independent rows on all of them, in chunks of a few sizes."""
    n = len(jax.tree.leaves(rows)[0])
    size = min(_power_of_two(max(n, 8)), max(CHUNK // _power_of_two(width), 256))

    def launch(start: int) -> Any:
        index = np.arange(start, start + size).clip(max=n - 1)
        return function(jax.tree.map(lambda a: a.take(index, 0), rows))

    starts = progress(range(0, n, size), "Rows")
    parts = [jax.tree.map(np.asarray, part) for part in _one_ahead(map(launch, starts))]
    return jax.tree.map(lambda *part: np.concatenate(part)[:n], *parts)


def _room(count: int, like: np.ndarray) -> np.ndarray:
    return np.empty((count, *like.shape[1:]), like.dtype)


def _one_ahead(launches: Iterator[Any]) -> Iterator[Any]:
    """Starts each batch before the last is fetched, so that the host packs while JAX computes."""
    running = next(launches)
    for following in launches:
        yield running
        running = following
    yield running
