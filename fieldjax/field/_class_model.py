"""What the alternations ask of a class model, and the simplest one."""

from typing import Any, Protocol, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.core._numerics import (
    GROUP,
    as_float,
    full_precision,
    map_chunks,
    row_weights,
    sum_chunks,
    top_k,
)
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.field._long_field import LongField
from fieldjax.field._snt import FactoredField, real_rows


class ClassModel(Protocol):
    """The model p(z | y) of rows without their styles, which `fit_fbm` and the rules take.

    Any pytree with these four methods will do. `NearestMean` and `Mqdf` are built in.
    """

    def log_density(self, z: Array) -> Array:
        """Returns log p(z | y) as [rows, classes], up to one constant, for z [rows, features]."""

    def targets(self, x: Array, y: Array) -> Array:
        """Returns where the SNT should bring rows x of classes y: s of eq. 22, [rows, features]."""

    def sums(self, z: Array, y: Array, weights: Array) -> Any:
        """Returns sufficient statistics: a pytree of arrays that add up over any split of rows."""

    def refit(self, sums: Any) -> Self:
        """Returns the model of the rows that gave `sums`."""


def field_targets(
    model: ClassModel, field: FactoredField | LongField, y: Array
) -> tuple[Array, Array]:
    """The model's targets for a field, and the worse status of the field and of any solver.

    A model whose targets depend on the whole field has a method, which also returns an `Info`.
    """
    if not hasattr(model, "field_targets"):
        return model.targets(field.x, y), field.status
    targets, info = model.field_targets(field, y)
    return targets, jnp.maximum(field.status, info.status)


def _check_labels(y: ArrayLike, n_classes: int, weights: ArrayLike | None) -> None:
    """A sum by class would drop a stray label without a word. Traced labels cannot be checked."""
    if any(isinstance(a, jax.core.Tracer) for a in (y, weights)):
        return
    labels = np.asarray(y) if weights is None else np.asarray(y)[np.asarray(weights) > 0]
    if len(strays := labels[(labels < 0) | (labels >= n_classes)]):
        raise ValueError(
            f"y must hold class numbers from 0 to {n_classes - 1}, and has {strays[0]}."
        )


@pytree
class NearestMean:
    """The nearest class mean (NCM) of eq. 17: a `ClassModel` of Gaussians with unit covariance.

    Attributes:
      means: [classes, features].
      counts: [classes]. A class without rows is never predicted.
    """

    means: Array
    counts: Array

    @classmethod
    def fit(
        cls, x: ArrayLike, y: ArrayLike, n_classes: int, weights: ArrayLike | None = None
    ) -> "NearestMean":
        """Computes the mean of each class.

        Args:
          x: [rows, features].
          y: [rows] class numbers.
          n_classes: the number of classes. It is static.
          weights: [rows], with 0 for padding. By default, all are 1.

        Returns:
          The model.

        Raises:
          ValueError: if a label is negative, or not below `n_classes`. Traced ones are not checked.
        """
        given, x, y = y, as_float(x), jnp.asarray(y)
        chex.assert_rank([x, y], [2, 1])
        chex.assert_equal_shape_prefix([x, y], 1)
        _check_labels(given, n_classes, weights)
        real = 0 if weights is None else jnp.argmax(as_float(weights))  # XLA folds constants slowly
        weights, start = row_weights(x, weights), jnp.broadcast_to(x[real], (n_classes, x.shape[1]))
        model = cls(start, jnp.zeros(n_classes, x.dtype))
        size = chunk_rows(x.shape[1], least=n_classes)
        return model.refit(sum_chunks(model.sums, (x, y), weights, size))

    @property
    def _centre(self) -> Array:
        return self.counts @ self.means / self.counts.sum()

    def _centred(self, z: Array) -> tuple[Array, Array, Array]:
        """z and the means about their centre, or an offset cancels in float32; and -|mean|² / 2."""
        centre = self._centre
        means = self.means - centre
        return z - centre, means, jnp.where(self.counts > 0, -(means**2).sum(1) / 2, -jnp.inf)

    @full_precision
    def log_density(self, z: Array) -> Array:
        """Returns log p(z | y) as [rows, classes], up to one constant."""
        z, means, bias = self._centred(z)
        return z @ means.T + bias - (z**2).sum(1, keepdims=True) / 2

    @full_precision
    def likeliest(self, z: Array, count: int) -> tuple[Array, Array]:
        """Returns each row's `count` best log densities and their classes, the likeliest first."""
        z, means, bias = self._centred(z)
        # With the bias inside the product, no other pass writes the scores.
        table = jnp.pad(jnp.vstack([means.T, bias]), ((0, 0), (0, -len(means) % GROUP)))
        table = table.at[-1, len(means) :].set(-jnp.inf)

        def best(z: Array) -> tuple[Array, Array]:
            scores = jnp.pad(z, ((0, 0), (0, 1)), constant_values=1) @ table
            scores, classes = top_k(scores, min(count, len(means)))
            return scores - (z**2).sum(1, keepdims=True) / 2, classes

        return map_chunks(best, z, chunk_rows(len(means), least=64))

    @full_precision
    def log_density_among(self, z: Array, classes: Array) -> Array:
        """Scores z [rows, versions, features] in classes [rows, k], as [rows, versions, k]."""
        z, means, bias = self._centred(z)

        def score(rows: tuple[Array, Array]) -> Array:
            z, classes = rows
            products = jnp.einsum("nkd,nvd->nvk", means[classes], z)
            return products + bias[classes][:, None] - (z**2).sum(2, keepdims=True) / 2

        # A fetched mean is used once, so it should not leave the cache nearest the core.
        width = 8 * (z.shape[1] + classes.shape[1]) * z.shape[2]
        return map_chunks(score, (z, classes), chunk_rows(width))

    def targets(self, x: Array, y: Array) -> Array:
        """Returns the mean of each row's class, as [rows, features]."""
        return jnp.asarray(self.means)[y]

    def deviations(self, z: Array, y: Array, weights: Array) -> Array:
        """Returns each row less its class's mean, or zeros for padding."""
        return real_rows(z - self.targets(z, y), weights)

    def sums(self, z: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        """Returns each class's weight, and the sum of its rows' deviations from its mean."""
        moves = weights[:, None] * self.deviations(z, y, weights)
        classes = len(self.means)
        return jax.ops.segment_sum(weights, y, classes), jax.ops.segment_sum(moves, y, classes)

    def refit(self, sums: tuple[Array, Array]) -> "NearestMean":
        """Returns the model of the rows that gave `sums`."""
        counts, moves = sums
        return NearestMean(self.means + moves / jnp.where(counts > 0, counts, 1)[:, None], counts)
