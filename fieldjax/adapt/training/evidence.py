"""Fits each kind of evidence with each fold held out, and weighs the kinds on the held-out rows."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt.blend.fit import descend
from fieldjax.adapt.evidence import Learner, Pool
from fieldjax.adapt.field import Sample
from fieldjax.adapt.stages import scores_of
from fieldjax.adapt.training.samples import Samples
from fieldjax.core._numerics import full_precision
from fieldjax.core._progress import progress
from fieldjax.core._sizes import chunks

POOL_ROWS, _RIVALS = 4096, 15  # that weigh the kinds
SPREAD_ROWS = 256  # that show the scale of a kind's scores
_FLOOR = 0.05  # of a label's probability: a field that goes wrong as a whole must not flatten all
_CAUTION = 0.04  # over the number of fields: the cost of a squared move of a log weight


def fit_classifiers(sample: Sample, learners: Sequence[Learner]) -> list[Any]:
    """With None where a learner does not apply."""
    return [learner(sample) for learner in learners]


def held_out_scores(
    samples: Samples,
    learners: Sequence[Learner],
    rows: np.ndarray,
    viewed: np.ndarray,
    outputs: int,
) -> list[dict[int, np.ndarray]]:
    """For each view, the scores of these rows of the table by each learner that applies.

    Each row is scored in its `viewed` form, by a classifier that lacked its fold.
    """
    folds = samples.table.fold[rows]
    scores = [
        {k: np.zeros((len(rows), outputs), "f4") for k in range(len(learners))}
        for _ in range(len(samples.views))
    ]
    for fold in progress(np.unique(folds), "Evidence"):
        own = np.flatnonzero(folds == fold)
        _, first, back = np.unique(rows[own], return_index=True, return_inverse=True)
        for view in range(len(samples.views)):
            # In the raw view, a row is the same in every episode.
            some, spread = (own, np.arange(len(own))) if view else (own[first], back)
            for k, classifier in enumerate(fit_classifiers(samples(view, fold), learners)):
                if classifier is None:
                    scores[view].pop(k, None)
                elif k in scores[view]:
                    found = scores_of(classifier, viewed[some], view, outputs)
                    for part in chunks(len(own), outputs):  # with many classes, a copy is dear
                        scores[view][k][own[part]] = found[spread[part]]
    if not all(scores):
        raise ValueError("None of the config's learners gave a classifier.")
    return scores


def truth_first(strength: np.ndarray, y: np.ndarray, rivals: int) -> np.ndarray:
    """The columns of each row's true class and of its strongest rivals, padded with the first."""
    strength = np.where(np.arange(strength.shape[1]) == y[:, None], np.inf, strength)
    count = min(1 + rivals, strength.shape[1])
    best = np.argpartition(-strength, count - 1, 1)[:, :count]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(strength, best, 1), 1), 1)
    return np.pad(best, [(0, 0), (0, 1 + rivals - count)], "edge")


def excluded(classes: int, rivals: int) -> np.ndarray:
    return np.float32(1e4) * (np.arange(1 + rivals) >= classes)[:, None]


def unvalidated_weights(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Each kind with a standard deviation of 1 among the likeliest classes."""
    spreads = [np.sort(s[:SPREAD_ROWS], 1)[:, -1 - _RIVALS :].std(1).mean() for s in scores]
    return (1 / np.maximum(spreads, 1e-6)).astype(np.float32)


def fit_pool(
    scores: Sequence[np.ndarray], y: np.ndarray, weights: np.ndarray, fields: int, mix: np.ndarray
) -> Pool:
    """Its numbers, by the log loss on held-out rows, which come in a random order.

    The bias is a multiple of the log of the training `mix`, which each kind counts in its own way.
    """
    some, start = np.arange(POOL_ROWS) % len(y), unvalidated_weights(scores)
    scaled, log_mix = start[:, None, None] * np.stack([s[some] for s in scores]), np.log(mix)
    classes = truth_first(scaled.sum(0), y[some], _RIVALS)
    kept = np.take_along_axis(scaled, classes[None], 2).swapaxes(1, 2), log_mix[classes].T
    weights = (weights[some] * (np.arange(POOL_ROWS) < len(y))).astype(np.float32)
    rows = *kept, excluded(len(mix), _RIVALS), weights / weights.sum()
    logs = np.asarray(_log_factors(*rows, _CAUTION / fields))
    return Pool((), start * np.exp(logs[:-1]), logs[-1] * (log_mix - log_mix.mean()))


@jax.jit
@full_precision
def _log_factors(
    scores: Array, log_mix: Array, absent: Array, weights: Array, caution: Any
) -> Array:
    """Those of the kinds, and then the multiple of `log_mix`."""

    def loss(logs: Array) -> Array:
        logits = jnp.tensordot(jnp.exp(logs[:-1]), scores, 1) + logs[-1] * log_mix
        right = jax.nn.softmax(logits - absent, 0)[0]
        log_loss = -weights @ jnp.log((right + _FLOOR) / (1 + _FLOOR))
        return jnp.log(log_loss + 0.02) + caution * logs @ logs

    return descend(loss, jnp.zeros(len(scores) + 1, scores.dtype), 0.3, 30)
