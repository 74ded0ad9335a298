"""One temperature that turns scores into probabilities."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp


def fit_temperature(scores: np.ndarray, y: np.ndarray) -> float:
    """The T for which softmax(scores / T) has the least log loss on the labels y."""
    scores = (scores - scores.max(1, keepdims=True)).astype(np.float64)
    unit = float(-np.median(np.partition(scores, -2)[:, -2])) or 1.0  # a typical winner's margin
    floor = -np.log(len(y) * scores.shape[1])  # so that one wild row cannot flatten all others

    def loss(log_temperature: float) -> float:
        logits = scores / (unit * np.exp(log_temperature))
        right = logits[np.arange(len(y)), y] - logsumexp(logits, axis=1)
        return -np.logaddexp(right, floor).mean()

    # The lower bound stops rows that are all right from buying certainty.
    best = minimize_scalar(loss, bounds=(-2.5, 6), method="bounded", options={"xatol": 0.02})
    return unit * float(np.exp(best.x))
