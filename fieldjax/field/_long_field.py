"""The SNT of a field too long for the cache, from sums over chunks of its rows.

A step of TBR then makes no array as large as the rows, so a row costs the same at any length.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fieldjax.core._numerics import scan_chunks, sum_chunks
from fieldjax.core._pytree import pytree
from fieldjax.core._sizes import chunk_rows
from fieldjax.field._snt import Style, divisor, invert_field, real_rows, style_of

LONG = 8192  # rows, above which the sums pay
_WIDTH = 512  # what a row counts as, so that all of a chunk's temporaries stay in cache


@pytree
class LongField:
    """Stands in for `FactoredField`, with P⁻¹ of eq. 24 in place of its gain for each row."""

    x: Array  # [rows, features]
    weights: Array  # [rows]
    mean: Array  # [features]
    drift: Array  # the sum of the centred rows, which rounding keeps from zero
    inverse: Array
    pull: Array
    freedom: Array
    status: Array

    @classmethod
    def of(cls, x: Array, weights: Array, beta: ArrayLike, gamma: ArrayLike) -> "LongField":
        total = sum_chunks(lambda x, w: w @ real_rows(x, w), (x,), weights, chunk_rows(_WIDTH))
        mean = total / divisor(weights)

        def moments(x: Array, w: Array) -> tuple[Array, Array]:
            centred = real_rows(x - mean, w)
            return w @ centred, (w[:, None] * centred).T @ centred

        drift, scatter = sum_chunks(moments, (x,), weights, chunk_rows(_WIDTH))
        inverted = invert_field(scatter, mean, weights.sum(), beta, gamma)
        return cls(x, weights, mean, drift, *inverted)

    def _solve(self, target: Callable[[Array, Array], Array], y: Array) -> tuple[Array, Array]:
        """D = A - I and the mean residual, for the targets `target(x, y)` of each chunk."""

        def sums(x: Array, y: Array, w: Array) -> tuple[Array, Array]:
            residuals = w[:, None] * real_rows(target(x, y) - x, w)
            return real_rows(x - self.mean, w).T @ residuals, residuals.sum(0)

        cross, residual = sum_chunks(sums, (self.x, y), self.weights, chunk_rows(_WIDTH))
        residual /= divisor(self.weights)
        cross -= jnp.outer(self.drift, residual)
        return self.inverse @ cross + jnp.outer(self.pull, residual), residual

    def _moved(self, x: Array, change: Array, residual: Array) -> Array:
        return x + (x - self.freedom * self.mean) @ change + self.freedom * residual

    def relabel(
        self, target: Callable[[Array, Array], Array], y: Array, rule: Callable[[Array], Array]
    ) -> Array:
        """The labels that `rule` gives the rows under the SNT for labels y."""
        solved = self._solve(target, y)

        def labels(x: Array, _: Array) -> tuple[Array, tuple[()]]:
            return rule(self._moved(x, *solved)), ()

        return scan_chunks(labels, (self.x,), self.weights, chunk_rows(_WIDTH))[0]

    def style(self, targets: Array) -> Style:
        change, residual = self._solve(lambda _, s: s, targets)
        return style_of(change, self.mean, residual, self.freedom, self.status)

    def normalize(self, targets: Array) -> tuple[Array, Array]:
        change, residual = self._solve(lambda _, s: s, targets)
        z = self._moved(real_rows(self.x, self.weights), change, residual)
        losses = real_rows((targets - self.x - residual) * (targets - z), self.weights).sum(1)
        # The mean of targets - z in closed form: a large shift would magnify its rounding.
        left = (1 - self.freedom) * (residual - self.mean @ change)
        return z, self.weights @ (losses + residual @ left) / 2
