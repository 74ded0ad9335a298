"""The Style Normalized Transformation (SNT) of one field, eq. 22-25.

With A = I + D, eq. 22 is a ridge regression of the residuals s - x on the rows x. Its solution is
linear in the targets s, so the alternations factor each field once and then only multiply.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from fieldjax.core._linalg import inverse_root, qr
from fieldjax.core._numerics import as_float, full_precision, row_weights
from fieldjax.core._pytree import pytree
from fieldjax.core._status import Status


@pytree
class Style:
    """The Style Normalized Transformation (SNT) of one field: `z = x @ matrix + shift`.

    Attributes:
      matrix: [features, features].
      shift: [features].
      status: a `Status`. Unless it is `Status.OK`, the map is the identity.
    """

    matrix: Array
    shift: Array
    status: Array

    @full_precision
    def __call__(self, x: ArrayLike) -> Array:
        """Returns the rows x [rows, features] without their style."""
        return jnp.asarray(x) @ self.matrix + self.shift


@pytree
class FactoredField:
    """All of eq. 23 that does not depend on the targets."""

    x: Array  # [rows, features]
    weights: Array  # [rows]
    mean: Array  # [features]
    gain: Array  # [features, rows]: D = gain @ centred residuals + outer(pull, mean residual)
    pull: Array  # [features]
    freedom: Array  # 1 / (1 + γ̃): the share of the shift that its penalty lets through
    status: Array

    def _residuals(self, targets: Array) -> tuple[Array, Array]:
        residuals = real_rows(targets - self.x, self.weights)
        mean = _mean(residuals, self.weights)
        return residuals - mean, mean

    def style(self, targets: Array) -> Style:
        """The SNT that brings the rows nearest to `targets`."""
        centred, mean = self._residuals(targets)
        change = self.gain @ centred + jnp.outer(self.pull, mean)
        return style_of(change, self.mean, mean, self.freedom, self.status)

    def normalize(self, targets: Array) -> tuple[Array, Array]:
        """The rows under that SNT, and the value of eq. 22. Few rows need no d × d matrix."""
        centred, mean = self._residuals(targets)
        x = self.x - self.freedom * self.mean
        shift = (x @ self.pull + self.freedom)[:, None] * mean
        z = self.x + jnp.linalg.multi_dot([x, self.gain, centred]) + shift
        # At a ridge regression's optimum, loss plus penalty is this inner product.
        return z, self.weights @ ((centred + mean) * (targets - z)).sum(1) / 2


def style_of(change: Array, mean: Array, residual: Array, freedom: Array, status: Array) -> Style:
    """The SNT with A = I + change, for rows of that mean and mean residual."""
    identity = jnp.eye(len(mean), dtype=mean.dtype)
    matrix = identity + change
    # From the rounded matrix, so that its rounding cancels on rows far from the origin.
    shift = freedom * (residual - mean @ (matrix - identity))
    finite = jnp.isfinite(matrix).all() & jnp.isfinite(shift).all()
    status = jnp.where(finite, status, Status.NOT_FINITE).astype(jnp.int32)
    return Style(jnp.where(finite, matrix, identity), jnp.where(finite, shift, 0), status)


def real_rows(rows: Array, weights: Array) -> Array:
    """The rows with their padding, which may hold NaN, set to zero."""
    return jnp.where(weights[:, None] > 0, rows, 0)


def divisor(weights: Array) -> Array:
    """The total weight, or 1 for a field that is all padding."""
    total = weights.sum()
    return jnp.where(total > 0, total, 1)


def _mean(rows: Array, weights: Array) -> Array:
    return weights @ rows / divisor(weights)


def rows_and_mean(x: Array, weights: Array) -> tuple[Array, Array]:
    """The rows with their padding set to zero, and their mean."""
    x = real_rows(x, weights)
    return x, _mean(x, weights)


def _ridge(energy: Array, beta: ArrayLike) -> Array:
    """2β of eq. 25, where `energy` is Σ |x|² / features."""
    return jnp.minimum(beta * jnp.where(energy > 0, energy, 1), 1e37)


def _root(gram: Array, ridge: Array) -> tuple[Array, Array]:
    """Returns t, where t @ t.T inverts gram + ridge I; and whether it has an inverse."""
    gram += ridge * jnp.eye(len(gram), dtype=gram.dtype)
    t, rounding = inverse_root(gram), 4 * jnp.finfo(gram.dtype).eps
    return t, (rounding * jnp.diagonal(gram) * jnp.diagonal(t) ** 2 < 1).all()


def _whiten(a: Array, ridge: Array, by_qr: bool) -> tuple[Array, Array, Array]:
    """Returns a @ t, and `_root` of a.T @ a.

    Cholesky is several times faster than QR, but squares the condition number.
    """
    if not by_qr:
        t, regular = _root(a.T @ a, ridge)
        return a @ t, t, regular
    identity, rounding = jnp.eye(a.shape[1], dtype=a.dtype), (100 * jnp.finfo(a.dtype).eps) ** 2
    q, root = qr(jnp.concatenate([a, jnp.sqrt(ridge) * identity]))
    t = solve_triangular(root, identity)
    return q[: len(a)], t, (rounding * (root**2).sum(0) * jnp.diagonal(t) ** 2 < 1).all()


def _shift_terms(
    mean: Array, solved_mean: Array, n: Array, gamma: ArrayLike, regular: Array
) -> tuple[Array, Array]:
    """`pull` and `freedom`. The shift's penalty adds κ outer(mean, mean) to P: Sherman-Morrison."""
    freedom = 1 / (1 + jnp.asarray(gamma, mean.dtype))
    kappa = n * (1 - freedom)
    pull = kappa * solved_mean / (1 + kappa * mean @ solved_mean)
    return jnp.where(regular, pull, 0), jnp.where(regular, freedom, 0)


