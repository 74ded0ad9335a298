"""The built-in style model: a Gaussian process over the classes.

A row of class c in field f is μ_c + δ_fc + ε, with ε ~ N(0, Σ) and δ_f ~ N(0, K ⊗ S).
The field may also hold a class that training lacked, whose mean is drawn like the others'.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt.candidates import AllClasses, Candidates
from fieldjax.adapt.field import Field
from fieldjax.adapt.style import TAILS, StyleFit
from fieldjax.core._linalg import eigh
from fieldjax.core._numerics import argmax, full_precision
from fieldjax.core._pytree import Leaf, pytree


@pytree
class StylePrior:
    """The model in the basis where Σ = I and S = diag(spread)."""

    basis: Leaf  # [features, features]: rows enter as x @ basis
    log_det: Leaf  # of `basis`
    means: Leaf  # μ: [classes, features]
    spread: Leaf  # λ: [features]
    factors: Leaf  # L: [classes, rank], with K = L @ L.T
    blend: Leaf  # the shares of shift, linear map, warp and single moves in K
    mix: Leaf  # [classes]: the training proportions
    concentration: Leaf  # of the Dirichlet prior on a field's proportions

    def embed(self, x: Array) -> Array:
        return x @ self.basis

    def offsets(self, field: Field, labels: Array) -> tuple[Array, Array, Array]:
        """The posterior mean and variance of δ, and the counts of the classes."""
        counts = field.among.counts(field.votes, labels) + field.earlier_counts
        sums = field.among.sums(field.votes[:, None] * labels, field.z)
        sums += field.earlier_counts[:, None] * field.earlier_means
        residuals = sums - counts[:, None] * self.means
        return *posterior(self.factors, self.spread, counts, residuals), counts

    def fit(self, field: Field, labels: Array) -> StyleFit:
        z, (offsets, variances, counts) = field.z, self.offsets(field, labels)
        centres = self.means + offsets
        squares, log_det = distances(field.among, z, centres, variances)

        # No row may vouch for itself: take each out of its class again, as far as that class leads.
        place = argmax(labels)
        is_own, own = jax.nn.one_hot(place, labels.shape[1], dtype=bool), field.among.classes(place)
        lead = labels.max(1) - jnp.where(is_own, 0, labels).max(1)
        apart = _left_out(z, centres[own], variances[own], jnp.minimum(lead, counts[own]))
        squares = jnp.where(is_own, apart[0][:, None], squares)
        log_det = jnp.where(is_own, apart[1][:, None], log_det)
        log_new = self._new_class(field, centres, variances)
        return StyleFit(student(squares, log_det, z.shape[1]), squares / z.shape[1], log_new)

    def _new_class(self, field: Field, centres: Array, variances: Array) -> Array | None:
        """Each row's log likelihood in the class that the other strays show."""
        if field.strays is None:
            return None
        middle, members = self.mix @ centres, field.votes * field.strays
        breadth = self.mix @ ((centres - middle) ** 2 + variances)
        variance = breadth / (1 + breadth * members.sum())
        centre = middle + variance * (members @ field.z - members.sum() * middle)
        apart = _left_out(field.z, centre, variance, jnp.minimum(field.strays, members.sum()))
        return student(*apart, field.z.shape[1])

    def marginal(self, z: Array) -> Array:
        """Log likelihoods [rows, classes] where nothing is known of the style."""
        return log_likelihood(z, self.means, (self.factors**2).sum(1, keepdims=True) * self.spread)


def posterior_axes(
    factors: Array, spread: Array, counts: Array, frozen: bool = False
) -> tuple[Array, Array]:
    """W = LU and g = 1 / (e + 1 / λ), where Lᵀ diag(counts) L = U diag(e) Uᵀ.

    If `frozen`, no gradient goes through U and e.
    """
    information = factors.T @ (counts[..., None] * factors)
    values, vectors = eigh(lax.stop_gradient(information) if frozen else information)
    return factors @ vectors, 1 / (jnp.maximum(values, 0)[..., None] + 1 / spread)


@jax.custom_jvp
def posterior(factors: Array, spread: Array, counts: Array, sums: Array) -> tuple[Array, Array]:
    """The mean and variance of δ, given each class's count and its summed residuals."""
    w, g = posterior_axes(factors, spread, counts)
    return w @ (g * (w.T @ sums)), w**2 @ g


@posterior.defjvp
@full_precision
def _posterior_jvp(primals: tuple, tangents: tuple) -> tuple:
    """By d(M⁻¹) = -M⁻¹ dM M⁻¹: eigenvectors have no derivative where two counts are equal."""

    def first_order(factors: Array, spread: Array, counts: Array, sums: Array) -> tuple:
        w, g = posterior_axes(factors, spread, counts, frozen=True)
        change = (w.T * counts) @ w
        change -= lax.stop_gradient(change)
        latent, reach = g * (w.T @ sums), w[:, :, None] * g
        variances = w**2 @ g - jnp.einsum("ckd,kl,cld->cd", reach, change, reach)
        return w @ (latent - g * (change @ latent)), variances

    return jax.jvp(first_order, primals, tangents)


def distances(among: Candidates, z: Array, centres: Array, variances: Array) -> tuple[Array, Array]:
    """Squared distances to centres that are uncertain by `variances`, and log determinants."""
    return among.squares(z, centres, 1 / (1 + variances)), among.lookup(jnp.log1p(variances).sum(1))


def _left_out(z: Array, centre: Array, variance: Array, share: Array) -> tuple[Array, Array]:
    """`distances` to each row's own centre, once the row's `share` is taken out of it."""
    rest = jnp.maximum(1 - variance * share[:, None], 1e-3)
    squares = (z - centre) ** 2 / (rest * (rest + variance))
    return squares.sum(1), jnp.log(1 + variance / rest).sum(1)


def student(squares: Array, log_det: Array, features: int) -> Array:
    """Student's log density, less its constant."""
    return -(log_det + (TAILS + features) * jnp.log(1 + squares / TAILS)) / 2


def log_likelihood(z: Array, centres: Array, variances: Array) -> Array:
    """Of each row under each class, as [rows, classes]."""
    return student(*distances(AllClasses(), z, centres, variances), z.shape[1])
