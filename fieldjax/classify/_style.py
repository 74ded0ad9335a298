"""How a field moves its classes: the `StyleModel` protocol, and the built-in Gaussian model."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.classify._field import AllClasses, Candidates, Field
from fieldjax.core._linalg import eigh
from fieldjax.core._numerics import argmax, full_precision, row_sums, transposed
from fieldjax.core._pytree import Leaf, pytree, static

STUDENT_DOF = 20.0  # degrees of freedom of the noise, so that outliers move no class


class StyleFit(NamedTuple):
    """What a `StyleModel` returns in each step of inference.

    Attributes:
      log_likelihood: [rows, classes] of each row in each class, up to a constant.
      misfit: [rows, classes] squared distances from the moved classes, scaled to be near 1 for a
        typical member.
      log_new: [rows] the log likelihood in a class that training lacked, whose members are weighted
        by `field.strays`. None allows for no such class.
    """

    log_likelihood: Array
    misfit: Array
    log_new: Array | None = None


class StyleModel(Protocol):
    """Says how likely each row is in each class, given the soft labels of its field.

    It must be a pytree of arrays whose shapes depend only on the numbers of classes and features.
    `FieldConfig.style` fits one to a `Sample`, in every view and with each fold held out.
    """

    def embed(self, x: Array) -> Array:
        """Maps rows [rows, features] to the coordinates of `field.z`. The map must be affine."""

    def fit(self, field: Field, labels: Array) -> StyleFit:
        """Infers the field's style, and scores its rows under it.

        Args:
          field: the field.
          labels: [rows, classes] soft labels. Those of a doubtful row add up to less than 1.

        Returns:
          The scores of the rows.
        """


@pytree
class StylePrior:
    """The built-in `StyleModel`: a Gaussian prior on how a field moves each class's mean.

    A row of class c in field f is μ_c + δ_fc + ε, with ε ~ N(0, Σ) and δ_f ~ N(0, K ⊗ S). The
    arrays are in the basis where Σ = I and S is diagonal. `fit_style_prior` learns them.

    Attributes:
      basis: [features, features]. Rows enter as `x @ basis`.
      log_det: the log determinant of `basis`.
      means: μ, as [classes, features].
      spread: the diagonal of S, as [features].
      factors: L [classes, rank], with K = L @ L.T.
      blend: the shares in K of a common shift, a linear map, a warp, and moves of single classes.
      mix: [classes] the training proportions.
      concentration: of the Dirichlet prior on a field's proportions.
      least_classes: a field of n rows informs δ through its max(n, `least_classes`) heaviest
        classes. With None, it always does through all.
    """

    basis: Leaf
    log_det: Leaf
    means: Leaf
    spread: Leaf
    factors: Leaf
    blend: Leaf
    mix: Leaf
    concentration: Leaf
    least_classes: int | None = static(default=None)

    @full_precision
    def embed(self, x: Array) -> Array:
        """Maps rows [rows, features] into the basis."""
        return x @ self.basis

    @full_precision
    def given(self, counts: Array, sums: Array, seen: int | None = None) -> tuple[Array, Array]:
        """Computes the posterior of δ.

        Args:
          counts: [classes] the number of rows in each class.
          sums: [classes, features] the sums of those rows, embedded.
          seen: a bound on how many classes have rows, if one is known. It saves time.

        Returns:
          The mean and the variance of δ, each [classes, features].
        """
        residuals = sums - counts[:, None] * self.means
        return offset_posterior(self.factors, self.spread, counts, residuals, seen)

    @full_precision
    def offsets(self, field: Field, labels: Array) -> tuple[Array, Array, Array]:
        """Returns `given` for a field with soft `labels`, and the class counts that it used."""
        counts = field.among.counts(field.votes, labels) + field.earlier_counts
        sums = field.among.sums(field.votes[:, None] * labels, field.z)
        sums += field.earlier_counts[:, None] * field.earlier_means
        least, seen = self.least_classes or len(counts), field.among.most_seen
        kept, seen = _among_heaviest(field, counts, least), seen and max(seen, least)
        offsets, variances = self.given(kept * counts, kept[:, None] * sums, seen)
        return offsets, variances, kept * counts

    @full_precision
    def fit(self, field: Field, labels: Array) -> StyleFit:
        """Scores each row in each class, under the style that the other rows show."""
        z, (offsets, variances, counts) = field.z, self.offsets(field, labels)
        centres = self.means + offsets
        squares, log_det = centre_distances(field.among, z, centres, variances)

        # Leave-one-out correction of each row's likeliest class, as far as that class leads.
        place = argmax(labels)
        is_own, own = jax.nn.one_hot(place, labels.shape[1], dtype=bool), field.among.classes(place)
        lead = labels.max(1) - jnp.where(is_own, 0, labels).max(1)
        share = jnp.minimum(lead, counts[own])
        own_squares, own_log_det = _left_out(z, centres[own], variances[own], share)
        squares = jnp.where(is_own, own_squares[:, None], squares)
        log_det = jnp.where(is_own, own_log_det[:, None], log_det)
        return StyleFit(
            log_likelihood=_student(squares, log_det, z.shape[1]),
            misfit=squares / z.shape[1],
            log_new=self._new_class(field, centres, variances),
        )

    def _new_class(self, field: Field, centres: Array, variances: Array) -> Array | None:
        """Each row's log likelihood in the class that the other strays show."""
        if field.strays is None:
            return None
        middle, members = self.mix @ centres, field.votes * field.strays
        breadth = self.mix @ ((centres - middle) ** 2 + variances)
        variance = breadth / (1 + breadth * members.sum())
        centre = middle + variance * (members @ field.z - members.sum() * middle)
        share = jnp.minimum(field.strays, members.sum())
        squares, log_det = _left_out(field.z, centre, variance, share)
        return _student(squares, log_det, field.z.shape[1])

    @full_precision
    def marginal(self, z: Array) -> Array:
        """Returns the log likelihoods [rows, classes] of embedded rows, with δ integrated out."""
        return class_log_likelihood(
            z, self.means, (self.factors**2).sum(1, keepdims=True) * self.spread
        )


