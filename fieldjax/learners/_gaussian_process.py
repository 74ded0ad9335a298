"""Kernel and linear regression as Gaussian processes, in which the rows of a field err together.

    target = f(row) + offset[field] + local[field](row) + noise

Only f is kept. The other terms stop it from learning one field's quirks as if they were the rule.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision, sum_chunks
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.learners._kernel_machine import KernelMachine, matern
from fieldjax.learners._learner import Sample

_BLOCK = 256  # rows whose covariance is inverted together
_RUN = 8  # rows of one field that are drawn together, so that a batch shows what they share
_COLUMNS = 16  # tables are padded to a multiple of it, to share their programs
_JITTER, _LEAST_NOISE = 1e-3, 1e-4  # as float32 needs
_STEPS = 25  # each on a new batch of rows. More change the hyperparameters, but not the errors.
_STEP_SIZE = 0.2  # in logarithms, so that the steps together span a factor of 12
_L2_PENALTY = 0.3  # the precision of each logarithm's prior

# Logarithms of the hyperparameters. "overall" is the kernel's inverse width, and "relevance"
# [features] each column's factor on that. "signal", "offset", "local" and "noise" are variances.
_Params = dict[str, Array]
_Batch = dict[str, Leaf]  # "x", "target", "field" and "weights", by row


@pytree
class Linear:
    """A linear model of single rows."""

    coefficients: Leaf  # [features, outputs]
    intercepts: Leaf

    def __call__(self, x: Array, context: Array) -> Array:
        return x @ self.coefficients + self.intercepts


def fit_kernel_regression(sample: Sample, *, within_fields: bool = True) -> KernelMachine | None:
    """A `Learner` of a Matérn kernel with a width for each column, on a sample of centres.

    Unless it stays `within_fields`, it also learns from what sets the fields apart.
    """
    if sample.view and not within_fields:  # nothing sets standardised fields apart
        return None
    rows, unit = _sorted_by_field(sample)
    if not within_fields:
        rows["field"] = np.arange(len(rows["field"]), dtype=rows["field"].dtype)
    params = _fit_hyperparameters(matern, rows, sample.seed)
    some, _ = sample.padded(sample.budget.centres)
    centres, width = pad_columns(sample.x[some] / unit), sample.x.shape[1]
    metric, solution = jax.device_get(_solve_kernel(params, centres, rows))
    return KernelMachine(
        metric=np.diag(metric[:width] / unit),
        centres=(centres * metric)[:, :width],
        coefficients=solution[:-1],
        intercepts=solution[-1],
    )


def fit_linear_regression(sample: Sample) -> Linear:
    """A `Learner` of ridge regression with a penalty for each column. It can extrapolate."""
    rows, unit = _sorted_by_field(sample)
    params = _fit_hyperparameters(_inner_products, rows, sample.seed)
    solution = np.asarray(_solve_linear(params, rows))
    return Linear(coefficients=solution[: sample.x.shape[1]] / unit, intercepts=solution[-1])


def pad_columns(x: np.ndarray) -> np.ndarray:
    return np.pad(x, [(0, 0), (0, -x.shape[1] % _COLUMNS)])


def _inner_products(a: Array, b: Array) -> Array:
    return a @ b.T


def _metric(params: _Params) -> Array:
    return jnp.exp(params["overall"] + params["relevance"])


def _sorted_by_field(sample: Sample) -> tuple[_Batch, np.float32]:
    """The rows with the padding last, divided by a unit that makes their total variance 1."""
    assert sample.target is not None
    some, weights = sample.padded(sample.budget.rows)
    order = np.lexsort((sample.field[some], weights == 0))
    some, unit = some[order], np.float32(np.sqrt(sample.x.var(0).sum() + 1e-6))
    rows = {
        "x": pad_columns(sample.x[some] / unit),
        "target": sample.target[some],
        "field": sample.field[some],
        "weights": weights[order],
    }
    return rows, unit


def _covariance(params: _Params, rows: _Batch, signal: Array | float) -> Array:
    """Of the weighted rows: the `signal`, what each field adds, and the noise."""
    x, field, weights = rows["x"], rows["field"], rows["weights"]
    own = jnp.exp(params["offset"]) + jnp.exp(params["local"]) * matern(x, x)
    shared = signal + (field[:, None] == field) * own
    noise = jnp.exp(params["noise"]) + _LEAST_NOISE * (1 + jnp.diagonal(shared))
    scale = jnp.sqrt(weights)
    return scale[:, None] * shared * scale + jnp.diag(jnp.where(weights, noise, 1))


@functools.partial(jax.jit, static_argnames="kernel")
@full_precision
def _fit_hyperparameters(
    kernel: Callable[[Array, Array], Array], rows: _Batch, seed: int
) -> _Params:
    """Maximises the marginal likelihood by stochastic gradients."""
    import optax  # slow to import, and prediction does without it

    size, zero = len(rows["x"]), jnp.zeros((), rows["x"].dtype)
    runs, runs_in_a_batch = size // _RUN, min(size, _BLOCK) // _RUN
    is_empty = rows["weights"][: runs * _RUN : _RUN] == 0
    start = {
        "overall": zero,
        "relevance": jnp.zeros_like(rows["x"][0]),
        "signal": zero,
        "offset": zero - 3,
        "local": zero - 3,
        "noise": zero - 2,
    }

    def loss(params: _Params, batch: _Batch) -> Array:
        """Its gradient is the negative log posterior's, by d(-log p) = tr((C⁻¹ - ααᵀ) dC) / 2."""
        z = batch["x"] * _metric(params)
        covariance = _covariance(params, batch, 1 + jnp.exp(params["signal"]) * kernel(z, z))
        root = inverse_root(lax.stop_gradient(covariance))
        precision = root @ root.T
        alpha = precision @ (jnp.sqrt(batch["weights"]) * batch["target"])
        moves = sum(((params[name] - start[name]) ** 2).sum() for name in start)
        return (jnp.vdot(precision - jnp.outer(alpha, alpha), covariance) + _L2_PENALTY * moves) / 2

    def step(carry: tuple[_Params, optax.OptState], draws: Array) -> tuple[tuple, None]:
        params, state = carry
        chosen = jnp.argsort(draws + is_empty)[:runs_in_a_batch]
        some = (_RUN * chosen[:, None] + jnp.arange(_RUN)).ravel()
        batch = {name: column[some] for name, column in rows.items()}
        updates, state = adam.update(jax.grad(loss)(params, batch), state)
        return (optax.apply_updates(params, updates), state), None

    adam = optax.adam(optax.linear_schedule(_STEP_SIZE, 0, _STEPS), b1=0.8, b2=0.95)
    draws = jax.random.uniform(jax.random.key(seed), (_STEPS, runs))
    (params, _), _ = lax.scan(step, (start, adam.init(start)), draws)
    return params


