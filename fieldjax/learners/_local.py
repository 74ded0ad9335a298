"""A learner of one field's known rows, which corrects the model as far as they show that it errs.

It is kernel ridge regression of the model's residuals. A *hypothesis* is a ridge penalty, and a
share of the model's answer to discard: at 0 the learner only adds to that answer, and at 1 it
replaces it. Each hypothesis is weighed by its leave-one-out error on the known rows, which has a
closed form. The unlabelled rows supply the columns' scales and relevance.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import map_chunks, weighted_mean
from fieldjax.core._sizes import chunk_rows

DISCARDS = np.linspace(0, 1, 5, dtype=np.float32)
MOST_KNOWN = 8192  # rows of one field that are fitted
# The centres of the kernel and the fitted rows: for a few known rows, and for many.
_SIZES = (128, 128), (1024, MOST_KNOWN)
_SHARPNESS = 1.5  # the kernel's exponent at a distance of one standard deviation in every column
_LEAST_RELEVANCE = 0.03
_PRIOR_ROWS = 4  # in which no column is relevant
_JITTER = 1e-3  # of the centres' Gram matrix, as float32 needs


def relevant_columns(x: Array, weights: Array, memberships: Array) -> Array:
    """A field's rows in kernel widths. A column counts by how well it tells groups of rows apart.

    Args:
      x: [rows, features].
      weights: [rows], with 0 for padding.
      memberships: [rows, groups] soft classes, or ranges of a target. A row of zeros is in none.
    """
    x = x - weighted_mean(weights, x)
    variances = weighted_mean(weights, x**2)
    x = x / jnp.sqrt(variances + 0.01 * variances.mean() + 1e-9)

    members = weights[:, None] * memberships
    sizes, in_any = members.sum(0), members.sum(1)
    centred = x - weighted_mean(in_any, x)
    between = ((members.T @ centred) ** 2 / (sizes[:, None] + 1e-9)).sum(0)
    explained = between / (in_any @ centred**2 + 1e-9) * sizes.sum() / (sizes.sum() + _PRIOR_ROWS)
    relevance = explained / (1 - explained) + _LEAST_RELEVANCE
    spreads = jnp.sqrt(weighted_mean(weights, x**2) + 1e-9)
    return _SHARPNESS * x * relevance / (spreads @ relevance)


def local_correction(
    z: Array,
    *,
    weights: Array,
    residuals: Array,
    leads: Array,
    ridges: np.ndarray,
    log_prior: Array,
    least_error: Array | float,
    scored: slice = slice(None),
) -> Array:
    """What to add to the model's outputs [rows, outputs].

    Args:
      z: from `relevant_columns`.
      weights: [rows], which are 0 unless a row is known.
      residuals: [rows, outputs] the truth less the model's outputs, where it is known.
      leads: [rows, outputs] the model's outputs less the mean of the known truths.
      ridges: the ridge penalties to try.
      log_prior: [ridges, `DISCARDS`] of the hypotheses.
      least_error: a squared error that is added to all, so that a few lucky rows prove little.
      scored: the outputs whose errors weigh the hypotheses.
    """
    # Known rows come first, in an order that does not depend on the caller's.
    order = jnp.argsort(jnp.where(weights > 0, jnp.sin(1e3 * z[:, 0]), 2))

    def fit(centres: int, rows: int) -> Array:
        known, anchors = order[:rows], z[order[:centres]]
        w, real = weights[known], weights[order[:centres], None] > 0
        identity = jnp.eye(len(anchors), dtype=z.dtype)
        root = real * inverse_root(real * _laplace(anchors, anchors) * real.T + _JITTER * identity)
        features = _kernel_times(z[known], anchors, root)  # Nyström's
        targets = jnp.stack([residuals[known], leads[known]])
        gram, sums = (features.T * w) @ features, (features.T * w) @ targets

        def under(ridge: Array) -> tuple[Array, Array]:
            """The coefficients of both targets, and each discard's leave-one-out error."""
            inverse = inverse_root(gram + ridge * identity)
            coefficients = inverse @ (inverse.T @ sums)
            leverage = w * ((features @ inverse) ** 2).sum(1)
            held_out = (targets - features @ coefficients) / (1 - leverage[:, None]).clip(1e-3)
            products = jnp.einsum("n,anc,bnc->ab", w, held_out[..., scored], held_out[..., scored])
            errors = products[0, 0] + 2 * DISCARDS * products[0, 1] + DISCARDS**2 * products[1, 1]
            return coefficients, errors / w.sum()

        coefficients, errors = lax.map(under, jnp.asarray(ridges, z.dtype))
        log_posterior = log_prior - w.sum() * jnp.log(errors + least_error)
        posterior = jax.nn.softmax(log_posterior, axis=None)
        shares = jnp.stack([posterior.sum(1), posterior @ DISCARDS], 1)
        mixed = root @ jnp.tensordot(shares, coefficients, 2)
        return _kernel_times(z, anchors, mixed) - shares[:, 1].sum() * leads

    few, many = (functools.partial(fit, *size) for size in _SIZES)
    most = _SIZES[0][1]
    return few() if len(z) <= most else lax.cond((weights > 0).sum() <= most, few, many)


def if_partly_known(
    is_known: Array, weights: Array, correct: Callable[[Array], Array], outputs: Array
) -> Array:
    """Corrects `outputs` only in a field that has both known rows and rows to answer."""
    real = weights > 0
    is_partly_known = (real & is_known).any() & (real & ~is_known).any()
    return lax.cond(is_partly_known, correct, lambda same: same, outputs)


def _laplace(a: Array, b: Array) -> Array:
    """A product over columns, so that one column can tell rows apart, as in a tree."""
    return jnp.exp(-abs(a[:, None] - b).sum(2))


def _kernel_times(z: Array, centres: Array, matrix: Array) -> Array:
    return map_chunks(lambda part: _laplace(part, centres) @ matrix, z, chunk_rows(len(centres)))
