"""Weighs the base classifiers of one view, by their scores of held-out rows."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.core._compiler import QuickJit
from fieldjax.core._descent import descend
from fieldjax.core._numerics import full_precision
from fieldjax.learners._learner import Pool

POOL_ROWS = 4096  # that the weights are fitted to
SPREAD_ROWS = 256  # that show the scale of a classifier's scores
_RIVALS = 15  # classes that the loss compares with the true one
_FLOOR = 0.05  # of a label's probability: a field that goes wrong as a whole must not flatten all
_L2_PENALTY = 0.04  # on the log weights. It is divided by the number of held-out sources.


def truth_first(strength: np.ndarray, y: np.ndarray, rivals: int) -> np.ndarray:
    """The columns of each row's true class and of its strongest rivals, padded with the last."""
    strength = np.where(np.arange(strength.shape[1]) == y[:, None], np.inf, strength)
    count = min(1 + rivals, strength.shape[1])
    best = np.argpartition(-strength, count - 1, 1)[:, :count]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(strength, best, 1), 1), 1)
    return np.pad(best, [(0, 0), (0, 1 + rivals - count)], "edge")


def padding_penalty(classes: int, rivals: int) -> np.ndarray:
    """[1 + rivals, 1]: what to subtract from logits, to rule out the padding of `truth_first`."""
    return np.float32(1e4) * (np.arange(1 + rivals) >= classes)[:, None]


def unvalidated_weights(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Weights that give each classifier a standard deviation of 1 among the likeliest classes."""
    spreads = [np.sort(s[:SPREAD_ROWS], 1)[:, -1 - _RIVALS :].std(1).mean() for s in scores]
    return (1 / np.maximum(spreads, 1e-6)).astype(np.float32)


def fit_pool(
    scores: Sequence[np.ndarray],
    y: np.ndarray,
    *,
    weights: np.ndarray,
    sources: int,
    mix: np.ndarray,
) -> Pool:
    """A pool without its classifiers, by the log loss on held-out rows in a random order.

    The bias is a multiple of the log of the training `mix`, which each classifier counts in its own
    way.
    """
    some, start = np.arange(POOL_ROWS) % len(y), unvalidated_weights(scores)
    scaled, log_mix = start[:, None, None] * np.stack([s[some] for s in scores]), np.log(mix)
    classes = truth_first(scaled.sum(0), y[some], _RIVALS)
    weights = (weights[some] * (np.arange(POOL_ROWS) < len(y))).astype(np.float32)
    fitted = _fit_log_weights(
        scores=np.take_along_axis(scaled, classes[None], 2).swapaxes(1, 2),
        log_mix=log_mix[classes].T,
        absent=padding_penalty(len(mix), _RIVALS),
        weights=weights / weights.sum(),
        l2_penalty=_L2_PENALTY / sources,
    )
    logs = np.asarray(fitted)
    bias = logs[-1] * (log_mix - log_mix.mean())
    return Pool(classifiers=(), weights=start * np.exp(logs[:-1]), bias=bias)


@QuickJit
@full_precision
def _fit_log_weights(
    scores: Array, log_mix: Array, absent: Array, weights: Array, l2_penalty: float
) -> Array:
    """The log weight of each classifier, and then the multiple of `log_mix`."""

    def loss(logs: Array) -> Array:
        logits = jnp.tensordot(jnp.exp(logs[:-1]), scores, 1) + logs[-1] * log_mix
        right = jax.nn.softmax(logits - absent, 0)[0]
        log_loss = -weights @ jnp.log((right + _FLOOR) / (1 + _FLOOR))
        return jnp.log(log_loss + 0.02) + l2_penalty * logs @ logs

    return descend(loss, jnp.zeros(len(scores) + 1, scores.dtype), step_sizes=0.3, steps=30)