def _least_squares(basis: Callable[[Array], Array], params: _Params, rows: _Batch) -> Array:
    """Generalised least squares on a `basis` with a standard prior. The intercept comes last."""

    def products(x: Array, target: Array, field: Array, weights: Array) -> Array:
        columns = jnp.c_[basis(x), jnp.ones_like(weights), target] * jnp.sqrt(weights)[:, None]
        block = {"x": x, "field": field, "weights": weights}
        columns = inverse_root(_covariance(params, block, signal=0.0)).T @ columns
        return columns[:, :-1].T @ columns

    sums = sum_chunks(products, (rows["x"], rows["target"], rows["field"]), rows["weights"], _BLOCK)
    root = inverse_root(sums[:, :-1] + jnp.diag(1 + 1e-5 * jnp.diagonal(sums)))
    return root @ (root.T @ sums[:, -1:])


@jax.jit
@full_precision
def _solve_kernel(params: _Params, centres: Array, rows: _Batch) -> tuple[Array, Array]:
    metric = _metric(params)
    centres = centres * metric
    gram = matern(centres, centres) + _JITTER * jnp.eye(len(centres), dtype=centres.dtype)
    root = jnp.exp(params["signal"] / 2) * inverse_root(gram)
    solution = _least_squares(lambda x: matern(x * metric, centres) @ root, params, rows)
    return metric, solution.at[:-1].set(root @ solution[:-1])


@jax.jit
@full_precision
def _solve_linear(params: _Params, rows: _Batch) -> Array:
    prior = jnp.exp(params["signal"] / 2) * _metric(params)
    return _least_squares(lambda x: x * prior, params, rows).at[:-1, 0].multiply(prior)
