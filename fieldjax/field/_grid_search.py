"""Chooses the paper's unset hyperparameters from whole grids, on held-out training fields."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.core._progress import progress
from fieldjax.core._sizes import chunk_rows
from fieldjax.field._labelled import Labelled
from fieldjax.field._method import Method, Settings
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._sweep import Folds, errors_by_shape, fold_models, held_out_errors

# Among equals the first wins, so each grid starts with the value that adapts least.
GRIDS = {
    "beta": (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001),
    "gamma": (0.0, 0.1, 1.0, 3.0),
    "delta": (1.0, 0.0, 0.5, 2.0),
}
ROUNDS = (0, 1, 2, 3, 5)
SHAPES = {"n_axes": (0, 1, 2, 3, 5, 8, 12, 20, 32, 50), "smoothing": (1.0, 2.0, 4.0, 8.0)}
_MOST_FOLDS = 8
_MOST_ROWS = 8192
_WORK = 2e9  # multiplications in one pass over the sample, summed over folds
_VALUES_AT_ONCE = 4  # one shape for all grids, so one compilation


def grid_search(
    method: Method, data: Labelled, given: Settings, adapts: bool, known_fields: bool
) -> Settings:
    """`given`, with MQDF's shape chosen, and then the styles' settings if it `adapts`.

    With `known_fields`, a third of each field's rows is held out, as FDR needs.
    """
    features = data.x.shape[1]
    folds = _make_folds(data, features * (method.n_classes + features), known_fields)
    settings = dict(given)
    if any(given.get(name, 0) is None for name in SHAPES):
        settings |= _choose_shape(method, folds, given)
    if adapts:
        traced = {name: value for name, value in settings.items() if name != "n_axes"}
        settings |= _choose_styles(method, method.fitter(settings.get("n_axes")), folds, traced)
    return settings


def _make_folds(data: Labelled, cost: int, known_fields: bool) -> Folds:
    """A bounded sample of the fields, where a row takes `cost` multiplications to classify."""
    x, y, fields = data.x, data.y, data.fields
    random = np.random.default_rng(0)
    shuffle = random.permutation(len(x))
    shuffled = Fields(fields.ids, fields.of_row[shuffle])
    size = int(min(fields.sizes.max(), 2 * fields.sizes.mean(), _MOST_ROWS // 4))
    chosen = random.permutation(len(fields.ids))[: _MOST_ROWS // size]
    index, real = shuffled.padded(chosen, size)
    count, affordable = len(chosen), max(int(_WORK / (real.size * cost)), 2)

    if known_fields:
        third = (np.arange(size) % 3 == np.arange(3)[:, None, None])[:affordable]
        test_fields = np.tile(np.arange(count), (len(third), 1))
        train, test = real & ~third, real & third
    else:
        n_folds = min(count, _MOST_FOLDS)
        slots = np.arange(-(-count // n_folds) * n_folds).reshape(-1, n_folds).T[:affordable]
        test_fields = slots % count
        train = real & (np.arange(count) % n_folds != slots[:, :1])[..., None]
        test = real[test_fields] & (slots < count)[..., None]
    rows = shuffle[index]
    arrays = x[rows], y[rows], train.astype(x.dtype), test_fields, test.astype(x.dtype)
    return Folds(*jax.device_put(arrays))


def _choose_styles(
    method: Method, fit: Callable[..., Any], folds: Folds, given: Settings
) -> Settings:
    """`given`, with each None replaced: beta with the rounds first, then the others in turn."""
    chosen = {
        name: GRIDS[name][0] if v is None and name in GRIDS else v for name, v in given.items()
    }
    rounds = np.array(ROUNDS if given["max_iter"] is None else [given["max_iter"]])
    models = fold_models(fit, folds)
    features, classes = folds.x.shape[2], method.n_classes
    batch = chunk_rows((folds.y.size * (features + classes) + classes * features**2) / 4)
    unset = [name for name in GRIDS if given.get(name, 0) is None]
    for name in progress(unset or ["beta"], "Tuning"):
        values = GRIDS[name] if given[name] is None else (given[name],)
        fixed = {k: v for k, v in chosen.items() if k != "max_iter"}
        errors = []
        for start in range(0, len(values), _VALUES_AT_ONCE):
            tried = fixed | {name: values[start : start + _VALUES_AT_ONCE]}
            some = {k: np.resize(v, _VALUES_AT_ONCE).astype(np.float32) for k, v in tried.items()}
            errors.append(held_out_errors(models, folds, some, rounds, method.rule, batch))
        total = np.concatenate(errors)[: len(values)].sum(1)
        best, best_rounds = np.unravel_index(total.argmin(), total.shape)
        chosen |= {name: values[best], "max_iter": int(rounds[best_rounds])}
    return chosen


def shape_grids(given: Settings, features: int) -> dict[str, list[Any]]:
    """The values of MQDF's `n_axes` and `smoothing` to choose from."""
    grids = {k: list(grid) if given[k] is None else [given[k]] for k, grid in SHAPES.items()}
    if given["n_axes"] is None:
        grids["n_axes"] = [t for t in grids["n_axes"] if t < features]
    return grids


def _choose_shape(method: Method, folds: Folds, given: Settings) -> Settings:
    """The `n_axes` and `smoothing` with which plain MQDF errs least on the held-out rows."""
    grids = shape_grids(given, folds.x.shape[2])
    fit = dataclasses.replace(method, kind=Mqdf).fitter(max(grids["n_axes"]))
    points = list(itertools.product(*grids.values()))
    grid = dict(zip(grids, np.array(points, np.float32).T, strict=True))
    best = np.argmin(errors_by_shape(fold_models(fit, folds), folds, grid))
    return dict(zip(grids, points[best], strict=True))
