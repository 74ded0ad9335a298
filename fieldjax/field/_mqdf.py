"""Kimura's modified quadratic discriminant function (MQDF), with the targets of eq. 18-21."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._linalg import eigh
from fieldjax.core._loops import repeat
from fieldjax.core._numerics import as_float, full_precision, map_chunks, row_weights, safe_sqrt
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.field._class_model import NearestMean
from fieldjax.field._shortlist import SCREENED, map_by_class

_LEAST_VARIANCE = 1e-4  # σ², as a share of the average variance
_ROUNDING = 1e-6  # a share of a class's total variance
_LARGEST_BLOCK = 256  # rows in one product of `Mqdf.sums`


@pytree
class Mqdf:
    """The modified quadratic discriminant function (MQDF), as a `ClassModel`.

    Each class is a Gaussian that keeps its T main axes. All classes share one variance, σ², in the
    other directions. The targets of the SNT are those of eq. 18-21.

    Attributes:
      centres: the class means.
      axes: φ, as [classes, T, features].
      variances: λ, as [classes, T].
      traces: [classes] the sum of all of a class's eigenvalues.
      n_axes: how many of the T axes are used. It is traced, so that it can be swept.
      delta: how many standard deviations a target may lie from its mean (eq. 20).
      smoothing: σ² over its estimate. Axes from few rows are noisy, which more makes up for.
    """

    centres: NearestMean
    axes: Array
    variances: Array
    traces: Array
    n_axes: Array
    delta: Array
    smoothing: Array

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
        """Computes the mean and the main axes of each class. It can be differentiated.

        Args:
          x: [rows, features].
          y: [rows] class numbers.
          n_classes: the number of classes. It is static.
          n_axes: T, how many principal axes each class keeps. It is static.
          delta: δ of eq. 20.
          weights: [rows], with 0 for padding. By default, all are 1.
          smoothing: σ², the variance off the axes, as a multiple of its estimate.

        Returns:
          The model.

        Raises:
          ValueError: if a label is negative, or not below `n_classes`. Traced ones are not checked.
        """
        centres = NearestMean.fit(x, y, n_classes, weights)
        x, y = as_float(x), jnp.asarray(y)
        axes = jnp.zeros((n_classes, min(n_axes, x.shape[1]), x.shape[1]), x.dtype)
        settings = (jnp.asarray(value, x.dtype) for value in (axes.shape[1], delta, smoothing))
        model = cls(centres, axes, axes[..., 0], centres.counts, *settings)
        return model.refit(model.sums(x, y, row_weights(x, weights)))

    @full_precision
    def log_density(self, z: Array) -> Array:
        """Returns log p(z | y) as [rows, classes], up to one constant."""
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
        """As `NearestMean.likeliest`, among the 128 classes whose means are nearest to a row."""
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
        """Scores z [rows, versions, features] in classes [rows, k], as [rows, versions, k]."""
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
        """Returns each row's projection on its class's axes, clipped by δ (eq. 18-21)."""
        means = self.centres.targets(x, y)
        # A class with few rows has axes that are only rounding, and whose derivatives are wild.
        is_real = self.variances > _ROUNDING * self.traces[:, None]
        deviations = safe_sqrt(is_real * self.variances)

        def clip(along: Array, y: Array) -> Array:
            reach = self.delta * deviations[y]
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
        """Returns `NearestMean.sums`, and each class's scatter [classes, features, features]."""
        centres, weights = self.centres, jnp.asarray(weights)
        order, y = jnp.argsort(y), jnp.asarray(y)
        classes, features = centres.means.shape
        size, counts = min(-(-len(y) // classes), _LARGEST_BLOCK), jnp.bincount(y, length=classes)
        blocks = -(-counts // size)
        first_row, last_block = jnp.cumsum(counts) - counts, jnp.cumsum(blocks)

        # Each block has rows of one class, so its scatter is one product and z is never copied.
        def add_block(data: tuple, block: Array, sums: Any) -> Any:
            centres, z, weights, order, counts, blocks, first_row, last_block = data
            label = (last_block <= block).sum()
            offsets = (block - last_block[label] + blocks[label]) * size + jnp.arange(size)
            rows = order[first_row[label] + offsets]
            own = weights[rows] * (offsets < counts[label])
            deviations = centres.deviations(z[rows], label, own)
            moves = own[:, None] * deviations
            found = (own.sum(), moves.sum(0)), moves.T @ deviations
            return jax.tree.map(lambda total, part: total.at[label].add(part), sums, found)

        z = jnp.asarray(z)
        total, moves, scatter = (jnp.zeros((classes, *[features] * k), z.dtype) for k in range(3))
        data = centres, z, weights, order, counts, blocks, first_row, last_block
        most = classes + len(y) // size
        return repeat(add_block, most, data, ((total, moves), scatter), last_block[-1])

    def refit(self, sums: tuple[tuple[Array, Array], Array]) -> Self:
        """Returns the model of the rows that gave `sums`."""
        (counts, moves), scatter = sums
        n_axes = self.axes.shape[1]
        safe_counts = jnp.where(counts > 0, counts, 1)

        def main_axes(one: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count, move, scatter = one
            scatter -= jnp.outer(move, move) / count
            values, vectors = eigh((scatter + scatter.T) / 2)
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
        return safe_sqrt((variances - minor) / variances / minor), log_det, minor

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
