"""Linear reductions: principal components, and Fisher's discriminant analysis."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fieldjax.core._numerics import as_float, full_precision, sum_chunks
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows

_LEAST_WITHIN = 1e-6  # a feature's variance within classes, as a share of that between them


@pytree
class Subspace:
    """Axes through a centre, the most telling first. Call it to project rows on them."""

    centre: Array  # [features]
    axes: Array  # [features, components]

    @full_precision
    def __call__(self, x: ArrayLike) -> Array:
        return (as_float(x) - self.centre) @ self.axes


@functools.partial(jax.jit, static_argnames="n_components")
@full_precision
def fit_pca(x: ArrayLike, n_components: int) -> Subspace:
    """Finds the orthonormal axes along which rows vary most (principal component analysis).

    Args:
      x: [rows, features].
      n_components: the number of axes, at most that of the rows or of the features. It is static.

    Returns:
      A projection with a `centre` and `axes` [features, components]. Call it on rows.

    Raises:
      ValueError: if there cannot be so many axes.
    """
    x = as_float(x)
    chex.assert_rank(x, 2)
    _check_components(n_components, min(x.shape), "rows and features")
    centre = x.mean(0)
    x = x - centre
    if len(x) > x.shape[1]:
        return Subspace(centre, _leading_axes(x.T @ x, n_components))
    return Subspace(centre, jnp.linalg.svd(x, full_matrices=False)[2][:n_components].T)


@functools.partial(jax.jit, static_argnames=("n_classes", "n_components"))
@full_precision
def fit_fda(
    x: ArrayLike, y: ArrayLike, n_classes: int, n_components: int, shrinkage: float = 1e-4
) -> Subspace:
    """Finds the axes that best separate the classes (Fisher's discriminant analysis).

    Args:
        x: Rows, `[n, features]`.
        y: Their classes, as integers below `n_classes`.
        n_classes: The number of classes.
        n_components: The number of axes: fewer than the classes, and at most the features.
        shrinkage: This share of each feature's variance within classes is added to it, so that
            collinear features do no harm.

    Returns:
        A projection, as from `fit_pca`. It gives each axis a variance of 1 within a class.

    Raises:
        ValueError: There cannot be so many axes.
    """
    x, y = as_float(x), jnp.asarray(y)
    chex.assert_rank(x, 2)
    chex.assert_shape(y, (len(x),))
    _check_components(n_components, min(n_classes - 1, x.shape[1]), "classes and features")
    ones, size = jnp.ones(len(x), x.dtype), chunk_rows(x.shape[1] / 4, least=n_classes)

    def class_sums(rows: Array, y: Array, weights: Array) -> Array:
        # From the first row, so that a constant column has exactly no variance.
        return jax.ops.segment_sum(weights[:, None] * (rows - x[0]), y, n_classes)

    def scatter(rows: Array, y: Array, weights: Array) -> Array:
        residuals = weights[:, None] * (rows - x[0] - means[y])
        return residuals.T @ residuals

    counts = jnp.bincount(y, length=n_classes).astype(x.dtype)
    means = sum_chunks(class_sums, (x, y), ones, size) / jnp.maximum(counts, 1)[:, None]
    centre = counts @ means / len(x)
    within = sum_chunks(scatter, (x, y), ones, size) / len(x)
    between = (means - centre).T * counts @ (means - centre) / len(x)

    # Work with correlations, so that the units of the features change nothing.
    variance = jnp.diag(within) + _LEAST_WITHIN * jnp.diag(between)
    scale = jnp.where(variance > 0, jax.lax.rsqrt(variance), 0)
    spread, basis = jnp.linalg.eigh(scale[:, None] * within * scale)
    whiten = scale[:, None] * basis * jax.lax.rsqrt(jnp.maximum(spread, 0) + shrinkage)
    axes = whiten @ _leading_axes(whiten.T @ between @ whiten, n_components)
    return Subspace(x[0] + centre, axes)


def _leading_axes(scatter: Array, count: int) -> Array:
    return jnp.linalg.eigh(scatter).eigenvectors[:, ::-1][:, :count]


def _check_components(count: int, limit: int, cause: str) -> None:
    if not 1 <= count <= limit:
        raise ValueError(f"n_components is {count}, but these {cause} allow 1 to {limit}.")
