"""Fits the gate and the weights of an `Adaptation` to validation episodes, on the host."""

from dataclasses import replace

import numpy as np
from jax import Array
from scipy import special

from fieldjax.core._groups import group_means, residuals
from fieldjax.regress._adaptation import N_SIGNS, N_TERMS, Adaptation, adaptation_terms, size_trust
from fieldjax.regress._pipeline import score_means
from fieldjax.regress._pool_fit import LEAST_ERROR, fit_robustly
from fieldjax.regress._regimes import (
    FEW_ROWS,
    NARROW_SHARES,
    TARGET_REGIMES,
    WHOLE_RANGE,
    independent_units,
)
from fieldjax.sources._episodes import Episodes
from fieldjax.sources._fields import FieldRows, batched, field_moments
from fieldjax.sources._training_table import TrainingTable

_NEWTON_STEPS = 12
_GATE_PENALTY = 0.3  # L2, which keeps the gate soft where a few episodes separate perfectly
_L2_PENALTY = 0.15  # on moving away from the plain regressor, over the number of sources
_LEVEL_PENALTY = 3.0  # times that, for a field's level, which each source shows only once
_LEAST_EFFECT = 0.1  # in squared errors: no term is so small that its weight is free
_LEAST_GAIN = 0.01  # of the plain regressor's error on held-out folds
_REGIME_WEIGHTS = np.array([regime.weight for regime in TARGET_REGIMES])


def fit_adaptation(
    rows: FieldRows, y: np.ndarray, episodes: Episodes, table: TrainingTable
) -> tuple[Adaptation, np.ndarray]:
    """From the episodes' `rows`, with held-out scores. It also returns their held-out residuals."""
    whole, plain = episodes.of(WHOLE_RANGE), rows.scores[:, 0]
    field = episodes.episode[whole]
    within = residuals(np.c_[plain[whole], rows.x[whole]], field)
    usual = np.median(group_means(within**2, field, field.max() + 1), 0) + np.float32(1e-5)
    adaptation = Adaptation(
        usual_spread=usual[0],
        usual_variances=usual[1:],
        target_direction=(y[whole] @ within[:, 1:] / len(within)).astype(np.float32),
        gate=np.zeros(N_SIGNS, np.float32),
        weights=np.zeros((2, N_TERMS), np.float32),
    )
    if not table.has_fields:
        return adaptation, y - plain

    run = batched(episodes.fields, width=rows.x.shape[1])
    terms, (signs, size) = run(_read_adaptation, adaptation, rows)
    terms[:, 1] -= _other_folds_means(y, episodes, table)
    regime = episodes.regime[episodes.fields.first]
    gate = _fit_gate(signs, is_narrow=_are_narrow(y, episodes, table), regime=regime)
    narrow = special.expit(signs @ gate)
    shares = (size_trust(size)[:, None] * np.c_[1 - narrow, narrow])[episodes.episode]
    weights, left = _fit_term_weights(terms, shares, y - plain, episodes, table)
    return replace(adaptation, gate=gate, weights=weights), left


def _read_adaptation(
    adaptation: Adaptation, rows: FieldRows, _: None
) -> tuple[Array, tuple[Array, Array]]:
    """A stage: the terms of each row, and the field's signs and size."""
    (moments, size), means = field_moments(rows, None), score_means(rows, None)
    return adaptation_terms(rows, means), (adaptation.signs(means, moments, size), size)


def _other_folds_means(y: np.ndarray, episodes: Episodes, table: TrainingTable) -> np.ndarray:
    """For each held-out row, how far the mean target of the other folds is from that of all.

    A level is shrunk toward the former. The mean of all folds would leak the field's own level.
    """
    fold = table.fold[episodes.rows]
    weights = table.weights[episodes.rows] * episodes.of(WHOLE_RANGE)
    totals, counts = np.bincount(fold, weights * y), np.bincount(fold, weights)
    others = (totals.sum() - totals) / (counts.sum() - counts + LEAST_ERROR)
    return (others - totals.sum() / counts.sum())[fold]


def _are_narrow(y: np.ndarray, episodes: Episodes, table: TrainingTable) -> np.ndarray:
    """Whether each episode's targets spread over as little of its field's as a narrow cut."""
    episode, field = episodes.episode, table.field[episodes.rows[episodes.fields.first]]
    squares = residuals(y[:, None], episode)[:, 0] ** 2
    variance = np.bincount(episode, squares) / np.bincount(episode)
    wholes = np.unique(episode[episodes.of(WHOLE_RANGE)])
    of_field = np.bincount(field[wholes], variance[wholes], field.max() + 1)
    return variance < NARROW_SHARES[1] ** 2 * of_field[field]


def _fit_gate(signs: np.ndarray, *, is_narrow: np.ndarray, regime: np.ndarray) -> np.ndarray:
    """Logistic regression of being narrow on the `signs` of each episode."""
    weights = _REGIME_WEIGHTS[regime] / np.bincount(regime)[regime]
    weights *= regime != TARGET_REGIMES.index(FEW_ROWS)
    weights /= weights.mean()
    gate, prior = np.zeros(N_SIGNS), _GATE_PENALTY * np.eye(N_SIGNS)
    for _ in range(_NEWTON_STEPS):
        p = special.expit(signs @ gate)
        slope = signs.T @ (weights * (is_narrow - p)) - prior @ gate
        gate += np.linalg.solve((signs.T * weights * p * (1 - p)) @ signs + prior, slope)
    return gate.astype(np.float32)


def _fit_term_weights(
    terms: np.ndarray,
    shares: np.ndarray,
    errors: np.ndarray,
    episodes: Episodes,
    table: TrainingTable,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the plain regressor's `errors` less the change by the other folds' weights.

    `shares` [rows, 2] are those of "whole" and "narrow". The weights are 0 unless they gain on
    folds that they were not fitted to.
    """
    x = (shares[:, :, None] * terms[:, None]).reshape(len(errors), -1).astype(float)
    fold, regime, weights = table.fold[episodes.rows], episodes.regime, episodes.weights(table)
    # Each regime's error counts as a share of the plain regressor's.
    by_regime = np.bincount(regime, weights * (abs(errors) + LEAST_ERROR))
    weights = weights * _REGIME_WEIGHTS[regime] / by_regime[regime]
    weights /= weights.sum()
    plain_error = weights @ abs(errors)
    sizes = weights @ terms**2 / (plain_error + LEAST_ERROR) ** 2 + _LEAST_EFFECT
    sizes[:2] *= _LEVEL_PENALTY
    prior = np.diag(np.tile(_L2_PENALTY / independent_units(episodes, table) * sizes, 2))

    def fit(some: np.ndarray) -> np.ndarray:
        def solve(precision: np.ndarray) -> np.ndarray:
            weighted = x[some].T * precision
            return np.linalg.solve(weighted @ x[some] + prior, weighted @ errors[some])

        return fit_robustly(solve, x[some], errors[some], weights[some])

    left = errors.copy()
    for k in np.unique(fold) if np.ptp(fold) else ():
        left[fold == k] -= x[fold == k] @ fit(fold != k)
    if weights @ abs(left) >= (1 - _LEAST_GAIN) * plain_error:
        return np.zeros((2, N_TERMS), np.float32), errors
    return fit(fold >= 0).reshape(2, N_TERMS).astype(np.float32), left
