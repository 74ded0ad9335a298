"""The shared kernel of the weighted K-CSC: its metric, and a weight for each prototype.

A label of −1 marks a row of padding.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision, map_chunks, squared_distances, sum_chunks
from fieldjax.core._sizes import chunk_rows
from fieldjax.kernel._optimiser import cross_entropy, minimise
from fieldjax.kernel._weighted import Metric, cue_distances, cue_slices, inverse_factor

MIN_NOISE = 3e-4  # keeps a Gram matrix of a few thousand rows positive definite in float32
_STEPS, _RATE = 40, 0.15  # of Adam
_FIRST_NOISE, _FIRST_GAIN = 0.05, 8  # where learning starts
_NOISE_PACE = 2.5  # λ has further to go than the other parameters, in logarithms
_TRIALS = (0.5, 1), (0.5, 0.005), (2, 0.05), (8, 0.1)  # the (ρ, λ) of `quick_loss`
_WIDTH = 1024  # what a row counts as: shorter chunks would spend their time adding up moments


@jax.custom_jvp
def _inverse(matrix: Array) -> Array:
    root = inverse_root(matrix)
    return root @ root.T


# Two matrix products, where differentiating the factorisation would take several more.
_inverse.defjvps(lambda change, inverse, _: -inverse @ change @ inverse)


def _gram(d: Array, labels: Array) -> Array:
    real = labels >= 0
    return jnp.where(real[:, None] & real, jnp.exp(-d), jnp.eye(len(d), dtype=d.dtype))


def _ridge(d: Array, labels: Array, n_classes: int, noise: Array) -> tuple[Array, Array]:
    """The weights that regress one-hot labels, and each row's scores when it is left out."""
    targets = jax.nn.one_hot(labels, n_classes, dtype=d.dtype)
    inverse = _inverse(_gram(d, labels) + noise * jnp.eye(len(d), dtype=d.dtype))
    weights = inverse @ targets
    return weights, targets - weights / jnp.diag(inverse)[:, None]


def is_testable(labels: Array, n_classes: int) -> Array:
    """Which rows leave some of their class behind when they are held out."""
    counts = jax.nn.one_hot(labels, n_classes).sum(0)
    return (labels >= 0) & (counts[labels] > 1)


def mean_loss(logits: Array, labels: Array, counted: Array) -> Array:
    """The mean cross-entropy of the rows that are `counted`."""
    count = counted.sum().astype(logits.dtype)
    losses = cross_entropy(logits, jnp.maximum(labels, 0), count)
    return jnp.where(counted, losses, 0).sum() / jnp.maximum(count, 1)


def _typical(d: Array, labels: Array) -> Array:
    """The geometric mean of the distances that are not zero, which outliers barely move."""
    real = labels >= 0
    counted = real[:, None] & real & (d > 0)
    return jnp.exp(jnp.log(jnp.where(counted, d, 1)).sum() / jnp.maximum(counted.sum(), 1))


@jax.jit
@full_precision
def centred_distances(u: Array) -> Array:
    """Squared distances between rows that are already centred, with an exact diagonal."""
    return squared_distances(u, u) * (1 - jnp.eye(len(u), dtype=u.dtype))


@functools.partial(jax.jit, static_argnames="n_classes")
@full_precision
def quick_loss(d: Array, labels: Array, n_classes: int) -> Array:
    """The best held-out loss of a few widths, ridges and gains: a way to compare embeddings."""
    d, counted = d / _typical(d, labels), is_testable(labels, n_classes)
    gains = 2 ** jnp.arange(0, 6, 0.5, dtype=d.dtype)

    def loss(setting: Array) -> Array:
        rho, noise = setting
        _, held_out = _ridge(rho * d, labels, n_classes, noise)
        return jax.vmap(lambda gain: mean_loss(gain * held_out, labels, counted))(gains)

    losses = lax.map(loss, jnp.array(_TRIALS, d.dtype))
    return jnp.where(jnp.isnan(losses), jnp.inf, losses).min()


@functools.partial(jax.jit, static_argnames="cues")
def distance_terms(u: Array, cues: tuple[int, ...]) -> Array:
    """Σ |u| and Σ u² in each cue, for each pair of embedded rows, [2, cues, n, n]."""

    def terms(some: Array) -> Array:
        gaps = [jnp.abs(some[:, None, cue] - u[:, cue]) for cue in cue_slices(cues)]
        return jnp.moveaxis(jnp.array([[(gap**b).sum(-1) for gap in gaps] for b in (1, 2)]), 2, 0)

    return jnp.moveaxis(map_chunks(terms, u, chunk_rows(u.size)), 0, 2)


