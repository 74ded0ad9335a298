"""What only known targets reveal: a field's own offset, slopes and local bends.

These are the random effects of a mixed model. With a finite basis, all that known targets teach is
a few sums, so a profile or a stream can keep any number of them.

    miss = basis(row) @ θ[field] + noise,    θ ~ N(0, I)
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from fieldjax.core._linalg import inverse_root
from fieldjax.core._pytree import Leaf, pytree

_JITTER = 3e-7  # of the precision's trace, as float32 needs where known targets are very many
_CREDIBLE = 3.0  # standard deviations by which a known target may stray from the others


@pytree
class Lessons:
    """Sums over known rows of the basis times each of these, over the variance of the noise."""

    basis: Leaf  # [size, size]
    misses: Leaf  # [size], like the rest
    # The misses were those of the field's level at the time, which later rows may change.
    levels: Leaf
    ones: Leaf

    def posterior(self, level: Array) -> tuple[Array, Array]:
        """The mean of θ, and a root of its covariance."""
        prior = 1 + _JITTER * jnp.trace(self.basis)
        root = inverse_root(self.basis + prior * jnp.eye(len(self.basis), dtype=self.basis.dtype))
        return root @ (root.T @ (self.misses + self.levels - level * self.ones)), root

    def passed_on(self, correlation: ArrayLike) -> "Lessons":
        """On the host: what they teach of other effects, with this `correlation` to their own."""
        rho = np.asarray(correlation)[..., None, None]
        sums = np.stack([self.misses, self.levels, self.ones], -1)
        doubt = np.eye(self.ones.shape[-1]) + (1 - rho**2) * self.basis.astype(float)
        found = rho * np.linalg.solve(doubt, np.concatenate([self.basis, sums], -1))
        misses, levels, ones = np.moveaxis(found[..., -3:], -1, 0).astype(np.float32)
        return Lessons((rho * found[..., :-3]).astype(np.float32), misses, levels, ones)


@pytree
class Effects:
    """Standard deviations over fields, in standard scores of the target."""

    offset: Leaf
    slope: Leaf  # in the plain regressor's score
    slopes: Leaf  # [features]
    local: Leaf
    frequencies: Leaf  # [features + 1, waves]: random Fourier features of a Matérn kernel
    noise: Leaf

    def basis(self, x: Array, plain: Array) -> Array:
        """[rows, size]."""
        phases = jnp.c_[x, plain] @ self.frequencies
        waves = jnp.c_[jnp.cos(phases), jnp.sin(phases)] * phases.shape[1] ** -0.5
        offsets = self.offset * jnp.ones_like(plain)
        return jnp.c_[offsets, self.slope * plain, self.slopes * x, self.local * waves]

    def credibility(self, basis: Array, misses: Array, weights: Array) -> Array:
        """1 for a known target, unless it misses quite unlike its field's others, as a typo does.

        The misses' median is the field's offset, which may be of any size. Half an imagined row
        with no miss settles a tie between two.
        """
        offset = _median(jnp.append(misses, 0), jnp.append(weights, weights.max() / 2))
        apart = abs(misses - offset)
        expected = jnp.sqrt((basis[:, 1:] ** 2).sum(1) + self.noise**2)
        usual = jnp.maximum(expected, _median(apart, weights))
        return jnp.maximum(apart / (_CREDIBLE * usual), 1) ** -4

    def lessons(self, basis: Array, misses: Array, weights: Array, level: Array) -> Lessons:
        """From rows whose `weights` are 0 unless their targets are known."""
        weighted = basis.T * weights / self.noise**2
        return Lessons(
            weighted @ basis, weighted @ misses, level * weighted.sum(1), weighted.sum(1)
        )


def _median(values: Array, weights: Array) -> Array:
    """The lower weighted median."""
    order = jnp.argsort(values)
    return values[order[jnp.argmax(jnp.cumsum(weights[order]) >= weights.sum() / 2)]]
