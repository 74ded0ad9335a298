"""The paper's two rules: the spin glass MRF (eq. 8) and the class-specific classifier (eq. 18).

Prototypes are laid out by class, [classes, slots, d], with a mask of the slots in use. Each sum
is averaged over its prototypes, so that classes may differ in size.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._numerics import argmax, as_float, map_chunks
from fieldjax.core._pytree import pytree, static
from fieldjax.core._sizes import chunk_rows
from fieldjax.kernel._kernel import Kernel, abs_power, manhattan_distances, nearest, signed_power

# Stands for log 0. It is finite, so that differences of logarithms and their gradients are too.
LOG_ZERO = -1e30
# The lead in log-odds of the nearest prototype's class, for a row far from every prototype.
FAR_MARGIN = 0.7


@pytree
class UniformModel:
    """A fitted SG-MRF, or with a `reference` a K-CSC, in which all prototypes weigh the same."""

    prototypes: Array  # [classes, slots, d]
    mask: Array  # [classes, slots]
    kernels: Kernel  # [classes] each
    scales: Array | None  # [classes, d]: a factor on each column of x^a, where there are cues
    reference: Array | None  # the index of the class H0
    temper: Array  # an inverse temperature: it turns differences of log sums into log-odds
    shortlist: int | None = static(default=None)  # classes that pass the cascade's first stage


def masked_prototypes(prototypes: ArrayLike, mask: ArrayLike | None) -> tuple[Array, Array]:
    """The prototypes with zeros in their empty slots, and the mask of the others."""
    prototypes = as_float(prototypes)
    chex.assert_rank(prototypes, 3)
    mask = jnp.ones(prototypes.shape[:2], bool) if mask is None else jnp.asarray(mask, bool)
    chex.assert_shape(mask, prototypes.shape[:2])
    return jnp.where(mask[..., None], prototypes, 0), mask


def uniform_model(
    prototypes: ArrayLike,
    kernels: Kernel,
    reference: ArrayLike | None,
    mask: ArrayLike | None,
    scales: Array | None,
    temper: ArrayLike = 1.0,
) -> UniformModel:
    """From the arguments of the public functions."""
    prototypes, mask = masked_prototypes(prototypes, mask)
    dtype = prototypes.dtype
    return UniformModel(
        prototypes=prototypes,
        mask=mask,
        kernels=jax.tree.map(lambda v: jnp.broadcast_to(v, len(mask)).astype(dtype), kernels),
        scales=scales,
        reference=None if reference is None else jnp.asarray(reference),
        temper=jnp.asarray(temper, dtype),
    )


def log_mean_kernel(
    x: Array, prototypes: Array, mask: Array, kernel: Kernel, scale: Array | None
) -> Array:
    """log of the mean of K² over one class's prototypes, [n]."""
    u, v = signed_power(x, kernel.a), signed_power(prototypes, kernel.a)

    @jax.checkpoint
    def log_sum(u: Array) -> Array:
        gaps = u[:, None] - v if scale is None else scale * (u[:, None] - v)
        exponent = -2 * kernel.rho * abs_power(gaps, kernel.b).sum(-1)
        return jax.nn.logsumexp(jnp.where(mask, jnp.maximum(exponent, LOG_ZERO), LOG_ZERO), 1)

    log_sums = map_chunks(log_sum, u, chunk_rows(2 * v.size))
    return log_sums - jnp.log(jnp.maximum(mask.sum(), 1).astype(x.dtype))


