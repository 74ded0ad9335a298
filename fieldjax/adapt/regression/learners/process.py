"""Kernel and linear regression as Gaussian processes, in which the rows of a field err together.

    target = f(row) + offset[field] + local[field](row) + noise

Only f is kept. The other terms stop it from learning a field's quirks as if they were the rule.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt.evidence.kernel import KernelMachine
from fieldjax.adapt.evidence.linear import Linear
from fieldjax.adapt.field import Sample
from fieldjax.adapt.neighbours import matern
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision, sum_chunks
from fieldjax.core._pytree import Leaf

_BLOCK = 256  # rows whose covariance is inverted together
_RUN = 8  # rows of one field that are drawn together, so that a batch shows what they share
_COLUMNS = 16  # tables are padded to a multiple of it, to share their programs
_JITTER, _LEAST_NOISE = 1e-3, 1e-4  # as float32 needs

Kernel = Callable[[Array, Array], Array]


@dataclasses.dataclass(frozen=True)
class ProcessConfig:
    steps: int = 50  # each on a new batch of rows. More change the scales, but not the errors.
    step_size: float = 0.2  # in logarithms, so that the steps together span a factor of 100
    caution: float = 0.3  # the precision of each logarithm's prior


class Scales(NamedTuple):
    """Logarithms of what the marginal likelihood settles."""

    overall: Array  # of the inverse width of the kernel
    relevance: Array  # [features]: of each column's factor on that
    signal: Array  # this and the rest are variances
    offset: Array
    local: Array
    noise: Array

    @property
    def metric(self) -> Array:
        return jnp.exp(self.overall + self.relevance)


class Rows(NamedTuple):
    x: Leaf  # with a total variance near 1
    target: Leaf
    field: Leaf


@dataclasses.dataclass(frozen=True)
class KernelRegressionLearner:
    """A Matérn kernel with a width for each column, on a sample of centres."""

    within_fields: bool = True  # if not, it also learns from what sets the fields apart
    config: ProcessConfig = ProcessConfig()

    def __call__(self, sample: Sample) -> KernelMachine | None:
        if sample.view and not self.within_fields:  # standardised fields are not set apart
            return None
        rows, weights, unit = _by_field(sample)
        if not self.within_fields:
            rows = rows._replace(field=np.arange(len(weights), dtype=rows.field.dtype))
        scales = _fit_scales(matern, rows, weights, sample.seed, self.config)
        some = sample.padded(sample.budget.centres)[0]
        centres, width = padded_columns(sample.x[some] / unit), sample.x.shape[1]
        metric, found = jax.device_get(_fit_kernel(scales, centres, rows, weights))
        centres = (centres * metric)[:, :width]
        return KernelMachine(np.diag(metric[:width] / unit), centres, found[:-1], found[-1])


@dataclasses.dataclass(frozen=True)
class LinearRegressionLearner:
    """Ridge regression with a penalty for each column. It is the one that extrapolates."""

    config: ProcessConfig = ProcessConfig()

    def __call__(self, sample: Sample) -> Linear:
        rows, weights, unit = _by_field(sample)
        scales = _fit_scales(_inner_products, rows, weights, sample.seed, self.config)
        found = np.asarray(_fit_linear(scales, rows, weights))
        return Linear(found[: sample.x.shape[1]] / unit, found[-1])


def _inner_products(a: Array, b: Array) -> Array:
    return a @ b.T


def padded_columns(x: np.ndarray) -> np.ndarray:
    return np.pad(x, [(0, 0), (0, -x.shape[1] % _COLUMNS)])


def _by_field(sample: Sample) -> tuple[Rows, np.ndarray, np.float32]:
    """The rows with each field's together and the padding last, their weights, and their unit."""
    assert sample.target is not None
    some, weights = sample.padded(sample.budget.rows)
    order = np.lexsort((sample.field[some], weights == 0))
    some, unit = some[order], np.float32(np.sqrt(sample.x.var(0).sum() + 1e-6))
    rows = padded_columns(sample.x[some] / unit), sample.target[some], sample.field[some]
    return Rows(*rows), weights[order], unit


