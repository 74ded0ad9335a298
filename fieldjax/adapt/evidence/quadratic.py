"""MQDF, for classes too many for a kernel or trees."""

import dataclasses

import jax
import numpy as np
from jax import Array

from fieldjax.adapt.field import Sample
from fieldjax.adapt.moments import whitening
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import padded_size
from fieldjax.field._mqdf import Mqdf

_TOGETHER = 256  # classes in one fit, which holds a covariance for each
_fit_mqdf = jax.jit(Mqdf.fit, static_argnums=(2, 3))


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
        metric = whitening(x[: 16 * classes], sample.y[: 16 * classes], self.floor, 2.0)
        axes = min(self.axes, x.shape[1] // 4, sample.table_rows // classes // 4)
        batch, y = np.divmod(sample.y, _TOGETHER)
        size = padded_size(np.bincount(batch).max())

        def fit(number: int) -> Mqdf:
            own = np.flatnonzero(batch == number)
            rows = np.pad(own, (0, size - len(own)))
            weights = sample.weights[rows] * (np.arange(size) < len(own))
            z = x[rows] @ metric
            return _fit_mqdf(z, y[rows], _TOGETHER, axes, 0.0, weights, self.smoothing)

        def joined(*parts: Array) -> np.ndarray:
            return np.concatenate(parts)[:classes] if parts[0].ndim else np.asarray(parts[0])

        models = [jax.device_get(fit(number)) for number in range(-(-classes // _TOGETHER))]
        return Quadratic(metric, jax.tree.map(joined, *models))
