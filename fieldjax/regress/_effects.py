"""What only known targets reveal: a field's own offset, slopes and local bends.

These are the random effects of a mixed model:

    residual = basis(row) @ θ[field] + noise,    θ ~ N(0, I)

With a finite basis, all that known targets teach is a few sums, so a profile or a stream can keep
any number of them.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.core._linalg import inverse_root
from fieldjax.core._pytree import Leaf, pytree

_JITTER = 3e-7  # of the precision's trace, as float32 needs where known targets are very many
_CREDIBLE = 3.0  # standard deviations by which a known target may stray from the others


@pytree
class EffectStats:
    """Sums over known rows of the basis times each of these, over the variance of the noise."""

    basis: Leaf  # [size, size]
    residuals: Leaf  # [size], like the rest
    # The residuals were taken from the field's level at the time, which later rows may change.
    levels: Leaf
    ones: Leaf

    def posterior(self, level: Array) -> tuple[Array, Array]:
        """The mean of θ, and a root of its covariance."""
        root = _inverse_root_with_prior(self.basis)
        return root @ (root.T @ (self.residuals + self.levels - level * self.ones)), root

    def passed_on(self, correlation: Array) -> Self:
        """What these sums teach of other effects, which have this `correlation` with their own."""
        root = _inverse_root_with_prior((1 - correlation**2) * self.basis)
        passed = jax.tree.map(lambda sums: correlation * root @ (root.T @ sums), self)
        return replace(passed, basis=correlation * passed.basis)


@pytree
class Effects:
    """Standard deviations over fields, in standard scores of the target."""

    offset: Leaf
    slope: Leaf  # in the plain regressor's score
    slopes: Leaf  # [features]
    local: Leaf
    frequencies: Leaf  # [features + 1, waves]: random Fourier features of a Matérn kernel
    noise: Leaf

    @property
    def size(self) -> int:
        """Of the basis."""
        return 2 + len(self.slopes) + 2 * self.frequencies.shape[1]

    def basis(self, x: Array, plain: Array) -> Array:
        """[rows, size]."""
        phases = jnp.c_[x, plain] @ self.frequencies
        waves = jnp.c_[jnp.cos(phases), jnp.sin(phases)] * phases.shape[1] ** -0.5
        offsets = self.offset * jnp.ones_like(plain)
        return jnp.c_[offsets, self.slope * plain, self.slopes * x, self.local * waves]

    def credibility(self, basis: Array, residuals: Array, weights: Array) -> Array:
        """1 for a known target, unless its residual is quite unlike its field's others'.

        The median residual is the field's offset, which may be of any size. A prior of half a row
        with no residual settles a tie between two.
        """
        offset = _weighted_median(jnp.append(residuals, 0), jnp.append(weights, weights.max() / 2))
        apart = abs(residuals - offset)
        expected = jnp.sqrt((basis[:, 1:] ** 2).sum(1) + self.noise**2)
        usual = jnp.maximum(expected, _weighted_median(apart, weights))
        return jnp.maximum(apart / (_CREDIBLE * usual), 1) ** -4

    def stats(self, basis: Array, residuals: Array, *, weights: Array, level: Array) -> EffectStats:
        """Of rows whose `weights` are 0 unless their targets are known."""
        weighted = basis.T * weights / self.noise**2
        return EffectStats(
            basis=weighted @ basis,
            residuals=weighted @ residuals,
            levels=(level * weighted).sum(1),
            ones=weighted.sum(1),
        )


def _inverse_root_with_prior(precision: Array) -> Array:
    prior = 1 + _JITTER * jnp.trace(precision)
    return inverse_root(precision + prior * jnp.eye(len(precision), dtype=precision.dtype))


def _weighted_median(values: Array, weights: Array) -> Array:
    """The lower weighted median."""
    order = jnp.argsort(values)
    return values[order[jnp.argmax(jnp.cumsum(weights[order]) >= weights.sum() / 2)]]
