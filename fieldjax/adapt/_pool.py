"""Weights for a log-linear pool, by the log loss on held-out rows."""

import numpy as np
from scipy.optimize import minimize

_FLOOR = 1e-3  # of a label's probability, over the classes: one wild field must not flatten all
_SHARPEST = 12.0  # nats in a typical winner's margin: rows that are all right buy no more
_CAUTION = 10.0  # over the number of fields: the share of the loss that a move of 1 costs
_MERIT = 2  # a classifier's prior say is divided by its own loss to this power


def fit_weights(
    margins: np.ndarray, weights: np.ndarray, start: np.ndarray, caution: float, bounds: list
) -> tuple[np.ndarray, float]:
    """Minimises the log of the loss, plus `caution` times the squared move from `start`.

    Args:
      margins: [terms, classes, rows]: each term's score, less that of the row's true class.
      weights: [rows], which add up to 1.
      start, bounds: for each term.
      caution: as above.
    """
    floor, weights = _FLOOR / margins.shape[1], weights.astype(np.float32)
    flat = margins.reshape(len(margins), -1)

    def log_loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (w.astype(np.float32) @ flat).reshape(margins.shape[1:])
        top = logits.max(0)
        odds = np.exp(logits - top)
        right = np.exp(-top) / odds.sum(0)
        loss = 0.02 - float(weights @ np.log(right + floor))
        slope = flat @ (odds * (weights * right / (right + floor) / odds.sum(0))).ravel()
        move = w - start
        return np.log(loss) + caution * move @ move, slope / loss + 2 * caution * move

    best = minimize(log_loss, start, jac=True, bounds=bounds, options={"maxiter": 20, "ftol": 1e-4})
    return best.x, float(np.exp(best.fun))


def fit_pool(
    scores: list[np.ndarray],
    priors: list[float],
    y: np.ndarray,
    weights: np.ndarray,
    mix: np.ndarray,
    fields: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Calibrates each classifier's `scores` alone, and then shares out the say among them.

    Returns:
      The weights of the scores, a multiple of the log `mix` as the bias, and each one's say.
    """
    terms = np.stack([*scores, np.broadcast_to(np.log(mix), scores[0].shape)])
    margins = (terms - terms[:, np.arange(len(y)), y, None]).swapaxes(1, 2).astype("f4", order="C")
    weights, alone = weights / weights.sum(), np.zeros((len(scores), 3), np.float32)
    for k, some in enumerate(scores):
        second, first = np.partition(some, -2)[:, -2:].T
        unit = np.array([max(np.median(first - second), 1e-3 * some.std(), 1e-9), 1], np.float32)
        pair, bounds = margins[[k, -1]] / unit[:, None, None], [(1e-2, _SHARPEST), (-1, 1)]
        found, loss = fit_weights(pair, weights, np.array([2.0, 0.0]), 1e-3, bounds)
        alone[k] = *found / unit, loss
    sharpness, lean, losses = alone.T
    calibrated = sharpness[:, None, None] * margins[:-1] + lean[:, None, None] * margins[-1]
    merit, bounds = priors * losses**-_MERIT, [(0, 1.5)] * len(scores)
    say, _ = fit_weights(calibrated, weights, merit / merit.sum(), _CAUTION / fields, bounds)
    return say.astype("f4") * sharpness, float(say @ lean) * np.log(mix), say / say.sum()
