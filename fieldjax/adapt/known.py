"""What a field's known labels teach beyond its style: where, locally, the model goes wrong."""

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.adapt.neighbours import matern
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision, map_chunks
from fieldjax.core._sizes import chunk_rows

_MOST_KNOWN, _NOISE = 256, 0.05


@full_precision
def corrected(log_probabilities: Array, z: Array, known: Array, weights: Array) -> Array:
    (rows, classes), p = log_probabilities.shape, jnp.exp(log_probabilities)
    given = (known >= 0) & (weights > 0)
    some = jnp.argsort(jnp.where(given, jnp.sin(1e3 * z[:, 0]), 2))[: min(rows, _MOST_KNOWN)]
    scale = jnp.sqrt(given[some] * weights[some])[:, None]
    truth = jax.nn.one_hot(known[some], classes, dtype=p.dtype) * (scale > 0)
    at_stake = p[some] * truth.max(0)
    mistakes = truth * at_stake.sum(1, keepdims=True) - at_stake

    z = (z - z[some[0]]) * (3 / z.shape[1]) ** 0.5
    gram = scale * matern(z[some], z[some]) * scale.T
    root = scale * inverse_root(gram + _NOISE * jnp.eye(len(some), dtype=z.dtype))
    coefficients = root @ (root.T @ mistakes)
    change = map_chunks(lambda part: matern(part, z[some]) @ coefficients, z, chunk_rows(len(some)))
    return jax.nn.log_softmax(jnp.log(jnp.maximum(p + change, p / 20) + 1e-30))
