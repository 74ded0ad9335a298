"""What a peer may do with a classifier's probabilities for one field.

Each takes the field's log probabilities [rows, classes], its rows, and what training showed. It
returns scores, whose largest is the label.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from sklearn.neighbors import NearestNeighbors

_NEIGHBOURS = 5
_MEAN_ROWS = 3  # a training mean counts as this many rows of the new field
_UNSEEN_STEPS = 0.1  # added to each count of one label after another


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Of the training rows."""

    mix: np.ndarray  # [classes]
    means: np.ndarray  # [classes, features]
    whitening: np.ndarray  # of the scatter within classes
    transitions: np.ndarray  # [classes, classes], from each row of a field to the next


def count_transitions(y: np.ndarray, field: np.ndarray, classes: int) -> np.ndarray:
    """The probability of each label, given the one before it in its field."""
    before = pd.Series(y).groupby(field).shift(fill_value=-1).to_numpy()
    pairs = (before * classes + y)[before >= 0]
    counts = np.bincount(pairs, minlength=classes**2).reshape(classes, -1) + _UNSEEN_STEPS
    return counts / counts.sum(1, keepdims=True)


def as_given(log_p: np.ndarray, _: np.ndarray, __: Statistics) -> np.ndarray:
    return log_p


def own_mix(log_p: np.ndarray, _: np.ndarray, trained: Statistics) -> np.ndarray:
    """Estimates the field's class mix by EM (Saerens et al.), with a prior worth a row a class."""
    scores, prior = log_p, log_p.shape[1] * trained.mix
    for _round in range(50):
        scores = log_p + np.log((softmax(scores, 1).sum(0) + prior) / prior)
    return scores


def training_mix(log_p: np.ndarray, _: np.ndarray, trained: Statistics) -> np.ndarray:
    """Shifts each class's scores until the field has the training mix (Sinkhorn)."""
    for _round in range(100):
        log_p = log_p + np.log(trained.mix / softmax(log_p, 1).mean(0))
    return log_p


def neighbours(log_p: np.ndarray, x: np.ndarray, _: Statistics) -> np.ndarray:
    """Lets each row's nearest neighbours vote on its label (LAME, Boudiaf et al.)."""
    if len(x) <= _NEIGHBOURS:
        return log_p
    nearest, scores = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(x).kneighbors_graph(), log_p
    votes = (nearest + nearest.T) / 4  # half a nat from a mutual neighbour
    for _round in range(30):
        scores = log_p + votes @ softmax(scores, 1)
    return scores


def clusters(log_p: np.ndarray, x: np.ndarray, trained: Statistics) -> np.ndarray:
    """Moves the class means to the field's rows by soft k-means (after Zanella et al.)."""
    x, start, scores = x @ trained.whitening, trained.means @ trained.whitening, log_p
    for _round in range(10):
        members = softmax(scores, 1).T
        means = (members @ x + _MEAN_ROWS * start) / (members.sum(1, keepdims=True) + _MEAN_ROWS)
        scores = log_p + (2 * x @ means.T - (means**2).sum(1)) / 4  # half the Gaussian's evidence
    return scores


def markov(log_p: np.ndarray, _: np.ndarray, trained: Statistics, weight: float) -> np.ndarray:
    """Smooths rows in time order by a hidden Markov model. A row's evidence counts `weight`."""
    evidence = weight * (log_p - np.log(trained.mix))

    def beliefs(evidence: np.ndarray, belief: np.ndarray, step: np.ndarray) -> np.ndarray:
        """What all earlier rows say of each row's label."""
        found = []
        for likelihood in softmax(evidence, 1):
            found.append(belief)
            belief = (belief * likelihood) @ step
            belief /= belief.sum()
        return np.log(found)

    past = beliefs(evidence, trained.mix, trained.transitions)
    future = beliefs(evidence[::-1], np.ones_like(trained.mix), trained.transitions.T)[::-1]
    return log_softmax(past + evidence + future, 1)


Decoder = Callable[[np.ndarray, np.ndarray, Statistics], np.ndarray]
ANY_FIELD: dict[str, Decoder] = {"as given": as_given, "own mix": own_mix}
WHOLE_FIELD = ANY_FIELD | {
    "training mix": training_mix,
    "neighbours": neighbours,
    "clusters": clusters,
}
IN_TIME_ORDER: dict[str, Decoder] = {
    f"Markov at {weight:g}": functools.partial(markov, weight=weight) for weight in (0.25, 1)
}
