"""Missing cells: each takes its conditional mean, given the rest of its row."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg

from fieldjax.core._batches import map_rows
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree

_EM_ROUNDS = 4
_CG_STEPS = 24
_NOISE = 0.02  # added to each variance, so that collinear columns fill gaps stably


@pytree
class Imputer:
    """A Gaussian over standard scores, with covariance `loadings` @ `loadings`.T + `noise`."""

    loadings: Leaf  # [columns, factors]
    noise: Leaf  # [columns]

    def __call__(self, x: Leaf) -> Leaf:
        """`x` with its gaps filled. Of a NumPy array, only the rows with gaps leave the host."""
        if not isinstance(x, np.ndarray):
            return jax.lax.cond(jnp.isnan(x).any(), _filled, lambda _, x: x, self, x)
        if (rows := np.isnan(x).any(1)).any():
            x, fill = x.copy(), functools.partial(_filled, self)
            with jax.ensure_compile_time_eval():  # for constant rows inside a caller's jit
                x[rows] = map_rows(fill, x[rows], 8 * x.shape[1], least=256)
        return x


@jax.jit
@full_precision
def _filled(imputer: Imputer, x: Array) -> Array:
    loadings, noise = (a.astype(x.dtype) for a in (imputer.loadings, imputer.noise))

    def one_row(row: Array) -> Array:
        def covariance(v: Array) -> Array:  # of the cells that are seen
            return seen * (loadings @ (loadings.T @ (seen * v))) + noise * v

        seen = ~jnp.isnan(row)
        solution, _ = cg(covariance, jnp.where(seen, row, 0), maxiter=_CG_STEPS)
        return jnp.where(seen, row, loadings @ (loadings.T @ (seen * solution)))

    return jax.vmap(one_row)(x)


def fit_imputer(x: np.ndarray, axes: np.ndarray | None) -> Imputer:
    """From standard scores with gaps, in the span of `axes` if there are any."""
    filled = np.nan_to_num(x)
    for _ in range(_EM_ROUNDS if np.isnan(x).any() else 1):
        inside = filled if axes is None else filled @ axes
        variances, vectors = np.linalg.eigh(inside.T @ inside / len(x))
        loadings = (vectors if axes is None else axes @ vectors) * np.sqrt(variances.clip(0))
        # What filled cells and the axes leave of each column's variance of 1.
        imputer = Imputer(loadings, (1 - (loadings**2).sum(1)).clip(0) + np.float32(_NOISE))
        filled = imputer(x)
    return imputer