def _among_heaviest(field: Field, counts: Array, least: int) -> Array:
    """Which classes inform δ. n rows have n at most, and what is spread over more is only doubt."""
    if len(counts) <= least:
        return jnp.ones(len(counts), bool)
    largest = lax.top_k(counts, min(max(len(field.z), least), len(counts)))[0]
    lightest = largest[field.rows.astype(int).clip(least, len(counts)) - 1]
    return (counts >= lightest) | field.earlier_counts.any()


def offset_posterior(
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


def centre_distances(
    among: Candidates, z: Array, centres: Array, variances: Array
) -> tuple[Array, Array]:
    """Squared distances to centres that are uncertain by `variances`, and log determinants."""
    log_det = row_sums(jnp.log1p(variances))
    return among.squares(z, centres, 1 / (1 + variances)), among.lookup(log_det)


def _left_out(z: Array, centre: Array, variance: Array, share: Array) -> tuple[Array, Array]:
    """`centre_distances` to each row's own centre, once the row's `share` is taken out of it."""
    rest = jnp.maximum(1 - variance * share[:, None], 1e-3)
    squares = (z - centre) ** 2 / (rest * (rest + variance))
    return row_sums(squares), row_sums(jnp.log(1 + variance / rest))


def _student(squares: Array, log_det: Array, features: int) -> Array:
    """Student's log density, less its constant."""
    return -(log_det + (STUDENT_DOF + features) * jnp.log(1 + squares / STUDENT_DOF)) / 2


def class_log_likelihood(z: Array, centres: Array, variances: Array) -> Array:
    """Of each row under each class, as [rows, classes]."""
    squares, log_det = centre_distances(AllClasses(), z, centres, variances)
    return _student(squares, log_det, z.shape[1])
