"""The metric in which a kernel or MQDF compares rows."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

from fieldjax.adapt.neighbours import shares_of
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision


@jax.jit(static_argnames="classes")
@full_precision
def whitening(
    x: Array, y: Array, real: Array, classes: int, floor: float, variance: float
) -> Array:
    """It whitens the `real` rows within classes, down to a `floor`, to this total `variance`."""
    shares = shares_of(real.astype(x.dtype))[:, None]
    means = segment_sum(shares * x, y, classes) / (segment_sum(shares, y, classes) + 1e-12)
    within = (shares * (x - means[y])).T @ (x - means[y])
    sphere = floor * jnp.diagonal(within).mean() + 1e-6 * (1 + jnp.trace(within))
    metric = inverse_root(within + sphere * jnp.eye(len(within), dtype=x.dtype))
    spread = (shares * ((x - shares.T @ x) @ metric) ** 2).sum()
    return metric * jnp.sqrt(variance / (spread + 1e-6))
