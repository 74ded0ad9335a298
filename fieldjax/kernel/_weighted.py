"""The weighted K-CSC, which drops the paper's assumption that prototypes are orthogonal.

A class's logit has two terms, and both have closed forms for a prototype that is left out:

- A sum over all prototypes of a learned weight times the shared kernel: kernel ridge regression.
- −log(1 − kᵀ (G + λI)⁻¹ k / (1 + λ)), for the kernel values k of the class's own prototypes and
  their Gram matrix G, under the class's own kernel. It says how near the row lies to their span.
  With G = I, the quadratic form is the paper's Σ K².

Every kernel is exp(−Σ ρ_c d_c) over the cues c. Classes differ in ρ alone, so they share the d_c.
"""

import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import as_float, full_precision, map_chunks
from fieldjax.core._pytree import pytree, static
from fieldjax.core._sizes import chunk_rows
from fieldjax.kernel._kernel import nearest, signed_power
from fieldjax.kernel._rules import FAR_MARGIN

_FAR = 1e-4  # below this, the shared kernel carries no evidence
_LEAST_WIDTH = 4096  # so few rows are in a chunk that they stay cached as the prototypes pass
_BLOCK = 16  # columns in one pass over all pairs of rows
_LARGEST = 1e15  # in scaled units; the square of a larger value could overflow a sum


@pytree
class Metric:
    """For each cue, d = Σ (l |u| + u²) over its columns, where u = scale × (x^a − y^a).

    exp(−d) is a product of two kernels of eq. 9, with b = 1 and b = 2. It behaves like a b
    between them, and needs no logarithm or exponential for each term.
    """

    a: Array  # [d], the same within a cue
    scale: Array  # [d]
    linear: Array  # [cues]: l
    cues: tuple[int, ...] = static()


@pytree
class ClassKernels:
    """What each class learns, and the gain of the ridge term beside it."""

    rho: Array  # [classes, cues]
    gain: Array  # [classes]
    noise: Array  # λ
    ridge_gain: Array


@pytree
class WeightedModel:
    """A fitted weighted K-CSC."""

    metric: Metric
    prototypes: Array  # [p, d], already embedded
    labels: Array  # [p]
    weights: Array  # [p, classes]
    members: Array  # [classes, slots]: the prototypes that span each class, or −1
    whitening: Array  # [classes, slots, slots]: the inverse Cholesky factor of G + λI
    kernels: ClassKernels


def cue_slices(cues: tuple[int, ...]) -> list[slice]:
    """The columns of each cue."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(cues, initial=0))]


def embed(x: Array, metric: Metric) -> Array:
    """Rows in the space where the metric takes differences."""
    return jnp.clip(metric.scale * signed_power(x, metric.a), -_LARGEST, _LARGEST)


def _terms(u: Array, v: Array, linear: Array) -> Array:
    gap = jnp.abs(u - v)
    return gap * (linear + gap)


def _distances(u: Array, v: Array, linear: Array) -> Array:
    return _terms(u[:, None], v, linear).sum(-1)


def _distances_by_blocks(u: Array, v: Array, linear: Array) -> Array:
    """The same, a few columns at a time. A CPU then adds in registers, which is twice as fast."""

    def blocks(rows: Array) -> Array:
        columns = jnp.pad(rows.T, ((0, -rows.shape[1] % _BLOCK), (0, 0)))
        return columns.reshape(-1, _BLOCK, len(rows))

    def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        return total + sum(_terms(a[:, None], b, linear) for a, b in zip(*block, strict=True)), None

    zeros = jnp.zeros((len(u), len(v)), jnp.result_type(u, v, linear))
    return lax.scan(add, zeros, (blocks(u), blocks(v)))[0]


def cue_distances(u: Array, v: Array, metric: Metric) -> Array:
    """The distance in each cue between embedded rows, [cues, n, p]."""

    def in_cue(u: Array, v: Array, linear: Array) -> Array:
        if u.shape[1] < 4 * _BLOCK:  # too few columns to repay the longer compilation
            return _distances(u, v, linear)
        return lax.platform_dependent(u, v, linear, cpu=_distances_by_blocks, default=_distances)

    cues = zip(cue_slices(metric.cues), metric.linear, strict=True)
    return jnp.stack([in_cue(u[:, cue], v[:, cue], linear) for cue, linear in cues])


def class_kernel(d: Array, rho: Array, members: Array) -> Array:
    """Each class's kernel at its members, [classes, slots, n], from [cues, classes, slots, n]."""
    exponent = sum(rho[:, c, None, None] * d[c] for c in range(len(d)))
    return jnp.where(members[..., None] >= 0, jnp.exp(-exponent), 0)


@jax.custom_jvp
def _inverse_factor(matrix: Array) -> Array:
    return inverse_root(matrix).T


@_inverse_factor.defjvp
def _inverse_factor_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Matrix products alone, where JAX's own rule would make batched LAPACK calls.
    factor = _inverse_factor(*primals)
    change = factor @ tangents[0] @ factor.T
    return factor, -(jnp.tril(change) + jnp.tril(change, -1)) / 2 @ factor


def inverse_factor(gram: Array, noise: Array) -> Array:
    """L⁻¹, where L Lᵀ is `gram` plus `noise` on the diagonal."""
    return _inverse_factor(gram + noise * jnp.eye(len(gram), dtype=gram.dtype))


def span_residuals(whitening: Array, k: Array, noise: Array) -> Array:
    """The squared distance from each row to the span of each class, plus λ, [classes, n]."""
    return jnp.maximum(1 - ((whitening @ k) ** 2).sum(1), 0) + noise


def combine(ridge: Array, residuals: Array, kernels: ClassKernels) -> Array:
    """Logits [n, classes] from ridge scores [n, classes] and span residuals [classes, n]."""
    return kernels.ridge_gain * ridge - kernels.gain * jnp.log(residuals.T / (1 + kernels.noise))


@jax.jit
@full_precision
def weighted_logits(model: WeightedModel, x: Array) -> Array:
    """Log-probabilities of the classes, up to a constant for each row, [n, classes]."""
    metric, kernels, v = model.metric, model.kernels, model.prototypes

    def nearest_class(u: Array) -> Array:
        # Far away, the quadratic term is all that counts.
        closest = nearest(u - v[0], v - v[0], model.labels >= 0)
        return FAR_MARGIN * jax.nn.one_hot(model.labels[closest], len(model.members), dtype=u.dtype)

    def logits(u: Array) -> Array:
        d = cue_distances(v, u, metric)
        shared = jnp.where(model.labels[:, None] >= 0, jnp.exp(-d.sum(0)), 0)
        own = class_kernel(d[:, model.members], kernels.rho, model.members)
        residuals = span_residuals(model.whitening, own, kernels.noise)
        scores = combine(shared.T @ model.weights, residuals, kernels)
        far = shared.max(0)[:, None] < _FAR
        return lax.cond(far.any(), lambda: jnp.where(far, nearest_class(u), scores), lambda: scores)

    pairs = len(metric.cues) * max(len(v), model.members.size)
    rows = chunk_rows(max(pairs / 4, _LEAST_WIDTH))
    return map_chunks(logits, embed(as_float(x), metric), rows)
