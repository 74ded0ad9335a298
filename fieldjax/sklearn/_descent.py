"""Chooses hyperparameters step by step, where a sweep of whole grids would cost too much."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.sklearn._labelled import Labelled

_HELD_OUT_ROWS = 16_384
_ROWS_PER_CLASS = 128
_ROWS_PER_FIELD = 4096


def hold_out(
    x: np.ndarray, y: np.ndarray, fields: Fields, known_fields: bool
) -> tuple[Labelled, Labelled]:
    """A bounded sample to fit on, and rows to judge by: whole fields, or a third of some fields."""
    random = np.random.default_rng(0)
    budget = _ROWS_PER_CLASS * (int(y.max()) + 1) + _HELD_OUT_ROWS
    order = random.permutation(len(fields.ids))
    sizes = fields.sizes[order].clip(max=max(_ROWS_PER_FIELD, budget // len(order)))
    count = max(np.searchsorted(np.cumsum(sizes), budget), 2)
    order, sizes = order[:count], sizes[:count]

    tested = sizes // 3 if known_fields else sizes
    most = len(order) if known_fields else max(len(order) // 4, 1)
    n_held = np.clip(np.searchsorted(np.cumsum(tested), _HELD_OUT_ROWS), 1, most)
    quota, held = np.zeros((2, len(fields.ids)), int)
    quota[order], held[order[:n_held]] = sizes, tested[:n_held]

    # Each row's place in a random order of its field.
    shuffled = np.lexsort((random.random(len(x)), fields.of_row))
    place = np.empty(len(x), int)
    place[shuffled] = np.arange(len(x)) - (np.cumsum(fields.sizes) - fields.sizes).repeat(
        fields.sizes
    )

    def part(rows: np.ndarray) -> Labelled:
        present, of_row = np.unique(fields.of_row[rows], return_inverse=True)
        return Labelled(x[rows], y[rows], Fields(present, of_row))

    is_held = place < held[fields.of_row]
    return part(~is_held & (place < quota[fields.of_row])), part(is_held)


def descend(
    errors: Callable[..., int], start: Mapping[str, Any], grids: Mapping[str, Sequence[Any]]
) -> dict[str, Any]:
    """Moves each setting along its grid while `errors(**settings)` falls, until none moves."""
    errors, best = functools.cache(errors), dict(start)
    before = None
    while best != before:
        before = best
        for name, grid in grids.items():
            values = sorted(grid)
            place = values.index(best[name])
            for path in values[place + 1 :], values[:place][::-1]:
                for value in path:
                    if errors(**best | {name: value}) >= errors(**best):
                        break
                    best = best | {name: value}
                if best[name] != values[place]:
                    break
    return best
