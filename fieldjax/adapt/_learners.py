"""How each kind of evidence is fitted. A learner maps a `Sample` to a classifier, or to None."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._evidence import KernelRidge, Linear, Quadratic, compiled_score, matern
from fieldjax.core._arrays import in_numpy, numpy_if, xp
from fieldjax.core._compile import lean_jit
from fieldjax.core._numerics import full_precision
from fieldjax.core._sizes import padded_size
from fieldjax.field._mqdf import Mqdf

# The ridge is the noise of the class indicators, which shows in how often neighbours disagree.
_LEAST_RIDGE, _RIDGE_FOR_DISAGREEMENT, _PROBES = 0.02, 2.0, 512
_CENTRES = 2048  # in a fold's kernel. The final one has twice as many, and its raw view four times.
_FEW_CENTRES = 1024  # up to here, no fit of a kernel is worth compiling
_MOST_ROWS = 32_768  # that a metric or a linear model is fitted to
# Whitening fully would magnify directions in which only new fields vary.
_KERNEL_FLOOR, _MQDF_FLOOR = 1.5, 0.02
_MQDF_AXES, _MQDF_SMOOTHING = 20, 4.0
_LINEAR_PENALTY, _LINEAR_STEPS = 5.0, 60


class Sample(NamedTuple):
    """The training rows of one view, in a random order that starts with one row of each class."""

    x: np.ndarray  # [rows, features]
    context: np.ndarray  # the same rows raw, and less their fields' medians
    y: np.ndarray
    weights: np.ndarray  # [rows], with a mean near 1
    classes: int
    view: int  # 0 is raw, 1 has each feature matched, and 2 the whole covariance
    table_rows: int  # in all folds together. Pad to this, and the folds share a compilation.
    final: bool  # or for a fold of validation
    seed: int
    say: float = 0.0  # the share of the pool that this kind earned in validation, if `final`

    def padded(self, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y and weights of the first rows, with weight 0 for padding."""
        size = min(
            len(self.y) if in_numpy() else padded_size(self.table_rows, self.table_rows), most
        )
        index = np.arange(size) % len(self.y)
        return self.x[index], self.y[index], self.weights[index] * (np.arange(size) < len(self.y))


Learner = Callable[[Sample], Any]


