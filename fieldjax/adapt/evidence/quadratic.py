"""MQDF, for classes too many for a kernel or trees."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from fieldjax.adapt.evidence.metric import whitening
from fieldjax.adapt.field import OwnRows, Sample
from fieldjax.core._devices import summed
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import padded_size
from fieldjax.field._mqdf import Mqdf

_TOGETHER = 256  # classes in one fit, which holds a covariance for each
_fit_mqdf = jax.jit(Mqdf.fit, static_argnums=(2, 3))
_sums, _refit = jax.jit(Mqdf.sums), jax.jit(Mqdf.refit)


@pytree
class Quadratic:
    metric: Leaf
    model: Mqdf

    def __call__(self, x: Array, context: Array) -> Array:
        return self.model.log_density(x @ self.metric)


@dataclasses.dataclass(frozen=True)
class QuadraticLearner:
    floor: float = 0.02  # so many classes fill a covariance, which can be whitened almost fully
    axes: int = 20  # this and the next are what held-out writers choose for the paper's MQDF
    smoothing: float = 4.0

    def __call__(self, sample: Sample) -> Quadratic | None:
        if sample.budget.centres:
            return None
        x, classes = sample.x, sample.classes
        some, weights = sample.padded(16 * classes)
        metric = whitening(x[some], sample.y[some], weights > 0, classes, self.floor, 2.0)
        metric = np.asarray(metric)
        axes = min(self.axes, x.shape[1] // 4, sample.budget.rows // classes // 4)
        own_batches = _in_batches(sample.own, metric, classes) if sample.own else None

        def fit(z: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Mqdf:
            model = _fit_mqdf(z, y, _TOGETHER, axes, 0.0, weights, self.smoothing)
            if own_batches:  # the sample gives all hosts one origin for their sums
                model = _refit(model, summed(_sums(model, *next(own_batches))))
            return jax.device_get(model)

        def stacked(*parts: Array) -> np.ndarray:
            return np.concatenate(parts)[:classes] if parts[0].ndim else np.asarray(parts[0])

        models = [fit(*batch) for batch in _in_batches(sample, metric, classes)]
        return Quadratic(metric, jax.tree.map(stacked, *models))


def _in_batches(rows: Sample | OwnRows, metric: np.ndarray, classes: int) -> Iterator[tuple]:
    """The whitened rows, labels and weights of some classes at a time, in one padded size."""
    batch, y = np.divmod(rows.y, _TOGETHER)
    size = padded_size(np.bincount(batch).max())
    for number in range(-(-classes // _TOGETHER)):
        own = np.flatnonzero(batch == number)
        some = np.pad(own, (0, size - len(own)))
        yield rows.x[some] @ metric, y[some], rows.weights[some] * (np.arange(size) < len(own))
