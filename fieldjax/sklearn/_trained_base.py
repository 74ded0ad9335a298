"""A `base` that holds a trained model, and whether that model has seen the training rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

_LEAST_ROWS = 10  # in effect, on which a twin that saw them must differ from one that did not
_NEARER, _NEARER_IN_A_FIELD = 0.25, 0.05  # ratios of squared distances
_SHRUNK = 1.65  # a slope for `has_memorised`. Honest models seldom pass 1.3, nor forests fall to 2.
_FEW_ROWS = 0.2  # a share, in which fields may look seen by chance


def trained_parts(base: Any) -> Iterator[Any]:
    """Each frozen model within `base` that predicts, with the steps that lead up to it."""
    if isinstance(base, FrozenEstimator):
        yield from [base] * hasattr(base, "predict")
    elif isinstance(base, Pipeline):
        *before, (name, last) = base.steps
        yield from (Pipeline([*before, (name, part)]) for part in trained_parts(last))
    elif isinstance(base, list | tuple):
        for member in base:
            yield from trained_parts(member)
    elif hasattr(base, "get_params") and not isinstance(base, type):
        yield from trained_parts(list(base.get_params(deep=False).values()))


def untrained(part: Any) -> Any:
    """A twin of one of the `trained_parts`, which learns from whatever it is fitted to."""
    if isinstance(part, Pipeline):
        *before, (name, last) = part.steps
        return Pipeline([*before, (name, untrained(last))])
    return clone(part.estimator)


def has_seen(
    found: np.ndarray, inside: np.ndarray, outside: np.ndarray, truth: np.ndarray, field: np.ndarray
) -> bool:
    """Whether a trained model's outputs are those of a model that was fitted to these rows.

    `inside` are the outputs of a twin that was, and `outside` those of twins that held each row's
    field out. Accuracy alone cannot tell, as the model may have learned from far more data.
    """

    def looks_seen(group: np.ndarray, nearer: float) -> np.ndarray:
        def total(a: np.ndarray, b: np.ndarray, power: int = 1) -> np.ndarray:
            return np.bincount(group, ((a - b).astype(float) ** 2).sum(1) ** power)

        apart = total(found, outside)
        is_telling = apart**2 > _LEAST_ROWS * total(found, outside, 2)
        fits_as_well = total(found, truth) <= 1.5 * total(inside, truth) + 0.01 * apart
        return (is_telling & fits_as_well & (total(found, inside) < nearer * apart))[group]

    in_fields = looks_seen(field, _NEARER_IN_A_FIELD).mean()
    return bool(looks_seen(0 * field, _NEARER).all() or in_fields > _FEW_ROWS)


def has_memorised(found: np.ndarray, outside: list[np.ndarray], truth: np.ndarray) -> bool:
    """Whether outputs are too near the `truth` to come from a model that never saw it.

    `outside` are those of other models, which held each row's field out. Their residuals, regressed
    on those of an honest model, have a slope of 1 at most, however good it is: both share only the
    error that no model can avoid. A model that saw the rows has shrunk that error too.
    """
    own = (truth - found).astype(float)

    def is_outdone(other: np.ndarray) -> bool:
        if truth.shape[1] > 1 and (other.argmax(1) != truth.argmax(1)).sum() < 2 * _LEAST_ROWS:
            return False  # an easy table, on which an honest model is sure and right
        return np.vdot(truth - other, own) >= _SHRUNK * np.vdot(own, own) - 1e-6

    return all(map(is_outdone, outside))
