"""Weighs the base regressors on held-out rows. These are a few small least squares, on the host."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import optimize

from fieldjax.core._groups import residuals

LEAST_ERROR = 1e-6  # in standard scores, for a target that is constant or met exactly
_ROUNDS = 5  # of reweighting
_BEND = 0.5  # in mean absolute errors: larger residuals count by their size, and not by its square
_BINDING = 100.0  # the weight of the equation that makes a pool's weights add up to 1

# L2 penalties on leaving the first weights. Each is divided by the number of sources.
_PLAIN_PENALTY = 3.0  # a source errs as a whole, so each is one observation of the plain pool
_VIEW_PENALTY = 0.3  # what a view gains is large and the same in every field, or nothing


def fit_robustly(
    solve: Callable[[np.ndarray], np.ndarray], x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Coefficients with a small absolute error, from a `solve` of weighted least squares.

    Its weights are in units of that error, so that any penalty of its own is relative.
    """
    shares, errors = weights / weights.sum(), y
    for _ in range(_ROUNDS):
        error = shares @ abs(errors) + LEAST_ERROR
        coefficients = solve(shares / (error * np.hypot(errors, _BEND * error)))
        errors = y - x @ coefficients
    return coefficients


def _convex_weights(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray, *, first: np.ndarray, l2_penalty: float
) -> np.ndarray:
    """They add up to 1 and none is negative, so a learner that fails gets exactly none."""
    errors, count = scores - y[:, None], len(first)
    prior = np.vstack(
        [l2_penalty**0.5 * (np.eye(count) - first[:, None]), np.full(count, _BINDING)]
    )

    def solve(precision: np.ndarray) -> np.ndarray:
        equations = np.vstack([np.sqrt(precision)[:, None] * errors, prior])
        found = optimize.nnls(equations, np.append(np.zeros(len(equations) - 1), _BINDING))[0]
        return found / found.sum()

    return fit_robustly(solve, scores, y, weights)


def fit_score_weights(
    scores: np.ndarray,
    y: np.ndarray,
    *,
    weights: np.ndarray,
    field: np.ndarray,
    first: np.ndarray,
    sources: int,
) -> np.ndarray:
    """Weights [learners, 3] that make the plain, viewed and within scores of `_adaptation.py`.

    In `scores` [rows, learners], the raw view's learners come first. `first` has their weights
    before any validation.
    """
    raw, count = len(first), scores.shape[1]
    plain = _convex_weights(
        scores[:, :raw], y, weights, first=first, l2_penalty=_PLAIN_PENALTY / sources
    )
    from_even = functools.partial(
        _convex_weights,
        weights=weights,
        first=np.full(count, 1 / count),
        l2_penalty=_VIEW_PENALTY / sources,
    )
    viewed = from_even(scores, y)
    within = from_even(residuals(scores, field), residuals(y[:, None], field)[:, 0])
    return np.c_[np.pad(plain, (0, count - raw)), viewed, within].astype(np.float32)
