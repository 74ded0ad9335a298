"""The style of one field: its prior, its posterior, and the likelihood of rows under it.

A row of class c in field f is μ_c + δ_fc + ε, with ε ~ N(0, Σ) and δ_f ~ N(0, K ⊗ S).
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt._candidates import AllClasses, Candidates
from fieldjax.core._arrays import WithDerivative, xp
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import pytree

TAILS = 20.0  # degrees of freedom of the noise, so that stray rows move no class


@pytree
class StylePrior:
    """The model in the basis where Σ = I and S = diag(spread)."""

    basis: Array  # [features, features]: rows enter as x @ basis
    log_det: Array  # of `basis`
    means: Array  # μ: [classes, features]
    spread: Array  # λ: [features]
    factors: Array  # L: [classes, rank], with K = L @ L.T
    blend: Array  # the shares of shift, linear map, warp and single moves in K
    mix: Array  # [classes]: the training proportions
    concentration: Array  # of the Dirichlet prior on a field's proportions


def posterior_axes(factors: Array, spread: Array, counts: Array) -> tuple[Array, Array]:
    """W = LU and g = 1 / (e + 1 / λ), where Lᵀ diag(counts) L = U diag(e) Uᵀ."""
    values, vectors = xp.eigh(xp.stop_gradient(factors.mT @ (counts[..., None] * factors)))
    return factors @ vectors, 1 / (xp.maximum(values, 0)[..., None] + 1 / spread[..., None, :])


@WithDerivative
def posterior(factors: Array, spread: Array, counts: Array, sums: Array) -> tuple[Array, Array]:
    """The mean and variance of δ, given each class's count and its summed residuals."""
    w, g = posterior_axes(factors, spread, counts)
    return w @ (g * (w.mT @ sums)), w**2 @ g


@posterior.defjvp
@full_precision
def _posterior_jvp(primals: tuple, tangents: tuple) -> tuple:
    """By d(M⁻¹) = -M⁻¹ dM M⁻¹: eigenvectors have no derivative where two counts are equal."""

    def first_order(factors: Array, spread: Array, counts: Array, sums: Array) -> tuple:
        w, g = posterior_axes(factors, spread, counts)
        change = (w.T * counts) @ w
        change -= lax.stop_gradient(change)
        latent, reach = g * (w.T @ sums), w[:, :, None] * g
        variances = w**2 @ g - jnp.einsum("ckd,kl,cld->cd", reach, change, reach)
        return w @ (latent - g * (change @ latent)), variances

    return jax.jvp(first_order, primals, tangents)


def distances(among: Candidates, z: Array, centres: Array, variances: Array) -> tuple[Array, Array]:
    """Squared distances to centres that are uncertain by `variances`, and log determinants."""
    log_det = among.lookup(xp.row_sums(xp.log1p(variances))[..., 0])
    return among.squares(z, centres, 1 / (1 + variances)), log_det


def student(squares: Array, log_det: Array, features: int) -> Array:
    """Student's log density, less its constant."""
    return -(log_det + (TAILS + features) * xp.log(1 + squares / TAILS)) / 2


def log_likelihood(z: Array, centres: Array, variances: Array) -> Array:
    """Of each row under each class, as [rows, classes]."""
    return student(*distances(AllClasses(), z, centres, variances), z.shape[-1])


def marginal_log_likelihood(prior: StylePrior, z: Array) -> Array:
    """`log_likelihood` where nothing is known of the style."""
    variances = (prior.factors**2).sum(-1, keepdims=True) * prior.spread[..., None, :]
    return log_likelihood(z, prior.means, variances)