@functools.partial(jax.jit, static_argnames="n_classes")
@full_precision
def learn_metric(terms: Array, labels: Array, n_classes: int) -> tuple[Array, Array, Array]:
    """Learns the weights of `distance_terms`, [2, cues], and the ridge λ, by leave-one-out loss.

    Also returns the share that each cue has in a typical distance.
    """
    units = jax.vmap(jax.vmap(_typical, (0, None)), (0, None))(terms, labels)
    counted = is_testable(labels, n_classes)

    def unpack(free: dict[str, Array]) -> tuple[Array, Array]:
        shares = jnp.exp(free["width"] + free["cue"] + free["term"]) / units.size
        return shares, MIN_NOISE + _FIRST_NOISE * jnp.exp(_NOISE_PACE * free["noise"])

    def loss(free: dict[str, Array], _: Array) -> tuple[Array, None]:
        shares, noise = unpack(free)
        d = jnp.tensordot(shares / units, terms)
        logits = _FIRST_GAIN * jnp.exp(free["gain"]) * _ridge(d, labels, n_classes, noise)[1]
        # A unit normal prior, which decides where the rows are few or the classes separate.
        prior = sum((free[name] ** 2).sum() for name in ("width", "cue", "term", "noise")) / 2
        return mean_loss(logits, labels, counted) + prior / jnp.maximum(counted.sum(), 1), None

    shapes = {"width": (), "cue": units.shape[1:], "term": units.shape, "noise": (), "gain": ()}
    start = {name: jnp.zeros(shape, terms.dtype) for name, shape in shapes.items()}
    shares, noise = unpack(minimise(loss, start, _STEPS, _RATE)[0])
    return shares / units, noise, shares.sum(0)


@functools.partial(jax.jit, static_argnames="n_classes")
@full_precision
def solve_exact(d: Array, labels: Array, n_classes: int, noise: Array) -> tuple[Array, Array]:
    """Weights and held-out scores, both [p, classes], where every row is a prototype."""
    return _ridge(d, labels, n_classes, noise)


@functools.partial(jax.jit, static_argnames="n_classes")
@full_precision
def solve_sparse(
    rows: tuple[Array, Array],
    prototypes: tuple[Array, Array],
    metric: Metric,
    n_classes: int,
    noise: Array,
) -> tuple[Array, Array]:
    """The same for prototypes that are some of the `rows`, each given as (embedded rows, labels).

    All rows have their say in the weights. They pass once, in chunks, through the features
    L⁻¹ k, in which the normal equations are well enough conditioned for float32.
    """
    v, v_labels = prototypes
    gram = _gram(cue_distances(v, v, metric).sum(0), v_labels)
    whitening = inverse_factor(gram, jnp.asarray(MIN_NOISE, v.dtype)) * (v_labels >= 0)

    def sums(u: Array, labels: Array, counted: Array) -> tuple[Array, Array]:
        features = whitening @ (counted * jnp.exp(-cue_distances(v, u, metric).sum(0)))
        return features @ features.T, features @ jax.nn.one_hot(labels, n_classes, dtype=v.dtype)

    moments, cross = sum_chunks(sums, rows, jnp.ones(len(rows[1]), v.dtype), chunk_rows(_WIDTH))
    # Rounding in the moments grows with their size.
    factor = inverse_factor(moments, noise + 2 * jnp.finfo(v.dtype).eps * jnp.trace(moments))
    mapping = factor @ whitening
    features, solution = mapping @ gram, factor @ cross
    weights, fitted = mapping.T @ solution, features.T @ solution
    # A held-out prototype is left out twice, each a rank-one change: as a row, then as a column.
    kept = jnp.maximum(1 - (features**2).sum(0), MIN_NOISE)[:, None]
    pull, variance = (mapping * features).sum(0)[:, None], (mapping**2).sum(0)[:, None]
    targets = jax.nn.one_hot(v_labels, n_classes, dtype=v.dtype)
    residuals = (targets - fitted) / kept
    own_term = pull * (weights - pull * residuals) / (kept * variance + pull**2)
    return weights, jnp.where(v_labels[:, None] >= 0, targets - residuals - own_term, 0)
