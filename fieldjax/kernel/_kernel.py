"""The generalised Gaussian kernel of eq. 9, and sums of its square over prototypes."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.core._numerics import argmax, as_float, full_precision, map_chunks
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows


@pytree
class Kernel:
    """The generalised Gaussian kernel of eq. 9: K(x, y) = exp(−ρ Σ abs(xᵃ − yᵃ)ᵇ).

    For a negative x, xᵃ stands for −(−x)ᵃ. All three numbers are positive.

    Attributes:
      a: the power of each feature.
      b: the power of each difference. K is positive definite for b ≤ 2.
      rho: ρ, the inverse width.
    """

    a: ArrayLike = 1.0
    b: ArrayLike = 2.0
    rho: ArrayLike = 1.0


def _is_known_to_be(number: ArrayLike, value: float) -> bool:
    return not isinstance(number, jax.core.Tracer) and bool(number == value)


def signed_power(x: Array, a: ArrayLike) -> Array:
    """sign(x) |x|^a. Its slope at x = 0 is 1 for a = 1, and is taken as 0 otherwise."""
    size = jnp.where(x == 0, 1, jnp.abs(x))
    return jnp.where(x == 0, x * (a == 1), x * jnp.exp((a - 1) * jnp.log(size)))


@jax.custom_jvp
def abs_power(u: Array, b: ArrayLike) -> Array:
    """|u|^b, in the form that XLA vectorises and fuses into a sum."""
    return jnp.exp(b * jnp.log(jnp.abs(u)))


@abs_power.defjvp
def _abs_power_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    (u, b), (du, db) = primals, tangents
    power = abs_power(u, b)
    # The floor turns NaN into 0 at u = 0. Its square is finite, as second derivatives need.
    size = jnp.maximum(jnp.abs(u), 4 * jnp.finfo(u.dtype).tiny ** 0.5)
    return power, b * jnp.sign(u) * (power / size) * du + power * jnp.log(size) * db


# `jnp.abs` has slope 1 at a tie, where `abs_power` has 0.
_abs = jax.custom_jvp(jnp.abs)
_abs.defjvps(lambda du, _, u: jnp.sign(u) * du)


def manhattan_distances(u: Array, v: Array) -> Array:
    """Σ |u − v| for each pair of rows, [n, p]."""
    return _abs(u[:, None] - v).sum(-1)


@full_precision
def nearest(u: Array, v: Array, mask: Array) -> Array:
    """The index of the row of `v[mask]`, in `v`, nearest to each row of `u`, however far away.

    The term |u|² is left out, since it would swamp the differences between the rows of `v`.
    """
    size = jnp.maximum(jnp.abs(u).max(1, keepdims=True), 1)
    return argmax(jnp.where(mask, 2 * ((u / size) @ v.T) - (v * v).sum(1) / size, -jnp.inf))


def kernel_sum(x: ArrayLike, prototypes: ArrayLike, kernel: Kernel, *, log: bool = False) -> Array:
    """Σ K(x, prototype)² over the prototypes, for each row: the exponent of eq. 8.

    Memory does not grow with rows × prototypes, under `grad` either. Where `kernel.b` is the
    number 1 or 2, and not a traced value, a faster path is taken.

    Args:
        x: Rows, [n, d].
        prototypes: Prototypes, [p, d].
        kernel: The scalars (a, b, ρ).
        log: Return the logarithm, which stays finite where the sum underflows.

    Returns:
        The sums, [n].

    >>> kernel_sum([[0.0, 1.0]], [[0.0, 1.0], [0.0, 4.0]], Kernel(a=0.5, b=1.3, rho=0.5))
    Array([1.3678...], dtype=float32)
    """
    for name, number in vars(kernel).items():
        if not isinstance(number, jax.core.Tracer) and not 0 < number < float("inf"):
            raise ValueError(f"The kernel's {name} must be positive and finite, not {number}.")
    path = next((b for b in (1, 2) if _is_known_to_be(kernel.b, b)), None)
    # NumPy arrays go straight to the compiled function, which saves a copy.
    x, prototypes = (z if isinstance(z, np.ndarray) else jnp.asarray(z) for z in (x, prototypes))
    return _kernel_sum(x, prototypes, kernel, _is_known_to_be(kernel.a, 1), path, log)


@functools.partial(jax.jit, static_argnames=("plain", "path", "log"))
def _kernel_sum(
    u: Array, v: Array, kernel: Kernel, plain: bool, path: int | None, log: bool
) -> Array:
    u, v = as_float(u), as_float(v)
    kernel = jax.tree.map(lambda number: jnp.asarray(number, u.dtype), kernel)
    chex.assert_rank([u, v], 2)
    chex.assert_equal_shape_suffix([u, v], 1)
    chex.assert_rank(jax.tree.leaves(kernel), 0)
    if not plain:
        u, v = signed_power(u, kernel.a), signed_power(v, kernel.a)

    @full_precision
    def total(exponents: Array) -> Array:
        """Over the first axis. As a product, the sum takes a CPU no time beside the rest."""
        if log:
            return jax.nn.logsumexp(exponents, 0)
        return jnp.ones_like(v[:, 0]) @ jnp.exp(exponents)

    def sums(u: Array) -> Array:
        d = manhattan_distances(u, v) if path == 1 else abs_power(u[:, None] - v, kernel.b).sum(-1)
        return total(-2 * kernel.rho * d.T)

    if path != 2:  # a term for each pair and feature, and its gradient
        return map_chunks(jax.checkpoint(sums), u, chunk_rows(2 * v.size))

    # Nearly all the time is one matrix product, so nothing else may pass over the rows or pairs.
    centre = jax.lax.stop_gradient(v.mean(0))  # or the three terms of a square cancel
    centred = v - centre
    half_norms = (centred**2).sum(1, keepdims=True) / 2

    @full_precision
    def gaussian_sums(u: Array) -> Array:
        u = u - centre
        closeness = centred @ u.T - half_norms - (u**2).sum(1) / 2
        return total(4 * kernel.rho * jnp.minimum(closeness, 0))

    return map_chunks(jax.checkpoint(gaussian_sums), u, chunk_rows(2 * len(v), least=v.shape[1]))
