"""Decompositions that are safe under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._numerics import full_precision


def one_by_one_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `vmap` loop over a function that calls LAPACK, where it runs on a CPU.

    A batched LAPACK call blocks one of XLA's threads while it waits for the others, so two such
    calls at once can hang a machine with two cores for ever.
    """
    looped = jax.custom_batching.sequential_vmap(function)
    return lambda *args: lax.platform_dependent(*args, cpu=looped, default=function)


@functools.partial(jnp.vectorize, signature="(n,n)->(n),(n,n)")
@one_by_one_on_cpu
def _eigh(matrix: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eigh(matrix, symmetrize_input=False))


@jax.custom_jvp
def eigh(matrix: Array) -> tuple[Array, ...]:
    return _eigh(matrix)


@eigh.defjvp
@full_precision
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    """Vectors of equal values have no derivative among themselves, and are left unturned."""
    values, vectors = eigh(*primals)
    change = vectors.mT @ tangents[0] @ vectors
    gaps = values[..., None, :] - values[..., None]
    turns = change / jnp.where(gaps == 0, jnp.inf, gaps)
    return (values, vectors), (jnp.diagonal(change, 0, -2, -1), vectors @ turns)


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
@full_precision
def _inverse_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The loop of `one_by_one_on_cpu` cannot be run backward."""
    root = inverse_root(*primals)
    change = root.T @ tangents[0] @ root
    return root, -root @ (jnp.triu(change, 1) + jnp.diag(jnp.diagonal(change) / 2))


def _qr(matrix: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.qr(matrix))


# JAX's own rule, with its products pinned.
qr = jax.custom_jvp(_qr)
qr.defjvp(full_precision(functools.partial(jax.jvp, _qr)))