def group_means(x: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """The mean row of each group, or zeros for one without rows."""
    from scipy import sparse  # slow to import, and prediction seldom needs it

    members = sparse.csr_array(
        (np.ones(len(x), x.dtype), (group, np.arange(len(x)))), (count, len(x))
    )
    return (members @ x / np.maximum(members.sum(1), 1)[:, None]).astype(x.dtype)


def pooled_covariance(x: np.ndarray, group: np.ndarray) -> np.ndarray:
    residuals = x - group_means(x, group, group.max() + 1)[group]
    return residuals.T @ residuals / np.float32(len(x))


def _metric(x: np.ndarray, y: np.ndarray, floor: float) -> np.ndarray:
    """Whitens in part within classes, and gives the rows a total variance of 2."""
    x, y = (a[: max(_MOST_ROWS, 10 * y.max())] for a in (x, y))
    values, vectors = np.linalg.eigh(pooled_covariance(x, y))
    metric = vectors / np.sqrt(values.clip(0) + floor * values.mean() + 1e-6)
    return metric * (2 / ((x @ metric).var(0).sum() + 1e-6)) ** 0.5


def _ridge(z: np.ndarray, y: np.ndarray) -> np.float32:
    z, probes = z[:_CENTRES], np.arange(min(len(z), _PROBES))
    squares = (z**2).sum(1) - 2 * z[probes] @ z.T
    squares[probes, probes] = np.inf
    return np.float32(
        _LEAST_RIDGE + _RIDGE_FOR_DISAGREEMENT * np.mean(y[squares.argmin(1)] != y[probes])
    )


@lean_jit
@full_precision
def kernel_coefficients(z: Array, targets: Array, weights: Array, ridge: Array) -> Array:
    """Weighted kernel ridge. A row of weight 0 gets no coefficient."""
    targets = targets - weights @ targets / weights.sum()
    noise = ridge / xp.maximum(weights, 1e-12)
    return (weights > 0)[:, None] * xp.solve_positive(matern(z, z), noise, targets)


def _kernel_ridge(
    metric: np.ndarray, x: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: np.float32
) -> KernelRidge:
    centres = x @ metric
    coefficients = kernel_coefficients(centres, targets, weights, ridge)
    return KernelRidge(metric, centres, np.asarray(coefficients))


_fit_mqdf = jax.jit(Mqdf.fit, static_argnums=(2, 3))


def kernel_evidence(sample: Sample) -> KernelRidge | Quadratic:
    """Kernel ridge or, where classes are many, MQDF."""
    if sample.classes >= MANY_CLASSES:
        metric = _metric(sample.x, sample.y, _MQDF_FLOOR)
        x, y, weights = sample.padded(sample.table_rows)
        axes = min(_MQDF_AXES, x.shape[1] // 4, len(x) // sample.classes // 4)
        model = _fit_mqdf(x @ metric, y, sample.classes, axes, 0.0, weights, _MQDF_SMOOTHING)
        return Quadratic(metric, jax.device_get(model))
    metric = _metric(sample.x, sample.y, _KERNEL_FLOOR)
    ridge = _ridge(sample.x[:_CENTRES] @ metric, sample.y)
    with numpy_if(sample.table_rows <= _FEW_CENTRES):
        x, y, weights = sample.padded(
            _CENTRES * (1 if not sample.final else 2 if sample.view else 4)
        )
        return _kernel_ridge(metric, x, np.eye(sample.classes, dtype="f4")[y], weights, ridge)


def marginal_kernel(kernel: KernelRidge, absent: np.ndarray) -> KernelRidge:
    """A regression of the kernel's own scores at its centres, on the features that are present."""
    x = (kernel.centres[:_CENTRES] @ np.linalg.inv(kernel.metric)).astype("f4")
    real, targets = (
        kernel.coefficients[:_CENTRES].any(1),
        np.asarray(compiled_score(kernel, (x, x))),
    )
    metric = _metric(x[real] * ~absent, targets[real].argmax(1), _KERNEL_FLOOR) * ~absent[:, None]
    ridge = _ridge(x[real] @ metric, targets[real].argmax(1))
    return _kernel_ridge(metric, x, targets, real.astype("f4"), ridge)


@lean_jit
@full_precision
def _logistic(x: Array, targets: Array, weights: Array, penalty: Array, inverse: Array) -> Array:
    """Nesterov's steps under Böhning's bound on the curvature, whose `inverse` is given."""

    weighted = weights * x.T
    wanted = weighted @ targets

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead = state[0] + k / (k + 3) * (state[0] - state[1])
        slope = weighted @ xp.softmax((ahead.T @ x.T).T) - wanted + penalty[:, None] * ahead
        return ahead - inverse @ slope, state[0]

    zeros = xp.zeros((x.shape[1], targets.shape[1]), x.dtype)
    return xp.fori_loop(0, _LINEAR_STEPS, step, (zeros, zeros))[0]


def linear_evidence(sample: Sample) -> Linear | None:
    """Logistic regression, which holds up best where fields drift out of the training range."""
    if sample.classes >= MANY_CLASSES:
        return None
    x, y, weights = sample.padded(_MOST_ROWS)
    unit = np.float32(x.var(0).mean() + 1e-6)
    x = np.column_stack([x, np.ones_like(weights)])
    penalty = np.append(np.full(x.shape[1] - 1, _LINEAR_PENALTY * unit), 0.01).astype(x.dtype)
    inverse = np.linalg.inv((weights * x.T).astype(float) @ x / 2 + np.diag(penalty))
    targets = np.eye(sample.classes, dtype=x.dtype)[y]
    found = np.asarray(_logistic(x, targets, weights, penalty, inverse.astype(x.dtype)))
    return Linear(found[:-1], found[-1])