def _status(regular: Array, n: Array, finite: Array) -> Array:
    status = jnp.where(regular | (n == 0), Status.OK, Status.SINGULAR)
    return jnp.where(finite, status, Status.NOT_FINITE).astype(jnp.int32)


def factor_field(
    x: Array, weights: Array, beta: ArrayLike, gamma: ArrayLike, by_qr: bool = False
) -> FactoredField:
    """Factors P of eq. 24, or its rows × rows twin where that is smaller."""
    rows, features = x.shape
    (x, mean), root_weights, n = rows_and_mean(x, weights), jnp.sqrt(weights), weights.sum()
    centred = root_weights[:, None] * (x - mean)  # eq. 24 as printed cancels badly in float32
    energy = weights @ (x**2).sum(1) / features
    ridge = _ridge(energy, beta)

    if rows > features:
        white, t, regular = _whiten(centred, ridge, by_qr)
        gain, solved_mean = t @ white.T, t @ (mean @ t)
    else:
        white, t, regular = _whiten(centred.T, ridge, by_qr)
        gain, solved_mean = white @ t.T, (mean - white @ (mean @ white)) / ridge
        regular &= ridge > 0
    gain *= root_weights

    pull, freedom = _shift_terms(mean, solved_mean, n, gamma, regular)
    gain = jnp.where(regular, gain - jnp.outer(pull, mean @ gain), 0)
    status = _status(regular, n, jnp.isfinite(energy + root_weights.sum()))
    return FactoredField(x, weights, mean, gain, pull, freedom, status)


def invert_field(
    scatter: Array, mean: Array, n: Array, beta: ArrayLike, gamma: ArrayLike
) -> tuple[Array, Array, Array, Array]:
    """P⁻¹ of eq. 24 from a field's moments, and `FactoredField`'s pull, freedom and status."""
    energy = (jnp.trace(scatter) + n * mean @ mean) / len(mean)
    t, regular = _root(scatter, _ridge(energy, beta))
    solved_mean = t @ (mean @ t)
    pull, freedom = _shift_terms(mean, solved_mean, n, gamma, regular)
    inverse = jnp.where(regular, t @ t.T - jnp.outer(pull, solved_mean), 0)
    return inverse, pull, freedom, _status(regular, n, jnp.isfinite(energy))


@jax.jit
@full_precision
def solve_snt(
    x: ArrayLike,
    targets: ArrayLike,
    beta: ArrayLike = 0.1,
    gamma: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
) -> Style:
    """Solves for the affine map that brings a field's rows nearest to their targets (eq. 22-25).

    Args:
      x: [rows, features].
      targets: [rows, features].
      beta: β̃ of eq. 25, which holds the matrix near the identity.
      gamma: γ̃ of eq. 25, which holds the shift near zero.
      weights: [rows], weighing every sum, n included. Weight 0 is padding.

    Returns:
      The map. Its status is `Status.SINGULAR` if the rows do not determine it.

    Examples:
      >>> x = jnp.array([[0.0], [1.0], [2.0]])
      >>> style = solve_snt(x, 2 * x + 1, beta=0.0)
      >>> [round(z, 3) for z in style(x)[:, 0].tolist()]
      [1.0, 3.0, 5.0]
    """
    x = as_float(x)
    targets = jnp.asarray(targets, x.dtype)
    chex.assert_rank(x, 2)
    chex.assert_equal_shape([x, targets])
    return factor_field(x, row_weights(x, weights), beta, gamma, by_qr=True).style(targets)
