"""Kimura's modified quadratic discriminant function (MQDF), with the targets of eq. 18-21."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._linalg import one_by_one_on_cpu
from fieldjax.core._numerics import as_float, full_precision, map_chunks, row_weights
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.field._class_model import NearestMean
from fieldjax.field._shortlist import SCREENED, map_by_class

_LEAST_VARIANCE = 1e-4  # σ², as a share of the average variance
_LARGEST_BLOCK = 256  # rows in one product of `_sum_by_class`


@pytree
class Mqdf:
    """Gaussians that keep their T main axes, and share one variance in all other directions."""

    centres: NearestMean
    axes: Array  # φ: [classes, T, features]
    variances: Array  # λ: [classes, T]
    traces: Array  # [classes]: the sum of all of a class's eigenvalues
    n_axes: Array  # how many of the T axes are used. It is traced, so that it can be swept.
    delta: Array  # how many standard deviations a target may lie from its mean (eq. 20)
    smoothing: Array  # σ² over its estimate. Axes from few rows are noisy, which more makes up for.

    @classmethod
    def fit(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        n_classes: int,
        n_axes: int,
        delta: ArrayLike = 1.0,
        weights: ArrayLike | None = None,
        smoothing: ArrayLike = 1.0,
    ) -> Self:
        """The model of rows x [rows, features] with labels y [rows] in range(n_classes)."""
        centres = NearestMean.fit(x, y, n_classes, weights)
        x, y = as_float(x), jnp.asarray(y)
        axes = jnp.zeros((n_classes, min(n_axes, x.shape[1]), x.shape[1]), x.dtype)
        settings = (jnp.asarray(value, x.dtype) for value in (axes.shape[1], delta, smoothing))
        model = cls(centres, axes, axes[..., 0], centres.counts, *settings)
        return model.refit(model.sums(x, y, row_weights(x, weights)))

    @full_precision
    def log_density(self, z: Array) -> Array:
        centre = self.centres.means.mean(0)  # or an offset cancels in float32
        stretch, log_det, minor = self._terms()
        size = chunk_rows(len(z) * self.axes.shape[1])

        def squares(some: tuple[Array, Array, Array]) -> Array:
            stretch, axes, means = some
            axes = stretch[..., None] * axes
            along = jnp.einsum("ctd,nd->ctn", axes, z - centre)
            return ((along - jnp.einsum("ctd,cd->ct", axes, means)[..., None]) ** 2).sum(1)

        relief = map_chunks(squares, (stretch, self.axes, self.centres.means - centre), size).T
        return self.centres.log_density(z) / minor + (relief - log_det) / 2

    @full_precision
    def likeliest(self, z: Array, count: int) -> tuple[Array, Array]:
        """Log densities and class numbers, each [rows, count], from the classes of nearest mean."""
        axes, means = jnp.asarray(self.axes), jnp.asarray(self.centres.means)
        stretch, log_det, minor = self._terms()

        def best(z: Array) -> tuple[Array, Array]:
            def squares(rows: Array, c: Array) -> Array:
                along = jnp.einsum("bnd,btd->bnt", z[rows] - means[c, None], axes[c])
                return ((stretch[c, None] * along) ** 2).sum(2)

            spherical, classes = self.centres.likeliest(z, SCREENED)
            relief = map_by_class(squares, classes, len(axes), z.shape[1])
            scores = spherical / minor + (relief - log_det[classes]) / 2
            scores, places = lax.top_k(scores, min(count, scores.shape[1]))
            return scores, jnp.take_along_axis(classes, places, 1)

        return map_chunks(best, z, chunk_rows(SCREENED))

    @full_precision
    def log_density_among(self, z: Array, classes: Array) -> Array:
        """Of z [rows, versions, features] in classes [rows, k], as [rows, versions, k]."""
        stretch, log_det, minor = self._terms()

        def squares(rows: tuple[Array, Array]) -> Array:
            z, c = rows
            axes, means = jnp.asarray(self.axes)[c], jnp.asarray(self.centres.means)[c]
            along = jnp.einsum("nktd,nkd->nkt", axes, z[:, :1] - means)[:, None]
            if z.shape[1] > 1:
                along += jnp.einsum("nvd,nktd->nvkt", z - z[:, :1], axes)
            return ((stretch[c][:, None] * along) ** 2).sum(3)

        size = chunk_rows(self.axes[0].size * classes.shape[1])
        relief = map_chunks(squares, (z, classes), size)
        spherical = self.centres.log_density_among(z, classes)
        return spherical / minor + (relief - log_det[classes][:, None]) / 2

    def targets(self, x: Array, y: Array) -> Array:
        means = self.centres.targets(x, y)

        def clip(along: Array, y: Array) -> Array:
            reach = self.delta * jnp.sqrt(jnp.maximum(jnp.asarray(self.variances)[y], 0))
            return jnp.clip(along, -reach, reach)

        return lax.cond(
            self.delta > 0, lambda: means + self._on_axes(clip, x - means, y), lambda: means
        )

    @full_precision
    def _on_axes(self, change: Callable[[Array, Array], Array], v: Array, y: Array) -> Array:
        """Projects each vector on the axes of its class y, with its coordinates changed."""

        def project(rows: tuple[Array, Array]) -> Array:
            v, y = rows
            axes = jnp.asarray(self.axes)[y]
            return jnp.einsum("nt,ntd->nd", change(jnp.einsum("ntd,nd->nt", axes, v), y), axes)

        return map_chunks(project, (v, y), chunk_rows(self.axes[0].size))

    @full_precision
    def sums(self, z: Array, y: Array, weights: Array) -> tuple[tuple[Array, Array], Array]:
        def of_block(label: Array, z: Array, weights: Array) -> tuple[tuple[Array, Array], Array]:
            deviations = self.centres.deviations(z, label, weights)
            moves = weights[:, None] * deviations
            return (weights.sum(), moves.sum(0)), moves.T @ deviations

        z, y, weights = map(jnp.asarray, (z, y, weights))
        return _sum_by_class(of_block, z, y, weights, len(self.axes))

    def refit(self, sums: tuple[tuple[Array, Array], Array]) -> Self:
        (counts, moves), scatter = sums
        n_axes = self.axes.shape[1]
        safe_counts = jnp.where(counts > 0, counts, 1)

        def main_axes(one: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count, move, scatter = one
            scatter -= jnp.outer(move, move) / count
            values, vectors = one_by_one_on_cpu(lambda a: jnp.linalg.eigh(a))(scatter)
            return values[::-1][:n_axes], vectors.T[::-1][:n_axes], jnp.trace(scatter)

        major, axes, total = lax.map(main_axes, (safe_counts, moves, scatter))
        centres = self.centres.refit((counts, moves))
        variances, traces = major / safe_counts[:, None], total / safe_counts
        return dataclasses.replace(
            self, centres=centres, axes=axes, variances=variances, traces=traces
        )

    def _terms(self) -> tuple[Array, Array, Array]:
        """√(1/σ² - 1/λ) as [classes, T], each class's log det Σ, and σ².

        Callers square it with the coordinates, because jaxlib 0.10 on CPU miscompiles a large
        sum of products with a broadcast factor, if anything is added to that sum.
        """
        _, n_axes, features = self.axes.shape
        variances, minor = self._spectrum()
        log_det = jnp.log(variances).sum(1) + (features - n_axes) * jnp.log(minor)
        return jnp.sqrt((variances - minor) / variances / minor), log_det, minor

    def _spectrum(self) -> tuple[Array, Array]:
        """λ [classes, T], where an axis that is not kept has σ²; and σ²."""
        counts, (_, most, features) = self.centres.counts, self.axes.shape
        kept = jnp.where(jnp.arange(most) < self.n_axes, self.variances, 0)
        # σ² is the scatter off the axes over its degrees of freedom. One more value at the
        # average variance keeps it sensible where the classes are too small to leave any.
        average = (
            counts @ self.traces / (features * jnp.maximum(jnp.maximum(counts - 1, 0).sum(), 1))
        )
        off_axes = counts @ jnp.maximum(self.traces - kept.sum(1), 0)
        freedom = (features - self.n_axes) * jnp.maximum(counts - 1 - self.n_axes, 0).sum()
        minor = jnp.where(self.n_axes < features, (off_axes + average) / (freedom + 1), 0)
        floor = _LEAST_VARIANCE * jnp.where(average > 0, average, 1)
        minor = jnp.maximum(self.smoothing * minor, floor)
        return jnp.maximum(kept, minor), minor


def _sum_by_class(
    function: Callable[..., Any], z: Array, y: Array, weights: Array, classes: int
) -> Any:
    """Sums `function(label, z, weights)` over blocks of rows of one class, so z is never copied."""
    size = min(-(-len(z) // classes), _LARGEST_BLOCK)
    counts = jnp.bincount(y, length=classes)
    blocks = -(-counts // size)
    order = jnp.argsort(y)
    first_row, last_block = jnp.cumsum(counts) - counts, jnp.cumsum(blocks)

    def add_block(block: Array, sums: Any) -> Any:
        label = (last_block <= block).sum()
        offsets = (block - last_block[label] + blocks[label]) * size + jnp.arange(size)
        rows = order[first_row[label] + offsets]
        found = function(label, z[rows], weights[rows] * (offsets < counts[label]))
        return jax.tree.map(lambda total, part: total.at[label].add(part), sums, found)

    shapes = jax.eval_shape(function, y[0], z, weights)
    start = jax.tree.map(lambda a: jnp.zeros_like(z, a.dtype, (classes, *a.shape)), shapes)
    return lax.fori_loop(0, last_block[-1], add_block, start)
