"""The modified quadratic discriminant (MQDF), for classes too many for a kernel or trees."""

from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from fieldjax.core._devices import summed
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import padded_size
from fieldjax.field._mqdf import Mqdf
from fieldjax.learners._kernel_machine import whitening
from fieldjax.learners._learner import Sample

_TOGETHER = 256  # classes in one fit, which holds a covariance for each
_FLOOR = 0.02  # so many classes fill a covariance, which can be whitened almost fully
_AXES, _SMOOTHING = 20, 4.0  # as held-out writers choose for the field paper's MQDF

_fit_mqdf = jax.jit(Mqdf.fit, static_argnums=(2, 3))
_mqdf_sums, _refit_mqdf = jax.jit(Mqdf.sums), jax.jit(Mqdf.refit)


@pytree
class Quadratic:
    metric: Leaf
    model: Mqdf

    def __call__(self, x: Array, context: Array) -> Array:
        return self.model.log_density(x @ self.metric)


def fit_quadratic(sample: Sample) -> Quadratic | None:
    """A `Learner` for the tables whose plan allows no kernel machine."""
    if sample.budget.centres:
        return None
    x, classes = sample.x, sample.classes
    some, weights = sample.padded(16 * classes)
    metric = np.asarray(
        whitening(x[some], sample.y[some], weights > 0, classes=classes, floor=_FLOOR, variance=2.0)
    )
    axes = min(_AXES, x.shape[1] // 4, sample.budget.rows // classes // 4)
    own_batches = _class_batches(sample.own, metric) if sample.own else None

    def fit(z: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Mqdf:
        model = _fit_mqdf(z, y, _TOGETHER, axes, delta=0.0, weights=weights, smoothing=_SMOOTHING)
        if own_batches:  # the shared sample gives all hosts one origin for their sums
            model = _refit_mqdf(model, summed(_mqdf_sums(model, *next(own_batches))))
        return jax.device_get(model)

    def join(*parts: Array) -> np.ndarray:
        return np.concatenate(parts)[:classes] if parts[0].ndim else np.asarray(parts[0])

    models = [fit(z, y, weights) for z, y, weights in _class_batches(sample, metric)]
    return Quadratic(metric=metric, model=jax.tree.map(join, *models))


def _class_batches(rows: Sample, metric: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """The whitened rows, labels and weights of some classes at a time, in one padded size."""
    batch, y = np.divmod(rows.y, _TOGETHER)
    size = padded_size(np.bincount(batch).max())
    for number in range(-(-rows.classes // _TOGETHER)):
        own = np.flatnonzero(batch == number)
        some = np.pad(own, (0, size - len(own)))
        yield rows.x[some] @ metric, y[some], rows.weights[some] * (np.arange(size) < len(own))
