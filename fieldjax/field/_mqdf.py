"""Kimura's modified quadratic discriminant function (MQDF), with the targets of eq. 18-21."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax._numerics import CHUNK, as_float, full_precision, map_chunks
from fieldjax._pytree import pytree
from fieldjax.field._class_model import NearestMean
from fieldjax.field._snt import row_weights


@pytree
class Mqdf:
    """Gaussians that keep their T main axes, and share one variance in all other directions."""

    centres: NearestMean
    axes: Array  # φ: [classes, T, features]
    variances: Array  # λ: [classes, T]
    traces: Array  # [classes]: the sum of all of a class's eigenvalues
    n_axes: Array  # how many of the T axes are used. It is traced, so that it can be swept.
    delta: Array  # how many standard deviations a target may lie from its mean (eq. 20)

    @classmethod
    def fit(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        n_classes: int,
        n_axes: int,
        delta: ArrayLike = 1.0,
        weights: ArrayLike | None = None,
    ) -> "Mqdf":
        """The model of rows x [rows, features] with labels y [rows] in range(n_classes)."""
        x, y = as_float(x), jnp.asarray(y)
        centres = NearestMean.fit(x, y, n_classes, weights)
        axes = jnp.zeros((n_classes, min(n_axes, x.shape[1]), x.shape[1]), x.dtype)
        kept, delta = jnp.asarray(axes.shape[1], x.dtype), jnp.asarray(delta, x.dtype)
        model = cls(centres, axes, axes[..., 0], centres.counts, kept, delta)
        return model.refit(model.sums(x, y, row_weights(x, weights)))

    @full_precision
    def log_density(self, z: Array) -> Array:
        classes, n_axes, features = self.axes.shape
        centre = self.centres.means.mean(0)
        means_along = jnp.einsum("ctd,cd->ct", self.axes, self.centres.means - centre)
        variances, minor = self._spectrum()
        relief = 1 / minor - 1 / variances
        log_det = jnp.log(variances).sum(1) + (features - n_axes) * jnp.log(minor)

        def score(z: Array) -> Array:
            along = jnp.einsum("nd,ctd->nct", z - centre, self.axes) - means_along
            spherical = self.centres.log_density(z) / minor
            return spherical + ((relief * along**2).sum(2) - log_det) / 2

        return map_chunks(score, z, max(CHUNK // (classes * max(n_axes, 1)), 64))

    @full_precision
    def targets(self, x: Array, y: Array) -> Array:
        def project(rows: tuple[Array, Array]) -> Array:
            x, y = rows
            mean, axes = self.centres.targets(x, y), jnp.asarray(self.axes)[y]
            reach = self.delta * jnp.sqrt(jnp.maximum(jnp.asarray(self.variances)[y], 0))
            alpha = jnp.clip((axes * (x - mean)[:, None]).sum(2), -reach, reach)
            return mean + (alpha[..., None] * axes).sum(1)

        return map_chunks(project, (x, y), CHUNK // max(self.axes[0].size, 1))

    @full_precision
    def sums(self, z: Array, y: Array, weights: Array) -> tuple[tuple[Array, Array], Array]:
        deviations = jnp.sqrt(weights)[:, None] * self.centres.deviations(z, y, weights)
        return self.centres.sums(z, y, weights), class_scatter(deviations, y, len(self.axes))

    def refit(self, sums: tuple[tuple[Array, Array], Array]) -> "Mqdf":
        (counts, moves), scatter = sums
        n_axes = self.axes.shape[1]
        safe_counts = jnp.where(counts > 0, counts, 1)

        def main_axes(one: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count, move, scatter = one
            scatter -= jnp.outer(move, move) / count
            values, vectors = jnp.linalg.eigh(scatter)
            return values[::-1][:n_axes], vectors.T[::-1][:n_axes], jnp.trace(scatter)

        major, axes, total = lax.map(main_axes, (safe_counts, moves, scatter))
        centres = self.centres.refit((counts, moves))
        return Mqdf(
            centres,
            axes,
            major / safe_counts[:, None],
            total / safe_counts,
            self.n_axes,
            self.delta,
        )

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
        minor = jnp.maximum(minor, 1e-4 * jnp.where(average > 0, average, 1))
        return jnp.maximum(kept, minor), minor


def class_scatter(rows: Array, y: Array, classes: int) -> Array:
    """Σ outer(row, row) for each class, by matrix products on blocks of rows of one class."""
    n, features = rows.shape
    size = min(-(-n // classes), 256)
    counts = jnp.bincount(y, length=classes)
    blocks = -(-counts // size)
    order = jnp.argsort(y)
    first_row, last_block = jnp.cumsum(counts) - counts, jnp.cumsum(blocks)

    def add_block(block: Array, scatter: Array) -> Array:
        label = (last_block <= block).sum()
        offsets = (block - last_block[label] + blocks[label]) * size + jnp.arange(size)
        part = rows[order[first_row[label] + offsets]] * (offsets < counts[label])[:, None]
        return scatter.at[label].add(part.T @ part)

    start = jnp.zeros_like(rows, shape=(classes, features, features))
    return lax.fori_loop(0, last_block[-1], add_block, start)
