"""What a field's known labels teach beyond its style: where, locally, the model goes wrong."""

from jax import Array

from fieldjax.adapt._evidence import matern
from fieldjax.core._arrays import xp
from fieldjax.core._numerics import full_precision, map_chunks
from fieldjax.core._sizes import chunk_rows

_MOST_KNOWN, _NOISE = 256, 0.05


@full_precision
def corrected(log_probabilities: Array, z: Array, known: Array, weights: Array) -> Array:
    """Undoes the mistakes on known rows near those rows, by Gaussian-process regression.

    Probability moves only among classes that have a known row, so controls of one class pull no
    other row toward it. `z` is in units of the noise within a class.
    """
    (rows, classes), p = log_probabilities.shape, xp.exp(log_probabilities)
    given = (known >= 0) & (weights > 0)
    # A sample that follows neither the order of the rows nor any feature.
    some = xp.argsort(xp.where(given, xp.sin(1e3 * z[:, 0]), 2), stable=True)[
        : min(rows, _MOST_KNOWN)
    ]
    scale = xp.sqrt(given[some] * weights[some])[:, None]
    truth = xp.one_hot(known[some], classes, dtype=p.dtype) * (scale > 0)
    at_stake = p[some] * truth.max(0)
    mistakes = truth * at_stake.sum(1, keepdims=True) - at_stake

    z = (z - z[some[0]]) * (3 / z.shape[1]) ** 0.5
    gram = scale * matern(z[some], z[some]) * scale.T
    root = scale * xp.inverse_root(gram + _NOISE * xp.eye(len(some), dtype=z.dtype))
    coefficients = root @ (root.T @ mistakes)
    change = map_chunks(lambda part: matern(part, z[some]) @ coefficients, z, chunk_rows(len(some)))
    # The regression overshoots zero, so it may take no more than 95% from a class.
    return xp.log_softmax(xp.log(xp.maximum(p + change, p / 20) + 1e-30))
