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
from fieldjax.core._numerics import argmax, full_precision, row_sums, transposed
from fieldjax.core._pytree import Leaf, pytree, static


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
    least_classes: int | None = static(default=None)  # that inform δ in any field. None is all.

    def embed(self, x: Array) -> Array:
        return x @ self.basis

    def given(self, counts: Array, sums: Array, seen: int | None = None) -> tuple[Array, Array]:
        """The `posterior` of δ, from the counts of the classes and the sums of their rows."""
        residuals = sums - counts[:, None] * self.means
        return posterior(self.factors, self.spread, counts, residuals, seen)

    def offsets(self, field: Field, labels: Array) -> tuple[Array, Array, Array]:
        """The posterior mean and variance of δ, and the counts that they rest on."""
        counts = field.among.counts(field.votes, labels) + field.earlier_counts
        sums = field.among.sums(field.votes[:, None] * labels, field.z)
        sums += field.earlier_counts[:, None] * field.earlier_means
        least, seen = self.least_classes or len(counts), field.among.most_seen
        kept, seen = _among_heaviest(field, counts, least), seen and max(seen, least)
        return *self.given(kept * counts, kept[:, None] * sums, seen), kept * counts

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


def _among_heaviest(field: Field, counts: Array, least: int) -> Array:
    """Which classes inform δ. n rows have n at most, and what is spread over more is only doubt."""
    if len(counts) <= least:
        return jnp.ones(len(counts), bool)
    largest = lax.top_k(counts, min(max(len(field.z), least), len(counts)))[0]
    lightest = largest[field.rows.astype(int).clip(least, len(counts)) - 1]
    return (counts >= lightest) | field.earlier_counts.any()


def posterior(
    factors: Array, spread: Array, counts: Array, sums: Array, seen: int | None = None
) -> tuple[Array, Array]:
    """The mean and variance of δ, given each class's count and its summed residuals.

    If no more than `seen` classes have a count, Woodbury's identity gives a solve of that size.
    """
    if seen is None or seen >= factors.shape[1]:
        return _solve(factors.T @ (counts[:, None] * factors), factors, factors.T @ sums, spread)
    some = lax.top_k(counts, seen)[1]
    roots = jnp.sqrt(counts[some, None] + 1e-6)
    own = roots * jnp.asarray(factors)[some]
    means, explained = _solve(own @ own.T, factors @ own.T, sums[some] / roots, spread)
    return means, jnp.maximum((factors**2).sum(1, keepdims=True) - explained, 0) * spread


def resolvent(information: Array, spread: Array) -> tuple[Array, Array]:
    """U and g [rank, features], for which U diag(g) Uᵀ inverts `information` + I / λ."""
    values, vectors = eigh(information)
    return vectors, 1 / (jnp.maximum(values, 0)[..., None] + 1 / spread)


@jax.custom_jvp
def _solve(information: Array, factors: Array, sums: Array, spread: Array) -> tuple[Array, Array]:
    """L M⁻¹ `sums` and the diagonal of L M⁻¹ Lᵀ, where M = `information` + I / λ for each λ."""
    u, g = resolvent(information, spread)
    w = factors @ u
    return w @ (g * (transposed(u) @ sums)), w**2 @ g


@_solve.defjvp
@full_precision
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple:
    """By d(M⁻¹) = -M⁻¹ dM M⁻¹: eigenvectors have no derivative where two counts are equal."""

    def first_order(information: Array, factors: Array, sums: Array, spread: Array) -> tuple:
        fixed = lax.stop_gradient(information)
        u, g = resolvent(fixed, spread)
        w, change = factors @ u, u.T @ (information - fixed) @ u
        latent, reach = g * (u.T @ sums), w[:, :, None] * g
        variances = w**2 @ g - jnp.einsum("ckd,kl,cld->cd", reach, change, reach)
        return w @ (latent - g * (change @ latent)), variances

    return jax.jvp(first_order, primals, tangents)


def distances(among: Candidates, z: Array, centres: Array, variances: Array) -> tuple[Array, Array]:
    """Squared distances to centres that are uncertain by `variances`, and log determinants."""
    log_det = row_sums(jnp.log1p(variances))
    return among.squares(z, centres, 1 / (1 + variances)), among.lookup(log_det)


def _left_out(z: Array, centre: Array, variance: Array, share: Array) -> tuple[Array, Array]:
    """`distances` to each row's own centre, once the row's `share` is taken out of it."""
    rest = jnp.maximum(1 - variance * share[:, None], 1e-3)
    squares = (z - centre) ** 2 / (rest * (rest + variance))
    return row_sums(squares), row_sums(jnp.log(1 + variance / rest))


def student(squares: Array, log_det: Array, features: int) -> Array:
    """Student's log density, less its constant."""
    return -(log_det + (TAILS + features) * jnp.log(1 + squares / TAILS)) / 2


def log_likelihood(z: Array, centres: Array, variances: Array) -> Array:
    """Of each row under each class, as [rows, classes]."""
    return student(*distances(AllClasses(), z, centres, variances), z.shape[1])