def log_means(x: Array, model: UniformModel, classes: Array) -> tuple[Array, Array | None]:
    """Under the kernel of each of `classes`: the log mean over its own prototypes, and over H0's.

    Both are [n, len(classes)]. The second is None for a model without a reference class.
    """
    prototypes, mask, reference = model.prototypes, model.mask, model.reference

    def both(k: Array) -> tuple[Array, Array | None]:
        kernel, scale = jax.tree.map(lambda values: values[k], (model.kernels, model.scales))
        own = log_mean_kernel(x, prototypes[k], mask[k], kernel, scale)
        if reference is None:
            return own, None
        null = log_mean_kernel(x, prototypes[reference], mask[reference], kernel, scale)
        return own, jnp.where(k == reference, own, null)

    # One row's terms are few enough to take all its classes at once.
    pair = jax.vmap(both)(classes) if len(x) == 1 else lax.map(jax.checkpoint(both), classes)
    return jax.tree.map(jnp.transpose, pair)


def log_difference(own: Array, null: Array) -> tuple[Array, Array]:
    """exp(own) − exp(null), as its sign and the log of its magnitude."""
    gap = jnp.where(own == null, 1, jnp.abs(own - null))
    magnitude = jnp.maximum(own, null) + jnp.log(-jnp.expm1(-gap))
    return jnp.sign(own - null), jnp.where(own == null, -jnp.inf, magnitude)


@jax.jit
def csc_scores(
    x: ArrayLike,
    prototypes: ArrayLike,
    kernels: Kernel,
    reference: ArrayLike,
    mask: ArrayLike | None = None,
    scales: Array | None = None,
) -> tuple[Array, Array]:
    """Eq. 18: for each class, the mean of K² over its prototypes less that over the reference's.

    Both means use that class's kernel. The greatest score wins, and the reference class scores
    exactly 0. Narrow kernels underflow, so a score comes as `sign * exp(log_magnitude)`.

    Args:
        x: Rows, [n, d].
        prototypes: The prototypes of each class, [classes, slots, d].
        kernels: (a, b, ρ), each a scalar or [classes].
        reference: The index of the reference class H0.
        mask: Which slots hold a prototype, [classes, slots]. By default, all.
        scales: A factor on each column of x^a for each class, [classes, d]. By default, 1.

    Returns:
        The sign and the log magnitude, each [n, classes].

    >>> prototypes = jnp.array([[[0.0]], [[1.0]], [[9.0]]])
    >>> sign, _ = csc_scores(jnp.array([[1.2]]), prototypes, Kernel(rho=1000.0), reference=0)
    >>> sign.tolist()
    [[0.0, 1.0, -1.0]]
    """
    x, model = as_float(x), uniform_model(prototypes, kernels, reference, mask, scales)
    chex.assert_shape(x, (None, model.prototypes.shape[2]))
    own, null = log_means(x, model, jnp.arange(len(model.mask)))
    assert null is not None
    return log_difference(own, null)


@jax.jit
def csc_predict(
    x: ArrayLike,
    prototypes: ArrayLike,
    kernels: Kernel,
    reference: ArrayLike | None,
    mask: ArrayLike | None = None,
    scales: Array | None = None,
    temper: ArrayLike = 1.0,
) -> tuple[Array, Array]:
    """Labels rows by the greatest of their `csc_scores`, and gives probabilities that agree.

    Args:
        x: Rows, [n, d]. All arguments but the two below are those of `csc_scores`.
        reference: The index of the reference class, or None for the SG-MRF rule of eq. 8.
        temper: An inverse temperature. `learn_kernels` returns one that calibrates.

    Returns:
        The class numbers [n], and the probabilities [n, classes].

    Examples:
        >>> prototypes = jnp.array([[[0.0]], [[1.0]], [[9.0]]])
        >>> labels, p = csc_predict(jnp.array([[1.2], [8.0]]), prototypes, Kernel(), reference=0)
        >>> labels.tolist()
        [1, 2]
    """
    x, model = as_float(x), uniform_model(prototypes, kernels, reference, mask, scales, temper)
    chex.assert_shape(x, (None, model.prototypes.shape[2]))
    logits = rule_logits(*log_means(x, model, jnp.arange(len(model.mask))))
    return argmax(logits), jax.nn.softmax(model.temper * logits)


