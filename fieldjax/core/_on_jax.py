"""What `xp` has beyond `jax.numpy`. `_on_numpy.py` has the same names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

softmax, log_softmax = jax.nn.softmax, jax.nn.log_softmax
sigmoid, one_hot, rsqrt = jax.nn.sigmoid, jax.nn.one_hot, lax.rsqrt
segment_sum, top_k = jax.ops.segment_sum, lax.top_k
fori_loop, cond, scan, map_axis, vmap = lax.fori_loop, lax.cond, lax.scan, lax.map, jax.vmap
stop_gradient, barrier, device_put = lax.stop_gradient, lax.optimization_barrier, jax.device_put


def one_by_one_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `vmap` loop over a function that calls LAPACK, where it runs on a CPU.

    A batched LAPACK call blocks one of XLA's threads while it waits for the others, so two such
    calls at once can hang a machine with two cores for ever.
    """
    looped = jax.custom_batching.sequential_vmap(function)
    return lambda *args: lax.platform_dependent(*args, cpu=looped, default=function)


@partial(jnp.vectorize, signature="(n,n)->(n),(n,n)")
@one_by_one_on_cpu
def eigh(matrix: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eigh(matrix, symmetrize_input=False))


@one_by_one_on_cpu
def inverse_root(matrix: Array) -> Array:
    """The upper triangular t for which t @ t.T inverts `matrix`. NaN if it is not positive."""
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True).T


def solve_positive(matrix: Array, diagonal: Array, targets: Array) -> Array:
    """(matrix + diag(diagonal))⁻¹ targets. The matrix may be overwritten."""
    lower = lax.linalg.cholesky(matrix + jnp.diag(diagonal), symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((lower, True), targets)


def at(values: Array, places: Array) -> Array:
    """`values[places]`, where all places are in range."""
    return jnp.asarray(values).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


own_at = at  # each field's values at its own places


def along_rows(by_class: Array) -> Array:
    """The same numbers, laid out for sums and maxima over classes. XLA picks its own layouts."""
    return by_class


def row_sums(a: Array) -> Array:
    return a.sum(-1, keepdims=True)


def while_loop(goes_on: Callable[..., Array], step: Callable, given: Any, state: Any) -> Any:
    """`state = step(given, state)`, as long as `goes_on(given, state)`."""
    return lax.while_loop(partial(goes_on, given), partial(step, given), state)


def solve_each(pose: Callable[[Array], Any], solve: Callable[[Any], Any], count: int) -> Any:
    """`solve(pose(k))` for each k under `count`, stacked."""
    return lax.map(lambda k: solve(pose(k)), jnp.arange(count))


def over_fields(function: Callable[..., Any], *shared: Any) -> Callable[..., Any]:
    """`function` for a batch of fields, which all have the same first arguments."""
    one = partial(function, *shared)

    def mapped(*batch: Any) -> Any:
        if len(jax.tree.leaves(batch)[0]) > 1:
            return jax.vmap(one)(*batch)
        # A batch of one is spared the selects that batched loops need.
        return jax.tree.map(lambda a: a[None], one(*jax.tree.map(lambda a: a[0], batch)))

    return mapped
