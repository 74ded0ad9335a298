"""MQDF, for classes too many for a kernel or trees."""

import dataclasses

import jax
from jax import Array

from fieldjax.adapt.field import Sample
from fieldjax.adapt.moments import whitening
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.field._mqdf import Mqdf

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
        rows, weights = sample.padded(sample.table_rows)
        axes = min(self.axes, x.shape[1] // 4, len(rows) // classes // 4)
        z, y = (x @ metric)[rows], sample.y[rows]
        model = _fit_mqdf(z, y, classes, axes, 0.0, weights, self.smoothing)
        return Quadratic(metric, jax.device_get(model))
