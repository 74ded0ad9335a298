"""Decompositions that are safe under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MANY, _SMALL = 64, 12  # matrices, and their rows, at which rotations beat a loop over LAPACK
_MOST_SWEEPS = 16  # five or six are usual


def one_by_one_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `vmap` loop over a function that calls LAPACK, where it runs on a CPU.

    A batched LAPACK call blocks one of XLA's threads while it waits for the others, so two such
    calls at once can hang a machine with two cores for ever.
    """
    looped = jax.custom_batching.sequential_vmap(function)
    return lambda *args: lax.platform_dependent(*args, cpu=looped, default=function)


def _jacobi(matrices: Array) -> tuple[Array, Array]:
    """`eigh` of a batch, by Jacobi's rotations of rows i and i + n / 2, in a round robin.

    The batch is the last axis, so that each operation fills the processor's vectors.
    """
    size, half = matrices.shape[1], -(-matrices.shape[1] // 2)
    n, pair, limits = 2 * half, np.arange(half), jnp.finfo(matrices.dtype)
    start = jnp.pad((matrices + matrices.mT).T / 2, [(0, n - size)] * 2 + [(0, 0)])
    identity = jnp.broadcast_to(jnp.eye(n, dtype=start.dtype)[..., None], start.shape)
    turn = np.r_[0, half, 1 : half - 1, half + 1 : n, half - 1][:n]

    def rotate(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, vectors = state
        gap = a[pair + half, pair + half] - a[pair, pair]
        off = a[pair, pair + half] + a[pair + half, pair]  # rounding can make the two differ
        tan = jnp.where(gap < 0, -off, off) / (abs(gap) + jnp.hypot(gap, off) + limits.tiny)
        cos, tan = lax.rsqrt(1 + tan**2)[:, None], tan[:, None]

        def rows(m: Array) -> Array:
            top, bottom = m[:half], m[half:]
            return jnp.vstack([cos * (top - tan * bottom), cos * (bottom + tan * top)])[turn]

        return rows(rows(a).swapaxes(0, 1)), rows(vectors)

    def is_unsettled(state: tuple) -> Array:
        sweeps, (a, _) = state
        sizes = abs(a + a.swapaxes(0, 1))
        is_off = (sizes * (1 - identity)).max((0, 1)) > n * limits.eps * sizes.max((0, 1))
        return is_off.any() & (sweeps < _MOST_SWEEPS)

    def sweep(state: tuple) -> tuple:  # which puts every row back
        return state[0] + 1, lax.fori_loop(0, n - 1, rotate, state[1])

    _, (a, vectors) = lax.while_loop(is_unsettled, sweep, (0, (start, identity)))
    return jnp.diagonal(a)[:, :size], vectors.T[:, :size, :size]


@one_by_one_on_cpu
def _by_lapack(matrix: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eigh(matrix, symmetrize_input=False))


_eigh = jax.custom_batching.custom_vmap(_by_lapack)


@_eigh.def_vmap
def _eigh_of_batch(count: int, _: Any, matrices: Array) -> tuple[Any, tuple[bool, bool]]:
    if count < _MANY or matrices.shape[1] > _SMALL:
        return jax.vmap(_by_lapack)(matrices), (True, True)
    return lax.platform_dependent(matrices, cpu=_jacobi, default=jax.vmap(_by_lapack)), (True, True)


@jax.custom_jvp
def eigh(matrix: Array) -> tuple[Array, ...]:
    """Eigenvalues and vectors, in no particular order."""
    return jnp.vectorize(_eigh, signature="(n,n)->(n),(n,n)")(matrix)


@eigh.defjvp
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    """Vectors of equal values have no derivative among themselves, and are left unturned."""
    values, vectors = eigh(*primals)
    product = functools.partial(jnp.matmul, precision="highest")
    change = product(product(vectors.mT, tangents[0]), vectors)
    gaps = values[..., None, :] - values[..., None]
    turns = change / jnp.where(gaps == 0, jnp.inf, gaps)
    return (values, vectors), (jnp.diagonal(change, 0, -2, -1), product(vectors, turns))


@one_by_one_on_cpu
def _inverse_root(matrix: Array) -> Array:
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True).T


@jax.custom_jvp
def inverse_root(matrix: Array) -> Array:
    """The upper triangular t for which t @ t.T inverts `matrix`. NaN if it is not positive."""
    return _inverse_root(matrix)


@inverse_root.defjvp
def _inverse_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The loop of `one_by_one_on_cpu` cannot be run backward."""
    root = inverse_root(*primals)
    change = root.T @ tangents[0] @ root
    return root, -root @ (jnp.triu(change, 1) + jnp.diag(jnp.diagonal(change) / 2))
