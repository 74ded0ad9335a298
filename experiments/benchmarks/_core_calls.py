"""One call of each core function, on simulated fields: what a new device must get right."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import fieldjax
from experiments.benchmarks._speed_field import styled_fields
from fieldjax import Kernel, Mqdf, NearestMean
from fieldjax.baselines._bilinear import adapt_bilinear, fit_bilinear
from fieldjax.baselines._style_mixture import fit_mixture
from fieldjax.core._pytree import pytree
from fieldjax.features._strokes import direction_features
from fieldjax.field._long_field import LONG
from fieldjax.field._mahalanobis import MahalanobisMqdf
from fieldjax.kernel._rules import uniform_logits
from fieldjax.kernel._weighted import weighted_logits
from fieldjax.sklearn import FieldClassifier, FieldRegressor, KernelCSC

CLASSES = 10
PENALTIES = {"beta": 0.1, "gamma": 0.1}


@pytree
class Inputs:
    """Labelled fields, and what else the calls take."""

    x: Array  # [fields, rows, features]
    y: Array  # [fields, rows]
    means: Array  # [classes, features]
    image: Array  # [height, width, 3]

    @property
    def rows(self) -> tuple[Array, Array]:
        return self.x.reshape(self.y.size, -1), self.y.ravel()

    @property
    def groups(self) -> Array:
        return jnp.arange(self.y.size) // self.y.shape[1]

    @property
    def ncm(self) -> NearestMean:
        return NearestMean(self.means, jnp.ones_like(self.means[:, 0]))

    @property
    def prototypes(self) -> Array:
        return self.means[:, None] + self.x[0, :32] - self.means[self.y[0, :32]]

    def mqdf(self, kind: type[Mqdf] = Mqdf) -> Mqdf:
        return kind.fit(*self.rows, CLASSES, n_axes=3)


def inputs(fields: int, rows: int, features: int, seed: int) -> Inputs:
    random = np.random.default_rng(seed)
    means = random.standard_normal((CLASSES, features), np.float32) * 3 / features**0.5
    x, y, _ = styled_fields(means, fields, rows, random)
    image = 255 * random.random((rows, rows, 3), np.float32)
    arrays: Any = x.reshape(fields, rows, -1), y.reshape(fields, -1).astype(np.int32), means, image
    return Inputs(*arrays)


def _fbm(model: Any, a: Inputs) -> tuple[Any, fieldjax.Style]:
    return fieldjax.fit_fbm(model, a.x, a.y, **PENALTIES, max_iter=2)[0]


def _tbr(model: Any, a: Inputs, shortlist: bool = False) -> Array:
    rule = functools.partial(fieldjax.tbr, model, **PENALTIES, shortlist=shortlist)
    return jax.vmap(rule)(a.x)[0].labels


def _long_tbr(a: Inputs) -> Array:
    x = jnp.resize(a.x[0], (LONG + 1, a.x.shape[2]))
    return fieldjax.tbr(a.ncm, x, **PENALTIES)[0].labels


def _projector(subspace: Any) -> Array:
    return jnp.matmul(subspace.axes, subspace.axes.T, precision="highest")  # signs are arbitrary


def _adapt(a: Inputs) -> Array:
    prior = fieldjax.fit_style_prior(*a.rows, a.groups, CLASSES, len(a.x))
    return jax.vmap(lambda x: fieldjax.adapt_field(prior, x)[0].log_posterior.argmax(1))(a.x)


def _bilinear(a: Inputs) -> Array:
    model = fit_bilinear(*a.rows, a.groups, n_classes=CLASSES, n_fields=len(a.x), n_dims=4)
    return adapt_bilinear(model, a.x[0], variance=1.0, max_steps=5)[0][0]


def _mixture(a: Inputs) -> Array:
    sizes = {"n_classes": CLASSES, "n_fields": len(a.x), "n_styles": 2}
    return fit_mixture(jax.random.key(0), *a.rows, a.groups, **sizes)[1].objective


def _learned_kernels(a: Inputs) -> Array:
    model, _ = fieldjax.learn_kernels(jax.random.key(0), a.prototypes, reference=0, steps=10)
    return uniform_logits(model, a.x[0]).argmax(1)


def _stream(a: Inputs, model: Any) -> Array:
    return fieldjax.stream_step(model, fieldjax.open_stream(model), a.x[0, :256])[1]


def _classify(a: Inputs, model: Any) -> Array:
    return jax.vmap(lambda x: fieldjax.classify_field(model, x)[0].argmax(1))(a.x[:4])


def _gradient(a: Inputs, model: Any) -> Array:
    def confidence(x: Array) -> Array:
        return fieldjax.classify_field(model, x)[0].max(1).mean()

    return jax.grad(confidence)(a.x[0])


def _ordered_model(a: Inputs) -> FieldClassifier:
    """It has every part that a model can have."""
    return FieldClassifier(ordered=True).fit(*a.rows, np.asarray(a.groups))


def _regress(a: Inputs, model: Any) -> Array:
    known = jnp.where(jnp.arange(a.y.shape[1]) < 5, a.y[0], jnp.nan)
    return fieldjax.regress_field(model, a.x[0], known=known)[0].mean


# Each is named after the functions that it calls. It returns labels, or numbers to compare.
CALLS: dict[str, Callable[..., Array]] = {
    "solve_snt": lambda a: jax.vmap(fieldjax.solve_snt)(a.x, a.means[a.y]).matrix,
    "fit_fbm, NearestMean": lambda a: _fbm(a.ncm, a)[0].means,
    "fit_fbm, Mqdf": lambda a: _fbm(a.mqdf(), a)[0].variances,
    "bdr, Mqdf": lambda a: fieldjax.bdr(a.mqdf(), a.rows[0]),
    "vdr, NearestMean": lambda a: fieldjax.vdr(*_fbm(a.ncm, a), a.x[0]),
    "tbr, NearestMean": lambda a: _tbr(a.ncm, a),
    "fbm_round": lambda a: fieldjax.fbm_round(a.ncm, a.x, a.y, beta=0.1)[0][0].means,
    "tbr_step": lambda a: fieldjax.tbr_step(a.ncm, a.x[0], a.y[0], beta=0.1)[0].rows,
    "tbr, a long field": _long_tbr,
    "tbr, MahalanobisMqdf, shortlists": lambda a: _tbr(a.mqdf(MahalanobisMqdf), a, True),
    "fit_style_prior, adapt_field": _adapt,
    "classify_field": _classify,
    "classify_field, its gradient": _gradient,
    "open_stream, stream_step": _stream,
    "regress_field": _regress,
    "kernel_sum, b = 1.3": lambda a: fieldjax.kernel_sum(a.rows[0], a.x[0], Kernel(1, 1.3, 0.01)),
    "kernel_sum, b = 2": lambda a: fieldjax.kernel_sum(a.rows[0], a.x[0], Kernel(1, 2, 0.01)),
    "csc_scores": lambda a: fieldjax.csc_scores(a.x[0], a.prototypes, Kernel(rho=0.1), 0)[0],
    "csc_predict": lambda a: fieldjax.csc_predict(a.x[0], a.prototypes, Kernel(rho=0.1), 0)[1],
    "leave_one_out_loss": lambda a: fieldjax.leave_one_out_loss(Kernel(rho=0.1), a.prototypes, 0),
    "learn_kernels": _learned_kernels,
    "weighted_logits": lambda a, model: weighted_logits(model, a.rows[0]),
    "derivative_histogram": lambda a: fieldjax.derivative_histogram(a.image[..., 0]),
    "colour_histogram": lambda a: fieldjax.colour_histogram(a.image),
    "direction_features": lambda a: direction_features(a.image[0, :, :2], a.y[0] > 0),
    "fit_pca": lambda a: _projector(fieldjax.fit_pca(a.rows[0], 3)),
    "fit_fda": lambda a: _projector(fieldjax.fit_fda(*a.rows, CLASSES, 3)),
    "fit_bilinear, adapt_bilinear": _bilinear,
    "fit_mixture": _mixture,
}
# These calls also take the `model_` of an estimator.
FITTED: dict[str, Callable[[Inputs], Any]] = {
    "classify_field": _ordered_model,
    "classify_field, its gradient": _ordered_model,
    "open_stream, stream_step": _ordered_model,
    "regress_field": lambda a: FieldRegressor().fit(*a.rows, np.asarray(a.groups)),
    "weighted_logits": lambda a: KernelCSC(max_prototypes=1024).fit(*a.rows),
}