def rule_logits(own: Array, null: Array | None) -> Array:
    """Logits over the last axis, with the winner of eq. 18, or of eq. 8 if `null` is None.

    A positive score s becomes log(1 + s / ε), with ε the least of the reference's means. The
    other classes lose to the reference anyway, and get their log-likelihood ratio. Under one
    shared kernel, both forms are the logits of eq. 8.
    """
    if null is None:
        return own
    wins = own > null
    _, log_score = log_difference(jnp.where(wins, own, 1), jnp.where(wins, null, 0))
    return jnp.where(wins, jax.nn.softplus(log_score - null.min(-1, keepdims=True)), own - null)


def shortlisted_logits(row: Array, model: UniformModel, classes: Array) -> Array:
    """The logits of one row among `classes`, at temperature 1."""
    return rule_logits(*log_means(row[None], model, classes))[0]


def _first_pass_space(x: Array, model: UniformModel) -> tuple[Array, Array]:
    """Rows and flattened prototypes under the mean power, centred, with padding at the centre."""
    a, mask = jnp.mean(model.kernels.a), model.mask.reshape(-1, 1)
    v = signed_power(model.prototypes.reshape(len(mask), -1), a)
    centre = (mask * v).sum(0) / mask.sum().astype(v.dtype)
    scale = 1 if model.scales is None else model.scales.mean(0)
    return scale * (signed_power(x, a) - centre), scale * mask * (v - centre)


def first_pass(x: Array, model: UniformModel) -> Array:
    """The cascade's cheap stage: distances with b = 1, [n, classes, slots].

    They are stretched by each class's ρ, so that they rank the classes much as the kernels do.
    """
    u, v = _first_pass_space(x, model)
    d = manhattan_distances(u, v).reshape(len(x), *model.mask.shape)
    rho, b = jnp.asarray(model.kernels.rho), jnp.mean(model.kernels.b)
    return jnp.where(model.mask, d * jnp.reshape((rho / rho.mean()) ** (1 / b), (-1, 1)), jnp.inf)


def shortlist(class_distances: Array, size: int, reference: Array | None) -> Array:
    """The `size` nearest classes of each row. The reference class is always among them."""
    if reference is not None:
        class_distances = class_distances.at[:, reference].set(-1)
    return lax.top_k(-class_distances, size)[1]


def _cascade_logits(x: Array, model: UniformModel, classes: Array) -> Array:
    rows = chunk_rows(2 * classes.shape[1] * model.prototypes[0].size)
    score = jax.vmap(lambda pair: shortlisted_logits(pair[0], model, pair[1]))
    logits = model.temper * map_chunks(score, (x, classes), rows)
    # The classes that were left out share the probability of the last on the list.
    n_classes = len(model.prototypes)
    rest = logits.min(1, keepdims=True) - jnp.log(n_classes - classes.shape[1] + 1.0)
    return jnp.put_along_axis(jnp.tile(rest, n_classes), classes, logits, 1, inplace=False)


@jax.jit
def uniform_logits(model: UniformModel, x: Array) -> Array:
    """Log-probabilities of the classes, up to a constant for each row, [n, classes]."""
    n_classes, slots = model.mask.shape

    def logits(x: Array) -> Array:
        class_distances = first_pass(x, model).min(2)
        if model.shortlist is None:
            exact = model.temper * rule_logits(*log_means(x, model, jnp.arange(n_classes)))
        else:
            classes = shortlist(class_distances, model.shortlist, model.reference)
            exact = _cascade_logits(x, model, classes)
        # Far outside the data, eq. 18 would give every row to the class with the widest kernel.
        u, v = _first_pass_space(x, model)
        near = class_distances.min(1) <= 2 * jnp.abs(v).sum(1).max()
        closest = nearest(u, v, model.mask.ravel()) // slots
        return jnp.where(
            near[:, None], exact, FAR_MARGIN * (closest[:, None] == jnp.arange(n_classes))
        )

    return map_chunks(logits, as_float(x), chunk_rows(model.mask.size / 4))
