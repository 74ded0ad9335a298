"""Weighs the learners on held-out rows. These are a few small least squares, on the host."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import optimize

from fieldjax.adapt.moments import residuals

_ROUNDS = 5  # of reweighting
_BEND = 0.5  # in mean absolute errors: larger misses count by their size, and not by its square
_BINDING = 100.0  # the weight of the equation that makes a pool's weights add up to 1
LEAST_ERROR = 1e-6  # in standard scores, for a target that is constant or met exactly


@dataclasses.dataclass(frozen=True)
class PoolConfig:
    """A caution is the cost of leaving the first weights, over the number of sources."""

    plain_caution: float = 3.0  # a source errs as a whole, so each is one observation of this pool
    view_caution: float = 0.3  # what a view gains is large and the same in every field, or nothing


def robustly(
    solve: Callable[[np.ndarray], np.ndarray], x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Coefficients with a small absolute error, from a `solve` of weighted least squares.

    Its weights are in units of that error, so that any penalty of its own is relative.
    """
    shares, misses = weights / weights.sum(), y
    for _ in range(_ROUNDS):
        error = shares @ abs(misses) + LEAST_ERROR
        coefficients = solve(shares / (error * np.hypot(misses, _BEND * error)))
        misses = y - x @ coefficients
    return coefficients


def convex_weights(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray, first: np.ndarray, caution: float
) -> np.ndarray:
    """They add up to 1 and none is negative, so a learner that fails gets exactly none."""
    misses, count = scores - y[:, None], len(first)
    prior = np.vstack([caution**0.5 * (np.eye(count) - first[:, None]), np.full(count, _BINDING)])

    def solve(precision: np.ndarray) -> np.ndarray:
        equations = np.vstack([np.sqrt(precision)[:, None] * misses, prior])
        found = optimize.nnls(equations, np.append(np.zeros(len(equations) - 1), _BINDING))[0]
        return found / found.sum()

    return robustly(solve, scores, y, weights)


def fit_pools(
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    field: np.ndarray,
    first: np.ndarray,
    sources: int,
    config: PoolConfig,
) -> np.ndarray:
    """Weights [learners, 3] of the `scores` [rows, learners] for each of the `Opinions`.

    The raw view's learners come first, and `first` has their weights before any validation.
    """
    raw, count = len(first), scores.shape[1]
    plain = convex_weights(scores[:, :raw], y, weights, first, config.plain_caution / sources)
    even = np.full(count, 1 / count), config.view_caution / sources
    viewed = convex_weights(scores, y, weights, *even)
    within = convex_weights(
        residuals(scores, field), residuals(y[:, None], field)[:, 0], weights, *even
    )
    return np.c_[np.pad(plain, (0, count - raw)), viewed, within].astype(np.float32)
