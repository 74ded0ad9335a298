"""Chooses hyperparameters step by step, where a search of whole grids would cost too much."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.core._progress import progress
from fieldjax.field._grid_search import GRIDS, ROUNDS, shape_grids
from fieldjax.field._labelled import Labelled
from fieldjax.field._method import Method, Settings, Trained
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._predictor import can_shortlist
from fieldjax.field._rules import bdr

_HELD_OUT_ROWS = 16_384
_ROWS_PER_CLASS = 128
_ROWS_PER_FIELD = 4096
_START = {"beta": 0.3, "max_iter": 1, "gamma": 0.0, "delta": 0.0}


def local_search(
    method: Method, data: Labelled, given: Settings, adapts: bool, known_fields: bool
) -> Settings:
    """As `grid_search`, by steps from a usual setting, on one split of the rows."""
    train, test = hold_out(data, known_fields)
    if not len(test.y):
        return {}
    if method.is_quadratic:
        model, shape = _choose_shape(method, train, test, given)
    else:
        model, shape = train.fit(method.fitter()), {}
    if not adapts:
        return shape

    def improve(model: Any, start: Settings, names: list[str]) -> Settings:
        def errors(**settings: Any) -> int:
            return _errors(method.train(model, train, settings), test)

        grids: dict[str, Any] = GRIDS | {"max_iter": ROUNDS}
        return coordinate_search(errors, start, {name: grids[name] for name in names})

    unset = [name for name in _START if given.get(name, 0) is None]
    settings = given | shape | {name: _START[name] for name in unset}
    if method.kind is Mqdf and settings["delta"] == 0:
        # Its styles are then field-NCM's, whose trials need no eigenvectors.
        settings = improve(model.centres, settings, [name for name in unset if name != "delta"])
        unset = [name for name in unset if name == "delta"]
    return improve(model, settings, unset)


def _choose_shape(
    method: Method, train: Labelled, test: Labelled, given: Settings
) -> tuple[Mqdf, Settings]:
    """The plain MQDF that errs least on `test`, and its `n_axes` and `smoothing`."""
    grids = shape_grids(given, train.x.shape[1])
    widest = train.fit(method.fitter(max(grids["n_axes"])))

    def shaped(n_axes: int, smoothing: float) -> Mqdf:
        n_axes, number = min(n_axes, widest.axes.shape[1]), train.x.dtype.type
        return dataclasses.replace(widest, n_axes=number(n_axes), smoothing=number(smoothing))

    def errors(**shape: Any) -> int:
        return int((bdr(shaped(**shape), test.x, shortlist=shortlist) != test.y).sum())

    start = {name: grid[2 * len(grid) // 3] for name, grid in grids.items()}
    shortlist = can_shortlist(shaped(**start), train.x)
    shape = coordinate_search(errors, start, grids)
    model, kept = shaped(**shape), slice(shape["n_axes"])
    axes, variances = model.axes[:, kept], model.variances[:, kept]
    return dataclasses.replace(model, axes=axes, variances=variances), shape


def _errors(trained: Trained, test: Labelled) -> int:
    predictor, x, fields = trained.predictor, test.x, test.fields
    if "fdr" in predictor.rule:
        place = {number: k for k, number in enumerate(np.asarray(trained.field_ids))}
        x = predictor.in_training_styles(x, fields, np.array([place[i] for i in fields.ids]))
    if "tbr" in predictor.rule:
        labels, _ = predictor.transfer(x, fields, np.full(len(x), -1, np.int32), "labels")
    else:
        labels = predictor.single_rows(x, "labels")
    return int((labels != test.y).sum())


def hold_out(data: Labelled, known_fields: bool) -> tuple[Labelled, Labelled]:
    """A bounded sample to fit on, and rows to judge by: whole fields, or a third of some fields."""
    x, y, fields, random = data.x, data.y, data.fields, np.random.default_rng(0)
    budget = _ROWS_PER_CLASS * (int(y.max()) + 1) + _HELD_OUT_ROWS
    order = random.permutation(len(fields.ids))
    sizes = fields.sizes[order].clip(max=max(_ROWS_PER_FIELD, budget // len(order)))
    count = max(np.searchsorted(np.cumsum(sizes), budget), 2)
    order, sizes = order[:count], sizes[:count]

    tested = sizes // 3 if known_fields else sizes
    most = len(order) if known_fields else max(len(order) // 4, 1)
    n_tested = np.clip(np.searchsorted(np.cumsum(tested), _HELD_OUT_ROWS), 1, most)
    quota, test_quota = np.zeros((2, len(fields.ids)), int)
    quota[order], test_quota[order[:n_tested]] = sizes, tested[:n_tested]

    # Each row's place in a random order of its field.
    shuffled = np.lexsort((random.random(len(x)), fields.of_row))
    place = np.empty(len(x), int)
    place[shuffled] = np.arange(len(x)) - fields.starts.repeat(fields.sizes)

    def part(rows: np.ndarray) -> Labelled:
        present, of_row = np.unique(fields.of_row[rows], return_inverse=True)
        return Labelled(x[rows], y[rows], Fields(present, of_row))

    is_test = place < test_quota[fields.of_row]
    return part(~is_test & (place < quota[fields.of_row])), part(is_test)


def coordinate_search(
    errors: Callable[..., int], start: Mapping[str, Any], grids: Mapping[str, Sequence[Any]]
) -> dict[str, Any]:
    """Moves each setting along its grid while `errors(**settings)` falls, until none moves."""
    errors, best = functools.cache(errors), dict(start)
    before = None
    while best != before:
        before = best
        for name, grid in progress(grids.items(), "Tuning"):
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
