"""Chooses the paper's unset hyperparameters on held-out training fields."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.core._numerics import CHUNK
from fieldjax.core._progress import progress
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
# Where there is nothing to hold out.
UNVALIDATED = {
    "beta": 1.0,
    "gamma": 0.0,
    "delta": 1.0,
    "max_iter": 0,
    "n_axes": 0,
    "smoothing": 1.0,
}
_MOST_FOLDS = 8
_MOST_ROWS = 8192
_WORK = 2e9  # multiplications in one pass over the sample, summed over folds


@functools.cache
def class_model_fitter(model: Any, **sizes: int) -> Callable[..., Any]:
    """One function object for each size of model, so that its compilations are reused."""
    return jax.jit(functools.partial(model.fit, **sizes))


def make_folds(
    x: np.ndarray, y: np.ndarray, fields: Fields, cost: int, known_fields: bool
) -> Folds:
    """A bounded sample of the fields, in folds that hold out whole fields.

    Args:
      x, y, fields: the training data.
      cost: multiplications to classify one row.
      known_fields: hold out a third of each field's rows instead, as FDR needs.
    """
    random = np.random.default_rng(0)
    shuffle = random.permutation(len(x))
    shuffled = Fields(fields.ids, fields.of_row[shuffle])
    size = int(min(fields.sizes.max(), 2 * fields.sizes.mean(), _MOST_ROWS // 4))
    chosen = random.permutation(len(fields.ids))[: _MOST_ROWS // size]
    index, real = shuffled.padded(chosen, size)
    count, affordable = len(chosen), max(int(_WORK / (real.size * cost)), 2)

    if known_fields:
        held = (np.arange(size) % 3 == np.arange(3)[:, None, None])[:affordable]
        test_fields = np.tile(np.arange(count), (len(held), 1))
        train, test = real & ~held, real & held
    else:
        n_folds = min(count, _MOST_FOLDS)
        slots = np.arange(-(-count // n_folds) * n_folds).reshape(-1, n_folds).T[:affordable]
        test_fields = slots % count
        train = real & (np.arange(count) % n_folds != slots[:, :1])[..., None]
        test = real[test_fields] & (slots < count)[..., None]
    rows = shuffle[index]
    arrays = x[rows], y[rows], train.astype(x.dtype), test_fields, test.astype(x.dtype)
    return Folds(*jax.device_put(arrays))


def choose(
    fit: Callable[..., Any], folds: Folds, given: dict[str, Any], rule: str, classes: int
) -> dict[str, Any]:
    """`given`, with each None replaced: beta with the rounds first, then the others in turn."""
    chosen = {
        name: GRIDS[name][0] if v is None and name in GRIDS else v for name, v in given.items()
    }
    rounds = np.array(ROUNDS if given["max_iter"] is None else [given["max_iter"]])
    models = fold_models(fit, folds)
    features = folds.x.shape[2]
    batch = 4 * CHUNK // (folds.y.size * (features + classes) + classes * features**2)
    for name in progress(
        [name for name in GRIDS if given.get(name, 0) is None] or ["beta"], "Tuning"
    ):
        values = GRIDS[name] if given[name] is None else (given[name],)
        errors = []
        for start in range(0, len(values), 4):  # one shape for all grids, so one compilation
            some = {k: np.full(4, v, np.float32) for k, v in chosen.items() if k != "max_iter"}
            some[name] = np.resize(np.array(values[start : start + 4], np.float32), 4)
            errors.append(held_out_errors(models, folds, some, rounds, rule, batch))
        total = np.concatenate(errors)[: len(values)].sum(1)
        best, best_rounds = np.unravel_index(total.argmin(), total.shape)
        chosen |= {name: values[best], "max_iter": int(rounds[best_rounds])}
    return chosen


def shape_grids(given: dict[str, Any], features: int) -> dict[str, list[Any]]:
    """The values of MQDF's `n_axes` and `smoothing` to choose from."""
    grids = {k: list(grid) if given[k] is None else [given[k]] for k, grid in SHAPES.items()}
    if given["n_axes"] is None:
        grids["n_axes"] = [t for t in grids["n_axes"] if t < features]
    return grids


def choose_shape(folds: Folds, classes: int, given: dict[str, Any]) -> dict[str, Any]:
    """The `n_axes` and `smoothing` with which plain MQDF errs least on the held-out rows."""
    grids = shape_grids(given, folds.x.shape[2])
    fit = class_model_fitter(Mqdf, n_classes=classes, n_axes=max(grids["n_axes"]))
    points = list(itertools.product(*grids.values()))
    grid = dict(zip(grids, np.array(points, np.float32).T, strict=True))
    best = np.argmin(errors_by_shape(fold_models(fit, folds), folds, grid))
    return dict(zip(grids, points[best], strict=True))
