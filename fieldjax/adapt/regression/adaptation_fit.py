"""Fits the gate and the weights of an `Adaptation` to validation episodes, on the host."""

import dataclasses

import numpy as np
from scipy import special

from fieldjax.adapt.regression.adaptation import TERMS, Reading
from fieldjax.adapt.regression.episodes import REGIMES, TINY
from fieldjax.adapt.regression.pooling import LEAST_ERROR, robustly
from fieldjax.adapt.training.episodes import Episodes

_NEWTON_STEPS = 12
_STAKES = np.array([regime.stake for regime in REGIMES])


@dataclasses.dataclass(frozen=True)
class AdaptationConfig:
    gate_caution: float = 0.3  # keeps the gate soft where a few episodes separate perfectly
    caution: float = 0.15  # over the number of sources: the cost of moving away from the plain
    level_caution: float = 3.0  # times that, for a field's level, which each source shows but once
    least_effect: float = 0.1  # in squared errors: no term is so small that its weight is free
    least_gain: float = 0.01  # of the plain regressor's error on held-out folds


def fit_gate(
    signs: np.ndarray, is_narrow: np.ndarray, regime: np.ndarray, config: AdaptationConfig
) -> np.ndarray:
    """Logistic regression of being narrow on the `signs` of each episode."""
    weights = (_STAKES[regime] / np.bincount(regime)[regime]) * (regime != REGIMES.index(TINY))
    weights /= weights.mean()
    gate, prior = np.zeros(signs.shape[1]), config.gate_caution * np.eye(signs.shape[1])
    for _ in range(_NEWTON_STEPS):
        p = special.expit(signs @ gate)
        slope = signs.T @ (weights * (is_narrow - p)) - prior @ gate
        gate += np.linalg.solve((signs.T * weights * p * (1 - p)) @ signs + prior, slope)
    return gate.astype(np.float32)


def fit_weights(
    reading: Reading,
    gate: np.ndarray,
    misses: np.ndarray,
    episodes: Episodes,
    weights: np.ndarray,
    fold: np.ndarray,
    caution: float,
    config: AdaptationConfig,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the plain regressor's `misses` less the change by the other folds' weights.

    The weights are 0 unless they gain on folds that they were not fitted to.
    """
    narrow = special.expit(reading.signs @ gate)
    shares = (reading.trust[:, None] * np.c_[1 - narrow, narrow])[episodes.episode]
    x = (shares[:, :, None] * reading.terms[:, None]).reshape(len(misses), -1).astype(float)
    # Each regime's error counts as a share of the plain regressor's.
    errors = np.bincount(episodes.regime, weights * (abs(misses) + LEAST_ERROR))
    weights = weights * _STAKES[episodes.regime] / errors[episodes.regime]
    weights /= weights.sum()
    error = weights @ abs(misses) + LEAST_ERROR
    effects = weights @ reading.terms**2 / error**2 + config.least_effect
    effects[:2] *= config.level_caution
    prior = np.diag(np.tile(caution * effects, 2))

    def fit(some: np.ndarray) -> np.ndarray:
        def solve(precision: np.ndarray) -> np.ndarray:
            weighted = x[some].T * precision
            return np.linalg.solve(weighted @ x[some] + prior, weighted @ misses[some])

        return robustly(solve, x[some], misses[some], weights[some])

    left = misses.copy()
    for k in np.unique(fold) if np.ptp(fold) else ():
        left[fold == k] -= x[fold == k] @ fit(fold != k)
    if weights @ abs(left) >= (1 - config.least_gain) * (error - LEAST_ERROR):
        return np.zeros((2, TERMS), np.float32), misses
    return fit(fold >= 0).reshape(2, TERMS).astype(np.float32), left
