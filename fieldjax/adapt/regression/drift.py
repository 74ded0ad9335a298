"""How far a regressor's profile still holds: its source may have moved, or be another one."""

import dataclasses

import numpy as np

from fieldjax.adapt.moments import group_sums
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import RegressionModel
from fieldjax.adapt.stages import views_of
from fieldjax.core._batches import Fields

_IMAGINED_ROWS = 4  # with the usual variances, in every profile
_CHANCE = 2  # times what sampling alone would add to the square of a move
_HALVING_MOVE = 0.1  # a variance, over that of the rows, that halves the lessons' correlation
_TINY = 1e-9


def revisited(
    model: RegressionModel,
    x: np.ndarray,
    seen: np.ndarray,
    fields: Fields,
    memory: RegressionMemory,
) -> RegressionMemory:
    """Each field's `memory`, faded by as far as its embedded rows `x` have moved from it.

    A move along the target's direction does not count, as a narrow field makes one too.
    """
    weights, adaptation = views_of(model.views, x, seen, fields)[1], model.adaptation
    count = np.bincount(fields.of_row, weights) + _TINY
    now = group_sums(weights[:, None] * x, fields.of_row, len(count)) / count[:, None]
    before = memory.moments.mean / (memory.count[:, None] + _TINY)
    squares = np.maximum(memory.moments.square - before * memory.moments.mean, 0)
    squares += _IMAGINED_ROWS * adaptation.usual_variances
    scale = np.sqrt(squares / (memory.count[:, None] + _IMAGINED_ROWS))

    move, direction = (now - before) / scale, adaptation.target_direction / scale
    along = (move * direction).sum(1) ** 2 / ((direction**2).sum(1) + _TINY)
    by_chance = _CHANCE * (1 / count + 1 / (memory.size + _TINY))
    variance = np.maximum(((move**2).sum(1) - along) / x.shape[1] - by_chance, 0)

    kept = (1 / (1 + variance * memory.size)).astype(np.float32)
    lessons = memory.lessons and memory.lessons.passed_on(1 / (1 + variance / _HALVING_MOVE))
    return dataclasses.replace(memory.with_rows_times(kept), lessons=lessons)