def _precision_root(scales: Scales, rows: Rows, weights: Array, signal: Array | float) -> Array:
    """Of the rows' covariance: the `signal`, what each field adds, and the noise."""
    local = matern(rows.x, rows.x)
    own = jnp.exp(scales.offset) + jnp.exp(scales.local) * local
    shared = signal + (rows.field[:, None] == rows.field) * own
    noise = jnp.exp(scales.noise) + _LEAST_NOISE * (1 + jnp.diagonal(shared))
    scale = jnp.sqrt(weights)
    return inverse_root(scale[:, None] * shared * scale + jnp.diag(jnp.where(weights, noise, 1)))


@functools.partial(jax.jit, static_argnames=("kernel", "config"))
@full_precision
def _fit_scales(
    kernel: Kernel, rows: Rows, weights: Array, seed: int, config: ProcessConfig
) -> Scales:
    """By stochastic gradients of the marginal likelihood."""
    import optax  # slow to import, and prediction does without it

    runs, count = len(weights) // _RUN, min(len(weights), _BLOCK) // _RUN
    is_empty = weights[: runs * _RUN : _RUN] == 0
    zero = jnp.zeros((), rows.x.dtype)
    start = Scales(zero, jnp.zeros_like(rows.x[0]), zero, zero - 3, zero - 3, zero - 2)

    def loss(scales: Scales, some: Array) -> Array:
        batch, w = jax.tree.map(lambda a: a[some], (rows, weights))
        z = batch.x * scales.metric
        root = _precision_root(scales, batch, w, 1 + jnp.exp(scales.signal) * kernel(z, z))
        misfit = ((jnp.sqrt(w) * batch.target @ root) ** 2).sum() / 2
        moves = sum(((a - b) ** 2).sum() for a, b in zip(scales, start, strict=True))
        return misfit - jnp.log(jnp.diagonal(root)).sum() + config.caution * moves / 2

    def step(state: tuple, draws: Array) -> tuple:
        some = (_RUN * jnp.argsort(draws + is_empty)[:count, None] + jnp.arange(_RUN)).ravel()
        change, memory = adam.update(jax.grad(loss)(state[0], some), state[1])
        return (optax.apply_updates(state[0], change), memory), None

    adam = optax.adam(optax.linear_schedule(config.step_size, 0, config.steps), 0.8, 0.95)
    draws = jax.random.uniform(jax.random.key(seed), (config.steps, runs))
    return lax.scan(step, (start, adam.init(start)), draws)[0][0]


def _coefficients(
    basis: Callable[[Array], Array], scales: Scales, rows: Rows, weights: Array
) -> Array:
    """Generalised least squares on a `basis` with a standard prior, and then the intercept."""

    def products(*block: Array) -> Array:
        some, w = Rows(*block[:-1]), block[-1]
        columns = jnp.c_[basis(some.x), jnp.ones_like(w), some.target] * jnp.sqrt(w)[:, None]
        columns = _precision_root(scales, some, w, 0.0).T @ columns
        return columns[:, :-1].T @ columns

    sums = sum_chunks(products, rows, weights, _BLOCK)
    root = inverse_root(sums[:, :-1] + jnp.diag(1 + 1e-5 * jnp.diagonal(sums)))
    return root @ (root.T @ sums[:, -1:])


@jax.jit
@full_precision
def _fit_kernel(scales: Scales, centres: Array, rows: Rows, weights: Array) -> tuple[Array, Array]:
    centres = centres * scales.metric
    gram = matern(centres, centres) + _JITTER * jnp.eye(len(centres), dtype=centres.dtype)
    root = jnp.exp(scales.signal / 2) * inverse_root(gram)
    found = _coefficients(
        lambda x: matern(x * scales.metric, centres) @ root, scales, rows, weights
    )
    return scales.metric, found.at[:-1].set(root @ found[:-1])


@jax.jit
@full_precision
def _fit_linear(scales: Scales, rows: Rows, weights: Array) -> Array:
    prior = jnp.exp(scales.signal / 2) * scales.metric
    return _coefficients(lambda x: x * prior, scales, rows, weights).at[:-1, 0].multiply(prior)
