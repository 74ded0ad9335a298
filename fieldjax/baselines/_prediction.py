"""The baselines on NumPy rows in ragged fields.

An `output` is "labels", "probabilities", or the "rows" without their field's mean shift.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from fieldjax.baselines._bilinear import Bilinear, adapt_bilinear
from fieldjax.baselines._style_mixture import Mixture
from fieldjax.core._batches import Fields, map_fields, map_rows
from fieldjax.core._status import Status
from fieldjax.features._subspace import Subspace
from fieldjax.field._class_model import NearestMean


def apply_mixture(
    mixture: Mixture, x: np.ndarray, fields: Fields | None, known: np.ndarray, output: str
) -> np.ndarray:
    """The `output` of each row, whose style is inferred from its whole field if there are any."""
    means, on_device = mixture.means, jax.device_put(mixture)
    width = max(x.shape[1], means[..., 0].size)
    own = whole = np.zeros((len(x), len(means)))
    if fields:
        own = map_rows(functools.partial(_evidence, on_device), (x, known), width).astype(float)
        own -= own.max(1, keepdims=True)
        whole = np.stack([np.bincount(fields.of_row, e) for e in own.T], 1)[fields.of_row]
    if output == "rows":
        shifts = means.mean(1) - np.exp(mixture.log_shares) @ means.mean(1)
        return x - shifts[(whole + mixture.log_shares).argmax(1)] if fields else x.copy()
    context = whole - own
    context -= context.max(1, keepdims=True)  # in float64, since a long field's sums are huge
    return map_rows(functools.partial(_mixture_rule, on_device, output), (x, context), width)


def apply_bilinear(
    model: Bilinear, x: np.ndarray, fields: Fields, known: np.ndarray, output: str, **settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The `output` of each row and the status of each field, under `adapt_bilinear`'s settings."""
    rule = functools.partial(_bilinear_rule, jax.device_put(model), settings, output)
    result, statuses = map_fields(rule, fields, (x, known), max(x.shape[1], len(model.content)))
    # Stopping early is part of the method.
    return result, np.where(statuses == Status.STEP_LIMIT, Status.OK, statuses)


def apply_nearest_mean(
    model: NearestMean,
    x: np.ndarray,
    output: str,
    subspace: Subspace | None = None,
    variance: float = 1.0,
) -> np.ndarray:
    """The `output` of each row by itself, after its projection on `subspace`."""
    if output == "rows":
        return x.copy()
    rule = functools.partial(_nearest_mean, *jax.device_put((subspace, model)), variance, output)
    return map_rows(rule, x, max(x.shape[1], len(model.means)))


def _as_asked(probabilities: Array, output: str) -> Array:
    return probabilities.argmax(-1) if output == "labels" else probabilities


@jax.jit
def _evidence(mixture: Mixture, rows: tuple[Array, Array]) -> Array:
    return mixture.evidence(*rows)


@functools.partial(jax.jit, static_argnames="output")
def _mixture_rule(mixture: Mixture, output: str, rows: tuple[Array, Array]) -> Array:
    return _as_asked(mixture.posterior(*rows), output)


@functools.partial(jax.jit, static_argnames="output")
def _bilinear_rule(
    model: Bilinear, settings: Any, output: str, rows: tuple[Array, Array], weights: Array
) -> tuple[Array, Array]:
    def one_field(x: Array, known: Array, weights: Array) -> tuple[Array, Array]:
        (probabilities, means), info = adapt_bilinear(model, x, weights, known=known, **settings)
        if output == "rows":
            return x - (means - model.pooled.means).mean(0), info.status
        return _as_asked(probabilities, output), info.status

    return jax.vmap(one_field)(*rows, weights)


@functools.partial(jax.jit, static_argnames="output")
def _nearest_mean(
    subspace: Subspace | None, model: NearestMean, variance: Array, output: str, x: Array
) -> Array:
    scores = model.log_density(x if subspace is None else subspace(x))
    return _as_asked(jax.nn.softmax(scores / variance), output)
